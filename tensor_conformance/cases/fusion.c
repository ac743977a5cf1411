/* What fuses into one launch, and that it gives the very numbers that it gives unfused. */
#include "case.h"

typedef struct Pattern {
  kiln_tensor *(*build)(kiln_tensor *x, kiln_tensor *row);
  Shape shape; /* x's, whose last axis the row has */
  bool sums;   /* so the inputs are small integers, whose sums are exact in any order */
} Pattern;

#define PATTERN(function, sums, ...)                                                                         \
  .data = &(const Pattern) {                                                                                 \
    function, {COUNT(int64_t, __VA_ARGS__), {__VA_ARGS__}}, sums                                             \
  }

static kiln_tensor *ten_ops(kiln_tensor *x, kiln_tensor *row) {
  kiln_tensor *y = kiln_relu(kiln_add(kiln_multiply(x, kiln_scalar(1.1)), row));
  y = kiln_minimum(kiln_square(kiln_add(y, kiln_scalar(0.3))), kiln_scalar(6.1));
  return kiln_negative(kiln_multiply(kiln_add(y, kiln_abs(x)), kiln_scalar(0.7)));
}

static kiln_tensor *across_views(kiln_tensor *x, kiln_tensor *row) {
  kiln_tensor *y = kiln_transpose(kiln_multiply(x, kiln_exp(row)), 0, 1);
  y = kiln_slice(kiln_flip(kiln_tanh(y), KILN_AXES(0)), 1, 1, INT64_MAX, 2);
  return kiln_add(kiln_expand_dims(y, 0), kiln_reshape(kiln_square(row), KILN_SHAPE(-1, 1)));
}

static kiln_tensor *across_casts(kiln_tensor *x, kiln_tensor *row) {
  kiln_tensor *whole = kiln_astype(kiln_multiply(x, kiln_scalar(50)), KILN_I8);
  kiln_tensor *y = kiln_divide(kiln_astype(kiln_multiply(whole, whole), KILN_BF16), kiln_scalar(7));
  return kiln_where(kiln_less(x, row), kiln_astype(y, KILN_F64), kiln_astype(x, KILN_F16));
}

static kiln_tensor *with_creation(kiln_tensor *x, kiln_tensor *row) {
  kiln_backend *backend = kiln_tensor_backend(x);
  kiln_backend_seed(backend, 7);
  kiln_tensor *kept = kiln_bernoulli(backend, kiln_tensor_shape(x), 2, 0.5, KILN_BOOL);
  kiln_tensor *steps = kiln_arange(backend, 0, (double)kiln_tensor_size(row), 1, KILN_F32);
  return kiln_where(kept, kiln_multiply(x, steps), kiln_ones(backend, KILN_SHAPE(1, 1), KILN_F32));
}

static kiln_tensor *around_rows(kiln_tensor *x, kiln_tensor *row) {
  return kiln_sqrt(kiln_sum(kiln_square(kiln_subtract(x, row)), KILN_AXES(1), false));
}

static kiln_tensor *around_columns(kiln_tensor *x, kiln_tensor *row) {
  return kiln_divide(row, kiln_max(kiln_exp(kiln_add(x, row)), KILN_AXES(0), false));
}

/* Rounding keeps the second sum's terms whole. */
static kiln_tensor *layer_norm(kiln_tensor *x, kiln_tensor *row) {
  kiln_tensor *centred = kiln_subtract(x, kiln_mean(x, KILN_AXES(-1), true));
  kiln_tensor *variance = kiln_mean(kiln_round(kiln_square(centred)), KILN_AXES(-1), true);
  return kiln_multiply(kiln_multiply(centred, kiln_rsqrt(kiln_add(variance, kiln_scalar(1e-5)))), row);
}

static kiln_tensor *matmul_epilogue(kiln_tensor *x, kiln_tensor *row) {
  return kiln_gelu(kiln_add(kiln_multiply(kiln_matmul(x, x), kiln_scalar(0.01)), row));
}

static kiln_tensor *rotary(kiln_tensor *x, kiln_tensor *row) {
  kiln_tensor *halves[] = {kiln_negative(kiln_slice(x, -1, kiln_tensor_size(row) / 2, INT64_MAX, 1)),
                           kiln_slice(x, -1, 0, kiln_tensor_size(row) / 2, 1)};
  return kiln_add(kiln_multiply(x, kiln_cos(row)), kiln_multiply(kiln_concat(halves, 2, -1), kiln_sin(row)));
}

