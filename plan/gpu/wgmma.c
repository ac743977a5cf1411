/* A wgmma runs in the background. It is waited for only when something needs its result, and the stages that it
 * reads are released then. They finish in the order in which they started, so one wait covers all that are older. */
#include "plan/gpu/planner.h"

#include <string.h>

bool reads_pipeline(const DotPlan *dot, const Pipeline *pipeline) {
  for (int side = 0; side < 2; side++)
    if (dot->operands[side].buffer && dot->operands[side].buffer->pipeline == pipeline)
      return pipeline->first->source->block == dot->op->block;
  return false;
}

bool can_stay_in_flight(const RolePlanner *r, const DotPlan *dot, const Op *value) {
  const ValueLayouts *layouts = layouts_of(r, value);
  return layouts->materialized.count == 1 &&
         same_layout(&layouts->materialized.items[0].layout, &dot->result) &&
         same_layout(&layouts->preferred, &dot->result) && !r->kernel->buffers[value->id];
}

static GpuStep *add_dot_step(RolePlanner *r, GpuStepKind kind, const DotPlan *dot, int count,
                             const GpuTile *const *inputs) {
  GpuStep *step = add_step(r, kind, count, inputs);
  step->op = dot->op;
  step->dot.plan = dot;
  return step;
}

const GpuTile *prepare_a(RolePlanner *r, const DotPlan *dot) {
  if (dot->operands[0].buffer)
    return NULL;
  Type type = arg(dot->op, 0)->type;
  Layout layout = operand_layout(r->kernel, dot, 0, type.shape[1]);
  const GpuTile *a = tile_of(r, arg(dot->op, 0), &layout);
  return dot->method == DOT_BY_WGMMA
             ? add_result(r, add_dot_step(r, GPU_STEP_PACK, dot, 1, &a), type, &layout)
             : a;
}

const GpuTile *accumulator_of(RolePlanner *r, const DotPlan *dot) {
  return dot->starts_from_zero ? NULL : tile_of(r, arg(dot->op, 2), &dot->result);
}

const GpuTile *add_dot(RolePlanner *r, const DotPlan *dot, const GpuTile *a, const GpuTile *accumulator) {
  const GpuTile *inputs[] = {a, accumulator};
  return add_result(r, add_dot_step(r, GPU_STEP_DOT, dot, 2, inputs), dot->op->type, &dot->result);
}

/* Whether the threads have computed a math function since they last started or waited for a wgmma. */
static bool has_done_math(const GpuStepList *steps) {
  for (int i = steps->count - 1;
       i >= 0 && steps->items[i]->kind != GPU_STEP_DOT && steps->items[i]->kind != GPU_STEP_WAIT_WGMMA; i--)
    if (steps->items[i]->kind == GPU_STEP_COMPUTE && op_table[steps->items[i]->op->code].flags & PRELUDE)
      return true;
  return false;
}

const GpuTile *add_wait(RolePlanner *r, const DotPlan *dot, const GpuTile *tile, int pending) {
  bool follows_work = has_done_math(r->steps);
  GpuStep *step = add_dot_step(r, GPU_STEP_WAIT_WGMMA, dot, tile != NULL, &tile);
  step->dot.follows_work = follows_work;
  step->dot.pending = pending;
  return tile ? add_result(r, step, tile->type, &tile->layout) : NULL;
}

/* Wgmmas on the same accumulators run in order, so the later one needs no wait. */
static bool accumulates_on(const RolePlanner *r, const Op *op, RunningDot running) {
  const GpuPlanner *p = r->kernel;
  return is_wgmma(p, op) && arg(op, 2) == running.value && p->dots[op->id]->width == running.dot->width &&
         facts_of(&p->analysis, running.value)->uses.count == 1;
}

void add_running(RolePlanner *r, const DotPlan *dot) {
  for (int i = 0; i < r->running.count; i++)
    if (accumulates_on(r, dot->op, r->running.items[i]))
      r->running.items[i].value = NULL;
  PUSH(r->kernel->function->arena, r->running, (RunningDot){dot, dot->op, false});
}

