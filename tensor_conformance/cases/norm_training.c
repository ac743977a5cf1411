/* The four norms as training uses them: their results, statistics and gradients. One reference serves all,
 * since they differ only in which elements share statistics, and which share a weight. */
#include "case.h"

typedef enum NormKind { LAYER, RMS, BATCH, BATCH_INFERENCE, GROUP } NormKind;

typedef struct NormCase {
  NormKind kind;
  Shape shape;
  int parameter; /* This is the first normalized axis, or the number of groups. */
  bool is_bare;  /* There is no weight and no bias. */
  bool is_channels_last;
} NormCase;

typedef struct Norm {
  NormCase is;
  TrialArray *x, *grad, *weight, *bias;
  TrialArray *mean, *variance, *rstd; /* These are in f64. */
  double count;                       /* This many elements share statistics. */
} Norm;

static const double eps = 0.01, momentum = 0.25;

static bool is_of_rows(const NormCase *is) {
  return is->kind == LAYER || is->kind == RMS;
}

static kiln_type wide_type(const Trial *t) {
  return t->type == KILN_F64 ? KILN_F64 : KILN_F32;
}

static Shape statistics_shape(const NormCase *is) {
  Shape shape = is->shape;
  if (!is_of_rows(is))
    return is->kind == GROUP ? SHAPE(shape.at[0], is->parameter) : SHAPE(shape.at[1]);
  for (int axis = is->parameter; axis < shape.rank; axis++)
    shape.at[axis] = 1;
  return shape;
}

static ElementIndex statistics_index(const NormCase *is, ElementIndex i) {
  if (is->kind == GROUP)
    return AT(i.at[0], i.at[1] / (is->shape.at[1] / is->parameter));
  return is_of_rows(is) ? i : AT(i.at[1]);
}

/* It gives the weight's shape from x's, too. */
static ElementIndex weight_index(const NormCase *is, ElementIndex i) {
  for (int axis = 0; is_of_rows(is) && axis < is->parameter; axis++)
    i = without_axis(i, 0);
  return is_of_rows(is) ? i : AT(i.at[1]);
}

static double weight_at(const Norm *n, ElementIndex i) {
  return n->weight ? get(n->weight, weight_index(&n->is, i)) : 1;
}

static kiln_tensor *tensor_of(const TrialArray *array) {
  return array ? array->tensor : NULL;
}

static kiln_tensor *in_layout(const Norm *n, const TrialArray *array) {
  if (!n->is.is_channels_last)
    return array->tensor;
  return kiln_permute_dims(kiln_contiguous(kiln_permute_dims(array->tensor, KILN_AXES(0, 2, 3, 1))),
                           KILN_AXES(0, 3, 1, 2));
}

static void find_statistics(Trial *t, Norm *n) {
  Shape shape = statistics_shape(&n->is);
  n->count = (double)n->x->count / fmax((double)element_count(shape), 1);
  n->rstd = expected(t, wide_type(t), shape);
  if (n->is.kind == BATCH_INFERENCE) {
    n->mean = input_between(t, wide_type(t), shape, -1, 1);
    n->variance = input_between(t, wide_type(t), shape, 0.5, 2);
  } else {
    n->mean = expected(t, wide_type(t), shape);
    n->variance = expected(t, wide_type(t), shape);
    FOR_EACH_INDEX (i, n->x->shape)
      add_term(n->mean, statistics_index(&n->is, i), n->is.kind == RMS ? 0 : get(n->x, i) / n->count);
    FOR_EACH_INDEX (i, n->x->shape) {
      ElementIndex s = statistics_index(&n->is, i);
      add_term(n->variance, s, pow(get(n->x, i) - get(n->mean, s), 2) / n->count);
    }
  }
  FOR_EACH_INDEX (s, shape)
    set(n->rstd, s, 1 / sqrt(get(n->variance, s) + eps));
}

static Norm make_norm(Trial *t) {
  Norm n = {*(const NormCase *)t->data};
  if (element_count(n.is.shape) < 4096)
    n.is.shape.at[0] = or_empty(t, n.is.shape.at[0]);
  n.x = input(t, n.is.shape);
  n.grad = input(t, n.is.shape);
  if (!n.is.is_bare) {
    n.weight = input(t, weight_index(&n.is, n.is.shape));
    n.bias = n.is.kind == RMS ? NULL : input(t, n.weight->shape);
  }
  find_statistics(t, &n);
  return n;
}

/* Forward */

