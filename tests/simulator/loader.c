/* From the lowering's LLVM IR to host code. Each kernel runs briefly, so it is compiled with no effort. */
#include "tests/simulator/machine.h"

#include <llvm-c/IRReader.h>
#include <llvm-c/TargetMachine.h>
#include <string.h>

#define HARDWARE(name) {#name, (void (*)(void))(name)}
static const struct {
  const char *name;
  void (*function)(void);
} hardware[] = {
    HARDWARE(sim_barrier),
    HARDWARE(sim_sync_warp),
    HARDWARE(sim_cluster_sync),
    HARDWARE(sim_cluster_arrive),
    HARDWARE(sim_tma_multicast),
    HARDWARE(sim_shuffle_xor),
    HARDWARE(sim_ballot),
    HARDWARE(sim_first_lane),
    HARDWARE(sim_setmaxnreg),
    HARDWARE(sim_access_shared),
    HARDWARE(sim_access_global),
    HARDWARE(sim_load_if),
    HARDWARE(sim_store_if),
    HARDWARE(sim_proxy_fence),
    HARDWARE(sim_mbarrier_init),
    HARDWARE(sim_mbarrier_arrive),
    HARDWARE(sim_mbarrier_wait),
    HARDWARE(sim_cp_async),
    HARDWARE(sim_cp_async_arrive),
    HARDWARE(sim_tma_expect_bytes),
    HARDWARE(sim_tma_load),
    HARDWARE(sim_named_barrier),
    HARDWARE(sim_tma_store),
    HARDWARE(sim_tma_wait_stores),
    HARDWARE(sim_tma_prefetch_map),
    HARDWARE(sim_wgmma_begin),
    HARDWARE(sim_wgmma_commit),
    HARDWARE(sim_wgmma_wait),
    HARDWARE(sim_mma),
    HARDWARE(sim_ldmatrix),
    HARDWARE(sim_wgmma),
    HARDWARE(sim_tma_add),
    HARDWARE(sim_elect),
    HARDWARE(sim_add_if),
};

enum { MAX_HARDWARE_ARGUMENTS = 16 };

Val call_hardware(Emitter *em, const char *name, LLVMTypeRef result, int count, Val *args) {
  LLVMTypeRef types[MAX_HARDWARE_ARGUMENTS];
  for (int i = 0; i < count; i++)
    types[i] = LLVMTypeOf(args[i]);
  LLVMTypeRef type =
      LLVMFunctionType(result ? result : LLVMVoidTypeInContext(em->context), types, (unsigned)count, false);
  Val function = LLVMGetNamedFunction(em->module, name);
  if (!function) {
    function = LLVMAddFunction(em->module, name, type);
    add_attribute(em, function, LLVMAttributeFunctionIndex, "convergent", 0);
    add_attribute(em, function, LLVMAttributeFunctionIndex, "nounwind", 0);
  }
  return LLVMBuildCall2(em->builder, type, function, args, (unsigned)count, "");
}

/* A GPU wants every access aligned to its whole size. */
static void check_access(Emitter *em, Val access) {
  bool loads = LLVMIsALoadInst(access), stores = LLVMIsAStoreInst(access);
  if (!loads && !stores && !LLVMIsAAtomicRMWInst(access) && !LLVMIsAAtomicCmpXchgInst(access))
    return;
  Val address = LLVMGetOperand(access, stores), value = loads ? access : LLVMGetOperand(access, !stores);
  Val bytes =
      const_i32(em, (int64_t)LLVMStoreSizeOfType(LLVMGetModuleDataLayout(em->module), LLVMTypeOf(value)));
  Val args[] = {address, bytes, bytes, const_i32(em, loads ? READ : stores ? WRITE : ATOMIC)};
  LLVMPositionBuilderBefore(em->builder, access);
  if (LLVMTypeOf(address) == pointer_type(em, SHARED_SPACE))
    call_hardware(em, "sim_access_shared", NULL, 4, args);
  else if (LLVMTypeOf(address) == pointer_type(em, GLOBAL_SPACE))
    call_hardware(em, "sim_access_global", NULL, 3, args);
}

