/* Decides which nodes a launch computes, and which of those it stores. */
#include "base/bits.h"
#include "runtime/capture.h"
#include "tensor/graph/planner.h"

/* A pointwise op that this many launches have computed and dropped is stored for the next. */
enum { MAX_RECOMPUTATIONS = 2 };

/* A pointwise op's launch may always wait for this many temporaries, however large. */
enum { MAX_LARGE_NEEDS = 4 };

enum { MAX_FUSED_FILL = 1 << 16 };

void group_need(FusionGroup *group, GraphNode *node) {
  for (int i = 0; i < group->need_count; i++)
    if (group->needs[i] == node)
      return;
  if (!is_available(node) && group->need_count < COUNT_OF(group->needs))
    group->needs[group->need_count++] = node;
}

static bool is_row_reduction(const GraphNode *node) {
  return !is_available(node) && node->producer && node->producer->row_function;
}

static bool is_fusible_pointwise(const kiln_backend *backend, const GraphNode *node) {
  if (planned_kind(node) != GRAPH_POINTWISE)
    return false;
  int recomputations = node->recomputations + node->notes.recomputations;
  return node->fusibility != FUSE_IF_USEFUL || (backend->fuses && recomputations < MAX_RECOMPUTATIONS);
}

/* A function's graph is complete, so an op that would be dropped too often is stored from the start. */
static bool has_many_readers(const kiln_backend *backend, const GraphNode *pointwise) {
  return backend->planner->plans_function && pointwise->fusibility == FUSE_IF_USEFUL &&
         unfinished_uses(pointwise) > MAX_RECOMPUTATIONS;
}

/* Looking ahead */

/* Whether a kernel's output can be an anchor: one `out` parameter must write all of it, and no other write
 * it. */
static bool takes_epilogue(const GraphNode *node) {
  const KernelNode *producer = node->producer;
  if (!producer || !producer->kernel || node->operand_count)
    return false;
  const Routine *kernel = producer->kernel->routine;
  int writers = 0;
  for (int i = 0; i < producer->arg_count; i++)
    if (producer->args[i].edge.node == node &&
        (writers++ || kernel->parameters.items[i].declared.role != KILN_OUT ||
         !layout_covers(&producer->args[i].edge.layout, node->size)))
      return false;
  return true;
}

typedef struct Surveyor {
  kiln_backend *backend;
  int budget;
  Survey found;
} Surveyor;

/* If a pointwise op reads the outputs of several kernels, it becomes the epilogue of the last to run, since
 * the others' results exist by then. */
static bool is_later(const GraphNode *node, const GraphNode *other) {
  return !other || node->depth > other->depth;
}

static void note_anchor(Survey *found, const Edge *anchor) {
  const GraphNode *other = found->anchor.node;
  found->joins_rows |=
      other && other != anchor->node && is_row_reduction(other) && is_row_reduction(anchor->node);
  if (is_later(anchor->node, other))
    found->anchor = *anchor;
}

static void survey(Surveyor *surveyor, GraphNode *pointwise, const Strided *whole);

/* `whole` is how the top of the survey sees the edge's reader, or NULL unless it sees each element once. */
static void survey_operand(Surveyor *surveyor, const Edge *edge, const Strided *whole) {
  if (is_available(edge->node) ||
      (!edge->node->producer && !is_fusible_pointwise(surveyor->backend, edge->node)))
    return;
  Strided seen;
  bool is_whole =
      whole && layout_covers(&edge->layout, edge->node->size) && layout_compose(whole, &edge->layout, &seen);
  if (edge->node->kind == GRAPH_POINTWISE)
    survey(surveyor, edge->node, is_whole ? &seen : NULL);
  else if (!is_whole)
    surveyor->found.spreads_a_row |= is_row_reduction(edge->node);
  else if (takes_epilogue(edge->node))
    note_anchor(&surveyor->found, &(Edge){edge->node, seen});
}

static void survey(Surveyor *surveyor, GraphNode *pointwise, const Strided *whole) {
  kiln_backend *backend = surveyor->backend;
  if (pointwise->visit == backend->visits || pointwise->fusibility == FUSE_UNPACKED || pointwise->is_concat ||
      surveyor->budget-- <= 0)
    return;
  pointwise->visit = backend->visits;
  for (int i = 0; i < pointwise->operand_count; i++)
    survey_operand(surveyor, &pointwise->operands[i], whole);
}

