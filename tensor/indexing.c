/* Gathers, scatters and nonzero. */
#include "tensor/along.h"
#include "tensor/quantized.h"
#include "tensor/sort.h"

#include "base/bits.h"

extern const char indexing_text[];
static OpKernel position = {.text = indexing_text, .name = "position"};
static OpKernel flat_position = {.text = indexing_text, .name = "flat_position"};
static OpKernel take_slices = {.text = indexing_text, .name = "take_slices", .is_untimed = true};
static OpKernel take_elements = {.text = indexing_text, .name = "take_elements", .is_untimed = true};
static OpKernel add_elements = {.text = indexing_text, .name = "add_elements", .is_untimed = true};
static OpKernel add_slices = {.text = indexing_text, .name = "add_slices", .is_untimed = true};
static OpKernel count_true = {.text = indexing_text, .name = "count_true", .is_untimed = true};
static OpKernel list_true = {.text = indexing_text, .name = "list_true", .is_untimed = true};
static OpKernel coordinate = {.text = indexing_text, .name = "coordinate"};

enum {
  LEAST_SLICE = 16,  /* for shorter slices, sorting the indices costs more than atomics do */
  SPARSE = 256,      /* sorting an index costs less than widening so many elements does */
  MASK_BLOCK = 1024, /* elements that one program of nonzero takes */
};

/* Makes `axis` count from the front, and a scalar index a tensor. */
static bool check_indices(OpCall *op, const kiln_tensor *x, kiln_tensor **indices, int *axis) {
  if (!op_axis(op, axis, x->layout.rank) || !op_kind(op, *indices, KIND_INTEGER, "indices"))
    return false;
  if (is_scalar(*indices))
    *indices = op_cast(op, *indices, KILN_I64);
  return op_ok(op);
}

static kiln_tensor *broadcast_like(kiln_tensor *x, const Strided *shape) {
  return kiln_broadcast_to(x, shape->shape, shape->rank);
}

/* The shape that kiln_take gives. */
static bool slices_shape(OpCall *op, const Strided *x, const Strided *indices, int axis, Strided *result) {
  *result = (Strided){.rank = x->rank - 1 + indices->rank};
  for (int i = 0; i < result->rank && i < KILN_MAX_RANK; i++)
    result->shape[i] = i < axis                   ? x->shape[i]
                       : i < axis + indices->rank ? indices->shape[i - axis]
                                                  : x->shape[i + 1 - indices->rank];
  return op_shape(op, result->shape, result->rank);
}

/* The shape that kiln_take_along_axis gives. Unless `x_broadcasts`, only the indices do. */
static bool elements_shape(OpCall *op, const Strided *x, const Strided *indices, int axis, bool x_broadcasts,
                           Strided *result) {
  if (x->rank != indices->rank) {
    op_fail(op, "indices must have x's rank, %d", x->rank);
    return false;
  }
  *result = *x;
  for (int i = 0; i < x->rank; i++) {
    if (i == axis || (x_broadcasts && x->shape[i] == 1))
      result->shape[i] = indices->shape[i];
    else if (indices->shape[i] != 1 && indices->shape[i] != x->shape[i])
      op_fail(op, "indices must match x on axis %d, or have size 1 there", i);
  }
  return op_ok(op) && op_shape(op, result->shape, result->rank);
}

/* `along` describes the result. */
static kiln_tensor *gather(OpCall *op, OpKernel *kernel, kiln_tensor *x, int axis, kiln_tensor *indices,
                           const Strided *shape, Along along) {
  kiln_tensor *y = op_empty(op, shape->shape, shape->rank, x->type);
  AlongTile tile = tile_along(along);
  op_launch(op,
            &(OpLaunch){kernel, x->type,
                        TENSORS(view_along(x, along_axis(&x->layout, axis)), indices, view_along(y, along)),
                        .inlined = 1 << 1 | (size_of(y) <= size_of(x)),
                        .defines = DEFINES(tile.outer, tile.size, tile.inner)});
  return y;
}

