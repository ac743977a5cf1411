#include "plan/gpu/layout.h"

#include "base/bits.h"

#include <string.h>

enum { BANK_BYTES = 4, ALL_BANKS_BYTES = 128, WIDEST_ACCESS = 16 };

Index take_bit(Index *left, Index preferred) {
  Index choice = lowest_bit(*left & preferred ? *left & preferred : *left);
  *left ^= choice;
  return choice;
}

Index deposit_bits(uint32_t value, Index mask) {
  Index index = 0;
  FOR_EACH_BIT (bit, mask) {
    index |= value & 1 ? bit : 0;
    value >>= 1;
  }
  return index;
}

uint32_t extract_bits(Index index, Index mask) {
  uint32_t value = 0, place = 1;
  FOR_EACH_BIT (bit, mask) {
    value |= index & bit ? place : 0;
    place <<= 1;
  }
  return value;
}

int axis_shift(Type type, int axis) {
  int shift = 0;
  for (int inner = axis + 1; inner < type.rank; inner++)
    shift += ceil_log2(type.shape[inner]);
  return shift;
}

Index axis_bits(Type type, int axis) {
  return (Index)(type.shape[axis] - 1) << axis_shift(type, axis);
}

Index thread_bits(const Layout *layout, int first, int end) {
  Index bits = 0;
  for (int i = first; i < end; i++)
    bits |= layout->threads[i];
  return bits;
}

uint32_t copying_threads(const Layout *layout, ThreadGroup group) {
  uint32_t copying = 0;
  for (int i = 0; i < group.thread_bits; i++)
    copying |= layout->threads[i] ? 0 : 1U << i;
  return copying;
}

int thread_bit_of(const Layout *layout, Index bit) {
  for (int i = 0; i < MAX_THREAD_BITS; i++)
    if (layout->threads[i] == bit)
      return i;
  return -1;
}

bool same_layout(const Layout *a, const Layout *b) {
  return memcmp(a, b, sizeof *a) == 0;
}

void fill_registers(Layout *layout, Type type) {
  layout->registers = (Index)(element_count(type) - 1) & ~thread_bits(layout, 0, MAX_THREAD_BITS);
}

/* Warps take other axes first, so that a reduction along `axis` stays inside a warp. */
Layout blocked_layout(Type type, ThreadGroup group, int axis, int vector) {
  Layout layout = {0};
  if (type.rank == 0)
    return layout;
  Index along = axis_bits(type, axis), left = (Index)element_count(type) - 1;
  vector = (int)min64(vector, max64(1, element_count(type) >> group.thread_bits));
  left &= ~deposit_bits((uint32_t)vector - 1, along);
  for (int i = 0; i < group.thread_bits; i++)
    layout.threads[i] = take_bit(&left, i < group.lane_bits ? along : ~along);
  fill_registers(&layout, type);
  return layout;
}

Layout striped_layout(Type type, ThreadGroup group) {
  Layout layout = {0};
  for (int i = 0; i < group.thread_bits; i++)
    layout.threads[i] = i < group.lane_bits ? 1U << i : (Index)type.shape[0] >> (group.thread_bits - i);
  fill_registers(&layout, type);
  return layout;
}

Index index_in_operand(const Op *view, Index index) {
  Type from = arg(view, 0)->type;
  if (view->code == OP_RESHAPE)
    return index;
  Index moved = 0;
  for (int axis = 0; axis < from.rank; axis++)
    moved |= deposit_bits(extract_bits(index, axis_bits(view->type, axis)),
                          axis_bits(from, view->code == OP_PERMUTE ? view->axes[axis] : axis));
  return moved;
}

Layout layout_of_operand(const Op *view, const Layout *result) {
  Layout layout = {index_in_operand(view, result->registers), {0}};
  for (int i = 0; i < MAX_THREAD_BITS; i++)
    layout.threads[i] = index_in_operand(view, result->threads[i]);
  return layout;
}