static void check_running(Trial *t, const Norm *n, kiln_tensor *actual, const TrialArray *old,
                          const TrialArray *value, double factor) {
  TrialArray *wanted = expected(t, t->type, old->shape);
  FOR_EACH_INDEX (c, old->shape) {
    add_term(wanted, c, get(old, c) * (n->x->count ? 1 - momentum : 1));
    add_term(wanted, c, get(value, c) * factor * momentum);
    wanted->magnitudes[c.at[0]] += momentum; /* The batch's own error is relative to its elements. */
  }
  check_close(t, actual, wanted, 10 + sqrt(n->count));
}

/* `results` gets y, the mean and rstd, of which those that the op lacks stay NULL. */
static void run_forward(Trial *t, const Norm *n, kiln_tensor **results) {
  kiln_tensor *x = in_layout(n, n->x), *weight = tensor_of(n->weight), *bias = tensor_of(n->bias);
  kiln_tensor **y = &results[0], **mean = &results[1], **rstd = &results[2], *new_mean, *new_var;
  switch (n->is.kind) {
  case LAYER: kiln_layer_norm_with_statistics(x, weight, bias, n->is.parameter, eps, y, mean, rstd); break;
  case RMS: kiln_rms_norm_with_statistics(x, weight, n->is.parameter, eps, y, rstd); break;
  case GROUP: kiln_group_norm(x, n->is.parameter, weight, bias, eps, y, mean, rstd); break;
  case BATCH_INFERENCE:
    *y = kiln_batch_norm(x, n->mean->tensor, n->variance->tensor, weight, bias, eps);
    break;
  case BATCH: {
    TrialArray *old_mean = input(t, n->mean->shape), *old_var = input(t, n->mean->shape);
    kiln_batch_norm_training(x, old_mean->tensor, old_var->tensor, weight, bias, momentum, eps, y, mean, rstd,
                             &new_mean, &new_var);
    check_running(t, n, new_mean, old_mean, n->mean, 1);
    check_running(t, n, new_var, old_var, n->variance, n->count / (n->count - 1));
  }
  }
}

static void check_forward(Trial *t, const Norm *n) {
  TrialArray *y = expected(t, t->type, n->x->shape);
  FOR_EACH_INDEX (i, y->shape) {
    /* The mean's own error is relative to the elements, which are up to 2. */
    ElementIndex s = statistics_index(&n->is, i);
    double factor = weight_at(n, i) * get(n->rstd, s), reach = n->is.kind == RMS ? 0 : 2;
    add_term(y, i, (get(n->x, i) + reach) * factor);
    add_term(y, i, -(get(n->mean, s) + reach) * factor);
    add_term(y, i, n->bias ? get(n->bias, weight_index(&n->is, i)) : 0);
  }
  kiln_tensor *results[3] = {0};
  run_forward(t, n, results);
  check_close(t, results[0], y, 10 + sqrt(n->count));
  if (results[1])
    check_close(t, results[1], n->mean, 4);
  if (results[2])
    check_close(t, results[2], n->rstd, 10 + sqrt(n->count));
}

/* Backward */

/* Each of the three places may be NULL. */
static void run_backward(const Norm *n, kiln_tensor *mean, kiln_tensor *rstd, kiln_tensor **grad_x,
                         kiln_tensor **grad_weight, kiln_tensor **grad_bias) {
  kiln_tensor *grad = in_layout(n, n->grad), *x = in_layout(n, n->x), *weight = tensor_of(n->weight);
  if (n->is.kind == LAYER)
    kiln_layer_norm_backward(grad, x, mean, rstd, weight, n->is.parameter, grad_x, grad_weight, grad_bias);
  else if (n->is.kind == RMS)
    kiln_rms_norm_backward(grad, x, rstd, weight, n->is.parameter, grad_x, grad_weight);
  else if (n->is.kind == GROUP)
    kiln_group_norm_backward(grad, x, mean, rstd, weight, grad_x, grad_weight, grad_bias);
  else
    kiln_batch_norm_backward(grad, x, mean, rstd, weight, n->is.kind == BATCH, grad_x, grad_weight,
                             grad_bias);
}

