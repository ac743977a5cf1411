/* The passes that make a GpuPlan. gpu_plan in plan.c calls them in this order:
 *
 *   pad.c           rounds every size up to a power of two
 *   raw_operands.c  finds the operands that consumers should compute, and the dots to transpose for that
 *   dot_order.c     groups a loop's wgmmas at the two ends of its body
 *   dots.c          picks each dot's instruction and result layout
 *   buffers.c       gives its operands buffers
 *   fills.c         decides which buffers are pipelined, and how they are filled
 *   staged_loads.c  finds the other loads that consumers should read from buffers
 *   tma.c           makes tensor maps and plans multicast
 *   pipelines.c     groups the buffers into pipelines, and counts their mbarriers' arrivals
 *   flushing.c      finds the exponentials that may flush subnormals
 *   resources.c     shares out the block's threads, registers and shared memory, the last with tma_store.c
 *
 * Then, for each warp role:
 *
 *   propagate.c     finds the layouts in which each value is needed
 *   steps.c         lists the steps, with convert.c, reduce.c, counting.c, wgmma.c and overlap.c, which add them
 *                   by builder.c */
#ifndef KILN_PLAN_GPU_PLANNER_H
#define KILN_PLAN_GPU_PLANNER_H

#include "ir/analysis.h"
#include "plan/gpu/plan.h"

enum {
  MAX_THREAD_ELEMENTS = 256, /* of one tile */
  MAX_PIPELINED_WARPS = 8,   /* of consumers; more would leave each too few registers */
  NARROWEST_SWIZZLE = 32,
  WIDEST_SWIZZLE = 128,
  STAGE_ALIGNMENT = 1024, /* the period of the widest swizzle */
  BOX_ALIGNMENT = 128,    /* of a TMA copy with no swizzle */
  MAX_RUNNING_WGMMAS = 4,
  OTHER_REGISTERS = 32, /* roughly what a thread needs besides its tiles */
  WARPGROUP_ROWS = 64,  /* of one wgmma */

  /* The shared memory that the buffers should leave for a TMA store, and must leave for the rest. */
  TMA_STORE_BYTES = 32 << 10,
  MBARRIERS_AND_SCRATCH_BYTES = 2 << 10,
};

/* Producers have no barrier of their own and carry no values, so only consumers can compute these. */
enum { NEEDS_CONSUMERS = ON_WRITTEN_TENSOR | ON_OTHER_ELEMENTS | ON_CONTROL_FLOW };

typedef struct GpuPlanner {
  Function *function;
  const GpuMachine *machine;
  GpuPlan *plan;
  Analysis analysis;
  Remarks *remarks;
  DotPlan **dots;          /* by op id */
  OperandBuffer **buffers; /* by the op id of the source */
  bool *may_flush;         /* by op id, as in a GpuStep */
} GpuPlanner;

/* Throws KILN_ERROR_LIMIT, with a message that points at the op. */
#define THROW_LIMIT(planner, op, ...)                                                                        \
  arena_throw((planner)->function->arena,                                                                    \
              fail_at((planner)->function->kernel->module, (op)->location, KILN_ERROR_LIMIT, __VA_ARGS__))

/* plan.c */

/* The rewrites that no knob affects, of a function that ir_optimize has seen. */
void prepare_function(Function *function, const GpuMachine *machine, Remarks *remarks);

/* Starts the plan of a prepared function, as far as its dots and pipelines. That much is cheap, and throws no
 * KILN_ERROR_LIMIT, so the cost model reads it for each setting. */
GpuPlanner outline_plan(Function *function, const GpuMachine *machine, const Analysis *analysis,
                        GpuKnobs knobs, Remarks *remarks);

/* pad.c */

Type padded_type(Type type);

/* Afterwards there is no SLICE or CONCAT, and a PRINT has the type of what is to be shown. A DOT must leave out
 * the padding along K, unless it shares a step of the machine's instructions with real elements. */
void pad_to_powers_of_two(Function *function, const GpuMachine *machine, Remarks *remarks);

/* access.c */

/* The tile's axis that runs along the tensor's memory, and the most neighbours that one access may take. */
typedef struct Contiguity {
  int axis, vector;
  const char *obstacle; /* why the vector is narrower than 16 bytes and than the tile; else NULL */
} Contiguity;
Contiguity contiguity_of(const Function *function, const Op *access);

/* The same, but most atomics take one element at a time. */
Contiguity contiguity_for_threads(const GpuPlanner *p, const Op *access);

/* If the op is an `atomic_add` whose terms should first be summed in shared memory, the axis that its tile of
 * indices subscripts; else -1. Few enough bins must hold every index that is in bounds there. */
