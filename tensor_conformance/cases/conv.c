/* Convolutions and their gradients. One walk over a convolution's products gives the reference for all. */
#include "case.h"

typedef struct ConvCase {
  Shape x, weight;
  Shape result; /* stated, as PyTorch gives it */
  kiln_conv_options options;
  int64_t offset_groups; /* of a deformable one */
  bool is_bare;          /* with no bias and no mask */
  bool is_channels_last; /* for the cases that set the order of their operands */
} ConvCase;

typedef struct ConvOperands {
  kiln_conv_options options;
  TrialArray *x, *weight, *grad;
  kiln_tensor *bias;
  TrialArray *y, *grad_x, *grad_weight;
} ConvOperands;

static int64_t or_one(int64_t option) {
  return option ? option : 1;
}

static ConvOperands make_conv(Trial *t) {
  const ConvCase *problem = t->data;
  int64_t batch = or_empty(t, problem->x.at[0]);
  ConvOperands conv = {.options = problem->options,
                       .x = input(t, with_axis(problem->x, 0, batch)),
                       .weight = input(t, problem->weight),
                       .grad = input(t, with_axis(problem->result, 0, batch))};
  conv.options.size = sizeof conv.options;
  conv.y = expected(t, t->type, conv.grad->shape);
  conv.grad_x = expected(t, t->type, conv.x->shape);
  conv.grad_weight = expected(t, t->type, conv.weight->shape);
  if (!problem->is_bare) {
    TrialArray *bias = input(t, SHAPE(problem->result.at[1]));
    conv.bias = bias->tensor;
    FOR_EACH_INDEX (i, conv.y->shape)
      add_term(conv.y, i, get(bias, AT(i.at[1])));
  }
  return conv;
}

/* The element under one of the weight's, for the window at `window`. A convolution has its windows on the
 * input, one for each output, and a transposed one has them the other way round. */
static ElementIndex under(const ConvOperands *conv, ElementIndex window, ElementIndex tap) {
  Shape weight = conv->weight->shape;
  ElementIndex at = window;
  at.at[1] = tap.at[0] / (weight.at[0] / or_one(conv->options.groups)) * weight.at[1] + tap.at[1];
  for (int axis = 2; axis < at.rank; axis++)
    at.at[axis] = window.at[axis] * or_one(conv->options.stride[axis - 2]) - conv->options.padding[axis - 2] +
                  tap.at[axis] * or_one(conv->options.dilation[axis - 2]);
  return at;
}

static void add_product(const ConvOperands *conv, ElementIndex in, ElementIndex tap, ElementIndex out,
                        double share) {
  add_term(conv->y, out, share * get(conv->x, in) * get(conv->weight, tap));
  add_term(conv->grad_x, in, share * get(conv->grad, out) * get(conv->weight, tap));
  add_term(conv->grad_weight, tap, share * get(conv->grad, out) * get(conv->x, in));
}

static void add_products(const ConvOperands *c) {
  bool transposed = c->options.transposed;
  FOR_EACH_INDEX (window, (transposed ? c->x : c->y)->shape) {
    FOR_EACH_INDEX (part, with_axis(c->weight->shape, 0, 1)) {
      ElementIndex tap = with_axis(part, 0, window.at[1]), at = under(c, window, tap);
      if (is_inside(at, (transposed ? c->y : c->x)->shape))
        add_product(c, transposed ? window : at, tap, transposed ? at : window, 1);
    }
  }
}

static void conv(Trial *t) {
  ConvOperands c = make_conv(t);
  add_products(&c);
  kiln_tensor *x = c.x->tensor, *weight = c.weight->tensor, *grad = c.grad->tensor;
  check_close(t, kiln_conv(x, weight, c.bias, &c.options), c.y, 1);
  check_close(t, kiln_conv_backward_input(grad, x, weight, &c.options), c.grad_x, 1);
  check_close(t, kiln_conv_backward_weight(grad, x, weight, &c.options), c.grad_weight, 1);
}

