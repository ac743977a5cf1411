/* A sequence is a list of launches that are bound, checked and dispatched once, and then run on any memory.
 *
 * Each address in it is an offset into a numbered *region*, and a run gives each region's memory. That
 * must be as large and as aligned as what the launches were prepared on, and overlap in the same ways.
 *
 * A driver's graph holds plain addresses. So a sequence keeps graphs for the last few sets of addresses that it
 * has run on twice, and runs on any others launch by launch. */
#ifndef KILN_RUNTIME_SEQUENCE_H
#define KILN_RUNTIME_SEQUENCE_H

#include "runtime/client.h"

enum { NO_REGION = -1 };

/* Memory from that many bytes into a handle. One that no launch uses may have none. */
typedef struct Region {
  kiln_handle *handle;
  size_t offset;
} Region;

/* Where an argument's handle starts. With NO_REGION, its address stays as it is. */
typedef struct RegionOffset {
  int region;
  size_t offset;
} RegionOffset;

/* What one call of kiln_client_execute would send. All zeros is nothing. */
typedef struct PreparedLaunch {
  struct PreparedStep *steps;
  int step_count;
  size_t workspace_bytes;
  Hash key;          /* Launches of a kernel that have the same key are tuned together. */
  double guess_cost; /* The predicted cost of a configuration that the tuner has yet to time, or else 0. */
} PreparedLaunch;

typedef struct LaunchRequest {
  kiln_kernel *kernel;
  const kiln_arg *args;
  const RegionOffset *places; /* by argument */
  size_t arg_count;
  RegionOffset workspace;

  /* If true, no tensor is touched: unless the tuner has a result, the best-ranked candidate serves as a guess.
   * Then several threads may prepare launches at once, if the device's channel is thread-safe. */
  bool is_hurried;
} LaunchRequest;

/* Replaces what `prepared` holds, unless it fails. */
kiln_status launch_prepare(kiln_client *client, const LaunchRequest *request, PreparedLaunch *prepared);

typedef struct Sequence Sequence;

/* Its launches start as nothing, and the caller prepares them before the first run. NULL if memory ran out. */
Sequence *sequence_create(Device *device, int launch_count, int region_count);
PreparedLaunch *sequence_launch(Sequence *sequence, int index);

/* May return before the launches have run. If an interrupt may not stop it half way, it `must_finish`. One thread
 * at a time may run a sequence. */
kiln_status sequence_run(kiln_client *client, Sequence *sequence, const Region *regions, bool must_finish);

/* Waits for pending work. Takes NULL. */
void sequence_destroy(Sequence *sequence);

#endif
