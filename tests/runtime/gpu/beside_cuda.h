/* What the CUDA tests share: they call the driver themselves, as a framework beside Kiln would. */
#ifndef KILN_TESTS_RUNTIME_GPU_BESIDE_CUDA_H
#define KILN_TESTS_RUNTIME_GPU_BESIDE_CUDA_H

#include "targets/cuda/driver.h"
#include "tests/runtime/support.h"

extern CudaDriver driver;
#define REQUIRE_CUDA(function, ...) REQUIRE(driver.function(__VA_ARGS__) == CUDA_SUCCESS)

kiln_client *new_gpu_client(void);
kiln_template scale_ptx(void);

/* These pass on a GPU and on the driver's double. */
extern const Tests cuda_tests;

#endif
