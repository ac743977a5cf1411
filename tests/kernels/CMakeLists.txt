add_library(kernel_suite STATIC catalog.c compare.c data.c main.c programs.c run.c span.c random/attention.c random/case.c
  random/choices.c random/expressions.c random/memory.c random/operands.c random/statements.c
  random/tiles.c)
target_link_libraries(kernel_suite PUBLIC test_support)

kiln_add_test(kernels PER_DEVICE on_device.c)
target_link_libraries(test-kernels PRIVATE kernel_suite)

# Two more whole runs take the channels that are not the default, and on x86 the older instruction sets too.
# The oldest has other vector widths, and neither FMA nor 16-bit conversions.
include(CheckCSourceRuns)
check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"avx2\"); }" KILN_HOST_HAS_AVX2)
set(channels queue direct)
set(targets host host)
if(KILN_HOST_HAS_AVX2)
  set(targets x86-64 x86-64-v3)
endif()
foreach(target channel IN ZIP_LISTS targets channels)
  kiln_register_test(kernels/${target}/${channel} test-kernels --device cpu)
  set_tests_properties(kernels/${target}/${channel} PROPERTIES
                       ENVIRONMENT "KILN_CPU_TARGET=${target};KILN_CHANNEL=${channel}")
endforeach()

foreach(program aarch64 dumps hsaco ptxas large)
  add_executable(test-${program} ${program}.c)
  target_link_libraries(test-${program} PRIVATE kernel_suite kiln)
endforeach()
kiln_register_test(dumps test-dumps --device interp)

# Assembling takes a good part of a second a kernel, so CTest takes a sample.
kiln_register_test(ptxas/sm_80 test-ptxas --device sm_80 --shard 0/31)
kiln_register_test(ptxas/sm_90a test-ptxas --device sm_90a --shard 1/31)
kiln_register_test(hsaco/gfx90a test-hsaco --device gfx90a --shard 0/13)
kiln_register_test(hsaco/gfx942 test-hsaco --device gfx942 --shard 4/13)
kiln_register_test(hsaco/gfx1100 test-hsaco --device gfx1100 --shard 8/13)

kiln_register_test(random/cpu test-kernels --random 0 30 --device cpu)
kiln_register_test(random/gfx942 test-hsaco --random 60 4 --device gfx942)

kiln_register_test(aarch64/examples test-aarch64 --device aarch64 examples/ folding/float_constants)
kiln_register_test(aarch64/sample test-aarch64 --device aarch64 --shard 0/23)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_executable(test-amx amx.c)
  target_link_libraries(test-amx PRIVATE kernel_suite kiln_objects)
  target_link_options(test-amx PRIVATE LINKER:--wrap=LLVMGetHostCPUName,--wrap=LLVMGetHostCPUFeatures,--wrap=syscall)
  kiln_register_test(random/amx test-amx --random 70 6 --device host)
endif()

# The library's own sources, for an Arm host. Linking them would take an LLVM for Arm.
find_program(KILN_ARM_COMPILER aarch64-linux-gnu-gcc)
add_test(NAME aarch64/sources COMMAND_EXPAND_LISTS
         COMMAND ${KILN_ARM_COMPILER} -fsyntax-only -std=c11 -fopenmp-simd -D_GNU_SOURCE
                 $<TARGET_PROPERTY:kiln_objects,COMPILE_OPTIONS>
                 -I$<JOIN:$<TARGET_PROPERTY:kiln_objects,INCLUDE_DIRECTORIES>,$<SEMICOLON>-I>
                 $<FILTER:$<TARGET_PROPERTY:kiln_objects,SOURCES>,INCLUDE,\\.c$>)
set_tests_properties(aarch64/sources PROPERTIES DISABLED $<NOT:$<BOOL:${KILN_ARM_COMPILER}>>)

# The interpreter would take minutes over billions of elements.
foreach(device ${KILN_TEST_DEVICES})
  if(NOT device STREQUAL interp)
    kiln_register_test(large/${device} test-large --device ${device})
  endif()
endforeach()
