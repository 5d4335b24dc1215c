description: The MinkUNet family, SPVCNN and the 4D MinkUNet, on full-size street scans
engines: [native, spconv, minkowski, torchsparse, spconv-triton]
workloads: [minkunet18-w16, minkunet18-w32, minkunet34-w32, minkunet34v2, spvcnn-w16, spvcnn-w32, minkunet4d]
schedule: {budget_s: 600}
