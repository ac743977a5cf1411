#include "tensor/ops/windows.h"

#include "base/bits.h"

#include <inttypes.h>
#include <stdlib.h>

enum { VOLUME_RANK = 2 + KILN_MAX_SPATIAL_RANK };

/* Checks */

bool op_spatial(OpCall *op, const kiln_tensor *x, int kinds) {
  if (x->layout.rank < 3 || x->layout.rank > VOLUME_RANK)
    op_fail(op, "the input must have a batch axis, a channel axis, and 1 to 3 spatial axes");
  return op_ok(op) && op_kind(op, x, kinds, "x");
}

bool op_expect(OpCall *op, const kiln_tensor *x, const char *what, kiln_type type, const Strided *shape) {
  if (x->type != type || !layout_same_shape(&x->layout, shape))
    op_fail(op, "%s must be %s%s", what, kiln_type_name(type), shape_text(shape->shape, shape->rank).text);
  return op_ok(op);
}

bool op_resized(OpCall *op, const kiln_tensor *x, const int64_t *sizes, int size_count, Strided *shape) {
  *shape = x->layout;
  if (!sizes || size_count != shape->rank - 2)
    op_fail(op, "there must be %d sizes, one for each spatial axis", shape->rank - 2);
  for (int axis = 2; axis < shape->rank && op_ok(op); axis++) {
    int64_t from = shape->shape[axis], to = shape->shape[axis] = sizes[axis - 2];
    if (from == 0)
      op_fail(op, "axis %d is empty", axis);
    else if (to > (INT64_C(1) << 62) / from)
      op_check(op,
               fail(KILN_ERROR_LIMIT, "the product of axis %d's two sizes is past the limit of 2^62", axis));
  }
  return op_ok(op) && op_shape(op, shape->shape, shape->rank);
}

bool op_resized_grad(OpCall *op, const kiln_tensor *grad, const kiln_tensor *x) {
  Strided shape;
  if (grad->layout.rank != x->layout.rank)
    op_fail(op, "grad must have the rank of x");
  return op_ok(op) && op_spatial(op, x, KIND_FLOAT) &&
         op_resized(op, x, grad->layout.shape + 2, x->layout.rank - 2, &shape) &&
         op_expect(op, grad, "grad", x->type, &shape);
}

/* Windows */

static bool check_extent(OpCall *op, const char *what, int axis, int64_t value, int64_t least) {
  if (value < least)
    op_fail(op, "the %s on axis %d is %" PRId64 ", but must be at least %" PRId64, what, axis, value, least);
  else if (value > INT32_MAX)
    op_check(op, fail(KILN_ERROR_LIMIT, "the %s on axis %d is past the limit of 2^31 - 1", what, axis));
  return op_ok(op);
}

bool op_window(OpCall *op, WindowAxis *window, int axis) {
  window->stride += !window->stride;
  window->dilation += !window->dilation;
  return check_extent(op, "kernel size", axis, window->taps, 1) &&
         check_extent(op, "stride", axis, window->stride, 1) &&
         check_extent(op, "padding", axis, window->padding, 0) &&
         check_extent(op, "dilation", axis, window->dilation, 1);
}

bool op_window_counts(OpCall *op, const kiln_tensor *x, const Windows *windows, bool ceil_mode,
                      Strided *shape) {
  *shape = x->layout;
  for (int axis = 2; axis < shape->rank; axis++) {
    WindowAxis window = windows->axes[axis - 2];
    int64_t size = x->layout.shape[axis], padded = size + 2 * window.padding;
    int64_t room = padded - window_span(window) + (ceil_mode ? window.stride - 1 : 0);
    if (room < 0) {
      op_fail(op, "the kernel spans %" PRId64 " positions of axis %d, which has %" PRId64 " with its padding",
              window_span(window), axis, padded);
      return false;
    }
    /* Rounding up must not add a window that starts past the input. */
    int64_t last = room / window.stride;
    shape->shape[axis] = last + !(ceil_mode && last * window.stride >= size + window.padding);
  }
  return op_shape(op, shape->shape, shape->rank);
}

