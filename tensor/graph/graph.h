/* The graph of pending work. A tensor is a layout over a *node*: a run of elements that is either in memory,
 * or *pending*, and then described by edges to other nodes. Once a node is computed it drops its edges, so
 * whatever nobody needs any more goes back to the pool. The backend's lock guards all of this.
 *
 *   ops (lazy.c) -> graph -> planner.h, with fusion.h -> schedule.h -> executor.h
 *
 * evaluate.c takes some nodes through those stages, and gives the results back to the graph. */
#ifndef KILN_TENSOR_GRAPH_GRAPH_H
#define KILN_TENSOR_GRAPH_GRAPH_H

#include "base/hash.h"
#include "ir/source/source.h"
#include "tensor/op.h"

enum { MAX_SCHEME_BYTES = 64 };

typedef struct GraphNode GraphNode;

typedef struct Edge {
  GraphNode *node;
  Strided layout;
} Edge;

/* An edge's entry in the list of the uses of the node that it leads to. */
typedef struct NodeUse {
  Edge *edge;
  GraphNode *reader; /* For a kernel node's argument, this is one of that kernel node's outputs. */
  struct NodeUse *next, **link;
} NodeUse;

typedef enum GraphNodeKind {
  GRAPH_MEMORY,    /* The elements are in `handle`. */
  GRAPH_CONSTANT,  /* The one element is `constant`. */
  GRAPH_IOTA,      /* The elements are 0, 1, 2... */
  GRAPH_POINTWISE, /* They are `function` of `operands`, which share a shape, in row-major order. */
  GRAPH_OUTPUT,    /* They start as the *init*, operands[0], and `producer` writes them. Both are optional. */
} GraphNodeKind;

/* When a pointwise op is computed within the launch that uses it. */
typedef enum Fusibility {
  FUSE_IF_USEFUL,
  FUSE_CAST,     /* It is an op's own conversion of an operand, which fuses even with fusion off. */
  FUSE_UNPACKED, /* It is one use of a packed node, which always fuses. */
  FUSE_PACKED,   /* It is a packed node, which is itself never used or stored. */
} Fusibility;

/* Who else may write a node's memory. See is_shared. */
typedef enum Sharing {
  SHARING_NONE,
  SHARING_DLPACK,    /* The consumers of its exports may, until they call their deleters. */
  SHARING_HANDLE,    /* Anyone may who owns its handle, has taken its address, or lent the memory. */
  SHARING_UNCHANGED, /* Nobody will, by the caller's promise. */
} Sharing;

/* What the host knows of a node's integers. */
typedef struct ValueRange {
  bool is_known;
  bool is_tight; /* Both bounds are among the elements. */
  Bits least, greatest;
} ValueRange;

/* What op_memoized has derived from a node in memory. It holds the derived node. */
typedef struct Memo {
  Hash key;
  Edge derived;
  struct Memo *next; /* It was used less recently. */
} Memo;

/* An input of a traced function. All zeros is none. */
typedef struct Placeholder {
  uint64_t trace; /* The number of its Tracing. */
  int input;
} Placeholder;

typedef struct KernelArg {
  Edge edge;
  NodeUse use; /* Only an input has one. */
  Literal scalar;
} KernelArg;

enum { MAX_REDUCERS = 4 };

/* One of the reductions that a kernel node does: its kind, and which arguments are its. A divisor of 0 is none. */
typedef struct Reducer {
  uint8_t kind, input, output, divisor;
} Reducer;

/* What a sibling must know to join a kernel node's pass. See tensor/ops/reduction_pass.h. */
typedef struct SharedPass {
  int64_t parts;
  bool is_by_columns;
  int count; /* 0 if nothing can join it. */
  Reducer reducers[MAX_REDUCERS];
} SharedPass;

