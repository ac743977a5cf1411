/* The executor runs a schedule. It follows the schedule's order and lifetimes, and knows nothing of the
 * graph. */
#ifndef KILN_TENSOR_GRAPH_EXECUTOR_H
#define KILN_TENSOR_GRAPH_EXECUTOR_H

#include "tensor/graph/schedule.h"

/* The record of faults has one i64 for each check that may be open. With this many open, the next check waits
 * for the device, whose queue of launches is no longer anyway. See bounds.h. */
enum { FAULT_SLOTS = 1024 };

static inline kiln_arg fault_record_arg(kiln_handle *record) {
  static const int64_t slots = FAULT_SLOTS;
  return (kiln_arg){record, KILN_I64, 1, .shape = &slots};
}

/* Is called before each launch, and may fill in `faults` and `slot` among the arguments of one that checks
 * indices. Otherwise the record of faults is empty, and an index out of range goes unreported. */
typedef kiln_status LaunchHook(void *context, int launch, kiln_arg *args);

typedef struct ScheduleRun {
  const Schedule *schedule;
  kiln_client *client; /* The run changes its settings for each launch, so no other thread may be using it. */
  kiln_handle *blank;  /* Any handle of the device's. It stands behind the arguments that have no memory. */

  /* One for each buffer: an input's memory, or else NULL. The run takes over the caller's reference to each
   * input that is freed or donated, and one that is donated must have no other owner. Afterwards, the caller
   * owns the handles that are here, and the others are NULL. */
  kiln_handle **handles;

  LaunchHook *before_launch; /* May be NULL. */
  void *context;

  int finished; /* Counts the launches that have run. It starts at 0. */
  int sent;     /* Counts those that the device got for them, which is one for a batch. */
} ScheduleRun;

/* Runs the launches, and may return before the device has. If one fails, or the run is interrupted, then the
 * buffers that are alive after the `finished` launches are whole, and nothing later has taken effect on
 * them. */
kiln_status schedule_run(ScheduleRun *run);

/* Fills in a launch's arguments from handles that are listed by buffer. The arguments borrow their shapes and
 * strides from the schedule. */
void schedule_bind_args(const ScheduleRun *run, const ScheduleLaunch *launch, kiln_handle *const *handles,
                        kiln_arg *args);

/* precompile.c: compiles the unfinished launches' kernels in parallel, except those that the tuner times,
 * which compiles their candidates in parallel when it gets to them. schedule_run calls this when it is
 * needed. */
kiln_status schedule_precompile(const ScheduleRun *run);

#endif
