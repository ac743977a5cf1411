/* Interpolation and its gradient. */
#include "tensor/ops/interpolate.h"

#include "tensor/ops/separable.h"
#include "tensor/ops/strips.h"

extern const char interpolate_text[];
static OpKernel interpolate = {.text = interpolate_text, .name = "interpolate", .is_untimed = true};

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

/* The whole factor by which a row is widened, if that is small enough for a tile to have its phases; or 0. */
static int64_t phase_count(const kiln_tensor *x, const kiln_tensor *y, bool align_corners) {
  int64_t from = x->layout.shape[x->layout.rank - 1], to = y->layout.shape[y->layout.rank - 1];
  return !align_corners && to % from == 0 && to / from <= MAX_PHASES ? to / from : 0;
}

static kiln_tensor *resample(OpCall *op, kiln_tensor *x, const Strided *shape, int taps, bool align_corners) {
  kiln_tensor *y = op_empty_spatial(op, shape, x->type, is_channels_last(x));
  if (!op_ok(op))
    return y;
  /* All columns are in bounds and most are blended only once, so a gather costs little. */
  bool by_channel = tiles_by_channel(op, y, true);
  int64_t factor = by_channel ? 0 : phase_count(x, y, align_corners);
  /* A CPU keeps lines in memory, so there a few whole vectors are as quickly loaded again. */
  bool carries = !by_channel || taps > 2 || !op->device->has_fast_scalars;
  DefineList defines = {{{"RANK", shape->rank - 2},
                         {"TAPS", taps},
                         {"ALIGN_CORNERS", align_corners},
                         {"FACTOR", factor},
                         {"CARRIES", carries}},
                        5};
  op_launch_strips(op, (OpLaunch){&interpolate, x->type, .args = TENSORS(x, y)}, defines,
                   (Strips){by_channel, factor ? factor : 1, ROWS_IN_STRIP});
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

kiln_tensor *kiln_interpolate_backward(kiln_tensor *grad, kiln_tensor *x, kiln_interpolation mode,
                                       bool align_corners) {
  OpCall op;
  int taps = 0;
  if (!op_begin(&op, "interpolate_backward", TENSORS(grad, x), NO_TENSORS) ||
      !op_resized_grad(&op, grad, x) || !check_mode(&op, mode, align_corners, &taps))
    return op_end(&op, NULL);
  Separable separable = {SEPARABLE_INTERPOLATION_GRADIENT, .align_corners = align_corners};
  for (int i = 0; i < KILN_MAX_SPATIAL_RANK; i++)
    separable.windows.axes[i].taps = taps;
  return op_end(&op, op_separable(&op, grad, &x->layout, is_channels_last(x), &separable));
}
