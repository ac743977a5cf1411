/* Elementwise ops as LLVM instructions. Where LLVM leaves a case undefined, the language's result is
 * selected. */
#include "lower/emitter.h"

#include <math.h>

static LLVMTypeRef like(const Emitter *em, kiln_type element, Val model) {
  return lanes_type(element_type(em, element), lanes_of(model));
}

static Val float_like(Emitter *em, kiln_type element, Val model, double value) {
  return splat(em, const_element(em, element, bits_from_double(element, value)), lanes_of(model));
}

static Val compare_floats(Emitter *em, LLVMRealPredicate predicate, Val a, Val b) {
  return LLVMBuildFCmp(em->builder, predicate, a, b, "");
}

static Val cast(Emitter *em, Val x, kiln_type from, kiln_type to) {
  return from == to ? x : emit_elementwise(em, OP_CAST, to, from, 1, &x);
}

/* LLVM's own type for a narrow float, if the target's instructions convert it exactly. Otherwise NULL, and
 * the prelude converts its bits, with functions named as f32_from_f16 and f16_from_f32 are. */
static LLVMTypeRef native_type(const Emitter *em, kiln_type narrow, Val model) {
  if (narrow == KILN_F16 && em->converts_f16)
    return lanes_type(LLVMHalfTypeInContext(em->context), lanes_of(model));
  if (narrow == KILN_BF16 && em->converts_bf16)
    return lanes_type(LLVMBFloatTypeInContext(em->context), lanes_of(model));
  return NULL;
}

static Val widen_to_f32(Emitter *em, Val x, kiln_type from) {
  LLVMTypeRef single = like(em, KILN_F32, x), native = native_type(em, from, x);
  if (is_f32_prefix(from)) {
    Val bits = LLVMBuildZExt(em->builder, x, like(em, KILN_U32, x), "");
    return reinterpret(em, binary_by(em, LLVMShl, bits, 32 - bits_of(from)), single);
  }
  if (native)
    return LLVMBuildFPExt(em->builder, reinterpret(em, x, native), single, "");
  return emit_prelude(em, arena_format(em->arena, "f32_from_%s", kiln_type_name(from)),
                      integer_type(KIND_UNSIGNED, bytes_of(from)), 1, &x);
}

/* Every step before the last rounds to odd, so the value is rounded to nearest only once. */
static Val round_to_narrow(Emitter *em, Val x, kiln_type from, kiln_type to) {
  if (float_represents(KILN_F32, from)) {
    x = cast(em, x, from, KILN_F32);
  } else {
    x = float_represents(KILN_F64, from) ? cast(em, x, from, KILN_F64)
                                         : emit_prelude(em, "odd_f64_from_integer", from, 1, &x);
    x = emit_prelude(em, "odd_f32_from_f64", KILN_F64, 1, &x);
  }
  LLVMTypeRef native = native_type(em, to, x);
  if (native)
    return reinterpret(em, LLVMBuildFPTrunc(em->builder, x, native, ""), like(em, to, x));
  return emit_prelude(em, arena_format(em->arena, "%s_from_f32", kiln_type_name(to)), KILN_F32, 1, &x);
}

/* A saturating cast. llvm.fptosi.sat means the same, but the x86 back end scalarises it. */
static Val saturate(Emitter *em, Val x, kiln_type from, kiln_type to) {
  double limit = ldexp(1, bits_of(to) - is_signed(to));
  Val result = LLVMBuildCast(em->builder, is_signed(to) ? LLVMFPToSI : LLVMFPToUI, x, like(em, to, x), "");
  result = choose(em, compare_floats(em, LLVMRealOGE, x, float_like(em, from, x, limit)),
                  const_element(em, to, bits_highest(to)), result);
  result = choose(em, compare_floats(em, LLVMRealOLE, x, float_like(em, from, x, is_signed(to) ? -limit : 0)),
                  const_element(em, to, bits_lowest(to)), result);
  return choose(em, compare_floats(em, LLVMRealUNO, x, x), const_element(em, to, 0), result);
}

static Val emit_cast(Emitter *em, Val x, kiln_type from, kiln_type to) {
  LLVMTypeRef type = like(em, to, x);
  if (is_narrow_float(from))
    return cast(em, widen_to_f32(em, x, from), KILN_F32, to);
  if (is_narrow_float(to))
    return round_to_narrow(em, x, from, to);
  if (to == KILN_BOOL)
    return is_float(from) ? compare_floats(em, LLVMRealUNE, x, float_like(em, from, x, 0))
                          : compare(em, LLVMIntNE, x, const_like(x, 0));
  if (is_float(from))
    return is_float(to) ? LLVMBuildFPCast(em->builder, x, type, "") : saturate(em, x, from, to);
  if (is_float(to))
    return LLVMBuildCast(em->builder, is_signed(from) ? LLVMSIToFP : LLVMUIToFP, x, type, "");
  return LLVMBuildIntCast2(em->builder, x, type, is_signed(from), "");
}

