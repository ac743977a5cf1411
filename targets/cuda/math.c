/* The elementwise ops for which NVIDIA's own instructions beat the shared code, within the language's bounds. */
#include "targets/cuda/ptx.h"

#include <math.h>

static Val const_f32(Emitter *em, double value) {
  return const_element(em, KILN_F32, bits_from_double(KILN_F32, value));
}

static Val fused(Emitter *em, Val a, Val b, Val c) {
  return call_overloaded(em, "llvm.fma", 3, (Val[]){a, b, c});
}

/* The usual sequence for a quotient, without its test for operands that need scaling. */
static Val divide_modest(Emitter *em, Val a, Val b) {
  Val inverse = call_intrinsic(em, "llvm.nvvm.rcp.approx.ftz.f", 0, NULL, 1, &b),
      rough = binary(em, LLVMFMul, a, inverse);
  Val excess = fused(em, rough, b, LLVMBuildFNeg(em->builder, a, ""));
  return fused(em, LLVMBuildFNeg(em->builder, excess, ""), inverse, rough);
}

/* The f32 that a 16-bit float was just rounded from, or NULL. */
static Val unrounded(kiln_type narrow, Val bits) {
  Val rounded = LLVMIsABitCastInst(bits) ? LLVMGetOperand(bits, 0) : NULL;
  LLVMTypeKind kind = narrow == KILN_BF16 ? LLVMBFloatTypeKind : LLVMHalfTypeKind;
  bool is_fresh = rounded && LLVMIsAFPTruncInst(rounded) && LLVMGetTypeKind(LLVMTypeOf(rounded)) == kind;
  return is_fresh ? LLVMGetOperand(rounded, 0) : NULL;
}

/* Rounds to 16 bits and widens again. The instruction for a pair has four times the throughput of that for
 * one. */
static Val round_in_place(Emitter *em, kiln_type narrow, Val x) {
  LLVMTypeRef single = LLVMTypeOf(x);
  Val pair = call_intrinsic(em, narrow == KILN_BF16 ? "llvm.nvvm.ff2bf16x2.rn" : "llvm.nvvm.ff2f16x2.rn", 0,
                            NULL, 2, (Val[]){x, LLVMConstNull(single)});
  return narrow == KILN_BF16 ? reinterpret(em, pair, single)
                             : LLVMBuildFPExt(em->builder, extract(em, pair, 1), single, "");
}

/* Converting a narrow integer has a quarter of an addition's throughput. Added to the bits of 1.5 * 2^23, it
 * becomes that float plus itself. */
static Val from_narrow_integer(Emitter *em, kiln_type integer, Val x) {
  Val bias = const_f32(em, 0x1.8p23),
      wide = LLVMBuildIntCast2(em->builder, x, int_type(em, 32), is_signed(integer), "");
  Val biased = binary(em, LLVMAdd, wide, reinterpret(em, bias, int_type(em, 32)));
  return binary(em, LLVMFSub, reinterpret(em, biased, LLVMTypeOf(bias)), bias);
}

/* ex2.approx is within 2 ulp, subnormals included. */
static Val exponential_of_2(Emitter *em, Val x) {
  bool flushes = em->function->specialization.fast || em->may_flush;
  return call_overloaded(em, flushes ? "llvm.nvvm.ex2.approx.ftz" : "llvm.nvvm.ex2.approx", 1, &x);
}

/* exp(x) = 2^t exp(r), where t is x / ln(2) as rounded, and the r that this leaves is so small that exp(r) = 1 + r.
 * Where 2^t is 0 or infinite anyway, the factor may be anything, and is only kept positive. */
static Val exponential(Emitter *em, Val x) {
  Val t = binary(em, LLVMFMul, x, const_f32(em, M_LOG2E));
  Val r = fused(em, t, const_f32(em, (float)M_LN2 - M_LN2), fused(em, t, const_f32(em, -M_LN2), x));
  Val factor = call_overloaded(em, "llvm.maxnum", 2,
                               (Val[]){binary(em, LLVMFAdd, r, const_f32(em, 1)), const_f32(em, 0.5)});
  return binary(em, LLVMFMul, exponential_of_2(em, t), factor);
}

/* A sum with a constant such as an epsilon is 0, or at least half of the constant's last place. */
static bool is_never_subnormal(Val x) {
  Val term = LLVMIsAInstruction(x) && LLVMGetInstructionOpcode(x) == LLVMFAdd ? LLVMGetOperand(x, 1) : NULL;
  return term && LLVMIsAConstantFP(term) && fabs(LLVMConstRealGetDouble(term, &(LLVMBool){0})) >= 0x1p-100;
}

/* rsqrt.approx is within 2.2 ulp. Keeping subnormals takes three more instructions. */
static Val inverse_root(Emitter *em, Val x) {
  bool flushes = em->function->specialization.fast || is_never_subnormal(x);
  return call_intrinsic(em, flushes ? "llvm.nvvm.rsqrt.approx.ftz.f" : "llvm.nvvm.rsqrt.approx.f", 0, NULL, 1,
                        &x);
}

/* A wide product gives both halves in one instruction, but only if both are taken from it. */
static Val low_product(Emitter *em, Val a, Val b) {
  Val wide[] = {LLVMBuildZExt(em->builder, a, int_type(em, 64), ""),
                LLVMBuildZExt(em->builder, b, int_type(em, 64), "")};
  return resize(em, binary(em, LLVMMul, wide[0], wide[1]), 32);
}

Val ptx_math(Emitter *em, Opcode code, kiln_type result, kiln_type operand, const Val *args) {
  if (code == OP_CAST && is_16_bit_float(operand) && result == KILN_F32 && unrounded(operand, args[0]))
    return round_in_place(em, operand, unrounded(operand, args[0]));
  if (code == OP_CAST && result == KILN_F32 && kind_of(operand) & KIND_INTEGER && bits_of(operand) <= 16)
    return from_narrow_integer(em, operand, args[0]);
  if (code == OP_MUL && operand == KILN_U32 && em->inlining)
    return low_product(em, args[0], args[1]);
  if (operand != KILN_F32)
    return NULL;
  switch (code) {
  case OP_EXP: return exponential(em, args[0]);
  case OP_EXP2: return exponential_of_2(em, args[0]);
  case OP_RSQRT: return inverse_root(em, args[0]);
  case OP_MODEST_DIV: return divide_modest(em, args[0], args[1]);
  default: return NULL;
  }
}
