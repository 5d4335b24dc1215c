extends: full
name: example
description: The full suite on the engines that run on a CPU, with fewer frames and processes
engines: [reference, spconv, minkowski, native]
frames: 2
schedule: {looks: [3]}