kiln_tensor *kiln_take(kiln_tensor *x, kiln_tensor *indices, int axis) {
  OpCall op;
  Strided shape;
  if (!op_begin(&op, "take", TENSORS(x, indices), NO_TENSORS) || !check_indices(&op, x, &indices, &axis) ||
      !slices_shape(&op, &x->layout, &indices->layout, axis, &shape))
    return op_end(&op, NULL);
  kiln_tensor *quantized = quantized_take(&op, x, indices, axis, &shape);
  if (quantized)
    return op_end(&op, quantized);
  Along along = along_axis(&x->layout, axis);
  along.size = size_of(indices);
  return op_end(&op,
                gather(&op, &take_slices, x, axis, kiln_reshape(indices, &along.size, 1), &shape, along));
}

kiln_tensor *kiln_take_along_axis(kiln_tensor *x, kiln_tensor *indices, int axis) {
  OpCall op;
  Strided shape;
  if (!op_begin(&op, "take_along_axis", TENSORS(x, indices), NO_TENSORS) ||
      !check_indices(&op, x, &indices, &axis) ||
      !elements_shape(&op, &x->layout, &indices->layout, axis, true, &shape))
    return op_end(&op, NULL);
  Along along = along_axis(&shape, axis);
  Strided source = resized(shape, axis, x->layout.shape[axis]);
  return op_end(&op, gather(&op, &take_elements, broadcast_like(x, &source), axis,
                            view_along(broadcast_like(indices, &shape), along), &shape, along));
}

/* Adds the slices of `values` to those of x, which it sees as `whole`, at a list of i64 positions. */
static kiln_tensor *add_in_order(OpCall *op, kiln_tensor *x, Along whole, kiln_tensor *positions,
                                 kiln_tensor *values) {
  kiln_tensor *order = sort_order(op, positions, 0, size_of(positions), false), *y = op_copy(op, x);
  op_launch(op, &(OpLaunch){&add_slices, x->type, TENSORS(values, positions, order, view_along(y, whole)),
                            .inlined = 1 << 0});
  return y;
}

/* The operands are viewed along the axis. Atomics take only 32 or 64 bits, so a narrower x is widened for the
 * sums, which also keeps them from rounding at each step; unless the values are few enough to sort. */
static kiln_tensor *add_each(OpCall *op, kiln_tensor *x, int axis, kiln_tensor *indices,
                             kiln_tensor *values) {
  int64_t count = size_of(values);
  if (bytes_of(x->type) < 4 && count < size_of(x) / SPARSE) {
    Along whole = along_axis(&x->layout, axis);
    kiln_tensor *lines = op_positions(op, KILN_SHAPE(whole.outer, 1, whole.inner));
    kiln_tensor *positions =
        op_map(op, &flat_position, KILN_I64,
               TENSORS(indices, lines, kiln_scalar_int(whole.size), kiln_scalar_int(whole.inner)));
    return add_in_order(op, x, (Along){1, size_of(x), 1}, kiln_reshape(positions, &count, 1),
                        view_along(values, (Along){1, count, 1}));
  }
  kiln_type sums = bytes_of(x->type) >= 4 ? x->type : is_float(x->type) ? KILN_F32 : KILN_I32;
  kiln_tensor *y = op_copy(op, op_cast(op, x, sums));
  AlongTile tile = tile_along(along_axis(&values->layout, 1));
  op_launch(op, &(OpLaunch){
                    &add_elements, sums,
                    TENSORS(op_cast(op, values, sums), indices, view_along(y, along_axis(&x->layout, axis))),
                    .inlined = 1 << 0 | 1 << 1, .defines = DEFINES(tile.outer, tile.size, tile.inner)});
  return kiln_astype(y, x->type);
}

kiln_tensor *kiln_scatter_add(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis) {
  OpCall op;
  Strided shape;
  if (!op_begin(&op, "scatter_add", TENSORS(x, indices, values), NO_TENSORS) ||
      !op_kind(&op, x, KIND_NUMBER, "x") || !check_indices(&op, x, &indices, &axis) ||
      !elements_shape(&op, &x->layout, &indices->layout, axis, false, &shape))
    return op_end(&op, NULL);
  Along along = along_axis(&shape, axis);
  return op_end(&op, add_each(&op, x, axis, view_along(broadcast_like(indices, &shape), along),
                              view_along(broadcast_like(op_cast(&op, values, x->type), &shape), along)));
}

