/* Reductions: each over several sets of axes, and at the sizes where another algorithm takes over. */
#include "case.h"

#include <float.h>

typedef kiln_tensor *Reduce(kiln_tensor *x, const int *axes, int axis_count, bool keepdims);

typedef struct ReductionCase {
  Reduce *op;
  Shape shape;
  int axes[3], axis_count; /* all of them if there is none */
} ReductionCase;

#define OVER(function, shape, ...)                                                                           \
  &(const ReductionCase){function, shape, {__VA_ARGS__}, COUNT(int, __VA_ARGS__)}
#define OVER_ALL(function, shape) &(const ReductionCase){function, shape}
#define SIZES(...)                                                                                           \
  {                                                                                                          \
    COUNT(int64_t, __VA_ARGS__), {                                                                           \
      __VA_ARGS__                                                                                            \
    }                                                                                                        \
  }

static bool is_reduced(const ReductionCase *r, int axis) {
  bool named = r->axis_count == 0;
  for (int i = 0; i < r->axis_count; i++)
    named |= (r->axes[i] + r->shape.rank) % r->shape.rank == axis;
  return named;
}

/* The shape with size 1 on the reduced axes, or on the others. */
static Shape part_of(const ReductionCase *r, Shape shape, bool reduced) {
  for (int axis = 0; axis < shape.rank; axis++)
    shape.at[axis] = is_reduced(r, axis) == reduced ? shape.at[axis] : 1;
  return shape;
}

static kiln_tensor *apply(const ReductionCase *r, const TrialArray *x) {
  return r->axis_count ? r->op(x->tensor, r->axes, r->axis_count, true)
                       : r->op(x->tensor, KILN_ALL_AXES, true);
}

static Shape maybe_empty(Trial *t, Shape shape) {
  if (element_count(shape) > 4096)
    return shape;
  shape.at[0] = or_empty(t, shape.at[0]);
  shape.at[shape.rank - 1] = or_empty(t, shape.at[shape.rank - 1]);
  return shape;
}

static kiln_type total_type(kiln_type type) {
  return is_float(type) ? type : (1U << type) & UNSIGNED ? KILN_U64 : KILN_I64;
}

static void sum(Trial *t) {
  const ReductionCase *r = t->data;
  TrialArray *x = input(t, maybe_empty(t, r->shape));
  TrialArray *y = expected(t, total_type(t->type), part_of(r, x->shape, false));
  FOR_EACH_INDEX (i, x->shape)
    add_term(y, i, get(x, i));
  check_close(t, apply(r, x), y, 0);
}

static void prod(Trial *t) {
  const ReductionCase *r = t->data;
  TrialArray *x = input_between(t, t->type, maybe_empty(t, r->shape), is_float(t->type) ? 0.5 : 1, 2);
  TrialArray *y = expected(t, total_type(t->type), part_of(r, x->shape, false));
  FOR_EACH_INDEX (i, y->shape)
    set(y, i, 1);
  FOR_EACH_INDEX (i, x->shape)
    set(y, i, get(y, i) * get(x, i));
  check_close(t, apply(r, x), y, (double)element_count(part_of(r, x->shape, true)));
}

static TrialArray *means_of(Trial *t, const ReductionCase *r, const TrialArray *x, kiln_type type) {
  TrialArray *y = expected(t, type, part_of(r, x->shape, false));
  double count = (double)element_count(part_of(r, x->shape, true));
  FOR_EACH_INDEX (i, y->shape)
    set(y, i, count ? 0 : NAN);
  FOR_EACH_INDEX (i, x->shape)
    add_term(y, i, get(x, i) / count);
  return y;
}

static kiln_type real_type(kiln_type type) {
  return is_float(type) ? type : KILN_F32;
}

static void mean(Trial *t) {
  const ReductionCase *r = t->data;
  TrialArray *x = input(t, maybe_empty(t, r->shape));
  check_close(t, apply(r, x), means_of(t, r, x, real_type(t->type)), 1);
}

