/* Sort, argsort and top-k, on the lines of a tensor as the rows of a matrix. Short rows are sorted in one
 * launch, and long ones by radix. Top-k first drops the parts of a row that cannot hold its results. */
#include "tensor/ops/sort.h"

#include "base/bits.h"
#include "tensor/ops/along.h"

#include <inttypes.h>

extern const char sort_text[], radix_text[];
static OpKernel sort_by_network = {.text = sort_text, .name = "sort_by_network", .is_untimed = true};
static OpKernel sort_by_counting = {.text = sort_text, .name = "sort_by_counting", .is_untimed = true};
static OpKernel group_minima = {.text = sort_text, .name = "group_minima", .is_untimed = true};
static OpKernel gather_groups = {.text = sort_text, .name = "gather_groups", .is_untimed = true};
static OpKernel count_digits = {.text = radix_text, .name = "count_digits", .is_untimed = true};
static OpKernel move_sorted = {.text = radix_text, .name = "move_sorted", .is_untimed = true};
static OpKernel rank_digits = {.text = radix_text, .name = "rank_digits", .is_untimed = true};
static OpKernel move_ranked = {.text = radix_text, .name = "move_ranked", .is_untimed = true};

enum {
  SHORTEST_ROW = 16, /* Shorter rows are padded to this. */
  DIGIT_BITS = 8,
  LONGEST_UNPRUNED = 256, /* Top-k drops groups only from longer rows. */
  GROUP = 32,
  LEAST_SAVING = 4, /* It drops them if that makes the rows this many times shorter. */
};

/* Past its longest whole row, comparing all pairs costs a CPU more than a radix sort does. */
enum { LONGEST_COUNTED_ROW = 128, LEAST_COUNTED_TILE = 64, RANKED_TILE = 1 << 14 };

enum {
  LONGEST_NETWORK_ROW = 4096, /* A longer one of 64-bit elements would not fit every GPU's shared memory. */
  NETWORK_WARP_ELEMENTS = 1024,
  SORTED_TILE = 4096,
  MOVE_WARPS = 8,
  MOVE_BLOCKS = 2,
};

/* What sort_keys.kiln needs to know of the elements. */
typedef struct KeyFormat {
  OpDefine kind, bits;
  kiln_tensor *flip;
} KeyFormat;

static KeyFormat key_format(const kiln_tensor *x, const SortRequest *request) {
  return (KeyFormat){{"KIND", is_float(x->type) ? 2 : is_signed(x->type)},
                     {"BITS", max64(bits_of(seen_by_kernels(x->type)), 8)},
                     kiln_scalar_int(request->descending ? -1 : 0)};
}

static Sorted new_results(OpCall *op, const kiln_tensor *rows, const SortRequest *request) {
  int64_t row_count = rows->layout.shape[0];
  return (Sorted){op_empty(op, KILN_SHAPE(row_count, request->wants_values ? request->count : 0), rows->type),
                  op_empty(op, KILN_SHAPE(row_count, request->order_type ? request->count : 0),
                           request->order_type ? request->order_type : KILN_I32)};
}

/* The network does least work with many elements in each thread, but a few rows end sooner with more
 * threads. */
static Sorted sort_in_tiles(OpCall *op, kiln_tensor *rows, const SortRequest *request) {
  bool counts = op->device->has_fast_scalars;
  int64_t length = INT64_C(1) << ceil_log2(max64(rows->layout.shape[1], SHORTEST_ROW));
  int64_t tile = max64(length, counts ? LEAST_COUNTED_TILE : NETWORK_WARP_ELEMENTS);
  bool are_few = !counts && rows->layout.shape[0] * length < op->device->cores * tile;
  KeyFormat key = key_format(rows, request);
  Sorted sorted = new_results(op, rows, request);
  op_launch(op, &(OpLaunch){counts ? &sort_by_counting : &sort_by_network, rows->type,
                            TENSORS(rows, sorted.values, sorted.order, key.flip),
                            .defines = DEFINES(
                                key.kind, key.bits, {"L", length}, {"ROWS", tile / length},
                                {"gpu.warps", ceil_div(tile, NETWORK_WARP_ELEMENTS) * (are_few ? 4 : 1)})});
  return sorted;
}

/* A GPU stores a tile as one run for each digit, and the ends of each run fill only part of a sector, which
 * is slow. So tiles are doubled if the registers hold that much, and there are enough of them. */
