/* Rows of python/ops.h. */
// clang-format off
OP(slice_assign, "trt", T(0), RANGES(1), T(2))
OP(concat, "mi", TENSORS(0), INT(1))
VIEWS(split, "tsi", COUNT(1), T(0), arg[1].integers, COUNT(1), INT(2), RESULT(0))
OP(repeat, "tli", T(0), LONG(1), INT(2))
OP(tile, "ts", T(0), SIZES(1))
OP(pad, "tsio", T(0), SIZES(1), INT(2), T(3))
