/* A dot, by wgmma, by a warp's matrix instructions, or by plain multiply-adds. */
#include "lower/gpu/emission.h"

enum { A_WORDS = 4 }; /* of a thread, for one wgmma */

typedef struct DotEmitter {
  RoleEmitter *gpu;
  const Op *op;
  const DotPlan *plan;
  kiln_type element; /* of the operands */
  Val stages[2];     /* the address of each operand that is in shared memory */
  Registers a;       /* if it is not; for a wgmma, the words that emit_pack made */
  Registers accumulators;
} DotEmitter;

/* One step along K of an operand, from `k` on. For FMA that is relative to an iteration of its loop. */
static Registers read_operand(const DotEmitter *d, int side, int k, Val iteration) {
  ReadPosition at = {.flip = operand_index(d->op, side, 0, k),
                     .moving = iteration ? operand_index(d->op, side, 0, -d->plan->k_unrolled) : 0,
                     .iteration = iteration};
  return read_shared(d->gpu, d->stages[side], &d->plan->operands[side].read, d->element, at);
}

/* An instruction's operand at `k`, for the accumulators at `first`. */
static void pack_fragment(const DotEmitter *d, const Registers *tile, int side, Index first, int k,
                          Val *words) {
  const Fragment *fragment = side ? &d->plan->instruction->b : &d->plan->instruction->a;
  int per_word = 4 / bytes_of(d->element);
  for (int word = 0; word < (1 << fragment->register_bits) / per_word; word++) {
    Val elements[4] = {0};
    for (int i = 0; i < per_word; i++)
      elements[i] = *register_at(
          tile, operand_index(d->op, side, first, k) |
                    fragment_index(arg(d->op, side)->type, fragment->registers, word * per_word + i));
    words[word] = pack(d->gpu->em, elements, per_word, d->element);
  }
}

static int fragment_accumulators(const DotEmitter *d) {
  return 1 << d->plan->instruction->c.register_bits;
}

/* The index of an instruction's accumulator number `i`. The last has every bit that any has. */
static Index accumulator_index(const DotEmitter *d, int i) {
  return fragment_index(d->op->type, d->plan->instruction->c.registers, i);
}

static void multiply_by_mma(const DotEmitter *d) {
  int count = fragment_accumulators(d);
  for (int k = 0; k < d->plan->depth; k += d->plan->k_step) {
    Registers a = d->a.values ? d->a : read_operand(d, 0, k, NULL), b = read_operand(d, 1, k, NULL);
    FOR_EACH_INDEX (first, d->accumulators.layout.registers & ~accumulator_index(d, count - 1)) {
      Val a_words[8], b_words[8], c[16];
      pack_fragment(d, &a, 0, first, k, a_words);
      pack_fragment(d, &b, 1, first, k, b_words);
      for (int i = 0; i < count; i++)
        c[i] = *register_at(&d->accumulators, first | accumulator_index(d, i));
      d->gpu->target->mma(d->gpu->em, d->plan->instruction, a_words, b_words, c);
      for (int i = 0; i < count; i++)
        *register_at(&d->accumulators, first | accumulator_index(d, i)) = c[i];
    }
  }
}

/* wgmma applies the swizzle itself. Instructions start on multiples of eight rows, where the swizzle is
 * zero. */
static WgmmaOperand wgmma_operand(const DotEmitter *d, int side) {
  const DotOperand *operand = &d->plan->operands[side];
  const OperandBuffer *buffer = operand->buffer;
  Layout warpgroups = {0};
  for (int i = WARPGROUP_BITS; i < d->gpu->role->group.thread_bits; i++)
    warpgroups.threads[i] = operand_index(d->op, side, d->plan->result.threads[i], 0);
  return (WgmmaOperand){.address =
                            element_address(d->gpu, d->stages[side], &operand->read.shared, &warpgroups, 0),
                        .swizzle_bytes = buffer->swizzle_bytes,
                        .strip_bytes = buffer->swizzle_bytes * buffer->source->type.shape[1 - buffer->axis],
                        .is_k_major = operand->is_k_major};
}

