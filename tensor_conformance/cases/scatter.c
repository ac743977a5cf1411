/* Indices for several axes, overwriting scatters and scattered reductions. */
#include "case.h"

/* Indices for several axes */

/* The indices have the shapes [3, 1] and [5], in turn. */
typedef struct IndexCase {
  Shape shape;      /* x's */
  unsigned indexed; /* one bit for each axis that has indices */
  int place;        /* of the indices' axes in the result */
} IndexCase;

static const IndexCase cache_rows = {{4, {2, 3, 9, 70}}, 1 << 2, 2};
static const IndexCase neighbours = {{4, {2, 4, 7, 3}}, 1 << 1 | 1 << 2, 1};
static const IndexCase apart = {{5, {2, 4, 3, 7, 20}}, 1 << 1 | 1 << 3, 0};
static const IndexCase elements = {{2, {6, 50}}, 1 << 0 | 1 << 1, 0};

typedef struct Indexing {
  const IndexCase *problem;
  TrialArray *x, *indices[KILN_MAX_RANK];
  kiln_tensor *list[KILN_MAX_RANK];
  size_t count;
  Shape shape; /* of what is selected */
} Indexing;

static Indexing make_indexing(Trial *t) {
  Indexing indexing = {.problem = t->data};
  Shape shape = indexing.problem->shape, index_shape = SHAPE(or_empty(t, 3), 1);
  int64_t *last = &shape.at[shape.rank - 1];
  if (!(indexing.problem->indexed >> (shape.rank - 1)))
    *last = or_empty(t, *last);
  indexing.x = input(t, shape);
  for (int axis = 0; axis < shape.rank; axis++) {
    if (!(indexing.problem->indexed >> axis & 1))
      continue;
    bool is_first = indexing.count == 0;
    double size = (double)shape.at[axis];
    indexing.indices[axis] =
        input_between(t, is_first ? KILN_I64 : KILN_I16, is_first ? index_shape : SHAPE(5), -size, size - 1);
    indexing.list[axis] = indexing.indices[axis]->tensor;
    indexing.count = (size_t)axis + 1;
    index_shape.at[1] = is_first ? 1 : 5;
  }
  Shape *selected = &indexing.shape;
  for (int axis = 0; axis < shape.rank; axis++) {
    for (int i = 0; i < 2 && axis == indexing.problem->place; i++)
      selected->at[selected->rank++] = index_shape.at[i];
    if (!indexing.indices[axis])
      selected->at[selected->rank++] = shape.at[axis];
  }
  return indexing;
}

/* The position in x of a selected element. */
static ElementIndex locate(const Indexing *indexing, ElementIndex i) {
  int place = indexing->problem->place;
  ElementIndex among_indices = AT(i.at[place], i.at[place + 1]), source = indexing->x->shape;
  ElementIndex others = without_axis(without_axis(i, place), place);
  for (int axis = 0, next = 0; axis < source.rank; axis++) {
    const TrialArray *indices = indexing->indices[axis];
    int64_t n = indices ? (int64_t)get(indices, among_indices) : others.at[next++];
    source.at[axis] = n < 0 ? n + source.at[axis] : n;
  }
  return source;
}

static void index_read(Trial *t) {
  Indexing indexing = make_indexing(t);
  TrialArray *wanted = expected(t, t->type, indexing.shape);
  FOR_EACH_INDEX (i, indexing.shape)
    set(wanted, i, get(indexing.x, locate(&indexing, i)));
  check_equal(t, kiln_index(indexing.x->tensor, indexing.list, indexing.count), wanted);
}

/* A value depends only on where it lands, so repeated indices agree. */
static void index_put(Trial *t) {
  Indexing indexing = make_indexing(t);
  TrialArray *x = indexing.x, *replacements = input(t, x->shape),
             *values = expected(t, t->type, indexing.shape);
  TrialArray *wanted = answer(t, t->type, x->shape, x->values);
  FOR_EACH_INDEX (i, indexing.shape) {
    ElementIndex target = locate(&indexing, i);
    set(values, i, get(replacements, target));
    set(wanted, target, get(replacements, target));
  }
  values = given(t, t->type, values->shape, values->values);
  check_equal(t, kiln_index_put(x->tensor, indexing.list, indexing.count, values->tensor, false), wanted);
}

