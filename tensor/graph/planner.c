/* The planner works depth first from the outputs, with a stack of its own however long the chains are. For
 * the node on top it forms a fusion group. If that needs other nodes computed first, they go on the stack,
 * and otherwise the group becomes the schedule's next launch. */
#include "tensor/graph/planner.h"

#include "base/interrupt.h"
#include "tensor/graph/batch.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The lists keep their capacity from one schedule to the next, unless it is for more launches than this. */
enum { MAX_KEPT_LAUNCHES = 2048 };

/* Lists */

/* `items` is the address of a list's pointer. */
static bool grow(void *items, int *capacity, size_t needed, size_t item_size) {
  void *memory = NULL;
  memcpy(&memory, items, sizeof memory);
  memory = needed <= INT_MAX / 2 ? realloc(memory, 2 * needed * item_size) : NULL;
  if (!memory)
    return false;
  memcpy(items, &memory, sizeof memory);
  *capacity = (int)(2 * needed);
  return true;
}

/* Makes room in a LIST for that many more items. It is false if memory ran out. */
#define RESERVE(list, extra)                                                                                 \
  ((size_t)(extra) <= (size_t)((list).capacity - (list).count) ||                                            \
   grow((void *)&(list).items, &(list).capacity, (size_t)(list).count + (size_t)(extra),                     \
        sizeof *(list).items))

static void free_lists(Planner *planner) {
  schedule_free(&planner->schedule);
  free(planner->nodes.items);
  free(planner->handles.items);
  free(planner->producers.items);
  free(planner->worklist.items);
  bool plans_function = planner->plans_function;
  memset(planner, 0, offsetof(Planner, group));
  planner->plans_function = plans_function;
}

Planner *planner_create(kiln_backend *backend) {
  Planner *planner = calloc(1, sizeof *planner);
  if (planner)
    planner->group.backend = backend;
  return planner;
}

void planner_destroy(Planner *planner) {
  if (planner)
    free_lists(planner);
  free(planner);
}

/* Gives the node's notes for writing, and sees to it that planner_end erases them. */
static PlannerNotes *notes_of(Planner *planner, GraphNode *node) {
  if (!node->notes.is_listed) {
    node->notes.is_listed = true;
    node->notes.next = planner->noted;
    planner->noted = node;
  }
  return &node->notes;
}

/* Updates in place
 *
 * An output may start with the contents of another node, its *init*. If nothing else needs the init, the
 * output takes over its memory. If other pending work reads a little of it, that work is detached from it
 * first. Otherwise the output takes over a copy. */

/* A launch takes about as long as copying this much does. */
enum { LAUNCH_BYTES = 4096 };

static bool has_init(const GraphNode *node) {
  return node->kind == GRAPH_OUTPUT && node->operand_count;
}

/* Whether the init is all of a node's memory, in order, and only pending work still needs it. */
static bool can_take_over(kiln_backend *backend, const GraphNode *node) {
  const Edge *init = &node->operands[0];
  size_t bytes = (size_t)layout_size(&init->layout) * (size_t)bytes_of(init->node->type);
  return !init->node->holders && init->layout.offset == 0 && layout_is_dense(&init->layout) &&
         can_overwrite(backend, init->node, node, bytes);
}

static size_t bytes_read(const NodeUse *use) {
  Strided once = layout_without_repeats(&use->edge->layout);
  return (size_t)layout_size(&once) * (size_t)bytes_of(use->edge->node->type);
}

/* A gather or a reduction gives less than it reads, so it is better run early than given a copy. That is
 * tried only once, since it may itself need the result that is waiting for it. */
static bool is_worth_hoisting(const Planner *planner, const NodeUse *use) {
  return use->reader->producer && use->reader->is_traced == planner->plans_function &&
         !use->reader->notes.was_hoisted && node_bytes(use->reader) < bytes_read(use);
}

/* Whether copying the init costs much more than detaching its other readers does. */
static bool has_small_readers(const Planner *planner, const NodeUse *init) {
  const GraphNode *node = init->edge->node;
  size_t cost = 0, most = node_bytes(node) / 2;
  for (const NodeUse *use = node->first_use; use && cost <= most; use = use->next)
    if (use != init && !use->reader->notes.is_done)
      cost += LAUNCH_BYTES + (is_worth_hoisting(planner, use) ? node_bytes(use->reader) : bytes_read(use));
  return cost <= most;
}

