/* Elementwise ops and activations, each against the C library in double. */
#include "case.h"

typedef enum Gives { SAME, REAL, TEST } Gives;

typedef struct MathFunction {
  kiln_tensor *(*unary)(kiln_tensor *x);
  kiln_tensor *(*binary)(kiln_tensor *a, kiln_tensor *b);
  double (*reference)(double a, double b, kiln_type type);
  Gives gives;
  double ulps;
  double low, high; /* of the inputs; the usual range if they are equal */
  double floor;     /* the least magnitude that errors are relative to, where the formula cancels */
} MathFunction;

static kiln_type result_type(kiln_type type, Gives gives) {
  return gives == TEST ? KILN_BOOL : gives == REAL && !is_float(type) ? KILN_F32 : type;
}

static TrialArray *operand(Trial *t, const MathFunction *f, Shape shape) {
  return f->low == f->high ? input(t, shape) : input_between(t, t->type, shape, f->low, f->high);
}

static void elementwise(Trial *t) {
  const MathFunction *f = t->data;
  TrialArray *a = operand(t, f, SHAPE(3, 37)), *b = f->binary ? operand(t, f, a->shape) : a;
  TrialArray *y = expected(t, result_type(t->type, f->gives), a->shape);
  FOR_EACH_INDEX (i, y->shape) {
    set(y, i, f->reference(get(a, i), get(b, i), t->type));
    y->magnitudes[ravel(i, y->shape)] = fmax(fabs(get(y, i)), f->floor);
  }
  check_close(t, f->binary ? f->binary(a->tensor, b->tensor) : f->unary(a->tensor), y, f->ulps);
}

static double logistic(double x) {
  return 1 / (1 + exp(-x));
}

static double normal_cdf(double x) {
  return erfc(-x / sqrt(2)) / 2;
}

static double gelu_angle(double x) {
  return sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
}

static double gelu_tanh_slope(double x) {
  double angle = gelu_angle(x);
  return (1 + tanh(angle)) / 2 + x / 2 / pow(cosh(angle), 2) * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x);
}

static int width_of(kiln_type type) {
  return type == KILN_BOOL ? 1 : 8 * (int)kiln_type_size(type);
}

static uint64_t bits_of(double value, kiln_type type) {
  return (uint64_t)(int64_t)value & (UINT64_MAX >> (64 - width_of(type)));
}

static double leading_zeros(double value, kiln_type type) {
  return value == 0 ? width_of(type) : __builtin_clzll(bits_of(value, type)) - (64 - width_of(type));
}

static kiln_tensor *leaky_relu(kiln_tensor *x) {
  return kiln_leaky_relu(x, 0.125);
}

static kiln_tensor *hardsigmoid(kiln_tensor *x) {
  return kiln_hardsigmoid(x, 0.375, 0.5);
}

