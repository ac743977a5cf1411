/* Cache blocking along K. A loop that only feeds one dot,
 *
 *     for k in 0 .. K step 32 { acc = dot(a[m +: BM, k +: 32], f32(b[k +: 32, n +: BN]), acc) }
 *
 * is rewritten to take several of its steps at once, as many as suit the machine's caches, so the sums visit
 * memory that much less often. The last trip may have fewer left, so the new dot gets a fourth argument: how
 * much of its depth counts. */
#include "lower/cpu/dot.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

#include <string.h>

enum { MAX_OPERAND_OPS = 64 };

typedef struct Deepening {
  Cursor at;
  const Block *body;
  int depth, budget;
} Deepening;

static bool is_invariant(const Deepening *d, const Op *value) {
  return value->block != d->body;
}

/* Whether a scalar is the loop's index plus something invariant, with no wrapping. */
static bool follows_index(Deepening *d, Op *value) {
  if (value == d->body->parameters.items[0])
    return true;
  bool is_exact =
      value->type.element == KILN_I64 ||
      (value->type.element == KILN_I32 && is_between(d->at.function, value, -INT32_MAX, INT32_MAX - 1));
  if (!is_exact || is_invariant(d, value) || --d->budget < 0)
    return false;
  if (value->code == OP_CAST)
    return follows_index(d, arg(value, 0));
  return value->code == OP_ADD && (is_invariant(d, arg(value, 0)) || is_invariant(d, arg(value, 1))) &&
         follows_index(d, arg(value, is_invariant(d, arg(value, 0))));
}

static bool slides_along(Deepening *d, const Op *load, int tile_axis) {
  bool slides = false;
  for (int i = 0; i < load->args.count; i++) {
    bool is_start = i < load->access.rank && load->access.window_axis[i] == tile_axis;
    if (is_start ? !follows_index(d, arg(load, i)) : !is_invariant(d, arg(load, i)))
      return false;
    slides |= is_start;
  }
  return slides;
}

/* A tile that holds, along `axis`, what `op` is on this trip and the next ones; NULL if there is none. */
static Op *deepened(Deepening *d, Op *op, int axis) {
  if (op->type.rank == 0 || op->type.shape[axis] == 1)
    return is_invariant(d, op) ? op : NULL;
  bool is_known = op->code == OP_LOAD
                      ? slides_along(d, op, axis)
                      : is_elementwise(op->code) || op->code == OP_BROADCAST || op->code == OP_PERMUTE;
  if (!is_known || --d->budget < 0)
    return NULL;
  Op **args = arena_copy(d->at.function->arena, op->args.items, (size_t)op->args.count, sizeof(Op *));
  for (int i = 0; op->code != OP_LOAD && i < op->args.count; i++)
    if (!(args[i] = deepened(d, args[i], op->code == OP_PERMUTE ? op->axes[axis] : axis)))
      return NULL;
  Op *copy = ir_op(&d->at, op->code, with_size(op->type, axis, d->depth), op->args.count, args);
  if (op->code == OP_LOAD)
    copy->access = op->access;
  else if (op->code == OP_PERMUTE)
    memcpy(copy->axes, op->axes, sizeof op->axes);
  return copy;
}

Op *carried_dot(const Op *loop) {
  if (loop->code != OP_FOR || loop->results.count != 1)
    return NULL;
  Op *dot = loop_body(loop)->yields.items[0];
  return dot->code == OP_DOT && arg(dot, 2) == loop_carried(loop, 0) ? dot : NULL;
}

/* A loop's carried dot, if the loop steps by its depth and has no effect. */
static Op *only_dot(const Function *function, const Op *loop) {
  Op *dot = carried_dot(loop);
  if (!dot)
    return NULL;
  int step = arg(dot, 0)->type.shape[1];
  Effects effects = ir_effects(function, loop);
  bool is_plain =
      step > 1 && is_between(function, arg(loop, 2), step, step) && !effects.writes && !effects.prints;
  return is_plain && is_between(function, arg(loop, 0), -(INT64_MAX / 4), INT64_MAX / 4) ? dot : NULL;
}

static Op *visit(Cursor *at, Op *loop, void *context) {
  Op *dot = only_dot(at->function, loop);
  if (!dot)
    return loop;
  int step = arg(dot, 0)->type.shape[1];
  int64_t depth =
      min64(best_depth(context, dot), MAX_TILE_ELEMENTS / max64(dot->type.shape[0], dot->type.shape[1]));
  Range start = range_of(at->function, arg(loop, 0)), end = range_of(at->function, arg(loop, 1));
  if (end.high < start.low + depth)
    depth = round_up(max64(end.high, start.low) - start.low, step);
  Block *body = loop_body(loop);
  Deepening d = {{at->function, body, dot, dot->location}, body, (int)(depth / step * step), MAX_OPERAND_OPS};
  Op *a = d.depth > step ? deepened(&d, arg(dot, 0), 1) : NULL, *b = a ? deepened(&d, arg(dot, 1), 0) : NULL;
  if (!b)
    return loop;

  Op *index = body->parameters.items[0], *stride = loop->args.items[2] = ir_index(at, d.depth);
  Op *left =
      ir_binary(&d.at, OP_SUB,
                ir_binary(&d.at, OP_MINIMUM, arg(loop, 1), ir_binary(&d.at, OP_ADD, index, stride)), index);
  Op *steps = ir_binary(&d.at, OP_TRUNC_DIV, ir_binary(&d.at, OP_ADD, left, ir_index(&d.at, step - 1)),
                        ir_index(&d.at, step));
  Op *counted = ir_binary(&d.at, OP_MUL, steps, ir_index(&d.at, step));
  body->yields.items[0] = ir_op(&d.at, OP_DOT, dot->type, 4, (Op *[]){a, b, arg(dot, 2), counted});
  return loop;
}

void deepen_dots(CpuLowering *cpu) {
  ir_rewrite(cpu->em->function, visit, cpu);
  remove_dead(cpu->em->function);
}
