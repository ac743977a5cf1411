/* The parts of CPU emission. A tile is a loop nest over native vectors, never one large LLVM vector, so the
 * size of the code does not depend on the size of the tiles. */
#ifndef KILN_LOWER_CPU_EMISSION_H
#define KILN_LOWER_CPU_EMISSION_H

#include "lower/cpu/cpu.h"

/* One vector's worth of a tile: `lanes` elements along `axis`, from the coordinates `at`. */
typedef struct Point {
  Val at[KILN_MAX_RANK];
  int axis;  /* -1 for a single element */
  int lanes; /* 1 for a single element */
  Val count; /* how many of the lanes are inside the tile, which may exceed `lanes`; NULL if all are */

  /* If not 0, the lanes come in another order: with 2, the even elements and then the odd ones. Only
   * `evaluate` takes such a point, and it has no count. */
  int deinterleaved_ways;
} Point;

/* The point's first lane. */
static inline Point single_element(Point point) {
  point.axis = -1;
  point.lanes = 1;
  point.count = NULL;
  point.deinterleaved_ways = 0;
  return point;
}

/* What emission remembers of one op. */
typedef struct OpState {
  /* Its last value, which holds only in the innermost loop with the number `nest`. */
  int nest;
  Point point;
  Val value;

  Val prefetch_distance; /* a load: if not NULL, it also prefetches that many bytes on from what it reads */

  Val line_start,
      line_offset; /* a load that is checked by line: its address at that coordinate of the line */

  /* Variables. */
  Val carried;      /* a scalar result of control flow: its value */
  Val has_started;  /* a dot with START_DEFERRED: whether an iteration has written its buffer */
  Val done_columns; /* a store that `may_be_direct`: how many of the first ones the dot has stored */
} OpState;

typedef struct CpuEmitter {
  Emitter *em;
  const CpuTarget *target;
  const CpuMachine *machine;
  const CpuPlan *plan;
  LaunchValues arguments;
  Val scratch;
  Val frame;                   /* the place in it through which parts pass values; see split.c */
  int64_t moved_size;          /* of the code that has moved to those */
  LLVMBasicBlockRef prologue;  /* runs first, once the slots are loaded */
  OpState *ops;                /* by op id */
  int nest;                    /* counts the innermost loops */
  LIST(const Op *) remembered; /* in order */
  bool is_in_interior;         /* The loads that are checked by line are in bounds. */
  bool trusts_windows;         /* windows_are_inside has passed, for all that the nest evaluates. */
} CpuEmitter;

static inline const OpPlan *plan_of(const CpuEmitter *cpu, const Op *op) {
  return op_plan(cpu->plan, op);
}

static inline Val scalar_of(const CpuEmitter *cpu, const Op *op) {
  return cpu->em->scalars[op->id];
}

/* split.c */

/* Tells LLVM how to compile a function of the program, and which parameter is the scratch. */
void add_program_attributes(CpuEmitter *cpu, Val function, unsigned scratch);

/* A variable that is 0 when a program starts, whichever parts use it. */
Val new_program_variable(CpuEmitter *cpu, kiln_type element);

/* The code of a run of whole ops. */
typedef struct CodePart {
  LLVMBasicBlockRef first;
  int64_t size_before; /* of what is still in the entry */
} CodePart;

CodePart begin_part(CpuEmitter *cpu);

/* Between ops: moves a part that has grown long to a function of its own, and begins the next. */
void end_part_if_long(CpuEmitter *cpu, CodePart *part);

/* Called once the entry is complete. Returns the end of the scratch, with the frame that the parts need. */
int64_t connect_parts(CpuEmitter *cpu);

/* nest.c */

typedef struct Nest {
  Point point;
  int depth;
  Loop loops[KILN_MAX_RANK];
} Nest;

/* The part of an axis that a nest visits; a NULL end stands for the whole axis. */
typedef struct Interval {
  Val start, end;
} Interval;

/* Opens loops over a tile. `intervals` may be NULL. */
Nest begin_nest(CpuEmitter *cpu, Type type, NestShape shape, const Interval *intervals);
void end_nest(CpuEmitter *cpu, const Nest *nest);

/* Opens only the loops over the lines, which leave out the shape's axis. */
Nest begin_lines(CpuEmitter *cpu, Type type, NestShape shape, const Interval *intervals);