static kiln_tensor *around_padding(kiln_tensor *x, kiln_tensor *row) {
  return kiln_relu(kiln_pad(kiln_add(x, row), KILN_SHAPE(1, 2, 3, -1), KILN_PAD_CONSTANT, kiln_scalar(0.5)));
}

static kiln_tensor *around_reflection(kiln_tensor *x, kiln_tensor *row) {
  (void)row;
  return kiln_relu(kiln_pad(x, KILN_SHAPE(2, 1, 1, 3), KILN_PAD_REFLECT, NULL));
}

/* The flip reverses the parts, the slice leaves one out, and the reshape merges the axis that is cut. */
static kiln_tensor *views_of_concat(kiln_tensor *x, kiln_tensor *row) {
  kiln_tensor *y = kiln_concat(KILN_TENSORS(x, kiln_square(x), kiln_expand_dims(row, 0), x), 0);
  y = kiln_slice(kiln_flip(kiln_reshape(y, KILN_SHAPE(-1)), KILN_AXES(0)), 0, 5, -kiln_tensor_size(x), 3);
  return kiln_negative(y);
}

static kiln_tensor *sum_of_concat(kiln_tensor *x, kiln_tensor *row) {
  return kiln_sum(kiln_concat(KILN_TENSORS(kiln_multiply(x, row), x), 1), KILN_AXES(1), false);
}

static kiln_tensor *concat_in_rows(kiln_tensor *x, kiln_tensor *row) {
  kiln_tensor *y = kiln_concat(KILN_TENSORS(x, kiln_add(x, row)), -1);
  return kiln_subtract(y, kiln_max(y, KILN_AXES(-1), true));
}

static kiln_tensor *concat_in_epilogue(kiln_tensor *x, kiln_tensor *row) {
  (void)row;
  kiln_tensor *rolled =
      kiln_concat(KILN_TENSORS(kiln_slice(x, 1, 8, INT64_MAX, 1), kiln_slice(x, 1, 0, 8, 1)), 1);
  return kiln_add(kiln_matmul(x, x), rolled);
}

static kiln_tensor *range_of_rows(kiln_tensor *x, kiln_tensor *row) {
  x = kiln_multiply(x, row);
  return kiln_subtract(kiln_max(x, KILN_AXES(1), false), kiln_min(x, KILN_AXES(1), false));
}

static kiln_tensor *matmul_by_ones(kiln_tensor *x, kiln_tensor *row) {
  int64_t size = kiln_tensor_size(row);
  kiln_tensor *ones = kiln_ones(kiln_tensor_backend(x), KILN_SHAPE(size, size), kiln_tensor_type(x));
  return kiln_relu(kiln_add(kiln_matmul(x, ones), row));
}

static kiln_tensor *pattern_input(Trial *t, const Pattern *pattern, Shape shape) {
  if (!pattern->sums)
    return input(t, shape)->tensor;
  return given(t, t->type, shape, input_between(t, KILN_I8, shape, -5, 5)->values)->tensor;
}

static size_t launches_to_evaluate(Trial *t, kiln_tensor *const *tensors, size_t count) {
  size_t before = backend_info(t).launches;
  check_ok(t, kiln_evaluate(tensors, count));
  return backend_info(t).launches - before;
}

/* With fusion off, each op has run by the time that it returns. */
static void check_one_launch(Trial *t, kiln_tensor *const *tensors, size_t count) {
  size_t launches = launches_to_evaluate(t, tensors, count);
  check_that(t, launches == (t->mode != UNFUSED), "evaluating took %zu launches", launches);
}

static void fuses(Trial *t) {
  const Pattern *pattern = t->data;
  kiln_tensor *x = pattern_input(t, pattern, pattern->shape);
  kiln_tensor *row = pattern_input(t, pattern, SHAPE(pattern->shape.at[pattern->shape.rank - 1]));
  kiln_tensor *y = pattern->build(x, row);
  check_one_launch(t, &y, 1);
  kiln_backend_set_fusion(t->backend, t->mode == UNFUSED);
  check_equal(t, y, read_back(t, pattern->build(x, row)));
}

