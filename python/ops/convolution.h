/* Rows of python/ops.h. */
// clang-format off
#define CONV_LETTERS "sssslb"
#define CONV(n) OPTIONS(kiln_conv_options, .stride = SPATIAL(n), .padding = SPATIAL((n) + 1), \
  .dilation = SPATIAL((n) + 2), .output_padding = SPATIAL((n) + 3), .groups = LONG((n) + 4), .transposed = FLAG((n) + 5))

OP(conv, "tto" CONV_LETTERS, T(0), T(1), T(2), CONV(3))
OP(conv_backward_input, "ttt" CONV_LETTERS, T(0), T(1), T(2), CONV(3))
OP(conv_backward_weight, "ttt" CONV_LETTERS, T(0), T(1), T(2), CONV(3))
UNARY(conv_backward_bias)
OP(deform_conv2d, "tttoo" CONV_LETTERS, T(0), T(1), T(2), T(3), T(4), CONV(5))
OP_WITH_OUTPUTS(deform_conv2d_backward, "tttto" CONV_LETTERS, 4, T(0), T(1), T(2), T(3), T(4), CONV(5),
                RESULT(0), RESULT(1), RESULT(2), T(4) ? RESULT(3) : NULL)