static kiln_tensor *sample_variance(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  return kiln_var(x, axes, axis_count, 1, keepdims);
}

static void var(Trial *t) {
  const ReductionCase *r = t->data;
  TrialArray *x = input(t, r->shape), *means = means_of(t, r, x, KILN_F64);
  TrialArray *y = expected(t, real_type(t->type), means->shape);
  double count = (double)element_count(part_of(r, x->shape, true));
  FOR_EACH_INDEX (i, x->shape)
    add_term(y, i, pow(get(x, i) - get(means, i), 2) / (count - 1));
  /* The square of the mean's own error is added to the variance, which shows when that is 0. */
  for (int64_t n = 0; n < y->count; n++)
    y->magnitudes[n] +=
        pow(count * means->magnitudes[n], 2) * (t->type == KILN_F64 ? DBL_EPSILON : FLT_EPSILON);
  check_close(t, apply(r, x), y, 4);
}

static void extreme(Trial *t) {
  const ReductionCase *r = t->data;
  bool is_max = r->op == kiln_max || r->op == kiln_argmax,
       is_position = r->op == kiln_argmin || r->op == kiln_argmax;
  TrialArray *x = input(t, r->shape);
  Shape kept = part_of(r, x->shape, false), reduced = part_of(r, x->shape, true);
  TrialArray *best = expected(t, t->type, kept), *positions = expected(t, KILN_I64, kept);
  FOR_EACH_INDEX (i, x->shape) {
    ElementIndex within = i;
    for (int axis = 0; axis < i.rank; axis++)
      within.at[axis] *= is_reduced(r, axis);
    int64_t position = ravel(within, reduced);
    if (position == 0 || (is_max ? get(x, i) > get(best, i) : get(x, i) < get(best, i))) {
      set(best, i, get(x, i));
      set(positions, i, (double)position);
    }
  }
  check_equal(t, apply(r, x), is_position ? positions : best);
}

static void any_or_all(Trial *t) {
  const ReductionCase *r = t->data;
  bool is_all = r->op == kiln_all;
  Shape shape = maybe_empty(t, r->shape);
  double *values = scratch(t, (size_t)element_count(shape), sizeof *values);
  for (int64_t n = 0; n < element_count(shape); n++)
    values[n] = (n % 47 == 5) != is_all;
  TrialArray *x = given(t, t->type, shape, values), *y = expected(t, KILN_BOOL, part_of(r, shape, false));
  FOR_EACH_INDEX (i, y->shape)
    set(y, i, is_all);
  FOR_EACH_INDEX (i, shape)
    if ((get(x, i) != 0) != is_all)
      set(y, i, !is_all);
  check_equal(t, apply(r, x), y);
}

/* Known answers */

static kiln_tensor *repeated(Trial *t, kiln_type type, double value, const int64_t *shape, int rank) {
  return kiln_broadcast_to(given(t, type, SCALAR, &value)->tensor, shape, rank);
}

static void no_narrow_intermediate(Trial *t) {
  kiln_tensor *x = kiln_contiguous(repeated(t, KILN_F16, 100, KILN_SHAPE(1024)));
  check_equal(t, kiln_mean(x, KILN_ALL_AXES, false), answer(t, KILN_F16, SCALAR, VALUES(100)));
}

static void long_sum(Trial *t) {
  kiln_tensor *ones = repeated(t, KILN_F32, 1, KILN_SHAPE(1 << 29));
  check_equal(t, kiln_sum(ones, KILN_ALL_AXES, false), answer(t, KILN_F32, SCALAR, VALUES(536870912)));
}

static void long_columns(Trial *t) {
  kiln_tensor *x =
      kiln_broadcast_to(given(t, KILN_F32, SHAPE(2), VALUES(1, 2))->tensor, KILN_SHAPE(1 << 25, 2));
  check_equal(t, kiln_sum(x, KILN_AXES(0), false), answer(t, KILN_F32, SHAPE(2), VALUES(1 << 25, 1 << 26)));
}