static void several_results(Trial *t) {
  kiln_tensor *sum = kiln_add(VECTOR(t, t->type, 1, -2), VECTOR(t, t->type, 3, -4));
  kiln_tensor *results[] = {kiln_square(sum), kiln_less(sum, kiln_scalar_int(0)), sum};
  check_one_launch(t, results, 3);
  size_t before = backend_info(t).launches;
  CHECK_VECTOR(t, results[0], t->type, 16, 36);
  CHECK_VECTOR(t, results[1], KILN_BOOL, 0, 1);
  CHECK_VECTOR(t, results[2], t->type, 4, -6);
  check_that(t, backend_info(t).launches == before, "a result was left pending");
}

typedef struct Siblings {
  Shape shape;
  int axis_count, axes[3];
} Siblings;

/* The variance comes between the others, so it both joins a pass and has its own joined. A part's sum is a
 * launch of its own, so only a pass that is not split takes just one. */
static void sibling_reductions(Trial *t) {
  const Siblings *data = t->data;
  kiln_tensor *x =
      given(t, t->type, data->shape, input_between(t, KILN_I8, data->shape, -5, 5)->values)->tensor;
  kiln_tensor *results[2][4];
  for (int round = 0; round < 2; round++) {
    results[round][0] = kiln_mean(x, data->axes, data->axis_count, false);
    results[round][1] = kiln_sqrt(kiln_var(x, data->axes, data->axis_count, 1, true));
    results[round][2] = kiln_sum(kiln_square(x), data->axes, data->axis_count, false);
    results[round][3] = kiln_max(x, data->axes, data->axis_count, true);
    if (round == 0 && element_count(data->shape) < 1 << 14)
      check_one_launch(t, results[0], 4);
    kiln_backend_set_fusion(t->backend, false);
  }
  for (int i = 0; i < 4; i++) {
    TrialArray *alone = read_back(t, results[1][i]);
    check_close(t, results[0][i], answer(t, alone->type, alone->shape, alone->values),
                i == 1 ? 8 + 2 * rounding_ulps(t->type) : 0);
  }
}

/* Each sum overflows, and so do the squares of the second column, whose first elements are far from its mean. */
static void siblings_that_overflow(Trial *t) {
  TrialArray *values = expected(t, KILN_F32, SHAPE(256, 2));
  FOR_EACH_INDEX (i, values->shape)
    set(values, i, i.at[1] == 0 ? 0x1p127 : i.at[0] < 128 ? 0x1p63 : -0x1p63);
  kiln_tensor *columns = given(t, KILN_F32, values->shape, values->values)->tensor;
  kiln_tensor *rows = kiln_contiguous(kiln_transpose(columns, 0, 1));
  for (int axis = 0; axis < 2; axis++) {
    kiln_tensor *x = axis ? rows : columns;
    kiln_tensor *results[] = {kiln_var(x, &axis, 1, 0, false), kiln_mean(x, &axis, 1, false)};
    check_ok(t, kiln_evaluate(results, 2));
    CHECK_VECTOR(t, results[0], KILN_F32, 0, 0x1p126);
    CHECK_VECTOR(t, results[1], KILN_F32, 0x1p127, 0);
  }
}

/* The column has one element for each row, so it can share the launch that computes the whole. */
static void whole_and_column(Trial *t) {
  kiln_tensor *a = given(t, t->type, SHAPE(2, 2), VALUES(1, 2, 2, 0))->tensor;
  kiln_scope_begin();
  kiln_tensor *x = kiln_subtract(kiln_matmul(a, a), a);
  kiln_tensor *whole = kiln_scope_end(kiln_add(x, kiln_max(x, KILN_AXES(1), true)));
  kiln_tensor *column = kiln_astype(kiln_slice(whole, 1, 1, 2, 1), KILN_I32);
  check_ok(t, kiln_evaluate((kiln_tensor *[]){column, whole}, 2));
  check_equal(t, whole, answer(t, t->type, SHAPE(2, 2), VALUES(8, 4, 4, 8)));
  check_equal(t, column, answer(t, KILN_I32, SHAPE(2, 1), VALUES(4, 8)));
}