/* clang-format off */
/* name arity op types of a, b and their type; then as Function has it */
#define FUNCTIONS(X) \
  X(add,                  binary, kiln_add,                  ALL_TYPES,         a + b,                       SAME, 1) \
  X(subtract,             binary, kiln_subtract,             NUMBERS,           a - b,                       SAME, 1) \
  X(multiply,             binary, kiln_multiply,             ALL_TYPES,         a * b,                       SAME, 1) \
  X(minimum,              binary, kiln_minimum,              ALL_TYPES,         fmin(a, b),                  SAME) \
  X(maximum,              binary, kiln_maximum,              ALL_TYPES,         fmax(a, b),                  SAME) \
  X(divide,               binary, kiln_divide,               ALL_TYPES,         a / b,                       REAL, 1) \
  X(floor_divide,         binary, kiln_floor_divide,         NUMBERS,           b ? floor(a / b) : 0,        SAME) \
  X(remainder,            binary, kiln_remainder,            NUMBERS,           b ? fma(-floor(a / b), b, a) : 0, SAME, 1) \
  X(fmod,                 binary, kiln_fmod,                 NUMBERS,           b ? fmod(a, b) : 0,          SAME) \
  X(pow,                  binary, kiln_pow,                  NUMBERS,           pow(a, b),                   SAME, 4, 0, 3) \
  X(negative,             unary,  kiln_negative,             NUMBERS,           -a,                          SAME) \
  X(abs,                  unary,  kiln_abs,                  NUMBERS,           fabs(a),                     SAME) \
  X(square,               unary,  kiln_square,               NUMBERS,           a * a,                       SAME, 1) \
  X(sign,                 unary,  kiln_sign,                 NUMBERS,           (a > 0) - (a < 0),           SAME) \
  X(reciprocal,           unary,  kiln_reciprocal,           ALL_TYPES,         1 / a,                       REAL, 1) \
  X(sqrt,                 unary,  kiln_sqrt,                 ALL_TYPES,         sqrt(a),                     REAL, 1) \
  X(rsqrt,                unary,  kiln_rsqrt,                ALL_TYPES,         1 / sqrt(a),                 REAL, 4) \
  X(exp,                  unary,  kiln_exp,                  ALL_TYPES,         exp(a),                      REAL, 4) \
  X(exp2,                 unary,  kiln_exp2,                 FLOATS,            exp2(a),                     REAL, 4) \
  X(expm1,                unary,  kiln_expm1,                FLOATS,            expm1(a),                    REAL, 4) \
  X(log,                  unary,  kiln_log,                  FLOATS,            log(a),                      REAL, 4) \
  X(log2,                 unary,  kiln_log2,                 FLOATS,            log2(a),                     REAL, 4) \
  X(log10,                unary,  kiln_log10,                FLOATS,            log10(a),                    REAL, 4) \
  X(log1p,                unary,  kiln_log1p,                FLOATS,            log1p(a),                    REAL, 4) \
  X(sin,                  unary,  kiln_sin,                  FLOATS,            sin(a),                      REAL, 4) \
  X(cos,                  unary,  kiln_cos,                  FLOATS,            cos(a),                      REAL, 4) \
  X(tan,                  unary,  kiln_tan,                  FLOATS,            tan(a),                      REAL, 4) \
  X(asin,                 unary,  kiln_asin,                 FLOATS,            asin(a),                     REAL, 4, -1, 1) \
  X(acos,                 unary,  kiln_acos,                 FLOATS,            acos(a),                     REAL, 4, -1, 1) \
  X(atan,                 unary,  kiln_atan,                 FLOATS,            atan(a),                     REAL, 4) \
  X(sinh,                 unary,  kiln_sinh,                 FLOATS,            sinh(a),                     REAL, 4) \
  X(cosh,                 unary,  kiln_cosh,                 FLOATS,            cosh(a),                     REAL, 4) \
  X(tanh,                 unary,  kiln_tanh,                 FLOATS,            tanh(a),                     REAL, 4) \
  X(asinh,                unary,  kiln_asinh,                FLOATS,            asinh(a),                    REAL, 4) \
  X(acosh,                unary,  kiln_acosh,                FLOATS,            acosh(a),                    REAL, 4, 0, 9) \
  X(atanh,                unary,  kiln_atanh,                FLOATS,            atanh(a),                    REAL, 4, -1, 1) \
  X(atan2,                binary, kiln_atan2,                FLOATS,            atan2(a, b),                 REAL, 4) \
  X(hypot,                binary, kiln_hypot,                FLOATS,            hypot(a, b),                 REAL, 4) \
  X(logaddexp,            binary, kiln_logaddexp,            FLOATS,            (double)logl(expl(a) + expl(b)),REAL, 4, .floor = 0.5) \
  X(copysign,             binary, kiln_copysign,             NUMBERS,           copysign(a, b),              REAL) \
  X(signbit,              unary,  kiln_signbit,              ALL_TYPES,         signbit(a) != 0,             TEST) \
  X(erf,                  unary,  kiln_erf,                  FLOATS,            erf(a),                      REAL, 4) \
  X(floor,                unary,  kiln_floor,                NUMBERS,           floor(a),                    SAME) \
  X(ceil,                 unary,  kiln_ceil,                 NUMBERS,           ceil(a),                     SAME) \
  X(trunc,                unary,  kiln_trunc,                NUMBERS,           trunc(a),                    SAME) \
  X(round,                unary,  kiln_round,                NUMBERS,           nearbyint(a),                SAME) \
  X(equal,                binary, kiln_equal,                ALL_TYPES,         a == b,                      TEST) \
  X(not_equal,            binary, kiln_not_equal,            ALL_TYPES,         a != b,                      TEST) \
  X(less,                 binary, kiln_less,                 ALL_TYPES,         a < b,                       TEST) \
  X(less_equal,           binary, kiln_less_equal,           ALL_TYPES,         a <= b,                      TEST) \
  X(greater,              binary, kiln_greater,              ALL_TYPES,         a > b,                       TEST) \
  X(greater_equal,        binary, kiln_greater_equal,        ALL_TYPES,         a >= b,                      TEST) \
  X(logical_and,          binary, kiln_logical_and,          ALL_TYPES,         a != 0 && b != 0,            TEST) \
  X(logical_or,           binary, kiln_logical_or,           ALL_TYPES,         a != 0 || b != 0,            TEST) \
  X(logical_xor,          binary, kiln_logical_xor,          ALL_TYPES,         (a != 0) != (b != 0),        TEST) \
  X(logical_not,          unary,  kiln_logical_not,          ALL_TYPES,         a == 0,                      TEST) \
  X(bitwise_and,          binary, kiln_bitwise_and,          ALL_TYPES - FLOATS, (int)a & (int)b,            SAME) \
  X(bitwise_or,           binary, kiln_bitwise_or,           ALL_TYPES - FLOATS, (int)a | (int)b,            SAME) \
  X(bitwise_xor,          binary, kiln_bitwise_xor,          ALL_TYPES - FLOATS, (int)a ^ (int)b,            SAME) \
  X(bitwise_invert,       unary,  kiln_bitwise_invert,       ALL_TYPES - FLOATS, type == KILN_BOOL ? !a : -a - 1, SAME) \
  X(bitwise_left_shift,   binary, kiln_bitwise_left_shift,   INTEGERS,          b < 0 ? 0 : ldexp(a, (int)b), SAME) \
  X(bitwise_right_shift,  binary, kiln_bitwise_right_shift,  INTEGERS,          floor(ldexp(a, b < 0 ? -64 : (int)-b)), SAME) \
  X(bitwise_count,        unary,  kiln_bitwise_count,        INTEGERS,          __builtin_popcountll(bits_of(a, type)), SAME) \
  X(count_leading_zeros,  unary,  kiln_count_leading_zeros,  INTEGERS,          leading_zeros(a, type),      SAME) \
  X(relu,                 unary,  kiln_relu,                 NUMBERS,           fmax(a, 0),                  SAME) \
  X(leaky_relu,           unary,  leaky_relu,                NUMBERS,           a > 0 ? a : a / 8,           REAL, 1) \
  X(sigmoid,              unary,  kiln_sigmoid,              NUMBERS,           logistic(a),                 REAL, 4) \
  X(hardsigmoid,         unary,  hardsigmoid,              FLOATS,            fmin(fmax(0.375 * a + 0.5, 0), 1), REAL, 2, .floor = 0.5) \
  X(logsigmoid,          unary,  kiln_logsigmoid,          FLOATS,            -log1p(exp(-a)),             REAL, 9, -30, 30) \
  X(silu,                 unary,  kiln_silu,                 FLOATS,            a * logistic(a),             REAL, 5) \
  X(gelu,                 unary,  kiln_gelu,                 FLOATS,            a * normal_cdf(a),           REAL, 8) \
  X(gelu_tanh,            unary,  kiln_gelu_tanh,            FLOATS,            a * logistic(2 * gelu_angle(a)), REAL, 9) \
  X(relu_backward,        binary, kiln_relu_backward,        FLOATS,            b > 0 ? a : 0,               REAL) \
  X(sigmoid_backward,     binary, kiln_sigmoid_backward,     FLOATS,            a * b * (1 - b),             REAL, 3) \
  X(logsigmoid_backward, binary, kiln_logsigmoid_backward, FLOATS,            a * logistic(-b),            REAL, 5) \
  X(gelu_backward,        binary, kiln_gelu_backward,        FLOATS,            a * (normal_cdf(b) + b * exp(-b * b / 2) / sqrt(2 * M_PI)), REAL, 17, .floor = 1) \
  X(gelu_tanh_backward,   binary, kiln_gelu_tanh_backward,   FLOATS,            a * gelu_tanh_slope(b),      REAL, 17, .floor = 1)
