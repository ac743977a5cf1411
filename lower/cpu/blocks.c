/* The register-blocked micro-kernel, and the loops around it. While it multiplies, it prefetches the next
 * rows of A, the next trip's B and, on the last trip, where the results go, so that nothing else waits for
 * memory. */
#include "lower/cpu/dot.h"

#include "base/bits.h"

enum { MAX_FETCHED_ROWS = 8, MAX_FETCHED_LINES = 4, WORDS_PER_FETCH = 8 };

typedef struct Blocks {
  const Dot *dot;
  int count; /* of blocks of rows, which differ in height by one at most */
  Panels panels;
  Destination destination;
  Lookahead ahead[2], output;
  Val number, row; /* of the current block */
  Val rows_of_a[MAX_BLOCK_ROWS];
  Buffer a; /* in their place, for a matrix unit */
} Blocks;

static Point block_point(const Blocks *blocks, Val column, int i, int j) {
  const Dot *dot = blocks->dot;
  Emitter *em = dot->cpu->em;
  return (Point){{binary_by(em, LLVMAdd, blocks->row, i), binary_by(em, LLVMAdd, column, j * dot->lanes)},
                 dot->lanes > 1 ? 1 : -1,
                 dot->lanes,
                 NULL};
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
static void add_fetch(CpuLowering *cpu, Fetches *fetches, const Lookahead *ahead, Val first, Val is_wanted,
                      int rows, Val part, int64_t parts) {
  Emitter *em = cpu->em;
  int share = (int)min64(ceil_div(rows, parts), MAX_FETCHED_ROWS);
  Val row = binary_by(em, LLVMMul, part, share);
  is_wanted = both(em, is_wanted, compare(em, LLVMIntSLT, row, const_i64(em, rows)));
  first = advance_bytes(em, first, binary(em, LLVMMul, row, ahead->row_bytes));
  fetches->items[fetches->count++] =
      (Fetch){is_wanted, first, ahead->row_bytes, share, ahead->row_lines * CACHE_LINE};
}

static Fetches plan_fetches(const Blocks *blocks, Val column) {
  const Dot *dot = blocks->dot;
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  int64_t panels = ceil_div(dot->columns, panel_width(dot)), calls = panels * blocks->count;
  Val panel = binary_by(em, LLVMLShr, column, ceil_log2(panel_width(dot)));
  Val call = binary(em, LLVMAdd, panel, binary_by(em, LLVMMul, blocks->number, panels));
  const Lookahead *a = &blocks->ahead[0], *b = &blocks->ahead[1], *c = &blocks->output;
  Fetches fetches = {0};
  if (a->next && a->rows == dot->rows && a->axis == 1) {
    Val next_row = binary_by(em, LLVMAdd, blocks->row, dot->block_rows),
        is_here = compare(em, LLVMIntSLT, next_row, dot->kept_rows);
    Val first =
        choose(em, is_here, advance_bytes(em, a->now, binary(em, LLVMMul, next_row, a->row_bytes)), a->next);
    add_fetch(cpu, &fetches, a, first, binary(em, LLVMOr, is_here, a->has_next), dot->block_rows, panel,
              panels);
  } else if (a->next) {
    add_fetch(cpu, &fetches, a, a->next, a->has_next, a->rows, call, calls);
  }
  if (b->next) {
    Lookahead next = *b;
    Val is_reused = blocks->panels.is_reused;
    if (is_reused && dot->unit) { /* which has no load ports to spare for what is contiguous */
      next.has_next = both(em, next.has_next, LLVMBuildNot(em->builder, is_reused, ""));
    } else if (is_reused) {
      next.next = choose(em, is_reused, blocks->panels.next, b->next);
      next.row_bytes = choose(em, is_reused, const_i64(em, b->row_lines * CACHE_LINE), b->row_bytes);
    }
    add_fetch(cpu, &fetches, &next, next.next, next.has_next, b->rows, call, calls);
  }
  if (c->now)
    add_fetch(cpu, &fetches, c, c->now, c->is_last_trip ? c->is_last_trip : a->is_last_trip, c->rows, call,
              calls);
  return fetches;
}

/* The share of the `steps` words from word `k` on. */
static void fetch_along(const Dot *dot, const Fetches *fetches, Val k, int steps) {
  Emitter *em = dot->cpu->em;
  for (const Fetch *fetch = fetches->items; fetch < fetches->items + fetches->count; fetch++) {
    Branch branch = begin_if(em, fetch->is_wanted);
    int64_t word_bytes = ceil_div(fetch->length, dot->words);
    Val address = advance_bytes(em, fetch->first, binary_by(em, LLVMMul, k, word_bytes));
    for (int row = 0; row < fetch->rows; row++, address = advance_bytes(em, address, fetch->row_bytes))
      for (int offset = 0; offset < min64(word_bytes * steps, MAX_FETCHED_LINES * CACHE_LINE);
           offset += CACHE_LINE)
        prefetch(dot->cpu, advance_bytes(em, address, const_i64(em, offset)));
    end_if(em, branch);
  }
}

/* A block's accumulators, as variables. */
typedef struct Sums {
  int rows, vectors;
  Val at[MAX_BLOCK_ROWS][MAX_BLOCK_VECTORS];
} Sums;

static Sums start_sums(const Blocks *blocks, Val column, int rows, int vectors) {
  const Dot *dot = blocks->dot;
  Emitter *em = dot->cpu->em;
  LLVMTypeRef vector = lanes_type(element_type(em, dot->op->type.element), dot->lanes);
  Sums sums = {rows, vectors, {{0}}};
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < vectors; j++)
      sums.at[i][j] =
          dot->fill ? new_variable_with(em, splat(em, dot->fill, dot->lanes)) : new_variable(em, vector);
  if (!dot->fill || dot->has_start) {
    Branch branch = begin_if(em, dot->has_start);
    for (int i = 0; i < rows; i++) {
      for (int j = 0; j < vectors; j++) {
        Point point = block_point(blocks, column, i, j);
        set_variable(em, sums.at[i][j], read_buffer(dot->cpu, &dot->start, &point));
      }
    }
    end_if(em, branch);
  }
  for (int j = 0; dot->flips_a && j < vectors; j++) {
    Val excess = read_panel(dot, blocks->panels.address, const_i64(em, dot->words),
                            block_point(blocks, column, 0, j).at[1]);
    for (int i = 0; i < rows; i++)
      set_variable(em, sums.at[i][j], binary(em, LLVMSub, get_variable(em, sums.at[i][j]), excess));
  }
  return sums;
}

