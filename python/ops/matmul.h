/* Rows of python/ops.h. */
// clang-format off
BINARY(matmul)
