#include "ir/online_softmax.h"

#include <math.h>

static const SoftmaxValue other = {SOFTMAX_OTHER, -1, 0};

typedef struct Classifier {
  OnlineSoftmax *softmax;
  SoftmaxValue *values;
  const Op *new_top;
} Classifier;

static SoftmaxValue operand(const Classifier *c, const Op *op, int i) {
  return i < op->args.count ? c->values[arg(op, i)->id] : (SoftmaxValue){0};
}

static SoftmaxValue as(SoftmaxRole role, SoftmaxValue value) {
  value.role = role;
  return value;
}

static bool is_number(Op *value, double number) {
  const Op *scalar = ir_unsplat(value);
  return scalar->code == OP_CONSTANT && bits_to_double(scalar->type.element, scalar->bits) == number;
}

/* An axis's position among those longer than 1. It is -1 for the axis -1. */
static int rank_among_long_axes(Type type, int axis) {
  int longer_before = axis < 0 ? -1 : 0;
  for (int i = 0; i < axis; i++)
    longer_before += type.shape[i] > 1;
  return longer_before;
}

/* The axis of a view's result that an axis of its operand becomes. */
static int axis_in_view(const Op *view, int axis) {
  int longer_before = rank_among_long_axes(arg(view, 0)->type, axis);
  for (int i = 0; axis >= 0 && view->code != OP_BROADCAST && i < view->type.rank; i++)
    if (view->code == OP_PERMUTE ? view->axes[i] == axis : view->type.shape[i] > 1 && longer_before-- == 0)
      return i;
  return axis;
}

static SoftmaxValue classify_view(const Classifier *c, const Op *op) {
  SoftmaxValue value = operand(c, op, 0);
  if (value.role >= SOFTMAX_OLD_SUM ||
      (op->code == OP_RESHAPE && !same_but_unit_axes(op->type, arg(op, 0)->type)))
    return other;
  value.axis = axis_in_view(op, value.axis);
  return value;
}

static SoftmaxValue add(SoftmaxValue term, SoftmaxValue to) {
  bool adds = term.role == SOFTMAX_TERM && (to.role == SOFTMAX_TERM || to.role == SOFTMAX_NEW_SUM);
  return adds && term.axis == to.axis ? to : other;
}

static SoftmaxValue multiply(SoftmaxValue a, SoftmaxValue b) {
  if (a.role == SOFTMAX_OLD_SUM && b.role == SOFTMAX_SHRINK)
    return (SoftmaxValue){SOFTMAX_NEW_SUM, b.axis, a.sum};
  return a.role == SOFTMAX_TERM && b.role == SOFTMAX_UNRELATED ? a : other;
}

static SoftmaxValue in_either_order(SoftmaxValue (*combine)(SoftmaxValue, SoftmaxValue), SoftmaxValue a,
                                    SoftmaxValue b) {
  return combine(a, b).role != SOFTMAX_OTHER ? combine(a, b) : combine(b, a);
}

static SoftmaxValue classify_dot(const Classifier *c, const Op *op) {
  int side = operand(c, op, 1).role == SOFTMAX_TERM;
  SoftmaxValue term = multiply(operand(c, op, side), operand(c, op, 1 - side));
  if (term.role != SOFTMAX_TERM || op->type.rank != 2 || term.axis == 1 - side)
    return other;
  return ir_is_zero(arg(op, 2)) ? term : add(term, operand(c, op, 2));
}

/* A term may be masked. The maximum may be kept from -inf, since every weight is then 0 anyway. */
static SoftmaxValue classify_where(const Classifier *c, const Op *op) {
  SoftmaxValue condition = operand(c, op, 0), a = operand(c, op, 1), b = operand(c, op, 2);
  if (condition.role == SOFTMAX_IS_EMPTY && is_number(arg(op, 1), 0) && b.role == SOFTMAX_NEW_TOP &&
      b.axis == condition.axis)
    return b;
  if (condition.role != SOFTMAX_UNRELATED)
    return other;
  if (a.role == SOFTMAX_TERM && ir_is_zero(arg(op, 2)))
    return a;
  return b.role == SOFTMAX_TERM && ir_is_zero(arg(op, 1)) ? b : other;
}

static SoftmaxValue classify_exponential(const Classifier *c, const Op *op) {
  SoftmaxValue value = operand(c, op, 0);
  if (c->softmax->exponential == OP_COUNT)
    c->softmax->exponential = op->code;
  if (op->code != c->softmax->exponential || (value.role != SOFTMAX_SHIFTED && value.role != SOFTMAX_DROP))
    return other;
  return as(value.role == SOFTMAX_DROP ? SOFTMAX_SHRINK : SOFTMAX_TERM, value);
}

/* Whether `value` is a maximum of the scores, over all but their `axis`. It varies along its own long axis number
 * `varying`, or not at all for -1. Of a `maximum`, only a few levels are searched. */
static bool is_maximum_of(const Op *value, int varying, const Op *scores, int axis, int levels) {
  if (value == scores)
    return varying == rank_among_long_axes(scores->type, axis);
  if (value->code == OP_MAXIMUM)
    return levels > 0 && (is_maximum_of(arg(value, 0), varying, scores, axis, levels - 1) ||
                          is_maximum_of(arg(value, 1), varying, scores, axis, levels - 1));
  if (value->code == OP_RESHAPE && same_but_unit_axes(value->type, arg(value, 0)->type))
    return is_maximum_of(arg(value, 0), varying, scores, axis, levels);
  const Op *reduce = value->code == OP_RESULT ? value->owner : NULL;
  if (!reduce || reduce->code != OP_REDUCE || ir_plain_combiner(reduce) != OP_MAXIMUM)
    return false;
  Type reduced = arg(reduce, 0)->type;
  varying += reduced.shape[reduce->axis] > 1 && rank_among_long_axes(reduced, reduce->axis) <= varying;
  return is_maximum_of(arg(reduce, 0), varying, scores, axis, levels);
}

