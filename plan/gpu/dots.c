/* How each dot multiplies, how its result is spread over the threads, and where its operands lie. */
#include "plan/gpu/planner.h"

#include "base/bits.h"

enum {
  UNROLLED_MULTIPLY_ADDS = 1024,
  MAX_WGMMA_COLUMNS = 256,
  WGMMA_WIDTH_STEP = 16,
  MAX_COMPUTED_ELEMENTS = 128
};

Index fragment_index(Type type, const FragmentBit *bits, int number) {
  Index index = 0;
  for (int bit = 0; number >> bit; bit++)
    if (number >> bit & 1)
      index |= (Index)(bits[bit].row % type.shape[0] * type.shape[1] + bits[bit].column % type.shape[1]);
  return index;
}

Index operand_index(const Op *dot, int side, Index result, int k) {
  Type type = arg(dot, side)->type;
  return deposit_bits(extract_bits(result, axis_bits(dot->type, side)), axis_bits(type, side)) |
         deposit_bits((uint32_t)k, axis_bits(type, 1 - side));
}

/* A dot with too few rows or columns repeats them, so the lanes and registers for the rest hold copies. */
static const MatrixInstruction *find_instruction(const GpuPlanner *p, const Op *dot) {
  const MatrixInstruction *missed = NULL;
  Type a = arg(dot, 0)->type;
  bool is_fast = p->function->specialization.fast;
  for (int i = 0; i < p->machine->matrix_count; i++) {
    const MatrixInstruction *instruction = &p->machine->matrices[i];
    if (instruction->element != a.element)
      continue;
    bool has_a_whole_side = a.shape[0] >= instruction->m || dot->type.shape[1] >= instruction->n;
    if (has_a_whole_side && a.shape[1] >= instruction->k && (is_fast || !instruction->needs_fast))
      return instruction;
    missed = instruction;
  }
  const char *element = kiln_type_name(a.element);
  if (!missed)
    remark(p->remarks, dot, "no tensor cores: Kiln has no matrix instruction for %s on this target", element);
  else if (missed->needs_fast && !is_fast)
    remark(p->remarks, dot, "no tensor cores: they round %s operands, which only the fast variant allows",
           element);
  else
    remark(
        p->remarks, dot,
        "no tensor cores: the dot is %dx%dx%d (MxNxK), and they need a K of %d, with an M of %d or an N of %d",
        a.shape[0], dot->type.shape[1], a.shape[1], missed->k, missed->m, missed->n);
  return NULL;
}

/* A buffer keeps the order that its tile has in global memory, so that it can be copied as it is. Bytes must
 * lie along K, because neither ldmatrix nor wgmma can transpose them. */
static int buffer_axis(const GpuPlanner *p, const DotPlan *dot, const Op *source, int k_axis) {
  LoadBehind behind = load_behind(source, NULL, NULL);
  bool follows_load = behind.load && !behind.is_permuted && behind.load->type.rank == 2 &&
                      !(dot->instruction && bytes_of(source->type.element) == 1);
  return follows_load ? contiguity_of(p->function, behind.load).axis : k_axis;
}

/* Dots that take the same tile share its buffer, transposed or not. */
static DotOperand place_operand(GpuPlanner *p, const DotPlan *dot, int side) {
  Op *operand = arg(dot->op, side), *source = untransposed(operand);
  bool is_transposed = source != operand;
  int k_axis = (1 - side) ^ is_transposed;
  OperandBuffer *buffer = use_buffer(p, source, buffer_axis(p, dot, source, k_axis), dot->op);
  return (DotOperand){buffer, is_transposed, .is_k_major = buffer->axis == k_axis};
}

/* Gives a buffer to the load from which the consumers will compute A, if there is one. A warp takes whole
 * rows of A, which must leave it registers for the rest. */
static bool place_raw_operand(GpuPlanner *p, const DotPlan *dot) {
  Op *a = arg(dot->op, 0), *load = raw_operand(p->function, a);
  if (!load || !is_in_loop(load->block) || !can_pipeline(p, a))
    return false;
  int64_t warps = min64(p->plan->knobs.warps, ceil_div(a->type.shape[0], dot->instruction->m));
  if (element_count(a->type) / (warps << p->machine->lane_bits) > MAX_COMPUTED_ELEMENTS)
    return false;
  for (int i = 0; i < 2 * p->plan->dots.count; i++)
    if (untransposed(arg(p->plan->dots.items[i / 2]->op, i % 2)) == load)
      return false;
  int axis = contiguity_of(p->function, load).axis;
  use_buffer(p, load, axis, load);
  use_buffer(p, load, axis, dot->op)->replaces_load = true; /* It then shares a pipeline with B. */
  return true;
}

