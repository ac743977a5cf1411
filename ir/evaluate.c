/* What each elementwise op means, one element at a time. */
#include "ir/ops.h"

#include "base/bits.h"

#include <math.h>

__extension__ typedef __int128 Signed128;
__extension__ typedef unsigned __int128 Unsigned128;

/* Integers and bools. Results are 64 bits wide until op_evaluate wraps them. */

static bool is_negative(kiln_type type, Bits x) {
  return is_signed(type) && (int64_t)x < 0;
}

static bool is_less(kiln_type type, Bits a, Bits b) {
  return is_signed(type) ? (int64_t)a < (int64_t)b : a < b;
}

static Bits magnitude(kiln_type type, Bits x) {
  return is_negative(type, x) ? 0 - x : x;
}

static Bits divide_integers(Opcode code, kiln_type type, Bits a, Bits b) {
  if (b == 0)
    return 0;
  bool signs_differ = is_negative(type, a) != is_negative(type, b);
  Bits quotient = magnitude(type, a) / magnitude(type, b);
  if (signs_differ)
    quotient = 0 - quotient;
  Bits remainder = a - quotient * b;
  switch (code) {
  case OP_TRUNC_DIV: return quotient;
  case OP_REM: return remainder;
  case OP_FLOOR_DIV: return quotient - (remainder && signs_differ);
  case OP_CDIV: return quotient + (remainder && !signs_differ);
  default: return remainder && signs_differ ? remainder + b : remainder;
  }
}

static Bits integer_power(kiln_type type, Bits base, Bits exponent) {
  if (is_negative(type, exponent) && magnitude(type, base) != 1)
    return 0;
  Bits power = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1)
      power *= base;
  return power;
}

static Bits shift_right(kiln_type type, Bits x, Bits count) {
  Bits fill = is_negative(type, x) ? UINT64_MAX : 0;
  return count < 64 ? ((x ^ fill) >> count) ^ fill : fill;
}

static Bits high_product(kiln_type type, Bits a, Bits b) {
  if (is_signed(type))
    return (Bits)((Signed128)(int64_t)a * (int64_t)b >> bits_of(type));
  return (Bits)((Unsigned128)a * b >> bits_of(type));
}

static Bits count_bits(Opcode code, kiln_type type, Bits x) {
  Bits topmost = x << (64 - bits_of(type));
  if (code == OP_POPCOUNT)
    return (Bits)__builtin_popcountll(topmost);
  return (Bits)(topmost ? __builtin_clzll(topmost) : bits_of(type));
}

/* The first word of Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"). */
static Bits philox(Bits seed, Bits offset) {
  uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
  uint32_t counter[4] = {(uint32_t)offset, (uint32_t)(offset >> 32), 0, 0};
  for (int round = 0; round < 10; round++) {
    uint64_t first = (uint64_t)0xD2511F53 * counter[0];
    uint64_t second = (uint64_t)0xCD9E8D57 * counter[2];
    counter[0] = (uint32_t)(second >> 32) ^ counter[1] ^ key[0];
    counter[1] = (uint32_t)second;
    counter[2] = (uint32_t)(first >> 32) ^ counter[3] ^ key[1];
    counter[3] = (uint32_t)first;
    key[0] += 0x9E3779B9;
    key[1] += 0xBB67AE85;
  }
  return counter[0];
}

