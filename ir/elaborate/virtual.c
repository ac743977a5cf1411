/* Loads and stores of virtual tensors; see VirtualStep in ir/source/source.h. A step's value is a scalar, or
 * a tile of the access's rank with size 1 where it does not vary, so work on a broadcast operand is done
 * once. */
#include "ir/elaborate/elaborator.h"

/* The subscripts that the steps of a part see. On an axis that has been cut, the limit is NULL unless the
 * access has an `until`. */
typedef struct Part {
  TensorPlace place;
  unsigned cut_axes;
} Part;

static Op *clamp_index(Elaborator *e, Op *index, Op *end) {
  return ir_binary(&e->at, OP_MINIMUM, ir_binary(&e->at, OP_MAXIMUM, index, ir_index(&e->at, 0)), end);
}

static Part enter_part(Elaborator *e, Part part, const VirtualStep *step, Op *const *values) {
  const Access *access = &part.place.access;
  int axis = __builtin_ctz(step->axes);
  Op **subscript = &part.place.args[axis], **limit = &part.place.args[access->rank + axis];
  int dimension = e->kernel->kernel->parameters.items[access->tensor].dimension[axis];
  if (*limit && (*limit)->code == OP_DIMENSION && (*limit)->index == dimension)
    *limit = NULL;
  part.cut_axes |= step->axes;
  if (step->operand_count) {
    Op *start = values[step->operands[0]], *granule = ir_index(&e->at, step->granule);
    if (start->code == OP_SCALAR) /* This changes nothing, but gives the range analysis its bounds. */
      start = clamp_index(
          e, start, ir_binary(&e->at, OP_TRUNC_DIV, ir_axis_size(&e->at, access->tensor, axis), granule));
    start = ir_binary(&e->at, OP_MUL, start, granule);
    *subscript = ir_binary(&e->at, OP_SUB, *subscript, start);
    *limit = *limit ? ir_binary(&e->at, OP_SUB, *limit, start) : NULL;
  }
  return part;
}

static Op *limit_in_part(Elaborator *e, Op *until, int tensor, int axis) {
  Op *size = ir_axis_size(&e->at, tensor, axis);
  return until ? clamp_index(e, until, size) : size;
}

/* Applies the subscripts of the part to the step's own tensor, which may have only some of the axes. `padded`
 * gets the shape of that access, with size 1 on each axis that the tensor lacks. */
static TensorPlace narrow_place(Elaborator *e, const Part *part, const VirtualStep *step, Type *padded) {
  const TensorPlace *whole = &part->place;
  const kiln_parameter *parameter = &e->kernel->kernel->parameters.items[step->parameter].declared;
  TensorPlace place = {
      parameter, {.tensor = step->parameter, .rank = parameter->rank}, scalar_type(step->type), {0}};
  *padded = with_element(whole->type, step->type);
  for (int axis = 0; axis < whole->access.rank; axis++)
    if (step->axes >> axis & 1 && whole->args[axis]->type.rank)
      place.access.gather_rank = whole->access.gather_rank;
  for (int axis = 0; axis < whole->access.gather_rank; axis++)
    if (place.access.gather_rank)
      place.type.shape[place.type.rank++] = whole->type.shape[axis];
    else
      padded->shape[axis] = 1;

  for (int axis = 0, kept = 0; axis < whole->access.rank; axis++) {
    int window = whole->access.window_axis[axis];
    if (!(step->axes >> axis & 1)) {
      if (window >= 0)
        padded->shape[window] = 1;
      continue;
    }
    place.args[kept] = whole->args[axis];
    Op *limit = whole->args[whole->access.rank + axis];
    place.args[parameter->rank + kept] =
        part->cut_axes >> axis & 1 ? limit_in_part(e, limit, step->parameter, kept) : limit;
    place.access.window_axis[kept++] = (int8_t)(window < 0 ? -1 : place.type.rank);
    if (window >= 0)
      place.type.shape[place.type.rank++] = whole->type.shape[window];
  }
  return place;
}

static Op *load_step(Elaborator *e, const Part *part, const VirtualStep *step) {
  Type padded;
  TensorPlace place = narrow_place(e, part, step, &padded);
  Op *loaded = access_op(e, OP_LOAD, &place, (Op *[]){ir_constant(&e->at, step->type, 0)}, 1);
  return loaded->type.rank ? ir_reshape(&e->at, loaded, padded) : loaded;
}

static Op *store_step(Elaborator *e, const Part *part, const VirtualStep *step, Op *value) {
  Type padded;
  TensorPlace place = narrow_place(e, part, step, &padded);
  value = ir_reshape(&e->at, ir_broadcast(&e->at, value, padded), place.type);
  return access_op(e, OP_STORE, &place, &value, 1);
}

static Op *scalar_parameter(Elaborator *e, int parameter, kiln_type type) {
  Op *op = ir_op(&e->at, OP_SCALAR, scalar_type(type), 0, NULL);
  op->index = parameter;
  return op;
}