/* Which lanes of the point are inside its tile; NULL if all are. */
Val active_lanes(CpuEmitter *cpu, const Point *point);

/* Loads lanes from a vector of addresses, or stores them. The mask may be NULL. */
Val gather(CpuEmitter *cpu, Val addresses, Val mask, Val fill, kiln_type element);
void scatter(CpuEmitter *cpu, Val addresses, Val mask, Val values, kiln_type element);

/* buffer.c */

typedef struct TileBuffer {
  Val base;
  int64_t offset; /* of `base` in the scratch */
  Type type;
  int64_t strides[KILN_MAX_RANK], size; /* in elements */
} TileBuffer;

Val scratch_address(CpuEmitter *cpu, int64_t offset);
TileBuffer buffer_at(CpuEmitter *cpu, Type type, int64_t offset);
TileBuffer buffer_of(CpuEmitter *cpu, const Op *op);

Val buffer_address(CpuEmitter *cpu, const TileBuffer *buffer, const Val *at);
Val read_buffer(CpuEmitter *cpu, const TileBuffer *buffer, const Point *point);

/* The point must be a single element, or a whole vector along the buffer's vector axis. */
void write_buffer(CpuEmitter *cpu, const TileBuffer *buffer, const Point *point, Val value);

/* transpose.c */

typedef struct Transposer {
  Val (*read)(const void *context, const Point *point);
  void (*write)(const void *context, const Point *point, Val value);
  const void *context;
} Transposer;

/* One step of transposing a square block: for two of its vectors whose numbers differ in `bit`, swaps that
 * bit of the vector's number with that bit of the lane's. */
void swap_bit(Emitter *em, Val *low, Val *high, int bit);

/* Reads the first rows and columns of a tile along axis 0, and writes them in whole vectors along axis 1. */
void visit_transposed(CpuEmitter *cpu, Type type, Transposition plan, Val rows, Val columns,
                      const Transposer *transposer);

/* prefetch.c */

/* Where a footprint starts now and next time. All is NULL for an unknown one, and `next` for one that
 * stays. */
typedef struct Lookahead {
  const Footprint *footprint;
  Val now, next, row_bytes;
  Val has_next, is_last_iteration;
} Lookahead;

Lookahead look_ahead(CpuEmitter *cpu, const Footprint *footprint);
Val is_last_iteration(CpuEmitter *cpu, const Op *loop);

void prefetch(CpuEmitter *cpu, Val address);

/* Until it is called with 0, makes each vector of the footprint's load fetch what lies that many rows on. */
void prefetch_rows_ahead(CpuEmitter *cpu, const Footprint *footprint, int rows);

/* Does the share of the host's prefetch that falls to a point of its nest. */
void prefetch_at(CpuEmitter *cpu, const Op *host, const Point *point);

/* evaluate.c */

/* The elements of a scalar or tile at a point. The result is a scalar if all lanes are the same. */
Val evaluate(CpuEmitter *cpu, const Op *op, const Point *point);

/* What evaluate gives for that point from now on, until the nest ends. */
void remember(CpuEmitter *cpu, const Op *op, const Point *point, Val value);

/* Forgets all but the first `count` remembered values, at the end of the branch that computed the rest. */
void forget_since(CpuEmitter *cpu, int count);

/* The coordinate of every lane along one axis, as i32. */
Val coordinates(CpuEmitter *cpu, const Point *point, int axis);

/* An op's elements from its operands, even if it is stored. */
Val compute(CpuEmitter *cpu, const Op *op, const Point *point);

/* A scalar that is loaded, or is the one element of a tile. */
Val compute_scalar(CpuEmitter *cpu, const Op *op);

/* views.c */

/* Where the operand of a plain view has the elements at `point`. */
Point through_view(CpuEmitter *cpu, const Op *op, const Point *point);

Val evaluate_view(CpuEmitter *cpu, const Op *op, const Point *point);

/* Whether evaluate_view takes a point whose lanes are deinterleaved. */
bool passes_order_on(const CpuEmitter *cpu, const Op *op, const Point *point);

/* tiles.c */

/* A member of a shared nest, which is emitted with its last one. */
void lower_tile(CpuEmitter *cpu, const Op *op);

void copy_tile(CpuEmitter *cpu, const Op *op, const TileBuffer *into);

/* bounds.c */

