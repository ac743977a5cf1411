/* What ops know of a device, for picking an algorithm, a tile, or how finely to split their work. */
#ifndef KILN_TENSOR_TRAITS_H
#define KILN_TENSOR_TRAITS_H

#include <kiln/client.h>

typedef struct DeviceTraits {
  int cores;             /* The cores or SMs to plan for. */
  int programs_per_core; /* How many programs a core must run at once to hide the latency of memory. */
  int balanced_programs; /* How many long programs of equal length keep every core busy to the end. */
  int tile_bytes;        /* What the operands of a program's dots may take of shared memory or the cache. */
  int lanes;             /* The 32-bit lanes of a vector or a warp. */

  bool prefetches;          /* Hardware fetches ahead along each run of memory, so long runs are faster. */
  bool pays_for_idle_lanes; /* The part of a tile that is out of bounds takes time, and is not skipped. */
  bool has_host_memory;     /* Reading a few elements back costs no transfer. */
  bool has_fast_scalars;    /* A program is one thread, so a loop over single elements wastes no lanes. */
  bool starts_in_order;     /* Programs start in about the order of their ids, and run side by side. */
  bool launches_cheaply;    /* A small launch takes no longer than a few thousand operations do. */
  bool likes_channels_last; /* Convolutions are faster that way round, by more than a transpose takes. */
  bool has_tma;             /* A dot's operand loads fastest as a block of windows. */
} DeviceTraits;

DeviceTraits device_traits(const kiln_device *device);

/* How many programs that each loop over a run of small tiles keep the device busy. */
int64_t plenty_of_programs(const DeviceTraits *device);

#endif
