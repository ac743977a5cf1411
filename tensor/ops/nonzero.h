/* Stream compaction, for ops that build on it. Both functions wait for the device. */
#ifndef KILN_TENSOR_OPS_NONZERO_H
#define KILN_TENSOR_OPS_NONZERO_H

#include "tensor/op.h"

/* The row-major positions of the elements that are not 0, as a list of i64. */
kiln_tensor *nonzero_positions(OpCall *op, kiln_tensor *x);

/* kiln_nonzero, in that integer type. */
kiln_tensor *nonzero_coordinates(OpCall *op, kiln_tensor *x, kiln_type type);

#endif