/* Returns whether there can be anything to find. */
static bool begin_survey(Surveyor *surveyor, kiln_backend *backend) {
  surveyor->backend = backend;
  surveyor->budget = MAX_FUSED_NODES;
  surveyor->found.anchor.node = NULL;
  surveyor->found.spreads_a_row = surveyor->found.joins_rows = false;
  backend->visits++;
  return backend->fuses;
}

Survey survey_pointwise(kiln_backend *backend, GraphNode *pointwise) {
  Surveyor surveyor;
  if (begin_survey(&surveyor, backend) && planned_kind(pointwise) == GRAPH_POINTWISE && pointwise->size) {
    Strided whole = pointwise_layout(pointwise);
    survey(&surveyor, pointwise, &whole);
  }
  return surveyor.found;
}

Survey survey_edge(kiln_backend *backend, const Edge *edge) {
  Surveyor surveyor;
  Strided whole = layout_dense(edge->layout.shape, edge->layout.rank);
  if (begin_survey(&surveyor, backend) && layout_size(&whole))
    survey_operand(&surveyor, edge, &whole);
  return surveyor.found;
}

/* A cut is large, so it stays out of the frames of functions that recurse. */
__attribute__((noinline)) static bool can_cut(const GraphNode *concat, const Strided *layout) {
  return concat_cut(concat, layout, &(ConcatCut){0});
}

static bool composes(const GraphNode *node, const Strided *layout, int *budget) {
  if (node->kind == GRAPH_POINTWISE && node->is_concat)
    return can_cut(node, layout);
  for (int i = 0; node->kind == GRAPH_POINTWISE && i < node->operand_count && (*budget)-- > 0; i++) {
    Strided seen;
    if (!layout_compose(layout, &node->operands[i].layout, &seen) ||
        !composes(node->operands[i].node, &seen, budget))
      return false;
  }
  return true;
}

bool fuses_through(const Edge *edge) {
  return layout_size(&edge->layout) == 0 || composes(edge->node, &edge->layout, &(int){MAX_FUSED_NODES});
}

/* A constant costs a kernel nothing to compute however often it reads it, but a large one would keep it from
 * its fastest ways to load. */
static bool is_small_fill(const kiln_backend *backend, const GraphNode *pointwise) {
  return backend->fuses && !pointwise->function && !pointwise->is_concat &&
         pointwise->size <= MAX_FUSED_FILL && pointwise->operands[0].node->kind == GRAPH_CONSTANT;
}

/* As an epilogue, such a cast would make the kernel before it store more. */
static bool widens_an_output(const GraphNode *pointwise) {
  const GraphNode *operand = pointwise->operands[0].node;
  return !pointwise->function && !pointwise->is_concat && operand->producer &&
         bytes_of(pointwise->type) > bytes_of(operand->type);
}

bool suits_prologue(kiln_backend *backend, GraphNode *node, bool is_read_once) {
  GraphNodeKind kind = planned_kind(node);
  if (kind != GRAPH_POINTWISE)
    return kind == GRAPH_CONSTANT || kind == GRAPH_IOTA;
  if (node->fusibility == FUSE_UNPACKED)
    return true;
  if (!is_read_once) {
    GraphNode *operand = node->operands[0].node;
    if (is_small_fill(backend, node))
      return true;
    return node->fusibility == FUSE_CAST &&
           (is_available(operand) || suits_prologue(backend, operand, false));
  }
  if (widens_an_output(node))
    return is_fusible_pointwise(backend, node);
  /* If the op can be the epilogue of a launch that must happen anyway, it costs nothing there. */
  Survey under = survey_pointwise(backend, node);
  return is_fusible_pointwise(backend, node) && !has_many_readers(backend, node) && !under.anchor.node &&
         !under.spreads_a_row;
}

/* Steps */

static int add_step(FusionGroup *group, VirtualStep step, GraphNode *node, const Strided *layout) {
  StepValue *value = &group->values[group->step_count];
  value->node = node;
  value->layout.offset = value->layout.rank = 0;
  if (layout)
    value->layout = *layout;
  step.part = (uint8_t)group->part;
  group->steps[group->step_count] = step;
  return group->step_count++;
}

