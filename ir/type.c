#include "ir/type.h"

#include "base/status.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const ElementInfo element_table[ELEMENT_TYPE_COUNT] = {
#define X(code, name, kind, bits, exponent, mantissa, specials)                                              \
  [KILN_##code] = {name, kind, bits, ((bits) + 7) / 8, {exponent, mantissa, SPECIALS_##specials}},
    KILN_ELEMENT_TYPES(X)
#undef X
};

static FloatFormat format_of(kiln_type element) {
  return element_info(element)->format;
}

const char *kiln_type_name(kiln_type type) {
  return element_info(type)->name;
}

kiln_type kiln_type_from_name(const char *name) {
  for (int type = 0; name && type < ELEMENT_TYPE_COUNT; type++)
    if (element_table[type].name && strcmp(name, element_table[type].name) == 0)
      return (kiln_type)type;
  return KILN_NO_TYPE;
}

size_t kiln_type_size(kiln_type type) {
  return (size_t)bytes_of(type);
}

kiln_type integer_type(int kind, int bytes) {
  for (int type = 0; type < ELEMENT_TYPE_COUNT; type++)
    if (element_table[type].kind == kind && element_table[type].bits == 8 * bytes)
      return (kiln_type)type;
  return KILN_NO_TYPE;
}

bool float_represents(kiln_type wide, kiln_type element) {
  FloatFormat outer = format_of(wide), inner = format_of(element);
  if (!is_float(element))
    return bits_of(element) - is_signed(element) <= outer.mantissa_bits + 1;
  /* A format with fewer specials has numbers in their place, which take one more bit of exponent. */
  return outer.mantissa_bits >= inner.mantissa_bits && outer.specials >= inner.specials &&
         outer.exponent_bits >= inner.exponent_bits + (outer.specials != inner.specials);
}

kiln_type promote(kiln_type a, kiln_type b) {
  if (kind_of(a) > kind_of(b))
    return promote(b, a);
  if (kind_of(a) == KIND_SIGNED && kind_of(b) == KIND_UNSIGNED)
    return bits_of(a) > bits_of(b) ? a : integer_type(KIND_SIGNED, 2 * bytes_of(b));
  if (a == b || kind_of(a) != kind_of(b))
    return b;
  if (!is_float(a))
    return bits_of(a) > bits_of(b) ? a : b;
  if (is_fp8(a) && is_fp8(b))
    return KILN_F16;
  return float_represents(a, b) ? a : float_represents(b, a) ? b : KILN_F32;
}

static bool multiplies_as_integer(kiln_type element) {
  return kind_of(element) & KIND_BITS && bits_of(element) <= 8;
}

DotTypes dot_types(kiln_type a, kiln_type b) {
  kiln_type common = promote(a, b);
  if (multiplies_as_integer(a) && multiplies_as_integer(b))
    return (DotTypes){common == KILN_BOOL ? KILN_I8 : common, KILN_I32};
  if (is_integer(common))
    return (DotTypes){KILN_F32, KILN_F32};
  return (DotTypes){is_fp8(common) ? KILN_F16 : common, compute_type(common)};
}

Type with_size(Type type, int axis, int size) {
  type.shape[axis] = size;
  return type;
}

Type without_axis(Type type, int axis) {
  type.rank--;
  for (int i = axis; i < type.rank; i++)
    type.shape[i] = type.shape[i + 1];
  type.shape[type.rank] = 0;
  return type;
}

int64_t element_count(Type type) {
  int64_t count = 1;
  for (int axis = 0; axis < type.rank; axis++)
    count *= type.shape[axis];
  return count;
}

bool same_shape(Type a, Type b) {
  return a.rank == b.rank && memcmp(a.shape, b.shape, (size_t)a.rank * sizeof a.shape[0]) == 0;
}

bool same_type(Type a, Type b) {
  return a.element == b.element && same_shape(a, b);
}

static Type squeezed(Type type) {
  for (int axis = type.rank - 1; axis >= 0; axis--)
    if (type.shape[axis] == 1)
      type = without_axis(type, axis);
  return type;
}

bool same_but_unit_axes(Type a, Type b) {
  return same_shape(squeezed(a), squeezed(b));
}

TypeName type_name(Type type) {
  TypeName name;
  int length = snprintf(name.text, sizeof name.text, "%s", kiln_type_name(type.element));
  for (int axis = 0; axis < type.rank; axis++)
    length += snprintf(name.text + length, sizeof name.text - (size_t)length, "%s%d%s", axis ? ", " : "[",
                       type.shape[axis], axis == type.rank - 1 ? "]" : "");
  return name;
}

