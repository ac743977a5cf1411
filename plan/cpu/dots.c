/* Each dot's methods: where its operands come from, and what it can skip. */
#include "plan/cpu/planner.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

enum {
  MAX_ROW_POINTERS = 6, /* that the micro-kernel can keep in registers */
  MAX_TAG_LENGTH = 16,
  MAX_TAGGED_OPS = 64,
  MAX_CACHE_ENTRIES = 256,
};

/* The most rows for which the transposed problem pays if A must be transposed instead: where a loop carries the result, and
 * where each result must be turned round. */
enum { MAX_CARRIED_ROWS = 64, MAX_ROWS = 32 };

/* The micro-kernel reads A where it lies if that is along K, but needs B along its columns. So where B lies
 * along K, as a layer's weights do, the two swap roles, if A then needs no transposing either or is much the
 * smaller. */
bool gains_from_transposing(const Function *function, const Op *dot, const void *machine) {
  int rows = dot->type.shape[0], columns = dot->type.shape[1];
  if (rows <= SKINNY_ROWS || rows % (((const CpuMachine *)machine)->vector_bytes / 4) ||
      memory_axis(function, arg(dot, 1)) != 0)
    return false;
  if (memory_axis(function, arg(dot, 0)) == 0)
    return columns > SKINNY_ROWS;
  return columns > rows && rows <= (ir_unsplat(arg(dot, 2)) == arg(dot, 2) ? MAX_CARRIED_ROWS : MAX_ROWS);
}

/* A */

static bool has_words_already(const Op *a, const Packing *packing) {
  return a->type.element == packing->packed && !packing->flips_a;
}

static RowSource buffered_or_packed(const CpuPlanner *p, const Op *a, const Packing *packing) {
  return is_stored(p, a) && has_words_already(a, packing) ? ROWS_IN_BUFFER : ROWS_PACKED;
}

bool can_pack_columns(const CpuPlanner *p, const Op *op) {
  CpuDotPlan dot = {0};
  BlockedDot blocked = {0};
  choose_micro_kernel(p->function, p->machine, op, NULL, &dot, &blocked);
  return dot.rows > SKINNY_ROWS && !(blocked.packing.kernel && blocked.packing.kernel->tile_side) &&
         wants_transposing(p, arg(op, 0), false);
}

static RowSource choose_row_source(const CpuPlanner *p, const Op *op, const BlockedDot *blocked) {
  const Op *a = arg(op, 0);
  const Packing *packing = &blocked->packing;
  if (op_plan(p->plan, op)->packs_columns && !is_stored(p, a))
    return ROWS_BY_COLUMNS;
  if (is_stored(p, a) || !has_words_already(a, packing) || blocked->block_rows > MAX_ROW_POINTERS)
    return buffered_or_packed(p, a, packing);
  if (has_contiguous_rows(p, a))
    return ROWS_IN_TENSOR;
  remark(p->remarks, a, "A is packed rather than read where it lies: %s",
         a->code == OP_LOAD ? "its rows are not contiguous" : "it is computed after it is loaded");
  return ROWS_PACKED;
}

/* B */

/* Collects the scalars that decide a tile. Returns why they do not, or are unlikely to repeat; else NULL. */
static const char *collect_tag(const CpuPlanner *p, PanelCache *cache, const Op *op, int *budget) {
  const Analysis *analysis = &p->plan->analysis;
  if (op->code == OP_DIMENSION || op->code == OP_SCALAR || op->code == OP_CONSTANT)
    return NULL;
  if (op->type.rank == 0) {
    PUSH(p->function->arena, cache->scalars, op);
    return depends_on(analysis, op, (unsigned)ON_UNDIVIDED_PID_0 << p->plan->inner_axis)
               ? "B changes along the grid axis on which a thread's programs run"
               : NULL;
  }
  if (!is_fusible(op))
    return "B depends on a dot, a reduction or a carried tile";
  if (op->code == OP_LOAD && analysis->effects.writes >> access_facts(p->function, op)->group & 1)
    return "B comes from a tensor that the kernel writes";
  const char *obstacle = --*budget < 0 ? "B takes too many ops to compute" : NULL;
  for (int i = 0; !obstacle && i < op->args.count; i++)
    obstacle = collect_tag(p, cache, arg(op, i), budget);
  return obstacle;
}

