engines: [reference]
workloads: [tiny]
frames: 2
schedule: {looks: [2], process_s: 0.05}