/* The back end calls this for arithmetic on bf16, and takes the result from the low bits of a float's register. */
static float round_to_bf16(float value) {
  uint32_t bits = (uint32_t)bits_from_double(KILN_BF16, value);
  memcpy(&value, &bits, sizeof value);
  return value;
}

static void define_bf16_rounding(Emitter *em) {
  LLVMTypeRef single = LLVMFloatTypeInContext(em->context);
  Val function = begin_function(em, "__truncsfbf2", single, 1, &single), value = LLVMGetParam(function, 0);
  Val callee = LLVMConstIntToPtr(const_i64(em, (intptr_t)round_to_bf16), pointer_type(em, 0));
  LLVMBuildRet(em->builder,
               LLVMBuildCall2(em->builder, LLVMGlobalGetValueType(function), callee, &value, 1, ""));
}

static void connect_to_hardware(Emitter *em) {
  define_bf16_rounding(em);
  for (Val function = LLVMGetFirstFunction(em->module); function; function = LLVMGetNextFunction(function))
    for (LLVMBasicBlockRef part = LLVMGetFirstBasicBlock(function); part; part = LLVMGetNextBasicBlock(part))
      for (Val at = LLVMGetFirstInstruction(part); at; at = LLVMGetNextInstruction(at))
        check_access(em, at);
  for (int i = 0; i < COUNT_OF(hardware); i++) {
    Val declared = LLVMGetNamedFunction(em->module, hardware[i].name);
    Val address = const_i64(em, (intptr_t)hardware[i].function);
    if (declared)
      LLVMReplaceAllUsesWith(declared, LLVMConstIntToPtr(address, pointer_type(em, 0)));
  }
}

static kiln_status fail_with(char *message) {
  fail(KILN_ERROR_INTERNAL, "cannot compile the simulated kernel: %s", message);
  LLVMDisposeMessage(message);
  return KILN_ERROR_INTERNAL;
}

static kiln_status generate(LLVMModuleRef module, LLVMMemoryBufferRef *output) {
  LLVMTargetRef back_end = NULL;
  char *message = NULL;
  if (LLVMGetTargetFromTriple(LLVMGetTarget(module), &back_end, &message))
    return fail_with(message);
  char *features = LLVMGetHostCPUFeatures(), *classifies = strstr(features, "+avx512dq");
  if (classifies) /* see x86_scalar_extreme */
    *classifies = '-';
  LLVMTargetMachineRef machine =
      LLVMCreateTargetMachine(back_end, LLVMGetTarget(module), "x86-64", features, LLVMCodeGenLevelNone,
                              LLVMRelocPIC, LLVMCodeModelDefault);
  bool failed = LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &message, output);
  LLVMDisposeTargetMachine(machine);
  LLVMDisposeMessage(features);
  return failed ? fail_with(message) : KILN_OK;
}

static kiln_status compile(Emitter *em, const kiln_code *code, LLVMMemoryBufferRef *output) {
  char *message = NULL;
  LLVMMemoryBufferRef text =
      LLVMCreateMemoryBufferWithMemoryRange(code->bytes, code->byte_count, code->entry, true);
  if (LLVMParseIRInContext(em->context, text, &em->module, &message))
    return fail_with(message);
  connect_to_hardware(em);
  return generate(em->module, output);
}

kiln_status load_kernel(const kiln_code *code, LoadedObject **object, KernelEntry **entry) {
  Emitter em = {.context = LLVMContextCreate()};
  em.builder = LLVMCreateBuilderInContext(em.context);
  LLVMMemoryBufferRef output = NULL;
  kiln_status status = compile(&em, code, &output);
  LLVMDisposeBuilder(em.builder);
  LLVMContextDispose(em.context);
  TRY(status);
  kiln_program *found = NULL;
  status = object_load(&(kiln_code){.bytes = LLVMGetBufferStart(output),
                                    .byte_count = LLVMGetBufferSize(output),
                                    .entry = code->entry},
                       object, &found);
  LLVMDisposeMemoryBuffer(output);
  *entry = (KernelEntry *)(void (*)(void))found;
  return status;
}
