/* The verifier of GPU plans must notice when a step of a protocol is lost. */
#include "ir/elaborate.h"
#include "ir/passes/passes.h"
#include "targets/cuda/ptx.h"
#include "tests/support/test.h"

#include <string.h>

/* With two dots the first runs ahead, and a third makes the loop ping-pong instead. The sum down the columns
 * crosses warps, through the scratch. */
static const char source[] =
    "kernel chain(q: bf16[128, 64], k: bf16[N, 64], v: bf16[N, 64], out y: f32[64])\n"
    "  tune DOTS = [2, 3] grid 1 {\n"
    "  query = q[0 +: 128, 0 +: 64]\n"
    "  acc = full(f32[128, 64], 0)\n"
    "  for n in 0 .. N step 64 {\n"
    "    score = dot(query, transpose(k[n +: 64, 0 +: 64]))\n"
    "    if DOTS == 3 { score *= dot(query, transpose(v[n +: 64, 0 +: 64])) }\n"
    "    acc = dot(bf16(exp2(score)), v[n +: 64, 0 +: 64], acc)\n"
    "  }\n"
    "  y[0 +: 64] = sum(acc, 0)\n"
    "}\n";

typedef struct Loss {
  GpuStepKind kind;
  int occurrence; /* among the steps of that kind, in the producers if they have one */
  const char *broken_rule;
} Loss;

typedef struct Trial {
  Function *function;
  GpuTarget target;
  const GpuPlan *plan;
} Trial;

static void make_plan(void *context) {
  Trial *trial = context;
  ir_optimize(trial->function);
  trial->plan = gpu_plan(trial->function, &trial->target.machine, (GpuKnobs){8, 2, 1, 1}, NULL);
}

static void verify(void *context) {
  gpu_verify_plan(((const Trial *)context)->plan);
}

/* Replaces the step by one that does nothing, but still defines its tiles. */
static bool lose_step(const GpuStepList *steps, GpuStepKind kind, int *skipped) {
  for (int i = 0; i < steps->count; i++) {
    GpuStep *step = steps->items[i];
    if (step->kind == kind && (*skipped)-- == 0) {
      step->kind = GPU_STEP_RELABEL;
      return true;
    }
    for (int block = 0; block < 2 && step->blocks[block]; block++)
      if (lose_step(step->blocks[block], kind, skipped))
        return true;
  }
  return false;
}

static void a_lost_step_is_found(void) {
  const Loss *loss = test_data();
  kiln_module *module = NULL;
  REQUIRE_OK(kiln_module_parse("chain", source, strlen(source), &module));
  Specialization dense = {.float_type = KILN_F32, .int_type = KILN_I32, .small = true};
  for (int i = 0; i < 4; i++)
    dense.tensors[i] = (TensorFacts){.element = i < 3 ? KILN_BF16 : KILN_F32,
                                     .unit_axis = i < 3 ? 1 : 0,
                                     .pitched = true,
                                     .aligned = true,
                                     .forward = true,
                                     .group = (uint8_t)i};
  Trial trial = {.target = ptx_target(90, (GpuCapabilities){HOPPER_CAPABILITIES})};
  trial.target.machine.shared_bytes = 227 << 10;
  trial.target.machine.multiprocessors = 132;
  int has_third_dot = loss->kind == GPU_STEP_TAKE_TURN || loss->kind == GPU_STEP_PASS_TURN;
  Binding binding = {.specialization = &dense, .dimensions = (int64_t[]){-1}, .choices = &has_third_dot};
  REQUIRE_OK(ir_elaborate(module->kernels.items[0], &binding, &trial.function));
  REQUIRE_OK(arena_run(trial.function->arena, make_plan, &trial));

  int skipped = loss->occurrence;
  CHECK(lose_step(&trial.plan->producers.steps, loss->kind, &skipped) ||
        lose_step(&trial.plan->consumers.steps, loss->kind, &skipped));
  CHECK(arena_run(trial.function->arena, verify, &trial) == KILN_ERROR_INTERNAL);
  CHECK_THAT(strstr(kiln_error_message(), loss->broken_rule), "%s", kiln_error_message());
  ir_destroy(trial.function);
  kiln_module_release(module);
}

int main(int argc, char **argv) {
  static const Loss losses[] = {
      {GPU_STEP_BARRIER, 0, "a barrier precedes a write to the scratch"},
      {GPU_STEP_BARRIER, 1, "a barrier follows a write to the scratch"},
      {GPU_STEP_FILL, 1, "each buffer is filled in one place"},
      {GPU_STEP_WAIT_FULL, 1, "a dot reads only full stages"},
      {GPU_STEP_RELEASE, 0, "each pipeline is waited for and released"},
      {GPU_STEP_WAIT_WGMMA, 0, "a wgmma is waited for before its result is read"},
      {GPU_STEP_WAIT_EMPTY, 0, "only an empty stage is filled"},
      {GPU_STEP_PASS_TURN, 0, "turns are taken and passed alternately"},
      {GPU_STEP_TAKE_TURN, 1, "a block finishes what it starts"},
  };
  Test tests[COUNT_OF(losses)];
  for (int i = 0; i < COUNT_OF(losses); i++)
    tests[i] = (Test){losses[i].broken_rule, a_lost_step_is_found, &losses[i]};
  return test_main(argc, argv, tests, COUNT_OF(tests));
}
