/* A role's steps, from a walk of the IR in program order. Consumers take every op. Producers take only the
 * control flow, scalars and tiles that can lead to a pipelined operand. */
#include "plan/gpu/planner.h"

static void plan_block(RolePlanner *r, const Block *block);

/* Memory */

/* A program's memory ops happen in order, but different threads may make them, so a conflict needs a
 * barrier. */
static void keep_order(RolePlanner *r, const Op *access) {
  Effects effects = ir_effects(r->kernel->function, access), *unordered = &r->unordered;
  if (effects.writes & (unordered->reads | unordered->writes) || effects.reads & unordered->writes)
    add_barrier(r);
  unordered->reads |= effects.reads;
  unordered->writes |= effects.writes;
}

static void add_access_inputs(RolePlanner *r, GpuStep *step, const Op *access, const Layout *layout) {
  Layout indices = index_layout(access, layout);
  for (int i = 0; i < access->args.count; i++) {
    const Op *operand = arg(access, i);
    const GpuTile *input = i >= 2 * access->access.rank ? tile_of(r, operand, layout)
                           : operand->type.rank         ? tile_of(r, operand, &indices)
                                                        : NULL;
    PUSH(r->kernel->function->arena, step->inputs, input);
  }
}

static GpuStep *add_access(RolePlanner *r, GpuStepKind kind, const Op *access, const Layout *layout) {
  const GpuPlanner *p = r->kernel;
  keep_order(r, access);
  GpuStep *step = add_step(r, kind, 0, NULL);
  add_access_inputs(r, step, access, layout);
  step->global.vector = global_vector(p, access, layout);
  step->global.is_read_only = !(ir_effects(p->function, access).reads & p->analysis.effects.writes);
  Contiguity contiguity = contiguity_of(p->function, access);
  if (contiguity.obstacle && register_count(layout) > 1 && !is_atomic(access->code))
    remark(p->remarks, access, "%s moves %d bytes at a time rather than 16: %s",
           kind == GPU_STEP_LOAD ? "this load" : "this store",
           contiguity.vector * bytes_of(access->type.element), contiguity.obstacle);
  return step;
}

/* Other programs may be writing the tensor. The copies of an element must still agree, or threads would take
 * different branches, so one thread loads it and shares it. */
static const GpuTile *plan_load(RolePlanner *r, const Op *op, const Layout *layout) {
  GpuStep *step = add_access(r, GPU_STEP_LOAD, op, layout);
  const GpuTile *tile = add_result(r, step, op->type, layout);
  return step->global.is_read_only ? tile : share_from_owners(r, tile);
}

static const GpuTile *plan_atomic(RolePlanner *r, const Op *op) {
  const ValueLayouts *layouts = layouts_of(r, op);
  const GpuTile *olds =
      add_result(r, add_access(r, GPU_STEP_ATOMIC, op, &layouts->working), op->type, &layouts->working);
  return op->type.rank == 0 || layouts->materialized.count ? share_from_owners(r, olds) : olds;
}

/* Each bin's sum is then one atomic. */
static void plan_histogram(RolePlanner *r, const Op *op, int binned) {
  GpuTileList bins = sum_into_bins(r, op, binned)->outputs;
  keep_order(r, op);
  GpuStep *step = add_step(r, GPU_STEP_ATOMIC, 0, NULL);
  for (int i = 0; i < op->args.count; i++) {
    const GpuTile *input = i == binned ? bins.items[0] : i == 2 * op->access.rank ? bins.items[1] : NULL;
    PUSH(r->kernel->function->arena, step->inputs, input);
  }
  step->global.skips_zeros = true;
  add_result(r, step, bins.items[1]->type, &bins.items[1]->layout);
}

static void plan_store(RolePlanner *r, const Op *op) {
  const Layout *layout = &layouts_of(r, op)->working;
  if (op == r->kernel->plan->tma_store.op)
    add_step(r, GPU_STEP_TMA_STORE, 1, (const GpuTile *[]){tile_of(r, access_value(op, 0), layout)});
  else
    add_access(r, GPU_STEP_STORE, op, layout);
}

/* Operand buffers */