/* Asks for the launches after which `init` is its node's only use. So `x[i] = x[i - 1] + 1` copies one row,
 * and then writes one. If there are more readers than the group has room for, the rest wait for its next
 * try. */
static kiln_status detach_readers(Planner *planner, const NodeUse *init) {
  FusionGroup *group = &planner->group;
  for (NodeUse *use = init->edge->node->first_use, *next; use && group->need_count < COUNT_OF(group->needs);
       use = next) {
    next = use->next;
    if (use == init || use->reader->notes.is_done)
      continue;
    GraphNode *need = is_worth_hoisting(planner, use) ? use->reader : use_snapshot(group->backend, use);
    if (!need)
      return out_of_host_memory();
    group_need(group, need);
  }
  for (int i = 0; i < group->need_count; i++)
    notes_of(planner, group->needs[i])->was_hoisted = true;
  return KILN_OK;
}

/* This comes after all else that the launch needs is scheduled, since that may be the init's last other
 * reader. */
static kiln_status prepare_init(Planner *planner, GraphNode *node) {
  FusionGroup *group = &planner->group;
  NodeUse *use = &node->operand_uses[0];
  if (!node->owns_init && !(can_take_over(group->backend, node) && has_small_readers(planner, use))) {
    GraphNode *copy = node_copy_of(group->backend, use->edge, node->type);
    if (!copy)
      return out_of_host_memory();
    use_redirect(use, copy, &(Strided){1, .shape = {node->size}, .strides = {1}});
    node->owns_init = true;
  }
  group_need(group, use->edge->node);
  return group->need_count ? KILN_OK : detach_readers(planner, use);
}

/* Buffers. Each of these functions acts for the launch that is being added, which is the schedule's last. */

static int current_launch(const Planner *planner) {
  return planner->schedule.launches.count - 1;
}

static void add_buffer(Planner *planner, GraphNode *node, ScheduleBuffer buffer) {
  PlannerNotes *notes = notes_of(planner, node);
  notes->has_buffer = true;
  notes->buffer = planner->schedule.buffers.count++;
  planner->schedule.buffers.items[notes->buffer] = buffer;
  planner->nodes.items[planner->nodes.count++] = node;
  planner->handles.items[planner->handles.count++] = node->handle;
}

/* Extends the lifetime of an available node's buffer. A node in memory becomes an input at its first use. */
static int use_buffer(Planner *planner, GraphNode *node) {
  if (!node->notes.has_buffer)
    add_buffer(planner, node,
               (ScheduleBuffer){node->handle->size, BUFFER_INPUT, .donor = NO_BUFFER, .writer = NO_LAUNCH});
  planner->schedule.buffers.items[node->notes.buffer].last_use = current_launch(planner);
  return node->notes.buffer;
}

/* A dead temporary's memory serves a later result of its size, unless an allocation comes between the two. So
 * keeping it for that never raises the peak, and whatever is not recycled goes back to the pool at once. */
static int take_spare(Planner *planner, size_t bytes) {
  for (int i = planner->spare_count - 1; i >= 0; i--) {
    int spare = planner->spares[i];
    if (planner->schedule.buffers.items[spare].bytes == bytes) {
      planner->spares[i] = planner->spares[--planner->spare_count];
      return spare;
    }
  }
  planner->spare_count = 0;
  return NO_BUFFER;
}

/* `donor` is the node whose memory the result takes in place, or NULL. */
static void add_result(Planner *planner, GraphNode *node, const GraphNode *donor) {
  int launch = current_launch(planner);
  ScheduleBuffer buffer = {node_bytes(node), .writer = launch, .last_use = launch};
  if (donor) {
    buffer.donor = donor->notes.buffer;
    buffer.origin = has_init(node) ? BUFFER_UPDATE : BUFFER_OVERWRITE;
  } else {
    buffer.donor = take_spare(planner, buffer.bytes);
    buffer.origin = buffer.donor == NO_BUFFER ? BUFFER_ALLOCATED : BUFFER_RECYCLED;
  }
  if (buffer.donor != NO_BUFFER)
    planner->schedule.buffers.items[buffer.donor].fate = BUFFER_DONATED;
  add_buffer(planner, node, buffer);
  node->notes.is_done = true;
}

