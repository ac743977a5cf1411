/* Ops that write at positions which a tensor holds. Each writes into a copy of x, which takes over x's memory
 * if it can, so that only those positions are touched. */
#include "tensor/ops/selection.h"
#include "tensor/ops/sort.h"
#include "tensor/ops/strided.h"

extern const char scatter_text[];
static OpKernel put_slices = {.text = scatter_text, .name = "put_slices", .is_untimed = true};
static OpKernel scatter_elements = {.text = scatter_text, .name = "scatter_elements", .is_untimed = true};
static OpKernel combine_runs = {.text = scatter_text, .name = "combine_runs", .is_untimed = true};
static OpKernel combine_runs_in_lanes = {
    .text = scatter_text, .name = "combine_runs_in_lanes", .is_untimed = true};
static OpKernel flat_position = {.text = scatter_text, .name = "flat_position"};
static OpKernel bounded_position = {.text = scatter_text, .name = "bounded_position"};
static OpKernel float_mean = {.text = scatter_text, .name = "float_mean"};
static OpKernel signed_mean = {.text = scatter_text, .name = "signed_mean"};
static OpKernel unsigned_mean = {.text = scatter_text, .name = "unsigned_mean"};

enum {
  LEAST_SLICE = 16, /* For shorter slices, sorting the indices costs more than atomics do. */
  SPARSE = 256,     /* Sorting one index costs less than widening this many elements does. */
  SLICE_TILE = 256,
};

/* How a value meets the element that is there. scatter.kiln goes by these numbers. */
typedef enum Combiner { OVERWRITE, ADD, MULTIPLY, MINIMUM, MAXIMUM } Combiner;

typedef struct Scatter {
  Along whole;          /* How x is seen */
  kiln_tensor *values;  /* [outer, count, inner] */
  kiln_tensor *indices; /* Of the same shape; or a list of `count`, for whole slices */
  BoundsCheck check;
} Scatter;

/* Algorithms */

/* Combines whole slices, in the order of their indices' places in the list. Slices of one element must lie
 * in one row. */
static kiln_tensor *combine_in_order(OpCall *op, kiln_tensor *x, const Scatter *scatter, Combiner combiner) {
  int64_t size = scatter->whole.size, count = size_of(scatter->indices);
  kiln_type narrowest = size <= UINT8_MAX ? KILN_U8 : size <= UINT16_MAX ? KILN_U16 : position_type(size + 1);
  kiln_tensor *positions = op_pointwise(op, &bounded_position, narrowest,
                                        TENSORS(op_checked_copy(op, scatter->indices, &scatter->check),
                                                kiln_scalar_int(scatter->check.wrap), kiln_scalar_int(size)));
  Sorted sorted =
      sort_along(op, positions, 0, (SortRequest){count, true, .order_type = position_type(count)});
  kiln_tensor *y = op_copy(op, x);
  bool are_elements = scatter->whole.inner == 1, takes_lanes = are_elements && !op->device->has_fast_scalars;
  OpDefine tile =
      takes_lanes ? (OpDefine){"B", op->device->lanes} : (OpDefine){"BI", are_elements ? 1 : SLICE_TILE};
  op_launch(op,
            &(OpLaunch){takes_lanes ? &combine_runs_in_lanes : &combine_runs, x->type,
                        TENSORS(scatter->values, sorted.values, sorted.order, view_along(y, scatter->whole)),
                        .inlined = 1 << 0, .defines = DEFINES(tile, {"COMBINER", combiner})});
  return y;
}

/* The same scatter, into x as one row of slices of one element. */
static Scatter flattened(OpCall *op, const Scatter *scatter) {
  Along whole = scatter->whole;
  int64_t count = size_of(scatter->values);
  kiln_tensor *lines = op_iota(op, KILN_SHAPE(whole.outer, 1, whole.inner));
  kiln_tensor *positions = op_pointwise(op, &flat_position, KILN_I64,
                                        TENSORS(op_checked_copy(op, scatter->indices, &scatter->check),
                                                kiln_scalar_int(scatter->check.wrap), lines,
                                                kiln_scalar_int(whole.size), kiln_scalar_int(whole.inner)));
  return (Scatter){{1, whole.outer * whole.size * whole.inner, 1},
                   view_along(scatter->values, (Along){1, count, 1}),
                   .indices = kiln_reshape(positions, &count, 1)};
}

