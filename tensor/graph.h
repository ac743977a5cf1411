/* The graph of pending work. A tensor is a layout over a *term*: a run of elements that is in memory, or else
 * is described by edges to other terms. Once a term is computed it drops its edges, so what nobody needs any
 * more goes back to the pool. All of this is guarded by the backend's lock. */
#ifndef KILN_TENSOR_GRAPH_H
#define KILN_TENSOR_GRAPH_H

#include "ir/source/source.h"
#include "tensor/op.h"

enum { MAX_SCHEME_BYTES = 64 };

typedef struct Term Term;

typedef struct Edge {
  Term *term;
  Strided layout;
} Edge;

typedef enum TermKind {
  TERM_MEMORY,    /* `handle` */
  TERM_CONSTANT,  /* `constant`, one element */
  TERM_POSITIONS, /* 0, 1, 2... */
  TERM_MAP,    /* `function` on `operands`, which share a shape, in row-major order; a cast if it is NULL */
  TERM_OUTPUT, /* starts as operands[0] if there is one, and is then written by `task` if there is one */
} TermKind;

/* When a map is done within the launch that uses it. */
typedef enum Fusibility {
  FUSE_IF_USEFUL,
  FUSE_CAST,     /* an op's own conversion of an operand: even with fusion off */
  FUSE_UNPACKED, /* one use of a packed term: always */
  FUSE_PACKED,   /* never used or stored itself */
} Fusibility;

typedef struct TaskArg {
  Edge edge; /* a written term does not count this as a use */
  Literal scalar;
} TaskArg;

/* A pending launch. It lasts while anything needs a term that it writes. */
typedef struct Task {
  OpKernel *kernel; /* NULL for op_store, which writes args[0] to args[1] */
  kiln_type type;
  uint64_t inlined, written; /* by parameter */
  int arg_count, define_count;
  OpDefine *defines;

  /* If it reduces the rows of args[0], of shape [A, 1, B, N]: the function that does so for a tile of whole
   * rows, as f(tile, inside, identity). */
  const Routine *row_function;
  Literal identity;

  TaskArg args[];
} Task;

struct Term {
  TermKind kind;
  kiln_type type;
  int64_t size;
  int holders, uses; /* tensors, and edges */
  int pins;          /* these keep only the struct */
  int depth;         /* of the longest chain of pending terms that led to it */
  Term *newer, *older;

  kiln_handle *handle;
  Literal constant;
  const Routine *function;
  Fusibility fusibility;
  int recomputations; /* launches that have computed it and not stored it */
  void *scheme;
  Task *task;
  bool owns_start; /* operands[0] exists only to be taken over */
  bool is_wanted;  /* by the evaluation that is under way */

  /* Notes of the walk whose number is `visit`. */
  uint64_t visit;
  int inner_uses;
  bool is_counted, is_stored, survives;

  int operand_count;
  Edge operands[];
};

static inline bool is_pending(const Term *term) {
  return term->kind != TERM_MEMORY;
}

/* False for what kiln_empty gave, until it is evaluated. */
static inline bool has_contents(const Term *term) {
  return term->kind != TERM_OUTPUT || term->task || term->operand_count;
}

static inline bool is_dead(const Term *term) {
  return term->holders == 0 && term->uses == 0;
}

/* A term that nothing refers to yet, with room for that many operands; NULL if memory ran out. */
Term *term_create(kiln_backend *backend, TermKind kind, kiln_type type, int64_t size, int operand_room);

/* Appends an operand. */
void term_use(Term *term, Term *operand, const Strided *layout);

/* Frees the term if it is dead, and then all that only it needed, with no recursion. */
void term_collect(kiln_backend *backend, Term *term);

/* Makes computed terms into memory, taking the handles. They must include all that any of their tasks writes.
 */
void terms_complete(kiln_backend *backend, Term *const *terms, kiln_handle *const *handles, int count);

/* A map that copies the edge's elements, or NULL. */
Term *term_copy_of(kiln_backend *backend, const Edge *edge, kiln_type type);

/* evaluate.c: computes the terms, or the parts of packed ones. They may repeat. */
kiln_status evaluate_terms(kiln_backend *backend, Term *const *terms, size_t count);

/* lazy.c */

/* x as an edge may use it: on a term, and not on a packed one. */
kiln_tensor *op_operand(OpCall *op, kiln_tensor *x);

/* A tensor of the innermost scope. `term` is NULL if memory ran out. */
kiln_tensor *op_tensor(OpCall *op, Term *term, const Strided *layout);

/* A dense, row-major copy, which is pending as any map is. */
kiln_tensor *op_dense_copy(OpCall *op, kiln_tensor *x);

kiln_tensor *op_pack_with(OpCall *op, const Routine *unpack, kiln_type type, Tensors parts,
                          const void *scheme, size_t size);

/* embedded.c: finds the routine, and parses its file the first time. Thread-safe. */
kiln_status embedded_routine(OpKernel *kernel, const Routine **routine);

#endif
