/* A check of a role's steps, by running them on an abstract state. On a GPU, a slip in one of these protocols
 * is a hang or a rare wrong result, so it is far better found here. */
#include "plan/gpu/plan.h"

typedef enum TileState { TILE_UNDEFINED, TILE_DEFINED, TILE_IN_FLIGHT } TileState;

/* What may have happened to the scratch since the last barrier. */
typedef struct ScratchState {
  bool is_written, is_read;
} ScratchState;

typedef struct BufferState {
  bool is_held; /* The consumers have waited for its stage, and have not moved on. */
  int fills, waits, releases;
} BufferState;

typedef struct PlanVerifier {
  const GpuPlan *plan;
  TileState *tiles;     /* by id */
  BufferState *buffers; /* by id */
  int held_buffers;
  ScratchState scratch;
  bool has_turn;
} PlanVerifier;

static void expect(const PlanVerifier *v, const Op *op, bool holds, const char *rule) {
  const Function *function = v->plan->function;
  if (!holds)
    arena_throw(function->arena, fail_at(function->kernel->module, op->location, KILN_ERROR_INTERNAL,
                                         "internal error: the GPU plan breaks the rule that %s", rule));
}

static void verify_inputs(const PlanVerifier *v, const GpuStep *step) {
  for (int i = 0; i < step->inputs.count; i++) {
    const GpuTile *input = step->inputs.items[i];
    if (!input || input->scalar)
      continue;
    expect(v, step->op, v->tiles[input->id] != TILE_UNDEFINED, "a tile is defined before it is used");
    expect(v, step->op,
           v->tiles[input->id] != TILE_IN_FLIGHT || step->kind == GPU_STEP_WAIT_WGMMA ||
               step->kind == GPU_STEP_ASSIGN,
           "a wgmma is waited for before its result is read");
    bool is_pointwise = step->kind == GPU_STEP_COMPUTE && is_elementwise(step->op->code);
    const GpuTile *peer = is_pointwise                    ? step->outputs.items[0]
                          : step->kind == GPU_STEP_ASSIGN ? step->inputs.items[0]
                                                          : input;
    expect(v, step->op, same_layout(&input->layout, &peer->layout), "tiles that meet have one layout");
  }
}

static void verify_scratch(PlanVerifier *v, const GpuStep *step) {
  ScratchState *scratch = &v->scratch;
  if (step->kind == GPU_STEP_WRITE_SCRATCH) {
    expect(v, step->op, !scratch->is_read && !scratch->is_written,
           "a barrier precedes a write to the scratch");
    expect(v, step->op, step->scratch.exchange->write.shared.bytes <= v->plan->scratch_bytes,
           "the scratch holds what is written to it");
    scratch->is_written = true;
    return;
  }
  expect(v, step->op, !scratch->is_written, "a barrier follows a write to the scratch");
  scratch->is_read = true;
}

static void change_turn(PlanVerifier *v, const GpuStep *step, bool takes) {
  expect(v, step->op, v->plan->has_ping_pong && v->has_turn != takes,
         "turns are taken and passed alternately");
  v->has_turn = takes;
}

static void verify_dot(PlanVerifier *v, const GpuStep *step) {
  for (int side = 0; side < 2; side++) {
    const OperandBuffer *buffer = step->dot.plan->operands[side].buffer;
    expect(v, step->op, !is_pipelined(buffer) || v->buffers[buffer->id].is_held,
           "a dot reads only full stages");
  }
  if (step->dot.takes_turn)
    change_turn(v, step, true);
}

static void verify_pipeline(PlanVerifier *v, const WarpRole *role, const GpuStep *step) {
  BufferState *buffer = &v->buffers[step->pipeline.buffer->id];
  if (step->kind == GPU_STEP_FILL) {
    expect(v, step->op, role->is_producer == is_pipelined(step->pipeline.buffer),
           "producers fill the pipelined buffers, and consumers the others");
    buffer->fills++;
  } else if (step->kind == GPU_STEP_READ_BUFFER) {
    expect(v, step->op, buffer->is_held, "only a full stage is read");
  } else if (step->kind == GPU_STEP_RELEASE) {
    expect(v, step->op, buffer->is_held || step->pipeline.is_previous,
           "only a stage that is held is released");
    buffer->releases++;
  } else if (!role->is_producer) {
    bool waits = step->kind == GPU_STEP_WAIT_FULL;
    expect(v, step->op, buffer->is_held != waits, "consumers wait for a stage and move on alternately");
    buffer->is_held = waits;
    buffer->waits += waits;
    v->held_buffers += waits ? 1 : -1;
  }
}