Bits bits_wrap(kiln_type element, uint64_t raw) {
  int spare = 64 - bits_of(element);
  return is_signed(element) ? (Bits)((int64_t)(raw << spare) >> spare) : raw << spare >> spare;
}

/* Every supported host is little-endian. */
Bits bits_load(kiln_type element, const void *address) {
  uint64_t raw = 0;
  memcpy(&raw, address, (size_t)bytes_of(element));
  return element == KILN_BOOL ? raw != 0 : bits_wrap(element, raw);
}

void bits_store(kiln_type element, void *address, Bits bits) {
  memcpy(address, &bits, (size_t)bytes_of(element));
}

typedef union {
  uint32_t bits;
  float value;
} Single;

typedef union {
  uint64_t bits;
  double value;
} Double;

static int bias_of(FloatFormat format) {
  return (1 << (format.exponent_bits - 1)) - 1;
}

static Bits sign_bit(FloatFormat format) {
  return (Bits)1 << (format.exponent_bits + format.mantissa_bits);
}

/* The bits of the greatest finite value. Any magnitude above them is a special. */
static Bits greatest_finite(FloatFormat format) {
  Bits specials =
      format.specials == SPECIALS_IEEE ? (Bits)1 << format.mantissa_bits : format.specials == SPECIALS_NAN;
  return sign_bit(format) - 1 - specials;
}

double float_decode(FloatFormat format, Bits bits) {
  Bits magnitude = bits & (sign_bit(format) - 1), leading_one = (Bits)1 << format.mantissa_bits;
  Bits mantissa = magnitude & (leading_one - 1);
  int exponent = (int)(magnitude >> format.mantissa_bits), scale = bias_of(format) + format.mantissa_bits;
  double value = magnitude > greatest_finite(format) ? (mantissa ? NAN : INFINITY)
                 : exponent == 0 ? ldexp((double)mantissa, 1 - scale)
                                 : ldexp((double)(leading_one | mantissa), exponent - scale);
  return bits & sign_bit(format) ? -value : value;
}

Bits float_encode(FloatFormat format, double value) {
  Bits sign = signbit(value) ? sign_bit(format) : 0;
  Bits overflow = greatest_finite(format) + (format.specials != SPECIALS_NONE);
  if (!isfinite(value))
    return sign | overflow | (Bits)(isnan(value) != 0) << (format.mantissa_bits - 1);
  int bias = bias_of(format);
  int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
  /* The significand's leading 1, or its carry when it rounds up, adds to the exponent field. */
  Bits significand = (Bits)roundeven(ldexp(fabs(value), format.mantissa_bits - exponent));
  Bits magnitude = ((Bits)(exponent + bias - 1) << format.mantissa_bits) + significand;
  return sign | (magnitude < overflow ? magnitude : overflow);
}

double bits_to_double(kiln_type element, Bits bits) {
  if (element == KILN_F64)
    return (Double){.bits = bits}.value;
  if (is_f32_prefix(element))
    return (Single){.bits = (uint32_t)(bits << (32 - bits_of(element)))}.value;
  return float_decode(format_of(element), bits);
}

Bits bits_from_double(kiln_type element, double value) {
  if (is_narrow_float(element))
    return float_encode(format_of(element), value);
  return element == KILN_F32 ? (Single){.value = (float)value}.bits : (Double){.value = value}.bits;
}

Bits bits_highest(kiln_type element) {
  if (is_float(element))
    return greatest_finite(format_of(element)) + (format_of(element).specials == SPECIALS_IEEE);
  return UINT64_MAX >> (64 - bits_of(element) + is_signed(element));
}

Bits bits_lowest(kiln_type element) {
  if (is_float(element))
    return sign_bit(format_of(element)) | bits_highest(element);
  return is_signed(element) ? ~bits_highest(element) : 0;
}

static Bits saturate(double value, kiln_type to) {
  double limit = ldexp(1, bits_of(to) - is_signed(to));
  if (isnan(value))
    return 0;
  if (value >= limit)
    return bits_highest(to);
  if (value <= (is_signed(to) ? -limit : 0))
    return bits_lowest(to);
  return is_signed(to) ? (Bits)(int64_t)value : (Bits)value;
}

