/* Which tiles are stored, and which of those share a nest. A walk from the last op to the first finds each
 * tile's readers before it reaches the tile; a fused tile then passes its readers on to its own operands. */
#include "plan/cpu/planner.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

#include <limits.h>
#include <string.h>

enum {
  CHEAP_OPS = 12,      /* an index expression of up to this many ops is recomputed rather than stored */
  MAX_FUSED_OPS = 192, /* in one nest, which bounds the depth of `evaluate` and the size of a basic block */
  LONG_OP = 6,         /* an op that takes many instructions counts as this many of those */
  MAX_OPEN_NESTS = 4,
};

/* The readers of a tile. */
typedef struct Demand {
  int context;       /* names a loop nest and the coordinates that it asks for; 0 if there is no reader yet */
  int first, last;   /* positions */
  int first_context; /* of the readers at `first`, or 0 if they differ */
  int nest;          /* numbers the nest of those */
  int pieces;        /* the copies of its code that fusing it would take */

  bool repeats;         /* One reader takes an element more than once. */
  bool is_shared;       /* Readers have different contexts. */
  bool only_feeds_dots; /* Each reader is a dot, with at most a transpose between. */
  bool is_indexed;      /* A reader needs to address its elements. */
  bool is_misaligned;   /* A reader's vectors may not start on multiples of their lanes. */
  bool along_rows;      /* A store will take it in vectors along its last axis. */
  bool is_left_operand; /* of a dot, which does too */
} Demand;

/* A nest that earlier ops may still join, since nothing between keeps them from moving down to it. */
typedef struct OpenNest {
  SharedNest *shared;
  Demand demand; /* what it asks of its members' operands */
} OpenNest;

typedef struct Fuser {
  CpuPlanner *planner;
  Demand *demands;                /* by op id */
  int *costs;                     /* by op id: the ops that recomputing takes, or more than CHEAP_OPS */
  LIST(int) fused;                /* by nest: the ops that are fused into it so far */
  int next_write[MAX_PARAMETERS]; /* by group: the position of the next write */
  int contexts;
  OpenNest open[MAX_OPEN_NESTS]; /* the nearest first */
  int open_count;
} Fuser;

static int recompute_cost(const Fuser *f, const Op *op) {
  if (is_slow(op) || !(is_elementwise(op->code) || is_plain_view(op) || op->code == OP_ARANGE))
    return CHEAP_OPS + 1;
  int cost = 1;
  for (int i = 0; i < op->args.count; i++)
    cost += arg(op, i)->type.rank ? f->costs[arg(op, i)->id] : 0;
  return (int)min64(cost, CHEAP_OPS + 1);
}

static Lifetime *lifetime_of(const Fuser *f, const Op *op) {
  return &f->planner->lifetimes[op->id];
}

static OpPlan *plan_of(const Fuser *f, const Op *op) {
  return op_plan(f->planner->plan, op);
}

/* Parameters and results are always stored. */
static void prepare_values(Fuser *f, OpList values) {
  for (int i = 0; i < values.count; i++) {
    const Op *value = values.items[i];
    f->costs[value->id] = CHEAP_OPS + 1;
    lifetime_of(f, value)->first_write = position_of(f->planner, value);
    plan_of(f, value)->is_stored = value->type.rank > 0;
  }
}

static void prepare_block(Fuser *f, const Block *block) {
  FOR_EACH_OP (op, block) {
    f->costs[op->id] = recompute_cost(f, op);
    lifetime_of(f, op)->first_write = position_of(f->planner, op);
    prepare_values(f, op->results);
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++) {
      prepare_values(f, op->blocks[i]->parameters);
      prepare_block(f, op->blocks[i]);
    }
  }
}

/* `from` is the block of the op that names the value. */
static void add_reader(Fuser *f, const Op *value, const Block *from, Demand reader) {
  if (value->type.rank == 0)
    return;
  for (; from != value->block && !(value->code == OP_PARAMETER && from->owner == value->owner);
       from = from->owner->block) {
    if (is_loop(from->owner)) {
      reader.repeats = true;
      reader.last = (int)max64(reader.last, end_of(f->planner, from->owner));
    }
  }
  Demand *demand = &f->demands[value->id];
  if (demand->context && demand->first < reader.first) {
    reader.first = demand->first;
    reader.first_context = demand->first_context;
    reader.nest = demand->nest;
  } else if (demand->context && demand->first == reader.first &&
             demand->first_context != reader.first_context) {
    reader.first_context = 0;
  }
  reader.last = (int)max64(demand->last, reader.last);
  reader.pieces = (int)max64(demand->pieces, reader.pieces);
  reader.repeats |= demand->repeats;
  reader.is_shared |= demand->is_shared || (demand->context && demand->context != reader.context);
  reader.only_feeds_dots &= demand->only_feeds_dots || !demand->context;
  reader.is_indexed |= demand->is_indexed;
  reader.is_misaligned |= demand->is_misaligned;
  reader.along_rows |= demand->along_rows;
  reader.is_left_operand |= demand->is_left_operand;
  *demand = reader;
  lifetime_of(f, value)->last_read = demand->last;
}

