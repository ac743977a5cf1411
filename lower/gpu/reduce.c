/* The steps of reductions and scans, each of which applies the op's combiner across one bit. */
#include "lower/gpu/emission.h"

/* The tiles of one step. Each array has one for each of the op's operands. */
typedef struct Operands {
  Emitter *em;
  const Op *op;
  int count;
  Registers *first, *second, *results; /* `second` is `first` if the step has no more inputs. */
  Val *values;                         /* room for the combiner's arguments */
} Operands;

static Operands operands_of(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  int count = step->outputs.count;
  Registers *inputs = NEW_ARRAY(em->arena, Registers, step->inputs.count);
  for (int i = 0; i < step->inputs.count; i++)
    inputs[i] = input_of(gpu, step, i);
  Operands operands = {.em = em,
                       .op = step->op,
                       .count = count,
                       .first = inputs,
                       .second = inputs + step->inputs.count - count,
                       .results = NEW_ARRAY(em->arena, Registers, count),
                       .values = NEW_ARRAY(em->arena, Val, 2 * count)};
  for (int i = 0; i < count; i++)
    operands.results[i] =
        output_of(gpu, step, i, step->kind == GPU_STEP_SCAN_REGISTERS ? &operands.second[i] : NULL);
  return operands;
}

/* Combines `first` at `index` with `second` at `index | bit`, in that order unless `swapped` is true. The
 * result goes to the latter index. */
static void combine_at(const Operands *o, Index index, Index bit, Val swapped) {
  for (int i = 0; i < o->count; i++) {
    Val a = *register_at(&o->first[i], index), b = *register_at(&o->second[i], index | bit);
    o->values[i] = swapped ? choose(o->em, swapped, b, a) : a;
    o->values[o->count + i] = swapped ? choose(o->em, swapped, a, b) : b;
  }
  emit_combiner(o->em, o->op, o->values, NULL);
  for (int i = 0; i < o->count; i++)
    *register_at(&o->results[i], index | bit) = o->values[i];
}

/* Whether the element at that register of this thread has no carry. */
static Val lacks_carry(RoleEmitter *gpu, const GpuStep *step, Index index) {
  const Layout *layout = &step->outputs.items[0]->layout;
  uint32_t threads = 0;
  for (int i = 0; i < gpu->role->group.thread_bits; i++)
    threads |= layout->threads[i] & step->across.joined ? 1U << i : 0;
  if (index & step->across.joined)
    return const_element(gpu->em, KILN_BOOL, false);
  return compare(gpu->em, LLVMIntEQ, binary_by(gpu->em, LLVMAnd, gpu->thread, threads),
                 const_i32(gpu->em, 0));
}

/* Where the condition holds, the results at `index` become these tiles' elements at `from`. */
static void replace_if(const Operands *o, Val condition, Index index, const Registers *tiles, Index from) {
  for (int i = 0; i < o->count; i++) {
    Val *result = register_at(&o->results[i], index);
    *result = choose(o->em, condition, *register_at(&tiles[i], from), *result);
  }
}

/* A fold's results lack the bit. A scan's have it, and where it is clear they keep the prefixes as they
 * were. */
void emit_combine_registers(RoleEmitter *gpu, const GpuStep *step) {
  Operands o = operands_of(gpu, step);
  FOR_EACH_INDEX (index, o.results->layout.registers & ~step->across.bit) {
    combine_at(&o, index, step->across.bit, NULL);
    if (step->across.is_carry)
      replace_if(&o, lacks_carry(gpu, step, index), index | step->across.bit, o.first, index);
  }
}

void emit_fold_threads(RoleEmitter *gpu, const GpuStep *step) {
  Operands o = operands_of(gpu, step);
  Val is_later = step->across.is_ordered ? thread_has_bit(gpu, step->across.thread_bit) : NULL;
  FOR_EACH_INDEX (index, o.results->layout.registers)
    combine_at(&o, index, 0, is_later);
}

/* Only the threads that hold the later run take in their neighbours' totals. */
void emit_scan_threads(RoleEmitter *gpu, const GpuStep *step) {
  Operands o = operands_of(gpu, step);
  Val is_earlier = LLVMBuildNot(gpu->em->builder, thread_has_bit(gpu, step->across.thread_bit), "");
  FOR_EACH_INDEX (index, o.results->layout.registers) {
    combine_at(&o, index, 0, NULL);
    if (step->across.is_carry)
      replace_if(&o, lacks_carry(gpu, step, index), index, o.first, index);
    replace_if(&o, is_earlier, index, o.second, index);
  }
}

void emit_add_carries(RoleEmitter *gpu, const GpuStep *step) {
  Operands o = operands_of(gpu, step);
  FOR_EACH_INDEX (index, o.results->layout.registers) {
    combine_at(&o, index, 0, NULL);
    replace_if(&o, lacks_carry(gpu, step, index), index, o.second, index);
  }
}
