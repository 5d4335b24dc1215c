backbone: tiny_unet:TinyUNet
voxels: {size: 0.25, features: [z, intensity]}
task: {kind: segmentation, output: logits}
