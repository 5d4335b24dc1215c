extends: interpreted-triton
description: The native engine's GPU kernels under Triton's interpreter, for tests without a GPU
adapter: interpreted_native
package: triton
