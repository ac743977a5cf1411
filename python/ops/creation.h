/* Rows of python/ops.h. */
// clang-format off
OP(empty, "Bsy", BACKEND(0), SIZES(1), INT(2))
OP(zeros, "Bsy", BACKEND(0), SIZES(1), INT(2))
OP(ones, "Bsy", BACKEND(0), SIZES(1), INT(2))
OP(full, "Bsty", BACKEND(0), SIZES(1), T(2), INT(3))
OP(arange, "Bfffy", BACKEND(0), REAL(1), REAL(2), REAL(3), INT(4))
OP(uniform, "Bsffy", BACKEND(0), SIZES(1), REAL(2), REAL(3), INT(4))
OP(normal, "Bsffy", BACKEND(0), SIZES(1), REAL(2), REAL(3), INT(4))
OP(bernoulli, "Bsfy", BACKEND(0), SIZES(1), REAL(2), INT(3))
OP(multinomial, "tlb", T(0), LONG(1), FLAG(2))
