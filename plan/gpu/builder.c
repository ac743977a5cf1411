/* Adding steps to a role, and the barriers and turns that go with them. */
#include "plan/gpu/planner.h"

#include "base/bits.h"

static Arena *arena_of(const RolePlanner *r) {
  return r->kernel->function->arena;
}

GpuStep *add_step(RolePlanner *r, GpuStepKind kind, int input_count, const GpuTile *const *inputs) {
  GpuStep *step = NEW(arena_of(r), GpuStep);
  step->kind = kind;
  step->op = r->op;
  if (input_count)
    step->inputs = (GpuTileList){arena_copy(arena_of(r), inputs, (size_t)input_count, sizeof(GpuTile *)),
                                 input_count, input_count};
  PUSH(arena_of(r), *r->steps, step);
  return step;
}

static GpuTile *new_tile(RolePlanner *r, Type type, const Layout *layout) {
  GpuTile *tile = NEW(arena_of(r), GpuTile);
  *tile = (GpuTile){.type = type, .layout = *layout};
  return tile;
}

const GpuTile *add_result(RolePlanner *r, GpuStep *step, Type type, const Layout *layout) {
  GpuTile *tile = new_tile(r, type, layout);
  tile->id = r->role->tile_count++;
  PUSH(arena_of(r), step->outputs, tile);
  return tile;
}

const GpuTile *tile_of(RolePlanner *r, const Op *op, const Layout *layout) {
  if (op->type.rank == 0) {
    GpuTile *splat = new_tile(r, op->type, layout);
    splat->scalar = op;
    return splat;
  }
  const ValueLayouts *value = layouts_of(r, op);
  int found = find_materialization(value, layout);
  if (found < 0 || !value->materialized.items[found].tile)
    arena_throw(arena_of(r), fail(KILN_ERROR_INTERNAL,
                                  "internal error: op %d was not planned in a layout that is used", op->id));
  return value->materialized.items[found].tile;
}

GpuStepList *begin_block(RolePlanner *r, GpuStep *flow, int block) {
  GpuStepList *outer = r->steps;
  r->steps = flow->blocks[block] = NEW(arena_of(r), GpuStepList);
  return outer;
}

const GpuTile *declare_variable(RolePlanner *r, Type type, const Layout *layout) {
  return add_result(r, add_step(r, GPU_STEP_DECLARE, 0, NULL), type, layout);
}

void assign_variable(RolePlanner *r, const GpuTile *variable, const GpuTile *value) {
  add_step(r, GPU_STEP_ASSIGN, 2, (const GpuTile *[]){variable, value});
}

const GpuTile *read_variable(RolePlanner *r, const GpuTile *variable) {
  return add_result(r, add_step(r, GPU_STEP_READ, 1, &variable), variable->type, &variable->layout);
}

void add_pipeline_step(RolePlanner *r, GpuStepKind kind, const Pipeline *pipeline) {
  add_step(r, kind, 0, NULL)->pipeline = pipeline;
}

void take_turn(RolePlanner *r) {
  if (!r->has_turn)
    add_step(r, GPU_STEP_TAKE_TURN, 0, NULL);
  r->has_turn = true;
}

void pass_turn(RolePlanner *r) {
  if (r->has_turn)
    add_step(r, GPU_STEP_PASS_TURN, 0, NULL);
  r->has_turn = false;
}

/* The other warpgroup may need the turn to reach the barrier, so keeping it would deadlock. */
void add_barrier(RolePlanner *r) {
  pass_turn(r);
  add_step(r, GPU_STEP_BARRIER, 0, NULL);
  r->unordered = (Effects){0};
  r->scratch_in_use = false;
}

void claim_scratch(RolePlanner *r, int bytes) {
  GpuPlan *plan = r->kernel->plan;
  check_shared_bytes(r->kernel, (int64_t)plan->scratch_offset + bytes, r->op);
  plan->scratch_bytes = (int)max64(plan->scratch_bytes, bytes);
  if (r->scratch_in_use)
    add_barrier(r);
}

void write_scratch(RolePlanner *r, const GpuTile *tile, const ScratchExchange *exchange, Index round) {
  claim_scratch(r, exchange->write.shared.bytes);
  GpuStep *write = add_step(r, GPU_STEP_WRITE_SCRATCH, 1, &tile);
  write->scratch.exchange = exchange;
  write->scratch.round = round;
  add_barrier(r);
  r->scratch_in_use = true;
}
