/* The register-blocked micro-kernel, and the loops around it. While it multiplies, it prefetches the next
 * rows of A, the next iteration's B and, on the last iteration, where the results go, so that nothing else
 * waits for memory. */
#include "lower/cpu/dot.h"

#include "base/bits.h"

enum { MAX_FETCHED_ROWS = 8, MAX_FETCHED_LINES = 4, WORDS_PER_FETCH = 8 };

/* Where the micro-kernels leave their accumulators. */
typedef struct Destination {
  Val first, row_bytes;
} Destination;

typedef struct RowBlocks {
  const CpuDot *dot;
  Panels panels;
  Destination tensor; /* of a direct store */
  Val direct_columns; /* NULL if there is none */
  Lookahead ahead[2], output;
  Val number, row; /* of the current block */
  Val rows_of_a[MAX_BLOCK_ROWS];
  int a_stride; /* along those, in words */
  TileBuffer a; /* in their place, for a matrix unit */
} RowBlocks;

static bool uses_matrix_unit(const CpuDot *dot) {
  return dot->packing->kernel && dot->packing->kernel->tile_side;
}

/* Finds the columns whose results go straight to the tensor in this iteration. That takes whole panels, and
 * blocks that end where the kept rows do. */
static void find_direct_columns(RowBlocks *blocks) {
  const CpuDot *dot = blocks->dot;
  const BlockedDot *plan = dot->plan->blocked;
  CpuEmitter *cpu = dot->cpu;
  Emitter *em = cpu->em;
  Val zero = const_i64(em, 0), has_top, has_bottom;
  Val is_whole = compare(em, LLVMIntEQ, dot->kept_columns, const_i64(em, dot->plan->columns));
  Val columns = choose(em, is_whole, dot->kept_columns,
                       binary_by(em, LLVMAnd, signed_max(em, dot->kept_columns, zero), -panel_width(plan)));
  Val last_row = binary_by(em, LLVMSub, first_row_of(dot, dot->blocks), 1);
  blocks->tensor =
      (Destination){locate_row(cpu, plan->direct_store, zero, columns, &has_top), blocks->output.row_bytes};
  locate_row(cpu, plan->direct_store, last_row, columns, &has_bottom);
  Val is_direct = both(em, is_last_iteration(cpu, dot->op->block->owner), both(em, has_top, has_bottom));
  blocks->direct_columns = choose(em, is_direct, columns, zero);
  note_done_columns(cpu, plan->direct_store, blocks->direct_columns);
}

static Destination find_destination(const RowBlocks *blocks, Val column) {
  const CpuDot *dot = blocks->dot;
  Emitter *em = dot->cpu->em;
  Destination buffer = {dot->result.base,
                        const_i64(em, dot->result.strides[0] * bytes_of(dot->op->type.element))};
  if (!blocks->direct_columns)
    return buffer;
  Val is_direct = compare(em, LLVMIntSLT, column, blocks->direct_columns);
  return (Destination){choose(em, is_direct, blocks->tensor.first, buffer.first),
                       choose(em, is_direct, blocks->tensor.row_bytes, buffer.row_bytes)};
}

static Val destination_address(const CpuDot *dot, Destination destination, const Point *point) {
  Emitter *em = dot->cpu->em;
  Val row = advance_bytes(em, destination.first, binary(em, LLVMMul, point->at[0], destination.row_bytes));
  return advance(em, element_type(em, dot->op->type.element), row, point->at[1]);
}

static Point block_point(const RowBlocks *blocks, Val column, int i, int j) {
  const CpuDot *dot = blocks->dot;
  const BlockedDot *plan = dot->plan->blocked;
  Emitter *em = dot->cpu->em;
  return (Point){{binary_by(em, LLVMAdd, blocks->row, i), binary_by(em, LLVMAdd, column, j * plan->lanes)},
                 plan->lanes > 1 ? 1 : -1,
                 plan->lanes,
                 NULL,
                 0};
}

