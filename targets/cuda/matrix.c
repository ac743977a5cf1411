/* The tensor cores: mma.sync and ldmatrix from sm_80 on, and Hopper's wgmma. */
#include "targets/cuda/ptx.h"

/* `count` operands from number `first`, as a braced list. */
static void append_operands(Assembly *assembly, int first, int count) {
  for (int i = 0; i < count; i++)
    text_append(&assembly->text, "%s$%d", i ? ", " : "{", first + i);
  text_append(&assembly->text, "}");
}

static void add_accumulators(Assembly *assembly, const Val *accumulators, int count) {
  for (int i = 0; i < count; i++)
    add_output(assembly, LLVMTypeOf(accumulators[i]));
  for (int i = 0; i < count; i++)
    add_tied_input(assembly, accumulators[i], i);
}

void ptx_mma(Emitter *em, const MatrixInstruction *instruction, const Val *a, const Val *b, Val *c) {
  Assembly assembly = begin_assembly(em);
  add_accumulators(&assembly, c, 4);
  for (int i = 0; i < 6; i++)
    add_input(&assembly, i < 4 ? a[i] : b[i - 4]);
  text_append(&assembly.text, "mma.sync.aligned.m16n8k%d.row.col.%s ", instruction->k, instruction->name);
  static const int lists[4][2] = {{0, 4}, {8, 4}, {12, 2}, {0, 4}};
  for (int i = 0; i < 4; i++) {
    append_operands(&assembly, lists[i][0], lists[i][1]);
    text_append(&assembly.text, i < 3 ? ", " : ";");
  }
  finish_assembly(&assembly, false, c);
}

/* clang-format off */
/* Each bit adds {rows, columns}. A word holds `w` elements along K, and a quad of lanes holds four words. */
#define QUADS_OF_A(w) {{0, w}, {0, 2 * (w)}, {1, 0}, {2, 0}, {4, 0}}
#define QUADS_OF_B(w) {{w, 0}, {2 * (w), 0}, {0, 1}, {0, 2}, {0, 4}}
#define ACCUMULATOR   {2, {{0, 1}, {8, 0}}, QUADS_OF_A(2)}
#define M16N8K8   16, 8, 8,  {2, {{8, 0}, {0, 4}}, QUADS_OF_A(1)}, {1, {{4, 0}}, QUADS_OF_B(1)}, ACCUMULATOR
#define M16N8K16  16, 8, 16, {3, {{0, 1}, {8, 0}, {0, 8}}, QUADS_OF_A(2)}, {2, {{1, 0}, {8, 0}}, QUADS_OF_B(2)}, ACCUMULATOR
#define M16N8K32  16, 8, 32, {4, {{0, 1}, {0, 2}, {8, 0}, {0, 16}}, QUADS_OF_A(4)}, \
                             {3, {{1, 0}, {2, 0}, {16, 0}}, QUADS_OF_B(4)}, ACCUMULATOR

const MatrixInstruction ptx_matrices[5] = {
    {KILN_F16,  false, M16N8K16, "f32.f16.f16.f32"},
    {KILN_BF16, false, M16N8K16, "f32.bf16.bf16.f32"},
    {KILN_I8,   false, M16N8K32, "s32.s8.s8.s32"},
    {KILN_U8,   false, M16N8K32, "s32.u8.u8.s32"},
    {KILN_F32,  true,  M16N8K8,  "f32.tf32.tf32.f32"},
};
/* clang-format on */

void ptx_ldmatrix(Emitter *em, Val row, int count, bool transposed, Val *words) {
  const char *name = arena_format(em->arena, "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x%d%s.b16", count,
                                  transposed ? ".trans" : "");
  Val loaded = call_overloaded(em, name, 1, &row);
  for (int i = 0; i < count; i++)
    words[i] = count == 1 ? loaded : LLVMBuildExtractValue(em->builder, loaded, (unsigned)i, "");
}

/* A matrix descriptor counts in 16 bytes: the address, the "leading" distance between strips (which only an
 * operand that is contiguous across K uses), the "stride" between groups of eight rows, and the swizzle. */
