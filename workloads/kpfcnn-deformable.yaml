extends: kpfcnn
title: KP-FCNN, levels 3 and 4 deformable, for SemanticKITTI
network: {deformable: [3, 4], deformable_radius: 6}
