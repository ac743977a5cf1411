/* Evaluating a view at a point, which moves the point. */
#include "lower/cpu/emission.h"

#include "base/bits.h"

Point through_view(CpuEmitter *cpu, const Op *op, const Point *point) {
  Type from = arg(op, 0)->type;
  Point moved = {{0}, -1, point->lanes, point->count, point->deinterleaved_ways};
  for (int axis = 0; axis < from.rank; axis++)
    moved.at[axis] = const_i64(cpu->em, op->code == OP_SLICE ? op->starts[axis] : 0);
  for (int axis = 0, next = 0; axis < op->type.rank; axis++) {
    if (op->type.shape[axis] == 1)
      continue;
    while (op->code == OP_RESHAPE && from.shape[next] == 1)
      next++;
    int source = op->code == OP_PERMUTE ? op->axes[axis] : op->code == OP_RESHAPE ? next++ : axis;
    if (from.shape[source] == 1)
      continue;
    moved.at[source] =
        binary_by(cpu->em, LLVMAdd, point->at[axis], op->code == OP_SLICE ? op->starts[axis] : 0);
    moved.axis = axis == point->axis ? source : moved.axis;
  }
  return moved.axis < 0 ? single_element(moved) : moved;
}

/* Views that address their operands' buffers */

/* Reads a buffer at coordinates that may differ in each lane. */
static Val read_lanes(CpuEmitter *cpu, const TileBuffer *buffer, Val *at, Val mask) {
  Emitter *em = cpu->em;
  Val offset = const_i32(em, 0);
  for (int axis = 0; axis < buffer->type.rank; axis++)
    offset = binary(em, LLVMAdd, offset, binary_by(em, LLVMMul, at[axis], buffer->strides[axis]));
  offset = choose(em, mask, offset, const_i32(em, 0));
  kiln_type element = buffer->type.element;
  Val zero = const_element(em, element, 0);
  return choose(em, mask,
                gather(cpu, advance(em, memory_type(em, element), buffer->base, offset), NULL, zero, element),
                zero);
}

static Val read_reshaped(CpuEmitter *cpu, const Op *op, const Point *point) {
  Emitter *em = cpu->em;
  TileBuffer source = buffer_of(cpu, arg(op, 0));
  if (source.size == element_count(source.type)) {
    TileBuffer dense = {.base = source.base, .type = op->type, .size = 1};
    for (int axis = op->type.rank - 1; axis >= 0; axis--) {
      dense.strides[axis] = dense.size;
      dense.size *= op->type.shape[axis];
    }
    return read_buffer(cpu, &dense, point);
  }
  Val flat = const_i32(em, 0), at[KILN_MAX_RANK] = {0};
  for (int axis = 0; axis < op->type.rank; axis++)
    flat = binary(em, LLVMAdd, binary_by(em, LLVMMul, flat, op->type.shape[axis]),
                  coordinates(cpu, point, axis));
  for (int axis = source.type.rank - 1; axis >= 0; axis--) {
    at[axis] = binary_by(em, LLVMURem, flat, source.type.shape[axis]);
    flat = binary_by(em, LLVMUDiv, flat, source.type.shape[axis]);
  }
  return read_lanes(cpu, &source, at, NULL);
}

static Val evaluate_take(CpuEmitter *cpu, const Op *op, const Point *point) {
  Emitter *em = cpu->em;
  TileBuffer source = buffer_of(cpu, arg(op, 0));
  Val index = evaluate(cpu, arg(op, 1), point), at[KILN_MAX_RANK] = {0};
  for (int axis = 0; axis < op->type.rank; axis++)
    at[axis] = axis == op->axis ? resize(em, index, 32) : coordinates(cpu, point, axis);
  Val inside = compare(em, LLVMIntULT, index, const_like(index, source.type.shape[op->axis]));
  return read_lanes(cpu, &source, at, both(em, inside, active_lanes(cpu, point)));
}

