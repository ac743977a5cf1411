/* How wide the accesses to global and shared memory can be, and where ldmatrix serves. */
#include "plan/gpu/planner.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

enum {
  MAX_BINS = 4096,
  LEAST_ELEMENTS_PER_BIN = 4, /* With fewer, adding the bins to memory costs about as much as it saves. */
};

Contiguity contiguity_of(const Function *function, const Op *access) {
  const TensorFacts *facts = access_facts(function, access);
  int unit = facts->unit_axis, axis = unit < 0 ? -1 : access->access.window_axis[unit];
  if (unit >= 0 && access_index(access, unit)->type.rank > 0)
    return (Contiguity){access->access.gather_rank - 1, 1,
                        "a tile of indices subscripts its contiguous axis"};
  if (axis < 0)
    return (Contiguity){access->type.rank - 1, 1,
                        unit < 0 ? "no axis of the tensor has stride 1"
                                 : "no window runs along the tensor's contiguous axis"};

  /* With an aligned start and limit, a vector is either wholly in bounds or wholly out. */
  int widest = (int)min64(VECTOR_BYTES / bytes_of(access->type.element), access->type.shape[axis]);
  int start_zeros = range_of(function, access_index(access, unit)).zeros;
  int limit_zeros = range_of(function, access_limit(access, unit)).zeros;
  int vector = facts->aligned ? (int)min64(widest, INT64_C(1) << min64(start_zeros, limit_zeros)) : 1;
  const char *obstacle = !facts->aligned              ? "the tensor's rows are not multiples of 16 bytes"
                         : start_zeros <= limit_zeros ? "the window's start is not known to be aligned"
                                                      : "the window's end is not known to be aligned";
  return (Contiguity){axis, vector, vector < widest ? obstacle : NULL};
}

Contiguity contiguity_for_threads(const GpuPlanner *p, const Op *access) {
  Contiguity rows = contiguity_of(p->function, access);
  kiln_type element = access->type.element;
  bool adds_vectors = p->machine->has.vector_atomics && access->code == OP_ATOMIC_ADD &&
                      (element == KILN_F32 || is_narrow_float(element)) &&
                      facts_of(&p->analysis, access)->uses.count == 0;
  return is_atomic(access->code) && !adds_vectors ? (Contiguity){rows.axis, 1, NULL} : rows;
}

int binned_axis(const GpuPlanner *p, const Op *op) {
  bool only_counts = op->code == OP_ATOMIC_ADD && is_integer(op->type.element) &&
                     bits_of(op->type.element) == 32 && facts_of(&p->analysis, op)->uses.count == 0;
  /* Buffers may have taken all the shared memory. */
  if (!only_counts || op->type.rank != op->access.gather_rank || p->plan->buffers.count)
    return -1;
  int binned = -1;
  for (int axis = 0; axis < op->access.rank; axis++) {
    if (access_index(op, axis)->type.rank && binned >= 0)
      return -1;
    binned = access_index(op, axis)->type.rank ? axis : binned;
  }
  int64_t most = min64(MAX_BINS, element_count(op->type) / LEAST_ELEMENTS_PER_BIN);
  return binned >= 0 && bin_count(p->function, op, binned) <= most ? binned : -1;
}

int bin_count(const Function *function, const Op *op, int axis) {
  int64_t greatest = min64(range_of(function, access_index(op, axis)).high, MAX_BINS);
  return 1 << ceil_log2(max64(min64(greatest + 1, range_of(function, access_limit(op, axis)).high), 1));
}

Index gather_bits(const Op *access) {
  Index bits = 0;
  for (int axis = 0; axis < access->access.gather_rank; axis++)
    bits |= axis_bits(access->type, axis);
  return bits;
}

Index global_vector(const GpuPlanner *p, const Op *access, const Layout *layout) {
  Contiguity contiguity = contiguity_for_threads(p, access);
  if (contiguity.vector == 1)
    return 0;
  Index widest = deposit_bits((uint32_t)contiguity.vector - 1, axis_bits(access->type, contiguity.axis));
  return widest & (lowest_bit(widest & ~layout->registers) - 1);
}

/* The registers that lie side by side in shared memory, in their order, up to `bytes`. */
static Index shared_vector(const SharedLayout *shared, const Layout *layout, int bytes) {
  Index vector = 0;
  for (int offset = shared->element_bytes; offset < bytes; offset *= 2) {
    Index bit = bit_at_offset(shared, (uint32_t)offset) & layout->registers;
    if (bit <= vector)
      break;
    vector |= bit;
  }
  return vector;
}

SharedAccess plan_shared_write(const SharedLayout *shared, const Layout *layout) {
  return (SharedAccess){*shared, *layout, *layout, .vector = shared_vector(shared, layout, VECTOR_BYTES)};
}

/* An ldmatrix reads up to four matrices of eight rows of 16 bytes, and gives each lane one word of each.
 * Lanes 0 to 7 point to the rows of the first, 8 to 15 to those of the second, and so on. */
static SharedAccess with_ldmatrix(SharedAccess access, bool is_transposed, Index word, const Index rows[3]) {
  access.uses_ldmatrix = true;
  access.is_transposed = is_transposed;
  access.vector = word;
  access.matrices = deposit_bits(3, access.layout.registers & ~word);
  for (int i = 0; i < 5; i++)
    access.addresses.threads[i] = i < 3 ? rows[i] : deposit_bits(1U << (i - 3), access.matrices);
  return access;
}

SharedAccess plan_shared_read(const GpuMachine *machine, const SharedLayout *shared, const Layout *layout,
                              Index flip) {
  SharedAccess plain = plan_shared_write(shared, layout);
  if (!machine->has.ldmatrix || shared->element_bytes > 4 || shared_offset(shared, flip) % VECTOR_BYTES)
    return plain;

  /* As they lie, four neighbouring lanes take the four words of a row. */
  const Index *lanes = layout->threads;
  Index word = shared_vector(shared, layout, 4);
  bool is_whole_word = shared->element_bytes << __builtin_popcount(word) == 4;
  if (is_whole_word && lanes[0] && lanes[0] == bit_at_offset(shared, 4) && lanes[1] &&
      lanes[1] == bit_at_offset(shared, 8))
    return with_ldmatrix(plain, false, word, &lanes[2]);

  /* Transposed, a word holds 16-bit elements of two rows. Any register could pair them, and the one just
   * below the lanes is the pair that a matrix instruction wants. */
  word = layout->registers & lanes[0] >> 1;
  bool fits = shared->element_bytes == 2 && word;
  for (int i = 0; i < 3; i++)
    fits &= lanes[2 + i] && lanes[2 + i] == bit_at_offset(shared, 2U << i);
  return fits ? with_ldmatrix(plain, true, word, (Index[]){word, lanes[0], lanes[1]}) : plain;
}
