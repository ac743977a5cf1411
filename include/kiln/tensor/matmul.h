/* Matrix multiplication. */
#ifndef KILN_TENSOR_MATMUL_H
#define KILN_TENSOR_MATMUL_H

#include <kiln/tensor/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* [..., M, K] by [..., K, N], as in NumPy: leading axes broadcast, and an operand of rank 1 is a row on the
 * left or a column on the right, whose axis the result lacks. The operands convert to their common type,
 * which the result has. f16 and bf16 accumulate in f32, and integers wrap. */
kiln_tensor *kiln_matmul(kiln_tensor *a, kiln_tensor *b);

/* a[M, K] by b[K, N], which are 8-bit floats of either kind, each times its scales. The sums are in f32, and the
 * result has that float type. Scales are one number, or a matrix. On each axis that has the size 1, or one for each
 * block of 128, which may be cut short at the end. Along M and N it may also have one for each row or column. */
kiln_tensor *kiln_scaled_matmul(kiln_tensor *a, kiln_tensor *b, kiln_tensor *a_scales, kiln_tensor *b_scales,
                                kiln_type type);

/* A matmul of floats for each of G groups, such as a mixture's experts, as PyTorch's `_grouped_mm` has it. The
 * G integers of `offsets` cut one axis: group g runs from offsets[g - 1], or from 0, to before offsets[g].
 *
 *   a[M, K]     b[G, K, N]   gives [M, N]      Group g's rows of a are multiplied by b[g].
 *   a[G, M, K]  b[K, N]      gives [M, N]      a[g] is multiplied by group g's columns of b.
 *   a[M, K]     b[K, N]      gives [G, M, N]   The groups lie along K, as for the weights' gradient.
 *
 * Rows or columns past the last group give zeros. The host never reads the offsets, so any that are negative,
 * decrease or pass their axis's length are KILN_ERROR_ASSERTION when the op runs. */
kiln_tensor *kiln_grouped_matmul(kiln_tensor *a, kiln_tensor *b, kiln_tensor *offsets);

#ifdef __cplusplus
}
#endif

#endif
