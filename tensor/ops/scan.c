/* Cumulative sums and products. A long axis is cut into chunks, whose totals are scanned in the same way and
 * then start each chunk. So one row keeps a whole device busy, and a long float sum does not stall. Where
 * programs start in order, long rows take a single pass instead. */
#include "tensor/ops/along.h"

#include "base/bits.h"

extern const char scan_text[], look_back_text[];
static OpKernel chunk_totals = {.text = scan_text, .name = "chunk_totals", .is_untimed = true};
static OpKernel scan_chunks = {.text = scan_text, .name = "scan_chunks", .is_untimed = true};
static OpKernel scan_looking_back = {.text = look_back_text, .name = "scan_looking_back", .is_untimed = true};

enum {
  TILES_PER_CHUNK = 16,
  SHORTEST_CHUNK = 256,
  DEEP_TILE_ROWS = 64,
  DEEP_TILE_COLUMNS = 16,
  DEEP_TILES_PER_CHUNK = 2,
};

/* A single pass keeps its tiles in registers while it looks back, so they should fill those of a
 * multiprocessor. Each thread polls one total of a group. */
enum { LOOK_BACK_BYTES = 32 << 10, LOOK_BACK_WARPS = 4, LOOK_BACK_BLOCKS = 4, LOOK_BACK_GROUP = 128 };

typedef struct Chunking {
  AlongTile tile;
  int64_t length;
} Chunking;

/* The usual tile is as wide as it can be. If that leaves a device with too few programs, and each of those
 * waits for memory at every step, a narrow and deep one is faster. */
static Chunking chunking_for(const DeviceTraits *device, Along along) {
  AlongTile tile = tile_along(along);
  int64_t length = max64(TILES_PER_CHUNK * tile.size.value, SHORTEST_CHUNK);
  int64_t programs = ceil_div(along.outer, tile.outer.value) * ceil_div(along.size, length) *
                     ceil_div(along.inner, tile.inner.value);
  if (device->prefetches || along.inner == 1 || along.size <= DEEP_TILE_ROWS / 8 ||
      programs >= (int64_t)device->cores * device->programs_per_core)
    return (Chunking){tile, length};
  return (Chunking){{{"BO", 1}, {"BN", DEEP_TILE_ROWS}, {"BI", DEEP_TILE_COLUMNS}},
                    (int64_t)DEEP_TILES_PER_CHUNK * DEEP_TILE_ROWS};
}

static kiln_tensor *scan(OpCall *op, kiln_tensor *x, int axis, bool is_product);

/* x and y are viewed along the axis. */
static void scan_in_chunks(OpCall *op, kiln_tensor *x, kiln_tensor *y, Chunking chunking, bool is_product) {
  Along along = along_axis(&x->layout, 1);
  AlongTile tile = chunking.tile;
  OpDefines defines = DEFINES(tile.outer, tile.size, tile.inner, {"IS_PRODUCT", is_product});
  int64_t boundaries = max64(along.size - 1, 0) / chunking.length;
  kiln_tensor *length = kiln_scalar_int(chunking.length);
  kiln_tensor *ends =
      op_empty(op, KILN_SHAPE(along.outer, boundaries, along.inner), accumulator_type(x->type));
  if (boundaries > 0) {
    op_launch(op, &(OpLaunch){&chunk_totals, x->type, TENSORS(x, ends, length), .inlined = 1 << 0,
                              .defines = defines});
    ends = scan(op, ends, 1, is_product);
  }
  op_launch(op, &(OpLaunch){&scan_chunks, x->type, TENSORS(x, ends, y, length), .inlined = 1 << 0,
                            .defines = defines});
}

static void scan_in_one_pass(OpCall *op, kiln_tensor *x, kiln_tensor *y, int64_t tile, bool is_product) {
  int64_t tiles = ceil_div(x->layout.shape[1], tile);
  kiln_tensor *board =
      op_zeros(op, KILN_SHAPE(x->layout.shape[0], tiles + tiles / LOOK_BACK_GROUP), KILN_U64);
  op_launch(
      op, &(OpLaunch){&scan_looking_back, x->type,
                      TENSORS(kiln_squeeze(x, KILN_AXES(2)), kiln_squeeze(y, KILN_AXES(2)), board),
                      .inlined = 1 << 0,
                      .defines = DEFINES({"TILE", tile}, {"GROUP", LOOK_BACK_GROUP},
                                         {"IS_FLOAT", is_float(x->type)}, {"IS_PRODUCT", is_product},
                                         {"gpu.warps", LOOK_BACK_WARPS}, {"gpu.blocks", LOOK_BACK_BLOCKS})});
}

static kiln_tensor *scan(OpCall *op, kiln_tensor *x, int axis, bool is_product) {
  if (!op_ok(op))
    return x;
  Along along = along_axis(&x->layout, axis);
  Chunking chunking = chunking_for(op->device, along);
  kiln_type wide = accumulator_type(x->type);
  kiln_tensor *y = op_empty(op, x->layout.shape, x->layout.rank, is_float(x->type) ? x->type : wide);
  int64_t tile = LOOK_BACK_BYTES / bytes_of(wide);
  if (op->device->starts_in_order && along.inner == 1 && along.size > chunking.length &&
      along.size <= tile * LOOK_BACK_GROUP * LOOK_BACK_GROUP)
    scan_in_one_pass(op, view_along(x, along), view_along(y, along), tile, is_product);
  else
    scan_in_chunks(op, view_along(x, along), view_along(y, along), chunking, is_product);
  return y;
}

static kiln_tensor *cumulative(const char *name, kiln_tensor *x, int axis, bool is_product) {
  OpCall op;
  if (!op_begin(&op, name, TENSORS(x), NO_TENSORS) || !op_axis(&op, &axis, x->layout.rank))
    return op_end(&op, NULL);
  return op_end(&op, scan(&op, x, axis, is_product));
}

kiln_tensor *kiln_cumulative_sum(kiln_tensor *x, int axis) {
  return cumulative("cumulative_sum", x, axis, false);
}

kiln_tensor *kiln_cumulative_prod(kiln_tensor *x, int axis) {
  return cumulative("cumulative_prod", x, axis, true);
}
