/* Subscripted tensors: loads, stores and atomics. */
#include "ir/elaborate/elaborator.h"

static Op *axis_limit(Elaborator *e, int tensor, int axis, const Node *until) {
  Cursor *at = &e->at;
  Op *size = ir_axis_size(at, tensor, axis);
  if (!until)
    return size;
  Op *end = to_index(e, node_value(e, until), "the value after 'until'");
  return ir_binary(at, OP_MINIMUM, ir_binary(at, OP_MAXIMUM, end, ir_index(at, 0)), size);
}

static TensorPlace locate(Elaborator *e, int tensor, const Node *node) {
  const Parameter *parameter = &e->kernel->kernel->parameters.items[tensor];
  int rank = parameter->declared.rank;
  TensorPlace place = {&parameter->declared, {.tensor = tensor, .rank = rank}, {0}, {0}};
  if (node->subscripts.count != rank)
    ERROR(e, "'%s' has rank %d, but was given %d subscript%s", place.parameter->name, rank,
          node->subscripts.count, node->subscripts.count == 1 ? "" : "s");

  Type gather = {0};
  for (int axis = 0; axis < rank; axis++) {
    const Subscript *subscript = &node->subscripts.items[axis];
    move_to(e, subscript->location);
    if (!subscript->start)
      ERROR(e, "':' and 'None' are for tiles; on a tensor, write a window such as 0 +: size");
    Value start = node_value(e, subscript->start);
    place.args[axis] =
        subscript->size ? to_index(e, start, "a window's start") : to_indices(e, start, "a subscript");
    place.args[rank + axis] = axis_limit(e, tensor, axis, subscript->until);
    gather = common_shape(e, gather, place.args[axis]->type);
  }

  place.access.gather_rank = gather.rank;
  place.type = with_element(gather, e->kernel->specialization.tensors[tensor].element);
  for (int axis = 0; axis < rank; axis++) {
    const Subscript *subscript = &node->subscripts.items[axis];
    move_to(e, subscript->location);
    place.access.window_axis[axis] = (int8_t)(subscript->size ? place.type.rank : -1);
    if (place.args[axis]->type.rank)
      place.args[axis] = ir_broadcast(&e->at, place.args[axis], gather);
    if (subscript->size && place.type.rank == KILN_MAX_RANK)
      REFUSE(e, KILN_ERROR_LIMIT, "the tile is past the limit of %d axes", KILN_MAX_RANK);
    if (subscript->size)
      place.type.shape[place.type.rank++] = static_size(e, node_value(e, subscript->size));
  }
  move_to(e, node->location);
  checked_tile(e, place.type);
  return place;
}

Op *access_op(Elaborator *e, Opcode code, TensorPlace *place, Op *const *values, int count) {
  int first = 2 * place->access.rank;
  for (int i = 0; i < count; i++)
    place->args[first + i] = ir_unsplat(values[i]);
  Op *op = ir_op(&e->at, code, place->type, first + count, place->args);
  op->access = place->access;
  return op;
}

/* The type in which the kernel sees the tensor's elements. */
static kiln_type seen_element(Elaborator *e, const TensorPlace *place) {
  return resolve_type(&e->kernel->specialization, place->parameter->type);
}

static Op *positions_in(Elaborator *e, const TensorPlace *place, int axis, Type shape) {
  Cursor *at = &e->at;
  Op *start = place->args[axis];
  if (place->access.window_axis[axis] >= 0)
    return ir_binary(at, OP_ADD, start, ir_positions(at, shape, place->access.window_axis[axis]));
  Type gather = place->type;
  for (int window = place->access.gather_rank; window < gather.rank; window++)
    gather.shape[window] = 1;
  return start->type.rank ? ir_broadcast(at, ir_reshape(at, start, gather), shape) : start;
}

Op *positions_on(Elaborator *e, const TensorPlace *place, int axis) {
  int window = place->access.window_axis[axis];
  Type shape = place->type;
  for (int other = 0; other < shape.rank; other++)
    if (window >= 0 ? other != window : other >= place->access.gather_rank)
      shape.shape[other] = 1;
  return positions_in(e, place, axis, shape);
}