static void add_fill(RolePlanner *r, const OperandBuffer *buffer) {
  Arena *arena = r->kernel->function->arena;
  GpuStep *step = add_step(r, GPU_STEP_FILL, 0, NULL);
  step->shared.buffer = buffer;
  if (buffer->fill == FILL_BY_TMA)
    return;
  const Layout *layout = &layouts_of(r, buffer->source)->staged;
  SharedAccess write = plan_shared_write(&buffer->layout, layout);
  if (buffer->fill == FILL_BY_CP_ASYNC) {
    write.vector = global_vector(r->kernel, buffer->source, layout);
    add_access_inputs(r, step, buffer->source, layout);
  } else {
    PUSH(arena, step->inputs, tile_of(r, buffer->source, layout));
  }
  step->shared.access = arena_copy(arena, &write, 1, sizeof write);
}

static void fill_buffer(RolePlanner *r, const OperandBuffer *buffer) {
  if (is_pipelined(buffer) != r->role->is_producer)
    return;
  if (r->role->is_producer) {
    if (buffer == buffer->pipeline->first)
      add_pipeline_step(r, GPU_STEP_WAIT_EMPTY, buffer->pipeline);
    add_fill(r, buffer);
    if (buffer == buffer->pipeline->last)
      add_pipeline_step(r, GPU_STEP_ADVANCE, buffer->pipeline);
    return;
  }
  add_barrier(r); /* The previous iteration's dot may still be reading the buffer. */
  add_fill(r, buffer);
  add_barrier(r);
}

static const GpuTile *read_buffer(RolePlanner *r, const OperandBuffer *buffer, const Layout *layout) {
  GpuStep *step = add_step(r, GPU_STEP_READ_BUFFER, 0, NULL);
  step->shared.buffer = buffer;
  SharedAccess read = plan_shared_read(r->kernel->machine, &buffer->layout, layout, 0);
  step->shared.access = arena_copy(r->kernel->function->arena, &read, 1, sizeof read);
  return add_result(r, step, buffer->source->type, layout);
}

static void enter_stages(RolePlanner *r, const Op *op) {
  const GpuPlan *plan = r->kernel->plan;
  for (int i = 0; i < plan->pipelines.count; i++)
    if (plan->pipelines.items[i]->first_use == op && !moves_across_edge(r, op))
      add_pipeline_step(r, GPU_STEP_WAIT_FULL, plan->pipelines.items[i]);
}

static void leave_stages(RolePlanner *r, const Op *op) {
  const GpuPlan *plan = r->kernel->plan;
  for (int i = 0; i < plan->pipelines.count; i++)
    if (plan->pipelines.items[i]->last_use == op && !moves_across_edge(r, op))
      leave_stage(r, plan->pipelines.items[i]);
}

/* Tiles */

/* Once a value is computed, converts it to the other layouts that are needed, and fills its buffer. */
static void finish_value(RolePlanner *r, const Op *op) {
  const ValueLayouts *layouts = layouts_of(r, op);
  const GpuTile *computed = NULL;
  for (int i = 0; i < layouts->materialized.count; i++)
    computed = layouts->materialized.items[i].is_computed ? layouts->materialized.items[i].tile : computed;
  for (int i = 0; computed && i < layouts->materialized.count; i++) {
    Materialization *needed = &layouts->materialized.items[i];
    if (needed->is_computed)
      continue;
    int steps_before = r->steps->count;
    needed->tile = convert_layout(r, computed, &needed->layout);
    if (r->steps->count > steps_before && r->steps->items[r->steps->count - 1]->kind == GPU_STEP_READ_SCRATCH)
      remark(r->kernel->remarks, op,
             "this %s is converted through shared memory, since it is needed in another layout",
             type_name(op->type).text);
  }
  if (r->kernel->buffers[op->id])
    fill_buffer(r, r->kernel->buffers[op->id]);
}

/* For a value that can be computed in one layout only. */
static void define(RolePlanner *r, const Op *op, const GpuTile *tile) {
  const ValueLayouts *layouts = layouts_of(r, op);
  if (op->type.rank == 0)
    add_step(r, GPU_STEP_TO_SCALAR, 1, &tile)->op = op;
  for (int i = 0; i < layouts->materialized.count; i++)
    if (layouts->materialized.items[i].is_computed)
      layouts->materialized.items[i].tile = tile;
  finish_value(r, op);
}

static const GpuTile *plan_dot_step(RolePlanner *r, const DotPlan *dot) {
  return dot->method == DOT_BY_WGMMA ? plan_wgmma(r, dot)
                                     : add_dot(r, dot, prepare_a(r, dot), accumulator_of(r, dot));
}

