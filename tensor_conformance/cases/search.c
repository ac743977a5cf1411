/* Searches of sorted lists, distinct elements, repeats by counts, and draws of categories. */
#include "case.h"

#include <string.h>

/* Whole numbers, so that many are equal. */
static TrialArray *repeating(Trial *t, Shape shape, double greatest) {
  bool has_sign = (FLOATS | SIGNED) & (1U << t->type);
  return given(t, t->type, shape,
               input_between(t, KILN_I8, shape, has_sign ? -greatest : 0, greatest)->values);
}

/* The lists are left unsorted for the reference, which only counts. */
static void searchsorted(Trial *t) {
  bool by_rows = t->data != NULL;
  int64_t rows = or_empty(t, 3), size = or_empty(t, 77);
  TrialArray *lists = repeating(t, by_rows ? SHAPE(rows, size) : SHAPE(size), 40);
  TrialArray *values = repeating(t, SHAPE(rows, or_empty(t, 400)), 45);
  for (int right = 0; right < 2; right++) {
    TrialArray *wanted = expected(t, KILN_I64, values->shape);
    FOR_EACH_INDEX (i, values->shape)
      for (int64_t n = 0; n < size; n++) {
        double element = get(lists, with_axis(i, 1, n));
        add_term(wanted, i, right ? element <= get(values, i) : element < get(values, i));
      }
    kiln_tensor *x = lists->tensor;
    check_equal(t,
                right ? kiln_searchsorted(kiln_sort(x, -1, false), values->tensor, true, NULL)
                      : kiln_searchsorted(x, values->tensor, false, kiln_argsort(x, -1, false)),
                wanted);
  }
}

static void search_answers(Trial *t) {
  kiln_tensor *sorted = VECTOR(t, t->type, -INFINITY, -0.0, 0, 2, INFINITY, NAN, NAN);
  kiln_tensor *values = VECTOR(t, t->type, NAN, 0, -INFINITY, INFINITY, 1);
  CHECK_VECTOR(t, kiln_searchsorted(sorted, values, false, NULL), KILN_I64, 5, 1, 0, 4, 3);
  CHECK_VECTOR(t, kiln_searchsorted(sorted, values, true, NULL), KILN_I64, 7, 3, 1, 5, 3);
  check_element(t, kiln_searchsorted(VECTOR(t, KILN_U8, 1, 2, 3), kiln_scalar(2.5), false, NULL), SCALAR, 2);
  CHECK_VECTOR(t, kiln_isin(values, sorted), KILN_BOOL, 0, 1, 1, 1, 0);
  CHECK_VECTOR(t, kiln_isin(values, kiln_scalar_int(1)), KILN_BOOL, 0, 0, 0, 0, 1);
}

static void isin(Trial *t) {
  TrialArray *x = repeating(t, SHAPE(or_empty(t, 7), 200), 100);
  TrialArray *members = repeating(t, SHAPE(or_empty(t, 5), 9), 90),
             *wanted = expected(t, KILN_BOOL, x->shape);
  FOR_EACH_INDEX (i, x->shape)
    for (int64_t n = 0; n < members->count; n++)
      if (members->values[n] == get(x, i))
        set(wanted, i, 1);
  check_equal(t, kiln_isin(x->tensor, members->tensor), wanted);
}

static void unique(Trial *t) {
  enum { GREATEST = 120, MOST = 2 * GREATEST + 1 };
  TrialArray *x = repeating(t, SHAPE(or_empty(t, 3), 100), GREATEST),
             *inverse = expected(t, KILN_I64, x->shape);
  double values[MOST], firsts[MOST], counts[MOST] = {0};
  int64_t found = 0;
  for (int value = -GREATEST; value <= GREATEST; value++) {
    for (int64_t n = x->count - 1; n >= 0; n--)
      if (x->values[n] == value) {
        values[found] = value;
        firsts[found] = (double)n;
        counts[found]++;
        inverse->values[n] = (double)found;
      }
    found += counts[found] > 0;
  }
  kiln_tensor *results[4];
  check_ok(t, kiln_unique(x->tensor, &results[0], &results[1], &results[2], &results[3]));
  check_equal(t, results[0], answer(t, t->type, SHAPE(found), values));
  check_equal(t, results[1], answer(t, KILN_I64, SHAPE(found), firsts));
  check_equal(t, results[2], inverse);
  check_equal(t, results[3], answer(t, KILN_I64, SHAPE(found), counts));
}