static void place_panels(CpuPlanner *p, const Op *op, const CpuDotPlan *dot, BlockedDot *blocked) {
  bool depth_varies =
      dot_depth(op) || (dot->skips_zeros && (dot->nonzero_depths[0].access || dot->nonzero_depths[1].access));
  PanelCache cache = {.entries = min64(p->panel_cache_bytes_left / 2 / blocked->panels_bytes,
                                       op->block->owner ? MAX_CACHE_ENTRIES : 1),
                      .tags_columns = dot->kept_columns.access != NULL,
                      .tags_depth = depth_varies};
  int budget = MAX_TAGGED_OPS;
  const char *obstacle = collect_tag(p, &cache, arg(op, 1), &budget);
  if (!obstacle && cache.entries == 0)
    obstacle = "the panels are too large";
  if (!obstacle && tag_length(&cache) > MAX_TAG_LENGTH)
    obstacle = "B depends on too many scalars";
  if (obstacle) {
    remark(p->remarks, arg(op, 1), "no packed-panel cache, so each program packs B again: %s", obstacle);
    blocked->panels_offset =
        reserve_scratch(p, blocked->panels_bytes, position_of(p, op), position_of(p, op));
    return;
  }
  cache.tags_offset = reserve_scratch(p, 8 * (1 + cache.entries * tag_length(&cache)), 0, INT32_MAX);
  blocked->panels_offset = reserve_scratch(p, cache.entries * blocked->panels_bytes, 0, INT32_MAX);
  blocked->cache = cache;
  p->panel_cache_bytes_left -= cache.entries * blocked->panels_bytes;
}

static void plan_panels(CpuPlanner *p, const Op *op, const CpuDotPlan *dot, BlockedDot *blocked) {
  const Packing *packing = &blocked->packing;
  int word_bytes = bytes_of(packing->word), width = panel_width(blocked);
  /* The extra line keeps the panels' rows out of each other's cache sets. */
  blocked->panel_words =
      round_up((int64_t)(packing->words + packing->flips_a) * width + 1, CACHE_LINE / word_bytes);
  blocked->panels_bytes = ceil_div(dot->columns, width) * blocked->panel_words * word_bytes;
  place_panels(p, op, dot, blocked);
  if (wants_transposing(p, arg(op, 1), true) && blocked->lanes == vector_lanes(p->machine, dot->columns))
    blocked->b_transposition =
        plan_transposition(p, (Type){packing->word, 2, {packing->words, dot->columns}}, position_of(p, op));
}

/* The axis on which A changes and B does not, or -1. */
static int axis_that_keeps_b(const Analysis *analysis, const Op *dot) {
  for (int axis = 0; axis < 3; axis++)
    if (depends_on(analysis, arg(dot, 0), (unsigned)ON_PID_0 << axis) &&
        !depends_on(analysis, arg(dot, 1), (unsigned)ON_UNDIVIDED_PID_0 << axis))
      return axis;
  return -1;
}

static int find_inner_axis(const Analysis *analysis, const Block *block) {
  int axis = -1;
  for (const Op *op = block->first; op && axis < 0; op = op->next) {
    if (op->code == OP_DOT && op->type.shape[0] > SKINNY_ROWS)
      axis = axis_that_keeps_b(analysis, op);
    for (int i = 0; is_flow(op) && axis < 0 && i < 2 && op->blocks[i]; i++)
      axis = find_inner_axis(analysis, op->blocks[i]);
  }
  return axis;
}

int choose_inner_axis(const Function *function, const Analysis *analysis) {
  return (int)max64(find_inner_axis(analysis, &function->body), 0);
}

/* The methods */

/* Whether B takes more than a cast to compute, so that arithmetic rather than memory sets the pace. */
static bool is_computed(const CpuPlanner *p, const Op *b) {
  while (!is_stored(p, b) && (b->code == OP_PERMUTE || b->code == OP_CAST))
    b = arg(b, 0);
  return !is_stored(p, b) && b->code != OP_LOAD;
}

