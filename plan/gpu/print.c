/* A plan as text. docs/debugging.md explains how to read it. */
#include "plan/gpu/plan.h"

typedef struct PlanPrinter {
  const GpuPlan *plan;
  Text *text;
  Text legend;         /* of the role's layouts, which follows its steps */
  GpuTileList layouts; /* one tile for each that has a number */
  ThreadGroup group;
} PlanPrinter;

#define PUT(p, ...) text_append((p)->text, __VA_ARGS__)

static const char *const step_names[] = {
#define X(kind, name) [GPU_STEP_##kind] = (name),
    KILN_GPU_STEPS(X)
#undef X
};

/* Layouts */

/* An index bit is its axis's letter, from i on, and its number in that coordinate. */
static void print_bit(Text *text, Type type, Index bit) {
  for (int axis = 0; axis < type.rank; axis++)
    if (axis_bits(type, axis) & bit)
      text_append(text, " %c%d", 'i' + axis, __builtin_ctz(bit) - axis_shift(type, axis));
  if (!bit)
    text_append(text, " -");
}

static void print_layout(Text *text, const GpuTile *tile, ThreadGroup group) {
  text_append(text, "registers%s", tile->layout.registers ? "" : " none");
  FOR_EACH_BIT (bit, tile->layout.registers)
    print_bit(text, tile->type, bit);
  for (int i = 0; i < group.thread_bits; i++) {
    text_append(text, "%s", i == 0 ? "; lanes" : i == group.lane_bits ? "; warps" : "");
    print_bit(text, tile->type, tile->layout.threads[i]);
  }
}

/* Numbers each layout, and adds it to the legend, when it is first met. */
static int layout_number(PlanPrinter *p, const GpuTile *tile) {
  for (int i = 0; i < p->layouts.count; i++)
    if (same_shape(p->layouts.items[i]->type, tile->type) &&
        same_layout(&p->layouts.items[i]->layout, &tile->layout))
      return i;
  text_append(&p->legend, "  #%d: ", p->layouts.count);
  print_layout(&p->legend, tile, p->group);
  text_append(&p->legend, "\n");
  PUSH(p->text->arena, p->layouts, tile);
  return p->layouts.count - 1;
}

/* The kernel as a whole */

static void print_launch(PlanPrinter *p) {
  const GpuPlan *plan = p->plan;
  PUT(p, "\nblock: %d threads, %d of %d bytes of shared memory\n", plan->launch.threads,
      plan->launch.shared_bytes, plan->machine->shared_bytes);
  PUT(p, "  %s", plan->launch.persistent_group ? "persistent" : "one block for each program");
  if (plan->launch.blocks > 1)
    PUT(p, ", %d on a multiprocessor", plan->launch.blocks);
  if (plan->group_rows)
    PUT(p, ", grouped tile order with %d rows in a group", plan->group_rows);
  if (plan->sloped_axis >= 0)
    PUT(p, ", sorted by length on grid axis %d", plan->sloped_axis);
  if (plan->cluster_axis >= 0)
    PUT(p, ", clusters of 2 on grid axis %d", plan->cluster_axis);
  PUT(p, "\n");
  if (plan->is_warp_specialized)
    PUT(p, "  warp specialisation%s\n", plan->has_ping_pong ? ", with ping-pong" : "");
}

static void print_buffer(PlanPrinter *p, const OperandBuffer *buffer) {
  static const char *const fills[] = {[FILL_BY_CONSUMERS] = "the consumers, not pipelined",
                                      [FILL_BY_REGISTERS] = "the producers' registers",
                                      [FILL_BY_CP_ASYNC] = "cp.async",
                                      [FILL_BY_TMA] = "TMA"};
  const Function *function = p->plan->function;
  PUT(p, "%8d  buffer%d: %s, %s of line %d\n", buffer->offset, buffer->id,
      type_name(buffer->source->type).text, op_title(function, buffer->source),
      op_line(function, buffer->source));
  PUT(p, "%10s  %d stage%s of %d bytes, along axis %d with a swizzle of %d, filled by %s%s\n", "",
      buffer->stages, buffer->stages == 1 ? "" : "s", buffer->stage_bytes, buffer->axis,
      buffer->swizzle_bytes, fills[buffer->fill], buffer->is_multicast ? " multicast" : "");
}

static void print_pipeline(PlanPrinter *p, const Pipeline *pipeline) {
  PUT(p, "%8d  mbarriers of pipeline%d, for", pipeline->mbarriers, pipeline->id);
  for (int i = 0; i < p->plan->buffers.count; i++)
    if (p->plan->buffers.items[i]->pipeline == pipeline)
      PUT(p, " buffer%d", i);
  PUT(p, ": full after %d arrival%s, empty after %d\n", pipeline->full_arrivals,
      pipeline->full_arrivals == 1 ? "" : "s", pipeline->empty_arrivals);
}

