#include "targets/gpu/compiler.h"

#include "lower/llvm_text.h"
#include "runtime/support.h"

#include <stdio.h>
#include <stdlib.h>

enum { LAUNCH_CYCLES = 4000 };

typedef struct GpuCompiler {
  Compiler base;
  GpuTarget gpu;
  LlvmTarget llvm;
  Linker *link;
  char fingerprint[128];
} GpuCompiler;

static kiln_status propose(const Compiler *compiler, Function *function, const int64_t *slots,
                           Proposal *proposals, int *count) {
  GpuProposal found[MAX_PROPOSALS];
  TRY(gpu_propose(&((const GpuCompiler *)compiler)->gpu.machine, function, slots, found, MAX_PROPOSALS,
                  count));
  for (int i = 0; i < *count; i++)
    proposals[i] = (Proposal){
        {{found[i].knobs.warps, found[i].knobs.stages, found[i].knobs.cluster, found[i].knobs.blocks}},
        found[i].cycles};
  return KILN_OK;
}

typedef struct GpuCompilation {
  const GpuCompiler *compiler;
  const CompileOptions *options;
  const GpuPlan *plan;
} GpuCompilation;

static void plan(Function *function, void *context, Remarks *remarks) {
  GpuCompilation *job = context;
  const int32_t *knobs = job->options->knobs.values;
  job->plan = gpu_plan(function, &job->compiler->gpu.machine,
                       (GpuKnobs){knobs[0], knobs[1], knobs[2], knobs[3]}, remarks);
}

static void print_plan(const void *job, Text *text) {
  gpu_print_plan(((const GpuCompilation *)job)->plan, text);
}

static void emit(Emitter *em, void *context) {
  const GpuCompilation *job = context;
  gpu_emit(em, &job->compiler->gpu, job->plan, job->options->symbol);
}

static kiln_status finish_binary(const GpuCompiler *self, Code *code) {
  kiln_status status = self->link ? self->link(code) : KILN_OK;
  if (status != KILN_OK) {
    free(code->bytes);
    code->bytes = NULL;
  }
  return status;
}

static kiln_status compile(const Compiler *compiler, Function *function, const CompileOptions *options,
                           Code *code) {
  const GpuCompiler *self = (const GpuCompiler *)compiler;
  *code = (Code){0};
  GpuCompilation job = {.compiler = self, .options = options};
  TRY(llvm_compile(&self->llvm, function, (Lowering){plan, print_plan, emit, &job}, options, &code->bytes,
                   &code->size));
  if (job.plan)
    code->plan = job.plan->launch;
  return options->stage == KILN_STAGE_BIN ? finish_binary(self, code) : KILN_OK;
}

static kiln_status compile_llvm(const Compiler *compiler, const char *text, size_t size, Code *code) {
  const GpuCompiler *self = (const GpuCompiler *)compiler;
  TRY(llvm_compile_text(self->llvm, text, size, &code->bytes, &code->size));
  return finish_binary(self, code);
}

static void destroy(Compiler *compiler) {
  free(compiler);
}

kiln_status gpu_compiler_create(GpuTarget gpu, LlvmTarget llvm, Linker *link, Compiler **compiler) {
  GpuCompiler *self = malloc(sizeof *self);
  if (!self)
    return out_of_host_memory();
  *self = (GpuCompiler){.gpu = gpu, .llvm = llvm, .link = link};
  snprintf(self->fingerprint, sizeof self->fingerprint, "%s %s multiprocessors %d shared %d LLVM %s",
           llvm.cpu, llvm.features, gpu.machine.multiprocessors, gpu.machine.shared_bytes, llvm_version());
  self->base = (Compiler){.fingerprint = self->fingerprint,
                          .wants_pitched = gpu.machine.has.tma,
                          .cores = gpu.machine.multiprocessors,
                          .launch_cost = LAUNCH_CYCLES,
                          .knob_names = {"gpu.warps", "gpu.stages", "gpu.cluster", "gpu.blocks"},
                          .propose = propose,
                          .compile = compile,
                          .compile_llvm = compile_llvm,
                          .destroy = destroy};
  *compiler = &self->base;
  return KILN_OK;
}
