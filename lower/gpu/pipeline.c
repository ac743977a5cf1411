/* Filling the stages of operand buffers, and handing them between producers and consumers by mbarriers. */
#include "lower/gpu/emission.h"

typedef enum Mbarrier { MBARRIER_FULL, MBARRIER_EMPTY } Mbarrier;

/* An mbarrier's phases alternate, so a role's cursor goes twice round the stages before it wraps. */
static Val is_odd_phase(RoleEmitter *gpu, const OperandBuffer *buffer) {
  return compare(gpu->em, LLVMIntUGE, get_variable(gpu->em, gpu->cursors[buffer->id]),
                 const_i32(gpu->em, buffer->stages));
}

static Val current_stage(RoleEmitter *gpu, const OperandBuffer *buffer) {
  Emitter *em = gpu->em;
  if (buffer->stages == 1)
    return const_i32(em, 0);
  Val cursor = get_variable(em, gpu->cursors[buffer->id]);
  return choose(em, is_odd_phase(gpu, buffer), binary_by(em, LLVMSub, cursor, buffer->stages), cursor);
}

static Val previous_stage(RoleEmitter *gpu, const OperandBuffer *buffer) {
  Emitter *em = gpu->em;
  Val stage = current_stage(gpu, buffer);
  stage = choose(em, compare(em, LLVMIntEQ, stage, const_i32(em, 0)), const_i32(em, buffer->stages), stage);
  return binary_by(em, LLVMSub, stage, 1);
}

void emit_advance(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  const OperandBuffer *buffer = step->pipeline.buffer;
  Val next = binary_by(em, LLVMAdd, get_variable(em, gpu->cursors[buffer->id]), 1);
  Val wraps = compare(em, LLVMIntEQ, next, const_i32(em, 2 * buffer->stages));
  set_variable(em, gpu->cursors[buffer->id], choose(em, wraps, const_i32(em, 0), next));
}

void declare_cursors(RoleEmitter *gpu) {
  const GpuPlan *plan = gpu->plan;
  gpu->cursors = NEW_ARRAY(gpu->em->arena, Val, plan->buffers.count);
  for (int i = 0; i < plan->buffers.count; i++)
    if (is_pipelined(plan->buffers.items[i]))
      gpu->cursors[i] = new_variable_with(gpu->em, const_i32(gpu->em, 0));
}

Val stage_address(RoleEmitter *gpu, const OperandBuffer *buffer) {
  return advance_bytes(gpu->em, shared_address(gpu, buffer->offset),
                       binary_by(gpu->em, LLVMMul, current_stage(gpu, buffer), buffer->stage_bytes));
}

void emit_read_buffer(RoleEmitter *gpu, const GpuStep *step) {
  Registers tile = read_shared(gpu, stage_address(gpu, step->pipeline.buffer), step->pipeline.access,
                               step->op->type.element, (ReadPosition){0});
  output_of(gpu, step, 0, &tile);
}

static Val mbarrier_address(RoleEmitter *gpu, const OperandBuffer *buffer, Mbarrier which, Val stage) {
  int first = buffer->mbarriers + (which == MBARRIER_EMPTY ? buffer->stages * MBARRIER_BYTES : 0);
  return advance(gpu->em, int_type(gpu->em, 8 * MBARRIER_BYTES), shared_address(gpu, first), stage);
}

/* Every stage starts empty, so producers wait for the phase before their own. */
static void wait_for(RoleEmitter *gpu, const OperandBuffer *buffer, Mbarrier which) {
  Emitter *em = gpu->em;
  Val parity = choose(em, is_odd_phase(gpu, buffer), const_i32(em, which == MBARRIER_FULL),
                      const_i32(em, which == MBARRIER_EMPTY));
  gpu->target->mbarrier_wait(em, mbarrier_address(gpu, buffer, which, current_stage(gpu, buffer)), parity);
}

void initialize_mbarriers(RoleEmitter *gpu) {
  Emitter *em = gpu->em;
  const GpuTarget *target = gpu->target;
  const GpuPlan *plan = gpu->plan;
  Branch first = begin_if(em, compare(em, LLVMIntEQ, gpu->entry->thread, const_i32(em, 0)));
  for (int i = 0; i < plan->launch.tensor_map_count; i++)
    target->tma_prefetch_map(em, gpu->entry->tensor_maps[i]);
  for (int i = 0; i < plan->buffers.count; i++) {
    const OperandBuffer *buffer = plan->buffers.items[i];
    for (int stage = 0; is_pipelined(buffer) && stage < buffer->stages; stage++) {
      target->mbarrier_init(em, mbarrier_address(gpu, buffer, MBARRIER_FULL, const_i32(em, stage)),
                            buffer->full_arrivals);
      target->mbarrier_init(em, mbarrier_address(gpu, buffer, MBARRIER_EMPTY, const_i32(em, stage)),
                            buffer->empty_arrivals);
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

static void write_stage(RoleEmitter *gpu, const GpuStep *step, Val stage) {
  Registers tile = input_of(gpu, step, 0);
  write_shared(gpu, stage, step->pipeline.access, &tile);
  if (step->pipeline.buffer->fences_after_write)
    gpu->target->proxy_fence(gpu->em);
}

void emit_fill(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  const OperandBuffer *buffer = step->pipeline.buffer;
  Val stage = stage_address(gpu, buffer);
  if (buffer->fill == FILL_BY_CONSUMERS) {
    write_stage(gpu, step, stage);
    return;
  }
  Val full = mbarrier_address(gpu, buffer, MBARRIER_FULL, current_stage(gpu, buffer));
  Branch takes_part = begin_if(em, buffer->fill == FILL_BY_TMA ? is_first_thread(gpu) : NULL);
  wait_for(gpu, buffer, MBARRIER_EMPTY);
  if (buffer->fill == FILL_BY_TMA) {
    emit_tma_load(gpu, buffer, stage, full);
  } else if (buffer->fill == FILL_BY_CP_ASYNC) {
    emit_cp_async(gpu, step, stage);
    gpu->target->cp_async_arrive(em, full);
  } else {
    write_stage(gpu, step, stage);
    gpu->target->mbarrier_arrive(em, full);
  }
  end_if(em, takes_part);
}

void emit_wait_full(RoleEmitter *gpu, const GpuStep *step) {
  wait_for(gpu, step->pipeline.buffer, MBARRIER_FULL);
  if (step->pipeline.buffer->fences_after_wait)
    gpu->target->proxy_fence(gpu->em);
}

void emit_release(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  const GpuTarget *target = gpu->target;
  const OperandBuffer *buffer = step->pipeline.buffer;
  Val stage = step->pipeline.is_previous ? previous_stage(gpu, buffer) : current_stage(gpu, buffer);
  Val empty = mbarrier_address(gpu, buffer, MBARRIER_EMPTY, stage);
  if (buffer->fences_before_release)
    target->proxy_fence(em);
  if (buffer->release == RELEASE_BY_THREADS) {
    target->mbarrier_arrive(em, empty);
    return;
  }
  int last_lane = buffer->release == RELEASE_TO_CLUSTER ? 1 : 0;
  target->sync_warp(em);
  Branch arrives = begin_if(em, compare(em, LLVMIntULE, lane_number(gpu), const_i32(em, last_lane)));
  if (buffer->release == RELEASE_TO_CLUSTER)
    target->cluster_arrive(em, empty, lane_number(gpu));
  else
    target->mbarrier_arrive(em, empty);
  end_if(em, arrives);
}