/* clang-format on */

#define DEFINE(name, arity, op, types, formula, ...)                                                         \
  static double name##_reference(double a, double b, kiln_type type) {                                       \
    (void)b, (void)type;                                                                                     \
    return formula;                                                                                          \
  }                                                                                                          \
  static const MathFunction name##_function = {.arity = (op), .reference = name##_reference, __VA_ARGS__};
FUNCTIONS(DEFINE)

/* Ops of other forms */

static void broadcasts(Trial *t) {
  TrialArray *a = input(t, SHAPE(or_empty(t, 2), 1, 3, 1, or_empty(t, 5))),
             *b = input(t, SHAPE(1, 4, 1, 2, 1));
  TrialArray *c = input(t, SCALAR), *y = expected(t, t->type, SHAPE(a->shape.at[0], 4, 3, 2, a->shape.at[4]));
  FOR_EACH_INDEX (i, y->shape)
    set(y, i, fma(get(a, i), get(b, i), get(c, i)));
  check_close(t, kiln_fma(a->tensor, b->tensor, c->tensor), y, 1);
}

static void clip(Trial *t) {
  TrialArray *x = input(t, SHAPE(or_empty(t, 3), 210)), *low = input(t, SHAPE(210));
  TrialArray *y = expected(t, t->type, x->shape), *upper_only = expected(t, t->type, x->shape);
  FOR_EACH_INDEX (i, y->shape) {
    set(y, i, fmin(fmax(get(x, i), get(low, i)), 1));
    set(upper_only, i, fmin(get(x, i), 1));
  }
  check_equal(t, kiln_clip(x->tensor, low->tensor, kiln_scalar_int(1)), y);
  check_equal(t, kiln_clip(x->tensor, NULL, kiln_scalar_int(1)), upper_only);
}

