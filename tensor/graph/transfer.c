/* Tensors from and to the host, handles, DLPack and other backends. */
#include "runtime/dlpack.h"
#include "runtime/view.h"
#include "tensor/graph/bounds.h"

#include <kiln/interop.h>

static size_t bytes_in(const Strided *layout, kiln_type type) {
  return (size_t)layout_size(layout) * (size_t)bytes_of(type);
}

kiln_tensor *op_on_memory(OpCall *op, kiln_handle *handle, kiln_type type, const Strided *layout,
                          Sharing sharing) {
  GraphNode *node =
      node_create(op->backend, GRAPH_MEMORY, type, (int64_t)(handle->size / (size_t)bytes_of(type)), 0);
  if (node) {
    node->handle = handle;
    node->sharing = sharing;
  } else {
    kiln_handle_release(handle);
  }
  return op_tensor(op, node, layout);
}

/* In */

/* Within another op, some outputs are only half described, and must not be evaluated. */
static bool make_room(OpCall *op) {
  return op != op->outermost || op_check(op, limit_retained_memory(op->backend));
}

kiln_tensor *kiln_from_host(kiln_backend *backend, const void *data, const int64_t *shape, int rank,
                            kiln_type type) {
  OpCall op;
  if (!op_begin_on(&op, "from_host", backend) || !op_shape(&op, shape, rank) || !op_type(&op, &type))
    return op_end(&op, NULL);
  Strided layout = layout_dense(shape, rank);
  if (!data && layout_size(&layout))
    return op_end(&op, op_fail(&op, "the data for the shape %s is NULL", shape_text(shape, rank).text));
  kiln_handle *handle = NULL;
  if (!make_room(&op) ||
      !op_check(&op, kiln_handle_create_from_host(&backend->writer, data, bytes_in(&layout, type), &handle)))
    return op_end(&op, NULL);
  kiln_tensor *x = op_on_memory(&op, handle, type, &layout, SHARING_NONE);
  if (op_ok(&op))
    x->node->range = range_of_elements(data, x->node->size, type);
  return op_end(&op, x);
}

static kiln_tensor *on_view(OpCall *op, const kiln_arg *arg, Sharing sharing) {
  if (!arg || !arg->handle)
    return op_fail(op, "the view has no handle");
  View view;
  if (!op_check(op, view_from_arg(arg, op->backend->client->device, &view)) ||
      !op_shape(op, view.shape, view.rank) || !make_room(op))
    return NULL;
  Strided layout = layout_dense(view.shape, view.rank);
  for (int axis = 0; axis < view.rank && !view_is_empty(&view); axis++)
    layout.strides[axis] = view.strides[axis];
  layout.offset = view_is_empty(&view) ? 0 : arg->offset;
  return op_on_memory(op, kiln_handle_retain(arg->handle), view.type, &layout, sharing);
}

static kiln_tensor *from_view(const char *name, kiln_backend *backend, const kiln_arg *view,
                              Sharing sharing) {
  OpCall op;
  return op_end(&op, op_begin_on(&op, name, backend) ? on_view(&op, view, sharing) : NULL);
}

kiln_tensor *kiln_from_handle(kiln_backend *backend, const kiln_arg *view) {
  return from_view("from_handle", backend, view, SHARING_HANDLE);
}

kiln_tensor *kiln_from_dlpack(kiln_backend *backend, struct DLManagedTensorVersioned *tensor) {
  OpCall op;
  kiln_arg view = {0};
  bool imports = op_begin_on(&op, "from_dlpack", backend) &&
                 op_check(&op, kiln_handle_import_dlpack(backend->client, tensor, &view));
  kiln_tensor *result = op_end(&op, imports ? on_view(&op, &view, SHARING_HANDLE) : NULL);
  if (view.handle && result->status != KILN_OK)
    view.handle->release = NULL; /* The tensor stays the caller's. */
  kiln_handle_release(view.handle);
  return result;
}

/* The view gets a node of its own, so that the promise does not cover x. */
kiln_tensor *kiln_assume_unchanged(kiln_tensor *x) {
  OpCall op;
  if (!op_begin(&op, "assume_unchanged", TENSORS(x), NO_TENSORS))
    return op_end(&op, NULL);
  if (is_pending(x->node) || is_traced(x))
    return op_end(&op, op_view(&op, x, &x->layout));
  kiln_tensor *view =
      op_on_memory(&op, kiln_handle_retain(x->node->handle), x->type, &x->layout, SHARING_UNCHANGED);
  if (op_ok(&op)) {
    view->allows_out_of_range = x->allows_out_of_range;
    op_check(&op, taint_merge(op.backend, view->node, x->node));
  }
  return op_end(&op, view);
}