/* Beside the usual method, this one only serves the last few rows of a tensor, so its code is kept short. */
static const SkinnyDot *plan_skinny(CpuPlanner *p, const Op *op, const CpuDotPlan *dot, int64_t most_rows) {
  SkinnyDot *skinny = NEW(p->function->arena, SkinnyDot);
  const Op *b = arg(op, 1);
  const Footprint *footprint = &dot->operands[1];
  int position = position_of(p, op), multiples[] = {dot->granule, dot->columns};
  bool is_alone = most_rows <= SKINNY_ROWS, computes = is_computed(p, b);
  skinny->packing = plain_packing(op);
  skinny->a_rows = buffered_or_packed(p, arg(op, 0), &skinny->packing);
  skinny->a_offset =
      reserve_buffer(p, (Type){op->type.element, 2, {SKINNY_ROWS, dot->depth}}, position, position);
  skinny->rows = is_alone ? (int)max64(most_rows, 1) : 1;
  skinny->axis = dot->granule > 1 && wants_transposing(p, b, true) ? 0 : 1;
  if (skinny->axis == 0 && dot_depth(op))
    multiples[0] = 1 << min64(range_of(p->function, dot_depth(op)).zeros, ceil_log2(most_lanes(p->machine)));
  skinny->lanes = computes ? wide_lanes(p->machine, multiples[skinny->axis])
                           : stream_lanes(p->machine, multiples[skinny->axis], b->type.element);
  skinny->has_whole_vectors = multiples[skinny->axis] % skinny->lanes == 0;
  bool has_whole_groups = multiples[1 - skinny->axis] % STREAMS == 0;
  skinny->lines = has_whole_groups || skinny->axis == 1
                      ? STREAMS
                      : (int)min64(STREAMS, vector_lanes(p->machine, dot->columns));
  /* Each stream is another copy of B's code, and beside a math function its bounds checks cost nothing. */
  bool is_long_code = computes && fuses_math(p, b);
  if (skinny->has_whole_vectors && has_whole_groups && skinny->lanes > 1 && !is_long_code &&
      (is_alone || has_long_rows(footprint)))
    skinny->streams = computes ? 2 : has_long_rows(footprint) ? STREAMS : 2;
  int ways = interleaved_ways(p, b);
  if (skinny->axis == 0 && skinny->has_whole_vectors && skinny->lanes > ways && ways) {
    skinny->deinterleaved_ways = ways;
    skinny->a_rows = ROWS_PACKED;
  }
  skinny->prefetches = footprint->access && (computes || !has_long_rows(footprint));
  return skinny;
}

static void plan_blocked(CpuPlanner *p, const Op *op, const CpuDotPlan *dot, BlockedDot *blocked) {
  int position = position_of(p, op);
  bool has_tiles = blocked->packing.kernel && blocked->packing.kernel->tile_side;
  blocked->granule = has_tiles || !dot->skips_zeros ? dot->granule : blocked->packing.group;
  blocked->has_short_blocks = dot->rows % blocked->block_rows != 0;
  blocked->halves_panels = blocked->block_vectors > 1 && dot->kept_columns.access;
  blocked->a_rows = choose_row_source(p, op, blocked);
  blocked->a_offset = reserve_buffer(p, packed_a_type(blocked), position, position);
  plan_panels(p, op, dot, blocked);
  plan_direct_store(p, op, blocked);
  blocked->output = footprint_of(p, known_final_store(p, op));
}

static DotStart choose_start(const CpuPlanner *p, const Op *op) {
  const Op *owner = op->block->owner;
  Op *accumulator = arg(op, 2);
  for (int i = 0; owner && is_loop(owner) && i < owner->results.count; i++)
    if (op_plan(p->plan, owner)->loop->carried[i].deferring_dot == op)
      return START_DEFERRED;
  if (ir_unsplat(accumulator) != accumulator)
    return START_FROM_SCALAR;
  return is_stored(p, accumulator) ? START_FROM_BUFFER : START_FROM_COPY;
}

void plan_dot(CpuPlanner *p, const Op *op) {
  CpuDotPlan *dot = NEW(p->function->arena, CpuDotPlan);
  BlockedDot *blocked = NEW(p->function->arena, BlockedDot);
  op_plan(p->plan, op)->dot = dot;
  choose_micro_kernel(p->function, p->machine, op, p->remarks, dot, blocked);
  allocate_buffer(p, op);
  dot->start = choose_start(p, op);
  dot->kept_rows = kept_extent(p, op, 0);
  dot->kept_columns = kept_extent(p, op, 1);
  dot->skips_zeros = dot->granule != dot->depth;
  for (int side = 0; side < 2; side++) {
    const Op *operand = arg(op, side);
    dot->skips_zeros &= find_nonzero_extent(p, operand, 1 - side, &dot->nonzero_depths[side]);
    dot->operands[side] = footprint_of(p, is_stored(p, operand) ? NULL : fused_load(p, operand));
  }
  int64_t most_rows = dot->kept_rows.access ? dot->rows : dot->kept_rows.constant;
  if (dot->kept_rows.access || most_rows <= SKINNY_ROWS)
    dot->skinny = plan_skinny(p, op, dot, most_rows);
  if (most_rows > SKINNY_ROWS) {
    plan_blocked(p, op, dot, blocked);
    dot->blocked = blocked;
  }
}
