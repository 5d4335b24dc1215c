title: KP-FCNN, rigid, for SemanticKITTI
extends: minkunet34  # for its scans, labels and task
backbone: kpfcnn:KPFCNN
voxels: {size: 0.06, features: [x, y, z, one, z]}
input: {usual_voxels: 80000}