static void verify_steps(PlanVerifier *v, const WarpRole *role, const GpuStepList *steps);

/* A block may run any number of times, so it must leave the turn and the stages as it found them. Its tiles
 * go out of scope. */
static void verify_flow(PlanVerifier *v, const WarpRole *role, const GpuStep *flow) {
  PlanVerifier before = *v;
  before.scratch.is_read |= flow->kind != GPU_STEP_IF; /* by an earlier iteration */
  ScratchState after = before.scratch;
  for (int i = 0; i < 2 && flow->blocks[i]; i++) {
    v->scratch = i == 0 || flow->kind == GPU_STEP_IF ? before.scratch : v->scratch;
    verify_steps(v, role, flow->blocks[i]);
    expect(v, flow->op,
           v->has_turn == before.has_turn && v->held_buffers == before.held_buffers && !v->scratch.is_written,
           "a block finishes what it starts");
    after.is_read |= v->scratch.is_read;
  }
  v->scratch = after;
  for (int i = 0; i < 2 && flow->blocks[i]; i++)
    for (int j = 0; j < flow->blocks[i]->count; j++)
      for (int k = 0; k < flow->blocks[i]->items[j]->outputs.count; k++)
        v->tiles[flow->blocks[i]->items[j]->outputs.items[k]->id] = TILE_UNDEFINED;
}

static void verify_step(PlanVerifier *v, const WarpRole *role, const GpuStep *step) {
  switch (step->kind) {
  case GPU_STEP_WRITE_SCRATCH:
  case GPU_STEP_READ_SCRATCH:
  case GPU_STEP_TAKE: verify_scratch(v, step); break;
  case GPU_STEP_BARRIER:
    expect(v, step->op, !role->is_producer && !v->has_turn,
           "only consumers without the turn meet at a barrier");
    v->scratch = (ScratchState){0};
    break;
  case GPU_STEP_DOT: verify_dot(v, step); break;
  case GPU_STEP_FILL:
  case GPU_STEP_WAIT_FULL:
  case GPU_STEP_READ_BUFFER:
  case GPU_STEP_RELEASE:
  case GPU_STEP_ADVANCE: verify_pipeline(v, role, step); break;
  case GPU_STEP_TAKE_TURN:
  case GPU_STEP_PASS_TURN: change_turn(v, step, step->kind == GPU_STEP_TAKE_TURN); break;
  case GPU_STEP_IF:
  case GPU_STEP_FOR:
  case GPU_STEP_WHILE: verify_flow(v, role, step); break;
  default: break;
  }
}

static void verify_steps(PlanVerifier *v, const WarpRole *role, const GpuStepList *steps) {
  for (int i = 0; i < steps->count; i++) {
    const GpuStep *step = steps->items[i];
    verify_inputs(v, step);
    verify_step(v, role, step);
    bool is_wgmma = step->kind == GPU_STEP_DOT && step->dot.plan->method == DOT_BY_WGMMA;
    for (int j = 0; j < step->outputs.count; j++)
      v->tiles[step->outputs.items[j]->id] = is_wgmma ? TILE_IN_FLIGHT : TILE_DEFINED;
  }
}

static void verify_role(PlanVerifier *v, const WarpRole *role) {
  v->tiles = NEW_ARRAY(v->plan->function->arena, TileState, role->tile_count);
  v->scratch = (ScratchState){.is_read = v->plan->launch.persistent_group > 0};
  verify_steps(v, role, &role->steps);
  if (role->steps.count)
    expect(v, role->steps.items[role->steps.count - 1]->op, !v->has_turn && v->held_buffers == 0,
           "a program finishes what it starts");
}

void gpu_verify_plan(const GpuPlan *plan) {
  PlanVerifier v = {plan, .buffers = NEW_ARRAY(plan->function->arena, BufferState, plan->buffers.count)};
  if (plan->is_warp_specialized)
    verify_role(&v, &plan->producers);
  verify_role(&v, &plan->consumers);
  for (int i = 0; i < plan->buffers.count; i++) {
    const OperandBuffer *buffer = plan->buffers.items[i];
    BufferState seen = v.buffers[i];
    expect(&v, buffer->source,
           seen.fills == 1 && (!is_pipelined(buffer) || (seen.waits == 1 && seen.releases)),
           "each buffer is filled in one place, and each pipelined one is waited for and released");
  }
}
