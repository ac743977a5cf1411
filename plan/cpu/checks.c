/* What follows from index arithmetic that is linear along the lanes: a gather may be a strided load, a `where`
 * may skip a side, and a line's bounds can be checked at once. These matter most where a nest does little but
 * load from many places, as a stencil or a concatenation does. */
#include "plan/cpu/planner.h"

#include "ir/passes/passes.h"

#include <stdlib.h>

enum {
  MAX_LANE_STEP = 4, /* Up to this, loading all that lies between the lanes costs less than a gather. */
  MAX_DEPTH = 16,
  MIN_CHECKED_LOADS = 4,
  MAX_OPS_PER_LOAD = 12, /* With more, the checks cost too little to be worth a second copy of the nest. */
  MAX_SIDE_OPS = 96,
  NO_STEP = INT16_MAX,
};

/* Strided loads */

/* The axis of a plain view's operand that becomes that one, or -1 if it is broadcast. */
static int source_axis(const Op *view, int axis) {
  Type from = arg(view, 0)->type;
  if (view->code == OP_PERMUTE)
    return view->axes[axis];
  if (view->code != OP_RESHAPE)
    return from.rank && from.shape[axis] > 1 ? axis : -1;
  int source = -1;
  for (int own = 0; own <= axis; own++)
    if (view->type.shape[own] > 1)
      for (source++; from.shape[source] == 1;)
        source++;
  return source;
}

/* The margin is for the lanes of a vector that are past its tile's end. */
static bool may_wrap(const Function *function, Op *op) {
  if (op->type.element != KILN_I32 && op->type.element != KILN_I64)
    return true;
  int64_t bound = (op->type.element == KILN_I32 ? INT32_MAX : INT64_MAX) - MAX_TILE_ELEMENTS;
  Range range = range_of(function, op);
  return range.low < -bound || range.high > bound;
}

/* By how much an integer tile grows from one element to the next along an axis, or NO_STEP. A narrow one must
 * be known not to wrap. */
static int64_t step_along(const Function *function, Op *op, int axis, int depth) {
  if (op->type.rank == 0 || axis < 0 || op->type.shape[axis] == 1)
    return 0;
  if (depth == MAX_DEPTH)
    return NO_STEP;
  if (op->code == OP_ARANGE)
    return 1;
  if (is_plain_view(op))
    return step_along(function, arg(op, 0), source_axis(op, axis), depth + 1);
  if (!is_elementwise(op->code))
    return NO_STEP;
  int64_t steps[3] = {0};
  for (int i = 0; i < op->args.count; i++)
    if ((steps[i] = step_along(function, arg(op, i), axis, depth + 1)) == NO_STEP)
      return NO_STEP;
  if (!steps[0] && !steps[1] && !steps[2])
    return 0;
  if (op->type.element != KILN_I64 && may_wrap(function, op))
    return NO_STEP;
  int64_t step = NO_STEP;
  const Op *factor = op->code == OP_MUL ? arg(op, steps[0] != 0) : NULL;
  if (op->code == OP_CAST || op->code == OP_ADD || op->code == OP_SUB)
    step = op->code == OP_SUB ? steps[0] - steps[1] : steps[0] + steps[1];
  else if (factor && factor->code == OP_CONSTANT && factor->bits <= MAX_LANE_STEP)
    step = (steps[0] + steps[1]) * (int64_t)factor->bits;
  return llabs(step) > MAX_LANE_STEP ? NO_STEP : step;
}

static int lane_step(const CpuPlanner *p, const Op *load) {
  int last = load->type.rank - 1, unit = access_facts(p->function, load)->unit_axis;
  if (last < 0 || load->access.gather_rank != load->type.rank || unit < 0)
    return 0;
  for (int axis = 0; axis < load->access.rank; axis++)
    if (axis != unit && step_along(p->function, access_index(load, axis), last, 0) != 0)
      return 0;
  int64_t step = step_along(p->function, access_index(load, unit), last, 0);
  return step >= 1 && step <= MAX_LANE_STEP ? (int)step : 0;
}

void plan_load(CpuPlanner *p, const Op *load) {
  op_plan(p->plan, load)->lane_step = lane_step(p, load);
  if (!op_plan(p->plan, load)->lane_step)
    check_contiguity(p, load);
}

/* Skipped sides */

typedef struct Side {
  const Op *ops[MAX_SIDE_OPS];
  int count;
} Side;

static bool is_among(const Side *side, const Op *op) {
  for (int i = 0; i < side->count; i++)
    if (side->ops[i] == op)
      return true;
  return false;
}

/* Whether a tile is made from positions and scalars alone, by at most `*budget` ops. */
static bool is_index_arithmetic(const CpuPlanner *p, const Op *op, int *budget) {
  if (op->type.rank == 0)
    return true;
  if (--*budget < 0 || is_stored(p, op) || is_slow(op) ||
      !(is_elementwise(op->code) || is_plain_view(op) || op->code == OP_ARANGE))
    return false;
  for (int i = 0; i < op->args.count; i++)
    if (!is_index_arithmetic(p, arg(op, i), budget))
      return false;
  return true;
}

