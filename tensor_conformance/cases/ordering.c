/* Cumulative sums and products, sorting and top-k. */
#include "case.h"

#include <stdlib.h>

typedef struct OrderingCase {
  Shape shape;
  int axis;
  int64_t k; /* for top-k */
} OrderingCase;

#define PROBLEM(axis, k, ...) (&(const OrderingCase){{COUNT(int64_t, __VA_ARGS__), {__VA_ARGS__}}, axis, k})

static Shape problem_shape(Trial *t) {
  const OrderingCase *problem = t->data;
  Shape shape = problem->shape;
  for (int axis = 0; axis < shape.rank; axis++)
    if (axis != problem->axis || problem->k == 0)
      shape.at[axis] = or_empty(t, shape.at[axis]);
  return shape;
}

static kiln_type total_type(kiln_type type) {
  return is_float(type) ? type : UNSIGNED & (1U << type) ? KILN_U64 : KILN_I64;
}

static void cumulative_sum(Trial *t) {
  int axis = ((const OrderingCase *)t->data)->axis;
  TrialArray *x = input(t, problem_shape(t)), *wanted = expected(t, total_type(t->type), x->shape);
  FOR_EACH_INDEX (i, x->shape) {
    if (i.at[axis] > 0) {
      int64_t here = ravel(i, x->shape), before = ravel(with_axis(i, axis, i.at[axis] - 1), x->shape);
      wanted->values[here] = wanted->values[before];
      wanted->magnitudes[here] = wanted->magnitudes[before];
      wanted->terms[here] = wanted->terms[before];
    }
    add_term(wanted, i, get(x, i));
  }
  check_close(t, kiln_cumulative_sum(x->tensor, axis), wanted, 1);
}

/* The factors are 1 and -1 but for a few twos, so that every product is exact. */
static void cumulative_prod(Trial *t) {
  int axis = ((const OrderingCase *)t->data)->axis;
  TrialArray *factors = input_between(t, KILN_BOOL, problem_shape(t), 0, 1);
  int64_t spacing = factors->shape.at[axis] / 10 + 1;
  bool has_sign = (FLOATS | SIGNED) & (1U << t->type);
  FOR_EACH_INDEX (i, factors->shape)
    set(factors, i, (has_sign && get(factors, i) ? -1 : 1) * (i.at[axis] % spacing ? 1 : 2));
  TrialArray *x = given(t, t->type, factors->shape, factors->values);
  TrialArray *wanted = expected(t, total_type(t->type), x->shape);
  FOR_EACH_INDEX (i, x->shape)
    set(wanted, i, get(x, i) * (i.at[axis] ? get(wanted, with_axis(i, axis, i.at[axis] - 1)) : 1));
  check_equal(t, kiln_cumulative_prod(x->tensor, axis), wanted);
}

/* So long that the chunks' totals are cut into chunks too. Added in turn, the sum would stall at 2^24. */
static void many_chunks(Trial *t) {
  int64_t count = 70000;
  kiln_tensor *terms = kiln_full(t->backend, KILN_SHAPE(count, 65), kiln_scalar(1), KILN_F32);
  kiln_tensor *sums =
      kiln_cumulative_sum(kiln_slice_assign(terms, KILN_RANGES({0, 0, 1, 1}), kiln_scalar(0x1p24 + 1)), 0);
  double last = read_back(t, kiln_slice(sums, 0, count - 1, count, 1))->values[64];
  check_that(t, fabs(last - (0x1p24 + (double)count)) < 512, "the last sum is %.0f", last);
}

typedef struct SortedItem {
  double value;
  int64_t position;
  int direction;
} SortedItem;

static int compare_items(const void *left, const void *right) {
  const SortedItem *a = left, *b = right;
  int order = isnan(a->value) || isnan(b->value) ? !isnan(b->value) - !isnan(a->value)
                                                 : (a->value > b->value) - (a->value < b->value);
  return order ? order * a->direction : a->position < b->position ? -1 : 1;
}

