#include "runtime/jit/build.h"

#include "base/clock.h"
#include "ir/elaborate.h"
#include "runtime/dispatch_cache.h"
#include "runtime/jit/flatten.h"
#include "runtime/jit/job.h"
#include "runtime/jit/splitting.h"
#include "runtime/profile.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Build {
  Device *device;
  const CompileRequest *request;
  const Candidate *candidate;
  Function *function;  /* as elaborated */
  char *configuration; /* as text */
  Hash key;            /* in the cache on disk, if is_cached */
} Build;

static bool is_cached(const Build *build) {
  return !build->device->target->is_reference && build->request->compiler->fingerprint;
}

static kiln_status find_key(Build *build) {
  const CompileRequest *request = build->request;
  build->key = hash_add_text(hash_bytes(build->configuration, strlen(build->configuration)),
                             request->compiler->fingerprint);
  build->key = hash_add_text(build->key, request_symbol(request));
  /* Line tables also depend on each file's name and on how its text is laid out. */
  const kiln_module *module = request->kernel->module;
  for (int i = 0; request->has_line_tables && i < module->files.count; i++) {
    const SourceFile *file = module->files.items[i];
    build->key = hash_add_text(build->key, file->path ? file->path : file->name);
    build->key = hash_add(build->key, file->text ? file->text : "", file->size);
  }
  return function_hash(request->kernel, build->function, &build->key);
}

/* Dumping */

/* NULL if nothing is to be dumped. */
static const char *dump_folder(const Build *build) {
  const char *folder = getenv("KILN_DUMP_DIR");
  return folder && *folder && is_cached(build) && !build->request->kernel->body ? folder : NULL;
}

/* Frees the bytes. */
static void dump(const Build *build, const char *folder, const char *ending, char *bytes, size_t size) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s-%08x.%s", folder, build->request->kernel->routine->name,
           (unsigned)build->key.low, ending);
  make_folders(folder);
  FILE *file = fopen(path, "wbe");
  bool written = file && fwrite(bytes, 1, size, file) == size;
  if (!file || fclose(file) != 0 || !written)
    log_message(KILN_LOG_WARNING, "cannot write %s: %s", path, strerror(errno));
  else
    log_message(KILN_LOG_DEBUG, "dumped [%s] to %s", build->configuration, path);
  free(bytes);
}

/* Each stage up to the first that fails, which the real compilation then reports. */
static void dump_stages(const Build *build, const char *folder) {
  static const struct {
    kiln_stage stage;
    const char *ending;
  } stages[] = {{KILN_STAGE_IR, "kiln"}, {KILN_STAGE_OPT, "opt.kiln"}, {KILN_STAGE_PLAN, "plan"},
                {KILN_STAGE_LLVM, "ll"}, {KILN_STAGE_ASM, "s"},        {KILN_STAGE_BIN, "bin"}};
  for (int i = 0; i < COUNT_OF(stages); i++) {
    Code code = {0};
    if (candidate_emit(build->request, build->candidate, stages[i].stage, &code) != KILN_OK)
      return;
    dump(build, folder, stages[i].ending, code.bytes, code.size);
  }
}

static void print_artifact(const void *artifact, Text *text) {
  artifact_print(artifact, text);
}

static void dump_artifact(const Build *build, const char *folder, const Artifact *artifact) {
  char *text = NULL;
  size_t size = 0;
  if (print_to_heap(print_artifact, artifact, &text, &size) == KILN_OK)
    dump(build, folder, "artifact", text, size);
}

/* Making the artifact */

typedef struct Draft {
  const Build *build;
  Artifact artifact; /* which borrows from the kernel, the build and the code */
} Draft;

static void describe_entry(void *context) {
  Draft *draft = context;
  const Compiler *compiler = draft->build->request->compiler;
  Artifact *artifact = &draft->artifact;
  artifact->signature =
      function_signature(draft->build->request->kernel, draft->build->function, &artifact->arena);
  if (compiler->describe_entry) {
    compiler->describe_entry(compiler, draft->build->function, artifact);
    return;
  }
  artifact->symbol = request_symbol(draft->build->request);
  artifact->plan.slot_count = kernel_slot_count(draft->build->function);
}

