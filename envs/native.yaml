description: sparsebench's own inference engine; numba on CPU, Triton on CUDA
adapter: native
own: true
builds:
  cpu:
    requirements: [numba==0.68.1, llvmlite==0.50.0]
  cuda: {}  # torch brings its Triton
instructions: >
  Name an interpreter that has torch, with numba for CPU or Triton 3 for CUDA:
  echo '{extends: native, python: /path/to/python}' > envs/my-native.yaml