/* Atomics take only 32 or 64 bits. That also keeps sums from rounding at each step. */
static kiln_type atomic_type(kiln_type type) {
  return bits_of(type) >= 32 ? type : is_float(type) ? KILN_F32 : KILN_I32;
}

/* Takes an index for each element. No atomic multiplies, so that sorts; as do values too few to be worth
 * widening x. */
static kiln_tensor *combine_elements(OpCall *op, kiln_tensor *x, const Scatter *scatter, Combiner combiner) {
  kiln_type type = combiner == OVERWRITE ? x->type : atomic_type(x->type);
  if (combiner == MULTIPLY || (type != x->type && size_of(scatter->values) < size_of(x) / SPARSE)) {
    Scatter flat = flattened(op, scatter);
    return combine_in_order(op, x, &flat, combiner);
  }
  kiln_tensor *y = op_copy(op, op_cast(op, x, type));
  launch_lookup(
      op,
      (OpLaunch){&scatter_elements, type,
                 TENSORS(op_cast(op, scatter->values, type), scatter->indices, view_along(y, scatter->whole)),
                 .inlined = 1 << 0 | 1 << 1, .defines = DEFINES({"COMBINER", combiner})},
      along_axis(&scatter->values->layout, 1), &scatter->check);
  return kiln_astype(y, x->type);
}

/* Takes a list of indices. */
static kiln_tensor *add_slices(OpCall *op, kiln_tensor *x, Scatter scatter) {
  if (scatter.whole.inner >= LEAST_SLICE)
    return combine_in_order(op, x, &scatter, ADD);
  scatter.indices = broadcast_like(kiln_expand_dims(scatter.indices, 1), &scatter.values->layout);
  return combine_elements(op, x, &scatter, ADD);
}

static kiln_tensor *broadcast_values(OpCall *op, kiln_tensor *values, kiln_type type, const Strided *shape) {
  return broadcast_like(op_stored_value(op, values, type), shape);
}

/* An index for each element */

static bool scatter_along_axis(OpCall *op, const kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values,
                               int axis, Scatter *scatter) {
  Strided shape;
  if (!op_axis(op, &axis, x->layout.rank) || !op_kind(op, indices, KIND_INTEGER, "indices") ||
      !elements_shape(op, &x->layout, &indices->layout, axis, false, &shape))
    return false;
  Along along = along_axis(&shape, axis);
  scatter->whole = along_axis(&x->layout, axis);
  scatter->values = view_along(broadcast_values(op, values, x->type, &shape), along);
  indices = broadcast_like(indices, &shape);
  scatter->check = check_range(op, indices, scatter->whole.size, true, &shape);
  scatter->indices = view_along(indices, along);
  return op_ok(op);
}

kiln_tensor *kiln_scatter(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis) {
  OpCall op;
  Scatter scatter;
  if (!op_begin(&op, "scatter", TENSORS(x, indices, values), NO_TENSORS) ||
      !scatter_along_axis(&op, x, indices, values, axis, &scatter))
    return op_end(&op, NULL);
  return op_end(&op, combine_elements(&op, x, &scatter, OVERWRITE));
}

kiln_tensor *kiln_scatter_add(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis) {
  OpCall op;
  Scatter scatter;
  if (!op_begin(&op, "scatter_add", TENSORS(x, indices, values), NO_TENSORS) ||
      !op_kind(&op, x, KIND_NUMBER, "x") || !scatter_along_axis(&op, x, indices, values, axis, &scatter))
    return op_end(&op, NULL);
  return op_end(&op, combine_elements(&op, x, &scatter, ADD));
}

static Scatter with_constant(OpCall *op, Scatter scatter, double value, kiln_type type) {
  kiln_tensor *constant = op_constant(op, (kiln_number){KILN_F64, .f = value}, type);
  scatter.values = broadcast_like(constant, &scatter.values->layout);
  return scatter;
}

/* x, with the combiner's identity wherever a value will land. For the least or the greatest, any one of the
 * values serves as well, in any type. */
