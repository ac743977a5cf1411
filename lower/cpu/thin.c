/* Products with a few rows, where reading B is the whole cost. B is read once, straight from where it is, and
 * in several streams at a time. */
#include "lower/cpu/dot.h"

#include "base/bits.h"

/* Adds multiples of B's rows to the result's. */
static void add_rows(const Dot *dot, const Buffer *a) {
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  Val zero = const_i64(em, 0);
  int lanes = stream_lanes(cpu, dot->columns, arg(dot->op, 1)->type.element);
  Lookahead ahead = look_ahead_of(dot, 1);
  bool is_long = ahead.now && ahead.axis == 1 && ahead.row_lines * CACHE_LINE >= LONG_ROW_BYTES;
  int copies = is_long && dot->granule % STREAMS == 0 ? STREAMS : 1;
  Loop streams = begin_range(em, zero, dot->kept_depth, STREAMS);
  Val streams_end = signed_min(em, binary_by(em, LLVMAdd, streams.index, STREAMS), dot->kept_depth);
  Loop rows = begin_range(em, zero, dot->kept_rows, 1);
  Nest columns =
      begin_nest(cpu, (Type){KILN_NO_TYPE, 1, {dot->columns}}, 0, lanes, (Span[]){{zero, dot->kept_columns}});
  Point point = {{rows.index, columns.point.at[0]},
                 lanes > 1 ? 1 : -1,
                 lanes,
                 dot->columns % lanes ? columns.point.count : NULL};
  Val sums = new_variable_with(em, read_buffer(cpu, &dot->result, &point));
  Loop k = copies > 1 ? (Loop){.index = streams.index} : begin_range(em, streams.index, streams_end, 1);
  for (int i = 0; i < copies; i++) {
    Point in_b = point;
    in_b.at[0] = binary_by(em, LLVMAdd, k.index, i);
    if (ahead.now && ahead.axis == 1 && !is_long)
      prefetch_lanes(cpu, &ahead, ahead.now, binary_by(em, LLVMAdd, k.index, STREAMS), &in_b);
    Val factor = read_buffer(cpu, a, &(Point){{rows.index, in_b.at[0]}, -1, 1, NULL});
    Val b = words_at(dot, 1, in_b);
    set_variable(em, sums, multiply_add(dot, factor, b, get_variable(em, sums)));
  }
  end_loop(em, k);
  write_buffer(cpu, &dot->result, &point, get_variable(em, sums));
  end_nest(cpu, &columns);
  end_loop(em, rows);
  end_loop(em, streams);
}

/* For a B that lies along K: each column has a vector of partial sums, whose lanes are added last. */
static void add_inner_products(const Dot *dot, const Buffer *a) {
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  Val zero = const_i64(em, 0), partials[STREAMS];
  int lanes = stream_lanes(cpu, dot->granule, arg(dot->op, 1)->type.element);
  int kept_lanes = vector_lanes(cpu, lanes);
  /* A taller tile is thin only on an edge, which is not worth much code. */
  int copies = dot->rows <= THIN_ROWS && dot->columns % STREAMS == 0 ? STREAMS : 1;
  Lookahead ahead = look_ahead_of(dot, 1);
  Loop columns = begin_range(em, zero, dot->kept_columns, copies);
  Loop rows = begin_range(em, zero, dot->kept_rows, 1);
  for (int i = 0; i < copies; i++)
    partials[i] = new_variable_with(em, splat(em, const_element(em, dot->word, 0), kept_lanes));

  Nest k =
      begin_nest(cpu, (Type){KILN_NO_TYPE, 1, {dot->depth}}, 0, lanes, (Span[]){{zero, dot->kept_depth}});
  Point in_a = {{rows.index, k.point.at[0]}, 1, lanes, dot->granule % lanes ? k.point.count : NULL};
  Val factors = read_buffer(cpu, a, &in_a);
  for (int i = 0; i < copies; i++) {
    Point in_b = {{in_a.at[1], binary_by(em, LLVMAdd, columns.index, i)}, 0, lanes, in_a.count};
    if (ahead.now && (copies == 1 || ahead.row_lines * CACHE_LINE < LONG_ROW_BYTES))
      prefetch_lanes(cpu, &ahead, ahead.now, binary_by(em, LLVMAdd, in_b.at[1], STREAMS),
                     &(Point){{in_b.at[0], in_b.at[0]}, ahead.axis, lanes, NULL});
    Val products = binary(em, is_float(dot->word) ? LLVMFMul : LLVMMul, factors, words_at(dot, 1, in_b));
    products = choose(em, active_lanes(cpu, &in_a), products, LLVMConstNull(LLVMTypeOf(products)));
    products = combine_lanes(cpu, OP_ADD, dot->word, products, kept_lanes);
    set_variable(em, partials[i], combine(cpu, OP_ADD, dot->word, get_variable(em, partials[i]), products));
  }
  end_nest(cpu, &k);

  for (int i = 0; i < copies; i++) {
    Point sum = {{rows.index, binary_by(em, LLVMAdd, columns.index, i)}, -1, 1, NULL};
    Val total = combine_lanes(cpu, OP_ADD, dot->word, get_variable(em, partials[i]), 1);
    write_buffer(cpu, &dot->result, &sum,
                 combine(cpu, OP_ADD, dot->word, read_buffer(cpu, &dot->result, &sum), total));
  }
  end_loop(em, rows);
  end_loop(em, columns);
}

void multiply_thin(const Dot *blocked) {
  Dot dot = *blocked;
  dot.packed = dot.word = dot.op->type.element;
  dot.group = 1;
  dot.flips_a = false;
  dot.words = dot.depth;
  CpuLowering *cpu = dot.cpu;
  Val zero = const_i64(cpu->em, 0);
  int position = placement(cpu, dot.op)->position;
  Buffer a = temporary_buffer(cpu, (Type){dot.word, 2, {THIN_ROWS, dot.depth}}, position, position);
  a = pack_rows(&dot, &a, zero, dot.kept_rows);
  if (dot.fill || dot.start.offset != dot.result.offset) {
    Nest nest =
        begin_nest(cpu, dot.op->type, 1, wide_lanes(cpu, dot.columns), (Span[]){{zero, dot.kept_rows}, {0}});
    write_buffer(cpu, &dot.result, &nest.point, first_sums(&dot, &nest.point));
    end_nest(cpu, &nest);
  }
  (dot.granule > 1 && wants_transposing(cpu, arg(dot.op, 1), true) ? add_inner_products : add_rows)(&dot, &a);
}
