/* The plan of a kernel on a GPU: every decision between the optimised IR and the instructions, as plain data.
 * lower/gpu follows it and decides nothing. `irdump --emit plan` prints it.
 *
 * A program is a block of threads, and a tile is spread over their registers in a layout (see layout.h). Each
 * warp of the block has a role, and each role has a list of steps. A matmul on Hopper comes to this:
 *
 *     producers                      consumers
 *     for k {                        for k {
 *       wait for an empty stage        wait for a full stage
 *       fill buffer0 by TMA            acc = wgmma buffer0, buffer1, acc
 *       fill buffer1 by TMA            release the stage
 *     }                              }
 *                                    store acc by TMA
 *
 * A dot's operand has a buffer in shared memory. If it comes from read-only tensors, it is pipelined: its
 * buffer has several stages, which producer warps fill ahead of the consumers. That is warp specialisation,
 * and the only form of pipelining here. Both roles follow the kernel's own loops and branches, so a pipeline
 * needs no prologue, and it runs on through nested loops and from one program to the next. A kernel with no
 * pipelined operand has consumers alone. */
#ifndef KILN_PLAN_GPU_PLAN_H
#define KILN_PLAN_GPU_PLAN_H

#include "ir/launch.h"
#include "plan/explain.h"
#include "plan/gpu/layout.h"
#include "plan/gpu/machine.h"

enum {
  VECTOR_BYTES = 16, /* of a thread's widest access */
  MBARRIER_BYTES = 8,
  WARPGROUP_BITS = 7, /* A warpgroup is 128 threads. */
};

/* The tuner's choices. */
typedef struct GpuKnobs {
  int warps;   /* of consumers; a power of two */
  int stages;  /* of each operand that is pipelined in a loop; 1 turns pipelining off */
  int cluster; /* 2 if two blocks should share the loads of operands that they have in common; else 1 */
  int blocks;  /* that should fit on a multiprocessor at once, which limits each one's registers */
} GpuKnobs;

/* Shared memory */

/* How threads move a tile between their registers and shared memory. */
typedef struct SharedAccess {
  SharedLayout shared;
  Layout layout;    /* of the registers */
  Layout addresses; /* Each thread gives the address of its element in this; only ldmatrix's differs. */
  Index vector;     /* the registers that lie side by side, and move as one value */
  bool uses_ldmatrix, is_transposed;
  Index matrices; /* the registers that tell apart the matrices of one ldmatrix */
} SharedAccess;

typedef enum FillMethod {
  FILL_BY_CONSUMERS, /* They compute the tile and write it between barriers. The rest are pipelined. */
  FILL_BY_REGISTERS, /* The producers compute the tile and write it. */
  FILL_BY_CP_ASYNC,  /* The producers copy it from its tensor in the background. */
  FILL_BY_TMA,       /* One producer thread asks for it. */
} FillMethod;

typedef LIST(Index) IndexList;

/* A tile's place in shared memory. Most are operands of dots. */
typedef struct OperandBuffer {
  int id;
  Op *source; /* the tile that it holds */
  FillMethod fill;
  struct Pipeline *pipeline; /* NULL if the consumers fill it */
  int axis, swizzle_bytes;   /* the tile's axis that runs along memory, and the width of its strips */
  SharedLayout layout;       /* of one stage */
  int extents[2];            /* how much of each axis is read; the rest is padding */
  int offset, stage_bytes, stages;
  bool is_in_loop;
  const Op *first_use,
      *last_use; /* ops of the source's block: the readers, or the control flow around them */
  bool is_read_by_wgmma, is_read_by_threads;
  bool replaces_load; /* The consumers read it where its load stands. See staged_loads.c. */

  /* TMA and wgmma reach shared memory through the async proxy, which no barrier orders after threads' own
   * accesses. This and the like fields of a Pipeline say where a proxy fence is needed. */
  bool fences_after_write;

  bool
      is_reread; /* FILL_BY_CP_ASYNC: its rows may soon come again, so they should stay in the nearest cache. */

  /* FILL_BY_TMA */
  int tensor_map;
  IndexList boxes;   /* the first element of each */
  bool is_multicast; /* Each block of the cluster loads half of the boxes, for both. */
} OperandBuffer;

