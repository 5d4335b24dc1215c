description: Single layers by kind, kernel and channels, on a full-size street scan
engines: [reference, native, spconv, minkowski, torchsparse, spconv-triton]
workloads:
  - {extends: layer, name: subm-k1-c64, network: {kernel: 1}, voxels: {features: 64}}
  - {extends: layer, name: subm-k3-c16, voxels: {features: 16}}
  - {extends: layer, name: subm-k3-c64, voxels: {features: 64}}
  - {extends: layer, name: subm-k3-c256, voxels: {features: 256}}
  - {extends: layer, name: subm-k5-c32, network: {kernel: 5}}
  - {extends: layer, name: subm2d-k3-c64, voxels: {features: 64, axes: yx}}
  - {extends: layer, name: dilating-k3-c32, network: {kind: dilating}}
  - {extends: layer, name: dilating-k3-c128, network: {kind: dilating}, voxels: {features: 128}}
  - {extends: layer, name: dilating-k5-c32, network: {kind: dilating, kernel: 5}}
  - {extends: layer, name: floor-c64, network: {kind: floor}, voxels: {features: 64}}
  - {extends: layer, name: floor-transposed-c64, network: {kind: transposed}, voxels: {features: 64}}
