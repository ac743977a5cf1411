/* A role's steps in order. Control flow and variables are emitted here, and the rest by the other files. */
#include "lower/gpu/emission.h"

static void emit_declare(RoleEmitter *gpu, const GpuStep *step) {
  Registers variables = output_of(gpu, step, 0, NULL);
  for (int r = 0; r < register_count(&variables.layout); r++)
    variables.values[r] = new_variable(gpu->em, element_type(gpu->em, variables.element));
}

static void emit_assign(RoleEmitter *gpu, const GpuStep *step) {
  Registers variables = input_of(gpu, step, 0), tile = input_of(gpu, step, 1);
  for (int r = 0; r < register_count(&variables.layout); r++)
    set_variable(gpu->em, variables.values[r], tile.values[r]);
}

static void emit_read(RoleEmitter *gpu, const GpuStep *step) {
  Registers variables = input_of(gpu, step, 0), tile = output_of(gpu, step, 0, NULL);
  for (int r = 0; r < register_count(&variables.layout); r++)
    tile.values[r] = get_variable(gpu->em, variables.values[r]);
}

static void emit_if(RoleEmitter *gpu, const GpuStep *step) {
  gpu->em->size.total += gpu->target->flow_weight;
  Branch branch = begin_if(gpu->em, input_of(gpu, step, 0).values[0]);
  emit_steps(gpu, step->blocks[0]);
  if (step->blocks[1]) {
    begin_else(gpu->em, &branch);
    emit_steps(gpu, step->blocks[1]);
  }
  end_if(gpu->em, branch);
}

static void emit_loop(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  em->size.total += gpu->target->flow_weight;
  Loop loop = step->kind == GPU_STEP_FOR ? begin_for(em, step->op) : begin_loop(em), outer = gpu->loop;
  gpu->loop = loop;
  emit_steps(gpu, step->blocks[0]);
  if (step->kind == GPU_STEP_WHILE) {
    continue_if(em, loop, em->scalars[step->op->blocks[0]->yields.items[0]->id]);
    emit_steps(gpu, step->blocks[1]);
  }
  end_loop(em, loop);
  gpu->loop = outer;
}

static Val has_iteration(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  Val count = emit_for_iterations(em, step->op);
  Val coming =
      step->kind == GPU_STEP_HAS_NEXT ? binary_by(em, LLVMAdd, gpu->loop.index, 1) : const_like(count, 0);
  return compare(em, LLVMIntSLT, coming, count);
}

static void emit_step(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  switch (step->kind) {
  case GPU_STEP_SCALAR: em->scalars[step->op->id] = emit_scalar(em, &gpu->arguments, step->op); break;
  case GPU_STEP_TO_SCALAR: em->scalars[step->op->id] = input_of(gpu, step, 0).values[0]; break;
  case GPU_STEP_COMPUTE: emit_compute(gpu, step); break;
  case GPU_STEP_TAKE: emit_take(gpu, step); break;
  case GPU_STEP_PRINT: emit_print(gpu, step); break;
  case GPU_STEP_ASSERT:
    emit_assert(em, &gpu->arguments, step->op, is_first_thread(gpu), gpu->target->atomic_scope);
    break;
  case GPU_STEP_LOAD: emit_load(gpu, step); break;
  case GPU_STEP_STORE: emit_store(gpu, step); break;
  case GPU_STEP_ATOMIC: emit_atomics(gpu, step); break;
  case GPU_STEP_TMA_STORE: emit_tma_store(gpu, step); break;
  case GPU_STEP_RELABEL: gpu->tiles[step->outputs.items[0]->id] = input_of(gpu, step, 0).values; break;
  case GPU_STEP_SWAP: emit_swap(gpu, step); break;
  case GPU_STEP_WRITE_SCRATCH: emit_write_scratch(gpu, step); break;
  case GPU_STEP_READ_SCRATCH: emit_read_scratch(gpu, step); break;
  case GPU_STEP_BARRIER:
    gpu->target->barrier(em, gpu->plan->is_warp_specialized ? thread_count(gpu->role->group) : 0);
    break;
  case GPU_STEP_NEIGHBOR: emit_neighbor(gpu, step); break;
  case GPU_STEP_FOLD_REGISTERS:
  case GPU_STEP_SCAN_REGISTERS: emit_combine_registers(gpu, step); break;
  case GPU_STEP_FOLD_THREADS: emit_fold_threads(gpu, step); break;
  case GPU_STEP_SCAN_THREADS: emit_scan_threads(gpu, step); break;
  case GPU_STEP_ADD_CARRIES: emit_add_carries(gpu, step); break;
  case GPU_STEP_CLEAR_BINS: emit_clear_bins(gpu, step); break;
  case GPU_STEP_ADD_TO_BINS: emit_add_to_bins(gpu, step); break;
  case GPU_STEP_READ_BINS: emit_read_bins(gpu, step); break;
  case GPU_STEP_COUNT_BYTES: emit_count_bytes(gpu, step); break;
  case GPU_STEP_PLACE_BYTES: emit_place_bytes(gpu, step); break;
  case GPU_STEP_READ_ORDER: emit_read_order(gpu, step); break;
  case GPU_STEP_PACK: emit_pack(gpu, step); break;
  case GPU_STEP_DOT: emit_dot(gpu, step); break;
  case GPU_STEP_WAIT_WGMMA: emit_wait_wgmma(gpu, step); break;
  case GPU_STEP_FILL: emit_fill(gpu, step); break;
  case GPU_STEP_WAIT_EMPTY: emit_wait_empty(gpu, step); break;
  case GPU_STEP_WAIT_FULL: emit_wait_full(gpu, step); break;
  case GPU_STEP_READ_BUFFER: emit_read_buffer(gpu, step); break;
  case GPU_STEP_RELEASE: emit_release(gpu, step); break;
  case GPU_STEP_ADVANCE: emit_advance(gpu, step); break;
  case GPU_STEP_TAKE_TURN: take_turn_now(gpu); break;
  case GPU_STEP_PASS_TURN: pass_turn_now(gpu); break;
  case GPU_STEP_DECLARE: emit_declare(gpu, step); break;
  case GPU_STEP_ASSIGN: emit_assign(gpu, step); break;
  case GPU_STEP_SET_FLAG:
    set_variable(em, input_of(gpu, step, 0).values[0], const_element(em, KILN_BOOL, step->flag));
    break;
  case GPU_STEP_READ: emit_read(gpu, step); break;
  case GPU_STEP_HAS_FIRST:
  case GPU_STEP_HAS_NEXT: output_of(gpu, step, 0, NULL).values[0] = has_iteration(gpu, step); break;
  case GPU_STEP_BREAK:
    if (gpu->loop.head)
      continue_if(em, gpu->loop, const_element(em, KILN_BOOL, false));
    break;
  case GPU_STEP_IF: emit_if(gpu, step); break;
  case GPU_STEP_FOR:
  case GPU_STEP_WHILE: emit_loop(gpu, step); break;
  }
}

void emit_steps(RoleEmitter *gpu, const GpuStepList *steps) {
  for (int i = 0; i < steps->count; i++) {
    const Op *outer = set_source_op(gpu->em, steps->items[i]->op);
    emit_step(gpu, steps->items[i]);
    set_source_op(gpu->em, outer);
    count_code(gpu->em);
  }
}
