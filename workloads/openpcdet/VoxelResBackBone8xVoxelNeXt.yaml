workload: voxelnext
detector: voxelnext-detector
network: {widths: [16, 32, 64, 128, 128], kernels: [3, 3, 3, 3], out_channels: 128}
keys: {CHANNELS: widths, SPCONV_KERNEL_SIZES: kernels, OUT_CHANNEL: out_channels}
heads:
  VoxelNeXtHead: {kind: sparse, model: VoxelNeXt, network: {pools: null}}
