/* The one store, or `atomic_add`, of a wgmma's result that leaves by TMA. */
#include "plan/gpu/planner.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

/* The dot whose layout a value will have, through elementwise ops and loops; or NULL. */
static const DotPlan *producing_dot(const GpuPlanner *p, const Op *value) {
  while (value->code != OP_DOT) {
    const Op *next = value->code == OP_RESULT && is_loop(value->owner)
                         ? loop_body(value->owner)->yields.items[value->position]
                         : NULL;
    for (int i = 0; is_elementwise(value->code) && i < value->args.count; i++)
      if (depends_on(&p->analysis, arg(value, i), ON_DOT) &&
          (!next || next->code == OP_BROADCAST || next->type.rank == 0))
        next = arg(value, i);
    if (!next)
      return NULL;
    value = next;
  }
  return p->dots[value->id];
}

static bool has_another_access(const Function *function, const Block *block, const Op *store) {
  FOR_EACH_OP (op, block) {
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      if (has_another_access(function, op->blocks[i], store))
        return true;
    if (op != store && is_access(op->code) &&
        access_facts(function, op)->group == access_facts(function, store)->group)
      return true;
  }
  return false;
}

/* TMA's writes are not ordered with the threads' own accesses, so nothing else may touch the tensor. It also
 * writes past the tensor's edge unless its starts are not negative and its rows are whole vectors. */
static const char *store_obstacle(const GpuPlanner *p, const Op *store) {
  const Function *function = p->function;
  kiln_type element = store->type.element;
  Contiguity contiguity = contiguity_of(function, store);
  if (store->code == OP_STORE && is_in_loop(store->block))
    return "it is inside a loop, and TMA keeps no order among its stores";
  if (store->code == OP_ATOMIC_ADD && facts_of(&p->analysis, store)->uses.count)
    return "the old values are used";
  if (store->code == OP_ATOMIC_ADD && bytes_of(element) != 4 && !is_narrow_float(element))
    return "it adds only 32-bit numbers and 16-bit floats";
  if (contiguity.obstacle)
    return contiguity.obstacle;
  if (contiguity.axis != 1)
    return "the tile's rows do not run along the tensor's memory";
  if (contiguity.vector * bytes_of(store->type.element) != VECTOR_BYTES)
    return "its rows are under 16 bytes long";
  for (int axis = 0; axis < store->access.rank; axis++)
    if (needed_bounds_checks(function, store, axis).below)
      return "a subscript may be negative";
  return has_another_access(function, &function->body, store) ? "the kernel has another access to the tensor"
                                                              : NULL;
}

/* Returns NULL once the plan has the store, or else why it cannot. */
static const char *try_tma_store(GpuPlanner *p, const Op *op, const DotPlan *dot, int offset) {
  ThreadGroup group = p->plan->consumers.group;
  const char *obstacle = store_obstacle(p, op);
  if (obstacle)
    return obstacle;
  if (copying_threads(&dot->result, group))
    return "the tile is too small to give each warp a part of its own";

  TmaStore store = {.op = op, .offset = offset, .layout = dot->result, .width = stored_width(op)};
  int bytes = bytes_of(op->type.element), rows = dot->instruction->m;
  Index warps = thread_bits(&store.layout, group.lane_bits, group.thread_bits);
  Index strip = (Index)min64(lowest_bit((Index)store.width), WIDEST_SWIZZLE / bytes) - 1;
  Index across = deposit_bits((uint32_t)rows - 1, axis_bits(op->type, 0));
  int swizzle_bytes = (int)(strip + 1) * bytes;
  int room = p->plan->shared_budget - MBARRIERS_AND_SCRATCH_BYTES - offset;
  store.boxes = store.layout.registers & ~strip & ~across;
  SharedLayout shared = swizzled_shared(bytes, strip, across, store.boxes | warps, swizzle_bytes);
  while (shared.bytes > room && store.boxes) {
    store.rounds |= take_bit(&store.boxes, highest_bit(store.boxes));
    shared = swizzled_shared(bytes, strip, across, store.boxes | warps, swizzle_bytes);
  }
  if (shared.bytes > room)
    return "the operands' stages leave too little shared memory";
  if (strip & warps)
    return "a warp holds less than a box's width of each row";
  if (store.width < op->type.shape[1] && warps & axis_bits(op->type, 1))
    return "its padding belongs to warps of their own";
  BoxShape box = {(int)strip + 1, rows, swizzle_bytes};
  obstacle = map_obstacle(p, op, box);
  if (obstacle)
    return obstacle;

  Layout in_box = store.layout;
  in_box.registers ^= store.rounds | store.boxes;
  store.write = plan_shared_write(&shared, &in_box);
  store.tensor_map = add_tensor_map(p, op, box);
  p->plan->tma_store = store;
  return NULL;
}

/* Looks at each op of that code on a wgmma's result, from last to first. */
static void find_tma_store(GpuPlanner *p, const Block *block, Opcode code, int offset) {
  FOR_EACH_OP_REVERSED (op, block) {
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      find_tma_store(p, op->blocks[i], code, offset);
    bool stores_matrix = op->code == code && op->type.rank == 2 && access_value(op, 0)->type.rank == 2;
    const DotPlan *dot = stores_matrix ? producing_dot(p, access_value(op, 0)) : NULL;
    if (!dot || dot->method != DOT_BY_WGMMA)
      continue;
    const char *obstacle = p->plan->tma_store.op ? "a kernel has only one, and another op has it"
                                                 : try_tma_store(p, op, dot, offset);
    if (obstacle)
      remark(p->remarks, op, "no TMA store: %s", obstacle);
  }
}

/* An atomic gains more than a store, since without TMA it goes one element at a time. */
int plan_tma_store(GpuPlanner *p, int offset) {
  if (p->machine->has.tma && p->plan->is_warp_specialized) {
    find_tma_store(p, &p->function->body, OP_ATOMIC_ADD, offset);
    find_tma_store(p, &p->function->body, OP_STORE, offset);
  }
  return offset + p->plan->tma_store.write.shared.bytes;
}