static Demand new_nest(Fuser *f, int position) {
  PUSH(f->planner->function->arena, f->fused, 0);
  int context = ++f->contexts;
  return (Demand){context, position, position, context, .nest = f->fused.count - 1, .pieces = 1};
}

/* Such a reshape reads its operand's buffer as cheaply as it would its own. */
static bool splits_dense_buffer(const Fuser *f, const Op *op) {
  AxisSource sources[KILN_MAX_RANK];
  int64_t strides[KILN_MAX_RANK];
  return op->code == OP_RESHAPE && !find_axis_sources(op, sources) &&
         buffer_strides(f->planner->machine, arg(op, 0)->type, strides) == element_count(op->type);
}

static bool should_store(const Fuser *f, const Op *op) {
  Demand demand = f->demands[op->id];
  bool is_crowded = f->fused.items[demand.nest] > MAX_FUSED_OPS && f->costs[op->id] > CHEAP_OPS;
  bool turns_buffer = op->code == OP_PERMUTE && !is_fusible(arg(op, 0)) && !demand.only_feeds_dots;
  bool is_read_along_rows = demand.is_left_operand || turns_buffer ||
                            (demand.along_rows && (op->code == OP_PERMUTE || op->code == OP_LOAD));
  if (demand.is_indexed || is_crowded || (is_read_along_rows && wants_transposing(f->planner, op, false)))
    return true;
  if (op->code == OP_LOAD && f->next_write[access_facts(f->planner->function, op)->group] <= demand.last)
    return true;
  if (splits_dense_buffer(f, op))
    return false;
  bool is_packed_anyway = op->code == OP_LOAD && demand.only_feeds_dots;
  return (demand.repeats || (demand.is_shared && !is_packed_anyway)) && !is_plain_view(op) &&
         f->costs[op->id] > CHEAP_OPS;
}

/* A store's nest starts where its window enters the tensor, and a slice moves the vectors that it is asked
 * for. */
static bool misaligns(const Fuser *f, const Op *op) {
  bool does = false;
  for (int axis = 0; op->code == OP_SLICE && axis < op->type.rank; axis++)
    does |= op->type.shape[axis] > 1 && op->starts[axis] % most_lanes(f->planner->machine);
  for (int axis = 0; op->code == OP_STORE && axis < op->access.rank; axis++)
    does |= op->access.window_axis[axis] >= 0 && needed_bounds_checks(f->planner->function, op, axis).below;
  return does;
}

/* What an op asks of all its operands, given what is asked of it. The two sides of a stack, which
 * concatenates along a new axis, are read at the same coordinates. */
static Demand pass_through(Fuser *f, const Op *op, Demand demand) {
  bool moves = !is_elementwise(op->code) && !reduces_lanes(op);
  if (moves)
    demand.first_context = 0;
  if (moves && !(op->code == OP_RESHAPE && is_plain_view(op)))
    demand.context = ++f->contexts;
  demand.is_indexed = op->code == OP_CONCAT || (op->code == OP_RESHAPE && !is_plain_view(op));
  if (demand.is_indexed && !demand.is_misaligned) {
    int pieces = demand.pieces * count_pieces(f->planner, op);
    plan_of(f, op)->is_piecewise = pieces <= MAX_PIECES;
    demand.is_indexed = pieces > MAX_PIECES;
    demand.pieces = pieces;
  }
  demand.is_misaligned |= misaligns(f, op);
  demand.repeats |= op->code == OP_BROADCAST;
  demand.only_feeds_dots = op->code == OP_DOT || (op->code == OP_PERMUTE && demand.only_feeds_dots);
  if (!is_elementwise(op->code))
    demand.along_rows = op->code == OP_STORE && contiguous_axis(f->planner->function, op) == 1;
  return demand;
}