Op *in_bounds_on(Elaborator *e, const TensorPlace *place, unsigned axes) {
  Cursor *at = &e->at;
  Op *inside = ir_constant(at, KILN_BOOL, true);
  for (int axis = 0; axis < place->access.rank; axis++) {
    if (!(axes >> axis & 1))
      continue;
    Op *position = positions_in(e, place, axis, place->type);
    inside = ir_binary(at, OP_AND, inside, ir_binary(at, OP_GE, position, ir_index(at, 0)));
    inside =
        ir_binary(at, OP_AND, inside, ir_binary(at, OP_LT, position, place->args[place->access.rank + axis]));
  }
  return inside;
}

Op *in_bounds(Elaborator *e, const TensorPlace *place) {
  return in_bounds_on(e, place, ~0U);
}

static Op *load(Elaborator *e, TensorPlace *place, Value otherwise) {
  kiln_type stored = place->type.element, seen = seen_element(e, place);
  Op *fill = ir_unsplat(to_type(e, otherwise, with_element(place->type, seen), "the load"));
  bool survives =
      stored == seen || (fill->code == OP_CONSTANT &&
                         bits_cast(stored, bits_cast(seen, fill->bits, stored), seen) == fill->bits);
  /* A LOAD fills what is out of bounds with a scalar of the type in memory. If the `else` value is a tile, or
   * would change in that type, an explicit bounds check selects it instead. */
  bool direct = fill->type.rank == 0 && survives;
  Op *stored_fill = direct ? ir_cast(&e->at, fill, stored) : ir_constant(&e->at, stored, 0);
  Op *loaded = ir_cast(&e->at, access_op(e, OP_LOAD, place, &stored_fill, 1), seen);
  return direct ? loaded : ir_where(&e->at, in_bounds(e, place), loaded, fill);
}

static void check_atomic(Elaborator *e, Opcode code, const TensorPlace *place) {
  const OpInfo *info = &op_table[code];
  kiln_type stored = place->type.element;
  if (place->parameter->role != KILN_INOUT)
    ERROR(e, "'%s' needs an inout tensor, and '%s' is not one", info->spelling, place->parameter->name);
  if (code == OP_ATOMIC_ADD && is_16_bit_float(stored))
    return;
  if (bits_of(stored) < 32 || !(kind_of(stored) & info->kinds))
    ERROR(e, "'%s' takes %s32- and 64-bit %s, but '%s' holds %s", info->spelling,
          code == OP_ATOMIC_ADD ? "16-bit floats, and " : "",
          info->kinds & KIND_FLOAT ? "numbers" : "integers", place->parameter->name, kiln_type_name(stored));
}

Value subscript_tensor(Elaborator *e, const Node *node) {
  TensorPlace place = locate(e, node_value(e, node->args.items[0]).tensor, node);
  const char *name = place.parameter->name;
  if (e->kernel->kernel->parameters.items[place.access.tensor].steps.count)
    return subscript_virtual(e, &place, node);
  if (node->op == OP_LOAD) {
    if (place.parameter->role == KILN_OUT)
      ERROR(e, "'%s' is write-only; declare it 'inout' to read it", name);
    bool has_else = node->args.count > 1;
    return op_value(load(
        e, &place, has_else ? node_value(e, node->args.items[1]) : literal_value((Literal){KILN_BOOL, 0})));
  }
  if (node->op != OP_STORE)
    check_atomic(e, node->op, &place);
  else if (place.parameter->role == KILN_IN)
    ERROR(e, "'%s' is read-only; declare it 'out' or 'inout' to write it", name);
  Op *values[2] = {0};
  for (int i = 1; i < node->args.count; i++)
    values[i - 1] = to_shape(e, to_element(e, node_value(e, node->args.items[i]), place.type.element),
                             place.type, "the subscripted tensor");
  Op *op = access_op(e, node->op, &place, values, node->args.count - 1);
  return node->op == OP_STORE ? (Value){0} : op_value(ir_cast(&e->at, op, seen_element(e, &place)));
}
