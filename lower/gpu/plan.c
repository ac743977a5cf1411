/* Choosing layouts, in two walks.
 *
 * Forwards, each tile gets a home: dots and loads have one of their own, and other tiles take their
 * operands'. Backwards, each op asks for its operands in the layouts that it works in. A tile that can be
 * computed in any layout is computed in the ones asked for, so index arithmetic and most loads never move
 * between threads. Only what is pinned to its home, or too dear to compute twice, is converted. */
#include "lower/gpu/lowering.h"

#include "base/bits.h"

enum { FROM_NOTHING, FROM_LOAD, FROM_DOT };
enum { SECTOR_BYTES = 32, SETTLING_ROUNDS = 3 };

static Layout coalesced(const GpuLowering *gpu, const Op *access) {
  Contiguity contiguity = contiguity_of(gpu->em->function, access);
  return blocked_layout(access->type, gpu->team, contiguity.axis, contiguity.vector);
}

static void set_home(const GpuLowering *gpu, const Op *op, Layout home, int strength, bool is_pinned) {
  TilePlan *plan = plan_of(gpu, op);
  plan->home = home;
  plan->strength = strength;
  plan->is_pinned = is_pinned;
}

static void set_default_home(const GpuLowering *gpu, const Op *op, bool is_pinned) {
  set_home(gpu, op, blocked_layout(op->type, gpu->team, op->type.rank - 1, 4), FROM_NOTHING, is_pinned);
}

/* Takes another tile's home if that matters more, or as much and cannot move. */
static void adopt_home(const GpuLowering *gpu, const Op *op, const Op *other) {
  TilePlan *plan = plan_of(gpu, op);
  const TilePlan *offer = plan_of(gpu, other);
  if (other->type.rank == 0)
    return;
  if (2 * offer->strength + offer->is_pinned > 2 * plan->strength + plan->is_pinned)
    set_home(gpu, op, offer->home, offer->strength, plan->is_pinned);
  plan->is_pinned |= offer->is_pinned;
}

static void find_homes(const GpuLowering *gpu, const Block *block, bool is_first_round);

static void find_flow_homes(const GpuLowering *gpu, const Op *op, bool is_first_round) {
  for (int i = 0; i < op->results.count; i++) {
    const Op *result = op->results.items[i];
    if (is_first_round)
      set_default_home(gpu, result, true);
    if (is_loop(op)) {
      adopt_home(gpu, result, loop_initial(op, i));
      set_home(gpu, loop_carried(op, i), plan_of(gpu, result)->home, plan_of(gpu, result)->strength, true);
    }
  }
  for (int i = 0; i < 2 && op->blocks[i]; i++) {
    const Block *block = op->blocks[i];
    find_homes(gpu, block, is_first_round);
    for (int j = 0; (op->code != OP_WHILE || i == 1) && j < block->yields.count; j++) {
      /* A yield comes every trip, so it wins a tie with the initial value. */
      const TilePlan *yield = plan_of(gpu, block->yields.items[j]);
      if (yield->strength > FROM_NOTHING && yield->strength >= plan_of(gpu, op->results.items[j])->strength)
        set_home(gpu, op->results.items[j], yield->home, yield->strength, true);
    }
  }
  for (int i = 0; is_loop(op) && i < op->results.count; i++)
    plan_of(gpu, loop_carried(op, i))->home = plan_of(gpu, op->results.items[i])->home;
}

static void find_combination_homes(const GpuLowering *gpu, const Op *op) {
  const TilePlan *strongest = plan_of(gpu, arg(op, 0));
  for (int i = 1; i < op->args.count; i++)
    if (plan_of(gpu, arg(op, i))->strength > strongest->strength)
      strongest = plan_of(gpu, arg(op, i));
  Layout source = plan_of(gpu, op)->source = strongest->home;
  Index kept = op->code == OP_SCAN ? ~0U : ~axis_bits(arg(op, 0)->type, op->axis);
  for (int i = 0; i < op->results.count; i++)
    set_home(gpu, op->results.items[i], keep_bits(&source, kept), strongest->strength, true);
}

static void find_home(const GpuLowering *gpu, const Op *op) {
  TilePlan *plan = plan_of(gpu, op);
  set_default_home(gpu, op, false);
  plan->is_cheap = op_table[op->code].class <= CLASS_VIEW && op->code != OP_TAKE &&
                   op->code != OP_RANDOM_BITS &&
                   !(op_table[op->code].flags & PRELUDE && is_float(op->type.element));
  for (int i = 0; i < op->args.count; i++) {
    plan->is_cheap &= arg(op, i)->type.rank == 0 || plan_of(gpu, arg(op, i))->is_cheap;
    if (is_elementwise(op->code))
      adopt_home(gpu, op, arg(op, i));
  }
  if (op->code == OP_DOT) {
    set_home(gpu, op, gpu->kernel->dots[op->id]->result, FROM_DOT, true);
  } else if (is_access(op->code)) {
    set_home(gpu, op, coalesced(gpu, op), FROM_LOAD, op->code != OP_LOAD);
  } else if (op->code == OP_PERMUTE || op->code == OP_RESHAPE) {
    const TilePlan *operand = plan_of(gpu, arg(op, 0));
    set_home(gpu, op, layout_of_view(op, &operand->home), operand->strength, operand->is_pinned);
  }
}

