/* Linear layouts need powers of two, so other sizes are padded. The padding may hold anything, so masks
 * such as where(arange(n) < n, x, 0) keep it out of results. They are added first, while they change nothing,
 * and take effect when every size is then rounded up. */
#include "plan/gpu/planner.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

#include <string.h>

enum { MAX_SLICED_WAYS = 4 };

Type padded_type(Type type) {
  for (int axis = 0; axis < type.rank; axis++)
    type.shape[axis] = 1 << ceil_log2(type.shape[axis]);
  return type;
}

static Op *number(Cursor *at, int64_t value) {
  return ir_constant(at, KILN_I32, (Bits)value);
}

static Op *positions(Cursor *at, Type shape, int axis) {
  return ir_cast(at, ir_positions(at, shape, axis), KILN_I32);
}

static Op *mask_padding(Cursor *at, Op *tile, int axis, Bits fill) {
  int size = tile->type.shape[axis];
  if (is_pow2(size))
    return tile;
  return ir_where(at, ir_binary(at, OP_LT, positions(at, tile->type, axis), number(at, size)), tile,
                  ir_constant(at, tile->type.element, fill));
}

static Op *take_from(Cursor *at, Op *tile, int axis, int start, int size) {
  return ir_take(
      at, tile,
      ir_binary(at, OP_ADD, positions(at, with_size(tile->type, axis, size), axis), number(at, start)), axis);
}

static Op *slice_by_takes(Cursor *at, const Op *op) {
  Op *tile = arg(op, 0);
  for (int axis = 0; axis < op->type.rank; axis++)
    if (op->type.shape[axis] != tile->type.shape[axis])
      tile = take_from(at, tile, axis, op->starts[axis], op->type.shape[axis]);
  return tile;
}

static Op *concat_by_takes(Cursor *at, const Op *op) {
  int size = op->type.shape[op->axis], split = arg(op, 0)->type.shape[op->axis];
  Op *first = take_from(at, arg(op, 0), op->axis, 0, size),
     *second = take_from(at, arg(op, 1), op->axis, -split, size);
  return ir_where(at, ir_binary(at, OP_LT, positions(at, op->type, op->axis), number(at, split)), first,
                  second);
}

/* A tile whose sizes are powers of two, seen as [outer, ways, inner], where `ways` divides that axis. */
static Type cut_into(Type type, int axis, int ways) {
  int outer = 1;
  for (int earlier = 0; earlier < axis; earlier++)
    outer *= type.shape[earlier];
  return (Type){type.element, 3, {outer, ways, (int)(element_count(type) / outer / ways)}};
}

/* Each thread is given both sides' elements for its own, and picks one. Where registers tell the sides apart,
 * that takes no instruction. */
static Op *concat_by_selection(Cursor *at, const Op *op) {
  Type halves = cut_into(op->type, op->axis, 2);
  Op *sides[2];
  for (int side = 0; side < 2; side++)
    sides[side] = ir_broadcast(at, ir_reshape(at, arg(op, side), with_size(halves, 1, 1)), halves);
  Op *is_first = ir_binary(at, OP_EQ, positions(at, halves, 1), number(at, 0));
  return ir_reshape(at, ir_where(at, is_first, sides[0], sides[1]), op->type);
}

static Op *rewrite_concat(Cursor *at, const Op *op) {
  bool has_halves =
      same_shape(arg(op, 0)->type, arg(op, 1)->type) && same_shape(op->type, padded_type(op->type));
  bool is_stack = op->type.shape[op->axis] == 2;
  return has_halves && (is_stack || op->axis == op->type.rank - 1) ? concat_by_selection(at, op)
                                                                   : concat_by_takes(at, op);
}

/* A reduction that keeps one of two. That takes no instruction if registers tell them apart, and a shuffle if
 * lanes do. */
static Op *keep_half(Cursor *at, Op *tile, int axis, int half) {
  Op *halves = ir_reshape(at, tile, cut_into(tile->type, axis, 2));
  Op *kept = ir_combine(at, OP_REDUCE, tile->type.element == KILN_BOOL ? OP_OR : OP_MAXIMUM, halves, 1);
  Block *combiner = kept->owner->blocks[0];
  ir_unlink(combiner->first);
  combiner->yields.items[0] = combiner->parameters.items[half];
  return ir_reshape(at, kept, with_size(tile->type, axis, tile->type.shape[axis] / 2));
}

