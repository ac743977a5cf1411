/* Pools and their gradients, and unfold. */
#include "tensor/ops/pool.h"

#include "tensor/ops/along.h"
#include "tensor/ops/separable.h"
#include "tensor/ops/strips.h"

extern const char pool_text[], unfold_text[];
static OpKernel pool_kernel = {.text = pool_text, .name = "pool", .is_untimed = true},
                max_pool_indices = {.text = pool_text, .name = "max_pool_indices", .is_untimed = true},
                max_pool_backward = {.text = pool_text, .name = "max_pool_backward", .is_untimed = true},
                narrow_index = {.text = pool_text, .name = "narrow_index"},
                unfold = {.text = unfold_text, .name = "unfold", .is_untimed = true};

enum {
  MOST_TAPS_IN_PHASES = 16, /* They are unrolled. */
  ROWS_IN_STRIP = 4,
};

typedef enum WindowUse { MAXIMUM, MEAN, SUM, UNFOLD } WindowUse;

typedef struct Pooling {
  Windows windows; /* Adaptive windows have no taps. */
  bool exclude_padding;
  Strided result; /* Only its shape counts. */
} Pooling;

/* Checks */

static bool check_pool_axis(OpCall *op, const kiln_tensor *x, int axis, WindowAxis window, WindowUse use) {
  if (x->layout.shape[axis] == 0)
    op_fail(op, "axis %d is empty", axis);
  else if (window.padding > window.taps / 2)
    op_fail(op, "the padding on axis %d is more than half of the kernel's size", axis);
  else if (use == MEAN && window.dilation > 1)
    op_fail(op, "an average pool takes no dilation");
  return op_ok(op);
}

static bool sliding_pool(OpCall *op, const kiln_tensor *x, const kiln_window_options *given, WindowUse use,
                         Pooling *pool) {
  kiln_window_options options = {0};
  if (!op_spatial(op, x, use == MEAN ? KIND_FLOAT : KIND_ANY) ||
      (given && !op_check(op, copy_sized(given, "kiln_window_options", &options, sizeof options))))
    return false;
  *pool = (Pooling){.windows.rank = x->layout.rank - 2, .exclude_padding = options.exclude_padding};
  for (int i = 0; i < pool->windows.rank; i++) {
    int64_t stride = options.stride[i] || use == UNFOLD ? options.stride[i] : options.kernel_size[i];
    WindowAxis *window = &pool->windows.axes[i];
    *window = (WindowAxis){options.kernel_size[i], stride, options.padding[i], options.dilation[i]};
    if (!op_window(op, window, i + 2) || (use != UNFOLD && !check_pool_axis(op, x, i + 2, *window, use)))
      return false;
  }
  return op_window_counts(op, x, &pool->windows, options.ceil_mode, &pool->result);
}

static bool adaptive_pool(OpCall *op, const kiln_tensor *x, const int64_t *sizes, int size_count,
                          WindowUse use, Pooling *pool) {
  *pool = (Pooling){.windows.rank = x->layout.rank - 2};
  return op_spatial(op, x, use == MEAN ? KIND_FLOAT : KIND_ANY) &&
         op_resized(op, x, sizes, size_count, &pool->result);
}

static bool sliding_backward(OpCall *op, const kiln_tensor *grad, const kiln_tensor *x,
                             const kiln_window_options *options, WindowUse use, Pooling *pool) {
  return op_kind(op, x, KIND_FLOAT, "x") && sliding_pool(op, x, options, use, pool) &&
         op_expect(op, grad, "grad", x->type, &pool->result);
}

static bool adaptive_backward(OpCall *op, const kiln_tensor *grad, const kiln_tensor *x, Pooling *pool) {
  *pool = (Pooling){.windows.rank = x->layout.rank - 2, .result = grad->layout};
  return op_resized_grad(op, grad, x);
}

/* Launches */

/* A launch's `inlined` for an input that is read about once, as it is if the windows do not overlap. */
static uint64_t inlined_input(const Pooling *pool) {
  for (int i = 0; i < pool->windows.rank; i++)
    if (pool->windows.axes[i].taps > pool->windows.axes[i].stride)
      return 0;
  return 1 << 0;
}

/* Whether a dilated window may step over all of an axis. Its index is then -1. */
static bool may_miss(const Pooling *pool, const kiln_tensor *x) {
  for (int i = 0; i < pool->windows.rank; i++)
    if (pool->windows.axes[i].dilation > x->layout.shape[i + 2])
      return true;
  return false;
}

static bool suits_phases(const Pooling *pool) {
  WindowAxis window = pool->windows.axes[pool->windows.rank - 1];
  return window.taps > 0 && window.taps <= MOST_TAPS_IN_PHASES && window.stride <= MAX_PHASES;
}

/* window_defines, but for RANK. */
static DefineList pool_defines(const Pooling *pool, bool has_phases) {
  DefineList list = window_defines(&pool->windows);
  list.items[0] = (OpDefine){"PHASES", has_phases};
  return list;
}

