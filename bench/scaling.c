/* How the compiler's time grows with a kernel. Nothing runs, and no cache is involved. */
#include "bench.h"
#include "cli.h"
#include "timing.h"

#include <stdio.h>

extern const char long_source[];

typedef struct Compilation {
  kiln_kernel *kernel;
  const char *target;
  kiln_variant variant;
} Compilation;

static double time_compiler(void *state, int count) {
  const Compilation *job = state;
  (void)count;
  char *code;
  size_t size;
  double start = now();
  must(kiln_kernel_emit(job->kernel, job->target, &job->variant, KILN_STAGE_BIN, &code, &size));
  kiln_free(code);
  return now() - start;
}

/* `choice` is a list of NAME=VALUE, and names the contender. */
static Contender enter(const Settings *settings, kiln_type type, const char *source, const char *choice) {
  Compilation *job = allocate(1, sizeof *job);
  Defines pins = {0};
  defines_parse_choice(&pins, choice);
  *job = (Compilation){create_kernel(source, NULL, &pins), settings->is_gpu ? "sm_90a" : NULL,
                       settings->variant};
  job->variant.float_type = type;
  Contender contender = {.state = job, .time = time_compiler};
  snprintf(contender.score.name, sizeof contender.score.name, "%s", choice);
  return contender;
}

static void compare(const Settings *settings, kiln_type type, const char *source, const char *larger,
                    const char *smaller, Row *row) {
  Contender contenders[] = {enter(settings, type, source, larger), enter(settings, type, source, smaller)};
  snprintf(row->choice.text, sizeof row->choice.text, "%s", larger);
  race(contenders, LENGTH(contenders), false, row);
}

/* A GPU holds its tiles in registers, so they start smaller. */
void measure_growth_with_tile(const Settings *settings, const Workload *workload, Row *row) {
  static const char *const rows[][2] = {{"N=65536", "N=4096"}, {"N=16384", "N=1024"}};
  static const char *const dots[][2] = {{"BM=256 BN=256 BK=64", "BM=64 BN=64 BK=64"},
                                        {"BM=128 BN=256 BK=64", "BM=32 BN=64 BK=64"}};
  const Operation *operation = find_operation(workload->operation);
  const char *const *choices = (operation->formula == MATMUL ? dots : rows)[settings->is_gpu];
  compare(settings, workload->type, operation->source, choices[0], choices[1], row);
}

void measure_growth_with_length(const Settings *settings, const Workload *workload, Row *row) {
  static const char *const lengths[][2] = {{"STAGES=200", "STAGES=20"}, {"STAGES=50", "STAGES=5"}};
  const char *const *choices = lengths[settings->is_gpu];
  compare(settings, workload->type, long_source, choices[0], choices[1], row);
}