/* Each kernel writes its own part of the result. */
static void concat_of_matmuls(Trial *t) {
  kiln_tensor *a = given(t, t->type, SHAPE(2, 2), VALUES(1, 2, 3, 4))->tensor;
  kiln_scope_begin();
  kiln_tensor *square = kiln_matmul(a, a), *gram = kiln_matmul(a, kiln_transpose(a, 0, 1));
  kiln_tensor *y = kiln_scope_end(kiln_concat(KILN_TENSORS(square, kiln_negative(gram)), 1));
  size_t launches = launches_to_evaluate(t, &y, 1);
  check_that(t, launches == (t->mode == UNFUSED ? 0 : 2), "evaluating took %zu launches", launches);
  check_equal(t, y, answer(t, t->type, SHAPE(2, 4), VALUES(7, 10, -5, -11, 15, 22, -11, -25)));
}

/* The sizes are whole vectors, or some are not. Each update has its own rate, and all share a scale. */
static void many_updates(Trial *t) {
  enum { UPDATES = 50 };
  int64_t granule = *(const int64_t *)t->data;
  kiln_tensor *scale = kiln_reshape(VECTOR(t, KILN_F32, 2), NULL, 0), *updated[UPDATES];
  TrialArray *wanted[UPDATES];
  for (int n = 0; n < UPDATES; n++) {
    Shape shape = n % 3 ? SHAPE(granule * (2 + n % 4)) : SHAPE(1 + 5 * n, 9 * granule);
    TrialArray *weight = input_between(t, KILN_I8, shape, -9, 9),
               *grad = input_between(t, KILN_I8, shape, -2, 2);
    wanted[n] = expected(t, t->type, shape);
    FOR_EACH_INDEX (i, shape)
      set(wanted[n], i, get(weight, i) - 2 * (n % 7) * get(grad, i));
    kiln_tensor *step = kiln_multiply(kiln_multiply(grad->tensor, scale), kiln_scalar_int(n % 7));
    updated[n] = kiln_subtract(given(t, t->type, shape, weight->values)->tensor, kiln_astype(step, t->type));
  }
  check_one_launch(t, updated, UPDATES);
  for (int n = 0; n < UPDATES; n++)
    check_equal(t, updated[n], wanted[n]);
}

/* The row fills its tile, so no padding adds a 0. */
static void sum_of_negative_zeros(Trial *t) {
  kiln_tensor *x = VECTOR(t, t->type, -0.0, -0.0), *total = kiln_sum(x, KILN_AXES(0), true);
  CHECK_VECTOR(t, kiln_divide(kiln_exp(x), total), t->type, INFINITY, INFINITY);
}

static void is_lazy(Trial *t) {
  kiln_tensor *x = VECTOR(t, KILN_F32, 1, 2);
  kiln_scope_begin();
  kiln_exp(x);
  kiln_scope_end(NULL);
  kiln_scope_begin();
  kiln_tensor *y = kiln_scope_end(kiln_negative(kiln_square(x)));
  size_t at_once = backend_info(t).launches;
  check_ok(t, kiln_backend_sync(t->backend));
  size_t synced = backend_info(t).launches;
  CHECK_VECTOR(t, y, KILN_F32, -1, -4);
  check_that(t, at_once == (t->mode == UNFUSED ? 3 : 0), "three ops took %zu launches at once", at_once);
  check_that(t, synced == (t->mode == UNFUSED ? 3 : 1) && backend_info(t).launches == synced,
             "they took %zu launches by the sync", synced);
}

static void plans_are_kept(Trial *t) {
  size_t plans = 0;
  for (int round = 0; round < 4; round++) {
    TrialArray *x = input(t, SHAPE(5 + 9 * round, 33 + 4 * round));
    TrialArray *wanted = expected(t, t->type, SHAPE(x->shape.at[0], 1));
    FOR_EACH_INDEX (i, x->shape)
      add_term(wanted, i, get(x, i) * round + 1);
    kiln_tensor *terms = kiln_add(kiln_multiply(x->tensor, kiln_scalar_int(round)), kiln_scalar_int(1));
    check_equal(t, kiln_sum(terms, KILN_AXES(1), true), wanted);
    plans = round ? plans : backend_info(t).plans;
    check_that(t, backend_info(t).plans == plans, "round %d made a new kernel", round);
  }
}

