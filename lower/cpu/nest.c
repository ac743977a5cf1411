/* Loops over the vectors of a tile, and over the lanes of a vector. */
#include "lower/cpu/emission.h"

static void open_axis(CpuEmitter *cpu, Nest *nest, int axis, int size, Interval interval) {
  Emitter *em = cpu->em;
  int step = axis == nest->point.axis ? nest->point.lanes : 1;
  Val end = interval.end ? interval.end : const_i64(em, size);
  Loop loop = nest->loops[nest->depth++] =
      begin_range(em, interval.end ? interval.start : const_i64(em, 0), end, step);
  nest->point.at[axis] = loop.index;
  bool is_whole =
      LLVMIsAConstantInt(end) && (!interval.end || LLVMIsAConstantInt(interval.start)) &&
      (LLVMConstIntGetSExtValue(end) - (interval.end ? LLVMConstIntGetSExtValue(interval.start) : 0)) %
              step ==
          0;
  if (step > 1 && !is_whole)
    nest->point.count = binary(em, LLVMSub, end, loop.index);
}

Nest begin_lines(CpuEmitter *cpu, Type type, NestShape shape, const Interval *intervals) {
  Nest nest = {.point = {.axis = shape.lanes > 1 ? shape.axis : -1, .lanes = shape.lanes}};
  for (int outer = 0; outer < type.rank; outer++)
    if (outer != shape.axis)
      open_axis(cpu, &nest, outer, type.shape[outer], intervals ? intervals[outer] : (Interval){0});
  cpu->nest++;
  return nest;
}

Nest begin_nest(CpuEmitter *cpu, Type type, NestShape shape, const Interval *intervals) {
  int axis = shape.axis;
  Nest nest = begin_lines(cpu, type, shape, intervals);
  if (axis >= 0)
    open_axis(cpu, &nest, axis, type.shape[axis], intervals ? intervals[axis] : (Interval){0});
  return nest;
}

void end_nest(CpuEmitter *cpu, const Nest *nest) {
  for (int i = nest->depth - 1; i >= 0; i--)
    end_loop(cpu->em, nest->loops[i]);
  cpu->nest++;
}

Val active_lanes(CpuEmitter *cpu, const Point *point) {
  Emitter *em = cpu->em;
  return point->count
             ? compare(em, LLVMIntSLT, const_ramp(em, 32, point->lanes, 1), resize(em, point->count, 32))
             : NULL;
}

/* Opens a loop over the true lanes of a mask, whose index is the lane. */
static Loop begin_lanes(CpuEmitter *cpu, Val mask, Val *lane) {
  Emitter *em = cpu->em;
  Val remaining =
      new_variable_with(em, LLVMBuildZExt(em->builder, reinterpret(em, mask, int_type(em, lanes_of(mask))),
                                          int_type(em, 64), ""));
  Loop loop = begin_loop(em);
  Val bits = get_variable(em, remaining);
  continue_if(em, loop, compare(em, LLVMIntNE, bits, const_like(bits, 0)));
  set_variable(em, remaining, binary(em, LLVMAnd, bits, binary_by(em, LLVMSub, bits, 1)));
  *lane = call_overloaded(em, "llvm.cttz", 2, (Val[]){bits, const_element(em, KILN_BOOL, true)});
  return loop;
}

static Val lane_of(CpuEmitter *cpu, Val vector, Val lane) {
  return lanes_of(vector) == 1 ? vector : LLVMBuildExtractElement(cpu->em->builder, vector, lane, "");
}

/* LLVM expands a masked gather that the machine lacks into a branch for every lane. A loop is far smaller. */
static bool is_direct(const CpuEmitter *cpu, Val mask, kiln_type element) {
  return !mask || (cpu->machine->gathers && bytes_of(element) >= 4);
}

static Val full_mask(CpuEmitter *cpu, Val mask, int lanes) {
  return splat(cpu->em, mask ? mask : const_element(cpu->em, KILN_BOOL, true), lanes);
}

Val gather(CpuEmitter *cpu, Val addresses, Val mask, Val fill, kiln_type element) {
  Emitter *em = cpu->em;
  int lanes = lanes_of(addresses);
  fill = splat(em, to_memory(em, fill, element), lanes);
  if (lanes > 1 && is_direct(cpu, mask, element))
    return from_memory(em,
                       call_intrinsic(em, "llvm.masked.gather", 2,
                                      (LLVMTypeRef[]){LLVMTypeOf(fill), LLVMTypeOf(addresses)}, 3,
                                      (Val[]){addresses, full_mask(cpu, mask, lanes), fill}),
                       element);
  Val lane, values = new_variable_with(em, fill);
  Loop loop = begin_lanes(cpu, full_mask(cpu, mask, lanes), &lane);
  Val value = load_aligned(em, memory_type(em, element), lane_of(cpu, addresses, lane), bytes_of(element));
  set_variable(em, values,
               lanes == 1 ? value
                          : LLVMBuildInsertElement(em->builder, get_variable(em, values), value, lane, ""));
  end_loop(em, loop);
  return from_memory(em, get_variable(em, values), element);
}

void scatter(CpuEmitter *cpu, Val addresses, Val mask, Val values, kiln_type element) {
  Emitter *em = cpu->em;
  int lanes = lanes_of(addresses);
  values = splat(em, to_memory(em, values, element), lanes);
  if (lanes > 1 && is_direct(cpu, mask, element)) {
    call_intrinsic(em, "llvm.masked.scatter", 2, (LLVMTypeRef[]){LLVMTypeOf(values), LLVMTypeOf(addresses)},
                   3, (Val[]){values, addresses, full_mask(cpu, mask, lanes)});
    return;
  }
  Val lane;
  Loop loop = begin_lanes(cpu, full_mask(cpu, mask, lanes), &lane);
  store_aligned(em, lane_of(cpu, values, lane), lane_of(cpu, addresses, lane), bytes_of(element));
  end_loop(em, loop);
}
