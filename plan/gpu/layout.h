/* Linear layouts: which thread holds which element of a tile, and where in shared memory it lies.
 *
 * Every size is a power of two, so an element's row-major index is a row of bits, each of which belongs to
 * one axis. A layout says where each of those bits comes from. This is the accumulator of one 16x8 matrix
 * instruction, with the index written as m3 m2 m1 m0 n2 n1 n0:
 *
 *     thread bit   0   1   2   3   4        registers: n0, m3
 *     index bit    n1  n2  m0  m1  m2
 *
 * Thread 0b00110 thus has m = 1 and n = 4, and its four registers add 0 or 1 to n and 0 or 8 to m. Registers
 * are numbered in the order of their indices. A thread bit that gives no index bit makes copies: the threads
 * on both sides of it hold the same elements. Views only rename bits. A transpose swaps the m and n fields, a
 * broadcast reads its operand with an axis's bits dropped, and a reshape changes nothing at all.
 *
 * In shared memory an element's offset is the XOR of one constant for each set bit of its index. A constant
 * with two bits set is a swizzle. Both maps are linear over XOR, so an address splits into a part for the
 * thread, computed once, and a constant for each register. See "Linear Layouts", arXiv 2505.23819. */
#ifndef KILN_PLAN_GPU_LAYOUT_H
#define KILN_PLAN_GPU_LAYOUT_H

#include "ir/ir.h"

/* An element's row-major index, or a set of its bits. */
typedef uint32_t Index;

enum { MAX_THREAD_BITS = 10, MAX_INDEX_BITS = 20 };

#define FOR_EACH_BIT(bit, set)                                                                               \
  for (Index bit##_left = (set), (bit); ((bit) = bit##_left & -bit##_left); bit##_left ^= (bit))

/* Every index whose bits all lie in the set, in rising order. */
#define FOR_EACH_INDEX(index, set)                                                                           \
  for (Index index##_set = (set), (index) = 0, index##_more = 1; index##_more;                               \
       index##_more = (index) = ((index) - index##_set) & index##_set)

typedef struct Layout {
  Index registers;
  Index threads[MAX_THREAD_BITS]; /* lanes, then warps; each one bit, or 0 */
} Layout;

/* The threads that share a tile. There are 2^thread_bits of them, in warps of 2^lane_bits. */
typedef struct ThreadGroup {
  int lane_bits, thread_bits;
} ThreadGroup;

static inline int thread_count(ThreadGroup group) {
  return 1 << group.thread_bits;
}

static inline int register_count(const Layout *layout) {
  return 1 << __builtin_popcount(layout->registers);
}

/* The bytes of the elements that the bits of `vector` tell apart. */
static inline int vector_bytes_of(Index vector, kiln_type element) {
  return bytes_of(element) << __builtin_popcount(vector);
}

static inline Index lowest_bit(Index bits) {
  return bits & -bits;
}

static inline Index highest_bit(Index bits) {
  return bits ? 1U << (31 - __builtin_clz(bits)) : 0;
}

/* Removes from `*left` and returns its lowest bit among `preferred`, or else its lowest of all. */
Index take_bit(Index *left, Index preferred);

/* Spreads the low bits of `value` over the set bits of `mask`, and gathers them back. */
Index deposit_bits(uint32_t value, Index mask);
uint32_t extract_bits(Index index, Index mask);

int axis_shift(Type type, int axis);
Index axis_bits(Type type, int axis);

/* The index bits that the thread bits from `first` up to `end` give. */
Index thread_bits(const Layout *layout, int first, int end);

/* The thread bits that make copies. */
uint32_t copying_threads(const Layout *layout, ThreadGroup group);

/* The thread bit that gives an index bit, or -1. */
int thread_bit_of(const Layout *layout, Index bit);

bool same_layout(const Layout *a, const Layout *b);

/* Puts every bit of the type that no thread gives into registers. */
void fill_registers(Layout *layout, Type type);

/* For accesses along `axis`: each thread takes up to `vector` neighbours, and lanes take the next ones. */
Layout blocked_layout(Type type, ThreadGroup group, int axis, int vector);

/* For a tile of rank 1 with an element for every thread. A warp takes its elements in order, one from each
 * lane at a time, and warps follow each other. */
Layout striped_layout(Type type, ThreadGroup group);

/* The index in the operand of a BROADCAST, PERMUTE or RESHAPE that an index of the result reads. */
Index index_in_operand(const Op *view, Index index);
Layout layout_of_operand(const Op *view, const Layout *result);

/* The other way, for PERMUTE and RESHAPE. */
Layout layout_of_view(const Op *view, const Layout *operand);

/* The layout of what is left when only the index bits in `kept` remain, packed together. */
Layout keep_bits(const Layout *layout, Index kept);

typedef struct SharedLayout {
  uint32_t offsets[MAX_INDEX_BITS]; /* in bytes, for each index bit */
  int element_bytes, bytes;
} SharedLayout;

uint32_t shared_offset(const SharedLayout *shared, Index index);

/* Row-major. */
SharedLayout plain_shared(Type type);

/* What TMA and wgmma expect. The index bits `along` are cut into strips of `swizzle_bytes`,
 * with a row for each value of the bits `across`. Strips follow one another, as does all that `beyond` tells
 * apart. The 16-byte pieces of a row are permuted by the row's number. */
SharedLayout swizzled_shared(int element_bytes, Index along, Index across, Index beyond, int swizzle_bytes);

/* For moving a tile between two layouts, with wide accesses and no bank conflicts on either side. */
SharedLayout exchange_shared(const Layout *from, const Layout *to, ThreadGroup group, int element_bytes);

/* The index bit that alone decides the offset's bit `offset`, or 0. */
Index bit_at_offset(const SharedLayout *shared, uint32_t offset);

#endif
