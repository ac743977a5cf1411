#include "case.h"

typedef struct Lines {
  Shape shape;
  int axis;
} Lines;

/* Softmax */

static void check_softmax(Trial *t, Shape shape, int axis, bool is_log) {
  TrialArray *x = input(t, shape), *y = expected(t, t->type, shape);
  TrialArray *total = expected(t, KILN_F64, with_axis(shape, axis, 1));
  FOR_EACH_INDEX (i, shape)
    add_term(total, i, exp(get(x, i)));
  FOR_EACH_INDEX (i, shape) {
    if (is_log) {
      add_term(y, i, get(x, i));
      add_term(y, i, -log(get(total, i)));
    } else {
      set(y, i, exp(get(x, i)) / get(total, i));
    }
  }
  double length = (double)shape.at[axis < 0 ? axis + shape.rank : axis];
  check_close(t, (is_log ? kiln_log_softmax : kiln_softmax)(x->tensor, axis), y, 14 + sqrt(length));
}

static void softmax_rows(Trial *t) {
  check_softmax(t, SHAPE(or_empty(t, 3), 7, or_empty(t, 45)), -1, false);
}

static void softmax(Trial *t) {
  const Lines *lines = t->data;
  check_softmax(t, lines->shape, lines->axis, false);
}

static void log_softmax(Trial *t) {
  const Lines *lines = t->data;
  check_softmax(t, lines->shape, lines->axis, true);
}

/* Any y will do, since the formulas do not need it to be a softmax. */
static void softmax_backward(Trial *t) {
  const Lines *lines = t->data;
  Shape shape = with_axis(lines->shape, 0, or_empty(t, lines->shape.at[0]));
  TrialArray *y = input(t, shape), *grad = input(t, shape);
  for (int is_log = 0; is_log < 2; is_log++) {
    TrialArray *total = expected(t, KILN_F64, with_axis(shape, lines->axis, 1));
    TrialArray *grad_x = expected(t, t->type, shape);
    FOR_EACH_INDEX (i, shape)
      add_term(total, i, get(grad, i) * (is_log ? 1 : get(y, i)));
    FOR_EACH_INDEX (i, shape) {
      /* The total's own error is relative to its terms. */
      double factor = is_log ? exp(get(y, i)) : get(y, i), reach = (double)shape.at[lines->axis];
      add_term(grad_x, i, get(grad, i) * (is_log ? 1 : get(y, i)));
      add_term(grad_x, i, -factor * get(total, i));
      grad_x->magnitudes[ravel(i, shape)] += fabs(factor) * reach;
    }
    check_close(
        t, (is_log ? kiln_log_softmax_backward : kiln_softmax_backward)(grad->tensor, y->tensor, lines->axis),
        grad_x, 8);
  }
}

static void softmax_extremes(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(3), VALUES(0.3, 0.7, 1.1))->tensor;
  check_equal(t, kiln_softmax(kiln_multiply(x, kiln_scalar(-1.7e14)), 0),
              answer(t, t->type, SHAPE(3), VALUES(1, 0, 0)));
  x = given(t, t->type, SHAPE(3, 2), VALUES(-INFINITY, -INFINITY, NAN, 1, -INFINITY, 3))->tensor;
  check_equal(t, kiln_softmax(x, 1), answer(t, t->type, SHAPE(3, 2), VALUES(NAN, NAN, NAN, NAN, 0, 1)));
}

/* Whole tiles of -inf come before the only finite element. */
static void softmax_late_start(Trial *t) {
  enum { LENGTH = 9000 };
  double *values = scratch(t, LENGTH, sizeof *values);
  for (int i = 0; i < LENGTH - 1; i++)
    values[i] = -INFINITY;
  kiln_tensor *x = given(t, t->type, SHAPE(LENGTH), values)->tensor;
  check_equal(t, kiln_log_softmax(x, 0), answer(t, t->type, SHAPE(LENGTH), values));
}

/* The maximum's result is minus the other exponentials, which are too small to change a sum with 1. The
 * maximum comes last, so a line of several tiles first takes another element for it. */
static void log_softmax_dominated(Trial *t) {
  const Lines *lines = t->data;
  int64_t length = lines->shape.at[lines->axis];
  double low = t->type == KILN_F64 ? -50 : -30, rest = log1p((double)(length - 1) * exp(low));
  TrialArray *x = expected(t, t->type, lines->shape), *y = expected(t, t->type, lines->shape);
  FOR_EACH_INDEX (i, x->shape) {
    set(x, i, i.at[lines->axis] == length - 1 ? 0 : low);
    set(y, i, get(x, i) - rest);
  }
  kiln_tensor *scores = given(t, t->type, x->shape, x->values)->tensor;
  check_close(t, kiln_log_softmax(scores, lines->axis), y, 14 + sqrt((double)length));
}

/* Norms */

