/* The plan of a kernel on a CPU: every decision between the optimised IR and the instructions, as plain data.
 * lower/cpu follows it. `irdump --emit plan` prints it.
 *
 * A tile is either *stored* or *fused*. A stored tile has a buffer in the thread's scratch, filled by a loop
 * nest where its op stands. A fused one has no code of its own: the loop nest of whatever consumes it (a
 * store, a reduction, a dot, a stored tile) evaluates it, one vector at a time. In
 *
 *     row = x[r, 0 +: N];  e = exp(row - max(row, 0));  y[r, 0 +: N] = e * (1 / sum(e, 0))
 *
 * `row` and `e` each feed two nests and are stored, and the subtraction and the multiplication are fused.
 * Stored tiles and reductions of one shape share a nest where they can, as `e` and its sum do.
 *
 * A dot is computed as in BLIS. B is packed into panels a few vectors wide, each contiguous along K. Each
 * block of a few rows of A then stays in the first-level cache while a micro-kernel multiplies it by every
 * panel. Packing evaluates the operands, so loads, casts and whatever else produces them are fused into
 * it. */
#ifndef KILN_PLAN_CPU_PLAN_H
#define KILN_PLAN_CPU_PLAN_H

#include "base/bits.h"
#include "ir/analysis.h"
#include "ir/launch.h"
#include "plan/cpu/machine.h"
#include "plan/explain.h"

enum {
  SCRATCH_MARGIN =
      1024, /* A vector may read this far before or after a buffer. Those lanes are never used. */

  /* A core reads memory twice as fast from several places at a time as from one, provided that each such
   * stream is long, has a load instruction to itself, and steps a line at a time, with little between the
   * loads. */
  STREAMS = 8,
  LONG_ROW_BYTES = 2048,

  MAX_VECTORS = 4, /* that a nest computes side by side */
  MAX_PIECES = 16, /* into which fused views may cut those */
  PREFETCH_PARTS = 8,
  MAX_MERGED_TILES = 4,
  MAX_NEST_MEMBERS = 8,
  SKINNY_ROWS = 4, /* With no more rows than this, packing B would cost more than the multiplication. */
  MAX_BLOCK_ROWS = 12,
  MAX_BLOCK_VECTORS = 4,
  COLUMN_BLOCKS = 8,
};

/* Vectors and buffers */

/* The innermost axis longer than 1, or -1. */
int vector_axis(Type type);

/* The lanes of one vector along an axis of that size. */
int vector_lanes(const CpuMachine *machine, int size);

/* Those of several vectors, if they divide the size. Independent chains keep the processor's units busy. */
int wide_lanes(const CpuMachine *machine, int size);

static inline int most_lanes(const CpuMachine *machine) {
  return MAX_VECTORS * machine->vector_bytes / 4;
}

/* A buffer is row-major, with its vector axis padded to whole vectors. Sets its strides and returns its size,
 * both in elements. */
int64_t buffer_strides(const CpuMachine *machine, Type type, int64_t *strides);

/* Views */

/* Views that only change the coordinates. */
static inline bool is_plain_view(const Op *op) {
  return op->code == OP_BROADCAST || op->code == OP_PERMUTE || op->code == OP_SLICE ||
         (op->code == OP_RESHAPE && same_but_unit_axes(op->type, arg(op, 0)->type));
}

/* Whether a vector along a merged axis is made by interleaving one for each position on the inner axis.
 * Otherwise it is made of runs along that axis. */
static inline bool is_interleaved(AxisSource source) {
  return source.inner_size == 2 || source.inner_size == 4;
}

/* Loop nests */

/* The loops over a tile, with `axis` innermost, in steps of `lanes`. An axis of -1 goes one element at a
 * time. */
typedef struct NestShape {
  int axis, lanes;
} NestShape;

/* The nest that suits a buffer of that type. */
NestShape whole_nest(const CpuMachine *machine, Type type);

/* Stored tiles, and reductions along the vector axis, that one nest computes where the last of them stands.
 * Each reads the earlier ones only at the element that is being computed, so those values, and any fused ones
 * that they have in common, stay in registers. */
typedef struct SharedNest {
  const Op *members[MAX_NEST_MEMBERS]; /* in program order */
  int count;
} SharedNest;

static inline const Op *last_member(const SharedNest *nest) {
  return nest->members[nest->count - 1];
}

/* The tile over which a member's nest runs. */
static inline const Op *member_tile(const Op *member) {
  return member->code == OP_REDUCE ? arg(member, 0) : member;
}

/* Evaluating a matrix down its columns, and writing it along its rows. A strip of columns goes to a small
 * buffer, from which square blocks are transposed in registers. */
typedef struct Transposition {
  int side; /* of a block; 0 if the matrix is evaluated along its rows */
  int64_t strip_offset;
} Transposition;

/* A memory op's tile as rows of cache lines, for prefetching. */
typedef struct Footprint {
  const Op *access; /* NULL if the tile is not such rows */
  const Op *loop;   /* the `for` whose body it stands in, or NULL */
  bool moves;       /* The loop's next iteration, or else the next program, accesses another tile. */
  int axis;         /* of the tile, along the rows */
  int rows, row_lines;
} Footprint;

