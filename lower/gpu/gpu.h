/* Emission for GPUs, which turns a plan (plan/gpu/plan.h) into LLVM IR, and what that needs of a target. */
#ifndef KILN_LOWER_GPU_GPU_H
#define KILN_LOWER_GPU_GPU_H

#include "lower/emitter.h"
#include "plan/gpu/plan.h"

/* An operand of a wgmma in shared memory, as swizzled_shared lays it out. */
typedef struct WgmmaOperand {
  Val address; /* of the warpgroup's own first element */
  int swizzle_bytes;
  int strip_bytes; /* from one strip to the next */
  bool is_k_major;
} WgmmaOperand;

/* One instruction, of 64 rows, the batch's columns, and 32 bytes of K. */
typedef struct WgmmaInstruction {
  int a_offset; /* in bytes from the operand's address; for an A in registers, the first of its four words */
  int b_offset;
  int first_accumulator; /* of columns / 2, in the order of a run of 16x8 instructions along the row */
  bool clears;           /* The accumulators start from zero, whatever they hold. */
} WgmmaInstruction;

/* The instructions of one dot, which are committed as one group. */
typedef struct WgmmaBatch {
  kiln_type element;
  int columns;
  WgmmaOperand a, b;
  const Val *a_words; /* A in registers, if it is not NULL */
  int a_word_count, instruction_count, accumulator_count;
  const WgmmaInstruction *instructions;
  Val *accumulators; /* updated in place */
} WgmmaBatch;

/* What a kernel starts with. */
typedef struct GpuEntry {
  Val *slots;                       /* i64; the caller provides the array */
  Val tensor_maps[MAX_TENSOR_MAPS]; /* addresses */
  Val thread, block[3], blocks;     /* i32; `blocks` counts axis 0, and only persistent blocks need it */
  Val shared;                       /* dynamic shared memory, aligned to 1024 */
} GpuEntry;

/* A machine's facts and the code for its instructions. Each group of functions after the first is called only
 * if `machine.has` the capability that it names. */
