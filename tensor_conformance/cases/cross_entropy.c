/* Cross-entropy and its gradient. */
#include "case.h"

#include <string.h>

typedef struct LossCase {
  Shape shape;
  kiln_loss_reduction reduction;
  int64_t ignore_index;
  double smoothing;
  bool is_weighted;
} LossCase;

typedef struct Loss {
  const LossCase *is;
  int axis;
  TrialArray *x, *target, *weight, *totals; /* The last has each line's sum of exponentials. */
} Loss;

/* What the loss of an element's line multiplies its negated log-probability by. */
static double share_of(const Loss *loss, ElementIndex i) {
  double target = get(loss->target, without_axis(i, loss->axis)), smoothing = loss->is->smoothing;
  double share = smoothing / (double)loss->x->shape.at[loss->axis];
  share += target == (double)i.at[loss->axis] ? 1 - smoothing : 0;
  if (target == (double)loss->is->ignore_index)
    return 0;
  return loss->weight ? share * get(loss->weight, AT(i.at[loss->axis])) : share;
}

static double divisor_of(const Loss *loss) {
  double total = 0;
  for (int64_t n = 0; n < loss->target->count; n++)
    if (loss->target->values[n] != (double)loss->is->ignore_index)
      total += loss->weight ? loss->weight->values[(int64_t)loss->target->values[n]] : 1;
  return loss->is->reduction == KILN_LOSS_MEAN ? total : 1;
}

/* Every third target is ignored. */
static Loss make_loss(Trial *t) {
  Loss loss = {t->data};
  Shape shape = loss.is->shape;
  loss.axis = shape.rank > 1;
  if (shape.rank > 1)
    shape.at[0] = or_empty(t, shape.at[0]);
  int64_t classes = shape.at[loss.axis];
  TrialArray *target = expected(t, KILN_I64, without_axis(shape, loss.axis));
  for (int64_t n = 0; n < target->count; n++)
    target->values[n] = (double)(n % 3 == 1 ? loss.is->ignore_index : (classes - 1 + n * 7919) % classes);
  loss.x = input(t, shape);
  loss.target = given(t, loss.is->is_weighted ? KILN_I32 : KILN_I64, target->shape, target->values);
  loss.weight = loss.is->is_weighted ? input_between(t, t->type, SHAPE(classes), 0.5, 2) : NULL;
  loss.totals = expected(t, KILN_F64, with_axis(shape, loss.axis, 1));
  FOR_EACH_INDEX (i, shape)
    add_term(loss.totals, i, exp(get(loss.x, i)));
  return loss;
}

static void cross_entropy(Trial *t) {
  Loss loss = make_loss(t);
  const LossCase *is = loss.is;
  Shape shape = loss.x->shape, result = is->reduction == KILN_LOSS_NONE ? loss.target->shape : SCALAR;
  TrialArray *y = expected(t, t->type, result), *grad = input(t, result),
             *grad_x = expected(t, t->type, shape);
  TrialArray *shares = expected(t, KILN_F64, loss.totals->shape);
  double divisor = divisor_of(&loss);
  if (divisor == 0)
    set(y, SCALAR, NAN);
  FOR_EACH_INDEX (i, shape) {
    double own = log(get(loss.totals, i)) - get(loss.x, i);
    add_term(y, result.rank ? without_axis(i, loss.axis) : SCALAR, share_of(&loss, i) * own / divisor);
    add_term(shares, i, share_of(&loss, i));
  }
  FOR_EACH_INDEX (i, shape) {
    double scale = get(grad, result.rank ? without_axis(i, loss.axis) : SCALAR) / divisor;
    add_term(grad_x, i, scale * get(shares, i) * exp(get(loss.x, i)) / get(loss.totals, i));
    add_term(grad_x, i, -scale * share_of(&loss, i));
  }

  kiln_tensor *x = loss.x->tensor, *target = loss.target->tensor, *statistics;
  kiln_tensor *weight = loss.weight ? loss.weight->tensor : NULL;
  double ulps = 24 + sqrt((double)shape.at[loss.axis]);
  check_close(
      t, kiln_cross_entropy(x, target, weight, is->reduction, is->ignore_index, is->smoothing, &statistics),
      y, ulps);
  for (int i = 0; i < 2; i++)
    check_close(t,
                kiln_cross_entropy_backward(grad->tensor, x, target, i ? NULL : statistics, weight,
                                            is->reduction, is->ignore_index, is->smoothing),
                grad_x, ulps);
}

/* The lines are ignored garbage, masked, and offset so far that log(2) would vanish beside their logits. */
static void extremes(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(3, 2), VALUES(NAN, INFINITY, -INFINITY, 3, -1e30, -1e30))->tensor;
  kiln_tensor *target = VECTOR(t, KILN_I64, -100, 1, 0), *grad = VECTOR(t, t->type, NAN, 1, 2);
  check_close(t, kiln_cross_entropy(x, target, NULL, KILN_LOSS_NONE, -100, 0, NULL),
              answer(t, t->type, SHAPE(3), VALUES(0, 0, log(2))), 4);
  check_close(t, kiln_cross_entropy_backward(grad, x, target, NULL, NULL, KILN_LOSS_NONE, -100, 0),
              answer(t, t->type, SHAPE(3, 2), VALUES(0, 0, 0, 0, -1, 1)), 8);

  kiln_tensor *none = VECTOR(t, KILN_I64, 1, 1, 1), *one = kiln_ones(t->backend, NULL, 0, t->type);
  check_equal(t, kiln_cross_entropy(x, none, NULL, KILN_LOSS_MEAN, 1, 0, NULL),
              answer(t, t->type, SCALAR, VALUES(NAN)));
  check_equal(t, kiln_cross_entropy_backward(one, x, none, NULL, NULL, KILN_LOSS_MEAN, 1, 0),
              expected(t, t->type, SHAPE(3, 2)));
}