/* `take` may read any element of its operand, so that goes to the scratch whole, in row-major order. */
static void publish_take_operand(RolePlanner *r, const Op *op) {
  const Layout *layout = &layouts_of(r, op)->working;
  SharedLayout plain = plain_shared(arg(op, 0)->type);
  ScratchExchange *exchange = NEW(r->kernel->function->arena, ScratchExchange);
  exchange->write = plan_shared_write(&plain, layout);
  write_scratch(r, tile_of(r, arg(op, 0), layout), exchange, 0);
  remark(
      r->kernel->remarks, op,
      "this %s passes through shared memory, as the operand of `take`, a sort, or an uneven slice or `concat` does",
      type_name(arg(op, 0)->type).text);
}

static const GpuTile *compute(RolePlanner *r, const Op *op, const Layout *layout) {
  if (is_read_from_buffer(r, op))
    return read_buffer(r, r->kernel->buffers[op->id], layout);
  if (op->code == OP_LOAD)
    return plan_load(r, op, layout);
  if (op->code == OP_DOT)
    return plan_dot_step(r, r->kernel->dots[op->id]);
  if (op->code == OP_ARGSORT)
    return read_sorted_order(r, op, layout);
  if (op->code == OP_TAKE) {
    const GpuTile *indices = tile_of(r, arg(op, 1), layout);
    return add_result(r, add_step(r, GPU_STEP_TAKE, 1, &indices), op->type, layout);
  }
  Layout from = op_table[op->code].class == CLASS_VIEW ? layout_of_operand(op, layout) : *layout;
  const GpuTile *operands[3] = {0};
  for (int i = 0; i < op->args.count; i++)
    operands[i] = tile_of(r, arg(op, i), &from);
  GpuStep *step = add_step(r, GPU_STEP_COMPUTE, op->args.count, operands);
  step->may_flush = r->kernel->may_flush[op->id];
  return add_result(r, step, op->type, layout);
}

static void plan_tile(RolePlanner *r, const Op *op) {
  const ValueLayouts *layouts = layouts_of(r, op);
  if (op->code == OP_TAKE && layouts->materialized.count)
    publish_take_operand(r, op);
  if (op->code == OP_ARGSORT && layouts->materialized.count)
    plan_counting_sort(r, op);
  for (int i = 0; i < layouts->materialized.count; i++) {
    Materialization *needed = &layouts->materialized.items[i];
    if (needed->is_computed)
      needed->tile = compute(r, op, &needed->layout);
  }
  finish_value(r, op);
}

static void plan_print(RolePlanner *r, const Op *op) {
  const Function *function = r->kernel->function;
  if (!r->kernel->machine->has.print)
    arena_throw(function->arena, fail_at(function->kernel->module, op->location, KILN_ERROR_KERNEL,
                                         "this target cannot print"));
  add_step(r, GPU_STEP_PRINT, 1, (const GpuTile *[]){tile_of(r, arg(op, 0), &layouts_of(r, op)->working)});
}

/* Control flow */

/* The results that this role carries. Producers carry none. */
static int carried_count(const RolePlanner *r, const Op *flow) {
  return r->role->is_producer ? 0 : flow->results.count;
}

static void assign(RolePlanner *r, const Op *result, const Op *value) {
  const GpuTile *variable = layouts_of(r, result)->variable;
  assign_variable(r, variable, tile_of(r, value, &variable->layout));
}

/* Gives `value`, which is a result or the parameter that goes with it, what the result's variable holds
 * now. */
static void read_back(RolePlanner *r, const Op *result, const Op *value) {
  define(r, value, read_variable(r, layouts_of(r, result)->variable));
}

/* Where paths meet, any access of the statement, or from before it, may be the last one that was made. */
static void assume_unordered(RolePlanner *r, Effects effects) {
  r->unordered = effects;
  r->scratch_in_use = true;
}

static void plan_branch(RolePlanner *r, const Op *flow, const Block *block) {
  plan_block(r, block);
  r->op = flow;
  finish_block(r);
  for (int i = 0; i < carried_count(r, flow); i++)
    assign(r, flow->results.items[i], block->yields.items[i]);
}

static void plan_loop(RolePlanner *r, const Op *op, Effects effects) {
  for (int i = 0; i < carried_count(r, op); i++)
    assign(r, op->results.items[i], loop_initial(op, i));
  begin_overlap(r, op);
  GpuStep *loop = add_step(r, op->code == OP_FOR ? GPU_STEP_FOR : GPU_STEP_WHILE, 0, NULL);
  GpuStepList *outer = begin_block(r, loop, 0);
  assume_unordered(r, effects);
  for (int i = 0; i < carried_count(r, op); i++)
    read_back(r, op->results.items[i], loop_carried(op, i));
  begin_iteration(r);
  if (op->code == OP_WHILE) {
    plan_block(r, op->blocks[0]);
    finish_block(r);
    begin_block(r, loop, 1);
  }
  plan_branch(r, op, loop_body(op));
  end_iteration(r);
  r->steps = outer;
  end_overlap(r);
}

