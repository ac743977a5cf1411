/* Layout propagation, in two walks.
 *
 * Forwards, each tile gets a preferred layout: dots and loads have one of their own, and other tiles take
 * their operands'. Backwards, each op asks for its operands in the layouts that it works in. A tile that can
 * be computed in any layout is materialised in each one that is asked for, so index arithmetic and most loads
 * never move between threads. Only what is pinned to its layout, or too dear to compute twice, is
 * converted. */
#include "plan/gpu/planner.h"

#include "base/bits.h"

/* The strengths of a preference, by where it comes from. */
enum { FROM_NOTHING, FROM_LOAD, FROM_DOT };
enum { SECTOR_BYTES = 32, SETTLING_ROUNDS = 3 };

/* The forward walk */

static Layout coalesced(const RolePlanner *r, const Op *access) {
  Contiguity contiguity = contiguity_for_threads(r->kernel, access);
  return blocked_layout(access->type, r->role->group, contiguity.axis, contiguity.vector);
}

static void prefer(const RolePlanner *r, const Op *op, Layout layout, int strength, bool is_pinned) {
  ValueLayouts *value = layouts_of(r, op);
  value->preferred = layout;
  value->strength = strength;
  value->is_pinned = is_pinned;
}

static void prefer_default(const RolePlanner *r, const Op *op, bool is_pinned) {
  prefer(r, op, blocked_layout(op->type, r->role->group, op->type.rank - 1, 4), FROM_NOTHING, is_pinned);
}

/* Takes another tile's preference if that is stronger, or as strong and pinned. */
static void adopt_preference(const RolePlanner *r, const Op *op, const Op *other) {
  ValueLayouts *value = layouts_of(r, op);
  const ValueLayouts *offer = layouts_of(r, other);
  if (other->type.rank == 0)
    return;
  if (2 * offer->strength + offer->is_pinned > 2 * value->strength + value->is_pinned)
    prefer(r, op, offer->preferred, offer->strength, value->is_pinned);
  value->is_pinned |= offer->is_pinned;
}

static void find_preferences(const RolePlanner *r, const Block *block, bool is_first_round);

static void find_flow_preferences(const RolePlanner *r, const Op *op, bool is_first_round) {
  for (int i = 0; i < op->results.count; i++) {
    const Op *result = op->results.items[i];
    if (is_first_round)
      prefer_default(r, result, true);
    if (is_loop(op)) {
      adopt_preference(r, result, loop_initial(op, i));
      prefer(r, loop_carried(op, i), layouts_of(r, result)->preferred, layouts_of(r, result)->strength, true);
    }
  }
  for (int i = 0; i < 2 && op->blocks[i]; i++) {
    const Block *block = op->blocks[i];
    find_preferences(r, block, is_first_round);
    for (int j = 0; (op->code != OP_WHILE || i == 1) && j < block->yields.count; j++) {
      /* A yield comes in every iteration, so it wins a tie with the initial value. */
      const ValueLayouts *yield = layouts_of(r, block->yields.items[j]);
      if (yield->strength > FROM_NOTHING && yield->strength >= layouts_of(r, op->results.items[j])->strength)
        prefer(r, op->results.items[j], yield->preferred, yield->strength, true);
    }
  }
  for (int i = 0; is_loop(op) && i < op->results.count; i++)
    layouts_of(r, loop_carried(op, i))->preferred = layouts_of(r, op->results.items[i])->preferred;
}

static void find_combination_preferences(const RolePlanner *r, const Op *op) {
  const ValueLayouts *strongest = layouts_of(r, arg(op, 0));
  for (int i = 1; i < op->args.count; i++)
    if (layouts_of(r, arg(op, i))->strength > strongest->strength)
      strongest = layouts_of(r, arg(op, i));
  Layout working = layouts_of(r, op)->working = strongest->preferred;
  Index kept = op->code == OP_SCAN ? ~0U : ~axis_bits(arg(op, 0)->type, op->axis);
  for (int i = 0; i < op->results.count; i++)
    prefer(r, op->results.items[i], keep_bits(&working, kept), strongest->strength, true);
}

static void find_preference(const RolePlanner *r, const Op *op) {
  ValueLayouts *value = layouts_of(r, op);
  prefer_default(r, op, false);
  value->is_cheap = op_table[op->code].class <= CLASS_VIEW && op->code != OP_TAKE &&
                    op->code != OP_RANDOM_BITS &&
                    !(op_table[op->code].flags & PRELUDE && is_float(op->type.element));
  for (int i = 0; i < op->args.count; i++) {
    value->is_cheap &= arg(op, i)->type.rank == 0 || layouts_of(r, arg(op, i))->is_cheap;
    if (is_elementwise(op->code))
      adopt_preference(r, op, arg(op, i));
  }
  if (op->code == OP_DOT) {
    prefer(r, op, r->kernel->dots[op->id]->result, FROM_DOT, true);
  } else if (is_access(op->code)) {
    prefer(r, op, coalesced(r, op), FROM_LOAD, op->code != OP_LOAD);
  } else if (op->code == OP_PERMUTE || op->code == OP_RESHAPE) {
    const ValueLayouts *operand = layouts_of(r, arg(op, 0));
    prefer(r, op, layout_of_view(op, &operand->preferred), operand->strength, operand->is_pinned);
  }
}