static void out_of_range(Trial *t) {
  kiln_tensor *x = kiln_zeros(t->backend, KILN_SHAPE(2, 3), t->type), *target = VECTOR(t, KILN_I64, 3, -100);
  float values[6];
  kiln_status status = kiln_to_host(kiln_cross_entropy(x, target, NULL, KILN_LOSS_NONE, -100, 0, NULL),
                                    values, 2 * sizeof *values);
  check_that(t, status == KILN_ERROR_INDEX && strstr(kiln_error_message(), "cross_entropy"),
             "a target of 3 gave the status %d", (int)status);
  status = kiln_to_host(kiln_cross_entropy_backward(VECTOR(t, t->type, 1, 1), x, VECTOR(t, KILN_I64, 0, -1),
                                                    NULL, NULL, KILN_LOSS_NONE, -100, 0),
                        values, sizeof values);
  check_that(t, status == KILN_ERROR_INDEX && strstr(kiln_error_message(), "cross_entropy_backward"),
             "a target of -1 gave the status %d", (int)status);
  CHECK_VECTOR(t,
               kiln_cross_entropy(x, kiln_allow_out_of_range(target), NULL, KILN_LOSS_NONE, -100, 0.5, NULL),
               t->type, 0, 0);
}

static void past_2_31(Trial *t) {
  int64_t lines = (INT64_C(1) << 31) / 1024 + 3;
  kiln_tensor *one = kiln_ones(t->backend, NULL, 0, t->type),
              *x = kiln_broadcast_to(one, KILN_SHAPE(lines, 1024));
  kiln_tensor *target = kiln_zeros(t->backend, &lines, 1, KILN_I32);
  kiln_tensor *grad_x = kiln_cross_entropy_backward(one, x, target, NULL, NULL, KILN_LOSS_SUM, -100, 0);
  check_ok(t, kiln_evaluate(&grad_x, 1));
  check_element(t, grad_x, AT(lines - 1, 1023), 1.0 / 1024);
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3))->tensor, *pair = input(t, SHAPE(2))->tensor;
  kiln_tensor *target = VECTOR(t, KILN_I64, 0, 1), *one = input(t, SCALAR)->tensor;
  const kiln_loss_reduction sum = KILN_LOSS_SUM;
  CHECK_REFUSED(t, kiln_cross_entropy(one, target, NULL, sum, -1, 0, NULL), "cross_entropy",
                "axis of classes");
  CHECK_REFUSED(t, kiln_cross_entropy(target, target, NULL, sum, -1, 0, NULL),
                "logits must have a float type");
  CHECK_REFUSED(t, kiln_cross_entropy(x, pair, NULL, sum, -1, 0, NULL), "target must have an integer type");
  CHECK_REFUSED(t, kiln_cross_entropy(pair, target, NULL, sum, -1, 0, NULL), "target must have the shape []");
  CHECK_REFUSED(t, kiln_cross_entropy(x, target, pair, sum, -1, 0, NULL), "weight must have the shape [3]");
  CHECK_REFUSED(t, kiln_cross_entropy(x, target, NULL, sum, -1, 2, NULL), "label_smoothing is 2");
  CHECK_REFUSED(t, kiln_cross_entropy(x, target, NULL, (kiln_loss_reduction)3, -1, 0, NULL),
                "no reduction 3");
  CHECK_REFUSED(t, kiln_cross_entropy_backward(pair, x, target, NULL, NULL, sum, -1, 0),
                "cross_entropy_backward", "grad must have the shape []");
  CHECK_REFUSED(t, kiln_cross_entropy_backward(one, x, target, x, NULL, sum, -1, 0),
                "statistics must be f32[3, 2]");
}

#define LOSS(...)                                                                                            \
  CROSSED, &(const LossCase) {                                                                               \
    __VA_ARGS__                                                                                              \
  }

const Case cross_entropy_cases[] = {
    {"cross_entropy", cross_entropy, FLOATS, LOSS({2, {37, 45}}, KILN_LOSS_MEAN, -100)},
    {"cross_entropy/long, smoothed", cross_entropy, TYPE(BF16) | TYPE(F32),
     LOSS({2, {4, 9001}}, KILN_LOSS_NONE, 5, 0.25, true)},
    {"cross_entropy/pixels", cross_entropy, FLOATS,
     LOSS({4, {2, 21, 9, 11}}, KILN_LOSS_MEAN, 255, 0.1, true)},
    {"cross_entropy/few pixels", cross_entropy, TYPE(F32), LOSS({3, {3, 20, 5}}, KILN_LOSS_SUM, 0, 0.5)},
    {"cross_entropy/one line", cross_entropy, TYPE(F32), LOSS({1, {10}}, KILN_LOSS_NONE, -100)},
    {"cross_entropy/extremes", extremes, TYPE(F32), PLAIN},
    {"cross_entropy/out of range", out_of_range, TYPE(F32), PLAIN},
    {"cross_entropy/past 2^31", past_2_31, TYPE(BF16), LARGE},
    {"cross_entropy/errors", errors, TYPE(F32), PLAIN},
    {0},
};
