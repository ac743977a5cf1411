/* Convolution, pooling and interpolation, with PyTorch's semantics.
 *
 * An input is [batch, channels, ...] with any strides, and its one to three further axes are the spatial
 * ones. An array of options has an entry for each of those, outermost first, and the rest are ignored. A
 * backward op takes the gradient of the forward op's result, then that op's arguments. */
#ifndef KILN_TENSOR_SPATIAL_H
#define KILN_TENSOR_SPATIAL_H

#include <kiln/tensor/core.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_MAX_SPATIAL_RANK 3

/* Convolution, on tensors of one float type */

/* Zero in a field means its default, and so do NULL options. */
typedef struct kiln_conv_options {
  size_t size;                                   /* sizeof(kiln_conv_options) */
  int64_t stride[KILN_MAX_SPATIAL_RANK];         /* 1 by default */
  int64_t padding[KILN_MAX_SPATIAL_RANK];        /* zeros on both sides */
  int64_t dilation[KILN_MAX_SPATIAL_RANK];       /* 1 by default */
  int64_t output_padding[KILN_MAX_SPATIAL_RANK]; /* if transposed: more positions at the result's far end */
  int64_t groups;                                /* 1 by default */
  bool transposed;
} kiln_conv_options;

/* `weight` is [out, in / groups, kernel...], or if transposed [in, out / groups, kernel...]. `bias` is [out],
 * or NULL. Padding is zeros that meet the weight, but a transposed convolution has no terms between or around
 * its input's elements.
 *
 * The result is channels-last in memory if `x` is, and else row-major. A weight that has to be rearranged is
 * rearranged once, unless its memory is shared, and the copy lasts as long as it does. */
kiln_tensor *kiln_conv(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                       const kiln_conv_options *options);

/* Each reads only the shape of the tensor whose gradient it gives. In memory, the input's gradient has the
 * order of `grad`, and the weight's that of `weight`. */
kiln_tensor *kiln_conv_backward_input(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *weight,
                                      const kiln_conv_options *options);
kiln_tensor *kiln_conv_backward_weight(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *weight,
                                       const kiln_conv_options *options);

/* For kiln_deform_conv2d too. */
kiln_tensor *kiln_conv_backward_bias(kiln_tensor *grad);

/* torchvision's: each tap samples `x` bilinearly at its place plus an offset, and is scaled by a mask. For a
 * result [N, out, H, W] and a kernel of T taps, `offset` is [N, G * T * 2, H, W] with rows before columns,
 * and `mask` is [N, G * T, H, W] or NULL. G divides the input's channels. It cannot be transposed. */
kiln_tensor *kiln_deform_conv2d(kiln_tensor *x, kiln_tensor *offset, kiln_tensor *weight, kiln_tensor *bias,
                                kiln_tensor *mask, const kiln_conv_options *options);

/* Computes the gradients whose pointers are not NULL, which share work. */
kiln_status kiln_deform_conv2d_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *offset,
                                        kiln_tensor *weight, kiln_tensor *mask,
                                        const kiln_conv_options *options, kiln_tensor **grad_x,
                                        kiln_tensor **grad_offset, kiln_tensor **grad_weight,
                                        kiln_tensor **grad_mask);

/* Sliding windows */

/* Zero in a field but `kernel_size` means its default. */
typedef struct kiln_window_options {
  size_t size; /* sizeof(kiln_window_options) */
  int64_t kernel_size[KILN_MAX_SPATIAL_RANK];
  int64_t stride[KILN_MAX_SPATIAL_RANK];   /* by default `kernel_size` for a pool, and 1 for kiln_unfold */
  int64_t padding[KILN_MAX_SPATIAL_RANK];  /* on both sides; for a pool, at most half of `kernel_size` */
  int64_t dilation[KILN_MAX_SPATIAL_RANK]; /* 1 by default */
  bool ceil_mode;                          /* keeps a last window that runs past the padding */
  bool exclude_padding;                    /* from a mean's divisor: PyTorch's count_include_pad=False */
} kiln_window_options;