/* A pending launch of an op's kernel. It lasts while anything needs one of its outputs. */
typedef struct KernelNode {
  OpKernel *kernel;         /* NULL for op_store, which writes args[0] to args[1]; and for a `call`. */
  struct FusedKernel *call; /* A reference to a caller's own kernel, in a trace. */
  kiln_type type;
  uint64_t inlined, written; /* One bit for each parameter. */
  int arg_count, define_count;
  OpDefine *defines;
  BoundsCheck check;
  bool delivers; /* It is a store into a caller's memory, so args[0] is not wanted anywhere else. */

  /* If the kernel reduces the rows of args[0], whose shape is [A, 1, B, N], then this function does the same
   * for a tile of whole rows, as f(tile, inside, row_argument). That lets the reduction fuse. */
  const Routine *row_function;
  const Routine
      *guarded_row_function; /* If not NULL, this is slower, but overflows only if the kernel does. */
  Literal row_argument;

  SharedPass pass;

  KernelArg args[];
} KernelNode;

/* What the schedule that is being planned or run does with a node. At other times this is all zeros. */
typedef struct PlannerNotes {
  GraphNode *next;    /* In the planner's list, if it `is_listed`. */
  int buffer;         /* Its number in the schedule, if it `has_buffer`. */
  int finished_uses;  /* Counts the uses whose readers are done. */
  int recomputations; /* Adds to the node's own count. */
  bool is_listed : 1, has_buffer : 1;
  bool is_wanted : 1;      /* It is among the outputs that the schedule was asked for. */
  bool is_done : 1;        /* The launches so far store it, or leave nothing that needs it. */
  bool was_hoisted : 1;    /* The planner has tried to compute it before its input is overwritten. */
  bool has_all_taints : 1; /* Its launch has been reached, and it has inherited its inputs' taints. */
} PlannerNotes;

struct GraphNode {
  GraphNodeKind kind;
  kiln_type type;
  int64_t size;
  int holders, uses; /* These count the tensors on it, and the edges to it. */
  int depth;         /* The length of the longest chain of pending nodes that led to it. */
  uint64_t serial;   /* It is greater for each new node. */
  NodeUse *first_use;
  GraphNode *newer, *older; /* In the backend's list of pending nodes, or else of retained ones. */

  kiln_handle *handle;
  Sharing sharing;
  ValueRange range;
  struct Taint *taint;
  Memo *memos;
  Literal constant;
  const Routine *function; /* NULL for a cast or a copy. */
  Fusibility fusibility;
  int recomputations; /* Counts the launches that have computed it without storing it. */
  void *scheme;
  KernelNode *producer;
  bool owns_init;   /* The init exists only for this node to take over its memory. */
  bool is_retained; /* It is in memory, and no tensor holds it. */

  /* A traced node is a placeholder, which counts as being in memory, or depends on one. Only its function's
   * program ever computes it. */
  bool is_traced;
  Placeholder placeholder;
  int heir_of;      /* 1 more than the input whose memory it may take over, or 0. */
  bool is_delivery; /* It copies an input's new value into that input, and is planned only if it must be. */

  /* A concatenation is a pointwise op with no function, whose operands lie end to end along this axis. */
  bool is_concat;
  int concat_axis;

  /* An alias is an output with no producer, which stands for a run of its init's elements. Ops read the init
   * instead, so the copy is made only if one of the two is exported, or to free the init. */
  bool is_alias;

  /* What fusion has found out about it, for the group at hand. */
  bool is_counted, is_stored, survives;
  int inner_uses;

  /* For any walk of the graph. A node has been seen if `visit` equals the backend's `visits`. */
  uint64_t visit;
  GraphNode *next_visited;

  PlannerNotes notes;

  int operand_count;
  NodeUse *operand_uses; /* There is one for each operand. */
  Edge operands[];
};

static inline bool is_pending(const GraphNode *node) {
  return node->kind != GRAPH_MEMORY;
}

/* False for what kiln_empty gave, until it is evaluated. */
static inline bool has_contents(const GraphNode *node) {
  return node->kind != GRAPH_OUTPUT || node->producer || node->operand_count;
}

