#include "tensor/ops/selection.h"

#include "tensor/ops/nonzero.h"

#include <stdlib.h>

extern const char indexing_text[];
static OpKernel add_index = {.text = indexing_text, .name = "add_index"};

/* The axes of a layout from `first` up to `end`. */
typedef struct AxisRun {
  int first, end;
} AxisRun;

static Strided part_of(const Strided *layout, AxisRun run) {
  Strided part = {.rank = run.end - run.first};
  for (int i = 0; i < part.rank; i++) {
    part.shape[i] = layout->shape[run.first + i];
    part.strides[i] = layout->strides[run.first + i];
  }
  return part;
}

/* The list */

static bool is_mask(const kiln_tensor *index) {
  return index && index->type == KILN_BOOL;
}

bool check_index_list(OpCall *op, const Strided *shape, Tensors indices) {
  bool has_index = false;
  int axis = 0;
  for (size_t i = 0; i < indices.count && op_ok(op); i++) {
    const kiln_tensor *index = indices.items[i];
    AxisRun run = {axis, axis + (is_mask(index) ? index->layout.rank : 1)};
    if (run.end > shape->rank)
      return op_check(op, fail(KILN_ERROR_INDEX, "there are indices for more than x's %d axes", shape->rank));
    Strided covered = part_of(shape, run);
    if (is_mask(index) && (covered.rank == 0 || !layout_same_shape(&covered, &index->layout)))
      op_check(op, fail(KILN_ERROR_INDEX, "a mask of shape %s does not fit x from axis %d on",
                        shape_text(index->layout.shape, covered.rank).text, axis));
    else if (index)
      op_kind(op, index, KIND_BITS, "indices");
    has_index |= index != NULL;
    axis = run.end;
  }
  if (!has_index)
    op_fail(op, "it needs indices for at least one axis");
  return op_ok(op);
}

kiln_tensor *only_index(Tensors indices, int *axis) {
  kiln_tensor *only = NULL;
  for (size_t i = 0; i < indices.count; i++)
    if (indices.items[i] && only)
      return NULL;
    else if (indices.items[i])
      only = indices.items[ *axis = (int)i];
  return only;
}

/* Integer indices for each axis, or NULL. A mask stands for the positions at which it is true. */
static void spell_out(OpCall *op, Tensors indices, kiln_tensor **by_axis) {
  for (size_t i = 0; i < indices.count; i++) {
    kiln_tensor *index = indices.items[i];
    if (!is_mask(index)) {
      *by_axis++ = index ? index_operand(op, index) : NULL;
      continue;
    }
    kiln_tensor *found = kiln_allow_out_of_range(nonzero_coordinates(op, index, KILN_I64));
    for (int axis = 0; axis < index->layout.rank; axis++)
      *by_axis++ = kiln_squeeze(kiln_slice(found, 1, axis, axis + 1, 1), KILN_AXES(1));
  }
}

/* Shapes that do not broadcast are an error of the indices, as in NumPy. */
static bool common_index_shape(OpCall *op, Tensors by_axis, Strided *shape) {
  for (size_t i = 0; i < by_axis.count; i++)
    for (size_t j = 0; by_axis.items[i] && j < i; j++) {
      const Strided *a = by_axis.items[j] ? &by_axis.items[j]->layout : NULL, *b = &by_axis.items[i]->layout;
      for (int back = 1; a && back <= a->rank && back <= b->rank; back++) {
        int64_t left = a->shape[a->rank - back], right = b->shape[b->rank - back];
        if (left != right && left != 1 && right != 1)
          return op_check(op,
                          fail(KILN_ERROR_INDEX, "indices of the shapes %s and %s do not broadcast together",
                               shape_text(a->shape, a->rank).text, shape_text(b->shape, b->rank).text));
      }
    }
  return op_common_shape(op, by_axis, shape);
}

/* The layout */

static bool merges(const Strided *layout, AxisRun run) {
  Strided part = part_of(layout, run);
  return layout_merge(&part).rank <= 1;
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
  return b ? greatest_common_divisor(b, a % b) : a;
}

/* The layout as [outer, size, inner]. The middle axis steps evenly through all that the axes in `middle`
 * reach. */
static Strided merge_around(const Strided *layout, AxisRun middle) {
  Strided whole = {3, layout->offset, .shape = {1, 1, 1}};
  const AxisRun runs[] = {{0, middle.first}, middle, {middle.end, layout->rank}};
  for (int i = 0; i < 3; i++) {
    Strided part = part_of(layout, runs[i]), merged = layout_merge(&part);
    if (merged.rank > 1 && layout_size(&part) > 0) {
      Strided span = layout_span(&merged);
      for (int axis = 0; axis < merged.rank; axis++)
        whole.strides[i] = greatest_common_divisor(llabs(merged.strides[axis]), whole.strides[i]);
      whole.shape[i] = (span.shape[0] - 1) / whole.strides[i] + 1;
      whole.offset += span.offset;
    } else if (merged.rank > 0) {
      whole.shape[i] = layout_size(&part);
      whole.strides[i] = merged.strides[0];
    }
  }
  return whole;
}