static inline bool has_long_rows(const Footprint *footprint) {
  return footprint->row_lines * CACHE_LINE >= LONG_ROW_BYTES;
}

/* A nest's share of fetching the tile that a load will want next: that many of PREFETCH_PARTS of each row. */
typedef struct Prefetch {
  Footprint load;
  int first, parts;
} Prefetch;

/* Dots */

/* How much of a tile's axis, from its start, lies inside a tensor. It may be negative. */
typedef struct Extent {
  const Op *access; /* whose window on `axis` of its tensor gives it at run time; NULL if it is `constant` */
  int axis;
  int64_t constant;
} Extent;

/* How a dot's operands become words. */
typedef struct Packing {
  const MicroKernel *kernel; /* NULL for the plain multiply-add */
  kiln_type packed, word;    /* the type of the elements in a word, and its own */
  int group, words;          /* the elements in a word, and the words along K */
  bool flips_a;
} Packing;

typedef enum RowSource {
  ROWS_PACKED,    /* A few rows of A at a time are evaluated into a buffer of words. */
  ROWS_IN_BUFFER, /* A is stored already, and in the right type. */
  ROWS_IN_TENSOR, /* They are read where they lie, and only those on an edge are packed. */

  /* A lies along its columns. Each block's share of a column is packed as one vector, as in BLIS, so nothing
   * is transposed. COLUMN_BLOCKS blocks are packed together, so that whole cache lines are read. */
  ROWS_BY_COLUMNS,
} RowSource;

/* Packed panels that later programs of the launch can use again. A thread runs neighbours on the grid's inner
 * axis one after another, and their dots often have the same B: a matmul's column of tiles, a convolution's
 * filters, or attention's keys. So the n-th time that a program reaches the dot, it packs into the n-th
 * entry, and tags that with the scalars that B was computed from. A later program that finds its own tag
 * there packs nothing. */
typedef struct PanelCache {
  int64_t entries; /* 0 if there is no cache, and the panels are packed every time */
  LIST(const Op *) scalars;
  bool tags_columns, tags_depth; /* The kept columns and depth vary, so the tag has them too. */
  int64_t tags_offset;           /* of the count of entries that are filled, which the tags follow */
} PanelCache;

static inline int tag_length(const PanelCache *cache) {
  return cache->scalars.count + cache->tags_columns + cache->tags_depth;
}

/* The usual method, by panels and a micro-kernel. */
typedef struct BlockedDot {
  Packing packing;
  int lanes;                     /* of the accumulator's type in a register */
  int block_rows, block_vectors; /* the micro-kernel's accumulators: BLIS's MR, and its NR in vectors */
  int unroll;                    /* the words along K in one iteration of the micro-kernel */
  int granule;                   /* The depth that it multiplies is a multiple of this. */
  bool has_short_blocks;         /* Some have one row less, so that the blocks cover the kept rows exactly. */
  bool halves_panels; /* On an edge, a narrower micro-kernel takes a panel of which half is kept. */

  RowSource a_rows;
  int64_t a_offset; /* of the buffer for packed rows */

  Transposition b_transposition;
  int64_t panel_words, panels_bytes, panels_offset;
  PanelCache cache;

  /* If not NULL, the last iteration writes each whole panel of results to this store's tensor, and the store
   * only does the rest. */
  const Op *direct_store;

  /* The store changes the results first. So they go to their buffer after all, and the store's nest runs on each
   * block of rows as soon as it is done, while it is in the nearest cache. */
  bool has_epilogue;
  Footprint output; /* of the store that the results end in */
} BlockedDot;

static inline int panel_width(const BlockedDot *dot) {
  return dot->block_vectors * dot->lanes;
}

/* Of the buffer at `a_offset`. Two spare columns keep its blocks out of each other's cache sets. */
static inline Type packed_a_type(const BlockedDot *dot) {
  const Packing *packing = &dot->packing;
  if (dot->a_rows == ROWS_BY_COLUMNS)
    return (Type){packing->word, 3, {COLUMN_BLOCKS, packing->words + 2, 1 << ceil_log2(dot->block_rows)}};
  return (Type){packing->word, 2, {dot->block_rows, packing->words}};
}

/* The method for up to SKINNY_ROWS rows, as in a GEMV. Reading B is most of the cost, so it is read once,
 * from where it lies, and whatever computes it from there happens in registers. A *line* of B is a row or a
 * column, whichever memory runs along. */
typedef struct SkinnyDot {
  Packing packing;
  RowSource a_rows;
  int64_t a_offset;
  int axis, lanes;        /* of B, along its lines */
  bool has_whole_vectors; /* What counts of a line is a multiple of those lanes. */
  int rows;               /* of A, that share each vector of B; if just one is kept, it goes alone */
  int lines;              /* in a group, whose bounds are checked together */
  int streams; /* the lines of a group in bounds that are read side by side; 0 if no group is checked */

  /* If not 0, B interleaves that many vectors along K. The order of a dot's terms is free, so they are left
   * apart, and A is packed in the same order. */
  int deinterleaved_ways;
  bool prefetches; /* While it reads a line, it fetches the one that is a group ahead. */
} SkinnyDot;

