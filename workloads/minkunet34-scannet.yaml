extends: minkunet34
title: MinkUNet34C, indoors at 2 cm
voxels: {size: 0.02}
input: {dataset: scannet, simulate: room, usual_voxels: 80000}
