/* The transposed problem: a dot becomes transpose(dot(transpose(b), transpose(a), transpose(acc))), since
 * machines treat their two operands differently. A loop carries such accumulators transposed, so that they are
 * only turned round once. */
#include "ir/passes/passes.h"

#include "ir/analysis.h"

typedef struct Chooser {
  DotTest *gains;
  const void *context;
} Chooser;

static bool is_transpose(const Op *op) {
  return op->code == OP_PERMUTE && op->type.rank == 2 && op->axes[0] == 1;
}

static Type transposed_type(Type type) {
  return (Type){type.element, 2, {type.shape[1], type.shape[0]}};
}

static Op *transposed(Cursor *at, Op *matrix) {
  if (is_transpose(matrix))
    return arg(matrix, 0);
  if (ir_unsplat(matrix) != matrix)
    return ir_broadcast(at, ir_unsplat(matrix), transposed_type(matrix->type));
  Op *op = ir_op(at, OP_PERMUTE, transposed_type(matrix->type), 1, &matrix);
  op->axes[0] = 1;
  return op;
}

/* An accumulator that is computed in each iteration would have to be turned round in each. */
static bool is_free_to_transpose(Op *accumulator) {
  return ir_unsplat(accumulator) != accumulator || accumulator->code == OP_PARAMETER ||
         is_transpose(accumulator);
}

static Op *transpose_dot(Cursor *at, Op *op, void *context) {
  const Chooser *chooser = context;
  if (op->code != OP_DOT || !is_free_to_transpose(arg(op, 2)) ||
      !chooser->gains(at->function, op, chooser->context))
    return op;
  Op *b = transposed(at, arg(op, 1)), *a = transposed(at, arg(op, 0));
  Op *operands[] = {b, a, transposed(at, arg(op, 2))};
  Op *dot = ir_copy(at, op, transposed_type(op->type), operands);
  dot->unpadded[0] = op->unpadded[1];
  dot->unpadded[1] = op->unpadded[0];
  return transposed(at, dot);
}

/* Whether a transpose is a carried tile's only use, and another gives its next value. */
static bool is_used_transposed(const Analysis *analysis, const Op *loop, int position) {
  const ValueFacts *facts = facts_of(analysis, loop_carried(loop, position));
  return is_transpose(loop_body(loop)->yields.items[position]) && facts->uses.count == 1 &&
         is_transpose(facts->uses.items[0].user);
}

/* Moves the last of a list of parameters or results to the place of `old`, whose uses get its transpose. */
static void replace_by_last(Cursor at, OpList *values, Op *old) {
  Op *last = values->items[--values->count];
  values->items[last->position = old->position] = last;
  old->replacement = transposed(&at, last);
}

/* Every value keeps its meaning, and `fold` then drops the transposes that meet. */
static Op *carry_transposed(Cursor *at, Op *loop, void *analysis) {
  Function *function = at->function;
  for (int i = 0; loop->code == OP_FOR && i < loop->results.count; i++) {
    if (!is_used_transposed(analysis, loop, i))
      continue;
    Block *body = loop_body(loop);
    Type type = transposed_type(loop->results.items[i]->type);
    loop->args.items[FOR_FIRST_ARG + i] = transposed(at, loop_initial(loop, i));
    body->yields.items[i] = arg(body->yields.items[i], 0);
    ir_add_parameter(function, body, type);
    replace_by_last((Cursor){function, body, body->first, loop->location}, &body->parameters,
                    loop_carried(loop, i));
    ir_add_result(function, loop, type);
    replace_by_last((Cursor){function, loop->block, loop->next, loop->location}, &loop->results,
                    loop->results.items[i]);
  }
  return loop;
}

void transpose_dots(Function *function, DotTest *gains, const void *context) {
  int op_count = function->op_count;
  ir_rewrite(function, transpose_dot, &(Chooser){gains, context});
  if (function->op_count == op_count)
    return;
  remove_dead(function);
  Analysis analysis = ir_analyze(function);
  ir_rewrite(function, carry_transposed, &analysis);
  fold(function);
  remove_dead(function);
  ir_verify(function, "transposing dots");
}
