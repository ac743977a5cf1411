/* The built-ins that make, rearrange and combine tiles. */
#include "ir/elaborate/elaborator.h"

#include <inttypes.h>
#include <string.h>

static Op *to_tile(Elaborator *e, Value value, Opcode code) {
  if (type_of(e, value).rank == 0)
    ERROR(e, "'%s' needs a tile, but was given %s", op_table[code].spelling, describe(e, value));
  return value.op;
}

static Op *grid_value(Elaborator *e, Opcode code, Value axis) {
  int64_t which = static_integer(e, axis, "an axis");
  if (which < 0 || which > 2)
    ERROR(e, "the grid's axes are 0, 1 and 2, not %" PRId64, which);
  Op *op = ir_op(&e->at, code, scalar_type(KILN_I64), 0, NULL);
  op->axis = (int)which;
  return op;
}

static Op *full(Elaborator *e, Value type, Value value) {
  if (type.kind != VALUE_TYPE)
    ERROR(e, "'full' takes a type such as f32[64, 64] first, but was given %s", describe(e, type));
  return to_shape(e, to_element(e, value, type.type->element), *type.type, "the tile");
}

/* One size may be -1, which takes what is left. */
static Op *reshape(Elaborator *e, Op *tile, const Value *sizes, int rank) {
  Type type = {tile->type.element, rank, {0}};
  int inferred = -1;
  for (int axis = 0; axis < rank; axis++) {
    if (inferred < 0 && static_integer(e, sizes[axis], "a tile's size") == -1)
      inferred = axis;
    type.shape[axis] = inferred == axis ? 1 : static_size(e, sizes[axis]);
  }
  int64_t count = element_count(tile->type), given = element_count(checked_tile(e, type));
  if (inferred >= 0 && count % given == 0)
    type.shape[inferred] = (int)(count / given);
  if (element_count(type) != count)
    ERROR(e, "cannot reshape %s to %s: they have %" PRId64 " and %" PRId64 " elements",
          type_name(tile->type).text, type_name(type).text, count, given);
  return ir_reshape(&e->at, tile, type);
}

/* If `axes` is NULL, this reverses the order of the axes. */
static Op *permute(Elaborator *e, Op *tile, const Value *axes) {
  Type type = tile->type;
  int order[KILN_MAX_RANK] = {0};
  unsigned seen = 0;
  for (int i = 0; i < type.rank; i++) {
    order[i] = axes ? static_axis(e, axes[i], type.rank) : type.rank - 1 - i;
    if (seen >> order[i] & 1)
      ERROR(e, "'permute' names axis %d twice", order[i]);
    seen |= 1U << order[i];
    type.shape[i] = tile->type.shape[order[i]];
  }
  if (type.rank < 2)
    return tile;
  Op *op = ir_op(&e->at, OP_PERMUTE, type, 1, &tile);
  memcpy(op->axes, order, sizeof order);
  return op;
}

static Op *concat(Elaborator *e, const Value *args) {
  Type a = to_tile(e, args[0], OP_CONCAT)->type, b = to_tile(e, args[1], OP_CONCAT)->type;
  int axis = static_axis(e, args[2], a.rank);
  if (a.rank != b.rank || !same_shape(without_axis(a, axis), without_axis(b, axis)))
    ERROR(e, "cannot concat %s and %s on axis %d: the other axes must agree", type_name(a).text,
          type_name(b).text, axis);
  Type type = checked_tile(e, with_size(a, axis, a.shape[axis] + b.shape[axis]));
  type.element = common_element(e, args, 2);
  Op *first = to_element(e, args[0], type.element), *second = to_element(e, args[1], type.element);
  Op *op = ir_op(&e->at, OP_CONCAT, type, 2, (Op *[]){first, second});
  op->axis = axis;
  return op;
}

static Op *take(Elaborator *e, const Value *args) {
  Op *tile = to_tile(e, args[0], OP_TAKE), *index = to_indices(e, args[1], "the index of 'take'");
  int axis = static_axis(e, args[2], tile->type.rank);
  if (index->type.rank != tile->type.rank)
    ERROR(e, "'take' needs an index of its tile's rank, %d, but was given %s", tile->type.rank,
          describe(e, args[1]));
  Type rest = common_shape(e, with_size(tile->type, axis, 1), with_size(index->type, axis, 1));
  tile = ir_broadcast(&e->at, tile, checked_tile(e, with_size(rest, axis, tile->type.shape[axis])));
  index = ir_broadcast(&e->at, index, checked_tile(e, with_size(rest, axis, index->type.shape[axis])));
  return ir_take(&e->at, tile, index, axis);
}

