/* Each elementwise op against results that were worked out without Kiln. */
#include "tests/numerics/formula.h"
#include "tests/support/test.h"

#include <stdlib.h>

typedef struct Row {
  Formula formula;
  const char *cases; /* "operands = result" or, for a result within 4 ulp, "operands ~ result"; with commas */
} Row;

#define SAME(type, expression) {expression, KILN_##type, KILN_##type}
#define FROM(operand, result, expression) {expression, KILN_##operand, KILN_##result}

static const Row integers[] = {
    {SAME(I8, "a + b"), "127 1 = -128, -128 -1 = 127, 5 -7 = -2"},
    {SAME(U16, "a - b"), "0 1 = 65535, 9 4 = 5"},
    {SAME(I32, "a * b"), "65536 65536 = 0, 46341 46341 = -2147479015, -3 7 = -21"},
    {SAME(U64, "a * b"),
     "0xffffffffffffffff 0xffffffffffffffff = 1, 0x100000001 0xffffffff = 0xffffffffffffffff"},
    {SAME(I16, "fma(a, b, c)"), "3 4 5 = 17, 256 128 -1 = 32767"},
    {SAME(I32, "-a"), "5 = -5, -2147483648 = -2147483648"},
    {SAME(U8, "-a"), "1 = 255, 0 = 0"},
    {SAME(I8, "abs(a)"), "-5 = 5, 5 = 5, -128 = -128"},
    {SAME(U8, "abs(a)"), "200 = 200"},
    {SAME(I32, "a // b"),
     "7 2 = 3, -7 2 = -4, 7 -2 = -4, -7 -2 = 3, -6 2 = -3, 7 0 = 0, -2147483648 -1 = -2147483648"},
    {SAME(I32, "a % b"), "7 2 = 1, -7 3 = 2, 7 -3 = -2, -7 -3 = -1, -6 3 = 0, 7 0 = 0, -2147483648 -1 = 0"},
    {SAME(I64, "trunc_div(a, b)"), "7 2 = 3, -7 2 = -3, 7 -2 = -3, -7 -2 = 3, 7 0 = 0, -0x1p63 -1 = -0x1p63"},
    {SAME(I64, "rem(a, b)"), "7 3 = 1, -7 3 = -1, 7 -3 = 1, 7 0 = 0, -0x1p63 -1 = 0"},
    {SAME(U64, "a // b"), "0xffffffffffffffff 2 = 0x7fffffffffffffff, 5 0xffffffffffffffff = 0, 5 0 = 0"},
    {SAME(U8, "a % b"), "200 7 = 4, 7 200 = 7, 128 255 = 128, 9 0 = 0"},
    {SAME(I64, "cdiv(a, b)"),
     "7 2 = 4, 6 2 = 3, -7 2 = -3, 7 -2 = -3, -7 -2 = 4, 0 5 = 0, 5 0 = 0, 0x7fffffffffffffff 2 = 0x1p62"},
    {SAME(I64, "pow2(a)"),
     "-5 = 1, 0 = 1, 1 = 1, 2 = 2, 3 = 4, 1025 = 2048, 0x1p62 = 0x1p62, 0x1.1p62 = -0x1p63"},
    {SAME(I32, "pow(a, b)"),
     "-2 3 = -8, 0 0 = 1, 3 21 = 1870418611, 2 32 = 0, 2 -1 = 0, 0 -1 = 0, 1 -5 = 1, -1 -5 = -1, -1 -4 = 1"},
    {SAME(U8, "pow(a, b)"), "3 5 = 243, 3 6 = 217, 255 255 = 255"},
    {SAME(I8, "a << b"), "1 3 = 8, 1 7 = -128, 3 7 = -128, 1 8 = 0, 1 -1 = 0, 1 64 = 0"},
    {SAME(U64, "a << b"), "1 63 = 0x1p63, 1 64 = 0, 1 0x1p32 = 0"},
    {SAME(I32, "a >> b"), "-7 1 = -4, 7 1 = 3, -7 32 = -1, 7 32 = 0, -7 -1 = -1, 7 -32 = 0"},
    {SAME(U16, "a >> b"), "0x8000 15 = 1, 0x8000 16 = 0, 0x8000 0xffff = 0"},
    {SAME(I8, "a & b"), "12 10 = 8, -1 -128 = -128"},
    {SAME(U32, "a | b"), "12 10 = 14, 0x1p31 1 = 0x80000001"},
    {SAME(I64, "a ^ b"), "12 10 = 6, -1 5 = -6"},
    {SAME(U8, "~a"), "0 = 255, 15 = 240"},
    {SAME(I32, "mulhi(a, b)"), "65536 65536 = 1, -1 1 = -1, -1 -1 = 0, -0x1p31 -0x1p31 = 0x1p30"},
    {SAME(U8, "mulhi(a, b)"), "255 255 = 254, 16 15 = 0"},
    {SAME(I64, "mulhi(a, b)"), "-0x1p63 3 = -2, 0x1p62 4 = 1"},
    {SAME(U64, "mulhi(a, b)"), "0xffffffffffffffff 0xffffffffffffffff = 0xfffffffffffffffe"},
    {SAME(I8, "popcount(a)"), "0 = 0, -1 = 8, -128 = 1, 21 = 3"},
    {SAME(U64, "popcount(a)"), "0xffffffffffffffff = 64, 0x100000001 = 2"},
    {SAME(I16, "clz(a)"), "0 = 16, 1 = 15, 256 = 7, -1 = 0"},
    {SAME(U64, "clz(a)"), "0 = 64, 1 = 63, 0x1p63 = 0"},
    {SAME(I8, "minimum(a, b)"), "-1 1 = -1, 5 3 = 3"},
    {SAME(U64, "maximum(a, b)"), "0x1p63 1 = 0x1p63, 3 5 = 5"},
    {SAME(I32, "clamp(a, b, c)"), "-9 0 5 = 0, 3 0 5 = 3, 9 0 5 = 5"},
    {SAME(I64, "floor(a) ^ ceil(b) ^ round(c) ^ trunc(a * 2)"),
     "0x2000000000000001 4 8 = 0x600000000000000f"},
    /* The first case is Random123's known answer. The rest come from a program that gives all of those. */
    {FROM(U64, U32, "random_bits(a, b)"),
     "0 0 = 0x6627e8d5, 0 1 = 0xf8e4cca4, 0x299f31d0a4093822 0x85a308d3243f6a88 = 0xe69c9c31, "
     "0xffffffffffffffff 0xffffffffffffffff = 0x4d18d7d2"},
};

