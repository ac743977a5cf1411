/* The passes that make a CpuPlan. cpu_plan in plan.c calls them in this order:
 *
 *   unpacking.c        widens narrow integers before they are rearranged
 *   dots.c             swaps the operands of dots that suit the micro-kernel better so
 *   k_blocking.c       merges the iterations of a loop of dots, as the caches suggest
 *   unrolling.c        merges those of a loop of outer products
 *   next_loads.c       computes the next iteration's subscripts of gathers, for prefetching
 *   atomics.c          decides which atomics add whole rows
 *   fusion.c           decides which tiles are stored, which share a nest, and which update a carried tile
 *
 * It then walks the ops in order, giving out scratch by scratch.c, and plans each with nests.c, checks.c,
 * loops.c or dots.c. */
#ifndef KILN_PLAN_CPU_PLANNER_H
#define KILN_PLAN_CPU_PLANNER_H

#include "ir/final_stores.h"
#include "plan/cpu/plan.h"

/* The best length of packed rows along K, where the cache has room for that. */
enum { PACKED_ROW_BYTES = 1024 };

/* The positions (see ir/analysis.h) between which a value's buffer is in use, or its fused code is
 * evaluated. */
typedef struct Lifetime {
  int first_write, last_read;
} Lifetime;

/* A piece of the scratch, which is free again after its last read. */
typedef struct ScratchRegion {
  int64_t offset, size;
  int last_read;
} ScratchRegion;

typedef struct CpuPlanner {
  Function *function;
  const CpuMachine *machine;
  CpuPlan *plan;
  Remarks *remarks;
  Lifetime *lifetimes;            /* by op id */
  const FinalStore *final_stores; /* by op id */
  LIST(ScratchRegion) regions;
  int64_t panel_cache_bytes_left;
} CpuPlanner;

static inline int position_of(const CpuPlanner *p, const Op *op) {
  return facts_of(&p->plan->analysis, op)->position;
}

static inline int end_of(const CpuPlanner *p, const Op *op) {
  return facts_of(&p->plan->analysis, op)->end;
}

static inline bool is_stored(const CpuPlanner *p, const Op *op) {
  return op_plan(p->plan, op)->is_stored;
}

/* Whether an op is a tile that can be evaluated at any point from its operands alone. */
static inline bool is_fusible(const Op *op) {
  return op->type.rank > 0 && (is_elementwise(op->code) || op_table[op->code].class == CLASS_VIEW ||
                               op->code == OP_ARANGE || op->code == OP_LOAD);
}

static inline bool is_slow(const Op *op) {
  return op_table[op->code].flags & PRELUDE || op->code == OP_DIV || op->code == OP_SQRT ||
         op->code == OP_RANDOM_BITS;
}

/* The axis of a memory op's tile that runs along its tensor's memory, or -1. */
static inline int contiguous_axis(const Function *function, const Op *access) {
  int unit = access_facts(function, access)->unit_axis;
  return unit < 0 ? -1 : access->access.window_axis[unit];
}

static inline bool has_contiguous_rows(const CpuPlanner *p, const Op *op) {
  return (op->code == OP_LOAD || op->code == OP_STORE) && contiguous_axis(p->function, op) == 1 &&
         op->type.shape[1] > 1;
}

/* scratch.c */

/* As many lanes as read one cache line of such elements, within wide_lanes. */
int stream_lanes(const CpuMachine *machine, int size, kiln_type element);

/* Scratch that is free from position `first` on, and stays taken until `last`. Both return its offset. */
int64_t reserve_scratch(CpuPlanner *p, int64_t bytes, int first, int last);
int64_t reserve_buffer(CpuPlanner *p, Type type, int first, int last);

/* Gives a stored tile its buffer, for its lifetime. */
void allocate_buffer(CpuPlanner *p, const Op *op);

/* micro_kernel.c */

/* The sizes of a dot, and the packing and register block of its usual method. */
void choose_micro_kernel(const Function *function, const CpuMachine *machine, const Op *op, Remarks *remarks,
                         CpuDotPlan *dot, BlockedDot *blocked);

/* Operands that are converted to the accumulator's type. */
Packing plain_packing(const Op *dot);

/* unpacking.c */

void widen_before_unpacking(Function *function);

/* k_blocking.c */

void block_along_k(Function *function, const CpuMachine *machine, Remarks *remarks);

/* unrolling.c */

void unroll_outer_products(Function *function);

/* next_loads.c */

typedef struct NextLoad {
  const Op *load, *next;
} NextLoad;
typedef LIST(NextLoad) NextLoads;

