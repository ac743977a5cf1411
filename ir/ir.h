/* The typed IR: SSA over scalars and tiles, with structured control flow.
 *
 * A value is the op that makes it. Ops with several values (control flow, reduce, scan) hand them out as
 * OP_RESULT ops, and blocks take OP_PARAMETER ops; neither kind is in a block's list.
 *
 *   op             args                              blocks, as (parameters) -> (yields), and notes
 *   elementwise    as in source, with no type
 *   BROADCAST      a scalar, or a tile of its rank
 *   RESHAPE        value; either may be a scalar
 *   PERMUTE        tile                              result axis i is operand axis axes[i]
 *   SLICE          tile of its rank                  starts at starts[i] on each axis
 *   CONCAT         a, b                              along `axis`
 *   TAKE           tile, signed index                index has the result's shape, as the tile has off `axis`
 *   REDUCE, SCAN   n tiles of one shape              (n earlier, n later scalars) -> (n scalars), no effects
 *   SORT, ARGSORT  tile
 *   DOT            a, b, accumulator, maybe a depth  a and b have one element type; see dot_depth
 *   memory ops     see Access
 *   ASSERT         a bool scalar                     the function's assertion number `index`, from 0
 *   FOR            start, end, step, carried...      (index, carried...) -> (carried...)
 *   WHILE          carried...                        (carried...) -> (condition), then () -> (carried...)
 *   IF             condition                         () -> (results...), twice
 *
 * A DOT of rank 3 is batched. Each of its a and b has that many batches, or one, or has rank 2.
 *
 * The second block of a WHILE sees the first one's parameters, and those are the loop's results when the
 * condition is false. */
#ifndef KILN_IR_IR_H
#define KILN_IR_IR_H

#include "ir/source/source.h"
#include "ir/specialization.h"

typedef struct Op Op;
typedef struct Block Block;
typedef struct Function Function;
typedef LIST(Op *) OpList;

/* A memory op on a tensor of rank r has r indices, then r limits, then its values: a load's scalar for what
 * is out of bounds, or what a store or an atomic writes (for a CAS, the expected value first), each a scalar
 * or of the op's type.
 *
 * An index is signed: a window's scalar start, a scalar, or a tile of the gather shape, which is the first
 * `gather_rank` axes of the op's type. The windows' axes follow in order. Position p of an axis is in bounds
 * if 0 <= p < limit, where the limit is an i64 scalar between 0 and the tensor's size. A store has the type
 * of what it writes, but no value. */
typedef struct Access {
  int tensor; /* the index of the kernel's parameter */
  int rank;   /* of the tensor */
  int gather_rank;
  int8_t window_axis[KILN_MAX_RANK]; /* for each tensor axis, its axis in the op's type, or -1 if no window */
} Access;

/* What is known of every element of an integer or bool value. A u64 past 2^63 counts as negative. */
typedef struct Range {
  int64_t low, high;
  int zeros; /* it is a multiple of 2^zeros */
  bool known;
} Range;

struct Op {
  Opcode code;
  int id; /* dense within the function, for side tables */
  Type type;
  Location location;
  OpList args, results;
  Block *blocks[2];
  Block *block; /* the one that defines it */
  Op *previous, *next;
  Op *replacement; /* set by a rewrite, until its users have been visited */
  Range range;     /* range_of's memory */
  union {
    Bits bits; /* CONSTANT, a scalar */
    int index; /* DIMENSION; SCALAR, among the kernel's parameters; ASSERT */
    int axis;  /* PID, PROGRAMS, CONCAT, TAKE, REDUCE, SCAN, SORT, ARGSORT */
    int axes[KILN_MAX_RANK];
    int starts[KILN_MAX_RANK];
    int unpadded[3]; /* DOT: M, N and K from before a GPU's planner padded them; else zeros */
    Access access;
    const char *label; /* PRINT */
    bool is_guard;     /* REQUIRE: a size that this code was compiled for, rather than the author's rule */
    struct {
      Op *owner; /* PARAMETER (NULL in a prelude function), RESULT */
      int position;
    };
  };
};

struct Block {
  Op *owner; /* NULL for a function's body */
  Op *first, *last;
  OpList parameters, yields;
};

#define FOR_EACH_OP(op, block) for (Op * (op) = (block)->first; (op); (op) = (op)->next)
#define FOR_EACH_OP_REVERSED(op, block) for (Op * (op) = (block)->last; (op); (op) = (op)->previous)

static inline Op *arg(const Op *op, int i) {
  return op->args.items[i];
}

static inline Op *access_index(const Op *op, int axis) {
  return arg(op, axis);
}

static inline Op *access_limit(const Op *op, int axis) {
  return arg(op, op->access.rank + axis);
}

static inline Op *access_value(const Op *op, int i) {
  return arg(op, 2 * op->access.rank + i);
}

/* The sizes of a dot's operand or result, whether or not it is batched. */
static inline int matrix_rows(Type type) {
  return type.shape[type.rank - 2];
}

static inline int matrix_columns(Type type) {
  return type.shape[type.rank - 1];
}

static inline int batch_count(Type type) {
  return type.rank == 3 ? type.shape[0] : 1;
}

/* The i64 scalar, from 0 to the operands' size along K, that says how much of that size counts; NULL if all
 * does. Only K blocking makes such dots, after the last stage that is printed as source or interpreted. */
static inline Op *dot_depth(const Op *dot) {
  return dot->args.count > 3 ? arg(dot, 3) : NULL;
}

/* Where a FOR's carried values start, in its args and in its block's parameters. */
enum { FOR_FIRST_ARG = 3, FOR_FIRST_PARAMETER = 1 };

