/* Rows of python/ops.h. */
// clang-format off
UNARY(allow_out_of_range)
OP(take, "tti", T(0), T(1), INT(2))
OP(take_along_axis, "tti", T(0), T(1), INT(2))
OP(index_add, "ttti", T(0), T(1), T(2), INT(3))
OP(scatter_add, "ttti", T(0), T(1), T(2), INT(3))
BINARY(embedding)
OP(embedding_backward, "ttl", T(0), T(1), LONG(2))
UNARY(nonzero)
