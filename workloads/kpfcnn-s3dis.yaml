extends: kpfcnn
title: KP-FCNN, rigid, for S3DIS
network: {classes: 13, blocks: [1, 2, 2, 2, 2]}
voxels: {size: 0.03, features: [x, y, z, one, r, g, b, z]}
input: {dataset: s3dis, simulate: room, usual_voxels: 50000}
