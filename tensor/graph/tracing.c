/* What the graph knows of traced functions: placeholders, and the random stream's place in a trace. */
#include "tensor/graph/backend.h"

#include <stdlib.h>

static _Thread_local Tracing *current;

Tracing *tracing_begin(Tracing *tracing) {
  static atomic_uint_least64_t traces;
  Tracing *outer = current;
  tracing->number = ++traces;
  current = tracing;
  return outer;
}

void tracing_end(Tracing *outer) {
  current = outer;
}

void tracing_forget(Tracing *tracing, bool keeps_checks) {
  for (TracedMemo **link = &tracing->memos, *memo; (memo = *link);) {
    if (memo->is_check && keeps_checks) {
      link = &memo->next;
      continue;
    }
    *link = memo->next;
    kiln_tensor_release(memo->derived);
    free(memo);
  }
}

Tracing *current_tracing(const kiln_backend *backend) {
  return current && current->backend == backend ? current : NULL;
}

/* Its handle has a size, for the planner, but no memory. */
kiln_tensor *op_placeholder(OpCall *op, const Tracing *tracing, int input, kiln_type type, int64_t size,
                            const Strided *layout) {
  kiln_handle *handle = NULL;
  kiln_handle fields = {.device = op->backend->client->device, .size = (size_t)size * (size_t)bytes_of(type)};
  GraphNode *node = op_ok(op) && op_check(op, handle_create(&fields, &handle))
                        ? node_create(op->backend, GRAPH_MEMORY, type, size, 0)
                        : NULL;
  if (node) {
    node->handle = handle;
    node->is_traced = true;
    node->placeholder = (Placeholder){tracing->number, input};
  } else {
    kiln_handle_release(handle);
  }
  return op_tensor(op, node, layout);
}

bool is_traced(const kiln_tensor *x) {
  return x->node && x->node->is_traced;
}

bool op_has_elements(OpCall *op, const kiln_tensor *x) {
  if (op_ok(op) && is_traced(x))
    op_fail(op,
            "it needs the elements of a tensor that depends on a traced function's inputs or random numbers, "
            "which has none yet");
  return op_ok(op);
}

/* In a trace, each call gives the seed and the position at which its numbers start. */
void op_random(OpCall *op, uint64_t count, kiln_tensor **seed, kiln_tensor **first) {
  Tracing *tracing = op_ok(op) ? current_tracing(op->backend) : NULL;
  uint64_t unused = 0, *position = tracing     ? &tracing->random_count
                                   : op_ok(op) ? &op->backend->random_position
                                               : &unused;
  *first = kiln_scalar_int((int64_t)*position);
  *position += count;
  if (!tracing) {
    *seed = kiln_scalar_int(op_ok(op) ? (int64_t)op->backend->seed : 0);
    return;
  }
  kiln_tensor *state = tracing->random_state
                           ? tracing->random_state
                           : op_placeholder(op, tracing, tracing->random_input, KILN_I64, 2, &(Strided){0});
  if (op_ok(op) && !tracing->random_state)
    tracing->random_state = kiln_tensor_retain(state);
  *seed = state;
  *first = kiln_add(op_view(op, state, &(Strided){.offset = 1}), *first);
}
