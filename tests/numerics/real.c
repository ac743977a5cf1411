#include "tests/numerics/real.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any 64-bit integer");

/* Stated apart from the library's table, which these tests check. */
typedef struct RealFormat {
  int precision, min_exponent, max_exponent;
} RealFormat;

static RealFormat format_of(kiln_type type) {
  switch (type) {
  case KILN_F8E4M3: return (RealFormat){4, -6, 8};
  case KILN_F8E5M2: return (RealFormat){3, -14, 15};
  case KILN_F16: return (RealFormat){11, -14, 15};
  case KILN_BF16: return (RealFormat){8, -126, 127};
  case KILN_F32: return (RealFormat){24, -126, 127};
  case KILN_F64: return (RealFormat){53, -1022, 1023};
  default: return (RealFormat){0};
  }
}

kiln_type next_data_type(kiln_type type) {
  while (kiln_type_name(++type))
    if (kiln_type_size(type))
      return type;
  return KILN_NO_TYPE;
}

uint64_t exhaustive_count(kiln_type type) {
  return holds_floats(type) && kiln_type_size(type) <= 2 ? UINT64_C(1) << 8 * kiln_type_size(type) : 0;
}

bool holds_floats(kiln_type type) {
  return precision_of(type) > 0;
}

static bool holds_negatives(kiln_type type) {
  return type == KILN_I8 || type == KILN_I16 || type == KILN_I32 || type == KILN_I64;
}

int precision_of(kiln_type type) {
  return format_of(type).precision;
}

int max_exponent_of(kiln_type type) {
  return format_of(type).max_exponent;
}

Real spacing_at(kiln_type type, Real x) {
  if (!holds_floats(type))
    return 1;
  int lowest = format_of(type).min_exponent;
  int exponent = x == 0 || ilogbl(x) < lowest ? lowest : ilogbl(x);
  return ldexpl(1, exponent + 1 - precision_of(type));
}

/* f8e4m3 has no infinity, and its NaN has the code that 480 would have. */
static Real within_range(kiln_type type, Real rounded) {
  if (type == KILN_F8E4M3)
    return fabsl(rounded) < 480 ? rounded : NAN;
  return fabsl(rounded) < ldexpl(1, max_exponent_of(type) + 1) ? rounded : copysignl(INFINITY, rounded);
}

Real round_to(kiln_type type, Real x) {
  if (type == KILN_BOOL)
    return x != 0;
  if (!holds_floats(type)) {
    Real end = ldexpl(1, 8 * (int)kiln_type_size(type) - holds_negatives(type));
    return isnan(x) ? 0 : fmaxl(holds_negatives(type) ? -end : 0, fminl(truncl(x), end - 1)) + 0;
  }
  if (isnan(x))
    return x;
  Real spacing = isinf(x) ? 1 : spacing_at(type, x);
  return within_range(type, rintl(x / spacing) * spacing);
}

Real real_from_bits(kiln_type type, uint64_t bits) {
  int spare = 64 - 8 * (int)kiln_type_size(type);
  if (type == KILN_BOOL)
    return bits & 1;
  if (!holds_floats(type))
    return holds_negatives(type) ? (Real)((int64_t)(bits << spare) >> spare) : (Real)(bits << spare >> spare);
  double value;
  kiln_convert(type, &bits, 1, KILN_F64, &value);
  return value;
}

void real_store(kiln_type type, void *address, Real x) {
  if (holds_floats(type))
    kiln_convert(KILN_F64, &(double){(double)x}, 1, type, address);
  else
    memcpy(address, &(uint64_t){x < 0 ? (uint64_t)(int64_t)x : (uint64_t)x}, kiln_type_size(type));
}

Real real_load(kiln_type type, const void *address) {
  uint64_t bits = 0;
  memcpy(&bits, address, kiln_type_size(type));
  return real_from_bits(type == KILN_BOOL ? KILN_U8 : type, bits);
}

bool is_same_real(Real a, Real b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

double ulp_error(kiln_type type, Real actual, Real exact) {
  if (!isfinite(actual) && is_same_real(actual, round_to(type, exact)))
    return 0;
  if (!isfinite(exact) || exact == 0)
    return is_same_real(actual, exact) ? 0 : INFINITY;
  if (!isfinite(actual) || !signbit(actual) != !signbit(exact))
    return INFINITY;
  return (double)(fabsl(actual - exact) / spacing_at(type, exact));
}

int read_reals(const char **text, kiln_type type, Real *numbers, int capacity) {
  int count = 0;
  for (char *end; count < capacity; *text = end) {
    Real number = strtold(*text, &end);
    if (end == *text)
      break;
    numbers[count++] = round_to(type, number);
  }
  return count;
}