static int add_scalar(FusionGroup *group, Literal value, kiln_type type, GraphNode *node) {
  group->values[group->step_count].scalar = value;
  return add_step(group, (VirtualStep){.kind = STEP_SCALAR, .type = (uint8_t)type}, node, NULL);
}

static void add_operand(const FusionGroup *group, VirtualStep *step, int operand) {
  step->operands[step->operand_count++] = (uint8_t)(operand - group->first_step);
}

static int visit(FusionGroup *group, GraphNode *node, const Strided *layout, bool must_load);

static int enter_pointwise(FusionGroup *group, GraphNode *pointwise, const Strided *layout) {
  if (group->fused_nodes == MAX_FUSED_NODES || group->room < pointwise->operand_count - 1)
    return -1;
  Strided *edges = group->entered[group->fused_nodes].edges;
  for (int i = 0; i < pointwise->operand_count; i++)
    if (planned_kind(pointwise->operands[i].node) != GRAPH_CONSTANT &&
        !layout_compose(layout, &pointwise->operands[i].layout, &edges[i]))
      return -1;
  group->fused_nodes++;
  group->room -= pointwise->operand_count - 1;
  VirtualStep step = {pointwise->function, .kind = pointwise->function ? STEP_CALL : STEP_CAST,
                      .type = (uint8_t)pointwise->type};
  /* The parts of a packed node are stored, so that what they were made from can go. */
  for (int i = 0; i < pointwise->operand_count; i++)
    add_operand(group, &step,
                visit(group, pointwise->operands[i].node, &edges[i], pointwise->fusibility == FUSE_UNPACKED));
  return add_step(group, step, pointwise, layout);
}

static int add_part(FusionGroup *group, int axis, int64_t start) {
  VirtualStep part = {.kind = STEP_PART, .type = KILN_BOOL, .axes = (uint16_t)(1U << axis), .granule = 1};
  if (start)
    add_operand(group, &part, add_scalar(group, (Literal){KILN_I64, (Bits)start}, KILN_I64, NULL));
  return add_step(group, part, NULL, NULL);
}

/* Each piece replaces the earlier ones from its start on. All but the first add a start and an edge. */
static int enter_concat(FusionGroup *group, GraphNode *concat, const Strided *layout) {
  if (group->fused_nodes == MAX_FUSED_NODES)
    return -1;
  ConcatCut *cut = &group->entered[group->fused_nodes].cut;
  if (!concat_cut(concat, layout, cut) || group->room < 2 * (cut->count - 1) ||
      group->fused_nodes + cut->count > MAX_FUSED_NODES)
    return -1;
  group->fused_nodes += cut->count;
  group->room -= 2 * (cut->count - 1);
  int outer = group->part, joined = -1;
  for (int i = 0; i < cut->count; i++) {
    VirtualStep step = {.kind = i ? STEP_SELECT : STEP_CAST, .type = (uint8_t)concat->type};
    if (cut->count > 1) {
      int part = add_part(group, cut->axis, cut->starts[i]);
      group->part = part - group->first_step + 1;
      if (i)
        add_operand(group, &step, part);
    }
    add_operand(group, &step, visit(group, cut->pieces[i].node, &cut->pieces[i].layout, false));
    group->part = outer;
    if (i)
      add_operand(group, &step, joined);
    joined = add_step(group, step, i == cut->count - 1 ? concat : NULL, layout);
  }
  return joined;
}

