/* Memory that others can write, which is read as it is when an op is called.
 *
 * The invariant is that between ops, no pending node reads shared memory. An op that reads some finishes with
 * it before it returns, and an export first settles the work that reads what it shares. Only views share a
 * node with their operand, so only they see a write. */
#include "tensor/graph/backend.h"

bool is_shared(const GraphNode *node) {
  switch (node->sharing) {
  case SHARING_DLPACK: return atomic_load(&node->handle->owners) > 1;
  case SHARING_HANDLE: return !kiln_handle_can_mut(node->handle);
  default: return false;
  }
}

bool op_share(OpCall *op, kiln_tensor *x, Sharing sharing) {
  if (!op_ok(op))
    return false;
  GraphNode *node = x->node;
  node->is_alias = false;
  if (!op_evaluate_now(op, x) || sharing == SHARING_UNCHANGED || node->sharing == SHARING_UNCHANGED)
    return op_ok(op);
  if (!op_check(op, settle_readers(op->backend, node)))
    return false;
  if (sharing == SHARING_HANDLE || !is_shared(node))
    node->sharing = sharing;
  node->range = (ValueRange){0};
  memos_drop(op->backend, &node->memos);
  return true;
}

/* An alias keeps all that lies between its elements, even once the copy is made. */
static bool is_sparse(const Strided *layout) {
  Strided once = layout_without_repeats(layout);
  return 2 * layout_size(&once) < layout_span(layout).shape[0];
}

/* A packed node has no memory of its own to share. */
kiln_tensor *op_distinct(OpCall *op, kiln_tensor *result) {
  const GraphNode *node = result->node;
  if (!node || node->serial >= op->first_serial || node->scheme || !has_contents(node) || !size_of(result))
    return result;
  if (is_shared(node) || is_sparse(&result->layout))
    return op_pointwise(op, NULL, result->type, TENSORS(result));
  result = op_operand(op, result);
  if (!op_ok(op))
    return result;
  Strided span = layout_span(&result->layout), layout = result->layout;
  GraphNode *alias = node_create(op->backend, GRAPH_OUTPUT, result->type, span.shape[0], 1);
  if (alias) {
    alias->is_alias = true;
    node_add_operand(alias, result->node, &span);
  }
  layout.offset -= span.offset;
  return op_tensor(op, alias, &layout);
}

/* The first use of shared memory by the op's own nodes, which are the newest, up to `last_serial`. */
static NodeUse *find_shared_use(const OpCall *op, uint64_t last_serial) {
  for (const GraphNode *node = op->backend->newest; node && node->serial >= op->first_serial;
       node = node->older)
    for (int i = 0; i < input_count(node) && node->serial <= last_serial; i++) {
      NodeUse *use = input_use(node, i);
      if (use && is_shared(use->edge->node))
        return use;
    }
  return NULL;
}

void op_finish_host_access(OpCall *op) {
  Device *device = op->backend->client->device;
  if (device->server.sync && !device->server.set_stream)
    channel_drain(&device->channel);
}

/* An update that ran now would copy all of its operand, which the caller still holds. So it stays pending, on
 * copies of what it reads from shared memory. A packed result needs such copies of its parts too. */
void op_read_shared_now(OpCall *op, kiln_tensor *const *results, size_t count) {
  for (size_t i = 0; i < count && !op->updates; i++)
    if (results[i])
      op_evaluate_now(op, results[i]);
  uint64_t last_serial = op->backend->serial;
  for (NodeUse *use; op_ok(op) && (use = find_shared_use(op, last_serial));) {
    GraphNode *copy = use_snapshot(op->backend, use);
    op_check(op, copy ? evaluate_nodes(op->backend, &copy, 1) : out_of_host_memory());
  }
  op_finish_host_access(op);
}
