#include "runtime/realign.h"

#include "base/bits.h"
#include "ir/elaborate.h"
#include "ir/estimate.h"
#include "runtime/tuner.h"

#include <stdlib.h>
#include <string.h>

extern const char realign_text[];

/* A copy costs a launch, and about as much as reading the tensor twice. */
enum { MIN_READ_BYTES = 4 << 20, MIN_READS_OF_EACH = 3 };

/* Rows start on cache lines, unless they are so short that this would waste much. */
static int64_t pitch_of(int64_t length, int bytes) {
  return round_up(length, (length * bytes < 1024 ? 16 : 128) / bytes);
}

/* Planning */

static bool is_aliased(const Routine *routine, const TensorFacts *tensors, int index) {
  for (int other = 0; other < routine->parameters.count; other++)
    if (other != index && routine->parameters.items[other].declared.role != KILN_SCALAR &&
        tensors[other].group == tensors[index].group)
      return true;
  return false;
}

static bool could_profit(const Routine *routine, const Arguments *arguments, int index) {
  const TensorFacts *tensors = arguments->specialization.tensors;
  const View *view = &arguments->views[index];
  return routine->parameters.items[index].declared.role == KILN_IN && view->rank >= 2 &&
         view->rank <= MAX_REALIGNED_RANK && !view_is_empty(view) &&
         !(tensors[index].pitched && tensors[index].forward) && !is_aliased(routine, tensors, index);
}

/* Of the axes that will do, the one with the shortest steps, so that the copy reads neighbours. */
static int choose_row_axis(const View *view, unsigned allowed) {
  int best = -1;
  for (int axis = 0; axis < view->rank; axis++) {
    /* A stride of 0 wraps around, and so comes last. */
    if (allowed >> axis & 1 && view->shape[axis] > 1 &&
        (best < 0 || (uint64_t)llabs(view->strides[axis]) - 1 <= (uint64_t)llabs(view->strides[best]) - 1))
      best = axis;
  }
  return best;
}

static bool copy_pays(const View *view, int row_axis, double elements_read) {
  double elements = 1;
  for (int axis = 0; axis < view->rank; axis++)
    elements *= (double)(axis == row_axis ? pitch_of(view->shape[axis], view->bytes) : view->shape[axis]);
  return elements <= INT32_MAX && elements_read >= MIN_READS_OF_EACH * elements &&
         elements_read * view->bytes >= MIN_READ_BYTES;
}

/* How often an element is read depends on the tile sizes, so this takes the best-ranked candidate's. */
static kiln_status estimate_launch(const Request *request, Workload *work) {
  CandidateList candidates;
  TRY(candidates_list(request, &candidates));
  candidates_rank(&candidates);
  Candidate best = candidates.items[0].candidate;
  free(candidates.items);
  Function *function = NULL;
  TRY(candidate_elaborate(request, &best, &function));
  int64_t slots[MAX_SLOTS];
  bool applies = false;
  memcpy(slots, request->slots, (size_t)kernel_slot_count(request->kernel) * sizeof *slots);
  kiln_status status = ir_run_header(function, slots, &applies);
  if (status == KILN_OK)
    *work = ir_estimate(function, slots);
  ir_destroy(function);
  return status;
}

/* It belongs to the kernel, because its code holds on to devices. */
static kiln_status add_copier(kiln_kernel *kernel) {
  kiln_module *module = NULL;
  kiln_kernel *copier = NULL;
  TRY(kiln_module_parse("realign.kiln", realign_text, strlen(realign_text), &module));
  kiln_status status = kernel_create(NULL, module, NULL, NULL, 0, &copier);
  kiln_module_release(module);
  TRY(status);
  copier->is_untimed = true;
  if (!atomic_compare_exchange_strong(&kernel->copier, &(kiln_kernel *){NULL}, copier))
    kiln_kernel_release(copier);
  return KILN_OK;
}

static bool is_worth_estimating(const Device *device, const kiln_kernel *kernel, const Arguments *arguments) {
  /* A caller's server cannot load the code that would profit. */
  if (!device->compiler->wants_pitched || device->is_callers || kernel->body ||
      !arguments->specialization.small)
    return false;
  for (int i = 0; i < kernel->routine->parameters.count; i++)
    if (could_profit(kernel->routine, arguments, i))
      return true;
  return false;
}

kiln_status realignment_plan(const kiln_client *client, kiln_kernel *kernel, const Arguments *arguments,
                             Realignment **result) {
  const Routine *routine = kernel->routine;
  *result = NULL;
  if (!is_worth_estimating(client->device, kernel, arguments))
    return KILN_OK;
  Request request = launch_request(client, kernel, arguments);
  Workload work;
  TRY(estimate_launch(&request, &work));
  Realignment plan = {.device = client->device};
  bool copies = false;
  for (int i = 0; i < routine->parameters.count; i++) {
    const View *view = &arguments->views[i];
    int axis = could_profit(routine, arguments, i) ? choose_row_axis(view, work.feeds[i].aligned_axes) : -1;
    bool pays = axis >= 0 && copy_pays(view, axis, work.programs * work.feeds[i].elements);
    plan.row_axis[i] = (int8_t)(pays ? axis : -1);
    copies |= pays;
    if (pays)
      log_message(KILN_LOG_INFO, "%s reads '%s' from a copy with aligned rows", routine->name,
                  routine->parameters.items[i].declared.name);
  }
  if (!copies)
    return KILN_OK;
  TRY(add_copier(kernel));
  *result = malloc(sizeof plan);
  if (!*result)
    return out_of_host_memory();
  device_retain(plan.device);
  **result = plan;
  return KILN_OK;
}