static bool can_use_wgmma(const GpuPlanner *p, const DotPlan *dot) {
  if (!dot->instruction || !p->machine->has.wgmma)
    return false;
  if (dot->op->type.shape[0] < WARPGROUP_ROWS) {
    remark(p->remarks, dot->op, "no wgmma: the dot has %d rows, and wgmma needs %d", dot->op->type.shape[0],
           WARPGROUP_ROWS);
    return false;
  }
  if (dot->op->type.shape[1] < dot->instruction->n) {
    remark(p->remarks, dot->op, "no wgmma: the dot has %d columns, and wgmma needs %d",
           dot->op->type.shape[1], dot->instruction->n);
    return false;
  }
  if (p->plan->consumers.group.thread_bits < WARPGROUP_BITS) {
    remark(p->remarks, dot->op, "no wgmma: gpu.warps is %d, and a warpgroup is 4 warps",
           p->plan->knobs.warps);
    return false;
  }
  for (int side = 0; side < 2; side++) {
    const OperandBuffer *buffer = dot->operands[side].buffer;
    if (buffer && buffer->swizzle_bytes < NARROWEST_SWIZZLE) {
      remark(p->remarks, dot->op, "no wgmma: the rows of %c are %d bytes long, and wgmma needs %d",
             "AB"[side], buffer->swizzle_bytes, NARROWEST_SWIZZLE);
      return false;
    }
    if (buffer && buffer->layout.element_bytes != 2 && !dot->operands[side].is_k_major) {
      remark(p->remarks, dot->op,
             "no wgmma: %c is not contiguous along K, and wgmma transposes only 16-bit elements", "AB"[side]);
      return false;
    }
  }
  return true;
}

/* Lanes follow the instruction. Each bit of the warp's number halves whichever side of a warp's share is
 * longer, which keeps the reads from shared memory fewest. But warps take whole rows where wgmma needs that,
 * or where one dot's result may become another's A. */
static Layout result_layout(const GpuPlanner *p, const DotPlan *dot, bool is_chained) {
  ThreadGroup group = p->plan->consumers.group;
  const MatrixInstruction *instruction = dot->instruction;
  Type type = dot->op->type;
  Layout layout = {0};
  Index rows = axis_bits(type, 0), columns = axis_bits(type, 1);
  if (instruction) {
    for (int i = 0; i < group.lane_bits; i++)
      layout.threads[i] = fragment_index(type, instruction->c.lanes, 1 << i);
    rows &= ~deposit_bits((uint32_t)instruction->m - 1, rows);
    columns &= ~(Index)(instruction->n - 1);
  } else {
    if (element_count(type) >> group.thread_bits >= 4)
      columns &= ~(Index)(VECTOR_BYTES / bytes_of(type.element) - 1);
    for (int i = 0; i < group.lane_bits; i++)
      layout.threads[i] = take_bit((i < 3 && columns) || !rows ? &columns : &rows, 0);
  }
  bool is_wgmma = dot->method == DOT_BY_WGMMA;
  int height = instruction ? type.shape[0] : 1 << __builtin_popcount(rows);
  int width = instruction ? type.shape[1] : (int)min64(type.shape[1], 4 << __builtin_popcount(columns));
  for (int i = group.lane_bits; i < group.thread_bits; i++) {
    if (rows && (is_wgmma || is_chained || !columns || height >= width)) {
      layout.threads[i] = take_bit(&rows, 0);
      height /= 2;
    } else if (!is_wgmma || width * bytes_of(arg(dot->op, 0)->type.element) > WIDEST_SWIZZLE) {
      layout.threads[i] = take_bit(&columns, highest_bit(columns));
      width /= 2;
    }
  }
  fill_registers(&layout, type);
  return layout;
}

Layout operand_layout(const GpuPlanner *p, const DotPlan *dot, int side, int depth) {
  ThreadGroup group = p->plan->consumers.group;
  Type type = arg(dot->op, side)->type;
  Layout layout = {0};
  for (int i = 0; i < group.thread_bits; i++)
    layout.threads[i] =
        dot->instruction && i < group.lane_bits
            ? fragment_index(type, (side ? &dot->instruction->b : &dot->instruction->a)->lanes, 1 << i)
            : operand_index(dot->op, side, dot->result.threads[i], 0);
  fill_registers(&layout, type);
  layout.registers &= ~operand_index(dot->op, side, 0, -depth);
  return layout;
}

/* Cuts the dot into instructions, along K and, for wgmma, across the result. They stop at the padding along K,
 * and so does a wgmma that takes whole rows. */