/* The prelude names an op's function by its code and type: exp_f32, floor_div_integer. */
static Val from_prelude(Emitter *em, Opcode code, kiln_type operand, int count, const Val *args) {
  char *name = arena_format(em->arena, "%s_%s", op_table[code].code,
                            is_float(operand) ? kiln_type_name(operand) : "integer");
  for (char *letter = name; *letter; letter++)
    *letter = (char)(*letter >= 'A' && *letter <= 'Z' ? *letter - 'A' + 'a' : *letter);
  return emit_prelude(em, name, operand, count, args);
}

/* No target divides vectors of integers, so those of up to 32 bits are divided in f64. That is exact, since
 * an inexact quotient is never close enough to an integer to round to it. A constant divisor is left to LLVM,
 * which turns the division into a multiplication. */
static Val quotient_of(Emitter *em, bool with_sign, Val a, Val b) {
  LLVMTypeRef type = LLVMTypeOf(a), real = like(em, KILN_F64, a);
  if (lanes_of(a) == 1 || LLVMIsConstant(b) || LLVMGetIntTypeWidth(LLVMGetElementType(type)) > 32)
    return binary(em, with_sign ? LLVMSDiv : LLVMUDiv, a, b);
  LLVMOpcode to_real = with_sign ? LLVMSIToFP : LLVMUIToFP;
  a = LLVMBuildCast(em->builder, to_real, a, real, "");
  return LLVMBuildCast(em->builder, with_sign ? LLVMFPToSI : LLVMFPToUI,
                       binary(em, LLVMFDiv, a, LLVMBuildCast(em->builder, to_real, b, real, "")), type, "");
}

/* A zero divisor, and INT_MIN / -1, would trap; both divide by 1 instead. */
static Val divide(Emitter *em, Opcode code, bool with_sign, Val a, Val b) {
  Val by_zero = compare(em, LLVMIntEQ, b, const_like(b, 0));
  Val negates = with_sign ? compare(em, LLVMIntEQ, b, const_like(b, -1)) : LLVMConstNull(LLVMTypeOf(by_zero));
  Val divisor = choose(em, binary(em, LLVMOr, by_zero, negates), const_like(b, 1), b);
  if (code == OP_REM && lanes_of(a) == 1)
    return binary(em, with_sign ? LLVMSRem : LLVMURem, a, divisor);
  Val quotient = quotient_of(em, with_sign, a, divisor);
  if (code == OP_REM)
    return binary(em, LLVMSub, a, binary(em, LLVMMul, quotient, divisor));
  return choose(em, by_zero, const_like(a, 0),
                choose(em, negates, LLVMBuildNeg(em->builder, a, ""), quotient));
}

static Val shift(Emitter *em, LLVMOpcode opcode, int bits, Val a, Val count) {
  Val in_range = compare(em, LLVMIntULT, count, const_like(count, bits));
  if (opcode == LLVMAShr)
    return binary(em, opcode, a, choose(em, in_range, count, const_like(count, bits - 1)));
  /* Without the mask, NVPTX drops the test and keeps only 32 bits of a 64-bit count. */
  return choose(em, in_range, binary(em, opcode, a, binary_by(em, LLVMAnd, count, bits - 1)),
                const_like(a, 0));
}

static Val high_product(Emitter *em, kiln_type element, Val a, Val b) {
  LLVMTypeRef wide = lanes_type(int_type(em, 2 * bits_of(element)), lanes_of(a));
  a = LLVMBuildIntCast2(em->builder, a, wide, is_signed(element), "");
  b = LLVMBuildIntCast2(em->builder, b, wide, is_signed(element), "");
  Val bits = LLVMBuildZExt(
      em->builder, splat(em, const_element(em, KILN_U8, (Bits)bits_of(element)), lanes_of(a)), wide, "");
  return resize(em, binary(em, LLVMLShr, binary(em, LLVMMul, a, b), bits), bits_of(element));
}