static bool list_side(const CpuPlanner *p, const Op *op, Side *side) {
  if (is_stored(p, op) || is_among(side, op) || is_index_arithmetic(p, op, &(int){MAX_DEPTH}))
    return true;
  if (side->count == MAX_SIDE_OPS)
    return false;
  side->ops[side->count++] = op;
  for (int i = 0; i < op->args.count; i++)
    if (!list_side(p, arg(op, i), side))
      return false;
  return true;
}

static bool changes_once(const CpuPlanner *p, const Op *condition) {
  while (is_plain_view(condition) && arg(condition, 0)->type.rank)
    condition = arg(condition, 0);
  Opcode code = condition->code;
  if (code != OP_LT && code != OP_LE && code != OP_GT && code != OP_GE)
    return false;
  for (int i = 0; i < 2; i++) {
    Op *side = arg(condition, i);
    if (side->type.rank && may_wrap(p->function, side))
      return false;
    for (int axis = 0; axis < condition->type.rank; axis++)
      if (step_along(p->function, side, axis, 0) == NO_STEP)
        return false;
  }
  return true;
}

/* What a side computes is forgotten at the end of its branch. So that nothing is computed twice, only `where`s
 * whose sides share nothing skip them. */
void plan_where(CpuPlanner *p, const Op *where) {
  const Op *condition = arg(where, 0);
  if (!condition->type.rank || !is_index_arithmetic(p, condition, &(int){MAX_DEPTH}) ||
      !changes_once(p, condition))
    return;
  int gain = 0, loss = 0;
  for (int operand = 1; operand <= 2; operand++) {
    Side side = {.count = 0};
    if (!list_side(p, arg(where, operand), &side))
      return;
    for (int i = 0; i < side.count; i++) {
      const ValueFacts *facts = facts_of(&p->plan->analysis, side.ops[i]);
      for (int use = 0; use < facts->uses.count; use++)
        loss += !is_among(&side, facts->uses.items[use].user) && (i > 0 || facts->uses.count > 1);
      gain += side.ops[i]->code == OP_LOAD;
    }
  }
  op_plan(p->plan, where)->skips_sides = gain > 0 && loss == 0;
}

/* Interiors */

typedef struct InteriorSearch {
  CpuPlanner *planner;
  const SharedNest *shared;
  LIST(const Op *) seen, loads;
} InteriorSearch;

/* The subscripts of a line are computed before its vectors are, so they cannot come from those. */
static bool reads_nest(const InteriorSearch *search, const Op *op, int *budget) {
  const OpPlan *plan = op_plan(search->planner->plan, op);
  if (op->type.rank == 0 || plan->is_stored)
    return search->shared && plan->shared == search->shared;
  for (int i = 0; i < op->args.count; i++)
    if (--*budget < 0 || reads_nest(search, arg(op, i), budget))
      return true;
  return false;
}

/* Whether the lanes run along a window or a stride, so that those in bounds are one run of the line. */
static bool can_check_by_line(const InteriorSearch *search, const Op *load, int axis) {
  const Function *function = search->planner->function;
  int step = axis == load->type.rank - 1 ? op_plan(search->planner->plan, load)->lane_step : 0;
  bool has_checks = step > 1;
  for (int own = 0; own < load->access.rank; own++) {
    AxisChecks checks = needed_bounds_checks(function, load, own);
    has_checks |= checks.below || checks.above;
    if (reads_nest(search, access_index(load, own), &(int){MAX_DEPTH * MAX_DEPTH}))
      return false;
  }
  return has_checks && (axis >= load->access.gather_rank || step);
}

/* `axis` is the one along which the nest's lanes run in that tile. */
static void find_loads(InteriorSearch *search, const Op *op, int axis, bool is_member) {
  Arena *arena = search->planner->function->arena;
  if (op->type.rank == 0 || axis < 0 || (is_stored(search->planner, op) && !is_member))
    return;
  for (int i = 0; i < search->seen.count; i++)
    if (search->seen.items[i] == op)
      return;
  PUSH(arena, search->seen, op);
  if (op->code == OP_LOAD && can_check_by_line(search, op, axis))
    PUSH(arena, search->loads, op);
  else if (is_plain_view(op))
    find_loads(search, arg(op, 0), source_axis(op, axis), false);
  bool is_optional = op_plan(search->planner->plan, op)->skips_sides;
  for (int i = 0; is_elementwise(op->code) && !is_optional && i < op->args.count; i++)
    find_loads(search, arg(op, i), axis, false);
}

void plan_interior(CpuPlanner *p, const Op *op) {
  OpPlan *plan = op_plan(p->plan, op);
  InteriorSearch search = {p, plan->shared, {0}, {0}};
  if (plan->nest.lanes == 1 || plan->transposition.side || plan->may_be_direct)
    return;
  if (!plan->shared)
    find_loads(&search, access_value(op, 0), plan->nest.axis, false);
  for (int i = 0; plan->shared && i < plan->shared->count; i++) {
    const Op *member = plan->shared->members[i];
    find_loads(&search, member_tile(member), plan->nest.axis, member_tile(member) == member);
  }
  if (search.loads.count < MIN_CHECKED_LOADS || search.seen.count > MAX_OPS_PER_LOAD * search.loads.count)
    return;
  plan->has_interior = true;
  for (int i = 0; i < search.loads.count; i++)
    op_plan(p->plan, search.loads.items[i])->is_checked_by_line = true;
}
