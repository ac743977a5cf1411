/* Pools, their gradients, and unfold. */
#include "case.h"

typedef struct PoolCase {
  Shape x;
  Shape result;                /* stated, as PyTorch gives it */
  kiln_window_options options; /* with no kernel_size for an adaptive pool */
} PoolCase;

typedef struct PoolOperands {
  kiln_window_options options;
  bool is_adaptive;
  TrialArray *x;
  Shape result;
} PoolOperands;

static PoolOperands make_pool(Trial *t) {
  const PoolCase *problem = t->data;
  int64_t batch = or_empty(t, problem->x.at[0]), channels = or_empty(t, problem->x.at[1]);
  PoolOperands pool = {problem->options, !problem->options.kernel_size[0],
                       input(t, with_axis(with_axis(problem->x, 0, batch), 1, channels)),
                       with_axis(with_axis(problem->result, 0, batch), 1, channels)};
  pool.options.size = sizeof pool.options;
  return pool;
}

/* The elements of one window, padding included. */
typedef struct Window {
  ElementIndex first, steps;
  Shape taps;
} Window;

static Window window_at(const PoolOperands *pool, ElementIndex out) {
  Window window = {out, {out.rank}, {out.rank, {1, 1}}};
  for (int axis = 2; axis < out.rank; axis++) {
    const kiln_window_options *options = &pool->options;
    int64_t size = options->kernel_size[axis - 2], stride = options->stride[axis - 2];
    double ratio[] = {pool->x->shape.at[axis], pool->result.at[axis]};
    window.steps.at[axis] = options->dilation[axis - 2] ? options->dilation[axis - 2] : 1;
    window.first.at[axis] = pool->is_adaptive
                                ? (int64_t)(out.at[axis] * ratio[0] / ratio[1])
                                : out.at[axis] * (stride ? stride : size) - options->padding[axis - 2];
    window.taps.at[axis] =
        pool->is_adaptive ? (int64_t)ceil((out.at[axis] + 1) * ratio[0] / ratio[1]) - window.first.at[axis]
                          : size;
  }
  return window;
}

static ElementIndex under(Window window, ElementIndex tap) {
  for (int axis = 2; axis < tap.rank; axis++)
    window.first.at[axis] += tap.at[axis] * window.steps.at[axis];
  return window.first;
}

static void max_pool(Trial *t) {
  PoolOperands pool = make_pool(t);
  TrialArray *x = pool.x, *grad = input(t, pool.result), *grad_x = expected(t, t->type, x->shape);
  TrialArray *y = expected(t, t->type, pool.result), *indices = expected(t, KILN_I64, pool.result);
  FOR_EACH_INDEX (out, pool.result) {
    Window window = window_at(&pool, out);
    ElementIndex best = {0};
    FOR_EACH_INDEX (tap, window.taps)
      if (is_inside(under(window, tap), x->shape) &&
          (!best.rank || get(x, under(window, tap)) > get(x, best)))
        best = under(window, tap);
    set(y, out, get(x, best));
    set(indices, out, ravel(with_axis(with_axis(best, 0, 0), 1, 0), x->shape));
    add_term(grad_x, best, get(grad, out));
  }
  kiln_tensor *found = NULL, **forms[] = {NULL, &found};
  for (int i = 0; i < 2; i++)
    check_equal(t,
                pool.is_adaptive
                    ? kiln_adaptive_max_pool(x->tensor, pool.result.at + 2, x->shape.rank - 2, forms[i])
                    : kiln_max_pool(x->tensor, &pool.options, forms[i]),
                y);
  check_equal(t, found, indices);
  if (is_float(t->type))
    check_close(t,
                pool.is_adaptive ? kiln_adaptive_max_pool_backward(grad->tensor, x->tensor, found)
                                 : kiln_max_pool_backward(grad->tensor, x->tensor, found, &pool.options),
                grad_x, 0);
}

