/* Moving a tile between threads: by shuffles where elements stay in their warp, else through shared
 * memory. */
#include "plan/gpu/planner.h"

#include "base/bits.h"

enum {
  MAX_SWAPS = 2,
  ROUND_BYTES = 32 << 10, /* Larger tiles pass through the scratch in several rounds. */
};

bool differs_by_swaps(ThreadGroup group, const Layout *from, const Layout *to) {
  int swaps = 0;
  for (int i = 0; i < group.thread_bits; i++) {
    if (from->threads[i] == to->threads[i])
      continue;
    if (i >= group.lane_bits || !(to->threads[i] & from->registers) || !(from->threads[i] & to->registers))
      return false;
    swaps++;
  }
  return swaps <= MAX_SWAPS;
}

/* Narrow elements travel several to a word, if `staying` has registers that tell them apart. */
static const GpuTile *swap_lane_with_register(RolePlanner *r, const GpuTile *tile, int lane_bit, Index bit,
                                              Index staying) {
  GpuStep *step = add_step(r, GPU_STEP_SWAP, 1, &tile);
  step->across.thread_bit = lane_bit;
  step->across.bit = bit;
  step->across.word = deposit_bits((uint32_t)max64(4 / bytes_of(tile->type.element), 1) - 1, staying);
  Layout layout = tile->layout;
  layout.registers ^= bit | layout.threads[lane_bit];
  layout.threads[lane_bit] = bit;
  return add_result(r, step, tile->type, &layout);
}

static ScratchExchange *new_exchange(const RolePlanner *r, const SharedLayout *shared, const Layout *from,
                                     const Layout *to, Index flip) {
  ScratchExchange *exchange = NEW(r->kernel->function->arena, ScratchExchange);
  *exchange = (ScratchExchange){plan_shared_write(shared, from),
                                plan_shared_read(r->kernel->machine, shared, to, flip), .flip = flip};
  return exchange;
}

static const GpuTile *add_exchange(RolePlanner *r, const GpuTile *tile, const ScratchExchange *exchange,
                                   const Layout *layout) {
  const GpuTile *result = NULL;
  FOR_EACH_INDEX (round, exchange->rounds) {
    write_scratch(r, tile, exchange, round);
    GpuStep *read = add_step(r, GPU_STEP_READ_SCRATCH, 0, NULL);
    read->scratch.exchange = exchange;
    read->scratch.round = round;
    if (result)
      PUSH(r->kernel->function->arena, read->outputs, result);
    else
      result = add_result(r, read, tile->type, layout);
  }
  return result;
}

/* Rounds go by registers that both layouts have. If that is not enough they go by the writers' other
 * registers, and each reader keeps only the rounds that hold its elements. */
static const GpuTile *through_shared(RolePlanner *r, const GpuTile *tile, const Layout *layout) {
  int room = r->kernel->machine->shared_bytes - r->kernel->plan->scratch_offset;
  int bytes = bytes_of(tile->type.element);
  Layout from = tile->layout, to = *layout;
  SharedLayout shared = exchange_shared(&from, &to, r->role->group, bytes);
  while (from.registers && shared.bytes > (from.registers & to.registers ? min64(room, ROUND_BYTES) : room)) {
    Index bit = highest_bit(from.registers & to.registers ? from.registers & to.registers : from.registers);
    from.registers ^= bit;
    *(to.registers & bit ? &to.registers : &to.threads[thread_bit_of(&to, bit)]) ^= bit;
    shared = exchange_shared(&from, &to, r->role->group, bytes);
  }
  ScratchExchange *exchange = new_exchange(r, &shared, &from, &to, 0);
  exchange->rounds = tile->layout.registers ^ from.registers;
  return add_exchange(r, tile, exchange, layout);
}

const GpuTile *convert_layout(RolePlanner *r, const GpuTile *tile, const Layout *layout) {
  if (!differs_by_swaps(r->role->group, &tile->layout, layout))
    return through_shared(r, tile, layout);
  Index staying = tile->layout.registers & layout->registers;
  for (int i = 0; i < r->role->group.lane_bits; i++)
    if (tile->layout.threads[i] != layout->threads[i])
      tile = swap_lane_with_register(r, tile, i, layout->threads[i], staying);
  return tile;
}

const GpuTile *share_from_owners(RolePlanner *r, const GpuTile *tile) {
  return copying_threads(&tile->layout, r->role->group) ? through_shared(r, tile, &tile->layout) : tile;
}

const GpuTile *from_neighbor(RolePlanner *r, const GpuTile *tile, int thread_bit) {
  const Layout *layout = &tile->layout;
  if (thread_bit >= r->role->group.lane_bits) {
    SharedLayout shared = exchange_shared(layout, layout, r->role->group, bytes_of(tile->type.element));
    return add_exchange(r, tile, new_exchange(r, &shared, layout, layout, layout->threads[thread_bit]),
                        layout);
  }
  GpuStep *step = add_step(r, GPU_STEP_NEIGHBOR, 1, &tile);
  step->across.thread_bit = thread_bit;
  return add_result(r, step, tile->type, layout);
}
