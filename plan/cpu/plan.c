/* The planning passes, in order. */
#include "plan/cpu/planner.h"

#include "ir/passes/passes.h"

/* The most scratch that holds packed panels for later programs. Each dot may take half of what is left. */
enum { PANEL_CACHE_BYTES = 9 << 20 };

static void plan_block(CpuPlanner *p, const Block *block);

static void plan_flow(CpuPlanner *p, const Op *op) {
  for (int i = 0; i < op->results.count; i++)
    if (op->results.items[i]->type.rank)
      allocate_buffer(p, op->results.items[i]);
  CpuLoopPlan *loop = is_loop(op) ? begin_loop_plan(p, op) : NULL;
  for (int i = 0; i < 2 && op->blocks[i]; i++)
    plan_block(p, op->blocks[i]);
  if (loop)
    end_loop_plan(p, op, loop);
}

static void plan_block(CpuPlanner *p, const Block *block) {
  FOR_EACH_OP (op, block) {
    const SharedNest *shared = op_plan(p->plan, op)->shared;
    if (op->code == OP_LOAD)
      plan_load(p, op);
    else if (op->code == OP_WHERE)
      plan_where(p, op);
    else if (op->code == OP_STORE)
      check_contiguity(p, op);
    if (is_flow(op))
      plan_flow(p, op);
    else if (op->code == OP_REDUCE || op->code == OP_SCAN)
      plan_reduce_or_scan(p, op);
    else if (op->code == OP_DOT)
      plan_dot(p, op);
    else if (op->code == OP_STORE)
      plan_store(p, op);
    else if (is_atomic(op->code))
      plan_atomic(p, op);
    else if (is_stored(p, op))
      plan_stored_tile(p, op);
    if (shared ? op == last_member(shared) : op->code == OP_STORE)
      plan_interior(p, op);
  }
}

const CpuPlan *cpu_plan(Function *function, const CpuMachine *machine, Remarks *remarks) {
  expand_counting_sorts(function);
  widen_before_unpacking(function);
  transpose_dots(function, gains_from_transposing, machine);
  hoist_invariants(function);
  block_along_k(function, machine, remarks);
  unroll_outer_products(function);
  hoist_invariants(function);
  merge_common(function);
  remove_dead(function);
  hoist_epilogue_operands(function);
  move_reductions(function);
  NextLoads next_loads = find_next_loads(function);
  ir_verify(function, "the rewrites for a CPU");

  CpuPlan *plan = NEW(function->arena, CpuPlan);
  *plan = (CpuPlan){.function = function,
                    .machine = machine,
                    .analysis = ir_analyze(function),
                    .ops = NEW_ARRAY(function->arena, OpPlan, function->op_count),
                    .scratch_end = SCRATCH_MARGIN};
  for (int i = 0; i < next_loads.count; i++)
    op_plan(plan, next_loads.items[i].load)->next_load = next_loads.items[i].next;
  CpuPlanner p = {function, machine, plan, remarks, .panel_cache_bytes_left = PANEL_CACHE_BYTES};
  plan->inner_axis = choose_inner_axis(function, &plan->analysis);
  choose_row_locks(&p);
  plan_fusion(&p);
  p.final_stores = find_final_stores(function);
  plan_block(&p, &function->body);
  return plan;
}
