/* A reduction's pass over its input, which siblings can share: a sum and a maximum of one tensor, a mean and a
 * variance, or the sums of x and of x * x.
 *
 * A reduction that finds such a sibling still pending takes over its number of parts, and replaces its launch
 * by one that does both. Reductions of rows that fit a tile have no need of this, since fusion joins them. */
#ifndef KILN_TENSOR_OPS_REDUCTION_PASS_H
#define KILN_TENSOR_OPS_REDUCTION_PASS_H

#include "tensor/op.h"

/* kernels/reductions.kiln has the same numbers. */
typedef enum ReductionKind {
  REDUCE_SUM,
  REDUCE_PROD,
  REDUCE_MIN,
  REDUCE_MAX,
  REDUCE_ANY,
  REDUCE_ALL,
  REDUCE_MEAN,
  REDUCE_MEAN_SQUARE,
  REDUCE_VARIANCE,
} ReductionKind;

typedef struct Tiling {
  bool is_by_columns; /* The tile's last axis is the one that is kept. */
  int64_t kept, along;
} Tiling;

bool is_contiguous_along(const Strided *layout, int axis);

/* `x` is [A, B, M, N], of which M and N are reduced. */
Tiling reduction_tiling(const Strided *x, bool is_wide);

/* x with its axes in the order that the kernels take. */
kiln_tensor *in_pass_order(OpCall *op, kiln_tensor *x, bool is_by_columns);

typedef struct ReductionPass {
  ReductionKind kind;
  kiln_type accumulator;
  kiln_tensor *x; /* [A, B, M, N] */
  int64_t parts;
  bool is_private; /* It does more than its kind says, or fuses otherwise, so it shares with none. */
  struct GraphNode *sibling; /* An output of the launch that it will share, or NULL. */
} ReductionPass;

/* Looks for a sibling, and if there is one, changes `parts` to its. */
void find_sibling_pass(OpCall *op, ReductionPass *pass);

/* Makes the launch, or adds its work to the sibling's. Its arguments are the input, then the output at that index,
 * and then any divisor. */
void launch_pass(OpCall *op, const ReductionPass *pass, const OpLaunch *launch, int output);

#endif
