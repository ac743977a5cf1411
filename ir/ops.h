/* The op table: one row for each operator and built-in function of the language, and for each op of the typed
 * IR. The parser, builder, elaborator, verifier and printers take their facts from here. */
#ifndef KILN_IR_OPS_H
#define KILN_IR_OPS_H

#include "ir/type.h"

/* How an op's types follow from its operands. */
typedef enum OpClass {
  /* Elementwise: each operand has the result's shape, or is a scalar. */
  CLASS_ARITHMETIC, /* operands and result have one type */
  CLASS_PREDICATE,  /* operands have one type, and the result is bool */
  CLASS_INDEX,      /* as arithmetic, always in i64 */
  CLASS_CONVERSION, /* a rule of the op's own */
  /* The rest. */
  CLASS_LEAF,   /* no operands in the IR */
  CLASS_VIEW,   /* moves elements without computing */
  CLASS_AXIS,   /* combines elements: along an axis, or as a matmul */
  CLASS_ACCESS, /* loads and stores */
  CLASS_ATOMIC,
  CLASS_CONTROL,
  CLASS_SUGAR, /* only in source: the elaborator writes it with other ops */
} OpClass;

enum {
  COMMUTES = 1,     /* the operands may swap */
  ASSOCIATES = 2,   /* a reduction may regroup it */
  PRELUDE = 4,      /* for float types, ir/prelude has its code */
  EFFECT = 8,       /* kept even if nothing uses its value */
  INTERNAL = 16,    /* source cannot call it by this name */
  TAKES_FLOAT = 32, /* integer operands convert to f32 */
  FOR_PRELUDE = 64, /* Though it is internal, the prelude can call it. */
  ON_BITS = 128,    /* It works on a float's bits, so a narrow float is not widened for it. */
};

enum { VARIADIC = 255 };

/* Binding strength of an operator, as in Python. Functions have none. */
enum { BIND_NONE, BIND_COMPARE, BIND_OR, BIND_XOR, BIND_AND, BIND_SHIFT, BIND_SUM, BIND_PRODUCT, BIND_UNARY };

