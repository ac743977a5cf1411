/* Concatenation. As a pointwise op it fuses both ways: each element is selected from among the parts, all of
 * which are computed there. Where that would waste too much, runs of parts are stored into the result one
 * after another instead. */
#include "base/bits.h"
#include "tensor/graph/fusion.h"

#include <stdlib.h>

enum {
  MAX_WASTE = 3, /* This many loads and ops may be computed for each element, and then not selected. */
  LAUNCH_ELEMENTS = 4096, /* A launch takes about as long as this many do in each resident program. */
};

/* Seeing through one */

/* The part's elements as if it went on for the whole of the concatenation's axis. */
static Strided extended_part(const GraphNode *concat, int operand, int64_t first, const Strided *whole) {
  Strided extended = concat->operands[operand].layout;
  extended.shape[concat->concat_axis] = whole->shape[concat->concat_axis];
  extended.offset -= first * extended.strides[concat->concat_axis];
  return extended;
}

/* With the axes before the concatenated one left out, each part is a range of positions. The view's axis that
 * moves fastest through those is cut where it passes from one range to the next. */
bool concat_cut(const GraphNode *concat, const Strided *view, ConcatCut *cut) {
  Strided whole = pointwise_layout(concat), positions = whole;
  for (int axis = 0; axis < concat->concat_axis; axis++)
    positions.strides[axis] = 0;
  if (!layout_compose(view, &positions, &positions))
    return false;
  int64_t step = 0, length = 1, unit = whole.strides[concat->concat_axis];
  cut->axis = cut->count = 0;
  for (int axis = 0; axis < view->rank; axis++)
    if (view->shape[axis] > 1 && llabs(positions.strides[axis]) > llabs(step)) {
      cut->axis = axis;
      step = positions.strides[axis];
      length = view->shape[axis];
    }
  positions.shape[cut->axis] = 1;
  Strided slice = layout_span(&positions);

  for (int64_t start = 0, size; start < length; start += size) {
    int64_t low = slice.offset + start * step, high = low + slice.shape[0] - 1, first = 0, end = 0;
    int operand = -1;
    while (end * unit <= low) {
      first = end;
      end += concat->operands[++operand].layout.shape[concat->concat_axis];
    }
    if (high >= end * unit)
      return false;
    int64_t room = step < 0 ? low - first * unit : end * unit - 1 - high;
    size = step ? min64(room / llabs(step) + 1, length - start) : 1;
    Strided piece = *view, part = extended_part(concat, operand, first, &whole);
    if (step) {
      piece.shape[cut->axis] = size;
      piece.offset += start * view->strides[cut->axis];
    }
    cut->starts[cut->count] = start;
    cut->pieces[cut->count].node = concat->operands[operand].node;
    if (!layout_compose(&piece, &part, &cut->pieces[cut->count++].layout))
      return false;
  }
  return true;
}

/* Making one */

static bool is_broadcast(const Strided *layout) {
  Strided once = layout_without_repeats(layout);
  return layout_size(&once) < layout_size(layout);
}

/* The result keeps the parts' order in memory, if all that are no broadcasts have the largest one's. */
static void choose_order(Tensors parts, int *axes) {
  const Strided *largest = NULL;
  for (size_t i = 0; i < parts.count; i++) {
    const Strided *part = &parts.items[i]->layout;
    if (!is_broadcast(part) && (!largest || layout_size(part) > layout_size(largest)))
      largest = part;
  }
  bool agree = largest != NULL;
  if (largest)
    layout_order(largest, axes);
  for (size_t i = 0; i < parts.count && agree; i++) {
    Strided part = layout_permute(&parts.items[i]->layout, axes);
    int own[KILN_MAX_RANK];
    layout_order(&part, own);
    for (int axis = 0; axis < part.rank; axis++)
      agree &= own[axis] == axis || is_broadcast(&part) || layout_size(&part) == 0;
  }
  for (int axis = 0; axis < KILN_MAX_RANK && !agree; axis++)
    axes[axis] = axis;
}

