/* The NVIDIA target: a kernel's entry, threads, memory and mbarriers. */
#include "targets/cuda/ptx.h"

#include <string.h>

enum { TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64, ROLE_BARRIER = 1 };

static Val special_register(Emitter *em, const char *name) {
  return call_intrinsic(em, arena_format(em->arena, "llvm.nvvm.read.ptx.sreg.%s", name), 0, NULL, 0, NULL);
}

/* TMA reads a tensor map where it lies among the parameters, so it must not be copied. */
static Val tensor_map_parameter(Emitter *em, Val kernel, int index) {
  unsigned by_value = LLVMGetEnumAttributeKindForName("byval", strlen("byval")),
           position = (unsigned)index + 1;
  LLVMAddAttributeAtIndex(
      kernel, position,
      LLVMCreateTypeAttribute(em->context, by_value, LLVMArrayType2(int_type(em, 8), TENSOR_MAP_BYTES)));
  add_attribute(em, kernel, position, "align", TENSOR_MAP_ALIGNMENT);
  LLVMAddAttributeAtIndex(
      kernel, position,
      LLVMCreateStringAttribute(em->context, "nvvm.grid_constant", strlen("nvvm.grid_constant"), "", 0));
  return LLVMGetParam(kernel, (unsigned)index);
}

/* Waits for that kernel's results. The assembler may move a read-only load above the wait, but not above an exit, so
 * one follows that is never taken. The next kernel may then start up to its own wait, except beside persistent blocks,
 * which leave too little room for it to spread evenly. */
static void follow_previous_kernel(Emitter *em, const LaunchPlan *plan, Val programs) {
  Assembly assembly = begin_assembly(em);
  text_append(
      &assembly.text, "{ .reg .pred never; griddepcontrol.wait; setp.lt.s64 never, %s, 0; @never exit; %s}",
      add_input(&assembly, programs), plan->persistent_group ? "" : "griddepcontrol.launch_dependents; ");
  finish_assembly(&assembly, false, NULL);
}

static void begin_kernel(Emitter *em, const char *symbol, const LaunchPlan *plan, GpuEntry *entry) {
  int count = plan->slot_count + plan->tensor_map_count;
  LLVMTypeRef *types = NEW_ARRAY(em->arena, LLVMTypeRef, count);
  for (int i = 0; i < count; i++)
    types[i] = i < plan->slot_count ? int_type(em, 64) : pointer_type(em, 0);
  Val kernel = begin_function(em, symbol, LLVMVoidTypeInContext(em->context), count, types);
  LLVMSetFunctionCallConv(kernel, LLVMPTXKernelCallConv);
  add_text_attribute(em, kernel, "nvvm.reqntid", arena_format(em->arena, "%d", plan->threads));
  if (plan->persistent_group || plan->blocks > 1)
    add_text_attribute(em, kernel, "nvvm.minctasm", arena_format(em->arena, "%d", plan->blocks));
  if (plan->persistent_group > 1)
    add_text_attribute(em, kernel, "nvvm.cluster_dim",
                       arena_format(em->arena, "%d,1,1", plan->persistent_group));
  for (int i = 0; i < plan->slot_count; i++)
    entry->slots[i] = LLVMGetParam(kernel, (unsigned)i);
  for (int i = 0; i < plan->tensor_map_count; i++)
    entry->tensor_maps[i] = tensor_map_parameter(em, kernel, plan->slot_count + i);

  if (plan->is_dependent)
    follow_previous_kernel(em, plan, entry->slots[SLOT_PROGRAMS]);
  entry->thread = special_register(em, "tid.x");
  entry->block[0] = special_register(em, "ctaid.x");
  entry->block[1] = special_register(em, "ctaid.y");
  entry->block[2] = special_register(em, "ctaid.z");
  entry->blocks = special_register(em, "nctaid.x");
  entry->shared =
      LLVMAddGlobalInAddressSpace(em->module, LLVMArrayType2(int_type(em, 8), 0), "shared", PTX_SHARED);
  LLVMSetAlignment(entry->shared, 1024);
}

