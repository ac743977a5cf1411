/* Rows of python/ops.h. */
// clang-format off
OP(astype, "ty", T(0), INT(1))
BINARY(add) BINARY(subtract) BINARY(multiply) BINARY(divide) BINARY(floor_divide) BINARY(remainder) BINARY(fmod)
BINARY(pow) BINARY(minimum) BINARY(maximum) UNARY(negative) UNARY(abs) UNARY(square) UNARY(sign) TERNARY(fma)
OP(clip, "too", T(0), T(1), T(2))
UNARY(reciprocal) UNARY(sqrt) UNARY(rsqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tanh) UNARY(erf) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round)
BINARY(equal) BINARY(not_equal) BINARY(less) BINARY(less_equal) BINARY(greater) BINARY(greater_equal)
UNARY(isnan) UNARY(isinf) UNARY(isfinite)
BINARY(logical_and) BINARY(logical_or) BINARY(logical_xor) UNARY(logical_not)
BINARY(bitwise_and) BINARY(bitwise_or) BINARY(bitwise_xor) UNARY(bitwise_invert)
BINARY(bitwise_left_shift) BINARY(bitwise_right_shift) UNARY(bitwise_count) UNARY(count_leading_zeros)
TERNARY(where) TERNARY(masked_fill)