kiln_tensor *kiln_index_add(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis) {
  OpCall op;
  Strided shape;
  if (!op_begin(&op, "index_add", TENSORS(x, indices, values), NO_TENSORS) ||
      !op_kind(&op, x, KIND_NUMBER, "x") || !check_indices(&op, x, &indices, &axis) ||
      !slices_shape(&op, &x->layout, &indices->layout, axis, &shape))
    return op_end(&op, NULL);
  Along whole = along_axis(&x->layout, axis), along = {whole.outer, size_of(indices), whole.inner};
  values = view_along(broadcast_like(op_cast(&op, values, x->type), &shape), along);
  if (along.inner < LEAST_SLICE) {
    indices = broadcast_like(kiln_reshape(indices, KILN_SHAPE(along.size, 1)), &values->layout);
    return op_end(&op, add_each(&op, x, axis, indices, values));
  }
  kiln_tensor *positions = op_map(
      &op, &position, KILN_I64, TENSORS(kiln_reshape(indices, &along.size, 1), kiln_scalar_int(whole.size)));
  return op_end(&op, add_in_order(&op, x, whole, positions, values));
}

kiln_tensor *kiln_embedding(kiln_tensor *weight, kiln_tensor *indices) {
  OpCall op;
  if (!op_begin(&op, "embedding", TENSORS(weight, indices), NO_TENSORS))
    return op_end(&op, NULL);
  if (weight->layout.rank != 2)
    return op_end(&op, op_fail(&op, "weight must have rank 2"));
  return op_end(&op, kiln_take(weight, indices, 0));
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
  return op_end(&op, kiln_index_add(zeros, indices, grad, 0));
}

/* The row-major positions of the elements that are not 0. */
static kiln_tensor *nonzero_positions(OpCall *op, kiln_tensor *x) {
  int64_t blocks = max64(ceil_div(size_of(x), MASK_BLOCK), 1), count = 0;
  kiln_tensor *mask = kiln_reshape(op_cast(op, x, KILN_BOOL), KILN_SHAPE(size_of(x)));
  kiln_tensor *counts = op_empty(op, &blocks, 1, KILN_I64);
  op_launch(op, &(OpLaunch){&count_true, KILN_I64, TENSORS(mask, counts), .inlined = 1 << 0,
                            .defines = DEFINES({"B", MASK_BLOCK})});
  kiln_tensor *ends = kiln_cumulative_sum(counts, 0);
  op_check(op, kiln_to_host(kiln_slice(ends, 0, blocks - 1, blocks, 1), &count, sizeof count));
  kiln_tensor *positions = op_empty(op, &count, 1, KILN_I64);
  op_launch(op, &(OpLaunch){&list_true, KILN_I64, TENSORS(mask, ends, positions), .inlined = 1 << 0,
                            .defines = DEFINES({"B", MASK_BLOCK})});
  return positions;
}

kiln_tensor *kiln_nonzero(kiln_tensor *x) {
  OpCall op;
  if (!op_begin(&op, "nonzero", TENSORS(x), NO_TENSORS))
    return op_end(&op, NULL);
  Strided dense = layout_dense(x->layout.shape, x->layout.rank);
  for (int axis = 0; axis < dense.rank; axis++)
    if (!check_positions_fit(&op, dense.shape[axis]))
      return op_end(&op, NULL);
  kiln_tensor *positions = kiln_expand_dims(nonzero_positions(&op, x), 1);
  if (dense.rank == 1)
    return op_end(&op, kiln_astype(positions, op.int_type));
  kiln_tensor *strides = kiln_from_host(op.backend, dense.strides, KILN_SHAPE(dense.rank), KILN_I64);
  kiln_tensor *sizes = kiln_from_host(op.backend, dense.shape, KILN_SHAPE(dense.rank), KILN_I64);
  return op_end(&op, op_map(&op, &coordinate, op.int_type, TENSORS(positions, strides, sizes)));
}