Layout layout_of_view(const Op *view, const Layout *operand) {
  Layout layout = {0};
  FOR_EACH_BIT (bit, (Index)element_count(view->type) - 1) {
    int thread = thread_bit_of(operand, index_in_operand(view, bit));
    *(thread < 0 ? &layout.registers : &layout.threads[thread]) |= bit;
  }
  return layout;
}

Layout keep_bits(const Layout *layout, Index kept) {
  Layout packed = {extract_bits(layout->registers, kept), {0}};
  for (int i = 0; i < MAX_THREAD_BITS; i++)
    packed.threads[i] = extract_bits(layout->threads[i], kept);
  return packed;
}

uint32_t shared_offset(const SharedLayout *shared, Index index) {
  uint32_t offset = 0;
  FOR_EACH_BIT (bit, index)
    offset ^= shared->offsets[__builtin_ctz(bit)];
  return offset;
}

/* Gives each bit of the set the next higher bit of the offset, until the tile is `limit` bytes long. Returns
 * the bits that it placed. */
static Index append_bits(SharedLayout *shared, Index bits, int limit) {
  Index placed = 0;
  FOR_EACH_BIT (bit, bits) {
    if (shared->bytes >= limit || shared->offsets[__builtin_ctz(bit)])
      continue;
    shared->offsets[__builtin_ctz(bit)] = (uint32_t)shared->bytes;
    shared->bytes *= 2;
    placed |= bit;
  }
  return placed;
}

static SharedLayout empty_shared(int element_bytes) {
  return (SharedLayout){.element_bytes = element_bytes, .bytes = element_bytes};
}

SharedLayout plain_shared(Type type) {
  SharedLayout shared = empty_shared(bytes_of(type.element));
  append_bits(&shared, (Index)element_count(type) - 1, INT32_MAX);
  return shared;
}

SharedLayout swizzled_shared(int element_bytes, Index along, Index across, Index beyond, int swizzle_bytes) {
  SharedLayout shared = empty_shared(element_bytes);
  append_bits(&shared, along, swizzle_bytes);
  append_bits(&shared, across, INT32_MAX);
  append_bits(&shared, along | beyond, INT32_MAX);
  uint32_t pieces = (uint32_t)max64(swizzle_bytes - WIDEST_ACCESS, 0);
  for (int i = 0; i < MAX_INDEX_BITS; i++)
    shared.offsets[i] ^= shared.offsets[i] >> 3 & pieces;
  return shared;
}

/* The lowest offsets go to registers that both sides have, which makes vectors. The banks go to the lanes
 * that write together. A lane that reads, and has no bank of its own, is folded onto a bank that no reader
 * has. */
SharedLayout exchange_shared(const Layout *from, const Layout *to, ThreadGroup group, int element_bytes) {
  SharedLayout shared = empty_shared(element_bytes);
  Index all = from->registers | thread_bits(from, 0, group.thread_bits);
  append_bits(&shared, from->registers & to->registers, WIDEST_ACCESS);
  int together = (int)min64(group.lane_bits, ceil_log2(ALL_BANKS_BYTES / shared.bytes));
  Index writers = thread_bits(from, 0, together), readers = thread_bits(to, 0, together);
  append_bits(&shared, from->registers, BANK_BYTES);
  append_bits(&shared, writers, BANK_BYTES);
  Index banks = append_bits(&shared, writers, ALL_BANKS_BYTES);
  banks |= append_bits(&shared, readers, ALL_BANKS_BYTES);
  banks |= append_bits(&shared, all, ALL_BANKS_BYTES);
  Index spare = banks & ~readers, folded = append_bits(&shared, all, INT32_MAX) & readers;
  FOR_EACH_BIT (bit, folded)
    shared.offsets[__builtin_ctz(bit)] ^= shared_offset(&shared, take_bit(&spare, 0));
  return shared;
}

Index bit_at_offset(const SharedLayout *shared, uint32_t offset) {
  Index found = 0;
  for (int i = 0; i < MAX_INDEX_BITS; i++) {
    if (shared->offsets[i] == offset)
      found = 1U << i;
    else if (shared->offsets[i] & offset)
      return 0;
  }
  return found;
}