/* A reduction can be a step if the space broadcasts it along as many elements as each of its rows has. */
static int enter_reduction(FusionGroup *group, GraphNode *node, const Strided *layout) {
  if (!group->takes_rows || group->part || !is_row_reduction(node) ||
      group->fused_nodes + 2 > MAX_FUSED_NODES || group->room < 1)
    return -1;
  const KernelNode *producer = node->producer;
  Strided rows = producer->args[0].edge.layout, seen;
  rows.rank--;
  if (!layout_compose(layout, &rows, &seen))
    return -1;
  unsigned axes = 0;
  int64_t length = 1;
  for (int axis = layout->rank - 1; axis >= 0; axis--)
    if (layout->strides[axis] == 0 && layout->shape[axis] > 1) {
      seen.strides[axis] = length * rows.strides[rows.rank];
      length *= layout->shape[axis];
      axes |= 1U << axis;
    }
  if (length != rows.shape[rows.rank] || (group->row_axes && group->row_axes != axes))
    return -1;
  group->row_axes = axes;
  group->fused_nodes += 2;
  group->room--;
  VirtualStep cast = {.kind = STEP_CAST, .type = (uint8_t)producer->type};
  bool is_guarded = group->guards_rows && producer->guarded_row_function;
  VirtualStep call = {is_guarded ? producer->guarded_row_function : producer->row_function, .kind = STEP_CALL,
                      .type = (uint8_t)node->type};
  add_operand(group, &cast, visit(group, producer->args[0].edge.node, &seen, false));
  add_operand(group, &call, add_step(group, cast, NULL, NULL));
  add_operand(group, &call,
              add_step(group, (VirtualStep){.kind = STEP_INSIDE, .type = KILN_BOOL}, NULL, NULL));
  add_operand(group, &call, add_scalar(group, producer->row_argument, producer->type, NULL));
  return add_step(group, call, node, layout);
}

int fuse_result(FusionGroup *group, GraphNode *node, const Strided *layout) {
  VirtualStep leaf = {.type = (uint8_t)node->type};
  if (node->kind == GRAPH_CONSTANT)
    return add_scalar(group, node->constant, node->type, node);
  if (node->kind == GRAPH_POINTWISE)
    return node->is_concat ? enter_concat(group, node, layout) : enter_pointwise(group, node, layout);
  if (node->kind == GRAPH_IOTA && group->room >= layout->rank) {
    group->room -= layout->rank;
    leaf.kind = STEP_POSITION;
    return add_step(group, leaf, node, layout);
  }
  if (node == group->anchor.node && layout_equal(layout, &group->anchor.layout)) {
    leaf.kind = STEP_STORED;
    return add_step(group, leaf, node, layout);
  }
  return enter_reduction(group, node, layout);
}

/* Whether a function's launch would repeat the op for so many elements that a launch of its own costs less. */
static bool is_spread_widely(const kiln_backend *backend, const GraphNode *pointwise, const Strided *layout) {
  enum { LEAST_REPEATS = 16, LEAST_ELEMENTS = 1 << 14 };
  return backend->planner->plans_function && backend->traits.launches_cheaply && pointwise->function &&
         pointwise->fusibility == FUSE_IF_USEFUL &&
         layout_size(layout) >= max64(LEAST_REPEATS * pointwise->size, LEAST_ELEMENTS);
}

/* An op that could be a kernel's epilogue is left for that, if this launch sees only a slice or a broadcast
 * of it. */
static bool is_worth_fusing(FusionGroup *group, GraphNode *pointwise, const Strided *layout) {
  if (!is_fusible_pointwise(group->backend, pointwise))
    return false;
  if (layout_size(layout) == pointwise->size)
    return true;
  const GraphNode *anchor = survey_pointwise(group->backend, pointwise).anchor.node;
  return anchor ? group->takes_rows && is_row_reduction(anchor)
                : !has_many_readers(group->backend, pointwise) &&
                      !is_spread_widely(group->backend, pointwise, layout);
}

/* A launch's inputs are all in memory at once. So a long sum of large matmuls is stored every few terms. */
static void limit_needs(FusionGroup *group, GraphNode *pointwise, int first_need) {
  size_t bytes = 0;
  for (int i = first_need; i < group->need_count; i++)
    bytes += group->needs[i]->holders ? 0 : node_bytes(group->needs[i]) / MAX_LARGE_NEEDS;
  if (bytes > node_bytes(pointwise) && bytes > retention_limit(group->backend) / MAX_LARGE_NEEDS) {
    group->need_count = first_need;
    group_need(group, pointwise);
  }
}

static bool is_one_number(const Strided *layout) {
  return layout_size(layout) > 1 && layout_span(layout).shape[0] == 1;
}