/* Rows of a tensor that one call of the micro-kernel fetches, a little with each step. */
typedef struct Fetch {
  Val is_wanted, first, row_bytes;
  int rows, length; /* the latter in bytes */
} Fetch;

typedef struct Fetches {
  Fetch items[3];
  int count;
} Fetches;

/* Adds part number `part` of `parts`, of that many rows from `first`. `is_wanted` may be NULL. */
static void add_fetch(CpuEmitter *cpu, Fetches *fetches, const Lookahead *ahead, Val first, Val is_wanted,
                      int rows, Val part, int64_t parts) {
  Emitter *em = cpu->em;
  int share = (int)min64(ceil_div(rows, parts), MAX_FETCHED_ROWS);
  Val row = binary_by(em, LLVMMul, part, share);
  is_wanted = both(em, is_wanted, compare(em, LLVMIntSLT, row, const_i64(em, rows)));
  first = advance_bytes(em, first, binary(em, LLVMMul, row, ahead->row_bytes));
  fetches->items[fetches->count++] =
      (Fetch){is_wanted, first, ahead->row_bytes, share, ahead->footprint->row_lines * CACHE_LINE};
}

static Fetches list_fetches(const RowBlocks *blocks, Val column) {
  const CpuDot *dot = blocks->dot;
  const BlockedDot *plan = dot->plan->blocked;
  CpuEmitter *cpu = dot->cpu;
  Emitter *em = cpu->em;
  int64_t panels = ceil_div(dot->plan->columns, panel_width(plan)),
          calls = panels * ceil_div(dot->plan->rows, plan->block_rows);
  Val panel = binary_by(em, LLVMLShr, column, ceil_log2(panel_width(plan)));
  Val call = binary(em, LLVMAdd, panel, binary_by(em, LLVMMul, blocks->number, panels));
  const Lookahead *a = &blocks->ahead[0], *b = &blocks->ahead[1], *c = &blocks->output;
  Fetches fetches = {0};
  if (a->next && a->footprint->rows == dot->plan->rows && a->footprint->axis == 1) {
    Val next_row = binary_by(em, LLVMAdd, blocks->row, plan->block_rows),
        is_here = compare(em, LLVMIntSLT, next_row, dot->kept_rows);
    Val first =
        choose(em, is_here, advance_bytes(em, a->now, binary(em, LLVMMul, next_row, a->row_bytes)), a->next);
    add_fetch(cpu, &fetches, a, first, binary(em, LLVMOr, is_here, a->has_next), plan->block_rows, panel,
              panels);
  } else if (a->next) {
    add_fetch(cpu, &fetches, a, a->next, a->has_next, a->footprint->rows, call, calls);
  }
  if (b->next) {
    Lookahead next = *b;
    Val is_reused = blocks->panels.is_reused;
    if (is_reused && uses_matrix_unit(dot)) {
      /* Reused panels are contiguous, which the hardware prefetches, and a matrix unit has no loads to
       * spare. */
      next.has_next = both(em, next.has_next, LLVMBuildNot(em->builder, is_reused, ""));
    } else if (is_reused) {
      next.next = choose(em, is_reused, blocks->panels.next, b->next);
      next.row_bytes =
          choose(em, is_reused, const_i64(em, b->footprint->row_lines * CACHE_LINE), b->row_bytes);
    }
    add_fetch(cpu, &fetches, &next, next.next, next.has_next, b->footprint->rows, call, calls);
  }
  if (c->now)
    add_fetch(cpu, &fetches, c, c->now, c->is_last_iteration ? c->is_last_iteration : a->is_last_iteration,
              c->footprint->rows, call, calls);
  return fetches;
}

/* The share of the `steps` words from word `k` on. */
static void fetch_along(const CpuDot *dot, const Fetches *fetches, Val k, int steps) {
  Emitter *em = dot->cpu->em;
  for (const Fetch *fetch = fetches->items; fetch < fetches->items + fetches->count; fetch++) {
    Branch branch = begin_if(em, fetch->is_wanted);
    int64_t word_bytes = ceil_div(fetch->length, dot->packing->words);
    Val address = advance_bytes(em, fetch->first, binary_by(em, LLVMMul, k, word_bytes));
    for (int row = 0; row < fetch->rows; row++, address = advance_bytes(em, address, fetch->row_bytes))
      for (int offset = 0; offset < min64(word_bytes * steps, MAX_FETCHED_LINES * CACHE_LINE);
           offset += CACHE_LINE)
        prefetch(dot->cpu, advance_bytes(em, address, const_i64(em, offset)));
    end_if(em, branch);
  }
}