static inline bool is_dead(const GraphNode *node) {
  return node->holders == 0 && node->uses == 0;
}

static inline GraphNode *unaliased(GraphNode *node) {
  return node->is_alias ? node->operands[0].node : node;
}

static inline size_t node_bytes(const GraphNode *node) {
  return (size_t)node->size * (size_t)bytes_of(node->type);
}

/* NULL unless the kernel writes that parameter. */
static inline GraphNode *written_node(const KernelNode *producer, int parameter) {
  return producer->written >> parameter & 1 ? producer->args[parameter].edge.node : NULL;
}

/* A pending node's inputs are its operands, and then its producer's arguments. */
static inline int input_count(const GraphNode *node) {
  return node->operand_count + (node->producer ? node->producer->arg_count : 0);
}

/* NULL for an argument that is a scalar, or is written. */
static inline NodeUse *input_use(const GraphNode *node, int input) {
  NodeUse *use = input < node->operand_count ? &node->operand_uses[input]
                                             : &node->producer->args[input - node->operand_count].use;
  return use->edge ? use : NULL;
}

/* Whether releasing the node's memory may call its owner's deleter, which no lock may be held for. */
bool has_deleter(const GraphNode *node);

/* Makes a node that nothing refers to yet, with room for that many operands. NULL if memory ran out. */
GraphNode *node_create(kiln_backend *backend, GraphNodeKind kind, kiln_type type, int64_t size,
                       int operand_room);

void node_add_operand(GraphNode *node, GraphNode *operand, const Strided *layout);

/* Makes the edge a use of its node, by `reader`. */
void use_link(NodeUse *use, Edge *edge, GraphNode *reader);

/* Points a use at other elements. The node that it leaves must have another use or a holder, or be
 * collected. */
void use_redirect(NodeUse *use, GraphNode *node, const Strided *layout);

/* Points a use at a pending copy of just the elements that it reads. Returns the copy, or NULL. */
GraphNode *use_snapshot(kiln_backend *backend, NodeUse *use);

/* Adds a holder. */
void node_hold(kiln_backend *backend, GraphNode *node);

/* Frees the node if it is dead, and then all that only it needed, with no recursion. */
void node_collect(kiln_backend *backend, GraphNode *node);

/* Frees a kernel node that another has replaced, and then what only it needed. */
void kernel_node_drop(kiln_backend *backend, KernelNode *replaced);

/* Turns computed nodes, which have been given their handles, into nodes in memory. They are linked through
 * `next_visited`, in the order of their buffers. With one output of a kernel node, they must include all its
 * others that are still needed. */
void nodes_complete(kiln_backend *backend, GraphNode *computed);

/* Makes a pointwise op that copies the edge's elements. NULL if memory ran out. */
GraphNode *node_copy_of(kiln_backend *backend, const Edge *edge, kiln_type type);

/* evaluate.c: computes the nodes, or the parts of packed ones. They may repeat, and traced ones are left
 * out. After a failure, each node
 * either has been computed or is still pending, so a later call may succeed. */
kiln_status evaluate_nodes(kiln_backend *backend, GraphNode *const *nodes, size_t count);

/* tracing.c */

/* What ops have derived from a traced node, so that they do it once. */
typedef struct TracedMemo {
  Hash key;
  kiln_tensor *derived;
  bool is_check; /* It checks indices, and is computed first, whether or not anything reads it. */
  struct TracedMemo *next;
} TracedMemo;

typedef struct Tracing {
  kiln_backend *backend;
  uint64_t number;
  int random_input;          /* The input that has the random stream's seed and position. */
  kiln_tensor *random_state; /* Its placeholder, once an op has drawn from it. */
  uint64_t random_count;
  TracedMemo *memos;
} Tracing;

/* Makes it this thread's, and returns the one to give tracing_end. */
Tracing *tracing_begin(Tracing *tracing);
void tracing_end(Tracing *outer);

