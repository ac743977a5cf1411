/* Convolutions and their gradients. The gradient of the input is the transposed convolution, and the other
 * way round, so all of those are `convolve`. The gradient of the weight correlates the input with the
 * result's. */
#include "tensor/ops/conv.h"

#include <inttypes.h>
#include <stdio.h>

static ConvProblem problem_for(const Conv *conv, kiln_tensor *x, kiln_tensor *weight) {
  return (ConvProblem){*conv, x, weight, .inputs = x->layout.shape[1] / conv->groups,
                       .outputs = conv->result.shape[1] / conv->groups};
}

/* Autotunes between the two algorithms only where either could win. The strides are in the key's name,
 * because sizes alone may not tell two convolutions apart. */
static kiln_tensor *choose(OpCall *op, const char *what, const ConvProblem *problem, Algorithm gemm,
                           Algorithm direct) {
  const Conv *conv = &problem->conv;
  bool is_skinny = problem->outputs <= 2 || (problem->outputs < FEW_CHANNELS && problem->inputs <= 2);
  if ((is_skinny && problem->inputs < FEW_CHANNELS) || phase_count(conv) == INT64_MAX)
    return direct.build(op, problem);
  if (problem->outputs >= FEW_CHANNELS)
    return gemm.build(op, problem);
  char name[128];
  const WindowAxis *axes = conv->windows.axes;
  snprintf(name, sizeof name, "%s%s, stride %" PRId64 " %" PRId64 " %" PRId64, what,
           conv->transposed ? " transposed" : "", axes[0].stride, axes[1].stride, axes[2].stride);
  const Algorithm algorithms[] = {is_skinny ? direct : gemm, is_skinny ? gemm : direct};
  return op_choose(op, name, TENSORS(problem->x, problem->weight), algorithms, COUNT_OF(algorithms), problem);
}

/* A result has x's order in memory. But in a trace the first convolution changes to the order that the device likes,
 * and since other ops keep their operands' order, that then holds for the whole graph. */
static bool gives_planes(const OpCall *op, const Conv *conv, const kiln_tensor *x) {
  bool fills_vectors = conv->result.shape[1] % vector_length(x->type) == 0;
  return !is_channels_last(x) && !(is_traced(x) && op->device->likes_channels_last && fills_vectors);
}

static kiln_tensor *convolve(OpCall *op, const Conv *conv, kiln_tensor *x, kiln_tensor *weight,
                             kiln_tensor *bias) {
  Strided channels = layout_dense(conv->result.shape + 1, 1);
  if (bias && !op_expect(op, bias, "the bias", x->type, &channels))
    return NULL;
  if (!layout_size(&conv->result))
    return op_zeros(op, conv->result.shape, conv->result.rank, x->type);
  ConvProblem problem = problem_for(conv, x, weight);
  problem.is_biased = bias != NULL;
  problem.is_planar = gives_planes(op, conv, x);
  problem.bias = bias ? bias : op_uniform(op, 0, &channels, x->type);
  return choose(op, "conv", &problem, (Algorithm){"GEMM", convolve_by_gemm},
                (Algorithm){"direct", convolve_directly});
}

/* Gives the gradient of the weight, in the weight's order. `conv` must not be transposed. */
static kiln_tensor *correlate(OpCall *op, const Conv *conv, kiln_tensor *x, kiln_tensor *grad,
                              kiln_tensor *weight) {
  if (!size_of(weight) || !size_of(grad))
    return op_zeros(op, weight->layout.shape, weight->layout.rank, x->type);
  ConvProblem problem = problem_for(conv, x, weight);
  problem.grad = grad;
  kiln_tensor *sums = choose(op, "conv_backward_weight", &problem, (Algorithm){"GEMM", correlate_by_gemm},
                             (Algorithm){"direct", correlate_directly});
  if (!op_ok(op))
    return NULL;
  return is_channels_last(weight) ? channels_from_end(kiln_contiguous(channels_to_end(sums)))
                                  : to_planar(op, sums);
}

/* Ops */

kiln_tensor *kiln_conv(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                       const kiln_conv_options *options) {
  OpCall op;
  Conv conv;
  bool ok =
      op_begin(&op, "conv", TENSORS(x, weight), TENSORS(bias)) && op_conv(&op, x, weight, options, &conv);
  return op_end(&op, ok ? convolve(&op, &conv, x, weight, bias) : NULL);
}

static bool check_backward(OpCall *op, const kiln_tensor *grad, const kiln_tensor *x,
                           const kiln_tensor *weight, const kiln_conv_options *options, Conv *conv) {
  return op_conv(op, x, weight, options, conv) && op_expect(op, grad, "grad", x->type, &conv->result);
}

/* The convolution with the same weight that leads from the result's shape back to x's. */
static const Conv *reverse(Conv *conv, const kiln_tensor *x) {
  conv->transposed = !conv->transposed;
  conv->result = x->layout;
  return conv;
}

kiln_tensor *kiln_conv_backward_input(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *weight,
                                      const kiln_conv_options *options) {
  OpCall op;
  Conv conv;
  bool ok = op_begin(&op, "conv_backward_input", TENSORS(grad, x, weight), NO_TENSORS) &&
            check_backward(&op, grad, x, weight, options, &conv);
  return op_end(&op, ok ? convolve(&op, reverse(&conv, x), grad, weight, NULL) : NULL);
}

kiln_tensor *kiln_conv_backward_weight(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *weight,
                                       const kiln_conv_options *options) {
  OpCall op;
  Conv conv;
  bool ok = op_begin(&op, "conv_backward_weight", TENSORS(grad, x, weight), NO_TENSORS) &&
            check_backward(&op, grad, x, weight, options, &conv);
  if (!ok)
    return op_end(&op, NULL);
  return op_end(&op, conv.transposed ? correlate(&op, reverse(&conv, x), grad, x, weight)
                                     : correlate(&op, &conv, x, grad, weight));
}

kiln_tensor *kiln_conv_backward_bias(kiln_tensor *grad) {
  OpCall op;
  bool ok =
      op_begin(&op, "conv_backward_bias", TENSORS(grad), NO_TENSORS) && op_spatial(&op, grad, KIND_FLOAT);
  return op_end(&op, ok ? kiln_sum(grad, (int[]){0, 2, 3, 4}, grad->layout.rank - 1, false) : NULL);
}
