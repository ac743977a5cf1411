/* The parts of GPU emission. Each file calls only those above it here. kernel.c, which is last, emits the
 * warp roles, and steps.c hands each of their steps to the file that has its code. */
#ifndef KILN_LOWER_GPU_EMISSION_H
#define KILN_LOWER_GPU_EMISSION_H

#include "lower/gpu/gpu.h"

/* A thread's part of a tile. */
typedef struct Registers {
  Layout layout;
  kiln_type element;
  Val *values;
} Registers;

/* Variables that say where a role is in a pipeline. An mbarrier's phases alternate, so the parity changes each
 * time the stages wrap. */
typedef struct PipelineCursor {
  Val stage, previous_stage, parity;
} PipelineCursor;

/* One warp role, as it is emitted. */
typedef struct RoleEmitter {
  Emitter *em;
  const GpuTarget *target;
  const GpuPlan *plan;
  const GpuEntry *entry;
  const WarpRole *role;
  Val thread;      /* i32, within the role */
  Val warp_thread; /* the same, or that of the warp's first lane if the plan `shares_warp_index` */
  LaunchValues arguments;
  Val **tiles;             /* by id: the values of a tile's registers, or a variable for each */
  PipelineCursor *cursors; /* by pipeline id */
  Loop loop;               /* the innermost `for` */
} RoleEmitter;

/* registers.c */

Registers new_registers(RoleEmitter *gpu, const Layout *layout, kiln_type element);
Registers input_of(RoleEmitter *gpu, const GpuStep *step, int i);

/* The registers of a step's output, for the caller to fill. They start as a copy of `initial` if that is
 * given, and otherwise as an earlier round left them, or NULL. */
Registers output_of(RoleEmitter *gpu, const GpuStep *step, int i, const Registers *initial);

static inline Val *register_at(const Registers *tile, Index index) {
  return &tile->values[extract_bits(index, tile->layout.registers)];
}

/* The registers of one round, which are those with the bits of `round` and any of the layout's. */
Registers round_of(RoleEmitter *gpu, const Registers *tile, const Layout *layout, Index round);

/* The XOR of `images[i]` over the set bits i of an i32. */
Val apply_linear(Emitter *em, Val bits, const uint32_t *images, int count);

/* The part of an axis's coordinate that the thread's number gives. */
Val thread_coordinate(RoleEmitter *gpu, const Layout *layout, Type type, int axis);

/* Whether this thread is the first of those that hold the same elements; NULL if no two do. */
Val is_owner(RoleEmitter *gpu, const Layout *layout);
Val is_first_thread(RoleEmitter *gpu);
Val lane_number(RoleEmitter *gpu);

/* The same as is_first_thread, in the form that TMA needs. All of the role's threads must come here. */
Val is_elected(RoleEmitter *gpu);
Val thread_has_bit(RoleEmitter *gpu, int bit);

/* This block's number in its cluster, as an i32. */
Val cluster_rank(RoleEmitter *gpu);

/* Elements side by side as in memory, as an integer of up to 32 bits or a vector of i32. */
Val pack(Emitter *em, const Val *elements, int count, kiln_type element);
LLVMTypeRef packed_type(const Emitter *em, int bytes);

/* The same, and back, for a tile's registers at `first` and over the bits of `vector`. */
Val pack_registers(Emitter *em, const Registers *tile, Index first, Index vector);
void unpack_registers(Emitter *em, Val packed, const Registers *tile, Index first, Index vector);

/* shared.c */

Val shared_address(RoleEmitter *gpu, int offset);

/* Where this thread's register at `index` lies, in a tile that starts at `base`. */
Val element_address(RoleEmitter *gpu, Val base, const SharedLayout *shared, const Layout *layout,
                    Index index);
void write_shared(RoleEmitter *gpu, Val base, const SharedAccess *write, const Registers *tile);

/* Which elements a read takes: those at the layout's indices XOR `flip`. If `moving` has bits, they also take
 * those of the i32 `iteration`. */
typedef struct ReadPosition {
  Index flip, moving;
  Val iteration;
} ReadPosition;
Registers read_shared(RoleEmitter *gpu, Val base, const SharedAccess *read, kiln_type element,
                      ReadPosition at);

/* memory.c */

/* A scalar subscript of a small tensor as an i32. One that is too far out is moved in to where its whole
 * window is still out of bounds. */
