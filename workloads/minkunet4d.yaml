extends: minkunet34
title: 4D MinkUNet14A, 3 sweeps
backbone: minkunet4d:MinkUNet4D
voxels: {size: 0.15, axes: xyzt}
input: {simulate: waymox3, sweeps: 3, usual_voxels: null}
