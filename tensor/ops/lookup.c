#include "tensor/ops/lookup.h"

kiln_tensor *index_operand(OpCall *op, kiln_tensor *indices) {
  op_kind(op, indices, KIND_INTEGER, "indices");
  return is_scalar(indices) ? op_view(op, indices, &(Strided){0}) : indices;
}

bool slices_shape(OpCall *op, const Strided *x, const Strided *indices, int axis, Strided *result) {
  *result = (Strided){.rank = x->rank - 1 + indices->rank};
  for (int i = 0; i < result->rank && i < KILN_MAX_RANK; i++)
    result->shape[i] = i < axis                   ? x->shape[i]
                       : i < axis + indices->rank ? indices->shape[i - axis]
                                                  : x->shape[i + 1 - indices->rank];
  return op_shape(op, result->shape, result->rank);
}

bool elements_shape(OpCall *op, const Strided *x, const Strided *indices, int axis, bool x_broadcasts,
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

BoundsCheck check_range(OpCall *op, kiln_tensor *indices, int64_t size, bool wraps, const Strided *result) {
  BoundsCheck check = op_check_bounds(op, indices, wraps ? size : 0, size);
  if (check.op && layout_size(result) == 0)
    op_evaluate_now(op, op_checked_copy(op, indices, &check));
  op_check_apart(op, indices, &check);
  return check;
}

void launch_lookup(OpCall *op, OpLaunch launch, Along along, const BoundsCheck *check) {
  AlongTile tile = tile_along(along);
  OpDefine defines[6] = {
      tile.outer, tile.size, tile.inner, {"CHECKS", check->op != NULL}, {"WRAPS", check->wrap != 0}};
  if (launch.defines.count)
    defines[5] = launch.defines.items[0];
  launch.defines = (OpDefines){defines, 5 + launch.defines.count};
  launch.check = check;
  op_launch(op, &launch);
}

/* The flag is checked as an index into an axis of size 1. */
kiln_tensor *zero_unless(OpCall *op, kiln_tensor *is_wrong, const char *problem) {
  kiln_tensor *flag = op_cast(op, is_wrong, KILN_I64);
  BoundsCheck check = op_check_bounds(op, flag, 0, 1);
  check.problem = problem;
  return check.op ? op_checked_copy(op, flag, &check) : op_cast(op, kiln_scalar_int(0), KILN_I64);
}
