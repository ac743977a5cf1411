/* Turns a list of index tensors, one for each axis, into one list of positions on one axis.
 *
 * For x[:, i, :, k] of a dense [A, B, C, D, E], the three axes from the first index to the last become one,
 * and x is seen as [A, B * C * D, E]. The axis that was skipped gets the indices c = 0, 1, 2..., so the
 * positions are (i * C + c) * D + k. If x's strides cannot merge the axes before or after, those are treated
 * as skipped too. So x is never copied, and whole slices move wherever they can. */
#ifndef KILN_TENSOR_OPS_SELECTION_H
#define KILN_TENSOR_OPS_SELECTION_H

#include "tensor/ops/lookup.h"

typedef struct Selection {
  Strided whole;           /* x's elements, as [outer, size, inner]. It may take in the gaps between them. */
  kiln_tensor *positions;  /* A list, on the middle axis of `whole` */
  BoundsCheck check;       /* What a kernel must still check of them */
  Along along;             /* What is selected, as [outer, positions, inner] */
  Strided shape;           /* The same, as kiln_index gives it */
  int axes[KILN_MAX_RANK]; /* This permutation of `shape` reshapes to `along`. */
} Selection;

/* Takes the indices of kiln_index, for a tensor with that layout. If it `is_written`, `whole` reaches no
 * element twice, provided that the layout does not. */
bool select_by_indices(OpCall *op, const Strided *layout, Tensors indices, bool is_written,
                       Selection *selection);

/* Checks that the list has an index, and that its masks fit a tensor of that shape and leave no index
 * over. */
bool check_index_list(OpCall *op, const Strided *shape, Tensors indices);

/* The list's one item that is not NULL, and its axis; or NULL if it has several. */
kiln_tensor *only_index(Tensors indices, int *axis);

#endif
