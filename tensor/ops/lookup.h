/* What gathers and scatters share: the shapes of what they read or write, and the checks of their indices. */
#ifndef KILN_TENSOR_OPS_LOOKUP_H
#define KILN_TENSOR_OPS_LOOKUP_H

#include "tensor/ops/along.h"

/* Checks the type of the indices, and gives them as a tensor even if they are a scalar. */
kiln_tensor *index_operand(OpCall *op, kiln_tensor *indices);

/* The shape that kiln_take gives. */
bool slices_shape(OpCall *op, const Strided *x, const Strided *indices, int axis, Strided *result);

/* The shape that kiln_take_along_axis gives. Unless `x_broadcasts`, only the indices do. */
bool elements_shape(OpCall *op, const Strided *x, const Strided *indices, int axis, bool x_broadcasts,
                    Strided *result);

/* Checks indices into an axis of that size as far as the host can. `result` is the shape of what is read or
 * written. If that is empty, the op's kernel never runs, so the rest of the check gets a launch of its
 * own. */
BoundsCheck check_range(OpCall *op, kiln_tensor *indices, int64_t size, bool wraps, const Strided *result);

/* Launches a kernel that tiles `along` and checks its indices. It may have one define of its own. */
void launch_lookup(OpCall *op, OpLaunch launch, Along along, const BoundsCheck *check);

/* An i64 0 of rank 0. If `is_wrong`, which has rank 0, turns out to be true, whatever is computed from that 0
 * fails with the `problem` when it is read, as it does for an index out of range. So the host need not
 * wait. */
kiln_tensor *zero_unless(OpCall *op, kiln_tensor *is_wrong, const char *problem);

static inline kiln_tensor *broadcast_like(kiln_tensor *x, const Strided *shape) {
  return kiln_broadcast_to(x, shape->shape, shape->rank);
}

#endif