static void read_operands(Fuser *f, const Op *op, Demand demand) {
  f->fused.items[demand.nest] += demand.pieces * (is_slow(op) || op->code == OP_MULHI ? LONG_OP : 1);
  demand = pass_through(f, op, demand);
  bool is_stack = op->code == OP_CONCAT && op->type.shape[op->axis] == 2;
  for (int i = 0; i < op->args.count; i++) {
    Demand reader = demand;
    if (i > 0 && !is_elementwise(op->code) && !is_stack)
      reader.context = ++f->contexts;
    reader.repeats |= is_access(op->code) && i < op->access.rank && op->access.gather_rank < op->type.rank;
    reader.is_indexed |= op->code == OP_TAKE && i == 0;
    bool is_a = op->code == OP_DOT && i == 0;
    reader.is_left_operand = is_a && !plan_of(f, op)->packs_columns;
    reader.is_misaligned |= is_a && plan_of(f, op)->packs_columns;
    reader.repeats |= plan_of(f, op)->locks_rows; /* so that little is computed while a lock is held */
    add_reader(f, arg(op, i), op->block, reader);
  }
}

/* Whether evaluating `op` reads `carried` anywhere but at the element that is being computed. */
static bool reads_elsewhere(const Fuser *f, const Op *op, const Op *carried, bool moved, int *budget) {
  if (op == carried)
    return moved;
  if (op->type.rank == 0 || is_stored(f->planner, op))
    return false;
  for (int i = 0; i < op->args.count; i++)
    if (--*budget < 0 || reads_elsewhere(f, arg(op, i), carried, moved || !is_elementwise(op->code), budget))
      return true;
  return false;
}

static bool operands_read_elsewhere(const Fuser *f, const Op *op, const Op *carried) {
  int budget = 1024;
  for (int i = 0; i < op->args.count; i++) {
    bool is_in_place = is_elementwise(op->code) || reduces_lanes(op) || (op->code == OP_DOT && i == 2);
    if (reads_elsewhere(f, arg(op, i), carried, !is_in_place, &budget))
      return true;
  }
  return false;
}

static bool can_overwrite(const Fuser *f, const Op *next, const Op *carried) {
  int position = lifetime_of(f, next)->first_write, last_read = lifetime_of(f, carried)->last_read;
  if (last_read != position)
    return last_read < position;
  if (next->code == OP_RESULT)
    return is_loop(next->owner) && loop_initial(next->owner, next->position) == carried;
  const SharedNest *shared = plan_of(f, next)->shared;
  for (int i = 0; shared && i < shared->count; i++)
    if (operands_read_elsewhere(f, shared->members[i], carried))
      return false;
  return shared || !operands_read_elsewhere(f, next, carried);
}

/* A carried tile's next value goes straight into its buffer, if nothing reads the old value afterwards. */
static void update_in_place(const Fuser *f, const Op *loop) {
  const Block *body = loop_body(loop);
  for (int i = 0; i < body->yields.count; i++) {
    const Op *next = body->yields.items[i];
    OpPlan *plan = plan_of(f, next);
    if (plan->is_stored && !plan->overwrites && next->block == body && next->code != OP_PARAMETER &&
        can_overwrite(f, next, loop_carried(loop, i)))
      plan->overwrites = loop->results.items[i];
  }
}

bool reduces_lanes(const Op *op) {
  return op->code == OP_REDUCE && ir_plain_combiner(op) != OP_COUNT &&
         vector_axis(arg(op, 0)->type) == op->axis;
}

static Op *move_to_operand(Cursor *at, Op *op, void *context) {
  (void)at;
  (void)context;
  if (reduces_lanes(op) && arg(op, 0)->block == op->block && is_fusible(arg(op, 0))) {
    ir_unlink(op);
    ir_insert(op->block, arg(op, 0)->next, op);
  }
  return op;
}

void move_reductions(Function *function) {
  ir_rewrite(function, move_to_operand, NULL);
}

/* Shared nests */

static const Op *member_value(const Op *member) {
  return member->code == OP_REDUCE ? member->results.items[0] : member;
}

