/* TMA loads and stores, one box at a time. */
#include "lower/gpu/emission.h"

/* A box's coordinates in the order of its tensor map: those of `index`, plus the warp's own in `layout`. */
static void box_coordinates(RoleEmitter *gpu, const Op *access, int tensor_map, const Layout *layout,
                            Index index, Val *coordinates) {
  Emitter *em = gpu->em;
  RoleEmitter warp = *gpu; /* TMA takes its operands from registers that the whole warp shares. */
  warp.thread = gpu->warp_thread;
  for (int i = 0; i < access->access.rank; i++) {
    int axis = tensor_map_axis(&gpu->plan->launch.tensor_maps[tensor_map], i);
    int window = access->access.window_axis[axis];
    coordinates[i] = clamped_start(gpu, access_index(access, axis));
    if (window >= 0)
      coordinates[i] = binary_by(
          em, LLVMAdd,
          binary(em, LLVMAdd, coordinates[i], thread_coordinate(&warp, layout, access->type, window)),
          extract_bits(index, axis_bits(access->type, window)));
  }
}

static void load_boxes(RoleEmitter *gpu, const OperandBuffer *buffer, Val base, Val full, int first,
                       int end) {
  Emitter *em = gpu->em;
  for (const Index *box = buffer->boxes.items + first; box < buffer->boxes.items + end; box++) {
    Val coordinates[MAX_MAP_RANK];
    Val address = advance_bytes(em, base, const_i32(em, shared_offset(&buffer->layout, *box)));
    box_coordinates(gpu, copied_load(buffer), buffer->tensor_map, &(Layout){0}, *box, coordinates);
    (buffer->is_multicast ? gpu->target->tma_multicast
                          : gpu->target->tma_load)(em, address, gpu->entry->tensor_maps[buffer->tensor_map],
                                                   copied_load(buffer)->access.rank, coordinates, full);
  }
}

void emit_tma_load(RoleEmitter *gpu, const OperandBuffer *buffer, Val base, Val full) {
  Emitter *em = gpu->em;
  int count = buffer->boxes.count, half = buffer->is_multicast ? count / 2 : 0;
  Branch is_second_block = begin_if(em, half ? resize(em, cluster_rank(gpu), 1) : NULL);
  load_boxes(gpu, buffer, base, full, half, count);
  if (half) {
    begin_else(em, &is_second_block);
    load_boxes(gpu, buffer, base, full, 0, half);
  }
  end_if(em, is_second_block);
}

static bool is_stored(const TmaStore *store, Index box) {
  return (int)(box & axis_bits(store->op->type, 1)) < store->width;
}

static void send_boxes(RoleEmitter *gpu, const TmaStore *store, Val base, Index round) {
  const GpuTarget *target = gpu->target;
  Layout warps = store->layout;
  for (int i = 0; i < gpu->role->group.lane_bits; i++)
    warps.threads[i] = 0;
  Branch first_lane = begin_if(gpu->em, target->elect(gpu->em));
  FOR_EACH_INDEX (box, store->boxes) {
    if (!is_stored(store, round | box))
      continue;
    Val coordinates[MAX_MAP_RANK];
    box_coordinates(gpu, store->op, store->tensor_map, &warps, round | box, coordinates);
    (is_atomic(store->op->code) ? target->tma_add : target->tma_store)(
        gpu->em, element_address(gpu, base, &store->write.shared, &warps, box),
        gpu->entry->tensor_maps[store->tensor_map], store->op->access.rank, coordinates);
  }
  end_if(gpu->em, first_lane);
}

/* In each round a warp waits until its last boxes have left, writes the next, and has one lane send them. */
void emit_tma_store(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  const GpuTarget *target = gpu->target;
  const TmaStore *store = &gpu->plan->tma_store;
  Val base = shared_address(gpu, store->offset);
  Registers tile = input_of(gpu, step, 0);
  FOR_EACH_INDEX (round, store->rounds) {
    if (!is_stored(store, round))
      continue;
    target->tma_wait_stores(em);
    target->sync_warp(em);
    FOR_EACH_INDEX (box, store->boxes) {
      Registers part = round_of(gpu, &tile, &store->write.layout, round | box);
      if (is_stored(store, round | box))
        write_shared(gpu, advance_bytes(em, base, const_i32(em, shared_offset(&store->write.shared, box))),
                     &store->write, &part);
    }
    target->proxy_fence(em);
    target->sync_warp(em);
    send_boxes(gpu, store, base, round);
  }
}