static void plan_if(RolePlanner *r, const Op *op) {
  Effects before = r->unordered;
  GpuStep *branch = add_step(r, GPU_STEP_IF, 1, (const GpuTile *[]){tile_of(r, arg(op, 0), &(Layout){0})});
  GpuStepList *outer = begin_block(r, branch, 0);
  plan_branch(r, op, op->blocks[0]);
  begin_block(r, branch, 1);
  assume_unordered(r, before);
  plan_branch(r, op, op->blocks[1]);
  r->steps = outer;
}

static void plan_flow(RolePlanner *r, const Op *op) {
  for (int i = 0; i < carried_count(r, op); i++) {
    ValueLayouts *result = layouts_of(r, op->results.items[i]);
    result->variable = declare_variable(r, op->results.items[i]->type, &result->preferred);
  }
  Effects effects = ir_effects(r->kernel->function, op);
  effects.reads |= r->unordered.reads;
  effects.writes |= r->unordered.writes;
  pass_turn(r);
  Overlap *outer = r->overlap;
  RunningDots running = r->running;
  r->overlap = NULL;
  r->running = (RunningDots){0};
  if (is_loop(op))
    plan_loop(r, op, effects);
  else
    plan_if(r, op);
  r->overlap = outer;
  r->running = running;
  assume_unordered(r, effects);
  for (int i = 0; i < carried_count(r, op); i++)
    read_back(r, op->results.items[i], op->results.items[i]);
}

/* The walk */

static void plan_op(RolePlanner *r, const Op *op) {
  if (op->code == OP_REDUCE || op->code == OP_SCAN) {
    const GpuTile **results = NEW_ARRAY(r->kernel->function->arena, const GpuTile *, op->results.count);
    plan_combination(r, op, results);
    for (int i = 0; i < op->results.count; i++)
      define(r, op->results.items[i], results[i]);
  } else if (is_flow(op)) {
    plan_flow(r, op);
  } else if (op->code == OP_STORE || op == r->kernel->plan->tma_store.op) {
    plan_store(r, op);
  } else if (binned_axis(r->kernel, op) >= 0) {
    plan_histogram(r, op, binned_axis(r->kernel, op));
  } else if (is_atomic(op->code)) {
    define(r, op, plan_atomic(r, op));
  } else if (op->code == OP_PRINT) {
    plan_print(r, op);
  } else if (op->code == OP_ASSERT) {
    add_step(r, GPU_STEP_ASSERT, 0, NULL);
  } else if (op->type.rank > 0) {
    plan_tile(r, op);
  } else if (op->code == OP_LOAD || op_table[op->code].class == CLASS_VIEW) {
    define(r, op, compute(r, op, &(Layout){0}));
  } else {
    add_step(r, GPU_STEP_SCALAR, 0, NULL);
  }
}

static bool concerns_producers(const GpuPlanner *p, const Op *op) {
  if (!is_flow(op))
    return !is_statement(op->code) && !depends_on(&p->analysis, op, NEEDS_CONSUMERS);
  const ValueFacts *flow = facts_of(&p->analysis, op);
  for (int i = 0; i < p->plan->buffers.count; i++) {
    int position = facts_of(&p->analysis, p->plan->buffers.items[i]->source)->position;
    if (is_pipelined(p->plan->buffers.items[i]) && position > flow->position && position <= flow->end)
      return true;
  }
  return false;
}

static void plan_block(RolePlanner *r, const Block *block) {
  FOR_EACH_OP (op, block) {
    r->op = op;
    if (!r->role->is_producer) {
      finish_wgmmas_before(r, op);
      enter_stages(r, op);
      plan_op(r, op);
      leave_stages(r, op);
    } else if (concerns_producers(r->kernel, op)) {
      plan_op(r, op);
    }
  }
}

void plan_steps(RolePlanner *r) {
  r->scratch_in_use = r->kernel->plan->launch.persistent_group > 0; /* by the block's previous program */
  r->owes_release = NEW_ARRAY(r->kernel->function->arena, bool, r->kernel->plan->pipelines.count);
  plan_block(r, &r->kernel->function->body);
  finish_block(r);
}