int64_t tap_count(const Windows *windows) {
  int64_t count = 1;
  for (int i = 0; i < windows->rank; i++)
    if (__builtin_mul_overflow(count, windows->axes[i].taps, &count))
      return INT64_MAX;
  return count;
}

/* Layouts */

bool is_channels_last(const kiln_tensor *x) {
  const Strided *layout = &x->layout;
  bool is_nearest = layout->shape[1] > 1 && layout->strides[1];
  for (int axis = 2; axis < layout->rank; axis++)
    is_nearest &= layout->shape[axis] == 1 || llabs(layout->strides[1]) < llabs(layout->strides[axis]);
  return is_nearest;
}

kiln_tensor *channels_to_end(kiln_tensor *x) {
  int axes[KILN_MAX_RANK] = {0}, rank = x->layout.rank;
  for (int axis = 1; axis < rank; axis++)
    axes[axis] = axis == rank - 1 ? 1 : axis + 1;
  return kiln_permute_dims(x, axes, rank);
}

kiln_tensor *channels_from_end(kiln_tensor *x) {
  int axes[KILN_MAX_RANK] = {0}, rank = x->layout.rank;
  for (int axis = 1; axis < rank; axis++)
    axes[axis] = axis == 1 ? rank - 1 : axis - 1;
  return kiln_permute_dims(x, axes, rank);
}

kiln_tensor *op_empty_spatial(OpCall *op, const Strided *shape, kiln_type type, bool channels_last) {
  if (!channels_last)
    return op_empty(op, shape->shape, shape->rank, type);
  int64_t moved[KILN_MAX_RANK] = {shape->shape[0]};
  for (int axis = 1; axis < shape->rank; axis++)
    moved[axis] = shape->shape[axis == shape->rank - 1 ? 1 : axis + 1];
  return channels_from_end(op_empty(op, moved, shape->rank, type));
}

kiln_tensor *as_volume(kiln_tensor *x) {
  for (int rank = x->layout.rank; rank < VOLUME_RANK; rank++)
    x = kiln_expand_dims(x, 2);
  return x;
}

kiln_tensor *op_uniform(OpCall *op, int64_t value, const Strided *shape, kiln_type type) {
  return kiln_broadcast_to(op_constant(op, (kiln_number){KILN_I64, .i = value}, type), shape->shape,
                           shape->rank);
}

/* Launches */

DefineList window_defines(const Windows *windows) {
  static const char *const names[][4] = {
      {"KD", "SD", "PD", "LD"}, {"KH", "SH", "PH", "LH"}, {"KW", "SW", "PW", "LW"}};
  DefineList list = {{{"RANK", windows->rank}}, 1};
  for (int i = 0; i < windows->rank; i++) {
    const char *const *name = names[KILN_MAX_SPATIAL_RANK - windows->rank + i];
    define(&list, name[0], windows->axes[i].taps);
    define(&list, name[1], windows->axes[i].stride);
    define(&list, name[2], windows->axes[i].padding);
    define(&list, name[3], windows->axes[i].dilation);
  }
  return list;
}

/* Picks the widest tile that leaves at most a quarter of its lanes idle, because a CPU prefetches long runs
 * of memory best. */
int64_t lanes_for(int64_t size) {
  int64_t lanes = 256;
  while (lanes > 16 && round_up(size, lanes) - size > size / 3)
    lanes /= 2;
  return lanes;
}

/* The lanes run along the axis that is contiguous in memory, unless that is short and the other is longer. */
void define_tiles(DefineList *list, const kiln_tensor *result) {
  enum { SHORT = 8 };
  if (result->layout.rank < 3)
    return; /* The op has failed. */
  int64_t channels = result->layout.shape[1], width = result->layout.shape[result->layout.rank - 1];
  bool by_channel =
      is_channels_last(result) ? channels >= min64(SHORT, width) : width < min64(SHORT / 2, channels);
  define(list, "BY_CHANNEL", by_channel);
  define(list, "LANES", lanes_for(by_channel ? channels : width));
}
