/* Ops that search a sorted list: searchsorted itself, membership, distinct elements, and repeats. */
#include "tensor/ops/lookup.h"
#include "tensor/ops/nonzero.h"
#include "tensor/ops/sort.h"

#include <inttypes.h>

extern const char search_text[];
static OpKernel search_sorted = {.text = search_text, .name = "search_sorted", .is_untimed = true};
static OpKernel is_bad_count = {.text = search_text, .name = "is_bad_count"};

/* `sorted` is one list for all the values, or has one for each of their rows. They have one type. */
static kiln_tensor *search(OpCall *op, kiln_tensor *sorted, kiln_tensor *values, bool right, kiln_type type) {
  if (!op_ok(op))
    return values;
  Along lists = along_axis(&sorted->layout, sorted->layout.rank - 1);
  Along rows = {lists.outer, lists.outer ? size_of(values) / lists.outer : 0, 1};
  AlongTile tile = tile_along(rows);
  kiln_tensor *counts = op_empty(op, values->layout.shape, values->layout.rank, type);
  op_launch(op, &(OpLaunch){&search_sorted, sorted->type,
                            TENSORS(kiln_reshape(sorted, KILN_SHAPE(lists.outer, lists.size)),
                                    kiln_reshape(values, KILN_SHAPE(rows.outer, rows.size)),
                                    kiln_reshape(counts, KILN_SHAPE(rows.outer, rows.size))),
                            .inlined = 1 << 1,
                            .defines = DEFINES(tile.outer, tile.size, {"RIGHT", right},
                                               {"IS_LONG", lists.size > INT32_MAX})});
  return counts;
}

static bool check_lists(OpCall *op, const Strided *sorted, const Strided *values, const kiln_tensor *sorter) {
  int last = sorted->rank - 1;
  if (last < 0) {
    op_fail(op, "the sorted tensor must have an axis");
    return false;
  }
  Strided rows = resized(*sorted, last, values->rank == sorted->rank ? values->shape[last] : 0);
  if (last > 0 && !layout_same_shape(&rows, values))
    op_fail(op, "the sorted tensor must have rank 1, or match the values on every axis but the last");
  else if (sorter && op_kind(op, sorter, KIND_INTEGER, "the sorter") &&
           !layout_same_shape(&sorter->layout, sorted))
    op_fail(op, "the sorter must have the shape of the tensor that it sorts");
  return op_ok(op) && check_positions_fit(op, sorted->shape[last] + 1);
}

kiln_tensor *kiln_searchsorted(kiln_tensor *sorted, kiln_tensor *values, bool right, kiln_tensor *sorter) {
  OpCall op;
  kiln_type type;
  if (!op_begin(&op, "searchsorted", TENSORS(sorted, values), TENSORS(sorter)) ||
      !check_lists(&op, &sorted->layout, &values->layout, sorter) ||
      !op_common_type(&op, TENSORS(sorted, values), &type))
    return op_end(&op, NULL);
  if (sorter) {
    int64_t size = sorted->layout.shape[sorted->layout.rank - 1];
    BoundsCheck check = check_range(&op, sorter, size, true, &values->layout);
    sorted = kiln_take_along_axis(sorted, op_checked_copy(&op, sorter, &check), -1);
  }
  return op_end(&op, search(&op, op_cast(&op, sorted, type), op_cast(&op, values, type), right, op.int_type));
}

kiln_tensor *kiln_isin(kiln_tensor *x, kiln_tensor *members) {
  OpCall op;
  kiln_type type;
  if (!op_begin(&op, "isin", TENSORS(x, members), NO_TENSORS) ||
      !op_common_type(&op, TENSORS(x, members), &type))
    return op_end(&op, NULL);
  int64_t count = size_of(members);
  if (count == 0)
    return op_end(&op, kiln_zeros(op.backend, x->layout.shape, x->layout.rank, op.bool_type));
  x = op_cast(&op, x, type);
  kiln_tensor *sorted = kiln_sort(kiln_reshape(op_cast(&op, members, type), &count, 1), 0, false);
  /* The last member is left out of the search, so that every place has a member to compare with. */
  kiln_tensor *places = search(&op, kiln_slice(sorted, 0, 0, -1, 1), x, false, position_type(count));
  return op_end(&op, kiln_equal(kiln_take(sorted, places, 0), x));
}

/* Whether each element of a sorted list differs from the one before it. The first does, and so does each
 * NaN. */
