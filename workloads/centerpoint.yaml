title: CenterPoint backbone
backbone: voxel_detectors:CenterPoint
voxels:
  size: [0.075, 0.075, 0.2]
  range: [-54, -54, -5, 54, 54, 3]
  axes: zyx
  extra_z_planes: 1
  features: [x, y, z, intensity, time_lag]
  max_points_per_voxel: 10
  max_voxels: 160000
  arithmetic: float32
input: {dataset: nuscenes, simulate: street32x10, sweeps: 10, usual_voxels: 105000}
