/* The simulated hardware: one *cluster* at a time, which is a block or a pair of blocks. Threads are fibers.
 *
 *   threads.c  runs the threads, and lets them meet
 *   memory.c   checks every access, and knows which are ordered
 *   mbarriers.c  mbarriers, named barriers, and background copies
 *   matrix.c   matrix instructions
 *
 * A kernel calls the sim_* functions. What does not fit their arguments passes through its thread's
 * `words`. */
#ifndef KILN_TESTS_SIMULATOR_HARDWARE_H
#define KILN_TESTS_SIMULATOR_HARDWARE_H

#include "base/arena.h"
#include "ir/launch.h"
#include "tests/simulator/fiber.h"

#include <kiln/server.h>

enum {
  MAX_THREADS = 1024, /* of a cluster */
  MAX_BLOCKS = 2,
  MIN_LANES = 32,
  WARPGROUP_THREADS = 128,
  MAX_MBARRIERS = 256,
  NAMED_BARRIERS = 16,
  PIECE_BYTES = 16,       /* the unit of copies and swizzles */
  MAX_ACCUMULATORS = 256, /* of a thread, in one wgmma batch */
  KEPT_BATCHES = 4,
  THREAD_WORDS = 2048,
};

/* An *agent* accesses shared memory: a thread, or the copies that arrive at one mbarrier. A clock gives, for
 * each agent, the time before which its accesses are known to be done. Threads share clocks, and never change
 * one. */
typedef uint32_t Time;
typedef const Time *Clock;

/* Pieces of shared memory that TMA or wgmma may go on reading until it is awaited. */
typedef LIST(struct Piece) Reading;

typedef struct Thread {
  Fiber *fiber;
  struct SimBlock *block;
  int id;              /* in the cluster */
  int rank;            /* of the threads that can run, the one of lowest rank does */
  const char *waiting; /* for what; NULL if it can run or has ended */
  struct Thread *next_waiter;
  Clock clock;
  int registers;
  LIST(struct Copy) copies; /* that it has started, and that no mbarrier waits for yet */
  Reading stores;
  int phases_met[NAMED_BARRIERS];
  int batches;                                /* of wgmma, that it has started */
  uint32_t (*accumulators)[MAX_ACCUMULATORS]; /* of the last KEPT_BATCHES */
  uint32_t *words;                            /* THREAD_WORDS of them */
} Thread;

/* Where a group of threads waits for its last member. */
typedef struct Meeting {
  int arrived;
  const void *site; /* the instruction */
} Meeting;

typedef struct Warpgroup {
  Meeting meeting;
  int finished; /* batches */
  Reading operands[KEPT_BATCHES];
} Warpgroup;

typedef struct Allocation {
  const char *start;
  size_t size;
  struct Allocation *next;
} Allocation;

/* A tensor map with a launch's values. */
typedef struct EncodedMap {
  const TensorMap *form;
  const char *address;
  int64_t sizes[MAX_MAP_RANK], strides[MAX_MAP_RANK]; /* strides in bytes */
} EncodedMap;

typedef void KernelEntry(const kiln_slot *slots, const EncodedMap *maps, char *shared, uint32_t *words,
                         int thread, int block0, int block1, int block2, int blocks);

/* What the blocks of a launch have in common. */
typedef struct Grid {
  KernelEntry *entry;
  const LaunchPlan *plan;
  const kiln_slot *slots;
  EncodedMap maps[MAX_TENSOR_MAPS];
  int blocks[3], cluster_size;
  int lanes, registers; /* of a warp; of a block */
  const Allocation *memory;
} Grid;

typedef struct SimBlock {
  Thread *threads;
  int ended; /* of those */
  char *shared;
  Meeting whole, role;
  struct Mbarrier *named_barriers[NAMED_BARRIERS];
} SimBlock;

typedef struct Cluster {
  const Grid *grid;
  int index[3]; /* of its first block */
  SimBlock blocks[MAX_BLOCKS];
  Arena arena;
  kiln_status status;

  Thread *threads, *running;
  int thread_count, ended;
  Thread *ranked[MAX_THREADS];
  uint64_t ready[MAX_THREADS / 64]; /* by rank */
  Fiber scheduler, *fibers;
  Meeting whole, warps[MAX_THREADS / MIN_LANES];
  Warpgroup warpgroups[MAX_THREADS / WARPGROUP_THREADS];

  char *shared;            /* of all its blocks */
  struct History *history; /* of each byte of it */
  Time now;
  Time *fenced;       /* by agent: the async proxy comes after what it did before this time */
  Clock fenced_clock; /* the last that went into it */

  LIST(struct Mbarrier *) mbarriers;
  LIST(struct Copy) stores; /* they reach global memory when the cluster ends */
  LIST(struct Transfer) transfers;
  int landed; /* of those */
} Cluster;

/* The cluster that this host thread is running. */
extern _Thread_local Cluster *cluster;

/* threads.c */

/* `fibers` has MAX_THREADS, which keep their stacks for the next cluster. `seed` decides the threads'
 * order. */
