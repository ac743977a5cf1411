/* The planning passes, in order. */
#include "plan/gpu/planner.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

enum { MAX_STAGES = 32, MAX_BLOCKS = 8 };

static void check_knobs(const Function *function, const GpuMachine *machine, GpuKnobs knobs) {
  int most_warps = 1 << (MAX_THREAD_BITS - machine->lane_bits);
  if (!is_pow2(knobs.warps) || knobs.warps > most_warps || knobs.stages < 1 || knobs.stages > MAX_STAGES ||
      knobs.cluster > 2 || knobs.blocks < 1 || knobs.blocks > MAX_BLOCKS)
    arena_throw(
        function->arena,
        fail(KILN_ERROR_ARGUMENT,
             "gpu.warps must be a power of two up to %d, gpu.stages from 1 to %d, gpu.cluster 1 or 2, and "
             "gpu.blocks from 1 to %d",
             most_warps, MAX_STAGES, MAX_BLOCKS));
}

static void plan_role(GpuPlanner *p, WarpRole *role) {
  RolePlanner r = {.kernel = p, .role = role, .steps = &role->steps};
  propagate_layouts(&r);
  plan_steps(&r);
}

void prepare_function(Function *function, const GpuMachine *machine, Remarks *remarks) {
  fold_zero_points(function);
  pad_to_powers_of_two(function, machine, remarks);
  transpose_dots(function, has_raw_b, machine);
  if (machine->has.wgmma)
    order_dots(function);
}

GpuPlanner outline_plan(Function *function, const GpuMachine *machine, const Analysis *analysis,
                        GpuKnobs knobs, Remarks *remarks) {
  GpuPlan *plan = NEW(function->arena, GpuPlan);
  *plan = (GpuPlan){.function = function,
                    .machine = machine,
                    .knobs = knobs,
                    .launch.slot_count = kernel_slot_count(function),
                    .consumers.group = {machine->lane_bits, machine->lane_bits + ceil_log2(knobs.warps)}};
  GpuPlanner p = {function, machine, plan, *analysis, .remarks = remarks};
  plan_dots(&p);
  choose_fills(&p);
  stage_loads(&p);
  plan_tma_loads(&p);
  plan_pipelines(&p);
  return p;
}

const GpuPlan *gpu_plan(Function *function, const GpuMachine *machine, GpuKnobs knobs, Remarks *remarks) {
  check_knobs(function, machine, knobs);
  prepare_function(function, machine, remarks);
  Analysis analysis = ir_analyze(function);
  GpuPlanner p = outline_plan(function, machine, &analysis, knobs, remarks);
  GpuPlan *plan = p.plan;
  p.may_flush = find_flushable(function, &analysis);
  plan_resources(&p);
  if (plan->is_warp_specialized)
    plan_role(&p, &plan->producers);
  plan_role(&p, &plan->consumers);
  plan->launch.shared_bytes = plan->scratch_offset + plan->scratch_bytes;
  gpu_verify_plan(plan);
  return plan;
}
