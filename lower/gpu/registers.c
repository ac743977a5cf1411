/* Tiles in registers: finding elements, and packing them into words. */
#include "lower/gpu/emission.h"

Registers new_registers(RoleEmitter *gpu, const Layout *layout, kiln_type element) {
  return (Registers){*layout, element, NEW_ARRAY(gpu->em->arena, Val, register_count(layout))};
}

Registers input_of(RoleEmitter *gpu, const GpuStep *step, int i) {
  const GpuTile *tile = step->inputs.items[i];
  if (!tile->scalar)
    return (Registers){tile->layout, tile->type.element, gpu->tiles[tile->id]};
  Registers splat = new_registers(gpu, &tile->layout, tile->type.element);
  for (int r = 0; r < register_count(&tile->layout); r++)
    splat.values[r] = gpu->em->scalars[tile->scalar->id];
  return splat;
}

Registers output_of(RoleEmitter *gpu, const GpuStep *step, int i, const Registers *initial) {
  const GpuTile *tile = step->outputs.items[i];
  Val **values = &gpu->tiles[tile->id];
  if (initial)
    *values = arena_copy(gpu->em->arena, initial->values, (size_t)register_count(&tile->layout), sizeof(Val));
  else if (!*values)
    *values = NEW_ARRAY(gpu->em->arena, Val, register_count(&tile->layout));
  return (Registers){tile->layout, tile->type.element, *values};
}

Registers round_of(RoleEmitter *gpu, const Registers *tile, const Layout *layout, Index round) {
  Registers part = new_registers(gpu, layout, tile->element);
  FOR_EACH_INDEX (index, layout->registers)
    *register_at(&part, index) = *register_at(tile, round | index);
  return part;
}

/* Bits that move by the same distance move together, so a typical layout takes two or three shifts. */
Val apply_linear(Emitter *em, Val bits, const uint32_t *images, int count) {
  Val result = NULL;
  uint32_t reached = 0;
  for (int distance = 1 - count; distance < 32; distance++) {
    uint32_t moving = 0;
    for (int i = 0; i < count; i++)
      if (i + distance >= 0 && i + distance < 32 && images[i] >> (i + distance) & 1)
        moving |= 1U << i;
    if (!moving)
      continue;
    Val part = binary_by(em, distance < 0 ? LLVMLShr : LLVMShl, binary_by(em, LLVMAnd, bits, moving),
                         distance < 0 ? -distance : distance);
    uint32_t lands = distance < 0 ? moving >> -distance : moving << distance;
    result = result ? binary(em, reached & lands ? LLVMXor : LLVMOr, result, part) : part;
    reached |= lands;
  }
  return result ? result : const_i32(em, 0);
}

Val thread_coordinate(RoleEmitter *gpu, const Layout *layout, Type type, int axis) {
  uint32_t images[MAX_THREAD_BITS];
  for (int i = 0; i < MAX_THREAD_BITS; i++)
    images[i] = extract_bits(layout->threads[i], axis_bits(type, axis));
  return apply_linear(gpu->em, gpu->thread, images, gpu->role->group.thread_bits);
}

Val is_owner(RoleEmitter *gpu, const Layout *layout) {
  uint32_t copying = copying_threads(layout, gpu->role->group);
  return copying ? compare(gpu->em, LLVMIntEQ, binary_by(gpu->em, LLVMAnd, gpu->thread, copying),
                           const_i32(gpu->em, 0))
                 : NULL;
}

Val is_first_thread(RoleEmitter *gpu) {
  return is_owner(gpu, &(Layout){0});
}

Val is_elected(RoleEmitter *gpu) {
  Emitter *em = gpu->em;
  return both(em, compare(em, LLVMIntEQ, gpu->warp_thread, const_i32(em, 0)), gpu->target->elect(em));
}

Val cluster_rank(RoleEmitter *gpu) {
  return binary_by(gpu->em, LLVMAnd, gpu->entry->block[0], 1);
}

Val lane_number(RoleEmitter *gpu) {
  return binary_by(gpu->em, LLVMAnd, gpu->thread, (1 << gpu->role->group.lane_bits) - 1);
}

Val thread_has_bit(RoleEmitter *gpu, int bit) {
  return compare(gpu->em, LLVMIntNE, binary_by(gpu->em, LLVMAnd, gpu->thread, 1 << bit),
                 const_i32(gpu->em, 0));
}

LLVMTypeRef packed_type(const Emitter *em, int bytes) {
  return bytes < 4 ? int_type(em, 8 * bytes) : lanes_type(int_type(em, 32), bytes / 4);
}

/* 16-bit floats are packed under their own type, so that the back end can round two at once. */
static Val pack_word(Emitter *em, const Val *elements, int count, kiln_type element) {
  LLVMTypeRef type = element == KILN_F16                         ? LLVMHalfTypeInContext(em->context)
                     : element == KILN_BF16 && em->converts_bf16 ? LLVMBFloatTypeInContext(em->context)
                                                                 : memory_type(em, element);
  Val vector = LLVMGetPoison(lanes_type(type, count));
  for (int i = 0; i < count; i++)
    vector = insert(em, vector, reinterpret(em, to_memory(em, elements[i], element), type), i);
  return reinterpret(em, vector, packed_type(em, count * bytes_of(element)));
}

Val pack(Emitter *em, const Val *elements, int count, kiln_type element) {
  int bytes = bytes_of(element);
  if (count * bytes <= 4 || bytes > 4)
    return pack_word(em, elements, count, element);
  Val words = LLVMGetPoison(packed_type(em, count * bytes));
  for (int i = 0, per_word = 4 / bytes; i < count; i += per_word)
    words = insert(em, words, pack_word(em, elements + i, per_word, element), i / per_word);
  return words;
}

Val pack_registers(Emitter *em, const Registers *tile, Index first, Index vector) {
  Val elements[VECTOR_BYTES] = {0};
  int count = 0;
  FOR_EACH_INDEX (index, vector)
    elements[count++] = *register_at(tile, first | index);
  return pack(em, elements, count, tile->element);
}

void unpack_registers(Emitter *em, Val packed, const Registers *tile, Index first, Index vector) {
  kiln_type element = tile->element;
  int bytes = bytes_of(element), offset = 0;
  FOR_EACH_INDEX (index, vector) {
    Val value =
        bytes > 4
            ? extract(em, reinterpret(em, packed, lanes_type(int_type(em, 64), lanes_of(packed) / 2)),
                      offset / 8)
            : resize(em, binary_by(em, LLVMLShr, extract(em, packed, offset / 4), offset % 4 * 8), 8 * bytes);
    *register_at(tile, first | index) =
        from_memory(em, reinterpret(em, value, memory_type(em, element)), element);
    offset += bytes;
  }
}