typedef struct Sorted {
  TrialArray *values, *positions;
} Sorted;

static Sorted first_in_order(Trial *t, const TrialArray *x, int axis, int64_t k, bool descending) {
  Shape shape = with_axis(x->shape, axis, k);
  Sorted sorted = {expected(t, x->type, shape), expected(t, KILN_I64, shape)};
  int64_t size = x->shape.at[axis];
  SortedItem *items = scratch(t, (size_t)size, sizeof *items);
  FOR_EACH_INDEX (line, with_axis(shape, axis, k > 0)) {
    for (int64_t n = 0; n < size; n++)
      items[n] = (SortedItem){get(x, with_axis(line, axis, n)), n, descending ? -1 : 1};
    qsort(items, (size_t)size, sizeof *items, compare_items);
    for (int64_t n = 0; n < k; n++) {
      set(sorted.values, with_axis(line, axis, n), items[n].value);
      set(sorted.positions, with_axis(line, axis, n), (double)items[n].position);
    }
  }
  return sorted;
}

static void check_sorts(Trial *t, const TrialArray *x, int axis) {
  for (int descending = 0; descending < 2; descending++) {
    Sorted wanted = first_in_order(t, x, axis, x->shape.at[axis], descending);
    check_equal(t, kiln_argsort(x->tensor, axis, descending), wanted.positions);
    check_equal(t, kiln_sort(x->tensor, axis, descending), wanted.values);
  }
}

static void check_topk(Trial *t, const TrialArray *x, int axis, int64_t k) {
  for (int largest = 0; largest < 2; largest++) {
    Sorted wanted = first_in_order(t, x, axis, k, largest);
    kiln_tensor *values, *positions;
    check_ok(t, kiln_topk(x->tensor, k, axis, largest, &values, &positions));
    check_equal(t, positions, wanted.positions);
    check_equal(t, values, wanted.values);
  }
}

static void sort(Trial *t) {
  check_sorts(t, input(t, problem_shape(t)), ((const OrderingCase *)t->data)->axis);
}

static void topk(Trial *t) {
  const OrderingCase *problem = t->data;
  check_topk(t, input_between(t, t->type, problem_shape(t), -127, 127), problem->axis,
             or_empty(t, problem->k));
}

/* The type's extremes, both zeros and NaNs of both signs, many times over. A cast saturates the
 * infinities. */
static void extremes(Trial *t) {
  const double kinds[] = {INFINITY, -INFINITY, NAN, -NAN, 0, -0.0, 1, -1, 1e-40, -1e-40, 0x1p31, 0x1p63};
  TrialArray *choices = input_between(t, KILN_I32, SHAPE(*(const int64_t *)t->data), 0, 11);
  for (int64_t n = 0; n < choices->count; n++)
    choices->values[n] = kinds[(int)choices->values[n]];
  TrialArray *x =
      read_back(t, kiln_astype(given(t, KILN_F64, choices->shape, choices->values)->tensor, t->type));
  check_sorts(t, x, 0);
  check_topk(t, x, 0, 5);
}

/* Lengths on both sides of those at which tiles and groups end. A rising row has its greatest in the last. */
static void lengths(Trial *t) {
  const int64_t sizes[] = {1, 2, 16, 17, 128, 129, 256, 257, 1025, 4096, 4097};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    TrialArray *rows = input_between(t, t->type, SHAPE(2, sizes[i]), -50, 50);
    for (int64_t n = 0; n < sizes[i]; n++)
      rows->values[n] = (double)n;
    TrialArray *x = given(t, t->type, rows->shape, rows->values);
    for (int64_t k = sizes[i]; k > 0; k /= 5)
      check_topk(t, x, 1, k);
  }
}