static int visit(FusionGroup *group, GraphNode *node, const Strided *layout, bool must_load) {
  GraphNodeKind kind = planned_kind(node);
  for (int i = group->first_step; i < group->step_count; i++)
    if (group->values[i].node == node &&
        (kind == GRAPH_CONSTANT ||
         (group->steps[i].part == group->part && layout_equal(&group->values[i].layout, layout)))) {
      group->room++;
      /* One number, such as a learning rate, is no reason for two results to share a launch. */
      if (i < group->oldest_shared && kind != GRAPH_CONSTANT && !is_one_number(layout))
        group->oldest_shared = i;
      return i;
    }
  bool loads =
      kind == GRAPH_POINTWISE ? must_load || !is_worth_fusing(group, node, layout) : kind == GRAPH_MEMORY;
  int first_need = group->need_count, step = loads ? -1 : fuse_result(group, node, layout);
  if (group->need_count - first_need > MAX_LARGE_NEEDS && node->fusibility == FUSE_IF_USEFUL)
    limit_needs(group, node, first_need);
  if (step >= 0)
    return step;
  group_need(group, node);
  return add_step(group, (VirtualStep){.kind = STEP_LOAD, .type = (uint8_t)node->type}, node, layout);
}

int fuse_operand(FusionGroup *group, GraphNode *node, const Strided *layout) {
  return visit(group, node, layout, false);
}

/* Shows the sibling in the space, if it has an element for each of the space's, or for each row. */
static bool place_sibling(const FusionGroup *group, const GraphNode *sibling, Strided *layout) {
  bool is_pointwise = is_fusible_pointwise(group->backend, sibling) && sibling->fusibility != FUSE_PACKED;
  if (is_pointwise) {
    *layout = pointwise_layout(sibling);
    if (layout_same_shape(layout, &group->space))
      return true;
  }
  Strided rows = group->space;
  for (int axis = 0; axis < rows.rank; axis++)
    rows.shape[axis] = group->row_axes >> axis & 1 ? 1 : rows.shape[axis];
  rows = layout_dense(rows.shape, rows.rank);
  return group->row_axes && (is_pointwise || is_row_reduction(sibling)) &&
         sibling->size == layout_size(&rows) &&
         layout_broadcast(&rows, group->space.shape, rows.rank, layout);
}

bool fuse_sibling(FusionGroup *group, GraphNode *sibling) {
  Strided layout;
  if (!sibling->notes.is_wanted || group->need_count || group->room < 2 ||
      !place_sibling(group, sibling, &layout))
    return false;
  int steps = group->step_count, room = group->room--, fused_nodes = group->fused_nodes;
  unsigned row_axes = group->row_axes;
  group->oldest_shared = steps;
  group->guards_rows |= sibling->size < layout_size(&layout);
  visit(group, sibling, &layout, false);
  if (group->oldest_shared < steps && group->need_count == 0 && group->row_axes == row_axes)
    return group->step_count > steps;
  group->step_count = steps;
  group->room = room;
  group->fused_nodes = fused_nodes;
  group->row_axes = row_axes;
  group->need_count = 0;
  return false;
}

/* Stores */

void fuse_store(FusionGroup *group, int step, GraphNode *node, const Strided *layout) {
  VirtualStep store = {.kind = STEP_STORE, .type = (uint8_t)node->type};
  add_operand(group, &store, step);
  group->steps[add_step(group, store, node, layout)].part = group->steps[step].part;
}

static int edge_count(const GraphNode *node) {
  return node->kind == GRAPH_POINTWISE ? node->operand_count : 1;
}

static GraphNode *edge_target(const GraphNode *node, int i) {
  return node->kind == GRAPH_POINTWISE ? node->operands[i].node : node->producer->args[0].edge.node;
}

static void count_inner_uses(FusionGroup *group) {
  for (int i = group->first_step; i < group->step_count; i++) {
    GraphNode *node = group->values[i].node;
    if (node) {
      node->inner_uses = 0;
      node->is_counted = node->is_stored = node->survives = false;
    }
  }
  for (int i = group->first_step; i < group->step_count; i++) {
    GraphNode *node = group->values[i].node;
    if (!computes(group, i) || node->is_counted)
      continue;
    node->is_counted = true;
    for (int edge = 0; edge < edge_count(node); edge++)
      edge_target(node, edge)->inner_uses++;
  }
  if (group->copied)
    group->copied->inner_uses++;
}