static int operand_offset(const DotEmitter *d, int side, Index block, int k) {
  return (int)shared_offset(&d->plan->operands[side].read.shared, operand_index(d->op, side, block, k));
}

void emit_pack(RoleEmitter *gpu, const GpuStep *step) {
  DotEmitter d = {gpu, step->op, step->dot.plan, .element = arg(step->op, 0)->type.element};
  Registers a = input_of(gpu, step, 0);
  Val *first = output_of(gpu, step, 0, NULL).values, *words = first;
  for (int k = 0; k < d.plan->depth; k += d.plan->k_step) {
    FOR_EACH_INDEX (block, d.plan->blocks & axis_bits(step->op->type, 0)) {
      pack_fragment(&d, &a, 0, block, k, words);
      words += A_WORDS;
    }
  }
  if (gpu->target->pin)
    gpu->target->pin(gpu->em, first, (int)(words - first));
}

static void list_instructions(const DotEmitter *d, WgmmaBatch *batch) {
  Index blocks = d->plan->blocks, rows = blocks & axis_bits(d->op->type, 0);
  int count = d->plan->depth / d->plan->k_step << __builtin_popcount(blocks);
  WgmmaInstruction *instructions = NEW_ARRAY(d->gpu->em->arena, WgmmaInstruction, count);
  for (int k = 0; k < d->plan->depth; k += d->plan->k_step) {
    FOR_EACH_INDEX (block, blocks) {
      int first_word = batch->a_word_count + A_WORDS * (int)extract_bits(block, rows);
      instructions[batch->instruction_count++] =
          (WgmmaInstruction){.a_offset = d->a.values ? first_word : operand_offset(d, 0, block, k),
                             .b_offset = operand_offset(d, 1, block, k),
                             .first_accumulator = (int)extract_bits(block, blocks) * batch->columns / 2,
                             .clears = k == 0 && d->plan->starts_from_zero};
    }
    batch->a_word_count += d->a.values ? A_WORDS << __builtin_popcount(rows) : 0;
  }
  batch->instructions = instructions;
  batch->a_words = d->a.values;
}

/* The registers of a tile that a dot's wgmmas write, in their order, and a copy of their values. */
typedef struct Accumulators {
  Val **registers, *values;
  int count;
} Accumulators;

static Accumulators list_accumulators(const DotEmitter *d) {
  Arena *arena = d->gpu->em->arena;
  int most = register_count(&d->accumulators.layout);
  Accumulators list = {NEW_ARRAY(arena, Val *, most), NEW_ARRAY(arena, Val, most), 0};
  FOR_EACH_INDEX (block, d->plan->blocks) {
    FOR_EACH_INDEX (column, d->plan->columns) {
      for (int i = 0; (int)column < d->plan->width && i < fragment_accumulators(d); i++, list.count++) {
        list.registers[list.count] = register_at(&d->accumulators, block | column | accumulator_index(d, i));
        list.values[list.count] = *list.registers[list.count];
      }
    }
  }
  return list;
}

static void put_back(Accumulators list) {
  for (int i = 0; i < list.count; i++)
    *list.registers[i] = list.values[i];
}

static void multiply_by_wgmma(const DotEmitter *d) {
  Accumulators list = list_accumulators(d);
  WgmmaBatch batch = {.element = d->element,
                      .columns = wgmma_width(d->plan),
                      .b = wgmma_operand(d, 1),
                      .accumulators = list.values,
                      .accumulator_count = list.count};
  if (d->plan->operands[0].buffer)
    batch.a = wgmma_operand(d, 0);
  list_instructions(d, &batch);
  d->gpu->target->wgmma(d->gpu->em, &batch);
  put_back(list);
}

