/* One kernel: its entry, and the branch that gives each warp its role. */
#include "lower/gpu/emission.h"

/* A kernel is one function, for which the back ends and NVIDIA's assembler take quadratic time. */
enum { MAX_CODE_SIZE = 320000, INLINING_BUDGET = 8192 };

static RoleEmitter new_role(const RoleEmitter *kernel, const WarpRole *role) {
  RoleEmitter gpu = *kernel;
  gpu.role = role;
  gpu.thread = binary_by(gpu.em, LLVMSub, gpu.entry->thread, role->first_thread);
  gpu.warp_thread = gpu.plan->shares_warp_index ? gpu.target->first_lane(gpu.em, gpu.thread) : gpu.thread;
  gpu.arguments = (LaunchValues){.slots = gpu.entry->slots, .address_space = gpu.target->global_space};
  gpu.tiles = NEW_ARRAY(gpu.em->arena, Val *, role->tile_count);
  return gpu;
}

static void emit_role(RoleEmitter *gpu) {
  const WarpRole *role = gpu->role;
  bool has_ping_pong = gpu->plan->has_ping_pong && !role->is_producer;
  if (role->registers)
    gpu->target->setmaxnreg(gpu->em, role->registers, !role->is_producer);
  if (has_ping_pong)
    begin_ping_pong(gpu);
  Branch works = begin_if(gpu->em, role->is_single_thread ? is_elected(gpu) : NULL);
  declare_cursors(gpu);
  Loop programs = begin_programs(gpu);
  emit_steps(gpu, &role->steps);
  end_loop(gpu->em, programs);
  end_if(gpu->em, works);
  if (has_ping_pong)
    end_ping_pong(gpu);
  if (gpu->plan->tma_store.op && !role->is_producer)
    gpu->target->tma_wait_stores(gpu->em);
}

static void emit_roles(const RoleEmitter *kernel) {
  Emitter *em = kernel->em;
  const GpuPlan *plan = kernel->plan;
  RoleEmitter consumers = new_role(kernel, &plan->consumers);
  if (!plan->is_warp_specialized) {
    emit_role(&consumers);
    return;
  }
  RoleEmitter producers = new_role(kernel, &plan->producers);
  initialize_mbarriers(&consumers);
  Branch roles = begin_if(em, compare(em, LLVMIntSGE, producers.warp_thread, const_i32(em, 0)));
  emit_role(&producers);
  begin_else(em, &roles);
  emit_role(&consumers);
  end_if(em, roles);
  /* A block's mbarriers must outlast the other block's last arrival at them. */
  if (plan->cluster_axis >= 0)
    kernel->target->cluster_sync(em);
}

void gpu_emit(Emitter *em, const GpuTarget *target, const GpuPlan *plan, const char *symbol) {
  em->override = target->override;
  em->converts_f16 = em->calls_long_functions = true;
  em->converts_bf16 = target->converts_bf16;
  em->adds_f16_atomically = target->adds_f16_atomically;
  em->adds_bf16_atomically = target->adds_bf16_atomically;
  em->inlining_budget = INLINING_BUDGET;
  em->size = (CodeSize){
      .limit = MAX_CODE_SIZE, .vector_bytes = 4, .tensor_pointer = pointer_type(em, target->global_space)};
  em->scalars = NEW_ARRAY(em->arena, Val, em->function->op_count);

  GpuEntry entry = {.slots = NEW_ARRAY(em->arena, Val, plan->launch.slot_count)};
  target->begin_kernel(em, symbol, &plan->launch, &entry);
  emit_roles(&(RoleEmitter){.em = em, .target = target, .plan = plan, .entry = &entry});
  LLVMBuildRetVoid(em->builder);
}
