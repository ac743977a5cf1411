/* Counting in shared memory: histograms, and the counting sort of a tile of bytes. */
#include "lower/gpu/emission.h"

static Val zero_extend(Emitter *em, Val value, int bits) {
  return LLVMBuildIntCast2(em->builder, value, int_type(em, bits), false, "");
}

static Val item_address(Emitter *em, Val table, int bits, Val index) {
  return advance(em, int_type(em, bits), table, index);
}

/* Histograms */

static Val bin_address(RoleEmitter *gpu, Val bin) {
  return item_address(gpu->em, shared_address(gpu, gpu->plan->scratch_offset), 32, bin);
}

void emit_clear_bins(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  for (int first = 0; first < step->bin_count; first += thread_count(gpu->role->group)) {
    Val bin = binary_by(em, LLVMAdd, gpu->thread, first);
    Branch inside = begin_if(em, compare(em, LLVMIntULT, bin, const_i32(em, step->bin_count)));
    store_aligned(em, const_i32(em, 0), bin_address(gpu, bin), 4);
    end_if(em, inside);
  }
}

/* An index that has no bin is out of the tensor's bounds too. */
void emit_add_to_bins(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  Registers bins = input_of(gpu, step, 0), terms = input_of(gpu, step, 1);
  Val owner = is_owner(gpu, &bins.layout);
  FOR_EACH_INDEX (index, bins.layout.registers) {
    Val bin = resize(em, *register_at(&bins, index), 64);
    Branch inside =
        begin_if(em, both(em, owner, compare(em, LLVMIntULT, bin, const_i64(em, step->bin_count))));
    emit_atomic(em, step->op, bin_address(gpu, resize(em, bin, 32)), register_at(&terms, index),
                gpu->target->atomic_scope);
    end_if(em, inside);
  }
}

void emit_read_bins(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  Registers bins = output_of(gpu, step, 0, NULL), sums = output_of(gpu, step, 1, NULL);
  Val first = thread_coordinate(gpu, &bins.layout, step->outputs.items[0]->type, 0);
  FOR_EACH_INDEX (index, bins.layout.registers) {
    Val bin = *register_at(&bins, index) = binary_by(em, LLVMAdd, first, index);
    *register_at(&sums, index) = load_aligned(em, int_type(em, 32), bin_address(gpu, bin), 4);
  }
}

/* The counting sort. Each warp has a row with a 16-bit counter for each byte, in each of two tables. */

static Val warp_number(RoleEmitter *gpu) {
  return binary_by(gpu->em, LLVMLShr, gpu->thread, gpu->role->group.lane_bits);
}

static Val counters_of(RoleEmitter *gpu, int table, Val warp) {
  return advance_bytes(gpu->em, shared_address(gpu, gpu->plan->scratch_offset + table),
                       binary_by(gpu->em, LLVMMul, warp, BYTE_COUNTERS_BYTES));
}

/* The lanes share out a row, and each moves its part as one vector. */
static int counters_per_lane(const RoleEmitter *gpu) {
  return BYTE_VALUES >> gpu->role->group.lane_bits;
}

static Val own_part(RoleEmitter *gpu, Val row) {
  return item_address(gpu->em, row, 16,
                      binary_by(gpu->em, LLVMMul, lane_number(gpu), counters_per_lane(gpu)));
}

/* A bit for each lane whose i32 has the same low byte as this lane's. */
static Val matching_lanes(RoleEmitter *gpu, Val byte) {
  Emitter *em = gpu->em;
  Val matching = NULL;
  for (int bit = 1; bit < BYTE_VALUES; bit *= 2) {
    Val agreeing = gpu->target->match_bit(em, byte, bit, 1 << gpu->role->group.lane_bits);
    matching = matching ? binary(em, LLVMAnd, matching, agreeing) : agreeing;
  }
  return matching;
}

/* Of the lanes that have one byte, the last brings its counter up to date. */
void emit_count_bytes(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  Registers bytes = input_of(gpu, step, 0), ranks = output_of(gpu, step, 0, NULL);
  Val row =
      counters_of(gpu, counting_sort_scratch(step->op->type, gpu->role->group).counts, warp_number(gpu));
  int part_bytes = 2 * counters_per_lane(gpu);
  store_aligned(em, LLVMConstNull(packed_type(em, part_bytes)), own_part(gpu, row), part_bytes);
  Val lane = zero_extend(em, lane_number(gpu), 1 << gpu->role->group.lane_bits);
  Val earlier_lanes = binary_by(em, LLVMSub, binary(em, LLVMShl, const_like(lane, 1), lane), 1);
  Val later_lanes = binary(em, LLVMShl, const_like(lane, -2), lane);
  FOR_EACH_INDEX (index, bytes.layout.registers) {
    Val byte = zero_extend(em, *register_at(&bytes, index), 32), counter = item_address(em, row, 16, byte);
    gpu->target->sync_warp(em);
    Val count = zero_extend(em, load_aligned(em, int_type(em, 16), counter, 2), 32);
    Val matching = matching_lanes(gpu, byte), earlier = binary(em, LLVMAnd, matching, earlier_lanes);
    Val rank = binary(em, LLVMAdd, count, resize(em, call_overloaded(em, "llvm.ctpop", 1, &earlier), 32));
    gpu->target->sync_warp(em);
    Branch last =
        begin_if(em, compare(em, LLVMIntEQ, binary(em, LLVMAnd, matching, later_lanes), const_like(lane, 0)));
    store_aligned(em, resize(em, binary_by(em, LLVMAdd, rank, 1), 16), counter, 2);
    end_if(em, last);
    *register_at(&ranks, index) = rank;
  }
}

