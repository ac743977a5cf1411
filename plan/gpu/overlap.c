/* Keeping the tensor cores busy in a loop of wgmmas, in three ways.
 *
 * The body's last wgmmas *run on* into the next iteration, if nothing in their own needs their results. The
 * stages that they read are then released one iteration late.
 *
 * The first one *runs ahead*, if it needs only loaded tiles: it starts just before the previous iteration's last.
 * In attention, a softmax then runs while the tensor cores multiply the previous weights by their values:
 *
 *     tensor cores   | scores 1 | values 0 |          | scores 2 | values 1 |
 *     threads                   | softmax 1           |          | softmax 2
 *
 * Otherwise, with several wgmmas and other work between them, two warpgroups *ping-pong*: one has the turn from its
 * last wgmmas to the next iteration's first, while the other does that work. Left alone they would stay in step, and
 * want the tensor cores at the same time. */
#include "plan/gpu/planner.h"

static const Op *parameter_carrying(const Op *loop, const Op *value) {
  const OpList *yields = &loop_body(loop)->yields;
  for (int i = 0; i < yields->count; i++)
    if (yields->items[i] == value)
      return loop_carried(loop, i);
  return NULL;
}

/* Whether the iteration's arithmetic leaves A in the registers that the wgmma reads. Words from memory or from
 * elsewhere may have to be copied there, and the assembler reuses such a copy while a wgmma still reads it. */
static bool computes_a_in_place(const RolePlanner *r, const DotPlan *dot) {
  const Op *a = arg(dot->op, 0);
  const ValueLayouts *layouts = layouts_of(r, a);
  if (a->block != dot->op->block || !is_elementwise(a->code) || layouts->is_cheap)
    return false;
  Layout needed = operand_layout(r->kernel, dot, 0, a->type.shape[1]);
  for (int i = 0; i < layouts->materialized.count; i++) {
    const Materialization *found = &layouts->materialized.items[i];
    if (found->is_computed && differs_by_swaps(r->role->group, &found->layout, &needed))
      return true;
  }
  return false;
}

/* Why a wgmma must finish in its own iteration, or NULL. */
static const char *running_obstacle(const RolePlanner *r, const DotPlan *dot) {
  const Op *loop = r->overlap->loop, *carried = parameter_carrying(loop, dot->op);
  if (!carried || facts_of(&r->kernel->analysis, dot->op)->uses.count != 1)
    return "its result is used in the same iteration";
  if (!can_stay_in_flight(r, dot, dot->op) || !can_stay_in_flight(r, dot, carried))
    return "its result is needed in another layout";
  for (const Op *later = dot->op->next; later; later = later->next)
    if (stops_wgmmas(r->kernel, later))
      return "a loop, or a branch with a dot, follows it";
  for (int side = 0; side < 2; side++) {
    const OperandBuffer *buffer = dot->operands[side].buffer;
    if (!buffer && dot->op == r->overlap->first)
      return "the next iteration would overwrite the registers of its A";
    if (!buffer && !computes_a_in_place(r, dot))
      return "its A is not computed in the registers that it reads";
    if (buffer && buffer->source->block == loop_body(loop) && !is_pipelined(buffer))
      return "an operand is not pipelined";
  }
  return NULL;
}

/* They finish in order, so none can run on unless all later ones do. */
static void find_carried(RolePlanner *r) {
  const GpuPlanner *p = r->kernel;
  Overlap *overlap = r->overlap;
  const Op *oldest = NULL;
  int count = 0;
  for (const Op *op = overlap->last; op && count < MAX_RUNNING_WGMMAS - 1; op = op->previous) {
    const char *obstacle = is_wgmma(p, op) ? running_obstacle(r, p->dots[op->id]) : NULL;
    if (obstacle && op == overlap->last)
      remark(p->remarks, op, "this wgmma does not run on into the next iteration: %s", obstacle);
    if (obstacle)
      break;
    oldest = is_wgmma(p, op) ? op : oldest;
    count += is_wgmma(p, op);
  }
  for (const Op *op = oldest; op; op = op->next)
    if (is_wgmma(p, op))
      PUSH(p->function->arena, overlap->carried,
           (RunningDot){p->dots[op->id], parameter_carrying(overlap->loop, op), true});
}

/* Why the first of two wgmmas cannot run an iteration ahead, or NULL. Both then move, with their stages. */
static const char *ahead_obstacle(const RolePlanner *r) {
  const DotPlan *dots[] = {r->kernel->dots[r->overlap->first->id], r->kernel->dots[r->overlap->last->id]};
  if (!dots[0]->starts_from_zero || !dots[0]->operands[0].buffer || dots[1]->starts_from_zero)
    return "it needs a tile that the iteration computes, or the next does not accumulate";
  for (int i = 0; i < 4; i++) {
    const Op *dot = dots[i / 2]->op;
    const OperandBuffer *buffer = dots[i / 2]->operands[i % 2].buffer;
    if (!buffer || buffer->source->block != dot->block)
      continue;
    if (!is_pipelined(buffer))
      return "an operand is not pipelined";
    if (buffer->pipeline->first_use != dot || buffer->pipeline->last_use != dot)
      return "something else reads a stage that it or the next one reads";
  }
  return NULL;
}