/* Long enough for a GPU's larger tiles. An odd factor makes the elements a permutation of 0 to size - 1. */
static void long_line(Trial *t) {
  int64_t size = 1 << 21;
  kiln_tensor *rising = kiln_arange(t->backend, 0, (double)size, 1, KILN_I32);
  kiln_tensor *x =
      kiln_bitwise_and(kiln_multiply(rising, kiln_scalar_int(1234567)), kiln_scalar_int(size - 1));
  kiln_tensor *sorted = kiln_take(x, kiln_argsort(x, 0, false), 0);
  check_element(t, kiln_all(kiln_equal(sorted, rising), KILN_AXES(0), true), AT(0), 1);
}

static void one_output(Trial *t) {
  kiln_tensor *x = given(t, KILN_I32, SHAPE(4), VALUES(2, 4, 3, 4))->tensor, *result;
  check_ok(t, kiln_topk(x, 3, -1, true, &result, NULL));
  check_equal(t, result, answer(t, KILN_I32, SHAPE(3), VALUES(4, 4, 3)));
  check_ok(t, kiln_topk(x, 3, -1, true, NULL, &result));
  check_equal(t, result, answer(t, KILN_I64, SHAPE(3), VALUES(1, 3, 2)));
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3))->tensor, *values, *positions;
  CHECK_REFUSED(t, kiln_cumulative_sum(x, 2), "cumulative_sum", "[2, 3]", "axis 2");
  CHECK_REFUSED(t, kiln_sort(x, -3, false), "sort", "[2, 3]", "axis -3");
  kiln_topk(x, 4, 1, true, &values, &positions);
  CHECK_REFUSED(t, values, "topk", "[2, 3]", "not 4");
  CHECK_REFUSED(t, positions, "topk", "[2, 3]", "not 4");

  kiln_backend *narrow;
  check_ok(t, kiln_backend_create(t->client,
                                  &(kiln_backend_options){sizeof(kiln_backend_options), .int_type = KILN_I32},
                                  &narrow));
  kiln_tensor *row = kiln_broadcast_to(kiln_from_host(narrow, VALUES(1), KILN_SHAPE(1), KILN_F64),
                                       KILN_SHAPE(INT64_C(1) << 32));
  kiln_backend_release(narrow);
  CHECK_REFUSED(t, kiln_argsort(row, 0, false), "argsort", "i32, cannot count 4294967296");
  CHECK_REFUSED(t, kiln_nonzero(row), "nonzero", "i32, cannot count 4294967296");
}

static void large_topk(Trial *t) {
  int64_t size = (INT64_C(1) << 31) + 1000;
  kiln_tensor *peaks = given(t, KILN_U8, SHAPE(2), VALUES(7, 9))->tensor, *values, *positions;
  kiln_scope_begin();
  kiln_tensor *x = kiln_scope_end(kiln_pad(peaks, KILN_SHAPE(size - 102, 100), KILN_PAD_CONSTANT, NULL));
  check_ok(t, kiln_topk(x, 3, 0, true, &values, &positions));
  check_equal(t, positions, answer(t, KILN_I64, SHAPE(3), VALUES((double)size - 101, (double)size - 102, 0)));
  check_equal(t, values, answer(t, KILN_U8, SHAPE(3), VALUES(9, 7, 0)));
}

/* Every row is zeros but the last, which lies past 2^31. */
static void large_sort(Trial *t) {
  int64_t rows = (INT64_C(1) << 27) + 3;
  kiln_tensor *last = given(t, KILN_U8, SHAPE(1, 3), VALUES(9, 4, 7))->tensor;
  kiln_tensor *y =
      kiln_sort(kiln_pad(last, KILN_SHAPE(2, 11, rows - 1, 0), KILN_PAD_CONSTANT, NULL), 1, false);
  check_equal(t, kiln_slice(kiln_slice(y, 0, -2, rows, 1), 1, -4, 16, 1),
              answer(t, KILN_U8, SHAPE(2, 4), VALUES(0, 0, 0, 0, 0, 4, 7, 9)));
}

