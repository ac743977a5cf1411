#include "tensor/ops/typing.h"

extern const char elementwise_text[];

/* A scalar beside f16 or bf16 keeps the precision of the f32 that the op computes in. */
static kiln_tensor *operand_as(OpCall *op, kiln_tensor *x, kiln_type type) {
  return op_cast(op, x, is_scalar(x) && is_narrow_float(type) ? KILN_F32 : type);
}

kiln_tensor *op_elementwise(OpCall *op, Elementwise *rule, Tensors operands) {
  kiln_type type = KILN_BOOL;
  if (rule->typing != TYPING_LOGICAL && op_common_type(op, operands, &type))
    op_kind(op, &(kiln_tensor){.type = type}, rule->kinds, operands.count > 1 ? "the operands" : "x");
  if (rule->typing == TYPING_REAL && !is_float(type))
    type = op->float_type;
  bool is_test = rule->typing == TYPING_TEST || rule->typing == TYPING_LOGICAL;
  kiln_tensor *converted[4];
  for (size_t i = 0; i < operands.count; i++)
    converted[i] = (is_test ? op_cast : operand_as)(op, operands.items[i], type);
  return op_pointwise(op, &rule->function, is_test ? op->bool_type : type,
                      (Tensors){converted, operands.count});
}

kiln_tensor *elementwise_call(Elementwise *rule, Tensors operands) {
  OpCall op;
  const char *name = rule->function.name + sizeof "pointwise_" - 1;
  return op_end(&op, op_begin(&op, name, operands, NO_TENSORS) ? op_elementwise(&op, rule, operands) : NULL);
}

#define UNARY(op, typing, kinds) DEFINE_UNARY(elementwise_text, op, typing, KIND_##kinds)
#define BINARY(op, typing, kinds) DEFINE_BINARY(elementwise_text, op, a, b, typing, KIND_##kinds)

UNARY(negative, SAME, NUMBER)
UNARY(abs, SAME, NUMBER)
UNARY(square, SAME, NUMBER)
UNARY(sign, SAME, NUMBER)
UNARY(reciprocal, REAL, ANY)
UNARY(sqrt, REAL, ANY)
UNARY(rsqrt, REAL, ANY)
UNARY(exp, REAL, ANY)
UNARY(exp2, REAL, ANY)
UNARY(expm1, REAL, ANY)
UNARY(log, REAL, ANY)
UNARY(log2, REAL, ANY)
UNARY(log10, REAL, ANY)
UNARY(log1p, REAL, ANY)
UNARY(sin, REAL, ANY)
UNARY(cos, REAL, ANY)
UNARY(tan, REAL, ANY)
UNARY(asin, REAL, ANY)
UNARY(acos, REAL, ANY)
UNARY(atan, REAL, ANY)
UNARY(sinh, REAL, ANY)
UNARY(cosh, REAL, ANY)
UNARY(tanh, REAL, ANY)
UNARY(asinh, REAL, ANY)
UNARY(acosh, REAL, ANY)
UNARY(atanh, REAL, ANY)
UNARY(erf, REAL, ANY)
UNARY(floor, SAME, NUMBER)
UNARY(ceil, SAME, NUMBER)
UNARY(trunc, SAME, NUMBER)
UNARY(round, SAME, NUMBER)
UNARY(isnan, TEST, ANY)
UNARY(isinf, TEST, ANY)
UNARY(isfinite, TEST, ANY)
UNARY(signbit, TEST, ANY)
UNARY(logical_not, LOGICAL, ANY)
UNARY(bitwise_invert, SAME, BITS)
UNARY(bitwise_count, SAME, INTEGER)
UNARY(count_leading_zeros, SAME, INTEGER)

BINARY(add, SAME, ANY)
BINARY(subtract, SAME, NUMBER)
BINARY(multiply, SAME, ANY)
BINARY(minimum, SAME, ANY)
BINARY(maximum, SAME, ANY)
BINARY(divide, REAL, ANY)
BINARY(floor_divide, SAME, NUMBER)
BINARY(remainder, SAME, NUMBER)
BINARY(fmod, SAME, NUMBER)
BINARY(pow, SAME, NUMBER)
BINARY(atan2, REAL, ANY)
BINARY(hypot, REAL, ANY)
BINARY(logaddexp, REAL, ANY)
BINARY(copysign, REAL, ANY)
BINARY(equal, TEST, ANY)
BINARY(not_equal, TEST, ANY)
BINARY(less, TEST, ANY)
BINARY(less_equal, TEST, ANY)
BINARY(greater, TEST, ANY)
BINARY(greater_equal, TEST, ANY)
BINARY(logical_and, LOGICAL, ANY)
BINARY(logical_or, LOGICAL, ANY)
BINARY(logical_xor, LOGICAL, ANY)
BINARY(bitwise_and, SAME, BITS)
BINARY(bitwise_or, SAME, BITS)
BINARY(bitwise_xor, SAME, BITS)
BINARY(bitwise_left_shift, SAME, INTEGER)
BINARY(bitwise_right_shift, SAME, INTEGER)

