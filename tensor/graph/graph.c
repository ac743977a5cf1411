#include "tensor/graph/backend.h"
#include "tensor/graph/bounds.h"

#include <stdlib.h>

static void join_list(GraphNode **newest, GraphNode *node) {
  node->newer = NULL;
  node->older = *newest;
  if (node->older)
    node->older->newer = node;
  *newest = node;
}

static void leave_list(GraphNode **newest, GraphNode *node) {
  *(node->newer ? &node->newer->older : newest) = node->older;
  if (node->older)
    node->older->newer = node->newer;
}

static void set_retained(kiln_backend *backend, GraphNode *node, bool is_retained) {
  if (node->is_retained == is_retained)
    return;
  node->is_retained = is_retained;
  if (is_retained) {
    join_list(&backend->retained, node);
    backend->retained_bytes += node_bytes(node);
    return;
  }
  leave_list(&backend->retained, node);
  backend->retained_bytes -= node_bytes(node);
  if (backend->accepted_bytes > backend->retained_bytes)
    backend->accepted_bytes = backend->retained_bytes;
}

GraphNode *node_create(kiln_backend *backend, GraphNodeKind kind, kiln_type type, int64_t size,
                       int operand_room) {
  GraphNode *node = malloc(sizeof *node + (size_t)operand_room * (sizeof(Edge) + sizeof(NodeUse)));
  if (!node)
    return NULL;
  *node = (GraphNode){.kind = kind,
                      .type = type,
                      .size = size,
                      .serial = ++backend->serial,
                      .operand_uses = (NodeUse *)&node->operands[operand_room]};
  if (kind != GRAPH_MEMORY)
    join_list(&backend->newest, node);
  return node;
}

void node_hold(kiln_backend *backend, GraphNode *node) {
  node->holders++;
  set_retained(backend, node, false);
}

void use_link(NodeUse *use, Edge *edge, GraphNode *reader) {
  GraphNode *node = edge->node;
  *use = (NodeUse){edge, reader, node->first_use, &node->first_use};
  if (use->next)
    use->next->link = &use->next;
  node->first_use = use;
  node->uses++;
}

static void use_unlink(NodeUse *use) {
  *use->link = use->next;
  if (use->next)
    use->next->link = use->link;
  use->edge->node->uses--;
}

void use_redirect(NodeUse *use, GraphNode *node, const Strided *layout) {
  use_unlink(use);
  *use->edge = (Edge){node, *layout};
  use_link(use, use->edge, use->reader);
}

void node_add_operand(GraphNode *node, GraphNode *operand, const Strided *layout) {
  int index = node->operand_count++;
  node->operands[index] = (Edge){operand, *layout};
  use_link(&node->operand_uses[index], &node->operands[index], node);
  node->is_traced |= operand->is_traced;
  if (node->depth <= operand->depth)
    node->depth = operand->depth + 1;
}

GraphNode *node_copy_of(kiln_backend *backend, const Edge *edge, kiln_type type) {
  GraphNode *copy = node_create(backend, GRAPH_POINTWISE, type, layout_size(&edge->layout), 1);
  if (copy)
    node_add_operand(copy, edge->node, &edge->layout);
  return copy;
}

/* The copy keeps the elements' order in memory, and the edge keeps its broadcasts. */
GraphNode *use_snapshot(kiln_backend *backend, NodeUse *use) {
  const Edge *edge = use->edge;
  Strided once = layout_without_repeats(&edge->layout);
  int axes[KILN_MAX_RANK];
  layout_order(&once, axes);
  GraphNode *copy = node_copy_of(backend, &(Edge){edge->node, layout_permute(&once, axes)}, edge->node->type);
  if (!copy)
    return NULL;
  Strided layout = layout_in_order(&once, axes);
  layout_broadcast(&layout, edge->layout.shape, layout.rank, &layout);
  use_redirect(use, copy, &layout);
  return copy;
}

/* Nodes that have died, linked through `older`. */
typedef struct Sweep {
  kiln_backend *backend;
  GraphNode *dead;
} Sweep;