/* The inputs are numbered first, so that the launch's results have consecutive numbers. */
static void assign_buffers(Planner *planner, ScheduleLaunch *launch) {
  FusionGroup *group = &planner->group;
  for (int i = 0; i < group->parameter_count; i++) {
    GraphNode *node = group->nodes[i];
    if (group->args[i].kind == SCHEDULE_READ) {
      group->args[i].buffer = use_buffer(planner, node);
    } else if (group->args[i].kind == SCHEDULE_WRITE && has_init(node)) {
      group->donors[i] = node->operands[0].node;
      use_buffer(planner, group->donors[i]);
    }
  }
  launch->first_result = planner->schedule.buffers.count;
  for (int i = 0; i < group->parameter_count; i++) {
    GraphNode *node = group->nodes[i];
    if (group->args[i].kind != SCHEDULE_WRITE)
      continue;
    if (!node->notes.has_buffer)
      add_result(planner, node, group->donors[i]);
    group->args[i].buffer = node->notes.buffer;
    if (group->donors[i])
      launch->overwrites_inputs |= !has_init(node) || group->parameters[i].role == KILN_INOUT;
  }
  launch->result_count = planner->schedule.buffers.count - launch->first_result;
}

/* Liveness
 *
 * A node is *done* once the schedule has stored it, or once nothing needs it any more, as happens to one that
 * was fused into all its readers. The uses of a node that is done are finished, and a buffer's lifetime ends
 * with its node's last use. */

static bool is_needed(const GraphNode *node) {
  return node->holders || unfinished_uses(node);
}

/* Memory with a deleter outlasts the run, because deleters must be called with no lock held. So does a buffer
 * whose last reader never runs, as when that reads none of its elements. */
static void end_lifetime(Planner *planner, const GraphNode *node) {
  if (!node->notes.has_buffer)
    return;
  ScheduleBuffer *buffer = &planner->schedule.buffers.items[node->notes.buffer];
  if (buffer->fate != BUFFER_KEPT || buffer->last_use != current_launch(planner) || has_deleter(node))
    return;
  buffer->fate = BUFFER_FREED;
  if (buffer->origin != BUFFER_INPUT && planner->spare_count < MAX_SPARE_BUFFERS)
    planner->spares[planner->spare_count++] = node->notes.buffer;
}

/* `done` is a stack of nodes whose uses are yet to be finished, linked through `next_visited`. */
static void push_done(Planner *planner, GraphNode *node, GraphNode **done) {
  notes_of(planner, node)->is_done = true;
  node->next_visited = *done;
  *done = node;
}

/* For a pending node that nothing needs. A kernel node writes all its outputs or none, so they go
 * together. */
static void drop_pending(Planner *planner, GraphNode *node, GraphNode **done) {
  const KernelNode *producer = node->producer;
  for (int i = 0; producer && i < producer->arg_count; i++) {
    const GraphNode *output = written_node(producer, i);
    if (output && !output->notes.is_done && is_needed(output))
      return;
  }
  push_done(planner, node, done);
  for (int i = 0; producer && i < producer->arg_count; i++) {
    GraphNode *output = written_node(producer, i);
    if (output && !output->notes.is_done)
      push_done(planner, output, done);
  }
}

static void finish_uses(Planner *planner, const GraphNode *reader, GraphNode **done) {
  for (int i = 0, count = input_count(reader); i < count; i++) {
    const NodeUse *use = input_use(reader, i);
    if (!use || use->reader != reader)
      continue;
    GraphNode *input = use->edge->node;
    notes_of(planner, input)->finished_uses++;
    if (is_needed(input))
      continue;
    if (is_available(input))
      end_lifetime(planner, input);
    else
      drop_pending(planner, input, done);
  }
}

static void update_liveness(Planner *planner, const ScheduleLaunch *launch) {
  GraphNode *done = NULL;
  for (int i = 0; i < launch->result_count; i++) {
    GraphNode *result = planner->nodes.items[launch->first_result + i];
    finish_uses(planner, result, &done);
    if (!is_needed(result))
      end_lifetime(planner, result);
  }
  while (done) {
    GraphNode *node = done;
    done = node->next_visited;
    finish_uses(planner, node, &done);
  }
}

