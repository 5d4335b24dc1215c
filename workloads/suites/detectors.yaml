description: Whole detectors from points to boxes, with time by stage, and PillarNet-vgg
engines: [native, spconv, minkowski, torchsparse, spconv-triton]
workloads:
  - pillarnet18-detector
  - pillarnet34-detector
  - pillarnet-vgg-detector
  - centerpoint-detector
  - voxelnext-detector
  - pillarnet-vgg
schedule: {budget_s: 600}