/* The caller frees the bytes. */
static kiln_status encode(const Build *build, const Code *code, char **bytes, size_t *size) {
  Draft draft = {build,
                 {.specialization = build->function->specialization,
                  .configuration = build->configuration,
                  .plan = code->plan,
                  .format = build->device->target->format,
                  .code = code->bytes,
                  .code_size = code->size}};
  Artifact *artifact = &draft.artifact;
  kiln_status status = flatten_source(build->function, artifact);
  if (status == KILN_OK)
    status = arena_run(&artifact->arena, describe_entry, &draft);
  if (status == KILN_OK)
    status = artifact_encode(artifact, bytes, size);
  artifact_free(artifact);
  return status;
}

/* A new artifact goes through its stored form too, so what is launched now is what a later process will
 * read. */
static kiln_status compile(const Build *build, Artifact *artifact) {
  const char *name = build->request->kernel->routine->name;
  Device *device = build->device;
  double start = clock_seconds();
  Code code = {0};
  TRY(candidate_compile(build->request, build->candidate, KILN_STAGE_BIN, &code));
  if (build->request->compiler->fingerprint) {
    log_message(KILN_LOG_INFO, "compiled %s [%s] for %s in %.1f ms", name, build->configuration,
                device->facts.name, (clock_seconds() - start) * 1e3);
    profile_span(device, ACTIVITY_COMPILE, name, build->configuration, start);
  }
  char *bytes = NULL;
  size_t size = 0;
  kiln_status status = encode(build, &code, &bytes, &size);
  free(code.bytes);
  TRY(status);
  if (is_cached(build))
    cache_write(&device->cache, build->key, bytes, size);
  status = artifact_decode(bytes, size, artifact);
  free(bytes);
  return status;
}

/* Gives KILN_ERROR_IO on a miss. The key does not depend on where the kernel stands in which file, so the
 * header and the assertions, whose errors cite that, are made afresh. */
static kiln_status recall(const Build *build, Artifact *artifact) {
  char *bytes = NULL;
  size_t size = 0;
  if (!is_cached(build) || !cache_read(&build->device->cache, build->key, &bytes, &size))
    return KILN_ERROR_IO;
  kiln_status status = artifact_decode(bytes, size, artifact);
  free(bytes);
  TRY(status);
  const Routine *routine = build->function->kernel;
  bool is_expected = artifact->format == build->device->target->format &&
                     artifact->signature.is_external == build->request->kernel->base.signature.is_external &&
                     artifact->signature.slot_count == parameter_slot(routine, routine->parameters.count) &&
                     artifact->assertion_count == build->function->assertions.count;
  status = is_expected ? flatten_source(build->function, artifact) : KILN_ERROR_IO;
  if (status != KILN_OK)
    artifact_free(artifact);
  return status;
}

static kiln_status make_artifact(Build *build, Artifact *artifact) {
  TRY(describe_candidate(build->request->compiler, build->function, build->candidate, &build->configuration));
  if (is_cached(build))
    TRY(find_key(build));
  const char *folder = dump_folder(build);
  if (folder)
    dump_stages(build, folder);
  kiln_status status = recall(build, artifact);
  TRY(status == KILN_ERROR_IO ? compile(build, artifact) : status);
  if (folder)
    dump_artifact(build, folder, artifact);
  return KILN_OK;
}

/* Loading */

static kiln_status build_and_load(Build *build, Executable **result) {
  const SourceKernel *kernel = build->request->kernel;
  Artifact artifact;
  TRY(candidate_elaborate(build->request, build->candidate, &build->function));
  TRY(make_artifact(build, &artifact));
  HostCode host = {kernel->body ? kernel->body->function : NULL,
                   build->device->target->is_reference ? build->function : NULL};
  TRY(executable_load(build->device, &artifact, host, result));
  if (host.ir)
    build->function = NULL;
  return KILN_OK;
}