static void print_shared_memory(PlanPrinter *p) {
  const GpuPlan *plan = p->plan;
  const TmaStore *store = &plan->tma_store;
  if (plan->launch.shared_bytes)
    PUT(p, "\nshared memory, by offset:\n");
  for (int i = 0; i < plan->buffers.count; i++)
    print_buffer(p, plan->buffers.items[i]);
  if (store->op)
    PUT(p, "%8d  boxes of the TMA store: %d bytes, in %d round%s\n", store->offset, store->write.shared.bytes,
        1 << __builtin_popcount(store->rounds), store->rounds ? "s" : "");
  for (int i = 0; i < plan->pipelines.count; i++)
    print_pipeline(p, plan->pipelines.items[i]);
  if (plan->scratch_bytes)
    PUT(p, "%8d  scratch for conversions: %d bytes\n", plan->scratch_offset, plan->scratch_bytes);
}

/* Steps */

static void print_tiles(PlanPrinter *p, GpuTileList tiles) {
  const char *separator = " ";
  for (int i = 0; i < tiles.count; i++) {
    if (!tiles.items[i] || tiles.items[i]->scalar)
      continue;
    PUT(p, "%st%d", separator, tiles.items[i]->id);
    separator = ", ";
  }
}

static void print_shared_access(PlanPrinter *p, const SharedAccess *access) {
  if (access->uses_ldmatrix)
    PUT(p, " by ldmatrix%s", access->is_transposed ? ".trans" : "");
  else
    PUT(p, " by %d bytes", access->shared.element_bytes << __builtin_popcount(access->vector));
}

static void print_dot(PlanPrinter *p, const GpuStep *step) {
  const DotPlan *dot = step->dot.plan;
  const MatrixInstruction *instruction = dot->instruction;
  if (dot->method == DOT_BY_WGMMA)
    PUT(p, "wgmma m64n%dk%d", wgmma_width(dot), instruction->k);
  else if (dot->method == DOT_BY_MMA)
    PUT(p, "mma m%dn%dk%d", instruction->m, instruction->n, instruction->k);
  else
    PUT(p, "fma dot");
  for (int side = 0; side < 2; side++) {
    const DotOperand *operand = &dot->operands[side];
    if (operand->buffer)
      PUT(p, " buffer%d%s", operand->buffer->id, operand->is_transposed ? " transposed" : "");
    else
      PUT(p, " t%d", step->inputs.items[0]->id);
    if (operand->buffer && dot->method != DOT_BY_WGMMA)
      print_shared_access(p, &operand->read);
    PUT(p, ",");
  }
  if (dot->starts_from_zero)
    PUT(p, " 0");
  else
    PUT(p, " t%d", step->inputs.items[1]->id);
}

static void print_details(PlanPrinter *p, const GpuStep *step) {
  switch (step->kind) {
  case GPU_STEP_LOAD:
  case GPU_STEP_STORE:
    PUT(p, " by %d bytes", vector_bytes_of(step->global.vector, step->op->type.element));
    break;
  case GPU_STEP_WRITE_SCRATCH: print_shared_access(p, &step->scratch.exchange->write); break;
  case GPU_STEP_READ_SCRATCH: print_shared_access(p, &step->scratch.exchange->read); break;
  case GPU_STEP_READ_BUFFER: print_shared_access(p, step->shared.access); break;
  case GPU_STEP_SWAP:
  case GPU_STEP_NEIGHBOR: PUT(p, " across lane bit %d", step->across.thread_bit); break;
  case GPU_STEP_WAIT_WGMMA:
    if (step->dot.pending)
      PUT(p, " but the last %d", step->dot.pending);
    break;
  case GPU_STEP_COMPUTE: PUT(p, "%s", step->may_flush ? ", flushing subnormals" : ""); break;
  case GPU_STEP_SET_FLAG: PUT(p, " to %s", step->flag ? "true" : "false"); break;
  default: break;
  }
}