static void where(Trial *t) {
  TrialArray *mask = input_between(t, KILN_BOOL, SHAPE(or_empty(t, 6), 1), 0, 1);
  TrialArray *a = input(t, SHAPE(7)), *b = input(t, SHAPE(mask->shape.at[0], 7));
  TrialArray *y = expected(t, t->type, b->shape), *filled = expected(t, t->type, b->shape);
  FOR_EACH_INDEX (i, y->shape) {
    set(y, i, get(mask, i) != 0 ? get(a, i) : get(b, i));
    set(filled, i, get(mask, i) != 0 ? 1 : get(b, i));
  }
  check_equal(t, kiln_where(mask->tensor, a->tensor, b->tensor), y);
  check_equal(t, kiln_masked_fill(b->tensor, mask->tensor, kiln_scalar_int(1)), filled);
}

static void prelu(Trial *t) {
  TrialArray *x = input(t, SHAPE(or_empty(t, 2), 5, 9)), *weight = input(t, SHAPE(5)),
             *y = expected(t, t->type, x->shape);
  FOR_EACH_INDEX (i, y->shape)
    set(y, i, get(x, i) * (get(x, i) > 0 ? 1 : get(weight, AT(i.at[1]))));
  check_close(t, kiln_prelu(x->tensor, weight->tensor), y, 1);
}

static void astype(Trial *t) {
  kiln_type to = *(const kiln_type *)t->data;
  TrialArray *x = input(t, SHAPE(or_empty(t, 5), 13)), *y = expected(t, to, x->shape);
  FOR_EACH_INDEX (i, y->shape)
    set(y, i, to == KILN_BOOL ? get(x, i) != 0 : is_float(to) ? get(x, i) : trunc(get(x, i)));
  check_equal(t, kiln_astype(x->tensor, to), y);
}

/* Known answers */

