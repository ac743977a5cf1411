/* Loads, stores, atomics and cp.async on global memory. */
#include "lower/gpu/emission.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

Val clamped_start(RoleEmitter *gpu, Op *start) {
  Emitter *em = gpu->em;
  int64_t low = -2 * (int64_t)MAX_TILE_ELEMENTS, high = SMALL_SIZE;
  Val value = resize(em, em->scalars[start->id], 64);
  if (!is_between(em->function, start, low, high + MAX_TILE_ELEMENTS))
    value = signed_min(em, signed_max(em, value, const_i64(em, low)), const_i64(em, high));
  return resize(em, value, 32);
}

/* Where a thread's elements of a memory op lie. */
typedef struct Addressing {
  Emitter *em;
  const Op *op;
  TensorArgument tensor;
  Val base;                  /* the address of the thread's first element, but for what is gathered */
  Val starts[KILN_MAX_RANK]; /* its position on each axis that is not gathered, as narrow as is safe */
  Registers gathered[KILN_MAX_RANK]; /* the positions on the others */
} Addressing;

static Addressing find_addressing(RoleEmitter *gpu, const GpuStep *step, const Layout *layout) {
  Emitter *em = gpu->em;
  const Op *op = step->op;
  bool small = em->function->specialization.small;
  Addressing at = {.em = em, .op = op, .tensor = emit_tensor(em, &gpu->arguments, op->access.tensor)};
  Val offset = const_i64(em, 0);
  for (int axis = 0; axis < op->access.rank; axis++) {
    Op *index = access_index(op, axis);
    if (index->type.rank) {
      at.gathered[axis] = input_of(gpu, step, axis);
      continue;
    }
    int window = op->access.window_axis[axis];
    Val start = small ? clamped_start(gpu, index) : resize(em, em->scalars[index->id], 64);
    if (window >= 0)
      start = binary(em, LLVMAdd, start,
                     resize(em, thread_coordinate(gpu, layout, op->type, window), small ? 32 : 64));
    at.starts[axis] = start;
    offset = binary(em, LLVMAdd, offset, binary(em, LLVMMul, resize(em, start, 64), at.tensor.strides[axis]));
  }
  at.base = advance(em, memory_type(em, op->type.element), at.tensor.base, offset);
  return at;
}

/* The address of the thread's register at `index`. Sets `*inside` to its bounds check, or NULL if it needs
 * none. */
static Val address_of(const Addressing *at, Index index, Val *inside) {
  Emitter *em = at->em;
  const Op *op = at->op;
  Val address = at->base, gathered = NULL;
  Val shared_check = NULL, own_check = NULL; /* All gathered rows have the first in common. */
  for (int axis = 0; axis < op->access.rank; axis++) {
    int window = op->access.window_axis[axis];
    uint32_t along = window < 0 ? 0 : extract_bits(index, axis_bits(op->type, window));
    Val position = at->starts[axis] ? binary_by(em, LLVMAdd, at->starts[axis], along)
                                    : *register_at(&at->gathered[axis], extract_bits(index, gather_bits(op)));
    if (!at->starts[axis] && em->function->specialization.small) {
      /* An offset within a small tensor fits 32 bits, in which each axis takes one multiply-add. */
      Val offset = binary(em, LLVMMul, resize(em, position, 32), resize(em, at->tensor.strides[axis], 32));
      gathered = gathered ? binary(em, LLVMAdd, gathered, offset) : offset;
    } else {
      Val step = at->starts[axis] ? const_i64(em, along) : resize(em, position, 64);
      address = advance(em, memory_type(em, op->type.element), address,
                        binary(em, LLVMMul, step, at->tensor.strides[axis]));
    }
    AxisChecks checks = needed_bounds_checks(em->function, op, axis);
    int bits =
        em->function->specialization.small ? (int)max64(32, LLVMGetIntTypeWidth(LLVMTypeOf(position))) : 64;
    Val *check = at->starts[axis] ? &shared_check : &own_check;
    if (checks.below || checks.above)
      *check = both(em, *check,
                    compare(em, LLVMIntULT, resize(em, position, bits),
                            resize(em, em->scalars[access_limit(op, axis)->id], bits)));
  }
  *inside = both(em, shared_check, own_check);
  return gathered ? advance(em, memory_type(em, op->type.element), address, resize(em, gathered, 64))
                  : address;
}