/* A block's accumulators, as variables. */
typedef struct Accumulators {
  int rows, vectors;
  Val at[MAX_BLOCK_ROWS][MAX_BLOCK_VECTORS];
} Accumulators;

static Accumulators start_accumulators(const RowBlocks *blocks, Val column, int rows, int vectors) {
  const CpuDot *dot = blocks->dot;
  const BlockedDot *plan = dot->plan->blocked;
  Emitter *em = dot->cpu->em;
  LLVMTypeRef vector = lanes_type(element_type(em, dot->op->type.element), plan->lanes);
  Accumulators accumulators = {rows, vectors, {{0}}};
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < vectors; j++)
      accumulators.at[i][j] =
          dot->fill ? new_variable_with(em, splat(em, dot->fill, plan->lanes)) : new_variable(em, vector);
  if (!dot->fill || dot->has_start) {
    Branch branch = begin_if(em, dot->has_start);
    for (int i = 0; i < rows; i++) {
      for (int j = 0; j < vectors; j++) {
        Point point = block_point(blocks, column, i, j);
        set_variable(em, accumulators.at[i][j], read_buffer(dot->cpu, &dot->start, &point));
      }
    }
    end_if(em, branch);
  }
  for (int j = 0; dot->packing->flips_a && j < vectors; j++) {
    Val excess = read_panel(dot, blocks->panels.address, const_i64(em, dot->packing->words),
                            block_point(blocks, column, 0, j).at[1]);
    for (int i = 0; i < rows; i++)
      set_variable(em, accumulators.at[i][j],
                   binary(em, LLVMSub, get_variable(em, accumulators.at[i][j]), excess));
  }
  return accumulators;
}

/* Adds the products of word `k`. */
static void multiply_word(const RowBlocks *blocks, const Accumulators *accumulators, Val panel, Val k) {
  const CpuDot *dot = blocks->dot;
  const BlockedDot *plan = dot->plan->blocked;
  Emitter *em = dot->cpu->em;
  LLVMTypeRef scalar = element_type(em, dot->packing->word), vector = lanes_type(scalar, plan->lanes);
  Val b[MAX_BLOCK_VECTORS],
      panel_row = advance(em, scalar, panel, binary_by(em, LLVMMul, k, panel_width(plan)));
  for (int j = 0; j < accumulators->vectors; j++)
    b[j] = load_aligned(em, vector, advance(em, vector, panel_row, const_i64(em, j)),
                        bytes_of(dot->packing->word));
  for (int i = 0; i < accumulators->rows; i++) {
    Val a = load_aligned(
        em, scalar, advance(em, scalar, blocks->rows_of_a[i], binary_by(em, LLVMMul, k, blocks->a_stride)),
        bytes_of(dot->packing->packed));
    a = splat(em, a, plan->lanes);
    for (int j = 0; j < accumulators->vectors; j++)
      set_variable(em, accumulators->at[i][j],
                   multiply_add(dot, a, b[j], get_variable(em, accumulators->at[i][j])));
  }
}