Val clamped_start(RoleEmitter *gpu, Op *start);

void emit_load(RoleEmitter *gpu, const GpuStep *step);
void emit_store(RoleEmitter *gpu, const GpuStep *step);
void emit_atomics(RoleEmitter *gpu, const GpuStep *step);

/* Starts the copies of a GPU_STEP_FILL into the stage at `base`. */
void emit_cp_async(RoleEmitter *gpu, const GpuStep *step, Val base);

/* tma.c */

void emit_tma_load(RoleEmitter *gpu, const OperandBuffer *buffer, Val base, Val full);
void emit_tma_store(RoleEmitter *gpu, const GpuStep *step);

/* pipeline.c */

/* For the whole block, before the roles part. */
void initialize_mbarriers(RoleEmitter *gpu);
void declare_cursors(RoleEmitter *gpu);

/* The start of the stage that the role is at. */
Val stage_address(RoleEmitter *gpu, const OperandBuffer *buffer);

void emit_fill(RoleEmitter *gpu, const GpuStep *step);
void emit_wait_empty(RoleEmitter *gpu, const GpuStep *step);
void emit_wait_full(RoleEmitter *gpu, const GpuStep *step);
void emit_read_buffer(RoleEmitter *gpu, const GpuStep *step);
void emit_release(RoleEmitter *gpu, const GpuStep *step);
void emit_advance(RoleEmitter *gpu, const GpuStep *step);

/* turns.c */

void take_turn_now(RoleEmitter *gpu);
void pass_turn_now(RoleEmitter *gpu);

/* Around all of the consumers' programs. */
void begin_ping_pong(RoleEmitter *gpu);
void end_ping_pong(RoleEmitter *gpu);

/* dot.c */

void emit_pack(RoleEmitter *gpu, const GpuStep *step);
void emit_dot(RoleEmitter *gpu, const GpuStep *step);
void emit_wait_wgmma(RoleEmitter *gpu, const GpuStep *step);

/* pairs.c */

/* Computes an elementwise op on two 16-bit floats at a time. Returns false if that cannot be done. */
bool compute_in_pairs(RoleEmitter *gpu, const Op *op, const Registers *operands, const Registers *result);

/* offsets.c */

/* The same for a sum or a comparison of integers whose registers differ by constants. */
bool compute_on_offsets(RoleEmitter *gpu, const Op *op, const Registers *operands, const Registers *result);

/* The same for a `where` on such a comparison. */
bool mask_if_needed(RoleEmitter *gpu, const Op *op, const Registers *operands, const Registers *result);

/* compute.c */

void emit_compute(RoleEmitter *gpu, const GpuStep *step);
void emit_take(RoleEmitter *gpu, const GpuStep *step);
void emit_print(RoleEmitter *gpu, const GpuStep *step);

/* convert.c */

void emit_swap(RoleEmitter *gpu, const GpuStep *step);
void emit_neighbor(RoleEmitter *gpu, const GpuStep *step);
void emit_write_scratch(RoleEmitter *gpu, const GpuStep *step);
void emit_read_scratch(RoleEmitter *gpu, const GpuStep *step);

/* counting.c */

void emit_clear_bins(RoleEmitter *gpu, const GpuStep *step);
void emit_add_to_bins(RoleEmitter *gpu, const GpuStep *step);
void emit_read_bins(RoleEmitter *gpu, const GpuStep *step);
void emit_count_bytes(RoleEmitter *gpu, const GpuStep *step);
void emit_place_bytes(RoleEmitter *gpu, const GpuStep *step);
void emit_read_order(RoleEmitter *gpu, const GpuStep *step);

/* reduce.c */

/* For both GPU_STEP_FOLD_REGISTERS and GPU_STEP_SCAN_REGISTERS. */
void emit_combine_registers(RoleEmitter *gpu, const GpuStep *step);
void emit_fold_threads(RoleEmitter *gpu, const GpuStep *step);
void emit_scan_threads(RoleEmitter *gpu, const GpuStep *step);
void emit_add_carries(RoleEmitter *gpu, const GpuStep *step);

/* steps.c */

void emit_steps(RoleEmitter *gpu, const GpuStepList *steps);

/* tile_order.c */

/* Opens the loop over a block's programs, if it has several, and sets the pids. */
Loop begin_programs(RoleEmitter *gpu);

#endif
