description: Dense necks against a fully sparse head, from 50 to 200 m, on one sweep of a long-range sensor
engines: [native, spconv]
workloads:
  - &far
    extends: centerpoint-detector
    voxels: {size: [0.1, 0.1, 0.2]}
    input: {simulate: far64, sweeps: 1, rate_hz: 10}
  - {<<: *far, extends: voxelnext-detector}
  - {<<: *far, extends: pillarnet18-detector, voxels: {size: [0.1, 0.1, 8]}}
frames: 1
sweep:
  range: [50, 100, 150, 200]
schedule: {looks: [3]}
