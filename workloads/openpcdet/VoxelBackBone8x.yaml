extends: VoxelResBackBone8x
network: {widths: [16, 32, 64, 64], residual: false}