/* One side's elements at a point, where the side has them. Elsewhere the read stays within the margins. */
static Val read_side(CpuEmitter *cpu, const Op *op, int side, Point point, Val in_side) {
  Emitter *em = cpu->em;
  TileBuffer source = buffer_of(cpu, arg(op, side));
  int start = side * arg(op, 0)->type.shape[op->axis];
  bool along_lanes = point.axis == op->axis;
  Val position = point.at[op->axis] = binary_by(em, LLVMSub, point.at[op->axis], start);
  if (along_lanes && (source.strides[op->axis] != 1 || source.type.shape[op->axis] == 1)) {
    Val at[KILN_MAX_RANK] = {0};
    for (int axis = 0; axis < op->type.rank; axis++)
      at[axis] = coordinates(cpu, &point, axis);
    return read_lanes(cpu, &source, at, both(em, in_side, active_lanes(cpu, &point)));
  }
  position = signed_max(em, position, const_i64(em, along_lanes ? -point.lanes : 0));
  point.at[op->axis] = signed_min(em, position, const_i64(em, source.type.shape[op->axis] - 1));
  return read_buffer(cpu, &source, &point);
}

static Val read_concatenated(CpuEmitter *cpu, const Op *op, const Point *point) {
  Emitter *em = cpu->em;
  Val position = coordinates(cpu, point, op->axis);
  Val in_first = compare(em, LLVMIntSLT, position, const_like(position, arg(op, 0)->type.shape[op->axis]));
  Val first = read_side(cpu, op, 0, *point, in_first);
  return choose(em, in_first, first, read_side(cpu, op, 1, *point, LLVMBuildNot(em->builder, in_first, "")));
}

/* Views that are evaluated in pieces */

typedef Val PieceEvaluator(CpuEmitter *cpu, const Op *op, const Point *piece);

/* Cuts the point into vectors of at most that many lanes. One that lies past the tile's end has no active
 * lane, and moves back into the tile. */
static Val evaluate_in_pieces(CpuEmitter *cpu, const Op *op, const Point *point, int lanes,
                              PieceEvaluator *evaluate_piece) {
  Emitter *em = cpu->em;
  if (point->lanes <= lanes)
    return evaluate_piece(cpu, op, point);
  Val pieces[MAX_LANES] = {0};
  for (int i = 0; i < point->lanes / lanes; i++) {
    Point piece = *point;
    Val *at = &piece.at[point->axis];
    *at = binary_by(em, LLVMAdd, *at, i * lanes);
    piece.lanes = lanes;
    if (point->count) {
      *at = signed_min(em, *at, const_i64(em, (op->type.shape[point->axis] - 1) & -lanes));
      piece.count = binary_by(em, LLVMSub, point->count, i * lanes);
    }
    piece = lanes == 1 ? single_element(piece) : piece;
    pieces[i] = splat(em, evaluate_piece(cpu, op, &piece), lanes);
  }
  return join_lanes(em, pieces, point->lanes / lanes);
}

static Val evaluate_side(CpuEmitter *cpu, const Op *concat, int side, Point point) {
  Val *at = &point.at[concat->axis];
  *at = binary_by(cpu->em, LLVMSub, *at, side * arg(concat, 0)->type.shape[concat->axis]);
  if (arg(concat, side)->type.shape[concat->axis] == 1) {
    *at = const_i64(cpu->em, 0);
    point = point.axis == concat->axis ? single_element(point) : point;
  }
  return evaluate(cpu, arg(concat, side), &point);
}

/* The piece lies wholly in one side. */
static Val evaluate_either_side(CpuEmitter *cpu, const Op *op, const Point *piece) {
  Emitter *em = cpu->em;
  Val in_second =
      compare(em, LLVMIntSGE, piece->at[op->axis], const_i64(em, arg(op, 0)->type.shape[op->axis]));
  if (LLVMIsAConstantInt(in_second))
    return evaluate_side(cpu, op, !LLVMIsNull(in_second), *piece);
  Val value = new_variable(em, lanes_type(element_type(em, op->type.element), piece->lanes));
  int remembered = cpu->remembered.count;
  Branch branch = begin_if(em, in_second);
  for (int side = 1; side >= 0; side--) {
    set_variable(em, value, splat(em, evaluate_side(cpu, op, side, *piece), piece->lanes));
    forget_since(cpu, remembered);
    if (side)
      begin_else(em, &branch);
  }
  end_if(em, branch);
  return get_variable(em, value);
}