/* Takes a half or a quarter of one axis in registers. */
static Op *rewrite_slice(Cursor *at, const Op *op) {
  Op *tile = arg(op, 0);
  int axis = 0;
  while (axis < op->type.rank - 1 && op->type.shape[axis] == tile->type.shape[axis])
    axis++;
  int size = op->type.shape[axis], ways = tile->type.shape[axis] / size;
  if (!same_shape(tile->type, padded_type(tile->type)) ||
      !same_shape(with_size(op->type, axis, size * ways), tile->type) || ways > MAX_SLICED_WAYS ||
      op->starts[axis] % size)
    return slice_by_takes(at, op);
  for (int bit = ways / 2; bit; bit /= 2)
    tile = keep_half(at, tile, axis, (op->starts[axis] / size & bit) != 0);
  return tile;
}

/* Whether the padding all comes after the last real element. */
static bool pads_at_end(Type type) {
  int axis = 0;
  while (axis < type.rank && type.shape[axis] == 1)
    axis++;
  while (++axis < type.rank)
    if (!is_pow2(type.shape[axis]))
      return false;
  return true;
}

static Op *flattened(Cursor *at, Op *tile) {
  return ir_op(at, OP_RESHAPE, (Type){tile->type.element, 1, {(int)element_count(padded_type(tile->type))}},
               1, &tile);
}

static Op *reshape_by_take(Cursor *at, Op *op) {
  Type from = arg(op, 0)->type;
  if (same_but_unit_axes(from, op->type) || (pads_at_end(from) && pads_at_end(op->type)))
    return op;
  Op *real = number(at, 0), *index = real;
  for (int axis = 0; axis < op->type.rank; axis++)
    real = ir_binary(at, OP_ADD, ir_binary(at, OP_MUL, real, number(at, op->type.shape[axis])),
                     positions(at, op->type, axis));
  for (int axis = from.rank - 1; axis >= 0; axis--) {
    Op *size = number(at, from.shape[axis]);
    index = ir_binary(
        at, OP_ADD, index,
        ir_binary(at, OP_SHL, ir_binary(at, OP_REM, real, size), number(at, axis_shift(from, axis))));
    real = ir_binary(at, OP_TRUNC_DIV, real, size);
  }
  Op *flat = flattened(at, arg(op, 0));
  return ir_op(at, OP_RESHAPE, op->type, 1, (Op *[]){ir_take(at, flat, flattened(at, index), 0)});
}

/* A combiner may have no identity, so the result is read from a scan, before the padding comes in. */
static void reduce_by_scan(Cursor *at, Op *op) {
  Cursor after = {at->function, at->block, op->next, at->location};
  OpList reduced = op->results;
  op->code = OP_SCAN;
  op->results = (OpList){0};
  for (int i = 0; i < reduced.count; i++) {
    Op *scanned = ir_add_result(at->function, op, arg(op, i)->type);
    Op *last = take_from(&after, scanned, op->axis, scanned->type.shape[op->axis] - 1, 1);
    reduced.items[i]->replacement = ir_reshape(&after, last, reduced.items[i]->type);
  }
}

static bool has_loop(const Block *block) {
  FOR_EACH_OP (op, block)
    if (is_loop(op) || (op->code == OP_IF && (has_loop(op->blocks[0]) || has_loop(op->blocks[1]))))
      return true;
  return false;
}

/* A combiner's loop might never end on what the padding holds, so that repeats the last real elements. */
static void repeat_edges(Cursor *at, Op *op) {
  for (int i = 0; i < op->args.count; i++) {
    Type type = arg(op, i)->type;
    for (int axis = 0; axis < type.rank; axis++)
      if (!is_pow2(type.shape[axis]))
        op->args.items[i] = ir_take(
            at, arg(op, i),
            ir_binary(at, OP_MINIMUM, positions(at, type, axis), number(at, type.shape[axis] - 1)), axis);
  }
}

static void mask_reduction(Cursor *at, Op *op) {
  Opcode combiner = ir_plain_combiner(op);
  if (combiner != OP_COUNT)
    op->args.items[0] =
        mask_padding(at, arg(op, 0), op->axis, ir_identity(combiner, arg(op, 0)->type.element));
  else if (!is_pow2(arg(op, 0)->type.shape[op->axis]))
    reduce_by_scan(at, op);
}

/* Ends the window on that axis of the op's type where its real elements do; false if it is no window. */
static bool limit_window(Function *function, Op *op, int tile_axis) {
  Cursor at = {function, op->block, op, op->location};
  for (int axis = 0; axis < op->access.rank; axis++) {
    if (op->access.window_axis[axis] != tile_axis)
      continue;
    Op *end = ir_binary(&at, OP_ADD, ir_cast(&at, access_index(op, axis), KILN_I64),
                        ir_index(&at, op->type.shape[tile_axis]));
    op->args.items[op->access.rank + axis] =
        ir_binary(&at, OP_MINIMUM, access_limit(op, axis), ir_binary(&at, OP_MAXIMUM, end, ir_index(&at, 0)));
    return true;
  }
  return false;
}

