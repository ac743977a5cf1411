/* What convolution, pooling and interpolation share: checks, windows, and the tiles of kernels/windows.kiln.
 *
 * Kernels see every tensor as a volume, [N, C, D, H, W], in which a lower rank has leading axes of size 1. */
#ifndef KILN_TENSOR_OPS_WINDOWS_H
#define KILN_TENSOR_OPS_WINDOWS_H

#include "tensor/op.h"

/* Checks. Each fails the op and returns false if its subject is wrong. */

/* A batch axis, a channel axis and one to three spatial ones, and a type of one of those kinds. */
bool op_spatial(OpCall *op, const kiln_tensor *x, int kinds);

bool op_expect(OpCall *op, const kiln_tensor *x, const char *what, kiln_type type, const Strided *shape);

/* Gives x's shape with `sizes` on the spatial axes. */
bool op_resized(OpCall *op, const kiln_tensor *x, const int64_t *sizes, int size_count, Strided *shape);

/* Checks x as op_spatial does, and that `grad` is x's like at other spatial sizes. */
bool op_resized_grad(OpCall *op, const kiln_tensor *grad, const kiln_tensor *x);

/* Windows */

typedef struct WindowAxis {
  int64_t taps, stride, padding, dilation;
} WindowAxis;

typedef struct Windows {
  int rank; /* This counts the spatial axes. */
  WindowAxis axes[KILN_MAX_SPATIAL_RANK];
} Windows;

/* Checks a user's window for a tensor's axis. A stride or a dilation of 0 becomes 1. */
bool op_window(OpCall *op, WindowAxis *window, int axis);

static inline int64_t window_span(WindowAxis window) {
  return (window.taps - 1) * window.dilation + 1;
}

/* Gives x's shape with the number of windows on each spatial axis, of which there must be one. */
bool op_window_counts(OpCall *op, const kiln_tensor *x, const Windows *windows, bool ceil_mode,
                      Strided *shape);

int64_t tap_count(const Windows *windows);

/* Layouts */

/* Whether neighbouring channels are nearer in memory than neighbouring pixels. */
bool is_channels_last(const kiln_tensor *x);

/* Views with the channel axis moved from 1 to the end, and back. */
kiln_tensor *channels_to_end(kiln_tensor *x);
kiln_tensor *channels_from_end(kiln_tensor *x);

/* As op_empty, in one of the two layouts. */
kiln_tensor *op_empty_spatial(OpCall *op, const Strided *shape, kiln_type type, bool channels_last);

kiln_tensor *as_volume(kiln_tensor *x);

/* `value` in every element, with no memory behind it. */
kiln_tensor *op_uniform(OpCall *op, int64_t value, const Strided *shape, kiln_type type);

/* Launches */

typedef struct DefineList {
  OpDefine items[24];
  int count;
} DefineList;

static inline void define(DefineList *list, const char *name, int64_t value) {
  list->items[list->count++] = (OpDefine){name, value};
}

static inline OpDefines defines_of(const DefineList *list) {
  return (OpDefines){list->items, list->count};
}

/* RANK, and K, S, P and L for each of D, H and W. */
DefineList window_defines(const Windows *windows);

/* The width of the tiles that suit an axis of that size. */
int64_t lanes_for(int64_t size);

/* Adds BY_CHANNEL and LANES, for a kernel whose programs write tiles of `result`. */
void define_tiles(DefineList *list, const kiln_tensor *result);

#endif
