#include "tensor/traits.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* All CPUs share these numbers, so that an op splits its sums, and so rounds them, alike on any number of
 * threads. 96 programs divide evenly among most of those numbers. */
static const DeviceTraits cpu = {.cores = 4,
                                 .programs_per_core = 1,
                                 .balanced_programs = 96,
                                 .tile_bytes = 256 << 10,
                                 .lanes = 8,
                                 .prefetches = true,
                                 .launches_cheaply = true,
                                 .has_host_memory = true,
                                 .has_fast_scalars = true};

enum {
  TYPICAL_SMS = 132, /* This is an H100's count. It stands in for a GPU that does not give its own. */
  SM_MULTIPLE = 16,  /* Sizes are mostly multiples of powers of two, so they split better by a round count. */
  MAX_SMS = 1 << 16,
  LEAST_SHARED_BYTES = 64 << 10,
};

/* The number in a word such as "multiprocessors=132" among a GPU's features, if it is from 1 to `most`. */
static int feature(const char *features, const char *key, long most, int otherwise) {
  const char *word = features ? strstr(features, key) : NULL;
  long number = word ? strtol(word + strlen(key), NULL, 10) : 0;
  return number > 0 && number <= most ? (int)number : otherwise;
}

DeviceTraits device_traits(const kiln_device *device) {
  if (strcmp(device->type, "gpu") != 0)
    return cpu;
  int sms = feature(device->features, "multiprocessors=", MAX_SMS,
                    feature(device->features, "compute_units=", MAX_SMS, TYPICAL_SMS));
  int cores = sms < SM_MULTIPLE ? sms : sms - sms % SM_MULTIPLE;
  return (DeviceTraits){.cores = cores,
                        .programs_per_core = 2,
                        .balanced_programs = cores,
                        .tile_bytes = feature(device->features, "shared_bytes=", INT_MAX, LEAST_SHARED_BYTES),
                        .lanes = 32,
                        .pays_for_idle_lanes = true,
                        .likes_channels_last = true,
                        .has_tma = device->features && strstr(device->features, "sm_90 "),
                        .starts_in_order = true};
}

/* Such a program has few loads in flight, so a core takes several times as many as it would of others. */
int64_t plenty_of_programs(const DeviceTraits *device) {
  int64_t resident = 4 * (int64_t)device->cores * device->programs_per_core;
  return resident > device->balanced_programs ? resident : device->balanced_programs;
}
