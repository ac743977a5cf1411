/* Ops that assemble a result from views, by concatenating or storing them. They need no kernel of their own. */
#include "tensor/ops/along.h"

#include "base/bits.h"

#include <inttypes.h>

static kiln_tensor *part_of(kiln_tensor *x, int axis, int64_t start, int64_t size) {
  return kiln_slice(x, axis, start, start + size, 1);
}

kiln_tensor *kiln_slice_assign(kiln_tensor *x, const kiln_range *ranges, int range_count,
                               kiln_tensor *value) {
  OpCall op;
  if (!op_begin(&op, "slice_assign", TENSORS(x, value), NO_TENSORS))
    return op_end(&op, NULL);
  if (range_count < 0 || (range_count > 0 && !ranges))
    return op_end(&op, op_fail(&op, "cannot read %d ranges%s", range_count, ranges ? "" : " from NULL"));
  kiln_tensor *y = op_copy(&op, x), *part = y;
  unsigned seen = 0;
  for (int i = 0; i < range_count; i++) {
    kiln_range range = ranges[i];
    if (!op_axis(&op, &range.axis, x->layout.rank))
      return op_end(&op, NULL);
    if (seen >> range.axis & 1)
      return op_end(&op, op_fail(&op, "axis %d has two ranges", range.axis));
    seen |= 1U << range.axis;
    part = kiln_slice(part, range.axis, range.start, range.stop, range.step);
  }
  op_store(&op, part, value);
  return op_end(&op, y);
}

kiln_tensor *kiln_concat(kiln_tensor *const *tensors, size_t count, int axis) {
  OpCall op;
  Tensors parts = {tensors, count};
  kiln_type type;
  if (!op_begin(&op, "concat", parts, NO_TENSORS) || !op_axis(&op, &axis, tensors[0]->layout.rank) ||
      !op_common_type(&op, parts, &type))
    return op_end(&op, NULL);
  Strided whole = resized(tensors[0]->layout, axis, 0);
  for (size_t i = 0; i < count; i++) {
    Strided others = resized(tensors[i]->layout, axis, whole.shape[axis]);
    if (!layout_same_shape(&others, &whole))
      return op_end(&op, op_fail(&op, "tensor %zu, of shape %s, must match the first on every axis but %d", i,
                                 shape_text(tensors[i]->layout.shape, others.rank).text, axis));
    if (__builtin_add_overflow(whole.shape[axis], tensors[i]->layout.shape[axis], &whole.shape[axis]))
      return op_end(&op, op_too_large(&op));
  }
  return op_end(&op, op_shape(&op, whole.shape, whole.rank) ? op_concat(&op, parts, axis, type) : NULL);
}

static void split(OpCall *op, kiln_tensor *x, const int64_t *sizes, size_t count, int axis,
                  kiln_tensor **parts) {
  int64_t start = 0, whole = x->layout.shape[axis];
  size_t i = 0;
  for (; i < count && sizes[i] >= 0 && sizes[i] <= whole - start; start += sizes[i++]) {
    kiln_tensor *part = part_of(x, axis, start, sizes[i]);
    parts[i] = op_view(op, part, &part->layout);
  }
  if (i < count || start < whole)
    op_fail(op, "the sizes must be at least 0, and add up to the %" PRId64 " of axis %d", whole, axis);
}

kiln_status kiln_split(kiln_tensor *x, const int64_t *sizes, size_t count, int axis, kiln_tensor **parts) {
  OpCall op;
  if (op_begin(&op, "split", TENSORS(x), NO_TENSORS) && op_axis(&op, &axis, x->layout.rank)) {
    if (count > 0 && (!sizes || !parts))
      op_fail(&op, "%s is NULL", sizes ? "parts" : "sizes");
    else
      split(&op, x, sizes, count, axis, parts);
  }
  return op_end_all(&op, parts, parts ? count : 0);
}

/* Makes the axis `times` as long, by repeating each of its elements, or else all of them as a block. */
static kiln_tensor *stretch(OpCall *op, kiln_tensor *x, int axis, int64_t times, bool is_each) {
  Strided whole = x->layout;
  if (times < 0)
    return op_fail(op, "cannot repeat %" PRId64 " times", times);
  if (__builtin_mul_overflow(whole.shape[axis], times, &whole.shape[axis]))
    return op_too_large(op);
  if (!op_shape(op, whole.shape, whole.rank) || times == 1)
    return x;
  if (layout_size(&whole) == 0) /* A view would make an evaluation compute all of x. */
    return op_empty(op, whole.shape, whole.rank, x->type);
  Along along = along_axis(&x->layout, axis);
  along = is_each ? (Along){along.outer * along.size, 1, along.inner}
                  : (Along){along.outer, 1, along.size * along.inner};
  kiln_tensor *copies = kiln_broadcast_to(view_along(x, along), KILN_SHAPE(along.outer, times, along.inner));
  return kiln_reshape(copies, whole.shape, whole.rank);
}