typedef enum DotStart {
  START_FROM_SCALAR, /* The accumulator is a broadcast. */
  START_FROM_BUFFER,
  START_FROM_COPY, /* The accumulator is fused, so it is first evaluated into the result's buffer. */
  START_DEFERRED,  /* A loop's first iteration starts from the initial scalar, the rest from the buffer. */
} DotStart;

typedef struct CpuDotPlan {
  int rows, columns, depth;
  int granule; /* The depth that counts is a multiple of this. */
  DotStart start;

  /* What no store keeps is skipped, and so is the depth at which both operands are past their tensors'
   * edges. */
  Extent kept_rows, kept_columns;
  bool skips_zeros;
  Extent nonzero_depths[2];

  Footprint operands[2];

  /* If it has both, the kept rows decide between them at run time. */
  const BlockedDot *blocked;
  const SkinnyDot *skinny;
} CpuDotPlan;

/* Other ops */

typedef enum CombineMethod {
  COMBINE_IN_ORDER, /* along the axis, with lanes on different lines of the tile if those are adjacent */
  COMBINE_LANES,    /* whole vectors first and their lanes last, when the axis is the vector axis */
  COMBINE_KEYS,     /* the same, for the minimum or maximum of floats, on integers in the same order */
  SCAN_LANES, /* within each vector by shuffles, which keeps the order, so a reduction may take it too */
} CombineMethod;

/* A loop that only folds long rows into carried tiles, element by element:
 *
 *     for r in 0 .. R { total += x[r, n +: 1024];  most = maximum(most, x[r, n +: 1024]) }
 *
 * Storing the tiles in every iteration halves the speed at which a core can read. So one nest does several
 * iterations, with each vector staying in its register, and each iteration's load as one of the streams. The
 * operations and their order are the same, and so is the rounding. */
typedef struct MergedIterations {
  int count; /* 0 if the loop is of another kind */
  int lanes;
} MergedIterations;

typedef struct CarriedPlan {
  const Op *deferring_dot; /* the dot with START_DEFERRED, which makes filling the carried tile unnecessary */
  int64_t
      spare_offset; /* where its next value is set aside while the others' are copied; 0 if it need not be */
} CarriedPlan;

typedef struct CpuLoopPlan {
  MergedIterations merged;
  CarriedPlan *carried; /* by result */
} CpuLoopPlan;

typedef struct OpPlan {
  bool is_stored;
  bool is_piecewise; /* RESHAPE, CONCAT: it evaluates its operands in pieces, and needs no buffers of them. */
  int64_t offset;    /* of its buffer in the scratch */
  const Op *overwrites; /* the result of a loop whose buffer it shares, or NULL */

  /* For a stored tile, a store, a reduction or a scan. */
  NestShape nest;
  SharedNest *shared; /* NULL for a nest of any other kind; it may have only this member */
  Transposition transposition;
  Prefetch prefetch;
  bool
      has_interior; /* The nest finds where in each line its loads are in bounds, and checks nothing there. */

  /* WHERE: its condition changes at most once along any axis, so a vector's ends tell whether it needs only one
   * side. It skips the other. */
  bool skips_sides;

  /* LOAD */
  bool is_checked_by_line; /* It is among those of a nest that `has_interior`. */
  int lane_step; /* If not 0, it gathers at this stride along its last axis, so it loads a run and picks from that. */

  const Op *next_load;     /* LOAD: the next iteration's, whose lines it prefetches; see next_loads.c */
  bool packs_columns;      /* DOT: it takes ROWS_BY_COLUMNS, unless A is stored. */
  bool locks_rows;         /* ATOMIC_ADD: see atomics.c. */
  bool is_nontemporal;     /* STORE: it writes round the caches. */
  bool may_be_direct;      /* STORE: a dot may have done it already. */
  CombineMethod combining; /* REDUCE, SCAN */
  const CpuDotPlan *dot;
  const CpuLoopPlan *loop;
} OpPlan;

typedef struct CpuPlan {
  const Function *function;
  const CpuMachine *machine;
  Analysis analysis;
  OpPlan *ops;    /* by op id */
  int inner_axis; /* of the grid, along which a thread should run its programs */
  CpuAtomics atomics;
  int64_t scratch_end; /* of the last buffer; SCRATCH_MARGIN if there is none */
} CpuPlan;

static inline OpPlan *op_plan(const CpuPlan *plan, const Op *op) {
  return &plan->ops[op->id];
}

/* Plans a function that ir_optimize has seen. It rewrites loops of dots for K blocking, and moves reductions.
 * The plan lives in the function's arena. `remarks` may be NULL. */
const CpuPlan *cpu_plan(Function *function, const CpuMachine *machine, Remarks *remarks);

/* Appends all but the heading and the remarks. */
void cpu_print_plan(const CpuPlan *plan, Text *text);

/* A guess at one program's cycles, by which the tuner ranks candidates and a launch wakes threads. */
struct Workload;
double cpu_program_cycles(const CpuMachine *machine, const struct Workload *workload);

#endif
