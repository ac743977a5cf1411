/* The CPU compiler: x86-64 and AArch64 machines as facts for plan/cpu and lower/cpu. */
#include "targets/cpu/compiler.h"

#include "base/fork.h"
#include "ir/estimate.h"
#include "lower/cpu/cpu.h"
#include "lower/llvm_text.h"
#include "targets/cpu/grid.h"
#include "targets/cpu/workers.h"
#include "targets/cpu/x86.h"

#include <llvm-c/TargetMachine.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define X86_TRIPLE "x86_64-unknown-linux-gnu"
#define ARM_TRIPLE "aarch64-unknown-linux-gnu"
#ifdef __aarch64__
#define HOST_TRIPLE ARM_TRIPLE
#else
#define HOST_TRIPLE X86_TRIPLE
#endif

/* The AArch64 back end makes fmaxnm of `x > 0 ? x : 0`, which gives a NaN for a signalling one. It does not
 * look through a frozen condition. */
static void freeze_condition(Emitter *em, Val select) {
  if (LLVMIsASelectInst(select) && LLVMIsAFCmpInst(LLVMGetOperand(select, 0)))
    LLVMSetOperand(select, 0, LLVMBuildFreeze(em->builder, LLVMGetOperand(select, 0), ""));
}

static void keep_selects(Emitter *em) {
  visit_instructions(em, freeze_condition);
}

typedef struct Level {
  const char *name;
  const char *triple, *cpu;
  const char *features[5]; /* a host with all of these is at least this level */
  CpuMachine machine;
} Level;

/* From the newest to the oldest. */
static const Level levels[] = {
    {"x86-64-v4",
     X86_TRIPLE,
     "x86-64-v4",
     {"+avx512f", "+avx512bw", "+avx512vl", "+avx512dq"},
     {.vector_bytes = 64,
      .vector_registers = 32,
      .masked_bytes = 1,
      .gathers = true,
      .converts_f16 = true,
      .cache_bytes = 1 << 20,
      .multiply_add = "FMA"}},
    {"x86-64-v3",
     X86_TRIPLE,
     "x86-64-v3",
     {"+avx2", "+fma", "+f16c"},
     {.vector_bytes = 32,
      .vector_registers = 16,
      .masked_bytes = 4,
      .converts_f16 = true,
      .cache_bytes = 512 << 10,
      .multiply_add = "FMA"}},
    {"x86-64",
     X86_TRIPLE,
     "x86-64",
     {0},
     {.vector_bytes = 16, .vector_registers = 16, .cache_bytes = 256 << 10, .multiply_add = "SSE2"}},
    /* Armv8.0's NEON, which has no masked accesses. */
    {"aarch64",
     ARM_TRIPLE,
     "generic",
     {0},
     {.vector_bytes = 16,
      .vector_registers = 32,
      .converts_f16 = true,
      .cache_bytes = 512 << 10,
      .multiply_add = "NEON"}},
};

/* Kiln has already vectorised and fused, so LLVM only has to tidy up. */
static const char passes[] =
    "function(lower-expect,sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(licm),early-cse)";

typedef struct CpuCompiler {
  Compiler base;
  Arena arena;
  const char *name;
  bool runs_here; /* Kiln's own server loads the code; anyone else needs the object's interface */
  LlvmTarget llvm;
  CpuTarget target;
} CpuCompiler;

static kiln_status propose(const Compiler *compiler, Function *function, const int64_t *slots,
                           Proposal *proposals, int *count) {
  Workload work = ir_estimate(function, slots);
  double each = work.programs / workers_limit();
  /* Edge tiles end early, so the threads end at different times. */
  bool is_even = work.programs <= 1 || work.kept[0] * work.kept[1] == 1;
  double waves = is_even ? ceil(each) : fmax(each, 1) + 0.3;
  double cycles = waves * cpu_program_cycles(&((const CpuCompiler *)compiler)->target.machine, &work);
  proposals[0] = (Proposal){.cost = cycles + (work.programs > 1 ? CYCLES_PER_THREAD : 0)};
  *count = 1;
  return KILN_OK;
}

typedef struct CpuCompilation {
  const CpuCompiler *cpu;
  const CompileOptions *options;
  const CpuPlan *plan;
  LaunchPlan *launch;
} CpuCompilation;

static void plan(Function *function, void *context, Remarks *remarks) {
  CpuCompilation *job = context;
  job->plan = cpu_plan(function, &job->cpu->target.machine, remarks);
}

static void print_plan(const void *job, Text *text) {
  cpu_print_plan(((const CpuCompilation *)job)->plan, text);
}

static void emit(Emitter *em, void *context) {
  const CpuCompilation *job = context;
  const CpuTarget *target = &job->cpu->target;
  job->launch->scratch_bytes = cpu_emit(em, target, job->plan, job->options->symbol);
  job->launch->inner_axis = job->plan->inner_axis;
  job->launch->atomics = (int32_t)job->plan->atomics;
  Workload work = ir_estimate(em->function, NULL);
  job->launch->program_work =
      work.is_fixed ? (int32_t)fmin(cpu_program_cycles(&target->machine, &work), INT32_MAX) : INT32_MAX;
  if (!job->cpu->runs_here)
    cpu_add_interface(em, job->launch);
}

