/* The parts of a convolution. conv.c has the ops, and picks among the algorithms. */
#ifndef KILN_TENSOR_OPS_CONV_H
#define KILN_TENSOR_OPS_CONV_H

#include "base/bits.h"
#include "tensor/ops/windows.h"

/* With fewer channels than this, a matmul's tiles are mostly padding. */
enum { FEW_CHANNELS = 16 };

/* Tiles are whole numbers of a CPU micro-kernel's rows and columns, and no deeper than its caches like. On a
 * GPU, a dot's depth is one swizzled row of shared memory. */
enum { BLOCK_ROWS = 6, PANEL_WIDTH = 16, PACKED_DEPTH = 256, SWIZZLE_BYTES = 128, LEAST_DEPTH = 16 };

/* conv_geometry.c */

typedef struct Conv {
  Windows windows;
  int64_t groups;
  bool transposed;
  Strided result; /* Only its shape counts. */
} Conv;

/* Checks the operands and the user's options. */
bool op_conv(OpCall *op, const kiln_tensor *x, const kiln_tensor *weight, const kiln_conv_options *options,
             Conv *conv);

/* The windows of the last spatial axis. */
static inline WindowAxis row_window(const Conv *conv) {
  return conv->windows.axes[conv->windows.rank - 1];
}

/* The pixels of one image of a [N, C, ...] tensor. */
int64_t image_size(const Strided *shape);

/* The pixels of the whole result. */
static inline int64_t pixel_count(const Conv *conv) {
  return conv->result.shape[0] * image_size(&conv->result);
}

/* Tiles are chosen for a batch of a power of two, so that few sizes of a batch need code of their own. */
static inline int64_t nominal_batch(const Conv *conv) {
  return INT64_C(1) << ceil_log2(conv->result.shape[0]);
}

static inline int64_t nominal_pixels(const Conv *conv) {
  return nominal_batch(conv) * image_size(&conv->result);
}

/* Whether each output pixel comes from the input pixel at its own position alone. */
bool is_pointwise(const Conv *conv);

/* How many phases a transposed convolution's outputs have, which is the product of its strides; else 1. It is
 * INT64_MAX if a phase would be empty. */
int64_t phase_count(const Conv *conv);

/* As window_defines, with U and TRANSPOSED too. */
DefineList conv_defines(const Conv *conv);

/* conv_layouts.c */

/* The elements in 16 bytes, on which a GPU's vectors and TMA's rows must start. */
static inline int64_t vector_length(kiln_type type) {
  return 16 / bytes_of(type);
}

/* A multiple of `step` that cuts `size` into the fewest tiles of about `most`, with the least left over. */
int64_t even_tile(int64_t size, int64_t most, int64_t step);

/* x with its channels in groups, as [N, D, H, W, G, C]. */
kiln_tensor *as_groups(kiln_tensor *x, int64_t groups);

/* Those groups as [N * D, H, W, G, C]. */
kiln_tensor *as_slices(kiln_tensor *groups);

/* A kernel's argument that has only a shape, which is the result's [N, D, H, W]. */
kiln_tensor *result_pixels(OpCall *op, const Conv *conv);

/* x with adjacent channels, or with adjacent pixels. Either may take a copy. */
kiln_tensor *to_channels_last(OpCall *op, kiln_tensor *x);
kiln_tensor *to_planar(OpCall *op, kiln_tensor *x);

/* A dense copy of x with its first two axes swapped. */
kiln_tensor *to_channels_first(OpCall *op, kiln_tensor *x);

typedef struct RowPadding {
  int64_t before;          /* The columns of zeros at the start of a row. */
  int64_t width, channels; /* Zeros at the ends bring a row and a group to these sizes. */
} RowPadding;

/* A copy of x's groups, as [N, D, H, W, G, C], in which each row of a group is one run of memory. */
kiln_tensor *pad_rows(OpCall *op, kiln_tensor *x, int64_t groups, RowPadding padding);

/* With adjacent channels and its padding in place, each row of a window is one run of memory. join_rows
 * copies x so, with `channels` to a group, and views it as as_groups does, but with an overlapping run of
 * [taps, channels] for each pixel. It changes `conv` to the convolution of that view, whose windows are one
 * tap wide. */
bool can_join_rows(const Conv *conv);
kiln_tensor *join_rows(OpCall *op, kiln_tensor *x, int64_t channels, Conv *conv);

/* A copy of x, as [N, C, D, H, stride, shifts, outputs]. Under the tap at an offset of shift * stride +
 * phase, a row of the result has the run [phase, shift]. */
kiln_tensor *split_phases(OpCall *op, kiln_tensor *x, const Conv *conv);

/* A copy of images, as [N, C, 1, KH, KW, 1, pixels], in which each tap has one run for a whole image of the result.
 * That is what split_phases would give if the result were one row, and the window had no overlap. */
kiln_tensor *shift_taps(OpCall *op, kiln_tensor *x, const Conv *conv);

/* Algorithms */

typedef struct ConvProblem {
  Conv conv;
  kiln_tensor *x, *weight;
  int64_t inputs, outputs; /* These count the channels of one group. */
  kiln_tensor *bias;       /* A convolution has this, which is zeros unless it `is_biased`. */
  bool is_biased;
  bool is_planar;    /* The result has its pixels adjacent, and not its channels. */
  kiln_tensor *grad; /* A weight's gradient has this instead. */
} ConvProblem;

/* Whether each output channel has an input channel of its own, in lines or images. */
static inline bool is_depthwise_2d(const ConvProblem *problem) {
  return problem->inputs == 1 && problem->outputs == 1 && problem->conv.windows.rank <= 2;
}

/* conv_gemm.c and conv_direct.c. Each takes a ConvProblem whose result is not empty, as an Algorithm. The
 * first needs every phase to have outputs. */
kiln_tensor *convolve_by_gemm(OpCall *op, const void *context);
kiln_tensor *convolve_directly(OpCall *op, const void *context);

/* conv_weight.c: these give the weight's gradient, in any order, of a convolution that is not transposed. */
kiln_tensor *correlate_by_gemm(OpCall *op, const void *context);
kiln_tensor *correlate_directly(OpCall *op, const void *context);

#endif
