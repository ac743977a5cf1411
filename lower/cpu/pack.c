/* A dot's operands, as words in the order in which the micro-kernel reads them. */
#include "lower/cpu/dot.h"

#include "base/bits.h"

static Val operand_as(const Dot *dot, int side, const Point *point, kiln_type to) {
  const Op *operand = arg(dot->op, side);
  Val value = splat(dot->cpu->em, evaluate(dot->cpu, operand, point), point->lanes);
  return operand->type.element == to
             ? value
             : emit_elementwise(dot->cpu->em, OP_CAST, to, operand->type.element, 1, &value);
}

Val words_at(const Dot *dot, int side, Point point) {
  Emitter *em = dot->cpu->em;
  if (dot->group == 1)
    return operand_as(dot, side, &point, dot->packed);
  LLVMTypeRef type = lanes_type(int_type(em, 32), point.lanes);
  Val *k = &point.at[1 - side], words = NULL;
  *k = binary_by(em, LLVMMul, *k, dot->group);
  if (point.axis == 1 - side) {
    point.lanes *= dot->group;
    point.count = point.count ? binary_by(em, LLVMMul, point.count, dot->group) : NULL;
    return reinterpret(em, operand_as(dot, side, &point, dot->packed), type);
  }
  for (int i = 0; i < dot->group; i++, *k = binary_by(em, LLVMAdd, *k, 1)) {
    Val part = binary_by(em, LLVMShl,
                         LLVMBuildZExt(em->builder, operand_as(dot, side, &point, dot->packed), type, ""),
                         i * bits_of(dot->packed));
    words = words ? binary(em, LLVMOr, words, part) : part;
  }
  return words;
}

Buffer pack_rows(const Dot *dot, const Buffer *spare, Val first_row, Val rows) {
  CpuLowering *cpu = dot->cpu;
  const Op *a = arg(dot->op, 0);
  if (placement(cpu, a)->stored && a->type.element == dot->packed && !dot->flips_a) {
    Buffer own = buffer_of(cpu, a);
    own.base = buffer_address(cpu, &own, (Val[KILN_MAX_RANK]){first_row, const_i64(cpu->em, 0)});
    own.type.element = dot->word;
    own.strides[0] /= dot->group;
    return own;
  }
  int lanes = (dot->group == 1 ? wide_lanes : vector_lanes)(cpu, dot->words);
  Val zero = const_i64(cpu->em, 0);
  Nest nest = begin_nest(cpu, spare->type, 1, lanes, (Span[]){{zero, rows}, {zero, kept_words(dot)}});
  if (dot->words % lanes == 0)
    nest.point.count = NULL;
  Point source = nest.point;
  source.at[0] = binary(cpu->em, LLVMAdd, first_row, source.at[0]);
  Val words = words_at(dot, 0, source);
  write_buffer(cpu, spare, &nest.point, dot->flips_a ? binary_by(cpu->em, LLVMXor, words, TOP_BITS) : words);
  end_nest(cpu, &nest);
  return *spare;
}

static bool reads_rows_in_place(const Dot *dot) {
  const Op *a = arg(dot->op, 0);
  return !placement(dot->cpu, a)->stored && a->type.element == dot->packed && !dot->flips_a &&
         dot->block_rows <= MAX_ROW_POINTERS && has_plain_rows(dot->cpu, a);
}

static Val row_address(CpuLowering *cpu, const Buffer *buffer, Val row) {
  return buffer_address(cpu, buffer, (Val[KILN_MAX_RANK]){row, const_i64(cpu->em, 0)});
}

void find_rows(const Dot *dot, const Buffer *spare, Val first_row, Val rows, Val *addresses) {
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  if (!reads_rows_in_place(dot)) {
    Buffer packed = pack_rows(dot, spare, first_row, rows);
    for (int i = 0; i < dot->block_rows; i++)
      addresses[i] = row_address(cpu, &packed, const_i64(em, i));
    return;
  }
  LLVMTypeRef pointer = pointer_type(em, 0);
  Val table = new_variable(em, LLVMArrayType2(pointer, (uint64_t)dot->block_rows)), is_inside;
  Nest nest =
      begin_nest(cpu, (Type){KILN_NO_TYPE, 1, {dot->block_rows}}, -1, 1, (Span[]){{const_i64(em, 0), rows}});
  Val row = binary(em, LLVMAdd, first_row, nest.point.at[0]);
  Val in_place = locate_row(cpu, arg(dot->op, 0), row, dot->kept_depth, &is_inside);
  Buffer copy = *spare;
  copy.base = row_address(cpu, spare, nest.point.at[0]);
  store_aligned(em, choose(em, is_inside, in_place, copy.base), advance(em, pointer, table, nest.point.at[0]),
                8);
  Branch is_on_edge = begin_if(em, LLVMBuildNot(em->builder, likely(em, is_inside), ""));
  pack_rows(dot, &copy, row, const_i64(em, 1));
  end_if(em, is_on_edge);
  end_nest(cpu, &nest);
  for (int i = 0; i < dot->block_rows; i++)
    addresses[i] = load_aligned(em, pointer, advance(em, pointer, table, const_i64(em, i)), 8);
}