static kiln_tensor *without_self(OpCall *op, kiln_tensor *x, const Scatter *scatter, Combiner combiner) {
  Scatter first = combiner == ADD        ? with_constant(op, *scatter, 0, x->type)
                  : combiner == MULTIPLY ? with_constant(op, *scatter, 1, x->type)
                                         : *scatter;
  return combine_elements(op, x, &first, OVERWRITE);
}

static kiln_tensor *scatter_mean(OpCall *op, kiln_tensor *x, Scatter scatter, bool include_self) {
  kiln_type type = atomic_type(x->type), count_type = position_type(scatter.values->layout.shape[1] + 2);
  scatter.values = op_cast(op, scatter.values, type);
  kiln_tensor *sums = combine_elements(op, op_cast(op, x, type), &scatter, ADD);
  Scatter ones = with_constant(op, scatter, 1, count_type);
  kiln_tensor *counts = broadcast_values(op, kiln_scalar_int(include_self), count_type, &x->layout);
  counts = combine_elements(op, counts, &ones, ADD);
  OpKernel *mean = is_float(type) ? &float_mean : is_signed(type) ? &signed_mean : &unsigned_mean;
  return op_pointwise(op, mean, x->type, TENSORS(sums, counts));
}

kiln_tensor *kiln_scatter_reduce(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis,
                                 kiln_scatter_reduction reduction, bool include_self) {
  static const Combiner combiners[] = {[KILN_SCATTER_SUM] = ADD,
                                       [KILN_SCATTER_PROD] = MULTIPLY,
                                       [KILN_SCATTER_MEAN] = ADD,
                                       [KILN_SCATTER_MIN] = MINIMUM,
                                       [KILN_SCATTER_MAX] = MAXIMUM};
  OpCall op;
  Scatter scatter;
  if (!op_begin(&op, "scatter_reduce", TENSORS(x, indices, values), NO_TENSORS))
    return op_end(&op, NULL);
  if ((unsigned)reduction >= COUNT_OF(combiners))
    return op_end(&op, op_fail(&op, "%d is no kiln_scatter_reduction", (int)reduction));
  if ((reduction == KILN_SCATTER_MEAN && !op_kind(&op, x, KIND_NUMBER, "for a mean, x")) ||
      !scatter_along_axis(&op, x, indices, values, axis, &scatter))
    return op_end(&op, NULL);
  if (!include_self)
    x = without_self(&op, x, &scatter, combiners[reduction]);
  return op_end(&op, reduction == KILN_SCATTER_MEAN
                         ? scatter_mean(&op, x, scatter, include_self)
                         : combine_elements(&op, x, &scatter, combiners[reduction]));
}

/* An index for each slice */

static kiln_tensor *index_add(OpCall *op, kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis,
                              bool wraps) {
  Strided shape;
  if (!op_kind(op, x, KIND_NUMBER, "x") || !op_axis(op, &axis, x->layout.rank))
    return NULL;
  indices = index_operand(op, indices);
  if (!op_ok(op) || !slices_shape(op, &x->layout, &indices->layout, axis, &shape))
    return NULL;
  Along whole = along_axis(&x->layout, axis), along = {whole.outer, size_of(indices), whole.inner};
  values = view_along(broadcast_values(op, values, x->type, &shape), along);
  BoundsCheck check = check_range(op, indices, whole.size, wraps, &shape);
  return add_slices(op, x, (Scatter){whole, values, kiln_reshape(indices, &along.size, 1), check});
}

kiln_tensor *kiln_index_add(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis) {
  OpCall op;
  if (!op_begin(&op, "index_add", TENSORS(x, indices, values), NO_TENSORS))
    return op_end(&op, NULL);
  return op_end(&op, index_add(&op, x, indices, values, axis, true));
}

kiln_tensor *kiln_embedding_backward(kiln_tensor *grad, kiln_tensor *indices, int64_t row_count) {
  OpCall op;
  if (!op_begin(&op, "embedding_backward", TENSORS(grad, indices), NO_TENSORS) ||
      !op_kind(&op, grad, KIND_NUMBER, "grad"))
    return op_end(&op, NULL);
  Strided leading = grad->layout;
  leading.rank--;
  if (!layout_same_shape(&leading, &indices->layout))
    return op_end(&op, op_fail(&op, "grad must have the axes of indices, and then one more"));
  kiln_tensor *zeros =
      kiln_zeros(op.backend, KILN_SHAPE(row_count, grad->layout.shape[leading.rank]), grad->type);
  return op_end(&op, index_add(&op, zeros, indices, grad, 0, false));
}