static kiln_tensor *in_order(kiln_tensor *x, bool is_channels_last) {
  int last = kiln_tensor_rank(x) - 1, to_end[KILN_MAX_RANK] = {0}, from_end[KILN_MAX_RANK] = {0};
  for (int axis = 1; axis <= last; axis++) {
    to_end[axis] = axis == last ? 1 : axis + 1;
    from_end[axis] = axis == 1 ? last : axis - 1;
  }
  if (!is_channels_last)
    return x;
  return kiln_permute_dims(kiln_contiguous(kiln_permute_dims(x, to_end, last + 1)), from_end, last + 1);
}

/* Each order of the operands has kernels of its own. Those read runs of memory that go past a window or a
 * row, so the input has an infinity at the end of a row, which must reach only the results that it is a term
 * of. */
static void ordered(Trial *t) {
  const ConvCase *problem = t->data;
  ConvOperands c = make_conv(t);
  if (c.x->count)
    c.x->values[c.x->shape.at[c.x->shape.rank - 1] - 1] = INFINITY;
  kiln_tensor *x = in_order(given(t, t->type, c.x->shape, c.x->values)->tensor, problem->is_channels_last);
  kiln_tensor *weight = in_order(c.weight->tensor, problem->is_channels_last);
  kiln_tensor *grad = in_order(c.grad->tensor, problem->is_channels_last);
  add_products(&c);
  check_close(t, kiln_conv(x, weight, c.bias, &c.options), c.y, 1);
  check_close(t, kiln_conv_backward_input(grad, x, weight, &c.options), c.grad_x, 1);
  check_close(t, kiln_conv_backward_weight(grad, x, weight, &c.options), c.grad_weight, 1);
}

/* In the direction that spreads its input, such a weight reaches only the results that its tap lands on. */
static void infinite_weights(Trial *t) {
  ConvOperands c = make_conv(t);
  c.weight->values[0] = INFINITY;
  c.weight->values[c.weight->count - 1] = NAN;
  kiln_tensor *weight = given(t, t->type, c.weight->shape, c.weight->values)->tensor;
  add_products(&c);
  if (c.options.transposed)
    check_close(t, kiln_conv(c.x->tensor, weight, c.bias, &c.options), c.y, 1);
  else
    check_close(t, kiln_conv_backward_input(c.grad->tensor, c.x->tensor, weight, &c.options), c.grad_x, 1);
}

static void backward_bias(Trial *t) {
  TrialArray *grad = input(t, SHAPE(or_empty(t, 2), 5, 3, 7)), *sums = expected(t, t->type, SHAPE(5));
  FOR_EACH_INDEX (i, grad->shape)
    add_term(sums, AT(i.at[1]), get(grad, i));
  check_close(t, kiln_conv_backward_bias(grad->tensor), sums, 0);
}

static void known_answers(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(1, 1, 4), VALUES(1, 2, 3, 4))->tensor;
  kiln_tensor *weight = given(t, t->type, SHAPE(1, 1, 2), VALUES(10, 1))->tensor;
  check_equal(t, kiln_conv(x, weight, NULL, NULL), answer(t, t->type, SHAPE(1, 1, 3), VALUES(12, 23, 34)));
  kiln_conv_options options = {sizeof options, .stride = {3}, .padding = {1}, .output_padding = {2},
                               .transposed = true};
  check_equal(t, kiln_conv(x, weight, NULL, &options),
              answer(t, t->type, SHAPE(1, 1, 11), VALUES(1, 0, 20, 2, 0, 30, 3, 0, 40, 4, 0)));
}

static void infinite_tap(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(1, 1, 2), VALUES(1, 1))->tensor;
  kiln_tensor *weight = given(t, t->type, SHAPE(1, 1, 3), VALUES(INFINITY, 2, 3))->tensor;
  kiln_conv_options options = {sizeof options, .stride = {2}, .transposed = true};
  check_equal(t, kiln_conv(x, weight, NULL, &options),
              answer(t, t->type, SHAPE(1, 1, 5), VALUES(INFINITY, 2, INFINITY, 2, 3)));
}