static Val describe(Emitter *em, const WgmmaOperand *operand, int offset) {
  uint64_t swizzle = operand->swizzle_bytes == 128 ? 1 : operand->swizzle_bytes == 64 ? 2 : 3;
  uint64_t leading = operand->is_k_major ? 1 : (uint64_t)operand->strip_bytes / 16;
  uint64_t high = swizzle << 30 | (uint64_t)operand->swizzle_bytes * 8 / 16;
  Val address =
      binary_by(em, LLVMLShr, LLVMBuildPtrToInt(em->builder, operand->address, int_type(em, 32), ""), 4);
  Val low = binary_by(em, LLVMAdd, binary_by(em, LLVMAnd, address, 0x3fff),
                      (int64_t)((leading & 0x3fff) << 16) + offset / 16);
  return binary_by(em, LLVMOr, LLVMBuildZExt(em->builder, low, int_type(em, 64), ""), (int64_t)(high << 32));
}

static const char *warpgroup_types(kiln_type element) {
  switch (element) {
  case KILN_F16: return "f32.f16.f16";
  case KILN_BF16: return "f32.bf16.bf16";
  case KILN_I8: return "s32.s8.s8";
  case KILN_U8: return "s32.u8.u8";
  default: return "f32.tf32.tf32";
  }
}

static void append_wgmma(Assembly *assembly, const WgmmaBatch *batch, const WgmmaInstruction *instruction) {
  Emitter *em = assembly->em;
  Text *text = &assembly->text;
  int bytes = bytes_of(batch->element);
  text_append(text, "\twgmma.mma_async.sync.aligned.m64n%dk%d.%s ", batch->columns, 32 / bytes,
              warpgroup_types(batch->element));
  append_operands(assembly, instruction->first_accumulator, batch->columns / 2);
  text_append(text, ", ");
  if (batch->a_words)
    append_operands(assembly, 2 * batch->accumulator_count + instruction->a_offset, 4);
  else
    text_append(text, "%s", add_input(assembly, describe(em, &batch->a, instruction->a_offset)));
  text_append(text, ", %s, %d", add_input(assembly, describe(em, &batch->b, instruction->b_offset)),
              !instruction->clears);
  if (is_float(batch->element))
    text_append(text, ", 1, 1"); /* neither operand is negated */
  if (bytes == 2 && !batch->a_words)
    text_append(text, ", %d", !batch->a.is_k_major);
  if (bytes == 2)
    text_append(text, ", %d", !batch->b.is_k_major);
  text_append(text, ";\n");
}

/* From the fence to the commit is one statement, so that nothing can touch the accumulators in between. If
 * anything did, ptxas would run the instructions one at a time. */
void ptx_wgmma(Emitter *em, const WgmmaBatch *batch) {
  Assembly assembly = begin_assembly(em);
  for (int i = 0; batch->instructions[0].clears && i < batch->accumulator_count; i++)
    batch->accumulators[i] = LLVMGetUndef(LLVMTypeOf(batch->accumulators[i]));
  add_accumulators(&assembly, batch->accumulators, batch->accumulator_count);
  for (int i = 0; i < batch->a_word_count; i++)
    add_input(&assembly, batch->a_words[i]);
  text_append(&assembly.text, "wgmma.fence.sync.aligned;\n");
  for (int i = 0; i < batch->instruction_count; i++)
    append_wgmma(&assembly, batch, &batch->instructions[i]);
  text_append(&assembly.text, "\twgmma.commit_group.sync.aligned;");
  finish_assembly(&assembly, false, batch->accumulators);
}

void ptx_wgmma_wait(Emitter *em, int pending, Val *accumulators, int count) {
  Assembly assembly = begin_assembly(em);
  add_accumulators(&assembly, accumulators, count);
  text_append(&assembly.text, "wgmma.wait_group.sync.aligned %d;", pending);
  finish_assembly(&assembly, false, accumulators);
}

/* The assembler moves a wait to the top of its basic block, so this starts a block, by a loop that never repeats. */
void ptx_hold_back(Emitter *em) {
  emit_assembly(em,
                "{ .reg .pred never; .reg .b32 bytes;\nagain: mov.u32 bytes, %dynamic_smem_size;\n"
                "\tsetp.eq.u32 never, bytes, 1;\n\t@never nanosleep.u32 0;\n\t@never bra.uni again; }",
                0, NULL);
}

void ptx_pin(Emitter *em, Val *values, int count) {
  Assembly assembly = begin_assembly(em);
  add_accumulators(&assembly, values, count);
  text_append(&assembly.text, "// pinned");
  finish_assembly(&assembly, false, values);
}