/* Nothing may read the op's value before the nest, nor in it, but for the element that is being computed. */
static bool can_join(const Fuser *f, const Op *op, const OpenNest *open) {
  if (open->shared->count == MAX_NEST_MEMBERS || f->fused.items[open->demand.nest] > MAX_FUSED_OPS / 2 ||
      !same_shape(member_tile(op)->type, member_tile(open->shared->members[0])->type))
    return false;
  const Op *value = member_value(op);
  if (value->type.rank == 0) {
    const ValueFacts *facts = facts_of(&f->planner->plan->analysis, value);
    return facts->uses.count == 0 || facts->uses.items[0].position > open->demand.first;
  }
  const Demand *readers = &f->demands[value->id];
  return readers->first > open->demand.first || (value == op && readers->first == open->demand.first &&
                                                 readers->first_context == open->demand.context);
}

static OpenNest *open_nest(Fuser *f, int position) {
  f->open_count = (int)min64(f->open_count + 1, MAX_OPEN_NESTS);
  memmove(f->open + 1, f->open, (size_t)(f->open_count - 1) * sizeof *f->open);
  f->open[0] = (OpenNest){NEW(f->planner->function->arena, SharedNest), new_nest(f, position)};
  return f->open;
}

/* The demand of the nest that computes an op which is not fused. */
static Demand find_nest(Fuser *f, const Op *op) {
  int position = position_of(f->planner, op);
  if (!reduces_lanes(op) && !is_fusible(op))
    return new_nest(f, position);
  if (wants_transposing(f->planner, op, false)) {
    *(plan_of(f, op)->shared = NEW(f->planner->function->arena, SharedNest)) = (SharedNest){{op}, 1};
    return new_nest(f, position);
  }
  OpenNest *open = f->open;
  while (open < f->open + f->open_count && !can_join(f, op, open))
    open++;
  if (open == f->open + f->open_count)
    open = open_nest(f, position);
  SharedNest *shared = plan_of(f, op)->shared = open->shared;
  memmove((void *)(shared->members + 1), (void *)shared->members, (size_t)shared->count++ * sizeof(Op *));
  shared->members[0] = op;
  lifetime_of(f, member_value(op))->first_write = open->demand.first;
  return open->demand;
}

/* The walk */

static void plan_block(Fuser *f, const Block *block);

static void plan_flow(Fuser *f, const Op *op) {
  int end = end_of(f->planner, op);
  for (int i = op->blocks[1] ? 1 : 0; i >= 0; i--) {
    const Block *block = op->blocks[i];
    for (int j = 0; j < block->yields.count; j++) {
      Demand copy = new_nest(f, end);
      copy.is_indexed = is_loop(op); /* so that an iteration's last copies cannot disturb each other */
      add_reader(f, block->yields.items[j], block, copy);
    }
    plan_block(f, block);
    end = block->first ? position_of(f->planner, block->first) - 1 : end - 1;
  }
  for (int i = 0; is_loop(op) && i < op->results.count; i++)
    plan_of(f, loop_carried(op, i))->overwrites = op->results.items[i];
  if (is_loop(op))
    update_in_place(f, op);
}

/* No op moves down past a write, which may change what it loads, or past a dot or control flow, which would
 * push its operands out of the cache. */
static void plan_block(Fuser *f, const Block *block) {
  f->open_count = 0;
  FOR_EACH_OP_REVERSED (op, block) {
    if (is_flow(op))
      plan_flow(f, op);
    bool writes = is_access(op->code) && op->code != OP_LOAD;
    if (writes || is_flow(op) || op->code == OP_DOT)
      f->open_count = 0;
    if (is_fusible(op) && !f->demands[op->id].context)
      continue;
    bool is_fused = is_fusible(op) && !should_store(f, op);
    plan_of(f, op)->is_stored = !is_fused && op->type.rank > 0 && op->code != OP_STORE;
    plan_of(f, op)->packs_columns = op->code == OP_DOT && can_pack_columns(f->planner, op);
    Demand demand = is_fused ? f->demands[op->id] : find_nest(f, op);
    read_operands(f, op, demand);
    if (plan_of(f, op)->next_load)
      read_operands(f, plan_of(f, op)->next_load, demand);
    if (writes)
      f->next_write[access_facts(f->planner->function, op)->group] = position_of(f->planner, op);
  }
}

void plan_fusion(CpuPlanner *p) {
  Function *function = p->function;
  p->lifetimes = NEW_ARRAY(function->arena, Lifetime, function->op_count);
  Fuser f = {.planner = p,
             .demands = NEW_ARRAY(function->arena, Demand, function->op_count),
             .costs = NEW_ARRAY(function->arena, int, function->op_count)};
  for (int group = 0; group < MAX_PARAMETERS; group++)
    f.next_write[group] = INT_MAX;
  prepare_block(&f, &function->body);
  plan_block(&f, &function->body);
}