/* With no input channels there are no products, and the bias is all that is left. */
static void no_channels(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(1, 0, 3))->tensor, *weight = input(t, SHAPE(2, 0, 2))->tensor;
  kiln_tensor *y = kiln_conv(x, weight, given(t, t->type, SHAPE(2), VALUES(5, 7))->tensor, NULL);
  check_equal(t, y, answer(t, t->type, SHAPE(1, 2, 2), VALUES(5, 5, 7, 7)));
  check_equal(t, kiln_conv_backward_input(y, x, weight, NULL), expected(t, t->type, SHAPE(1, 0, 3)));
  check_equal(t, kiln_conv_backward_weight(y, x, weight, NULL), expected(t, t->type, SHAPE(2, 0, 2)));
}

static void deform_conv2d(Trial *t) {
  const ConvCase *problem = t->data;
  ConvOperands c = make_conv(t);
  int64_t width = c.weight->shape.at[3], taps = c.weight->shape.at[2] * width,
          groups = problem->offset_groups;
  TrialArray *offset = input(t, with_axis(c.y->shape, 1, groups * taps * 2));
  TrialArray *mask = input(t, with_axis(c.y->shape, 1, groups * taps));
  TrialArray *grad_offset = expected(t, t->type, offset->shape),
             *grad_mask = expected(t, t->type, mask->shape);
  FOR_EACH_INDEX (out, c.y->shape) {
    FOR_EACH_INDEX (part, with_axis(c.weight->shape, 0, 1)) {
      ElementIndex tap = with_axis(part, 0, out.at[1]), at = under(&c, out, tap);
      int64_t sample = at.at[1] / (c.x->shape.at[1] / groups) * taps + tap.at[2] * width + tap.at[3];
      ElementIndex in_mask = with_axis(out, 1, sample), down = with_axis(out, 1, 2 * sample),
                   right = with_axis(out, 1, 2 * sample + 1);
      /* Relative to the tap: adding its position would round away the offset's last bits. */
      double row = get(offset, down), column = get(offset, right);
      double scale = problem->is_bare ? 1 : get(mask, in_mask);
      FOR_EACH_INDEX (corner, SHAPE(2, 2)) {
        double rows = floor(row) + corner.at[0], columns = floor(column) + corner.at[1];
        ElementIndex in = AT(at.at[0], at.at[1], at.at[2] + rows, at.at[3] + columns);
        if (!is_inside(in, c.x->shape))
          continue;
        double by_row = 1 - fabs(row - rows), by_column = 1 - fabs(column - columns);
        double product = get(c.grad, out) * get(c.weight, tap) * get(c.x, in);
        add_product(&c, in, tap, out, scale * by_row * by_column);
        add_term(grad_mask, in_mask, product * by_row * by_column);
        add_term(grad_offset, down, product * scale * by_column * (corner.at[0] ? 1 : -1));
        add_term(grad_offset, right, product * scale * by_row * (corner.at[1] ? 1 : -1));
      }
    }
  }
  double ulps = 8 + rounding_ulps(t->type); /* for the samples, or their gradient */
  kiln_tensor *x = c.x->tensor, *weight = c.weight->tensor, *scales = problem->is_bare ? NULL : mask->tensor;
  check_close(t, kiln_deform_conv2d(x, offset->tensor, weight, c.bias, scales, &c.options), c.y, ulps);
  kiln_tensor *grads[4];
  check_ok(t, kiln_deform_conv2d_backward(c.grad->tensor, x, offset->tensor, weight, scales, &c.options,
                                          &grads[0], &grads[1], &grads[2], scales ? &grads[3] : NULL));
  const TrialArray *wanted[] = {c.grad_x, grad_offset, c.grad_weight, grad_mask};
  for (int i = 0; i < (scales ? 4 : 3); i++)
    check_close(t, grads[i], wanted[i], ulps);
}

