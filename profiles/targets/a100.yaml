extends: cuda
description: An NVIDIA A100
device_name: A100
precisions: [fp32, tf32, fp16]