static void find_homes(const GpuLowering *gpu, const Block *block, bool is_first_round) {
  FOR_EACH_OP (op, block) {
    if (is_flow(op))
      find_flow_homes(gpu, op, is_first_round);
    else if (op->blocks[0])
      find_combination_homes(gpu, op);
    else if (op->code != OP_PRINT)
      find_home(gpu, op);
  }
}

static Form *find_form(const TilePlan *plan, const Layout *layout) {
  for (int i = 0; i < plan->forms.count; i++)
    if (same_layout(&plan->forms.items[i].tile.layout, layout))
      return &plan->forms.items[i];
  return NULL;
}

static void check_size(const GpuLowering *gpu, const Op *op, const Layout *layout) {
  if (register_count(layout) <= MAX_THREAD_ELEMENTS)
    return;
  Function *function = gpu->em->function;
  arena_throw(
      function->arena,
      fail_at(
          function->kernel->module, op->location, KILN_ERROR_LIMIT,
          "a tile of type %s is too large for the GPU's registers: each of %d threads would hold %d elements, and the limit is %d",
          type_name(op->type).text, 1 << gpu->team.thread_bits, register_count(layout), MAX_THREAD_ELEMENTS));
}

static Form *want(const GpuLowering *gpu, const Op *op, Layout layout) {
  TilePlan *plan = plan_of(gpu, op);
  if (op->type.rank == 0)
    return NULL;
  check_size(gpu, op, &layout);
  for (int i = 0; i < plan->forms.count; i++)
    if (same_layout(&plan->forms.items[i].tile.layout, &layout))
      return &plan->forms.items[i];
  PUSH(gpu->em->arena, plan->forms, (Form){.tile.layout = layout});
  return &plan->forms.items[plan->forms.count - 1];
}

/* Whether a warp's accesses in this layout use whole sectors of memory. The last doubling may come from the
 * next access, which finds the sector in the cache. */
static bool is_efficient(const GpuLowering *gpu, const Op *access, const Layout *layout) {
  Contiguity contiguity = contiguity_of(gpu->em->function, access);
  Index along = axis_bits(access->type, contiguity.axis), next = lowest_bit(along);
  int run = 1;
  for (; run < contiguity.vector && layout->registers & next & along; run *= 2)
    next *= 2;
  for (; thread_bits(layout, 0, gpu->team.lane_bits) & next & along; run *= 2)
    next *= 2;
  run *= layout->registers & next & along ? 2 : 1;
  return run * bytes_of(access->type.element) >= SECTOR_BYTES || run >= access->type.shape[contiguity.axis];
}

/* Trades the lanes that split a vector for registers further along, which takes only shuffles. */
static Layout widen_vectors(const GpuLowering *gpu, const Op *store, Layout layout) {
  Contiguity contiguity = contiguity_of(gpu->em->function, store);
  Index along = axis_bits(store->type, contiguity.axis),
        vector = deposit_bits((uint32_t)contiguity.vector - 1, along);
  FOR_EACH_BIT (bit, vector & thread_bits(&layout, 0, gpu->team.lane_bits)) {
    Index further = lowest_bit(layout.registers & along & ~vector);
    if (!further)
      break;
    layout.threads[thread_bit_of(&layout, bit)] = further;
    layout.registers ^= bit | further;
  }
  return layout;
}

static Layout store_layout(const GpuLowering *gpu, const Op *store) {
  const TilePlan *value = plan_of(gpu, access_value(store, 0));
  if (store == gpu->kernel->bulk_store.op)
    return gpu->kernel->bulk_store.layout;
  if (access_value(store, 0)->type.rank == 0 || (value->strength == FROM_NOTHING && !value->is_pinned))
    return coalesced(gpu, store);
  Layout layout = value->strength == FROM_DOT && bytes_of(store->type.element) < 4
                      ? widen_vectors(gpu, store, value->home)
                      : value->home;
  return is_efficient(gpu, store, &layout) ? layout : coalesced(gpu, store);
}

