extends: centerpoint
title: VoxelNeXt
backbone: voxel_detectors:VoxelNeXt
openpcdet_names:
  backbone: VoxelResBackBone8xVoxelNeXt
  options: {CHANNELS: widths, SPCONV_KERNEL_SIZES: kernels, OUT_CHANNEL: out_channels}