static void check_backward(Trial *t, const Norm *n) {
  Shape shape = n->x->shape, kept = n->mean->shape, weights = weight_index(&n->is, shape);
  TrialArray *mean = given(t, wide_type(t), kept, n->mean->values);
  TrialArray *rstd = given(t, wide_type(t), kept, n->rstd->values), *normal = expected(t, KILN_F64, shape);
  TrialArray *g_mean = expected(t, KILN_F64, kept), *product_mean = expected(t, KILN_F64, kept);
  TrialArray *wanted[] = {expected(t, t->type, shape), expected(t, t->type, weights),
                          expected(t, t->type, weights)};
  FOR_EACH_INDEX (i, shape) {
    ElementIndex s = statistics_index(&n->is, i);
    set(normal, i, (get(n->x, i) - get(mean, s)) * get(rstd, s));
    add_term(wanted[1], weight_index(&n->is, i), get(n->grad, i) * get(normal, i));
    add_term(wanted[2], weight_index(&n->is, i), get(n->grad, i));
    double g = n->is.kind == BATCH_INFERENCE ? 0 : get(n->grad, i) * weight_at(n, i);
    add_term(g_mean, s, n->is.kind == RMS ? 0 : g / n->count);
    add_term(product_mean, s, g * get(normal, i) / n->count);
  }
  FOR_EACH_INDEX (i, shape) {
    /* The two means' own errors are relative to their terms. */
    ElementIndex s = statistics_index(&n->is, i);
    double reach = 1 + fabs(get(normal, i));
    add_term(wanted[0], i, get(rstd, s) * get(n->grad, i) * weight_at(n, i));
    add_term(wanted[0], i, -get(rstd, s) * (get(g_mean, s) + reach));
    add_term(wanted[0], i, -get(rstd, s) * (get(normal, i) * get(product_mean, s) - reach));
  }

  kiln_tensor *results[3] = {0};
  if (n->is.is_bare) { /* Each is asked for alone, which takes other launches. */
    run_backward(n, mean->tensor, rstd->tensor, &results[0], NULL, NULL);
    run_backward(n, mean->tensor, rstd->tensor, NULL, &results[1], NULL);
    run_backward(n, mean->tensor, rstd->tensor, NULL, NULL, &results[2]);
  } else {
    run_backward(n, mean->tensor, rstd->tensor, &results[0], &results[1], &results[2]);
  }
  for (int i = 0; i < (n->is.kind == RMS ? 2 : 3); i++)
    check_close(t, results[i], wanted[i], i == 0 ? 8 + sqrt(n->count) : 4);
}

static void norm(Trial *t) {
  Norm n = make_norm(t);
  check_forward(t, &n);
  check_backward(t, &n);
}

/* Known answers */

/* The first row is nearly all offset, and the squares of the second overflow. As channels they alternate. */
static void extreme_statistics(Trial *t) {
  double huge = 0x1p100;
  kiln_tensor *x = given(t, t->type, SHAPE(1, 2, 2), VALUES(80000, 80001, -huge, 3 * huge))->tensor;
  kiln_tensor *y[3], *mean[3], *rstd[3];
  kiln_layer_norm_with_statistics(x, NULL, NULL, 2, 0, &y[0], &mean[0], &rstd[0]);
  kiln_batch_norm_training(x, NULL, NULL, NULL, NULL, 0, 0, &y[1], &mean[1], &rstd[1], NULL, NULL);
  kiln_group_norm(x, 2, NULL, NULL, 0, &y[2], &mean[2], &rstd[2]);
  for (int i = 0; i < 3; i++) {
    CHECK_VECTOR(t, kiln_reshape(y[i], KILN_SHAPE(4)), t->type, -1, 1, -1, 1);
    CHECK_VECTOR(t, kiln_reshape(mean[i], KILN_SHAPE(2)), t->type, 80000.5, huge);
    CHECK_VECTOR(t, kiln_reshape(rstd[i], KILN_SHAPE(2)), t->type, 2, 0.5 / huge);
  }
}

static size_t launches_for(Trial *t, kiln_tensor *result) {
  size_t before = backend_info(t).launches;
  check_ok(t, kiln_evaluate(&result, 1));
  return backend_info(t).launches - before;
}

static void inference_fuses(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 8, 6, 6))->tensor, *filters = input(t, SHAPE(16, 8, 3, 3))->tensor;
  kiln_tensor *v = input_between(t, t->type, SHAPE(16), 1, 2)->tensor;
  size_t alone = launches_for(t, kiln_conv(x, filters, NULL, NULL));
  size_t both =
      launches_for(t, kiln_relu(kiln_batch_norm(kiln_conv(x, filters, NULL, NULL), v, v, v, v, eps)));
  check_that(t, t->mode == UNFUSED || both <= alone, "%zu launches, but the convolution takes %zu", both,
             alone);
}