/* The load that fills a buffer: its source, or a block of several windows that the source reshapes to a matrix. */
static inline const Op *copied_load(const OperandBuffer *buffer) {
  return buffer->source->code == OP_RESHAPE ? arg(buffer->source, 0) : buffer->source;
}

static inline bool is_pipelined(const OperandBuffer *buffer) {
  return buffer && buffer->fill != FILL_BY_CONSUMERS;
}

/* Buffers that are filled one after another and read together, and so move through their stages as one.
 *
 * Each stage has two mbarriers. Producers wait for "empty", fill the stage of every buffer, and arrive at
 * "full". Consumers wait for "full", read, and arrive at "empty", by one lane of each warp. Both roles meet
 * the pipelines in program order, so neither can wait for something that the other is kept from doing. */
typedef struct Pipeline {
  int id;
  const OperandBuffer *first, *last; /* in the order of filling */
  const Op *first_use, *last_use;
  int stages;
  int mbarriers; /* the offset of each stage's "full", followed by each stage's "empty" */
  int full_arrivals, empty_arrivals;
  int tma_bytes;     /* that "full" also waits for */
  bool is_all_tma;   /* One producer thread does everything. */
  bool is_multicast; /* Both blocks of the cluster must release a stage. */
  /* Every consumer thread arrives, as compute-sanitizer's racecheck needs where threads both write and read. */
  bool is_released_by_threads;
  bool fences_after_wait, fences_before_release;
} Pipeline;

/* Dots */

typedef enum DotMethod { DOT_BY_FMA, DOT_BY_MMA, DOT_BY_WGMMA } DotMethod;

typedef struct DotOperand {
  OperandBuffer *buffer; /* NULL for an A that stays in registers */
  bool is_transposed;    /* The dot takes the transpose of the buffer's tile. */
  bool is_k_major;
  SharedAccess read; /* of one step along K, indexed as the dot sees it; wgmma uses only its `shared` */
} DotOperand;

typedef struct DotPlan {
  const Op *op;
  DotMethod method;
  const MatrixInstruction *instruction; /* For wgmma it only gives the fragments' layouts; NULL for FMA. */
  Layout result;
  DotOperand operands[2];
  int width, depth; /* how much of N and K is multiplied; the rest is padding */
  int k_step;       /* the elements along K that one read or instruction takes */
  int k_unrolled;   /* FMA: those that one iteration of its loop takes */

  /* wgmma: the result's registers that tell apart the fragments of one instruction, and the instructions. */
  Index columns, blocks;
  bool starts_from_zero;
} DotPlan;

/* The columns of one wgmma. */
static inline int wgmma_width(const DotPlan *dot) {
  int whole = dot->instruction->n << __builtin_popcount(dot->columns);
  return dot->width < whole ? dot->width : whole;
}

/* The index in operand 0 or 1 of element `k` of the row (for A) or column (for B) of an index of the
 * result. */
Index operand_index(const Op *dot, int side, Index result, int k);

/* The index in a tile of a fragment's register or lane with that number. A tile that is smaller than the
 * fragment repeats in it. */
Index fragment_index(Type type, const FragmentBit *bits, int number);

/* A store or an `atomic_add` that leaves through shared memory by TMA, while the consumers go on. Each warp has
 * boxes of its own, so it needs no barrier. Boxes that do not fit at once go in several rounds. */
typedef struct TmaStore {
  const Op *op; /* NULL if the kernel has none */
  int tensor_map, offset;
  Layout layout;
  SharedAccess write;  /* of one box */
  int width;           /* of the tile without its padding */
  Index boxes, rounds; /* the registers that tell a warp's boxes apart, within a round and between rounds */
} TmaStore;

/* The axis of a tensor that is at `position` in its tensor map. */
static inline int tensor_map_axis(const TensorMap *map, int position) {
  return map->axes[position].stride_slot - map->address_slot - 1;
}

