/* Which rows a command line asks for. */
#include "plan.h"

#include "cli.h"

#include <stdlib.h>
#include <string.h>

static bool is_selected(const Plan *plan, const char *name) {
  for (int i = 0; i < plan->word_count; i++)
    if (strstr(name, plan->words[i]))
      return true;
  return plan->word_count == 0;
}

static void add_job(Plan *plan, Job job) {
  for (int i = 0; i < plan->job_count; i++)
    if (strcmp(plan->jobs[i].name.text, job.name.text) == 0)
      return;
  Job *jobs = reallocarray(plan->jobs, (size_t)plan->job_count + 1, sizeof job);
  if (!jobs)
    die("out of memory");
  jobs[plan->job_count++] = job;
  plan->jobs = jobs;
}

static void add_if_selected(Plan *plan, Job job) {
  if (is_selected(plan, job.name.text))
    add_job(plan, job);
}

/* Applies the options to a workload. False if it has no kernel for the type. */
static bool make_job(const Plan *plan, Workload workload, Job *job) {
  if (plan->type)
    workload.type = plan->type;
  workload.b_transposed = plan->b_transposed && strncmp(workload.operation, "matmul", 6) == 0;
  *job = (Job){ROW_WORKLOAD, workload_label(&workload), measure_workload, workload};
  return workload.type != KILN_I8 || strcmp(workload.operation, "matmul") == 0;
}

static void measure_fma(const Settings *settings, const Workload *workload, Row *row) {
  (void)workload;
  settings->is_gpu ? measure_gpu_fma(settings->gpu_index, row) : measure_cpu_fma(row);
}

static void measure_copy(const Settings *settings, const Workload *workload, Row *row) {
  (void)workload;
  settings->is_gpu ? measure_gpu_copy(settings->gpu_index, row) : measure_cpu_copy(row);
}

static void plan_workloads(Plan *plan) {
  const Workload *standard = standard_workloads(plan->settings.is_gpu);
  Job job;
  for (const Workload *workload = standard; workload->operation; workload++)
    if (make_job(plan, *workload, &job))
      add_if_selected(plan, job);
  for (int i = 0; i < plan->word_count; i++) {
    if (!strchr(plan->words[i], ':'))
      continue;
    Workload workload = {.type = standard->type};
    workload_parse(&workload, plan->words[i]);
    if (!make_job(plan, workload, &job))
      die_of_usage("%s has no i8 kernel", workload.operation);
    add_job(plan, job);
  }
}

static void plan_overheads(Plan *plan) {
  kiln_type type = standard_workloads(plan->settings.is_gpu)->type;
  const Job jobs[] = {
      {ROW_LATENCY,
       {"compile an elementwise kernel"},
       measure_compile,
       {"bias_gelu", type, {64, 4096}, false}},
      {ROW_LATENCY, {"compile a row kernel"}, measure_compile, {"softmax", type, {64, 4096}, false}},
      {ROW_LATENCY, {"compile a dot kernel"}, measure_compile, {"matmul", type, {256, 256, 256}, false}},
      {ROW_LATENCY, {"compile 16 times the row"}, measure_growth_with_tile, {"softmax", type, {0}, false}},
      {ROW_LATENCY, {"compile 16 times the dot"}, measure_growth_with_tile, {"matmul", type, {0}, false}},
      {ROW_LATENCY, {"compile 10 times the source"}, measure_growth_with_length, {.type = type}},
      {ROW_LATENCY, {"launch from C"}, measure_launch_cost, {"add", KILN_F32, {16}, false}},
      {ROW_LATENCY,
       {"new process, warm cache"},
       measure_warm_start,
       {"matmul", type, {512, 512, 512}, false}},
  };
  for (size_t i = 0; i < LENGTH(jobs); i++)
    add_if_selected(plan, jobs[i]);
}

static void plan_tensor_ops(Plan *plan) {
  kiln_type type = plan->type ? plan->type : standard_workloads(plan->settings.is_gpu)->type;
  int64_t rows = plan->settings.is_gpu ? 32768 : 4096;
  const Job jobs[] = {
      {ROW_WORKLOAD,
       {"tensors: chain of ten ops"},
       measure_tensor_ops,
       {"bias_gelu", type, {rows, 4096}, false}},
      {ROW_WORKLOAD,
       {"tensors: layer norm of primitives"},
       measure_tensor_ops,
       {"layer_norm", type, {rows, 4096}, false}},
      {ROW_WORKLOAD,
       {"tensors: sum of columns"},
       measure_tensor_ops,
       {"column_sum", type, {rows, 4096}, false}},
      {ROW_WORKLOAD,
       {"tensors: transposed copy"},
       measure_tensor_ops,
       {"transpose", type, {rows, 4096}, false}},
      {ROW_LATENCY, {"tensors: one small op"}, measure_tensor_op_cost, {"add", type, {16}, false}},
      {ROW_LATENCY,
       {"tensors: ten small ops, fused"},
       measure_tensor_op_cost,
       {"bias_gelu", type, {1, 16}, false}},
  };
  for (size_t i = 0; i < LENGTH(jobs) && type != KILN_I8; i++)
    add_if_selected(plan, jobs[i]);
}

void plan_jobs(Plan *plan) {
  add_job(plan, (Job){.kind = ROW_CEILING, .name = {"FMA ceiling"}, .measure = measure_fma});
  add_job(plan, (Job){.kind = ROW_CEILING, .name = {"copy ceiling"}, .measure = measure_copy});
  plan_workloads(plan);
  plan_tensor_ops(plan);
  plan_overheads(plan);
  for (int i = 0; i < plan->word_count; i++) {
    bool is_used = strchr(plan->words[i], ':');
    for (int j = 0; j < plan->job_count; j++)
      is_used |= strstr(plan->jobs[j].name.text, plan->words[i]) != NULL;
    if (!is_used)
      die_of_usage("no row's name contains '%s'; --list shows them", plan->words[i]);
  }
}
