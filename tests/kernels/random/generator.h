/* What the parts of the generator share.
 *
 * It writes source from the top down: a caller says what type and shape it wants, and gets an expression of
 * just those. Three rules leave a kernel only one right result:
 *
 * - Floats are summed and multiplied as matrices only if they are small integers, so no order of terms
 * rounds.
 * - A program writes only its own part of a tensor, and no element twice in one store. Programs meet only in
 *   atomics that commute, and whose results are dropped.
 * - Nothing sees the bits of a NaN, or more of a math function's result than whether it is one.
 *
 * No call has two arguments that draw random numbers, so a seed means the same under every C compiler. */
#ifndef KILN_TESTS_KERNELS_RANDOM_GENERATOR_H
#define KILN_TESTS_KERNELS_RANDOM_GENERATOR_H

#include "base/status.h"

#include <stdio.h>

enum {
  MAX_AXES = 4,
  MAX_TENSOR_AXES = MAX_AXES + 3,
  MAX_TENSORS = 30,
  MAX_VARIABLES = 64,
  PALETTE_SIZES = 3
};

typedef struct Shape {
  int rank;
  int sizes[MAX_AXES];
} Shape;

/* What is known of a value, or asked of one. */
typedef struct Kind {
  kiln_type type;
  Shape shape;
  bool is_small; /* floats that are integers from -8 to 8 */
} Kind;

typedef struct Variable {
  int number; /* it is named v<number> */
  Kind kind;
  bool is_fixed; /* no random statement may assign it */
  bool is_index; /* a loop's counter */
  bool is_used;
} Variable;

typedef enum Use {
  USE_INPUT,
  USE_OUTPUT,  /* its first axis is the program */
  USE_SCRATCH, /* the same, but read as well */
  USE_TILED,   /* each program stores one tile of it */
  USE_TOTAL,   /* all programs apply one atomic to it */
} Use;

typedef struct Tensor {
  Use use;
  kiln_type type;
  bool is_small, has_atomics;
  int rank;
  int extents[MAX_TENSOR_AXES];
} Tensor;

/* How a loop moves along K: to variable `counter` * `factor` // `divisor`, which stays below `end`. */
typedef struct Sweep {
  int counter, factor, divisor, end;
} Sweep;

typedef struct Generator {
  uint64_t state;
  FILE *text; /* the kernel's body */

  /* The kernel's character. */
  int grid[2], warps;
  int palette[PALETTE_SIZES]; /* tiles have few sizes, so that values fit each other */
  kiln_type favourite;        /* and mostly one type */
  bool has_products, is_aligned;
  bool accumulates; /* It starts with a loop that only adds up dots and sums. */
  bool attends;     /* It starts with a loop in which one dot feeds another. */
  bool is_roomy;    /* its tiles need not fit a GPU */

  Tensor tensors[MAX_TENSORS]; /* named t<index> */
  int tensor_count;
  Variable variables[MAX_VARIABLES]; /* those in scope */
  int variable_count, names_taken;
  int indent, loop_depth;
  int fuel; /* operations left, after which expressions are leaves */
} Generator;

/* choices.c */

int below(Generator *g, int bound);
int between(Generator *g, int low, int high);
bool one_in(Generator *g, int count);
#define PICK(g, array) ((array)[below(g, COUNT_OF(array))])
#define AMONG(g, T, ...) PICK(g, ((const T[]){__VA_ARGS__}))

static inline bool is_real(kiln_type type) {
  return type >= KILN_F16;
}

kiln_type any_type(Generator *g);
kiln_type any_integer(Generator *g);
kiln_type any_real(Generator *g);
Shape any_shape(Generator *g);
Kind any_kind(Generator *g);

/* Whether a GPU holds such a tile in few enough registers to compile it quickly. */
bool fits(const Generator *g, Shape shape);
bool shapes_match(Shape a, Shape b);
Shape with_axis(Shape shape, int axis, int size);
Shape without_first_axis(Shape shape);
Shape transposed(Shape shape);

/* A shape that broadcasts to this one. */
Shape narrower(Generator *g, Shape shape);

/* expressions.c. `depth` bounds the nesting of operations. */

void put(Generator *g, const char *format, ...) PRINTF_LIKE(2);
void put_expression(Generator *g, Kind kind, int depth);

/* Writes `form`, with these in braces replaced: `a` by an expression of the kind, `b` by one that broadcasts
 * to it or by a literal, `c` by a bool that broadcasts to it, and `T` by its type. */
void put_form(Generator *g, const char *form, Kind kind, int depth);

/* "f32[3, 4]" */
void put_tile_type(Generator *g, Kind kind);

/* tiles.c */

/* Each writes an expression of the kind, or else nothing, and says which. */
bool put_rearrangement(Generator *g, Kind kind, int depth);
bool put_unpacking(Generator *g, Kind kind, int depth);
bool put_reduction(Generator *g, Kind kind, int depth);
bool put_scan(Generator *g, Kind kind, int depth);
bool put_product(Generator *g, Kind kind, int depth);

/* A dot's operands, if a product of this shape can have any. One of rank 3 is batched. */
bool choose_operands(Generator *g, Shape product, Kind *left, Kind *right);
kiln_type product_type(kiln_type operands);

/* memory.c */

/* Whether tensors are left for more than the results of the open blocks. */
bool has_tensors_left(const Generator *g);

/* Returns its index. */
int add_tensor(Generator *g, Tensor tensor);

/* An extent near `size`, so that some windows cross the edge. */
int ragged(Generator *g, int size, int slack);

/* Where `size` positions start: mostly inside the extent, sometimes across an edge, and rarely far away. */
void put_start(Generator *g, int size, int extent, int depth);

void put_load(Generator *g, Kind kind, int depth);

/* Statements, without their indent and line end. */
void put_store(Generator *g, int depth);
void put_atomic_total(Generator *g, int depth);
void put_result(Generator *g, const Variable *variable);

/* An atomic whose old values are certain, as an expression. Returns their kind. */
Kind put_private_atomic(Generator *g, int depth);

/* operands.c */

/* A window of a new matrix, or of a batch of them, that follows the sweep along the matrix's `axis`. */
void put_moving_window(Generator *g, Kind kind, int axis, Sweep sweep);

/* The same, or else one that is scaled, masked, unpacked or gathered. Small floats stay within 64. */
void put_operand(Generator *g, Kind kind, int axis, Sweep sweep);

/* attention.c */

/* The kernel's first statements, which declare two variables. */
void put_attention(Generator *g);

/* statements.c */

void put_body(Generator *g);

#endif
