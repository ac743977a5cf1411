/* Elementwise ops. Shapes broadcast as in NumPy, and types promote as in the kernel language. Any operand but
 * one may be a scalar. f16 and bf16 compute in f32, and round once for each op, fused or not. */
#ifndef KILN_TENSOR_ELEMENTWISE_H
#define KILN_TENSOR_ELEMENTWISE_H

#include <kiln/tensor/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Converts as a kernel's cast does: integers wrap, and float to integer truncates and saturates. */
kiln_tensor *kiln_astype(kiln_tensor *x, kiln_type type);

/* Arithmetic. On bool, add and maximum are "or", and multiply and minimum are "and". */
kiln_tensor *kiln_add(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_subtract(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_multiply(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_minimum(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_maximum(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_negative(kiln_tensor *x);
kiln_tensor *kiln_abs(kiln_tensor *x);
kiln_tensor *kiln_square(kiln_tensor *x);

/* -1, 0 or 1; NaN for NaN, and 0 for -0. */
kiln_tensor *kiln_sign(kiln_tensor *x);

/* Two integers give the backend's float type. */
kiln_tensor *kiln_divide(kiln_tensor *a, kiln_tensor *b);

/* Python's // and %, then C's remainder. On integers, a divisor of 0 gives 0. */
kiln_tensor *kiln_floor_divide(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_remainder(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_fmod(kiln_tensor *a, kiln_tensor *b);

/* A negative integer power of an integer other than 1 or -1 is 0. */
kiln_tensor *kiln_pow(kiln_tensor *a, kiln_tensor *b);

/* a * b + c, with one rounding in the type that it computes in. */
kiln_tensor *kiln_fma(kiln_tensor *a, kiln_tensor *b, kiln_tensor *c);

/* minimum(maximum(x, low), high). Either bound may be NULL. */
kiln_tensor *kiln_clip(kiln_tensor *x, kiln_tensor *low, kiln_tensor *high);

/* Within 4 ulp. An integer or bool tensor gives the backend's float type. */
kiln_tensor *kiln_reciprocal(kiln_tensor *x);
kiln_tensor *kiln_sqrt(kiln_tensor *x);
kiln_tensor *kiln_rsqrt(kiln_tensor *x);
kiln_tensor *kiln_exp(kiln_tensor *x);
kiln_tensor *kiln_exp2(kiln_tensor *x);
kiln_tensor *kiln_expm1(kiln_tensor *x);
kiln_tensor *kiln_log(kiln_tensor *x);
kiln_tensor *kiln_log2(kiln_tensor *x);
kiln_tensor *kiln_log10(kiln_tensor *x);
kiln_tensor *kiln_log1p(kiln_tensor *x);
kiln_tensor *kiln_sin(kiln_tensor *x);
kiln_tensor *kiln_cos(kiln_tensor *x);
kiln_tensor *kiln_tan(kiln_tensor *x);
kiln_tensor *kiln_asin(kiln_tensor *x);
kiln_tensor *kiln_acos(kiln_tensor *x);
kiln_tensor *kiln_atan(kiln_tensor *x);
kiln_tensor *kiln_sinh(kiln_tensor *x);
kiln_tensor *kiln_cosh(kiln_tensor *x);
kiln_tensor *kiln_tanh(kiln_tensor *x);
kiln_tensor *kiln_asinh(kiln_tensor *x);
kiln_tensor *kiln_acosh(kiln_tensor *x);
kiln_tensor *kiln_atanh(kiln_tensor *x);
kiln_tensor *kiln_erf(kiln_tensor *x);

/* Likewise: the angle of the point (b, a), its distance from the origin, and log(exp(a) + exp(b)). Nothing
 * overflows on the way. Where logaddexp cancels to near 0, its error may be 4 f64 ulp of the larger operand. */
kiln_tensor *kiln_atan2(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_hypot(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_logaddexp(kiln_tensor *a, kiln_tensor *b);

/* `a` with the sign of `b`, and the next value of the result's type from `a` towards `b`. Integers and bools give
 * the backend's float type. */
kiln_tensor *kiln_copysign(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_nextafter(kiln_tensor *a, kiln_tensor *b);

/* They keep the type. `round` sends ties to the even neighbour. */
kiln_tensor *kiln_floor(kiln_tensor *x);
kiln_tensor *kiln_ceil(kiln_tensor *x);
kiln_tensor *kiln_trunc(kiln_tensor *x);
kiln_tensor *kiln_round(kiln_tensor *x);

/* Tests, which give the backend's bool type. The logical ones take any value but 0 as true. A NaN that
 * an op has computed may have either sign bit. */
kiln_tensor *kiln_equal(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_not_equal(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_less(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_less_equal(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_greater(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_greater_equal(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_isnan(kiln_tensor *x);
kiln_tensor *kiln_isinf(kiln_tensor *x);
kiln_tensor *kiln_isfinite(kiln_tensor *x);
kiln_tensor *kiln_signbit(kiln_tensor *x);
kiln_tensor *kiln_logical_and(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_logical_or(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_logical_xor(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_logical_not(kiln_tensor *x);

/* On integers and bool. */
kiln_tensor *kiln_bitwise_and(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_bitwise_or(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_bitwise_xor(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_bitwise_invert(kiln_tensor *x);

/* On integers. A count that is negative, or at least the width, shifts every bit out. */
kiln_tensor *kiln_bitwise_left_shift(kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_bitwise_right_shift(kiln_tensor *a, kiln_tensor *b);

/* The set bits of an integer, and its leading zeros, in its own type. */
kiln_tensor *kiln_bitwise_count(kiln_tensor *x);
kiln_tensor *kiln_count_leading_zeros(kiln_tensor *x);

/* `a` where the condition holds, else `b`. The condition has the type bool, or the backend's bool type. */
kiln_tensor *kiln_where(kiln_tensor *condition, kiln_tensor *a, kiln_tensor *b);

/* x, with `value` where the mask holds. Both broadcast to x's shape, and the value converts to x's type. */
kiln_tensor *kiln_masked_fill(kiln_tensor *x, kiln_tensor *mask, kiln_tensor *value);

#ifdef __cplusplus
}
#endif

#endif