static void barrier(Emitter *em, int threads) {
  if (threads)
    call_intrinsic(em, "llvm.nvvm.barrier.cta.sync.aligned.count", 0, NULL, 2,
                   (Val[]){const_i32(em, ROLE_BARRIER), const_i32(em, threads)});
  else
    call_intrinsic(em, "llvm.nvvm.barrier.cta.sync.aligned.all", 0, NULL, 1, (Val[]){const_i32(em, 0)});
}

static Val shuffle_xor(Emitter *em, Val word, int mask) {
  return call_intrinsic(em, "llvm.nvvm.shfl.sync.bfly.i32", 0, NULL, 4,
                        (Val[]){const_i32(em, -1), word, const_i32(em, mask), const_i32(em, 31)});
}

/* LLVM's own code for this tests the bit twice, and inverts the votes by two instructions. */
static Val match_bit(Emitter *em, Val word, int mask, int lanes) {
  Assembly assembly = begin_assembly(em);
  const char *votes = add_output(&assembly, int_type(em, lanes)), *own = add_input(&assembly, word);
  text_append(&assembly.text,
              "{ .reg .pred is_set; .reg .b32 bit; and.b32 bit, %s, %d; setp.ne.b32 is_set, bit, 0; "
              "vote.sync.ballot.b32 %s, is_set, 0xffffffff; @!is_set not.b32 %s, %s; }",
              own, mask, votes, votes, votes);
  Val agreeing;
  finish_assembly(&assembly, false, &agreeing);
  return agreeing;
}

/* vprintf takes its arguments in memory, each at its own alignment. */
static void print(Emitter *em, int arg_count, Val *args) {
  LLVMTypeRef types[MAX_PRINT_ARGUMENTS], pointer = pointer_type(em, 0);
  for (int i = 1; i < arg_count; i++)
    types[i - 1] = LLVMTypeOf(args[i]);
  LLVMTypeRef record = LLVMStructTypeInContext(em->context, types, (unsigned)arg_count - 1, false);
  Val buffer = new_variable(em, record), function = LLVMGetNamedFunction(em->module, "vprintf");
  for (int i = 1; i < arg_count; i++)
    LLVMBuildStore(em->builder, args[i],
                   LLVMBuildStructGEP2(em->builder, record, buffer, (unsigned)i - 1, ""));
  LLVMTypeRef type = LLVMFunctionType(int_type(em, 32), (LLVMTypeRef[]){pointer, pointer}, 2, false);
  LLVMBuildCall2(em->builder, type, function ? function : LLVMAddFunction(em->module, "vprintf", type),
                 (Val[]){args[0], buffer}, 2, "");
}

/* PTX has no 8-bit registers. */
static Val in_register(Emitter *em, Val word) {
  return LLVMTypeOf(word) == int_type(em, 8) ? resize(em, word, 16) : word;
}

static void append_access(Assembly *assembly, Val condition, const char *operation, Val model) {
  int words = lanes_of(model), bits = words > 1 ? 32 : (int)LLVMGetIntTypeWidth(LLVMTypeOf(model));
  if (condition)
    text_append(&assembly->text, "@%s ", add_input(assembly, condition));
  text_append(&assembly->text, "%s%s.b%d ", operation, words == 4 ? ".v4" : words == 2 ? ".v2" : "", bits);
}

static Val load_if(Emitter *em, Val condition, Val address, Val otherwise, bool is_read_only) {
  Assembly assembly = begin_assembly(em);
  int count = lanes_of(otherwise);
  Val words[4];
  for (int i = 0; i < count; i++)
    add_output(&assembly, LLVMTypeOf(words[i] = in_register(em, extract(em, otherwise, i))));
  for (int i = 0; condition && i < count; i++)
    add_tied_input(&assembly, words[i], i);
  /* Where a row of vectors ends short of a line, another block soon wants the rest. */
  append_access(&assembly, condition,
                !is_read_only ? "ld.global"
                : count == 4  ? "ld.global.nc.L2::128B"
                              : "ld.global.nc",
                otherwise);
  text_append(&assembly.text, "%s, [%s];",
              count == 4   ? "{$0, $1, $2, $3}"
              : count == 2 ? "{$0, $1}"
                           : "$0",
              add_input(&assembly, address));
  finish_assembly(&assembly, is_read_only, words);
  for (int i = 0; i < count; i++)
    otherwise =
        insert(em, otherwise,
               count > 1 ? words[i] : LLVMBuildTrunc(em->builder, words[i], LLVMTypeOf(otherwise), ""), i);
  return otherwise;
}