/* Launches a kernel that reads x, the first of its arguments, and whose result is the last. */
static void launch_forward(OpCall *op, OpKernel *kernel, Tensors args, const Pooling *pool, WindowUse use) {
  bool by_channel = tiles_by_channel(op, args.items[args.count - 1], suits_phases(pool));
  DefineList defines = pool_defines(pool, !by_channel && suits_phases(pool));
  if (use != MAXIMUM) {
    define(&defines, "MEANS", true);
    define(&defines, "DIVIDES", use == MEAN);
    define(&defines, "EXCLUDE_PADDING", pool->exclude_padding);
  }
  op_launch_strips(op, (OpLaunch){kernel, args.items[0]->type, args, .inlined = inlined_input(pool)}, defines,
                   (Strips){by_channel, 1, ROWS_IN_STRIP});
}

void op_sum_pool(OpCall *op, kiln_tensor *x, kiln_tensor *y, const Windows *windows) {
  launch_forward(op, &pool_kernel, TENSORS(x, y), &(Pooling){.windows = *windows}, SUM);
}

/* Ends the op. `pool` is NULL if it has failed. */
static kiln_tensor *end_with_maxima(OpCall *op, kiln_tensor *x, const Pooling *pool, kiln_tensor **indices) {
  kiln_tensor *results[2] = {0}, *y;
  if (pool) {
    results[0] = op_empty_spatial(op, &pool->result, x->type, is_channels_last(x));
    Strided picture = layout_dense(x->layout.shape + 2, pool->windows.rank);
    if (!indices) {
      launch_forward(op, &pool_kernel, TENSORS(x, results[0]), pool, MAXIMUM);
    } else if (check_positions_fit(op, layout_size(&picture))) {
      results[1] = op_empty_spatial(op, &pool->result, op->int_type, is_channels_last(x));
      launch_forward(op, &max_pool_indices, TENSORS(x, results[1], results[0]), pool, MAXIMUM);
      if (!may_miss(pool, x))
        op_note_range(op, results[1], 0, layout_size(&picture) - 1, false);
    }
  }
  op_end_wanted(op, results, (kiln_tensor * *[]){&y, indices}, 2);
  return y;
}

/* Indices that a launch must check are copied in their own order, and in 32 bits if those are enough. */
static kiln_tensor *checked_indices(OpCall *op, kiln_tensor *indices, int64_t wrap, int64_t size) {
  BoundsCheck check = op_check_bounds(op, indices, wrap, size);
  if (!check.op)
    return indices->type == KILN_U64 ? op_cast(op, indices, KILN_I64) : indices;
  bool is_last = is_channels_last(indices);
  indices = op_checked_copy(op, is_last ? channels_to_end(indices) : indices, &check);
  indices = op_pointwise(op, &narrow_index, position_type(size), TENSORS(indices, kiln_scalar_int(size)));
  return is_last ? channels_from_end(indices) : indices;
}

static kiln_tensor *route_to_maxima(OpCall *op, kiln_tensor *grad, const kiln_tensor *x, kiln_tensor *indices,
                                    const Pooling *pool) {
  if (!op_kind(op, indices, KIND_INTEGER, "the indices") ||
      !op_expect(op, indices, "the indices", indices->type, &pool->result))
    return NULL;
  Strided picture = layout_dense(x->layout.shape + 2, pool->windows.rank);
  indices = checked_indices(op, indices, may_miss(pool, x), layout_size(&picture));
  kiln_tensor *grad_x = op_empty_spatial(op, &x->layout, x->type, is_channels_last(x));
  bool has_phases = suits_phases(pool);
  op_launch_strips(op, (OpLaunch){&max_pool_backward, x->type, .args = TENSORS(grad, indices, grad_x)},
                   pool_defines(pool, has_phases),
                   (Strips){tiles_by_channel(op, grad_x, has_phases),
                            has_phases ? pool->windows.axes[pool->windows.rank - 1].stride : 1,
                            ROWS_IN_STRIP});
  return grad_x;
}

/* Whether one window covers the whole picture. */
static bool is_global(const Pooling *pool) {
  return !pool->windows.axes[0].taps && layout_size(&pool->result) > 0 &&
         layout_size(&pool->result) == pool->result.shape[0] * pool->result.shape[1];
}

static kiln_tensor *spread_means(OpCall *op, kiln_tensor *grad, const kiln_tensor *x, const Pooling *pool) {
  bool is_last = is_channels_last(x);
  if (!is_global(pool))
    return op_separable(
        op, grad, &x->layout, is_last,
        &(Separable){SEPARABLE_MEAN_GRADIENT, pool->windows, .exclude_padding = pool->exclude_padding});
  /* This is elementwise, so it fuses. */
  Strided picture = layout_dense(x->layout.shape + 2, pool->windows.rank);
  grad = kiln_broadcast_to(grad, x->layout.shape, x->layout.rank);
  grad = kiln_divide(is_last ? channels_to_end(grad) : grad, kiln_scalar((double)layout_size(&picture)));
  return is_last ? channels_from_end(grad) : grad;
}

/* Ops */

