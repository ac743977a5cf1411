/* Rows of python/ops.h. */
// clang-format off
OP(cumulative_sum, "ti", T(0), INT(1))
OP(cumulative_prod, "ti", T(0), INT(1))
OP(sort, "tib", T(0), INT(1), FLAG(2))
OP(argsort, "tib", T(0), INT(1), FLAG(2))
OP_WITH_OUTPUTS(topk, "tlib", 2, T(0), LONG(1), INT(2), FLAG(3), RESULT(0), RESULT(1))
