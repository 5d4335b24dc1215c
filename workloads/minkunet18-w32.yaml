extends: minkunet34
title: MinkUNet18-W32
backbone: lidar_unets:MinkUNet
voxels: {features: [x, y, z, intensity], pooling: first, rounding: nearest, origin: lowest, arithmetic: float32}
