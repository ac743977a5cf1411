/* Ops that read or write at positions which a tensor holds.
 *
 * Indices have any integer type. On an axis of size n, one from -n to -1 counts from the end, except in an
 * embedding. Any other outside 0 to n - 1 is out of range, which is KILN_ERROR_INDEX. If the host has the
 * index, the op fails. Otherwise the next read or sync after its launch does, and so does each read or export
 * of the result, or of anything computed from it. */
#ifndef KILN_TENSOR_INDEXING_H
#define KILN_TENSOR_INDEXING_H

#include <kiln/tensor/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A view of the indices, or a copy of a scalar, for which no op checks the range: an index that is out of
 * range reads as 0, and what it would write is dropped. Views of the result are unchecked too. */
kiln_tensor *kiln_allow_out_of_range(kiln_tensor *indices);

/* x's slices at those positions of the axis, whose place in the shape the axes of `indices` take. This is
 * PyTorch's index_select, for indices of any rank. */
kiln_tensor *kiln_take(kiln_tensor *x, kiln_tensor *indices, int axis);

/* One element for each index: on axis 1, result[i, j] = x[i, indices[i, j]]. The two have one rank, and
 * broadcast on their other axes. This is PyTorch's gather. */
kiln_tensor *kiln_take_along_axis(kiln_tensor *x, kiln_tensor *indices, int axis);

/* NumPy's advanced indexing, as ATen's `index` has it. The list has indices for x's leading axes, or NULL to
 * take an axis whole: x[:, i, j] is KILN_TENSORS(NULL, i, j). The indices broadcast together. Their axes take
 * the place of those that they index if these are neighbours, and otherwise come first.
 *
 * A tensor of the type KILN_BOOL is a mask, which must have the shape of as many axes as it has. It stands
 * for the positions at which it is true, and the op waits for the device to count them. Indices that do not
 * fit x's shape, or each other's, are KILN_ERROR_INDEX. */
kiln_tensor *kiln_index(kiln_tensor *x, kiln_tensor *const *indices, size_t count);

/* Each of x's slices on the axis, as many times over as its count says: [1, 2] by [3, 1] gives [1, 1, 1, 2].
 * One count serves for all. If `result_size` is negative, the op waits for the device to learn the counts'
 * sum. Otherwise it must be that sum, and if it is not, or a count is negative, KILN_ERROR_ARGUMENT comes
 * when an index out of range would be reported. */
kiln_tensor *kiln_repeat_interleave(kiln_tensor *x, kiln_tensor *counts, int axis, int64_t result_size);

/* The scatters below give x with `values` written. Those may be a scalar, and convert to x's type. If nothing
 * else needs x by the time that the result is evaluated, the result takes over x's memory, as
 * kiln_slice_assign's does, and only the positions that the indices name are touched.
 *
 * Where indices repeat, an op that overwrites leaves one of the values in each element. Which one is not
 * specified, and may differ between the elements of a slice and between runs. An op that combines them takes
 * in every value, in at least 32 bits and in no set order. */

/* Overwrites where kiln_take_along_axis reads. The indices have x's rank, and broadcast to x on the other
 * axes; the values broadcast to the shape which that gives. */
kiln_tensor *kiln_scatter(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis);

/* Adds there, for any type but bool. */
kiln_tensor *kiln_scatter_add(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis);

typedef enum kiln_scatter_reduction {
  KILN_SCATTER_SUM,  /* "or" for bool */
  KILN_SCATTER_PROD, /* "and" for bool */
  KILN_SCATTER_MEAN, /* Integers round down, and bool is an error. */
  KILN_SCATTER_MIN,  /* This and the next give NaN if any value is. */
  KILN_SCATTER_MAX,
} kiln_scatter_reduction;

/* Reduces there. Unless `include_self`, an element that gets any values is replaced by their reduction. */
kiln_tensor *kiln_scatter_reduce(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis,
                                 kiln_scatter_reduction reduction, bool include_self);

/* Adds where kiln_take reads, for any type but bool. The values broadcast to the shape of its result. */
kiln_tensor *kiln_index_add(kiln_tensor *x, kiln_tensor *indices, kiln_tensor *values, int axis);

/* Overwrites where kiln_index reads, or adds if `accumulate`, which for bool is "or". The values broadcast to
 * the shape of its result. Overwriting by a single mask does not wait for the device if the values are a
 * scalar, or have only the axes that follow the mask's. */
kiln_tensor *kiln_index_put(kiln_tensor *x, kiln_tensor *const *indices, size_t count, kiln_tensor *values,
                            bool accumulate);

/* Overwrites where kiln_index reads in a view of x, which is given as for kiln_as_strided_scatter. */
kiln_tensor *kiln_as_strided_index_put(kiln_tensor *x, const int64_t *shape, int rank, const int64_t *strides,
                                       int64_t offset, kiln_tensor *const *indices, size_t count,
                                       kiln_tensor *values);

/* Rows of `weight`, which is [rows, width]. The result has the axes of `indices`, and then the width. A
 * negative index is out of range, here and in kiln_embedding_backward. */
kiln_tensor *kiln_embedding(kiln_tensor *weight, kiln_tensor *indices);

/* The gradient of a weight with `row_count` rows, from `grad`, that of kiln_embedding's result. */
kiln_tensor *kiln_embedding_backward(kiln_tensor *grad, kiln_tensor *indices, int64_t row_count);

/* The positions of the elements that are not 0, in row-major order, as [count, rank] of the backend's int
 * type. It evaluates x and waits for the device, to learn the count. */
kiln_tensor *kiln_nonzero(kiln_tensor *x);

#ifdef __cplusplus
}
#endif

#endif
