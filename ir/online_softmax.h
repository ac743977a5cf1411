/* An online softmax: a loop that keeps a running maximum, and sums of terms that are weighted against it.
 *
 *     new_top = maximum(top, max(score, 1))
 *     p = exp(score - new_top[:, None]); shrink = exp(top - new_top)
 *     total = total * shrink + sum(p, 1)
 *     acc = dot(p, value, acc * shrink[:, None])
 *     top = new_top
 *
 * Whatever the order of the iterations, each sum ends as that of its terms times exp(score - top). So the
 * language leaves the order open, as it does in a loop that only accumulates. */
#ifndef KILN_IR_ONLINE_SOFTMAX_H
#define KILN_IR_ONLINE_SOFTMAX_H

#include "ir/analysis.h"

/* What a value of the loop's body is to the softmax. The examples are from above. */
typedef enum SoftmaxRole {
  SOFTMAX_UNRELATED, /* score: no carried value leads to it */
  SOFTMAX_OLD_TOP,   /* top */
  SOFTMAX_NEW_TOP,   /* new_top */
  SOFTMAX_IS_EMPTY,  /* new_top == -inf */
  SOFTMAX_SHIFTED,   /* score - new_top */
  SOFTMAX_DROP,      /* top - new_top */
  SOFTMAX_SHRINK,    /* shrink */
  SOFTMAX_TERM,      /* p, and whatever is linear in it */
  SOFTMAX_OLD_SUM,   /* total */
  SOFTMAX_NEW_SUM,   /* total * shrink, and that with terms added */
  SOFTMAX_OTHER,     /* anything else, which rules the loop out */
} SoftmaxRole;

typedef struct SoftmaxValue {
  SoftmaxRole role;
  int axis; /* along which the maximum varies, or -1 if that is one number */
  int sum;  /* for a sum, its position among the carried values */
} SoftmaxValue;

typedef struct OnlineSoftmax {
  int top;                    /* the maximum's position among the carried values; all the others are sums */
  Opcode exponential;         /* EXP or EXP2 */
  const SoftmaxValue *values; /* by op id */

  /* Each iteration's maximum takes in all that it is subtracted from. Otherwise a weight may only be finite thanks
   * to an earlier iteration, and the loop cannot be split. */
  bool bounds_scores;
} OnlineSoftmax;

/* A maximum that is kept from going below this gives the same weights, but for 0 in place of NaN. */
static inline Bits lowest_finite(kiln_type element) {
  return ir_identity(OP_MAXIMUM, element) - 1;
}

/* NULL unless the loop is one. Throws. */
const OnlineSoftmax *find_online_softmax(const Function *function, const Analysis *analysis, const Op *loop);

#endif
