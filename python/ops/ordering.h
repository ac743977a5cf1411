/* Rows of python/ops.h. */
// clang-format off
OP(cumulative_sum, "ti", T(0), INT(1))
OP(cumulative_prod, "ti", T(0), INT(1))
OP(sort, "tib", T(0), INT(1), FLAG(2))
OP(argsort, "tib", T(0), INT(1), FLAG(2))
OP_WITH_OUTPUTS(topk, "tlib", 2, T(0), LONG(1), INT(2), FLAG(3), RESULT(0), RESULT(1))
OP(searchsorted, "ttbo", T(0), T(1), FLAG(2), T(3))
BINARY(isin)
OP_WITH_OUTPUTS(unique, "tbbb", 4, T(0), RESULT(0), FLAG(1) ? RESULT(1) : NULL, FLAG(2) ? RESULT(2) : NULL, FLAG(3) ? RESULT(3) : NULL)