/* A sum or a product, which is taken in at least 32 bits. */
static Op *accumulate(Elaborator *e, Opcode reduce_or_scan, Opcode combiner, Op *tile, int axis) {
  kiln_type element = tile->type.element;
  if (is_float(element))
    element = compute_type(element);
  else if (bits_of(element) < 32)
    element = kind_of(element) == KIND_UNSIGNED ? KILN_U32 : KILN_I32;
  return ir_combine(&e->at, reduce_or_scan, combiner, ir_cast(&e->at, tile, element), axis);
}

static Op *extreme(Elaborator *e, Opcode combiner, Op *tile, int axis) {
  kiln_type element = tile->type.element;
  if (element == KILN_BOOL)
    combiner = combiner == OP_MINIMUM ? OP_AND : OP_OR;
  Op *exact = ir_cast(&e->at, tile, compute_type(element));
  return ir_cast(&e->at, ir_combine(&e->at, OP_REDUCE, combiner, exact, axis), element);
}

/* The float just above x. That of infinity is a NaN, and that of a NaN is -inf. */
static Op *next_above(Cursor *at, Op *x) {
  kiln_type real = x->type.element, integer = integer_type(KIND_SIGNED, bytes_of(real));
  Op *positive_zero = ir_binary(at, OP_ADD, x, ir_constant(at, real, 0));
  Op *bits = ir_elementwise(at, OP_BITCAST, integer, 1, &positive_zero);
  Op *step = ir_where(at, ir_binary(at, OP_LT, bits, ir_constant(at, integer, 0)),
                      ir_constant(at, integer, (Bits)-1), ir_constant(at, integer, 1));
  Op *next = ir_elementwise(at, OP_BITCAST, real, 1, (Op *[]){ir_binary(at, OP_ADD, bits, step)});
  return ir_where(at, ir_unary(at, OP_ISNAN, x), ir_constant(at, real, ir_identity(OP_MAXIMUM, real)), next);
}

/* If there is a NaN it is the extreme, though it equals nothing. One comparison finds either kind: the element must
 * not be at or past the extreme's neighbour. */
static Op *is_extreme(Elaborator *e, Opcode combiner, Op *tile, int axis) {
  Cursor *at = &e->at;
  Op *best = ir_reshape(at, extreme(e, combiner, tile, axis), with_size(tile->type, axis, 1));
  if (!is_float(tile->type.element))
    return ir_binary(at, OP_EQ, tile, ir_broadcast(at, best, tile->type));
  kiln_type exact = compute_type(tile->type.element);
  best = ir_cast(at, best, exact);
  Op *bound = combiner == OP_MINIMUM ? next_above(at, best)
                                     : ir_unary(at, OP_NEG, next_above(at, ir_unary(at, OP_NEG, best)));
  return ir_unary(at, OP_NOT,
                  ir_binary(at, combiner == OP_MINIMUM ? OP_GE : OP_LE, ir_cast(at, tile, exact),
                            ir_broadcast(at, bound, tile->type)));
}

/* argmin or argmax: the first position whose element is the extreme. */
static Op *extreme_position(Elaborator *e, Opcode combiner, Op *tile, int axis) {
  Cursor *at = &e->at;
  Op *is_best = is_extreme(e, combiner, tile, axis);
  Op *positions = ir_cast(at, ir_positions(at, tile->type, axis), KILN_I32);
  Op *candidates = ir_where(at, is_best, positions, ir_constant(at, KILN_I32, INT32_MAX));
  return ir_cast(at, ir_combine(at, OP_REDUCE, OP_MINIMUM, candidates, axis), KILN_I64);
}

static Op *along_axis(Elaborator *e, Opcode code, const Value *args) {
  Op *tile = to_tile(e, args[0], code);
  int axis = static_axis(e, args[1], tile->type.rank);
  switch (code) {
  case OP_SUM: return accumulate(e, OP_REDUCE, OP_ADD, tile, axis);
  case OP_PROD: return accumulate(e, OP_REDUCE, OP_MUL, tile, axis);
  case OP_CUMSUM: return accumulate(e, OP_SCAN, OP_ADD, tile, axis);
  case OP_CUMPROD: return accumulate(e, OP_SCAN, OP_MUL, tile, axis);
  case OP_MIN: return extreme(e, OP_MINIMUM, tile, axis);
  case OP_MAX: return extreme(e, OP_MAXIMUM, tile, axis);
  case OP_ALL: return extreme(e, OP_MINIMUM, ir_cast(&e->at, tile, KILN_BOOL), axis);
  case OP_ANY: return extreme(e, OP_MAXIMUM, ir_cast(&e->at, tile, KILN_BOOL), axis);
  case OP_ARGMIN: return extreme_position(e, OP_MINIMUM, tile, axis);
  case OP_ARGMAX: return extreme_position(e, OP_MAXIMUM, tile, axis);
  default: break;
  }
  Op *op = ir_op(&e->at, code, code == OP_SORT ? tile->type : with_element(tile->type, KILN_I64), 1, &tile);
  op->axis = axis;
  return op;
}

