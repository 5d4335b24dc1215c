description: Any NVIDIA card
device: cuda
build: cuda
torch: 2.10.0  # its default wheel is built for CUDA 12.8, and brings Triton 3.6, which keeps tunings on disk
precisions: [fp32, fp16]
threads: 1