static void mask_write(Cursor *at, Op *op) {
  int gathered = 0;
  while (gathered < op->access.rank && access_index(op, gathered)->type.rank == 0)
    gathered++;
  for (int axis = 0; axis < op->type.rank; axis++)
    if (!is_pow2(op->type.shape[axis]) && !limit_window(at->function, op, axis))
      op->args.items[gathered] = mask_padding(at, access_index(op, gathered), axis, (Bits)-1);
}

/* A load that zeroes the padding itself can still be copied straight to shared memory. */
static Op *zero_padding(Cursor *at, Op *operand, int axis) {
  Op *load = untransposed(operand);
  bool transposed = load != operand;
  bool fills_zero = load->code == OP_LOAD && ir_is_zero(access_value(load, 0));
  if (is_pow2(operand->type.shape[axis]) ||
      (fills_zero && limit_window(at->function, load, axis ^ transposed)))
    return operand;
  return mask_padding(at, operand, axis, 0);
}

/* No mask is needed if the real elements end where a step along K does, by whatever method the dot goes. */
static void mask_dot(Cursor *at, Op *op, const GpuMachine *machine) {
  Type a = arg(op, 0)->type;
  if (!same_shape(a, padded_type(a)) || !same_shape(op->type, padded_type(op->type)))
    memcpy(op->unpadded, (int[]){a.shape[0], op->type.shape[1], a.shape[1]}, sizeof op->unpadded);
  int step = VECTOR_BYTES;
  for (int i = 0; i < machine->matrix_count; i++)
    step = machine->matrices[i].element == a.element ? (int)max64(step, machine->matrices[i].k) : step;
  for (int side = 0; side < 2 && a.shape[1] % step; side++)
    op->args.items[side] = zero_padding(at, arg(op, side), 1 - side);
}

static void mask_take(Cursor *at, Op *op) {
  Op *index = arg(op, 1);
  int size = arg(op, 0)->type.shape[op->axis];
  if (!is_pow2(size))
    op->args.items[1] =
        ir_where(at, ir_binary(at, OP_LT, index, ir_constant(at, index->type.element, (Bits)size)), index,
                 ir_constant(at, index->type.element, (Bits)-1));
}

static Op *add_masks(Cursor *at, Op *op, void *machine) {
  if ((op->code == OP_REDUCE || op->code == OP_SCAN) && has_loop(op->blocks[0]))
    repeat_edges(at, op);
  switch (op->code) {
  case OP_SLICE: return rewrite_slice(at, op);
  case OP_CONCAT: return rewrite_concat(at, op);
  case OP_RESHAPE: return reshape_by_take(at, op);
  case OP_REDUCE: mask_reduction(at, op); break;
  case OP_TAKE: mask_take(at, op); break;
  case OP_PRINT: op->type = arg(op, 0)->type; break;
  case OP_DOT: mask_dot(at, op, machine); break;
  default:
    if (is_access(op->code) && op->code != OP_LOAD)
      mask_write(at, op);
  }
  return op;
}

static void round_up_all(OpList values) {
  for (int i = 0; i < values.count; i++) {
    values.items[i]->type = padded_type(values.items[i]->type);
    values.items[i]->range.known = false;
  }
}

/* In a kernel with dots the remarks are left to those, which skip much of their padding. */
static Op *note_dot(Cursor *at, Op *op, void *has_dots) {
  (void)at;
  *(bool *)has_dots |= op->code == OP_DOT;
  return op;
}

static Op *round_up_sizes(Cursor *at, Op *op, void *remarks) {
  if (op->code == OP_LOAD && !same_shape(op->type, padded_type(op->type)))
    remark(remarks, op, "this %s is padded to %s, since layouts need powers of two", type_name(op->type).text,
           type_name(padded_type(op->type)).text);
  if (op->code != OP_PRINT)
    round_up_all((OpList){&op, 1, 1});
  round_up_all(op->results);
  if (is_loop(op))
    round_up_all(op->blocks[0]->parameters);
  if (element_count(op->type) > MAX_TILE_ELEMENTS)
    arena_throw(at->function->arena,
                fail_at(at->function->kernel->module, op->location, KILN_ERROR_LIMIT,
                        "this tile is %s once padded to powers of two, which is too large for a GPU",
                        type_name(op->type).text));
  return op;
}

void pad_to_powers_of_two(Function *function, const GpuMachine *machine, Remarks *remarks) {
  bool has_dots = false;
  ir_rewrite(function, note_dot, &has_dots);
  ir_rewrite(function, add_masks, (void *)machine);
  ir_rewrite(function, round_up_sizes, has_dots ? NULL : remarks);
  ir_optimize(function);
}