static bool is_counted(const PoolOperands *pool, ElementIndex at) {
  for (int axis = 2; axis < at.rank; axis++)
    if (at.at[axis] >= pool->x->shape.at[axis] + pool->options.padding[axis - 2])
      return false;
  return !pool->options.exclude_padding || is_inside(at, pool->x->shape);
}

static void avg_pool(Trial *t) {
  PoolOperands pool = make_pool(t);
  TrialArray *x = pool.x, *grad = input(t, pool.result);
  TrialArray *y = expected(t, t->type, pool.result), *grad_x = expected(t, t->type, x->shape);
  FOR_EACH_INDEX (out, pool.result) {
    Window window = window_at(&pool, out);
    int count = 0;
    FOR_EACH_INDEX (tap, window.taps)
      count += is_counted(&pool, under(window, tap));
    FOR_EACH_INDEX (tap, window.taps) {
      if (!is_inside(under(window, tap), x->shape))
        continue;
      add_term(y, out, get(x, under(window, tap)) / count);
      add_term(grad_x, under(window, tap), get(grad, out) / count);
    }
  }
  check_close(t,
              pool.is_adaptive ? kiln_adaptive_avg_pool(x->tensor, pool.result.at + 2, x->shape.rank - 2)
                               : kiln_avg_pool(x->tensor, &pool.options),
              y, 1);
  check_close(t,
              pool.is_adaptive ? kiln_adaptive_avg_pool_backward(grad->tensor, x->tensor)
                               : kiln_avg_pool_backward(grad->tensor, x->tensor, &pool.options),
              grad_x, 1);
}

static void unfold(Trial *t) {
  PoolOperands pool = make_pool(t);
  Shape windows = with_axis(with_axis(pool.result, 0, 1), 1, 1);
  int64_t taps = element_count(window_at(&pool, windows).taps);
  TrialArray *y =
      expected(t, t->type, SHAPE(pool.result.at[0], pool.result.at[1] * taps, element_count(windows)));
  FOR_EACH_INDEX (out, pool.result) {
    Window window = window_at(&pool, out);
    FOR_EACH_INDEX (tap, window.taps)
      if (is_inside(under(window, tap), pool.x->shape))
        set(y,
            AT(out.at[0], out.at[1] * taps + ravel(tap, window.taps),
               ravel(with_axis(with_axis(out, 0, 0), 1, 0), windows)),
            get(pool.x, under(window, tap)));
  }
  check_equal(t, kiln_unfold(pool.x->tensor, &pool.options), y);
}

#define OPTIONS(...) (&(kiln_window_options){sizeof(kiln_window_options), __VA_ARGS__})
#define TENSOR(...) (input(t, SHAPE(__VA_ARGS__))->tensor)

static void unfold_default_stride(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(1, 1, 4), VALUES(1, 2, 3, 4))->tensor;
  check_equal(t, kiln_unfold(x, OPTIONS(.kernel_size = {2})),
              answer(t, t->type, SHAPE(1, 2, 3), VALUES(1, 2, 3, 2, 3, 4)));
}

static void special_values(Trial *t) {
  kiln_tensor *indices,
      *x = given(t, t->type, SHAPE(1, 1, 9), VALUES(-INFINITY, NAN, 1, 2, NAN, 3, 3, NAN, NAN))->tensor;
  const kiln_window_options *options = OPTIONS(.kernel_size = {2}, .padding = {1});
  TrialArray *y = answer(t, t->type, SHAPE(1, 1, 5), VALUES(-INFINITY, NAN, NAN, 3, NAN));
  check_equal(t, kiln_max_pool(x, options, NULL), y);
  check_equal(t, kiln_max_pool(x, options, &indices), y);
  check_equal(t, indices, answer(t, KILN_I64, y->shape, VALUES(0, 1, 4, 5, 8)));
}