static void want_operands(const GpuLowering *gpu, const Op *op, const Layout *layout) {
  if (op->code == OP_DOT) {
    if (!gpu->kernel->dots[op->id]->operands[0].staging)
      want(gpu, arg(op, 0), operand_layout(gpu->kernel, op, 0, arg(op, 0)->type.shape[1]));
    want(gpu, arg(op, 2), *layout);
    return;
  }
  for (int i = 0; i < op->args.count; i++) {
    const Op *operand = arg(op, i);
    if (is_access(op->code) && i < op->access.rank)
      want(gpu, operand, index_layout(op, layout));
    else if (op->code == OP_TAKE && i == 0)
      want(gpu, operand, plan_of(gpu, op)->source = plan_of(gpu, operand)->home);
    else if (op_table[op->code].class == CLASS_VIEW && op->code != OP_TAKE)
      want(gpu, operand, layout_of_operand(op, layout));
    else
      want(gpu, operand, *layout);
  }
}

static void want_staged(const GpuLowering *gpu, const Op *op) {
  const Staging *staging = gpu->kernel->stagings[op->id];
  if (!staging || is_stream(staging) != gpu->is_producer || staging->supply == SUPPLY_BULK)
    return;
  TilePlan *plan = plan_of(gpu, op);
  int vector = VECTOR_BYTES / bytes_of(op->type.element);
  if (staging->supply != SUPPLY_COPIES) {
    plan->staged = plan->is_pinned || plan->strength > FROM_NOTHING
                       ? plan->home
                       : blocked_layout(op->type, gpu->team, staging->axis, vector);
    want(gpu, op, plan->staged);
    return;
  }
  /* Each copy moves 16 bytes, even if that leaves some threads with none. */
  Team busy = gpu->team;
  busy.thread_bits = (int)min64(busy.thread_bits, ceil_log2(element_count(op->type) / vector));
  plan->staged = blocked_layout(op->type, busy, staging->axis, vector);
  want_operands(gpu, op, &plan->staged);
}

/* Marks the forms that are computed. Producers have no barrier of their own, so they never convert. */
static void choose_computed(const GpuLowering *gpu, const Op *op) {
  TilePlan *plan = plan_of(gpu, op);
  want_staged(gpu, op);
  if (plan->forms.count == 0)
    return;
  bool is_free = gpu->is_producer || plan->is_cheap || op_table[op->code].class == CLASS_VIEW;
  for (int i = 0; i < plan->forms.count; i++)
    plan->forms.items[i].is_computed = is_free;
  if (is_free)
    return;
  Form *only = &plan->forms.items[0];
  if (plan->is_pinned || find_form(plan, &plan->home) ||
      (op->code == OP_LOAD && !is_efficient(gpu, op, &only->tile.layout)))
    only = want(gpu, op, plan->home);
  only->is_computed = true;
}

static void find_forms(const GpuLowering *gpu, const Block *block);

static void find_flow_forms(const GpuLowering *gpu, const Op *op) {
  for (int i = op->blocks[1] ? 1 : 0; i >= 0; i--) {
    const Block *block = op->blocks[i];
    for (int j = 0; !gpu->is_producer && (op->code != OP_WHILE || i == 1) && j < block->yields.count; j++)
      want(gpu, block->yields.items[j], plan_of(gpu, op->results.items[j])->home);
    find_forms(gpu, block);
  }
  for (int i = 0; !gpu->is_producer && is_loop(op) && i < op->results.count; i++) {
    choose_computed(gpu, loop_carried(op, i));
    want(gpu, loop_initial(op, i), plan_of(gpu, op->results.items[i])->home);
  }
}

/* The layout in which an op that is emitted once, whatever is asked of it, takes its operands. */
static Layout working_layout(const GpuLowering *gpu, const Op *op) {
  if (op->code == OP_STORE)
    return store_layout(gpu, op);
  if (op->code == OP_PRINT)
    return plan_of(gpu, arg(op, 0))->home;
  return op->blocks[0] ? plan_of(gpu, op)->source : plan_of(gpu, op)->home;
}

static void find_forms(const GpuLowering *gpu, const Block *block) {
  FOR_EACH_OP_REVERSED (op, block) {
    TilePlan *plan = plan_of(gpu, op);
    for (int i = 0; i < op->results.count; i++)
      choose_computed(gpu, op->results.items[i]);
    choose_computed(gpu, op);
    if (is_flow(op)) {
      find_flow_forms(gpu, op);
    } else if (op->type.rank && !(op_table[op->code].flags & EFFECT)) {
      for (int i = 0; i < plan->forms.count; i++)
        if (plan->forms.items[i].is_computed)
          want_operands(gpu, op, &plan->forms.items[i].tile.layout);
    } else if (!gpu->is_producer) {
      plan->source = working_layout(gpu, op);
      want_operands(gpu, op, &plan->source);
      check_size(gpu, op, &plan->source);
    }
  }
}

/* A loop's carried tiles learn their homes from the end of its body, so the forward walk is repeated. */
void plan_layouts(GpuLowering *gpu) {
  const Function *function = gpu->em->function;
  gpu->tiles = NEW_ARRAY(function->arena, TilePlan, function->op_count);
  for (int round = 0; round < SETTLING_ROUNDS; round++)
    find_homes(gpu, &function->body, round == 0);
  find_forms(gpu, &function->body);
}