static void check_combiner(Elaborator *e, const Block *block) {
  FOR_EACH_OP (op, block) {
    if (op->type.rank || !(is_elementwise(op->code) || op->code == OP_CONSTANT || is_flow(op))) {
      e->at.location = op->location;
      ERROR(e, "the function of a reduce or scan may only compute on its scalar arguments");
    }
    for (int i = 0; i < 2 && op->blocks[i]; i++)
      check_combiner(e, op->blocks[i]);
  }
}

static void add_combiner(Elaborator *e, Op *op, const Routine *combiner) {
  Cursor outside = e->at;
  Block *block = e->at.block = ir_add_block(outside.function, op);
  e->at.before = NULL;
  int count = op->args.count;
  Value *operands = NEW_ARRAY(e->arena, Value, 2 * count);
  for (int i = 0; i < 2 * count; i++)
    operands[i] =
        op_value(ir_add_parameter(outside.function, block, scalar_type(arg(op, i % count)->type.element)));
  Value result = call_function(e, combiner, operands, 2 * count);
  bool is_tuple = result.kind == VALUE_TUPLE;
  if ((is_tuple ? result.count : 1) != count)
    ERROR(e, "'%s' must return one value for each tile, so %d, but returns %d", combiner->name, count,
          is_tuple ? result.count : 1);
  for (int i = 0; i < count; i++)
    PUSH(e->arena, block->yields,
         to_type(e, is_tuple ? result.items[i] : result, operands[i].op->type, "the combined value"));
  check_combiner(e, block);
  e->at = outside;
}

static Value combine(Elaborator *e, Opcode code, const Value *args, int arg_count) {
  if (args[0].kind != VALUE_FUNCTION)
    ERROR(e, "'%s' takes the name of a fn first, but was given %s", op_table[code].spelling,
          describe(e, args[0]));
  int count = arg_count - 2;
  Type shape = {0};
  for (int i = 0; i < count; i++)
    shape = common_shape(e, shape, to_tile(e, args[2 + i], code)->type);
  int axis = static_axis(e, args[1], shape.rank);
  Op **tiles = NEW_ARRAY(e->arena, Op *, count);
  for (int i = 0; i < count; i++)
    tiles[i] = ir_broadcast(&e->at, args[2 + i].op, shape);
  Op *op = ir_op(&e->at, code, (Type){0}, count, tiles);
  op->axis = axis;
  add_combiner(e, op, args[0].function);
  Value *results = NEW_ARRAY(e->arena, Value, count);
  for (int i = 0; i < count; i++)
    results[i] = op_value(ir_add_result(
        e->at.function, op, code == OP_SCAN ? tiles[i]->type : without_axis(tiles[i]->type, axis)));
  return count == 1 ? results[0] : (Value){VALUE_TUPLE, count, .items = results};
}

/* The shape of a dot's result. */
static Type product_shape(Elaborator *e, Type a, Type b) {
  if (a.rank < 2 || a.rank > 3 || b.rank < 2 || b.rank > 3)
    ERROR(e, "'dot' needs two tiles of rank 2 or 3, but was given %s and %s", type_name(a).text,
          type_name(b).text);
  if (matrix_columns(a) != matrix_rows(b))
    ERROR(e, "'dot' cannot multiply %s by %s: the inner sizes %d and %d differ", type_name(a).text,
          type_name(b).text, matrix_columns(a), matrix_rows(b));
  if (a.rank == 2 && b.rank == 2)
    return (Type){.rank = 2, .shape = {matrix_rows(a), matrix_columns(b)}};
  int batches = batch_count(a) == 1 ? batch_count(b) : batch_count(a);
  if (batch_count(b) != batches && batch_count(b) != 1)
    ERROR(e, "'dot' cannot multiply %s by %s: the batch sizes %d and %d differ", type_name(a).text,
          type_name(b).text, batch_count(a), batch_count(b));
  if (batches > MAX_BATCH)
    REFUSE(e, KILN_ERROR_LIMIT, "a dot of %d batches is past the limit of %d; loop over the others", batches,
           MAX_BATCH);
  return (Type){.rank = 3, .shape = {batches, matrix_rows(a), matrix_columns(b)}};
}