kiln_tensor *kiln_repeat(kiln_tensor *x, int64_t repeats, int axis) {
  OpCall op;
  if (!op_begin(&op, "repeat", TENSORS(x), NO_TENSORS) || !op_axis(&op, &axis, x->layout.rank))
    return op_end(&op, NULL);
  return op_end(&op, stretch(&op, x, axis, repeats, true));
}

kiln_tensor *kiln_tile(kiln_tensor *x, const int64_t *repetitions, int count) {
  OpCall op;
  if (!op_begin(&op, "tile", TENSORS(x), NO_TENSORS) || !op_shape(&op, repetitions, count))
    return op_end(&op, NULL);
  for (int rank = x->layout.rank; rank < count; rank++)
    x = kiln_expand_dims(x, 0);
  for (int i = 1; i <= count && op_ok(&op); i++)
    x = stretch(&op, x, x->layout.rank - i, repetitions[count - i], false);
  return op_end(&op, x);
}

/* The `width` elements that go before x along the axis, or after it. */
static kiln_tensor *border(kiln_tensor *x, int axis, int64_t width, bool is_after, kiln_pad_mode mode,
                           kiln_tensor *value) {
  int64_t last = x->layout.shape[axis] - 1;
  if (width <= 0)
    return part_of(x, axis, 0, 0);
  if (mode == KILN_PAD_REFLECT)
    return kiln_flip(part_of(x, axis, is_after ? last - width : 1, width), &axis, 1);
  Strided shape = resized(x->layout, axis, width);
  return kiln_broadcast_to(mode == KILN_PAD_CONSTANT ? value : part_of(x, axis, is_after ? last : 0, 1),
                           shape.shape, shape.rank);
}

/* A negative width crops. */
static kiln_tensor *pad_axis(OpCall *op, kiln_tensor *x, int axis, const int64_t *widths, kiln_pad_mode mode,
                             kiln_tensor *value) {
  int64_t first = -min64(widths[0], 0);
  kiln_tensor *kept = part_of(x, axis, first, x->layout.shape[axis] - first + min64(widths[1], 0));
  kiln_tensor *before = border(x, axis, widths[0], false, mode, value);
  kiln_tensor *after = border(x, axis, widths[1], true, mode, value);
  return op_concat_few(op, TENSORS(before, kept, after), axis, x->type);
}

static bool check_widths(OpCall *op, kiln_pad_mode mode, const kiln_tensor *x, int axis, int64_t before,
                         int64_t after) {
  int64_t size = x->layout.shape[axis], widest = max64(before, after);
  if (widest >= INT64_C(1) << 60)
    op_too_large(op);
  else if (min64(before, after) < -size || size + min64(before, 0) + min64(after, 0) < 0)
    op_fail(op, "cannot crop more than the %" PRId64 " elements of axis %d", size, axis);
  else if (mode == KILN_PAD_REFLECT && widest > 0 && widest >= size)
    op_fail(op, "to reflect %" PRId64 " elements, axis %d needs more than its %" PRId64, widest, axis, size);
  else if (mode == KILN_PAD_REPLICATE && widest > 0 && size == 0)
    op_fail(op, "axis %d has no element to replicate", axis);
  return op_ok(op);
}

kiln_tensor *kiln_pad(kiln_tensor *x, const int64_t *widths, int width_count, kiln_pad_mode mode,
                      kiln_tensor *value) {
  OpCall op;
  if (!op_begin(&op, "pad", TENSORS(x), TENSORS(value)))
    return op_end(&op, NULL);
  if (width_count < 0 || width_count % 2 || width_count > 2 * x->layout.rank)
    return op_end(&op, op_fail(&op, "it takes two widths for each of up to %d axes, not %d widths",
                               x->layout.rank, width_count));
  if (width_count > 0 && !widths)
    return op_end(&op, op_fail(&op, "widths is NULL"));
  if ((unsigned)mode > KILN_PAD_REPLICATE)
    return op_end(&op, op_fail(&op, "%d is no kiln_pad_mode", (int)mode));
  if (value && (mode != KILN_PAD_CONSTANT || value->layout.rank > 0))
    return op_end(&op, op_fail(&op, "only KILN_PAD_CONSTANT takes a value, which must have rank 0"));

  value = op_stored_value(&op, value ? value : kiln_scalar_int(0), x->type);
  Strided whole = x->layout;
  for (int i = 0, axis = whole.rank - 1; i < width_count; i += 2, axis--) {
    if (!check_widths(&op, mode, x, axis, widths[i], widths[i + 1]))
      return op_end(&op, NULL);
    whole.shape[axis] += widths[i] + widths[i + 1];
  }
  if (!op_shape(&op, whole.shape, whole.rank) || layout_size(&whole) == 0)
    return op_end(&op, op_empty(&op, whole.shape, whole.rank, x->type));
  for (int i = 0; i < width_count && op_ok(&op); i += 2)
    x = pad_axis(&op, x, whole.rank - 1 - i / 2, &widths[i], mode, value);
  return op_end(&op, x);
}