static SoftmaxValue classify_difference(const Classifier *c, const Op *op) {
  enum { SEARCHED_LEVELS = 5 };
  SoftmaxValue a = operand(c, op, 0), b = operand(c, op, 1);
  if (b.role == SOFTMAX_NEW_TOP && a.role == SOFTMAX_OLD_TOP && a.axis == b.axis)
    return as(SOFTMAX_DROP, b);
  if (b.role != SOFTMAX_NEW_TOP || a.role != SOFTMAX_UNRELATED)
    return other;
  c->softmax->bounds_scores &=
      is_maximum_of(c->new_top, b.axis < 0 ? -1 : 0, arg(op, 0), b.axis, SEARCHED_LEVELS);
  return as(SOFTMAX_SHIFTED, b);
}

/* For an op that has a related operand. */
static SoftmaxValue classify(const Classifier *c, const Op *op) {
  SoftmaxValue a = operand(c, op, 0), b = operand(c, op, 1);
  switch (op->code) {
  case OP_BROADCAST:
  case OP_RESHAPE:
  case OP_PERMUTE: return classify_view(c, op);
  case OP_MAXIMUM:
    if (a.role == SOFTMAX_NEW_TOP && arg(op, 1)->code == OP_CONSTANT &&
        arg(op, 1)->bits == lowest_finite(op->type.element))
      return a;
    return op == c->new_top && !(a.role && b.role) ? as(SOFTMAX_NEW_TOP, a.role ? a : b) : other;
  case OP_EQ:
    return a.role == SOFTMAX_NEW_TOP && is_number(arg(op, 1), -INFINITY) ? as(SOFTMAX_IS_EMPTY, a) : other;
  case OP_SUB: return classify_difference(c, op);
  case OP_EXP:
  case OP_EXP2: return classify_exponential(c, op);
  case OP_CAST: return a.role == SOFTMAX_TERM && is_float(op->type.element) ? a : other;
  case OP_MUL: return in_either_order(multiply, a, b);
  case OP_ADD: return in_either_order(add, a, b);
  case OP_WHERE: return classify_where(c, op);
  case OP_DOT: return classify_dot(c, op);
  case OP_REDUCE:
    if (a.role != SOFTMAX_TERM || ir_plain_combiner(op) != OP_ADD || a.axis == op->axis)
      return other;
    return (SoftmaxValue){SOFTMAX_TERM, a.axis - (a.axis > op->axis), 0};
  default: return other;
  }
}

/* Nested control flow may only compute on what is unrelated. */
static bool stays_in_body(const Analysis *analysis, const Op *value, const Op *loop) {
  const ValueFacts *facts = facts_of(analysis, value);
  for (int i = 0; i < facts->uses.count; i++) {
    Use use = facts->uses.items[i];
    if (use.is_yield ? use.user != loop : use.user->block != loop_body(loop))
      return false;
  }
  return true;
}

static bool classify_body(const Classifier *c, const Analysis *analysis, const Op *loop) {
  FOR_EACH_OP (op, loop_body(loop)) {
    bool is_related = false;
    for (int i = 0; i < op->args.count; i++)
      is_related |= operand(c, op, i).role != SOFTMAX_UNRELATED;
    if (!is_related)
      continue;
    const Op *value = op->code == OP_REDUCE ? op->results.items[0] : op;
    c->values[value->id] = classify(c, op);
    if (c->values[value->id].role == SOFTMAX_OTHER || !stays_in_body(analysis, value, loop))
      return false;
  }
  return true;
}

/* The position of the carried value that only grows, or -1. */
static int find_top(const Op *loop) {
  for (int i = 0; loop->code == OP_FOR && i < loop->results.count; i++) {
    const Op *next = loop_body(loop)->yields.items[i], *top = loop_carried(loop, i);
    if (next->code == OP_MAXIMUM && is_float(top->type.element) &&
        (arg(next, 0) == top || arg(next, 1) == top))
      return i;
  }
  return -1;
}

const OnlineSoftmax *find_online_softmax(const Function *function, const Analysis *analysis, const Op *loop) {
  int top = find_top(loop), axis = -1;
  if (top < 0 || loop->results.count < 2)
    return NULL;
  Type type = loop_carried(loop, top)->type;
  for (int i = 0; i < type.rank; i++)
    axis = type.shape[i] > 1 ? i : axis;
  if (axis >= 0 && type.shape[axis] != element_count(type))
    return NULL;

  const OpList *yields = &loop_body(loop)->yields;
  Classifier c = {NEW(function->arena, OnlineSoftmax),
                  NEW_ARRAY(function->arena, SoftmaxValue, function->op_count), yields->items[top]};
  *c.softmax = (OnlineSoftmax){top, OP_COUNT, c.values, .bounds_scores = true};
  bool is_one = true;
  for (int i = 0; i < yields->count; i++) {
    c.values[loop_carried(loop, i)->id] =
        (SoftmaxValue){i == top ? SOFTMAX_OLD_TOP : SOFTMAX_OLD_SUM, axis, i};
    is_one &= stays_in_body(analysis, loop_carried(loop, i), loop);
  }
  is_one = is_one && classify_body(&c, analysis, loop);
  for (int i = 0; i < yields->count; i++)
    is_one &= i == top || (c.values[yields->items[i]->id].role == SOFTMAX_NEW_SUM &&
                           c.values[yields->items[i]->id].sum == i);
  return is_one ? c.softmax : NULL;
}