/* Channels of 0, 2, 0, 2... */
static void past_2_31(Trial *t) {
  int64_t pairs = (INT64_C(1) << 29) + 3;
  kiln_tensor *x = kiln_broadcast_to(VECTOR(t, t->type, 0, 2), KILN_SHAPE(pairs, 2, 2)), *y;
  kiln_batch_norm_training(x, NULL, NULL, NULL, NULL, 0, 0, &y, NULL, NULL, NULL, NULL);
  check_ok(t, kiln_evaluate(&y, 1));
  check_element(t, y, AT(pairs - 1, 1, 0), -1);
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 6))->tensor, *six = input(t, SHAPE(6))->tensor;
  kiln_tensor *column = input(t, SHAPE(2, 1))->tensor, *four = input(t, SHAPE(2, 4))->tensor, *y;
  kiln_tensor *integers = input_between(t, KILN_I32, SHAPE(2, 6), 0, 1)->tensor;
  kiln_layer_norm_backward(six, x, column, column, NULL, 1, &y, NULL, NULL);
  CHECK_REFUSED(t, y, "layer_norm_backward", "grad must have the shape [2, 6]");
  kiln_layer_norm_backward(x, x, six, column, NULL, 1, NULL, &y, NULL);
  CHECK_REFUSED(t, y, "layer_norm_backward", "mean must have the shape [2, 1]");
  kiln_rms_norm_backward(x, integers, column, NULL, 1, &y, NULL);
  CHECK_REFUSED(t, y, "rms_norm_backward", "x must have a float type");
  kiln_rms_norm_backward(x, x, column, NULL, 2, &y, NULL);
  CHECK_REFUSED(t, y, "rms_norm_backward", "axis 2");
  CHECK_REFUSED(t, kiln_batch_norm(six, six, six, NULL, NULL, eps), "batch_norm", "a channel axis");
  CHECK_REFUSED(t, kiln_batch_norm(x, six, x, NULL, NULL, eps), "batch_norm",
                "running_var must have the shape [6]");
  CHECK_REFUSED(t, kiln_batch_norm(x, six, six, NULL, x, eps), "batch_norm", "bias must have the shape [6]");
  kiln_batch_norm_training(x, six, NULL, NULL, NULL, 0, eps, &y, NULL, NULL, NULL, NULL);
  CHECK_REFUSED(t, y, "batch_norm_training", "or neither");
  kiln_batch_norm_training(kiln_slice(x, 0, 0, 1, 1), six, six, NULL, NULL, 0, eps, &y, NULL, NULL, NULL,
                           NULL);
  CHECK_REFUSED(t, y, "batch_norm_training", "more than one element");
  kiln_batch_norm_backward(x, x, six, six, x, true, &y, NULL, NULL);
  CHECK_REFUSED(t, y, "batch_norm_backward", "weight must have the shape [6]");
  kiln_group_norm(x, 0, NULL, NULL, eps, &y, NULL, NULL);
  CHECK_REFUSED(t, y, "group_norm", "6 channels", "0 groups");
  kiln_group_norm(x, 2, NULL, NULL, NAN, &y, NULL, NULL);
  CHECK_REFUSED(t, y, "group_norm", "eps");
  kiln_group_norm_backward(x, x, four, four, NULL, &y, NULL, NULL);
  CHECK_REFUSED(t, y, "group_norm_backward", "6 channels", "4 groups");
  kiln_group_norm_backward(x, x, six, six, NULL, &y, NULL, NULL);
  CHECK_REFUSED(t, y, "group_norm_backward", "[batch, groups]");
}

#define NORM(...)                                                                                            \
  CROSSED, &(const NormCase) {                                                                               \
    __VA_ARGS__                                                                                              \
  }

const Case norm_training_cases[] = {
    {"layer_norm", norm, FLOATS, NORM(LAYER, {3, {3, 25, 45}}, 2)},
    {"layer_norm/two axes, no weights", norm, TYPE(F32), NORM(LAYER, {3, {4, 5, 30}}, 1, .is_bare = true)},
    {"layer_norm/long", norm, TYPE(BF16) | TYPE(F32), NORM(LAYER, {2, {3, 9001}}, 1)},
    {"rms_norm", norm, FLOATS, NORM(RMS, {2, {37, 600}}, 1)},
    {"batch_norm", norm, FLOATS, NORM(BATCH, {4, {5, 7, 9, 11}})},
    {"batch_norm/channels last", norm, TYPE(F16) | TYPE(F32),
     NORM(BATCH, {4, {3, 70, 15, 13}}, .is_channels_last = true)},
    {"batch_norm/features, no weights", norm, TYPE(F32), NORM(BATCH, {2, {40, 9}}, .is_bare = true)},
    {"batch_norm/inference", norm, FLOATS, NORM(BATCH_INFERENCE, {3, {3, 5, 70}})},
    {"batch_norm/inference fuses", inference_fuses, TYPE(F32), PLAIN},
    {"batch_norm/past 2^31", past_2_31, TYPE(BF16), LARGE},
    {"group_norm", norm, FLOATS, NORM(GROUP, {3, {3, 12, 50}}, 4)},
    {"group_norm/channels last", norm, TYPE(BF16) | TYPE(F32),
     NORM(GROUP, {4, {2, 80, 5, 7}}, 2, .is_channels_last = true)},
    {"extreme statistics", extreme_statistics, TYPE(F32), PLAIN},
    {"errors", errors, TYPE(F32), PLAIN},
    {0},
};