static void unique_answers(Trial *t) {
  kiln_tensor *x = VECTOR(t, t->type, NAN, -0.0, 3, 0, NAN), *values, *counts, *inverse;
  check_ok(t, kiln_unique(x, &values, NULL, NULL, &counts));
  CHECK_VECTOR(t, values, t->type, 0, 3, NAN, NAN);
  check_that(t, signbit(read_back(t, values)->values[0]), "the first of the zeros was -0");
  CHECK_VECTOR(t, counts, KILN_I64, 2, 1, 1, 1);
  check_ok(t, kiln_unique(x, NULL, NULL, &inverse, NULL));
  CHECK_VECTOR(t, inverse, KILN_I64, 2, 0, 1, 0, 3);
  check_ok(t, kiln_unique(given(t, t->type, SCALAR, VALUES(5))->tensor, &values, NULL, &inverse, NULL));
  CHECK_VECTOR(t, values, t->type, 5);
  check_equal(t, inverse, expected(t, KILN_I64, SCALAR));
}

static void repeat_interleave(Trial *t) {
  TrialArray *x = input(t, SHAPE(or_empty(t, 2), or_empty(t, 90), 3));
  TrialArray *counts = input_between(t, KILN_U8, SHAPE(x->shape.at[1]), 0, 4);
  int64_t *sources = scratch(t, (size_t)counts->count, 4 * sizeof *sources), total = 0;
  for (int64_t n = 0; n < counts->count; n++)
    for (int copy = 0; copy < counts->values[n]; copy++)
      sources[total++] = n;
  TrialArray *wanted = expected(t, t->type, with_axis(x->shape, 1, total));
  FOR_EACH_INDEX (i, wanted->shape)
    set(wanted, i, get(x, with_axis(i, 1, sources[i.at[1]])));
  check_equal(t, kiln_repeat_interleave(x->tensor, counts->tensor, 1, -1), wanted);
  check_equal(t, kiln_repeat_interleave(x->tensor, counts->tensor, -2, total), wanted);
}

/* Each category's count must lie within 5 standard deviations of its mean. */
static void check_frequencies(Trial *t, const TrialArray *drawn, const double *chances, int categories) {
  for (int category = 0; category < categories; category++) {
    double count = 0, mean = chances[category] * (double)drawn->count;
    for (int64_t n = 0; n < drawn->count; n++)
      count += drawn->values[n] == category;
    check_that(t, fabs(count - mean) <= 5 * sqrt(mean * (1 - chances[category])),
               "category %d was drawn %.0f times, and not about %.0f", category, count, mean);
  }
}

static void multinomial(Trial *t) {
  enum { DRAWS = 4000 };
  kiln_tensor *p = VECTOR(t, t->type, 0, 4, 1, 0, 3, 0), *rows = kiln_broadcast_to(p, KILN_SHAPE(DRAWS, 6));
  const double *first = VALUES(0, 0.5, 0.125, 0, 0.375, 0);
  check_frequencies(t, read_back(t, kiln_multinomial(p, DRAWS, true)), first, 6);
  check_frequencies(t, read_back(t, kiln_multinomial(rows, 1, false)), first, 6);

  double second[6] = {0};
  for (int a = 0; a < 6; a++)
    for (int b = 0; b < 6; b++)
      second[b] += a == b ? 0 : first[a] * first[b] / (1 - first[a]);
  kiln_tensor *drawn = kiln_multinomial(rows, 3, false);
  check_frequencies(t, read_back(t, kiln_slice(drawn, 1, 0, 1, 1)), first, 6);
  check_frequencies(t, read_back(t, kiln_slice(drawn, 1, 1, 2, 1)), second, 6);
  TrialArray *possible = expected(t, KILN_I64, SHAPE(DRAWS, 3));
  FOR_EACH_INDEX (i, possible->shape)
    set(possible, i, 1 << i.at[1]);
  check_equal(t, kiln_sort(drawn, 1, false), possible);
}

/* Each row can give only its own category, however small or large its probability is. */
static void multinomial_rows(Trial *t) {
  int64_t rows = or_empty(t, 5);
  TrialArray *chances = expected(t, t->type, SHAPE(rows, 300)),
             *wanted = expected(t, KILN_I64, SHAPE(rows, 4));
  FOR_EACH_INDEX (i, wanted->shape) {
    int64_t category = 299 - 70 * i.at[0];
    set(chances, AT(i.at[0], category), i.at[0] % 2 ? 6e4 : 1e-7);
    set(wanted, i, (double)category);
  }
  check_equal(t, kiln_multinomial(given(t, t->type, chances->shape, chances->values)->tensor, 4, true),
              wanted);
}

static void check_fails_when_read(Trial *t, kiln_tensor *result, const char *name, const char *cause) {
  int64_t elements[8];
  kiln_status status = kiln_to_host(result, elements, (size_t)kiln_tensor_size(result) * sizeof *elements);
  const char *message = kiln_error_message();
  check_that(t, status == KILN_ERROR_ARGUMENT && strstr(message, name) && strstr(message, cause),
             "%s did not report \"%s\"", name, cause);
}