#define COMPARISONS                                                                                          \
  "u8(a < b) | u8(a <= b) << 1 | u8(a > b) << 2 | u8(a >= b) << 3 | u8(a == b) << 4 | u8(a != b) << 5"

static const Row logic[] = {
    /* Less is 0x23, equal 0x1a, greater 0x2c, and unordered 0x20. */
    {FROM(I8, U8, COMPARISONS), "-1 1 = 0x23, 4 4 = 0x1a, 1 -1 = 0x2c"},
    {FROM(U64, U8, COMPARISONS), "1 0x1p63 = 0x23, 4 4 = 0x1a, 0x1p63 1 = 0x2c"},
    {FROM(BOOL, U8, COMPARISONS), "0 1 = 0x23, 1 1 = 0x1a, 1 0 = 0x2c"},
    {FROM(F32, U8, COMPARISONS), "-inf 1 = 0x23, -0 0 = 0x1a, 1e-45 0 = 0x2c, nan 1 = 0x20, nan nan = 0x20"},
    {FROM(BF16, U8, COMPARISONS), "-2 -1 = 0x23, -0 0 = 0x1a, inf 1 = 0x2c, 1 nan = 0x20"},
    {SAME(BOOL, "a & b"), "0 0 = 0, 0 1 = 0, 1 0 = 0, 1 1 = 1"},
    {SAME(BOOL, "a | b"), "0 0 = 0, 0 1 = 1, 1 0 = 1, 1 1 = 1"},
    {SAME(BOOL, "a ^ b"), "0 0 = 0, 0 1 = 1, 1 0 = 1, 1 1 = 0"},
    {SAME(BOOL, "~a"), "0 = 1, 1 = 0"},
    {SAME(F32, "where(a > 0, b, c)"), "1 2 nan = 2, -1 nan 3 = 3, nan 2 -0 = -0"},
    {FROM(F16, BOOL, "isnan(a)"), "nan = 1, inf = 0, 1 = 0"},
    {FROM(F64, BOOL, "isinf(a)"), "nan = 0, inf = 1, -inf = 1, 1e308 = 0"},
    {FROM(F32, BOOL, "signbit(a)"), "-0 = 1, 0 = 0, -inf = 1, 1e-45 = 0, -2 = 1"},
    {FROM(U16, BOOL, "signbit(bitcast(a, bf16))"), "0xffc0 = 1, 0x7fc0 = 0"},
};