static void store_if(Emitter *em, Val condition, Val address, Val value) {
  Assembly assembly = begin_assembly(em);
  append_access(&assembly, condition, "st.global", value);
  text_append(&assembly.text, "[%s], {", add_input(&assembly, address));
  for (int i = 0; i < lanes_of(value); i++)
    text_append(&assembly.text, "%s%s", i ? ", " : "",
                add_input(&assembly, in_register(em, extract(em, value, i))));
  text_append(&assembly.text, "};");
  finish_assembly(&assembly, false, NULL);
}

static void add_if(Emitter *em, Val condition, Val address, Val words, kiln_type element) {
  Assembly assembly = begin_assembly(em);
  int count = lanes_of(words);
  if (condition)
    text_append(&assembly.text, "@%s ", add_input(&assembly, condition));
  text_append(&assembly.text, "red.global.add%s%s.%s%s [%s], %s", element == KILN_F32 ? "" : ".noftz",
              count == 4   ? ".v4"
              : count == 2 ? ".v2"
                           : "",
              kiln_type_name(element), element == KILN_F32 ? "" : "x2", add_input(&assembly, address),
              count > 1 ? "{" : "");
  for (int i = 0; i < count; i++)
    text_append(&assembly.text, "%s%s", i ? ", " : "", add_input(&assembly, extract(em, words, i)));
  text_append(&assembly.text, "%s;", count > 1 ? "}" : "");
  finish_assembly(&assembly, false, NULL);
}

static void mbarrier_init(Emitter *em, Val mbarrier, int arrivals) {
  emit_assembly(em, "mbarrier.init.shared.b64 [$0], $1;", 2, (Val[]){mbarrier, const_i32(em, arrivals)});
}

static void mbarrier_arrive(Emitter *em, Val mbarrier) {
  emit_assembly(em, "{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [$0]; }", 1, &mbarrier);
}

static void wait_with(Emitter *em, const char *test, Val mbarrier, Val parity) {
  const char *text = arena_format(
      em->arena,
      "{ .reg .pred over;\nagain: mbarrier.%s.parity.shared.b64 over, [$0], $1;\n\t@!over bra again; }",
      test);
  emit_assembly(em, text, 2, (Val[]){mbarrier, parity});
}

static void wait_by_polling(Emitter *em, Val mbarrier, Val parity) {
  wait_with(em, "test_wait", mbarrier, parity);
}

static void wait_asleep(Emitter *em, Val mbarrier, Val parity) {
  wait_with(em, "try_wait", mbarrier, parity);
}

static void cp_async(Emitter *em, Val shared, Val global, Val inside, bool is_reread) {
  emit_assembly(em,
                arena_format(em->arena, "cp.async.%s.shared.global [$0], [$1], 16%s;",
                             is_reread ? "ca" : "cg", inside ? ", !$2" : ""),
                inside ? 3 : 2, (Val[]){shared, global, inside});
}

static void cp_async_arrive(Emitter *em, Val mbarrier) {
  emit_assembly(em, "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];", 1, &mbarrier);
}

static void sync_warp(Emitter *em) {
  call_intrinsic(em, "llvm.nvvm.bar.warp.sync", 0, NULL, 1, (Val[]){const_i32(em, -1)});
}

static void tma_expect_bytes(Emitter *em, Val mbarrier, int bytes) {
  emit_assembly(em, "mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;", 2,
                (Val[]){mbarrier, const_i32(em, bytes)});
}

