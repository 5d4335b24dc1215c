title: A single layer
backbone: single_layer:SingleLayer
network: {kind: subm, kernel: 3}
voxels:
  size: 0.05
  range: [-80, -80, -4, 80, 80, 4]
  features: 32  # a number stands for that many random features
  pooling: first
input: {simulate: street64}
