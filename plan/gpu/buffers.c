/* The buffers in shared memory: their layouts, and between which ops each is in use. */
#include "plan/gpu/planner.h"

#include "base/bits.h"

bool is_in_loop(const Block *block) {
  while (block->owner && !is_loop(block->owner))
    block = block->owner->block;
  return block->owner != NULL;
}

const Op *seen_from(const Block *block, const Op *op) {
  while (op->block != block && op->block->owner)
    op = op->block->owner;
  return op;
}

/* A swizzle keeps rows off each other's banks, so a single row needs none. */
static OperandBuffer *new_buffer(GpuPlanner *p, Op *source, int axis) {
  Type type = source->type;
  int bytes = bytes_of(type.element);
  OperandBuffer *buffer = NEW(p->function->arena, OperandBuffer);
  *buffer = (OperandBuffer){.id = p->plan->buffers.count,
                            .source = source,
                            .axis = axis,
                            .stages = 1,
                            .is_in_loop = is_in_loop(source->block)};
  if (buffer_rows(buffer) == 1) {
    buffer->layout = plain_shared(type);
  } else {
    buffer->swizzle_bytes = (int)min64(WIDEST_SWIZZLE, (int64_t)type.shape[axis] * bytes);
    buffer->layout =
        swizzled_shared(bytes, axis_bits(type, axis), axis_bits(type, 1 - axis), 0, buffer->swizzle_bytes);
  }
  buffer->stage_bytes =
      (int)round_up(buffer->layout.bytes, buffer->swizzle_bytes ? STAGE_ALIGNMENT : BOX_ALIGNMENT);
  PUSH(p->function->arena, p->plan->buffers, buffer);
  return buffer;
}

OperandBuffer *use_buffer(GpuPlanner *p, Op *source, int axis, const Op *reader) {
  if (!p->buffers[source->id])
    p->buffers[source->id] = new_buffer(p, source, axis);
  OperandBuffer *buffer = p->buffers[source->id];
  const Op *use = seen_from(source->block, reader);
  if (!buffer->first_use || comes_before(&p->analysis, use, buffer->first_use))
    buffer->first_use = use;
  if (!buffer->last_use || comes_before(&p->analysis, buffer->last_use, use))
    buffer->last_use = use;
  return buffer;
}
