/* An iteration of attention's backward pass has four dots. Two need nothing but loaded tiles, and they move to its
 * start. Two only accumulate, and they move to its end. All four then reach the tensor cores in one run, across the
 * loop's edge, while the other warpgroup turns its scores into weights. */
#include "plan/gpu/planner.h"

#include "ir/passes/passes.h"

enum { MAX_DISTANCE = 256 }; /* in ops */

static bool needs_only_loads(const Analysis *analysis, const Op *op) {
  bool does = op->code == OP_DOT && op->type.shape[0] >= WARPGROUP_ROWS &&
              bytes_of(arg(op, 0)->type.element) <= 2 && ir_is_zero(arg(op, 2));
  for (int i = 0; does && i < 3; i++)
    does = !depends_on(analysis, arg(op, i), NEEDS_CONSUMERS);
  return does;
}

/* Moves an op, with all that it needs from after `first`, to just after `*last`, and makes it the last. */
static void move_up(const Analysis *analysis, Op *op, const Op *first, Op **last, bool *is_moved) {
  if (!comes_before(analysis, first, op) || is_moved[op->id])
    return;
  is_moved[op->id] = true;
  for (int i = 0; i < op->args.count; i++)
    move_up(analysis, arg(op, i), first, last, is_moved);
  ir_unlink(op);
  ir_insert(first->block, (*last)->next, op);
  *last = op;
}

/* A third would take more registers than the wait that it saves is worth. */
static bool start_second_early(const Analysis *analysis, Function *function, const Block *body) {
  Op *dots[2] = {0};
  int count = 0;
  for (Op *op = body->first; op && count < 2; op = op->next)
    if (needs_only_loads(analysis, op))
      dots[count++] = op;
  if (count < 2 ||
      facts_of(analysis, dots[1])->position - facts_of(analysis, dots[0])->position > MAX_DISTANCE)
    return false;
  move_up(analysis, dots[1], dots[0], &(Op *){dots[0]}, NEW_ARRAY(function->arena, bool, function->op_count));
  return true;
}

static bool is_only_yielded(const Analysis *analysis, const Op *op) {
  const ValueFacts *facts = facts_of(analysis, op);
  return op->code == OP_DOT && facts->uses.count == 1 && facts->uses.items[0].is_yield;
}

static void gather_accumulations(const Analysis *analysis, Block *body) {
  Op *group = NULL;
  for (Op *op = body->last, *previous; op; op = previous) {
    previous = op->previous;
    if (!is_only_yielded(analysis, op))
      continue;
    if (group) {
      ir_unlink(op);
      ir_insert(body, group, op);
    }
    group = op;
  }
}

static Op *visit(Cursor *at, Op *op, void *analysis) {
  if (op->code == OP_FOR && start_second_early(analysis, at->function, loop_body(op)))
    gather_accumulations(analysis, loop_body(op));
  return op;
}

void order_dots(Function *function) {
  Analysis analysis = ir_analyze(function);
  ir_rewrite(function, visit, &analysis);
  ir_verify(function, "ordering dots");
}
