/* Results that are written into a caller's memory. That memory becomes the init of an output, which a store
 * then updates in place, so the launch that computes a result also delivers it. */
#include "runtime/view.h"
#include "tensor/graph/bounds.h"

#include <stdlib.h>

static bool meets(const View *view, const kiln_handle *handle) {
  return view->low < (uintptr_t)handle->address + handle->size && (uintptr_t)handle->address < view->high;
}

/* Pending work reads a caller's memory only if that was promised to stay as it is. */
static bool breaks_a_promise(const kiln_backend *backend, const View *view) {
  for (const GraphNode *node = backend->newest; node; node = node->older)
    for (int i = 0; i < input_count(node); i++) {
      const NodeUse *use = input_use(node, i);
      if (use && use->edge->node->sharing == SHARING_UNCHANGED && meets(view, use->edge->node->handle))
        return true;
    }
  return false;
}

static bool check_destination(OpCall *op, const kiln_tensor *x, const kiln_arg *arg, const View *earlier,
                              size_t index, View *view) {
  if (op_has_elements(op, x) && !arg->handle)
    op_fail(op, "destination %zu has no handle", index);
  if (!op_ok(op) || !arg->handle || !op_check(op, view_from_arg(arg, op->backend->client->device, view)))
    return false;
  Strided shape = layout_dense(view->shape, view->rank);
  if (is_scalar(x) || view->type != x->type || !layout_same_shape(&shape, &x->layout))
    op_fail(op, "destination %zu is %s%s, but must have its tensor's type and shape", index,
            kiln_type_name(view->type), shape_text(view->shape, view->rank).text);
  else if (arg->handle->is_read_only)
    op_fail(op, "destination %zu was imported as read-only", index);
  else if (view_overlaps_itself(view) != OVERLAP_NONE)
    op_fail(op, "destination %zu overlaps itself", index);
  else if (!view_is_empty(view) && breaks_a_promise(op->backend, view))
    op_fail(op, "destination %zu is memory that was promised to stay unchanged, and pending work reads it",
            index);
  for (size_t other = 0; other < index; other++)
    if (spans_meet(view, &earlier[other]) && views_overlap(view, &earlier[other]) != OVERLAP_NONE)
      op_fail(op, "destinations %zu and %zu overlap", other, index);
  return op_ok(op);
}

/* Gives the output whose evaluation writes x to the view. */
static kiln_tensor *delivery(OpCall *op, kiln_tensor *x, kiln_handle *handle, const View *view) {
  kiln_handle *span = NULL;
  if (!op_check(op,
                kiln_handle_slice(handle, view->low - (uintptr_t)handle->address, view_span(view), &span)))
    return NULL;
  Strided whole = layout_dense(&(int64_t){(int64_t)view_span(view) / view->bytes}, 1), layout = x->layout;
  kiln_tensor *y = op_copy(op, op_on_memory(op, span, view->type, &whole, SHARING_NONE));
  layout.offset = (int64_t)(view->address - view->low) / view->bytes;
  memcpy(layout.strides, view->strides, (size_t)view->rank * sizeof *view->strides);
  op_store(op, op_view(op, y, &layout), x);
  if (op_ok(op))
    y->node->owns_init = y->node->producer->delivers = true;
  return y;
}

/* A tensor on shared memory may overlap a destination, so it is copied before any is written. */
static void deliver(OpCall *op, Tensors tensors, const kiln_arg *args, View *views, GraphNode **outputs) {
  size_t count = 0;
  for (size_t i = 0; i < tensors.count; i++)
    check_destination(op, tensors.items[i], &args[i], views, i, &views[i]);
  for (size_t i = 0; i < tensors.count && op_ok(op); i++) {
    kiln_tensor *x = tensors.items[i];
    if (view_is_empty(&views[i]))
      continue;
    bool may_be_overwritten = false;
    for (size_t other = 0; other < tensors.count && !is_pending(x->node); other++)
      may_be_overwritten |= meets(&views[other], x->node->handle);
    if (may_be_overwritten)
      op_evaluate_now(op, x = op_dense_copy(op, x));
    const kiln_tensor *y = delivery(op, x, args[i].handle, &views[i]);
    if (op_ok(op))
      outputs[count++] = y->node;
  }
  if (op_ok(op))
    op_check(op, evaluate_nodes(op->backend, outputs, count));
  for (size_t i = 0; i < count; i++)
    op_await_checks(op, outputs[i]);
  op_finish_host_access(op);
}

kiln_status kiln_evaluate_into(kiln_tensor *const *tensors, const kiln_arg *destinations, size_t count) {
  if (count == 0)
    return KILN_OK;
  OpCall op;
  if (op_begin(&op, "evaluate_into", (Tensors){tensors, count}, NO_TENSORS)) {
    View *views = calloc(count, sizeof *views);
    GraphNode **outputs = calloc(count, sizeof *outputs);
    if (!destinations)
      op_fail(&op, "the list of destinations is NULL");
    else if (!views || !outputs)
      op_check(&op, out_of_host_memory());
    else
      deliver(&op, (Tensors){tensors, count}, destinations, views, outputs);
    free(views);
    free(outputs);
  }
  return op_end_all(&op, NULL, 0);
}
