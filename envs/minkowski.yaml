description: MinkowskiEngine 0.5.4, compiled once on first use
adapter: minkowski
package: minkowskiengine
version: 0.5.4
builds:
  cpu:
    requirements: [ninja==1.11.1.4, setuptools==80.9.0, wheel==0.45.1]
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
    torch: 2.0.1  # its default wheel is built for CUDA 11.7, and this engine does not compile with CUDA 12
    requirements: [ninja==1.11.1.4, setuptools==69.5.1, wheel==0.45.1, numpy==1.26.4]
    compile:
      package: MinkowskiEngine=={version}
      setup_options: [--blas=openblas]
      variables: {CFLAGS: -g0, CXXFLAGS: -g0 -w}
      needs:
        - *compiler
        - *blas
        - check: ${CUDA_HOME:+$CUDA_HOME/bin/}nvcc --version | grep 'release 11\.'
          fix: >
            It compiles with CUDA 11 only. Set CUDA_HOME to such a toolkit, or name an interpreter that has it:
            echo '{extends: minkowski, python: /path/to/python}' > envs/my-minkowski.yaml
instructions: >
  Install it yourself, then name that interpreter:
  echo '{extends: minkowski, python: /path/to/python}' > envs/my-minkowski.yaml
