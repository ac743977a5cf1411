/* Filling the stages of operand buffers, and handing them between producers and consumers by mbarriers. */
#include "lower/gpu/emission.h"

typedef enum Mbarrier { MBARRIER_FULL, MBARRIER_EMPTY } Mbarrier;

static Val current_stage(RoleEmitter *gpu, const Pipeline *pipeline) {
  return pipeline && pipeline->stages > 1 ? get_variable(gpu->em, gpu->cursors[pipeline->id].stage)
                                          : const_i32(gpu->em, 0);
}

void emit_advance(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  const PipelineCursor *cursor = &gpu->cursors[step->pipeline->id];
  Val stage = current_stage(gpu, step->pipeline), next = binary_by(em, LLVMAdd, stage, 1);
  Val wraps = compare(em, LLVMIntEQ, next, const_i32(em, step->pipeline->stages));
  set_variable(em, cursor->previous_stage, stage);
  set_variable(em, cursor->stage, choose(em, wraps, const_i32(em, 0), next));
  set_variable(em, cursor->parity,
               binary(em, LLVMXor, get_variable(em, cursor->parity),
                      choose(em, wraps, const_i32(em, 1), const_i32(em, 0))));
}

/* Every stage starts empty, so producers wait for the phase before their own. */
void declare_cursors(RoleEmitter *gpu) {
  Emitter *em = gpu->em;
  gpu->cursors = NEW_ARRAY(em->arena, PipelineCursor, gpu->plan->pipelines.count);
  for (int i = 0; i < gpu->plan->pipelines.count; i++) {
    gpu->cursors[i].stage = new_variable_with(em, const_i32(em, 0));
    gpu->cursors[i].previous_stage = new_variable_with(em, const_i32(em, 0));
    gpu->cursors[i].parity = new_variable_with(em, const_i32(em, gpu->role->is_producer));
  }
}

Val stage_address(RoleEmitter *gpu, const OperandBuffer *buffer) {
  return advance_bytes(
      gpu->em, shared_address(gpu, buffer->offset),
      binary_by(gpu->em, LLVMMul, current_stage(gpu, buffer->pipeline), buffer->stage_bytes));
}

void emit_read_buffer(RoleEmitter *gpu, const GpuStep *step) {
  Registers tile = read_shared(gpu, stage_address(gpu, step->shared.buffer), step->shared.access,
                               step->op->type.element, (ReadPosition){0});
  output_of(gpu, step, 0, &tile);
}

static Val mbarrier_address(RoleEmitter *gpu, const Pipeline *pipeline, Mbarrier which, Val stage) {
  int first = pipeline->mbarriers + (which == MBARRIER_EMPTY ? pipeline->stages * MBARRIER_BYTES : 0);
  return advance(gpu->em, int_type(gpu->em, 8 * MBARRIER_BYTES), shared_address(gpu, first), stage);
}

static Val current_mbarrier(RoleEmitter *gpu, const Pipeline *pipeline, Mbarrier which) {
  return mbarrier_address(gpu, pipeline, which, current_stage(gpu, pipeline));
}

static void wait_for(RoleEmitter *gpu, const Pipeline *pipeline, Mbarrier which) {
  gpu->target->mbarrier_wait(gpu->em, current_mbarrier(gpu, pipeline, which),
                             get_variable(gpu->em, gpu->cursors[pipeline->id].parity));
}

void initialize_mbarriers(RoleEmitter *gpu) {
  Emitter *em = gpu->em;
  const GpuTarget *target = gpu->target;
  const GpuPlan *plan = gpu->plan;
  Branch first = begin_if(em, compare(em, LLVMIntEQ, gpu->entry->thread, const_i32(em, 0)));
  for (int i = 0; i < plan->launch.tensor_map_count; i++)
    target->tma_prefetch_map(em, gpu->entry->tensor_maps[i]);
  for (int i = 0; i < plan->pipelines.count; i++) {
    const Pipeline *pipeline = plan->pipelines.items[i];
    for (int stage = 0; stage < pipeline->stages; stage++) {
      target->mbarrier_init(em, mbarrier_address(gpu, pipeline, MBARRIER_FULL, const_i32(em, stage)),
                            pipeline->full_arrivals);
      target->mbarrier_init(em, mbarrier_address(gpu, pipeline, MBARRIER_EMPTY, const_i32(em, stage)),
                            pipeline->empty_arrivals);
    }
  }
  if (plan->uses_async_proxy)
    target->proxy_fence(em);
  end_if(em, first);
  if (plan->cluster_axis >= 0)
    target->cluster_sync(em);
  else
    target->barrier(em, 0);
}