static void index_accumulate(Trial *t) {
  Indexing indexing = make_indexing(t);
  TrialArray *x = indexing.x, *values = input(t, indexing.shape);
  TrialArray *wanted = answer(t, t->type, x->shape, x->values);
  FOR_EACH_INDEX (i, indexing.shape)
    add_term(wanted, locate(&indexing, i), get(values, i));
  check_close(t, kiln_index_put(x->tensor, indexing.list, indexing.count, values->tensor, true), wanted, 1);
}

static void masks(Trial *t) {
  kiln_tensor *x = given(t, KILN_F32, SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6))->tensor;
  kiln_tensor *all = kiln_greater(x, kiln_scalar(2)), *columns = VECTOR(t, KILN_BOOL, 1, 0, 1);
  kiln_tensor *pair = VECTOR(t, KILN_F32, 7, 8), *rows = VECTOR(t, KILN_I32, 1, 0);
  CHECK_VECTOR(t, kiln_index(x, KILN_TENSORS(all)), KILN_F32, 3, 4, 5, 6);
  CHECK_VECTOR(t, kiln_index(x, KILN_TENSORS(rows, columns)), KILN_F32, 4, 3);
  check_equal(t, kiln_index_put(x, KILN_TENSORS(NULL, columns), pair, false),
              answer(t, KILN_F32, SHAPE(2, 3), VALUES(7, 2, 8, 7, 5, 8)));
  check_equal(t, kiln_index_put(x, KILN_TENSORS(all), kiln_scalar(10), true),
              answer(t, KILN_F32, SHAPE(2, 3), VALUES(1, 2, 13, 14, 15, 16)));
  size_t launches = backend_info(t).launches;
  kiln_tensor *filled = kiln_index_put(x, KILN_TENSORS(VECTOR(t, KILN_BOOL, 0, 1)), kiln_scalar(0), false);
  check_that(t, t->mode == UNFUSED || backend_info(t).launches == launches, "a fill counted its mask");
  check_equal(t, filled, answer(t, KILN_F32, SHAPE(2, 3), VALUES(1, 2, 3, 0, 0, 0)));
}

/* An index that is out of range on its own axis must not pass for a position on the next. */
static void out_of_range(Trial *t) {
  kiln_tensor *x = given(t, KILN_F32, SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6))->tensor;
  kiln_tensor *rows = VECTOR(t, KILN_I64, 0, 1, 1), *columns = VECTOR(t, KILN_I64, 3, -4, 2);
  kiln_tensor *on_host = kiln_from_host(t->backend, (int64_t[]){0, 3, 2}, KILN_SHAPE(3), KILN_I64);
  check_error(t, kiln_index(x, KILN_TENSORS(rows, on_host)), KILN_ERROR_INDEX, TEXTS("index 3", "size 3"));
  kiln_tensor *on_device = kiln_add(columns, kiln_scalar_int(1)), *one = kiln_scalar(1);
  float read[6];
  kiln_tensor *results[] = {
      kiln_index_put(x, KILN_TENSORS(rows, on_device), one, false),
      kiln_index_put(x, KILN_TENSORS(NULL, on_device), one, false),
      kiln_index_put(x, KILN_TENSORS(NULL, on_device), one, true),
      kiln_scatter(x, kiln_expand_dims(on_device, 0), one, 1),
      kiln_scatter_reduce(x, kiln_expand_dims(on_device, 0), one, 1, KILN_SCATTER_PROD, true)};
  for (size_t i = 0; i < sizeof results / sizeof *results; i++)
    check_that(t, kiln_to_host(results[i], read, sizeof read) == KILN_ERROR_INDEX, "scatter %zu passed", i);
  columns = kiln_allow_out_of_range(columns);
  CHECK_VECTOR(t, kiln_index(x, KILN_TENSORS(rows, columns)), KILN_F32, 0, 0, 6);
  check_equal(t, kiln_index_put(x, KILN_TENSORS(rows, columns), kiln_scalar(9), false),
              answer(t, KILN_F32, SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 9)));
}

