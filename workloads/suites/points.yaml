description: KP-FCNN, KPConvX, KPConvD and KP-CNN, beside MinkUNet
engines: [kdtree, native, spconv]
workloads:
  - kpfcnn
  - kpfcnn-deformable
  # The segmenters share one street scan, so that their latencies compare.
  - {extends: kpconvx-l, input: {simulate: street64, usual_voxels: 100000}}
  - {extends: kpconvd-l, input: {simulate: street64, usual_voxels: 100000}}
  - minkunet18-w16
  - minkunet34
  - kpcnn
frames: 2
schedule: {looks: [3]}
