/* Deformable convolution: a plain one, whose stride is its kernel's size, over a picture of samples. */
#include "tensor/ops/conv.h"

#include <inttypes.h>

extern const char deform_text[];
static OpKernel deform_sample = {.text = deform_text, .name = "deform_sample", .is_untimed = true},
                deform_offset_backward = {.text = deform_text,
                                          .name = "deform_offset_backward",
                                          .is_untimed = true},
                deform_input_backward = {
                    .text = deform_text, .name = "deform_input_backward", .is_untimed = true};

typedef struct Deform {
  Conv conv;
  int64_t groups;             /* This counts the groups of offsets. */
  Strided samples;            /* [N, OH, KH, OW, KW, G, C] */
  Strided picture;            /* The same elements, as [N, OH * KH, OW * KW, G * C]. */
  kiln_conv_options plain;    /* The options of the plain convolution over the picture. */
  kiln_tensor *offset, *mask; /* These are viewed as the kernels take them. */
  DefineList defines;
} Deform;

static bool check_offsets(OpCall *op, kiln_tensor *x, kiln_tensor *offset, kiln_tensor *mask,
                          Deform *deform) {
  int64_t taps = tap_count(&deform->conv.windows), channels = x->layout.shape[1];
  int64_t groups = deform->groups = offset->layout.rank == 4 ? offset->layout.shape[1] / 2 / taps : 0;
  if (!groups || channels % groups) {
    op_fail(op,
            "the offset must have rank 4, and on axis 1 two for each of %" PRId64
            " taps in a number of groups that divides the %" PRId64 " channels",
            taps, channels);
    return false;
  }
  Strided masks = deform->conv.result, offsets = masks;
  masks.shape[1] = groups * taps;
  offsets.shape[1] = groups * taps * 2;
  if (!op_expect(op, offset, "the offset", x->type, &offsets) ||
      (mask && !op_expect(op, mask, "the mask", x->type, &masks)))
    return false;
  const int64_t *shape = masks.shape;
  deform->offset = kiln_reshape(offset, KILN_SHAPE(shape[0], groups, taps, 2, shape[2], shape[3]));
  deform->mask = kiln_reshape(mask ? mask : op_uniform(op, 1, &masks, x->type),
                              KILN_SHAPE(shape[0], groups, taps, shape[2], shape[3]));
  return op_ok(op);
}

static bool prepare(OpCall *op, kiln_tensor *x, kiln_tensor *offset, kiln_tensor *weight, kiln_tensor *mask,
                    const kiln_conv_options *options, Deform *deform) {
  if (!op_conv(op, x, weight, options, &deform->conv))
    return false;
  if (x->layout.rank != 4 || deform->conv.transposed)
    op_fail(op, "it takes two spatial axes, and cannot be transposed");
  if (!op_ok(op) || !check_offsets(op, x, offset, mask, deform))
    return false;
  WindowAxis rows = deform->conv.windows.axes[0], columns = deform->conv.windows.axes[1];
  const int64_t *out = deform->conv.result.shape;
  int64_t channels = x->layout.shape[1], per_group = channels / deform->groups;
  deform->samples =
      (Strided){7, .shape = {out[0], out[2], rows.taps, out[3], columns.taps, deform->groups, per_group}};
  if (!op_shape(op, deform->samples.shape, deform->samples.rank))
    return false;
  deform->picture = (Strided){4, .shape = {out[0], out[2] * rows.taps, out[3] * columns.taps, channels}};
  deform->plain = (kiln_conv_options){sizeof deform->plain, .stride = {rows.taps, columns.taps},
                                      .groups = deform->conv.groups};
  deform->defines = window_defines(&deform->conv.windows);
  define(&deform->defines, "BC", lanes_for(per_group));
  return true;
}

static kiln_tensor *grouped_input(OpCall *op, const Deform *deform, kiln_tensor *x) {
  return kiln_squeeze(as_groups(to_channels_last(op, x), deform->groups), KILN_AXES(1));
}

static kiln_tensor *sample(OpCall *op, const Deform *deform, kiln_tensor *input) {
  kiln_tensor *samples = op_empty(op, deform->samples.shape, deform->samples.rank, input->type);
  op_launch(op,
            &(OpLaunch){&deform_sample, input->type, TENSORS(input, deform->offset, deform->mask, samples),
                        .inlined = 1 << 2, defines_of(&deform->defines)});
  return channels_from_end(kiln_reshape(samples, deform->picture.shape, deform->picture.rank));
}

kiln_tensor *kiln_deform_conv2d(kiln_tensor *x, kiln_tensor *offset, kiln_tensor *weight, kiln_tensor *bias,
                                kiln_tensor *mask, const kiln_conv_options *options) {
  OpCall op;
  Deform deform;
  Tensors operands = TENSORS(x, offset, weight), optional = TENSORS(bias, mask);
  if (!op_begin(&op, "deform_conv2d", operands, optional) ||
      !prepare(&op, x, offset, weight, mask, options, &deform))
    return op_end(&op, NULL);
  return op_end(&op,
                kiln_conv(sample(&op, &deform, grouped_input(&op, &deform, x)), weight, bias, &deform.plain));
}