/* Indices for several axes */

static kiln_tensor *selected_values(OpCall *op, kiln_tensor *values, kiln_type type,
                                    const Selection *selection) {
  values = broadcast_values(op, values, type, &selection->shape);
  return view_along(kiln_permute_dims(values, selection->axes, selection->shape.rank), selection->along);
}

/* `layout` is a view of x's elements as they are numbered in row-major order. */
static kiln_tensor *put_through(OpCall *op, kiln_tensor *x, const Strided *layout, Tensors indices,
                                kiln_tensor *values) {
  Selection selection;
  if (!select_by_indices(op, layout, indices, true, &selection))
    return NULL;
  values = selected_values(op, values, x->type, &selection);
  kiln_tensor *y = op_copy(op, x);
  kiln_tensor *whole = view_along(op_view(op, y, &selection.whole), along_axis(&selection.whole, 1));
  launch_lookup(op,
                (OpLaunch){&put_slices, x->type, TENSORS(values, selection.positions, whole),
                           .inlined = 1 << 0 | 1 << 1},
                selection.along, &selection.check);
  return y;
}

static kiln_tensor *index_accumulate(OpCall *op, kiln_tensor *x, const Strided *dense, Tensors indices,
                                     kiln_tensor *values) {
  Selection selection;
  if (!select_by_indices(op, dense, indices, true, &selection))
    return NULL;
  return add_slices(op, x,
                    (Scatter){along_axis(&selection.whole, 1),
                              selected_values(op, values, x->type, &selection), selection.positions,
                              selection.check});
}

/* If there is one mask, and each slice that it selects gets the same values, nobody need count them, so the
 * host does not wait. Returns NULL otherwise. */
static kiln_tensor *put_by_mask(OpCall *op, kiln_tensor *x, Tensors indices, kiln_tensor *values) {
  int axis = 0;
  kiln_tensor *mask = only_index(indices, &axis);
  if (!mask || mask->type != KILN_BOOL)
    return NULL;
  int later = x->layout.rank - axis - mask->layout.rank;
  if (values->layout.rank == later + 1 && values->layout.shape[0] == 1)
    values = kiln_squeeze(values, KILN_AXES(0));
  if (values->layout.rank > later)
    return NULL;
  for (int i = 0; i < later; i++)
    mask = kiln_expand_dims(mask, -1);
  return kiln_where(mask, broadcast_values(op, values, x->type, &x->layout), x);
}

kiln_tensor *kiln_index_put(kiln_tensor *x, kiln_tensor *const *indices, size_t count, kiln_tensor *values,
                            bool accumulate) {
  OpCall op;
  Tensors list = {indices, indices ? count : 0};
  if (!op_begin(&op, "index_put", TENSORS(x, values), list) || !check_index_list(&op, &x->layout, list))
    return op_end(&op, NULL);
  Strided dense = layout_dense(x->layout.shape, x->layout.rank);
  if (accumulate)
    return op_end(&op, index_accumulate(&op, x, &dense, list, values));
  kiln_tensor *masked = put_by_mask(&op, x, list, values);
  return op_end(&op, masked ? masked : put_through(&op, x, &dense, list, values));
}

kiln_tensor *kiln_as_strided_index_put(kiln_tensor *x, const int64_t *shape, int rank, const int64_t *strides,
                                       int64_t offset, kiln_tensor *const *indices, size_t count,
                                       kiln_tensor *values) {
  OpCall op;
  Strided layout;
  Tensors list = {indices, indices ? count : 0};
  if (!op_begin(&op, "index_put", TENSORS(x, values), list) ||
      !check_written_layout(&op, x, shape, rank, strides, offset, &layout) ||
      !check_index_list(&op, &layout, list))
    return op_end(&op, NULL);
  return op_end(&op, put_through(&op, x, &layout, list, values));
}
