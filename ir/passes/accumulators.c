/* In a loop that only accumulates, or an online softmax, `acc + dot(a, b)` becomes `dot(a, b, acc)`. The product then needs no
 * registers of its own, and the loop takes the same fast paths in either spelling. */
#include "ir/passes/passes.h"

#include "ir/accumulation.h"
#include "ir/online_softmax.h"

#include <string.h>

static bool is_bare_dot(const Op *op) {
  return op->code == OP_DOT && ir_is_zero(arg(op, 2));
}

static Op *note_sum_of_dot(Cursor *at, Op *op, void *is_found) {
  (void)at;
  *(bool *)is_found |= op->code == OP_ADD && (is_bare_dot(arg(op, 0)) || is_bare_dot(arg(op, 1)));
  return op;
}

/* The addition turns into the dot, which keeps its users and its place. */
static void fuse(const Analysis *analysis, Arena *arena, Op *sum, Op *accumulator) {
  Op *term = arg(sum, arg(sum, 0) == accumulator);
  if (!is_bare_dot(term) || term->block != sum->block || facts_of(analysis, term)->uses.count != 1 ||
      !same_type(accumulator->type, sum->type))
    return;
  sum->code = OP_DOT;
  sum->location = term->location;
  memcpy(sum->unpadded, term->unpadded, sizeof sum->unpadded);
  sum->args =
      (OpList){arena_copy(arena, (Op *[]){arg(term, 0), arg(term, 1), accumulator}, 3, sizeof(Op *)), 3, 3};
}

static void fuse_in_softmax(const Analysis *analysis, Arena *arena, const Op *loop,
                            const SoftmaxValue *values) {
  FOR_EACH_OP (op, loop_body(loop))
    if (op->code == OP_ADD && values[op->id].role == SOFTMAX_NEW_SUM)
      fuse(analysis, arena, op, arg(op, values[arg(op, 1)->id].role == SOFTMAX_NEW_SUM));
}

static void fuse_along_chain(const Analysis *analysis, Arena *arena, Op *value) {
  for (Use use; !(use = facts_of(analysis, value)->uses.items[0]).is_yield;) {
    Op *user = (Op *)use.user;
    if (user->code == OP_ADD)
      fuse(analysis, arena, user, value);
    int position = 0;
    while (user->code == OP_FOR && loop_initial(user, position) != value)
      position++;
    value = user->code == OP_FOR ? user->results.items[position] : user;
  }
}

static Op *visit(Cursor *at, Op *op, void *analysis) {
  const OnlineSoftmax *softmax = find_online_softmax(at->function, analysis, op);
  if (softmax)
    fuse_in_softmax(analysis, at->function->arena, op, softmax->values);
  else if (op->code == OP_FOR && only_accumulates(analysis, op))
    for (int i = 0; i < op->results.count; i++)
      fuse_along_chain(analysis, at->function->arena, loop_carried(op, i));
  return op;
}

void fuse_accumulators(Function *function) {
  bool is_found = false;
  ir_rewrite(function, note_sum_of_dot, &is_found);
  if (!is_found)
    return;
  remove_dead(function);
  Analysis analysis = ir_analyze(function);
  ir_rewrite(function, visit, &analysis);
}
