/* DLPack, with what version 1.0 added for systems whose header is older. */
#ifndef KILN_RUNTIME_DLPACK_H
#define KILN_RUNTIME_DLPACK_H

#include <dlpack/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION
#define DLPACK_FLAG_BITMASK_READ_ONLY 1UL

typedef struct DLManagedTensorVersioned {
  struct {
    uint32_t major, minor;
  } version;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

enum { DLPACK_BOOL_CODE = 6, DLPACK_F8E4M3_CODE = 10, DLPACK_F8E5M2_CODE = 12 };

#endif
