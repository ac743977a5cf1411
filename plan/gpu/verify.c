/* A check of a role's steps, by running them on an abstract state. On a GPU, a slip in one of these protocols
 * is a hang or a rare wrong result, so it is far better found here. */
#include "plan/gpu/plan.h"

typedef enum TileState { TILE_UNDEFINED, TILE_DEFINED, TILE_IN_FLIGHT } TileState;

/* What may have happened to the scratch since the last barrier. */
typedef struct ScratchState {
  bool is_written, is_read;
} ScratchState;

typedef struct PipelineState {
  bool is_held; /* The role has waited for its stage, and has not moved on. */
  int waits, releases;
} PipelineState;

typedef struct PlanVerifier {
  const GpuPlan *plan;
  TileState *tiles;         /* by id */
  PipelineState *pipelines; /* by id */
  int *fills;               /* by the id of a buffer */
  int held_stages;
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
               step->kind == GPU_STEP_ASSIGN || (step->kind == GPU_STEP_DOT && i == 1),
           "a wgmma is waited for before its result is read");
    bool is_pointwise = step->kind == GPU_STEP_COMPUTE && is_elementwise(step->op->code);
    const GpuTile *peer = is_pointwise                    ? step->outputs.items[0]
                          : step->kind == GPU_STEP_ASSIGN ? step->inputs.items[0]
                                                          : input;
    expect(v, step->op, same_layout(&input->layout, &peer->layout), "tiles that meet have one layout");
  }
}

static void verify_scratch(PlanVerifier *v, const GpuStep *step, bool writes) {
  ScratchState *scratch = &v->scratch;
  if (writes) {
    expect(v, step->op, !scratch->is_read && !scratch->is_written,
           "a barrier precedes a write to the scratch");
    expect(v, step->op,
           step->kind != GPU_STEP_WRITE_SCRATCH ||
               step->scratch.exchange->write.shared.bytes <= v->plan->scratch_bytes,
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

static bool is_held(const PlanVerifier *v, const OperandBuffer *buffer) {
  return !is_pipelined(buffer) || v->pipelines[buffer->pipeline->id].is_held;
}

static void verify_fill(PlanVerifier *v, const WarpRole *role, const GpuStep *step) {
  const OperandBuffer *buffer = step->shared.buffer;
  expect(v, step->op, role->is_producer == is_pipelined(buffer),
         "producers fill the pipelined buffers, and consumers the others");
  expect(v, step->op, is_held(v, buffer), "only an empty stage is filled");
  v->fills[buffer->id]++;
}

static void verify_pipeline(PlanVerifier *v, const GpuStep *step) {
  PipelineState *pipeline = &v->pipelines[step->pipeline->id];
  if (step->kind == GPU_STEP_RELEASE) {
    pipeline->releases++;
    return;
  }
  bool waits = step->kind != GPU_STEP_ADVANCE;
  expect(v, step->op, pipeline->is_held != waits, "a role waits for a stage and moves on alternately");
  pipeline->is_held = waits;
  pipeline->waits += step->kind == GPU_STEP_WAIT_FULL;
  v->held_stages += waits ? 1 : -1;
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
           v->has_turn == before.has_turn && v->held_stages == before.held_stages && !v->scratch.is_written,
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
  case GPU_STEP_CLEAR_BINS:
  case GPU_STEP_ADD_TO_BINS:
  case GPU_STEP_COUNT_BYTES:
  case GPU_STEP_PLACE_BYTES: verify_scratch(v, step, true); break;
  case GPU_STEP_READ_SCRATCH:
  case GPU_STEP_READ_BINS:
  case GPU_STEP_READ_ORDER:
  case GPU_STEP_TAKE: verify_scratch(v, step, false); break;
  case GPU_STEP_BARRIER:
    expect(v, step->op, !role->is_producer && !v->has_turn,
           "only consumers without the turn meet at a barrier");
    v->scratch = (ScratchState){0};
    break;
  case GPU_STEP_DOT:
    for (int side = 0; side < 2; side++)
      expect(v, step->op, is_held(v, step->dot.plan->operands[side].buffer), "a dot reads only full stages");
    break;
  case GPU_STEP_READ_BUFFER:
    expect(v, step->op, is_held(v, step->shared.buffer), "only a full stage is read");
    break;
  case GPU_STEP_FILL: verify_fill(v, role, step); break;
  case GPU_STEP_WAIT_EMPTY:
  case GPU_STEP_WAIT_FULL:
  case GPU_STEP_RELEASE:
  case GPU_STEP_ADVANCE: verify_pipeline(v, step); break;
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
    expect(v, role->steps.items[role->steps.count - 1]->op, !v->has_turn && v->held_stages == 0,
           "a program finishes what it starts");
}

void gpu_verify_plan(const GpuPlan *plan) {
  Arena *arena = plan->function->arena;
  PlanVerifier v = {plan, .pipelines = NEW_ARRAY(arena, PipelineState, plan->pipelines.count),
                    .fills = NEW_ARRAY(arena, int, plan->buffers.count)};
  if (plan->is_warp_specialized)
    verify_role(&v, &plan->producers);
  verify_role(&v, &plan->consumers);
  for (int i = 0; i < plan->buffers.count; i++)
    expect(&v, plan->buffers.items[i]->source, v.fills[i] == 1, "each buffer is filled in one place");
  for (int i = 0; i < plan->pipelines.count; i++)
    expect(&v, plan->pipelines.items[i]->first->source, v.pipelines[i].waits && v.pipelines[i].releases,
           "each pipeline is waited for and released");
}