/* The views have gaps, flips and permuted axes, so that their axes merge in different ways or not at all. */
static void through_views(Trial *t) {
  const struct {
    int64_t strides[4], offset;
  } views[] = {
      {{120, 40, 10, 1}, 3}, {{-120, 40, -10, 2}, 150}, {{1, 80, 20, 2}, 0}, {{15, 60, 1, -180}, 720}};
  Shape shape = SHAPE(2, 3, 4, 5);
  TrialArray *x = input(t, SHAPE(900));
  kiln_tensor *first = VECTOR(t, KILN_I32, 1, 0), *second = VECTOR(t, KILN_I32, 0, 2);
  for (size_t v = 0; v < sizeof views / sizeof *views; v++)
    for (int axis = 0; axis < 3; axis++) {
      kiln_tensor *list[4] = {0};
      list[axis] = first;
      list[axis ? axis + 1 : 2] = second;
      TrialArray *wanted = answer(t, t->type, x->shape, x->values);
      FOR_EACH_INDEX (i, shape) {
        int64_t a = i.at[axis], b = i.at[axis ? axis + 1 : 2], position = views[v].offset;
        for (int k = 0; k < 4; k++)
          position += i.at[k] * views[v].strides[k];
        if ((a == 1 && b == 0) || (a == 0 && b == 2))
          set(wanted, AT(position), 7);
      }
      check_equal(t,
                  kiln_as_strided_index_put(x->tensor, shape.at, 4, views[v].strides, views[v].offset, list,
                                            4, kiln_scalar(7)),
                  wanted);
    }
}

static void updates_in_place(Trial *t) {
  kiln_tensor *keys = input(t, SHAPE(2, 1, 64))->tensor, *step = VECTOR(t, KILN_I64, 5);
  kiln_scope_begin();
  kiln_tensor *cache = kiln_zeros(t->backend, KILN_SHAPE(2, 100, 64), t->type);
  check_ok(t, kiln_evaluate(KILN_TENSORS(cache, keys, step)));
  cache = kiln_scope_end(kiln_index_put(cache, KILN_TENSORS(NULL, step), keys, false));
  kiln_backend_info before = backend_info(t);
  check_ok(t, kiln_evaluate(KILN_TENSORS(cache)));
  kiln_backend_info after = backend_info(t);
  check_that(
      t, t->mode == UNFUSED || (after.launches == before.launches + 1 && after.reuses == before.reuses + 1),
      "the update took %zu launches", after.launches - before.launches);
  check_equal(t, kiln_slice(cache, 1, 5, 6, 1), read_back(t, keys));
}

/* An index for each element */

static void scatter(Trial *t) {
  Shape shape = SHAPE(or_empty(t, 3), 40, or_empty(t, 5)), scattered = with_axis(shape, 1, or_empty(t, 70));
  TrialArray *x = input(t, shape), *replacements = input(t, shape), *values = expected(t, t->type, scattered);
  TrialArray *indices = input_between(t, KILN_I32, scattered, 0, 39),
             *wanted = answer(t, t->type, shape, x->values);
  FOR_EACH_INDEX (i, scattered) {
    ElementIndex target = with_axis(i, 1, (int64_t)get(indices, i));
    set(values, i, get(replacements, target));
    set(wanted, target, get(replacements, target));
  }
  values = given(t, t->type, scattered, values->values);
  check_equal(t, kiln_scatter(x->tensor, indices->tensor, values->tensor, 1), wanted);
}

static double reduce_two(kiln_scatter_reduction reduction, double a, double b) {
  switch (reduction) {
  case KILN_SCATTER_PROD: return a * b;
  case KILN_SCATTER_MIN: return fmin(a, b);
  case KILN_SCATTER_MAX: return fmax(a, b);
  default: return a + b;
  }
}

/* The values are small whole numbers, so only a mean rounds. */
static TrialArray *whole_numbers(Trial *t, Shape shape) {
  bool has_sign = (FLOATS | SIGNED) & (1U << t->type);
  return given(t, t->type, shape, input_between(t, KILN_I8, shape, has_sign ? -2 : 0, 2)->values);
}

