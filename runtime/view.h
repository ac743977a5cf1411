/* Views: where a tensor's elements lie in device memory, and whether two of them meet. */
#ifndef KILN_RUNTIME_VIEW_H
#define KILN_RUNTIME_VIEW_H

#include "ir/type.h"
#include "runtime/handle.h"

typedef struct View {
  uintptr_t address;   /* of the first element */
  uintptr_t low, high; /* its bytes lie from `low` up to `high`; the two are equal if it is empty */
  kiln_type type;
  int bytes; /* of an element */
  int rank;
  bool is_dense; /* in row-major order */
  bool
      is_sparse; /* as its handle is, so that its span says nothing of what it overlaps or how much is written */
  int64_t shape[KILN_MAX_RANK];
  int64_t strides[KILN_MAX_RANK]; /* in elements; 0 where there is no step to take */
} View;

/* Works out all but the address, with `low` and `high` relative to it. Fails on a bad type, rank or size, and
 * on overflow. */
kiln_status view_measure(const kiln_arg *arg, View *view);

/* Also checks that the view lies inside its handle, on `device`. */
kiln_status view_from_arg(const kiln_arg *arg, const Device *device, View *view);

static inline bool view_is_empty(const View *view) {
  return view->low == view->high;
}

/* Gives the view's first element another address. */
static inline void view_move(View *view, uintptr_t address) {
  view->low += address - view->address;
  view->high += address - view->address;
  view->address = address;
}

/* In bytes, with the gaps between its elements. */
static inline size_t view_span(const View *view) {
  return view->high - view->low;
}

/* Whether the ranges of bytes that two views span meet. */
static inline bool spans_meet(const View *a, const View *b) {
  return a->low < b->high && b->low < a->high && !view_is_empty(a) && !view_is_empty(b);
}

bool same_view(const View *a, const View *b);

/* The answer is exact, but the question is NP-complete, so contrived strides get OVERLAP_UNKNOWN. */
typedef enum ViewOverlap { OVERLAP_NONE, OVERLAP_FOUND, OVERLAP_UNKNOWN } ViewOverlap;
ViewOverlap views_overlap(const View *a, const View *b);
ViewOverlap view_overlaps_itself(const View *view);

#endif