static Branch begin_tma_thread(RoleEmitter *gpu) {
  return begin_if(gpu->em, gpu->role->is_single_thread ? NULL : is_elected(gpu));
}

/* A thread that has no part in filling a stage may not wait for it, or it could fall a whole phase behind. */
void emit_wait_empty(RoleEmitter *gpu, const GpuStep *step) {
  const Pipeline *pipeline = step->pipeline;
  if (!pipeline->is_all_tma)
    wait_for(gpu, pipeline, MBARRIER_EMPTY);
  if (!pipeline->tma_bytes)
    return;
  Branch tma_thread = begin_tma_thread(gpu);
  if (pipeline->is_all_tma)
    wait_for(gpu, pipeline, MBARRIER_EMPTY);
  gpu->target->tma_expect_bytes(gpu->em, current_mbarrier(gpu, pipeline, MBARRIER_FULL), pipeline->tma_bytes);
  end_if(gpu->em, tma_thread);
}

static void write_stage(RoleEmitter *gpu, const GpuStep *step, Val stage) {
  Registers tile = input_of(gpu, step, 0);
  write_shared(gpu, stage, step->shared.access, &tile);
  if (step->shared.buffer->fences_after_write)
    gpu->target->proxy_fence(gpu->em);
}

void emit_fill(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  const OperandBuffer *buffer = step->shared.buffer;
  Val stage = stage_address(gpu, buffer);
  Val full = buffer->pipeline ? current_mbarrier(gpu, buffer->pipeline, MBARRIER_FULL) : NULL;
  if (buffer->fill == FILL_BY_TMA) {
    Branch tma_thread = begin_tma_thread(gpu);
    emit_tma_load(gpu, buffer, stage, full);
    end_if(em, tma_thread);
  } else if (buffer->fill == FILL_BY_CP_ASYNC) {
    emit_cp_async(gpu, step, stage);
    gpu->target->cp_async_arrive(em, full);
  } else {
    write_stage(gpu, step, stage);
    if (full)
      gpu->target->mbarrier_arrive(em, full);
  }
}

void emit_wait_full(RoleEmitter *gpu, const GpuStep *step) {
  wait_for(gpu, step->pipeline, MBARRIER_FULL);
  if (step->pipeline->fences_after_wait)
    gpu->target->proxy_fence(gpu->em);
}

static void arrive_in_block(RoleEmitter *gpu, const Pipeline *pipeline, Val mbarrier, Val block) {
  if (pipeline->is_multicast)
    gpu->target->cluster_arrive(gpu->em, mbarrier, block);
  else
    gpu->target->mbarrier_arrive(gpu->em, mbarrier);
}

/* One lane arrives for its warp, unless all threads must. With multicast, each block of the cluster is told. */
void emit_release(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  const GpuTarget *target = gpu->target;
  const Pipeline *pipeline = step->pipeline;
  Val empty = mbarrier_address(gpu, pipeline, MBARRIER_EMPTY,
                               get_variable(em, gpu->cursors[pipeline->id].previous_stage));
  if (pipeline->fences_before_release)
    target->proxy_fence(em);
  if (pipeline->is_released_by_threads) {
    for (int block = 0; block <= pipeline->is_multicast; block++)
      arrive_in_block(gpu, pipeline, empty, const_i32(em, block));
    return;
  }
  target->sync_warp(em);
  Branch arrives =
      begin_if(em, compare(em, LLVMIntULE, lane_number(gpu), const_i32(em, pipeline->is_multicast)));
  arrive_in_block(gpu, pipeline, empty, lane_number(gpu));
  end_if(em, arrives);
}
