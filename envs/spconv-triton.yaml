description: spconv's API on Triton kernels; CUDA only
adapter: spconv_triton
package: spconv-triton
version: 1.0.0
builds:
  cuda:
    requirements: ["spconv-triton=={version}"]
instructions: Its kernels need a GPU; use --target cuda.