/* The quotients and remainders are NumPy's. */
static const Row floats[] = {
    {SAME(F32, "a + b"),
     "0x1p24 1 = 0x1p24, 0x1p24 3 = 16777220, -0 -0 = -0, inf -inf = nan, 1e-45 1e-45 = 0x1p-148"},
    {SAME(F16, "a + b"), "2048 1 = 2048, 2048 3 = 2052, 65504 16 = inf, 65504 15 = 65504"},
    {SAME(BF16, "a + b - a"), "256 1 = 0, 256 3 = 4"},
    {SAME(F64, "a - b"), "0.3 0.1 = 0.19999999999999998, 1 1 = 0, -0 0 = -0"},
    {SAME(F32, "a * b"), "4097 4097 = 16785408, 0x1p-126 0.5 = 0x1p-127, 0 inf = nan, -0 3 = -0"},
    {SAME(F32, "a / b"), "1 3 = 0x1.555556p-2, 1 -0 = -inf, 0 0 = nan, 1 0x1p127 = 0x1p-127"},
    {SAME(F16, "a / b"), "1 7 = 0.142822265625"},
    {SAME(F32, "a * b + c"), "4097 4097 -16785408 = 0"},
    {SAME(F32, "fma(a, b, c)"), "4097 4097 -16785408 = 1, 4097 4097 1e-30 = 16785410"},
    {SAME(F64, "fma(a, b, c)"), "0.1 10 -1 = 0x1p-54"},
    {SAME(F16, "fma(a, b, c)"), "3 683 0x1p-24 = 2050, 3 683 0 = 2048, 7 293 -0x1p-24 = 2050"},
    {SAME(BF16, "fma(a, b, c)"), "7 37 -1e-30 = 258, 7 37 0 = 260, 9 29 1e-30 = 262"},
    {SAME(F16, "-a"), "0 = -0, -inf = inf, 1.5 = -1.5"},
    {SAME(F64, "abs(a)"), "-0 = 0, -inf = inf, -1.5 = 1.5, nan = nan"},
    {SAME(F16, "copysign(a, b)"), "1.5 -0 = -1.5, -inf 2 = inf, 0 -3 = -0, -2 -2 = -2"},
    {SAME(F32, "nextafter(a, b)"),
     "1 2 = 0x1.000002p0, 1 0 = 0x1.fffffep-1, -1 -inf = -0x1.000002p0, 0 -1 = -0x1p-149, -0x1p-149 1 = -0, "
     "0 -0 = -0, inf 0 = 0x1.fffffep127, 1 nan = nan"},
    {SAME(F32, "sqrt(a)"), "2 = 0x1.6a09e6p0, -0 = -0, -1 = nan, inf = inf, 0x1p-148 = 0x1p-74"},
    {SAME(F64, "sqrt(a)"), "2 = 0x1.6a09e667f3bcdp0, 9 = 3"},
    {SAME(F32, "minimum(a, b)"), "1 2 = 1, nan 1 = nan, 1 nan = nan, 0 -0 = -0, -0 0 = -0"},
    {SAME(F64, "maximum(a, b)"), "1 2 = 2, nan 1 = nan, 1 nan = nan, 0 -0 = 0, -0 0 = 0"},
    {SAME(BF16, "clamp(a, b, c)"), "-9 0 5 = 0, 3 0 5 = 3, inf 0 5 = 5, nan 0 5 = nan"},
    {SAME(F32, "floor(a)"), "1.5 = 1, -1.5 = -2, -0 = -0, -1e-45 = -1, 1e30 = 1e30, nan = nan"},
    {SAME(F64, "ceil(a)"), "1.5 = 2, -1.5 = -1, -0.5 = -0, inf = inf"},
    {SAME(F32, "round(a)"), "0.5 = 0, 1.5 = 2, 2.5 = 2, -0.5 = -0, 0.49999997 = 0, 8388609 = 8388609"},
    {SAME(F16, "trunc(a)"), "1.75 = 1, -1.75 = -1, -0.25 = -0"},
    {SAME(F32, "a // b"),
     "7.5 2 = 3, -7.5 2 = -4, 7.5 -2 = -4, 1 0.1 = 9, -1 inf = -1, inf 2 = nan, 1 0 = inf, "
     "-0 3 = -0, 1e30 7 = 1.4285715e29, -1e-30 1 = -1"},
    {SAME(F64, "a % b"),
     "7.5 2 = 1.5, -7.5 2 = 0.5, 7.5 -2 = -0.5, 1 0.1 = 0.09999999999999995, -1 inf = inf, "
     "inf 2 = nan, 1 0 = nan, -0 3 = 0, 6 -3 = -0, 1e30 7 = 5, -1e-30 1 = 1"},
    {SAME(F32, "rem(a, b)"),
     "-7.5 2 = -1.5, 7.5 -2 = 1.5, 1 0.1 = 0.09999999, -1 inf = -1, 1 0 = nan, -0 3 = -0, "
     "1e30 7 = 1"},
    {SAME(F32, "trunc_div(a, b)"), "-7.5 2 = -3, 1 0.1 = 10, -1 inf = -0, 1 0 = inf"},
};