static Registers value_of(RoleEmitter *gpu, const GpuStep *step, int i) {
  return input_of(gpu, step, 2 * step->op->access.rank + i);
}

static Val load_if(RoleEmitter *gpu, const GpuStep *step, Val condition, Val address, Val otherwise) {
  Emitter *em = gpu->em;
  if (gpu->target->load_if)
    return gpu->target->load_if(em, condition, address, otherwise, step->global.is_read_only);
  Val value = new_variable_with(em, otherwise);
  Branch branch = begin_if(em, condition);
  int bytes = vector_bytes_of(step->global.vector, step->op->type.element);
  set_variable(em, value, load_aligned(em, LLVMTypeOf(otherwise), address, bytes));
  end_if(em, branch);
  return get_variable(em, value);
}

static void store_if(RoleEmitter *gpu, const GpuStep *step, Val condition, Val address, Val value) {
  if (gpu->target->store_if) {
    gpu->target->store_if(gpu->em, condition, address, value);
    return;
  }
  Branch branch = begin_if(gpu->em, condition);
  store_aligned(gpu->em, value, address, vector_bytes_of(step->global.vector, step->op->type.element));
  end_if(gpu->em, branch);
}

void emit_load(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  Index vector = step->global.vector;
  Registers tile = output_of(gpu, step, 0, NULL), fill = value_of(gpu, step, 0);
  Addressing at = find_addressing(gpu, step, &tile.layout);
  Val otherwise = pack_registers(em, &fill, 0, vector);
  Val owner = step->global.is_read_only ? NULL : is_owner(gpu, &tile.layout);
  FOR_EACH_INDEX (index, tile.layout.registers & ~vector) {
    Val inside, address = address_of(&at, index, &inside);
    unpack_registers(em, load_if(gpu, step, both(em, owner, inside), address, otherwise), &tile, index,
                     vector);
  }
}

void emit_store(RoleEmitter *gpu, const GpuStep *step) {
  Registers tile = value_of(gpu, step, 0);
  Addressing at = find_addressing(gpu, step, &tile.layout);
  Val owner = is_owner(gpu, &tile.layout);
  FOR_EACH_INDEX (index, tile.layout.registers & ~step->global.vector) {
    Val inside, address = address_of(&at, index, &inside);
    Val value = pack_registers(gpu->em, &tile, index, step->global.vector);
    if (is_atomic(step->op->code))
      gpu->target->add_if(gpu->em, both(gpu->em, owner, inside), address, value, tile.element);
    else
      store_if(gpu, step, both(gpu->em, owner, inside), address, value);
  }
}

void emit_atomics(RoleEmitter *gpu, const GpuStep *step) {
  Emitter *em = gpu->em;
  if (step->global.vector) { /* Nothing uses the old values. */
    emit_store(gpu, step);
    return;
  }
  Registers olds = output_of(gpu, step, 0, NULL);
  Registers first = value_of(gpu, step, 0), last = input_of(gpu, step, step->inputs.count - 1);
  Addressing at = find_addressing(gpu, step, &olds.layout);
  Val owner = is_owner(gpu, &olds.layout);
  FOR_EACH_INDEX (index, olds.layout.registers) {
    Val inside, address = address_of(&at, index, &inside);
    Val old = new_variable_with(em, const_element(em, olds.element, 0));
    Val values[] = {*register_at(&first, index), *register_at(&last, index)};
    if (step->global.skips_zeros)
      inside = both(em, inside, compare(em, LLVMIntNE, values[0], const_like(values[0], 0)));
    Branch branch = begin_if(em, both(em, owner, inside));
    set_variable(em, old, emit_atomic(em, step->op, address, values, gpu->target->atomic_scope));
    end_if(em, branch);
    *register_at(&olds, index) = get_variable(em, old);
  }
}

void emit_cp_async(RoleEmitter *gpu, const GpuStep *step, Val base) {
  const SharedAccess *write = step->shared.access;
  Branch owner = begin_if(gpu->em, is_owner(gpu, &write->layout));
  Addressing at = find_addressing(gpu, step, &write->layout);
  FOR_EACH_INDEX (index, write->layout.registers & ~write->vector) {
    Val inside, address = address_of(&at, index, &inside);
    gpu->target->cp_async(gpu->em, element_address(gpu, base, &write->shared, &write->layout, index), address,
                          inside, step->shared.buffer->is_reread);
  }
  end_if(gpu->em, owner);
}