/* Launches */

/* Notes the nodes that the launch computes without storing them, and that will have to be computed again. */
static void note_recomputations(Planner *planner) {
  const FusionGroup *group = &planner->group;
  uint64_t visit = ++group->backend->visits;
  for (int i = 0; i < group->step_count; i++) {
    GraphNode *node = group->values[i].node;
    if (computes(group, i) && !node->notes.is_done && node->visit != visit) {
      node->visit = visit;
      notes_of(planner, node)->recomputations++;
    }
  }
}

/* Each argument may bring a buffer, and so may the init of each. */
static bool make_room_for_launch(Planner *planner, int arg_count) {
  Schedule *schedule = &planner->schedule;
  return RESERVE(schedule->launches, 1) && RESERVE(planner->producers, 1) &&
         RESERVE(schedule->args, arg_count) && RESERVE(schedule->buffers, 2 * arg_count) &&
         RESERVE(planner->nodes, 2 * arg_count) && RESERVE(planner->handles, 2 * arg_count);
}

static bool can_batch(const FusionGroup *group) {
  for (int i = 0; i < group->step_count; i++) {
    StepKind kind = group->steps[i].kind;
    if (kind == STEP_POSITION || kind == STEP_INSIDE || kind == STEP_PART)
      return false;
  }
  return !group->producer;
}

static kiln_status add_launch(Planner *planner) {
  Schedule *schedule = &planner->schedule;
  const FusionGroup *group = &planner->group;
  if (!make_room_for_launch(planner, group->parameter_count))
    return out_of_host_memory();
  FusedKernel *kernel = group->producer ? group->producer->call : NULL;
  if (kernel) {
    kernel->references++;
  } else if (group->kernel) {
    KernelRecipe recipe = {group->kernel, group->defines, group->steps, group->parameters,
                           group->parameter_count};
    TRY(kernel_cache_get(&group->backend->kernels, &recipe, &kernel));
    if (!kernel->has_run)
      kernel->is_elementwise = can_batch(group);
    planner->has_new_kernels |= !kernel->has_run;
  }
  ScheduleLaunch *launch = &schedule->launches.items[schedule->launches.count++];
  *launch = (ScheduleLaunch){kernel, group->type, schedule->args.count, .arg_count = group->parameter_count};
  planner->producers.items[planner->producers.count++] = group->producer;
  if (group->producer && group->producer->check.op) {
    launch->check = group->producer->check;
    launch->faults_arg = group->producer->arg_count;
    planner->checks_indices = true;
  }
  assign_buffers(planner, launch);
  memcpy(&schedule->args.items[launch->first_arg], group->args,
         (size_t)launch->arg_count * sizeof(ScheduleArg));
  schedule->args.count += launch->arg_count;
  update_liveness(planner, launch);
  note_recomputations(planner);
  return KILN_OK;
}

/* The order of launches */

/* Nodes of one depth go by type, which brings together those that can make a batch. */
static int compare_depths(const void *a, const void *b) {
  const GraphNode *first = *(GraphNode *const *)a, *second = *(GraphNode *const *)b;
  return first->depth != second->depth ? first->depth - second->depth : (int)first->type - (int)second->type;
}

/* The deepest comes first: it may compute the others on its way, and they take no memory meanwhile. */
static kiln_status push_nodes(Planner *planner, GraphNode *const *nodes, size_t count) {
  if (!RESERVE(planner->worklist, count))
    return out_of_host_memory();
  GraphNode **pushed = &planner->worklist.items[planner->worklist.count];
  for (size_t i = 0; i < count; i++)
    pushed[i] = unaliased(nodes[i]);
  planner->worklist.count += (int)count;
  if (count > 1)
    qsort(pushed, count, sizeof *pushed, compare_depths);
  return KILN_OK;
}

/* Schedules the node on top of the worklist, or else pushes what it needs. An output may share its launch
 * with the outputs just under it. */
