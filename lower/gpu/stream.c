/* Filling dot operands' slots in shared memory, and handing them from producers to consumers.
 *
 * Each slot of a ring has two signals. Producers wait for "empty", write the slot, and arrive at "full";
 * consumers wait for "full", read, and arrive at "empty". Both teams meet the streams in program order, so
 * neither can wait for something that the other is kept from doing. */
#include "lower/gpu/lowering.h"

enum { FULL, EMPTY };

/* The team's cursor counts twice round the ring, because a signal's phases alternate. */
static Val is_second_lap(GpuLowering *gpu, const Staging *stream) {
  return compare(gpu->em, LLVMIntUGE, get_variable(gpu->em, gpu->cursors[stream->source->id]),
                 const_i32(gpu->em, stream->slots));
}

static Val current_slot(GpuLowering *gpu, const Staging *stream) {
  Emitter *em = gpu->em;
  if (stream->slots == 1)
    return const_i32(em, 0);
  Val cursor = get_variable(em, gpu->cursors[stream->source->id]);
  return choose(em, is_second_lap(gpu, stream), binary_by(em, LLVMSub, cursor, stream->slots), cursor);
}

static void next_slot(GpuLowering *gpu, const Staging *stream) {
  Emitter *em = gpu->em;
  Val next = binary_by(em, LLVMAdd, get_variable(em, gpu->cursors[stream->source->id]), 1);
  set_variable(
      em, gpu->cursors[stream->source->id],
      choose(em, compare(em, LLVMIntEQ, next, const_i32(em, 2 * stream->slots)), const_i32(em, 0), next));
}

static Val signal_of(GpuLowering *gpu, const Staging *stream, int which, Val slot) {
  return advance(gpu->em, int_type(gpu->em, 8 * SIGNAL_BYTES),
                 shared_address(gpu, stream->signals + which * stream->slots * SIGNAL_BYTES), slot);
}

/* Every slot starts empty, so producers wait for the phase before their lap's. */
static void wait_for(GpuLowering *gpu, const Staging *stream, int which) {
  Emitter *em = gpu->em;
  Val parity =
      choose(em, is_second_lap(gpu, stream), const_i32(em, which == FULL), const_i32(em, which == EMPTY));
  gpu->target->signals->wait(em, signal_of(gpu, stream, which, current_slot(gpu, stream)), parity);
}

/* Threads answer for their own reads, where that is cheap. Otherwise one lane speaks for its warp. */
static bool is_released_by_each_thread(const Staging *stream) {
  return stream->is_read_by_threads && !stream->is_paired;
}

void initialize_streams(GpuLowering *gpu) {
  Emitter *em = gpu->em;
  const GpuTarget *target = gpu->target;
  Branch first = begin_if(em, compare(em, LLVMIntEQ, gpu->kernel->entry.thread, const_i32(em, 0)));
  for (int i = 0; i < gpu->kernel->plan->tensor_map_count && target->engines->prefetch_map; i++)
    target->engines->prefetch_map(em, gpu->kernel->entry.tensor_maps[i]);
  for (int i = 0; i < gpu->kernel->streams.count; i++) {
    const Staging *stream = gpu->kernel->streams.items[i];
    for (int slot = 0; slot < stream->slots; slot++) {
      target->signals->initialize(em, signal_of(gpu, stream, FULL, const_i32(em, slot)),
                                  stream->supply == SUPPLY_BULK ? 1 : 1 << WARPGROUP_BITS);
      target->signals->initialize(em, signal_of(gpu, stream, EMPTY, const_i32(em, slot)),
                                  is_released_by_each_thread(stream)
                                      ? 1 << gpu->team.thread_bits
                                      : gpu->kernel->knobs.warps << stream->is_paired);
    }
  }
  if (target->engines)
    target->engines->fence(em);
  end_if(em, first);
  if (target->engines && gpu->kernel->pair_axis >= 0)
    target->engines->sync_pair(em);
  else
    target->barrier(em, 0);
}

void begin_streams(GpuLowering *gpu) {
  gpu->cursors = NEW_ARRAY(gpu->em->arena, Val, gpu->em->function->op_count);
  for (int i = 0; i < gpu->kernel->streams.count; i++)
    gpu->cursors[gpu->kernel->streams.items[i]->source->id] =
        new_variable_with(gpu->em, const_i32(gpu->em, 0));
}