static void special_values(Trial *t) {
  kiln_tensor *x = VECTOR(t, t->type, NAN, -INFINITY, 0, 3);
  CHECK_VECTOR(t, kiln_isnan(x), KILN_BOOL, 1, 0, 0, 0);
  CHECK_VECTOR(t, kiln_isinf(x), KILN_BOOL, 0, 1, 0, 0);
  CHECK_VECTOR(t, kiln_isfinite(x), KILN_BOOL, 0, 0, 1, 1);
  CHECK_VECTOR(t, kiln_relu(x), t->type, NAN, 0, 0, 3);
  CHECK_VECTOR(t, kiln_sign(x), t->type, NAN, -1, 0, 1);
}

static void far_out(Trial *t) {
  CHECK_VECTOR(t, kiln_pow(VECTOR(t, t->type, -2, -1), VECTOR(t, t->type, 3, 0.2)), t->type, -8, NAN);
  CHECK_VECTOR(t, kiln_tanh(VECTOR(t, t->type, 100)), t->type, 1);
  CHECK_VECTOR(t, kiln_gelu(VECTOR(t, t->type, 15.5)), t->type, 15.5);
  CHECK_VECTOR(t, kiln_gelu_tanh(VECTOR(t, t->type, 15.5, -1e4)), t->type, 15.5, 0);
}

static void infinite_activations(Trial *t) {
  kiln_tensor *x = VECTOR(t, t->type, -INFINITY, -6e4, 6e4, INFINITY, NAN), *one = kiln_scalar(1);
  kiln_tensor *(*const forward[])(kiln_tensor *) = {kiln_gelu, kiln_gelu_tanh, kiln_silu};
  for (int i = 0; i < 3; i++)
    CHECK_VECTOR(t, forward[i](x), t->type, 0, 0, 6e4, INFINITY, NAN);
  x = kiln_multiply(x, kiln_scalar(1e20));
  CHECK_VECTOR(t, kiln_gelu_backward(one, x), t->type, 0, 0, 1, 1, NAN);
  CHECK_VECTOR(t, kiln_gelu_tanh_backward(one, x), t->type, 0, 0, 1, 1, NAN);
  CHECK_VECTOR(t, kiln_hardsigmoid(x, 1.0 / 6, 0.5), t->type, 0, 0, 1, 1, NAN);
}

/* A check takes -0 for 0, but not their reciprocals. */
static void signed_zeros(Trial *t) {
  kiln_tensor *zeros = VECTOR(t, t->type, -0.0, 0);
  CHECK_VECTOR(t, kiln_signbit(zeros), KILN_BOOL, 1, 0);
  CHECK_VECTOR(t, kiln_copysign(kiln_scalar(2), zeros), t->type, -2, 2);
  CHECK_VECTOR(t, kiln_reciprocal(kiln_sign(zeros)), t->type, INFINITY, INFINITY);
  CHECK_VECTOR(t, kiln_reciprocal(kiln_gelu(zeros)), t->type, -INFINITY, INFINITY);
}

/* The steps are exact, so the differences show them in any type. */
static void next_values(Trial *t) {
  static const int precisions[] = {[KILN_F8E5M2] = 3, [KILN_F8E4M3] = 4, [KILN_BF16] = 8,
                                   [KILN_F16] = 11,   [KILN_F32] = 24,   [KILN_F64] = 53};
  double step = ldexp(1, 1 - precisions[t->type]), far = t->type == KILN_F8E4M3 ? -448 : -INFINITY;
  kiln_tensor *x = VECTOR(t, t->type, 1, 1, -2, 3, NAN), *towards = VECTOR(t, t->type, 2, 0, far, 3, 1);
  CHECK_VECTOR(t, kiln_subtract(kiln_nextafter(x, towards), x), t->type, step, -step / 2, -2 * step, 0, NAN);
  CHECK_VECTOR(t, kiln_sign(kiln_nextafter(VECTOR(t, t->type, 0), kiln_scalar(-1))), t->type, -1);
}

/* The reference is in long double, since erfc magnifies the rounding of its argument. */
static void gelu_tail(Trial *t) {
  TrialArray *x = input_between(t, t->type, SHAPE(500), t->type == KILN_F64 ? -37 : -14, -1.5);
  TrialArray *y = expected(t, t->type, x->shape), *slope = expected(t, t->type, x->shape);
  FOR_EACH_INDEX (i, x->shape) {
    long double at = get(x, i), cdf = erfcl(-at / sqrtl(2)) / 2;
    set(y, i, (double)(at * cdf));
    set(slope, i, (double)(cdf + at * expl(-at * at / 2) / sqrt(2 * M_PI)));
  }
  check_close(t, kiln_gelu(x->tensor), y, 8);
  check_close(t, kiln_gelu_backward(kiln_scalar(1), x->tensor), slope, 8);
}

