/* Evaluating a tile at a point. Each op's last value is remembered, so that its users in one nest share
 * it. */
#include "lower/cpu/emission.h"

Val coordinates(CpuEmitter *cpu, const Point *point, int axis) {
  Emitter *em = cpu->em;
  Val first = resize(em, point->at[axis], 32);
  return axis == point->axis ? binary(em, LLVMAdd, first, const_ramp(em, 32, point->lanes, 1)) : first;
}

/* The lanes of one side, in a branch whose values do not outlast it. */
static Val evaluate_side(CpuEmitter *cpu, const Op *op, const Point *point) {
  int remembered = cpu->remembered.count;
  Val value = splat(cpu->em, evaluate(cpu, op, point), point->lanes);
  forget_since(cpu, remembered);
  return value;
}

/* Each side has one copy of its code. A vector that needs both takes the false one's first. */
static Val evaluate_needed_sides(CpuEmitter *cpu, const Op *where, const Point *point) {
  Emitter *em = cpu->em;
  Point end = single_element(*point);
  Val at_first = evaluate(cpu, arg(where, 0), &end);
  if (point->axis >= 0)
    end.at[point->axis] = binary_by(em, LLVMAdd, end.at[point->axis], point->lanes - 1);
  Val at_last = evaluate(cpu, arg(where, 0), &end);
  LLVMTypeRef type = lanes_type(element_type(em, where->type.element), point->lanes);
  Val result = new_variable_with(em, LLVMConstNull(type));

  Branch has_false = begin_if(em, LLVMBuildNot(em->builder, both(em, at_first, at_last), ""));
  set_variable(em, result, evaluate_side(cpu, arg(where, 2), point));
  end_if(em, has_false);
  Branch has_true = begin_if(em, binary(em, LLVMOr, at_first, at_last));
  Val if_true = evaluate_side(cpu, arg(where, 1), point);
  Branch has_both = begin_if(em, binary(em, LLVMXor, at_first, at_last));
  set_variable(em, result,
               choose(em, evaluate_side(cpu, arg(where, 0), point), if_true, get_variable(em, result)));
  begin_else(em, &has_both);
  set_variable(em, result, if_true);
  end_if(em, has_both);
  end_if(em, has_true);
  return get_variable(em, result);
}

static Val compute_op(CpuEmitter *cpu, const Op *op, const Point *point) {
  if (op->code == OP_LOAD)
    return evaluate_load(cpu, op, point);
  if (op->code == OP_ARANGE)
    return resize(cpu->em, coordinates(cpu, point, 0), bits_of(op->type.element));
  if (!is_elementwise(op->code))
    return evaluate_view(cpu, op, point);
  if (plan_of(cpu, op)->skips_sides && !point->deinterleaved_ways)
    return evaluate_needed_sides(cpu, op, point);
  Val args[3] = {0};
  for (int i = 0; i < op->args.count; i++)
    args[i] = evaluate(cpu, arg(op, i), point);
  return emit_op(cpu->em, op, args);
}

Val compute(CpuEmitter *cpu, const Op *op, const Point *point) {
  const Op *consumer = set_source_op(cpu->em, op);
  Val value = compute_op(cpu, op, point);
  set_source_op(cpu->em, consumer);
  return value;
}

static bool same_point(const Point *a, const Point *b, int rank) {
  for (int axis = 0; axis < rank; axis++)
    if (a->at[axis] != b->at[axis])
      return false;
  return a->axis == b->axis && a->lanes == b->lanes && a->count == b->count &&
         a->deinterleaved_ways == b->deinterleaved_ways;
}

void remember(CpuEmitter *cpu, const Op *op, const Point *point, Val value) {
  OpState *state = &cpu->ops[op->id];
  state->nest = cpu->nest;
  state->point = *point;
  state->value = value;
  PUSH(cpu->em->arena, cpu->remembered, op);
}

void forget_since(CpuEmitter *cpu, int count) {
  while (cpu->remembered.count > count)
    cpu->ops[cpu->remembered.items[--cpu->remembered.count]->id].nest = 0;
}

static Val evaluate_and_deinterleave(CpuEmitter *cpu, const Op *op, Point point) {
  int ways = point.deinterleaved_ways, each = point.lanes / ways, picks[MAX_LANES] = {0};
  point.deinterleaved_ways = 0;
  Val value = evaluate(cpu, op, &point);
  for (int lane = 0; lane < point.lanes; lane++)
    picks[lane] = lane % each * ways + lane / each;
  return lanes_of(value) == 1 ? value : shuffle(cpu->em, value, value, point.lanes, picks);
}

Val evaluate(CpuEmitter *cpu, const Op *op, const Point *point) {
  if (op->type.rank == 0)
    return scalar_of(cpu, op);
  const OpState *last = &cpu->ops[op->id];
  if (last->nest == cpu->nest && same_point(&last->point, point, op->type.rank))
    return last->value;
  Val value;
  bool is_stored = plan_of(cpu, op)->is_stored;
  if (point->deinterleaved_ways &&
      (is_stored || !(is_elementwise(op->code) || passes_order_on(cpu, op, point)))) {
    value = evaluate_and_deinterleave(cpu, op, *point);
  } else if (is_stored) {
    TileBuffer buffer = buffer_of(cpu, op);
    value = read_buffer(cpu, &buffer, point);
  } else {
    value = compute(cpu, op, point);
  }
  remember(cpu, op, point, value);
  return value;
}

Val compute_scalar(CpuEmitter *cpu, const Op *op) {
  cpu->nest++;
  return compute(cpu, op, &(Point){.axis = -1, .lanes = 1});
}