static void find_preferences(const RolePlanner *r, const Block *block, bool is_first_round) {
  FOR_EACH_OP (op, block) {
    if (is_flow(op))
      find_flow_preferences(r, op, is_first_round);
    else if (op->blocks[0])
      find_combination_preferences(r, op);
    else if (op->code != OP_PRINT)
      find_preference(r, op);
  }
}

/* The backward walk */

int find_materialization(const ValueLayouts *value, const Layout *layout) {
  for (int i = 0; i < value->materialized.count; i++)
    if (same_layout(&value->materialized.items[i].layout, layout))
      return i;
  return -1;
}

static void check_size(const RolePlanner *r, const Op *op, const Layout *layout) {
  if (register_count(layout) > MAX_THREAD_ELEMENTS)
    THROW_LIMIT(r->kernel, op,
                "a tile of type %s is too large for the GPU's registers: each of %d threads would hold %d "
                "elements, and the limit is %d",
                type_name(op->type).text, thread_count(r->role->group), register_count(layout),
                MAX_THREAD_ELEMENTS);
}

static void need(const RolePlanner *r, const Op *op, Layout layout) {
  ValueLayouts *value = layouts_of(r, op);
  if (op->type.rank == 0 || find_materialization(value, &layout) >= 0)
    return;
  check_size(r, op, &layout);
  PUSH(r->kernel->function->arena, value->materialized, (Materialization){.layout = layout});
}

/* Whether a warp's accesses in this layout use whole sectors of memory. The last doubling may come from the
 * next access, which finds the sector in the cache. */
static bool is_coalesced(const RolePlanner *r, const Op *access, const Layout *layout) {
  Contiguity contiguity = contiguity_of(r->kernel->function, access);
  Index along = axis_bits(access->type, contiguity.axis), next = lowest_bit(along);
  int run = 1;
  for (; run < contiguity.vector && layout->registers & next & along; run *= 2)
    next *= 2;
  for (; thread_bits(layout, 0, r->role->group.lane_bits) & next & along; run *= 2)
    next *= 2;
  run *= layout->registers & next & along ? 2 : 1;
  return run * bytes_of(access->type.element) >= SECTOR_BYTES || run >= access->type.shape[contiguity.axis];
}

/* Trades the lanes that split a vector for registers further along, which takes only shuffles. */
static Layout widen_vectors(const RolePlanner *r, const Op *store, Layout layout) {
  Contiguity contiguity = contiguity_of(r->kernel->function, store);
  Index along = axis_bits(store->type, contiguity.axis);
  Index vector = deposit_bits((uint32_t)contiguity.vector - 1, along);
  FOR_EACH_BIT (bit, vector & thread_bits(&layout, 0, r->role->group.lane_bits)) {
    Index further = lowest_bit(layout.registers & along & ~vector);
    if (!further)
      break;
    layout.threads[thread_bit_of(&layout, bit)] = further;
    layout.registers ^= bit | further;
  }
  return layout;
}

static Layout store_layout(const RolePlanner *r, const Op *store) {
  const ValueLayouts *value = layouts_of(r, access_value(store, 0));
  if (store == r->kernel->plan->tma_store.op)
    return r->kernel->plan->tma_store.layout;
  if (access_value(store, 0)->type.rank == 0 || (value->strength == FROM_NOTHING && !value->is_pinned))
    return coalesced(r, store);
  Layout layout = value->strength == FROM_DOT && bytes_of(store->type.element) < 4
                      ? widen_vectors(r, store, value->preferred)
                      : value->preferred;
  return is_coalesced(r, store, &layout) ? layout : coalesced(r, store);
}

static void need_operands(const RolePlanner *r, const Op *op, const Layout *layout) {
  if (is_read_from_buffer(r, op))
    return;
  if (op->code == OP_DOT) {
    const DotPlan *dot = r->kernel->dots[op->id];
    if (!dot->operands[0].buffer)
      need(r, arg(op, 0), operand_layout(r->kernel, dot, 0, arg(op, 0)->type.shape[1]));
    if (!dot->starts_from_zero)
      need(r, arg(op, 2), *layout);
    return;
  }
  for (int i = 0; i < op->args.count; i++) {
    const Op *operand = arg(op, i);
    if (is_access(op->code) && i < op->access.rank)
      need(r, operand, index_layout(op, layout));
    else if (op->code == OP_ARGSORT)
      need(r, operand, striped_layout(op->type, r->role->group));
    else if (op->code == OP_TAKE && i == 0)
      need(r, operand, layouts_of(r, op)->working = layouts_of(r, operand)->preferred);
    else if (op_table[op->code].class == CLASS_VIEW && op->code != OP_TAKE)
      need(r, operand, layout_of_operand(op, layout));
    else
      need(r, operand, *layout);
  }
}

