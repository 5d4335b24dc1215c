description: KP-FCNN, rigid and deformable, beside MinkUNet on the same scans
engines: [kdtree, native, spconv]
workloads: [kpfcnn, kpfcnn-deformable, minkunet18-w16, minkunet34]
frames: 2
schedule: {looks: [3]}
