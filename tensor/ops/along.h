/* Ops along one axis see a tensor of any rank as [outer, size, inner], and their kernels as [O, N, I]. */
#ifndef KILN_TENSOR_OPS_ALONG_H
#define KILN_TENSOR_OPS_ALONG_H

#include "tensor/op.h"

typedef struct Along {
  int64_t outer, size, inner;
} Along;

Along along_axis(const Strided *layout, int axis);

/* It copies if x's strides cannot be merged. */
kiln_tensor *view_along(kiln_tensor *x, Along along);

/* The constants BO, BN and BI: one of a few tiles of 1024 elements, chosen to waste little on that shape. */
typedef struct AlongTile {
  OpDefine outer, size, inner;
} AlongTile;

AlongTile tile_along(Along along);

/* The same layout with another size on one axis, for its shape. */
Strided resized(Strided layout, int axis, int64_t size);

/* The narrower of i32 and i64 that holds each position on an axis of that size. */
static inline kiln_type position_type(int64_t size) {
  return size <= INT32_MAX ? KILN_I32 : KILN_I64;
}

/* Fails the op unless the backend's int type holds each position on an axis of that size. */
bool check_positions_fit(OpCall *op, int64_t size);

#endif
