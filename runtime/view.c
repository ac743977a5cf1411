#include "runtime/view.h"

#include "base/bits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* No view reaches further from its first element, so sums of a few reaches cannot overflow. */
#define MAX_REACH_BYTES ((int64_t)1 << 56)

static kiln_status fail_too_large(void) {
  return fail(KILN_ERROR_ARGUMENT, "its shape, strides and offset overflow the address space");
}

static kiln_status copy_shape(const kiln_arg *arg, View *view, bool *is_empty) {
  if (!kind_of(arg->type))
    return fail(KILN_ERROR_ARGUMENT, "its type must be one that data can have, such as f32");
  if (arg->rank < 0 || arg->rank > KILN_MAX_RANK)
    return fail(KILN_ERROR_ARGUMENT, "its rank is %d, but must be 0 to %d", arg->rank, KILN_MAX_RANK);
  if (arg->rank && !arg->shape)
    return fail(KILN_ERROR_ARGUMENT, "its shape is NULL");
  view->type = arg->type;
  view->bytes = bytes_of(arg->type);
  view->rank = arg->rank;
  for (int axis = 0; axis < arg->rank; axis++) {
    if (arg->shape[axis] < 0)
      return fail(KILN_ERROR_ARGUMENT, "axis %d has the negative size %" PRId64, axis, arg->shape[axis]);
    view->shape[axis] = arg->shape[axis];
    view->strides[axis] = 0;
    *is_empty |= arg->shape[axis] == 0;
  }
  return KILN_OK;
}

kiln_status view_measure(const kiln_arg *arg, View *view) {
  bool is_empty = false;
  TRY(copy_shape(arg, view, &is_empty));
  view->address = view->low = view->high = 0;
  view->is_dense = true;
  view->is_sparse = arg->handle && arg->handle->is_sparse;
  if (is_empty)
    return KILN_OK;
  int64_t count = 1;
  int64_t below = 0;
  int64_t above = view->bytes;
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    int64_t size = view->shape[axis];
    if (size == 1)
      continue;
    int64_t stride = arg->strides ? arg->strides[axis] : count;
    int64_t reach = 0;
    view->strides[axis] = stride;
    if (stride != count)
      view->is_dense = false;
    if (__builtin_mul_overflow(count, size, &count) || __builtin_mul_overflow(stride, size - 1, &reach) ||
        __builtin_mul_overflow(reach, view->bytes, &reach) || reach > MAX_REACH_BYTES ||
        reach < -MAX_REACH_BYTES)
      return fail_too_large();
    if (reach < 0)
      below += reach;
    else
      above += reach;
  }
  view->low = (uintptr_t)below;
  view->high = (uintptr_t)above;
  return KILN_OK;
}

kiln_status view_from_arg(const kiln_arg *arg, const Device *device, View *view) {
  const kiln_handle *handle = arg->handle;
  if (handle->device != device)
    return handle_check(handle, device, 0, 0);
  TRY(view_measure(arg, view));
  int64_t offset = 0;
  if (!view_is_empty(view)) {
    if (__builtin_mul_overflow(arg->offset, view->bytes, &offset) || offset > MAX_REACH_BYTES ||
        offset < -MAX_REACH_BYTES)
      return fail_too_large();
    int64_t low = offset + (int64_t)view->low;
    int64_t high = offset + (int64_t)view->high;
    if (low < 0 || (uint64_t)high > handle->size)
      return fail(KILN_ERROR_ARGUMENT, "it spans bytes %" PRId64 " to %" PRId64 " of a handle that has %zu",
                  low, high, handle->size);
    if ((uintptr_t)handle->address & (uintptr_t)(view->bytes - 1))
      return fail(KILN_ERROR_ARGUMENT, "its address is not a multiple of %d, the size of %s", view->bytes,
                  kiln_type_name(view->type));
  }
  view_move(view, (uintptr_t)handle->address + (uintptr_t)offset);
  return KILN_OK;
}

bool same_view(const View *a, const View *b) {
  size_t size = (size_t)a->rank * sizeof(int64_t);
  return a->address == b->address && a->type == b->type && a->rank == b->rank &&
         memcmp(a->shape, b->shape, size) == 0 && memcmp(a->strides, b->strides, size) == 0;
}

/* Overlap is the question whether sum(step[i] * x[i]) = total for some 0 <= x[i] <= most[i]. */
typedef struct Summand {
  int64_t step, most;
} Summand;