static Bits evaluate_integer(Opcode code, kiln_type type, const Bits *x) {
  switch (code) {
  case OP_ADD: return x[0] + x[1];
  case OP_SUB: return x[0] - x[1];
  case OP_MUL: return x[0] * x[1];
  case OP_FMA: return x[0] * x[1] + x[2];
  case OP_FLOOR_DIV:
  case OP_MOD:
  case OP_TRUNC_DIV:
  case OP_REM:
  case OP_CDIV: return divide_integers(code, type, x[0], x[1]);
  case OP_SHL: return x[1] < 64 ? x[0] << x[1] : 0;
  case OP_SHR: return shift_right(type, x[0], x[1]);
  case OP_AND: return x[0] & x[1];
  case OP_OR: return x[0] | x[1];
  case OP_XOR: return x[0] ^ x[1];
  case OP_NEG: return 0 - x[0];
  case OP_NOT: return ~x[0];
  case OP_LT: return is_less(type, x[0], x[1]);
  case OP_LE: return !is_less(type, x[1], x[0]);
  case OP_GT: return is_less(type, x[1], x[0]);
  case OP_GE: return !is_less(type, x[0], x[1]);
  case OP_EQ: return x[0] == x[1];
  case OP_NE: return x[0] != x[1];
  case OP_MINIMUM: return is_less(type, x[0], x[1]) ? x[0] : x[1];
  case OP_MAXIMUM: return is_less(type, x[0], x[1]) ? x[1] : x[0];
  case OP_ABS: return magnitude(type, x[0]);
  case OP_POW: return integer_power(type, x[0], x[1]);
  case OP_MULHI: return high_product(type, x[0], x[1]);
  case OP_POPCOUNT:
  case OP_CLZ: return count_bits(code, type, x[0]);
  case OP_POW2: return (Bits)1 << ceil_log2((int64_t)x[0]);
  case OP_RANDOM_BITS: return philox(x[0], x[1]);
  default: return x[0]; /* floor, ceil, round and trunc */
  }
}

/* Floats. They are held in doubles, which have over twice the bits of an f32: so rounding a double sum,
 * product, quotient or root once more gives the correctly rounded narrower one. */

/* Rounds to the precision in which a type computes: its own, or f32 for a narrow float. */
static double rounded(kiln_type type, double value) {
  return type == KILN_F64 ? value : (float)value;
}