static bool outlives_launch(const FusionGroup *group, const GraphNode *node) {
  return (node->holders && node != group->delivered) || unfinished_uses(node) > node->inner_uses ||
         node->survives;
}

/* Whether the step gives each of its node's elements once, or once for each row. */
static bool is_storable(const FusionGroup *group, const StepValue *value) {
  Strided layout = value->layout;
  bool is_per_row = true;
  for (int axis = 0; axis < layout.rank; axis++)
    is_per_row &= !(group->row_axes >> axis & 1) || layout.strides[axis] == 0;
  for (int axis = 0; is_per_row && axis < layout.rank; axis++)
    layout.shape[axis] = group->row_axes >> axis & 1 ? 1 : layout.shape[axis];
  return layout_covers(&layout, value->node->size);
}

/* Whether pending work outside the group reads the node. An alias does not count, since it is only a tensor
 * that holds the node. */
static bool has_outer_uses(const GraphNode *node) {
  int uses = 0;
  for (const NodeUse *use = node->first_use; use && uses <= node->inner_uses; use = use->next)
    uses += !use->reader->is_alias && !use->reader->notes.is_done;
  return uses > node->inner_uses;
}

/* A pointwise op that a tensor holds, but that no other work reads, is most likely a scope's temporary.
 * Nobody will ask for it, so it is not stored. */
static bool is_worth_storing(const FusionGroup *group, const GraphNode *node) {
  if (node->kind == GRAPH_OUTPUT)
    return outlives_launch(group, node);
  return node->notes.is_wanted || (node->fusibility == FUSE_IF_USEFUL && has_outer_uses(node));
}

/* The steps are taken backwards, so that each node's readers come before it. By its turn, a node `survives`
 * if one of them stays pending after the launch. */
void fuse_stores(FusionGroup *group, const GraphNode *result) {
  count_inner_uses(group);
  int whole =
      group->first_step; /* A later step for the result is a sibling's view, perhaps of only a part. */
  while (whole < group->step_count && group->values[whole].node != result)
    whole++;
  for (int i = group->step_count - 1; i >= group->first_step; i--) {
    StepValue *value = &group->values[i];
    GraphNode *node = value->node;
    bool is_anchor = group->steps[i].kind == STEP_STORED;
    if (!node || node->is_stored || !(node == result ? i == whole : is_anchor || computes(group, i)))
      continue;
    bool has_place = node == result || is_anchor;
    if (node == result ||
        (is_worth_storing(group, node) && is_storable(group, value) && (has_place || group->room > 0))) {
      group->room -= !has_place;
      node->is_stored = true;
      fuse_store(group, i, node, &value->layout);
    }
    for (int edge = 0;
         !node->is_stored && !is_anchor && outlives_launch(group, node) && edge < edge_count(node); edge++)
      edge_target(node, edge)->survives = true;
  }
}

/* A launch that is recorded or captured reads its inputs again at each replay, so no later launch of the
 * schedule may overwrite one. Nor may a function's, but for an input that it updates. */
bool can_overwrite(kiln_backend *backend, const GraphNode *node, const GraphNode *heir, size_t bytes) {
  if (is_pending(node))
    return node_bytes(node) == bytes;
  if (backend->planner->plans_function)
    return node->is_traced && heir->heir_of == node->placeholder.input + 1 && node_bytes(node) == bytes;
  if (!kiln_handle_can_mut(node->handle) || kiln_handle_size(node->handle) != bytes)
    return false;
  return !node->notes.has_buffer || !(backend->client->recording || client_is_capturing(backend->client));
}

GraphNode *take_dead_input(FusionGroup *group, const GraphNode *stored, const Strided *layout) {
  for (int i = 0; i < group->step_count; i++) {
    GraphNode *node = group->values[i].node;
    if (group->steps[i].kind != STEP_LOAD || outlives_launch(group, node) || node->type != stored->type ||
        !layout_equal(&group->values[i].layout, layout) ||
        !can_overwrite(group->backend, node, stored, node_bytes(stored)))
      continue;
    int readers = 0;
    for (int other = 0; other < group->step_count; other++)
      readers += group->values[other].node == node;
    if (readers == 1) {
      node->survives = true;
      return node;
    }
  }
  return NULL;
}
