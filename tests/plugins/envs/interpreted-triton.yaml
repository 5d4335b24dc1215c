description: spconv-triton's kernels under Triton's interpreter, for tests without a GPU
adapter: interpreted_triton
package: spconv-triton
requirements: [spconv-triton==1.0.0, triton==3.6.0, numpy==2.3.5]  # this interpreter fails on numpy 2.4
variables: {TRITON_INTERPRET: "1"}
