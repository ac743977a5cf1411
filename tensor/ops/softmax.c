/* Softmax, its logarithm, and their gradients. */
#include "tensor/ops/normalization.h"

extern const char softmax_text[];
static OpKernel softmax_rows = {.text = softmax_text, .name = "softmax_rows", .is_untimed = true};
static OpKernel softmax_columns = {.text = softmax_text, .name = "softmax_columns", .is_untimed = true};

/* Views x and the result with the three sizes that the kernel takes. */
static kiln_tensor *launch_softmax(OpCall *op, OpKernel *kernel, kiln_tensor *x, const int64_t *sizes,
                                   bool is_log) {
  kiln_tensor *y = op_empty(op, x->layout.shape, x->layout.rank, x->type);
  op_launch(op, &(OpLaunch){kernel, x->type, TENSORS(kiln_reshape(x, sizes, 3), kiln_reshape(y, sizes, 3)),
                            .inlined = 1 << 0, .defines = DEFINES({"LOG", is_log})});
  return y;
}

static kiln_tensor *softmax(const char *name, kiln_tensor *x, int axis, bool is_log) {
  OpCall op;
  if (!op_begin(&op, name, TENSORS(x), NO_TENSORS) || !op_axis(&op, &axis, x->layout.rank))
    return op_end(&op, NULL);
  int rank = x->layout.rank;
  int64_t outer = span_size(x, 0, axis), length = x->layout.shape[axis], inner = span_size(x, axis + 1, rank);
  x = as_float(&op, x);
  if (inner == 1)
    return op_end(&op, launch_softmax(&op, &softmax_rows, x, (int64_t[]){1, outer, length}, is_log));
  if (inner >= FEWEST_COLUMNS && x->layout.strides[axis] != 1)
    return op_end(&op, launch_softmax(&op, &softmax_columns, x, (int64_t[]){outer, length, inner}, is_log));

  int to_last[KILN_MAX_RANK], back[KILN_MAX_RANK];
  for (int i = 0; i < rank; i++) {
    to_last[i] = i == rank - 1 ? axis : i + (i >= axis);
    back[to_last[i]] = i;
  }
  kiln_tensor *rows = kiln_permute_dims(x, to_last, rank);
  rows = launch_softmax(&op, &softmax_rows, rows, (int64_t[]){outer, inner, length}, is_log);
  return op_end(&op, kiln_permute_dims(rows, back, rank));
}

kiln_tensor *kiln_softmax(kiln_tensor *x, int axis) {
  return softmax("softmax", x, axis, false);
}

kiln_tensor *kiln_log_softmax(kiln_tensor *x, int axis) {
  return softmax("log_softmax", x, axis, true);
}

/* A sum along the axis between two elementwise ops, which over rows fuse into one launch. */
static kiln_tensor *softmax_backward(const char *name, kiln_tensor *grad, kiln_tensor *y, int axis,
                                     bool is_log) {
  static OpKernel gradient = {.text = softmax_text, .name = "softmax_gradient"},
                  log_gradient = {.text = softmax_text, .name = "log_softmax_gradient"};
  OpCall op;
  if (!op_begin(&op, name, TENSORS(grad, y), NO_TENSORS) || !op_axis(&op, &axis, y->layout.rank) ||
      !op_kind(&op, y, KIND_FLOAT, "y") || !check_floats(&op, grad, &y->layout, "grad"))
    return op_end(&op, NULL);
  kiln_type wide = accumulator_type(y->type);
  kiln_tensor *wide_grad = op_cast(&op, grad, wide);
  kiln_tensor *total = kiln_sum(is_log ? wide_grad : kiln_multiply(wide_grad, y), &axis, 1, true);
  return op_end(&op,
                op_pointwise(&op, is_log ? &log_gradient : &gradient, y->type, TENSORS(y, wide_grad, total)));
}

kiln_tensor *kiln_softmax_backward(kiln_tensor *grad, kiln_tensor *y, int axis) {
  return softmax_backward("softmax_backward", grad, y, axis, false);
}

kiln_tensor *kiln_log_softmax_backward(kiln_tensor *grad, kiln_tensor *y, int axis) {
  return softmax_backward("log_softmax_backward", grad, y, axis, true);
}