static kiln_tensor *backward_input(OpCall *op, const Deform *deform, kiln_tensor *grad_samples,
                                   const kiln_tensor *x) {
  const int64_t *shape = x->layout.shape;
  int64_t taps = tap_count(&deform->conv.windows);
  kiln_tensor *sums =
      op_zeros(op, KILN_SHAPE(taps, shape[0], shape[2], shape[3], deform->groups, shape[1] / deform->groups),
               accumulator_type(x->type));
  op_launch(op, &(OpLaunch){&deform_input_backward, x->type,
                            TENSORS(grad_samples, deform->offset, deform->mask, sums), .inlined = 1 << 2,
                            defines_of(&deform->defines)});
  kiln_tensor *total = kiln_astype(kiln_sum(sums, KILN_AXES(0), false), x->type);
  return channels_from_end(kiln_reshape(total, KILN_SHAPE(shape[0], shape[2], shape[3], shape[1])));
}

enum { GRAD_X, GRAD_OFFSET, GRAD_WEIGHT, GRAD_MASK, GRAD_COUNT };

static void backward_offsets(OpCall *op, const Deform *deform, kiln_tensor *grad_samples, kiln_tensor *input,
                             kiln_tensor **grads) {
  const Strided *offsets = &deform->offset->layout, *masks = &deform->mask->layout;
  kiln_tensor *grad_offset = op_empty(op, offsets->shape, offsets->rank, input->type);
  kiln_tensor *grad_mask = op_empty(op, masks->shape, masks->rank, input->type);
  op_launch(op,
            &(OpLaunch){&deform_offset_backward, input->type,
                        TENSORS(grad_samples, input, deform->offset, deform->mask, grad_offset, grad_mask),
                        .inlined = 1 << 3, defines_of(&deform->defines)});
  const int64_t *out = deform->conv.result.shape;
  int64_t count = masks->shape[1] * masks->shape[2];
  grads[GRAD_OFFSET] = kiln_reshape(grad_offset, KILN_SHAPE(out[0], 2 * count, out[2], out[3]));
  grads[GRAD_MASK] = kiln_reshape(grad_mask, KILN_SHAPE(out[0], count, out[2], out[3]));
}

static void backward(OpCall *op, const Deform *deform, kiln_tensor *grad, kiln_tensor *x, kiln_tensor *weight,
                     kiln_tensor **const *wanted, kiln_tensor **grads) {
  bool wants_offsets = wanted[GRAD_OFFSET] || wanted[GRAD_MASK];
  kiln_tensor *input = wants_offsets || wanted[GRAD_WEIGHT] ? grouped_input(op, deform, x) : NULL;
  if (wanted[GRAD_WEIGHT])
    grads[GRAD_WEIGHT] = kiln_conv_backward_weight(grad, sample(op, deform, input), weight, &deform->plain);
  if (!wants_offsets && !wanted[GRAD_X])
    return;
  kiln_tensor *like_picture = channels_from_end(op_uniform(op, 0, &deform->picture, x->type));
  kiln_tensor *grad_picture =
      kiln_conv_backward_input(to_channels_last(op, grad), like_picture, weight, &deform->plain);
  kiln_tensor *grad_samples =
      kiln_reshape(channels_to_end(grad_picture), deform->samples.shape, deform->samples.rank);
  if (wants_offsets)
    backward_offsets(op, deform, grad_samples, input, grads);
  if (wanted[GRAD_X])
    grads[GRAD_X] = backward_input(op, deform, grad_samples, x);
}

kiln_status kiln_deform_conv2d_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *offset,
                                        kiln_tensor *weight, kiln_tensor *mask,
                                        const kiln_conv_options *options, kiln_tensor **grad_x,
                                        kiln_tensor **grad_offset, kiln_tensor **grad_weight,
                                        kiln_tensor **grad_mask) {
  OpCall op;
  Deform deform;
  Tensors operands = TENSORS(grad, x, offset, weight), optional = TENSORS(mask);
  kiln_tensor **wanted[GRAD_COUNT] = {grad_x, grad_offset, grad_weight, grad_mask}, *grads[GRAD_COUNT] = {0};
  if (op_begin(&op, "deform_conv2d_backward", operands, optional) && grad_mask && !mask)
    op_fail(&op, "there is no mask to give the gradient of");
  if (op_ok(&op) && prepare(&op, x, offset, weight, mask, options, &deform) &&
      op_expect(&op, grad, "grad", x->type, &deform.conv.result))
    backward(&op, &deform, grad, x, weight, wanted, grads);
  return op_end_wanted(&op, grads, wanted, GRAD_COUNT);
}