static void position_past_2_31(Trial *t) {
  kiln_tensor *x = given(t, KILN_U8, SHAPE(3, 1), VALUES(1, 2, 3))->tensor;
  x = kiln_broadcast_to(x, KILN_SHAPE(3, (1 << 30) + 1));
  check_equal(t, kiln_argmax(x, KILN_ALL_AXES, false), answer(t, KILN_I64, SCALAR, VALUES(0x1p31 + 2)));
}

static void nan_is_the_extreme(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(3, 2), VALUES(NAN, 1, 2, NAN, NAN, NAN))->tensor;
  TrialArray *nans = answer(t, t->type, SHAPE(3), VALUES(NAN, NAN, NAN));
  TrialArray *positions = answer(t, KILN_I64, SHAPE(3), VALUES(0, 1, 0));
  check_equal(t, kiln_max(x, KILN_AXES(1), false), nans);
  check_equal(t, kiln_min(x, KILN_AXES(1), false), nans);
  check_equal(t, kiln_argmax(x, KILN_AXES(1), false), positions);
  check_equal(t, kiln_argmin(x, KILN_AXES(1), false), positions);
}

static void first_extreme(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(4), VALUES(2, 4, 3, 4))->tensor;
  check_equal(t, kiln_argmax(x, KILN_ALL_AXES, false), answer(t, KILN_I64, SCALAR, VALUES(1)));
  static const int64_t lengths[] = {5, 20, 3000, 70000};
  for (int i = 0; i < 4; i++) {
    x = kiln_contiguous(repeated(t, t->type, -INFINITY, &lengths[i], 1));
    check_equal(t, kiln_argmax(x, KILN_ALL_AXES, false), answer(t, KILN_I64, SCALAR, VALUES(0)));
  }
}

static void of_a_view(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(3, 4), VALUES(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11))->tensor;
  x = kiln_slice(kiln_transpose(x, 0, 1), 0, 0, 2, 1);
  check_equal(t, kiln_sum(x, KILN_AXES(0), false), answer(t, t->type, SHAPE(3), VALUES(1, 9, 17)));
  check_equal(t, kiln_sum(x, NULL, 0, false), answer(t, t->type, SHAPE(2, 3), VALUES(0, 4, 8, 1, 5, 9)));
}

static void of_nothing(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(3, 0))->tensor;
  check_equal(t, kiln_sum(x, KILN_AXES(1), false), expected(t, t->type, SHAPE(3)));
  check_equal(t, kiln_max(x, KILN_AXES(0), false), expected(t, t->type, SHAPE(0)));
}

static void far_from_zero(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(4), VALUES(80000, 80001, 80002, 80003))->tensor;
  check_equal(t, kiln_var(x, KILN_ALL_AXES, 0, false), answer(t, t->type, SCALAR, VALUES(1.25)));
}

/* Each result is of `even` and `odd` by turns. */
static TrialArray *alternating(Trial *t, const ReductionCase *r, double even, double odd) {
  TrialArray *x = expected(t, t->type, r->shape);
  FOR_EACH_INDEX (i, r->shape)
    set(x, i, i.at[r->axes[0]] % 2 ? odd : even);
  return given(t, t->type, r->shape, x->values);
}

static TrialArray *filled(Trial *t, Shape shape, double value) {
  TrialArray *y = expected(t, t->type, shape);
  FOR_EACH_INDEX (i, shape)
    set(y, i, value);
  return y;
}

