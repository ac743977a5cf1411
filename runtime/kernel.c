#include "runtime/kernel.h"

#include "runtime/capture.h"
#include "runtime/dispatch_cache.h"

void kiln_kernel_release(kiln_kernel *kernel) {
  if (!kernel || kernel->extra_references-- > 0)
    return;
  capture_collect(NULL);
  dispatch_cache_destroy(kernel);
  kernel->provider->destroy(kernel);
}

const kiln_parameter *kiln_kernel_parameter(const kiln_kernel *kernel, size_t index) {
  return kernel && index < (size_t)kernel->signature.parameter_count
             ? &kernel->signature.parameters[index].declared
             : NULL;
}
