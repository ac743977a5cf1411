/* How a dot is computed: its words, its micro-kernel and its depth, all from the machine's facts. */
#include "lower/cpu/dot.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

static void choose_words(Dot *dot) {
  const CpuMachine *machine = dot->cpu->machine;
  kiln_type element = arg(dot->op, 0)->type.element, sum = dot->op->type.element;
  int bytes = bytes_of(element), block = 2 * MATRIX_UNIT_SIDE;
  if (machine->matrix_unit && (element == KILN_BF16 || bytes == 1) && dot->rows % block == 0 &&
      dot->columns % block == 0 && dot->granule * bytes % (4 * MATRIX_UNIT_SIDE) == 0)
    dot->unit = machine->matrix_unit;
  bool pairs = machine->multiply_pairs &&
               (sum == KILN_I32 || (element == KILN_BF16 && machine->pairs_bf16)) &&
               dot->columns >= machine->vector_bytes / 4 && dot->granule % 2 == 0 && dot->depth > 2;
  dot->flips_a =
      pairs && !dot->unit && machine->multiply_quads && bytes == 1 && dot->granule % 4 == 0 && dot->depth > 4;
  dot->packed = dot->unit || dot->flips_a ? element : !pairs ? sum : sum == KILN_I32 ? KILN_I16 : KILN_BF16;
  dot->word = dot->packed == sum ? sum : KILN_I32;
  dot->group = bytes_of(dot->word) / bytes_of(dot->packed);
  dot->words = dot->depth / dot->group;
}

/* The accumulators take all registers but those for one row of a panel, an element of A and a product. */
static void choose_block(Dot *dot) {
  const CpuMachine *machine = dot->cpu->machine;
  dot->lanes = (int)min64(machine->vector_bytes / bytes_of(dot->op->type.element),
                          vector_lanes(dot->cpu, dot->columns));
  int vectors = (int)ceil_div(dot->columns, dot->lanes);
  dot->block_vectors =
      dot->unit ? 2 : (int)min64(machine->vector_registers / 8, INT64_C(1) << ceil_log2(vectors));
  int64_t most_rows =
      min64((machine->vector_registers - dot->block_vectors - 2) / dot->block_vectors, MAX_BLOCK_ROWS);
  dot->block_rows =
      dot->unit ? 2 * MATRIX_UNIT_SIDE : (int)ceil_div(dot->rows, ceil_div(dot->rows, most_rows));
}

static Dot plan_dot(CpuLowering *cpu, const Op *op) {
  Dot dot = {.cpu = cpu,
             .op = op,
             .rows = op->type.shape[0],
             .columns = op->type.shape[1],
             .depth = arg(op, 0)->type.shape[1]};
  int line = CACHE_LINE / bytes_of(arg(op, 0)->type.element);
  if (op->args.count > DOT_COUNTED_DEPTH)
    dot.granule = (int)min64(
        line, INT64_C(1) << min64(range_of(cpu->em->function, arg(op, DOT_COUNTED_DEPTH)).zeros, 6));
  else
    dot.granule = dot.depth % line ? dot.depth : line;
  choose_words(&dot);
  choose_block(&dot);
  return dot;
}

/* A block of A must leave room in the first-level cache, and B's panels in the second. A thin product packs
 * no panels, and gains from long rows. */
int best_depth(CpuLowering *cpu, const Op *op) {
  Dot dot = plan_dot(cpu, op);
  int64_t bytes = dot.rows <= THIN_ROWS
                      ? THIN_ROW_BYTES
                      : min64(cpu->machine->cache_bytes / 2 / dot.columns, PACKED_ROW_BYTES);
  return (int)((INT64_C(1) << ceil_log2(bytes + 1)) / 2 / bytes_of(dot.packed));
}

Lookahead look_ahead_of(const Dot *dot, int side) {
  const Op *operand = arg(dot->op, side);
  return look_ahead(dot->cpu, placement(dot->cpu, operand)->stored ? NULL : first_load(dot->cpu, operand));
}

Val kept_words(const Dot *dot) {
  return binary_by(dot->cpu->em, LLVMLShr, dot->kept_depth, ceil_log2(dot->group));
}

