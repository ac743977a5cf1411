/* The NVIDIA compiler: the GPU lowering, then LLVM's NVPTX back end. The driver takes it from PTX. */
#include "targets/cuda/compiler.h"

#include "targets/cuda/ptx.h"
#include "targets/gpu/compiler.h"

#include <stdlib.h>
#include <string.h>

enum { OLDEST_DRIVER = 12000, DRIVER_OF_PTX_83 = 12030 };

typedef struct CudaArchitecture {
  const char *name;
  int capability;
  GpuCapabilities has;
  int shared_kib, multiprocessors; /* of a typical device */
} CudaArchitecture;

/* Oldest first. */
static const CudaArchitecture architectures[] = {
    {"sm_80", 80, {AMPERE_CAPABILITIES}, 163, 108}, {"sm_86", 86, {AMPERE_CAPABILITIES}, 99, 84},
    {"sm_87", 87, {AMPERE_CAPABILITIES}, 163, 16},  {"sm_89", 89, {AMPERE_CAPABILITIES}, 99, 128},
    {"sm_90", 90, {AMPERE_CAPABILITIES}, 227, 132}, {"sm_90a", 90, {HOPPER_CAPABILITIES}, 227, 132},
};

/* Kiln's own code needs only PTX 8.0, which is all that the driver of CUDA 12.0 takes. Where the driver has 8.3, a
 * template may use that, and so do atomics on vectors. Such a driver can also capture dependent launches. */
static kiln_status create(const CudaArchitecture *architecture, int driver_version, int multiprocessors,
                          int shared_bytes, Compiler **compiler) {
  GpuTarget gpu = ptx_target(architecture->capability, architecture->has);
  gpu.machine.has.vector_atomics = gpu.machine.has.dependent_launch =
      architecture->capability >= 90 && driver_version >= DRIVER_OF_PTX_83;
  gpu.machine.multiprocessors = multiprocessors;
  gpu.machine.shared_bytes = shared_bytes;
  LlvmTarget llvm = {.triple = "nvptx64-nvidia-cuda",
                     .cpu = architecture->name,
                     .features = driver_version >= DRIVER_OF_PTX_83 ? "+ptx83" : "+ptx80",
                     .passes = GPU_PASSES,
                     .binary_is_assembly = true,
                     .finish = ptx_finish};
  return gpu_compiler_create(gpu, llvm, NULL, compiler);
}

kiln_status cuda_compiler_create(const char *target, Compiler **compiler) {
  for (const CudaArchitecture *known = architectures; known < architectures + COUNT_OF(architectures);
       known++)
    if (strcmp(known->name, target) == 0)
      return create(known, OLDEST_DRIVER, known->multiprocessors, known->shared_kib << 10, compiler);
  return fail(KILN_ERROR_UNAVAILABLE,
              "there is no NVIDIA target '%s'; try sm_80, sm_86, sm_87, sm_89, sm_90 or sm_90a", target);
}

/* PTX for an architecture whose name ends in "a" runs on that one alone, and other PTX on any later one
 * too. */
static bool runs_on(const CudaArchitecture *architecture, int capability) {
  bool is_specific = architecture->name[strlen(architecture->name) - 1] == 'a';
  return is_specific ? architecture->capability == capability : architecture->capability <= capability;
}

kiln_status cuda_compiler_for_device(int driver_version, int major, int minor, int multiprocessors,
                                     int shared_bytes_per_block, Compiler **compiler) {
  int capability = 10 * major + minor;
  const char *chosen = getenv("KILN_CUDA_TARGET");
  bool is_chosen = chosen && *chosen;
  for (int i = COUNT_OF(architectures) - 1; i >= 0; i--) {
    const CudaArchitecture *known = &architectures[i];
    if (runs_on(known, capability) && (!is_chosen || strcmp(known->name, chosen) == 0))
      return create(known, driver_version, multiprocessors, shared_bytes_per_block, compiler);
  }
  if (is_chosen)
    return fail(KILN_ERROR_UNAVAILABLE, "KILN_CUDA_TARGET is %s, which this GPU cannot run", chosen);
  return fail(KILN_ERROR_UNAVAILABLE, "the GPU has compute capability %d.%d, and Kiln needs 8.0 or later",
              major, minor);
}