/* The inexact results are mpmath's. */
static const Row math[] = {
    {SAME(F64, "rsqrt(a)"), "2 ~ 0.7071067811865476, 1e-310 ~ 1.0000000000000016e+155, -0 = -inf, inf = 0"},
    {SAME(F64, "exp(a)"), "1 ~ 2.718281828459045, -740 ~ 4.2e-322, 709.5 ~ 1.3549863193146328e+308, 0 = 1"},
    {SAME(F64, "exp2(a)"), "0.5 ~ 1.4142135623730951, -1070.5 ~ 5.4e-323, 10 = 1024, 1024 = inf"},
    {SAME(F64, "expm1(a)"), "1e-10 ~ 1.00000000005e-10, -3 ~ -0.950212931632136, -inf = -1, -0 = -0"},
    {SAME(F64, "log(a)"), "10 ~ 2.302585092994046, 5e-324 ~ -744.4400719213812, 1 = 0, -0 = -inf, -1 = nan"},
    {SAME(F64, "log2(a)"), "10 ~ 3.321928094887362, 0.999 ~ -0.0014434168696687186, 8 = 3, 5e-324 = -1074"},
    {SAME(F64, "log1p(a)"), "1e-10 ~ 9.999999999500001e-11, -0.75 ~ -1.3862943611198906, -1 = -inf"},
    {SAME(F64, "sin(a)"), "1 ~ 0.8414709848078965, 1e22 ~ -0.8522008497671888, -0 = -0, inf = nan"},
    {SAME(F64, "cos(a)"), "1 ~ 0.5403023058681398, 0x1.6ac5b262ca1ffp849 ~ -4.687165924254628e-19, 0 = 1"},
    {SAME(F64, "tanh(a)"), "0.5 ~ 0.46211715726000974, -5 ~ -0.9999092042625951, 100 = 1, -inf = -1"},
    {SAME(F64, "erf(a)"), "0.5 ~ 0.5204998778130465, -3 ~ -0.9999779095030014, inf = 1, -inf = -1"},
    {SAME(F64, "sigmoid(a)"), "1 ~ 0.7310585786300049, -720 ~ 2.0322308024e-313, 0 = 0.5, inf = 1, -inf = 0"},
    {SAME(F64, "pow(a, b)"), "1.0001 7000000 ~ 9.793502502952126e+303, 10 -2.5 ~ 0.0031622776601683794, "
                             "10 2 = 100, 10 22 = 1e22, 3 33 = 5559060566555523, 49 0.5 = 7, -1 inf = 1"},
    {SAME(F64, "log10(a)"),
     "2 ~ 0.3010299956639812, 1 = 0, 10 = 1, 1000 = 3, 1e15 = 15, 1e22 = 22, 0 = -inf"},
    {SAME(F64, "tan(a)"), "1 ~ 1.5574077246549023, 0x1.921fb54442d18p0 ~ 1.633123935319537e16, -0 = -0"},
    {SAME(F64, "asin(a)"), "0.5 ~ 0.5235987755982989, -1 = -0x1.921fb54442d18p0, -0 = -0, 1.5 = nan"},
    {SAME(F64, "acos(a)"), "0.5 ~ 1.0471975511965979, 1 = 0, -1 = 0x1.921fb54442d18p1, -1.5 = nan"},
    {SAME(F64, "atan(a)"), "2 ~ 1.1071487177940904, 1 = 0x1.921fb54442d18p-1, inf = 0x1.921fb54442d18p0"},
    {SAME(F64, "atan2(a, b)"), "1 -2 ~ 2.677945044588987, -0 0 = -0, 0 -0 = 0x1.921fb54442d18p1"},
    {SAME(F64, "sinh(a)"), "1 ~ 1.1752011936438014, -710 ~ -1.1169973830808555e308, 711 = inf"},
    {SAME(F64, "cosh(a)"), "1 ~ 1.5430806348152437, -710 ~ 1.1169973830808555e308, 0 = 1"},
    {SAME(F64, "asinh(a)"), "1 ~ 0.881373587019543, -1e300 ~ -691.4686750787736, -0 = -0"},
    {SAME(F64, "acosh(a)"), "2 ~ 1.3169578969248168, 1 = 0, -1e300 = nan"},
    {SAME(F64, "atanh(a)"), "0.5 ~ 0.5493061443340549, -1 = -inf, 1e300 = nan"},
    {SAME(F64, "hypot(a, b)"), "3 -4 = 5, 0x3p1000 0x4p1000 = 0x5p1000, 0x3p-1074 0x4p-1074 = 0x5p-1074"},
    {SAME(F64, "logaddexp(a, b)"), "1 2 ~ 2.313261687518223, -inf -inf = -inf, -inf 3 = 3, 1e4 0 = 1e4"},
    {SAME(F32, "log10(a)"), "10 = 1, 100 = 2, 1000 = 3, 1e4 = 4, 1e5 = 5, 1e7 = 7, 1e10 = 10"},
    {SAME(F32, "atan(a)"), "1 = 0x1.921fb6p-1"},
    {SAME(F32, "exp(a)"), "1 ~ 2.718281828459045, 0 = 1, -inf = 0, inf = inf"},
    {SAME(F32, "exp2(a)"), "10 = 1024, -149 = 0x1p-149, 127 = 0x1p127, 128 = inf"},
    {SAME(F32, "expm1(a)"), "-inf = -1, 1e-45 = 1e-45"},
    {SAME(F32, "log2(a)"), "8 = 3, 0x1p-149 = -149"},
    {SAME(F32, "cos(a)"), "0 = 1"},
    {SAME(F32, "tanh(a)"), "100 = 1, -inf = -1"},
    {SAME(F32, "erf(a)"), "inf = 1, -100 = -1"},
    {SAME(F32, "sigmoid(a)"), "0 = 0.5, inf = 1, -inf = 0"},
    {SAME(F32, "pow(a, b)"), "-2 3 = -8, -1 0.2 = nan, 10 10 = 1e10, nan 0 = 1, 1 nan = 1, -0 -3 = -inf"},
    {SAME(F32, "0.5 * a * (1 + tanh(0.7978845608028654 * (a + 0.044715 * a * a * a)))"), "15.5 = 15.5"},
};

