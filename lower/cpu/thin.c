/* Products with a few rows, where reading B is the whole cost. B is read once, straight from where it is, and
 * in several streams at a time. */
#include "lower/cpu/dot.h"

#include "base/bits.h"

static Val stream_end(Emitter *em, Val first, Val end) {
  return signed_min(em, binary_by(em, LLVMAdd, first, STREAMS), end);
}

/* Adds multiples of B's rows to the result's. */
static void add_rows(const Dot *dot, const Buffer *a) {
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  Val zero = const_i64(em, 0);
  int bytes = bytes_of(arg(dot->op, 1)->type.element), lanes = wide_lanes(cpu, dot->columns);
  Lookahead ahead = look_ahead_of(dot, 1);
  bool prefetches = ahead.now && ahead.axis == 1 && ahead.row_lines * CACHE_LINE < LONG_ROW_BYTES;
  if (prefetches)
    lanes = (int)min64(lanes, max64(CACHE_LINE / bytes, vector_lanes(cpu, lanes)));
  Loop streams = begin_range(em, zero, dot->kept_depth, STREAMS);
  Nest columns =
      begin_nest(cpu, (Type){KILN_NO_TYPE, 1, {dot->columns}}, 0, lanes, (Span[]){{zero, dot->kept_columns}});
  Loop rows = begin_range(em, zero, dot->kept_rows, 1);
  Point point = {{rows.index, columns.point.at[0]},
                 lanes > 1 ? 1 : -1,
                 lanes,
                 dot->columns % lanes ? columns.point.count : NULL};
  Val sums = new_variable_with(em, read_buffer(cpu, &dot->result, &point));
  Loop k = begin_range(em, streams.index, stream_end(em, streams.index, dot->kept_depth), 1);
  Point in_b = point;
  in_b.at[0] = k.index;
  if (prefetches)
    prefetch_lanes(cpu, &ahead, ahead.now, binary_by(em, LLVMAdd, k.index, STREAMS), &in_b);
  Val factor = read_buffer(cpu, a, &(Point){{rows.index, k.index}, -1, 1, NULL}), b = words_at(dot, 1, in_b);
  set_variable(em, sums, multiply_add(dot, factor, b, get_variable(em, sums)));
  end_loop(em, k);
  write_buffer(cpu, &dot->result, &point, get_variable(em, sums));
  end_loop(em, rows);
  end_nest(cpu, &columns);
  end_loop(em, streams);
}

/* For a B that lies along K: each column has a vector of partial sums, whose lanes are added last. */
static void add_inner_products(const Dot *dot, const Buffer *a) {
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  Val zero = const_i64(em, 0);
  int position = placement(cpu, dot->op)->position, lanes = wide_lanes(cpu, dot->granule);
  int kept_lanes = vector_lanes(cpu, lanes);
  Buffer partials = temporary_buffer(cpu, (Type){dot->word, 2, {STREAMS, kept_lanes}}, position, position);
  Loop streams = begin_range(em, zero, dot->kept_columns, STREAMS);
  Span columns = {streams.index, stream_end(em, streams.index, dot->kept_columns)};
  Loop rows = begin_range(em, zero, dot->kept_rows, 1);
  Nest nest = begin_whole_nest(cpu, partials.type);
  write_buffer(cpu, &partials, &nest.point, const_element(em, dot->word, 0));
  end_nest(cpu, &nest);

  nest = begin_nest(cpu, (Type){KILN_NO_TYPE, 1, {dot->depth}}, 0, lanes, (Span[]){{zero, dot->kept_depth}});
  Point in_a = {{rows.index, nest.point.at[0]}, 1, lanes, dot->granule % lanes ? nest.point.count : NULL};
  Val factors = read_buffer(cpu, a, &in_a);
  Loop column = begin_range(em, columns.start, columns.end, 1);
  Val b = words_at(dot, 1, (Point){{in_a.at[1], column.index}, 0, lanes, in_a.count});
  Val products = binary(em, is_float(dot->word) ? LLVMFMul : LLVMMul, factors, b);
  products = choose(em, active_lanes(cpu, &in_a), products, LLVMConstNull(LLVMTypeOf(products)));
  Point own = {{binary(em, LLVMSub, column.index, streams.index), zero}, 1, kept_lanes, NULL};
  write_buffer(cpu, &partials, &own,
               combine(cpu, OP_ADD, dot->word, read_buffer(cpu, &partials, &own),
                       combine_lanes(cpu, OP_ADD, dot->word, products, kept_lanes)));
  end_loop(em, column);
  end_nest(cpu, &nest);

  column = begin_range(em, columns.start, columns.end, 1);
  own.at[0] = binary(em, LLVMSub, column.index, streams.index);
  Point sum = {{rows.index, column.index}, -1, 1, NULL};
  write_buffer(cpu, &dot->result, &sum,
               combine(cpu, OP_ADD, dot->word, read_buffer(cpu, &dot->result, &sum),
                       combine_lanes(cpu, OP_ADD, dot->word, read_buffer(cpu, &partials, &own), 1)));
  end_loop(em, column);
  end_loop(em, rows);
  end_loop(em, streams);
}

void multiply_thin(const Dot *blocked) {
  Dot dot = *blocked;
  dot.packed = dot.word = dot.op->type.element;
  dot.group = 1;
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
