title: MinkUNet34C
backbone: minkunet:MinkUNet
voxels: {size: 0.05, features: [r, g, b]}
input: {dataset: semantickitti, simulate: street64, usual_voxels: 90000}
task: {kind: segmentation, output: logits}
