#ifndef KILN_BENCH_PLAN_H
#define KILN_BENCH_PLAN_H

#include "bench.h"

typedef void Measure(const Settings *settings, const Workload *workload, Row *row);

typedef struct Job {
  RowKind kind;
  Label name;
  Measure *measure;
  Workload workload;
} Job;

typedef struct Plan {
  Settings settings;
  kiln_type type; /* overrides the workloads' own, if set */
  bool b_transposed, is_json, only_lists, only_once;
  const char *chart_file;
  unsigned timeout;
  char **words; /* the filters and the added workloads */
  int word_count;
  Job *jobs;
  int job_count;
} Plan;

/* Fills in the jobs from the rest. A filter that keeps no row is bad usage. */
void plan_jobs(Plan *plan);

#endif