static kiln_status plan_step(Planner *planner) {
  FusionGroup *group = &planner->group;
  int below = planner->worklist.count - 1;
  GraphNode **top = &planner->worklist.items[below];
  int siblings = (*top)->notes.is_wanted ? (below < MAX_SIBLINGS ? below : MAX_SIBLINGS) : 0;
  group_for_node(group, *top, top - siblings, siblings);
  for (int i = 0; i < group->parameter_count && group->need_count == 0; i++)
    if (group->args[i].kind == SCHEDULE_WRITE && has_init(group->nodes[i]))
      TRY(prepare_init(planner, group->nodes[i]));
  if (group->need_count)
    return push_nodes(planner, group->needs, (size_t)group->need_count);
  planner->worklist.count--;
  return group->parameter_count ? add_launch(planner) : KILN_OK;
}

static int count_readers(const GraphNode *node) {
  int count = 0;
  for (const NodeUse *use = node->first_use; use && count < 2; use = use->next)
    count += !use->reader->notes.is_done && !use->reader->is_delivery;
  return count;
}

/* Whether all that is left to do for the node is of use to nothing else. */
static bool is_ready(const GraphNode *node, int *budget) {
  if (is_available(node) || node->kind == GRAPH_CONSTANT || node->kind == GRAPH_IOTA)
    return true;
  int uses = count_readers(node);
  for (int i = 0; node->producer && i < node->producer->arg_count; i++) {
    const GraphNode *output = written_node(node->producer, i);
    uses += output && output != node ? count_readers(output) : 0;
  }
  bool ready = uses <= !node->notes.is_wanted && (*budget)-- > 0;
  for (int i = 0; ready && i < input_count(node); i++)
    ready = !input_use(node, i) || is_ready(input_use(node, i)->edge->node, budget);
  return ready;
}

/* Going deepest first leaves a backward pass's gradients of weights for the end, and all that they read would live
 * until then. So a function's outputs are each taken as soon as they are ready. They lie at the bottom of the
 * worklist with the shallowest first, and `first` skips those that are done. */
static kiln_status push_ready_output(Planner *planner, int count, int *first) {
  enum { WINDOW = 64 };
  GraphNode **outputs = planner->worklist.items;
  count = count < planner->worklist.count ? count : planner->worklist.count;
  while (*first < count && is_available(outputs[*first]))
    ++*first;
  for (int i = *first, seen = 0; i < count && seen < WINDOW; i++) {
    GraphNode *output = outputs[i];
    if (is_available(output))
      continue;
    seen++;
    if (output->notes.is_wanted && is_ready(output, &(int){MAX_FUSED_NODES}))
      return push_nodes(planner, &output, 1);
  }
  return KILN_OK;
}

static bool is_plannable(const Planner *planner, const GraphNode *node) {
  return planner->plans_function || !node->is_traced;
}

kiln_status planner_plan(Planner *planner, GraphNode *const *outputs, size_t count) {
  for (size_t i = 0; i < count; i++)
    notes_of(planner, unaliased(outputs[i]))->is_wanted = is_plannable(planner, outputs[i]);
  TRY(push_nodes(planner, outputs, count));
  InterruptTimer timer = {0};
  for (int first = 0, launches = planner->schedule.launches.count; planner->worklist.count;) {
    if (planner->plans_function && launches < planner->schedule.launches.count)
      TRY(push_ready_output(planner, (int)count, &first));
    launches = planner->schedule.launches.count;
    const GraphNode *top = planner->worklist.items[planner->worklist.count - 1];
    if (is_available(top) || !is_plannable(planner, top))
      planner->worklist.count--;
    else
      TRY(plan_step(planner));
    if (planner->worklist.count)
      TRY(interrupt_poll(&timer));
  }
  if (planner->group.backend->fuses && !planner->plans_function)
    schedule_find_batches(&planner->schedule);
  return KILN_OK;
}

void planner_end(Planner *planner, bool has_run) {
  for (GraphNode *node = planner->noted, *next; node; node = next) {
    next = node->notes.next;
    node->recomputations += has_run ? node->notes.recomputations : 0;
    node->notes = (PlannerNotes){0};
  }
  schedule_clear(&planner->schedule);
  planner->noted = NULL;
  planner->nodes.count = planner->handles.count = planner->producers.count = planner->worklist.count = 0;
  planner->spare_count = 0;
  planner->has_new_kernels = planner->checks_indices = false;
  if (planner->schedule.launches.capacity > MAX_KEPT_LAUNCHES)
    free_lists(planner);
}
