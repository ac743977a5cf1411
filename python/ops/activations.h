/* Rows of python/ops.h. */
// clang-format off
UNARY(relu) UNARY(sigmoid) UNARY(logsigmoid) UNARY(silu) UNARY(gelu) UNARY(gelu_tanh) BINARY(prelu)
OP(leaky_relu, "tf", T(0), REAL(1))
OP(hardsigmoid, "tff", T(0), REAL(1), REAL(2))
BINARY(relu_backward) BINARY(sigmoid_backward) BINARY(logsigmoid_backward)
BINARY(gelu_backward) BINARY(gelu_tanh_backward)