static void stray_indices(Trial *t) {
  kiln_tensor *grad = given(t, t->type, SHAPE(1, 1, 4), VALUES(1, 2, 3, 4))->tensor;
  kiln_tensor *indices = given(t, KILN_I64, SHAPE(1, 1, 4), VALUES(-1, 3, 0, 1e12))->tensor;
  check_error(t,
              kiln_max_pool_backward(
                  grad, TENSOR(1, 1, 8),
                  kiln_from_host(t->backend, (int64_t[]){8, 3, 4, 7}, KILN_SHAPE(1, 1, 4), KILN_I64),
                  OPTIONS(.kernel_size = {2})),
              KILN_ERROR_INDEX, TEXTS("max_pool_backward", "index 8", "size 8"));
  indices = kiln_allow_out_of_range(indices);
  check_equal(t, kiln_max_pool_backward(grad, TENSOR(1, 1, 8), indices, OPTIONS(.kernel_size = {2})),
              answer(t, t->type, SHAPE(1, 1, 8), VALUES(0, 0, 0, 2, 0, 0, 0, 0)));
}

/* In f32, 2^24 + 1 is 2^24. */
static void long_sums(Trial *t) {
  enum { TERMS = 1 << 14, FIRST = 1 << 24, TOTAL = FIRST + TERMS };
  kiln_tensor *ones = kiln_ones(t->backend, KILN_SHAPE(1, 1, TERMS), t->type);
  kiln_tensor *terms = kiln_slice_assign(ones, KILN_RANGES({2, 0, 2, 1}), kiln_scalar((FIRST >> 1) + 1));
  kiln_tensor *one = kiln_slice(ones, 2, 0, 1, 1),
              *firsts = kiln_zeros(t->backend, KILN_SHAPE(1, 1, TERMS), KILN_I64);
  check_element(t, kiln_avg_pool(terms, OPTIONS(.kernel_size = {TERMS})), AT(0, 0, 0), (double)TOTAL / TERMS);
  check_element(t, kiln_adaptive_avg_pool_backward(terms, one), AT(0, 0, 0), TOTAL);
  check_element(t, kiln_adaptive_max_pool_backward(terms, one, firsts), AT(0, 0, 0), TOTAL);
  check_element(t, kiln_interpolate_backward(terms, one, KILN_INTERPOLATION_NEAREST, false), AT(0, 0, 0),
                TOTAL);
}

static void wide_sum(Trial *t) {
  kiln_tensor *x = input_between(t, t->type, SHAPE(1, 1, 2048), 100, 100)->tensor;
  check_equal(t, kiln_avg_pool(x, OPTIONS(.kernel_size = {1024})),
              answer(t, t->type, SHAPE(1, 1, 2), VALUES(100, 100)));
}

static void far_indices(Trial *t) {
  kiln_tensor *indices, *x = kiln_broadcast_to(TENSOR(1), KILN_SHAPE(1, 1, INT64_C(1) << 32));
  kiln_max_pool(x, OPTIONS(.kernel_size = {2}, .stride = {1 << 30}), &indices);
  check_equal(t, indices, answer(t, KILN_I64, SHAPE(1, 1, 4), VALUES(0, 0x1p30, 0x2p30, 0x3p30)));
}

/* Runs of 1, 2, 3 and 4, of which the last ends past element 2^31. */
static void huge(Trial *t) {
  const int64_t run = (INT64_C(1) << 29) + 256;
  kiln_tensor *x = given(t, t->type, SHAPE(1, 1, 4), VALUES(1, 2, 3, 4))->tensor;
  x = kiln_interpolate(x, KILN_SHAPE(4 * run), KILN_INTERPOLATION_NEAREST, false);
  check_element(t, x, AT(0, 0, 3 * run - 1), 3);
  check_element(t, x, AT(0, 0, 4 * run - 1), 4);
  check_equal(t, kiln_max_pool(x, OPTIONS(.kernel_size = {2}, .stride = {(4 * run - 2) / 2}), NULL),
              answer(t, t->type, SHAPE(1, 1, 3), VALUES(1, 3, 4)));
}

