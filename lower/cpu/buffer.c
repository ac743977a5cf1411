/* The scratch memory of a thread, and the tiles in it. */
#include "lower/cpu/lowering.h"

#include "base/bits.h"

enum { INTERLEAVED_VECTORS = 4 };

int vector_axis(Type type) {
  int axis = type.rank - 1;
  while (axis >= 0 && type.shape[axis] == 1)
    axis--;
  return axis;
}

/* Lanes are counted in 32-bit elements: wider types take two registers, and narrower ones part of one. */
int vector_lanes(const CpuLowering *cpu, int size) {
  return (int)min64(cpu->machine->vector_bytes / 4, INT64_C(1) << ceil_log2(size));
}

int wide_lanes(const CpuLowering *cpu, int size) {
  int lanes = vector_lanes(cpu, size);
  for (int vectors = 1; vectors < INTERLEAVED_VECTORS && size % (2 * lanes) == 0; vectors *= 2)
    lanes *= 2;
  return lanes;
}

int stream_lanes(const CpuLowering *cpu, int size, kiln_type element) {
  return (int)min64(wide_lanes(cpu, size), max64(CACHE_LINE / bytes_of(element), vector_lanes(cpu, size)));
}

int64_t reserve_scratch(CpuLowering *cpu, int64_t bytes, int first, int last) {
  Region *best = NULL;
  for (int i = 0; i < cpu->regions.count; i++) {
    Region *region = &cpu->regions.items[i];
    if (region->last_read < first && region->size >= bytes && (!best || region->size < best->size))
      best = region;
  }
  if (best) {
    best->last_read = last;
    return best->offset;
  }
  /* The extra line keeps buffers whose sizes are powers of two from sharing cache sets. */
  Region region = {cpu->scratch_bytes, round_up(bytes, CACHE_LINE), last};
  cpu->scratch_bytes += region.size + CACHE_LINE;
  PUSH(cpu->em->arena, cpu->regions, region);
  return region.offset;
}

static Buffer lay_out(const CpuLowering *cpu, Type type) {
  Buffer buffer = {.type = type, .size = 1};
  for (int axis = type.rank - 1, padded = vector_axis(type); axis >= 0; axis--) {
    buffer.strides[axis] = buffer.size;
    buffer.size *=
        axis == padded ? round_up(type.shape[axis], vector_lanes(cpu, type.shape[axis])) : type.shape[axis];
  }
  return buffer;
}

static Buffer buffer_at(CpuLowering *cpu, Type type, int64_t offset) {
  Buffer buffer = lay_out(cpu, type);
  buffer.offset = offset;
  buffer.base = advance_bytes(cpu->em, cpu->scratch, const_i64(cpu->em, offset));
  return buffer;
}

static int64_t reserve_tile(CpuLowering *cpu, Type type, int first, int last) {
  return reserve_scratch(cpu, lay_out(cpu, type).size * bytes_of(type.element), first, last);
}

Buffer temporary_buffer(CpuLowering *cpu, Type type, int first, int last) {
  return buffer_at(cpu, type, reserve_tile(cpu, type, first, last));
}

Buffer allocate_buffer(CpuLowering *cpu, const Op *op) {
  Placement *place = placement(cpu, op);
  int end = placement(cpu, op->code == OP_RESULT ? op->owner : op)->end;
  if (!place->home)
    place->offset = reserve_tile(cpu, op->type, place->position, (int)max64(place->last_read, end));
  return buffer_of(cpu, op);
}

Buffer buffer_of(CpuLowering *cpu, const Op *op) {
  while (placement(cpu, op)->home)
    op = placement(cpu, op)->home;
  return buffer_at(cpu, op->type, placement(cpu, op)->offset);
}

Val buffer_address(CpuLowering *cpu, const Buffer *buffer, const Val *at) {
  Emitter *em = cpu->em;
  Val address = buffer->base;
  for (int axis = 0; axis < buffer->type.rank; axis++)
    if (buffer->type.shape[axis] > 1)
      address = advance(em, memory_type(em, buffer->type.element), address,
                        binary_by(em, LLVMMul, at[axis], buffer->strides[axis]));
  return address;
}

Val read_buffer(CpuLowering *cpu, const Buffer *buffer, const Point *point) {
  Emitter *em = cpu->em;
  kiln_type element = buffer->type.element;
  LLVMTypeRef type = memory_type(em, element);
  Val address = buffer_address(cpu, buffer, point->at);
  if (point->axis < 0 || buffer->strides[point->axis] == 1)
    return from_memory(em, load_aligned(em, lanes_type(type, point->lanes), address, bytes_of(element)),
                       element);
  Val addresses = advance(em, type, address, const_ramp(em, 64, point->lanes, buffer->strides[point->axis]));
  return gather(cpu, addresses, active_lanes(cpu, point), const_element(em, element, 0), element);
}

void write_buffer(CpuLowering *cpu, const Buffer *buffer, const Point *point, Val value) {
  Emitter *em = cpu->em;
  kiln_type element = buffer->type.element;
  store_aligned(em, to_memory(em, splat(em, value, point->lanes), element),
                buffer_address(cpu, buffer, point->at), bytes_of(element));
}