static void append_box(Assembly *assembly, Val map, int rank, const Val *coordinates) {
  text_append(&assembly->text, "[%s, {", add_input(assembly, map));
  for (int i = 0; i < rank; i++)
    text_append(&assembly->text, "%s%s", i ? ", " : "", add_input(assembly, coordinates[i]));
  text_append(&assembly->text, "}], ");
}

static void load_box(Emitter *em, bool is_multicast, Val shared, Val map, int rank, const Val *coordinates,
                     Val mbarrier) {
  Assembly assembly = begin_assembly(em);
  text_append(&assembly.text,
              "cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::complete_tx::bytes%s [%s], ", rank,
              is_multicast ? ".multicast::cluster" : "", add_input(&assembly, shared));
  append_box(&assembly, map, rank, coordinates);
  text_append(&assembly.text, "[%s]%s;", add_input(&assembly, mbarrier), is_multicast ? ", 0b11" : "");
  finish_assembly(&assembly, false, NULL);
}

static void tma_load(Emitter *em, Val shared, Val map, int rank, const Val *coordinates, Val mbarrier) {
  load_box(em, false, shared, map, rank, coordinates, mbarrier);
}

static void tma_multicast(Emitter *em, Val shared, Val map, int rank, const Val *coordinates, Val mbarrier) {
  load_box(em, true, shared, map, rank, coordinates, mbarrier);
}

static void cluster_arrive(Emitter *em, Val mbarrier, Val block) {
  emit_assembly(
      em,
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, $0, $1;\n\tmbarrier.arrive.shared::cluster.b64 _, [there]; }",
      2, (Val[]){mbarrier, block});
}

static void cluster_sync(Emitter *em) {
  emit_assembly(em, "barrier.cluster.arrive;\n\tbarrier.cluster.wait;", 0, NULL);
}

static void send_box(Emitter *em, bool adds, Val shared, Val map, int rank, const Val *coordinates) {
  Assembly assembly = begin_assembly(em);
  text_append(&assembly.text, "cp%s.async.bulk.tensor.%dd.global.shared::cta%s.bulk_group ",
              adds ? ".reduce" : "", rank, adds ? ".add" : "");
  append_box(&assembly, map, rank, coordinates);
  text_append(&assembly.text, "[%s];\n\tcp.async.bulk.commit_group;", add_input(&assembly, shared));
  finish_assembly(&assembly, false, NULL);
}

static void tma_store(Emitter *em, Val shared, Val map, int rank, const Val *coordinates) {
  send_box(em, false, shared, map, rank, coordinates);
}

static void tma_add(Emitter *em, Val shared, Val map, int rank, const Val *coordinates) {
  send_box(em, true, shared, map, rank, coordinates);
}

static Val elect(Emitter *em) {
  Assembly assembly = begin_assembly(em);
  text_append(&assembly.text, "elect.sync _|%s, 0xffffffff;", add_output(&assembly, int_type(em, 1)));
  Val is_elected;
  finish_assembly(&assembly, false, &is_elected);
  return is_elected;
}

static void tma_wait_stores(Emitter *em) {
  emit_assembly(em, "cp.async.bulk.wait_group.read 0;", 0, NULL);
}

static void tma_prefetch_map(Emitter *em, Val map) {
  emit_assembly(em, "prefetch.tensormap [$0];", 1, &map);
}

static void named_barrier(Emitter *em, Val barrier_number, int threads, bool waits) {
  emit_assembly(em, waits ? "bar.sync $0, $1;" : "bar.arrive $0, $1;", 2,
                (Val[]){barrier_number, const_i32(em, threads)});
}

static Val first_lane(Emitter *em, Val word) {
  return call_intrinsic(em, "llvm.nvvm.shfl.sync.idx.i32", 0, NULL, 4,
                        (Val[]){const_i32(em, -1), word, const_i32(em, 0), const_i32(em, 31)});
}

static void proxy_fence(Emitter *em) {
  emit_assembly(em, "fence.proxy.async.shared::cta;", 0, NULL);
}