/* Steps */

/* A value in one layout. One step defines it, or for a variable any number of GPU_STEP_ASSIGN. */
typedef struct GpuTile {
  int id;    /* within its role */
  Type type; /* whose indices the layout uses; a partial reduction holds only some of their bits */
  Layout layout;
  const Op *scalar; /* If not NULL, no step defines the tile: this scalar fills every register. */
} GpuTile;

typedef LIST(const GpuTile *) GpuTileList;

/* The passage of a tile through the block's scratch in shared memory. */
typedef struct ScratchExchange {
  SharedAccess write, read; /* of one round */
  Index rounds;             /* the index bits that tell the rounds apart */
  Index flip;               /* A thread reads the elements whose indices differ from its own by these bits. */
} ScratchExchange;

/* The scratch during the counting sort of a tile of bytes. It starts with the result, as 16-bit positions. Two tables
 * follow, with a row of 16-bit counters for each warp. */
enum { BYTE_VALUES = 256, BYTE_COUNTERS_BYTES = 2 * BYTE_VALUES };

typedef struct CountingSortScratch {
  int counts, starts; /* the tables' offsets */
  int bytes;
} CountingSortScratch;

static inline CountingSortScratch counting_sort_scratch(Type type, ThreadGroup group) {
  int order = 2 * type.shape[0], table = BYTE_COUNTERS_BYTES << (group.thread_bits - group.lane_bits);
  return (CountingSortScratch){order, order + table, order + 2 * table};
}