/* Out */

/* The tensor in memory that has x's elements. Unless they are to be shared, they are dense. */
static kiln_tensor *store(OpCall *op, kiln_tensor *x, Sharing sharing) {
  if (!op_has_elements(op, x))
    return x;
  if (sharing) {
    x = packed_scheme(x) ? op_operand(op, x) : x;
    op_share(op, x, sharing);
  } else {
    x = !layout_is_dense(&x->layout) || packed_scheme(x) ? op_dense_copy(op, x) : op_operand(op, x);
    op_evaluate_now(op, x);
  }
  return x;
}

/* `stored` has the elements of x, whose shape and strides the view borrows. The caller releases the
 * handle. */
static kiln_arg view_of(const kiln_tensor *x, const kiln_tensor *stored, bool is_dense) {
  return (kiln_arg){kiln_handle_retain(stored->node->handle),
                    x->type,
                    x->layout.rank,
                    x->layout.shape,
                    is_dense ? NULL : x->layout.strides,
                    .offset = size_of(x) ? stored->layout.offset : 0};
}

bool op_await_checks(OpCall *op, GraphNode *node) {
  kiln_backend *backend = op->backend;
  if (op_ok(op) && bounds_are_open(backend) && (!backend->client->device->server.set_stream || node->taint))
    op_check(op, bounds_resolve(backend));
  return op_ok(op) && op_check(op, bounds_report(backend, node));
}

/* Shares x's memory, or else gives a dense view to copy from. Its handle is NULL after a failure. */
static kiln_status open_view(const char *name, kiln_tensor *x, Sharing sharing, kiln_arg *view) {
  OpCall op;
  *view = (kiln_arg){0};
  if (op_begin(&op, name, TENSORS(x), NO_TENSORS)) {
    kiln_tensor *stored = store(&op, x, sharing);
    if (op_await_checks(&op, stored->node))
      *view = view_of(x, stored, !sharing);
  }
  kiln_status status = op_end_all(&op, NULL, 0);
  if (status != KILN_OK) {
    kiln_handle_release(view->handle);
    *view = (kiln_arg){0};
  }
  return status;
}

kiln_status kiln_to_handle(kiln_tensor *tensor, kiln_arg *view) {
  REQUIRE_POINTERS(view);
  return open_view("to_handle", tensor, SHARING_HANDLE, view);
}

/* The results of open bounds checks follow the elements, so that one wait serves both. Without any, `view` is
 * left for the caller to read once the backend is unlocked. */
static void read_with_checks(OpCall *op, kiln_tensor *x, void *data, size_t size, kiln_arg *view) {
  kiln_tensor *stored = store(op, x, SHARING_NONE);
  if (!op_ok(op))
    return;
  kiln_backend *backend = op->backend;
  size_t offset = size ? (size_t)stored->layout.offset * (size_t)bytes_of(x->type) : 0;
  if (!bounds_are_open(backend))
    *view = view_of(x, stored, true);
  else if (op_check(op, kiln_client_read_async(backend->client, stored->node->handle, offset, size, data)))
    op_check(op, bounds_resolve(backend));
  if (op_ok(op))
    op_check(op, bounds_report(backend, stored->node));
}

kiln_status kiln_to_host(kiln_tensor *tensor, void *data, size_t size) {
  REQUIRE_POINTERS(tensor && (data || !size));
  if (tensor->node && size != bytes_in(&tensor->layout, tensor->type))
    return fail(KILN_ERROR_ARGUMENT, "to_host(%s%s): the elements take %zu bytes, but the buffer has %zu",
                kiln_type_name(tensor->type), shape_text(tensor->layout.shape, tensor->layout.rank).text,
                bytes_in(&tensor->layout, tensor->type), size);
  OpCall op;
  kiln_arg view = {0};
  if (op_begin(&op, "to_host", TENSORS(tensor), NO_TENSORS))
    read_with_checks(&op, tensor, data, size, &view);
  kiln_status status = op_end_all(&op, NULL, 0);
  if (status == KILN_OK && view.handle)
    status = kiln_client_read(tensor->backend->client, view.handle,
                              (size_t)view.offset * (size_t)bytes_of(view.type), size, data);
  kiln_handle_release(view.handle);
  return status;
}

kiln_status kiln_to_dlpack(kiln_tensor *tensor, struct DLManagedTensorVersioned **result) {
  CLEAR_RESULT(result);
  REQUIRE_POINTERS(result);
  kiln_arg view;
  TRY(open_view("to_dlpack", tensor, SHARING_DLPACK, &view));
  kiln_status status = kiln_handle_export_dlpack(tensor->backend->client, &view, result);
  if (status == KILN_OK)
    (*result)->flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
  kiln_handle_release(view.handle);
  return status;
}

