/* Element types, tile types, and the bits of one element. */
#ifndef KILN_IR_TYPE_H
#define KILN_IR_TYPE_H

#include <kiln/core.h>

/* The kinds of element, as flags. `promote` relies on their order. */
enum {
  KIND_BOOL = 1,
  KIND_SIGNED = 2,
  KIND_UNSIGNED = 4,
  KIND_FLOAT = 8,
  KIND_INTEGER = KIND_SIGNED | KIND_UNSIGNED,
  KIND_BITS = KIND_BOOL | KIND_INTEGER,
  KIND_NUMBER = KIND_INTEGER | KIND_FLOAT,
  KIND_ANY = KIND_BOOL | KIND_NUMBER,
};

/* What a float format spends on values that are not finite. Each kind has the specials of those before it. */
typedef enum Specials {
  SPECIALS_NONE, /* Every bit pattern is a number. */
  SPECIALS_NAN,  /* Only a magnitude of all ones is NaN. There is no infinity, so overflow gives NaN. */
  SPECIALS_IEEE, /* An exponent of all ones is an infinity if the mantissa is 0, and otherwise NaN. */
} Specials;

/* The table of element types. Code asks it about a type, and infers nothing from the type's size or from its
 * place in kiln_type. A float is a sign bit, a biased exponent and a mantissa, with subnormals. The generic
 * types have a name only. */
/* clang-format off */
/*  code    name      kind           bits exponent mantissa specials */
#define KILN_ELEMENT_TYPES(X) \
  X(BOOL,   "bool",   KIND_BOOL,     1,   0,       0,       NONE) \
  X(I8,     "i8",     KIND_SIGNED,   8,   0,       0,       NONE) \
  X(I16,    "i16",    KIND_SIGNED,   16,  0,       0,       NONE) \
  X(I32,    "i32",    KIND_SIGNED,   32,  0,       0,       NONE) \
  X(I64,    "i64",    KIND_SIGNED,   64,  0,       0,       NONE) \
  X(U8,     "u8",     KIND_UNSIGNED, 8,   0,       0,       NONE) \
  X(U16,    "u16",    KIND_UNSIGNED, 16,  0,       0,       NONE) \
  X(U32,    "u32",    KIND_UNSIGNED, 32,  0,       0,       NONE) \
  X(U64,    "u64",    KIND_UNSIGNED, 64,  0,       0,       NONE) \
  X(F8E4M3, "f8e4m3", KIND_FLOAT,    8,   4,       3,       NAN) \
  X(F8E5M2, "f8e5m2", KIND_FLOAT,    8,   5,       2,       IEEE) \
  X(F16,    "f16",    KIND_FLOAT,    16,  5,       10,      IEEE) \
  X(BF16,   "bf16",   KIND_FLOAT,    16,  8,       7,       IEEE) \
  X(F32,    "f32",    KIND_FLOAT,    32,  8,       23,      IEEE) \
  X(F64,    "f64",    KIND_FLOAT,    64,  11,      52,      IEEE) \
  X(FLOAT,  "float",  0,             0,   0,       0,       NONE) \
  X(INT,    "int",    0,             0,   0,       0,       NONE) \
  X(WIDE,   "wide",   0,             0,   0,       0,       NONE)

/* One more than the greatest kiln_type. */
enum {
  ROW_OF_NO_TYPE,
#define X(code, ...) ROW_OF_##code,
  KILN_ELEMENT_TYPES(X)
#undef X
  ELEMENT_TYPE_COUNT
};
/* clang-format on */

typedef struct FloatFormat {
  int exponent_bits, mantissa_bits; /* The mantissa's implicit leading bit does not count. */
  Specials specials;
} FloatFormat;

typedef struct ElementInfo {
  const char *name;
  int kind, bits;
  int bytes; /* in memory */
  FloatFormat format;
} ElementInfo;

extern const ElementInfo element_table[ELEMENT_TYPE_COUNT];

/* Takes any number, since callers' types arrive unchecked. One that is no type has a row of zeros. */
static inline const ElementInfo *element_info(kiln_type element) {
  return &element_table[(unsigned)element < ELEMENT_TYPE_COUNT ? element : KILN_NO_TYPE];
}

/* 0 for anything but a type that data can have. */
static inline int kind_of(kiln_type element) {
  return element_info(element)->kind;
}

static inline int bits_of(kiln_type element) {
  return element_info(element)->bits;
}

static inline int bytes_of(kiln_type element) {
  return element_info(element)->bytes;
}

static inline bool is_float(kiln_type element) {
  return kind_of(element) == KIND_FLOAT;
}

static inline bool is_signed(kiln_type element) {
  return kind_of(element) == KIND_SIGNED;
}

static inline bool is_integer(kiln_type element) {
  return kind_of(element) & KIND_INTEGER;
}

