/* What the GPU lowering asks of a target, as calls of the simulated hardware. */
#include "tests/simulator/machine.h"

#include <llvm-c/Target.h>

/* The parameters of a KernelEntry. */
enum { SLOTS, MAPS, SHARED, WORDS, THREAD, BLOCK, BLOCKS = BLOCK + 3, PARAMETER_COUNT };

#define CALL(em, function, ...)                                                                              \
  call_hardware(em, #function, NULL, COUNT_OF(((Val[]){__VA_ARGS__})), (Val[]){__VA_ARGS__})

static void begin_kernel(Emitter *em, const char *symbol, const LaunchPlan *plan, GpuEntry *entry) {
  LLVMTypeRef types[PARAMETER_COUNT], slot = int_type(em, 64);
  for (int i = 0; i < PARAMETER_COUNT; i++)
    types[i] = i < THREAD ? pointer_type(em, i == SHARED ? SHARED_SPACE : 0) : int_type(em, 32);
  Val parameters[PARAMETER_COUNT];
  LLVMGetParams(begin_function(em, symbol, LLVMVoidTypeInContext(em->context), PARAMETER_COUNT, types),
                parameters);
  for (int i = 0; i < plan->slot_count; i++)
    entry->slots[i] = load_aligned(em, slot, advance(em, slot, parameters[SLOTS], const_i32(em, i)), 8);
  for (int i = 0; i < plan->tensor_map_count; i++)
    entry->tensor_maps[i] = advance_bytes(em, parameters[MAPS], const_i32(em, i * (int)sizeof(EncodedMap)));
  entry->thread = parameters[THREAD];
  for (int axis = 0; axis < 3; axis++)
    entry->block[axis] = parameters[BLOCK + axis];
  entry->blocks = parameters[BLOCKS];
  entry->shared = parameters[SHARED];
}

static Val word_address(Emitter *em, int word) {
  if (word >= THREAD_WORDS)
    arena_throw(em->arena, fail(KILN_ERROR_LIMIT, "a simulated instruction has over %d words", THREAD_WORDS));
  Val kernel = LLVMGetBasicBlockParent(LLVMGetInsertBlock(em->builder));
  return advance(em, int_type(em, 32), LLVMGetParam(kernel, WORDS), const_i32(em, word));
}

static void put_words(Emitter *em, int first, const Val *values, int count) {
  for (int i = 0; i < count; i++)
    store_aligned(em, values[i], word_address(em, first + i), 4);
}

/* Each value is replaced by one of its type. */
static void get_words(Emitter *em, int first, Val *values, int count) {
  for (int i = 0; i < count; i++)
    values[i] = load_aligned(em, LLVMTypeOf(values[i]), word_address(em, first + i), 4);
}

static Val flag(Emitter *em, Val condition) {
  return condition ? LLVMBuildZExt(em->builder, condition, int_type(em, 32), "") : const_i32(em, 1);
}

static void barrier(Emitter *em, int threads) {
  CALL(em, sim_barrier, const_i32(em, threads));
}

static Val shuffle_xor(Emitter *em, Val word, int mask) {
  return call_hardware(em, "sim_shuffle_xor", int_type(em, 32), 2, (Val[]){word, const_i32(em, mask)});
}

static Val match_bit(Emitter *em, Val word, int mask, int lanes) {
  Val is_set = compare(em, LLVMIntNE, binary_by(em, LLVMAnd, word, mask), const_i32(em, 0));
  Val votes =
      resize(em, call_hardware(em, "sim_ballot", int_type(em, 64), 1, (Val[]){flag(em, is_set)}), lanes);
  return choose(em, is_set, votes, LLVMBuildNot(em->builder, votes, ""));
}

static void print(Emitter *em, int arg_count, Val *args) {
  LLVMTypeRef type = LLVMFunctionType(int_type(em, 32), (LLVMTypeRef[]){pointer_type(em, 0)}, 1, true);
  Val function = LLVMGetNamedFunction(em->module, "printf");
  LLVMBuildCall2(em->builder, type, function ? function : LLVMAddFunction(em->module, "printf", type), args,
                 (unsigned)arg_count, "");
}

static Val size_of(Emitter *em, Val value) {
  return const_i32(em, (int64_t)LLVMStoreSizeOfType(LLVMGetModuleDataLayout(em->module), LLVMTypeOf(value)));
}

static Val load_if(Emitter *em, Val condition, Val address, Val otherwise, bool is_read_only) {
  (void)is_read_only;
  if (condition)
    put_words(em, 0, &otherwise, 1);
  CALL(em, sim_load_if, flag(em, condition), address, size_of(em, otherwise));
  get_words(em, 0, &otherwise, 1);
  return otherwise;
}

static void store_if(Emitter *em, Val condition, Val address, Val value) {
  put_words(em, 0, &value, 1);
  CALL(em, sim_store_if, flag(em, condition), address, size_of(em, value));
}

static void add_if(Emitter *em, Val condition, Val address, Val words, kiln_type element) {
  put_words(em, 0, &words, 1);
  CALL(em, sim_add_if, flag(em, condition), address, size_of(em, words), const_i32(em, element));
}

/* One of `parts` instructions that each take a share of the operands' words. */
static void multiply_part(Emitter *em, Family family, const MatrixInstruction *instruction, int part,
                          int parts, const Val *a, const Val *b, Val *c) {
  int bytes = bytes_of(instruction->element), accumulators = 1 << instruction->c.register_bits;
  int a_words = (bytes << instruction->a.register_bits) / 4 / parts;
  int b_words = (bytes << instruction->b.register_bits) / 4 / parts;
  put_words(em, WORDS_OF_A, a + part * a_words, a_words);
  put_words(em, WORDS_OF_B, b + part * b_words, b_words);
  put_words(em, WORDS_OF_C, c, accumulators);
  CALL(em, sim_mma, const_i32(em, family), const_i32(em, instruction->element), const_i32(em, instruction->m),
       const_i32(em, instruction->n), const_i32(em, instruction->k / parts));
  get_words(em, WORDS_OF_C, c, accumulators);
}

static void emit_mma(Emitter *em, const MatrixInstruction *instruction, const Val *a, const Val *b, Val *c) {
  multiply_part(em, FAMILY_MMA, instruction, 0, 1, a, b, c);
}

/* As in the AMD target, A and B trade places, and four instructions make a step in f32. */
static void emit_mfma(Emitter *em, const MatrixInstruction *instruction, const Val *a, const Val *b, Val *c) {
  int parts = instruction->element == KILN_F32 ? 4 : 1;
  for (int part = 0; part < parts; part++)
    multiply_part(em, FAMILY_MFMA, instruction, part, parts, b, a, c);
}

static void emit_wmma(Emitter *em, const MatrixInstruction *instruction, const Val *a, const Val *b, Val *c) {
  multiply_part(em, FAMILY_WMMA, instruction, 0, 1, b, a, c);
}

static void ldmatrix(Emitter *em, Val row, int count, bool transposed, Val *words) {
  CALL(em, sim_ldmatrix, row, const_i32(em, count), const_i32(em, transposed));
  for (int i = 0; i < count; i++)
    words[i] = load_aligned(em, int_type(em, 32), word_address(em, i), 4);
}

static void mbarrier_init(Emitter *em, Val mbarrier, int arrivals) {
  CALL(em, sim_mbarrier_init, mbarrier, const_i32(em, arrivals));
}

static void mbarrier_arrive(Emitter *em, Val mbarrier) {
  CALL(em, sim_mbarrier_arrive, mbarrier);
}

static void mbarrier_wait(Emitter *em, Val mbarrier, Val parity) {
  CALL(em, sim_mbarrier_wait, mbarrier, parity);
}

static void cp_async(Emitter *em, Val shared, Val global, Val inside, bool is_reread) {
  (void)is_reread;
  CALL(em, sim_cp_async, shared, global, flag(em, inside));
}

static void cp_async_arrive(Emitter *em, Val mbarrier) {
  CALL(em, sim_cp_async_arrive, mbarrier);
}

static void sync_warp(Emitter *em) {
  call_hardware(em, "sim_sync_warp", NULL, 0, NULL);
}

static void tma_expect_bytes(Emitter *em, Val mbarrier, int bytes) {
  CALL(em, sim_tma_expect_bytes, mbarrier, const_i32(em, bytes));
}

static void tma_load(Emitter *em, Val shared, Val map, int rank, const Val *coordinates, Val mbarrier) {
  put_words(em, 0, coordinates, rank);
  CALL(em, sim_tma_load, shared, map, const_i32(em, rank), mbarrier);
}

static void proxy_fence(Emitter *em) {
  call_hardware(em, "sim_proxy_fence", NULL, 0, NULL);
}

static Val strip_of(Emitter *em, const WgmmaOperand *operand) {
  return const_i32(em, operand->is_k_major ? 0 : operand->strip_bytes);
}

static void wgmma(Emitter *em, const WgmmaBatch *batch) {
  put_words(em, 0, batch->accumulators, batch->accumulator_count);
  put_words(em, batch->accumulator_count, batch->a_words, batch->a_word_count);
  CALL(em, sim_wgmma_begin, const_i32(em, batch->accumulator_count));
  for (const WgmmaInstruction *step = batch->instructions;
       step < batch->instructions + batch->instruction_count; step++) {
    Val a = batch->a_words ? LLVMConstNull(pointer_type(em, SHARED_SPACE))
                           : advance_bytes(em, batch->a.address, const_i32(em, step->a_offset));
    CALL(em, sim_wgmma, const_i32(em, batch->element), const_i32(em, batch->columns),
         const_i32(em, step->first_accumulator), const_i32(em, step->clears), a,
         const_i32(em, batch->a.swizzle_bytes), strip_of(em, &batch->a),
         const_i32(em, batch->accumulator_count + step->a_offset),
         advance_bytes(em, batch->b.address, const_i32(em, step->b_offset)),
         const_i32(em, batch->b.swizzle_bytes), strip_of(em, &batch->b));
  }
  CALL(em, sim_wgmma_commit, const_i32(em, batch->accumulator_count));
  get_words(em, 0, batch->accumulators, batch->accumulator_count);
}

static void setmaxnreg(Emitter *em, int count, bool more) {
  CALL(em, sim_setmaxnreg, const_i32(em, count), const_i32(em, more));
}

static void wgmma_wait(Emitter *em, int pending, Val *accumulators, int count) {
  put_words(em, 0, accumulators, count);
  CALL(em, sim_wgmma_wait, const_i32(em, pending), const_i32(em, count));
  get_words(em, 0, accumulators, count);
}

static void named_barrier(Emitter *em, Val number, int threads, bool waits) {
  CALL(em, sim_named_barrier, number, const_i32(em, threads), const_i32(em, waits));
}

static void tma_store(Emitter *em, Val shared, Val map, int rank, const Val *coordinates) {
  put_words(em, 0, coordinates, rank);
  CALL(em, sim_tma_store, shared, map, const_i32(em, rank));
}

static void tma_add(Emitter *em, Val shared, Val map, int rank, const Val *coordinates) {
  put_words(em, 0, coordinates, rank);
  CALL(em, sim_tma_add, shared, map, const_i32(em, rank));
}

static Val elect(Emitter *em) {
  return resize(em, call_hardware(em, "sim_elect", int_type(em, 32), 0, NULL), 1);
}

static void tma_wait_stores(Emitter *em) {
  call_hardware(em, "sim_tma_wait_stores", NULL, 0, NULL);
}

static void tma_prefetch_map(Emitter *em, Val map) {
  CALL(em, sim_tma_prefetch_map, map);
}

static Val first_lane(Emitter *em, Val word) {
  return call_hardware(em, "sim_first_lane", int_type(em, 32), 1, &word);
}

static void tma_multicast(Emitter *em, Val shared, Val map, int rank, const Val *coordinates, Val mbarrier) {
  put_words(em, 0, coordinates, rank);
  CALL(em, sim_tma_multicast, shared, map, const_i32(em, rank), mbarrier);
}

static void cluster_arrive(Emitter *em, Val mbarrier, Val block) {
  CALL(em, sim_cluster_arrive, mbarrier, block);
}

static void cluster_sync(Emitter *em) {
  call_hardware(em, "sim_cluster_sync", NULL, 0, NULL);
}

GpuTarget imitate_target(const GpuTarget *real, Family family) {
  return (GpuTarget){.machine = real->machine,
                     .global_space = GLOBAL_SPACE,
                     .atomic_scope = "",
                     .has_float_pairs = real->has_float_pairs,
                     .begin_kernel = begin_kernel,
                     .barrier = barrier,
                     .shuffle_xor = shuffle_xor,
                     .match_bit = match_bit,
                     .mma = family == FAMILY_MMA    ? emit_mma
                            : family == FAMILY_MFMA ? emit_mfma
                                                    : emit_wmma,
                     .load_if = real->load_if ? load_if : NULL,
                     .store_if = real->store_if ? store_if : NULL,
                     .add_if = add_if,
                     .print = print,
                     .ldmatrix = ldmatrix,
                     .mbarrier_init = mbarrier_init,
                     .mbarrier_arrive = mbarrier_arrive,
                     .mbarrier_wait = mbarrier_wait,
                     .sync_warp = sync_warp,
                     .cp_async = cp_async,
                     .cp_async_arrive = cp_async_arrive,
                     .proxy_fence = proxy_fence,
                     .first_lane = first_lane,
                     .tma_prefetch_map = tma_prefetch_map,
                     .tma_expect_bytes = tma_expect_bytes,
                     .tma_load = tma_load,
                     .tma_store = tma_store,
                     .tma_add = tma_add,
                     .elect = elect,
                     .tma_wait_stores = tma_wait_stores,
                     .wgmma = wgmma,
                     .wgmma_wait = wgmma_wait,
                     .named_barrier = named_barrier,
                     .tma_multicast = tma_multicast,
                     .cluster_arrive = cluster_arrive,
                     .cluster_sync = cluster_sync,
                     .setmaxnreg = setmaxnreg};
}
