/* Rows of python/ops.h. */
// clang-format off
VIEW(reshape, "ts", T(0), SIZES(1))
VIEW(permute_dims, "ta", T(0), AXES(1))
VIEW(transpose, "tii", T(0), INT(1), INT(2))
VIEW(broadcast_to, "ts", T(0), SIZES(1))
VIEW(flip, "ta", T(0), AXES(1))
VIEW(slice, "tilll", T(0), INT(1), LONG(2), LONG(3), LONG(4))
VIEW(squeeze, "ta", T(0), AXES(1))
VIEW(expand_dims, "ti", T(0), INT(1))
VIEW(contiguous, "t", T(0))
VIEW(as_strided, "tssl", T(0), SIZES(1), arg[2].integers, LONG(3))
OP(as_strided_scatter, "tsslt", T(0), SIZES(1), arg[2].integers, LONG(3), T(4))
UNARY(clone)
