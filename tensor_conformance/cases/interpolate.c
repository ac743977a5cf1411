/* Interpolation and its gradient. */
#include "case.h"

typedef struct InterpolationCase {
  Shape x, result;
  kiln_interpolation mode;
  bool align_corners;
  bool is_channels_last;
} InterpolationCase;

static const int tap_counts[] = {
    [KILN_INTERPOLATION_NEAREST] = 1, [KILN_INTERPOLATION_LINEAR] = 2, [KILN_INTERPOLATION_CUBIC] = 4};

/* Keys' kernel, with a = -0.75. */
static double cubic(double distance) {
  const double a = -0.75;
  return distance <= 1 ? (a + 2) * pow(distance, 3) - (a + 3) * pow(distance, 2) + 1
                       : a * pow(distance, 3) - 5 * a * pow(distance, 2) + 8 * a * distance - 4 * a;
}

/* The weight of one of an output's taps along an axis, and the input that it reads. */
static double tap_weight(const InterpolationCase *problem, int axis, int64_t out, int64_t tap, int64_t *in) {
  int64_t inputs = problem->x.at[axis], outputs = problem->result.at[axis];
  if (problem->mode == KILN_INTERPOLATION_NEAREST) {
    *in = out * inputs / outputs;
    return 1;
  }
  double place = problem->align_corners ? out * (inputs - 1) / fmax(outputs - 1, 1)
                                        : (out + 0.5) * inputs / outputs - 0.5;
  double position = floor(place) + tap - (problem->mode == KILN_INTERPOLATION_CUBIC);
  *in = (int64_t)fmin(fmax(position, 0), inputs - 1);
  return problem->mode == KILN_INTERPOLATION_CUBIC ? cubic(fabs(place - position))
                                                   : 1 - fabs(place - position);
}

/* A weight's error is relative to 1 rather than to itself, so a term's tolerance follows its value alone. */
static void add_weighted(TrialArray *array, ElementIndex index, double value, double weight) {
  add_term(array, index, value * weight);
  array->magnitudes[ravel(index, array->shape)] += fabs(value) * (1 - fabs(weight));
}

static void interpolate(Trial *t) {
  const InterpolationCase *problem = t->data;
  int64_t batch = or_empty(t, problem->x.at[0]);
  TrialArray *x = input(t, with_axis(problem->x, 0, batch)),
             *grad = input(t, with_axis(problem->result, 0, batch));
  TrialArray *y = expected(t, t->type, grad->shape), *grad_x = expected(t, t->type, x->shape);
  int count = tap_counts[problem->mode];
  Shape taps = {x->shape.rank - 2, {count, count, count}};
  FOR_EACH_INDEX (out, y->shape) {
    FOR_EACH_INDEX (tap, taps) {
      ElementIndex in = out;
      double weight = 1;
      for (int axis = 2; axis < out.rank; axis++)
        weight *= tap_weight(problem, axis, out.at[axis], tap.at[axis - 2], &in.at[axis]);
      add_weighted(y, out, get(x, in), weight);
      add_weighted(grad_x, in, get(grad, out), weight);
    }
  }
  /* A position's error in f64 grows with the position. */
  double ulps = 8 * taps.rank + (t->type == KILN_F64 ? x->shape.at[x->shape.rank - 1] : 0);
  kiln_tensor *from = x->tensor;
  if (problem->is_channels_last)
    from = kiln_permute_dims(kiln_contiguous(kiln_permute_dims(from, KILN_AXES(0, 2, 3, 1))),
                             KILN_AXES(0, 3, 1, 2));
  kiln_tensor *result =
      kiln_interpolate(from, y->shape.at + 2, taps.rank, problem->mode, problem->align_corners);
  if (count == 1)
    check_equal(t, result, y);
  else
    check_close(t, result, y, ulps);
  if (is_float(t->type))
    check_close(t, kiln_interpolate_backward(grad->tensor, from, problem->mode, problem->align_corners),
                grad_x, count == 1 ? 0 : ulps);
}

static void known_answers(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(1, 1, 2), VALUES(0, 12))->tensor;
  const int64_t size = 4;
  check_equal(t, kiln_interpolate(x, &size, 1, KILN_INTERPOLATION_LINEAR, false),
              answer(t, t->type, SHAPE(1, 1, 4), VALUES(0, 3, 9, 12)));
  check_equal(t, kiln_interpolate(x, &size, 1, KILN_INTERPOLATION_CUBIC, false),
              answer(t, t->type, SHAPE(1, 1, 4), VALUES(-1.265625, 2.71875, 9.28125, 13.265625)));
}