static Bits integer_to_float(kiln_type from, Bits bits, kiln_type to) {
  bool negative = is_signed(from) && (int64_t)bits < 0;
  uint64_t magnitude = negative ? 0 - bits : bits;
  /* Bits that a double would lose become one sticky bit, so that only the last step rounds. */
  if (to != KILN_F64 && magnitude >> 53 && magnitude & 0x7ff)
    magnitude = (magnitude & ~(uint64_t)0x7ff) | 0x800;
  return bits_from_double(to, negative ? -(double)magnitude : (double)magnitude);
}

Bits bits_cast(kiln_type from, Bits bits, kiln_type to) {
  if (from == to)
    return bits;
  if (!is_float(from))
    return to == KILN_BOOL ? bits != 0
           : is_float(to)  ? integer_to_float(from, bits, to)
                           : bits_wrap(to, bits);
  double value = bits_to_double(from, bits);
  return to == KILN_BOOL ? value != 0 : is_float(to) ? bits_from_double(to, value) : saturate(value, to);
}

kiln_status kiln_convert(kiln_type from_type, const void *from, size_t count, kiln_type to_type, void *to) {
  if (!kind_of(from_type) || !kind_of(to_type))
    return fail(KILN_ERROR_ARGUMENT, "kiln_convert needs two types that data can have");
  if (count && (!from || !to))
    return fail(KILN_ERROR_ARGUMENT, "kiln_convert was given a NULL array");
  for (size_t i = 0; i < count; i++) {
    Bits bits = bits_load(from_type, (const char *)from + i * kiln_type_size(from_type));
    bits_store(to_type, (char *)to + i * kiln_type_size(to_type), bits_cast(from_type, bits, to_type));
  }
  return KILN_OK;
}

Literal literal_from_bits(kiln_type element, Bits bits) {
  if (is_float(element))
    return (Literal){KILN_F64, bits_cast(element, bits, KILN_F64)};
  if (element == KILN_BOOL || (element == KILN_U64 && bits > INT64_MAX))
    return (Literal){element, bits};
  return (Literal){KILN_I64, bits};
}

Literal literal_from_number(kiln_number number) {
  switch (kind_of(number.type)) {
  case KIND_BOOL: return (Literal){KILN_BOOL, number.i != 0};
  case KIND_SIGNED: return (Literal){KILN_I64, number.u};
  case KIND_UNSIGNED: return literal_from_bits(KILN_U64, number.u);
  case KIND_FLOAT: return literal_from_double(number.f);
  default: return (Literal){KILN_NO_TYPE, 0};
  }
}

double literal_to_double(Literal literal) {
  return (Double){.bits = bits_cast(literal.element, literal.bits, KILN_F64)}.value;
}

Literal literal_from_double(double value) {
  return (Literal){KILN_F64, (Double){.value = value}.bits};
}

bool literal_fits(Literal literal, kiln_type element) {
  if (literal.element == KILN_U64)
    return element == KILN_U64;
  return bits_wrap(element, literal.bits) == literal.bits &&
         (is_signed(element) || literal.bits <= INT64_MAX);
}

bool literal_overflows(Literal literal, kiln_type element) {
  return is_float(element) && isfinite(literal_to_double(literal)) &&
         !isfinite(bits_to_double(element, bits_cast(literal.element, literal.bits, element)));
}

/* The shortest text that reads back exactly. The locale's decimal point, whatever it is, becomes a full
 * stop. */
static LiteralText finite_text(double value) {
  char local[sizeof(LiteralText) - 2];
  for (int digits = 15; digits <= 17; digits++) {
    snprintf(local, sizeof local, "%.*g", digits, value);
    if (strtod(local, NULL) == value)
      break;
  }
  LiteralText out;
  size_t whole = strspn(local, "-0123456789");
  const char *rest = local + whole + strcspn(local + whole, "0123456789e");
  snprintf(out.text, sizeof out.text, "%.*s%s%s", (int)whole, local, *rest == 'e' ? "" : ".",
           *rest ? rest : "0");
  return out;
}

LiteralText literal_text(Literal literal) {
  LiteralText out;
  double value = literal_to_double(literal);
  if (literal.element == KILN_BOOL)
    snprintf(out.text, sizeof out.text, "%s", literal.bits ? "true" : "false");
  else if (literal.element == KILN_I64)
    snprintf(out.text, sizeof out.text, "%" PRId64, (int64_t)literal.bits);
  else if (literal.element == KILN_U64)
    snprintf(out.text, sizeof out.text, "%" PRIu64, literal.bits);
  else if (isfinite(value))
    out = finite_text(value);
  else
    snprintf(out.text, sizeof out.text, "%s", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
  return out;
}