SharedTile staged_tile(GpuLowering *gpu, const Staging *staging) {
  Val base = advance_bytes(gpu->em, shared_address(gpu, staging->offset),
                           binary_by(gpu->em, LLVMMul, current_slot(gpu, staging), staging->slot_bytes));
  return (SharedTile){base, staging->layout, staging->source->type.element};
}

static void write_slot(GpuLowering *gpu, const Staging *staging, const SharedTile *slot) {
  Tile tile = tile_of(gpu, staging->source, &plan_of(gpu, staging->source)->staged);
  write_shared(gpu, &tile, slot);
  if (staging->is_read_by_engine)
    gpu->target->engines->fence(gpu->em);
}

static void produce(GpuLowering *gpu, const Staging *stream) {
  Emitter *em = gpu->em;
  const GpuSignals *signals = gpu->target->signals;
  SharedTile slot = staged_tile(gpu, stream);
  Val full = signal_of(gpu, stream, FULL, current_slot(gpu, stream));
  Branch alone = begin_if(em, stream->supply == SUPPLY_BULK ? is_owner(gpu, &(Layout){0}) : NULL);
  wait_for(gpu, stream, EMPTY);
  if (stream->supply == SUPPLY_BULK) {
    load_boxes(gpu, stream, &slot, full);
  } else if (stream->supply == SUPPLY_COPIES) {
    copy_to_shared(gpu, stream->source, &plan_of(gpu, stream->source)->staged, &slot);
    signals->arrive_after_copies(em, full);
  } else {
    write_slot(gpu, stream, &slot);
    signals->arrive(em, full);
  }
  end_if(em, alone);
  next_slot(gpu, stream);
}

void supply_staging(GpuLowering *gpu, const Staging *staging) {
  if (is_stream(staging) != gpu->is_producer)
    return;
  if (gpu->is_producer) {
    produce(gpu, staging);
    return;
  }
  SharedTile slot = staged_tile(gpu, staging);
  team_barrier(gpu); /* the last trip's dot may still be reading */
  write_slot(gpu, staging, &slot);
  team_barrier(gpu);
}

void acquire_streams(GpuLowering *gpu, const Op *op) {
  for (int i = 0; i < gpu->kernel->streams.count; i++) {
    const Staging *stream = gpu->kernel->streams.items[i];
    if (stream->first_use != op)
      continue;
    wait_for(gpu, stream, FULL);
    if (stream->supply == SUPPLY_COPIES && stream->is_read_by_engine)
      gpu->target->engines->fence(gpu->em);
  }
}

/* Tells each block that writes the slot. The signal alone would let a bulk copy overtake a thread's reads. */
static void give_back(GpuLowering *gpu, const Staging *stream, Val slot) {
  Emitter *em = gpu->em;
  Val empty = signal_of(gpu, stream, EMPTY, slot);
  if (stream->is_read_by_threads && stream->supply == SUPPLY_BULK)
    gpu->target->engines->fence(em);
  if (is_released_by_each_thread(stream)) {
    gpu->target->signals->arrive(em, empty);
    return;
  }
  gpu->target->signals->sync_warp(em);
  Branch speaks = begin_if(em, compare(em, LLVMIntULE, lane_number(gpu), const_i32(em, stream->is_paired)));
  if (stream->is_paired)
    gpu->target->engines->arrive_in_pair(em, empty, lane_number(gpu));
  else
    gpu->target->signals->arrive(em, empty);
  end_if(em, speaks);
}

void release_streams(GpuLowering *gpu, const Op *op) {
  bool is_running = gpu->overlap && gpu->overlap->carried && gpu->overlap->last == op;
  for (int i = 0; i < gpu->kernel->streams.count; i++) {
    const Staging *stream = gpu->kernel->streams.items[i];
    if (stream->last_use != op)
      continue;
    if (!is_running)
      give_back(gpu, stream, current_slot(gpu, stream));
    next_slot(gpu, stream);
  }
}

void release_previous_slots(GpuLowering *gpu, const Op *dot) {
  Emitter *em = gpu->em;
  for (int i = 0; i < gpu->kernel->streams.count; i++) {
    const Staging *stream = gpu->kernel->streams.items[i];
    if (stream->last_use != dot)
      continue;
    Val slot = current_slot(gpu, stream);
    slot = choose(em, compare(em, LLVMIntEQ, slot, const_i32(em, 0)), const_i32(em, stream->slots), slot);
    give_back(gpu, stream, binary_by(em, LLVMSub, slot, 1));
  }
}