static void add_pipeline_steps(RolePlanner *r, GpuStepKind kind, const DotPlan *dot) {
  const GpuPlan *plan = r->kernel->plan;
  for (int i = 0; i < plan->pipelines.count; i++)
    if (reads_pipeline(dot, plan->pipelines.items[i]))
      add_pipeline_step(r, kind, plan->pipelines.items[i]);
}

static GpuStep *branch_on(RolePlanner *r, GpuStepKind has_iteration) {
  GpuStep *test = add_step(r, has_iteration, 0, NULL);
  test->op = r->overlap->loop;
  return add_step(r, GPU_STEP_IF, 1,
                  (const GpuTile *[]){add_result(r, test, scalar_type(KILN_BOOL), &(Layout){0})});
}

static const GpuTile *variable_of(const RolePlanner *r, const Op *carried) {
  return layouts_of(r, r->overlap->loop->results.items[carried->position - FOR_FIRST_PARAMETER])->variable;
}

/* Starts the `first` of the iteration to come, the `last` of this one, or both. */
static void start_across_edge(RolePlanner *r, bool starts_first, bool starts_last) {
  const Overlap *overlap = r->overlap;
  const DotPlan *first = r->kernel->dots[overlap->first->id], *last = r->kernel->dots[overlap->last->id];
  const DotPlan *dots[] = {starts_first ? first : NULL, starts_last ? last : NULL};
  const GpuTile *sum = variable_of(r, overlap->carried.items[0].value), *tiles[2] = {0};
  for (int i = 0; i < 2; i++)
    if (dots[i])
      add_pipeline_steps(r, GPU_STEP_WAIT_FULL, dots[i]);
  for (int i = 0; i < 2; i++)
    if (dots[i])
      tiles[i] = add_dot(r, dots[i], i ? overlap->last_a : NULL, i ? read_variable(r, sum) : NULL);
  for (int i = 0; i < 2; i++)
    if (dots[i])
      add_pipeline_steps(r, GPU_STEP_ADVANCE, dots[i]);
  if (starts_last)
    assign_variable(r, sum, tiles[1]);
  if (starts_first)
    assign_variable(r, overlap->ahead, add_wait(r, first, tiles[0], starts_last));
}

/* The variable gets zeros first, since the assembler keeps what a path leaves undefined alive everywhere. */
static void run_first_ahead(RolePlanner *r) {
  const Op *first = r->overlap->first;
  const Layout *layout = &r->kernel->dots[first->id]->result;
  r->overlap->ahead = declare_variable(r, first->type, layout);
  assign_variable(r, r->overlap->ahead, tile_of(r, ir_unsplat(arg(first, 2)), layout));
  GpuStepList *outer = begin_block(r, branch_on(r, GPU_STEP_HAS_FIRST), 0);
  start_across_edge(r, true, false);
  r->steps = outer;
}

/* The last iteration leaves the loop by a path of its own, so that no wgmma is conditional on any path. */
static void run_next_ahead(RolePlanner *r) {
  GpuStep *branch = branch_on(r, GPU_STEP_HAS_NEXT);
  GpuStepList *outer = begin_block(r, branch, 0);
  start_across_edge(r, true, true);
  begin_block(r, branch, 1);
  start_across_edge(r, false, true);
  add_step(r, GPU_STEP_BREAK, 0, NULL);
  r->steps = outer;
}

static void set_flag(RolePlanner *r, const GpuTile *variable, bool value) {
  add_step(r, GPU_STEP_SET_FLAG, 1, &variable)->flag = value;
}

static bool is_carried(const Overlap *overlap, const Op *op) {
  for (int i = 0; i < overlap->carried.count; i++)
    if (overlap->carried.items[i].dot->op == op)
      return true;
  return false;
}