static bool is_being_read(const RolePlanner *r, const Pipeline *pipeline, bool in_last_iteration) {
  for (int i = 0; i < r->running.count; i++)
    if (r->running.items[i].is_from_last_iteration == in_last_iteration &&
        reads_pipeline(r->running.items[i].dot, pipeline))
      return true;
  return false;
}

/* The first iteration has no stage from the last one to release. */
static void release_stages_of(RolePlanner *r, RunningDot finished) {
  const GpuPlan *plan = r->kernel->plan;
  GpuStepList *outer = r->steps;
  for (int i = 0; i < plan->pipelines.count; i++) {
    const Pipeline *pipeline = plan->pipelines.items[i];
    if (!r->owes_release[i] || !reads_pipeline(finished.dot, pipeline) ||
        is_being_read(r, pipeline, finished.is_from_last_iteration))
      continue;
    if (finished.is_from_last_iteration && r->steps == outer)
      begin_block(
          r, add_step(r, GPU_STEP_IF, 1, (const GpuTile *[]){read_variable(r, r->overlap->has_carried)}), 0);
    add_pipeline_step(r, GPU_STEP_RELEASE, pipeline);
    r->owes_release[i] = false;
  }
  r->steps = outer;
}

void finish_wgmmas(RolePlanner *r, int count) {
  int pending = r->running.count - count;
  for (int i = 0; i < count; i++) {
    RunningDot finished = r->running.items[0];
    memmove(r->running.items, r->running.items + 1, (size_t)--r->running.count * sizeof finished);
    if (finished.value) {
      Materialization *only = &layouts_of(r, finished.value)->materialized.items[0];
      only->tile = add_wait(r, finished.dot, only->tile, pending);
    } else if (i == 0) {
      add_wait(r, finished.dot, NULL, pending);
    }
    release_stages_of(r, finished);
  }
}

/* Across a loop's edge the assembler cannot tell which wgmma a wait covers. If threads then read the result, it
 * would serialise them all, so the wait is for every one. */
void finish_last_iteration(RolePlanner *r) {
  int count = 0;
  bool is_read = false;
  for (; count < r->running.count && r->running.items[count].is_from_last_iteration; count++) {
    RunningDot running = r->running.items[count];
    is_read |= running.value && !accumulates_on(r, running.dot->op, running);
  }
  finish_wgmmas(r, is_read ? r->running.count : count);
}

static bool is_inside(const Analysis *analysis, int position, const Op *op) {
  return position >= facts_of(analysis, op)->position && position <= facts_of(analysis, op)->end;
}

bool stops_wgmmas(const GpuPlanner *p, const Op *op) {
  for (int i = 0; is_flow(op) && i < p->plan->dots.count; i++)
    if (is_inside(&p->analysis, facts_of(&p->analysis, p->plan->dots.items[i]->op)->position, op))
      return true;
  return is_loop(op);
}

static bool needs_result(const RolePlanner *r, const Op *op, RunningDot running) {
  if (!running.value || accumulates_on(r, op, running))
    return false;
  const ValueFacts *facts = facts_of(&r->kernel->analysis, running.value);
  for (int i = 0; i < facts->uses.count; i++)
    if (is_inside(&r->kernel->analysis, facts->uses.items[i].position, op))
      return true;
  return false;
}

void finish_wgmmas_before(RolePlanner *r, const Op *op) {
  int count = r->running.count;
  while (count > 0 && !stops_wgmmas(r->kernel, op) && !needs_result(r, op, r->running.items[count - 1]))
    count--;
  finish_wgmmas(r,
                count == 0 && r->running.count == MAX_RUNNING_WGMMAS && is_wgmma(r->kernel, op) ? 1 : count);
}

void leave_stage(RolePlanner *r, const Pipeline *pipeline) {
  if (r->owes_release[pipeline->id])
    finish_last_iteration(r);
  add_pipeline_step(r, GPU_STEP_ADVANCE, pipeline);
  r->owes_release[pipeline->id] = is_being_read(r, pipeline, false);
  if (!r->owes_release[pipeline->id])
    add_pipeline_step(r, GPU_STEP_RELEASE, pipeline);
}
