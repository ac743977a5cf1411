/* Checks the driver's tables against the toolkit: constants and prototypes against <cuda.h> as this compiles,
 * and symbols against it and against the library whose path is the argument. */
#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

#include "targets/cuda/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define X(name, value) _Static_assert((name) == (value), #name);
CUDA_CONSTANTS(X)
#undef X

_Static_assert(sizeof(CUresult) == sizeof(unsigned), "enums");
_Static_assert(sizeof(CUtensorMap) == 128, "a tensor map");
_Static_assert(sizeof(CUlaunchAttribute) == 72 && offsetof(CUlaunchAttribute, value) == 8,
               "a launch's attribute");
_Static_assert(offsetof(CUlaunchConfig, hStream) == 32 && offsetof(CUlaunchConfig, numAttrs) == 48,
               "a launch");
_Static_assert(_Generic((CUdevice)0, int: 1), "a device");
_Static_assert(_Generic((CUdeviceptr)0, unsigned long long: 1), "an address");

#ifdef CUDA_VERSION
#if CUDA_VERSION >= 13000 /* whose library still has this, but whose header hides it */
CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                                   const CUgraphNode **, size_t *);
#endif

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define X(name, suffix, parameters) _Static_assert(_Generic(&name, CUresult(*) parameters: 1), #name);
CUDA_FUNCTIONS(X)
#undef X
#endif

#define EXPANDED(name) QUOTED(name)
#define QUOTED(name) #name

static const struct {
  const char *ours, *headers;
} symbols[] = {
#define X(name, suffix, parameters) {#name #suffix, EXPANDED(name)},
    CUDA_FUNCTIONS(X)
#undef X
};

int main(int argc, char **argv) {
  void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  int faults = !library;
  for (size_t i = 0; library && i < sizeof symbols / sizeof *symbols; i++) {
    bool is_older_on_purpose = strcmp(symbols[i].ours, "cuEventElapsedTime") == 0;
    if (!dlsym(library, symbols[i].ours) ||
        (strcmp(symbols[i].ours, symbols[i].headers) != 0 && !is_older_on_purpose)) {
      printf("%s is not the toolkit's %s\n", symbols[i].ours, symbols[i].headers);
      faults++;
    }
  }
  return faults != 0;
}
