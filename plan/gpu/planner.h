/* The passes that make a GpuPlan. gpu_plan in plan.c calls them in this order:
 *
 *   pad.c        rounds every size up to a power of two
 *   raw_operands.c  finds the operands that consumers should compute, and the dots to transpose for that
 *   dots.c       picks each dot's instruction and result layout, and gives its operands buffers
 *   pipelines.c  decides which buffers are pipelined, how they are filled, and their mbarriers
 *   tma.c        makes tensor maps, and plans multicast and the TMA store
 *   resources.c  shares out the block's threads, registers and shared memory, and orders the programs
 *
 * Then, for each warp role:
 *
 *   propagate.c  finds the layouts in which each value is needed
 *   steps.c      lists the steps, with convert.c, reduce.c and overlap.c, which all add them by builder.c */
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
  WARPGROUP_ROWS = 64,    /* of one wgmma */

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

/* Afterwards there is no SLICE or CONCAT, and a PRINT has the type of what is to be shown. */
void pad_to_powers_of_two(Function *function, Remarks *remarks);

/* access.c */

/* The tile's axis that runs along the tensor's memory, and the most neighbours that one access may take. */
typedef struct Contiguity {
  int axis, vector;
  const char *obstacle; /* why the vector is narrower than 16 bytes and than the tile; else NULL */
} Contiguity;
Contiguity contiguity_of(const Function *function, const Op *access);

/* The registers that one global access takes, when the op is done in that layout. */
Index global_vector(const Function *function, const Op *access, const Layout *layout);

SharedAccess plan_shared_write(const SharedLayout *shared, const Layout *layout);

/* For reads at indices that differ from the layout's by `flip`, or by any offset that keeps 16-byte
 * alignment. */
SharedAccess plan_shared_read(const GpuMachine *machine, const SharedLayout *shared, const Layout *layout,
                              Index flip);

/* raw_operands.c */

static inline Op *untransposed(Op *operand) {
  return operand->code == OP_PERMUTE ? arg(operand, 0) : operand;
}

/* The one large load that a dot's operand is computed from, if it could be copied as it is; else NULL. */
Op *raw_operand(const Function *function, Op *operand);

/* The DotTest for the transposed problem, whose context is the machine. */
bool has_raw_b(const Function *function, const Op *dot, const void *context);

/* dots.c */

void plan_dots(GpuPlanner *p);

/* The layout of operand 0 or 1 in which a thread has what it needs for `depth` elements along K. */
Layout operand_layout(const GpuPlanner *p, const DotPlan *dot, int side, int depth);

/* pipelines.c */

/* Whether producers could compute the tile ahead of the consumers. */
bool can_pipeline(const GpuPlanner *p, const Op *tile);
void plan_pipelines(GpuPlanner *p);

/* tma.c */

/* Gives a buffer a tensor map and its boxes. Returns NULL, or why TMA cannot load the buffer's source. */
const char *plan_tma_load(GpuPlanner *p, OperandBuffer *buffer);

/* Forms clusters, if the knobs ask for them and two programs can share a buffer's loads. */
void plan_multicast(GpuPlanner *p);

/* Gives the kernel's TMA store, if it can have one, shared memory from `offset` on, and returns its end. */
int plan_tma_store(GpuPlanner *p, int offset);

/* resources.c */

/* Throws, naming the tile, if the block would need more shared memory than it can have. */
void check_shared_bytes(const GpuPlanner *p, int64_t bytes, const Op *tile);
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
  struct Overlap *overlap; /* of the innermost loop, or NULL */
} RolePlanner;

static inline ValueLayouts *layouts_of(const RolePlanner *r, const Op *op) {
  return &r->values[op->id];
}

static inline bool is_read_from_buffer(const RolePlanner *r, const Op *op) {
  const OperandBuffer *buffer = r->kernel->buffers[op->id];
  return buffer && buffer->is_raw && !r->role->is_producer;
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

GpuStep *add_pipeline_step(RolePlanner *r, GpuStepKind kind, const OperandBuffer *buffer);

/* Both do nothing if the turn is already where they would put it. */
void take_turn(RolePlanner *r);
void pass_turn(RolePlanner *r);

void add_barrier(RolePlanner *r);

/* Writes a round of a tile to the scratch, with the barriers around it. It stays there until the next
 * call. */
void write_scratch(RolePlanner *r, const GpuTile *tile, const ScratchExchange *exchange, Index round);

/* convert.c */

const GpuTile *convert_layout(RolePlanner *r, const GpuTile *tile, const Layout *layout);

/* Gives every copy of an element the value of the first thread that holds it. */
const GpuTile *share_from_owners(RolePlanner *r, const GpuTile *tile);

/* What the thread on the other side of a thread bit holds. */
const GpuTile *from_neighbor(RolePlanner *r, const GpuTile *tile, int thread_bit);

/* reduce.c */

/* For a REDUCE or a SCAN. It sets one result for each operand. */
void plan_combination(RolePlanner *r, const Op *op, const GpuTile **results);

/* overlap.c */

/* Called before a loop, at the end of its body, and after it. */
void begin_overlap(RolePlanner *r, const Op *loop);
void end_iteration(RolePlanner *r);
void end_overlap(RolePlanner *r, const Op *loop);

/* Follows the step of a wgmma with the waits and turns that it needs, and returns its result. */
const GpuTile *after_wgmma(RolePlanner *r, GpuStep *step);

/* Whether the op is a wgmma that runs on into the next iteration, and so is still reading its stages. */
bool is_left_running(const RolePlanner *r, const Op *op);

/* steps.c */

void plan_steps(RolePlanner *r);

#endif
