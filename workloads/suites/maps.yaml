description: A map of 200,000 points in tiles, by tile size and voxel size, against one untiled pass
engines: [native, spconv]
workloads: [minkunet18-w16]
sweep: {voxel_size: [0.05, 0.1, 0.2]}
map: {points: 200000, tile: [6.4, 12.8, 25.6], halo: 3.2, untiled: true}