/* Means and variances whose sums overflow, or whose terms are nearly all offset. */
static void extreme_moments(Trial *t) {
  const ReductionCase *r = t->data;
  Shape kept = part_of(r, r->shape, false);
  bool is_f64 = t->type == KILN_F64;
  double huge = is_f64 ? 0x1p1023 : 0x1p127, root = is_f64 ? 0x1p510 : 0x1p62;
  double offset = rounded(t->type, 50000.1), ulp = is_f64 ? 0x1p-37 : 0x1p-8;
  const double problems[][3] = {/* the two values, and their variance */
                                {root, -root, root * root},
                                {huge, huge, 0},
                                {huge, -huge, INFINITY},
                                {offset, offset, 0},
                                {offset, offset + ulp, ulp * ulp / 4}};
  for (int i = 0; i < 5; i++) {
    kiln_tensor *x = alternating(t, r, problems[i][0], problems[i][1])->tensor;
    check_equal(t, kiln_var(x, r->axes, 1, 0, true), filled(t, kept, problems[i][2]));
  }
  check_equal(t, apply(r, alternating(t, r, huge, huge)), filled(t, kept, huge));
}

/* All the distances from the first element are alike, so their roundings do not cancel. */
static void var_of_an_outlier(Trial *t) {
  enum { COUNT = 1 << 17 };
  double outlier = rounded(t->type, 0.1), variance = outlier * outlier * (COUNT - 1) / COUNT / COUNT;
  kiln_tensor *x = kiln_slice_assign(kiln_zeros(t->backend, KILN_SHAPE(COUNT), t->type),
                                     KILN_RANGES({0, 0, 1, 1}), VECTOR(t, t->type, outlier));
  check_close(t, kiln_var(x, KILN_ALL_AXES, 0, false), answer(t, t->type, SCALAR, VALUES(variance)), 16);
}

/* The first elements of a ramp say little about its mean. */
static void var_of_a_ramp(Trial *t) {
  const double count = 50001;
  check_close(t, kiln_var(kiln_arange(t->backend, 0, count, 1, t->type), KILN_ALL_AXES, 0, false),
              answer(t, t->type, SCALAR, VALUES((count * count - 1) / 12)), 8);
}

static void moments_of_infinity(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(2, 2), VALUES(INFINITY, 1, 1, -INFINITY))->tensor;
  CHECK_VECTOR(t, kiln_mean(x, KILN_AXES(1), false), t->type, INFINITY, -INFINITY);
  check_equal(t, kiln_subtract(x, kiln_mean(x, KILN_AXES(1), true)),
              answer(t, t->type, SHAPE(2, 2), VALUES(NAN, -INFINITY, INFINITY, NAN)));
  CHECK_VECTOR(t, kiln_var(x, KILN_AXES(1), 0, false), t->type, NAN, NAN);
}

static void var_of_large_integers(Trial *t) {
  kiln_tensor *x = VECTOR(t, t->type, 0x1p30 + 1, 0x1p30 + 3);
  check_equal(t, kiln_var(x, KILN_ALL_AXES, 0, false), answer(t, KILN_F32, SCALAR, VALUES(1)));
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(3, 0))->tensor;
  CHECK_REFUSED(t, kiln_sum(x, KILN_AXES(2), false), "sum(f32[3, 0])", "axis 2");
  CHECK_REFUSED(t, kiln_var(x, KILN_AXES(1, -1), 1, false), "var(f32[3, 0])", "twice");
  CHECK_REFUSED(t, kiln_sum(x, (int[]){0}, -1, false), "sum(f32[3, 0])", "-1 items");
  CHECK_REFUSED(t, kiln_max(x, KILN_AXES(1), false), "max(f32[3, 0])", "size 0");
  CHECK_REFUSED(t, kiln_argmin(x, KILN_ALL_AXES, false), "argmin(f32[3, 0])", "size 0");
}