static Op *dot(Elaborator *e, const Value *args, int count) {
  Type a = type_of(e, args[0]), b = type_of(e, args[1]), type = product_shape(e, a, b);
  common_element(e, args, 2); /* This throws if the operands have no common type. */
  DotTypes types = dot_types(a.element, b.element);
  type.element = types.accumulator;
  Op *operands[] = {to_element(e, args[0], types.operand), NULL, NULL};
  operands[1] = to_element(e, args[1], types.operand);
  operands[2] = to_type(e, count == 3 ? args[2] : literal_value((Literal){KILN_I64, 0}),
                        checked_tile(e, type), "the accumulator");
  return ir_op(&e->at, OP_DOT, type, 3, operands);
}

Value apply_tile_op(Elaborator *e, Opcode code, const Value *args, int count) {
  switch (code) {
  case OP_PID:
  case OP_PROGRAMS: return op_value(grid_value(e, code, args[0]));
  case OP_ARANGE: return op_value(ir_positions(&e->at, (Type){KILN_I64, 1, {static_size(e, args[0])}}, 0));
  case OP_BROADCAST: return op_value(full(e, args[0], args[1]));
  case OP_RESHAPE: return op_value(reshape(e, to_op(e, args[0]), args + 1, count - 1));
  case OP_TRANSPOSE: return op_value(permute(e, to_op(e, args[0]), NULL));
  case OP_PERMUTE:
    if (type_of(e, args[0]).rank != count - 1)
      ERROR(e, "'permute' needs one axis for each of %s, but was given %d", describe(e, args[0]), count - 1);
    return op_value(permute(e, to_op(e, args[0]), args + 1));
  case OP_CONCAT: return op_value(concat(e, args));
  case OP_TAKE: return op_value(take(e, args));
  case OP_REDUCE:
  case OP_SCAN: return combine(e, code, args, count);
  case OP_DOT: return op_value(dot(e, args, count));
  default: return op_value(along_axis(e, code, args));
  }
}

/* Narrows one axis of `slice` to a subscript's elements, and returns where they start. */
static int narrow_axis(Elaborator *e, const Subscript *subscript, Type *slice, int axis) {
  if (subscript->kind == SUBSCRIPT_ALL)
    return 0;
  if (subscript->until)
    ERROR(e, "'until' is for tensors, not tiles");
  int whole = slice->shape[axis];
  int64_t given =
      static_integer(e, node_value(e, subscript->start), "a tile's subscript ('take' has no such rule)");
  int64_t start = given < 0 && subscript->kind == SUBSCRIPT_INDEX ? given + whole : given;
  int size = subscript->kind == SUBSCRIPT_WINDOW ? static_size(e, node_value(e, subscript->size)) : 1;
  if (start < 0 || start > whole - size)
    ERROR(e, "the subscript %" PRId64 " +: %d is out of range for axis %d, of size %d", given, size, axis,
          whole);
  slice->shape[axis] = size;
  return (int)start;
}

static void append_axis(Elaborator *e, Type *type, int size) {
  if (type->rank == KILN_MAX_RANK)
    REFUSE(e, KILN_ERROR_LIMIT, "the tile is past the limit of %d axes", KILN_MAX_RANK);
  type->shape[type->rank++] = size;
}

Value subscript_tile(Elaborator *e, const Node *node) {
  Op *tile = to_op(e, node_value(e, node->args.items[0]));
  if (node->op != OP_LOAD)
    ERROR(e, "only a tensor's elements can be written, and this is %s; use 'where'",
          describe(e, op_value(tile)));
  if (node->args.count > 1)
    ERROR(e, "'else' is for loads from tensors, and this is %s", describe(e, op_value(tile)));
  Type slice = tile->type, result = scalar_type(slice.element);
  int starts[KILN_MAX_RANK] = {0}, axis = 0;
  for (int i = 0; i < node->subscripts.count; i++) {
    const Subscript *subscript = &node->subscripts.items[i];
    move_to(e, subscript->location);
    if (subscript->kind == SUBSCRIPT_NEW_AXIS) {
      append_axis(e, &result, 1);
      continue;
    }
    if (axis == slice.rank)
      ERROR(e, "too many subscripts for %s", describe(e, op_value(tile)));
    starts[axis] = narrow_axis(e, subscript, &slice, axis);
    if (subscript->kind != SUBSCRIPT_INDEX)
      append_axis(e, &result, slice.shape[axis]);
    axis++;
  }
  for (; axis < slice.rank; axis++)
    append_axis(e, &result, slice.shape[axis]);
  if (!same_shape(slice, tile->type)) {
    tile = ir_op(&e->at, OP_SLICE, slice, 1, &tile);
    memcpy(tile->starts, starts, sizeof starts);
  }
  return op_value(ir_reshape(&e->at, tile, result));
}