/* A float of fewer bits than f32, however few. It is a storage format, whose arithmetic is done in f32. */
static inline bool is_narrow_float(kiln_type element) {
  return is_float(element) && bits_of(element) < 32;
}

static inline bool is_fp8(kiln_type element) {
  return is_float(element) && bits_of(element) == 8;
}

static inline bool is_16_bit_float(kiln_type element) {
  return is_float(element) && bits_of(element) == 16;
}

/* The type in which arithmetic on `element` is done. */
static inline kiln_type compute_type(kiln_type element) {
  return is_narrow_float(element) ? KILN_F32 : element;
}

/* Whether the type is the leading bits of an f32, so that a shift widens it. */
static inline bool is_f32_prefix(kiln_type element) {
  FloatFormat format = element_info(element)->format;
  return format.exponent_bits == 8 && format.specials == SPECIALS_IEEE;
}

/* Whether the float type `wide` has every value of `element`, so that a cast to it never rounds. */
bool float_represents(kiln_type wide, kiln_type element);

/* The integer type of `kind` (KIND_SIGNED or KIND_UNSIGNED) with that many bytes. */
kiln_type integer_type(int kind, int bytes);

/* The type in which elements are summed. */
static inline kiln_type accumulator_type(kiln_type element) {
  if (is_float(element))
    return compute_type(element);
  return kind_of(element) == KIND_UNSIGNED ? KILN_U64 : KILN_I64;
}

/* The type in which two elements meet; KILN_NO_TYPE for u64 with a signed type. */
kiln_type promote(kiln_type a, kiln_type b);

typedef struct DotTypes {
  kiln_type operand; /* Both operands are cast to it. KILN_NO_TYPE if they have no common type. */
  kiln_type accumulator;
} DotTypes;

/* The types of a `dot` of these elements. Bools and 8-bit integers multiply exactly, into i32; i8 with u8
 * does so as i16. 8-bit floats multiply as f16, which has all their values. Wider integers multiply as f32. */
DotTypes dot_types(kiln_type a, kiln_type b);

/* The type of a value: a tile, or a scalar at rank 0. Sizes past the rank are 0. */
typedef struct Type {
  kiln_type element;
  int rank;
  int shape[KILN_MAX_RANK];
} Type;

static inline Type scalar_type(kiln_type element) {
  return (Type){.element = element};
}

static inline Type with_element(Type type, kiln_type element) {
  type.element = element;
  return type;
}

Type with_size(Type type, int axis, int size);
Type without_axis(Type type, int axis);
int64_t element_count(Type type);
bool same_shape(Type a, Type b);
bool same_type(Type a, Type b);

/* Whether the shapes differ only in axes of size 1. */
bool same_but_unit_axes(Type a, Type b);

/* "f32[64, 32]". The text lasts until the end of the full expression that makes it. */
typedef struct TypeName {
  char text[112];
} TypeName;
TypeName type_name(Type type);

/* One element: a signed integer extended to 64 bits, or any other type's bits with zeros above them. */
typedef uint64_t Bits;

/* Reduces any 64 bits to the form above. */
Bits bits_wrap(kiln_type element, uint64_t raw);

/* Read and write one element in memory, at any alignment. Any byte but 0 is a true bool. */
Bits bits_load(kiln_type element, const void *address);
void bits_store(kiln_type element, void *address, Bits bits);

/* The same as bits_to_double and bits_from_double, for any format that is narrower than a double. */
double float_decode(FloatFormat format, Bits bits);
Bits float_encode(FloatFormat format, double value);

/* For float types. The first is exact, and the second rounds once, to nearest even. */
double bits_to_double(kiln_type element, Bits bits);
Bits bits_from_double(kiln_type element, double value);

/* A type's greatest and least values, which are the infinities if it has them. */
Bits bits_highest(kiln_type element);
Bits bits_lowest(kiln_type element);

/* The language's cast. */
Bits bits_cast(kiln_type from, Bits bits, kiln_type to);

/* A number in the 64-bit type of its kind: bool, i64, f64, or u64 only for what i64 cannot hold. */
typedef struct Literal {
  kiln_type element;
  Bits bits;
} Literal;

Literal literal_from_bits(kiln_type element, Bits bits);

/* The element is KILN_NO_TYPE if the number's type is not one that data can have. */
Literal literal_from_number(kiln_number number);

/* The literal's value, rounded if it is an integer past 2^53. */
double literal_to_double(Literal literal);
Literal literal_from_double(double value);

/* Whether an integer literal is in the range of an integer type. */
bool literal_fits(Literal literal, kiln_type element);

/* Whether `element` is a float type in which a finite literal overflows. */
bool literal_overflows(Literal literal, kiln_type element);

/* Source text that reads back as the same literal, whatever the locale; NaN loses its payload. */
typedef struct LiteralText {
  char text[40];
} LiteralText;
LiteralText literal_text(Literal literal);

#endif
