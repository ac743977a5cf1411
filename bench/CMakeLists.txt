add_executable(kiln-bench ceiling_cpu.c chart.c cublas.c cuda.c library.c main.c measure.c onednn.c openblas.c
                          operations.c overhead.c plan.c report.c scaling.c tensors.c workloads.c)
target_link_libraries(kiln-bench PRIVATE kiln_cli OpenMP::OpenMP_C ${CMAKE_DL_LIBS})
set_source_files_properties(ceiling_cpu.c PROPERTIES COMPILE_OPTIONS -O2)

foreach(kernel add attention bias_gelu column_sum conv2d layer_norm matmul matmul_i8 matmul_skinny scale_bias_gelu
               softmax transpose)
  kiln_embed(kiln-bench ${kernel}_source ../examples/kernels/${kernel}.kiln)
endforeach()
kiln_embed(kiln-bench clear_source clear.kiln)
kiln_embed(kiln-bench long_source long.kiln)
kiln_embed(kiln-bench probes_ptx probes.ptx)

add_executable(kiln-bench-gpt2 gpt2.c)
target_link_libraries(kiln-bench-gpt2 PRIVATE gpt2_model OpenMP::OpenMP_C)