/* clang-format off */
/* In the comments, `n` is the number of tiles that a reduction or a scan combines at once. */
/*  kind            printed as           inputs -> outputs, and what it does */
#define KILN_GPU_STEPS(X) \
  X(SCALAR,         "scalar")         /* emits the op, whose operands and result are scalars */ \
  X(TO_SCALAR,      "to_scalar")      /* tile -> ; its one element becomes the op's value */ \
  X(COMPUTE,        "compute")        /* the op's operands -> tile; an elementwise op, a view or an arange */ \
  X(TAKE,           "take")           /* indices -> tile, from the operand that lies in the scratch */ \
  X(PRINT,          "print")          /* tile -> */ \
  X(ASSERT,         "assert")         /* one thread reports the op's scalar, if that is false */ \
  /* A memory op has an input for each operand, which is NULL for a scalar index or a limit. */ \
  X(LOAD,           "load")           /* operands -> tile */ \
  X(STORE,          "store")          /* operands -> */ \
  X(ATOMIC,         "atomic")         /* operands -> the old values, in the threads that own them */ \
  X(TMA_STORE,      "tma_store")      /* values -> */ \
  /* Layout conversion. */ \
  X(RELABEL,        "relabel")        /* tile -> the same registers, as a tile of fewer index bits */ \
  X(SWAP,           "shuffle")        /* tile -> tile, in which a lane bit and a register bit traded places */ \
  X(WRITE_SCRATCH,  "write_scratch")  /* tile -> ; one round of it */ \
  X(READ_SCRATCH,   "read_scratch")   /* -> tile, of which each round gives a part */ \
  X(BARRIER,        "barrier")        /* for all threads of the role, ordering shared and global memory */ \
  /* Reductions and scans, one bit of the axis at a time. */ \
  X(NEIGHBOR,       "shuffle_xor")    /* tile -> what the lane across `thread_bit` holds */ \
  X(FOLD_REGISTERS, "fold_registers") /* n tiles -> n tiles without the register bit */ \
  X(FOLD_THREADS,   "fold_threads")   /* n tiles, n neighbours' -> n tiles, the same on both sides of the bit */ \
  X(SCAN_REGISTERS, "scan_registers") /* n totals, n prefixes -> n prefixes of runs that are twice as long */ \
  X(SCAN_THREADS,   "scan_threads")   /* n neighbours' totals, n prefixes -> the same */ \
  X(ADD_CARRIES,    "add_carries")    /* n carries, n prefixes -> the prefixes, each after its run's carry */ \
  /* Counting in the scratch: an atomic's terms by their index, and the `argsort` of bytes. */ \
  X(CLEAR_BINS,     "clear_bins")     \
  X(ADD_TO_BINS,    "add_to_bins")    /* indices, terms -> */ \
  X(READ_BINS,      "read_bins")      /* -> indices, sums */ \
  X(COUNT_BYTES,    "count_bytes")    /* bytes -> how many equal ones the warp has before each */ \
  X(PLACE_BYTES,    "place_bytes")    /* bytes, those ranks -> ; writes each one's position at its sorted place */ \
  X(READ_ORDER,     "read_order")     /* -> those positions */ \
  /* Dots and their pipelines. */ \
  X(PACK,           "pack")           /* tile -> the words of a wgmma's A, which only that can read */ \
  X(DOT,            "dot")            /* A or NULL, accumulator or NULL -> tile; after wgmma it is still in flight */ \
  X(WAIT_WGMMA,     "wait_wgmma")     /* a tile in flight, if any -> the finished tile */ \
  X(WAIT_EMPTY,     "wait_empty")     /* until the consumers have released the pipeline's current stage */ \
  X(FILL,           "fill")           /* the tile, or for cp.async its load's operands, or for TMA nothing -> */ \
  X(WAIT_FULL,      "wait_full")      /* until the producers have filled the pipeline's current stage */ \
  X(READ_BUFFER,    "read")           /* -> tile, from the current stage of a buffer that replaces its load */ \
  X(RELEASE,        "release")        /* gives the stage before the current one back to the producers */ \
  X(ADVANCE,        "advance")        /* moves the role on to the pipeline's next stage */ \
  X(TAKE_TURN,      "take_turn")      /* ping-pong: waits until the other warpgroup passes the turn */ \
  X(PASS_TURN,      "pass_turn")      \
  /* Control flow, which carries tiles in variables. */ \
  X(DECLARE,        "declare")        /* -> variable */ \
  X(ASSIGN,         "assign")         /* variable, tile -> */ \
  X(SET_FLAG,       "set")            /* bool variable -> */ \
  X(READ,           "read")           /* variable -> tile */ \
  X(HAS_FIRST,      "has_first")      /* -> whether the `for` loop that follows has an iteration */ \
  X(HAS_NEXT,       "has_next")       /* -> whether the innermost `for` loop has one after this */ \
  X(BREAK,          "break")          /* leaves the innermost `for` loop */ \
  X(IF,             "if")             /* condition -> ; with one block or two */ \
  X(FOR,            "for")            /* one block */ \
  X(WHILE,          "while")          /* the block that gives the op's condition, then the body */

typedef enum GpuStepKind {
#define X(kind, ...) GPU_STEP_##kind,
  KILN_GPU_STEPS(X)
#undef X
} GpuStepKind;
/* clang-format on */

typedef struct GpuStep GpuStep;
typedef LIST(GpuStep *) GpuStepList;

struct GpuStep {
  GpuStepKind kind;
  const Op *op; /* that it implements, or serves */
  GpuTileList inputs, outputs;
  GpuStepList *blocks[2];
  union {
    struct {
      Index vector;      /* the registers that one access takes */
      bool is_read_only; /* Nothing writes the tensor, so every copy of an element may load it. */
      bool skips_zeros;  /* ATOMIC: its terms are the sums of bins, of which many may be empty. */
    } global;            /* LOAD, STORE, ATOMIC */
    struct {
      const ScratchExchange *exchange;
      Index round;
    } scratch; /* WRITE_SCRATCH, READ_SCRATCH */
    struct {
      int thread_bit;  /* SWAP, NEIGHBOR, FOLD_THREADS, SCAN_THREADS */
      Index bit;       /* the register bit: SWAP, FOLD_REGISTERS, SCAN_REGISTERS */
      Index word;      /* SWAP: the registers that travel in one shuffle */
      bool is_ordered; /* FOLD_THREADS: the combiner's operands may not swap. */

