/* Ops that read at positions which a tensor holds. */
#include "tensor/ops/quantized.h"
#include "tensor/ops/selection.h"

extern const char indexing_text[];
static OpKernel take_slices = {.text = indexing_text, .name = "take_slices", .is_untimed = true};
static OpKernel take_elements = {.text = indexing_text, .name = "take_elements", .is_untimed = true};

/* Launches a gather from x, which is viewed along the axis. `along` describes the result. */
static kiln_tensor *gather(OpCall *op, OpKernel *kernel, kiln_tensor *x, kiln_tensor *indices,
                           const BoundsCheck *check, const Strided *shape, Along along) {
  kiln_tensor *y = op_empty(op, shape->shape, shape->rank, x->type);
  launch_lookup(op,
                (OpLaunch){kernel, x->type, TENSORS(x, indices, view_along(y, along)),
                           .inlined = 1 << 1 | (size_of(y) <= size_of(x))},
                along, check);
  return y;
}

static kiln_tensor *gather_slices(OpCall *op, kiln_tensor *x, kiln_tensor *indices, int axis,
                                  const BoundsCheck *check) {
  Strided shape;
  if (!slices_shape(op, &x->layout, &indices->layout, axis, &shape))
    return NULL;
  Along whole = along_axis(&x->layout, axis), along = {whole.outer, size_of(indices), whole.inner};
  return gather(op, &take_slices, view_along(x, whole), kiln_reshape(indices, &along.size, 1), check, &shape,
                along);
}

/* A result of that shape that is still quantized. NULL if x is not, or if that would cut through groups. A
 * zero point is gathered even if it is the same everywhere, so that an index out of range gives 0. */
static kiln_tensor *gather_quantized(OpCall *op, kiln_tensor *x, kiln_tensor *indices, int axis,
                                     const BoundsCheck *check, const Strided *shape) {
  Parts parts;
  if (!size_of(indices) || !quantized_parts(op, x, &parts) || parts.axis == axis)
    return NULL;
  if (parts.axis >= 0 && parts.axis < axis)
    axis += SPLIT_AXES - 1;
  unsigned all_but_halves = parts.axis >= 0 ? ~(4U << parts.axis) : ~0U;
  for (int i = 0; i < stored_part_count(parts.format) && op_ok(op); i++) {
    kiln_tensor *part = without_repeats(op, parts.items[i], i == CODES ? all_but_halves : 1U << axis);
    parts.items[i] = i == SCALE && !varies_along(part, axis)
                         ? without_repeats(op, part, 0)
                         : gather_slices(op, part, kiln_reshape(indices, KILN_SHAPE(-1)), axis, check);
  }
  return op_ok(op) ? quantized_pack(op, &parts, shape->shape, shape->rank, x->type) : NULL;
}

static kiln_tensor *take(OpCall *op, kiln_tensor *x, kiln_tensor *indices, int axis, bool wraps) {
  Strided shape;
  if (!op_axis(op, &axis, x->layout.rank))
    return NULL;
  indices = index_operand(op, indices);
  if (!op_ok(op) || !slices_shape(op, &x->layout, &indices->layout, axis, &shape))
    return NULL;
  BoundsCheck check = check_range(op, indices, x->layout.shape[axis], wraps, &shape);
  kiln_tensor *quantized = gather_quantized(op, x, indices, axis, &check, &shape);
  return quantized ? quantized : gather_slices(op, x, indices, axis, &check);
}

kiln_tensor *kiln_take(kiln_tensor *x, kiln_tensor *indices, int axis) {
  OpCall op;
  return op_end(
      &op, op_begin(&op, "take", TENSORS(x, indices), NO_TENSORS) ? take(&op, x, indices, axis, true) : NULL);
}

kiln_tensor *kiln_embedding(kiln_tensor *weight, kiln_tensor *indices) {
  OpCall op;
  if (!op_begin(&op, "embedding", TENSORS(weight, indices), NO_TENSORS))
    return op_end(&op, NULL);
  if (weight->layout.rank != 2)
    return op_end(&op, op_fail(&op, "weight must have rank 2"));
  return op_end(&op, take(&op, weight, indices, 0, false));
}

kiln_tensor *kiln_take_along_axis(kiln_tensor *x, kiln_tensor *indices, int axis) {
  OpCall op;
  Strided shape;
  if (!op_begin(&op, "take_along_axis", TENSORS(x, indices), NO_TENSORS) ||
      !op_axis(&op, &axis, x->layout.rank) || !op_kind(&op, indices, KIND_INTEGER, "indices") ||
      !elements_shape(&op, &x->layout, &indices->layout, axis, true, &shape))
    return op_end(&op, NULL);
  indices = broadcast_like(indices, &shape);
  Strided source = resized(shape, axis, x->layout.shape[axis]);
  BoundsCheck check = check_range(&op, indices, source.shape[axis], true, &shape);
  Along along = along_axis(&shape, axis);
  x = view_along(broadcast_like(x, &source), along_axis(&source, axis));
  return op_end(&op, gather(&op, &take_elements, x, view_along(indices, along), &check, &shape, along));
}

static kiln_tensor *gather_selection(OpCall *op, kiln_tensor *x, const Selection *selection) {
  Strided shape = layout_permute(&selection->shape, selection->axes);
  x = view_along(op_view(op, x, &selection->whole), along_axis(&selection->whole, 1));
  kiln_tensor *y =
      gather(op, &take_slices, x, selection->positions, &selection->check, &shape, selection->along);
  int back[KILN_MAX_RANK];
  for (int i = 0; i < shape.rank; i++)
    back[selection->axes[i]] = i;
  return kiln_permute_dims(y, back, shape.rank);
}

kiln_tensor *kiln_index(kiln_tensor *x, kiln_tensor *const *indices, size_t count) {
  OpCall op;
  Tensors list = {indices, indices ? count : 0};
  if (!op_begin(&op, "index", TENSORS(x), list) || !check_index_list(&op, &x->layout, list))
    return op_end(&op, NULL);
  int axis = 0;
  kiln_tensor *only = only_index(list, &axis);
  if (only && is_integer(only->type) && packed_scheme(x))
    return op_end(&op, take(&op, x, only, axis, true));
  Selection selection;
  return op_end(&op, select_by_indices(&op, &x->layout, list, false, &selection)
                         ? gather_selection(&op, x, &selection)
                         : NULL);
}
