/* Ops in which each thread works alone: elementwise ops, views, `arange`, `take` and `print`. */
#include "lower/gpu/emission.h"

static Val coordinate(RoleEmitter *gpu, const Layout *layout, Type type, int axis, Index index) {
  return binary_by(gpu->em, LLVMAdd, thread_coordinate(gpu, layout, type, axis),
                   extract_bits(index, axis_bits(type, axis)));
}

void emit_compute(RoleEmitter *gpu, const GpuStep *step) {
  const Op *op = step->op;
  Registers tile = output_of(gpu, step, 0, NULL), operands[3] = {0};
  for (int i = 0; i < step->inputs.count; i++)
    operands[i] = input_of(gpu, step, i);
  if (compute_in_pairs(gpu, op, operands, &tile) || compute_on_offsets(gpu, op, operands, &tile) ||
      mask_if_needed(gpu, op, operands, &tile))
    return;
  gpu->em->may_flush = step->may_flush;
  Val first = op->code == OP_ARANGE
                  ? resize(gpu->em, thread_coordinate(gpu, &tile.layout, op->type, 0), bits_of(tile.element))
                  : NULL;
  FOR_EACH_INDEX (index, tile.layout.registers) {
    Val *value = register_at(&tile, index), args[3] = {0};
    if (op->code == OP_ARANGE) {
      *value = binary_by(gpu->em, LLVMAdd, first, index);
    } else if (is_elementwise(op->code)) {
      for (int i = 0; i < step->inputs.count; i++)
        args[i] = *register_at(&operands[i], index);
      *value = emit_op(gpu->em, op, args);
    } else {
      *value = *register_at(&operands[0], index_in_operand(op, index));
    }
  }
  gpu->em->may_flush = false;
}

/* An index that is out of range is wrapped for the read, and then gives 0. */
void emit_take(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  const Op *op = step->op;
  Type from = arg(op, 0)->type;
  LLVMTypeRef type = memory_type(em, from.element);
  Val base = shared_address(gpu, gpu->plan->scratch_offset);
  Registers tile = output_of(gpu, step, 0, NULL), picks = input_of(gpu, step, 0);
  FOR_EACH_INDEX (index, tile.layout.registers) {
    Val pick = *register_at(&picks, index), offset = const_i32(em, 0);
    for (int axis = 0; axis < from.rank; axis++) {
      Val position = axis == op->axis ? binary_by(em, LLVMAnd, resize(em, pick, 32), from.shape[axis] - 1)
                                      : coordinate(gpu, &tile.layout, op->type, axis, index);
      offset = binary(em, LLVMAdd, offset, binary_by(em, LLVMShl, position, axis_shift(from, axis)));
    }
    Val value = from_memory(
        em, load_aligned(em, type, advance(em, type, base, offset), bytes_of(from.element)), from.element);
    *register_at(&tile, index) =
        choose(em, compare(em, LLVMIntULT, pick, const_like(pick, from.shape[op->axis])), value,
               const_element(em, from.element, 0));
  }
}

/* The op's own type has the sizes from before padding, and only those elements are shown. */
void emit_print(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  const Op *op = step->op;
  Registers tile = input_of(gpu, step, 0);
  FOR_EACH_INDEX (index, tile.layout.registers) {
    Val position[KILN_MAX_RANK], args[MAX_PRINT_ARGUMENTS], is_shown = is_owner(gpu, &tile.layout);
    for (int axis = 0; axis < op->type.rank; axis++) {
      position[axis] = coordinate(gpu, &tile.layout, arg(op, 0)->type, axis, index);
      is_shown =
          both(em, is_shown, compare(em, LLVMIntULT, position[axis], const_i32(em, op->type.shape[axis])));
    }
    Branch branch = begin_if(em, is_shown);
    gpu->target->print(
        em, emit_print_arguments(em, &gpu->arguments, op, position, *register_at(&tile, index), args), args);
    end_if(em, branch);
  }
}