      /* The scans' steps: a carry combines the runs before its own, and there is none yet where these bits of the
       * index are all clear. Prefixes always have a value. */
      bool is_carry;
      Index joined;
    } across;
    struct {
      const DotPlan *plan;
      int pending;       /* WAIT_WGMMA: how many later ones may still be running afterwards */
      bool follows_work; /* WAIT_WGMMA: it must not be moved above the work that overlaps with the wgmma. */
    } dot;               /* PACK, DOT, WAIT_WGMMA */
    struct {
      const OperandBuffer *buffer;
      const SharedAccess *access; /* NULL for TMA */
    } shared;                     /* FILL, READ_BUFFER; READ_ORDER has only the access */
    int bin_count;                /* CLEAR_BINS, ADD_TO_BINS */
    const Pipeline *pipeline;     /* WAIT_EMPTY, WAIT_FULL, RELEASE, ADVANCE */
    bool may_flush;               /* COMPUTE: nothing can tell a subnormal result from 0. */
    bool flag;                    /* SET_FLAG */
  };
};

typedef struct WarpRole {
  bool is_producer;
  int first_thread;
  ThreadGroup group;
  int registers;         /* of each thread after setmaxnreg, or 0 to keep those of the launch */
  bool is_single_thread; /* Its first thread does all, as when every fill is by TMA. */
  GpuStepList steps;     /* of one program */
  int tile_count;
} WarpRole;

typedef struct GpuPlan {
  const Function *function;
  const GpuMachine *machine;
  GpuKnobs knobs;
  LaunchPlan launch;

  int shared_budget; /* the bytes that leave room for `launch.blocks` blocks */

  WarpRole consumers, producers; /* The producers exist only if `is_warp_specialized`. */
  bool is_warp_specialized;
  bool has_ping_pong;     /* Two consumer warpgroups take turns at the tensor cores. */
  bool uses_async_proxy;  /* TMA or wgmma may follow the mbarriers' initialisation, so it is fenced. */
  bool shares_warp_index; /* One lane tells its warp, so that the back end can use uniform registers. */

  LIST(DotPlan *) dots;
  LIST(OperandBuffer *) buffers;
  LIST(Pipeline *) pipelines;
  TmaStore tma_store;
  int epilogue_registers; /* of each consumer thread, for the tiles that it loads itself after the loops */
  bool has_epilogue;      /* Something is loaded there. */
  int scratch_offset, scratch_bytes;

  /* The order in which persistent blocks take programs; see `launch.persistent_group`. */
  int cluster_axis; /* the grid axis on which the two blocks of a cluster take neighbours, or -1 */
  int group_rows;   /* Programs go in groups of this many on axis 0 by all of axis 1, unless it is 0. */
  int sloped_axis; /* the grid axis along which programs get longer or shorter, as in causal attention; or -1 */
  bool slopes_up;
} GpuPlan;

/* Plans a function that ir_optimize has seen, and verifies the plan. It pads the function's tiles to powers
 * of two. The plan lives in the function's arena. `remarks` may be NULL. Throws KILN_ERROR_LIMIT if the tiles
 * do not fit the machine. */
const GpuPlan *gpu_plan(Function *function, const GpuMachine *machine, GpuKnobs knobs, Remarks *remarks);

/* Throws KILN_ERROR_INTERNAL unless the steps define what they use and follow the protocols of the scratch,
 * the pipelines, wgmma and ping-pong. */
void gpu_verify_plan(const GpuPlan *plan);

/* Appends all but the heading and the remarks. */
void gpu_print_plan(const GpuPlan *plan, Text *text);

typedef struct GpuProposal {
  GpuKnobs knobs;
  double cycles;
} GpuProposal;

/* Suggests one to `capacity` settings, best first, for a function as elaborated. `slots` may be NULL. It may
 * optimise and pad the function's body, after which that cannot be compiled. */
kiln_status gpu_propose(const GpuMachine *machine, Function *function, const int64_t *slots,
                        GpuProposal *proposals, int capacity, int *count);

/* The index bits of a memory op's type that its index tiles have. */
Index gather_bits(const Op *access);

#endif
