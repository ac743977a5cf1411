/* Rows of python/ops.h. */
// clang-format off
#define SCHEME_LETTERS "ibiil"
#define SCHEME(n) OPTIONS(kiln_quantization, .bits = INT(n), .affine = FLAG((n) + 1), .granularity = INT((n) + 2), \
  .axis = INT((n) + 3), .group_size = LONG((n) + 4))

OP_WITH_OUTPUTS(calibrate, "t" SCHEME_LETTERS, 2, T(0), SCHEME(1), RESULT(0), RESULT(1))
OP(quantize, "too" SCHEME_LETTERS, T(0), T(1), T(2), SCHEME(3))
UNARY(dequantize)
OP(from_quantized_parts, "ttoy" SCHEME_LETTERS, T(0), T(1), T(2), SCHEME(4), INT(3))
