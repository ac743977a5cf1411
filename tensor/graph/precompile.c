/* Compiles the launches that a run has yet to make, on several threads. One thread takes all the launches of
 * a kernel, so code that several of them need is compiled once, and no thread waits for another. */
#include "runtime/jit/precompile.h"
#include "base/interrupt.h"
#include "runtime/jit/job.h"
#include "tensor/graph/executor.h"

#include <stdlib.h>

typedef struct CompileBatch {
  const ScheduleRun *run;
  kiln_handle **handles;     /* By buffer: its memory if that exists already, and else its placeholder. */
  kiln_handle *placeholders; /* By buffer, and then one for the record of faults. */
  const FusedKernel **kernels;
  int kernel_count;
  atomic_int next_kernel;
} CompileBatch;

static void list_kernels(CompileBatch *batch) {
  const ScheduleRun *run = batch->run;
  for (int i = run->finished; i < run->schedule->launches.count; i++) {
    const FusedKernel *kernel = run->schedule->launches.items[i].kernel;
    if (!kernel || run->schedule->launches.items[i].batch_size ||
        !can_precompile(run->client, kernel->kernel))
      continue;
    int place = 0;
    while (place < batch->kernel_count && batch->kernels[place] != kernel)
      place++;
    if (place == batch->kernel_count)
      batch->kernels[batch->kernel_count++] = kernel;
  }
}

/* Code depends on its tensors' alignment and aliasing, so buffers that will share memory share a handle. */
static void assign_handles(CompileBatch *batch) {
  const ScheduleRun *run = batch->run;
  int count = run->schedule->buffers.count;
  uint64_t cursor = 0;
  for (int i = 0; i < count; i++) {
    const ScheduleBuffer *buffer = &run->schedule->buffers.items[i];
    if (buffer->writer < run->finished) {
      batch->handles[i] = run->handles[i];
    } else if (buffer->donor != NO_BUFFER) {
      batch->handles[i] = batch->handles[buffer->donor];
    } else {
      batch->handles[i] = &batch->placeholders[i];
      placeholder_init(run->client, buffer->bytes, &cursor, batch->handles[i]);
    }
  }
  placeholder_init(run->client, FAULT_SLOTS * sizeof(int64_t), &cursor, &batch->placeholders[count]);
}

static kiln_status compile_launch(const CompileBatch *batch, const ScheduleLaunch *launch) {
  const ScheduleRun *run = batch->run;
  kiln_client client = *run->client;
  kiln_arg args[MAX_PARAMETERS];
  client.specialization.float_type = (uint8_t)launch->float_type;
  schedule_bind_args(run, launch, batch->handles, args);
  if (launch->check.op && run->before_launch)
    args[launch->faults_arg] = fault_record_arg(&batch->placeholders[run->schedule->buffers.count]);
  return launch_precompile(&client, launch->kernel->kernel, args, (size_t)launch->arg_count);
}

/* A launch that fails to compile here fails again in its turn, and is reported then. */
static void *compile_kernels(void *context) {
  CompileBatch *batch = context;
  const Schedule *schedule = batch->run->schedule;
  InterruptTimer timer = {0};
  for (int next; (next = batch->next_kernel++) < batch->kernel_count;)
    for (int i = batch->run->finished; i < schedule->launches.count; i++) {
      const ScheduleLaunch *launch = &schedule->launches.items[i];
      if (launch->kernel != batch->kernels[next] || launch->batch_size)
        continue;
      if (interrupt_poll(&timer) != KILN_OK || compile_launch(batch, launch) == KILN_ERROR_INTERRUPTED)
        return NULL;
    }
  return NULL;
}

kiln_status schedule_precompile(const ScheduleRun *run) {
  size_t launches = (size_t)(run->schedule->launches.count - run->finished);
  size_t buffers = (size_t)run->schedule->buffers.count;
  if (launches < 2)
    return KILN_OK;
  CompileBatch batch = {run, calloc(buffers, sizeof *batch.handles),
                        calloc(buffers + 1, sizeof *batch.placeholders),
                        .kernels = calloc(launches, sizeof *batch.kernels)};
  kiln_status status = batch.handles && batch.placeholders && batch.kernels ? KILN_OK : out_of_host_memory();
  if (status == KILN_OK)
    list_kernels(&batch);
  if (batch.kernel_count > 1) {
    assign_handles(&batch);
    status = run_on_threads(batch.kernel_count, compile_kernels, &batch);
  }
  free(batch.handles);
  free(batch.placeholders);
  free(batch.kernels);
  return status;
}
