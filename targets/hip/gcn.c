/* The AMD target: a kernel's entry, barriers, shuffles and arithmetic. */
#include "targets/hip/gcn.h"

#include <string.h>

enum { GCN_GLOBAL = 1, GCN_SHARED = 3 };

static Val call_gcn(Emitter *em, const char *name, int arg_count, Val *args) {
  return call_intrinsic(em, arena_format(em->arena, "llvm.amdgcn.%s", name), 0, NULL, arg_count, args);
}

static void require_threads(Emitter *em, Val kernel, int threads) {
  static const char name[] = "reqd_work_group_size";
  LLVMMetadataRef one = LLVMValueAsMetadata(const_i32(em, 1));
  LLVMMetadataRef sizes[] = {LLVMValueAsMetadata(const_i32(em, threads)), one, one};
  LLVMGlobalSetMetadata(kernel, LLVMGetMDKindIDInContext(em->context, name, sizeof name - 1),
                        LLVMMDNodeInContext2(em->context, sizes, COUNT_OF(sizes)));
  add_text_attribute(em, kernel, "amdgpu-flat-work-group-size",
                     arena_format(em->arena, "%d,%d", threads, threads));
  add_text_attribute(em, kernel, "uniform-work-group-size", "true");
}

static void begin_kernel(Emitter *em, const char *symbol, const LaunchPlan *plan, GpuEntry *entry) {
  LLVMTypeRef *types = NEW_ARRAY(em->arena, LLVMTypeRef, plan->slot_count);
  for (int i = 0; i < plan->slot_count; i++)
    types[i] = int_type(em, 64);
  Val kernel = begin_function(em, symbol, LLVMVoidTypeInContext(em->context), plan->slot_count, types);
  LLVMSetFunctionCallConv(kernel, LLVMAMDGPUKERNELCallConv);
  LLVMSetVisibility(kernel, LLVMProtectedVisibility);
  require_threads(em, kernel, plan->threads);
  LLVMGetParams(kernel, entry->slots);

  entry->thread = call_gcn(em, "workitem.id.x", 0, NULL);
  entry->block[0] = call_gcn(em, "workgroup.id.x", 0, NULL);
  entry->block[1] = call_gcn(em, "workgroup.id.y", 0, NULL);
  entry->block[2] = call_gcn(em, "workgroup.id.z", 0, NULL);
  entry->shared =
      LLVMAddGlobalInAddressSpace(em->module, LLVMArrayType2(int_type(em, 8), 0), "shared", GCN_SHARED);
  LLVMSetAlignment(entry->shared, 1024);
}

/* A barrier orders no memory by itself. */
static void fenced_barrier(Emitter *em, const char *name, const char *scope) {
  unsigned scope_id = LLVMGetSyncScopeID(em->context, scope, strlen(scope));
  LLVMBuildFenceSyncScope(em->builder, LLVMAtomicOrderingRelease, scope_id, "");
  call_gcn(em, name, 0, NULL);
  LLVMBuildFenceSyncScope(em->builder, LLVMAtomicOrderingAcquire, scope_id, "");
}

/* With no mbarriers there is one warp role, so all threads take part. */
static void barrier(Emitter *em, int threads) {
  (void)threads;
  fenced_barrier(em, "s.barrier", "workgroup");
}

static void sync_warp(Emitter *em) {
  fenced_barrier(em, "wave.barrier", "wavefront");
}

static Val match_bit(Emitter *em, Val word, int mask, int lanes) {
  Val is_set = compare(em, LLVMIntNE, binary_by(em, LLVMAnd, word, mask), const_i32(em, 0));
  Val votes = call_intrinsic(em, "llvm.amdgcn.ballot", 1, (LLVMTypeRef[]){int_type(em, lanes)}, 1, &is_set);
  return choose(em, is_set, votes, LLVMBuildNot(em->builder, votes, ""));
}

/* Controls of DPP, which permutes a row of 16 lanes as an operand is read. Each of these XORs their
 * numbers. */
enum { DPP_XOR_1 = 0xb1, DPP_XOR_2 = 0x4e, DPP_XOR_3 = 0x1b, DPP_XOR_7 = 0x141, DPP_XOR_8 = 0x128 };

