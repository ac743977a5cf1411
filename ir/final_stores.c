#include "ir/final_stores.h"

static const FinalStore none = {0};

static bool same_store(FinalStore a, FinalStore b) {
  return a.store == b.store && a.is_transposed == b.is_transposed;
}

/* The walk goes backwards, and calls this for each use of a value with the store that it leads to. Until the
 * end, a value with no store is marked by its own op, and NULL means that no use has been seen. */
static void keep(FinalStore *stores, const Op *value, FinalStore use) {
  FinalStore *known = &stores[value->id];
  bool agrees = use.store && use.store->code == OP_STORE && (!known->store || same_store(*known, use));
  *known = agrees ? use : (FinalStore){value, false};
}

static FinalStore through(const FinalStore *stores, const Op *op, int operand) {
  FinalStore own = stores[op->id];
  if (op->code == OP_STORE)
    return operand == op->args.count - 1 ? (FinalStore){op, false} : none;
  if (op->code == OP_PERMUTE && op->type.rank == 2)
    return (FinalStore){own.store, own.is_transposed != (op->axes[0] == 1)};
  return is_elementwise(op->code) || (op->code == OP_DOT && operand == 2) ? own : none;
}

static void visit_block(FinalStore *stores, const Block *block);

static void keep_yields(FinalStore *stores, const Op *flow) {
  for (int i = flow->blocks[1] ? 1 : 0; i >= 0; i--) {
    const Block *block = flow->blocks[i];
    for (int j = 0; j < block->yields.count; j++)
      keep(stores, block->yields.items[j],
           flow->code == OP_WHILE ? none : stores[flow->results.items[j]->id]);
    visit_block(stores, block);
  }
}

/* Sets of ranks are bits. No op that leads to a final store changes the rank, so the ranks are independent. */
static void keep_whole(FinalStore *stores, OpList values, unsigned ranks) {
  for (int i = 0; i < values.count; i++)
    if (ranks >> values.items[i]->type.rank & 1)
      keep(stores, values.items[i], none);
}

/* Everything of those ranks that the block uses, wherever it is defined. */
static void keep_all(FinalStore *stores, const Block *block, unsigned ranks) {
  keep_whole(stores, block->yields, ranks);
  FOR_EACH_OP (op, block) {
    keep_whole(stores, op->args, ranks);
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      keep_all(stores, op->blocks[i], ranks);
  }
}

/* If a carried tile has uses besides becoming the next one, all of the loop's tiles of its rank are kept whole. */
static void keep_flow(FinalStore *stores, const Op *flow) {
  keep_yields(stores, flow);
  unsigned whole_ranks = 0;
  for (int i = 0; is_loop(flow) && i < flow->results.count; i++)
    if (!same_store(stores[loop_carried(flow, i)->id], stores[flow->results.items[i]->id]))
      whole_ranks |= 1U << flow->results.items[i]->type.rank;
  for (int i = 0; whole_ranks && i < 2 && flow->blocks[i]; i++)
    keep_all(stores, flow->blocks[i], whole_ranks);
  for (int i = 0; is_loop(flow) && i < flow->results.count; i++) {
    const Op *result = flow->results.items[i];
    keep(stores, loop_initial(flow, i), whole_ranks >> result->type.rank & 1 ? none : stores[result->id]);
  }
}

static void visit_block(FinalStore *stores, const Block *block) {
  FOR_EACH_OP_REVERSED (op, block) {
    if (is_flow(op))
      keep_flow(stores, op);
    for (int i = 0; !is_flow(op) && i < op->args.count; i++)
      keep(stores, arg(op, i), through(stores, op, i));
  }
}

const FinalStore *find_final_stores(const Function *function) {
  FinalStore *stores = NEW_ARRAY(function->arena, FinalStore, function->op_count);
  visit_block(stores, &function->body);
  for (int id = 0; id < function->op_count; id++)
    if (stores[id].store && stores[id].store->code != OP_STORE)
      stores[id] = none;
  return stores;
}

int stored_axis(FinalStore final, int tile_axis) {
  for (int axis = 0; final.store && axis < final.store->access.rank; axis++)
    if (final.store->access.window_axis[axis] == (final.is_transposed ? 1 - tile_axis : tile_axis))
      return axis;
  return -1;
}
