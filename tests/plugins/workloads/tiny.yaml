backbone: tiny:Tiny
voxels: {size: 0.04, range: [-1, -1, -1, 1, 1, 1], features: [x, y, z, one]}
input: {simulate: submap}
