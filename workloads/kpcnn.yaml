title: KP-CNN, rigid, for ModelNet40
backbone: kpfcnn:KPCNN
voxels: {size: 0.02, features: [x, y, z, one]}
input: {simulate: submap, submap_points: 10000, usual_voxels: 4000}
task: {kind: classification, output: logits}