/* The places of the elements that are not 0 lie past 2^31. */
static void large_line(Trial *t) {
  int64_t size = (INT64_C(1) << 31) + 1000;
  kiln_tensor *x = kiln_pad(VECTOR(t, KILN_U8, 9, 4, 7), KILN_SHAPE(5, size - 8), KILN_PAD_CONSTANT, NULL);
  CHECK_VECTOR(t, kiln_slice(kiln_sort(x, 0, false), 0, -4, size, 1), KILN_U8, 0, 4, 7, 9);
}

/* Each column is a rotation of 0 to 15. */
static void large_argsort(Trial *t) {
  int64_t columns = (INT64_C(1) << 21) + 5;
  kiln_tensor *starts = kiln_expand_dims(kiln_arange(t->backend, 0, 16, 1, KILN_I32), 1);
  kiln_tensor *shifts = kiln_arange(t->backend, 0, (double)columns, 1, KILN_I32),
              *count = kiln_scalar_int(16);
  kiln_tensor *order = kiln_argsort(kiln_remainder(kiln_add(starts, shifts), count), 0, false);
  kiln_tensor *is_right = kiln_equal(order, kiln_remainder(kiln_subtract(starts, shifts), count));
  check_element(t, kiln_sum(is_right, KILN_ALL_AXES, true), AT(0, 0), 16 * (double)columns);
}

static void large_sum(Trial *t) {
  int64_t size = (INT64_C(1) << 31) + (INT64_C(1) << 24);
  kiln_tensor *ones = kiln_broadcast_to(given(t, KILN_BF16, SCALAR, VALUES(1))->tensor, &size, 1);
  check_element(t, kiln_cumulative_sum(ones, 0), AT(size - 1), (double)size);
}

const Case ordering_cases[] = {
    {"cumulative_sum/short rows", cumulative_sum, ALL_TYPES, CROSSED, PROBLEM(1, 0, 70, 19)},
    {"cumulative_sum/long rows", cumulative_sum, ALL_TYPES, CROSSED, PROBLEM(1, 0, 2, 33000)},
    {"cumulative_sum/columns", cumulative_sum, ALL_TYPES, CROSSED, PROBLEM(1, 0, 2, 520, 67)},
    {"cumulative_sum/many chunks", many_chunks, TYPE(F32), PLAIN},
    {"cumulative_sum/large", large_sum, TYPE(BF16), LARGE},
    {"cumulative_prod/long rows", cumulative_prod, ALL_TYPES, CROSSED, PROBLEM(0, 0, 33000)},
    {"cumulative_prod/columns", cumulative_prod, ALL_TYPES, CROSSED, PROBLEM(0, 0, 2100, 3)},
    {"sort/short rows", sort, ALL_TYPES | FP8, CROSSED, PROBLEM(1, 0, 37, 11)},
    {"sort/columns", sort, ALL_TYPES, CROSSED, PROBLEM(1, 0, 2, 1300, 3)},
    {"sort/long rows", sort, ALL_TYPES | FP8, CROSSED, PROBLEM(1, 0, 2, 17000)},
    {"sort/extremes in a short row", extremes, ALL_TYPES | FP8, PLAIN, &(const int64_t){100}},
    {"sort/extremes in a long row", extremes, ALL_TYPES, PLAIN, &(const int64_t){5000}},
    {"sort/large", large_sort, TYPE(U8), LARGE},
    {"sort/large line", large_line, TYPE(U8), LARGE},
    {"argsort/long line", long_line, TYPE(I32), LARGE},
    {"argsort/large", large_argsort, TYPE(I32), LARGE},
    {"topk/vocabulary", topk, ALL_TYPES | FP8, CROSSED, PROBLEM(1, 50, 2, 50257)},
    {"topk/columns", topk, ALL_TYPES, CROSSED, PROBLEM(0, 40, 900, 3)},
    {"topk/lengths", lengths, TYPE(I32), PLAIN},
    {"topk/one output", one_output, TYPE(I32), PLAIN},
    {"topk/large", large_topk, TYPE(U8), LARGE},
    {"errors", errors, TYPE(F32), PLAIN},
    {0},
};
