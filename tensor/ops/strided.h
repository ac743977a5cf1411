/* Layouts that a caller gives, for ops that write through one. */
#ifndef KILN_TENSOR_OPS_STRIDED_H
#define KILN_TENSOR_OPS_STRIDED_H

#include "tensor/op.h"

/* Checks that the layout stays within x's elements, and reaches none twice. */
bool check_written_layout(OpCall *op, const kiln_tensor *x, const int64_t *shape, int rank,
                          const int64_t *strides, int64_t offset, Strided *layout);

#endif