int binned_axis(const GpuPlanner *p, const Op *op);
int bin_count(const Function *function, const Op *op, int axis);

/* The registers that one global access takes, when the op is done in that layout. */
Index global_vector(const GpuPlanner *p, const Op *access, const Layout *layout);

SharedAccess plan_shared_write(const SharedLayout *shared, const Layout *layout);

/* For reads at indices that differ from the layout's by `flip`, or by any offset that keeps 16-byte
 * alignment. */
SharedAccess plan_shared_read(const GpuMachine *machine, const SharedLayout *shared, const Layout *layout,
                              Index flip);

/* raw_operands.c */

/* Transposing one row or one column is a reshape. */
static inline Op *untransposed(Op *operand) {
  const Type *from = operand->code == OP_RESHAPE ? &arg(operand, 0)->type : NULL;
  bool turns_vector = from && from->rank == 2 && from->shape[0] == operand->type.shape[1] &&
                      (from->shape[0] == 1 || from->shape[1] == 1);
  return operand->code == OP_PERMUTE || turns_vector ? arg(operand, 0) : operand;
}

/* The one large load that a dot's operand is computed from, if it could be copied as it is; else NULL. */
Op *raw_operand(const Function *function, Op *operand);

/* The DotTest for the transposed problem, whose context is the machine. */
bool has_raw_b(const Function *function, const Op *dot, const void *context);

/* Subtracts a zero point before its integers become 16-bit floats, where that is exact. It then costs nothing,
 * since the conversion has a bias of its own. */
void fold_zero_points(Function *function);

/* dot_order.c */

void order_dots(Function *function);

/* flushing.c */

/* By op id: the exponentials whose subnormal results nothing can tell from 0. */
bool *find_flushable(const Function *function, const Analysis *analysis);

/* buffers.c */

bool is_in_loop(const Block *block);

/* The op of `block` that is `op` or contains it. */
const Op *seen_from(const Block *block, const Op *op);

/* The tile's buffer, which is made along `axis` if it has none yet. `reader` is noted as one of its uses. */
OperandBuffer *use_buffer(GpuPlanner *p, Op *source, int axis, const Op *reader);

static inline int buffer_rows(const OperandBuffer *buffer) {
  return (int)(element_count(buffer->source->type) / buffer->source->type.shape[buffer->axis]);
}

/* dots.c */

void plan_dots(GpuPlanner *p);

static inline bool is_wgmma(const GpuPlanner *p, const Op *op) {
  return op->code == OP_DOT && p->dots[op->id]->method == DOT_BY_WGMMA;
}

/* The layout of operand 0 or 1 in which a thread has what it needs for `depth` elements along K. */
Layout operand_layout(const GpuPlanner *p, const DotPlan *dot, int side, int depth);

/* staged_loads.c */

void stage_loads(GpuPlanner *p);

/* fills.c */

/* Whether producers could compute the tile ahead of the consumers. */
bool can_pipeline(const GpuPlanner *p, const Op *tile);
void choose_fills(GpuPlanner *p);

/* pipelines.c */

void plan_pipelines(GpuPlanner *p);

/* tma.c */

/* The boxes of an access. They are `width` elements along the tensor's memory, and up to `rows` across it. */
typedef struct BoxShape {
  int width, rows, swizzle_bytes;
} BoxShape;

BoxShape box_of(const OperandBuffer *buffer);

#define NO_ROOM_FOR_A_MAP "the kernel's parameters have no room for another tensor map"

/* Why no tensor map can describe the access, or NULL. */
const char *map_obstacle(const GpuPlanner *p, const Op *access, BoxShape box);

/* Returns the number of the new map. */
int add_tensor_map(GpuPlanner *p, const Op *access, BoxShape box);

/* How many of a matrix's columns a store or an atomic writes at most. */
int stored_width(const Op *store);

/* Gives each buffer that TMA fills a tensor map and its boxes, and forms clusters if the knobs ask for them. */
void plan_tma_loads(GpuPlanner *p);

/* The bytes that TMA writes to one stage. */
int copied_bytes(const GpuPlan *plan, const OperandBuffer *buffer);

/* tma_store.c */

/* Gives the kernel's TMA store, if it can have one, shared memory from `offset` on, and returns its end. */
int plan_tma_store(GpuPlanner *p, int offset);

/* resources.c */

/* Throws, naming the tile, if the block would need more shared memory than it can have. */
void check_shared_bytes(const GpuPlanner *p, int64_t bytes, const Op *tile);

