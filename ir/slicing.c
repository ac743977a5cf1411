/* slice_programs. It works backwards from each store, and makes the slice of every tile that leads there. */
#include "ir/analysis.h"
#include "ir/passes/passes.h"
#include "ir/subgrid.h"

enum { MIN_SLICE_ELEMENTS = 128, MAX_DEPTH = 1024 };

typedef struct Slicer {
  Cursor at; /* at the end of the body */
  int ways;
  Op *number;  /* of this program's slice */
  Op **slices; /* by op id and axis */
} Slicer;

static Op *slice_of(const Slicer *s, Op *tile, int axis, int depth);

static Op *offset_in(const Slicer *s, Type type, int axis) {
  Cursor at = s->at;
  return ir_binary(&at, OP_MUL, s->number, ir_index(&at, type.shape[axis] / s->ways));
}

static Op *slice_access(const Slicer *s, const Op *op, int axis, int depth) {
  Cursor at = s->at;
  Op *args[2 * KILN_MAX_RANK + 1] = {0};
  bool is_sliced = true;
  for (int i = 0; i < op->args.count; i++) {
    bool is_index = i < op->access.rank;
    args[i] = arg(op, i);
    if (is_index && op->access.window_axis[i] == axis)
      args[i] = ir_binary(&at, OP_ADD, ir_cast(&at, args[i], KILN_I64), offset_in(s, op->type, axis));
    else if (!is_index || axis < op->access.gather_rank)
      is_sliced &= (args[i] = slice_of(s, args[i], axis, depth)) != NULL;
  }
  if (!is_sliced)
    return NULL;
  Op *copy = ir_copy(&at, op, with_size(op->type, axis, op->type.shape[axis] / s->ways), args);
  copy->access = op->access;
  return copy;
}

/* The axis of a view's operand that an axis of its result runs along; -1 if there is none. */
static int axis_in_operand(const Op *view, int axis) {
  Type from = arg(view, 0)->type;
  if (view->code == OP_PERMUTE)
    return view->axes[axis];
  if (view->code == OP_BROADCAST)
    return from.rank && from.shape[axis] > 1 ? axis : -1;
  AxisSource sources[KILN_MAX_RANK];
  return find_axis_sources(view, sources) && sources[axis].inner < 0 ? sources[axis].outer : -1;
}

static Op *make_slice(const Slicer *s, Op *op, int axis, int depth) {
  Cursor at = s->at;
  Type type = with_size(op->type, axis, op->type.shape[axis] / s->ways);
  if (op->code == OP_LOAD)
    return slice_access(s, op, axis, depth);
  if (op->code == OP_ARANGE)
    return ir_binary(&at, OP_ADD, ir_copy(&at, op, type, NULL), offset_in(s, op->type, axis));
  bool is_view = op->code == OP_BROADCAST || op->code == OP_PERMUTE || op->code == OP_RESHAPE;
  int from = is_view ? axis_in_operand(op, axis) : axis;
  if (is_view ? from < 0 && op->code != OP_BROADCAST : !is_elementwise(op->code))
    return NULL;
  Op *args[3] = {0};
  for (int i = 0; i < op->args.count; i++)
    if (!(args[i] = from < 0 ? arg(op, i) : slice_of(s, arg(op, i), from, depth)))
      return NULL;
  return ir_copy(&at, op, type, args);
}

/* NULL if the slice cannot be computed alone. */
static Op *slice_of(const Slicer *s, Op *tile, int axis, int depth) {
  if (tile->type.rank == 0)
    return tile;
  Op **slice = &s->slices[tile->id * KILN_MAX_RANK + axis];
  if (!*slice && depth < MAX_DEPTH)
    *slice = make_slice(s, tile, axis, depth + 1);
  return *slice;
}

/* The first axis that so many slices divide, or -1. */
static int sliced_axis(Type type, int ways) {
  for (int axis = 0; axis < type.rank; axis++)
    if (type.shape[axis] % ways == 0)
      return axis;
  return -1;
}

/* The most slices that suit every store, or 1. The stores of different programs must not meet. */
static int count_ways(const Function *function, int most) {
  uint64_t reads = ir_block_effects(function, &function->body).reads, written = 0;
  int64_t largest = 0;
  FOR_EACH_OP (op, &function->body) {
    uint64_t writes = ir_effects(function, op).writes;
    if (writes && (op->code != OP_STORE || writes & (reads | written) || op->access.gather_rank))
      return 1;
    written |= writes;
    while (writes && most > 1 && sliced_axis(op->type, most) < 0)
      most /= 2;
    largest = writes && element_count(op->type) > largest ? element_count(op->type) : largest;
  }
  while (most > 1 && largest / most < MIN_SLICE_ELEMENTS)
    most /= 2;
  return most;
}

static Op *keep(Cursor *at, Op *op, void *context) {
  (void)at, (void)context;
  return op;
}

static void remove_stores(Op *first, const Op *end) {
  for (Op *op = first, *next; op != end; op = next) {
    next = op->next;
    if (op->code == OP_STORE)
      ir_unlink(op);
  }
}

void slice_programs(Function *function, int most) {
  Block *body = &function->body;
  Slicer s = {{function, body, NULL, function->kernel->location}, count_ways(function, most), NULL, NULL};
  if (s.ways == 1)
    return;
  s.slices = NEW_ARRAY(function->arena, Op *, (size_t)function->op_count * KILN_MAX_RANK);
  s.number = grid_value(&s.at, OP_PID, 0); /* It stands in until the grid has changed. */
  bool is_sliced = true;
  for (Op *op = body->first; op != s.number; op = op->next)
    is_sliced = is_sliced && (op->code != OP_STORE || slice_access(&s, op, sliced_axis(op->type, s.ways), 0));

  /* Either the old stores go, or the new ones. */
  if (is_sliced) {
    remove_stores(body->first, s.number);
    s.number->replacement = repeat_programs(function, s.ways);
    ir_rewrite(function, keep, NULL);
  } else {
    remove_stores(s.number, NULL);
  }
  remove_dead(function);
}