/* The sum of an i32 over the lanes before this one. */
static Val sum_of_earlier_lanes(RoleEmitter *gpu, Val total) {
  Emitter *em = gpu->em;
  Val sum = const_i32(em, 0);
  for (int bit = 0; bit < gpu->role->group.lane_bits; bit++) {
    Val other = gpu->target->shuffle_xor(em, total, 1 << bit);
    sum = choose(em, thread_has_bit(gpu, bit), binary(em, LLVMAdd, sum, other), sum);
    total = binary(em, LLVMAdd, total, other);
  }
  return sum;
}

/* Where this warp's first element with each of the lane's bytes goes: after all lesser bytes, and after the
 * earlier warps' equal ones. No sum reaches 2^16, so the two counters of a word are added at once. */
static Val starts_of_bytes(RoleEmitter *gpu, int counts) {
  Emitter *em = gpu->em;
  int part_bytes = 2 * counters_per_lane(gpu);
  LLVMTypeRef words = packed_type(em, part_bytes);
  Val totals = LLVMConstNull(words), starts = totals;
  for (int warp = 0; warp < gpu->plan->knobs.warps; warp++) {
    starts = choose(em, compare(em, LLVMIntEQ, warp_number(gpu), const_i32(em, warp)), totals, starts);
    Val part = own_part(gpu, counters_of(gpu, counts, const_i32(em, warp)));
    totals = binary(em, LLVMAdd, totals, load_aligned(em, words, part, part_bytes));
  }
  const int both_halves = 0x10001;
  Val lesser = const_i32(em, 0);
  for (int i = 0; i < lanes_of(totals); i++) {
    Val total = extract(em, totals, i), low = binary_by(em, LLVMShl, total, 16);
    Val before = binary(em, LLVMAdd, binary_by(em, LLVMMul, lesser, both_halves), low);
    starts = insert(em, starts, binary(em, LLVMAdd, extract(em, starts, i), before), i);
    lesser = binary(em, LLVMAdd, lesser, binary_by(em, LLVMLShr, binary(em, LLVMAdd, total, low), 16));
  }
  return binary(em, LLVMAdd, starts, binary_by(em, LLVMMul, sum_of_earlier_lanes(gpu, lesser), both_halves));
}

void emit_place_bytes(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  CountingSortScratch scratch = counting_sort_scratch(step->op->type, gpu->role->group);
  Registers bytes = input_of(gpu, step, 0), ranks = input_of(gpu, step, 1);
  Val row = counters_of(gpu, scratch.starts, warp_number(gpu));
  store_aligned(em, starts_of_bytes(gpu, scratch.counts), own_part(gpu, row), 2 * counters_per_lane(gpu));
  gpu->target->sync_warp(em);
  Val order = shared_address(gpu, gpu->plan->scratch_offset);
  Val first = thread_coordinate(gpu, &bytes.layout, step->op->type, 0);
  FOR_EACH_INDEX (index, bytes.layout.registers) {
    Val start = item_address(em, row, 16, zero_extend(em, *register_at(&bytes, index), 32));
    Val place = binary(em, LLVMAdd, zero_extend(em, load_aligned(em, int_type(em, 16), start, 2), 32),
                       *register_at(&ranks, index));
    store_aligned(em, resize(em, binary_by(em, LLVMAdd, first, index), 16),
                  item_address(em, order, 16, place), 2);
  }
}

/* The mask changes nothing, but shows the back end that a `take` of these positions needs no bounds check. */
void emit_read_order(RoleEmitter *gpu, const GpuStep *step) {
  Registers order = output_of(gpu, step, 0, NULL);
  Registers narrow = read_shared(gpu, shared_address(gpu, gpu->plan->scratch_offset), step->shared.access,
                                 KILN_U16, (ReadPosition){0});
  for (int r = 0; r < register_count(&order.layout); r++)
    order.values[r] =
        binary_by(gpu->em, LLVMAnd, zero_extend(gpu->em, narrow.values[r], 64), step->op->type.shape[0] - 1);
}
