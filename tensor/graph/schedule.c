#include "tensor/graph/schedule.h"

#include "runtime/support.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void schedule_clear(Schedule *schedule) {
  for (int i = 0; i < schedule->launches.count; i++)
    fused_kernel_release(schedule->launches.items[i].kernel);
  schedule->buffers.count = schedule->launches.count = schedule->args.count = 0;
}

void schedule_free(Schedule *schedule) {
  schedule_clear(schedule);
  free(schedule->buffers.items);
  free(schedule->launches.items);
  free(schedule->args.items);
  *schedule = (Schedule){0};
}

static bool has_buffer(const ScheduleArg *arg) {
  return arg->kind == SCHEDULE_READ || arg->kind == SCHEDULE_WRITE;
}

/* The first of the launch's arguments that views the buffer, or -1. */
static int find_arg(const Schedule *schedule, const ScheduleLaunch *launch, int buffer) {
  const ScheduleArg *args = &schedule->args.items[launch->first_arg];
  for (int i = 0; i < launch->arg_count; i++)
    if (has_buffer(&args[i]) && args[i].buffer == buffer)
      return i;
  return -1;
}

/* Printing */

static void print_buffer(const Schedule *schedule, int number, Text *text) {
  static const char *const verbs[] = {[BUFFER_INPUT] = "input",
                                      [BUFFER_ALLOCATED] = "allocate",
                                      [BUFFER_RECYCLED] = "recycle",
                                      [BUFFER_OVERWRITE] = "overwrite",
                                      [BUFFER_UPDATE] = "update"};
  const ScheduleBuffer *buffer = &schedule->buffers.items[number];
  if (buffer->donor == NO_BUFFER)
    text_append(text, "%%%d = %s %zu bytes\n", number, verbs[buffer->origin], buffer->bytes);
  else
    text_append(text, "%%%d = %s %%%d\n", number, verbs[buffer->origin], buffer->donor);
}

static void print_arg(const ScheduleArg *arg, Text *text) {
  const Strided *layout = &arg->layout;
  if (arg->kind == SCHEDULE_SCALAR) {
    text_append(text, "%s", literal_text(arg->scalar).text);
    return;
  }
  if (has_buffer(arg))
    text_append(text, "%s%%%d: ", arg->kind == SCHEDULE_WRITE ? "out " : "", arg->buffer);
  text_append(text, "%s%s", kiln_type_name(arg->type), shape_text(layout->shape, layout->rank).text);
  if (has_buffer(arg) && !layout_is_dense(layout))
    text_append(text, " by %s", shape_text(layout->strides, layout->rank).text);
  if (has_buffer(arg) && layout->offset)
    text_append(text, " from %" PRId64, layout->offset);
}

static void print_launch(const Schedule *schedule, int index, Text *text) {
  const ScheduleLaunch *launch = &schedule->launches.items[index];
  const ScheduleArg *args = &schedule->args.items[launch->first_arg];
  for (int i = 0; i < launch->result_count; i++)
    print_buffer(schedule, launch->first_result + i, text);
  if (launch->kernel) {
    text_append(text, "%s%s(", index && launch[-1].batch_size > 1 ? "in the same launch, " : "",
                launch->kernel->description);
    for (int i = 0; i < launch->arg_count; i++) {
      text_append(text, "%s", i ? ", " : "");
      print_arg(&args[i], text);
    }
    text_append(text, ")%s%s\n", launch->check.op ? " checks the indices of " : "",
                launch->check.op ? launch->check.op : "");
  }
  for (int i = 0; i < launch->arg_count; i++) {
    if (!has_buffer(&args[i]) || find_arg(schedule, launch, args[i].buffer) != i)
      continue;
    const ScheduleBuffer *buffer = &schedule->buffers.items[args[i].buffer];
    if (buffer->fate == BUFFER_FREED && buffer->last_use == index)
      text_append(text, "free %%%d\n", args[i].buffer);
  }
}

static void print_schedule(const void *subject, Text *text) {
  const Schedule *schedule = subject;
  const ScheduleBuffer *buffers = schedule->buffers.items;
  for (int i = 0; i < schedule->buffers.count; i++)
    if (buffers[i].origin == BUFFER_INPUT)
      print_buffer(schedule, i, text);
  for (int i = 0; i < schedule->launches.count; i++)
    print_launch(schedule, i, text);
  text_append(text, "return");
  for (int i = 0, outputs = 0; i < schedule->buffers.count; i++)
    if (buffers[i].origin != BUFFER_INPUT && buffers[i].fate == BUFFER_KEPT)
      text_append(text, "%s %%%d", outputs++ ? "," : "", i);
  text_append(text, "\n");
}

kiln_status schedule_print(const Schedule *schedule, char **text) {
  size_t size = 0;
  return print_to_heap(print_schedule, schedule, text, &size);
}

/* Verifying. Each `*_fault` function gives what is wrong with its subject, or NULL. */

static bool stays_within(const ScheduleArg *arg, size_t bytes) {
  if (layout_size(&arg->layout) == 0)
    return true;
  Strided span = layout_span(&arg->layout);
  return span.offset >= 0 && (size_t)(span.offset + span.shape[0]) <= bytes / (size_t)bytes_of(arg->type);
}

