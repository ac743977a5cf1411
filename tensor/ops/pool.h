#ifndef KILN_TENSOR_OPS_POOL_H
#define KILN_TENSOR_OPS_POOL_H

#include "tensor/ops/windows.h"

/* Stores the sum of each of x's windows in y, which op_launch could write. */
void op_sum_pool(OpCall *op, kiln_tensor *x, kiln_tensor *y, const Windows *windows);

#endif