/* Adds the products of word `k`. */
static void multiply_word(const Blocks *blocks, const Sums *sums, Val panel, Val k) {
  const Dot *dot = blocks->dot;
  Emitter *em = dot->cpu->em;
  LLVMTypeRef scalar = element_type(em, dot->word), vector = lanes_type(scalar, dot->lanes);
  Val b[MAX_BLOCK_VECTORS],
      panel_row = advance(em, scalar, panel, binary_by(em, LLVMMul, k, panel_width(dot)));
  for (int j = 0; j < sums->vectors; j++)
    b[j] = load_aligned(em, vector, advance(em, vector, panel_row, const_i64(em, j)), bytes_of(dot->word));
  for (int i = 0; i < sums->rows; i++) {
    Val a = load_aligned(em, scalar, advance(em, scalar, blocks->rows_of_a[i], k), bytes_of(dot->packed));
    a = splat(em, a, dot->lanes);
    for (int j = 0; j < sums->vectors; j++)
      set_variable(em, sums->at[i][j], multiply_add(dot, a, b[j], get_variable(em, sums->at[i][j])));
  }
}

/* Only the usual size of block is unrolled, and prefetches. */
static void micro_kernel(const Blocks *blocks, Val column, int rows, int vectors) {
  const Dot *dot = blocks->dot;
  Emitter *em = dot->cpu->em;
  Sums sums = start_sums(blocks, column, rows, vectors);
  bool is_main = rows == dot->block_rows && vectors == dot->block_vectors;
  int granule = dot->granule / dot->group, steps = rows * vectors * dot->group > 12 ? 2 : 4;
  steps = is_main && granule % steps == 0 ? steps : 1;
  Val zero = const_i64(em, 0), panel = panel_address(dot, blocks->panels.address, zero, column);
  Fetches fetches = is_main ? plan_fetches(blocks, column) : (Fetches){0};
  int stretch = fetches.count && granule % WORDS_PER_FETCH == 0 ? WORDS_PER_FETCH : steps;

  Loop outer = begin_range(em, zero, kept_words(dot), stretch);
  fetch_along(dot, &fetches, outer.index, stretch);
  Loop inner = begin_range(em, zero, const_i64(em, stretch), steps);
  for (int step = 0; step < steps; step++)
    multiply_word(blocks, &sums, panel,
                  binary_by(em, LLVMAdd, binary(em, LLVMAdd, outer.index, inner.index), step));
  end_loop(em, inner);
  end_loop(em, outer);

  for (int i = 0; i < rows; i++) {
    for (int j = 0; j < vectors; j++) {
      Point point = block_point(blocks, column, i, j);
      store_aligned(em, get_variable(em, sums.at[i][j]),
                    destination_address(dot, blocks->destination, &point), bytes_of(dot->op->type.element));
    }
  }
}