/* Only the usual size of block is unrolled, and prefetches. */
static void micro_kernel(const RowBlocks *blocks, Val column, int rows, int vectors) {
  const CpuDot *dot = blocks->dot;
  const BlockedDot *plan = dot->plan->blocked;
  Emitter *em = dot->cpu->em;
  Accumulators accumulators = start_accumulators(blocks, column, rows, vectors);
  bool is_main = rows == plan->block_rows && vectors == plan->block_vectors;
  int granule = dot->plan->granule / dot->packing->group, steps = is_main ? plan->unroll : 1;
  Val zero = const_i64(em, 0), panel = panel_address(dot, blocks->panels.address, zero, column);
  Fetches fetches = is_main ? list_fetches(blocks, column) : (Fetches){0};
  int stretch = fetches.count && granule % WORDS_PER_FETCH == 0 ? WORDS_PER_FETCH : steps;
  bool has_rest = plan->granule / dot->packing->group % stretch != 0;
  Val words = kept_words(dot), stretched = has_rest ? binary_by(em, LLVMAnd, words, -stretch) : words;

  Loop outer = begin_range(em, zero, stretched, stretch);
  fetch_along(dot, &fetches, outer.index, stretch);
  Loop inner = begin_range(em, zero, const_i64(em, stretch), steps);
  for (int step = 0; step < steps; step++)
    multiply_word(blocks, &accumulators, panel,
                  binary_by(em, LLVMAdd, binary(em, LLVMAdd, outer.index, inner.index), step));
  end_loop(em, inner);
  end_loop(em, outer);
  if (has_rest) {
    Loop rest = begin_range(em, stretched, words, 1);
    multiply_word(blocks, &accumulators, panel, rest.index);
    end_loop(em, rest);
  }

  Destination destination = find_destination(blocks, column);
  for (int i = 0; i < rows; i++) {
    for (int j = 0; j < vectors; j++) {
      Point point = block_point(blocks, column, i, j);
      store_aligned(em, get_variable(em, accumulators.at[i][j]),
                    destination_address(dot, destination, &point), bytes_of(dot->op->type.element));
    }
  }
}

/* Four registers hold the accumulators, two a piece of A, and two a piece of B. */
static void matrix_unit_kernel(const RowBlocks *blocks, Val column) {
  enum { FIRST_A = 4, FIRST_B = 6, WORD = 4 };
  const CpuDot *dot = blocks->dot;
  const BlockedDot *plan = dot->plan->blocked;
  CpuEmitter *cpu = dot->cpu;
  Emitter *em = cpu->em;
  const CpuMatrixUnit *unit = cpu->target->matrix_unit;
  int side = dot->packing->kernel->tile_side;
  Point accumulators[4];
  for (int tile = 0; tile < 4; tile++) {
    accumulators[tile] = block_point(blocks, column, tile / 2 * side, tile % 2);
    unit->move(em, tile, buffer_address(cpu, &dot->start, accumulators[tile].at),
               const_i64(em, dot->start.strides[0] * WORD), TILE_LOAD_ONCE);
  }
  Fetches fetches = list_fetches(blocks, column);
  Loop k = begin_range(em, const_i64(em, 0), kept_words(dot), side);
  fetch_along(dot, &fetches, k.index, side);
  for (int tile = 0; tile < 4; tile++) {
    int i = tile / 2, j = tile % 2;
    if (j == 0)
      unit->move(em, FIRST_A + i,
                 buffer_address(cpu, &blocks->a, (Val[KILN_MAX_RANK]){const_i64(em, i * side), k.index}),
                 const_i64(em, blocks->a.strides[0] * WORD), TILE_LOAD);
    if (i == 0)
      unit->move(
          em, FIRST_B + j,
          panel_address(dot, blocks->panels.address, k.index, binary_by(em, LLVMAdd, column, j * side)),
          const_i64(em, panel_width(plan) * WORD), TILE_LOAD_ONCE);
    unit->multiply(em, dot->packing->kernel, tile, FIRST_A + i, FIRST_B + j);
  }
  end_loop(em, k);
  Destination destination = find_destination(blocks, column);
  for (int tile = 0; tile < 4; tile++)
    unit->move(em, tile, destination_address(dot, destination, &accumulators[tile]), destination.row_bytes,
               TILE_STORE);
}