kiln_tensor *kiln_max_pool(kiln_tensor *x, const kiln_window_options *options, kiln_tensor **indices) {
  OpCall op;
  Pooling pool;
  bool ok =
      op_begin(&op, "max_pool", TENSORS(x), NO_TENSORS) && sliding_pool(&op, x, options, MAXIMUM, &pool);
  return end_with_maxima(&op, x, ok ? &pool : NULL, indices);
}

kiln_tensor *kiln_adaptive_max_pool(kiln_tensor *x, const int64_t *sizes, int size_count,
                                    kiln_tensor **indices) {
  OpCall op;
  Pooling pool;
  bool ok = op_begin(&op, "adaptive_max_pool", TENSORS(x), NO_TENSORS) &&
            adaptive_pool(&op, x, sizes, size_count, MAXIMUM, &pool);
  return end_with_maxima(&op, x, ok ? &pool : NULL, indices);
}

kiln_tensor *kiln_max_pool_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *indices,
                                    const kiln_window_options *options) {
  OpCall op;
  Pooling pool;
  bool ok = op_begin(&op, "max_pool_backward", TENSORS(grad, x, indices), NO_TENSORS) &&
            sliding_backward(&op, grad, x, options, MAXIMUM, &pool);
  return op_end(&op, ok ? route_to_maxima(&op, grad, x, indices, &pool) : NULL);
}

kiln_tensor *kiln_adaptive_max_pool_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *indices) {
  OpCall op;
  Pooling pool;
  bool ok = op_begin(&op, "adaptive_max_pool_backward", TENSORS(grad, x, indices), NO_TENSORS) &&
            adaptive_backward(&op, grad, x, &pool);
  return op_end(&op, ok ? route_to_maxima(&op, grad, x, indices, &pool) : NULL);
}

kiln_tensor *kiln_avg_pool(kiln_tensor *x, const kiln_window_options *options) {
  OpCall op;
  Pooling pool;
  Tensors operands = TENSORS(x);
  if (!op_begin(&op, "avg_pool", operands, NO_TENSORS) || !sliding_pool(&op, x, options, MEAN, &pool))
    return op_end(&op, NULL);
  kiln_tensor *y = op_empty_spatial(&op, &pool.result, x->type, is_channels_last(x));
  launch_forward(&op, &pool_kernel, TENSORS(x, y), &pool, MEAN);
  return op_end(&op, y);
}

kiln_tensor *kiln_adaptive_avg_pool(kiln_tensor *x, const int64_t *sizes, int size_count) {
  OpCall op;
  Pooling pool;
  Tensors operands = TENSORS(x);
  if (!op_begin(&op, "adaptive_avg_pool", operands, NO_TENSORS) ||
      !adaptive_pool(&op, x, sizes, size_count, MEAN, &pool))
    return op_end(&op, NULL);
  /* A reduction splits a large picture among programs, where a pool's kernel would walk it in a single one. */
  if (is_global(&pool))
    return op_end(&op, kiln_mean(x, (int[]){2, 3, 4}, size_count, true));
  return op_end(&op, op_separable(&op, x, &pool.result, is_channels_last(x),
                                  &(Separable){.rule = SEPARABLE_ADAPTIVE_MEAN}));
}

kiln_tensor *kiln_avg_pool_backward(kiln_tensor *grad, kiln_tensor *x, const kiln_window_options *options) {
  OpCall op;
  Pooling pool;
  bool ok = op_begin(&op, "avg_pool_backward", TENSORS(grad, x), NO_TENSORS) &&
            sliding_backward(&op, grad, x, options, MEAN, &pool);
  return op_end(&op, ok ? spread_means(&op, grad, x, &pool) : NULL);
}

kiln_tensor *kiln_adaptive_avg_pool_backward(kiln_tensor *grad, kiln_tensor *x) {
  OpCall op;
  Pooling pool;
  bool ok = op_begin(&op, "adaptive_avg_pool_backward", TENSORS(grad, x), NO_TENSORS) &&
            adaptive_backward(&op, grad, x, &pool);
  return op_end(&op, ok ? spread_means(&op, grad, x, &pool) : NULL);
}

kiln_tensor *kiln_unfold(kiln_tensor *x, const kiln_window_options *options) {
  OpCall op;
  Pooling pool;
  Tensors operands = TENSORS(x);
  if (!op_begin(&op, "unfold", operands, NO_TENSORS) || !sliding_pool(&op, x, options, UNFOLD, &pool))
    return op_end(&op, NULL);
  int64_t *shape = pool.result.shape;
  if (__builtin_mul_overflow(shape[1], tap_count(&pool.windows), &shape[1]))
    shape[1] = INT64_MAX;
  if (!op_shape(&op, shape, pool.result.rank))
    return op_end(&op, NULL);
  kiln_tensor *y = op_empty(&op, shape, pool.result.rank, x->type);
  DefineList defines = window_defines(&pool.windows);
  define_tiles(&defines, y);
  op_launch(&op, &(OpLaunch){&unfold, x->type, TENSORS(as_volume(x), as_volume(y)),
                             .inlined = inlined_input(&pool), defines_of(&defines)});
  Strided windows = layout_dense(shape + 2, pool.windows.rank);
  return op_end(&op, kiln_reshape(y, KILN_SHAPE(shape[0], shape[1], layout_size(&windows))));
}