void realignment_destroy(Realignment *realignment) {
  if (realignment)
    device_release(realignment->device);
  free(realignment);
}

/* Copying */

/* Returns the number of elements, padding included. */
static int64_t lay_out(const kiln_arg *arg, int row_axis, int64_t *strides) {
  int64_t count = pitch_of(arg->shape[row_axis], bytes_of(arg->type));
  for (int axis = arg->rank - 1; axis >= 0; axis--) {
    strides[axis] = axis == row_axis ? 1 : count;
    count *= axis == row_axis ? 1 : arg->shape[axis];
  }
  return count;
}

bool realigned_open(const Realignment *realignment, const kiln_arg *args, int count, Realigned *realigned) {
  realigned->plan = realignment;
  realigned->count = 0;
  for (int i = 0; i < count; i++) {
    kiln_arg *arg = &realigned->args[i];
    *arg = args[i];
    realigned->temporaries[realigned->count++] = NULL;
    if (realignment->row_axis[i] < 0)
      continue;
    int64_t size = lay_out(arg, realignment->row_axis[i], realigned->strides[i]) * bytes_of(arg->type);
    if (handle_allocate(realignment->device, (size_t)size, &realigned->temporaries[i]) != KILN_OK) {
      log_message(KILN_LOG_DEBUG, "argument %d is not realigned: %s", i, kiln_error_message());
      realigned_close(realigned);
      return false;
    }
    arg->handle = realigned->temporaries[i];
    arg->strides = realigned->strides[i];
    arg->offset = 0;
  }
  return true;
}

void realigned_close(Realigned *realigned) {
  for (int i = 0; i < realigned->count; i++)
    kiln_handle_release(realigned->temporaries[i]);
}

/* A tensor as realign.kiln takes it. */
typedef struct CopyView {
  int64_t shape[MAX_REALIGNED_RANK], strides[MAX_REALIGNED_RANK];
} CopyView;

/* Puts the row axis last, and before it the longest of the others, since a program's tile spans those two. */
static CopyView arrange(const View *view, int row_axis) {
  int longest = row_axis == 0;
  for (int axis = 0; axis < view->rank; axis++)
    if (axis != row_axis && view->shape[axis] >= view->shape[longest])
      longest = axis;
  CopyView arranged = {.shape = {1, 1, 1}};
  for (int axis = 0, outer = 0; axis < view->rank; axis++) {
    int place = axis == row_axis  ? MAX_REALIGNED_RANK - 1
                : axis == longest ? MAX_REALIGNED_RANK - 2
                                  : outer++;
    arranged.shape[place] = view->shape[axis];
    arranged.strides[place] = view->strides[axis];
  }
  return arranged;
}

/* Elements move as integers of their size, so no bit changes. */
static kiln_status copy(const kiln_client *client, kiln_graph *graph, kiln_kernel *copier,
                        const kiln_arg *from, const kiln_arg *to, int row_axis) {
  static const kiln_type integers[] = {KILN_I8, KILN_I16, KILN_I32, KILN_I64};
  kiln_type type = integers[ceil_log2(bytes_of(from->type))];
  View source, destination;
  TRY(view_measure(from, &source));
  TRY(view_measure(to, &destination));
  destination.shape[row_axis] = pitch_of(source.shape[row_axis], source.bytes);
  CopyView read = arrange(&source, row_axis), written = arrange(&destination, row_axis);
  kiln_arg args[] = {{from->handle, type, MAX_REALIGNED_RANK, read.shape, read.strides, from->offset, {0}},
                     {to->handle, type, MAX_REALIGNED_RANK, written.shape, written.strides, 0, {0}}};
  kiln_client mover = {.device = client->device,
                       .specialization = {.float_type = KILN_F32, .int_type = (uint8_t)type},
                       .stream = client->stream,
                       .awaits_server = client->awaits_server};
  TRY(kiln_client_execute(&mover, copier, args, COUNT_OF(args)));
  mover.recording = graph;
  return graph ? kiln_client_execute(&mover, copier, args, COUNT_OF(args)) : KILN_OK;
}

static kiln_status keep_captured(kiln_kernel *kernel, kiln_handle *temporary) {
  Captured *captured = calloc(1, sizeof *captured);
  if (!captured)
    return out_of_host_memory();
  captured->handle = kiln_handle_retain(temporary);
  while (!atomic_compare_exchange_weak(&kernel->captured, &captured->next, captured))
    ;
  return KILN_OK;
}

kiln_status realigned_fill(const kiln_client *client, kiln_graph *graph, kiln_kernel *kernel,
                           const kiln_arg *args, const Realigned *realigned) {
  const Device *device = client->device;
  bool is_captured = false;
  if (client->stream && device->target->is_capturing)
    TRY(device->target->is_capturing(device->server.state, client->stream, &is_captured));
  for (int i = 0; i < realigned->count; i++) {
    if (!realigned->temporaries[i])
      continue;
    if (is_captured)
      TRY(keep_captured(kernel, realigned->temporaries[i]));
    TRY(copy(client, graph, kernel->copier, &args[i], &realigned->args[i], realigned->plan->row_axis[i]));
  }
  return KILN_OK;
}