static Val emit_integer(Emitter *em, Opcode code, kiln_type element, int count, Val *args) {
  bool with_sign = is_signed(element);
  Val a = args[0], b = args[1], no = const_element(em, KILN_BOOL, false);
  switch (code) {
  case OP_ADD: return binary(em, LLVMAdd, a, b);
  case OP_SUB: return binary(em, LLVMSub, a, b);
  case OP_MUL: return binary(em, LLVMMul, a, b);
  case OP_AND: return binary(em, LLVMAnd, a, b);
  case OP_OR: return binary(em, LLVMOr, a, b);
  case OP_XOR: return binary(em, LLVMXor, a, b);
  case OP_FMA: return binary(em, LLVMAdd, binary(em, LLVMMul, a, b), args[2]);
  case OP_NEG: return LLVMBuildNeg(em->builder, a, "");
  case OP_NOT: return LLVMBuildNot(em->builder, a, "");
  case OP_SHL: return shift(em, LLVMShl, bits_of(element), a, b);
  case OP_SHR: return shift(em, with_sign ? LLVMAShr : LLVMLShr, bits_of(element), a, b);
  case OP_TRUNC_DIV:
  case OP_REM: return divide(em, code, with_sign, a, b);
  case OP_MULHI: return high_product(em, element, a, b);
  case OP_LT: return compare(em, with_sign ? LLVMIntSLT : LLVMIntULT, a, b);
  case OP_LE: return compare(em, with_sign ? LLVMIntSLE : LLVMIntULE, a, b);
  case OP_GT: return compare(em, with_sign ? LLVMIntSGT : LLVMIntUGT, a, b);
  case OP_GE: return compare(em, with_sign ? LLVMIntSGE : LLVMIntUGE, a, b);
  case OP_EQ: return compare(em, LLVMIntEQ, a, b);
  case OP_NE: return compare(em, LLVMIntNE, a, b);
  case OP_MINIMUM: return call_overloaded(em, with_sign ? "llvm.smin" : "llvm.umin", 2, args);
  case OP_MAXIMUM: return call_overloaded(em, with_sign ? "llvm.smax" : "llvm.umax", 2, args);
  case OP_ABS: return with_sign ? call_overloaded(em, "llvm.abs", 2, (Val[]){a, no}) : a;
  case OP_POPCOUNT: return call_overloaded(em, "llvm.ctpop", 1, args);
  case OP_CLZ: return call_overloaded(em, "llvm.ctlz", 2, (Val[]){a, no});
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND:
  case OP_TRUNC: return a;
  default: return from_prelude(em, code, element, count, args);
  }
}

/* Adds the fast-math flags that the variant's `fast` allows. The prelude's code never gets them, since its
 * error bounds depend on each rounding. */
static Val relaxed(const Emitter *em, Val value) {
  if (em->function->specialization.fast && !em->inlining && !em->needs_exact_math &&
      LLVMIsAInstruction(value))
    LLVMSetFastMathFlags(value,
                         LLVMFastMathAllowContract | LLVMFastMathAllowReciprocal | LLVMFastMathApproxFunc);
  return value;
}

static Val emit_float(Emitter *em, Opcode code, kiln_type element, int count, Val *args) {
  Val a = args[0], b = args[1];
  switch (code) {
  case OP_ADD: return relaxed(em, binary(em, LLVMFAdd, a, b));
  case OP_SUB: return relaxed(em, binary(em, LLVMFSub, a, b));
  case OP_MUL: return relaxed(em, binary(em, LLVMFMul, a, b));
  case OP_DIV:
  case OP_MODEST_DIV: return relaxed(em, binary(em, LLVMFDiv, a, b));
  case OP_NEG: return LLVMBuildFNeg(em->builder, a, "");
  case OP_LT: return compare_floats(em, LLVMRealOLT, a, b);
  case OP_LE: return compare_floats(em, LLVMRealOLE, a, b);
  case OP_GT: return compare_floats(em, LLVMRealOGT, a, b);
  case OP_GE: return compare_floats(em, LLVMRealOGE, a, b);
  case OP_EQ: return compare_floats(em, LLVMRealOEQ, a, b);
  case OP_NE: return compare_floats(em, LLVMRealUNE, a, b);
  case OP_ISNAN: return compare_floats(em, LLVMRealUNO, a, a);
  case OP_ISINF:
    return compare_floats(em, LLVMRealOEQ, call_overloaded(em, "llvm.fabs", 1, args),
                          float_like(em, element, a, INFINITY));
  case OP_MINIMUM: return call_overloaded(em, "llvm.minimum", 2, args);
  case OP_MAXIMUM: return call_overloaded(em, "llvm.maximum", 2, args);
  case OP_ABS: return call_overloaded(em, "llvm.fabs", 1, args);
  case OP_FMA: return call_overloaded(em, "llvm.fma", 3, args);
  case OP_SQRT: return call_overloaded(em, "llvm.sqrt", 1, args);
  case OP_FLOOR: return call_overloaded(em, "llvm.floor", 1, args);
  case OP_CEIL: return call_overloaded(em, "llvm.ceil", 1, args);
  case OP_ROUND: return call_overloaded(em, "llvm.roundeven", 1, args);
  case OP_TRUNC: return call_overloaded(em, "llvm.trunc", 1, args);
  default: return from_prelude(em, code, element, count, args);
  }
}

