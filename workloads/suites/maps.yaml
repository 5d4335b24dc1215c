description: A map of 100,000 points in tiles, by tile size and voxel size, against one untiled pass
engines: [native, spconv]
workloads: [minkunet18-w16]
sweep: {voxel_size: [0.05, 0.1]}
map: {points: 100000, tile: [12.8, 25.6, 51.2], halo: 3.2, untiled: true}
