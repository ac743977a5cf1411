/* The benchmark's parts. Each row is measured in a process of its own, which starts with cold caches, takes
 * only that row down if it crashes, and frees everything by exiting. */
#ifndef KILN_BENCH_BENCH_H
#define KILN_BENCH_BENCH_H

#include "options.h"
#include "workloads.h"

enum {
  MAX_CONTENDERS = 4,
  ENQUEUE_BATCH = 256, /* launches in a row that a GPU's queue takes without blocking */
};

typedef struct Settings {
  const char *device;
  bool is_gpu;
  int gpu_index;
  kiln_variant variant;
  Defines pins;
  const char *kernel_file; /* replaces the built-in kernel, unless NULL */
  bool without_peers;
} Settings;

/* What one contender achieved in a row. */
typedef struct Score {
  char name[48];
  double seconds; /* the median; 0 if it has none */
  char note[160]; /* why it has none */
} Score;

typedef enum RowKind {
  ROW_CEILING,  /* the best score counts */
  ROW_WORKLOAD, /* the first score is Kiln's, and the others are its peers' */
  ROW_LATENCY,  /* likewise, with no work to divide by */
} RowKind;

/* Plain data, since it crosses from one process to another. */
typedef struct Row {
  RowKind kind;
  Label name;
  double flops, bytes; /* of one run; at most one is set */
  bool is_f32;         /* so that the FMA ceiling applies */
  Score scores[MAX_CONTENDERS];
  int score_count;
  Label choice;
  double first_launch; /* seconds, with compiling and tuning */
  char error[2048];
} Row;

/* Kiln, a peer or a probe, ready to run one problem. */
typedef struct Contender {
  Score score;
  void *state;
  double (*time)(void *state, int count); /* seconds a run, over `count` runs; negative if one failed */
  void (*read)(void *state, const Array *output); /* NULL if runs write to the problem's output directly */
} Contender;

/* Kiln's side of a problem. */
typedef struct Launch {
  kiln_client *client;
  kiln_kernel *kernel;
  kiln_arg args[MAX_TENSORS + 1];
  size_t arg_count;
  int64_t b_shape[2], b_strides[2]; /* of a transposed B */
  struct Launch *flush;             /* evicts a GPU's L2 cache */
} Launch;

/* measure.c */

/* The one kernel of `file`, or of `source` if that is NULL. */
kiln_kernel *create_kernel(const char *source, const char *file, const Defines *pins);

Launch *launch_create(const Settings *settings, const Problem *problem);

/* A launch that zeroes `count` integers. */
Launch *launch_create_clear(kiln_client *client, int64_t count);

/* Seconds on the host's clock until one launch has finished. */
double launch_and_wait(const Launch *launch);

/* Copies the launch's output into the problem's. */
void launch_read(const Launch *launch, const Problem *problem);

/* Dies unless the launch's output matches the reference. */
void launch_verify(const Settings *settings, const Launch *launch, const Problem *problem);

/* Times the contenders in turns, and appends their scores to the row. With `in_batches`, a sample is the mean
 * of many runs in a row. */
void race(Contender *contenders, int count, bool in_batches, Row *row);

void measure_workload(const Settings *settings, const Workload *workload, Row *row);

/* overhead.c */

void measure_compile(const Settings *settings, const Workload *workload, Row *row);
void measure_launch_cost(const Settings *settings, const Workload *workload, Row *row);
void measure_warm_start(const Settings *settings, const Workload *workload, Row *row);
void run_once(const Settings *settings, const Workload *workload);

/* scaling.c: the compiler's time for a larger kernel, beside that for a smaller one. */

void measure_growth_with_tile(const Settings *settings, const Workload *workload, Row *row);
void measure_growth_with_length(const Settings *settings, const Workload *workload, Row *row);

/* tensors.c: a workload's problem as tensor ops. That of bias_gelu stands for a chain of ten. */

void measure_tensor_ops(const Settings *settings, const Workload *workload, Row *row);
void measure_tensor_op_cost(const Settings *settings, const Workload *workload, Row *row);

/* ceiling_cpu.c and cuda.c */

void measure_cpu_fma(Row *row);
void measure_cpu_copy(Row *row);
void measure_gpu_fma(int gpu_index, Row *row);
void measure_gpu_copy(int gpu_index, Row *row);

/* The host's time in cuLaunchKernel, for an empty kernel. */
Contender bare_launch(int gpu_index);

/* The peers. One that has no such operation returns false.
 * One that is missing or declines the problem returns true, with a note and no `time`. */

bool openblas_enter(const Problem *problem, Contender *contender);
bool onednn_enter(const Problem *problem, Contender *contender);
bool cublas_enter(const Problem *problem, int gpu_index, Contender *contender);

/* report.c */

typedef struct Report {
  bool is_json;
  int rows;
  double peak_flops, peak_bytes; /* a second, once the ceilings are in */
} Report;

/* Figures are 0 where they do not apply. */
typedef struct Summary {
  double seconds, of_ceiling, of_peer;
} Summary;

void report_begin(const Report *report, const char *device, const char *model);
Summary report_row(Report *report, const Row *row);
void report_end(const Report *report);

/* chart.c */

typedef struct Chart Chart;

/* Dies at once if the file cannot be written. */
Chart *chart_begin(const char *path, const char *title);
void chart_add(Chart *chart, Label name, Summary summary);
void chart_end(Chart *chart);

#endif
