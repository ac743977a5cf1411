/* Forms the fusion group that computes a node: which kernel it launches, and on what arguments. */
#include "base/bits.h"
#include "tensor/graph/bounds.h"
#include "tensor/graph/fusion.h"

#include <string.h>

static void start_group(FusionGroup *group, int parameter_count, int room) {
  group->need_count = group->step_count = group->first_step = group->fused_nodes = group->oldest_shared = 0;
  group->part = 0;
  group->anchor.node = group->copied = group->delivered = NULL;
  group->takes_rows = group->guards_rows = group->may_reuse = false;
  group->row_axes = 0;
  group->producer = NULL;
  group->kernel = NULL;
  group->type = KILN_F32;
  group->parameter_count = parameter_count;
  group->room = room - 2; /* The result and the anchor always have a place. */
}

/* Arguments */

/* The caller fills in the argument's layout or scalar. */
static ScheduleArg *set_parameter(FusionGroup *group, int index, kiln_role role, ScheduleArgKind kind,
                                  kiln_type type) {
  group->parameters[index] = (FusedParameter){(uint8_t)role, .type = (uint8_t)type};
  ScheduleArg *arg = &group->args[index];
  arg->kind = kind;
  arg->type = type;
  arg->buffer = NO_BUFFER;
  return arg;
}

/* With KILN_NO_TYPE, a parameter of the kernel's own keeps the type that it was declared with. */
static void set_scalar(FusionGroup *group, int index, Literal value, kiln_type type) {
  set_parameter(group, index, KILN_SCALAR, SCHEDULE_SCALAR, type)->scalar = value;
}

/* An input with no elements needs no memory, so its node need not be computed. */
static void set_tensor(FusionGroup *group, int index, kiln_role role, GraphNode *node,
                       const Strided *layout) {
  bool is_empty = layout_size(layout) == 0;
  ScheduleArgKind kind = role != KILN_IN ? SCHEDULE_WRITE : is_empty ? SCHEDULE_SHAPE : SCHEDULE_READ;
  ScheduleArg *arg = set_parameter(group, index, role, kind, node->type);
  arg->layout = *layout;
  if (is_empty)
    arg->layout.offset = 0;
  group->nodes[index] = node;
  group->donors[index] = NULL;
}

static void set_shape(FusionGroup *group, int index, kiln_role role, kiln_type type, const Strided *shape) {
  Strided *layout = &set_parameter(group, index, role, SCHEDULE_SHAPE, type)->layout;
  layout->rank = shape->rank;
  layout->offset = 0;
  memcpy(layout->shape, shape->shape, sizeof layout->shape);
  memset(layout->strides, 0, sizeof layout->strides);
}

/* Makes the parameter stand for the steps since the last virtual one. Its argument gives only the shape. */
static void set_virtual(FusionGroup *group, int index, kiln_type type, const Strided *space) {
  set_shape(group, index, KILN_IN, type, space);
  group->parameters[index].first_step = (uint8_t)group->first_step;
  group->parameters[index].step_count = (uint8_t)(group->step_count - group->first_step);
  group->first_step = group->step_count;
}

/* Loads along a stride of 0 are slow, and repeat the work that follows. Returns the axes that are left. */
static unsigned drop_broadcast_axes(const Strided *layout, bool drops_single, Strided *dropped) {
  unsigned axes = 0;
  int rank = 0;
  for (int axis = 0; axis < layout->rank; axis++) {
    if (layout->shape[axis] == 1 ? drops_single : layout->strides[axis] == 0)
      continue;
    dropped->shape[rank] = layout->shape[axis];
    dropped->strides[rank++] = layout->strides[axis];
    axes |= 1U << axis;
  }
  dropped->rank = rank;
  dropped->offset = layout->offset;
  return axes;
}

static void add_index(FusionGroup *group, int64_t value) {
  set_scalar(group, group->parameter_count++, (Literal){KILN_I64, (Bits)value}, KILN_I64);
}

