/* What planning asks about a kernel's values: where they are used, what they depend on, and which load they
 * come from. An analysis describes the function as it was; make a new one after a rewrite. */
#ifndef KILN_IR_ANALYSIS_H
#define KILN_IR_ANALYSIS_H

#include "ir/ir.h"

/* What a value is computed from, through any number of ops, as bits. Each that names pid(0) is followed by
 * those of the other grid axes. */
enum {
  ON_PID_0 = 1 << 0,
  ON_PID_1 = 1 << 1,
  ON_PID_2 = 1 << 2,
  ON_UNDIVIDED_PID_0 = 1 << 3, /* Unlike a quotient of pid(0), it differs between neighbouring programs. */
  FUNCTION_OF_PID_0 = 1 << 6,  /* Elementwise ops alone lead to it from pid(0), so its next value is known. */
  ON_READ_ONLY_TENSOR = 1 << 9,
  ON_WRITTEN_TENSOR = 1 << 10, /* one that the kernel writes anywhere */
  ON_DOT = 1 << 11,
  ON_OTHER_ELEMENTS = 1 << 12, /* An op such as a dot, a reduction or `take` has moved data across a tile. */
  ON_CONTROL_FLOW = 1 << 13,   /* A loop or an `if` carries it. A `for` loop's index does not count. */
};

typedef struct Use {
  const Op *user; /* For a yield, this is the owner of the block. */
  int position;   /* of the user, or of the end of the block that yields */
  bool is_yield;
} Use;

/* Positions number the ops, and the ends of blocks, in program order from 1. A parameter or a result has the
 * position of its owner. */
typedef struct ValueFacts {
  int position, end; /* `end` is the last position inside the op's blocks, or its own if it has none. */
  unsigned dependences;
  const Op *loop; /* the innermost `for` loop from whose index elementwise ops alone lead to it */
  LIST(Use) uses; /* in program order */
} ValueFacts;

typedef struct Analysis {
  ValueFacts *values; /* by op id; combiners' ops have none */
  Effects effects;    /* of the whole kernel */
} Analysis;

Analysis ir_analyze(const Function *function);

static inline const ValueFacts *facts_of(const Analysis *analysis, const Op *value) {
  return &analysis->values[value->id];
}

static inline bool comes_before(const Analysis *analysis, const Op *a, const Op *b) {
  return facts_of(analysis, a)->position < facts_of(analysis, b)->position;
}

static inline bool depends_on(const Analysis *analysis, const Op *value, unsigned any_of) {
  return facts_of(analysis, value)->dependences & any_of;
}

/* The dependences of all that decides whether and how often a block runs, from the kernel's body inwards. The
 * condition of a `while` counts as ON_CONTROL_FLOW. */
unsigned control_dependences(const Analysis *analysis, const Block *block);

typedef struct LoadBehind {
  const Op *load; /* NULL if there is none */
  bool is_permuted;
  const Op *end; /* if there is none, the op that the search could not pass, or NULL */
} LoadBehind;

/* The load that gives a tile most of its data. At each elementwise op or permutation, the search follows the
 * first operand that is a whole tile rather than a scalar or a broadcast, and prefers data to masks. It does
 * not follow an operand that `is_opaque`, which may be NULL, accepts. */
LoadBehind load_behind(const Op *tile, bool (*is_opaque)(const void *context, const Op *operand),
                       const void *context);

/* The axes of a reshape's operand that one axis of its result stands for: none if its size is 1, or else one,
 * or two that it merges. */
typedef struct AxisSource {
  int outer, inner; /* -1 if there is none */
  int inner_size;   /* 1 if there is none */
} AxisSource;

/* Returns false if the reshape splits an axis, or merges more than two. */
bool find_axis_sources(const Op *reshape, AxisSource *sources);

#endif