static int64_t radix_tile(const DeviceTraits *device, const kiln_tensor *x) {
  if (device->has_fast_scalars)
    return RANKED_TILE;
  bool is_doubled = bytes_of(x->type) == 4 && x->layout.shape[1] >= (int64_t)device->cores * 2 * SORTED_TILE;
  return is_doubled ? 2 * SORTED_TILE : SORTED_TILE;
}

/* Sorts by the byte from bit `shift` on, as radix.kiln describes. A CPU keeps the ranks that it finds as it
 * counts. */
static Sorted radix_pass(OpCall *op, Sorted from, int shift, const SortRequest *request) {
  bool keeps_ranks = op->device->has_fast_scalars;
  kiln_tensor *x = from.values, *first_bit = kiln_scalar_int(shift);
  OpDefine tile = {"TILE", radix_tile(op->device, x)};
  int64_t tiles = ceil_div(x->layout.shape[1], tile.value);
  KeyFormat key = key_format(x, request);

  kiln_tensor *counts = op_empty(op, KILN_SHAPE(x->layout.shape[0], tiles, 1 << DIGIT_BITS), KILN_I32);
  kiln_tensor *ranked = keeps_ranks ? op_empty(op, x->layout.shape, 2, KILN_I32) : NULL;
  op_launch(op, &(OpLaunch){keeps_ranks ? &rank_digits : &count_digits, x->type,
                            keeps_ranks ? TENSORS(x, counts, first_bit, key.flip, ranked)
                                        : TENSORS(x, counts, first_bit, key.flip),
                            .defines = DEFINES(key.kind, key.bits, tile)});
  kiln_type sum_type = position_type((tiles + 1) * tile.value);
  kiln_tensor *sums = tiles > 1 ? op_cast(op, kiln_cumulative_sum(counts, 1), sum_type) : counts;
  Sorted to = new_results(op, x, request);
  op_launch(op,
            &(OpLaunch){keeps_ranks ? &move_ranked : &move_sorted, x->type,
                        keeps_ranks ? TENSORS(x, from.order, sums, to.values, to.order, ranked)
                                    : TENSORS(x, from.order, sums, to.values, to.order, first_bit, key.flip),
                        .defines = DEFINES(key.kind, key.bits, tile, {"MOVES_VALUES", request->wants_values},
                                           {"MOVES_ORIGINS", request->order_type != KILN_NO_TYPE},
                                           {"IS_FIRST", shift == 0}, {"gpu.warps", MOVE_WARPS},
                                           {"gpu.blocks", MOVE_BLOCKS})});
  return to;
}

static Sorted sort_by_radix(OpCall *op, kiln_tensor *rows, const SortRequest *request) {
  int64_t size = rows->layout.shape[1];
  SortRequest between = {size, true, request->order_type ? position_type(size) : KILN_NO_TYPE,
                         request->descending};
  Sorted sorted = {rows, op_empty(op, KILN_SHAPE(rows->layout.shape[0], 0), KILN_I32)};
  for (int shift = 0, bits = bits_of(seen_by_kernels(rows->type)); shift < bits && op_ok(op);
       shift += DIGIT_BITS)
    sorted = radix_pass(op, sorted, shift, shift + DIGIT_BITS < bits ? &between : request);
  return sorted;
}

static Sorted sort_all(OpCall *op, kiln_tensor *rows, const SortRequest *request) {
  bool is_short =
      rows->layout.shape[1] <= (op->device->has_fast_scalars ? LONGEST_COUNTED_ROW : LONGEST_NETWORK_ROW);
  return is_short ? sort_in_tiles(op, rows, request) : sort_by_radix(op, rows, request);
}

/* A row's k least keys lie in the k groups of neighbours that have the least minima, or after the last whole
 * group. So when k is small, one quick pass rules out most of the row. */