/* These pin down the 16-bit formats, which the other tests read and write through the library. */
static const Row bit_patterns[] = {
    {FROM(F32, U16, "bitcast(f16(a), u16)"),
     "1 = 0x3c00, -2 = 0xc000, 65504 = 0x7bff, 65520 = 0x7c00, 0x1p-24 = 1"},
    {FROM(F32, U16, "bitcast(bf16(a), u16)"), "1 = 0x3f80, -2 = 0xc000, 1e-39 = 0x000b, 3.4e38 = 0x7f80"},
    {FROM(U16, F64, "f64(bitcast(a, f16))"),
     "0x3555 = 0.333251953125, 0x03ff = 0x3ffp-24, 0xfc00 = -inf, 0x7c01 = nan"},
    {FROM(U16, F64, "f64(bitcast(a, bf16))"), "0x4049 = 3.140625, 1 = 0x1p-133, 0x8000 = -0"},
    {FROM(U32, BOOL, "isnan(bf16(bitcast(a, f32))) & isnan(f16(bitcast(a, f32)))"),
     "0x7f800001 = 1, 0xffffffff = 1"},
    {FROM(F32, I64, "bitcast(a, i32)"), "1 = 0x3f800000, -0 = -0x1p31"},
    {FROM(I8, I64, "bitcast(a, u8)"), "-1 = 255"},
};

