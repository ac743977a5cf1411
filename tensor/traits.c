#include "tensor/traits.h"

#include <stdlib.h>
#include <string.h>

/* All CPUs share these numbers, so that an op splits its sums, and so rounds them, alike on any number of
 * threads. 96 programs divide evenly among most of those numbers. */
static const DeviceTraits cpu = {.cores = 4,
                                 .programs_per_core = 1,
                                 .balanced_programs = 96,
                                 .lanes = 8,
                                 .prefetches = true,
                                 .has_host_memory = true,
                                 .has_fast_scalars = true};

enum {
  TYPICAL_SMS = 132, /* This is an H100's count. It stands in for a GPU that does not give its own. */
  SM_MULTIPLE = 16,  /* Sizes are mostly multiples of powers of two, so they split better by a round count. */
  MAX_SMS = 1 << 16,
};

/* The number in a word such as "multiprocessors=132" among a GPU's features. */
static long count_sms(const char *features) {
  static const char *const keys[] = {"multiprocessors=", "compute_units="};
  for (size_t i = 0; features && i < sizeof keys / sizeof *keys; i++) {
    const char *word = strstr(features, keys[i]);
    long count = word ? strtol(word + strlen(keys[i]), NULL, 10) : 0;
    if (count > 0 && count <= MAX_SMS)
      return count;
  }
  return TYPICAL_SMS;
}

DeviceTraits device_traits(const kiln_device *device) {
  if (strcmp(device->type, "gpu") != 0)
    return cpu;
  int sms = (int)count_sms(device->features);
  int cores = sms < SM_MULTIPLE ? sms : sms - sms % SM_MULTIPLE;
  return (DeviceTraits){.cores = cores,
                        .programs_per_core = 2,
                        .balanced_programs = cores,
                        .lanes = 32,
                        .pays_for_idle_lanes = true,
                        .starts_in_order = true};
}