static void add_step_parameters(FusionGroup *group, int source, VirtualStep *step, const StepValue *value) {
  if (step->kind > STEP_POSITION)
    return;
  int index = step->parameter = (uint8_t)group->parameter_count;
  if (step->kind == STEP_SCALAR) {
    set_scalar(group, group->parameter_count++, value->scalar, step->type);
    return;
  }
  Strided layout;
  step->axes = (uint16_t)drop_broadcast_axes(&value->layout, step->kind == STEP_POSITION, &layout);
  if (step->kind == STEP_POSITION) {
    add_index(group, layout.offset);
    for (int axis = 0; axis < layout.rank; axis++)
      add_index(group, layout.strides[axis]);
    return;
  }
  set_tensor(group, group->parameter_count++, step->kind == STEP_LOAD ? KILN_IN : KILN_OUT, value->node,
             &layout);
  group->parameters[index].source = (uint8_t)source;
  group->parameters[index].axes = (uint8_t)step->axes;
  /* A result with one element for each row is small, and the runtime could not prove it safe in place. */
  if (group->may_reuse && step->kind == STEP_STORE && layout_size(&layout) == layout_size(&group->space))
    group->donors[index] = take_dead_input(group, value->node, &value->layout);
}

/* A part of the last axis keeps its vectors aligned if the compiler knows that its start does. */
static void align_part(FusionGroup *group, int source, int step) {
  VirtualStep *part = &group->steps[step];
  if (part->kind != STEP_PART || !part->operand_count ||
      part->axes != 1U << (group->args[source].layout.rank - 1))
    return;
  Bits *start = &group->values[step - 1].scalar.bits;
  part->granule = *start % VECTOR_GRANULE ? 1 : VECTOR_GRANULE;
  *start /= part->granule;
}

static void add_parameters(FusionGroup *group) {
  for (int source = 0, own = group->parameter_count; source < own && group->need_count == 0; source++) {
    int first = group->parameters[source].first_step, end = first + group->parameters[source].step_count;
    for (int i = first; i < end; i++)
      align_part(group, source, i);
    for (int i = first; i < end; i++)
      add_step_parameters(group, source, &group->steps[i], &group->values[i]);
  }
}

/* Launches of pointwise ops alone */

static void start_pointwise(FusionGroup *group, const Strided *space, bool takes_rows) {
  start_group(group, 1, MAX_FUSED_PARAMETERS);
  group->space = layout_dense(space->shape, space->rank);
  group->takes_rows = takes_rows;
}

static bool finish_pointwise(FusionGroup *group, const Strided *result) {
  if (group->need_count)
    return true;
  if (!group_choose_tiles(group, result))
    return false;
  set_virtual(group, 0, KILN_U8, &group->space);
  add_parameters(group);
  return true;
}

typedef struct Siblings {
  GraphNode *const *nodes;
  int count;
} Siblings;

/* Returns whether any was added. */
static bool fuse_siblings(FusionGroup *group, Siblings siblings) {
  bool has_any = false;
  for (int i = 0; i < siblings.count; i++)
    has_any |= fuse_sibling(group, siblings.nodes[i]);
  return has_any;
}

static bool finish_result(FusionGroup *group, GraphNode *node, const Strided *layout) {
  if (group->need_count == 0)
    fuse_stores(group, node);
  group->may_reuse = true;
  return finish_pointwise(group, layout);
}

/* `layout` shows the node in the space. */
static bool group_pointwise(FusionGroup *group, GraphNode *node, const Strided *layout, bool takes_rows,
                            Siblings siblings) {
  start_pointwise(group, layout, takes_rows);
  if (fuse_result(group, node, layout) < 0)
    return false;
  fuse_siblings(group, siblings);
  return finish_result(group, node, layout);
}

static void group_store(FusionGroup *group, const KernelNode *producer) {
  const Edge *from = &producer->args[0].edge, *to = &producer->args[1].edge;
  for (bool takes_rows = group->backend->fuses;; takes_rows = false) {
    start_pointwise(group, &to->layout, takes_rows);
    fuse_store(group, fuse_operand(group, from->node, &from->layout), to->node, &to->layout);
    if (finish_pointwise(group, &to->layout))
      return;
  }
}

/* For a node with one element for each row of a reduction, if more reductions of those rows can share its launch:
 * ones that its input needs, as a variance's does; ones that the node `joins`; or its siblings. The space gets
 * the rows' axis back. */
