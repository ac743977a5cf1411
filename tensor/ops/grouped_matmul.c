#include "base/bits.h"
#include "tensor/op.h"

#include <inttypes.h>

extern const char grouped_matmul_text[];
static OpKernel list_tiles = {.text = grouped_matmul_text, .name = "list_tiles", .is_untimed = true};
static OpKernel along_rows = {.text = grouped_matmul_text, .name = "grouped_matmul_rows"};
static OpKernel along_depth = {.text = grouped_matmul_text, .name = "grouped_matmul_depth"};

/* The list of tiles is made before the tuner runs, so their height follows from the groups' mean size. */
static int64_t tile_height(const DeviceTraits *device, int64_t rows, int64_t groups) {
  int64_t mean = rows / max64(groups, 1);
  if (mean <= 8)
    return 16;
  return !device->pays_for_idle_lanes ? 256 : mean <= 48 ? 64 : 128;
}

static kiln_tensor *multiply_rows(OpCall *op, kiln_tensor *a, kiln_tensor *b, kiln_tensor *offsets) {
  if (!op_ok(op))
    return a;
  int64_t rows = a->layout.shape[0], groups = size_of(offsets),
          height = tile_height(op->device, rows, groups);

  /* Each group may end in a tile that is not full, as may the rows past the last. */
  kiln_tensor *tiles = op_empty(op, KILN_SHAPE(min64(rows, rows / height + groups + 1), 3), KILN_I64);
  op_launch(op, &(OpLaunch){&list_tiles, a->type, TENSORS(offsets, tiles, kiln_scalar_int(rows)),
                            .defines = DEFINES({"BM", height})});
  kiln_tensor *c = op_empty(op, KILN_SHAPE(rows, b->layout.shape[2]), a->type);
  op_launch(op,
            &(OpLaunch){&along_rows, a->type, TENSORS(a, b, tiles, c), .defines = DEFINES({"BM", height})});
  return c;
}

static kiln_tensor *multiply_depths(OpCall *op, kiln_tensor *a, kiln_tensor *b, kiln_tensor *offsets) {
  kiln_tensor *c =
      op_empty(op, KILN_SHAPE(size_of(offsets), a->layout.shape[0], b->layout.shape[1]), a->type);
  op_launch(op, &(OpLaunch){&along_depth, a->type, .args = TENSORS(a, b, offsets, c)});
  return c;
}

static bool check_shapes(OpCall *op, const Strided *a, const Strided *b, const Strided *offsets) {
  const Strided *stacked = a->rank == 3 ? a : b->rank == 3 ? b : NULL;
  if (a->rank < 2 || b->rank < 2 || a->rank + b->rank > 5)
    op_fail(op, "one operand must have rank 2, and the other rank 2 or 3");
  else if (offsets->rank != 1)
    op_fail(op, "the offsets must have one axis");
  else if (a->shape[a->rank - 1] != b->shape[b->rank - 2])
    op_fail(op, "the inner sizes %" PRId64 " and %" PRId64 " differ", a->shape[a->rank - 1],
            b->shape[b->rank - 2]);
  else if (stacked && stacked->shape[0] != offsets->shape[0])
    op_fail(op, "there are %" PRId64 " matrices, but %" PRId64 " offsets", stacked->shape[0],
            offsets->shape[0]);
  return op_ok(op);
}

kiln_tensor *kiln_grouped_matmul(kiln_tensor *a, kiln_tensor *b, kiln_tensor *offsets) {
  OpCall op;
  kiln_type type;
  if (!op_begin(&op, "grouped_matmul", TENSORS(a, b, offsets), NO_TENSORS) ||
      !op_kind(&op, a, KIND_FLOAT, "a") || !op_kind(&op, b, KIND_FLOAT, "b") ||
      !op_kind(&op, offsets, KIND_INTEGER, "the offsets") || !op_common_type(&op, TENSORS(a, b), &type) ||
      !check_shapes(&op, &a->layout, &b->layout, &offsets->layout))
    return op_end(&op, NULL);
  a = op_cast(&op, a, type);
  b = op_cast(&op, b, type);
  if (b->layout.rank == 3)
    return op_end(&op, multiply_rows(&op, a, b, offsets));
  if (a->layout.rank == 2)
    return op_end(&op, multiply_depths(&op, a, b, offsets));
  kiln_tensor *transposed = multiply_rows(&op, kiln_transpose(b, 0, 1), kiln_transpose(a, 1, 2), offsets);
  return op_end(&op, kiln_transpose(transposed, 0, 1));
}
