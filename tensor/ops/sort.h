/* Sorting, for ops that build on it. */
#ifndef KILN_TENSOR_OPS_SORT_H
#define KILN_TENSOR_OPS_SORT_H

#include "tensor/op.h"

typedef struct SortRequest {
  int64_t count; /* Only so many of each line's first results are wanted. */
  bool wants_values;
  kiln_type order_type; /* The type of the positions, or KILN_NO_TYPE if they are not wanted. */
  bool descending;
} SortRequest;

/* The results of kiln_sort and kiln_argsort. One that is not wanted has size 0 on the axis. */
typedef struct Sorted {
  kiln_tensor *values, *order;
} Sorted;

/* The axis must count from the front, and have at least `count` elements. */
Sorted sort_along(OpCall *op, kiln_tensor *x, int axis, SortRequest request);

#endif
