description: MinkowskiEngine 0.5.4, compiled once on first use
adapter: minkowski
package: minkowskiengine
version: 0.5.4
builds:
  cpu:
    requirements: &tools [ninja==1.11.1.4, setuptools==80.9.0, wheel==0.45.1]
    compile:
      package: MinkowskiEngine=={version}
      setup_options: [--blas=openblas]
      # It builds for CUDA exactly when it sees a GPU.
      variables: {CFLAGS: -g0, CXXFLAGS: -g0 -w, CUDA_VISIBLE_DEVICES: ""}
      needs:
        - &compiler
          check: echo 'int main() {}' | ${CXX:-c++} -x c++ -fopenmp -o /dev/null -
          fix: "It needs a C++ compiler with OpenMP. On Debian or Ubuntu: sudo apt-get install g++"
        - &blas
          check: >
            printf '#include <cblas.h>\nint main() {}' | ${CXX:-c++} -x c++ -o /dev/null - -lopenblas
          fix: "It needs OpenBLAS and its headers. On Debian or Ubuntu: sudo apt-get install libopenblas-dev"
  cuda:
    requirements: *tools
    compile:
      package: MinkowskiEngine=={version}
      setup_options: [--blas=openblas]
      variables: {CFLAGS: -g0, CXXFLAGS: -g0 -w}
      # The release is older than torch 1.11 and CUDA 12. None of these edits changes what it computes.
      edits:
        # Where it sees no GPU, it would quietly build for CPU.
        - {file: setup.py, old: CPU_ONLY or not torch.cuda.is_available(), new: "False"}
        # A flag that its makers added after the release.
        - {file: setup.py, old: 'NVCC_FLAGS += ["-O3"]', new: 'NVCC_FLAGS += ["-O3", "-Xcompiler=-fno-gnu-unique"]'}
        # Its copy of NVTX clashes with the toolkit's.
        - {file: &table src/3rdparty/concurrent_unordered_map.cuh, old: "#include <cudf/detail/nvtx/ranges.hpp>", new: ""}
        - {file: *table, old: CUDF_FUNC_RANGE();, new: ""}
        # With recent Thrust's types in it, libstdc++ cannot turn this unique_ptr into a shared_ptr.
        - {file: src/coordinate_map_gpu.cuh, old: "m_map = map_type::create(", new: "auto made = map_type::create("}
        - file: src/coordinate_map_gpu.cuh
          old: LOG_DEBUG("Done concurrent_unordered_map creation");
          new: m_map.reset(made.release(), made.get_deleter());
        # All CUDA files become one, so they share the headers that several lack, and nvcc reads torch's only once.
        # Their order matters, and two kernels need new names.
        - {file: setup.py, old: "SRC_FILES = SOURCE_SETS[target][1]", new: "SRC_FILES = ['math_functions_cpu.cpp']"}
        - {file: src/pooling_max_kernel.cu, old: void fill(, new: void fill_with(}
        - {file: src/pooling_max_kernel.cu, old: "detail::fill<<<", new: "detail::fill_with<<<"}
        - {file: src/spmm.cu, old: unique_row2num_nonzero, new: count_row_entries}
        - file: pybind/minkowski.cu
          old: '#include "extern.hpp"'
          new: |-
            #include <thrust/execution_policy.h>
            #include <thrust/reduce.h>
            #include <thrust/remove.h>
            #include <thrust/sequence.h>
            #include <thrust/unique.h>
            #include "extern.hpp"
            #include "math_functions_gpu.cu"
            #include "coordinate_map_gpu.cu"
            #include "coordinate_map_manager.cu"
            #include "convolution_kernel.cu"
            #include "convolution_gpu.cu"
            #include "convolution_transpose_gpu.cu"
            #include "pooling_avg_kernel.cu"
            #include "pooling_max_kernel.cu"
            #include "local_pooling_gpu.cu"
            #include "local_pooling_transpose_gpu.cu"
            #include "global_pooling_gpu.cu"
            #include "broadcast_kernel.cu"
            #include "broadcast_gpu.cu"
            #include "pruning_gpu.cu"
            #include "interpolation_gpu.cu"
            #include "gpu.cu"
            #include "quantization.cpp"
            #include "direct_max_pool.cpp"
            #include "spmm.cu"
      needs:
        - *compiler
        - *blas
        - check: ${CUDA_HOME:+$CUDA_HOME/bin/}nvcc --version | grep 'release 12\.'
          fix: >
            It compiles with a CUDA 12 toolkit, as its torch was. Set CUDA_HOME to one; docs/engines.md shows how to
            get one without root.
instructions: >
  Install it yourself, then name that interpreter:
  echo '{extends: minkowski, python: /path/to/python}' > envs/my-minkowski.yaml
