description: Five backbones on reference, spconv and native, with smaller scans than real ones
engines: [reference, spconv, native]
workloads:
  - minkloc3d
  - extends: minkunet34
    when_simulated: {input: {max_points: 1200}}
  - extends: pillarnet18
    when_simulated: &corner
      voxels: {range: [6, -2.4, -5, 10.8, 2.4, 3]}
      input: {usual_voxels: null}
  - extends: pillarnet34
    when_simulated: *corner
  - extends: voxelnext
    when_simulated: *corner
schedule: {looks: [2], process_s: 0.15, memory_s: 0.3}