static void hardsigmoid_near_zero(Trial *t) {
  kiln_tensor *x = VECTOR(t, t->type, -3, -3 + 0x1p-22, -3 + 0x1p-10);
  check_close(t, kiln_hardsigmoid(x, 1.0 / 6, 0.5),
              answer(t, t->type, SHAPE(3), VALUES(0, 0x1p-22 / 6, 0x1p-10 / 6)), 2);
  CHECK_VECTOR(t, kiln_hardsigmoid(x, 0, 0.25), t->type, 0.25, 0.25, 0.25);
}

static void integer_division(Trial *t) {
  kiln_tensor *a = VECTOR(t, KILN_I32, 7, -7, 7, -7, 5, INT32_MIN),
              *b = VECTOR(t, KILN_I32, 2, 2, -2, -2, 0, -1);
  CHECK_VECTOR(t, kiln_remainder(a, b), KILN_I32, 1, 1, -1, -1, 0, 0);
  CHECK_VECTOR(t, kiln_floor_divide(a, b), KILN_I32, 3, -4, -4, 3, 0, INT32_MIN);
}

static void keeps_roundings(Trial *t) {
  kiln_tensor *x = VECTOR(t, KILN_F32, 1.0 / 7);
  CHECK_VECTOR(t, kiln_astype(kiln_astype(x, KILN_F16), KILN_FLOAT), KILN_F32, 0.142822265625);
  kiln_tensor *big = VECTOR(t, KILN_BF16, 256);
  CHECK_VECTOR(t, kiln_subtract(kiln_add(big, kiln_scalar(1)), big), KILN_BF16, 0);
}

/* With a fused multiply-add, the largest element would not be exactly the maximum. */
static void primitive_softmax(Trial *t) {
  kiln_tensor *x = kiln_multiply(VECTOR(t, t->type, 0.3, 0.7, 1.1), kiln_scalar(-1.7e14));
  kiln_tensor *powers = kiln_exp(kiln_subtract(x, kiln_max(x, KILN_AXES(0), true)));
  CHECK_VECTOR(t, kiln_divide(powers, kiln_sum(powers, KILN_AXES(0), true)), t->type, 1, 0, 0);
}

static void promotion(Trial *t) {
  kiln_tensor *bytes = VECTOR(t, KILN_U8, 200), *halves = VECTOR(t, KILN_F16, 0.5);
  CHECK_VECTOR(t, kiln_add(bytes, VECTOR(t, KILN_I8, 100)), KILN_I16, 300);
  CHECK_VECTOR(t, kiln_add(bytes, halves), KILN_F16, 200.5);
  CHECK_VECTOR(t, kiln_add(bytes, kiln_scalar_int(100)), KILN_U8, 44);
  CHECK_VECTOR(t, kiln_subtract(kiln_scalar(0.5), bytes), KILN_F32, -199.5);
  CHECK_VECTOR(t, kiln_multiply(halves, kiln_scalar(1e5)), KILN_F16, 49984);
  kiln_tensor *top_bit = kiln_scalar_number((kiln_number){KILN_U64, .u = 1ULL << 63});
  CHECK_VECTOR(t, kiln_bitwise_or(VECTOR(t, KILN_U64, 0), top_bit), KILN_U64, 0x1p63);
}

static void empty_broadcast(Trial *t) {
  kiln_tensor *sum = kiln_add(input(t, SHAPE(2, 0))->tensor, input(t, SHAPE(2, 1))->tensor);
  check_equal(t, sum, expected(t, t->type, SHAPE(2, 0)));
}

