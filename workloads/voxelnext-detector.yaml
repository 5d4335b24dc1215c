extends: voxelnext
title: VoxelNeXt, points to boxes
backbone: detectors:VoxelNeXt
task: {kind: detection, output: objects}