static void scatter_reduce(Trial *t) {
  kiln_scatter_reduction reduction = *(const kiln_scatter_reduction *)t->data;
  Shape shape = SHAPE(or_empty(t, 3), 30, 4), scattered = with_axis(shape, 1, or_empty(t, 45));
  TrialArray *x = whole_numbers(t, shape), *values = whole_numbers(t, scattered);
  TrialArray *indices = input_between(t, KILN_I64, scattered, -30, 29);
  for (int include_self = 0; include_self < 2; include_self++) {
    TrialArray *wanted = answer(t, t->type, shape, x->values), *counts = expected(t, KILN_I64, shape);
    FOR_EACH_INDEX (i, scattered) {
      ElementIndex target = with_axis(i, 1, ((int64_t)get(indices, i) + 30) % 30);
      bool is_first = !include_self && get(counts, target) == 0;
      set(wanted, target,
          is_first ? get(values, i) : reduce_two(reduction, get(wanted, target), get(values, i)));
      set(counts, target, get(counts, target) + 1);
    }
    FOR_EACH_INDEX (i, shape) {
      double mean = get(wanted, i) / fmax(get(counts, i) + include_self, 1);
      if (reduction == KILN_SCATTER_MEAN)
        set(wanted, i, is_float(t->type) ? mean : floor(mean));
    }
    check_close(t,
                kiln_scatter_reduce(x->tensor, indices->tensor, values->tensor, 1, reduction, include_self),
                wanted, 1);
  }
}

static void special_values(Trial *t) {
  kiln_tensor *x = VECTOR(t, t->type, NAN, 1, INFINITY, NAN), *indices = VECTOR(t, KILN_I32, 0, 1, 1, 2, 1);
  kiln_tensor *values = VECTOR(t, t->type, 5, 2, NAN, 3, 4);
  CHECK_VECTOR(t, kiln_scatter_reduce(x, indices, values, 0, KILN_SCATTER_MAX, true), t->type, NAN, NAN,
               INFINITY, NAN);
  CHECK_VECTOR(t, kiln_scatter_reduce(x, indices, values, 0, KILN_SCATTER_MIN, true), t->type, NAN, NAN, 3,
               NAN);
  for (kiln_scatter_reduction reduction = 0; reduction <= KILN_SCATTER_MAX; reduction++)
    CHECK_VECTOR(t, kiln_scatter_reduce(x, indices, values, 0, reduction, false), t->type, 5, NAN, 3, NAN);
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3))->tensor, *list = VECTOR(t, KILN_I64, 0, 1, 0, 1),
              *one = kiln_scalar(1);
  kiln_tensor *pair = VECTOR(t, KILN_I64, 0, 1), *column = kiln_expand_dims(pair, 1);
  CHECK_REFUSED(t, kiln_index(x, KILN_TENSORS(x)), "index", "indices", "f32");
  CHECK_REFUSED(t, kiln_index(x, KILN_TENSORS(NULL)), "index", "at least one axis");
  CHECK_REFUSED(t, kiln_index(x, NULL, 2), "index", "at least one axis");
  check_error(t, kiln_index(x, KILN_TENSORS(NULL, pair, pair)), KILN_ERROR_INDEX, TEXTS("index", "2 axes"));
  check_error(t, kiln_index_put(x, KILN_TENSORS(pair, list), one, false), KILN_ERROR_INDEX,
              TEXTS("index_put", "[2] and [4]", "broadcast"));
  check_error(t, kiln_index_put(x, KILN_TENSORS(NULL, VECTOR(t, KILN_BOOL, 1, 0)), one, false),
              KILN_ERROR_INDEX, TEXTS("index_put", "mask of shape [2]", "axis 1"));
  CHECK_REFUSED(t, kiln_index_put(x, KILN_TENSORS(list), x, false), "index_put", "[4, 3]");
  CHECK_REFUSED(t, kiln_index_put(pair, KILN_TENSORS(pair), kiln_scalar(NAN), false), "index_put",
                "does not fit");
  CHECK_REFUSED(t,
                kiln_as_strided_index_put(x, KILN_SHAPE(2, 3), (int64_t[]){0, 1}, 0, KILN_TENSORS(pair), one),
                "index_put", "overlaps itself");
  CHECK_REFUSED(t, kiln_scatter(x, column, one, 2), "scatter", "axis 2");
  CHECK_REFUSED(t, kiln_scatter(x, list, one, 0), "scatter", "rank");
  CHECK_REFUSED(t, kiln_scatter_reduce(x, column, one, 1, 9, true), "scatter_reduce", "9 is no");
  CHECK_REFUSED(t, kiln_scatter_reduce(kiln_astype(x, KILN_BOOL), column, one, 1, KILN_SCATTER_MEAN, true),
                "scatter_reduce", "mean", "bool");
}