/* The caller releases the result, which is not evicted until then. */
static kiln_status executable_get(const Dispatch *dispatch, const CompileRequest *request,
                                  const Candidate *candidate, Executable **result) {
  Hash key =
      hash_add(hash_bytes(candidate, sizeof *candidate), request->specialization, sizeof(Specialization));
  *result = dispatch_cache_find_executable(dispatch, key);
  if (*result)
    return KILN_OK;
  Build build = {.device = dispatch->client->device, .request = request, .candidate = candidate};
  kiln_status status = build_and_load(&build, result);
  free(build.configuration);
  ir_destroy(build.function);
  if (status == KILN_OK)
    dispatch_cache_add_executable(dispatch->kernel, key, *result);
  return status;
}

/* The kernels of a split candidate are built at once, so that it is ready as soon as any other. */
typedef struct SplitBuild {
  const Dispatch *dispatch;
  const CompileRequest *request;
  const Candidate *candidate;
  int count;
  atomic_int next;
  Executable *executables[SPLIT_KERNEL_COUNT];
  Failure failures[SPLIT_KERNEL_COUNT];
} SplitBuild;

static kiln_status build_split_kernel(SplitBuild *split, SplitKernel kernel) {
  Candidate candidate = *split->candidate;
  if (kernel != KERNEL_OF_PARTS)
    TRY(find_other_kernel(split->request, split->candidate, kernel, &candidate, &(double){0}));
  return executable_get(split->dispatch, split->request, &candidate, &split->executables[kernel]);
}

static void *build_split_kernels(void *context) {
  SplitBuild *split = context;
  for (int kernel = split->next++; kernel < split->count; kernel = split->next++) {
    failure_keep(&split->failures[kernel], build_split_kernel(split, (SplitKernel)kernel));
    if (split->failures[kernel].status != KILN_OK)
      break;
  }
  return NULL;
}

static kiln_status build_and_add_steps(SplitBuild *split, Configuration *configuration) {
  Executable *const *executables = split->executables;
  TRY(run_on_threads(split->count, build_split_kernels, split));
  for (int kernel = 0; kernel < split->count; kernel++)
    TRY(failure_take(&split->failures[kernel]));
  if (split->candidate->is_stream)
    TRY(configuration_add_step(configuration, executables[KERNEL_OF_FULL_WAVES], NULL));
  return configure_split(&split->dispatch->kernel->signature, executables[KERNEL_OF_PARTS],
                         executables[KERNEL_OF_FINISH], configuration);
}

static kiln_status configure_with_finish(const Dispatch *dispatch, const CompileRequest *request,
                                         const Candidate *candidate, Configuration *configuration) {
  SplitBuild split = {.dispatch = dispatch,
                      .request = request,
                      .candidate = candidate,
                      .count = candidate->is_stream ? SPLIT_KERNEL_COUNT : KERNEL_OF_FULL_WAVES};
  kiln_status status = build_and_add_steps(&split, configuration);
  for (int kernel = 0; kernel < split.count; kernel++)
    if (split.executables[kernel])
      executable_release(split.executables[kernel]);
  return status;
}

static kiln_status configure_whole(const Dispatch *dispatch, const CompileRequest *request,
                                   const Candidate *candidate, Configuration *configuration) {
  Executable *executable = NULL;
  TRY(executable_get(dispatch, request, candidate, &executable));
  kiln_status status = configuration_add_step(configuration, executable, NULL);
  executable_release(executable);
  return status;
}

kiln_status candidate_configure(const Dispatch *dispatch, const CompileRequest *request,
                                const Candidate *candidate, Configuration *configuration) {
  kiln_status status = candidate->parts > 1
                           ? configure_with_finish(dispatch, request, candidate, configuration)
                           : configure_whole(dispatch, request, candidate, configuration);
  if (status != KILN_OK)
    configuration_clear(configuration);
  return status;
}
