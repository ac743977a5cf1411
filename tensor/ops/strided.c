/* Reading and writing a tensor through any layout, and copies that share nothing. */
#include "tensor/ops/strided.h"

#include "runtime/view.h"
#include "tensor/graph/backend.h"

#include <inttypes.h>

const int64_t *kiln_tensor_strides(const kiln_tensor *tensor) {
  static const int64_t none[KILN_MAX_RANK];
  return tensor ? tensor->layout.strides : none;
}

int64_t kiln_tensor_offset(const kiln_tensor *tensor) {
  return tensor ? tensor->layout.offset : 0;
}

bool kiln_tensor_is_alias(const kiln_tensor *a, const kiln_tensor *b) {
  return a && b && a->node && a->node == b->node;
}

bool kiln_tensor_is_shared(const kiln_tensor *tensor) {
  if (!tensor || !tensor->node)
    return false;
  backend_lock(tensor->backend);
  bool shared = tensor->node->sharing != SHARING_NONE;
  backend_unlock(tensor->backend);
  return shared;
}

/* Checks that the caller's layout stays within x's elements and, if it is written, reaches none twice. */
static bool check_layout(OpCall *op, const kiln_tensor *x, const kiln_arg *given, bool is_written,
                         Strided *layout) {
  if (given->rank > 0 && !given->strides)
    op_fail(op, "strides is NULL");
  View view;
  if (!op_shape(op, given->shape, given->rank) || !op_check(op, view_measure(given, &view)))
    return false;
  *layout = layout_dense(view.shape, view.rank);
  if (view_is_empty(&view))
    return true;
  if (given->offset < -(int64_t)view.low || given->offset > size_of(x) - (int64_t)view.high)
    op_fail(op, "the shape %s with strides %s and offset %" PRId64 " reaches outside the elements",
            shape_text(view.shape, view.rank).text, shape_text(given->strides, view.rank).text,
            given->offset);
  else if (is_written && view_overlaps_itself(&view) != OVERLAP_NONE)
    op_fail(op,
            "cannot write through a view that overlaps itself, as a broadcast does: its shape is %s and "
            "its strides are %s",
            shape_text(view.shape, view.rank).text, shape_text(given->strides, view.rank).text);
  layout->offset = given->offset;
  for (int axis = 0; axis < view.rank; axis++)
    if (view.shape[axis] > 1)
      layout->strides[axis] = view.strides[axis];
  return op_ok(op);
}

/* With a type of one byte, view_measure counts elements. */
static kiln_arg describe(const int64_t *shape, int rank, const int64_t *strides, int64_t offset) {
  return (kiln_arg){.type = KILN_U8, .rank = rank, .shape = shape, .strides = strides, .offset = offset};
}

bool check_written_layout(OpCall *op, const kiln_tensor *x, const int64_t *shape, int rank,
                          const int64_t *strides, int64_t offset, Strided *layout) {
  kiln_arg given = describe(shape, rank, strides, offset);
  return check_layout(op, x, &given, true, layout);
}

static kiln_tensor *view_through(OpCall *op, kiln_tensor *x, Strided layout) {
  if (layout_is_dense(&x->layout) || layout_size(&layout) == 0)
    layout.offset += x->layout.offset;
  else if (!layout_compose(&layout, &x->layout, &layout))
    x = op_dense_copy(op, x);
  return op_view(op, x, &layout);
}

kiln_tensor *kiln_as_strided(kiln_tensor *x, const int64_t *shape, int rank, const int64_t *strides,
                             int64_t offset) {
  OpCall op;
  Strided layout;
  kiln_arg given = describe(shape, rank, strides, offset);
  if (!op_begin(&op, "as_strided", TENSORS(x), NO_TENSORS) || !check_layout(&op, x, &given, false, &layout))
    return op_end(&op, NULL);
  return op_end(&op, view_through(&op, x, layout));
}

kiln_tensor *kiln_as_strided_scatter(kiln_tensor *x, const int64_t *shape, int rank, const int64_t *strides,
                                     int64_t offset, kiln_tensor *value) {
  OpCall op;
  Strided layout;
  if (!op_begin(&op, "as_strided_scatter", TENSORS(x, value), NO_TENSORS) ||
      !check_written_layout(&op, x, shape, rank, strides, offset, &layout))
    return op_end(&op, NULL);
  if (layout_covers(&layout, size_of(x))) {
    /* Nothing of x is left, so the result is a pointwise copy of the value, which later ops can fuse. */
    value = kiln_broadcast_to(op_stored_value(&op, value, x->type), shape, rank);
    value = op_ok(&op) ? op_dense_copy(&op, view_through(&op, value, layout_invert(&layout))) : value;
    return op_end(&op, kiln_reshape(value, x->layout.shape, x->layout.rank));
  }
  kiln_tensor *y = op_copy(&op, x);
  op_store(&op, op_view(&op, y, &layout), value);
  return op_end(&op, y);
}

/* Nobody can write the parts of a packed tensor, so it needs no copy, and stays packed. */
kiln_tensor *kiln_clone(kiln_tensor *x) {
  OpCall op;
  if (!op_begin(&op, "clone", TENSORS(x), NO_TENSORS))
    return op_end(&op, NULL);
  return op_end(&op, packed_scheme(x) ? x : op_pointwise(&op, NULL, x->type, TENSORS(x)));
}