static void plan_instructions(DotPlan *dot) {
  Type a = arg(dot->op, 0)->type;
  const int *unpadded = dot->op->unpadded;
  dot->k_step =
      dot->instruction ? dot->instruction->k : (int)min64(a.shape[1], VECTOR_BYTES / bytes_of(a.element));
  dot->depth = unpadded[2] ? (int)round_up(unpadded[2], dot->k_step) : a.shape[1];
  dot->width = dot->op->type.shape[1];
  if (!dot->instruction) {
    dot->k_unrolled = (int)min64(lowest_bit((Index)dot->depth),
                                 max64(dot->k_step, UNROLLED_MULTIPLY_ADDS / register_count(&dot->result)));
    return;
  }
  if (dot->method != DOT_BY_WGMMA)
    return;
  const Fragment *c = &dot->instruction->c;
  Index fragments =
      dot->result.registers & ~fragment_index(dot->op->type, c->registers, (1 << c->register_bits) - 1);
  dot->columns = fragments & axis_bits(dot->op->type, 1) & (MAX_WGMMA_COLUMNS - 1);
  dot->blocks = fragments & ~dot->columns;
  dot->starts_from_zero = ir_is_zero(arg(dot->op, 2));
  if (unpadded[1] && wgmma_width(dot) == dot->width)
    dot->width = (int)min64(dot->width, round_up(unpadded[1], WGMMA_WIDTH_STEP));
}

static void remark_on_padding(const GpuPlanner *p, const DotPlan *dot) {
  const int *unpadded = dot->op->unpadded;
  int rows = dot->op->type.shape[0];
  if (unpadded[0] && (unpadded[0] < rows || unpadded[1] < dot->width || unpadded[2] < dot->depth))
    remark(p->remarks, dot->op, "this %dx%dx%d dot (MxNxK) takes as long as %dx%dx%d, to which it is padded",
           unpadded[0], unpadded[1], unpadded[2], rows, dot->width, dot->depth);
}

static void plan_operand_read(const GpuPlanner *p, DotPlan *dot, int side) {
  DotOperand *operand = &dot->operands[side];
  OperandBuffer *buffer = operand->buffer;
  *(dot->method == DOT_BY_WGMMA ? &buffer->is_read_by_wgmma : &buffer->is_read_by_threads) = true;
  const int extents[2][2] = {{dot->op->type.shape[0], dot->depth}, {dot->depth, dot->width}};
  for (int axis = 0; axis < 2; axis++)
    buffer->extents[axis] = (int)max64(buffer->extents[axis], extents[side][axis ^ operand->is_transposed]);
  SharedLayout seen = buffer->layout;
  for (int i = 0; operand->is_transposed && i < MAX_INDEX_BITS; i++)
    seen.offsets[i] = shared_offset(&buffer->layout, index_in_operand(arg(dot->op, side), 1U << i));
  Layout layout = operand_layout(p, dot, side, dot->k_step);
  operand->read = plan_shared_read(p->machine, &seen, &layout, 0);
}

static void plan_dot(GpuPlanner *p, DotPlan *dot, bool is_chained) {
  const Op *a = arg(dot->op, 0);
  dot->instruction = find_instruction(p, dot->op);
  bool is_unpacked = dot->instruction && place_raw_operand(p, dot);
  bool a_stays_in_registers =
      is_unpacked || (dot->instruction && depends_on(&p->analysis, a, ON_DOT) && a->code != OP_PERMUTE);
  for (int side = a_stays_in_registers; side < 2; side++)
    dot->operands[side] = place_operand(p, dot, side);
  dot->method = can_use_wgmma(p, dot) ? DOT_BY_WGMMA : dot->instruction ? DOT_BY_MMA : DOT_BY_FMA;
  dot->result = result_layout(p, dot, is_chained || is_unpacked);
  plan_instructions(dot);
  remark_on_padding(p, dot);
  for (int side = a_stays_in_registers; side < 2; side++)
    plan_operand_read(p, dot, side);
}

static void find_dots(GpuPlanner *p, const Block *block) {
  FOR_EACH_OP (op, block) {
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      find_dots(p, op->blocks[i]);
    if (op->code != OP_DOT)
      continue;
    DotPlan *dot = p->dots[op->id] = NEW(p->function->arena, DotPlan);
    dot->op = op;
    PUSH(p->function->arena, p->plan->dots, dot);
  }
}

void plan_dots(GpuPlanner *p) {
  Function *function = p->function;
  GpuPlan *plan = p->plan;
  p->dots = NEW_ARRAY(function->arena, DotPlan *, function->op_count);
  p->buffers = NEW_ARRAY(function->arena, OperandBuffer *, function->op_count);
  find_dots(p, &function->body);
  bool is_chained = false;
  for (int i = 0; i < plan->dots.count; i++)
    is_chained |= depends_on(&p->analysis, arg(plan->dots.items[i]->op, 0), ON_DOT);
  for (int i = 0; i < plan->dots.count; i++)
    plan_dot(p, plan->dots.items[i], is_chained);
}
