title: KPConvX-L, for S3DIS
extends: minkunet34  # for its task
backbone: kpconvx:KPConvX
voxels: {size: 0.04, features: [x, y, z, one, r, g, b, z]}
input: {dataset: s3dis, simulate: room, usual_voxels: 30000}