/* The lanes run along the inner axis, if theirs is merged. */
static Point through_merges(CpuEmitter *cpu, const Op *op, const AxisSource *sources, const Point *point) {
  Emitter *em = cpu->em;
  Point moved = {.axis = -1, .lanes = point->lanes, .count = point->count};
  for (int axis = 0; axis < arg(op, 0)->type.rank; axis++)
    moved.at[axis] = const_i64(em, 0);
  for (int axis = 0; axis < op->type.rank; axis++) {
    AxisSource source = sources[axis];
    if (source.inner >= 0) {
      moved.at[source.outer] = binary_by(em, LLVMUDiv, point->at[axis], source.inner_size);
      moved.at[source.inner] = binary_by(em, LLVMURem, point->at[axis], source.inner_size);
    } else if (source.outer >= 0) {
      moved.at[source.outer] = point->at[axis];
    }
    if (axis == point->axis)
      moved.axis = source.inner >= 0 ? source.inner : source.outer;
  }
  return moved.axis < 0 ? single_element(moved) : moved;
}

static Val evaluate_run(CpuEmitter *cpu, const Op *op, const Point *piece) {
  AxisSource sources[KILN_MAX_RANK];
  find_axis_sources(op, sources);
  Point moved = through_merges(cpu, op, sources, piece);
  return evaluate(cpu, arg(op, 0), &moved);
}

static Val evaluate_interleaved(CpuEmitter *cpu, const Op *op, const AxisSource *sources,
                                const Point *point) {
  Emitter *em = cpu->em;
  AxisSource source = sources[point->axis];
  int ways = source.inner_size, picks[MAX_LANES] = {0};
  Point part = through_merges(cpu, op, sources, point);
  part.axis = source.outer;
  part.lanes /= ways;
  if (part.count)
    part.count = binary_by(em, LLVMAShr, binary_by(em, LLVMAdd, part.count, ways - 1), ceil_log2(ways));
  Val parts[4] = {0};
  for (int i = 0; i < ways; i++) {
    part.at[source.inner] = const_i64(em, i);
    parts[i] = splat(em, evaluate(cpu, arg(op, 0), &part), part.lanes);
  }
  if (point->deinterleaved_ways)
    return join_lanes(em, parts, ways);
  for (int lane = 0; lane < point->lanes; lane++)
    picks[lane] = lane % ways * part.lanes + lane / ways;
  return shuffle(em, join_lanes(em, parts, ways / 2), join_lanes(em, parts + ways / 2, ways / 2),
                 point->lanes, picks);
}

static bool is_merged_in_pieces(const CpuEmitter *cpu, const Op *reshape) {
  return plan_of(cpu, reshape)->is_piecewise && !plan_of(cpu, arg(reshape, 0))->is_stored;
}

static Val evaluate_merged(CpuEmitter *cpu, const Op *op, const Point *point) {
  AxisSource sources[KILN_MAX_RANK];
  find_axis_sources(op, sources);
  if (point->axis < 0 || sources[point->axis].inner < 0)
    return evaluate_run(cpu, op, point);
  AxisSource source = sources[point->axis];
  if (is_interleaved(source) && point->lanes > source.inner_size)
    return evaluate_interleaved(cpu, op, sources, point);
  return evaluate_in_pieces(cpu, op, point, (int)pow2_divisor(source.inner_size), evaluate_run);
}

bool passes_order_on(const CpuEmitter *cpu, const Op *op, const Point *point) {
  if (op->code != OP_RESHAPE || same_but_unit_axes(op->type, arg(op, 0)->type))
    return op->code == OP_RESHAPE || op->code == OP_PERMUTE || op->code == OP_BROADCAST;
  AxisSource sources[KILN_MAX_RANK];
  return is_merged_in_pieces(cpu, op) && find_axis_sources(op, sources) &&
         sources[point->axis].inner_size == point->deinterleaved_ways;
}

Val evaluate_view(CpuEmitter *cpu, const Op *op, const Point *point) {
  const Op *source = arg(op, 0);
  if (source->type.rank == 0)
    return scalar_of(cpu, source);
  if (op->code == OP_TAKE)
    return evaluate_take(cpu, op, point);
  if (op->code == OP_CONCAT && plan_of(cpu, op)->is_piecewise) {
    int lanes = point->axis == op->axis ? (int)pow2_divisor(source->type.shape[op->axis]) : point->lanes;
    return evaluate_in_pieces(cpu, op, point, lanes, evaluate_either_side);
  }
  if (op->code == OP_CONCAT)
    return read_concatenated(cpu, op, point);
  if (op->code == OP_RESHAPE && !same_but_unit_axes(op->type, source->type))
    return is_merged_in_pieces(cpu, op) ? evaluate_merged(cpu, op, point) : read_reshaped(cpu, op, point);
  Point moved = through_view(cpu, op, point);
  return evaluate(cpu, source, &moved);
}
