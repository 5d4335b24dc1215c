extends: centerpoint
title: VoxelNeXt
backbone: voxel_detectors:VoxelNeXt