static void leave_pending(kiln_backend *backend, GraphNode *node) {
  if (!is_pending(node))
    return;
  leave_list(&backend->newest, node);
  node->kind = GRAPH_MEMORY;
  node->depth = 0;
}

static void list_dead(Sweep *sweep, GraphNode *node) {
  leave_pending(sweep->backend, node);
  set_retained(sweep->backend, node, false);
  node->older = sweep->dead;
  sweep->dead = node;
}

/* A kernel node writes all its outputs or none, so they die together. */
static void list_if_dead(Sweep *sweep, GraphNode *node) {
  const KernelNode *producer = node->producer;
  if (!is_dead(node)) {
    if (!is_pending(node) && !node->holders && !node->is_traced)
      set_retained(sweep->backend, node, true);
    return;
  }
  if (!producer) {
    list_dead(sweep, node);
    return;
  }
  for (int i = 0; i < producer->arg_count; i++)
    if (written_node(producer, i) && !is_dead(written_node(producer, i)))
      return;
  for (int i = 0; i < producer->arg_count; i++)
    if (written_node(producer, i) && is_pending(written_node(producer, i)))
      list_dead(sweep, written_node(producer, i));
}

static void drop_use(Sweep *sweep, NodeUse *use) {
  use_unlink(use);
  list_if_dead(sweep, use->edge->node);
}

static void drop_edges(Sweep *sweep, GraphNode *node) {
  while (node->operand_count)
    drop_use(sweep, &node->operand_uses[--node->operand_count]);
  KernelNode *producer = node->producer;
  for (int i = 0; producer && i < producer->arg_count; i++)
    if (written_node(producer, i))
      written_node(producer, i)->producer = NULL;
    else if (producer->args[i].edge.node)
      drop_use(sweep, &producer->args[i].use);
  if (producer)
    fused_kernel_release(producer->call);
  free(producer);
}

bool has_deleter(const GraphNode *node) {
  const kiln_handle *handle = node->handle;
  return handle && (handle->whole ? handle->whole : handle)->release;
}

static void free_dead(Sweep *sweep) {
  while (sweep->dead) {
    GraphNode *node = sweep->dead;
    sweep->dead = node->older;
    drop_edges(sweep, node);
    if (node->taint)
      taint_drop(node);
    memos_drop(sweep->backend, &node->memos);
    free(node->scheme);
    if (has_deleter(node)) {
      node->older = sweep->backend->foreign;
      sweep->backend->foreign = node;
    } else {
      kiln_handle_release(node->handle);
      free(node);
    }
  }
}

void node_collect(kiln_backend *backend, GraphNode *node) {
  Sweep sweep = {.backend = backend};
  list_if_dead(&sweep, node);
  free_dead(&sweep);
}

void kernel_node_drop(kiln_backend *backend, KernelNode *replaced) {
  Sweep sweep = {.backend = backend};
  for (int i = 0; i < replaced->arg_count; i++) {
    GraphNode *output = written_node(replaced, i);
    if (output && output->producer == replaced) {
      output->producer = NULL;
      list_if_dead(&sweep, output);
    } else if (!output && replaced->args[i].edge.node) {
      drop_use(&sweep, &replaced->args[i].use);
    }
  }
  free(replaced);
  free_dead(&sweep);
}

void nodes_complete(kiln_backend *backend, GraphNode *computed) {
  Sweep sweep = {.backend = backend};
  /* One of them may be another's only reader, or be dead already. An extra use keeps each from being listed
   * as dead before its own turn. */
  for (GraphNode *node = computed; node; node = node->next_visited) {
    node->uses++;
    leave_pending(backend, node);
  }
  for (GraphNode *node = computed; node; node = node->next_visited)
    drop_edges(&sweep, node);
  for (GraphNode *node = computed; node; node = node->next_visited) {
    node->uses--;
    list_if_dead(&sweep, node);
  }
  free_dead(&sweep);
}