static void errors(Trial *t) {
  kiln_tensor *x = TENSOR(2, 3, 5, 5), *grad = TENSOR(2, 3, 2, 2), *indices;
  kiln_tensor *integers = input_between(t, KILN_I32, SHAPE(2, 3, 2, 2), 0, 1)->tensor;
  const kiln_window_options *options = OPTIONS(.kernel_size = {2, 2});
  CHECK_REFUSED(t, kiln_max_pool(x, NULL, NULL), "max_pool", "kernel");
  CHECK_REFUSED(t, kiln_max_pool(x, OPTIONS(.kernel_size = {2}), &indices), "max_pool", "kernel", "axis 3");
  CHECK_REFUSED(t, indices, "max_pool", "kernel");
  CHECK_REFUSED(t, kiln_max_pool(x, OPTIONS(.kernel_size = {6, 2}), NULL), "[2, 3, 5, 5]", "6", "axis 2");
  CHECK_REFUSED(t, kiln_max_pool(x, OPTIONS(.kernel_size = {3, 3}, .padding = {2}), NULL), "padding", "half");
  CHECK_REFUSED(t, kiln_max_pool(TENSOR(5, 5), options, NULL), "max_pool", "[5, 5]", "spatial");
  CHECK_REFUSED(t, kiln_max_pool_backward(grad, x, grad, options), "max_pool_backward", "indices", "integer");
  CHECK_REFUSED(t, kiln_avg_pool(integers, options), "avg_pool", "i32");
  CHECK_REFUSED(t, kiln_avg_pool(x, OPTIONS(.kernel_size = {2, 2}, .dilation = {2})), "avg_pool", "dilation");
  CHECK_REFUSED(t, kiln_avg_pool_backward(x, x, options), "avg_pool_backward", "[2, 3, 2, 2]");
  CHECK_REFUSED(t, kiln_adaptive_avg_pool(x, (int64_t[]){2}, 1), "adaptive_avg_pool", "[2, 3, 5, 5]",
                "sizes");
  CHECK_REFUSED(t, kiln_adaptive_avg_pool(x, (int64_t[]){2, -1}, 2), "adaptive_avg_pool", "-1");
  CHECK_REFUSED(t, kiln_adaptive_max_pool(TENSOR(2, 3, 0), (int64_t[]){2}, 1, NULL), "[2, 3, 0]", "empty");
  CHECK_REFUSED(t, kiln_adaptive_avg_pool_backward(TENSOR(2, 4, 2, 2), x), "[2, 4, 2, 2]", "[2, 3, 2, 2]");
  CHECK_REFUSED(t, kiln_unfold(x, OPTIONS(.kernel_size = {2, 2}, .padding = {-1})), "unfold", "padding",
                "-1");
}

#define PROBLEM(...)                                                                                         \
  CROSSED, &(const PoolCase) {                                                                               \
    __VA_ARGS__                                                                                              \
  }

static void huge_means(Trial *t) {
  double huge = t->type == KILN_F64 ? 0x1p1023 : 0x1p127;
  kiln_tensor *x = given(t, t->type, SHAPE(1, 1, 6), VALUES(huge, huge, 1, 2, INFINITY, 3))->tensor;
  check_equal(t, kiln_adaptive_avg_pool(x, KILN_SHAPE(3)),
              answer(t, t->type, SHAPE(1, 1, 3), VALUES(huge, 1.5, INFINITY)));
}

