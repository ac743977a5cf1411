/* The interior of a line: the vectors for which all of a nest's loads are wholly in bounds. It is found once for
 * the line, and its vectors take a copy of the nest's body that checks nothing. */
#include "lower/cpu/emission.h"

#include "ir/passes/passes.h"

typedef struct InteriorWalk {
  CpuEmitter *cpu;
  Interval interior;
  LIST(const Op *) seen;
} InteriorWalk;

/* The point is at the line's start. Clamping its position first keeps the differences from wrapping. */
static void narrow_to_load(InteriorWalk *walk, const Op *load, const Point *point) {
  CpuEmitter *cpu = walk->cpu;
  Emitter *em = cpu->em;
  Address address = locate_load(cpu, load, point, false);
  int step = lane_step_at(cpu, load, point);
  Val zero = const_i64(em, 0), limit = scalar_of(cpu, access_limit(load, address.axis));
  Val position = signed_max(em, address.position, const_i64(em, -(int64_t)step * MAX_TILE_ELEMENTS));
  limit = signed_min(em, limit, const_i64(em, INT64_MAX - (int64_t)step * MAX_TILE_ELEMENTS));
  cpu->ops[load->id].line_offset = point->at[point->axis];
  Val start = binary_by(em, LLVMSDiv, binary(em, LLVMSub, const_i64(em, step - 1), position), step);
  Val end = binary_by(em, LLVMSDiv, binary(em, LLVMSub, limit, position), step);
  cpu->ops[load->id].line_start = address.first;
  walk->interior.start = signed_max(em, walk->interior.start, start);
  walk->interior.end = signed_min(em, walk->interior.end, choose(em, address.inside, end, zero));
}

static void walk_tile(InteriorWalk *walk, const Op *op, const Point *point, bool is_member) {
  CpuEmitter *cpu = walk->cpu;
  if (op->type.rank == 0 || point->axis < 0 || (plan_of(cpu, op)->is_stored && !is_member))
    return;
  for (int i = 0; i < walk->seen.count; i++)
    if (walk->seen.items[i] == op)
      return;
  PUSH(cpu->em->arena, walk->seen, op);
  if (plan_of(cpu, op)->is_checked_by_line) {
    narrow_to_load(walk, op, point);
  } else if (is_plain_view(op)) {
    Point moved = through_view(cpu, op, point);
    walk_tile(walk, arg(op, 0), &moved, false);
  }
  for (int i = 0; is_elementwise(op->code) && !plan_of(cpu, op)->skips_sides && i < op->args.count; i++)
    walk_tile(walk, arg(op, i), point, false);
}

/* The whole vectors of the range, counted from its start, that lie in the interior. */
static Interval find_interior(CpuEmitter *cpu, const Op *op, Point line, Interval range) {
  Emitter *em = cpu->em;
  const SharedNest *shared = plan_of(cpu, op)->shared;
  line.at[line.axis] = const_i64(em, 0);
  InteriorWalk walk = {cpu, range, {0}};
  if (!shared)
    walk_tile(&walk, access_value(op, 0), &line, false);
  for (int i = 0; shared && i < shared->count; i++)
    walk_tile(&walk, member_tile(shared->members[i]), &line, shared->members[i]->code != OP_REDUCE);
  Val before = binary_by(em, LLVMAdd, binary(em, LLVMSub, walk.interior.start, range.start), line.lanes - 1);
  Val start = binary(em, LLVMAdd, range.start, binary_by(em, LLVMAnd, before, -line.lanes));
  Val length = binary_by(em, LLVMAnd, binary(em, LLVMSub, signed_max(em, walk.interior.end, start), start),
                         -line.lanes);
  start = choose(em, compare(em, LLVMIntSGT, length, const_i64(em, 0)), start, range.start);
  return (Interval){start, binary(em, LLVMAdd, start, length)};
}

static void visit_range(CpuEmitter *cpu, const LineVisit *visit, Point point, Interval range) {
  NestShape shape = plan_of(cpu, visit->op)->nest;
  int axis = shape.axis < 0 ? 0 : shape.axis;
  Type line = {KILN_NO_TYPE, 1, {member_tile(visit->op)->type.shape[axis]}};
  Nest nest = begin_nest(cpu, line, (NestShape){0, shape.lanes}, &range);
  point.at[axis] = nest.point.at[0];
  point.count = cpu->is_in_interior ? NULL : nest.point.count;
  visit->body(cpu, visit->context, &point);
  end_nest(cpu, &nest);
}

/* A loop of two passes gives what lies before the interior and after it one copy of the body. */
void visit_line(CpuEmitter *cpu, const LineVisit *visit, Point line, Interval range) {
  Emitter *em = cpu->em;
  const OpPlan *plan = plan_of(cpu, visit->op);
  line.axis = plan->nest.lanes > 1 ? plan->nest.axis : -1;
  line.lanes = plan->nest.lanes;
  if (!plan->has_interior) {
    visit_range(cpu, visit, line, range);
    return;
  }
  if (!range.end)
    range = (Interval){const_i64(em, 0), const_i64(em, member_tile(visit->op)->type.shape[line.axis])};
  Interval interior = find_interior(cpu, visit->op, line, range);
  cpu->is_in_interior = true;
  visit_range(cpu, visit, line, interior);
  cpu->is_in_interior = false;
  Loop side = begin_range(em, const_i64(em, 0), const_i64(em, 2), 1);
  Val is_after = compare(em, LLVMIntNE, side.index, const_i64(em, 0));
  visit_range(cpu, visit, line,
              (Interval){choose(em, is_after, interior.end, range.start),
                         choose(em, is_after, range.end, interior.start)});
  end_loop(em, side);
}
