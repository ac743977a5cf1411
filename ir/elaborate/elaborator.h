/* The elaborator runs a routine's source form once, as an interpreter would, except that its values are IR
 * ops. A call is therefore inlined by making it, and an `if` on a constant drops its dead branch by not
 * taking it. */
#ifndef KILN_IR_ELABORATE_ELABORATOR_H
#define KILN_IR_ELABORATE_ELABORATOR_H

#include "ir/elaborate.h"

typedef enum ValueKind {
  VALUE_TUPLE, /* An empty one is no value at all, so a zeroed Value is unset. */
  VALUE_LITERAL,
  VALUE_OP,
  VALUE_TENSOR,
  VALUE_TYPE,
  VALUE_FUNCTION,
} ValueKind;

typedef struct Value {
  ValueKind kind;
  int count; /* of a tuple */
  union {
    const struct Value *items;
    Literal literal;
    Op *op;
    int tensor;
    const Type *type;
    const Routine *function;
  };
} Value;

/* One call of a routine. */
typedef struct CallFrame {
  Value *nodes, *variables;
  int *last_assigning_flow; /* for each variable, the last loop or branch found to assign it */
  const CallSite *call;     /* NULL for the kernel */
  Value result;
  bool returned;
  int branches; /* run-time branches and loops around the current node */
} CallFrame;

typedef struct Elaborator {
  Arena *arena;
  const kiln_module *module; /* the one that locations refer to */
  const Binding *binding;    /* NULL in the prelude */
  Function *kernel;          /* likewise */
  Cursor at;
  CallFrame *frame;
  int depth;
  int flows; /* counts loops and branches, which numbers them from 1 */
  int64_t operations, steps;
} Elaborator;

static inline Value op_value(Op *op) {
  return (Value){VALUE_OP, .op = op};
}

static inline Value literal_value(Literal literal) {
  return (Value){VALUE_LITERAL, .literal = literal};
}

static inline Value node_value(const Elaborator *e, const Node *node) {
  return e->frame->nodes[node->id];
}

/* Moves the cursor's location to a place in the running routine. Code from another module, such as the
 * prelude, stays at the location of what asked for it. */
static inline void move_to(Elaborator *e, Location location) {
  if (e->kernel)
    e->at.location = (Location){location.offset, location.file, e->frame->call};
}

/* These throw an error at the cursor's location. */
#define REFUSE(e, status, ...)                                                                               \
  arena_throw((e)->arena, fail_at((e)->module, (e)->at.location, status, __VA_ARGS__))
#define ERROR(e, ...) REFUSE(e, KILN_ERROR_KERNEL, __VA_ARGS__)

/* values.c: the rules of types and shapes. */

/* "an f32[4] tile", "the tensor 'x'", ... */
const char *describe(Elaborator *e, Value value);

/* The type of a literal, scalar or tile; anything else is an error. A literal has the type it takes alone. */
Type type_of(Elaborator *e, Value value);

/* A literal, scalar or tile as an op of its own type. */
Op *to_op(Elaborator *e, Value value);

/* Any conversion, except that an integer literal must fit an integer type. */
Op *to_element(Elaborator *e, Value value, kiln_type element);

/* Broadcasts and converts as an assignment does. `what` names the destination in errors. */
Op *to_type(Elaborator *e, Value value, Type type, const char *what);
Op *to_shape(Elaborator *e, Op *op, Type shape, const char *what);

/* An integer scalar or tile, as i64. */
Op *to_indices(Elaborator *e, Value value, const char *what);
Op *to_index(Elaborator *e, Value value, const char *what);
Op *to_condition(Elaborator *e, Value value, const char *what);

/* The type in which operands meet. */
kiln_type common_element(Elaborator *e, const Value *values, int count);
Type common_shape(Elaborator *e, Type a, Type b);

/* Returns `type` if it is within the limit on a tile's elements. */
Type checked_tile(Elaborator *e, Type type);

/* static.c: compile-time values. */

/* The value of a compile-time expression. If it depends on dimensions, the header gains a guard on it. */
Literal static_literal(Elaborator *e, Value value, const char *what);
int64_t static_integer(Elaborator *e, Value value, const char *what);
int static_size(Elaborator *e, Value value);

/* An axis of a tile of that rank; a negative one counts from the end. */
int static_axis(Elaborator *e, Value value, int rank);

/* Adds a `require` to the header, and throws if the known dimensions already make it false. */
void add_requirement(Elaborator *e, Op *condition);

/* Throws unless the header is scalar arithmetic within its limit. */
void check_header(Elaborator *e);

/* elementwise.c, tiles.c and memory.c: the built-ins. */
Value apply_elementwise(Elaborator *e, Opcode code, const Value *args, int count);
Value apply_tile_op(Elaborator *e, Opcode code, const Value *args, int count);
Value subscript_tile(Elaborator *e, const Node *node);
Value subscript_tensor(Elaborator *e, const Node *node);

/* A tensor with its subscripts, which a memory op is then made from. */
typedef struct TensorPlace {
  const kiln_parameter *parameter;
  Access access;
  Type type; /* with the element type in memory */
  Op *args[2 * KILN_MAX_RANK + 2];
} TensorPlace;

Op *access_op(Elaborator *e, Opcode code, TensorPlace *place, Op *const *values, int count);

/* The position of each element of an access on one axis, and whether it is in bounds on some axes (as bits)
 * or on all. Each result is a scalar, or has the access's shape; but positions have size 1 where they do not vary. */
Op *positions_on(Elaborator *e, const TensorPlace *place, int axis);
Op *in_bounds_on(Elaborator *e, const TensorPlace *place, unsigned axes);
Op *in_bounds(Elaborator *e, const TensorPlace *place);

/* virtual.c */
Value subscript_virtual(Elaborator *e, const TensorPlace *place, const Node *node);

/* prelude.c: inlines a function of one result, from any module, at the cursor's own position. */
Op *inline_function(Cursor *at, const Routine *function, int arg_count, Op *const *args);

/* statements.c */
CallFrame *new_frame(Elaborator *e, const Routine *routine);
void run_nodes(Elaborator *e, const NodeList *nodes);
Value call_function(Elaborator *e, const Routine *function, const Value *args, int count);

/* kernel.c */
void run_clause(Elaborator *e, const Node *node);

#endif