/* The bytes of shared memory that each of so many blocks on a multiprocessor can have. */
int shared_budget(const GpuMachine *machine, int blocks);

/* The 32-bit registers that each consumer thread can have with so many blocks, and those that the dots'
 * results take. */
int consumer_registers(const GpuPlan *plan, int blocks);
int dot_registers(const GpuPlan *plan);

/* Whether the dots leave so many blocks enough registers. */
bool has_registers_for(const GpuPlan *plan, int blocks);

void plan_resources(GpuPlanner *p);

/* propagate.c */

/* A value in one layout that some op needs. */
typedef struct Materialization {
  Layout layout;
  bool is_computed;    /* rather than converted from one that is */
  const GpuTile *tile; /* once a step has defined it */
} Materialization;

typedef struct ValueLayouts {
  Layout preferred;
  int strength;   /* how much that preference matters */
  bool is_pinned; /* It can be computed in its preferred layout only. */
  bool is_cheap;  /* It comes from positions and scalars alone. */
  Layout working; /* of the operands of a reduce, scan, take, store, atomic or print */
  Layout staged;  /* in which a dot's operand is written to its buffer */
  LIST(Materialization) materialized;
  const GpuTile *variable; /* of a result of control flow */
} ValueLayouts;

/* A wgmma that has started, and that nothing has waited for. */
typedef struct RunningDot {
  const DotPlan *dot;
  const Op *value; /* the dot, or the parameter that carries it; NULL once a later wgmma accumulates on it */
  bool is_from_last_iteration;
} RunningDot;

typedef LIST(RunningDot) RunningDots; /* oldest first */

/* How the wgmmas at the top level of a `for` loop's body overlap with the rest. See overlap.c. */
typedef struct Overlap {
  const Op *loop, *first, *last;
  RunningDots carried;        /* those that run on into the next iteration */
  const GpuTile *has_carried; /* then a variable that says whether there was an earlier iteration */
  const GpuTile *ahead;       /* if `first` runs an iteration ahead, a variable with its result; else NULL */
  const GpuTile *last_a;      /* then the A of `last`, once it is ready */
  const Op *takes_turn, *passes_turn; /* with ping-pong, the ends of the run of wgmmas; else NULL */
} Overlap;

typedef struct RolePlanner {
  GpuPlanner *kernel;
  WarpRole *role;
  ValueLayouts *values; /* by op id */

  /* Where the next step goes, and the op that it serves. */
  GpuStepList *steps;
  const Op *op;

  /* What may be under way at that point. */
  Effects unordered;   /* the global accesses since the last barrier */
  bool scratch_in_use; /* Some thread may still be reading it. */
  bool has_turn;
  RunningDots running; /* in the present block */
  bool *owes_release;  /* by pipeline id: a running wgmma still reads the stage before the current one */
  Overlap *overlap;    /* of the innermost loop, or NULL */
} RolePlanner;

static inline ValueLayouts *layouts_of(const RolePlanner *r, const Op *op) {
  return &r->values[op->id];
}

static inline bool is_read_from_buffer(const RolePlanner *r, const Op *op) {
  const OperandBuffer *buffer = r->kernel->buffers[op->id];
  return buffer && buffer->replaces_load && !r->role->is_producer;
}

void propagate_layouts(RolePlanner *r);

/* Its index in `materialized`, or -1 if no op needs the value in that layout. */
int find_materialization(const ValueLayouts *value, const Layout *layout);

/* The layout of a memory op's index tiles, when the op is done in `layout`. */
static inline Layout index_layout(const Op *access, const Layout *layout) {
  return keep_bits(layout, gather_bits(access));
}

/* builder.c */

/* Adds a step at the cursor. Inputs may be NULL. */
GpuStep *add_step(RolePlanner *r, GpuStepKind kind, int input_count, const GpuTile *const *inputs);
const GpuTile *add_result(RolePlanner *r, GpuStep *step, Type type, const Layout *layout);

/* A value in a layout that propagate.c asked for. A scalar comes in any. */
const GpuTile *tile_of(RolePlanner *r, const Op *op, const Layout *layout);

/* Moves the cursor into a new block of a step, and returns where it was. */
GpuStepList *begin_block(RolePlanner *r, GpuStep *flow, int block);

const GpuTile *declare_variable(RolePlanner *r, Type type, const Layout *layout);
void assign_variable(RolePlanner *r, const GpuTile *variable, const GpuTile *value);
const GpuTile *read_variable(RolePlanner *r, const GpuTile *variable);

void add_pipeline_step(RolePlanner *r, GpuStepKind kind, const Pipeline *pipeline);