/* On an edge, half of a panel may be all that is kept. */
static void multiply_panel(const RowBlocks *blocks, Val column, int rows) {
  const CpuDot *dot = blocks->dot;
  const BlockedDot *plan = dot->plan->blocked;
  Emitter *em = dot->cpu->em;
  Val middle = binary_by(em, LLVMAdd, column, panel_width(plan) / 2);
  Branch branch = begin_if(
      em, plan->halves_panels ? likely(em, compare(em, LLVMIntSLT, middle, dot->kept_columns)) : NULL);
  micro_kernel(blocks, column, rows, plan->block_vectors);
  if (plan->halves_panels) {
    begin_else(em, &branch);
    micro_kernel(blocks, column, rows, plan->block_vectors / 2);
  }
  end_if(em, branch);
}

static void multiply_rows(const RowBlocks *blocks, int rows) {
  const CpuDot *dot = blocks->dot;
  const BlockedDot *plan = dot->plan->blocked;
  Emitter *em = dot->cpu->em;
  int vectors = (int)ceil_div(dot->plan->columns, plan->lanes), spare = vectors % plan->block_vectors;
  Val whole = const_i64(em, (vectors - spare) * plan->lanes);
  if (vectors > spare) {
    Loop panel =
        begin_range(em, const_i64(em, 0), signed_min(em, whole, dot->kept_columns), panel_width(plan));
    if (uses_matrix_unit(dot))
      matrix_unit_kernel(blocks, panel.index);
    else
      multiply_panel(blocks, panel.index, rows);
    end_loop(em, panel);
  }
  if (spare) {
    Branch is_kept = begin_if(em, compare(em, LLVMIntSLT, whole, dot->kept_columns));
    micro_kernel(blocks, whole, rows, spare);
    end_if(em, is_kept);
  }
}

void multiply_blocked(const CpuDot *dot) {
  const BlockedDot *plan = dot->plan->blocked;
  CpuEmitter *cpu = dot->cpu;
  Emitter *em = cpu->em;
  int height = plan->block_rows;
  TileBuffer spare = buffer_at(cpu, packed_a_type(plan), plan->a_offset);
  RowBlocks blocks = {.dot = dot, .panels = find_panels(dot)};
  for (int side = 0; side < 2; side++)
    blocks.ahead[side] = look_ahead(cpu, &dot->plan->operands[side]);
  blocks.output = look_ahead(cpu, &plan->output);
  Val runs_epilogue = plan->has_epilogue ? is_last_iteration(cpu, dot->op->block->owner) : NULL;
  if (runs_epilogue)
    note_done_columns(cpu, plan->direct_store,
                      choose(em, runs_epilogue, const_i64(em, dot->plan->columns), const_i64(em, 0)));
  else if (plan->direct_store)
    find_direct_columns(&blocks);
  if (uses_matrix_unit(dot) && dot->fill)
    start_in_result(dot, const_i64(em, dot->plan->rows));
  if (uses_matrix_unit(dot))
    cpu->target->matrix_unit->begin(em);
  Loop loop = begin_range(em, const_i64(em, 0), dot->blocks, 1);
  blocks.number = loop.index;
  blocks.row = first_row_of(dot, loop.index);
  Val is_tall = plan->has_short_blocks ? compare(em, LLVMIntSLT, loop.index, dot->tall_blocks) : NULL;
  Val rows = choose(em, is_tall, const_i64(em, height), const_i64(em, height - 1));
  if (uses_matrix_unit(dot))
    blocks.a = pack_rows(dot, plan->a_rows, &spare, blocks.row, rows);
  else
    blocks.a_stride = find_rows(dot, &spare, blocks.number, blocks.row, rows, blocks.rows_of_a);
  Branch branch = begin_if(em, is_tall);
  multiply_rows(&blocks, height);
  if (is_tall) {
    begin_else(em, &branch);
    multiply_rows(&blocks, height - 1);
  }
  end_if(em, branch);
  if (runs_epilogue) {
    Branch is_last = begin_if(em, runs_epilogue);
    store_rows(cpu, plan->direct_store, (Interval){blocks.row, binary(em, LLVMAdd, blocks.row, rows)});
    end_if(em, is_last);
  }
  end_loop(em, loop);
  if (uses_matrix_unit(dot))
    cpu->target->matrix_unit->end(em);
}
