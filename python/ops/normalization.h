/* Rows of python/ops.h. */
// clang-format off
OP(softmax, "ti", T(0), INT(1))
OP(log_softmax, "ti", T(0), INT(1))
OP(layer_norm, "tooif", T(0), T(1), T(2), INT(3), REAL(4))
OP(rms_norm, "toif", T(0), T(1), INT(2), REAL(3))