/* Both do nothing if the turn is already where they would put it. */
void take_turn(RolePlanner *r);
void pass_turn(RolePlanner *r);

void add_barrier(RolePlanner *r);

/* Makes the scratch that large, and waits for whoever may still be reading it. */
void claim_scratch(RolePlanner *r, int bytes);

/* Writes a round of a tile to the scratch, with the barriers around it. It stays there until the next
 * call. */
void write_scratch(RolePlanner *r, const GpuTile *tile, const ScratchExchange *exchange, Index round);

/* convert.c */

/* Whether each lane bit that differs can trade places with a register, and they are few. */
bool differs_by_swaps(ThreadGroup group, const Layout *from, const Layout *to);
const GpuTile *convert_layout(RolePlanner *r, const GpuTile *tile, const Layout *layout);

/* Gives every copy of an element the value of the first thread that holds it. */
const GpuTile *share_from_owners(RolePlanner *r, const GpuTile *tile);

/* What the thread on the other side of a thread bit holds. */
const GpuTile *from_neighbor(RolePlanner *r, const GpuTile *tile, int thread_bit);

/* reduce.c */

/* For a REDUCE or a SCAN. It sets one result for each operand. */
void plan_combination(RolePlanner *r, const Op *op, const GpuTile **results);

/* counting.c */

/* Returns the READ_BINS step, whose outputs the atomic takes in place of its own indices and terms. */
GpuStep *sum_into_bins(RolePlanner *r, const Op *op, int axis);

/* For an ARGSORT. Its operand comes in striped_layout, and its result lies in the scratch, to be read in any. */
void plan_counting_sort(RolePlanner *r, const Op *op);
const GpuTile *read_sorted_order(RolePlanner *r, const Op *op, const Layout *layout);

/* wgmma.c */

/* Whether the pipeline is of the dot's own block, and holds one of its operands. */
bool reads_pipeline(const DotPlan *dot, const Pipeline *pipeline);

/* Whether a value that a wgmma gives is needed in no other layout, nor in a buffer. */
bool can_stay_in_flight(const RolePlanner *r, const DotPlan *dot, const Op *value);

/* The tile that a dot takes as its A, or NULL if that is in a buffer. */
const GpuTile *prepare_a(RolePlanner *r, const DotPlan *dot);

/* NULL for a wgmma that starts from zero. */
const GpuTile *accumulator_of(RolePlanner *r, const DotPlan *dot);

/* Any dot's step. A wgmma's result is in flight. */
const GpuTile *add_dot(RolePlanner *r, const DotPlan *dot, const GpuTile *a, const GpuTile *accumulator);

/* Waits until at most `pending` wgmmas run, and returns the dot's finished tile. `tile` may be NULL. */
const GpuTile *add_wait(RolePlanner *r, const DotPlan *dot, const GpuTile *tile, int pending);

/* Notes a wgmma that has just started. */
void add_running(RolePlanner *r, const DotPlan *dot);

/* Waits for the oldest `count` running wgmmas, and releases the stages that they were the last to read. */
void finish_wgmmas(RolePlanner *r, int count);

/* Finishes those that have run on from the last iteration. */
void finish_last_iteration(RolePlanner *r);

/* Whether an op is control flow that no wgmma runs through: a loop, or a branch with a dot of its own. */
bool stops_wgmmas(const GpuPlanner *p, const Op *op);

/* Finishes those that an op, with all that is inside it, must not overtake. */
void finish_wgmmas_before(RolePlanner *r, const Op *op);

/* Moves on from a stage that has been read for the last time. It is released once no wgmma reads it. */
void leave_stage(RolePlanner *r, const Pipeline *pipeline);

/* overlap.c */

/* Called before a loop, at the start and the end of its body, and after it. */
void begin_overlap(RolePlanner *r, const Op *loop);
void begin_iteration(RolePlanner *r);
void end_iteration(RolePlanner *r);
void end_overlap(RolePlanner *r);

/* At the end of any block, finishes the wgmmas that do not run on. */
void finish_block(RolePlanner *r);

/* Whether the op is a wgmma that starts on the edge between iterations, and enters and leaves its stages there. */
static inline bool moves_across_edge(const RolePlanner *r, const Op *op) {
  return r->overlap && r->overlap->ahead && (op == r->overlap->first || op == r->overlap->last);
}

/* A wgmma, with the turns and waits around it. Its result may be in flight. */
const GpuTile *plan_wgmma(RolePlanner *r, const DotPlan *dot);

/* steps.c */

void plan_steps(RolePlanner *r);

#endif