/* A loop that only multiplies has no work to hide. */
static void plan_ping_pong(RolePlanner *r) {
  GpuPlan *plan = r->kernel->plan;
  Overlap *overlap = r->overlap;
  if (overlap->first == overlap->last || overlap->ahead || is_carried(overlap, overlap->first))
    return;
  if (!plan->is_warp_specialized || r->role->group.thread_bits != WARPGROUP_BITS + 1 ||
      plan->launch.blocks > 1) {
    if (plan->launch.blocks == 1)
      remark(r->kernel->remarks, overlap->first,
             "no ping-pong: it needs gpu.warps=8, and a pipelined operand");
    return;
  }
  plan->has_ping_pong = true;
  overlap->takes_turn = overlap->last;
  while (overlap->takes_turn->previous && is_carried(overlap, overlap->takes_turn->previous))
    overlap->takes_turn = overlap->takes_turn->previous;
  overlap->passes_turn = overlap->first;
  for (const Op *op = overlap->first->next; op && op != overlap->takes_turn; op = op->next) {
    if (is_wgmma(r->kernel, op) && r->kernel->dots[op->id]->starts_from_zero &&
        r->kernel->dots[op->id]->operands[0].buffer)
      overlap->passes_turn = op;
    else if (depends_on(&r->kernel->analysis, op, ON_DOT))
      break;
  }
}

void begin_overlap(RolePlanner *r, const Op *loop) {
  const GpuPlanner *p = r->kernel;
  Overlap *overlap = NEW(p->function->arena, Overlap);
  int count = 0;
  FOR_EACH_OP (op, loop_body(loop)) {
    if (is_wgmma(p, op)) {
      overlap->first = count++ ? overlap->first : op;
      overlap->last = op;
    }
  }
  if (r->role->is_producer || loop->code != OP_FOR || count == 0)
    return;
  overlap->loop = loop;
  r->overlap = overlap;
  find_carried(r);
  if (overlap->carried.count) {
    overlap->has_carried = declare_variable(r, scalar_type(KILN_BOOL), &(Layout){0});
    set_flag(r, overlap->has_carried, false);
  }
  const char *obstacle = count == 2 && overlap->carried.count == 1 ? ahead_obstacle(r) : NULL;
  if (obstacle) {
    remark(p->remarks, overlap->first, "this wgmma does not run an iteration ahead: %s", obstacle);
  } else if (count == 2 && overlap->carried.count == 1) {
    run_first_ahead(r);
  }
  plan_ping_pong(r);
  if (overlap->takes_turn)
    take_turn(r);
}

void begin_iteration(RolePlanner *r) {
  const GpuPlan *plan = r->kernel->plan;
  for (int i = 0; r->overlap && i < r->overlap->carried.count; i++) {
    RunningDot carried = r->overlap->carried.items[i];
    PUSH(r->kernel->function->arena, r->running, carried);
    for (int j = 0; j < plan->pipelines.count; j++)
      r->owes_release[j] |= reads_pipeline(carried.dot, plan->pipelines.items[j]);
  }
}

const GpuTile *plan_wgmma(RolePlanner *r, const DotPlan *dot) {
  Overlap *overlap = r->overlap;
  bool moves = moves_across_edge(r, dot->op);
  if (moves && dot->op == overlap->first) {
    add_pipeline_steps(r, GPU_STEP_RELEASE, dot);
    return read_variable(r, overlap->ahead);
  }
  if (moves) { /* Its accumulator stands in for it until the iteration ends. */
    finish_last_iteration(r);
    overlap->last_a = prepare_a(r, dot);
    return accumulator_of(r, dot);
  }
  if (overlap && dot->op != overlap->first)
    finish_last_iteration(r);
  const GpuTile *a = prepare_a(r, dot);
  if (overlap && dot->op == overlap->takes_turn)
    take_turn(r);
  const GpuTile *result = add_dot(r, dot, a, accumulator_of(r, dot));
  add_running(r, dot);
  if (overlap && dot->op == overlap->passes_turn)
    pass_turn(r);
  if (can_stay_in_flight(r, dot, dot->op))
    return result;
  r->running.items[r->running.count - 1].value = NULL;
  result = add_wait(r, dot, result, 0);
  finish_wgmmas(r, r->running.count);
  return result;
}

void finish_block(RolePlanner *r) {
  const Overlap *overlap = r->overlap;
  finish_wgmmas(r, r->running.count - (overlap && !overlap->ahead ? overlap->carried.count : 0));
  r->running.count = 0;
}

void end_iteration(RolePlanner *r) {
  const Overlap *overlap = r->overlap;
  if (!overlap)
    return;
  if (overlap->carried.count)
    set_flag(r, overlap->has_carried, true);
  if (overlap->ahead)
    run_next_ahead(r);
  if (overlap->takes_turn)
    take_turn(r);
}

/* The loop's results stand in for its parameters, as if one more iteration began. */
void end_overlap(RolePlanner *r) {
  pass_turn(r);
  begin_iteration(r);
  for (int i = 0; i < r->running.count; i++) {
    RunningDot *running = &r->running.items[i];
    const GpuTile *variable = variable_of(r, running->value);
    assign_variable(r, variable, add_wait(r, running->dot, read_variable(r, variable), 0));
    running->value = NULL;
  }
  finish_wgmmas(r, r->running.count);
}
