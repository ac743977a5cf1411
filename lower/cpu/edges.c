/* What a dot on a tensor's edge can skip: the results that no store keeps, and the operands' padding. */
#include "lower/cpu/lowering.h"

/* `keepers` holds, by op id: NULL for no use yet, the one store that each element goes to, or else the op
 * itself. */
static void keep(const Op **keepers, const Op *value, const Op *store) {
  keepers[value->id] =
      store && store->code == OP_STORE && (!keepers[value->id] || keepers[value->id] == store) ? store
                                                                                               : value;
}

static void find_keepers(const Op **keepers, const Block *block);

static void keep_yields(const Op **keepers, const Op *flow) {
  for (int i = flow->blocks[1] ? 1 : 0; i >= 0; i--) {
    const Block *block = flow->blocks[i];
    for (int j = 0; j < block->yields.count; j++)
      keep(keepers, block->yields.items[j],
           flow->code == OP_WHILE ? NULL : keepers[flow->results.items[j]->id]);
    find_keepers(keepers, block);
  }
}

static void keep_whole(const Op **keepers, OpList values) {
  for (int i = 0; i < values.count; i++)
    keep(keepers, values.items[i], NULL);
}

/* Everything that the block uses, wherever it is defined. */
static void keep_all(const Op **keepers, const Block *block) {
  keep_whole(keepers, block->yields);
  FOR_EACH_OP (op, block) {
    keep_whole(keepers, op->args);
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      keep_all(keepers, op->blocks[i]);
  }
}

/* If a carried tile has uses besides becoming the next one, the whole loop is left as it is. */
static void keep_flow(const Op **keepers, const Op *flow) {
  keep_yields(keepers, flow);
  bool is_confined = true;
  for (int i = 0; is_loop(flow) && i < flow->results.count; i++)
    is_confined &= flow->results.items[i]->type.rank != 2 ||
                   keepers[loop_carried(flow, i)->id] == keepers[flow->results.items[i]->id];
  for (int i = 0; !is_confined && i < 2 && flow->blocks[i]; i++)
    keep_all(keepers, flow->blocks[i]);
  for (int i = 0; is_loop(flow) && i < flow->results.count; i++)
    keep(keepers, loop_initial(flow, i), is_confined ? keepers[flow->results.items[i]->id] : NULL);
}

static void find_keepers(const Op **keepers, const Block *block) {
  FOR_EACH_OP_REVERSED (op, block) {
    if (is_flow(op))
      keep_flow(keepers, op);
    for (int i = 0; !is_flow(op) && i < op->args.count; i++) {
      bool in_place = is_elementwise(op->code) || (op->code == OP_DOT && i == 2);
      keep(keepers, arg(op, i),
           op->code == OP_STORE && i == op->args.count - 1 ? op
           : in_place                                      ? keepers[op->id]
                                                           : NULL);
    }
  }
}

void plan_edges(CpuLowering *cpu) {
  const Function *function = cpu->em->function;
  cpu->keepers = NEW_ARRAY(function->arena, const Op *, function->op_count);
  find_keepers(cpu->keepers, &function->body);
}

bool is_known_at(const CpuLowering *cpu, const Op *scalar, const Op *op) {
  return placement(cpu, scalar)->position < placement(cpu, op)->position &&
         ir_is_within(op->block, scalar->block) &&
         (scalar->code != OP_RESULT || placement(cpu, scalar->owner)->end < placement(cpu, op)->position);
}

const Op *known_keeper(const CpuLowering *cpu, const Op *op) {
  const Op *store = cpu->keepers[op->id];
  if (!store || store->code != OP_STORE)
    return NULL;
  const Op *around = store->block->owner;
  if (around && around->code == OP_FOR && !ir_is_within(op->block, store->block))
    return NULL;
  for (int axis = 0; axis < store->access.rank; axis++)
    if (access_index(store, axis)->type.rank || !is_known_at(cpu, access_index(store, axis), op))
      return NULL;
  return store;
}

Val kept_extent(CpuLowering *cpu, const Op *op, int tile_axis) {
  const Op *store = cpu->keepers[op->id];
  for (int axis = 0; store && store->code == OP_STORE && axis < store->access.rank; axis++)
    if (store->access.window_axis[axis] == tile_axis && is_known_at(cpu, access_index(store, axis), op) &&
        is_known_at(cpu, access_limit(store, axis), op))
      return window_span(cpu, store, axis).end;
  return const_i64(cpu->em, op->type.shape[tile_axis]);
}

Val nonzero_extent(CpuLowering *cpu, const Op *op, int tile_axis) {
  for (; op->code == OP_CAST || op->code == OP_PERMUTE; op = arg(op, 0))
    tile_axis = op->code == OP_PERMUTE ? op->axes[tile_axis] : tile_axis;
  for (int axis = 0; op->code == OP_LOAD && axis < op->access.rank; axis++)
    if (op->access.window_axis[axis] == tile_axis && ir_is_zero(access_value(op, 0)))
      return window_span(cpu, op, axis).end;
  return NULL;
}
