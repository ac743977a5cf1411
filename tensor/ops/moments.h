/* Means and variances in one pass, for kiln_var and the norms. A tensor is viewed as [A, B, M, N], of which M
 * and N are reduced. */
#ifndef KILN_TENSOR_OPS_MOMENTS_H
#define KILN_TENSOR_OPS_MOMENTS_H

#include "tensor/op.h"

/* How a kernel that imports kernels/moments.kiln walks through such a tensor. */
typedef struct MomentTiling {
  bool is_by_rows;  /* The tile's last axis is N rather than B. */
  int64_t parts;    /* This many programs share the tiles of one result. */
  OpDefine tile[7]; /* These are BY_ROWS, BM, BP, BQ, STEPS, FOLDS and a GPU's warps. */
} MomentTiling;

MomentTiling moment_tiling(const OpCall *op, const kiln_tensor *x);

/* x with its axes in that kernel's order. */
kiln_tensor *in_tile_order(kiln_tensor *x, const MomentTiling *tiling);

typedef struct MomentsProblem {
  kiln_type accumulator;
  kiln_type type;  /* Of the variances. */
  double divisor;  /* Of the sum of squared distances from the mean. */
  int64_t group;   /* This many neighbours on the axis B make one result. */
  bool normalizes; /* The statistics are wanted. */
  double eps;      /* This is added to the variance for those. */
} MomentsProblem;

typedef struct Moments {
  kiln_tensor *variances;  /* [A, B / group] */
  kiln_tensor *statistics; /* [2, A, B / group], in the accumulator's type: the means, then 1 / deviation */
} Moments;

Moments op_moments(OpCall *op, kiln_tensor *x, MomentsProblem problem);

#endif