static void far_offsets(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(1, 1, 1, 5), VALUES(2, 4, 6, 8, 10))->tensor;
  TrialArray *offset =
      given(t, t->type, SHAPE(1, 2, 1, 5), VALUES(0, INFINITY, 0, NAN, -0.5, 0.5, 0, -60000, 0, 0.5));
  kiln_tensor *one = given(t, t->type, SHAPE(1, 1, 1, 1), VALUES(1))->tensor;
  check_equal(t, kiln_deform_conv2d(x, offset->tensor, one, NULL, NULL, NULL),
              answer(t, t->type, SHAPE(1, 1, 1, 5), VALUES(3, 0, 0, NAN, 2.5)));
}

/* A sample that falls on a pixel has nothing to do with that pixel's neighbours. */
static void whole_offsets(Trial *t) {
  TrialArray *x = given(t, t->type, SHAPE(1, 1, 2, 2), VALUES(1, INFINITY, NAN, 4));
  kiln_tensor *offset = kiln_zeros(t->backend, KILN_SHAPE(1, 2, 2, 2), t->type), *grad_x;
  kiln_tensor *one = given(t, t->type, SHAPE(1, 1, 1, 1), VALUES(1))->tensor;
  check_equal(t, kiln_deform_conv2d(x->tensor, offset, one, NULL, NULL, NULL), x);
  check_ok(t, kiln_deform_conv2d_backward(x->tensor, x->tensor, offset, one, NULL, NULL, &grad_x, NULL, NULL,
                                          NULL));
  check_equal(t, grad_x, x);
}

#define OPTIONS(...) (&(kiln_conv_options){sizeof(kiln_conv_options), __VA_ARGS__})
#define TENSOR(...) (input(t, SHAPE(__VA_ARGS__))->tensor)

/* The result has more than 2^31 elements, and a depthwise convolution then reads it. */
static void huge(Trial *t) {
  const int64_t pixels = (1 << 25) + 16;
  kiln_tensor *one = given(t, t->type, SHAPE(1), VALUES(1))->tensor;
  kiln_tensor *x = kiln_broadcast_to(one, KILN_SHAPE(1, 3, pixels));
  kiln_tensor *weight = kiln_broadcast_to(one, KILN_SHAPE(64, 3, 3));
  kiln_tensor *y = kiln_conv(x, weight, NULL, OPTIONS(.padding = {1}));
  check_element(t, y, AT(0, 63, pixels - 2), 9);
  check_element(t, y, AT(0, 63, pixels - 1), 6);
  kiln_tensor *ends = kiln_conv(y, kiln_broadcast_to(one, KILN_SHAPE(64, 1, 1)), NULL,
                                OPTIONS(.stride = {pixels - 2}, .groups = 64));
  check_element(t, ends, AT(0, 63, 1), 9);
}

