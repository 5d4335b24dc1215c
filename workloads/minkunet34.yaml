title: MinkUNet34C
backbone: minkunet:MinkUNet
voxels: {size: 0.05, features: [r, g, b]}
input:
  simulate: street64
  usual_voxels: 90000
  # SemanticKITTI's ids to its 19 evaluated classes. Other ids count as unlabelled.
  label_map: {
    10: 0, 252: 0, 11: 1, 15: 2, 18: 3, 258: 3, 13: 4, 16: 4, 20: 4, 256: 4, 257: 4, 259: 4,
    30: 5, 254: 5, 31: 6, 253: 6, 32: 7, 255: 7, 40: 8, 60: 8, 44: 9, 48: 10, 49: 11,
    50: 12, 51: 13, 70: 14, 71: 15, 72: 16, 80: 17, 81: 18,
  }
task: {kind: segmentation, output: logits}