/* In f32, 41 * (2 / 82) is just under 1, so PyTorch takes the first input 42 times. */
static void nearest_rounding(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(1, 1, 2), VALUES(1, 2))->tensor;
  kiln_tensor *y = kiln_interpolate(x, (int64_t[]){82}, 1, KILN_INTERPOLATION_NEAREST, false);
  check_equal(t, kiln_interpolate_backward(y, x, KILN_INTERPOLATION_NEAREST, false),
              answer(t, t->type, SHAPE(1, 1, 2), VALUES(42, 80)));
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3, 4))->tensor;
  kiln_tensor *integers = input_between(t, KILN_U8, SHAPE(2, 3, 4), 0, 1)->tensor;
  const int64_t sizes[] = {5, 5};
  CHECK_REFUSED(t, kiln_interpolate(x, sizes, 2, KILN_INTERPOLATION_LINEAR, false), "interpolate",
                "[2, 3, 4]");
  CHECK_REFUSED(t, kiln_interpolate(x, NULL, 1, KILN_INTERPOLATION_LINEAR, false), "interpolate", "sizes");
  CHECK_REFUSED(t, kiln_interpolate(x, sizes, 1, KILN_INTERPOLATION_NEAREST, true), "align_corners");
  CHECK_REFUSED(t, kiln_interpolate(x, sizes, 1, (kiln_interpolation)3, false), "mode");
  CHECK_REFUSED(t, kiln_interpolate(integers, sizes, 1, KILN_INTERPOLATION_CUBIC, false), "interpolate",
                "u8");
  CHECK_REFUSED(t,
                kiln_interpolate_backward(input(t, SHAPE(2, 3))->tensor, x, KILN_INTERPOLATION_LINEAR, false),
                "interpolate_backward", "[2, 3]");
}

#define PROBLEM(...)                                                                                         \
  CROSSED, &(const InterpolationCase) {                                                                      \
    __VA_ARGS__                                                                                              \
  }

/* An output that falls on an input has nothing to do with that input's neighbours. */
static void beside_infinity(Trial *t) {
  TrialArray *x = given(t, t->type, SHAPE(1, 1, 3), VALUES(1, INFINITY, 2));
  check_equal(t, kiln_interpolate(x->tensor, KILN_SHAPE(5), KILN_INTERPOLATION_LINEAR, true),
              answer(t, t->type, SHAPE(1, 1, 5), VALUES(1, INFINITY, INFINITY, INFINITY, 2)));
  check_equal(t, kiln_interpolate(x->tensor, KILN_SHAPE(3), KILN_INTERPOLATION_CUBIC, false), x);
  check_equal(
      t, kiln_interpolate(kiln_expand_dims(x->tensor, -1), KILN_SHAPE(5, 1), KILN_INTERPOLATION_LINEAR, true),
      answer(t, t->type, SHAPE(1, 1, 5, 1), VALUES(1, INFINITY, INFINITY, INFINITY, 2)));
  check_equal(t, kiln_interpolate_backward(x->tensor, x->tensor, KILN_INTERPOLATION_LINEAR, false), x);
}

const Case interpolate_cases[] = {
    {"interpolate/nearest_2d", interpolate, ALL_TYPES, PROBLEM({4, {2, 3, 9, 30}}, {4, {2, 3, 4, 77}})},
    {"interpolate/nearest_3d", interpolate, FLOATS, PROBLEM({5, {1, 19, 2, 3, 3}}, {5, {1, 19, 4, 7, 2}})},
    {"interpolate/linear", interpolate, FLOATS,
     PROBLEM({3, {2, 3, 70}}, {3, {2, 3, 23}}, KILN_INTERPOLATION_LINEAR)},
    {"interpolate/bilinear", interpolate, FLOATS,
     PROBLEM({4, {2, 19, 3, 5}}, {4, {2, 19, 17, 12}}, KILN_INTERPOLATION_LINEAR)},
    {"interpolate/trilinear_aligned", interpolate, FLOATS,
     PROBLEM({5, {1, 2, 1, 4, 5}}, {5, {1, 2, 3, 1, 13}}, KILN_INTERPOLATION_LINEAR, true)},
    {"interpolate/bicubic", interpolate, FLOATS,
     PROBLEM({4, {2, 2, 7, 4}}, {4, {2, 2, 5, 19}}, KILN_INTERPOLATION_CUBIC)},
    {"interpolate/bicubic_aligned", interpolate, FLOATS,
     PROBLEM({4, {1, 9, 2, 9}}, {4, {1, 9, 7, 3}}, KILN_INTERPOLATION_CUBIC, true)},
    {"interpolate/bilinear_doubled", interpolate, FLOATS,
     PROBLEM({4, {2, 3, 19, 70}}, {4, {2, 3, 38, 140}}, KILN_INTERPOLATION_LINEAR)},
    {"interpolate/bilinear_channels_last", interpolate, FLOATS,
     PROBLEM({4, {2, 19, 4, 21}}, {4, {2, 19, 7, 42}}, KILN_INTERPOLATION_LINEAR, .is_channels_last = true)},
    {"interpolate/bicubic_tripled", interpolate, TYPE(F32),
     PROBLEM({4, {1, 2, 5, 9}}, {4, {1, 2, 15, 27}}, KILN_INTERPOLATION_CUBIC)},
    {"interpolate/nearest_quadrupled", interpolate, TYPE(BF16) | TYPE(U8),
     PROBLEM({4, {2, 2, 3, 9}}, {4, {2, 2, 9, 36}})},
    {"interpolate/known_answers", known_answers, FLOATS, PLAIN},
    {"interpolate/nearest_rounding", nearest_rounding, TYPE(F32), PLAIN},
    {"interpolate/errors", errors, TYPE(F32), PLAIN},
    {"interpolate/beside_infinity", beside_infinity, FLOATS, PLAIN},
    {0},
};
