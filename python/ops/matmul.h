/* Rows of python/ops.h. */
// clang-format off
BINARY(matmul)
TERNARY(grouped_matmul)
OP(scaled_matmul, "tttty", T(0), T(1), T(2), T(3), INT(4))
