description: Scaling with voxel size, batch size, threads and points, one at a time
engines: [reference, native, spconv, minkowski]
workloads: [minkunet34, voxelnext]
frames: 2
sweep:
  voxel_size: [0.05, 0.1, 0.2, 0.4]
  batch: [1, 2, 4]
  threads: [1, 2, 4]
  points: [15000, 30000, 60000, 120000]
schedule: {looks: [3]}