static const char *arg_fault(const Schedule *schedule, int launch, const ScheduleArg *arg) {
  if (arg->buffer < 0 || arg->buffer >= schedule->buffers.count)
    return "does not exist";
  const ScheduleBuffer *buffer = &schedule->buffers.items[arg->buffer];
  if (arg->kind == SCHEDULE_WRITE && buffer->writer != launch)
    return "is written by a launch whose result it is not";
  if (arg->kind == SCHEDULE_READ && buffer->writer >= launch)
    return "is read before it is written";
  if (buffer->last_use < launch)
    return "is used after the end of its lifetime";
  return stays_within(arg, buffer->bytes) ? NULL : "is too small for a view of it";
}

static const char *donor_fault(const Schedule *schedule, int number) {
  const ScheduleBuffer *buffer = &schedule->buffers.items[number];
  if (buffer->origin == BUFFER_INPUT || buffer->origin == BUFFER_ALLOCATED)
    return buffer->donor == NO_BUFFER ? NULL : "has both a donor and memory of its own";
  if (buffer->donor < 0 || buffer->donor >= number)
    return "has no earlier buffer as its donor";
  const ScheduleBuffer *donor = &schedule->buffers.items[buffer->donor];
  const ScheduleLaunch *writer = &schedule->launches.items[buffer->writer];
  if (donor->bytes != buffer->bytes)
    return "differs in size from its donor";
  if (donor->fate != BUFFER_DONATED || donor->last_use > buffer->writer)
    return "takes the memory of a buffer that is still alive";
  bool reads_donor = find_arg(schedule, writer, buffer->donor) >= 0;
  if (buffer->origin != BUFFER_OVERWRITE)
    return reads_donor ? "takes the memory of a buffer that its launch reads" : NULL;
  return reads_donor && writer->overwrites_inputs ? NULL
                                                  : "overwrites a buffer that its launch does not give up";
}

/* `heirs` counts the buffers that take this one's memory. */
static const char *buffer_fault(const Schedule *schedule, int number, int heirs) {
  const ScheduleBuffer *buffer = &schedule->buffers.items[number];
  const ScheduleLaunch *launches = schedule->launches.items;
  if (buffer->writer < NO_LAUNCH || buffer->last_use < buffer->writer || buffer->last_use < 0 ||
      buffer->last_use >= schedule->launches.count)
    return "has a lifetime that is no range of launches";
  if ((buffer->origin == BUFFER_INPUT) != (buffer->writer == NO_LAUNCH))
    return "must be either an input or a launch's result";
  if (buffer->origin != BUFFER_INPUT) {
    const ScheduleLaunch *writer = &launches[buffer->writer];
    if (number < writer->first_result || number >= writer->first_result + writer->result_count ||
        find_arg(schedule, writer, number) < 0)
      return "is not among the results of its writer";
  }
  if (buffer->fate == BUFFER_FREED && find_arg(schedule, &launches[buffer->last_use], number) < 0)
    return "is freed by a launch that does not use it";
  const char *fault = donor_fault(schedule, number);
  if (fault)
    return fault;
  return heirs == (buffer->fate == BUFFER_DONATED) ? NULL
                                                   : "must be donated to exactly one buffer, or to none";
}

static kiln_status report(int buffer, const char *fault) {
  return fault ? fail(KILN_ERROR_INTERNAL, "the schedule is not valid: buffer %%%d %s", buffer, fault)
               : KILN_OK;
}

static kiln_status verify_launch(const Schedule *schedule, int index) {
  const ScheduleLaunch *launch = &schedule->launches.items[index];
  for (int i = 0; i < launch->arg_count; i++) {
    const ScheduleArg *arg = &schedule->args.items[launch->first_arg + i];
    if (has_buffer(arg))
      TRY(report(arg->buffer, arg_fault(schedule, index, arg)));
  }
  return KILN_OK;
}

kiln_status schedule_verify(const Schedule *schedule) {
  for (int i = 0; i < schedule->launches.count; i++)
    TRY(verify_launch(schedule, i));
  int count = schedule->buffers.count;
  int *heirs = calloc((size_t)count + 1, sizeof *heirs);
  if (!heirs)
    return out_of_host_memory();
  /* Donors come before their heirs, so going backwards counts each buffer's heirs before its turn. */
  kiln_status status = KILN_OK;
  for (int i = count - 1; i >= 0 && status == KILN_OK; i--) {
    int donor = schedule->buffers.items[i].donor;
    status = report(i, buffer_fault(schedule, i, heirs[i]));
    if (status == KILN_OK && donor != NO_BUFFER)
      heirs[donor]++;
  }
  free(heirs);
  return status;
}

kiln_status schedule_verify_and_log(const Schedule *schedule) {
  char *text = NULL, *rest = NULL;
  TRY(schedule_verify(schedule));
  TRY(schedule_print(schedule, &text));
  for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
    log_message(KILN_LOG_DEBUG, "schedule: %s", line);
  free(text);
  return KILN_OK;
}