static Op *add_broadcasting(Elaborator *e, Op *a, Op *b) {
  Type shape = common_shape(e, a->type, b->type);
  return ir_binary(&e->at, OP_ADD, ir_unsplat(ir_broadcast(&e->at, a, shape)),
                   ir_broadcast(&e->at, b, shape));
}

static Op *select_step(Elaborator *e, Op *condition, Op *a, Op *b) {
  Type shape = common_shape(e, condition->type, common_shape(e, a->type, b->type));
  Op *args[] = {condition, a, b};
  for (int i = 0; i < 3; i++)
    args[i] = ir_unsplat(ir_broadcast(&e->at, args[i], shape));
  return ir_where(&e->at, args[0], args[1], args[2]);
}

static Op *position_step(Elaborator *e, const TensorPlace *place, const VirtualStep *step) {
  int parameter = step->parameter;
  Op *sum = scalar_parameter(e, parameter, KILN_I64);
  for (int axis = 0; axis < place->access.rank; axis++) {
    if (!(step->axes >> axis & 1))
      continue;
    Op *stride = scalar_parameter(e, ++parameter, KILN_I64);
    sum = add_broadcasting(e, sum, ir_binary(&e->at, OP_MUL, positions_on(e, place, axis), stride));
  }
  return sum;
}

static Op *call_step(Elaborator *e, const VirtualStep *step, Op *const *values) {
  Op *args[MAX_STEP_OPERANDS];
  for (int i = 0; i < step->operand_count; i++) {
    Op *value = values[step->operands[i]];
    args[i] = ir_cast(&e->at, value, compute_type(value->type.element));
  }
  return ir_cast(&e->at, inline_function(&e->at, step->function, step->operand_count, args), step->type);
}

static Op *run_step(Elaborator *e, const Part *part, const VirtualStep *step, Op *const *values, Op *stored) {
  const TensorPlace *place = &part->place;
  const uint8_t *operands = step->operands;
  switch (step->kind) {
  case STEP_LOAD: return load_step(e, part, step);
  case STEP_STORE: return store_step(e, part, step, values[operands[0]]);
  case STEP_SCALAR: return scalar_parameter(e, step->parameter, step->type);
  case STEP_POSITION: return position_step(e, place, step);
  case STEP_INSIDE:
    return ir_broadcast(&e->at, in_bounds_on(e, place, step->axes), with_element(place->type, KILN_BOOL));
  case STEP_STORED: return stored;
  case STEP_CALL: return call_step(e, step, values);
  case STEP_PART:
    return ir_binary(&e->at, OP_GE, positions_on(e, place, __builtin_ctz(step->axes)), ir_index(&e->at, 0));
  case STEP_SELECT: return select_step(e, values[operands[0]], values[operands[1]], values[operands[2]]);
  default: return ir_cast(&e->at, values[operands[0]], step->type);
  }
}

/* Whether the steps give 0 out of bounds by themselves. */
static bool keeps_zeros(const Parameter *parameter) {
  for (int i = 0; i < parameter->steps.count; i++) {
    const VirtualStep *step = &parameter->steps.items[i];
    if (step->kind != STEP_CAST &&
        (step->kind != STEP_LOAD || step->axes + 1U != 1U << parameter->declared.rank))
      return false;
  }
  return true;
}

Value subscript_virtual(Elaborator *e, const TensorPlace *place, const Node *node) {
  const Parameter *parameter = &e->kernel->kernel->parameters.items[place->access.tensor];
  Value given =
      node->args.count > 1 ? node_value(e, node->args.items[1]) : literal_value((Literal){KILN_BOOL, 0});
  Op *stored = NULL;
  if (node->op == OP_STORE)
    stored = to_shape(e, to_element(e, given, place->type.element), place->type, "the subscripted tensor");
  Op **values = NEW_ARRAY(e->arena, Op *, parameter->steps.count);
  const Part **parts = NEW_ARRAY(e->arena, const Part *, parameter->steps.count + 1);
  Part whole = {*place, 0};
  parts[0] = &whole;
  for (int i = 0; i < parameter->steps.count; i++) {
    const VirtualStep *step = &parameter->steps.items[i];
    const Part *part = parts[step->part];
    if (step->kind == STEP_PART) {
      Part inner = enter_part(e, *part, step, values);
      part = parts[i + 1] = arena_copy(e->arena, &inner, 1, sizeof inner);
    }
    values[i] = run_step(e, part, step, values, stored);
  }
  if (stored)
    return (Value){0};

  Op *loaded = ir_broadcast(&e->at, values[parameter->steps.count - 1], place->type);
  Op *otherwise = ir_unsplat(to_type(e, given, place->type, "the load"));
  if (keeps_zeros(parameter) && ir_is_zero(otherwise))
    return op_value(loaded);
  return op_value(ir_where(&e->at, in_bounds(e, place), loaded, otherwise));
}