/* An array over the normalised axes, or else `neutral`. */
static double affine_term(const TrialArray *array, ElementIndex index, double neutral) {
  return array ? get(array, index) : neutral;
}

static void check_norm(Trial *t, Shape shape, int first_axis, bool is_centred, bool is_affine) {
  Shape rows = shape, axes = shape;
  for (int axis = 0; axis < shape.rank; axis++)
    if (axis < first_axis)
      axes = without_axis(axes, 0);
    else
      rows.at[axis] = 1;
  TrialArray *x = input(t, shape), *y = expected(t, t->type, shape);
  TrialArray *weight = is_affine ? input(t, axes) : NULL,
             *bias = is_affine && is_centred ? input(t, axes) : NULL;
  TrialArray *mean = expected(t, KILN_F64, rows), *variance = expected(t, KILN_F64, rows);
  double length = (double)element_count(axes), eps = 0.01;
  FOR_EACH_INDEX (i, shape)
    add_term(mean, i, is_centred ? get(x, i) / length : 0);
  FOR_EACH_INDEX (i, shape)
    add_term(variance, i, pow(get(x, i) - get(mean, i), 2) / length);
  FOR_EACH_INDEX (i, shape) {
    /* The mean's own error is relative to the elements, which are up to 2. */
    double factor = affine_term(weight, i, 1) / sqrt(get(variance, i) + eps), reach = is_centred ? 2 : 0;
    add_term(y, i, (get(x, i) + reach) * factor);
    add_term(y, i, -(get(mean, i) + reach) * factor);
    add_term(y, i, affine_term(bias, i, 0));
  }
  kiln_tensor *w = weight ? weight->tensor : NULL, *b = bias ? bias->tensor : NULL;
  kiln_tensor *result = is_centred ? kiln_layer_norm(x->tensor, w, b, first_axis, eps)
                                   : kiln_rms_norm(x->tensor, w, first_axis, eps);
  check_close(t, result, y, 10 + sqrt(length));
}

static void layer_norm_rows(Trial *t) {
  check_norm(t, SHAPE(or_empty(t, 3), 7, or_empty(t, 45)), 2, true, true);
}

static void layer_norm_bare(Trial *t) {
  check_norm(t, SHAPE(4, 5, 30), 1, true, false);
}

static void layer_norm_long(Trial *t) {
  check_norm(t, SHAPE(2, 9001), 1, true, true);
}

static void rms_norm(Trial *t) {
  const Lines *lines = t->data;
  check_norm(t, lines->shape, lines->axis, false, true);
}

static void layer_norm_offset(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(4), VALUES(80000, 80001, 80002, 80003))->tensor;
  double step = 1 / sqrt(1.25);
  check_close(t, kiln_layer_norm(x, NULL, NULL, -1, 0),
              answer(t, t->type, SHAPE(4), VALUES(-1.5 * step, -0.5 * step, 0.5 * step, 1.5 * step)), 6);
}

/* Each row alternates about a centre, so that its norms are known. Ordinary rows lie between those on which
 * the plain formulas cancel, overflow or underflow. */
static void extreme_rows(Trial *t) {
  int64_t length = *(const int64_t *)t->data;
  bool is_f64 = t->type == KILN_F64;
  double offset = rounded(t->type, 50000.1), ulp = rounding_ulps(t->type) * (is_f64 ? 0x1p-36 : 0x1p-7);
  double huge = t->type == KILN_F16 ? 0x1p15 : is_f64 ? 0x1p1023 : 0x1p127, tiny = 1 / huge;
  const double rows[][2] = {{offset, offset}, {1, -1},      {offset + ulp, offset}, {huge, -huge},
                            {3, 1},           {huge, huge}, {tiny, -tiny}};
  Shape shape = SHAPE(sizeof rows / sizeof *rows, length);
  TrialArray *x = expected(t, t->type, shape), *centred = expected(t, t->type, shape);
  TrialArray *scaled = expected(t, t->type, shape);
  FOR_EACH_INDEX (i, shape) {
    const double *row = rows[i.at[0]];
    set(x, i, row[i.at[1] % 2]);
    set(centred, i, row[0] == row[1] ? NAN : i.at[1] % 2 ? -1 : 1);
    set(scaled, i, get(x, i) / row[0] / sqrt((1 + pow(row[1] / row[0], 2)) / 2));
  }
  kiln_tensor *all = given(t, t->type, shape, x->values)->tensor;
  check_close(t, kiln_layer_norm(all, NULL, NULL, 1, 0), centred, 10);
  check_close(t, kiln_rms_norm(all, NULL, 1, 0), scaled, 10 + (double)length / 64);
  check_equal(t, kiln_slice(kiln_layer_norm(all, NULL, NULL, 1, 1e-5), 0, 0, 6, 5),
              expected(t, t->type, SHAPE(2, length)));
}

static void layer_norm_constant(Trial *t) {
  CHECK_VECTOR(t, kiln_layer_norm(VECTOR(t, t->type, 50000.1, 50000.1, 50000.1), NULL, NULL, 0, 1e-5),
               t->type, 0, 0, 0);
}