static void print_action(PlanPrinter *p, const GpuStep *step) {
  const Function *function = p->plan->function;
  switch (step->kind) {
  case GPU_STEP_DOT: print_dot(p, step); return;
  case GPU_STEP_COMPUTE:
  case GPU_STEP_LOAD:
  case GPU_STEP_STORE:
  case GPU_STEP_ATOMIC: PUT(p, "%s", op_title(function, step->op)); break;
  case GPU_STEP_TMA_STORE:
    PUT(p, "%s %s", is_atomic(step->op->code) ? "tma_add" : step_names[step->kind],
        tensor_name(function, step->op));
    break;
  case GPU_STEP_FILL:
  case GPU_STEP_READ_BUFFER: PUT(p, "%s buffer%d", step_names[step->kind], step->shared.buffer->id); break;
  case GPU_STEP_WAIT_EMPTY:
  case GPU_STEP_WAIT_FULL:
  case GPU_STEP_RELEASE:
  case GPU_STEP_ADVANCE: PUT(p, "%s pipeline%d", step_names[step->kind], step->pipeline->id); break;
  default: PUT(p, "%s", step_names[step->kind]); break;
  }
  print_tiles(p, step->inputs);
  print_details(p, step);
}

/* Returns the last of the steps from `first` on that only combine within a warp, each on the results of the
 * one before. A reduction has many, and they are printed as one. */
static int end_of_combining(const GpuStepList *steps, int first, int *shuffles) {
  int last = first - 1;
  for (; last + 1 < steps->count && steps->items[last + 1]->op == steps->items[first]->op; last++) {
    GpuStepKind kind = steps->items[last + 1]->kind;
    if (kind != GPU_STEP_NEIGHBOR && kind != GPU_STEP_FOLD_REGISTERS && kind != GPU_STEP_FOLD_THREADS &&
        kind != GPU_STEP_RELABEL)
      break;
    *shuffles += kind == GPU_STEP_NEIGHBOR;
  }
  return last;
}

static void print_steps(PlanPrinter *p, const GpuStepList *steps, int depth);

/* Prints the steps from `index` on that make one line, and returns the last of them. */
static int print_line(PlanPrinter *p, const GpuStepList *steps, int index, int depth) {
  const Function *function = p->plan->function;
  const GpuStep *first = steps->items[index];
  int shuffles = 0, last = first->op->code == OP_REDUCE ? end_of_combining(steps, index, &shuffles) : -1;
  const GpuStep *step = last > index ? steps->items[last] : first;
  begin_listing_line(function, step->op, depth, p->text);
  for (int i = 0; i < step->outputs.count; i++) {
    const GpuTile *tile = step->outputs.items[i];
    PUT(p, "t%d: %s #%d%s", tile->id, type_name(tile->type).text, layout_number(p, tile),
        i + 1 < step->outputs.count ? ", " : " = ");
  }
  if (last > index) {
    PUT(p, "%s", op_title(function, step->op));
    print_tiles(p, first->inputs);
    PUT(p, " by registers and %d shuffle%s\n", shuffles, shuffles == 1 ? "" : "s");
    return last;
  }
  print_action(p, step);
  PUT(p, "\n");
  for (int i = 0; i < 2 && step->blocks[i]; i++) {
    if (i == 1 && step->blocks[i]->count) {
      begin_listing_line(function, step->op, depth, p->text);
      PUT(p, "%s\n", step->kind == GPU_STEP_IF ? "else" : "do");
    }
    print_steps(p, step->blocks[i], depth + 1);
  }
  return index;
}

/* Every thread computes every scalar, which leaves nothing to explain. */
static void print_steps(PlanPrinter *p, const GpuStepList *steps, int depth) {
  for (int i = 0; i < steps->count; i++)
    if (steps->items[i]->kind != GPU_STEP_SCALAR && steps->items[i]->kind != GPU_STEP_TO_SCALAR)
      i = print_line(p, steps, i, depth);
}

static void print_role(const GpuPlan *plan, const WarpRole *role, Text *text) {
  PlanPrinter printer = {plan, text, .legend.arena = text->arena, .group = role->group}, *p = &printer;
  int warps = 1 << (role->group.thread_bits - role->group.lane_bits);
  PUT(p, "\n%s: %d warp%s", role->is_producer ? "producers" : "consumers", warps, warps == 1 ? "" : "s");
  if (role->registers)
    PUT(p, ", %d registers a thread by setmaxnreg", role->registers);
  PUT(p, "%s\n", role->is_single_thread ? ", of which one thread works" : "");
  print_steps(p, &role->steps, 0);
  if (p->layouts.count)
    PUT(p, "\nlayouts:\n%s", p->legend.data);
}

void gpu_print_plan(const GpuPlan *plan, Text *text) {
  PlanPrinter p = {.plan = plan, .text = text};
  PUT(&p, " gpu.warps=%d gpu.stages=%d gpu.cluster=%d gpu.blocks=%d\n", plan->knobs.warps, plan->knobs.stages,
      plan->knobs.cluster, plan->knobs.blocks);
  print_launch(&p);
  print_shared_memory(&p);
  if (plan->is_warp_specialized)
    print_role(plan, &plan->producers, text);
  print_role(plan, &plan->consumers, text);
}
