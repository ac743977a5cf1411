/* Tensors that ops derive from an operand in memory, such as packed weights, and keep with it. */
#include "runtime/capture.h"
#include "tensor/graph/backend.h"

#include <stdlib.h>

/* This suits a forward op and a backward one, and pushes out what the losers of an autotuning run made. */
enum { MAX_MEMOS = 2 };

static Memo *unlink_memo(GraphNode *node, const Hash *key) {
  for (Memo **link = &node->memos; *link; link = &(*link)->next) {
    Memo *memo = *link;
    if (hash_equal(memo->key, *key)) {
      *link = memo->next;
      return memo;
    }
  }
  return NULL;
}

void memos_drop(kiln_backend *backend, Memo **list) {
  while (*list) {
    Memo *memo = *list;
    *list = memo->next;
    memo->derived.node->holders--;
    node_collect(backend, memo->derived.node);
    free(memo);
  }
}

/* The result is computed at once, since its edges would otherwise keep the operand alive. */
static Memo *make_memo(OpCall *op, kiln_tensor *derived, Hash key) {
  Memo *memo = op_evaluate_now(op, derived) && !is_pending(derived->node) ? malloc(sizeof *memo) : NULL;
  if (memo) {
    *memo = (Memo){key, {derived->node, derived->layout}, NULL};
    node_hold(op->backend, derived->node);
  }
  return memo;
}

static Hash memo_key(const kiln_tensor *x, Derive *derive, const void *options, size_t size) {
  size_t axis_bytes = (size_t)x->layout.rank * sizeof(int64_t);
  Hash key = hash_add(hash_bytes((const void *)&derive, sizeof derive), &x->layout.offset, sizeof(int64_t));
  key = hash_add(hash_add(key, x->layout.shape, axis_bytes), x->layout.strides, axis_bytes);
  return size ? hash_add(key, options, size) : key;
}

kiln_tensor *op_memoized_in_trace(OpCall *op, kiln_tensor *x, Derive *derive, const void *options,
                                  size_t size, bool is_check) {
  Tracing *tracing = current_tracing(op->backend);
  Hash key = hash_add(memo_key(x, derive, options, size), &x->node->serial, sizeof x->node->serial);
  for (const TracedMemo *memo = tracing ? tracing->memos : NULL; memo; memo = memo->next)
    if (hash_equal(memo->key, key))
      return op_tensor(op, memo->derived->node, &memo->derived->layout);
  kiln_tensor *derived = derive(op, x, options);
  if (!tracing || !op_ok(op))
    return derived;
  TracedMemo *memo = malloc(sizeof *memo);
  if (op_check(op, memo ? KILN_OK : out_of_host_memory()) && memo) {
    *memo = (TracedMemo){key, kiln_tensor_retain(derived), is_check, tracing->memos};
    tracing->memos = memo;
  }
  return derived;
}

kiln_tensor *op_memoized(OpCall *op, kiln_tensor *x, Derive *derive, const void *options, size_t size) {
  x = op_operand(op, x);
  if (!op_ok(op))
    return x;
  GraphNode *node = x->node;
  kiln_client *client = op->backend->client;
  if (node->is_traced)
    return op_memoized_in_trace(op, x, derive, options, size, false);
  if (is_pending(node) || is_shared(node))
    return derive(op, x, options);
  Hash key = memo_key(x, derive, options, size);
  Memo *memo = unlink_memo(node, &key);
  if (!memo) {
    /* A launch that goes into a graph does not run now, so it would leave nothing to keep. */
    kiln_tensor *derived = derive(op, x, options);
    if (!op_ok(op) || derived->node == node || client->recording || client_is_capturing(client) ||
        !(memo = make_memo(op, derived, key)))
      return derived;
  }
  memo->next = node->memos;
  node->memos = memo;
  Memo **rest = &node->memos;
  for (int kept = 0; kept < MAX_MEMOS && *rest; kept++)
    rest = &(*rest)->next;
  memos_drop(op->backend, rest);
  return op_tensor(op, memo->derived.node, &memo->derived.layout);
}