static Sorted sort_rows(OpCall *op, kiln_tensor *rows, const SortRequest *request) {
  static const kiln_type signed_types[] = {[1] = KILN_I8, [2] = KILN_I16, [4] = KILN_I32, [8] = KILN_I64};
  int64_t row_count = rows->layout.shape[0], size = rows->layout.shape[1], k = request->count;
  if (!op_ok(op) || size <= LONGEST_UNPRUNED || size / GROUP / LEAST_SAVING < k)
    return sort_all(op, rows, request);
  KeyFormat key = key_format(rows, request);
  kiln_type key_type = signed_types[bytes_of(seen_by_kernels(rows->type))];
  kiln_tensor *minima = op_empty(op, KILN_SHAPE(row_count, size / GROUP), key_type);
  op_launch(op, &(OpLaunch){&group_minima, rows->type, TENSORS(rows, minima, key.flip), .inlined = 1 << 0,
                            .defines = DEFINES(key.kind, key.bits, {"GROUP", GROUP})});
  SortRequest least = {k, .order_type = position_type(size / GROUP)}, rising = {k, .wants_values = true};
  kiln_tensor *groups = sort_all(op, sort_rows(op, minima, &least).order, &rising).values;

  SortRequest all = {k * GROUP + size % GROUP, true, .order_type = request->order_type};
  Sorted candidates = new_results(op, rows, &all);
  op_launch(op, &(OpLaunch){&gather_groups, rows->type,
                            TENSORS(rows, groups, candidates.values, candidates.order), .inlined = 1 << 0,
                            .defines = DEFINES({"GROUP", GROUP})});
  Sorted sorted = sort_all(op, candidates.values, request);
  return (Sorted){sorted.values, kiln_take_along_axis(candidates.order, sorted.order, 1)};
}

static kiln_tensor *as_lines(kiln_tensor *rows, Strided transposed, int axis) {
  transposed.shape[transposed.rank - 1] = rows->layout.shape[1];
  return kiln_transpose(kiln_reshape(rows, transposed.shape, transposed.rank), axis, -1);
}

Sorted sort_along(OpCall *op, kiln_tensor *x, int axis, SortRequest request) {
  if (!op_ok(op))
    return (Sorted){x, x};
  Along along = along_axis(&x->layout, axis);
  kiln_tensor *lines = kiln_transpose(x, axis, -1);
  kiln_tensor *rows = kiln_reshape(lines, KILN_SHAPE(along.outer * along.inner, along.size));
  if (rows->layout.strides[1] != 1)
    rows = kiln_contiguous(rows);
  Sorted sorted =
      size_of(x) && request.count ? sort_rows(op, rows, &request) : new_results(op, rows, &request);
  if (!op_ok(op))
    return sorted;
  return (Sorted){as_lines(sorted.values, lines->layout, axis), as_lines(sorted.order, lines->layout, axis)};
}

kiln_tensor *kiln_sort(kiln_tensor *x, int axis, bool descending) {
  OpCall op;
  if (!op_begin(&op, "sort", TENSORS(x), NO_TENSORS) || !op_axis(&op, &axis, x->layout.rank))
    return op_end(&op, NULL);
  SortRequest request = {x->layout.shape[axis], true, KILN_NO_TYPE, descending};
  return op_end(&op, sort_along(&op, x, axis, request).values);
}

kiln_tensor *kiln_argsort(kiln_tensor *x, int axis, bool descending) {
  OpCall op;
  if (!op_begin(&op, "argsort", TENSORS(x), NO_TENSORS) || !op_axis(&op, &axis, x->layout.rank) ||
      !check_positions_fit(&op, x->layout.shape[axis]))
    return op_end(&op, NULL);
  SortRequest request = {x->layout.shape[axis], false, op.int_type, descending};
  return op_end(&op, sort_along(&op, x, axis, request).order);
}

static bool check_count(OpCall *op, int64_t k, int64_t size) {
  if (k < 0 || k > size)
    op_fail(op, "k must be from 0 to the axis's %" PRId64 ", not %" PRId64, size, k);
  return op_ok(op);
}

kiln_status kiln_topk(kiln_tensor *x, int64_t k, int axis, bool largest, kiln_tensor **values,
                      kiln_tensor **indices) {
  OpCall op;
  Sorted sorted = {0};
  if (op_begin(&op, "topk", TENSORS(x), NO_TENSORS) && op_axis(&op, &axis, x->layout.rank) &&
      check_count(&op, k, x->layout.shape[axis]) &&
      (!indices || check_positions_fit(&op, x->layout.shape[axis])))
    sorted = sort_along(&op, x, axis,
                        (SortRequest){k, values != NULL, indices ? op.int_type : KILN_NO_TYPE, largest});
  return op_end_wanted(&op, (kiln_tensor *[]){sorted.values, sorted.order},
                       (kiln_tensor * *[]){values, indices}, 2);
}
