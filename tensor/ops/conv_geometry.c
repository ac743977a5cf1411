/* A convolution's checks, and what follows from its shapes. */
#include "tensor/ops/conv.h"

#include "base/bits.h"

#include <inttypes.h>

/* Checks */

static bool check_channels(OpCall *op, const kiln_tensor *x, const kiln_tensor *weight, const Conv *conv) {
  const int64_t *shape = weight->layout.shape;
  int64_t channels = x->layout.shape[1], groups = conv->groups;
  if (groups < 1 || channels % groups || shape[0] % groups)
    op_fail(op, "the input's channels and the weight's first axis do not both split into %" PRId64 " groups",
            groups);
  else if (conv->transposed ? shape[0] != channels : shape[1] != channels / groups)
    op_fail(op, "axis %d of the weight must have size %" PRId64 ", to match the input's channels",
            !conv->transposed, conv->transposed ? channels : channels / groups);
  return op_ok(op);
}

static int64_t transposed_size(OpCall *op, int64_t size, WindowAxis window, int64_t extra, int axis) {
  if (extra < 0 || extra >= max64(window.stride, window.dilation))
    op_fail(op, "the output_padding on axis %d must be from 0 to below the stride or the dilation", axis);
  else if (size > (INT64_C(1) << 60) / window.stride)
    op_check(op, fail(KILN_ERROR_LIMIT, "the result's axis %d is past the limit of 2^60", axis));
  if (!op_ok(op))
    return 0;
  int64_t result = (size - 1) * window.stride + window_span(window) + extra - 2 * window.padding;
  if (result < 1)
    op_fail(op, "the padding leaves nothing of the result's axis %d", axis);
  return result;
}

bool op_conv(OpCall *op, const kiln_tensor *x, const kiln_tensor *weight, const kiln_conv_options *given,
             Conv *conv) {
  kiln_conv_options options = {0};
  if (!op_spatial(op, x, KIND_FLOAT) ||
      (given && !op_check(op, copy_sized(given, "kiln_conv_options", &options, sizeof options))))
    return false;
  int rank = x->layout.rank;
  *conv = (Conv){{.rank = rank - 2}, options.groups ? options.groups : 1, options.transposed, x->layout};
  if (weight->type != x->type || weight->layout.rank != rank)
    op_fail(op, "the weight must have the input's type and rank");
  if (!op_ok(op) || !check_channels(op, x, weight, conv))
    return false;
  for (int i = 0, axis = 2; axis < rank; i++, axis++) {
    WindowAxis *window = &conv->windows.axes[i];
    *window =
        (WindowAxis){weight->layout.shape[axis], options.stride[i], options.padding[i], options.dilation[i]};
    if (!op_window(op, window, axis))
      return false;
    if (conv->transposed)
      conv->result.shape[axis] =
          transposed_size(op, x->layout.shape[axis], *window, options.output_padding[i], axis);
    else if (options.output_padding[i])
      op_fail(op, "output_padding is only for a transposed convolution");
  }
  if (!op_ok(op) || (!conv->transposed && !op_window_counts(op, x, &conv->windows, false, &conv->result)))
    return false;
  conv->result.shape[1] = weight->layout.shape[0];
  if (conv->transposed &&
      __builtin_mul_overflow(weight->layout.shape[1], conv->groups, &conv->result.shape[1]))
    conv->result.shape[1] = INT64_MAX;
  return op_shape(op, conv->result.shape, rank);
}

/* Facts */

int64_t image_size(const Strided *shape) {
  int64_t size = 1;
  for (int axis = 2; axis < shape->rank; axis++)
    size *= shape->shape[axis];
  return size;
}

bool is_pointwise(const Conv *conv) {
  bool is = true;
  for (const WindowAxis *axis = conv->windows.axes; axis < conv->windows.axes + conv->windows.rank; axis++)
    is &= axis->taps == 1 && axis->stride == 1 && axis->padding == 0 && axis->dilation == 1;
  return is;
}

int64_t phase_count(const Conv *conv) {
  int64_t count = 1;
  for (int i = 0; conv->transposed && i < conv->windows.rank; i++) {
    if (conv->windows.axes[i].stride > conv->result.shape[2 + i])
      return INT64_MAX;
    count *= conv->windows.axes[i].stride;
  }
  return count;
}

/* A transposed convolution slides its taps backwards, one position at a time, over a spread-out input. */
DefineList conv_defines(const Conv *conv) {
  if (!conv->transposed)
    return window_defines(&conv->windows);
  Windows backwards = conv->windows;
  for (WindowAxis *axis = backwards.axes; axis < backwards.axes + backwards.rank; axis++)
    *axis = (WindowAxis){axis->taps, 1, -axis->padding, -axis->dilation};
  DefineList defines = window_defines(&backwards);
  define(&defines, "TRANSPOSED", true);
  static const char *const names[] = {"UD", "UH", "UW"};
  for (int i = 0; i < backwards.rank; i++)
    define(&defines, names[KILN_MAX_SPATIAL_RANK - backwards.rank + i], conv->windows.axes[i].stride);
  return defines;
}