/* [batch, channels * taps, windows], with zeros for the padding. Takes any type. */
kiln_tensor *kiln_unfold(kiln_tensor *x, const kiln_window_options *options);

/* Takes any type. Unless `indices` is NULL, it gets the position of each window's first maximum, or its last
 * NaN, in the flattened spatial axes. It has the backend's int type. */
kiln_tensor *kiln_max_pool(kiln_tensor *x, const kiln_window_options *options, kiln_tensor **indices);

/* The pools' backward ops read only the shape of `x`. An index outside the spatial axes is out of range, as
 * <kiln/tensor/indexing.h> describes. Any other outside its own window adds nothing. */
kiln_tensor *kiln_max_pool_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *indices,
                                    const kiln_window_options *options);

/* Takes floats. */
kiln_tensor *kiln_avg_pool(kiln_tensor *x, const kiln_window_options *options);
kiln_tensor *kiln_avg_pool_backward(kiln_tensor *grad, kiln_tensor *x, const kiln_window_options *options);

/* As the pools above, with windows that bring the spatial axes to `sizes`. */
kiln_tensor *kiln_adaptive_max_pool(kiln_tensor *x, const int64_t *sizes, int size_count,
                                    kiln_tensor **indices);
kiln_tensor *kiln_adaptive_max_pool_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *indices);
kiln_tensor *kiln_adaptive_avg_pool(kiln_tensor *x, const int64_t *sizes, int size_count);
kiln_tensor *kiln_adaptive_avg_pool_backward(kiln_tensor *grad, kiln_tensor *x);

/* Interpolation */

typedef enum kiln_interpolation {
  KILN_INTERPOLATION_NEAREST, /* of any type; the others take floats */
  KILN_INTERPOLATION_LINEAR,  /* linear, bilinear or trilinear, by the rank */
  KILN_INTERPOLATION_CUBIC,   /* likewise */
} kiln_interpolation;

/* Brings the spatial axes to `sizes`. `align_corners` maps the first and last elements' centres onto each
 * other, rather than their outer edges, and is an error for the nearest mode. An element of weight 0 has no
 * effect, even if it is NaN or infinite. */
kiln_tensor *kiln_interpolate(kiln_tensor *x, const int64_t *sizes, int size_count, kiln_interpolation mode,
                              bool align_corners);

/* Reads only the shape of `x`. */
kiln_tensor *kiln_interpolate_backward(kiln_tensor *grad, kiln_tensor *x, kiln_interpolation mode,
                                       bool align_corners);

/* Sampling at given points */

/* What lies outside the input. */
typedef enum kiln_grid_padding {
  KILN_GRID_ZEROS,
  KILN_GRID_BORDER,     /* the nearest element */
  KILN_GRID_REFLECTION, /* mirror images, about the coordinates -1 and 1 */
} kiln_grid_padding;

/* NULL options mean the linear mode, with zeros outside. */
typedef struct kiln_grid_options {
  size_t size;             /* sizeof(kiln_grid_options) */
  kiln_interpolation mode; /* the cubic one is only for two spatial axes */
  kiln_grid_padding padding;
  bool align_corners; /* -1 and 1 are the centres of the end elements, rather than their outer edges */
} kiln_grid_options;

/* Samples floats with two or three spatial axes. `grid` is [batch, the result's spatial axes..., coordinates],
 * of any float type. A point's coordinates run from -1 to 1 over the input, and the last axis's comes first. A
 * NaN counts as -1, and so does an infinity that is to be reflected. */
kiln_tensor *kiln_grid_sample(kiln_tensor *x, kiln_tensor *grid, const kiln_grid_options *options);

/* Computes the gradients whose pointers are not NULL. That of `x` is summed by atomics, so its rounding may
 * differ from run to run. */
kiln_status kiln_grid_sample_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *grid,
                                      const kiln_grid_options *options, kiln_tensor **grad_x,
                                      kiln_tensor **grad_grid);

#ifdef __cplusplus
}
#endif

#endif
