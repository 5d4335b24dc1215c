title: MinkLoc3D
backbone: minkloc3d:MinkLoc3D
voxels: {size: 0.01, features: [one], pooling: first, arithmetic: float32}
input: {simulate: submap, submap_points: 4096, usual_voxels: 3900}
task: {kind: retrieval, output: descriptor}
