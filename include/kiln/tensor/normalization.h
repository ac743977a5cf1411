/* Softmax, cross-entropy and norms. They compute in f32 or f64, and round once to x's type; an integer or bool
 * x gives the backend's float type.
 *
 * A backward op takes floats, and first the gradient of the forward op's result. An op with several results
 * gives those whose pointers are not NULL; if it fails, each is a failed tensor. */
#ifndef KILN_TENSOR_NORMALIZATION_H
#define KILN_TENSOR_NORMALIZATION_H

#include <kiln/tensor/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Softmax */

/* A line that has a NaN or +inf, or only -inf, gives NaNs. */
kiln_tensor *kiln_softmax(kiln_tensor *x, int axis);
kiln_tensor *kiln_log_softmax(kiln_tensor *x, int axis);

/* `y` is the forward op's result. */
kiln_tensor *kiln_softmax_backward(kiln_tensor *grad, kiln_tensor *y, int axis);
kiln_tensor *kiln_log_softmax_backward(kiln_tensor *grad, kiln_tensor *y, int axis);

/* Cross-entropy */

typedef enum kiln_loss_reduction {
  KILN_LOSS_NONE, /* a loss for each target */
  KILN_LOSS_MEAN, /* their sum over that of the targets' weights, which is NaN if all are ignored */
  KILN_LOSS_SUM,
} kiln_loss_reduction;

/* PyTorch's, for float logits [classes] or [batch, classes, ...], and an integer `target` whose shape lacks
 * the classes. `weight` is [classes], or NULL. `label_smoothing` is from 0 to 1. The probabilities are never
 * stored.
 *
 * A target that equals `ignore_index` has a loss and a gradient of 0, whatever its logits. Any other that is
 * no class is KILN_ERROR_INDEX, which a kernel finds, as <kiln/tensor/indexing.h> describes; if it is allowed
 * to be out of range, it is ignored.
 *
 * Unless `statistics` is NULL, it gets what the backward op needs, [3, targets...] in f32 or f64: the largest
 * logit, the log of the sum of exp(logit - largest), and the target's weight, or 0 if it is ignored. */
kiln_tensor *kiln_cross_entropy(kiln_tensor *logits, kiln_tensor *target, kiln_tensor *weight,
                                kiln_loss_reduction reduction, int64_t ignore_index, double label_smoothing,
                                kiln_tensor **statistics);

/* The gradient of the logits. With NULL `statistics`, it takes another pass over the logits to find them. */
kiln_tensor *kiln_cross_entropy_backward(kiln_tensor *grad, kiln_tensor *logits, kiln_tensor *target,
                                         kiln_tensor *statistics, kiln_tensor *weight,
                                         kiln_loss_reduction reduction, int64_t ignore_index,
                                         double label_smoothing);

/* Norms
 *
 * Each is (x - mean) * rstd * weight + bias, where rstd is 1 / sqrt(variance + eps), and either of `weight`
 * and `bias` may be NULL. `mean` and `rstd` are the statistics that the backward op takes. They are f64 for
 * an f64 result, and else f32. The gradients of the weight and the bias have the weight's type, or x's if
 * there is none. */

/* Over the axes from `first_axis` to the last, whose shape `weight` and `bias` have. A finite row of any
 * offset or magnitude is normalized accurately, and a constant one gives the bias unless eps is 0. The
 * statistics have x's shape, with size 1 on those axes. */
kiln_tensor *kiln_layer_norm(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias, int first_axis,
                             double eps);
kiln_status kiln_layer_norm_with_statistics(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                                            int first_axis, double eps, kiln_tensor **y, kiln_tensor **mean,
                                            kiln_tensor **rstd);
kiln_status kiln_layer_norm_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *mean, kiln_tensor *rstd,
                                     kiln_tensor *weight, int first_axis, kiln_tensor **grad_x,
                                     kiln_tensor **grad_weight, kiln_tensor **grad_bias);

/* Likewise, with a mean of 0: x / sqrt(mean(x * x) + eps) * weight. */
kiln_tensor *kiln_rms_norm(kiln_tensor *x, kiln_tensor *weight, int first_axis, double eps);
kiln_status kiln_rms_norm_with_statistics(kiln_tensor *x, kiln_tensor *weight, int first_axis, double eps,
                                          kiln_tensor **y, kiln_tensor **rstd);
kiln_status kiln_rms_norm_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *rstd, kiln_tensor *weight,
                                   int first_axis, kiln_tensor **grad_x, kiln_tensor **grad_weight);

/* Batch and group norm take x as [batch, channels, ...], and keep its order in memory. `weight` and `bias`
 * are [channels], and so are all of batch norm's statistics. */

/* For inference. It is elementwise, so it fuses with a convolution before it and an activation after it. */
kiln_tensor *kiln_batch_norm(kiln_tensor *x, kiln_tensor *running_mean, kiln_tensor *running_var,
                             kiln_tensor *weight, kiln_tensor *bias, double eps);

/* Takes each channel's statistics over all other axes. The running statistics may both be NULL, and then so
 * are the new ones. Otherwise those are the old ones moved by `momentum` towards the mean and the unbiased
 * variance, which needs more than one element in a channel; an empty x leaves them as they were. */
kiln_status kiln_batch_norm_training(kiln_tensor *x, kiln_tensor *running_mean, kiln_tensor *running_var,
                                     kiln_tensor *weight, kiln_tensor *bias, double momentum, double eps,
                                     kiln_tensor **y, kiln_tensor **mean, kiln_tensor **rstd,
                                     kiln_tensor **new_running_mean, kiln_tensor **new_running_var);

/* Unless `training`, the statistics are constants: the running mean, and rsqrt(running_var + eps). */
kiln_status kiln_batch_norm_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *mean, kiln_tensor *rstd,
                                     kiln_tensor *weight, bool training, kiln_tensor **grad_x,
                                     kiln_tensor **grad_weight, kiln_tensor **grad_bias);

/* Over each of `groups` runs of channels, and the further axes. The statistics are [batch, groups]. */
kiln_status kiln_group_norm(kiln_tensor *x, int64_t groups, kiln_tensor *weight, kiln_tensor *bias,
                            double eps, kiln_tensor **y, kiln_tensor **mean, kiln_tensor **rstd);
kiln_status kiln_group_norm_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *mean, kiln_tensor *rstd,
                                     kiln_tensor *weight, kiln_tensor **grad_x, kiln_tensor **grad_weight,
                                     kiln_tensor **grad_bias);

#ifdef __cplusplus
}
#endif

#endif