const Case reductions_cases[] = {
    {"sum/rows", sum, ALL_TYPES, .data = OVER(kiln_sum, SIZES(3, 2, 300), -1)},
    {"sum/columns", sum, ALL_TYPES, .data = OVER(kiln_sum, SIZES(2, 7, 150), 1)},
    {"sum/apart", sum, FLOATS, .data = OVER(kiln_sum, SIZES(3, 4, 2, 5, 6), 0, 2, 4)},
    {"sum/split_rows", sum, TYPE(F32) | TYPE(I8), .data = OVER_ALL(kiln_sum, SIZES(130, 333))},
    {"sum/split_columns", sum, TYPE(BF16) | TYPE(F32), .data = OVER(kiln_sum, SIZES(300, 131), 0)},
    {"prod", prod, ALL_TYPES, .data = OVER(kiln_prod, SIZES(2, 5, 4), 0, 2)},
    {"mean", mean, ALL_TYPES, .data = OVER(kiln_mean, SIZES(4, 3, 21), 0, -1)},
    {"var/rows", var, ALL_TYPES, .data = OVER(sample_variance, SIZES(5, 3, 11), 1, 2)},
    {"var/columns", var, FLOATS, .data = OVER(sample_variance, SIZES(9, 40), 0)},
    {"var/channels", var, FLOATS, .data = OVER(sample_variance, SIZES(9, 3, 4, 70), 0, 2, 3)},
    {"var/apart", var, TYPE(F32) | TYPE(I32), .data = OVER(sample_variance, SIZES(3, 5, 4, 6), 1, 3)},
    {"var/split_channels", var, TYPE(F32), .data = OVER(sample_variance, SIZES(11, 2, 2100), 0, 2)},
    {"min", extreme, ALL_TYPES, .data = OVER(kiln_min, SIZES(3, 5, 7), 1)},
    {"max", extreme, ALL_TYPES, .data = OVER(kiln_max, SIZES(9, 70), 1)},
    {"argmin", extreme, ALL_TYPES, .data = OVER(kiln_argmin, SIZES(5, 3, 70), 0, 2)},
    {"argmax", extreme, ALL_TYPES, .data = OVER(kiln_argmax, SIZES(2, 90, 13), 1)},
    {"argmax/split_rows", extreme, TYPE(F16) | TYPE(F32), .data = OVER(kiln_argmax, SIZES(2, 20011), 1)},
    {"argmin/split_columns", extreme, TYPE(F32) | TYPE(U8), .data = OVER(kiln_argmin, SIZES(7001, 5), 0)},
    {"any", any_or_all, ALL_TYPES, .data = OVER(kiln_any, SIZES(11, 20), 1)},
    {"all", any_or_all, ALL_TYPES, .data = OVER(kiln_all, SIZES(11, 20), 0)},
    {"mean/no_narrow_intermediate", no_narrow_intermediate, TYPE(F16), PLAIN},
    {"sum/2^29_ones", long_sum, TYPE(F32), LARGE},
    {"sum/long_columns", long_columns, TYPE(F32), LARGE},
    {"argmax/past_2^31", position_past_2_31, TYPE(U8), LARGE},
    {"max/nan", nan_is_the_extreme, TYPE(F32) | TYPE(BF16), PLAIN},
    {"argmax/first", first_extreme, TYPE(F32), PLAIN},
    {"sum/of_a_view", of_a_view, TYPE(F32), PLAIN},
    {"sum/of_nothing", of_nothing, TYPE(F32), PLAIN},
    {"var/far_from_zero", far_from_zero, TYPE(F32), PLAIN},
    {"var/extreme_rows", extreme_moments, TYPE(F32) | TYPE(F64), PLAIN, OVER(kiln_mean, SIZES(3, 1000), 1)},
    {"var/extreme_columns", extreme_moments, TYPE(F32) | TYPE(F64), PLAIN,
     OVER(kiln_mean, SIZES(1000, 3), 0)},
    {"var/extreme_split", extreme_moments, TYPE(F32) | TYPE(F64), PLAIN, OVER(kiln_mean, SIZES(40000), 0)},
    {"var/outlier", var_of_an_outlier, TYPE(F32), PLAIN},
    {"var/ramp", var_of_a_ramp, TYPE(F32) | TYPE(F64), PLAIN},
    {"var/infinite", moments_of_infinity, FLOATS, PLAIN},
    {"var/large_integers", var_of_large_integers, TYPE(I32) | TYPE(U64), PLAIN},
    {"errors", errors, TYPE(F32), PLAIN},
    {0},
};