/* The results are wider than the operands, so that they show the type in which the op ran. */
static const Row promotion[] = {
    {FROM(I64, I64, "i8(a) + u8(b)"), "127 255 = 382"},
    {FROM(I64, I64, "i16(a) + u8(b)"), "32767 1 = -32768"},
    {FROM(I64, I64, "i32(a) + u32(b)"), "-1 0xffffffff = 0xfffffffe, 1 0xffffffff = 0x1p32"},
    {FROM(I64, I64, "u8(a) + u16(b)"), "1 65535 = 0, 255 1 = 256"},
    {FROM(I64, I64, "i8(a) + (b > 0)"), "127 1 = -128"},
    {FROM(I64, BOOL, "i32(a) < u32(b)"), "-1 1 = 1"},
    {FROM(F64, F64, "f16(a) + bf16(b)"), "1 0x1p-23 = 0x1.000002p0, 1 0x1p-25 = 1"},
    {FROM(F64, F64, "i64(a) + f16(b)"), "2049 0 = 2048"},
    {FROM(F64, F64, "f32(a) + b"), "1 0x1p-52 = 0x1.0000000000001p0"},
    {FROM(I32, F64, "sqrt(a)"), "2 = 0x1.6a09e6p0"},
    {FROM(U8, I64, "a + 200"), "100 = 44"},
    {FROM(U8, I64, "a + (1000 - 800)"), "100 = 44"},
    {FROM(F16, F64, "a * 0.1"), "1 = 0.0999755859375"},
    {FROM(F64, F64, "a * 0.1"), "1 = 0.1"},
    {FROM(F64, F64, "a * (1.0 / 3)"), "1 = 0.3333333333333333"},
    {FROM(I32, F64, "a * 0.1"), "1 = 0x1.99999ap-4"},
    {FROM(BOOL, I64, "a + 0xffffffff"), "1 = 0x1p32"},
    {FROM(BOOL, F64, "where(a, 0.1, -inf)"), "1 = 0x1.99999ap-4, 0 = -inf"},
    {FROM(BOOL, F64, "where(a, f64(0.1), 0.2)"), "1 = 0.1, 0 = 0.2"},
};

enum { MAX_CASES = 16 };

static void check_row(const Row *row) {
  Samples samples = {0};
  Real expected[MAX_CASES] = {0};
  bool is_exact[MAX_CASES] = {0};
  const char *text = row->cases;
  do {
    size_t i = samples.count;
    Real x[3] = {0};
    REQUIRE(i < MAX_CASES && read_reals(&text, row->formula.operand, x, 3) > 0);
    REQUIRE(text[0] == ' ' && (text[1] == '=' || text[1] == '~'));
    is_exact[i] = text[1] == '=';
    text += 2;
    REQUIRE(read_reals(&text, row->formula.result, &expected[i], 1) == 1 && (*text == ',' || !*text));
    add_sample(&samples, row->formula.operand, x[0], x[1], x[2]);
  } while (*text++);

  evaluate_on(test_device(), row->formula, &samples);
  for (size_t i = 0; i < samples.count; i++)
    if (is_exact[i] || ulp_error(row->formula.result, samples.items[i].result, expected[i]) > 4)
      check_sample(row->formula, &samples.items[i], expected[i]);
  free(samples.items);
}

typedef struct Table {
  const Row *rows;
  int count;
} Table;

static void check_table(void) {
  const Table *table = test_data();
  for (int i = 0; i < table->count; i++)
    check_row(&table->rows[i]);
}

#define TABLE(rows)                                                                                          \
  {                                                                                                          \
    #rows, check_table, &(Table) {                                                                           \
      rows, COUNT_OF(rows)                                                                                   \
    }                                                                                                        \
  }

int main(int argc, char **argv) {
  const Test tests[] = {TABLE(integers), TABLE(logic),        TABLE(floats),
                        TABLE(math),     TABLE(bit_patterns), TABLE(promotion)};
  return test_main_on_device(argc, argv, tests, COUNT_OF(tests));
}