/* Four registers hold the sums, two a piece of A, and two a piece of B. */
static void unit_kernel(const Blocks *blocks, Val column) {
  enum { SIDE = MATRIX_UNIT_SIDE, FIRST_A = 4, FIRST_B = 6, WORD = 4 };
  const Dot *dot = blocks->dot;
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  Point sums[4];
  for (int tile = 0; tile < 4; tile++) {
    sums[tile] = block_point(blocks, column, tile / 2 * SIDE, tile % 2);
    dot->unit->move(em, tile, buffer_address(cpu, &dot->start, sums[tile].at),
                    const_i64(em, dot->start.strides[0] * WORD), TILE_STREAM);
  }
  Fetches fetches = plan_fetches(blocks, column);
  Loop k = begin_range(em, const_i64(em, 0), kept_words(dot), SIDE);
  fetch_along(dot, &fetches, k.index, SIDE);
  for (int tile = 0; tile < 4; tile++) {
    int i = tile / 2, j = tile % 2;
    if (j == 0)
      dot->unit->move(em, FIRST_A + i,
                      buffer_address(cpu, &blocks->a, (Val[KILN_MAX_RANK]){const_i64(em, i * SIDE), k.index}),
                      const_i64(em, blocks->a.strides[0] * WORD), TILE_LOAD);
    if (i == 0)
      dot->unit->move(
          em, FIRST_B + j,
          panel_address(dot, blocks->panels.address, k.index, binary_by(em, LLVMAdd, column, j * SIDE)),
          const_i64(em, panel_width(dot) * WORD), TILE_STREAM);
    dot->unit->multiply(em, dot->packed, tile, FIRST_A + i, FIRST_B + j);
  }
  end_loop(em, k);
  for (int tile = 0; tile < 4; tile++)
    dot->unit->move(em, tile, destination_address(dot, blocks->destination, &sums[tile]),
                    blocks->destination.row_bytes, TILE_STORE);
}

/* On an edge, half of a panel may be all that is kept. */
static void multiply_panel(const Blocks *blocks, Val column, int rows) {
  const Dot *dot = blocks->dot;
  Emitter *em = dot->cpu->em;
  Val middle = binary_by(em, LLVMAdd, column, panel_width(dot) / 2);
  bool may_halve = dot->block_vectors > 1 && !LLVMIsConstant(dot->kept_columns);
  Branch branch =
      begin_if(em, may_halve ? likely(em, compare(em, LLVMIntSLT, middle, dot->kept_columns)) : NULL);
  micro_kernel(blocks, column, rows, dot->block_vectors);
  if (may_halve) {
    begin_else(em, &branch);
    micro_kernel(blocks, column, rows, dot->block_vectors / 2);
  }
  end_if(em, branch);
}

static void multiply_rows(const Blocks *blocks, int rows) {
  const Dot *dot = blocks->dot;
  Emitter *em = dot->cpu->em;
  int vectors = (int)ceil_div(dot->columns, dot->lanes), spare = vectors % dot->block_vectors;
  Val whole = const_i64(em, (vectors - spare) * dot->lanes);
  if (vectors > spare) {
    Loop panel =
        begin_range(em, const_i64(em, 0), signed_min(em, whole, dot->kept_columns), panel_width(dot));
    if (dot->unit)
      unit_kernel(blocks, panel.index);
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

void multiply_blocks(const Dot *dot) {
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  int height = dot->block_rows, position = placement(cpu, dot->op)->position;
  Buffer spare = temporary_buffer(cpu, (Type){dot->word, 2, {height, dot->words}}, position, position);
  Blocks blocks = {.dot = dot, .count = (int)ceil_div(dot->rows, height), .panels = find_panels(dot)};
  for (int side = 0; side < 2; side++)
    blocks.ahead[side] = look_ahead_of(dot, side);
  blocks.destination = find_destination(dot);
  blocks.output = look_ahead(cpu, known_keeper(cpu, dot->op));
  int tall = dot->rows - blocks.count * (height - 1);
  if (dot->unit && dot->fill)
    start_in_result(dot, const_i64(em, dot->rows));
  if (dot->unit)
    dot->unit->begin(em);
  Loop loop = begin_range(em, const_i64(em, 0), const_i64(em, blocks.count), 1);
  blocks.number = loop.index;
  blocks.row = binary(em, LLVMAdd, binary_by(em, LLVMMul, loop.index, height - 1),
                      signed_min(em, loop.index, const_i64(em, tall)));
  if (loop.head)
    continue_if(em, loop, compare(em, LLVMIntSLT, blocks.row, dot->kept_rows));
  Val is_tall = tall < blocks.count ? compare(em, LLVMIntSLT, loop.index, const_i64(em, tall)) : NULL;
  Val rows = choose(em, is_tall, const_i64(em, height), const_i64(em, height - 1));
  if (dot->unit)
    blocks.a = pack_rows(dot, &spare, blocks.row, rows);
  else
    find_rows(dot, &spare, blocks.row, rows, blocks.rows_of_a);
  Branch branch = begin_if(em, is_tall);
  multiply_rows(&blocks, height);
  if (is_tall) {
    begin_else(em, &branch);
    multiply_rows(&blocks, height - 1);
  }
  end_if(em, branch);
  end_loop(em, loop);
  if (dot->unit)
    dot->unit->end(em);
}