static bool group_rows(FusionGroup *group, GraphNode *node, Strided layout, const KernelNode *reduction,
                       bool joins, Siblings siblings) {
  const Edge *rows = &reduction->args[0].edge;
  if (!reduction->row_function || layout.rank == KILN_MAX_RANK || !group->backend->fuses)
    return false;
  bool is_nested = survey_pointwise(group->backend, rows->node).spreads_a_row;
  if (!is_nested && !joins && siblings.count == 0)
    return false;
  layout.shape[layout.rank] = rows->layout.shape[rows->layout.rank - 1];
  layout.strides[layout.rank++] = 0;
  start_pointwise(group, &layout, true);
  group->guards_rows = !is_nested;
  if (fuse_result(group, node, &layout) < 0)
    return false;
  bool has_siblings = fuse_siblings(group, siblings);
  return (is_nested || joins || has_siblings) && finish_result(group, node, &layout);
}

/* Launches of an op's kernel */

static void add_input(FusionGroup *group, const KernelNode *producer, int index) {
  const Edge *edge = &producer->args[index].edge;
  bool has_elements = layout_size(&edge->layout) > 0;
  if (has_elements && group->room > 0 &&
      suits_prologue(group->backend, edge->node, producer->inlined >> index & 1)) {
    group->room--;
    if (fuse_result(group, edge->node, &edge->layout) >= 0) {
      set_virtual(group, index, edge->node->type, &edge->layout);
      return;
    }
  }
  if (has_elements)
    group_need(group, edge->node);
  set_tensor(group, index, KILN_IN, edge->node, &edge->layout);
}

static void start_kernel(FusionGroup *group, const KernelNode *producer) {
  const Routine *kernel = producer->kernel->routine;
  int count = kernel->parameters.count;
  int free_slots = MAX_SLOTS - SLOT_DIMENSIONS - kernel->dimensions.count - count * (1 + KILN_MAX_RANK);
  start_group(group, count, (int)min64(MAX_FUSED_PARAMETERS, free_slots / (1 + KILN_MAX_RANK)));
  group->producer = producer;
  group->kernel = producer->kernel;
  group->type = producer->type;
  group->defines = (OpDefines){producer->defines, producer->define_count};
  for (int i = 0; i < producer->arg_count; i++) {
    const KernelArg *arg = &producer->args[i];
    kiln_role role = kernel->parameters.items[i].declared.role;
    if (role == KILN_SCALAR)
      set_scalar(group, i, arg->scalar, KILN_NO_TYPE);
    else if (role == KILN_IN)
      add_input(group, producer, i);
    else
      set_tensor(group, i, role, arg->edge.node, &arg->edge.layout);
  }
  /* The record of faults is empty, unless the launch is given a slot in it. */
  if (count == producer->arg_count + CHECK_PARAMETERS) {
    set_shape(group, count - 2, KILN_OUT, KILN_I64, &(Strided){.rank = 1});
    set_scalar(group, count - 1, (Literal){KILN_I64, 0}, KILN_NO_TYPE);
  }
}

/* Starts the launch of the anchor's kernel, and gives the parameter that writes it, or -1. `anchor` shows that
 * output in some shape, and `layout` gets the inverse, which shows that shape in the parameter's. */
static int start_epilogue(FusionGroup *group, const Edge *anchor, Strided *layout) {
  const KernelNode *producer = anchor->node->producer;
  int index = 0;
  while (producer->args[index].edge.node != anchor->node)
    index++;
  const Edge *stored = &producer->args[index].edge;
  Strided inverse = layout_invert(&anchor->layout);
  if (!layout_compose(&stored->layout, &inverse, layout))
    return -1;
  start_kernel(group, producer);
  group->anchor = *stored;
  return group->room < 0 ? -1 : index;
}

static void finish_epilogue(FusionGroup *group, int index) {
  set_virtual(group, index, group->anchor.node->type, &group->anchor.layout);
  add_parameters(group);
}

static bool reads(const GraphNode *node, const GraphNode *source, int *budget) {
  bool is_found = node == source;
  for (int i = 0;
       planned_kind(node) == GRAPH_POINTWISE && i < node->operand_count && !is_found && (*budget)-- > 0; i++)
    is_found = reads(node->operands[i].node, source, budget);
  return is_found;
}

/* Whether an epilogue waits for its own kernel, as when it mixes the result's columns. Each need would then take a
 * launch, where one after the kernel does all. */
