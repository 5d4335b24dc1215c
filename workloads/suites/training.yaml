description: A training step, forward and backward, of five networks on full-size frames
engines: [reference, minkowski, spconv, torchsparse, spconv-triton]
workloads: [minkloc3d, minkunet18-w16, spvcnn-w16, pillarnet18, voxelnext]
train: true
frames: 2
schedule: {budget_s: 600}