void start_in_result(const Dot *dot, Val rows) {
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  if (!dot->fill && dot->start.offset == dot->result.offset)
    return;
  Branch branch = begin_if(em, dot->has_start ? LLVMBuildNot(em->builder, dot->has_start, "") : NULL);
  Nest nest = begin_nest(cpu, dot->op->type, 1, wide_lanes(cpu, dot->columns),
                         (Span[]){{const_i64(em, 0), rows}, {0}});
  write_buffer(cpu, &dot->result, &nest.point,
               dot->fill ? dot->fill : read_buffer(cpu, &dot->start, &nest.point));
  end_nest(cpu, &nest);
  end_if(em, branch);
}

Val multiply_add(const Dot *dot, Val a, Val b, Val sum) {
  Emitter *em = dot->cpu->em;
  if (dot->flips_a)
    return dot->packed == KILN_I8 ? dot->cpu->machine->multiply_quads(em, a, b, sum)
                                  : dot->cpu->machine->multiply_quads(em, b, a, sum);
  if (dot->group > 1)
    return dot->cpu->machine->multiply_pairs(em, dot->packed, a, b, sum);
  if (is_float(dot->op->type.element))
    return call_overloaded(em, "llvm.fmuladd", 3, (Val[]){splat(em, a, lanes_of(b)), b, sum});
  return binary(em, LLVMAdd, sum, binary(em, LLVMMul, a, b));
}

/* Where both operands are past their tensors' edges, the products are zeros. */
static Val find_kept_depth(const Dot *dot) {
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  Val depth = dot->op->args.count > DOT_COUNTED_DEPTH ? scalar_of(cpu, arg(dot->op, DOT_COUNTED_DEPTH))
                                                      : const_i64(em, dot->depth);
  Val a = nonzero_extent(cpu, arg(dot->op, 0), 1), b = nonzero_extent(cpu, arg(dot->op, 1), 0);
  if (!a || !b || dot->granule == dot->depth)
    return depth;
  Val extent = signed_max(em, signed_max(em, a, b), const_i64(em, 0));
  return signed_min(em, depth,
                    binary_by(em, LLVMAnd, binary_by(em, LLVMAdd, extent, dot->granule - 1), -dot->granule));
}

static void find_start(Dot *dot) {
  CpuLowering *cpu = dot->cpu;
  Op *accumulator = arg(dot->op, 2);
  Val has_start = cpu->variables[dot->op->id];
  dot->start = dot->result;
  if (has_start) {
    dot->fill = scalar_of(cpu, ir_unsplat(loop_initial(dot->op->block->owner, 0)));
    dot->has_start = get_variable(cpu->em, has_start);
    set_variable(cpu->em, has_start, const_element(cpu->em, KILN_BOOL, true));
  } else if (ir_unsplat(accumulator) != accumulator) {
    dot->fill = scalar_of(cpu, ir_unsplat(accumulator));
  } else if (placement(cpu, accumulator)->stored) {
    dot->start = buffer_of(cpu, accumulator);
  } else {
    copy_tile(cpu, accumulator, &dot->result);
  }
}

void lower_dot(CpuLowering *cpu, const Op *op) {
  Emitter *em = cpu->em;
  Dot dot = plan_dot(cpu, op);
  dot.kept_rows = kept_extent(cpu, op, 0);
  dot.kept_columns = kept_extent(cpu, op, 1);
  dot.kept_depth = find_kept_depth(&dot);
  dot.result = allocate_buffer(cpu, op);
  find_start(&dot);

  Val is_thin = compare(em, LLVMIntSLE, dot.kept_rows, const_i64(em, THIN_ROWS));
  if (dot.rows <= THIN_ROWS) {
    multiply_thin(&dot);
  } else if (LLVMIsNull(is_thin)) {
    multiply_blocks(&dot);
  } else {
    Branch branch = begin_if(em, is_thin);
    multiply_thin(&dot);
    begin_else(em, &branch);
    multiply_blocks(&dot);
    end_if(em, branch);
  }
}