static void bad_values(Trial *t) {
  const double bad[] = {-1, NAN, INFINITY};
  for (int replacement = 0; replacement < 2; replacement++) {
    for (int i = 0; i < 3; i++)
      check_fails_when_read(t, kiln_multinomial(VECTOR(t, KILN_F32, 1, bad[i], 2), 2, replacement),
                            "multinomial", "negative, infinite or NaN");
    check_fails_when_read(t, kiln_multinomial(VECTOR(t, KILN_F32, 0, replacement ? 0 : 1, 0), 2, replacement),
                          "multinomial", replacement ? "all 0" : "fewer probabilities above 0");
  }
  kiln_tensor *x = VECTOR(t, KILN_I64, 7, 8), *negative = VECTOR(t, KILN_I64, 3, -1);
  CHECK_REFUSED(t, kiln_repeat_interleave(x, negative, 0, -1), "repeat_interleave", "at least 0");
  CHECK_REFUSED(t, kiln_repeat_interleave(x, kiln_scalar_int(INT64_MAX), 0, -1), "repeat_interleave", "2^60");
  check_fails_when_read(t, kiln_repeat_interleave(x, negative, 0, 2), "repeat_interleave", "at least 0");
  check_fails_when_read(t, kiln_repeat_interleave(x, kiln_scalar_int(2), 0, 5), "repeat_interleave",
                        "add up");
  CHECK_VECTOR(t, kiln_repeat_interleave(x, kiln_scalar_int(2), 0, 4), KILN_I64, 7, 7, 8, 8);
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3))->tensor, *list = VECTOR(t, KILN_I64, 0, 1, 4), *result;
  CHECK_REFUSED(t, kiln_searchsorted(x, list, false, NULL), "searchsorted", "[2, 3]",
                "every axis but the last");
  CHECK_REFUSED(t, kiln_searchsorted(kiln_scalar(1), list, false, NULL), "searchsorted", "must have an axis");
  CHECK_REFUSED(t, kiln_searchsorted(x, x, false, list), "searchsorted", "sorter", "shape");
  CHECK_REFUSED(t, kiln_searchsorted(x, x, false, x), "searchsorted", "sorter", "f32");
  check_error(t, kiln_searchsorted(list, x, false, kiln_arange(t->backend, 0, 6, 2, KILN_I32)),
              KILN_ERROR_INDEX, TEXTS("searchsorted", "index 4"));
  CHECK_REFUSED(t, kiln_isin(list, kiln_astype(list, KILN_U64)), "isin", "no common type");
  kiln_unique(NULL, NULL, NULL, NULL, &result);
  CHECK_REFUSED(t, result, "unique", "NULL");
  CHECK_REFUSED(t, kiln_repeat_interleave(x, list, 0, -1), "repeat_interleave", "list of 2");
  CHECK_REFUSED(t, kiln_repeat_interleave(x, list, 2, -1), "repeat_interleave", "axis 2");
  CHECK_REFUSED(t, kiln_repeat_interleave(list, x, 0, -1), "repeat_interleave", "counts", "f32");
  CHECK_REFUSED(t, kiln_multinomial(list, 1, true), "multinomial", "float type");
  CHECK_REFUSED(t, kiln_multinomial(x, 4, false), "multinomial", "4 of 3", "without replacement");
  CHECK_REFUSED(t, kiln_multinomial(x, 0, true), "multinomial", "cannot draw 0");
  CHECK_REFUSED(t, kiln_multinomial(kiln_slice(x, 1, 0, 0, 1), 1, true), "multinomial", "not empty");
}

static void large(Trial *t) {
  int64_t size = (INT64_C(1) << 31) + 1000;
  kiln_tensor *sorted = kiln_pad(VECTOR(t, KILN_U8, 3, 5), KILN_SHAPE(size - 2, 0), KILN_PAD_CONSTANT, NULL);
  CHECK_VECTOR(t, kiln_searchsorted(sorted, VECTOR(t, KILN_U8, 0, 1, 5, 6), false, NULL), KILN_I64, 0,
               (double)size - 2, (double)size - 1, (double)size);
}

const Case search_cases[] = {
    {"searchsorted/one list", searchsorted, ALL_TYPES},
    {"searchsorted/rows", searchsorted, TYPE(F32) | TYPE(U64), CROSSED, "by rows"},
    {"searchsorted/answers", search_answers, FLOATS, PLAIN},
    {"searchsorted/large", large, TYPE(U8), LARGE},
    {"isin", isin, ALL_TYPES},
    {"unique", unique, ALL_TYPES},
    {"unique/answers", unique_answers, FLOATS, PLAIN},
    {"repeat_interleave", repeat_interleave, TYPE(F32) | TYPE(I8)},
    {"multinomial/frequencies", multinomial, FLOATS, PLAIN},
    {"multinomial/rows", multinomial_rows, FLOATS},
    {"bad values", bad_values, TYPE(F32), PLAIN},
    {"errors", errors, TYPE(F32), PLAIN},
    {0},
};