static kiln_status compile(const Compiler *compiler, Function *function, const CompileOptions *options,
                           Code *code) {
  const CpuCompiler *cpu = (const CpuCompiler *)compiler;
  *code = (Code){.plan.slot_count = kernel_slot_count(function)};
  CpuCompilation job = {.cpu = cpu, .options = options, .launch = &code->plan};
  return llvm_compile(&cpu->llvm, function, (Lowering){plan, print_plan, emit, &job}, options, &code->bytes,
                      &code->size);
}

static kiln_status compile_llvm(const Compiler *compiler, const char *text, size_t size, Code *code) {
  return llvm_compile_text(((const CpuCompiler *)compiler)->llvm, text, size, &code->bytes, &code->size);
}

static void destroy(Compiler *compiler) {
  arena_free(&((CpuCompiler *)compiler)->arena);
  free(compiler);
}

static const char *take_message(Arena *arena, char *message) {
  const char *copy = arena_format(arena, "%s", message);
  LLVMDisposeMessage(message);
  return copy;
}

bool has_feature(const char *features, const char *feature) {
  const char *found = strstr(features, feature);
  while (found && !strchr(",", found[strlen(feature)]))
    found = strstr(found + 1, feature);
  return found;
}

static bool host_runs(const char *host_features, const Level *level) {
  for (const char *const *feature = level->features; *feature; feature++)
    if (!has_feature(host_features, *feature))
      return false;
  return strcmp(level->triple, HOST_TRIPLE) == 0;
}

static const Level *find_level(CpuCompiler *cpu, bool is_host, const char *host_features) {
  for (const Level *level = levels; level < levels + COUNT_OF(levels); level++)
    if (is_host ? host_runs(host_features, level) : strcmp(level->name, cpu->name) == 0)
      return level;
  arena_throw(&cpu->arena,
              fail(KILN_ERROR_UNAVAILABLE,
                   "there is no CPU target '%s'; try host, x86-64, x86-64-v3, x86-64-v4 or aarch64",
                   cpu->name));
}

static void describe(void *context) {
  CpuCompiler *cpu = context;
  bool is_host = strcmp(cpu->name, "host") == 0;
  const char *host_features = take_message(&cpu->arena, LLVMGetHostCPUFeatures());
  const Level *level = find_level(cpu, is_host, host_features);
  if (cpu->runs_here && !host_runs(host_features, level))
    arena_throw(&cpu->arena, fail(KILN_ERROR_UNAVAILABLE,
                                  "KILN_CPU_TARGET is %s, which this processor cannot run", cpu->name));
  cpu->target.machine = level->machine;
  cpu->llvm = (LlvmTarget){.triple = level->triple,
                           .cpu = is_host ? take_message(&cpu->arena, LLVMGetHostCPUName()) : level->cpu,
                           .features = is_host ? host_features : "",
                           .passes = passes,
                           .finish = strcmp(level->triple, ARM_TRIPLE) == 0 ? keep_selects : NULL};
  if (strcmp(level->triple, X86_TRIPLE) == 0)
    x86_complete_target(&cpu->target, cpu->llvm.features);
  if (is_host && sysconf(_SC_LEVEL2_CACHE_SIZE) > 0)
    cpu->target.machine.cache_bytes = (int)sysconf(_SC_LEVEL2_CACHE_SIZE);
  cpu->base.fingerprint = arena_format(&cpu->arena, "%s %s %s cache %d%s%s LLVM %s", level->name,
                                       cpu->llvm.cpu, cpu->llvm.features, cpu->target.machine.cache_bytes,
                                       cpu->target.matrix_unit ? " tiles" : "",
                                       cpu->runs_here ? "" : " interface", llvm_version());
}

static kiln_status create(const char *target, bool runs_here, Compiler **compiler) {
  CpuCompiler *cpu = calloc(1, sizeof *cpu);
  if (!cpu)
    return out_of_host_memory();
  const char *chosen = getenv("KILN_CPU_TARGET");
  cpu->name = strcmp(target, "host") == 0 && chosen && *chosen ? chosen : target;
  cpu->runs_here = runs_here;
  cpu->base = (Compiler){.cores = runs_here ? workers_limit() : 0,
                         .launch_cost = CYCLES_PER_THREAD,
                         .propose = propose,
                         .compile = compile,
                         .compile_llvm = compile_llvm,
                         .destroy = destroy};
  fork_defer();
  kiln_status status = arena_run(&cpu->arena, describe, cpu);
  fork_allow();
  *compiler = status == KILN_OK ? &cpu->base : NULL;
  if (status != KILN_OK)
    destroy(&cpu->base);
  return status;
}

kiln_status cpu_compiler_create(const char *target, Compiler **compiler) {
  return create(target, false, compiler);
}

kiln_status cpu_compiler_for_device(Compiler **compiler) {
  return create("host", true, compiler);
}
