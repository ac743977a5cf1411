#include "tensor/ops/normalization.h"

int64_t span_size(const kiln_tensor *x, int first_axis, int end_axis) {
  int64_t size = 1;
  for (int axis = first_axis; axis < end_axis; axis++)
    size *= x->layout.shape[axis];
  return size;
}

kiln_tensor *as_float(OpCall *op, kiln_tensor *x) {
  return op_cast(op, x, is_float(x->type) ? x->type : op->float_type);
}

static bool check_shape(OpCall *op, const kiln_tensor *x, const Strided *shape, const char *what) {
  if (!layout_same_shape(&x->layout, shape))
    op_fail(op, "%s must have the shape %s", what, shape_text(shape->shape, shape->rank).text);
  return op_ok(op);
}

kiln_tensor *as_vector(OpCall *op, kiln_tensor *given, const Strided *shape, double neutral,
                       const char *what) {
  int64_t length = layout_size(shape);
  if (!given)
    return kiln_broadcast_to(op_constant(op, (kiln_number){KILN_F32, .f = neutral}, KILN_F32), &length, 1);
  check_shape(op, given, shape, what);
  return kiln_reshape(as_float(op, given), &length, 1);
}

kiln_type parameter_type(const kiln_tensor *x, const kiln_tensor *weight) {
  return weight && is_float(weight->type) ? weight->type : x->type;
}

bool check_eps(OpCall *op, double eps) {
  if (!(eps >= 0))
    op_fail(op, "eps is %g, but must be 0 or more", eps);
  return op_ok(op);
}

bool check_floats(OpCall *op, const kiln_tensor *x, const Strided *shape, const char *what) {
  return op_kind(op, x, KIND_FLOAT, what) && check_shape(op, x, shape, what);
}