/* Adds ops that nothing uses, so no pass may remove dead code afterwards. */
NextLoads find_next_loads(Function *function);

/* checks.c */

void plan_load(CpuPlanner *p, const Op *load);

void plan_where(CpuPlanner *p, const Op *where);

/* For a store, or the last member of a shared nest. */
void plan_interior(CpuPlanner *p, const Op *op);

/* transpose.c */

/* The axis along which a tile is read from memory or from a buffer, or -1. */
int cheap_axis(const CpuPlanner *p, const Op *tile);

/* The same before fusion, as if every op that can be fused were. */
int memory_axis(const Function *function, const Op *tile);

/* Whether a matrix is far cheaper to evaluate down its columns. If it `is_operand`, its own buffer counts. */
bool wants_transposing(const CpuPlanner *p, const Op *op, bool is_operand);
Transposition plan_transposition(CpuPlanner *p, Type type, int position);

/* views.c */

/* The most evaluations of its operands that one vector of a fused reshape or concatenation would take. */
int count_pieces(const CpuPlanner *p, const Op *view);

/* How many vectors a fused tile interleaves to make one of its own, on the way to its data; or 0. */
int interleaved_ways(const CpuPlanner *p, const Op *tile);

/* fusion.c */

/* Whether an op is a reduction that combines whole vectors. */
bool reduces_lanes(const Op *op);

/* Puts each such reduction straight after its operand, so that one nest can do both. */
void move_reductions(Function *function);
void plan_fusion(CpuPlanner *p);

/* edges.c */

/* Whether a scalar has been computed by the time that `op` runs. */
bool is_known_at(const CpuPlanner *p, const Op *scalar, const Op *op);

/* The one store that all of a tile ends in, if its subscripts are known at the tile's op; else NULL. */
const Op *known_final_store(const CpuPlanner *p, const Op *op);

/* How much of a tile's axis any store keeps. */
Extent kept_extent(const CpuPlanner *p, const Op *op, int axis);

/* Sets how much of a tile's axis may hold anything but zeros. Returns false if that is not known. */
bool find_nonzero_extent(const CpuPlanner *p, const Op *op, int axis, Extent *extent);

/* prefetch.c */

/* `access` may be NULL. */
Footprint footprint_of(const CpuPlanner *p, const Op *access);

/* As load_behind, among the ops that are fused into a tile. */
LoadBehind fused_load_behind(const CpuPlanner *p, const Op *tile);

/* The same through reshapes and concatenations too; NULL if there is no such load. */
const Op *fused_load(const CpuPlanner *p, const Op *tile);

/* Whether computing an op from its stored operands takes a math function, as far as a short search shows. */
bool fuses_math(const CpuPlanner *p, const Op *op);

/* If a stored tile comes from a load, shares out the fetching of the next one among the nests that take the
 * time, so that memory is busy throughout. */
void plan_prefetch(CpuPlanner *p, const Op *stored);

/* Where the tensors outsize the caches, a store fetches the next tile of the load that is fused into it. */
void plan_store_prefetch(CpuPlanner *p, const Op *store);

/* nests.c */

void plan_stored_tile(CpuPlanner *p, const Op *op);
void plan_store(CpuPlanner *p, const Op *op);
void plan_reduce_or_scan(CpuPlanner *p, const Op *op);

/* Remarks on a load or a store that cannot move whole vectors. */
void check_contiguity(const CpuPlanner *p, const Op *access);

/* atomics.c */

/* Sets `locks_rows` for each atomic, before fusion. */
void choose_row_locks(CpuPlanner *p);
void plan_atomic(CpuPlanner *p, const Op *op);

/* loops.c */

/* Called before the loop's blocks are planned, and after. */
CpuLoopPlan *begin_loop_plan(CpuPlanner *p, const Op *loop);
void end_loop_plan(CpuPlanner *p, const Op *loop, CpuLoopPlan *plan);

/* direct_stores.c */

/* Moves the scalars and vectors that follow a loop of dots, and do not depend on it, to before it. */
void hoist_epilogue_operands(Function *function);
void plan_direct_store(CpuPlanner *p, const Op *dot, BlockedDot *blocked);

/* dots.c */

/* The grid axis along which the first dot that can keeps its packed panels; else 0. */
int choose_inner_axis(const Function *function, const Analysis *analysis);

/* The DotTest for the transposed problem. */
bool gains_from_transposing(const Function *function, const Op *dot, const void *machine);

/* Whether ROWS_BY_COLUMNS would suit a dot. */
bool can_pack_columns(const CpuPlanner *p, const Op *op);
void plan_dot(CpuPlanner *p, const Op *op);

#endif