/* Between backends. Only one is locked at a time, so threads may move tensors in both directions. */

static kiln_status copy_to_server(const kiln_arg *view, size_t size, kiln_client *client,
                                  kiln_handle **copy) {
  kiln_handle *elements = NULL;
  TRY(kiln_handle_slice(view->handle, (size_t)view->offset * (size_t)bytes_of(view->type), size, &elements));
  kiln_status status = kiln_handle_create(client, size, copy);
  if (status == KILN_OK)
    status = kiln_client_copy(client, elements, *copy);
  kiln_handle_release(elements);
  return status;
}

/* With SHARING_NONE, or between servers, it copies. */
static kiln_tensor *move_elements(kiln_tensor *x, kiln_backend *backend, Sharing sharing) {
  if (x->backend->client->device != backend->client->device)
    sharing = SHARING_NONE;
  bool copies = sharing == SHARING_NONE;
  kiln_arg view;
  kiln_status status = open_view("to_backend", x, sharing, &view);
  if (status == KILN_OK && copies) {
    kiln_handle *copy = NULL;
    status = copy_to_server(&view, bytes_in(&x->layout, x->type), &backend->writer, &copy);
    kiln_handle_release(view.handle);
    view.handle = copy;
    view.offset = 0;
  }
  kiln_tensor *moved = status == KILN_OK ? from_view("to_backend", backend, &view, sharing)
                                         : tensor_hand_over(tensor_failure(status));
  kiln_handle_release(view.handle);
  return moved;
}

/* A part that is computed where it is used stays so, and a broadcast one moves only its own elements. If
 * no tensor holds a part, nobody can export it, so both backends may rely on its memory. */
static kiln_tensor *move_part(kiln_tensor *packed, int index, kiln_backend *backend) {
  OpCall op;
  if (!op_begin(&op, "to_backend", TENSORS(packed), NO_TENSORS))
    return op_end(&op, NULL);
  Edge edge = packed->node->operands[index];
  GraphNodeKind kind = edge.node->kind;
  Sharing sharing = edge.node->holders ? SHARING_NONE : SHARING_UNCHANGED;
  Strided own = layout_without_repeats(&edge.layout);
  kiln_tensor *part = op_end(&op, op_view(&op, op_packed_part(&op, packed, index), &own));
  if (kind != GRAPH_CONSTANT && kind != GRAPH_IOTA)
    return part->node ? kiln_broadcast_to(move_elements(part, backend, sharing), edge.layout.shape, own.rank)
                      : part;

  if (!op_begin_on(&op, "to_backend", backend))
    return op_end(&op, NULL);
  kiln_number number = {edge.node->constant.element, .u = edge.node->constant.bits};
  part =
      kind == GRAPH_CONSTANT ? op_constant(&op, number, edge.node->type) : op_iota(&op, &edge.node->size, 1);
  return op_end(&op, op_view(&op, part, &edge.layout));
}

static kiln_tensor *move_packed(kiln_tensor *x, kiln_backend *backend) {
  const GraphNode *node = x->node;
  kiln_tensor *parts[MAX_STEP_OPERANDS];
  kiln_scope_begin();
  for (int i = 0; i < node->operand_count; i++)
    parts[i] = move_part(x, i, backend);
  OpCall op;
  Tensors moved = {parts, (size_t)node->operand_count};
  op_begin(&op, "to_backend", moved, NO_TENSORS);
  kiln_tensor *packed = op_pack_with(&op, node->function, x->type, moved, node->scheme, MAX_SCHEME_BYTES);
  return kiln_scope_end(op_end(&op, op_view(&op, packed, &x->layout)));
}

kiln_tensor *kiln_to_backend(kiln_tensor *tensor, kiln_backend *backend) {
  if (tensor && tensor->node && backend && tensor->backend != backend) {
    if (packed_scheme(tensor))
      return move_packed(tensor, backend);
    backend_lock(tensor->backend);
    Sharing sharing = tensor->node->sharing == SHARING_UNCHANGED ? SHARING_UNCHANGED : SHARING_HANDLE;
    backend_unlock(tensor->backend);
    return move_elements(tensor, backend, sharing);
  }
  OpCall op;
  if (op_begin(&op, "to_backend", TENSORS(tensor), NO_TENSORS) && !backend)
    op_fail(&op, "the backend is NULL");
  return op_end(&op, op_ok(&op) ? op_view(&op, tensor, &tensor->layout) : NULL);
}