static kiln_tensor *starts_of_runs(OpCall *op, kiln_tensor *sorted) {
  kiln_tensor *differs =
      kiln_not_equal(kiln_slice(sorted, 0, 1, INT64_MAX, 1), kiln_slice(sorted, 0, 0, -1, 1));
  return kiln_pad(op_cast(op, differs, KILN_BOOL), KILN_SHAPE(size_of(sorted) > 0, 0), KILN_PAD_CONSTANT,
                  kiln_scalar_int(1));
}

static kiln_tensor *lengths_of_runs(kiln_tensor *starts, int64_t end) {
  kiln_tensor *ends = kiln_pad(kiln_slice(starts, 0, 1, INT64_MAX, 1), KILN_SHAPE(0, size_of(starts) > 0),
                               KILN_PAD_CONSTANT, kiln_scalar_int(end));
  return kiln_subtract(ends, starts);
}

/* Pending work that nobody asks for never runs, so only the sort needs to know which outputs are wanted. */
kiln_status kiln_unique(kiln_tensor *x, kiln_tensor **values, kiln_tensor **indices, kiln_tensor **inverse,
                        kiln_tensor **counts) {
  OpCall op;
  kiln_tensor *results[4] = {0}, **const wanted[] = {values, indices, inverse, counts};
  bool wants_order = indices || inverse;
  if (!op_begin(&op, "unique", TENSORS(x), NO_TENSORS) ||
      ((wants_order || counts) && !check_positions_fit(&op, size_of(x) + 1)))
    return op_end_wanted(&op, results, wanted, COUNT_OF(wanted));
  int64_t size = size_of(x);
  Sorted sorted =
      sort_along(&op, kiln_reshape(x, &size, 1), 0,
                 (SortRequest){size, true, .order_type = wants_order ? op.int_type : KILN_NO_TYPE});
  kiln_tensor *is_start = starts_of_runs(&op, sorted.values), *starts = nonzero_positions(&op, is_start);
  results[0] = kiln_take(sorted.values, starts, 0);
  results[1] = kiln_take(sorted.order, starts, 0);
  if (inverse) {
    kiln_tensor *runs = kiln_subtract(kiln_cumulative_sum(is_start, 0), kiln_scalar_int(1));
    runs = kiln_scatter(op_empty(&op, &size, 1, op.int_type), sorted.order, runs, 0);
    results[2] = kiln_reshape(runs, x->layout.shape, x->layout.rank);
  }
  results[3] = kiln_astype(lengths_of_runs(starts, size), op.int_type);
  return op_end_wanted(&op, results, wanted, COUNT_OF(wanted));
}

/* Position n of the result repeats the slice whose running total of counts is the first to pass n. */
kiln_tensor *kiln_repeat_interleave(kiln_tensor *x, kiln_tensor *counts, int axis, int64_t result_size) {
  OpCall op;
  if (!op_begin(&op, "repeat_interleave", TENSORS(x, counts), NO_TENSORS) ||
      !op_axis(&op, &axis, x->layout.rank) || !op_kind(&op, counts, KIND_INTEGER, "counts"))
    return op_end(&op, NULL);
  int64_t size = x->layout.shape[axis];
  if (counts->layout.rank > 1 || (size_of(counts) != 1 && size_of(counts) != size))
    return op_end(&op, op_fail(&op, "it takes one count, or a list of %" PRId64 " for axis %d", size, axis));
  counts = kiln_broadcast_to(op_cast(&op, counts, KILN_I64), &size, 1);
  kiln_tensor *ends = kiln_cumulative_sum(counts, 0), *shift = kiln_scalar_int(0);
  kiln_tensor *is_bad =
      kiln_any(op_pointwise(&op, &is_bad_count, KILN_BOOL, TENSORS(counts, ends)), KILN_ALL_AXES, false);
  kiln_tensor *total = kiln_where(is_bad, kiln_scalar_int(-1), kiln_take(ends, kiln_scalar_int(-1), 0));
  if (result_size >= 0)
    shift = zero_unless(&op, kiln_not_equal(total, kiln_scalar_int(result_size)),
                        "the counts must be at least 0, and add up to the size that is given for the result");
  else if (op_check(&op, kiln_to_host(total, &result_size, sizeof result_size)) && result_size < 0)
    op_fail(&op, "the counts must be at least 0, and add up to less than 2^60");
  kiln_tensor *places = kiln_add(op_iota(&op, &result_size, 1), shift);
  kiln_tensor *y = kiln_take(x, search(&op, ends, places, true, position_type(size + 1)), axis);
  if (size_of(y) == 0) /* No launch would read the check's result. */
    op_evaluate_now(&op, shift);
  return op_end(&op, y);
}
