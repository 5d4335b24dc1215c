description: spconv's API on Triton kernels; CUDA only
adapter: spconv_triton
package: spconv-triton
version: 1.0.0
extra_timeout_s: 3600  # its first pass on a card compiles and times 37 kernels for each shape of layer
builds:
  cuda:
    requirements: ["spconv-triton=={version}"]
instructions: Its kernels need a GPU; use --target cuda.
