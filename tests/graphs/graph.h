/* Random graphs of tensor ops. A graph is made by running it: its seed decides each call, from nothing but
 * the shapes and types so far, so every backend gets the same calls and must give the same readings. */
#ifndef KILN_TESTS_GRAPHS_GRAPH_H
#define KILN_TESTS_GRAPHS_GRAPH_H

#include "tests/support/tensor.h"

#include <kiln/tensor.h>

enum { MAX_READINGS = 64, MAX_VALUES = 512 };

typedef struct Readout {
  TestTensor tensor;
  int value;       /* the script calls it t<value> */
  bool is_rounded; /* its last bits may depend on the device and on fusion */
} Readout;

typedef struct Outcome {
  char *script; /* a line for each call */
  int ops, refusals;
  Readout readings[MAX_READINGS];
  int reading_count;
} Outcome;

typedef struct GraphOptions {
  int max_elements; /* of an operand */
  bool keeps_all;   /* no tensor is released before the end, so none is overwritten */
  struct TracedGraph *traced;
} GraphOptions;

/* It starts as zeros. A first run of the graph leaves its data here, as the inputs of run_traced_graph. */
typedef struct TracedGraph {
  kiln_backend *backend;
  uint64_t seed;
  GraphOptions options;
  Outcome outcome;

  kiln_trace *trace;
  kiln_tensor **placeholders;
  size_t data_count, input_count, used_count, result_count;
  TestTensor inputs[MAX_VALUES];
  kiln_tensor *arguments[MAX_VALUES], *results[MAX_READINGS];
  bool is_updated[MAX_VALUES];
  kiln_tensor **sources[MAX_READINGS]; /* by reading: among the arguments or the results */
} TracedGraph;

/* Any thread may call it. A read that fails says so in the script. */
Outcome run_graph(kiln_backend *backend, uint64_t seed, GraphOptions options);
/* The same, by the last of a few calls of a traced function. */
Outcome run_traced_graph(kiln_backend *backend, uint64_t seed, GraphOptions options);
void outcome_free(Outcome *outcome);

/* The caller releases it. Failure ends the test. */
kiln_backend *open_backend(const char *device);

/* fusion.c: the main function of a program that checks fused graphs against unfused ones. `prepare` and the
 * command line are test_main_prepared's, after `--random FIRST COUNT`. */
int fusion_main(int argc, char **argv, int (*prepare)(void));

#endif
