title: PillarNet-18
backbone: pillarnet:PillarNet
voxels:
  size: [0.075, 0.075, 8]
  range: [-54, -54, -5, 54, 54, 3]
  axes: yx
  features: [x, y, z, intensity, time_lag]
  pooling: none
  arithmetic: float32
input: {dataset: nuscenes, simulate: street32x10, sweeps: 10, usual_voxels: 84000}