/* Drops the memos, except for the checks if it `keeps_checks`. The backend must not be locked. */
void tracing_forget(Tracing *tracing, bool keeps_checks);

/* This thread's, if it is on that backend; else NULL. */
Tracing *current_tracing(const kiln_backend *backend);

kiln_tensor *op_placeholder(OpCall *op, const Tracing *tracing, int input, kiln_type type, int64_t size,
                            const Strided *layout);

/* Fails the op if x is traced. */
bool op_has_elements(OpCall *op, const kiln_tensor *x);

/* memo.c */

/* As op_memoized, for a traced x. The result stays pending. */
kiln_tensor *op_memoized_in_trace(OpCall *op, kiln_tensor *x, Derive *derive, const void *options,
                                  size_t size, bool is_check);

/* Empties a node's list, or a tail of it. */
void memos_drop(kiln_backend *backend, Memo **list);

/* readers.c: pending work as seen from the memory that it reads. */

/* How much memory may wait on pending work before freeing it is worth a launch. */
size_t retention_limit(const kiln_backend *backend);

/* Evaluates the work that alone keeps memory alive, if that memory has grown by the limit and is much larger
 * than the results. Work that fails stays pending, so the only failure here is an interrupt. */
kiln_status limit_retained_memory(kiln_backend *backend);

/* Leaves no pending work that reads the node, which must be in memory and held. */
kiln_status settle_readers(kiln_backend *backend, GraphNode *node);

/* sharing.c: memory that others can write. */

bool is_shared(const GraphNode *node);

/* Evaluates x, and separates its memory from every tensor but its views. Then others may write it. */
bool op_share(OpCall *op, kiln_tensor *x, Sharing sharing);

/* Gives a result of the outermost op, if that is no view, a node that no older tensor has. */
kiln_tensor *op_distinct(OpCall *op, kiln_tensor *result);

/* Leaves none of the outermost op's work waiting to read shared memory. */
void op_read_shared_now(OpCall *op, kiln_tensor *const *results, size_t count);

/* Waits for the launches so far, unless the device has streams by which the caller can order its own use of
 * their memory. */
void op_finish_host_access(OpCall *op);

/* transfer.c */

/* Takes the handle, even if it fails. */
kiln_tensor *op_on_memory(OpCall *op, kiln_handle *handle, kiln_type type, const Strided *layout,
                          Sharing sharing);

/* Whoever gets a node's memory could not be told of a bad index later. So this waits for the checks that the node
 * depends on, and fails if one has. */
bool op_await_checks(OpCall *op, GraphNode *node);

/* lazy.c: adding nodes. */

/* Gives x as an edge may use it: on a node, and not on a packed one or an alias. */
kiln_tensor *op_operand(OpCall *op, kiln_tensor *x);

/* Makes a tensor of the innermost scope. A `node` of NULL means that memory ran out. */
kiln_tensor *op_tensor(OpCall *op, GraphNode *node, const Strided *layout);

/* Makes a dense, row-major copy, which is pending as any pointwise op is. */
kiln_tensor *op_dense_copy(OpCall *op, kiln_tensor *x);

/* Adds a launch of a caller's kernel, which it takes over. Each tensor that it writes must be new. */
void op_call_later(OpCall *op, struct FusedKernel *call, Tensors args, uint64_t written);

/* As op_launch, but in place of the kernel node that writes `output`. The launch must read all that that one did,
 * and write those of its outputs that anything needs, with the same values. */
void op_relaunch(OpCall *op, GraphNode *output, const OpLaunch *launch);

kiln_tensor *op_pack_with(OpCall *op, const Routine *unpack, kiln_type type, Tensors parts,
                          const void *scheme, size_t size);

/* embedded.c: finds the routine, and parses its file the first time. Thread-safe. */
kiln_status embedded_routine(OpKernel *kernel, const Routine **routine);

#endif