static bool needs_anchor(const FusionGroup *group) {
  for (int i = 0; i < group->need_count; i++)
    if (reads(group->needs[i], group->anchor.node, &(int){MAX_FUSED_NODES}))
      return true;
  return false;
}

static bool group_epilogue(FusionGroup *group, GraphNode *pointwise, const Edge *anchor) {
  Strided layout;
  int index = start_epilogue(group, anchor, &layout);
  if (index < 0 || fuse_result(group, pointwise, &layout) < 0 || needs_anchor(group))
    return false;
  if (group->need_count == 0)
    fuse_stores(group, pointwise);
  finish_epilogue(group, index);
  return true;
}

/* Has a kernel write its result straight to where an op_store would copy it. */
static bool group_stored_epilogue(FusionGroup *group, const KernelNode *store) {
  const Edge *from = &store->args[0].edge, *to = &store->args[1].edge;
  Survey under = survey_edge(group->backend, from);
  Strided layout, source, target;
  int index = under.anchor.node && !under.spreads_a_row ? start_epilogue(group, &under.anchor, &layout) : -1;
  if (index < 0 || !layout_compose(&layout, &from->layout, &source) ||
      !layout_compose(&layout, &to->layout, &target))
    return false;
  int step = fuse_operand(group, from->node, &source);
  group->copied = from->node;
  /* A kernel node cannot stay pending for one of its outputs while the others are computed. */
  if (store->delivers && __builtin_popcountll(group->producer->written) == 1)
    group->delivered = from->node;
  if (group->need_count == 0)
    fuse_stores(group, NULL);
  fuse_store(group, step, to->node, &target);
  finish_epilogue(group, index);
  return true;
}

/* Nothing fuses into a caller's own kernel. */
static void group_call(FusionGroup *group, const KernelNode *producer) {
  start_group(group, producer->arg_count, 0);
  group->producer = producer;
  for (int i = 0; i < producer->arg_count; i++) {
    const KernelArg *arg = &producer->args[i];
    kiln_role role = kiln_kernel_parameter(producer->call->kernel, (size_t)i)->role;
    if (role == KILN_SCALAR)
      set_scalar(group, i, arg->scalar, KILN_NO_TYPE);
    else
      set_tensor(group, i, role, arg->edge.node, &arg->edge.layout);
    if (group->args[i].kind == SCHEDULE_READ)
      group_need(group, arg->edge.node);
  }
}

static void group_output(FusionGroup *group, GraphNode *node, Siblings siblings) {
  const KernelNode *producer = node->producer;
  if (producer->call) {
    group_call(group, producer);
  } else if (!producer->kernel) {
    if (!group_stored_epilogue(group, producer))
      group_store(group, producer);
  } else if (!group_rows(group, node, layout_dense(&node->size, 1), producer, false, siblings)) {
    start_kernel(group, producer);
    add_parameters(group);
  }
}

static void group_elementwise(FusionGroup *group, GraphNode *node, Siblings siblings) {
  Strided layout = node->kind == GRAPH_POINTWISE ? pointwise_layout(node) : layout_dense(&node->size, 1);
  Survey under = survey_pointwise(group->backend, node);
  if (under.spreads_a_row && group_pointwise(group, node, &layout, true, siblings))
    return;
  if (under.anchor.node &&
      (group_rows(group, node, layout, under.anchor.node->producer, under.joins_rows, siblings) ||
       group_epilogue(group, node, &under.anchor)))
    return;
  group_pointwise(group, node, &layout, false, siblings);
}

void group_for_node(FusionGroup *group, GraphNode *node, GraphNode *const *siblings, int sibling_count) {
  if (node->producer) {
    group_output(group, node, (Siblings){siblings, sibling_count});
  } else if (node->fusibility == FUSE_PACKED) {
    start_group(group, 0, 0);
    for (int i = 0; i < node->operand_count; i++)
      if (node->operands[i].node->kind == GRAPH_POINTWISE || node->operands[i].node->kind == GRAPH_OUTPUT)
        group_need(group, node->operands[i].node);
  } else if (node->kind == GRAPH_OUTPUT || node->size == 0) {
    start_group(group, 1, 0);
    group->space = layout_dense(&node->size, 1);
    set_tensor(group, 0, KILN_OUT, node, &group->space);
  } else {
    group_elementwise(group, node, (Siblings){siblings, sibling_count});
  }
}