static void conv_errors(Trial *t) {
  kiln_tensor *x = TENSOR(2, 4, 5, 5), *weight = TENSOR(6, 4, 3, 3);
  kiln_tensor *integers = input_between(t, KILN_I32, SHAPE(6, 4, 3, 3), 0, 1)->tensor;
  CHECK_REFUSED(t, kiln_conv(TENSOR(4, 5), TENSOR(6, 5), NULL, NULL), "conv", "[4, 5]", "spatial");
  CHECK_REFUSED(t, kiln_conv(x, TENSOR(6, 4, 3), NULL, NULL), "conv", "[2, 4, 5, 5]", "[6, 4, 3]");
  CHECK_REFUSED(t, kiln_conv(x, TENSOR(6, 3, 3, 3), NULL, NULL), "[2, 4, 5, 5]", "[6, 3, 3, 3]", "channels");
  CHECK_REFUSED(t, kiln_conv(x, TENSOR(6, 1, 3, 3), NULL, OPTIONS(.groups = 4)), "[6, 1, 3, 3]", "4 groups");
  CHECK_REFUSED(t, kiln_conv(x, TENSOR(6, 4, 0, 3), NULL, NULL), "conv", "kernel");
  CHECK_REFUSED(t, kiln_conv(x, weight, TENSOR(5), NULL), "bias", "[5]", "[6]");
  CHECK_REFUSED(t, kiln_conv(x, integers, NULL, NULL), "conv", "i32");
  CHECK_REFUSED(t, kiln_conv(integers, integers, NULL, NULL), "conv", "i32");
  CHECK_REFUSED(t, kiln_conv(x, weight, NULL, OPTIONS(.dilation = {1, 3})), "[2, 4, 5, 5]", "7", "axis 3");
  CHECK_REFUSED(t, kiln_conv(x, weight, NULL, OPTIONS(.stride = {-1})), "stride", "-1");
  CHECK_REFUSED(t, kiln_conv(x, weight, NULL, OPTIONS(.groups = -2)), "-2 groups");
  CHECK_REFUSED(t, kiln_conv(x, weight, NULL, OPTIONS(.output_padding = {1})), "output_padding",
                "transposed");
  CHECK_REFUSED(t, kiln_conv(x, TENSOR(4, 6, 3, 3), NULL, OPTIONS(.output_padding = {1}, .transposed = true)),
                "output_padding", "stride");
  CHECK_REFUSED(t, kiln_conv(x, TENSOR(4, 6, 3, 3), NULL, OPTIONS(.padding = {4}, .transposed = true)),
                "padding", "axis 2");
  check_error(t, kiln_conv(x, weight, NULL, OPTIONS(.padding = {INT64_MAX})), KILN_ERROR_LIMIT,
              TEXTS("padding", "2^31"));
  CHECK_REFUSED(t, kiln_conv_backward_input(x, x, weight, NULL), "conv_backward_input", "[2, 6, 3, 3]");
  CHECK_REFUSED(t, kiln_conv_backward_weight(x, x, weight, NULL), "conv_backward_weight", "[2, 6, 3, 3]");
  CHECK_REFUSED(t, kiln_conv_backward_bias(TENSOR(3)), "conv_backward_bias", "[3]");
}

static void deform_errors(Trial *t) {
  kiln_tensor *x = TENSOR(2, 4, 5, 5), *weight = TENSOR(6, 4, 3, 3), *offset = TENSOR(2, 18, 3, 3);
  CHECK_REFUSED(t, kiln_deform_conv2d(x, TENSOR(2, 54, 3, 3), weight, NULL, NULL, NULL), "deform_conv2d",
                "[2, 54, 3, 3]", "4 channels");
  CHECK_REFUSED(t, kiln_deform_conv2d(x, TENSOR(2, 18, 5, 5), weight, NULL, NULL, NULL), "[2, 18, 3, 3]");
  CHECK_REFUSED(t, kiln_deform_conv2d(x, offset, weight, NULL, offset, NULL), "mask", "[2, 9, 3, 3]");
  CHECK_REFUSED(t, kiln_deform_conv2d(TENSOR(2, 4, 5), offset, TENSOR(6, 4, 3), NULL, NULL, NULL),
                "[2, 4, 5]");
  CHECK_REFUSED(t, kiln_deform_conv2d(x, offset, TENSOR(4, 4, 3, 3), NULL, NULL, OPTIONS(.transposed = true)),
                "transposed");
  kiln_tensor *grad_mask;
  kiln_status status = kiln_deform_conv2d_backward(TENSOR(2, 6, 3, 3), x, offset, weight, NULL, NULL, NULL,
                                                   NULL, NULL, &grad_mask);
  check_that(t, status == KILN_ERROR_ARGUMENT, "a missing mask has a gradient");
  CHECK_REFUSED(t, grad_mask, "deform_conv2d_backward", "no mask");
}

#define PROBLEM(...)                                                                                         \
  FLOATS, CROSSED, &(const ConvCase) {                                                                       \
    __VA_ARGS__                                                                                              \
  }

