/* A GPU's exponential takes one instruction if it may flush a subnormal result to 0, and four if not. Nothing can
 * tell the difference in a dot of 16-bit floats, which may flush its operands, or in a softmax's total, which is
 * at least 1. */
#include "plan/gpu/planner.h"

#include "ir/online_softmax.h"

#include <math.h>

static bool only_feeds_narrow_dots(const Analysis *analysis, const Op *value) {
  const ValueFacts *facts = facts_of(analysis, value);
  bool does = is_narrow_float(value->type.element);
  for (int i = 0; i < facts->uses.count; i++)
    does &= facts->uses.items[i].user->code == OP_DOT;
  return does;
}

/* Whether the maximum starts from -inf, and takes in these very scores. The largest then has a weight of 1. */
static bool has_largest_score(const OnlineSoftmax *softmax, const Op *loop, const Op *weights) {
  const Op *start = ir_unsplat(loop_initial(loop, softmax->top)),
           *top = loop_body(loop)->yields.items[softmax->top];
  const Op *largest = arg(top, arg(top, 0) == loop_carried(loop, softmax->top));
  largest = largest->code == OP_RESHAPE ? arg(largest, 0) : largest;
  return softmax->bounds_scores && start->code == OP_CONSTANT &&
         bits_to_double(start->type.element, start->bits) == -INFINITY && largest->code == OP_RESULT &&
         largest->owner->code == OP_REDUCE && ir_plain_combiner(largest->owner) == OP_MAXIMUM &&
         arg(weights, 0)->code == OP_SUB && arg(largest->owner, 0) == arg(arg(weights, 0), 0);
}

static bool only_adds_to_total(const Analysis *analysis, const OnlineSoftmax *softmax, const Op *sum) {
  const ValueFacts *facts = facts_of(analysis, sum);
  const Op *user = facts->uses.count == 1 ? facts->uses.items[0].user : NULL;
  if (user && user->code == OP_RESHAPE)
    return only_adds_to_total(analysis, softmax, user);
  return user && user->code == OP_ADD && softmax->values[user->id].role == SOFTMAX_NEW_SUM;
}

static bool may_flush(const Analysis *analysis, const OnlineSoftmax *softmax, const Op *op) {
  bool has_total = softmax && softmax->values[op->id].role == SOFTMAX_TERM &&
                   has_largest_score(softmax, op->block->owner, op);
  const ValueFacts *facts = facts_of(analysis, op);
  for (int i = 0; i < facts->uses.count; i++) {
    const Op *user = facts->uses.items[i].user;
    if (user->code == OP_CAST ? !only_feeds_narrow_dots(analysis, user)
                              : !has_total || user->code != OP_REDUCE ||
                                    !only_adds_to_total(analysis, softmax, user->results.items[0]))
      return false;
  }
  return true;
}

static void search(const Function *function, const Analysis *analysis, const Block *block, bool *flushable) {
  const OnlineSoftmax *softmax = block->owner ? find_online_softmax(function, analysis, block->owner) : NULL;
  FOR_EACH_OP (op, block) {
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      search(function, analysis, op->blocks[i], flushable);
    if ((op->code == OP_EXP || op->code == OP_EXP2) && op->type.element == KILN_F32)
      flushable[op->id] = may_flush(analysis, softmax, op);
  }
}

bool *find_flushable(const Function *function, const Analysis *analysis) {
  bool *flushable = NEW_ARRAY(function->arena, bool, function->op_count);
  search(function, analysis, &function->body, flushable);
  return flushable;
}