typedef struct GpuTarget {
  GpuMachine machine;
  int global_space;                                              /* LLVM's address space for tensors */
  const char *atomic_scope;                                      /* LLVM's name for the whole device */
  bool converts_bf16, adds_f16_atomically, adds_bf16_atomically; /* as in the Emitter */
  bool has_float_pairs; /* One instruction adds or multiplies two 16-bit floats, with subnormals. */
  int flow_weight; /* what an `if` or a loop costs the back end besides its instructions, as in CodeSize */
  Override *override;

  /* Adds the kernel's function, for the plan's slots, threads, blocks and tensor maps, and moves the builder into
   * it. */
  void (*begin_kernel)(Emitter *em, const char *symbol, const LaunchPlan *plan, GpuEntry *entry);

  /* Meets the block's first `threads` threads, or all if that is 0, and orders shared and global memory. */
  void (*barrier)(Emitter *em, int threads);

  /* The i32 of the lane whose number differs from this one's by `mask`. All lanes take part. */
  Val (*shuffle_xor)(Emitter *em, Val word, int mask);

  /* An integer with a bit for each of the warp's `lanes`, which is set for those whose i32 agrees with this lane's in
   * the one bit of `mask`. All lanes take part. */
  Val (*match_bit)(Emitter *em, Val word, int mask, int lanes);

  /* Meets the warp's lanes, and orders their accesses to shared memory. */
  void (*sync_warp)(Emitter *em);

  /* One of the machine's matrix instructions. `a` and `b` are packed into i32 words, and the accumulators `c`
   * are updated in place. */
  void (*mma)(Emitter *em, const MatrixInstruction *instruction, const Val *a, const Val *b, Val *c);

  /* Optional: predicated accesses of an i8, i16, i32, or two or four i32. A NULL condition is true. A load
   * gives `otherwise` if the condition is false. */
  Val (*load_if)(Emitter *em, Val condition, Val address, Val otherwise, bool is_read_only);
  void (*store_if)(Emitter *em, Val condition, Val address, Val value);

  /* vector_atomics: as store_if, but it adds the two or more floats that the words hold. */
  void (*add_if)(Emitter *em, Val condition, Val address, Val words, kiln_type element);

  /* print */
  void (*print)(Emitter *em, int arg_count, Val *args);

  /* ldmatrix: reads 1, 2 or 4 matrices of 8x8 16-bit elements, whose rows the lanes point to. */
  void (*ldmatrix)(Emitter *em, Val row, int count, bool transposed, Val *words);

  /* mbarriers. A wait lasts until the phase of that parity (an i32) is over. Phase 0 is the first, and parity
   * 1 passes before it. */
  void (*mbarrier_init)(Emitter *em, Val mbarrier, int arrivals);
  void (*mbarrier_arrive)(Emitter *em, Val mbarrier);
  void (*mbarrier_wait)(Emitter *em, Val mbarrier, Val parity);

  /* cp_async: copies 16 bytes, or zeros if `inside` (which may be NULL) is false. `is_reread` asks that they
   * stay in the nearest cache. The arrival comes once this thread's earlier copies have landed. */
  void (*cp_async)(Emitter *em, Val shared, Val global, Val inside, bool is_reread);
  void (*cp_async_arrive)(Emitter *em, Val mbarrier);

  /* tma or wgmma. The fence orders this thread's earlier accesses to shared memory before those of the async
   * proxy. The other gives every lane the first one's i32. */
  void (*proxy_fence)(Emitter *em);
  Val (*first_lane)(Emitter *em, Val word);

  /* tma. Boxes are at i32 `coordinates`, innermost first. `tma_expect_bytes` arrives, and makes the phase
   * also wait for that many bytes. `tma_wait_stores` waits until this thread's boxes have left shared
   * memory. `tma_add` adds a box to the tensor, each element atomically. `elect`, which all lanes call, is
   * true in the first; in a branch on it the back end knows that one thread runs. */
  Val (*elect)(Emitter *em);
  void (*tma_prefetch_map)(Emitter *em, Val map);
  void (*tma_expect_bytes)(Emitter *em, Val mbarrier, int bytes);
  void (*tma_load)(Emitter *em, Val shared, Val map, int rank, const Val *coordinates, Val mbarrier);
  void (*tma_store)(Emitter *em, Val shared, Val map, int rank, const Val *coordinates);
  void (*tma_add)(Emitter *em, Val shared, Val map, int rank, const Val *coordinates);
  void (*tma_wait_stores)(Emitter *em);

  /* wgmma. The wait lasts until at most `pending` batches are unfinished, and replaces `accumulators` by
   * their final values. For ping-pong, the last arrives at named barrier 2 or 3 (an i32), and perhaps waits
   * there. */
  void (*wgmma)(Emitter *em, const WgmmaBatch *batch);
  void (*wgmma_wait)(Emitter *em, int pending, Val *accumulators, int count);
  void (*named_barrier)(Emitter *em, Val barrier, int threads, bool waits);

  /* Optional, with wgmma. The first keeps the back end from moving a later wait above this point, and the second
   * from computing these values after it. */
  void (*hold_back)(Emitter *em);
  void (*pin)(Emitter *em, Val *values, int count);

  /* clusters, of two blocks. The first is tma_load to the same places in both. The second arrives at an
   * mbarrier of the block with that number (an i32). The third is a barrier for all threads of both. */
  void (*tma_multicast)(Emitter *em, Val shared, Val map, int rank, const Val *coordinates, Val mbarrier);
  void (*cluster_arrive)(Emitter *em, Val mbarrier, Val block);
  void (*cluster_sync)(Emitter *em);

  /* setmaxnreg: gives each thread of this warpgroup that many registers; `more` says which way that goes. */
  void (*setmaxnreg)(Emitter *em, int count, bool more);
} GpuTarget;

/* Emits a plan that was made for the target's machine, as a kernel. */
void gpu_emit(Emitter *em, const GpuTarget *target, const GpuPlan *plan, const char *symbol);

/* The LLVM passes that suit its output. */
#define GPU_PASSES                                                                                           \
  "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),early-cse)"

#endif
