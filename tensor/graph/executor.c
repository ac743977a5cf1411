#include "tensor/graph/executor.h"

#include "base/interrupt.h"
#include "runtime/jit/precompile.h"
#include "tensor/graph/batch.h"

void schedule_bind_args(const ScheduleRun *run, const ScheduleLaunch *launch, kiln_handle *const *handles,
                        kiln_arg *args) {
  const ScheduleArg *arg = &run->schedule->args.items[launch->first_arg];
  for (int i = 0; i < launch->arg_count; i++, arg++) {
    if (arg->kind == SCHEDULE_SCALAR)
      args[i] = (kiln_arg){.scalar = {arg->scalar.element, .u = arg->scalar.bits}};
    else
      args[i] = (kiln_arg){arg->buffer == NO_BUFFER ? run->blank : handles[arg->buffer],
                           arg->type,
                           arg->layout.rank,
                           arg->layout.shape,
                           arg->layout.strides,
                           .offset = arg->layout.offset};
  }
}

/* Until the launch has succeeded, a result only borrows its donor's handle. */
static kiln_status provide_results(ScheduleRun *run, const ScheduleLaunch *launch) {
  for (int i = launch->first_result; i < launch->first_result + launch->result_count; i++) {
    const ScheduleBuffer *buffer = &run->schedule->buffers.items[i];
    if (buffer->donor == NO_BUFFER)
      TRY(kiln_handle_create(run->client, buffer->bytes, &run->handles[i]));
    else
      run->handles[i] = run->handles[buffer->donor];
  }
  return KILN_OK;
}

static void withdraw_results(ScheduleRun *run, const ScheduleLaunch *launch) {
  for (int i = launch->first_result; i < launch->first_result + launch->result_count; i++) {
    if (run->schedule->buffers.items[i].donor == NO_BUFFER)
      kiln_handle_release(run->handles[i]);
    run->handles[i] = NULL;
  }
}

static void end_lifetimes(ScheduleRun *run, const ScheduleLaunch *launch) {
  const ScheduleBuffer *buffers = run->schedule->buffers.items;
  for (int i = launch->first_result; i < launch->first_result + launch->result_count; i++)
    if (buffers[i].donor != NO_BUFFER)
      run->handles[buffers[i].donor] = NULL;
  const ScheduleArg *args = &run->schedule->args.items[launch->first_arg];
  for (int i = 0; i < launch->arg_count; i++) {
    int number = args[i].buffer;
    if (number != NO_BUFFER && buffers[number].fate == BUFFER_FREED &&
        buffers[number].last_use == run->finished) {
      kiln_handle_release(run->handles[number]);
      run->handles[number] = NULL;
    }
  }
}

/* Makes the next `count` launches, which are a batch unless there is one. */
static kiln_status execute(ScheduleRun *run, const ScheduleLaunch *launch, int count) {
  kiln_client *client = run->client;
  kiln_arg args[MAX_PARAMETERS];
  bool overwrites_inputs = false;
  for (int i = 0; i < count; i++) {
    TRY(provide_results(run, &launch[i]));
    schedule_bind_args(run, &launch[i], run->handles, args);
    if (run->before_launch)
      TRY(run->before_launch(run->context, run->finished + i, args));
    overwrites_inputs |= launch[i].overwrites_inputs;
  }
  if (!launch->kernel)
    return KILN_OK;
  client->specialization.float_type = (uint8_t)launch->float_type;
  client->finishes_launches = overwrites_inputs;
  kiln_status status =
      count > 1 ? batch_run(run)
                : kiln_client_execute(client, launch->kernel->kernel, args, (size_t)launch->arg_count);
  client->finishes_launches = false;
  launch->kernel->has_run |= status == KILN_OK;
  run->sent += status == KILN_OK;
  return status;
}

static kiln_status run_next_launch(ScheduleRun *run) {
  const ScheduleLaunch *launch = &run->schedule->launches.items[run->finished];
  int count = launch->batch_size && batch_can_run(run) ? launch->batch_size : 1;
  kiln_status status = execute(run, launch, count);
  for (int i = 0; i < count; i++) {
    if (status != KILN_OK) {
      withdraw_results(run, &launch[i]);
    } else {
      end_lifetimes(run, &launch[i]);
      run->finished++;
    }
  }
  return status;
}

/* Asking whether each launch has its code would cost as much as launching it. So the run goes ahead until it
 * meets a kernel that has never run, or until a launch has missed its kernel's cache. Either suggests that
 * later launches lack code too. */
kiln_status schedule_run(ScheduleRun *run) {
  InterruptTimer timer = {0};
  bool has_precompiled = false, has_missed = false;
  for (int count = run->schedule->launches.count; run->finished < count;) {
    const FusedKernel *kernel = run->schedule->launches.items[run->finished].kernel;
    if (kernel && !has_precompiled && (has_missed || !kernel->has_run)) {
      has_precompiled = true;
      TRY(schedule_precompile(run));
    }
    uint64_t misses = kernel ? kernel_miss_count(kernel->kernel) : 0;
    TRY(run_next_launch(run));
    has_missed |= kernel && kernel_miss_count(kernel->kernel) != misses;
    if (run->finished < count)
      TRY(interrupt_poll(&timer));
  }
  return KILN_OK;
}