static Val permute_rows(Emitter *em, Val word, int control) {
  Val all = const_i32(em, 0xf);
  return call_overloaded(em, "llvm.amdgcn.update.dpp", 6,
                         (Val[]){LLVMGetPoison(LLVMTypeOf(word)), word, const_i32(em, control), all, all,
                                 const_element(em, KILN_BOOL, true)});
}

/* Counts the lanes below this one. */
static Val lane_number(Emitter *em) {
  Val all = const_i32(em, -1), low = call_gcn(em, "mbcnt.lo", 2, (Val[]){all, const_i32(em, 0)});
  return call_gcn(em, "mbcnt.hi", 2, (Val[]){all, low});
}

/* Between rows a word goes through LDS's crossbar, which takes a lane's number times 4. */
static Val shuffle_xor(Emitter *em, Val word, int mask) {
  switch (mask) {
  case 1: return permute_rows(em, word, DPP_XOR_1);
  case 2: return permute_rows(em, word, DPP_XOR_2);
  case 4: return permute_rows(em, permute_rows(em, word, DPP_XOR_7), DPP_XOR_3);
  case 8: return permute_rows(em, word, DPP_XOR_8);
  default: break;
  }
  Val source = binary_by(em, LLVMXor, lane_number(em), mask);
  return call_gcn(em, "ds.bpermute", 2, (Val[]){binary_by(em, LLVMShl, source, 2), word});
}

/* Left to itself, LLVM merges the rounding into the operation before it. The instructions that it then takes,
 * such as v_rcp_f16 and v_fma_mixlo_f16, do not promise the same bits. Empty assembly keeps the two apart;
 * the back end cannot always encode llvm.arithmetic.fence. */
static Val round_to_f16(Emitter *em, Val single) {
  LLVMTypeRef value = LLVMTypeOf(single), type = LLVMFunctionType(value, &value, 1, false);
  Val nothing =
      LLVMGetInlineAsm(type, "", 0, "=v,0", strlen("=v,0"), false, false, LLVMInlineAsmDialectATT, false);
  Val fenced = LLVMBuildCall2(em->builder, type, nothing, &single, 1, "");
  mark_assembly(em, fenced, true);
  return reinterpret(em, LLVMBuildFPTrunc(em->builder, fenced, LLVMHalfTypeInContext(em->context), ""),
                     element_type(em, KILN_F16));
}

/* v_exp_f32 is within 1 ulp but flushes subnormals; llvm.exp2 scales around it to keep them. */
static Val own_math(Emitter *em, Opcode code, kiln_type result, kiln_type operand, const Val *args) {
  bool fast = em->function->specialization.fast;
  if (code == OP_EXP2 && operand == KILN_F32)
    return call_overloaded(em, fast ? "llvm.amdgcn.exp2" : "llvm.exp2", 1, (Val[]){args[0]});
  return code == OP_CAST && operand == KILN_F32 && result == KILN_F16 && !fast ? round_to_f16(em, args[0])
                                                                               : NULL;
}

GpuTarget gcn_target(GcnFamily family) {
  static const MatrixInstruction *const matrices[] = {
      [GCN_CDNA2] = cdna2_matrices, [GCN_CDNA3] = cdna3_matrices, [GCN_RDNA3] = rdna3_matrices};
  /* No AMD GPU has been measured, so these are an H100's. */
  GpuRates rates = {
      .cache_bytes = 40, .memory_bytes = 13, .operations = 128, .fma_bytes = 400, .mma_bytes = 2600};
  return (GpuTarget){
      .machine = {.lane_bits = family == GCN_RDNA3 ? 5 : 6,
                  .registers =
                      family == GCN_RDNA3 ? 2 * 1536 * 32 : 4 * 512 * 64, /* SIMDs, registers and lanes */
                  .matrices = matrices[family],
                  .matrix_count = COUNT_OF(cdna2_matrices),
                  .rates = rates},
      .global_space = GCN_GLOBAL,
      .atomic_scope = "agent",
      .flow_weight = 400,
      .override = own_math,
      .begin_kernel = begin_kernel,
      .barrier = barrier,
      .shuffle_xor = shuffle_xor,
      .match_bit = match_bit,
      .sync_warp = sync_warp,
      .mma = family == GCN_RDNA3 ? gcn_wmma : gcn_mfma,
  };
}