#define ORDERED(...)                                                                                         \
  ordered, FLOATS, PLAIN, &(const ConvCase) {                                                                \
    __VA_ARGS__                                                                                              \
  }

/* Between them, the shapes favour each of the kernels, forwards and backwards. */
const Case conv_cases[] = {
    {"conv/1d", conv,
     PROBLEM({3, {2, 18, 23}}, {3, {20, 18, 4}}, {3, {2, 20, 7}},
             .options = {.stride = {3}, .padding = {2}, .dilation = {2}})},
    {"conv/2d", conv,
     PROBLEM({4, {2, 70, 9, 8}}, {4, {36, 35, 3, 2}}, {4, {2, 36, 9, 4}},
             .options = {.stride = {1, 2}, .padding = {1, 0}, .groups = 2})},
    {"conv/3d", conv,
     PROBLEM({5, {2, 3, 5, 6, 7}}, {5, {17, 3, 2, 3, 3}}, {5, {2, 17, 3, 4, 4}},
             .options = {.stride = {2, 1, 2}, .padding = {1, 1, 1}, .dilation = {1, 2, 1}}, .is_bare = true)},
    {"conv/depthwise", conv,
     PROBLEM({4, {2, 19, 7, 21}}, {4, {19, 1, 3, 3}}, {4, {2, 19, 7, 11}},
             .options = {.stride = {1, 2}, .padding = {1, 1}, .groups = 19})},
    {"conv/narrow_groups", conv,
     PROBLEM({3, {3, 6, 1500}}, {3, {9, 2, 3}}, {3, {3, 9, 1498}}, .options = {.groups = 3})},
    {"conv/transposed_1d", conv,
     PROBLEM({3, {2, 2, 9}}, {3, {2, 17, 2}}, {3, {2, 17, 28}},
             .options = {.stride = {3}, .output_padding = {2}, .transposed = true})},
    {"conv/transposed_2d", conv,
     PROBLEM({4, {2, 34, 4, 5}}, {4, {34, 9, 4, 3}}, {4, {2, 18, 8, 12}},
             .options = {.stride = {2, 2},
                         .padding = {1, 1},
                         .dilation = {1, 2},
                         .output_padding = {0, 1},
                         .groups = 2,
                         .transposed = true})},
    {"conv/transposed_3d", conv,
     PROBLEM({5, {1, 4, 3, 3, 4}}, {5, {4, 1, 2, 3, 2}}, {5, {1, 4, 6, 7, 11}},
             .options = {.stride = {2, 1, 3},
                         .padding = {0, 1, 0},
                         .dilation = {1, 3, 1},
                         .groups = 4,
                         .transposed = true})},
    {"conv/planar",
     ORDERED({4, {1, 16, 9, 16}}, {4, {17, 16, 2, 3}}, {4, {1, 17, 8, 16}}, .options = {.padding = {0, 1}})},
    {"conv/channels_last",
     ORDERED({4, {13, 16, 5, 4}}, {4, {16, 16, 3, 3}}, {4, {13, 16, 3, 2}},
             .options = {.stride = {2, 2}, .padding = {1, 1}}, .is_channels_last = true)},
    {"conv/pointwise_planar", ORDERED({4, {2, 24, 8, 17}}, {4, {20, 24, 1, 1}}, {4, {2, 20, 8, 17}})},
    {"conv/pointwise_channels_last",
     ORDERED({4, {3, 24, 5, 9}}, {4, {40, 24, 1, 1}}, {4, {3, 40, 5, 9}}, .is_channels_last = true)},
    {"conv/pointwise_strided", ORDERED({4, {8, 16, 7, 8}}, {4, {16, 16, 1, 1}}, {4, {8, 16, 4, 4}},
                                       .options = {.stride = {2, 2}}, .is_channels_last = true)},
    {"conv/few_pixels",
     ORDERED({4, {1, 70, 2, 3}}, {4, {128, 70, 2, 1}}, {4, {1, 128, 3, 3}}, .options = {.padding = {1, 0}})},
    {"conv/few_inputs_planar", ORDERED({4, {1, 3, 7, 63}}, {4, {17, 3, 3, 5}}, {4, {1, 17, 4, 32}},
                                       .options = {.stride = {2, 2}, .padding = {1, 2}})},
    {"conv/few_inputs_channels_last",
     ORDERED({4, {12, 3, 3, 35}}, {4, {16, 3, 2, 3}}, {4, {12, 16, 2, 18}},
             .options = {.stride = {1, 2}, .padding = {0, 1}}, .is_channels_last = true)},
    {"conv/depthwise_planar", ORDERED({4, {2, 9, 6, 37}}, {4, {9, 1, 3, 5}}, {4, {2, 9, 6, 37}},
                                      .options = {.padding = {1, 2}, .groups = 9})},
    {"conv/depthwise_channels_last",
     ORDERED({4, {2, 24, 19, 9}}, {4, {24, 1, 3, 3}}, {4, {2, 24, 10, 5}},
             .options = {.stride = {2, 2}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 24},
             .is_channels_last = true)},
    {"conv/infinite_weights", infinite_weights, FLOATS, PLAIN,
     &(const ConvCase){
         {4, {2, 6, 4, 5}},
         {4, {6, 17, 3, 2}},
         {4, {2, 34, 7, 7}},
         .options =
             {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2, .transposed = true}}},
    {"conv/infinite_weights_backward", infinite_weights, FLOATS, PLAIN,
     &(const ConvCase){{4, {2, 3, 7, 8}},
                       {4, {3, 1, 3, 3}},
                       {4, {2, 3, 3, 3}},
                       .options = {.stride = {2, 2}, .groups = 3}}},
    {"conv/infinite_weights_beside_padding", infinite_weights, FLOATS, PLAIN,
     &(const ConvCase){{4, {1, 16, 8, 16}}, {4, {3, 16, 3, 3}}, {4, {1, 3, 6, 14}}}},
    {"conv/infinite_weights_depthwise", infinite_weights, FLOATS, PLAIN,
     &(const ConvCase){{4, {1, 18, 5, 6}},
                       {4, {18, 1, 3, 3}},
                       {4, {1, 18, 5, 6}},
                       .options = {.padding = {1, 1}, .groups = 18}}},
    {"conv/infinite_weights_depthwise_strided", infinite_weights, FLOATS, PLAIN,
     &(const ConvCase){{4, {1, 8, 6, 5}},
                       {4, {8, 1, 3, 2}},
                       {4, {1, 8, 2, 2}},
                       .options = {.stride = {2, 2}, .groups = 8}}},
    {"conv/infinite_tap", infinite_tap, FLOATS, PLAIN},
    {"conv/known_answers", known_answers, FLOATS, PLAIN},
    {"conv/no_channels", no_channels, TYPE(F32), PLAIN},
    {"conv/huge", huge, TYPE(BF16), LARGE},
    {"conv/errors", conv_errors, TYPE(F32), PLAIN},
    {"conv_backward_bias", backward_bias, FLOATS},
    {"deform_conv2d", deform_conv2d,
     PROBLEM({4, {2, 18, 7, 6}}, {4, {10, 9, 3, 2}}, {4, {2, 10, 4, 4}},
             .options = {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2},
             .offset_groups = 3)},
    {"deform_conv2d/no_mask", deform_conv2d,
     PROBLEM({4, {1, 70, 4, 5}}, {4, {6, 70, 2, 2}}, {4, {1, 6, 3, 4}}, .offset_groups = 1, .is_bare = true)},
    {"deform_conv2d/far_offsets", far_offsets, FLOATS, PLAIN},
    {"deform_conv2d/whole_offsets", whole_offsets, TYPE(F32), PLAIN},
    {"deform_conv2d/errors", deform_errors, TYPE(F32), PLAIN},
    {0},
};