static void setmaxnreg(Emitter *em, int count, bool more) {
  emit_assembly(em,
                arena_format(em->arena, "setmaxnreg.%s.sync.aligned.u32 %d;", more ? "inc" : "dec", count), 0,
                NULL);
}

/* For sm_90, CUDA 13.0's assembler merges two integer min or max into one of three operands, and loses the
 * negation of the middle one. So a negation subtracts from a zero that the assembler cannot see. */
static void hide_negation(Emitter *em, Val sub) {
  if (LLVMGetInstructionOpcode(sub) != LLVMSub || !LLVMIsNull(LLVMGetOperand(sub, 0)) || lanes_of(sub) > 1)
    return;
  Val zero = binary_by(em, LLVMLShr, special_register(em, "dynamic_smem_size"), 31);
  LLVMSetOperand(sub, 0, resize(em, zero, (int)LLVMGetIntTypeWidth(LLVMTypeOf(sub))));
}

/* NVPTX's straight-line strength reduction compares each gathered address with every earlier one of the same
 * base, which takes seconds for a few hundred. Past the first few, each gets a base of its own that later
 * folds away. */
static void separate_gathers(Emitter *em, Val address) {
  enum { MAX_COMPARED = 32 };
  if (!LLVMIsAGetElementPtrInst(address) || LLVMTypeOf(address) != pointer_type(em, PTX_GLOBAL) ||
      LLVMIsConstant(LLVMGetOperand(address, 1)))
    return;
  Val base = LLVMGetOperand(address, 0);
  int users = 0;
  for (LLVMUseRef use = LLVMIsConstant(base) ? NULL : LLVMGetFirstUse(base); use && users <= MAX_COMPARED;
       use = LLVMGetNextUse(use))
    users += LLVMIsAGetElementPtrInst(LLVMGetUser(use)) != NULL;
  if (users > MAX_COMPARED)
    LLVMSetOperand(address, 0, LLVMBuildFreeze(em->builder, base, ""));
}

void ptx_finish(Emitter *em) {
  visit_instructions(em, hide_negation);
  visit_instructions(em, separate_gathers);
}

GpuTarget ptx_target(int capability, GpuCapabilities capabilities) {
  /* These are an H100's. No other NVIDIA GPU has been measured. */
  GpuRates rates = {.cache_bytes = 48,
                    .memory_bytes = 13,
                    .operations = 128,
                    .fma_bytes = 400,
                    .mma_bytes = 2600,
                    .wgmma_bytes = 4096};
  return (GpuTarget){
      .machine = {.lane_bits = 5,
                  .registers = 65536,
                  .has = capabilities,
                  .matrices = ptx_matrices,
                  .matrix_count = COUNT_OF(ptx_matrices),
                  .rates = rates},
      .global_space = PTX_GLOBAL,
      .atomic_scope = "device",
      .converts_bf16 = true,
      .adds_f16_atomically = true,
      .adds_bf16_atomically = capability >= 90,
      .has_float_pairs = true,
      .override = ptx_math,
      .begin_kernel = begin_kernel,
      .barrier = barrier,
      .shuffle_xor = shuffle_xor,
      .match_bit = match_bit,
      .sync_warp = sync_warp,
      .mma = ptx_mma,
      .load_if = load_if,
      .store_if = store_if,
      .add_if = add_if,
      .print = print,
      .ldmatrix = ptx_ldmatrix,
      .mbarrier_init = mbarrier_init,
      .mbarrier_arrive = mbarrier_arrive,
      .mbarrier_wait = capability >= 90 ? wait_asleep : wait_by_polling,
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
      .wgmma = ptx_wgmma,
      .wgmma_wait = ptx_wgmma_wait,
      .hold_back = ptx_hold_back,
      .pin = ptx_pin,
      .named_barrier = named_barrier,
      .tma_multicast = tma_multicast,
      .cluster_arrive = cluster_arrive,
      .cluster_sync = cluster_sync,
      .setmaxnreg = setmaxnreg,
  };
}