const Case pool_cases[] = {
    {"max_pool/1d", max_pool, ALL_TYPES,
     PROBLEM({3, {2, 3, 150}}, {3, {2, 3, 74}},
             {.kernel_size = {3}, .stride = {2}, .padding = {1}, .dilation = {3}, .ceil_mode = true})},
    {"max_pool/2d", max_pool, ALL_TYPES,
     PROBLEM({4, {2, 70, 9, 6}}, {4, {2, 70, 5, 3}},
             {.kernel_size = {3, 3}, .stride = {2, 2}, .padding = {1, 1}})},
    {"max_pool/3d", max_pool, FLOATS,
     PROBLEM({5, {2, 2, 5, 7, 19}}, {5, {2, 2, 3, 3, 10}},
             {.kernel_size = {2, 3, 2}, .padding = {1, 0, 0}, .ceil_mode = true})},
    {"max_pool/long strides", max_pool, TYPE(F32) | TYPE(I8),
     PROBLEM({4, {2, 3, 12, 31}}, {4, {2, 3, 4, 6}},
             {.kernel_size = {3, 2}, .stride = {2, 5}, .dilation = {2, 3}})},
    {"max_pool/wide", max_pool, TYPE(BF16) | TYPE(F32),
     PROBLEM({4, {1, 3, 9, 40}}, {4, {1, 3, 9, 14}},
             {.kernel_size = {7, 7}, .stride = {1, 3}, .padding = {3, 3}})},
    {"max_pool/special_values", special_values, FLOATS, PLAIN},
    {"max_pool/far_indices", far_indices, TYPE(F32), PLAIN},
    {"max_pool/huge", huge, TYPE(U8), LARGE},
    {"max_pool_backward/stray_indices", stray_indices, TYPE(F32), PLAIN},
    {"avg_pool/1d", avg_pool, FLOATS,
     PROBLEM({3, {2, 3, 70}}, {3, {2, 3, 69}}, {.kernel_size = {4}, .stride = {1}, .padding = {1}})},
    {"avg_pool/2d", avg_pool, FLOATS,
     PROBLEM({4, {2, 19, 8, 4}}, {4, {2, 19, 5, 2}},
             {.kernel_size = {3, 2}, .stride = {2, 3}, .padding = {1, 1}, .ceil_mode = true})},
    {"avg_pool/3d", avg_pool, FLOATS,
     PROBLEM({5, {1, 2, 4, 6, 11}}, {5, {1, 2, 3, 3, 5}},
             {.kernel_size = {3, 2, 5},
              .stride = {2, 2, 3},
              .padding = {1, 0, 2},
              .ceil_mode = true,
              .exclude_padding = true})},
    {"avg_pool/wide_sum", wide_sum, TYPE(F16) | TYPE(BF16), PLAIN},
    {"adaptive_max_pool", max_pool, ALL_TYPES, PROBLEM({4, {2, 3, 11, 5}}, {4, {2, 3, 4, 7}})},
    {"adaptive_max_pool/global", max_pool, FLOATS, PROBLEM({3, {2, 19, 50}}, {3, {2, 19, 1}})},
    {"adaptive_avg_pool", avg_pool, FLOATS, PROBLEM({5, {2, 3, 4, 5, 23}}, {5, {2, 3, 2, 8, 6}})},
    {"adaptive_avg_pool/global", avg_pool, FLOATS, PROBLEM({4, {2, 19, 7, 7}}, {4, {2, 19, 1, 1}})},
    {"unfold", unfold, ALL_TYPES,
     PROBLEM({4, {2, 3, 7, 20}}, {4, {2, 3, 5, 16}},
             {.kernel_size = {2, 3}, .stride = {2, 1}, .padding = {2, 0}, .dilation = {1, 2}})},
    {"unfold/default_stride", unfold_default_stride, TYPE(F32), PLAIN},
    {"pool/long_sums", long_sums, TYPE(F32), PLAIN},
    {"pool/errors", errors, TYPE(F32), PLAIN},
    {"adaptive_avg_pool/huge_means", huge_means, TYPE(BF16) | TYPE(F32) | TYPE(F64), PLAIN},
    {0},
};
