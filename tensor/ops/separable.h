/* Linear ops that weight each spatial axis by itself, and so can take one pass for each. A window of k by k
 * then costs 2k terms, and all passes but one along the innermost axis load whole vectors. */
#ifndef KILN_TENSOR_OPS_SEPARABLE_H
#define KILN_TENSOR_OPS_SEPARABLE_H

#include "tensor/ops/windows.h"

typedef enum SeparableRule {
  SEPARABLE_INTERPOLATION_GRADIENT,
  SEPARABLE_MEAN_GRADIENT,
  SEPARABLE_ADAPTIVE_MEAN,
} SeparableRule;

typedef struct Separable {
  SeparableRule rule;
  Windows windows; /* Interpolation has only taps, and adaptive windows have none. */
  bool align_corners, exclude_padding;
} Separable;

/* The result has x's type and that shape. */
kiln_tensor *op_separable(OpCall *op, kiln_tensor *x, const Strided *shape, bool channels_last,
                          const Separable *separable);

#endif