static void past_2_31(Trial *t) {
  int64_t count = (1LL << 31) + 1024;
  kiln_tensor *x = kiln_contiguous(kiln_broadcast_to(VECTOR(t, KILN_U8, 6), &count, 1));
  check_ok(t, kiln_evaluate(&x, 1));
  kiln_tensor *y = kiln_add(x, kiln_scalar_int(1));
  check_element(t, y, AT(0), 7);
  check_element(t, y, AT(1LL << 31), 7);
  check_element(t, y, AT(count - 1), 7);
  check_element(t, kiln_sum(y, KILN_ALL_AXES, false), SCALAR, 7.0 * (double)count);
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3))->tensor, *y = input(t, SHAPE(4))->tensor,
              *bytes = VECTOR(t, KILN_U8, 1);
  CHECK_REFUSED(t, kiln_add(x, y), "add(f32[2, 3], f32[4])", "broadcast");
  CHECK_REFUSED(t, kiln_exp(kiln_multiply(kiln_add(x, y), NULL)), "add(f32[2, 3], f32[4])");
  CHECK_REFUSED(t, kiln_nextafter(x, y), "nextafter(f32[2, 3], f32[4])", "broadcast");
  CHECK_REFUSED(t, kiln_add(x, NULL), "add(f32[2, 3])", "NULL");
  CHECK_REFUSED(t, kiln_bitwise_and(x, x), "bitwise_and(f32[2, 3], f32[2, 3])", "integer");
  CHECK_REFUSED(t, kiln_add(bytes, kiln_scalar_int(-1)), "add(u8[1], -1)", "does not fit u8");
  CHECK_REFUSED(t, kiln_add(VECTOR(t, KILN_U64, 1), VECTOR(t, KILN_I8, 1)), "no common type");
  CHECK_REFUSED(t, kiln_add(kiln_scalar(1), kiln_scalar(2)), "needs a tensor");
  CHECK_REFUSED(t, kiln_where(x, x, x), "where(", "bool");
  CHECK_REFUSED(t, kiln_masked_fill(bytes, kiln_isnan(y), bytes), "masked_fill(u8[1], bool[4], u8[1])");
  CHECK_REFUSED(t, kiln_prelu(x, y), "prelu(f32[2, 3], f32[4])", "3 channels");
  CHECK_REFUSED(t, kiln_astype(x, KILN_WIDE), "astype(f32[2, 3])");
}

#define ROW(name, arity, op, types, ...) {#name, elementwise, types, .data = &name##_function},
#define TO(type)                                                                                             \
  .data = &(const kiln_type) {                                                                               \
    KILN_##type                                                                                              \
  }

const Case math_cases[] = {
    {"fma/broadcasts", broadcasts, NUMBERS},
    {"clip", clip, NUMBERS},
    {"where", where, ALL_TYPES | FP8},
    {"prelu", prelu, FLOATS},
    {"astype/to_bf16", astype, ALL_TYPES | FP8, TO(BF16)},
    {"astype/to_f8e4m3", astype, ALL_TYPES | FP8, TO(F8E4M3)},
    {"astype/to_f8e5m2", astype, ALL_TYPES | FP8, TO(F8E5M2)},
    {"astype/to_i16", astype, ALL_TYPES, TO(I16)},
    {"astype/to_bool", astype, ALL_TYPES, TO(BOOL)},
    {"special_values", special_values, FLOATS, PLAIN},
    {"far_out", far_out, TYPE(F32), PLAIN},
    {"activations/infinite", infinite_activations, FLOATS, PLAIN},
    {"sign/zeros", signed_zeros, FLOATS, PLAIN},
    {"nextafter", next_values, FLOATS | FP8, PLAIN},
    {"gelu/tail", gelu_tail, FLOATS, PLAIN},
    {"hardsigmoid/near_zero", hardsigmoid_near_zero, TYPE(F32) | TYPE(F64), PLAIN},
    {"integer_division", integer_division, TYPE(I32), PLAIN},
    {"keeps_roundings", keeps_roundings, TYPE(F32), PLAIN},
    {"primitive_softmax", primitive_softmax, TYPE(F32), PLAIN},
    {"promotion", promotion, TYPE(F32), PLAIN},
    {"add/empty", empty_broadcast, TYPE(F32), PLAIN},
    {"add/past_2^31", past_2_31, TYPE(U8), LARGE},
    {"errors", errors, TYPE(F32), PLAIN},
    FUNCTIONS(ROW){0},
};
