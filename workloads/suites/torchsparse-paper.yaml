description: The seven workload shapes of the TorchSparse++ paper, on simulated frames
engines: [spconv, minkowski, torchsparse]
# The paper's segmentation network is its own MinkUNet; these give our MinkUNet34C's layers its widths and depth.
workloads:
  - &semantickitti
    extends: minkunet34
    name: minkunet-1x-semantickitti
    title: MinkUNet 1x, SemanticKITTI
    network: &minkunet {classes: 19, blocks: [2, 2, 2, 2, 2, 2, 2, 2]}
    voxels: {features: [x, y, z, intensity]}
  - <<: *semantickitti
    name: minkunet-0.5x-semantickitti
    title: MinkUNet 0.5x, SemanticKITTI
    network: {<<: *minkunet, stem: 16, widths: [16, 32, 64, 128, 128, 64, 48, 48]}
  - &nuscenes
    <<: *semantickitti
    name: minkunet-nuscenes-1
    title: MinkUNet 1x, nuScenes, 1 sweep
    voxels: {size: 0.1, features: [x, y, z, intensity]}
    input: {simulate: street32, usual_voxels: null}
  - <<: *nuscenes
    name: minkunet-nuscenes-3
    title: MinkUNet 1x, nuScenes, 3 sweeps
    input: {simulate: street32x3, sweeps: 3, usual_voxels: null}
  - {extends: centerpoint, name: centerpoint-nuscenes-10, title: "CenterPoint, nuScenes, 10 sweeps"}
  - &waymo
    extends: centerpoint
    name: centerpoint-waymo-1
    title: CenterPoint, Waymo, 1 sweep
    voxels: &waymo_voxels
      size: [0.1, 0.1, 0.15]
      range: [-75.2, -75.2, -2, 75.2, 75.2, 4]
      features: [x, y, z, intensity, elongation]
      max_points_per_voxel: 5
      max_voxels: 150000
    input: {simulate: waymo, sweeps: 1, rate_hz: 10, intensity_max: 1, usual_voxels: 75000}
  - <<: *waymo
    name: centerpoint-waymo-3
    title: CenterPoint, Waymo, 3 sweeps
    voxels: {<<: *waymo_voxels, features: [x, y, z, intensity, elongation, time_lag], max_voxels: 400000}
    input: {simulate: waymox3, sweeps: 3, rate_hz: 10, intensity_max: 1, usual_voxels: null}
schedule: {budget_s: 600}
published:
  source: >-
    TorchSparse++ (Tang et al., MICRO 2023), as the figure in its README gives them: geometric-mean speed over
    these seven shapes, on real data sets and the authors' machines, in fp16 but for MinkowskiEngine
  speeds:
    A100: {TorchSparse 2.1: 1.0, spconv 2.3.5: 0.60, MinkowskiEngine: 0.34}
    Jetson Orin: {TorchSparse 2.1: 1.0, spconv 2.3.5: 0.80, MinkowskiEngine: 0.19}
