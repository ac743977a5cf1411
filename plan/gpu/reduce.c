/* Reductions and scans, one bit of the axis at a time. A bit is held by registers, by lanes or by warps, and
 * the two halves that it tells apart meet in place, by a shuffle, or through shared memory. Going from the
 * lowest bit up keeps earlier elements on the left, whatever the layout. */
#include "plan/gpu/planner.h"

/* The most partial results that a thread reads at once from other warps. */
enum { MAX_GATHERED = 64 };

/* An op combines several tiles at once, which always share a layout. */
typedef struct Combination {
  RolePlanner *r;
  int count;
  bool is_ordered; /* The combiner may neither regroup nor swap its operands. */
} Combination;

static const GpuTile **new_tiles(const Combination *c) {
  return NEW_ARRAY(c->r->kernel->function->arena, const GpuTile *, c->count);
}

/* Adds a step on `tiles` and, unless it is NULL, on `more`. Its results, in `layout`, replace `results`. */
static GpuStep *combine(const Combination *c, GpuStepKind kind, const GpuTile **tiles, const GpuTile **more,
                        Layout layout, const GpuTile **results) {
  GpuStep *step = add_step(c->r, kind, c->count, tiles);
  for (int i = 0; more && i < c->count; i++)
    PUSH(c->r->kernel->function->arena, step->inputs, more[i]);
  for (int i = 0; i < c->count; i++)
    results[i] = add_result(c->r, step, step->inputs.items[i]->type, &layout);
  return step;
}

static void fold_registers(const Combination *c, const GpuTile **tiles, Index bit) {
  Layout layout = tiles[0]->layout;
  layout.registers ^= bit;
  combine(c, GPU_STEP_FOLD_REGISTERS, tiles, NULL, layout, tiles)->across.bit = bit;
}

static const GpuTile **neighbors_of(const Combination *c, const GpuTile **tiles, int thread_bit) {
  const GpuTile **neighbors = new_tiles(c);
  for (int i = 0; i < c->count; i++)
    neighbors[i] = from_neighbor(c->r, tiles[i], thread_bit);
  return neighbors;
}

static void fold_threads(const Combination *c, const GpuTile **tiles, const GpuTile **neighbors,
                         int thread_bit) {
  Layout layout = tiles[0]->layout;
  layout.threads[thread_bit] = 0;
  GpuStep *step = combine(c, GPU_STEP_FOLD_THREADS, tiles, neighbors, layout, tiles);
  step->across.thread_bit = thread_bit;
  step->across.is_ordered = c->is_ordered;
}

/* Moves as many of the warps' bits in `bits` into registers as is reasonable, lowest first, in one
 * exchange. */
static void gather_warps(const Combination *c, const GpuTile **tiles, Index bits) {
  ThreadGroup group = c->r->role->group;
  Layout layout = tiles[0]->layout;
  FOR_EACH_BIT (bit, bits & thread_bits(&layout, group.lane_bits, group.thread_bits)) {
    if (layout.registers != tiles[0]->layout.registers && register_count(&layout) >= MAX_GATHERED)
      break;
    layout.threads[thread_bit_of(&layout, bit)] = 0;
    layout.registers |= bit;
  }
  for (int i = 0; i < c->count; i++)
    tiles[i] = convert_layout(c->r, tiles[i], &layout);
}

/* If the order is free, the nearest elements are combined first, so that the least data has to travel. */
static Index next_bit(const Combination *c, const Layout *layout, Index *left) {
  if (c->is_ordered)
    return take_bit(left, 0);
  return take_bit(left, *left & layout->registers ? layout->registers
                                                  : thread_bits(layout, 0, c->r->role->group.lane_bits));
}

static void reduce(const Combination *c, const Op *op, const GpuTile **tiles, Index axis) {
  for (Index left = axis; left;) {
    Index bit = next_bit(c, &tiles[0]->layout, &left);
    int thread_bit = thread_bit_of(&tiles[0]->layout, bit);
    if (thread_bit >= c->r->role->group.lane_bits)
      gather_warps(c, tiles, left | bit);
    if (tiles[0]->layout.registers & bit)
      fold_registers(c, tiles, bit);
    else
      fold_threads(c, tiles, neighbors_of(c, tiles, thread_bit), thread_bit);
  }
  Layout reduced = keep_bits(&tiles[0]->layout, ~axis);
  for (int i = 0; i < c->count; i++)
    tiles[i] = add_result(c->r, add_step(c->r, GPU_STEP_RELABEL, 1, &tiles[i]), op->results.items[i]->type,
                          &reduced);
}

/* `totals` holds the reduction of each run of elements so far. The bit joins two runs, and the later one's `sums`
 * take in the earlier one's total. */
static GpuStep *join_runs(const Combination *c, const GpuTile **totals, const GpuTile **sums, Index bit) {
  Layout layout = sums[0]->layout;
  GpuStep *step = NULL;
  if (layout.registers & bit) {
    step = combine(c, GPU_STEP_SCAN_REGISTERS, totals, sums, layout, sums);
    step->across.bit = bit;
    fold_registers(c, totals, bit);
  } else {
    int thread_bit = thread_bit_of(&layout, bit);
    const GpuTile **neighbors = neighbors_of(c, totals, thread_bit);
    step = combine(c, GPU_STEP_SCAN_THREADS, neighbors, sums, layout, sums);
    step->across.thread_bit = thread_bit;
    fold_threads(c, totals, neighbors, thread_bit);
  }
  return step;
}

static const GpuTile **copy_of(const Combination *c, const GpuTile **tiles) {
  return arena_copy(c->r->kernel->function->arena, (const void *)tiles, (size_t)c->count, sizeof(GpuTile *));
}

/* Each thread scans its own run of neighbours. The other bits then work on one carry for each run, which its
 * elements take in at the end. */
static void scan(const Combination *c, const GpuTile **prefixes, Index axis) {
  Layout layout = prefixes[0]->layout;
  const GpuTile **totals = copy_of(c, prefixes);
  Index run = axis & (lowest_bit(axis & ~layout.registers) - 1), joined = 0;
  FOR_EACH_BIT (bit, run ? run : axis)
    join_runs(c, totals, prefixes, bit);
  if (!run || run == axis)
    return;
  const GpuTile **carries = copy_of(c, totals);
  FOR_EACH_BIT (bit, axis & ~run) {
    GpuStep *step = join_runs(c, totals, carries, bit);
    step->across.is_carry = true;
    step->across.joined = joined;
    joined |= bit;
  }
  combine(c, GPU_STEP_ADD_CARRIES, carries, prefixes, layout, prefixes)->across.joined = joined;
}

void plan_combination(RolePlanner *r, const Op *op, const GpuTile **results) {
  Combination c = {r, op->args.count, .is_ordered = ir_plain_combiner(op) == OP_COUNT};
  for (int i = 0; i < c.count; i++)
    results[i] = tile_of(r, arg(op, i), &layouts_of(r, op)->working);
  Index axis = axis_bits(arg(op, 0)->type, op->axis);
  if (op->code == OP_SCAN)
    scan(&c, results, axis);
  else
    reduce(&c, op, results, axis);
}