static Strided joined_layout(Tensors parts, int axis, const int *axes) {
  Strided whole = parts.items[0]->layout;
  for (size_t i = 1; i < parts.count; i++)
    whole.shape[axis] += parts.items[i]->layout.shape[axis];
  return layout_in_order(&whole, axes);
}

kiln_tensor *op_concat_few(OpCall *op, Tensors given, int axis, kiln_type type) {
  kiln_tensor *parts[MAX_STEP_OPERANDS];
  size_t count = 0;
  for (size_t i = 0; i < given.count; i++)
    if (size_of(given.items[i]))
      parts[count++] = op_operand(op, op_cast(op, given.items[i], type));
  if (!op_ok(op))
    return op->outermost->failure;
  if (count == 1)
    return is_broadcast(&parts[0]->layout) ? op_dense_copy(op, parts[0]) : parts[0];
  int axes[KILN_MAX_RANK];
  choose_order(given, axes);
  Strided whole = joined_layout(given, axis, axes);
  if (count == 0)
    return op_empty(op, whole.shape, whole.rank, type);
  GraphNode *node = node_create(op->backend, GRAPH_POINTWISE, type, layout_size(&whole), (int)count);
  for (size_t i = 0; node && i < count; i++) {
    Strided part = layout_permute(&parts[i]->layout, axes);
    node_add_operand(node, parts[i]->node, &part);
    node->is_concat = true;
    while (axes[node->concat_axis] != axis)
      node->concat_axis++;
  }
  return op_tensor(op, node, &whole);
}

/* About how many loads and ops give one element of the node. It stops counting once the budget is spent. */
static int work_under(const GraphNode *node, int *budget) {
  if (node->kind != GRAPH_POINTWISE || (*budget)-- <= 0)
    return node->kind != GRAPH_CONSTANT;
  int work = node->function != NULL;
  for (int i = 0; i < node->operand_count; i++)
    work += work_under(node->operands[i].node, budget);
  return work;
}

/* How many of the first parts are worth one launch. */
static size_t run_length(const OpCall *op, Tensors parts) {
  double size = 0, work = 0, useful = 0;
  double small = (double)LAUNCH_ELEMENTS * op->device->cores * op->device->programs_per_core;
  size_t length = 1;
  for (size_t i = 0; i < parts.count && i < MAX_STEP_OPERANDS; i++) {
    double elements = (double)size_of(parts.items[i]);
    int own = elements ? work_under(parts.items[i]->node, &(int){MAX_FUSED_NODES}) : 0;
    size += elements;
    work += own;
    useful += own * elements;
    if (size <= small || work * size - useful <= MAX_WASTE * size)
      length = i + 1;
  }
  return length;
}

/* Whether each part can be stored by the kernel that computes it, so that joining them takes no launch. One that
 * other work reads is stored for that anyway. */
static bool are_epilogues(const OpCall *op, Tensors parts) {
  for (size_t i = 0; i < parts.count; i++)
    if (parts.items[i]->node->uses ||
        !survey_edge(op->backend, &(Edge){parts.items[i]->node, parts.items[i]->layout}).anchor.node)
      return false;
  return parts.count > 1;
}

kiln_tensor *op_concat(OpCall *op, Tensors parts, int axis, kiln_type type) {
  bool stores_each = are_epilogues(op, parts);
  if (!stores_each && run_length(op, parts) == parts.count)
    return op_concat_few(op, parts, axis, type);
  int axes[KILN_MAX_RANK];
  choose_order(parts, axes);
  Strided whole = joined_layout(parts, axis, axes);
  kiln_tensor *y = op_view(op, op_empty(op, whole.shape, whole.rank, type), &whole);
  for (int64_t start = 0; parts.count && op_ok(op);) {
    Tensors run = {parts.items, stores_each ? 1 : run_length(op, parts)};
    kiln_tensor *joined = op_concat_few(op, run, axis, type);
    int64_t end = start + joined->layout.shape[axis];
    op_store(op, kiln_slice(y, axis, start, end, 1), joined);
    parts = (Tensors){parts.items + run.count, parts.count - run.count};
    start = end;
  }
  return y;
}