static void multiply_add_step(const DotEmitter *d, int first_k, Val iteration) {
  Emitter *em = d->gpu->em;
  kiln_type wide = d->accumulators.element;
  Registers operands[2];
  for (int side = 0; side < 2; side++) {
    Registers *operand = &operands[side];
    *operand = read_operand(d, side, first_k, iteration);
    for (int i = 0; d->element != wide && i < register_count(&operand->layout); i++)
      operand->values[i] = emit_elementwise(em, OP_CAST, wide, d->element, 1, &operand->values[i]);
  }
  for (int k = 0; k < d->plan->k_step; k++) {
    FOR_EACH_INDEX (index, d->accumulators.layout.registers) {
      Val *c = register_at(&d->accumulators, index);
      *c = emit_elementwise(em, OP_FMA, wide, wide, 3,
                            (Val[]){*register_at(&operands[0], operand_index(d->op, 0, index, k)),
                                    *register_at(&operands[1], operand_index(d->op, 1, index, k)), *c});
    }
  }
}

static void multiply_by_fma(const DotEmitter *d) {
  Emitter *em = d->gpu->em;
  int count = register_count(&d->accumulators.layout);
  Val *accumulators = d->accumulators.values, *variables = NEW_ARRAY(em->arena, Val, count);
  for (int i = 0; i < count; i++)
    variables[i] = new_variable_with(em, accumulators[i]);
  Loop loop = begin_range(em, const_i32(em, 0), const_i32(em, d->plan->depth / d->plan->k_unrolled), 1);
  for (int i = 0; i < count; i++)
    accumulators[i] = get_variable(em, variables[i]);
  for (int k = 0; k < d->plan->k_unrolled; k += d->plan->k_step)
    multiply_add_step(d, k, loop.index);
  for (int i = 0; i < count; i++)
    set_variable(em, variables[i], accumulators[i]);
  end_loop(em, loop);
  for (int i = 0; i < count; i++)
    accumulators[i] = get_variable(em, variables[i]);
}

void emit_dot(RoleEmitter *gpu, const GpuStep *step) {
  const DotPlan *plan = step->dot.plan;
  DotEmitter d = {gpu, step->op, plan, .element = arg(step->op, 0)->type.element};
  if (plan->starts_from_zero) {
    d.accumulators = output_of(gpu, step, 0, NULL);
    for (int r = 0; r < register_count(&plan->result); r++)
      d.accumulators.values[r] = const_element(gpu->em, step->op->type.element, 0);
  } else {
    Registers initial = input_of(gpu, step, 1);
    d.accumulators = output_of(gpu, step, 0, &initial);
  }
  d.stages[1] = stage_address(gpu, plan->operands[1].buffer);
  if (plan->operands[0].buffer)
    d.stages[0] = stage_address(gpu, plan->operands[0].buffer);
  else
    d.a = input_of(gpu, step, 0);
  switch (plan->method) {
  case DOT_BY_FMA: multiply_by_fma(&d); break;
  case DOT_BY_MMA: multiply_by_mma(&d); break;
  case DOT_BY_WGMMA: multiply_by_wgmma(&d); break;
  }
}

/* The tile passes through the wait, which keeps LLVM from moving any read of it above. */
void emit_wait_wgmma(RoleEmitter *gpu, const GpuStep *step) {
  if (step->dot.follows_work && gpu->target->hold_back)
    gpu->target->hold_back(gpu->em);
  if (step->inputs.count == 0) {
    gpu->target->wgmma_wait(gpu->em, step->dot.pending, NULL, 0);
    return;
  }
  Registers in_flight = input_of(gpu, step, 0);
  Accumulators list = list_accumulators(
      &(DotEmitter){gpu, step->op, step->dot.plan, .accumulators = output_of(gpu, step, 0, &in_flight)});
  gpu->target->wgmma_wait(gpu->em, step->dot.pending, list.values, list.count);
  put_back(list);
}
