description: All six backbones on all engines, with full-size frames
engines: [reference, spconv, minkowski, torchsparse, spconv-triton, native]
workloads: [minkloc3d, minkunet34, pillarnet18, pillarnet34, voxelnext, centerpoint]
schedule: {budget_s: 600}
