extends: kpfcnn-s3dis
title: KP-FCNN, levels 3 and 4 deformable, for S3DIS
network: {deformable: [3, 4]}
