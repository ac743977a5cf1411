/* Storing a dot's results during the last iteration of its loop, rather than in a pass of their own. */
#include "plan/cpu/planner.h"

enum { MAX_EPILOGUE_OPS = 64 };

/* Hoisting */

/* The first result of a loop that a dot yields, or NULL. */
static const Op *accumulated_result(const Op *loop) {
  for (int i = 0; loop->code == OP_FOR && i < loop->results.count; i++)
    if (loop_body(loop)->yields.items[i]->code == OP_DOT)
      return loop->results.items[i];
  return NULL;
}

static bool has_effects(const Function *function, const Op *op) {
  Effects effects = ir_effects(function, op);
  return effects.writes || effects.prints || effects.asserts;
}

static bool has_late_operand(const Op *op, const bool *is_late) {
  for (int i = 0; i < op->args.count; i++) {
    const Op *operand = arg(op, i);
    if (is_late[operand->code == OP_RESULT ? operand->owner->id : operand->id])
      return true;
  }
  return false;
}

static void hoist_over(const Function *function, Op *loop, const Op *result, bool *is_late) {
  is_late[loop->id] = true;
  for (Op *op = loop->next, *next; op && !is_flow(op) && !has_effects(function, op); op = next) {
    next = op->next;
    bool is_small =
        op->type.rank == 0 || (is_fusible(op) && element_count(op->type) < element_count(result->type));
    is_late[op->id] = !is_small || op->results.count || has_late_operand(op, is_late);
    if (!is_late[op->id]) {
      ir_unlink(op);
      ir_insert(loop->block, loop, op);
    }
  }
}

static void hoist_in_block(const Function *function, const Block *block, bool *is_late) {
  FOR_EACH_OP (op, block) {
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      hoist_in_block(function, op->blocks[i], is_late);
    const Op *result = accumulated_result(op);
    if (!result || has_effects(function, op))
      continue;
    hoist_over(function, op, result, is_late);
    for (const Op *after = op; after && (after == op || !is_flow(after)); after = after->next)
      is_late[after->id] = false;
  }
}

void hoist_epilogue_operands(Function *function) {
  hoist_in_block(function, &function->body, NEW_ARRAY(function->arena, bool, function->op_count));
}

/* Planning */

typedef struct Epilogue {
  const CpuPlanner *planner;
  const Op *dot, *loop;
  int budget;
} Epilogue;

/* Whether a value after the loop can be evaluated at a row that the dot's last iteration has just done. If it
 * `is_pointwise`, it is wanted at that very row. */
static bool is_ready(Epilogue *epilogue, const Op *op, bool is_pointwise) {
  const CpuPlanner *p = epilogue->planner;
  if (op->code == OP_RESULT && op->owner == epilogue->loop) {
    const Op *yielded = loop_body(op->owner)->yields.items[op->position];
    return yielded->code == OP_DOT && op_plan(p->plan, yielded)->overwrites == op &&
           (yielded == epilogue->dot ? is_pointwise
                                     : comes_before(&p->plan->analysis, yielded, epilogue->dot));
  }
  const OpPlan *plan = op_plan(p->plan, op);
  if (!is_fusible(op) || is_stored(p, op))
    return is_known_at(p, plan->shared ? last_member(plan->shared) : op, epilogue->dot);
  if (plan->next_load || --epilogue->budget < 0)
    return false;
  for (int i = 0; i < op->args.count; i++)
    if (!is_ready(epilogue, arg(op, i), is_pointwise && is_elementwise(op->code)))
      return false;
  return true;
}

static bool is_stored_unchanged(const Op *dot, const Op *store) {
  const Op *value = access_value(store, 0), *loop = dot->block->owner;
  return value->code == OP_RESULT && value->owner == loop &&
         loop_body(loop)->yields.items[value->position] == dot;
}

/* Why a dot that its loop yields cannot write to the store's tensor itself, in the last iteration; or NULL. */
static const char *direct_store_obstacle(const CpuPlanner *p, const Op *dot, const Op *loop,
                                         const Op *store) {
  int columns = dot->type.shape[1];
  if (store->block != loop->block)
    return "it is in a branch or a loop of its own";
  if (!has_contiguous_rows(p, store) || store->access.gather_rank ||
      columns % vector_lanes(p->machine, columns))
    return "its rows are not contiguous whole vectors";
  for (int axis = 0; axis < store->access.rank; axis++)
    if (!is_known_at(p, access_index(store, axis), dot) || !is_known_at(p, access_limit(store, axis), dot))
      return "its subscripts are computed after the loop";
  for (const Op *op = loop->next; op != store; op = op->next)
    if (is_flow(op) || ir_effects(p->function, op).writes)
      return "another write, a branch or a loop comes between the dot's loop and it";
  uint64_t written_in_loop = ir_effects(p->function, loop).writes;
  if ((p->plan->analysis.effects.reads | written_in_loop) >> access_facts(p->function, store)->group & 1)
    return "the kernel has another access to the tensor";
  if (is_stored_unchanged(dot, store))
    return NULL;
  if (written_in_loop || !same_shape(store->type, dot->type) ||
      !is_ready(&(Epilogue){p, dot, loop, MAX_EPILOGUE_OPS}, access_value(store, 0), true))
    return "its epilogue is long, or needs more than the dots' results and what is known before their loop";
  return NULL;
}

/* The store that a dot's result ends in, if its loop yields it; else NULL. */
static const Op *store_after_loop(const CpuPlanner *p, const Op *op) {
  const ValueFacts *facts = facts_of(&p->plan->analysis, op);
  bool is_yielded = facts->uses.count && facts->uses.items[facts->uses.count - 1].is_yield;
  return op->code == OP_DOT && is_yielded ? p->final_stores[op->id].store : NULL;
}

void plan_direct_store(CpuPlanner *p, const Op *dot, BlockedDot *blocked) {
  const Op *loop = dot->block->owner, *store = store_after_loop(p, dot);
  if (!loop || loop->code != OP_FOR || !store)
    return;
  for (const Op *later = dot->next; later; later = later->next)
    if (store_after_loop(p, later) == store)
      return;
  const char *obstacle = direct_store_obstacle(p, dot, loop, store);
  if (obstacle) {
    remark(p->remarks, store, "no direct store from the micro-kernel: %s", obstacle);
    return;
  }
  blocked->direct_store = store;
  blocked->has_epilogue = !is_stored_unchanged(dot, store);
  op_plan(p->plan, store)->may_be_direct = true;
}
