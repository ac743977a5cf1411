/* Integer tiles such as `start + arange(n)`, whose registers differ by constants. Sums and comparisons work on one
 * register and those constants, so a mask costs one instruction an element, and keeps no indices in registers. */
#include "lower/gpu/emission.h"

#include "ir/passes/passes.h"

#include <stdlib.h>

enum { MAX_OFFSET = 1 << 20, MIN_SKIPPED_SELECTS = 32 };

/* Returns the value without the constants that were added to it, and adds them to `offset`. */
static Val strip_offset(Val value, int64_t *offset) {
  while (LLVMIsAInstruction(value) && LLVMGetInstructionOpcode(value) == LLVMAdd &&
         LLVMIsAConstantInt(LLVMGetOperand(value, 1)) && llabs(*offset) < MAX_OFFSET &&
         (uint64_t)LLVMConstIntGetSExtValue(LLVMGetOperand(value, 1)) < MAX_OFFSET) {
    *offset += LLVMConstIntGetSExtValue(LLVMGetOperand(value, 1));
    value = LLVMGetOperand(value, 0);
  }
  return value;
}

/* What each register has more than the first, or NULL if that is not a constant. */
static const int64_t *find_offsets(Emitter *em, const Registers *tile) {
  int64_t *offsets = NEW_ARRAY(em->arena, int64_t, register_count(&tile->layout)), first = 0;
  Val base = strip_offset(tile->values[0], &first);
  for (int r = 0; r < register_count(&tile->layout); r++) {
    if (strip_offset(tile->values[r], &offsets[r]) != base)
      return NULL;
    offsets[r] -= first;
  }
  return offsets;
}

/* No difference between elements of the operands may wrap. */
static bool compares_near_values(const Emitter *em, const Op *op) {
  int64_t bound = INT64_C(3) << (bits_of(arg(op, 0)->type.element) - 3);
  return op->code >= OP_LT && op->code <= OP_NE && is_between(em->function, arg(op, 0), -bound / 4, bound) &&
         is_between(em->function, arg(op, 1), -bound / 4, bound);
}

bool compute_on_offsets(RoleEmitter *gpu, const Op *op, const Registers *operands, const Registers *result) {
  Emitter *em = gpu->em;
  kiln_type element = op->args.count == 2 ? arg(op, 0)->type.element : KILN_NO_TYPE;
  bool is_sum = op->code == OP_ADD || op->code == OP_SUB;
  if ((element != KILN_I32 && element != KILN_I64) || !result->layout.registers ||
      !(is_sum || compares_near_values(em, op)))
    return false;
  const int64_t *a = find_offsets(em, &operands[0]), *b = a ? find_offsets(em, &operands[1]) : NULL;
  if (!b)
    return false;
  Val first =
      binary(em, op->code == OP_ADD ? LLVMAdd : LLVMSub, operands[0].values[0], operands[1].values[0]);
  for (int r = 0; r < register_count(&result->layout); r++)
    result->values[r] = is_sum ? binary_by(em, LLVMAdd, first, op->code == OP_ADD ? a[r] + b[r] : a[r] - b[r])
                               : emit_op(em, op, (Val[]){first, const_like(first, b[r] - a[r])});
  return true;
}

/* The one of a mask's comparisons that implies all the others, or NULL. */
static Val strictest_comparison(const Registers *mask) {
  Val strictest = mask->values[0];
  for (int r = 0; r < register_count(&mask->layout); r++) {
    Val test = mask->values[r];
    if (!LLVMIsAICmpInst(test) || !LLVMIsAConstantInt(LLVMGetOperand(test, 1)) ||
        LLVMGetOperand(test, 0) != LLVMGetOperand(strictest, 0) ||
        LLVMGetICmpPredicate(test) != LLVMGetICmpPredicate(strictest))
      return NULL;
    LLVMIntPredicate predicate = LLVMGetICmpPredicate(test);
    bool is_upper = predicate == LLVMIntSLT || predicate == LLVMIntSLE;
    if (!is_upper && predicate != LLVMIntSGT && predicate != LLVMIntSGE)
      return NULL;
    bool is_lower = LLVMConstIntGetSExtValue(LLVMGetOperand(test, 1)) <
                    LLVMConstIntGetSExtValue(LLVMGetOperand(strictest, 1));
    strictest = is_lower == is_upper ? test : strictest;
  }
  return strictest;
}

/* A mask in a loop of dots hides something in few of the iterations, and in the rest one test skips it. */
bool mask_if_needed(RoleEmitter *gpu, const Op *op, const Registers *operands, const Registers *result) {
  Emitter *em = gpu->em;
  int count = register_count(&result->layout);
  bool is_mask = op->code == OP_WHERE && arg(op, 2)->type.rank == 0 && op->block->owner &&
                 op->block->owner->code == OP_FOR;
  Val shows_all = is_mask && gpu->plan->dots.count && count >= MIN_SKIPPED_SELECTS
                      ? strictest_comparison(&operands[0])
                      : NULL;
  if (!shows_all)
    return false;
  for (int r = 0; r < count; r++)
    result->values[r] = new_variable_with(em, operands[1].values[r]);
  Branch hides = begin_if(em, LLVMBuildNot(em->builder, shows_all, ""));
  for (int r = 0; r < count; r++)
    set_variable(em, result->values[r],
                 choose(em, operands[0].values[r], operands[1].values[r], operands[2].values[r]));
  end_if(em, hides);
  for (int r = 0; r < count; r++)
    result->values[r] = get_variable(em, result->values[r]);
  return true;
}