/* clang-format off */
/* The operators come first, since the lexer reads rows until it meets one with no binding. */
/*  code         spelling      binding       class       arguments    kinds         flags */
#define KILN_OPS(X) \
  X(ADD,         "+",           BIND_SUM,     ARITHMETIC, 2, 2,        KIND_NUMBER,  COMMUTES | ASSOCIATES) \
  X(SUB,         "-",           BIND_SUM,     ARITHMETIC, 2, 2,        KIND_NUMBER,  0) \
  X(MUL,         "*",           BIND_PRODUCT, ARITHMETIC, 2, 2,        KIND_NUMBER,  COMMUTES | ASSOCIATES) \
  X(DIV,         "/",           BIND_PRODUCT, ARITHMETIC, 2, 2,        KIND_FLOAT,   0) \
  X(FLOOR_DIV,   "//",          BIND_PRODUCT, ARITHMETIC, 2, 2,        KIND_NUMBER,  PRELUDE) \
  X(MOD,         "%",           BIND_PRODUCT, ARITHMETIC, 2, 2,        KIND_NUMBER,  PRELUDE) \
  X(SHL,         "<<",          BIND_SHIFT,   ARITHMETIC, 2, 2,        KIND_INTEGER, 0) \
  X(SHR,         ">>",          BIND_SHIFT,   ARITHMETIC, 2, 2,        KIND_INTEGER, 0) \
  X(AND,         "&",           BIND_AND,     ARITHMETIC, 2, 2,        KIND_BITS,    COMMUTES | ASSOCIATES) \
  X(OR,          "|",           BIND_OR,      ARITHMETIC, 2, 2,        KIND_BITS,    COMMUTES | ASSOCIATES) \
  X(XOR,         "^",           BIND_XOR,     ARITHMETIC, 2, 2,        KIND_BITS,    COMMUTES | ASSOCIATES) \
  X(NEG,         "-",           BIND_UNARY,   ARITHMETIC, 1, 1,        KIND_NUMBER,  0) \
  X(NOT,         "~",           BIND_UNARY,   ARITHMETIC, 1, 1,        KIND_BITS,    0) \
  X(LT,          "<",           BIND_COMPARE, PREDICATE,  2, 2,        KIND_ANY,     0) \
  X(LE,          "<=",          BIND_COMPARE, PREDICATE,  2, 2,        KIND_ANY,     0) \
  X(GT,          ">",           BIND_COMPARE, PREDICATE,  2, 2,        KIND_ANY,     0) \
  X(GE,          ">=",          BIND_COMPARE, PREDICATE,  2, 2,        KIND_ANY,     0) \
  X(EQ,          "==",          BIND_COMPARE, PREDICATE,  2, 2,        KIND_ANY,     COMMUTES) \
  X(NE,          "!=",          BIND_COMPARE, PREDICATE,  2, 2,        KIND_ANY,     COMMUTES) \
  X(ISNAN,       "isnan",       BIND_NONE,    PREDICATE,  1, 1,        KIND_FLOAT,   TAKES_FLOAT) \
  X(ISINF,       "isinf",       BIND_NONE,    PREDICATE,  1, 1,        KIND_FLOAT,   TAKES_FLOAT) \
  X(SIGNBIT,     "signbit",     BIND_NONE,    PREDICATE,  1, 1,        KIND_FLOAT,   TAKES_FLOAT | ON_BITS) \
  X(MINIMUM,     "minimum",     BIND_NONE,    ARITHMETIC, 2, 2,        KIND_NUMBER,  COMMUTES | ASSOCIATES) \
  X(MAXIMUM,     "maximum",     BIND_NONE,    ARITHMETIC, 2, 2,        KIND_NUMBER,  COMMUTES | ASSOCIATES) \
  X(ABS,         "abs",         BIND_NONE,    ARITHMETIC, 1, 1,        KIND_NUMBER,  0) \
  X(COPYSIGN,    "copysign",    BIND_NONE,    ARITHMETIC, 2, 2,        KIND_FLOAT,   TAKES_FLOAT | ON_BITS) \
  X(NEXTAFTER,   "nextafter",   BIND_NONE,    ARITHMETIC, 2, 2,        KIND_FLOAT,   TAKES_FLOAT | ON_BITS) \
  X(FMA,         "fma",         BIND_NONE,    ARITHMETIC, 3, 3,        KIND_NUMBER,  0) \
  X(MODEST_DIV,  "modest_div",  BIND_NONE,    ARITHMETIC, 2, 2,        KIND_FLOAT,   INTERNAL | FOR_PRELUDE) \
  X(SQRT,        "sqrt",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT) \
  X(RSQRT,       "rsqrt",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(HYPOT,       "hypot",       BIND_NONE,    ARITHMETIC, 2, 2,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(EXP,         "exp",         BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(EXP2,        "exp2",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(EXPM1,       "expm1",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(LOG,         "log",         BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(LOG2,        "log2",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(LOG10,       "log10",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(LOG1P,       "log1p",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(LOGADDEXP,   "logaddexp",   BIND_NONE,    ARITHMETIC, 2, 2,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(POW,         "pow",         BIND_NONE,    ARITHMETIC, 2, 2,        KIND_NUMBER,  PRELUDE) \
  X(SIN,         "sin",         BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(COS,         "cos",         BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(TAN,         "tan",         BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(ASIN,        "asin",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(ACOS,        "acos",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(ATAN,        "atan",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(ATAN2,       "atan2",       BIND_NONE,    ARITHMETIC, 2, 2,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(SINH,        "sinh",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(COSH,        "cosh",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(TANH,        "tanh",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(ASINH,       "asinh",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(ACOSH,       "acosh",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(ATANH,       "atanh",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(ERF,         "erf",         BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(SIGMOID,     "sigmoid",     BIND_NONE,    ARITHMETIC, 1, 1,        KIND_FLOAT,   TAKES_FLOAT | PRELUDE) \
  X(FLOOR,       "floor",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_NUMBER,  0) \
  X(CEIL,        "ceil",        BIND_NONE,    ARITHMETIC, 1, 1,        KIND_NUMBER,  0) \
  X(ROUND,       "round",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_NUMBER,  0) \
  X(TRUNC,       "trunc",       BIND_NONE,    ARITHMETIC, 1, 1,        KIND_NUMBER,  0) \
  X(TRUNC_DIV,   "trunc_div",   BIND_NONE,    ARITHMETIC, 2, 2,        KIND_NUMBER,  PRELUDE) \
  X(REM,         "rem",         BIND_NONE,    ARITHMETIC, 2, 2,        KIND_NUMBER,  PRELUDE) \
  X(MULHI,       "mulhi",       BIND_NONE,    ARITHMETIC, 2, 2,        KIND_INTEGER, COMMUTES) \
  X(POPCOUNT,    "popcount",    BIND_NONE,    ARITHMETIC, 1, 1,        KIND_INTEGER, 0) \
  X(CLZ,         "clz",         BIND_NONE,    ARITHMETIC, 1, 1,        KIND_INTEGER, 0) \
  X(CDIV,        "cdiv",        BIND_NONE,    INDEX,      2, 2,        KIND_SIGNED,  0) \
  X(POW2,        "pow2",        BIND_NONE,    INDEX,      1, 1,        KIND_SIGNED,  0) \
  X(WHERE,       "where",       BIND_NONE,    CONVERSION, 3, 3,        KIND_ANY,     0) \
  X(RANDOM_BITS, "random_bits", BIND_NONE,    CONVERSION, 2, 2,        KIND_INTEGER, 0) \
  X(CAST,        "cast",        BIND_NONE,    CONVERSION, 2, 2,        KIND_ANY,     INTERNAL) \
  X(BITCAST,     "bitcast",     BIND_NONE,    CONVERSION, 2, 2,        KIND_NUMBER,  0) \
  X(CONSTANT,    "constant",    BIND_NONE,    LEAF,       0, 0,        KIND_ANY,     INTERNAL) \
  X(DIMENSION,   "dimension",   BIND_NONE,    LEAF,       0, 0,        KIND_SIGNED,  INTERNAL) \
  X(SCALAR,      "scalar",      BIND_NONE,    LEAF,       0, 0,        KIND_ANY,     INTERNAL) \
  X(PID,         "pid",         BIND_NONE,    LEAF,       1, 1,        KIND_SIGNED,  0) \
  X(PROGRAMS,    "programs",    BIND_NONE,    LEAF,       1, 1,        KIND_SIGNED,  0) \
  X(ARANGE,      "arange",      BIND_NONE,    LEAF,       1, 1,        KIND_SIGNED,  0) \
  X(BROADCAST,   "full",        BIND_NONE,    VIEW,       2, 2,        KIND_ANY,     0) \
  X(RESHAPE,     "reshape",     BIND_NONE,    VIEW,       1, 9,        KIND_ANY,     0) \
  X(PERMUTE,     "permute",     BIND_NONE,    VIEW,       1, 9,        KIND_ANY,     0) \
  X(SLICE,       "slice",       BIND_NONE,    VIEW,       1, 1,        KIND_ANY,     INTERNAL) \
  X(CONCAT,      "concat",      BIND_NONE,    VIEW,       3, 3,        KIND_ANY,     0) \
  X(TAKE,        "take",        BIND_NONE,    VIEW,       3, 3,        KIND_ANY,     0) \
  X(REDUCE,      "reduce",      BIND_NONE,    AXIS,       3, VARIADIC, KIND_ANY,     0) \
  X(SCAN,        "scan",        BIND_NONE,    AXIS,       3, VARIADIC, KIND_ANY,     0) \
  X(SORT,        "sort",        BIND_NONE,    AXIS,       2, 2,        KIND_ANY,     0) \
  X(ARGSORT,     "argsort",     BIND_NONE,    AXIS,       2, 2,        KIND_ANY,     0) \
  X(DOT,         "dot",         BIND_NONE,    AXIS,       2, 3,        KIND_NUMBER,  0) \
  X(LOAD,        "load",        BIND_NONE,    ACCESS,     0, 0,        KIND_ANY,     INTERNAL) \
  X(STORE,       "store",       BIND_NONE,    ACCESS,     1, 1,        KIND_ANY,     INTERNAL | EFFECT) \
  X(ATOMIC_ADD,  "atomic_add",  BIND_NONE,    ATOMIC,     1, 1,        KIND_NUMBER,  EFFECT) \
  X(ATOMIC_MIN,  "atomic_min",  BIND_NONE,    ATOMIC,     1, 1,        KIND_NUMBER,  EFFECT) \
  X(ATOMIC_MAX,  "atomic_max",  BIND_NONE,    ATOMIC,     1, 1,        KIND_NUMBER,  EFFECT) \
  X(ATOMIC_XCHG, "atomic_xchg", BIND_NONE,    ATOMIC,     1, 1,        KIND_NUMBER,  EFFECT) \
  X(ATOMIC_AND,  "atomic_and",  BIND_NONE,    ATOMIC,     1, 1,        KIND_INTEGER, EFFECT) \
  X(ATOMIC_OR,   "atomic_or",   BIND_NONE,    ATOMIC,     1, 1,        KIND_INTEGER, EFFECT) \
  X(ATOMIC_XOR,  "atomic_xor",  BIND_NONE,    ATOMIC,     1, 1,        KIND_INTEGER, EFFECT) \
  X(ATOMIC_CAS,  "atomic_cas",  BIND_NONE,    ATOMIC,     2, 2,        KIND_NUMBER,  EFFECT) \
  X(FOR,         "for",         BIND_NONE,    CONTROL,    0, 0,        0,            INTERNAL) \
  X(WHILE,       "while",       BIND_NONE,    CONTROL,    0, 0,        0,            INTERNAL) \
  X(IF,          "if",          BIND_NONE,    CONTROL,    0, 0,        0,            INTERNAL) \
  X(PARAMETER,   "parameter",   BIND_NONE,    CONTROL,    0, 0,        KIND_ANY,     INTERNAL) \
  X(RESULT,      "result",      BIND_NONE,    CONTROL,    0, 0,        KIND_ANY,     INTERNAL) \
  X(REQUIRE,     "require",     BIND_NONE,    CONTROL,    1, 1,        0,            INTERNAL | EFFECT) \
  X(PRINT,       "print",       BIND_NONE,    CONTROL,    1, 1,        0,            INTERNAL | EFFECT) \
  X(ASSERT,      "assert",      BIND_NONE,    CONTROL,    1, 1,        0,            INTERNAL | EFFECT) \
  X(CLAMP,       "clamp",       BIND_NONE,    SUGAR,      3, 3,        KIND_NUMBER,  0) \
  X(TRANSPOSE,   "transpose",   BIND_NONE,    SUGAR,      1, 1,        KIND_ANY,     0) \
  X(SUM,         "sum",         BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0) \
  X(PROD,        "prod",        BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0) \
  X(MIN,         "min",         BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0) \
  X(MAX,         "max",         BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0) \
  X(ARGMIN,      "argmin",      BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0) \
  X(ARGMAX,      "argmax",      BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0) \
  X(ANY,         "any",         BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0) \
  X(ALL,         "all",         BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0) \
  X(CUMSUM,      "cumsum",      BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0) \
  X(CUMPROD,     "cumprod",     BIND_NONE,    SUGAR,      2, 2,        KIND_ANY,     0)

typedef enum Opcode {
#define X(code, ...) OP_##code,
  KILN_OPS(X)
#undef X
  OP_COUNT
} Opcode;
/* clang-format on */

typedef struct OpInfo {
  const char *code;     /* "FLOOR_DIV" */
  const char *spelling; /* "//" */
  int binding;
  OpClass class;
  int min_arguments, max_arguments; /* in source; for a memory op, those after the subscripted tensor */
  int kinds;                        /* the element kinds that its operands may have in the IR */
  int flags;
} OpInfo;

extern const OpInfo op_table[OP_COUNT];

static inline bool is_elementwise(Opcode code) {
  return op_table[code].class <= CLASS_CONVERSION;
}

static inline bool is_atomic(Opcode code) {
  return op_table[code].class == CLASS_ATOMIC;
}

/* Whether source calls it by name, but only as a statement. */
static inline bool is_statement(Opcode code) {
  return code == OP_PRINT || code == OP_ASSERT;
}

static inline bool is_access(Opcode code) {
  return op_table[code].class == CLASS_ACCESS || is_atomic(code);
}

/* One element of an elementwise op, with the C library's math. `operand` is the type of the last operand.
 * This is the definition of the op: folding, launch headers and the interpreter all use it. */
Bits op_evaluate(Opcode code, kiln_type result, kiln_type operand, const Bits *args);

#endif
