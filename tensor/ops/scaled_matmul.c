/* Matmuls of 8-bit floats, with scales by tensor, row or block. */
#include "base/bits.h"
#include "tensor/op.h"

#include <inttypes.h>

extern const char scaled_matmul_text[];
static OpKernel scaled_matmul = {.text = scaled_matmul_text, .name = "scaled_matmul"};

enum { BLOCK = 128 };

/* Checks the scales of an operand whose axis `inner` is K, and gives them as a matrix. */
static kiln_tensor *as_scales(OpCall *op, kiln_tensor *scales, const kiln_tensor *operand, int inner,
                              const char *what) {
  scales = op_cast(op, scales, KILN_F32);
  if (op_ok(op) && size_of(scales) == 1)
    return kiln_reshape(scales, KILN_SHAPE(1, 1));
  if (op_ok(op) && scales->layout.rank != 2)
    return op_fail(op, "%s must have one element, or rank 2", what);
  for (int axis = 0; axis < 2 && op_ok(op); axis++) {
    int64_t count = scales->layout.shape[axis], size = operand->layout.shape[axis];
    if (count != 1 && count != ceil_div(size, BLOCK) && (axis == inner || count != size))
      op_fail(op, "%s must have on axis %d the size 1, or %" PRId64 " for blocks of %d%s", what, axis,
              ceil_div(size, BLOCK), BLOCK, axis == inner ? "" : ", or the operand's own");
  }
  return scales;
}

/* How many of an axis's positions share each of so many scales. One scale is broadcast to all. */
static int64_t positions_per_scale(int64_t count, int64_t size) {
  return count == 1 || count == size ? 1 : BLOCK;
}

static bool check_operands(OpCall *op, const kiln_tensor *a, const kiln_tensor *b, kiln_type *type) {
  if (!is_fp8(a->type) || !is_fp8(b->type) || a->layout.rank != 2 || b->layout.rank != 2)
    op_fail(op, "a and b must be matrices of 8-bit floats");
  else if (a->layout.shape[1] != b->layout.shape[0])
    op_fail(op, "the inner sizes %" PRId64 " and %" PRId64 " differ", a->layout.shape[1], b->layout.shape[0]);
  else if (op_type(op, type) && !is_float(*type))
    op_fail(op, "the result's type must be a float type");
  return op_ok(op);
}

kiln_tensor *kiln_scaled_matmul(kiln_tensor *a, kiln_tensor *b, kiln_tensor *a_scales, kiln_tensor *b_scales,
                                kiln_type type) {
  OpCall op;
  if (!op_begin(&op, "scaled_matmul", TENSORS(a, b, a_scales, b_scales), NO_TENSORS) ||
      !check_operands(&op, a, b, &type))
    return op_end(&op, NULL);
  a_scales = as_scales(&op, a_scales, a, 1, "a_scales");
  b_scales = as_scales(&op, b_scales, b, 0, "b_scales");
  int64_t m = a->layout.shape[0], n = b->layout.shape[1];
  if (!op_ok(&op) || !size_of(a) || !size_of(b))
    return op_end(&op, op_zeros(&op, KILN_SHAPE(m, n), type));

  int64_t blocks = max64(a_scales->layout.shape[1], b_scales->layout.shape[0]);
  int64_t rows = positions_per_scale(a_scales->layout.shape[0], m);
  int64_t columns = positions_per_scale(b_scales->layout.shape[1], n);
  kiln_tensor *c = op_empty(&op, KILN_SHAPE(m, n), type);
  op_launch(
      &op,
      &(OpLaunch){&scaled_matmul, KILN_F16,
                  TENSORS(a, b, kiln_broadcast_to(a_scales, KILN_SHAPE(ceil_div(m, rows), blocks)),
                          kiln_broadcast_to(b_scales, KILN_SHAPE(blocks, ceil_div(n, columns))), c),
                  .defines = DEFINES({"A_ROWS", rows}, {"B_COLUMNS", columns}, {"BY_BLOCKS", blocks > 1})});
  return op_end(&op, c);
}
