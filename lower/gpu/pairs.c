/* 16-bit floats, two to a register. A sum or a product that is rounded once is what f32 would give. */
#include "lower/gpu/emission.h"

#include "ir/passes/passes.h"

static LLVMTypeRef pair_type(const Emitter *em, kiln_type element) {
  return lanes_type(
      element == KILN_F16 ? LLVMHalfTypeInContext(em->context) : LLVMBFloatTypeInContext(em->context), 2);
}

static Val pair_at(Emitter *em, const Registers *tile, int first) {
  Val pair = LLVMGetPoison(pair_type(em, tile->element));
  for (int i = 0; i < 2; i++)
    pair =
        insert(em, pair, reinterpret(em, tile->values[first + i], LLVMGetElementType(LLVMTypeOf(pair))), i);
  return pair;
}

/* The float whose last place is 1, and below twice which a mantissa holds a whole integer. */
static int64_t integer_span(kiln_type element) {
  return INT64_C(1) << element_info(element)->format.mantissa_bits;
}

/* Small integers are put into the mantissa of that float, which is then subtracted. */
static Val convert_pair(Emitter *em, const Val *integers, int64_t lowest, kiln_type element) {
  double span = (double)integer_span(element);
  Val word = const_i32(em, (int64_t)(bits_from_double(element, span) * 0x10001));
  for (int i = 0; i < 2; i++) {
    Val raised = binary_by(em, LLVMSub, integers[i], lowest);
    raised = LLVMBuildIntCast2(em->builder, raised, int_type(em, 32), false, "");
    word = binary(em, LLVMOr, word, binary_by(em, LLVMShl, raised, 16 * (int64_t)i));
  }
  Val bias = const_i32(em, (int64_t)(bits_from_double(element, span - (double)lowest) * 0x10001));
  return binary(em, LLVMFSub, reinterpret(em, word, pair_type(em, element)),
                reinterpret(em, bias, pair_type(em, element)));
}

static bool is_small_integer(const Emitter *em, Op *value, kiln_type element) {
  Range range = range_of(em->function, value);
  int64_t span = integer_span(element);
  return kind_of(value->type.element) & KIND_INTEGER && value->type.element != KILN_U64 &&
         range.low > -span && range.high < span && range.high - range.low < span;
}

bool compute_in_pairs(RoleEmitter *gpu, const Op *op, const Registers *operands, const Registers *result) {
  Emitter *em = gpu->em;
  kiln_type element = op->type.element;
  if (!gpu->target->has_float_pairs || (element != KILN_F16 && element != KILN_BF16) ||
      !result->layout.registers)
    return false;
  bool converts = op->code == OP_CAST && is_small_integer(em, arg(op, 0), element);
  if (!converts && op->code != OP_ADD && op->code != OP_SUB && op->code != OP_MUL)
    return false;
  LLVMOpcode code = op->code == OP_ADD ? LLVMFAdd : op->code == OP_SUB ? LLVMFSub : LLVMFMul;
  for (int r = 0; r < register_count(&result->layout); r += 2) {
    Val pair = converts ? convert_pair(em, operands->values + r, arg(op, 0)->range.low, element)
                        : binary(em, code, pair_at(em, &operands[0], r), pair_at(em, &operands[1], r));
    for (int i = 0; i < 2; i++)
      result->values[r + i] = reinterpret(em, extract(em, pair, i), element_type(em, element));
  }
  return true;
}
