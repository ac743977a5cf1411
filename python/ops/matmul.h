/* Rows of python/ops.h. */
// clang-format off
BINARY(matmul)
TERNARY(grouped_matmul)