/* The positions of a memory op's window, on that axis of its tensor, that are in bounds. */
Interval window_interval(CpuEmitter *cpu, const Op *op, int axis);

/* A part of a tile, as an interval on each axis. */
typedef struct Box {
  Interval axes[KILN_MAX_RANK];
} Box;

/* The part of a memory op's tile that its windows have in bounds. */
Box box_in_bounds(CpuEmitter *cpu, const Op *op);

/* Whether computing that part of a tile reads only inside each tensor, but for subscripts that are tiles. The
 * result is NULL if that is certain, and may be false for a tile that is too intricate. */
Val windows_are_inside(CpuEmitter *cpu, const Op *tile, const Box *box);

/* interior.c */

typedef struct LineVisit {
  const Op *op; /* a store, or the last member of a shared nest */
  void (*body)(CpuEmitter *cpu, const void *context, const Point *point);
  const void *context;
} LineVisit;

/* Runs the body on each vector in that range of a line of the op's nest. The interior, if the plan has one,
 * comes first. */
void visit_line(CpuEmitter *cpu, const LineVisit *visit, Point line, Interval range);

/* memory.c */

/* The elements of a tensor that a point of a memory op stands for. */
typedef struct Address {
  Val first;  /* the first lane's address; for a gather along the lanes, every lane's */
  Val inside; /* the bounds test of every axis but a window along the lanes; NULL if none can fail */
  int axis;   /* the tensor's axis whose window the lanes run along, or -1 */
  Val position, stride; /* on that axis */
  bool overreads; /* The run goes past the last element that the op wants, so it may leave any tensor. */
} Address;

/* If `clipped`, the nest has already left out what lies outside a window's bounds, as it must for
 * store_at. */
Address locate(CpuEmitter *cpu, const Op *op, const Point *point, bool clipped);
Val load_at(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address, bool clipped,
            Val fill);
void store_at(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address, Val value);

/* As locate; but a load with a `lane_step` gives the run from which it picks, whose step is otherwise 1. */
Address locate_load(CpuEmitter *cpu, const Op *op, const Point *point, bool clipped);
int lane_step_at(const CpuEmitter *cpu, const Op *op, const Point *point);

Val evaluate_load(CpuEmitter *cpu, const Op *op, const Point *point);

/* For a load or a store of a matrix with contiguous rows: where one starts, and whether its first `length`
 * elements are in bounds. */
Val locate_row(CpuEmitter *cpu, const Op *op, Val row, Val length, Val *is_inside);

void lower_store(CpuEmitter *cpu, const Op *op);

/* For a direct store: does some of its rows now, and tells it how many columns it need not do later. */
void store_rows(CpuEmitter *cpu, const Op *op, Interval rows);
void note_done_columns(CpuEmitter *cpu, const Op *store, Val columns);

/* atomics.c */

void lower_atomic(CpuEmitter *cpu, const Op *op);

/* accumulate.c */

/* At the top of a loop, does this iteration together with the next ones, if the plan merges them. Returns
 * whether the iteration is still to do, or NULL if it always is. */
Val merge_iterations(CpuEmitter *cpu, const Op *loop, Loop opened);

/* reduce.c */

Val combine(CpuEmitter *cpu, Opcode combiner, kiln_type element, Val a, Val b);

/* Combines the halves of a vector until it has that many lanes. */
Val combine_lanes(CpuEmitter *cpu, Opcode combiner, kiln_type element, Val vector, int lanes);

/* A vector whose lane i combines all lanes of vectors[i]. There is a power of two of those, which it
 * overwrites. */
Val combine_each(CpuEmitter *cpu, Opcode combiner, kiln_type element, Val *vectors, int count);

/* A reduction along the vector axis, a line at a time: whole vectors are combined in the variable that
 * begin_line returns, and their lanes last. */
Val begin_line(CpuEmitter *cpu, const Op *op);
void reduce_at(CpuEmitter *cpu, const Op *op, Val partial, const Point *point);
void end_line(CpuEmitter *cpu, const Op *op, Val partial, const Point *line);

/* Gives the op's results of rank 0 the values in their buffers. */
void read_scalar_results(CpuEmitter *cpu, const Op *op);

/* Any other reduction, or a scan. */
void lower_reduce_or_scan(CpuEmitter *cpu, const Op *op);

/* dot.c */

void lower_dot(CpuEmitter *cpu, const Op *op);

#endif