static void large(Trial *t) {
  int64_t rows = (INT64_C(1) << 25) + 2;
  kiln_tensor *last_rows = VECTOR(t, KILN_I64, -1, -2), *columns = VECTOR(t, KILN_I64, 63, 5);
  kiln_scope_begin();
  kiln_tensor *zeros = kiln_zeros(t->backend, KILN_SHAPE(rows, 64), KILN_U8);
  kiln_tensor *x = kiln_scope_end(
      kiln_index_put(zeros, KILN_TENSORS(last_rows, columns), VECTOR(t, KILN_U8, 3, 4), false));
  check_element(t, x, AT(rows - 1, 63), 3);
  CHECK_VECTOR(t, kiln_index(x, KILN_TENSORS(last_rows, columns)), KILN_U8, 3, 4);
}

#define REDUCTION(name) (&(const kiln_scatter_reduction){KILN_SCATTER_##name})

const Case scatter_cases[] = {
    {"index/cache rows", index_read, ALL_TYPES, CROSSED, &cache_rows},
    {"index/neighbours", index_read, TYPE(F32) | TYPE(I8), CROSSED, &neighbours},
    {"index/apart", index_read, TYPE(F32) | TYPE(I8), CROSSED, &apart},
    {"index/elements", index_read, TYPE(F32) | TYPE(BOOL), CROSSED, &elements},
    {"index_put/cache rows", index_put, ALL_TYPES, CROSSED, &cache_rows},
    {"index_put/neighbours", index_put, TYPE(F32) | TYPE(I8), CROSSED, &neighbours},
    {"index_put/apart", index_put, TYPE(BF16) | TYPE(I64), CROSSED, &apart},
    {"index_put/elements", index_put, TYPE(F32) | TYPE(BOOL), CROSSED, &elements},
    {"index_put/accumulate slices", index_accumulate, ALL_TYPES, CROSSED, &apart},
    {"index_put/accumulate elements", index_accumulate, ALL_TYPES, CROSSED, &elements},
    {"index_put/masks", masks, TYPE(F32), PLAIN},
    {"index_put/out of range", out_of_range, TYPE(F32), PLAIN},
    {"index_put/through views", through_views, TYPE(F32), PLAIN},
    {"index_put/in place", updates_in_place, TYPE(BF16), PLAIN},
    {"index_put/large", large, TYPE(U8), LARGE},
    {"scatter", scatter, ALL_TYPES},
    {"scatter_reduce/sum", scatter_reduce, ALL_TYPES, CROSSED, REDUCTION(SUM)},
    {"scatter_reduce/prod", scatter_reduce, ALL_TYPES, CROSSED, REDUCTION(PROD)},
    {"scatter_reduce/mean", scatter_reduce, NUMBERS, CROSSED, REDUCTION(MEAN)},
    {"scatter_reduce/min", scatter_reduce, ALL_TYPES, CROSSED, REDUCTION(MIN)},
    {"scatter_reduce/max", scatter_reduce, ALL_TYPES, CROSSED, REDUCTION(MAX)},
    {"scatter_reduce/special values", special_values, FLOATS, PLAIN},
    {"errors", errors, TYPE(F32), PLAIN},
    {0},
};
