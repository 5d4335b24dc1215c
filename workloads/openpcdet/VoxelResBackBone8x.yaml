workload: centerpoint
detector: centerpoint-detector
network: {widths: [16, 32, 64, 128], out_channels: 128, residual: true, block_bias: true}
keys: {USE_BIAS: block_bias}
only: {last_pad: 0}
heads:
  CenterHead: {kind: dense, model: CenterPoint}
  AnchorHeadSingle: {kind: anchors, model: SECONDNet, backbone: "detectors:Second"}
  AnchorHeadMulti: {kind: anchor-groups, model: SECONDNet, backbone: "detectors:Second"}
