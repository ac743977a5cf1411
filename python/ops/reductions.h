/* Rows of python/ops.h. */
// clang-format off
REDUCTION(sum) REDUCTION(prod) REDUCTION(mean) REDUCTION(min) REDUCTION(max)
REDUCTION(argmin) REDUCTION(argmax) REDUCTION(any) REDUCTION(all)
OP(var, "tafb", T(0), AXES(1), REAL(2), FLAG(3))