kiln_status run_cluster(const Grid *grid, const int index[3], Fiber *fibers, uint64_t seed);

/* Ends the launch with an error. */
_Noreturn void fault(const char *format, ...) PRINTF_LIKE(1);

/* Stops the running thread until another wakes it. */
void suspend(const char *waiting_for);
void wake(Thread *thread);

/* The last thread to arrive at the instruction gets the group's first thread, and does the work for all
 * before any goes on. The others get NULL. */
#define SITE __builtin_return_address(0)
Thread *meet_warp(const void *site, const char *instruction);
Thread *meet_warpgroup(const void *site, const char *instruction);

void sim_barrier(int threads);
void sim_cluster_sync(void);
void sim_sync_warp(void);
uint32_t sim_shuffle_xor(uint32_t word, int mask);
uint64_t sim_ballot(int condition);
uint32_t sim_first_lane(uint32_t word);
uint32_t sim_elect(void);
void sim_setmaxnreg(int count, int more);

/* memory.c */

typedef enum Touch { READ, WRITE, ATOMIC, ASYNC_READ, ASYNC_WRITE } Touch;

void begin_memory(void);

/* A copy, or a clock that knows nothing if `clock` is NULL. */
Time *copy_clock(Clock clock);
void join_clock(Time *into, Clock other);

/* Adds to a clock all that an agent has done so far. */
void publish_agent(Time *into, int agent);

/* Orders all that these threads have done before all that they will do. */
void order_threads(Thread *first, int count);

/* Checks an access by the running thread, and records it. */
void sim_access_shared(const char *address, int bytes, int alignment, Touch access);

/* The same for any block's memory. */
void access_shared(const SimBlock *block, const char *address, int bytes, int alignment, Touch access);

/* The place in another block's shared memory that matches one in the running thread's. */
char *in_block(const SimBlock *block, const char *address);

/* A background copy owns its piece from `reserve` until `land`. */
void reserve_piece(const SimBlock *block, const char *piece, Touch access);
void land_piece(char *piece, const char *data, int agent, Touch access);

/* A read by the async proxy is checked when it starts, and again when it is awaited. */
void begin_reading(Reading *reading, const char *piece);
void end_reading(Reading *reading);

/* The address that the hardware's swizzle of 32, 64 or 128 bytes makes of this one. */
char *swizzled(const char *address, int swizzle_bytes);

void sim_access_global(const char *address, int bytes, int alignment);
void sim_load_if(int condition, const char *address, int bytes);
void add_elements(kiln_type element, char *sums, const char *terms, int bytes);
void sim_add_if(int condition, char *address, int bytes, kiln_type element);
void sim_store_if(int condition, char *address, int bytes);
void sim_proxy_fence(void);

/* mbarriers.c */

/* Fails where NVIDIA's driver would. */
kiln_status encode_map(const TensorMap *form, const kiln_slot *slots, EncodedMap *map);

/* Finishes the oldest copies under way. False if there are none. */
bool land_transfer(void);

/* Checks that nothing is left unfinished, and lets TMA stores land. */
void end_mbarriers(void);

void sim_mbarrier_init(char *address, int arrivals);
void sim_mbarrier_arrive(const char *address);
void sim_cluster_arrive(const char *address, int block);
void sim_mbarrier_wait(const char *address, int parity);
void sim_named_barrier(int barrier, int threads, int waits);
void sim_cp_async(char *shared, const char *global, int inside);
void sim_cp_async_arrive(const char *address);
void sim_tma_expect_bytes(const char *address, int bytes);

/* The coordinates are in the words. */
void sim_tma_load(const char *shared, const EncodedMap *map, int rank, const char *address);
void sim_tma_multicast(const char *shared, const EncodedMap *map, int rank, const char *address);
void sim_tma_store(const char *shared, const EncodedMap *map, int rank);
void sim_tma_add(const char *shared, const EncodedMap *map, int rank);
void sim_tma_wait_stores(void);
void sim_tma_prefetch_map(const EncodedMap *map);

/* matrix.c */

typedef enum Family { FAMILY_MMA, FAMILY_MFMA, FAMILY_WMMA } Family;

/* A lane's words hold A, B and the accumulators from these places on. */
enum { WORDS_OF_A = 0, WORDS_OF_B = 8, WORDS_OF_C = 16 };
void sim_mma(Family family, kiln_type element, int m, int n, int k);

/* The result is in the words. */
void sim_ldmatrix(const char *row, int count, int transposed);

/* A batch is the instructions between these two, on the first `count` words. Until it is awaited, they hold
 * tokens that are NaN as floats, and that only these functions can turn into its results. */
void sim_wgmma_begin(int count);
void sim_wgmma_commit(int count);
void sim_wgmma_wait(int pending, int count);

/* One wgmma, whose accumulators are in the words from `first_accumulator` on. So is A, from `first_a` on, if
 * `a` is NULL. A strip of 0 bytes says that K is contiguous. */
void sim_wgmma(kiln_type element, int columns, int first_accumulator, int clears, const char *a,
               int a_swizzle, int a_strip, int first_a, const char *b, int b_swizzle, int b_strip);

#endif