kiln_tensor *kiln_fma(kiln_tensor *a, kiln_tensor *b, kiln_tensor *c) {
  static Elementwise rule = ELEMENTWISE(elementwise_text, fma, SAME, KIND_NUMBER);
  return elementwise_call(&rule, TENSORS(a, b, c));
}

/* The step is that of the result's own type, rather than of the f32 that a narrow float computes in. */
kiln_tensor *kiln_nextafter(kiln_tensor *a, kiln_tensor *b) {
  static Elementwise usual = ELEMENTWISE(elementwise_text, nextafter, REAL, KIND_ANY);
  static Elementwise in_f16 = ELEMENTWISE(elementwise_text, nextafter_f16, REAL, KIND_ANY);
  static Elementwise in_bf16 = ELEMENTWISE(elementwise_text, nextafter_bf16, REAL, KIND_ANY);
  static Elementwise in_f8e4m3 = ELEMENTWISE(elementwise_text, nextafter_f8e4m3, REAL, KIND_ANY);
  static Elementwise in_f8e5m2 = ELEMENTWISE(elementwise_text, nextafter_f8e5m2, REAL, KIND_ANY);
  static Elementwise *const narrow[ELEMENT_TYPE_COUNT] = {
      [KILN_F8E4M3] = &in_f8e4m3, [KILN_F8E5M2] = &in_f8e5m2, [KILN_F16] = &in_f16, [KILN_BF16] = &in_bf16};
  OpCall op;
  kiln_type type = KILN_NO_TYPE;
  if (!op_begin(&op, "nextafter", TENSORS(a, b), NO_TENSORS) || !op_common_type(&op, TENSORS(a, b), &type))
    return op_end(&op, NULL);
  type = is_float(type) ? type : op.float_type;
  return op_end(&op, op_elementwise(&op, narrow[type] ? narrow[type] : &usual, TENSORS(a, b)));
}

/* A bound past a float type's range is harmless unless elements are clipped to it, which its sign tells. */
static void check_bound(OpCall *op, const kiln_tensor *bound, kiln_type type, int sign) {
  if (bound && is_scalar(bound) && sign * literal_to_double(bound->scalar) > 0)
    op_fits(op, bound, type);
}

kiln_tensor *kiln_clip(kiln_tensor *x, kiln_tensor *low, kiln_tensor *high) {
  static Elementwise rule = ELEMENTWISE(elementwise_text, clip, SAME, KIND_ANY);
  OpCall op;
  kiln_type type = KILN_NO_TYPE;
  if (!op_begin(&op, "clip", TENSORS(x), TENSORS(low, high)) ||
      !op_common_type(&op, TENSORS(x, low, high), &type))
    return op_end(&op, NULL);
  check_bound(&op, low, type, 1);
  check_bound(&op, high, type, -1);
  if (low && high)
    return op_end(&op, op_elementwise(&op, &rule, TENSORS(x, low, high)));
  return op_end(&op, low ? kiln_maximum(x, low) : high ? kiln_minimum(x, high) : x);
}

kiln_tensor *kiln_astype(kiln_tensor *x, kiln_type type) {
  OpCall op;
  if (!op_begin(&op, "astype", TENSORS(x), NO_TENSORS) || !op_type(&op, &type))
    return op_end(&op, NULL);
  return op_end(&op, x->type == type && x->backend ? x : op_pointwise(&op, NULL, type, TENSORS(x)));
}

static kiln_tensor *choose(OpCall *op, kiln_tensor *mask, kiln_tensor *a, kiln_tensor *b, kiln_type type) {
  static OpKernel function = {.text = elementwise_text, .name = "pointwise_where"};
  return op_pointwise(op, &function, type,
                      TENSORS(op_mask(op, mask), op_cast(op, a, type), op_cast(op, b, type)));
}

kiln_tensor *kiln_where(kiln_tensor *condition, kiln_tensor *a, kiln_tensor *b) {
  OpCall op;
  kiln_type type = KILN_NO_TYPE;
  if (!op_begin(&op, "where", TENSORS(condition, a, b), NO_TENSORS) ||
      !op_common_type(&op, TENSORS(a, b), &type))
    return op_end(&op, NULL);
  return op_end(&op, choose(&op, condition, a, b, type));
}

kiln_tensor *kiln_masked_fill(kiln_tensor *x, kiln_tensor *mask, kiln_tensor *value) {
  OpCall op;
  Strided shape;
  if (!op_begin(&op, "masked_fill", TENSORS(x, mask, value), NO_TENSORS) ||
      !op_common_shape(&op, TENSORS(x, mask, value), &shape))
    return op_end(&op, NULL);
  if (!layout_same_shape(&shape, &x->layout))
    return op_end(&op, op_fail(&op, "the mask and the value must broadcast to x's shape"));
  return op_end(&op, choose(&op, mask, op_stored_value(&op, value, x->type), x, x->type));
}
