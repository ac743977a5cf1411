#include "tensor/ops/nonzero.h"

#include "base/bits.h"
#include "tensor/ops/along.h"

extern const char nonzero_text[];
static OpKernel pack_mask = {.text = nonzero_text, .name = "pack_mask", .is_untimed = true};
static OpKernel list_bits = {.text = nonzero_text, .name = "list_bits", .is_untimed = true};
static OpKernel list_bits_serially = {.text = nonzero_text, .name = "list_bits_serially", .is_untimed = true};
static OpKernel coordinate = {.text = nonzero_text, .name = "coordinate"};

enum { WORD_BITS = 32, BLOCK_WORDS = 128 };

kiln_tensor *nonzero_positions(OpCall *op, kiln_tensor *x) {
  int64_t blocks = max64(ceil_div(size_of(x), (int64_t)BLOCK_WORDS * WORD_BITS), 1), count = 0;
  kiln_tensor *mask = kiln_reshape(op_cast(op, x, KILN_BOOL), KILN_SHAPE(size_of(x)));
  kiln_tensor *words = op_empty(op, KILN_SHAPE(blocks * BLOCK_WORDS), KILN_U32);
  kiln_tensor *counts = op_empty(op, &blocks, 1, KILN_I32);
  OpDefines defines = DEFINES({"WORDS", BLOCK_WORDS});
  op_launch(op, &(OpLaunch){&pack_mask, KILN_I64, TENSORS(mask, words, counts), .inlined = 1 << 0,
                            .defines = defines});
  kiln_tensor *ends = kiln_cumulative_sum(counts, 0);
  op_check(op, kiln_to_host(kiln_slice(ends, 0, blocks - 1, blocks, 1), &count, sizeof count));
  kiln_tensor *positions = op_empty(op, &count, 1, KILN_I64);
  op_launch(op, &(OpLaunch){op->device->has_fast_scalars ? &list_bits_serially : &list_bits, KILN_I64,
                            TENSORS(words, ends, positions), .defines = defines});
  return positions;
}

/* Each axis's coordinates lie together. They are divided out in the narrower type if they can be, which is
 * faster. */
kiln_tensor *nonzero_coordinates(OpCall *op, kiln_tensor *x, kiln_type type) {
  Strided dense = layout_dense(x->layout.shape, x->layout.rank);
  kiln_tensor *positions = nonzero_positions(op, x);
  if (dense.rank == 1)
    return kiln_expand_dims(kiln_astype(positions, type), 1);
  kiln_type narrow = position_type(size_of(x));
  kiln_tensor *by_axis = op_empty(op, KILN_SHAPE(dense.rank, size_of(positions)), type);
  for (int axis = 0; axis < dense.rank && size_of(positions) > 0; axis++) {
    kiln_tensor *stride = op_cast(op, kiln_scalar_int(dense.strides[axis]), narrow);
    kiln_tensor *size = op_cast(op, kiln_scalar_int(dense.shape[axis]), narrow);
    op_store(op, kiln_slice(by_axis, 0, axis, axis + 1, 1),
             op_pointwise(op, &coordinate, type, TENSORS(op_cast(op, positions, narrow), stride, size)));
  }
  return kiln_transpose(by_axis, 0, 1);
}

kiln_tensor *kiln_nonzero(kiln_tensor *x) {
  OpCall op;
  if (!op_begin(&op, "nonzero", TENSORS(x), NO_TENSORS))
    return op_end(&op, NULL);
  for (int axis = 0; axis < x->layout.rank; axis++)
    if (!check_positions_fit(&op, x->layout.shape[axis]))
      return op_end(&op, NULL);
  kiln_tensor *coordinates = nonzero_coordinates(&op, x, op.int_type);
  op_evaluate_now(&op, coordinates); /* The device has been idle since the count was read. */
  return op_end(&op, coordinates);
}