/* Whether each stride steps over all that the shorter ones reach. */
static bool is_nested(const Strided *layout) {
  int axes[KILN_MAX_RANK];
  layout_order(layout, axes);
  int64_t reach = 0;
  for (int i = layout->rank - 1; i >= 0; i--) {
    int64_t size = layout->shape[axes[i]], stride = llabs(layout->strides[axes[i]]);
    if (size > 1 && stride <= reach)
      return false;
    reach += (size - 1) * stride;
  }
  return true;
}

/* The indexed axes, and as few others as must join them. */
static AxisRun middle_axes(const Strided *layout, AxisRun middle, bool is_written) {
  if (layout_size(layout) == 0)
    return middle;
  while (!merges(layout, (AxisRun){0, middle.first}))
    middle.first--;
  while (!merges(layout, (AxisRun){middle.end, layout->rank}))
    middle.end++;
  Strided whole = merge_around(layout, middle);
  return is_written && !is_nested(&whole) ? (AxisRun){0, layout->rank} : middle;
}

/* The positions */

/* The shape of the axes that have no index, with the indices' own axes before axis `place` of those. */
static bool selected_shape(OpCall *op, const Strided *skipped, const Strided *index_shape, int place,
                           Strided *shape) {
  int64_t sizes[2 * KILN_MAX_RANK] = {0};
  int rank = skipped->rank + index_shape->rank;
  for (int i = 0; i < rank; i++)
    sizes[i] = i < place                       ? skipped->shape[i]
               : i < place + index_shape->rank ? index_shape->shape[i - place]
                                               : skipped->shape[i - index_shape->rank];
  *shape = layout_dense(sizes, op_shape(op, sizes, rank) ? rank : 0);
  return op_ok(op);
}

static kiln_tensor *with_more_axes(kiln_tensor *x, int count) {
  for (int i = 0; i < count; i++)
    x = kiln_expand_dims(x, -1);
  return x;
}

/* The positions have the indices' axes, and then those of `middle` that are skipped. */
static kiln_tensor *merged_positions(OpCall *op, const Strided *layout, kiln_tensor *const *by_axis,
                                     AxisRun middle, const Selection *selection) {
  int skipped = 0;
  for (int axis = middle.first; axis < middle.end; axis++)
    skipped += !by_axis[axis];
  int64_t unit = selection->whole.strides[1] ? selection->whole.strides[1] : 1;
  kiln_tensor *positions = kiln_scalar_int((layout->offset - selection->whole.offset) / unit);
  for (int axis = middle.first, later = skipped; axis < middle.end; axis++) {
    int64_t size = layout->shape[axis];
    kiln_tensor *index = by_axis[axis];
    if (index) {
      BoundsCheck check = check_range(op, index, size, true, &selection->shape);
      index = with_more_axes(op_checked_copy(op, index, &check), skipped);
    } else {
      index = with_more_axes(op_iota(op, &size, 1), --later);
    }
    positions = op_pointwise(op, &add_index, KILN_I64,
                             TENSORS(positions, index, kiln_scalar_int(size), kiln_scalar_int(size),
                                     kiln_scalar_int(layout->strides[axis] / unit)));
  }
  return positions;
}

bool select_by_indices(OpCall *op, const Strided *layout, Tensors indices, bool is_written,
                       Selection *selection) {
  kiln_tensor *by_axis[KILN_MAX_RANK] = {0};
  Strided index_shape, skipped = {0};
  spell_out(op, indices, by_axis);
  if (!op_ok(op) || !common_index_shape(op, (Tensors){by_axis, (size_t)layout->rank}, &index_shape))
    return false;
  AxisRun indexed = {-1, 0};
  for (int axis = 0; axis < layout->rank; axis++)
    if (by_axis[axis])
      indexed = (AxisRun){indexed.first < 0 ? axis : indexed.first, axis + 1};
    else
      skipped.shape[skipped.rank++] = layout->shape[axis];
  bool are_neighbours = indexed.end - indexed.first == layout->rank - skipped.rank;
  int place = are_neighbours ? indexed.first : 0;
  if (!selected_shape(op, &skipped, &index_shape, place, &selection->shape))
    return false;

  AxisRun middle = middle_axes(layout, indexed, is_written);
  for (int i = 0; i < selection->shape.rank; i++) {
    int among_indices = i - middle.first, among_skipped = among_indices < 0 ? i : i - index_shape.rank;
    selection->axes[i] = among_indices >= 0 && among_indices < index_shape.rank
                             ? place + among_indices
                             : among_skipped + (among_skipped >= place ? index_shape.rank : 0);
  }
  selection->whole = merge_around(layout, middle);
  kiln_tensor *positions = by_axis[middle.first];
  if (middle.end - middle.first == 1) {
    selection->check = check_range(op, positions, layout->shape[middle.first], true, &selection->shape);
  } else {
    selection->check = (BoundsCheck){0};
    positions = merged_positions(op, layout, by_axis, middle, selection);
  }
  selection->along = (Along){selection->whole.shape[0], size_of(positions), selection->whole.shape[2]};
  selection->positions = kiln_reshape(positions, &selection->along.size, 1);
  return op_ok(op);
}