typedef struct OverlapEquation {
  Summand terms[2 * KILN_MAX_RANK + 1]; /* by rising step */
  int count;
  int64_t reach[2 * KILN_MAX_RANK + 1];   /* the most that the terms before each can add up to */
  int64_t divisor[2 * KILN_MAX_RANK + 1]; /* of the steps up to each */
  int tries_left;
} OverlapEquation;

static int64_t gcd(int64_t a, int64_t b) {
  return b ? gcd(b, a % b) : a;
}

static void add_term(OverlapEquation *sum, int64_t step, int64_t most) {
  if (step == 0 || most == 0)
    return;
  int i = sum->count++;
  for (; i > 0 && sum->terms[i - 1].step > step; i--)
    sum->terms[i] = sum->terms[i - 1];
  sum->terms[i] = (Summand){step, most};
}

/* A term whose step is a multiple of a smaller one's, which fills the gaps, only lengthens that one. */
static void merge_terms(OverlapEquation *sum) {
  int kept = 0;
  for (int i = 0; i < sum->count; i++) {
    Summand term = sum->terms[i];
    Summand *last = kept ? &sum->terms[kept - 1] : NULL;
    if (last && term.step % last->step == 0 && term.step / last->step <= last->most + 1)
      last->most += term.step / last->step * term.most;
    else
      sum->terms[kept++] = term;
  }
  sum->count = kept;
}

/* Tries each value of term `i` that leaves a total which the terms before it can reach. */
static ViewOverlap search(OverlapEquation *sum, int i, int64_t total) {
  if (i < 0 || total < 0 || total % sum->divisor[i] != 0)
    return total == 0 ? OVERLAP_FOUND : OVERLAP_NONE;
  Summand term = sum->terms[i];
  int64_t last = min64(term.most, total / term.step);
  for (int64_t x = ceil_div(max64(total - sum->reach[i], 0), term.step); x <= last; x++) {
    ViewOverlap found = sum->tries_left-- > 0 ? search(sum, i - 1, total - x * term.step) : OVERLAP_UNKNOWN;
    if (found != OVERLAP_NONE)
      return found;
  }
  return OVERLAP_NONE;
}

static ViewOverlap solve(OverlapEquation *sum, int64_t total) {
  merge_terms(sum);
  int64_t reach = 0;
  int64_t divisor = 0;
  for (int i = 0; i < sum->count; i++) {
    sum->reach[i] = reach;
    sum->divisor[i] = divisor = gcd(sum->terms[i].step, divisor);
    reach += sum->terms[i].step * sum->terms[i].most;
  }
  sum->tries_left = 1 << 20;
  return search(sum, sum->count - 1, total);
}

/* Counts up from the lowest element of `a`, and down from the highest of `b`, in the smaller element's
 * size. */
ViewOverlap views_overlap(const View *a, const View *b) {
  if (!spans_meet(a, b))
    return OVERLAP_NONE;
  int unit = (int)min64(a->bytes, b->bytes);
  OverlapEquation sum = {0};
  add_term(&sum, 1, (a->bytes + b->bytes) / unit - 2);
  for (int axis = 0; axis < a->rank; axis++)
    add_term(&sum, llabs(a->strides[axis]) * (a->bytes / unit), a->shape[axis] - 1);
  for (int axis = 0; axis < b->rank; axis++)
    add_term(&sum, llabs(b->strides[axis]) * (b->bytes / unit), b->shape[axis] - 1);
  return solve(&sum, (int64_t)(b->high - a->low) / unit - 1);
}

/* Two indices meet if some steps forward on one axis are undone by steps either way on those of smaller
 * stride. */
ViewOverlap view_overlaps_itself(const View *view) {
  if (view->is_dense)
    return OVERLAP_NONE;
  OverlapEquation axes = {0};
  for (int axis = 0; axis < view->rank; axis++) {
    if (view->strides[axis] == 0 && view->shape[axis] > 1)
      return OVERLAP_FOUND;
    add_term(&axes, llabs(view->strides[axis]), view->shape[axis] - 1);
  }
  int64_t reach = 0;
  for (int i = 0; i < axes.count; i++) {
    Summand axis = axes.terms[i];
    if (axis.step <= reach) {
      OverlapEquation sum = {0};
      add_term(&sum, axis.step, axis.most - 1);
      for (int inner = 0; inner < i; inner++)
        add_term(&sum, axes.terms[inner].step, 2 * axes.terms[inner].most);
      ViewOverlap found = solve(&sum, reach - axis.step);
      if (found != OVERLAP_NONE)
        return found;
    }
    reach += axis.step * axis.most;
  }
  return OVERLAP_NONE;
}
