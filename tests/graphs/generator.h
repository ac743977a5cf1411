/* What the parts of the generator share. A value is an index into `values`.
 *
 * Floats are summed only as small integers, so that no order of terms rounds, and nothing uses a result that
 * may round in several ways. No call has two arguments that draw random numbers. */
#ifndef KILN_TESTS_GRAPHS_GENERATOR_H
#define KILN_TESTS_GRAPHS_GENERATOR_H

#include "base/status.h"
#include "tests/graphs/graph.h"

#include <stdio.h>

enum { PALETTE_SIZES = 3 };

static inline bool is_float_type(kiln_type type) {
  return type == KILN_F16 || type == KILN_BF16 || type == KILN_F32 || type == KILN_F64;
}

typedef struct Shape {
  int rank;
  int64_t sizes[KILN_MAX_RANK];
} Shape;

typedef enum Precision {
  PRECISION_EXACT,
  PRECISION_SMALL, /* exact, and each element is NaN or an integer from -8 to 8 */
  PRECISION_ROUNDED,
} Precision;

typedef struct GraphValue {
  kiln_tensor *tensor;
  Precision precision;
  bool is_held;
} GraphValue;

typedef struct Graph {
  uint64_t state;
  kiln_backend *backend;
  GraphOptions options;
  FILE *script;
  Outcome outcome;

  int64_t palette[PALETTE_SIZES]; /* tensors have few sizes, so that they fit each other */
  kiln_type favourite;            /* and mostly one type */
  GraphValue values[MAX_VALUES];
  int value_count;
} Graph;

/* values.c */

int below(Graph *g, int64_t bound);
bool one_in(Graph *g, int count);
#define PICK(g, array) ((array)[below(g, COUNT_OF(array))])
#define AMONG(g, T, ...) PICK(g, ((const T[]){__VA_ARGS__}))

kiln_type any_type(Graph *g);
Shape shape_of(const Graph *g, int value);
bool fits(const Graph *g, Shape shape);

typedef struct GraphShapeText {
  char text[128];
} GraphShapeText;
GraphShapeText shape_words(Shape shape);

/* Takes the result of the call that the format describes. It may be a failed tensor. */
int record(Graph *g, kiln_tensor *result, Precision precision, const char *format, ...) PRINTF_LIKE(4);

int new_scalar(Graph *g);
int new_input(Graph *g, Shape shape, kiln_type type);

/* A tensor that ops may take, and most often the latest. */
int any_operand(Graph *g);

/* An old or a new tensor of just that shape; or any value that broadcasts to it. */
int operand_shaped(Graph *g, Shape shape, kiln_type type);
int operand_within(Graph *g, Shape shape, kiln_type type);

/* A value that broadcasts together with x. */
int partner_of(Graph *g, int x);

/* traced.c */

static inline bool is_in_trace(const Graph *g) {
  return g->options.traced && g->options.traced->trace;
}

/* Takes the data over, and gives what stands for it in the graph, traced or not. */
kiln_tensor *take_data(Graph *g, TestTensor data);
kiln_status traced_read(TracedGraph *traced, int reading, kiln_tensor *tensor);

/* steps.c: each makes a few ops. */

void add_any_step(Graph *g);
void add_elementwise_step(Graph *g);

#endif