/* In words. The extra line keeps the panels' rows out of each other's cache sets. */
static int64_t panel_size(const Dot *dot) {
  return round_up((int64_t)(dot->words + dot->flips_a) * panel_width(dot) + 1,
                  CACHE_LINE / bytes_of(dot->word));
}

int64_t panels_bytes(const Dot *dot) {
  return ceil_div(dot->columns, panel_width(dot)) * panel_size(dot) * bytes_of(dot->word);
}

Val panel_address(const Dot *dot, Val panels, Val k, Val column) {
  Emitter *em = dot->cpu->em;
  int width = panel_width(dot);
  Val offset = binary_by(em, LLVMMul, binary_by(em, LLVMLShr, column, ceil_log2(width)), panel_size(dot));
  offset = binary(em, LLVMAdd, offset, binary_by(em, LLVMAnd, column, width - 1));
  return advance(em, element_type(em, dot->word), panels,
                 binary(em, LLVMAdd, offset, binary_by(em, LLVMMul, k, width)));
}

Val read_panel(const Dot *dot, Val panels, Val k, Val column) {
  Emitter *em = dot->cpu->em;
  return load_aligned(em, lanes_type(element_type(em, dot->word), dot->lanes),
                      panel_address(dot, panels, k, column), bytes_of(dot->word));
}

typedef struct Packing {
  const Dot *dot;
  Val panels;
} Packing;

static Val read_b(const void *packing, const Point *point) {
  return words_at(((const Packing *)packing)->dot, 1, *point);
}

static void write_panel(const void *context, const Point *point, Val value) {
  const Packing *packing = context;
  const Dot *dot = packing->dot;
  store_aligned(dot->cpu->em, value, panel_address(dot, packing->panels, point->at[0], point->at[1]),
                bytes_of(dot->word));
}

/* The kept columns, to the end of their last panel or of the tile. */
static Val paneled_columns(const Dot *dot) {
  Emitter *em = dot->cpu->em;
  int width = panel_width(dot);
  return signed_min(em, binary_by(em, LLVMAnd, binary_by(em, LLVMAdd, dot->kept_columns, width - 1), -width),
                    const_i64(em, dot->columns));
}

static void fill_panels(const Dot *dot, Val panels) {
  CpuLowering *cpu = dot->cpu;
  Type type = {dot->word, 2, {dot->words, dot->columns}};
  Packing packing = {dot, panels};
  if (wants_transposing(cpu, arg(dot->op, 1), true) && dot->lanes == vector_lanes(cpu, dot->columns)) {
    visit_transposed(cpu, type, placement(cpu, dot->op)->position, kept_words(dot), paneled_columns(dot),
                     &(Transposer){read_b, write_panel, &packing});
    return;
  }
  int lanes = dot->columns % panel_width(dot) ? dot->lanes : panel_width(dot);
  Val zero = const_i64(cpu->em, 0);
  Nest nest =
      begin_nest(cpu, type, 1, lanes, (Span[]){{zero, kept_words(dot)}, {zero, paneled_columns(dot)}});
  if (dot->columns % lanes == 0)
    nest.point.count = NULL;
  Val value = words_at(dot, 1, nest.point);
  /* Stray bits in the padding could be subnormal, which is slow. */
  write_panel(&packing, &nest.point,
              choose(cpu->em, active_lanes(cpu, &nest.point), value, LLVMConstNull(LLVMTypeOf(value))));
  end_nest(cpu, &nest);
}

/* The product of a flipped row of zeros. */
static void append_flip_sums(const Dot *dot, Val panels) {
  Emitter *em = dot->cpu->em;
  Val zero = const_i64(em, 0), flipped = splat(em, const_element(em, dot->word, TOP_BITS), dot->lanes);
  Loop column = begin_range(em, zero, paneled_columns(dot), dot->lanes);
  Val sums = new_variable_with(em, LLVMConstNull(LLVMTypeOf(flipped)));
  Loop k = begin_range(em, zero, kept_words(dot), 1);
  Val b = read_panel(dot, panels, k.index, column.index);
  set_variable(em, sums, multiply_add(dot, flipped, b, get_variable(em, sums)));
  end_loop(em, k);
  write_panel(&(Packing){dot, panels}, &(Point){.at = {const_i64(em, dot->words), column.index}},
              get_variable(em, sums));
  end_loop(em, column);
}

void pack_panels(const Dot *dot, Val panels) {
  fill_panels(dot, panels);
  if (dot->flips_a)
    append_flip_sums(dot, panels);
}