/* Past the ops that one launch takes, and then past those that may be pending. */
static void long_chain(Trial *t) {
  kiln_tensor *x = VECTOR(t, KILN_I32, 0, 5), *step = VECTOR(t, KILN_I32, 1, -2);
  for (int i = 0; i < 1500; i++)
    x = kiln_add(x, step);
  check_that(t, backend_info(t).launches > 0, "all 1500 ops are pending");
  CHECK_VECTOR(t, x, KILN_I32, 1500, -2995);
  check_that(t, t->mode == UNFUSED || backend_info(t).launches < 50, "they took %zu launches",
             backend_info(t).launches);
}

const Case fusion_cases[] = {
    {"ten_ops", fuses, FLOATS, PATTERN(ten_ops, false, 9, 601)},
    {"across_views", fuses, FLOATS, PATTERN(across_views, false, 70, 75)},
    {"across_casts", fuses, FLOATS, PATTERN(across_casts, false, 3, 50)},
    {"with_creation", fuses, TYPE(F32), PATTERN(with_creation, false, 6, 21)},
    {"around_rows", fuses, FLOATS, PLAIN, PATTERN(around_rows, true, 7, 300)},
    {"around_columns", fuses, FLOATS, PLAIN, PATTERN(around_columns, true, 30, 70)},
    {"layer_norm", fuses, FLOATS, PLAIN, PATTERN(layer_norm, true, 2, 5, 300)},
    {"layer_norm/whole_tiles", fuses, FLOATS, PLAIN, PATTERN(layer_norm, true, 7, 256)},
    {"matmul_epilogue", fuses, FLOATS, PLAIN, PATTERN(matmul_epilogue, true, 40, 40)},
    {"rotary", fuses, FLOATS, PATTERN(rotary, false, 3, 5, 32)},
    {"around_padding", fuses, FLOATS, PATTERN(around_padding, false, 2, 9, 70)},
    {"around_reflection", fuses, FLOATS, PATTERN(around_reflection, false, 2, 6, 11)},
    {"views_of_concat", fuses, FLOATS, PLAIN, PATTERN(views_of_concat, false, 4, 25)},
    {"sum_of_concat", fuses, FLOATS, PLAIN, PATTERN(sum_of_concat, true, 7, 90)},
    {"concat_in_rows", fuses, FLOATS, PLAIN, PATTERN(concat_in_rows, true, 2, 3, 50)},
    {"concat_in_epilogue", fuses, FLOATS, PLAIN, PATTERN(concat_in_epilogue, true, 40, 40)},
    {"matmul_by_ones", fuses, FLOATS, PLAIN, PATTERN(matmul_by_ones, true, 70, 64)},
    {"range_of_rows", fuses, FLOATS, PLAIN, PATTERN(range_of_rows, true, 9, 77)},
    {"siblings/rows", sibling_reductions, FLOATS, PLAIN, &(const Siblings){{3, {2, 5, 300}}, 1, {2}}},
    {"siblings/columns", sibling_reductions, FLOATS, PLAIN, &(const Siblings){{2, {130, 70}}, 1, {0}}},
    {"siblings/channels", sibling_reductions, FLOATS, PLAIN, &(const Siblings){{3, {3, 5, 99}}, 2, {0, 2}}},
    {"siblings/parts", sibling_reductions, TYPE(F32), PLAIN, &(const Siblings){{2, {300, 1001}}, 2, {0, 1}}},
    {"siblings/overflow", siblings_that_overflow, TYPE(F32), PLAIN},
    {"whole_and_column", whole_and_column, TYPE(F32) | TYPE(I16), PLAIN},
    {"concat_of_matmuls", concat_of_matmuls, TYPE(F32) | TYPE(BF16), PLAIN},
    {"many_updates", many_updates, TYPE(F32) | TYPE(BF16), PLAIN, &(const int64_t){1}},
    {"many_updates/whole_vectors", many_updates, TYPE(BF16) | TYPE(F64), PLAIN, &(const int64_t){8}},
    {"several_results", several_results, TYPE(BF16) | TYPE(I32), PLAIN},
    {"sum_of_negative_zeros", sum_of_negative_zeros, TYPE(F32), PLAIN},
    {"is_lazy", is_lazy, TYPE(F32), PLAIN},
    {"plans_are_kept", plans_are_kept, TYPE(I64), PLAIN},
    {"long_chain", long_chain, TYPE(I32), PLAIN},
    {0},
};
