/* Drawing categories from rows of probabilities. */
#include "tensor/ops/lookup.h"

#include <inttypes.h>

extern const char sampling_text[];
static OpKernel tally = {.text = sampling_text, .name = "tally"};
static OpKernel gumbel_score = {.text = sampling_text, .name = "gumbel_score"};
static OpKernel integer_weight = {.text = sampling_text, .name = "integer_weight"};
static OpKernel point_below = {.text = sampling_text, .name = "point_below"};

static kiln_tensor *draw_distinct(OpCall *op, kiln_tensor *p, int64_t count) {
  kiln_type type = compute_type(p->type);
  kiln_tensor *fractions = kiln_uniform(op->backend, p->layout.shape, p->layout.rank, 0, 1, type);
  kiln_tensor *scores = op_pointwise(op, &gumbel_score, type, TENSORS(p, fractions)), *drawn = NULL;
  if (count == 1)
    return kiln_argmax(scores, KILN_AXES(-1), true);
  kiln_topk(scores, count, -1, true, NULL, &drawn);
  return drawn;
}

/* The categories share out a range of integers, and each draw is a point in it. */
static kiln_tensor *draw_with_replacement(OpCall *op, kiln_tensor *p, int64_t count) {
  int last = p->layout.rank - 1;
  kiln_tensor *scale = kiln_scalar(0x1p62 / (double)p->layout.shape[last]);
  kiln_tensor *weights =
      op_pointwise(op, &integer_weight, KILN_I64, TENSORS(p, kiln_max(p, KILN_AXES(-1), true), scale));
  kiln_tensor *ends = kiln_cumulative_sum(weights, -1), *totals = kiln_slice(ends, -1, -1, INT64_MAX, 1);
  Strided shape = resized(p->layout, last, count);
  kiln_tensor *fractions = kiln_uniform(op->backend, shape.shape, shape.rank, 0, 1, KILN_F64);
  return kiln_searchsorted(ends, op_pointwise(op, &point_below, KILN_I64, TENSORS(totals, fractions)), true,
                           NULL);
}

/* Gives 0, unless the probabilities are bad or a row has fewer than `least` that are positive. */
static kiln_tensor *check_probabilities(OpCall *op, kiln_tensor *p, int64_t least) {
  if (size_of(p) == 0)
    return kiln_scalar_int(0);
  kiln_tensor *possible = kiln_sum(op_pointwise(op, &tally, KILN_F64, TENSORS(p)), KILN_AXES(-1), false);
  kiln_tensor *fewest = kiln_min(possible, KILN_ALL_AXES, false);
  return kiln_add(zero_unless(op, kiln_isinf(fewest), "a probability is negative, infinite or NaN"),
                  zero_unless(op, kiln_less(kiln_abs(fewest), kiln_scalar_int(least)),
                              least > 1 ? "a row has fewer probabilities above 0 than there are draws"
                                        : "a row's probabilities are all 0"));
}

kiln_tensor *kiln_multinomial(kiln_tensor *probabilities, int64_t count, bool replacement) {
  OpCall op;
  kiln_tensor *p = probabilities;
  if (!op_begin(&op, "multinomial", TENSORS(p), NO_TENSORS) ||
      !op_kind(&op, p, KIND_FLOAT, "the probabilities"))
    return op_end(&op, NULL);
  int64_t categories = p->layout.rank ? p->layout.shape[p->layout.rank - 1] : 0;
  if (categories == 0)
    return op_end(&op, op_fail(&op, "the probabilities need a last axis that is not empty"));
  if (count < 1 || (!replacement && count > categories))
    return op_end(&op, op_fail(&op, "cannot draw %" PRId64 " of %" PRId64 " categories%s", count, categories,
                               count < 1 ? "" : " without replacement"));
  kiln_tensor *zero = check_probabilities(&op, p, replacement ? 1 : count);
  kiln_tensor *drawn =
      replacement && count > 1 ? draw_with_replacement(&op, p, count) : draw_distinct(&op, p, count);
  return op_end(&op, kiln_add(drawn, op_cast(&op, zero, op.int_type)));
}