/* Computes in f32 and rounds to the narrow type. f32 has more than twice the precision, so the two roundings
 * give what one would. That does not hold for fma, which computes in f64 and rounds to odd. */
static Val emit_narrow_float(Emitter *em, Opcode code, kiln_type result, kiln_type element, int count,
                             Val *args) {
  int64_t sign = INT64_C(1) << (bits_of(element) - 1);
  if (code == OP_NEG)
    return binary_by(em, LLVMXor, args[0], sign);
  if (code == OP_ABS)
    return binary_by(em, LLVMAnd, args[0], sign - 1);
  if (op_table[code].flags & ON_BITS)
    return from_prelude(em, code, element, count, args);
  kiln_type wide = code == OP_FMA ? KILN_F64 : KILN_F32;
  for (int i = 0; i < count; i++)
    args[i] = cast(em, args[i], element, wide);
  if (result == KILN_BOOL)
    return emit_elementwise(em, code, result, wide, count, args);
  return cast(em,
              code == OP_FMA ? emit_prelude(em, "odd_fma", wide, count, args)
                             : emit_elementwise(em, code, wide, wide, count, args),
              wide, result);
}

Val emit_elementwise(Emitter *em, Opcode code, kiln_type result, kiln_type operand, int arg_count,
                     const Val *args) {
  int lanes = 1;
  for (int i = 0; i < arg_count; i++)
    lanes = lanes_of(args[i]) > lanes ? lanes_of(args[i]) : lanes;
  Val values[3] = {0};
  for (int i = 0; i < arg_count; i++)
    values[i] = splat(em, args[i], lanes);
  Val own = em->override ? em->override(em, code, result, operand, values) : NULL;
  if (own)
    return own;
  switch (code) {
  case OP_WHERE: return choose(em, args[0], values[1], values[2]); /* A scalar condition needs no mask. */
  case OP_BITCAST: return reinterpret(em, values[0], like(em, result, values[0]));
  case OP_CAST: return emit_cast(em, values[0], operand, result);
  default: break;
  }
  if (is_narrow_float(operand))
    return emit_narrow_float(em, code, result, operand, arg_count, values);
  return (is_float(operand) ? emit_float : emit_integer)(em, code, operand, arg_count, values);
}

static bool is_non_negative(const Op *op) {
  return op->range.known && op->range.low >= 0;
}

/* Unsigned division is faster, and so is that of 32 bits. Each gives the same if the operands fit it. */
static Val emit_within_ranges(Emitter *em, const Op *op, const Val *args) {
  kiln_type operand = arg(op, op->args.count - 1)->type.element;
  if ((op->code != OP_TRUNC_DIV && op->code != OP_REM) || !is_signed(operand) ||
      !is_non_negative(arg(op, 0)) || !is_non_negative(arg(op, 1)))
    return emit_elementwise(em, op->code, op->type.element, operand, op->args.count, args);
  if (operand != KILN_I64 || arg(op, 0)->range.high > UINT32_MAX || arg(op, 1)->range.high > UINT32_MAX)
    return emit_elementwise(em, op->code, operand, integer_type(KIND_UNSIGNED, bytes_of(operand)), 2, args);
  Val narrow[] = {resize(em, args[0], 32), resize(em, args[1], 32)};
  return cast(em, emit_elementwise(em, op->code, KILN_U32, KILN_U32, 2, narrow), KILN_U32, operand);
}

Val emit_op(Emitter *em, const Op *op, const Val *args) {
  if (em->inlining) /* The op is the prelude's, and has no line in the kernel's source. */
    return emit_within_ranges(em, op, args);
  const Op *outer = set_source_op(em, op);
  Val result = emit_within_ranges(em, op, args);
  set_source_op(em, outer);
  return result;
}

Val emit_iteration_count(Emitter *em, Val start, Val end, Val step) {
  Val zero = const_like(step, 0), one = const_like(step, 1);
  Val down = compare(em, LLVMIntSLT, step, zero), moves = compare(em, LLVMIntNE, step, zero);
  Val low = choose(em, down, end, start), high = choose(em, down, start, end);
  Val stride = choose(em, moves, choose(em, down, binary(em, LLVMSub, zero, step), step), one);
  Val later_iterations =
      binary(em, LLVMUDiv, binary(em, LLVMSub, binary(em, LLVMSub, high, low), one), stride);
  return choose(em, both(em, moves, compare(em, LLVMIntSLT, low, high)),
                binary(em, LLVMAdd, later_iterations, one), zero);
}
