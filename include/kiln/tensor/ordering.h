/* Ops that depend on the order along an axis, of any length: running totals, sorting and searching. */
#ifndef KILN_TENSOR_ORDERING_H
#define KILN_TENSOR_ORDERING_H

#include <kiln/tensor/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each result includes its own element. The types are kiln_sum's, and the terms group in no set way,
 * but in the same way at each run. */
kiln_tensor *kiln_cumulative_sum(kiln_tensor *x, int axis);
kiln_tensor *kiln_cumulative_prod(kiln_tensor *x, int axis);

/* Sorting is stable in both directions: equal elements, such as 0 and -0, keep their order. NaN is greater
 * than any number, so it comes last, or first if descending. Positions have the backend's int type, and an
 * axis too long for that is an error. */
kiln_tensor *kiln_sort(kiln_tensor *x, int axis, bool descending);
kiln_tensor *kiln_argsort(kiln_tensor *x, int axis, bool descending);

/* The first k results of both, descending if `largest`, for much less work if k is small. Either output may
 * be NULL. */
kiln_status kiln_topk(kiln_tensor *x, int64_t k, int axis, bool largest, kiln_tensor **values,
                      kiln_tensor **indices);

/* For each value, the number of elements of `sorted` that are less, or if `right` not greater: where it would
 * be inserted. `sorted` is in kiln_sort's order, or comes into it through `sorter`, which may be NULL, as
 * kiln_argsort gives it. It is one list for values of any shape, or has a list on its last axis for each row
 * of them. The two are compared in their promoted type, and the values may be a scalar. */
kiln_tensor *kiln_searchsorted(kiln_tensor *sorted, kiln_tensor *values, bool right, kiln_tensor *sorter);

/* Whether each element of x equals any of `members`, which may have any shape. Either may be a scalar. */
kiln_tensor *kiln_isin(kiln_tensor *x, kiln_tensor *members);

/* The distinct elements of all of x, in kiln_sort's order. 0 and -0 are one, and each NaN is distinct.
 * `indices` has the row-major position of the first of each, which is the one that `values` has. `inverse`
 * has x's shape, and each element's position in `values`. Any output may be NULL. It waits for the device, to
 * learn how many there are. */
kiln_status kiln_unique(kiln_tensor *x, kiln_tensor **values, kiln_tensor **indices, kiln_tensor **inverse,
                        kiln_tensor **counts);

#ifdef __cplusplus
}
#endif

#endif