/* The remainder with the divisor's sign. */
static double modulo(double a, double b) {
  double remainder = fmod(a, b);
  if (remainder == 0)
    return copysign(0, b);
  return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

/* This follows NumPy: it subtracts the remainder, divides by b, and rounds the quotient to the nearest
 * integer. */
static double floor_divide(kiln_type type, double a, double b) {
  if (b == 0)
    return a / b;
  double remainder = fmod(a, b);
  double quotient = rounded(type, rounded(type, a - remainder) / b);
  if (remainder != 0 && (remainder < 0) != (b < 0))
    quotient = rounded(type, quotient - 1);
  if (quotient == 0)
    return copysign(0, a / b);
  return quotient - floor(quotient) > 0.5 ? floor(quotient) + 1 : floor(quotient);
}

static double minimum(double a, double b) {
  if (isunordered(a, b))
    return a + b;
  return a < b || (a == b && signbit(a)) ? a : b;
}

static double sigmoid(long double x) {
  return (double)(1 / (1 + expl(-x)));
}

static double log_add_exp(long double a, long double b) {
  return (double)(a == b ? a + M_LN2l : fmaxl(a, b) + log1pl(expl(-fabsl(a - b))));
}

/* For a narrower type than f64, the product is exact. An inexact sum is then moved to its odd neighbour,
 * which rounds to that type as the exact sum does. */
static double fused_multiply_add(kiln_type type, double a, double b, double c) {
  double sum = fma(a, b, c);
  if (type == KILN_F64 || !isfinite(sum) || bits_from_double(KILN_F64, sum) & 1)
    return sum;
  double error = fabs(a * b) > fabs(c) ? c - (sum - a * b) : a * b - (sum - c);
  return error == 0 ? sum : nextafter(sum, copysign(INFINITY, error));
}

static double evaluate_real(Opcode code, kiln_type type, double a, double b) {
  switch (code) {
  case OP_ADD: return a + b;
  case OP_SUB: return a - b;
  case OP_MUL: return a * b;
  case OP_DIV:
  case OP_MODEST_DIV: return a / b;
  case OP_FLOOR_DIV: return floor_divide(type, a, b);
  case OP_MOD: return modulo(a, b);
  case OP_TRUNC_DIV: return trunc(rounded(type, a / b));
  case OP_REM: return fmod(a, b);
  case OP_MINIMUM: return minimum(a, b);
  case OP_MAXIMUM: return -minimum(-a, -b);
  case OP_SQRT: return sqrt(a);
  case OP_RSQRT: return (double)(1 / sqrtl(a));
  case OP_HYPOT: return isinf(a) || isinf(b) ? INFINITY : hypot(a, b);
  case OP_EXP: return exp(a);
  case OP_EXP2: return exp2(a);
  case OP_EXPM1: return expm1(a);
  case OP_LOG: return log(a);
  case OP_LOG2: return log2(a);
  case OP_LOG10: return log10(a);
  case OP_LOG1P: return log1p(a);
  case OP_LOGADDEXP: return log_add_exp(a, b);
  case OP_POW:
    return a == 1 || b == 0 ? 1 : pow(a, b); /* glibc makes an exception of signalling NaNs */
  /* glibc's double cos is 8 ulp off at the huge angle that is nearest to a multiple of pi / 2. */
  case OP_SIN: return type == KILN_F64 ? (double)sinl(a) : sin(a);
  case OP_COS: return type == KILN_F64 ? (double)cosl(a) : cos(a);
  case OP_TAN: return type == KILN_F64 ? (double)tanl(a) : tan(a);
  case OP_ASIN: return asin(a);
  case OP_ACOS: return acos(a);
  case OP_ATAN: return atan(a);
  case OP_ATAN2: return atan2(a, b);
  case OP_SINH: return sinh(a);
  case OP_COSH: return cosh(a);
  case OP_TANH: return tanh(a);
  case OP_ASINH: return asinh(a);
  case OP_ACOSH: return acosh(a);
  case OP_ATANH: return atanh(a);
  case OP_ERF: return erf(a);
  case OP_SIGMOID: return type == KILN_F64 ? sigmoid(a) : 1 / (1 + exp(-a));
  case OP_FLOOR: return floor(a);
  case OP_CEIL: return ceil(a);
  case OP_ROUND: return roundeven(a);
  default: return trunc(a);
  }
}

static Bits sign_bit(kiln_type type) {
  return (Bits)1 << (bits_of(type) - 1);
}

/* The floats of one sign are in the order of their bits. */
static Bits next_after(kiln_type type, Bits from, Bits toward) {
  double a = bits_to_double(type, from), b = bits_to_double(type, toward);
  if (isunordered(a, b))
    return bits_from_double(type, NAN);
  if (a == b)
    return toward;
  if (a == 0)
    return (toward & sign_bit(type)) | 1;
  return (a < b) == (a > 0) ? from + 1 : from - 1;
}

static Bits evaluate_float(Opcode code, kiln_type type, const Bits *x) {
  double a = bits_to_double(type, x[0]);
  double b = op_table[code].min_arguments > 1 ? bits_to_double(type, x[1]) : 0;
  switch (code) {
  case OP_NEG: return x[0] ^ sign_bit(type);
  case OP_ABS: return x[0] & ~sign_bit(type);
  case OP_SIGNBIT: return (x[0] & sign_bit(type)) != 0;
  case OP_COPYSIGN: return (x[0] & ~sign_bit(type)) | (x[1] & sign_bit(type));
  case OP_NEXTAFTER: return next_after(type, x[0], x[1]);
  case OP_LT: return a < b;
  case OP_LE: return a <= b;
  case OP_GT: return a > b;
  case OP_GE: return a >= b;
  case OP_EQ: return a == b;
  case OP_NE: return a != b;
  case OP_ISNAN: return isnan(a) != 0;
  case OP_ISINF: return isinf(a) != 0;
  case OP_FMA: return bits_from_double(type, fused_multiply_add(type, a, b, bits_to_double(type, x[2])));
  default: return bits_from_double(type, rounded(type, evaluate_real(code, type, a, b)));
  }
}

Bits op_evaluate(Opcode code, kiln_type result, kiln_type operand, const Bits *args) {
  switch (code) {
  case OP_WHERE: return args[0] ? args[1] : args[2];
  case OP_CAST: return bits_cast(operand, args[0], result);
  case OP_BITCAST: return bits_wrap(result, args[0]);
  default:
    return is_float(operand) ? evaluate_float(code, operand, args)
                             : bits_wrap(result, evaluate_integer(code, operand, args));
  }
}
