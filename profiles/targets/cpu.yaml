description: This host's CPU
device: cpu
build: cpu
torch: 2.13.0
precisions: [fp32]
threads: 1