/* Rows of 0, 2, 0, 2... */
static void past_2_31(Trial *t) {
  enum { LENGTH = 1024 };
  int64_t rows = (INT64_C(1) << 31) / LENGTH + 3;
  double *values = scratch(t, LENGTH, sizeof *values);
  for (int i = 1; i < LENGTH; i += 2)
    values[i] = 2;
  kiln_tensor *x =
      kiln_broadcast_to(given(t, t->type, SHAPE(LENGTH), values)->tensor, KILN_SHAPE(rows, LENGTH));
  bool is_softmax = *(const bool *)t->data;
  kiln_tensor *y = is_softmax ? kiln_softmax(x, 1) : kiln_layer_norm(x, NULL, NULL, 1, 0);
  check_ok(t, kiln_evaluate(&y, 1));
  check_element(t, y, AT(rows - 1, LENGTH - 1),
                is_softmax ? rounded(t->type, 2 / (1 + exp(-2)) / LENGTH) : 1);
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3))->tensor, *pair = input(t, SHAPE(2))->tensor;
  CHECK_REFUSED(t, kiln_softmax(x, 2), "softmax", "[2, 3]", "axis");
  CHECK_REFUSED(t, kiln_log_softmax(x, -3), "log_softmax", "[2, 3]", "axis");
  CHECK_REFUSED(t, kiln_softmax_backward(pair, x, 0), "softmax_backward", "grad must have the shape [2, 3]");
  CHECK_REFUSED(t, kiln_log_softmax_backward(x, x, 2), "log_softmax_backward", "axis 2");
  CHECK_REFUSED(t, kiln_layer_norm(x, NULL, pair, 1, 0), "layer_norm", "[2, 3]",
                "bias must have the shape [3]");
  CHECK_REFUSED(t, kiln_rms_norm(x, pair, 0, 0), "rms_norm", "weight must have the shape [2, 3]");
  CHECK_REFUSED(t, kiln_rms_norm(x, NULL, 1, -1), "rms_norm", "eps");
}

#define LINES(...)                                                                                           \
  CROSSED, &(const Lines) {                                                                                  \
    __VA_ARGS__                                                                                              \
  }

const Case normalization_cases[] = {
    {"softmax", softmax_rows, FLOATS},
    {"softmax/long", softmax, FLOATS, LINES({2, {2, 9001}}, 1)},
    {"softmax/columns", softmax, FLOATS, LINES({3, {2, 70, 37}}, 1)},
    {"softmax/few columns", softmax, FLOATS, LINES({4, {2, 50, 2, 3}}, 1)},
    {"softmax/extremes", softmax_extremes, TYPE(F32), PLAIN},
    {"softmax_backward", softmax_backward, FLOATS, LINES({3, {3, 7, 45}}, 2)},
    {"softmax_backward/columns", softmax_backward, TYPE(F32), LINES({3, {2, 70, 37}}, 1)},
    {"log_softmax", log_softmax, FLOATS, LINES({2, {5, 600}}, -1)},
    {"log_softmax/columns", log_softmax, FLOATS, LINES({2, {33, 9}}, 0)},
    {"log_softmax/late start", softmax_late_start, TYPE(F32), PLAIN},
    {"log_softmax/dominated", log_softmax_dominated, FLOATS, PLAIN, &(const Lines){{1, {3}}, 0}},
    {"log_softmax/dominated, long", log_softmax_dominated, TYPE(F32), PLAIN, &(const Lines){{1, {4500}}, 0}},
    {"log_softmax/dominated, columns", log_softmax_dominated, TYPE(F32), PLAIN,
     &(const Lines){{2, {40, 9}}, 0}},
    {"layer_norm", layer_norm_rows, FLOATS},
    {"layer_norm/two axes, no weights", layer_norm_bare, FLOATS},
    {"layer_norm/long", layer_norm_long, FLOATS},
    {"layer_norm/large mean", layer_norm_offset, TYPE(F32), PLAIN},
    {"layer_norm/constant", layer_norm_constant, FLOATS, PLAIN},
    {"layer_norm/extreme rows", extreme_rows, FLOATS, PLAIN, &(const int64_t){6}},
    {"layer_norm/extreme rows, long", extreme_rows, TYPE(F32) | TYPE(F64), PLAIN, &(const int64_t){9002}},
    {"rms_norm", rms_norm, FLOATS, LINES({2, {5, 600}}, 1)},
    {"rms_norm/long", rms_norm, FLOATS, LINES({1, {9001}}, 0)},
    {"softmax/past 2^31", past_2_31, TYPE(BF16), LARGE, &(const bool){true}},
    {"layer_norm/past 2^31", past_2_31, TYPE(BF16), LARGE, &(const bool){false}},
    {"softmax/errors", errors, TYPE(F32), PLAIN},
    {0},
};