static inline bool is_loop(const Op *op) {
  return op->code == OP_FOR || op->code == OP_WHILE;
}

/* The block whose yields a loop carries to its next iteration. */
static inline Block *loop_body(const Op *loop) {
  return loop->blocks[loop->code == OP_WHILE];
}

static inline Op *loop_initial(const Op *loop, int i) {
  return arg(loop, (loop->code == OP_FOR ? FOR_FIRST_ARG : 0) + i);
}

static inline Op *loop_carried(const Op *loop, int i) {
  return loop->blocks[0]->parameters.items[(loop->code == OP_FOR ? FOR_FIRST_PARAMETER : 0) + i];
}

/* Whether the op's blocks are part of the program's flow. A combiner's block is not: it stands alone. */
static inline bool is_flow(const Op *op) {
  return is_loop(op) || op->code == OP_IF;
}

/* The first slot of a parameter; for one past the last parameter, the number of slots. */
int parameter_slot(const Routine *kernel, int parameter);

typedef struct Assertion {
  Location location;
  const char *message; /* NULL if it has none */
} Assertion;

struct Function {
  Arena *arena;
  Block body;
  int op_count;

  /* The rest is for kernels. */
  const Routine *kernel;
  Specialization specialization;
  Literal *constants; /* the value of each `const` and `tune` name */
  Function *header;   /* straight-line scalar code: REQUIRE ops, and the three program counts as its yields */
  int parts;          /* among which split-K has shared its outermost loop, or 0 */
  bool is_finish;     /* of split-K, so it is short, and always follows another of Kiln's kernels */
  LIST(Assertion) assertions; /* as elaborated: the passes may drop their ops, but not these */
};

/* Where a kernel that has assertions finds its AssertionReport. */
static inline int report_slot(const Function *function) {
  return parameter_slot(function->kernel, function->kernel->parameters.count);
}

static inline int kernel_slot_count(const Function *function) {
  return report_slot(function) + (function->assertions.count > 0);
}

static inline const TensorFacts *access_facts(const Function *function, const Op *op) {
  return &function->specialization.tensors[op->access.tensor];
}

/* Whether an access's limit on an axis is anything but the tensor's size. */
bool ir_has_until(const Function *function, const Op *access, int axis);

/* The constructors add an op at a cursor, and throw when memory runs out. */
typedef struct Cursor {
  Function *function;
  Block *block;
  Op *before; /* NULL for the block's end */
  Location location;
} Cursor;

Op *ir_op(Cursor *at, Opcode code, Type type, int arg_count, Op *const *args);

/* An op like `model`, which has no blocks, at its place in the source but with that type and those operands. */
Op *ir_copy(const Cursor *at, const Op *model, Type type, Op *const *args);
Block *ir_add_block(Function *function, Op *owner);
Op *ir_add_parameter(Function *function, Block *block, Type type);
Op *ir_add_result(Function *function, Op *owner, Type type);
void ir_unlink(Op *op);
void ir_insert(Block *block, Op *before, Op *op);

/* These compute on constants, and leave out what would change nothing. */
Op *ir_constant(Cursor *at, kiln_type element, Bits bits);
Op *ir_index(Cursor *at, int64_t value);
Op *ir_dimension(Cursor *at, int dimension);
Op *ir_axis_size(Cursor *at, int tensor, int axis);
Op *ir_elementwise(Cursor *at, Opcode code, kiln_type result, int arg_count, Op *const *args);
Op *ir_unary(Cursor *at, Opcode code, Op *x);
Op *ir_binary(Cursor *at, Opcode code, Op *a, Op *b);
Op *ir_where(Cursor *at, Op *condition, Op *a, Op *b);
Op *ir_cast(Cursor *at, Op *x, kiln_type element);
Op *ir_reshape(Cursor *at, Op *x, Type shape);
Op *ir_take(Cursor *at, Op *tile, Op *index, int axis);

/* Broadcasts as NumPy does: missing axes are added in front. Only the shape of `shape` counts. */
Op *ir_broadcast(Cursor *at, Op *x, Type shape);

/* An i64 tile of `shape` that holds each element's position along `axis`. */
Op *ir_positions(Cursor *at, Type shape, int axis);

/* The value of a REDUCE or SCAN of one tile with an associative elementwise op. */
Op *ir_combine(Cursor *at, Opcode reduce_or_scan, Opcode combiner, Op *tile, int axis);

/* The op with which a REDUCE or SCAN combines, if that is all its block does and the order is free; else
 * OP_COUNT. */
Opcode ir_plain_combiner(const Op *op);

/* The value that leaves the other operand of an associative op as it is. */
Bits ir_identity(Opcode combiner, kiln_type element);

/* Whether two ops without blocks do the same to the same operands. */
bool ir_equal(const Op *a, const Op *b);

/* The scalar that fills a tile, if it is a broadcast of one; else the value itself. */
Op *ir_unsplat(Op *value);

/* Whether a scalar or tile is a constant with no bit set. */
bool ir_is_zero(Op *value);

/* Whether `block` is `outer` or lies inside it. */
bool ir_is_within(const Block *block, const Block *outer);

/* The groups of tensors (see TensorFacts), as bits, that an op and its blocks read and write. */
typedef struct Effects {
  uint64_t reads, writes;
  bool prints, asserts;
} Effects;
Effects ir_effects(const Function *function, const Op *op);
Effects ir_block_effects(const Function *function, const Block *block);

/* Throws KILN_ERROR_INTERNAL, naming `stage`, unless the function keeps every rule in this header. */
void ir_verify(const Function *function, const char *stage);

/* Appends a kernel as valid source, one operation a line. */
void ir_print(const Function *function, Text *text);

#endif
