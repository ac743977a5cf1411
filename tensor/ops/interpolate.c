/* Interpolation and its gradient. */
#include "tensor/ops/interpolate.h"

#include "tensor/ops/pool.h"
#include "tensor/ops/separable.h"
#include "tensor/ops/strips.h"

extern const char interpolate_text[];
static OpKernel interpolate = {.text = interpolate_text, .name = "interpolate", .is_untimed = true},
                widen_pixels = {.text = interpolate_text, .name = "widen_pixels", .is_untimed = true};

enum { ROWS_IN_STRIP = 8 };

bool count_taps(OpCall *op, kiln_interpolation mode, int *taps) {
  static const int counts[] = {
      [KILN_INTERPOLATION_NEAREST] = 1, [KILN_INTERPOLATION_LINEAR] = 2, [KILN_INTERPOLATION_CUBIC] = 4};
  if ((unsigned)mode >= COUNT_OF(counts))
    op_fail(op, "there is no mode %d", (int)mode);
  else
    *taps = counts[mode];
  return op_ok(op);
}

static bool check_mode(OpCall *op, kiln_interpolation mode, bool align_corners, int *taps) {
  if (count_taps(op, mode, taps) && *taps == 1 && align_corners)
    op_fail(op, "align_corners is only for the linear and cubic modes");
  return op_ok(op);
}

/* The whole factor by which an axis is stretched, if that is small enough for a tile to have its phases; or 0. */
static int64_t small_factor(const kiln_tensor *x, const kiln_tensor *y, int axis) {
  int64_t from = x->layout.shape[axis], to = y->layout.shape[axis];
  return to % from == 0 && to / from <= MAX_PHASES ? to / from : 0;
}

static kiln_tensor *resample(OpCall *op, kiln_tensor *x, const Strided *shape, int taps, bool align_corners) {
  kiln_tensor *y = op_empty_spatial(op, shape, x->type, is_channels_last(x));
  if (!op_ok(op))
    return y;
  /* All columns are in bounds and most are blended only once, so a gather costs little. */
  bool by_channel = tiles_by_channel(op, y, true);
  int64_t factor = align_corners ? 0 : small_factor(x, y, shape->rank - 1);
  bool is_cpu_by_channel = by_channel && op->device->has_fast_scalars;
  OpLaunch launch = {&widen_pixels, x->type, .args = TENSORS(x, y)};
  DefineList defines = {{{"RANK", shape->rank - 2}, {"TAPS", taps}}, 2};
  if (!is_cpu_by_channel || taps == 1 || factor < 2) {
    launch.kernel = &interpolate;
    factor = by_channel ? 0 : factor;
    define(&defines, "ALIGN_CORNERS", align_corners);
    /* A CPU keeps lines in memory, so there a few whole vectors are as quickly loaded again. */
    define(&defines, "CARRIES", !is_cpu_by_channel || taps > 2);
  }
  define(&defines, "FACTOR", factor);
  op_launch_strips(op, launch, defines, (Strips){by_channel, factor ? factor : 1, ROWS_IN_STRIP});
  return y;
}

kiln_tensor *kiln_interpolate(kiln_tensor *x, const int64_t *sizes, int size_count, kiln_interpolation mode,
                              bool align_corners) {
  OpCall op;
  Strided shape;
  int taps = 0;
  bool ok =
      op_begin(&op, "interpolate", TENSORS(x), NO_TENSORS) && check_mode(&op, mode, align_corners, &taps) &&
      op_spatial(&op, x, taps == 1 ? KIND_ANY : KIND_FLOAT) && op_resized(&op, x, sizes, size_count, &shape);
  return op_end(&op, ok ? resample(&op, x, &shape, taps, align_corners) : NULL);
}

/* Whether the nearest mode copies each element to a small block of the result. The blocks are `windows`. */
static bool copies_to_blocks(const kiln_tensor *x, const kiln_tensor *y, Windows *windows) {
  windows->rank = x->layout.rank - 2;
  for (int i = 0; i < windows->rank; i++) {
    int64_t factor = small_factor(x, y, i + 2);
    if (!factor)
      return false;
    windows->axes[i] = (WindowAxis){factor, factor, 0, 1};
  }
  return true;
}

kiln_tensor *kiln_interpolate_backward(kiln_tensor *grad, kiln_tensor *x, kiln_interpolation mode,
                                       bool align_corners) {
  OpCall op;
  int taps = 0;
  if (!op_begin(&op, "interpolate_backward", TENSORS(grad, x), NO_TENSORS) ||
      !op_resized_grad(&op, grad, x) || !check_mode(&op, mode, align_corners, &taps))
    return op_end(&op, NULL);
  Windows blocks;
  if (taps == 1 && copies_to_blocks(x, grad, &blocks)) {
    kiln_tensor *grad_x = op_empty_spatial(&op, &x->layout, x->type, is_channels_last(x));
    op_sum_pool(&op, grad, grad_x, &blocks);
    return op_end(&op, grad_x);
  }
  Separable separable = {SEPARABLE_INTERPOLATION_GRADIENT, .align_corners = align_corners};
  for (int i = 0; i < KILN_MAX_SPATIAL_RANK; i++)
    separable.windows.axes[i].taps = taps;
  return op_end(&op, op_separable(&op, grad, &x->layout, is_channels_last(x), &separable));
}