/* If this role fills a buffer with the tile, it needs the tile, or for cp.async the load's indices. */
static void need_staged(const RolePlanner *r, const Op *op) {
  const OperandBuffer *buffer = r->kernel->buffers[op->id];
  if (!buffer || is_pipelined(buffer) != r->role->is_producer || buffer->fill == FILL_BY_TMA)
    return;
  ValueLayouts *value = layouts_of(r, op);
  int vector = VECTOR_BYTES / bytes_of(op->type.element);
  if (buffer->fill != FILL_BY_CP_ASYNC) {
    value->staged = value->is_pinned || value->strength > FROM_NOTHING
                        ? value->preferred
                        : blocked_layout(op->type, r->role->group, buffer->axis, vector);
    need(r, op, value->staged);
    return;
  }
  /* Each copy moves 16 bytes, even if that leaves some threads with none. */
  ThreadGroup busy = r->role->group;
  busy.thread_bits = (int)min64(busy.thread_bits, ceil_log2(element_count(op->type) / vector));
  value->staged = blocked_layout(op->type, busy, buffer->axis, vector);
  need_operands(r, op, &value->staged);
}

/* No layout coalesces such a load, so none is worth a conversion. */
static bool is_strided_load(const RolePlanner *r, const Op *op) {
  int unit = op->code == OP_LOAD ? access_facts(r->kernel->function, op)->unit_axis : -1;
  return unit >= 0 && op->access.window_axis[unit] < 0 && !op->access.gather_rank &&
         !depends_on(&r->kernel->analysis, op, ON_WRITTEN_TENSOR);
}

/* Marks the layouts in which a value is computed. Producers have no barrier of their own, so they never
 * convert. */
static void choose_computed(const RolePlanner *r, const Op *op) {
  ValueLayouts *value = layouts_of(r, op);
  need_staged(r, op);
  if (value->materialized.count == 0)
    return;
  bool is_recomputed = r->role->is_producer || value->is_cheap || op_table[op->code].class == CLASS_VIEW ||
                       is_read_from_buffer(r, op) || is_strided_load(r, op);
  Layout only = value->materialized.items[0].layout;
  if (!is_recomputed && (value->is_pinned || find_materialization(value, &value->preferred) >= 0 ||
                         (op->code == OP_LOAD && !is_coalesced(r, op, &only)))) {
    only = value->preferred;
    need(r, op, only);
  }
  for (int i = 0; i < value->materialized.count; i++)
    value->materialized.items[i].is_computed =
        is_recomputed || same_layout(&value->materialized.items[i].layout, &only);
}

static void find_needs(const RolePlanner *r, const Block *block);

static void find_flow_needs(const RolePlanner *r, const Op *op) {
  bool carries = !r->role->is_producer;
  for (int i = op->blocks[1] ? 1 : 0; i >= 0; i--) {
    const Block *block = op->blocks[i];
    for (int j = 0; carries && (op->code != OP_WHILE || i == 1) && j < block->yields.count; j++)
      need(r, block->yields.items[j], layouts_of(r, op->results.items[j])->preferred);
    find_needs(r, block);
  }
  for (int i = 0; carries && is_loop(op) && i < op->results.count; i++) {
    choose_computed(r, loop_carried(op, i));
    need(r, loop_initial(op, i), layouts_of(r, op->results.items[i])->preferred);
  }
}

/* The layout in which an op that is done once, whatever is asked of it, takes its operands. */
static Layout working_layout(const RolePlanner *r, const Op *op) {
  if (op->code == OP_STORE || op == r->kernel->plan->tma_store.op)
    return store_layout(r, op);
  if (op->code == OP_PRINT)
    return layouts_of(r, arg(op, 0))->preferred;
  int binned = binned_axis(r->kernel, op);
  if (binned >= 0)
    return layouts_of(r, access_index(op, binned))->preferred;
  return op->blocks[0] ? layouts_of(r, op)->working : layouts_of(r, op)->preferred;
}

static void find_needs(const RolePlanner *r, const Block *block) {
  FOR_EACH_OP_REVERSED (op, block) {
    ValueLayouts *value = layouts_of(r, op);
    for (int i = 0; i < op->results.count; i++)
      choose_computed(r, op->results.items[i]);
    choose_computed(r, op);
    if (is_flow(op)) {
      find_flow_needs(r, op);
    } else if (op->type.rank && !(op_table[op->code].flags & EFFECT)) {
      for (int i = 0; i < value->materialized.count; i++)
        if (value->materialized.items[i].is_computed)
          need_operands(r, op, &value->materialized.items[i].layout);
    } else if (!r->role->is_producer) {
      value->working = working_layout(r, op);
      need_operands(r, op, &value->working);
      check_size(r, op, &value->working);
    }
  }
}

/* A loop's carried tiles learn their preferences from the end of its body, so the forward walk is
 * repeated. */
void propagate_layouts(RolePlanner *r) {
  const Function *function = r->kernel->function;
  r->values = NEW_ARRAY(function->arena, ValueLayouts, function->op_count);
  for (int round = 0; round < SETTLING_ROUNDS; round++)
    find_preferences(r, &function->body, round == 0);
  find_needs(r, &function->body);
}
