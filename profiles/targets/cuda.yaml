description: Any NVIDIA card
device: cuda
build: cuda
torch: 2.7.1  # its default wheel is built for CUDA 12.6, as spconv's newest is
precisions: [fp32, fp16]
threads: 1
