/* Loads and stores. A vector that lies wholly inside its tensor is a plain load or store behind one
 * well-predicted branch; only a vector on an edge builds a mask. */
#include "lower/cpu/emission.h"

#include "ir/passes/passes.h"

#include <string.h>

/* The part of a point that the op's index tiles see. */
static Point gather_point(const Op *op, const Point *point) {
  Point part = *point;
  if (part.axis >= op->access.gather_rank) {
    part.axis = -1;
    part.lanes = 1;
    part.count = NULL;
  }
  return part;
}

/* If `run_axis` is not -1, the lanes gather along that axis of the tensor from the first one's position on. */
static Address locate_run(CpuEmitter *cpu, const Op *op, const Point *point, bool clipped, int run_axis) {
  Emitter *em = cpu->em;
  TensorArgument tensor = emit_tensor(em, &cpu->arguments, op->access.tensor);
  Address address = {.first = tensor.base, .axis = -1};
  Point part = gather_point(op, point);
  for (int axis = 0; axis < op->access.rank; axis++) {
    int window = op->access.window_axis[axis];
    Val position = evaluate(cpu, access_index(op, axis), &part);
    if (run_axis >= 0 && lanes_of(position) > 1)
      position = LLVMBuildExtractElement(em->builder, position, const_i64(em, 0), "");
    position = resize(em, position, 64);
    if (window >= 0)
      position = binary(em, LLVMAdd, position, point->at[window]);
    address.first = advance(em, memory_type(em, op->type.element), address.first,
                            binary(em, LLVMMul, position, tensor.strides[axis]));
    AxisChecks checks = needed_bounds_checks(em->function, op, axis);
    bool is_known_inside = window >= 0 ? clipped : cpu->trusts_windows && !access_index(op, axis)->type.rank;
    if (axis == run_axis || (window >= 0 && window == point->axis))
      address =
          (Address){address.first, address.inside, axis, position, tensor.strides[axis], axis == run_axis};
    else if ((checks.below || checks.above) && !is_known_inside)
      address.inside =
          both(em, address.inside, compare(em, LLVMIntULT, position, scalar_of(cpu, access_limit(op, axis))));
  }
  return address;
}

Address locate(CpuEmitter *cpu, const Op *op, const Point *point, bool clipped) {
  return locate_run(cpu, op, point, clipped, -1);
}

static bool picks_from_run(const CpuEmitter *cpu, const Op *op, const Point *point) {
  int step = plan_of(cpu, op)->lane_step;
  return step && point->axis == op->type.rank - 1 && point->lanes * step <= MAX_LANES;
}

int lane_step_at(const CpuEmitter *cpu, const Op *op, const Point *point) {
  return picks_from_run(cpu, op, point) ? plan_of(cpu, op)->lane_step : 1;
}

Address locate_load(CpuEmitter *cpu, const Op *op, const Point *point, bool clipped) {
  int unit = access_facts(cpu->em->function, op)->unit_axis;
  return locate_run(cpu, op, point, clipped, picks_from_run(cpu, op, point) ? unit : -1);
}

/* Whether every lane is in bounds; NULL if that is certain. */
static Val all_inside(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address,
                      bool clipped) {
  Emitter *em = cpu->em;
  Val all = address->inside;
  if (point->count)
    all = both(em, all, compare(em, LLVMIntSGE, point->count, const_i64(em, point->lanes)));
  AxisChecks checks = needed_bounds_checks(em->function, op, address->axis);
  if (!address->overreads && (clipped || !(checks.below || checks.above)))
    return all;
  Val starts = binary_by(em, LLVMSub, scalar_of(cpu, access_limit(op, address->axis)), point->lanes - 1);
  return both(em, all, compare(em, LLVMIntULT, address->position, signed_max(em, starts, const_i64(em, 0))));
}

static Val lane_addresses(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address) {
  Emitter *em = cpu->em;
  if (address->axis < 0)
    return splat(em, address->first, point->lanes);
  return advance(em, memory_type(em, op->type.element), address->first,
                 binary(em, LLVMMul, const_ramp(em, 64, point->lanes, 1), address->stride));
}

/* Along a window, the lanes in bounds are those whose number plus `first` is below `limit`, as unsigned i32. */
typedef struct LaneBounds {
  Val first, limit;
} LaneBounds;

static LaneBounds lane_bounds(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address) {
  Emitter *em = cpu->em;
  Val zero = const_i64(em, 0), limit = scalar_of(cpu, access_limit(op, address->axis));
  Val position = signed_min(em, signed_max(em, address->position, const_i64(em, -point->lanes)), limit);
  if (!em->function->specialization.small) { /* Both must fit 32 bits, so they count from the first lane. */
    Val origin = signed_max(em, position, zero);
    position = binary(em, LLVMSub, position, origin);
    limit = signed_min(em, binary(em, LLVMSub, limit, origin), const_i64(em, point->lanes));
  }
  if (point->count)
    limit = signed_min(em, limit, signed_max(em, binary(em, LLVMAdd, position, point->count), zero));
  return (LaneBounds){resize(em, position, 32), resize(em, choose(em, address->inside, limit, zero), 32)};
}

static Val mask_within(Emitter *em, LaneBounds bounds, int start, int lanes) {
  Val numbers = binary_by(em, LLVMAdd, const_ramp(em, 32, lanes, 1), start);
  return compare(em, LLVMIntULT, binary(em, LLVMAdd, numbers, bounds.first), bounds.limit);
}

static Val lane_mask(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address) {
  if (address->axis >= 0)
    return mask_within(cpu->em, lane_bounds(cpu, op, point, address), 0, point->lanes);
  Val mask = both(cpu->em, address->inside, active_lanes(cpu, point));
  return mask ? splat(cpu->em, mask, point->lanes) : NULL;
}

static bool is_contiguous(const CpuEmitter *cpu, const Op *op, const Address *address) {
  return address->axis == access_facts(cpu->em->function, op)->unit_axis;
}

static bool has_masked_form(const CpuEmitter *cpu, const Op *op, const Address *address) {
  int narrowest = cpu->machine->masked_bytes;
  return is_contiguous(cpu, op, address) && narrowest && bytes_of(op->type.element) >= narrowest;
}

/* Each register has a masked load of its own. LLVM would pack a wider mask and unpack it again, and for AVX2 it may
 * load all of a half in which it finds no true lane. */
static Val load_edge(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address, Val fill) {
  Emitter *em = cpu->em;
  kiln_type element = op->type.element;
  if (address->axis < 0 || !has_masked_form(cpu, op, address))
    return gather(cpu, lane_addresses(cpu, op, point, address), lane_mask(cpu, op, point, address), fill,
                  element);
  LaneBounds bounds = lane_bounds(cpu, op, point, address);
  int lanes = (int)min64(pow2_divisor(point->lanes), cpu->machine->vector_bytes / bytes_of(element));
  int count = point->lanes / lanes;
  Val pieces[MAX_LANES];
  fill = splat(em, to_memory(em, fill, element), lanes);
  for (int i = 0; i < count; i++) {
    Val first = advance(em, memory_type(em, element), address->first, const_i64(em, i * lanes));
    pieces[i] =
        call_intrinsic(em, "llvm.masked.load", 2, (LLVMTypeRef[]){LLVMTypeOf(fill), LLVMTypeOf(first)}, 3,
                       (Val[]){first, mask_within(em, bounds, i * lanes, lanes), fill});
  }
  for (; count & (count - 1); count++)
    pieces[count] = fill;
  return from_memory(em, take_lanes(em, join_lanes(em, pieces, count), 0, point->lanes), element);
}

static Val load_whole(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address) {
  Emitter *em = cpu->em;
  kiln_type element = op->type.element;
  if (point->lanes > 1 && (address->axis < 0 || !is_contiguous(cpu, op, address)))
    return gather(cpu, lane_addresses(cpu, op, point, address), NULL, const_element(em, element, 0), element);
  return from_memory(
      em,
      load_aligned(em, lanes_type(memory_type(em, element), point->lanes), address->first, bytes_of(element)),
      element);
}

/* As all_inside, for any address. */
static Val is_whole(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address, bool clipped) {
  if (address->axis >= 0)
    return all_inside(cpu, op, point, address, clipped);
  Val mask = lane_mask(cpu, op, point, address);
  return mask && point->lanes > 1 ? call_overloaded(cpu->em, "llvm.vector.reduce.and", 1, &mask) : mask;
}

static void prefetch_ahead(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address) {
  Emitter *em = cpu->em;
  const Op *next = plan_of(cpu, op)->next_load;
  Val distance = cpu->ops[op->id].prefetch_distance;
  if ((!next && !distance) || address->axis < 0 || !is_contiguous(cpu, op, address))
    return;
  Val first = next ? locate(cpu, next, point, true).first : advance_bytes(em, address->first, distance);
  for (int offset = 0; offset < point->lanes * bytes_of(op->type.element); offset += CACHE_LINE)
    prefetch(cpu, advance_bytes(em, first, const_i64(em, offset)));
}

Val load_at(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address, bool clipped,
            Val fill) {
  Emitter *em = cpu->em;
  Val whole = is_whole(cpu, op, point, address, clipped);
  if (!whole)
    return load_whole(cpu, op, point, address);
  Val value = new_variable(em, lanes_type(element_type(em, op->type.element), point->lanes));
  Branch branch = begin_if(em, likely(em, whole));
  set_variable(em, value, load_whole(cpu, op, point, address));
  begin_else(em, &branch);
  set_variable(em, value, point->lanes == 1 ? fill : load_edge(cpu, op, point, address, fill));
  end_if(em, branch);
  return get_variable(em, value);
}

static Val load_run(CpuEmitter *cpu, const Op *op, const Point *point, int step) {
  Emitter *em = cpu->em;
  Address address = locate_load(cpu, op, point, cpu->trusts_windows);
  Point run = *point;
  if (address.overreads) {
    run.lanes *= step;
    run.count = NULL;
  } else {
    prefetch_ahead(cpu, op, point, &address);
  }
  if (!cpu->is_in_interior || !plan_of(cpu, op)->is_checked_by_line)
    return load_at(cpu, op, &run, &address, cpu->trusts_windows, scalar_of(cpu, access_value(op, 0)));
  const OpState *state = &cpu->ops[op->id];
  Val steps = binary_by(em, LLVMMul, binary(em, LLVMSub, point->at[point->axis], state->line_offset), step);
  address.first = advance(em, memory_type(em, op->type.element), state->line_start,
                          binary(em, LLVMMul, steps, address.stride));
  return load_whole(cpu, op, &run, &address);
}

Val evaluate_load(CpuEmitter *cpu, const Op *op, const Point *point) {
  int step = lane_step_at(cpu, op, point), picks[MAX_LANES];
  Val run = load_run(cpu, op, point, step);
  for (int lane = 0; lane < point->lanes; lane++)
    picks[lane] = lane * step;
  return step == 1 ? run : shuffle(cpu->em, run, run, point->lanes, picks);
}

Val locate_row(CpuEmitter *cpu, const Op *op, Val row, Val length, Val *is_inside) {
  Emitter *em = cpu->em;
  Address address = locate(cpu, op, &(Point){{row, const_i64(em, 0)}, 1, 2, NULL, 0}, false);
  Val limit = scalar_of(cpu, access_limit(op, address.axis));
  Val starts = binary_by(em, LLVMAdd, binary(em, LLVMSub, limit, length), 1);
  *is_inside = both(em, address.inside,
                    compare(em, LLVMIntULT, address.position, signed_max(em, starts, const_i64(em, 0))));
  return address.first;
}

static void store_whole(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address,
                        Val value) {
  Emitter *em = cpu->em;
  kiln_type element = op->type.element;
  if (point->lanes > 1 && (address->axis < 0 || !is_contiguous(cpu, op, address))) {
    scatter(cpu, lane_addresses(cpu, op, point, address), NULL, value, element);
    return;
  }
  bool is_nontemporal = plan_of(cpu, op)->is_nontemporal;
  Val store = store_aligned(em, to_memory(em, value, element), address->first,
                            is_nontemporal ? 16 : bytes_of(element));
  if (is_nontemporal) {
    LLVMMetadataRef one = LLVMValueAsMetadata(const_i32(em, 1));
    LLVMSetMetadata(store, LLVMGetMDKindIDInContext(em->context, "nontemporal", strlen("nontemporal")),
                    LLVMMetadataAsValue(em->context, LLVMMDNodeInContext2(em->context, &one, 1)));
  }
}

static void store_masked(Emitter *em, Val value, Val first, Val mask) {
  call_intrinsic(em, "llvm.masked.store", 2, (LLVMTypeRef[]){LLVMTypeOf(value), LLVMTypeOf(first)}, 3,
                 (Val[]){value, first, mask});
}

/* Stores the first `count` lanes, which are fewer than all, with at most one register's masked store. Before
 * AVX-512, each takes as long as a dozen plain ones. */
static void store_first_lanes(CpuEmitter *cpu, Val value, kiln_type element, Val first, Val count) {
  Emitter *em = cpu->em;
  int lanes = (int)min64(lanes_of(value), cpu->machine->vector_bytes / bytes_of(element));
  Val last = take_lanes(em, value, 0, lanes);
  for (int start = lanes; start < lanes_of(value); start += lanes) {
    Val is_whole = compare(em, LLVMIntSGE, count, const_i64(em, start));
    Branch branch = begin_if(em, is_whole);
    store_aligned(em, take_lanes(em, value, start - lanes, lanes),
                  advance(em, memory_type(em, element), first, const_i64(em, start - lanes)),
                  bytes_of(element));
    end_if(em, branch);
    last = choose(em, is_whole, take_lanes(em, value, start, lanes), last);
  }
  Val rest = binary_by(em, LLVMAnd, count, lanes - 1);
  Branch has_rest = begin_if(em, compare(em, LLVMIntNE, rest, const_i64(em, 0)));
  store_masked(em, last, advance(em, memory_type(em, element), first, binary(em, LLVMSub, count, rest)),
               compare(em, LLVMIntULT, const_ramp(em, 32, lanes, 1), resize(em, rest, 32)));
  end_if(em, has_rest);
}

static void store_edge(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address, Val value) {
  Emitter *em = cpu->em;
  kiln_type element = op->type.element;
  if (address->axis < 0 || !has_masked_form(cpu, op, address)) {
    scatter(cpu, lane_addresses(cpu, op, point, address), lane_mask(cpu, op, point, address), value, element);
  } else if (point->count) {
    Val count = choose(em, address->inside, signed_max(em, point->count, const_i64(em, 0)), const_i64(em, 0));
    store_first_lanes(cpu, to_memory(em, value, element), element, address->first, count);
  }
}

void store_at(CpuEmitter *cpu, const Op *op, const Point *point, const Address *address, Val value) {
  Emitter *em = cpu->em;
  Val whole = is_whole(cpu, op, point, address, true);
  Branch branch = begin_if(em, likely(em, whole));
  store_whole(cpu, op, point, address, value);
  if (whole && point->lanes > 1) {
    begin_else(em, &branch);
    store_edge(cpu, op, point, address, value);
  }
  end_if(em, branch);
}

/* A dot may have stored some columns already; see `direct_store` in BlockedDot. */
static void leave_out_done_columns(CpuEmitter *cpu, Val variable, Box *box) {
  Emitter *em = cpu->em;
  Interval *rows = &box->axes[0], *columns = &box->axes[1];
  columns->start = signed_max(em, columns->start, get_variable(em, variable));
  rows->end = choose(em, compare(em, LLVMIntSLT, columns->start, columns->end), rows->end, rows->start);
  set_variable(em, variable, const_i64(em, 0));
}

void note_done_columns(CpuEmitter *cpu, const Op *store, Val columns) {
  Val *done = &cpu->ops[store->id].done_columns;
  *done = new_program_variable(cpu, KILN_I64);
  set_variable(cpu->em, *done, columns);
}

static void store_point(CpuEmitter *cpu, const Op *op, const Point *point) {
  Val value = splat(cpu->em, evaluate(cpu, access_value(op, 0), point), point->lanes);
  Address address = locate(cpu, op, point, true);
  store_at(cpu, op, point, &address, value);
}

void store_rows(CpuEmitter *cpu, const Op *op, Interval rows) {
  Emitter *em = cpu->em;
  const Op *dot = set_source_op(em, op);
  Box inside = box_in_bounds(cpu, op);
  inside.axes[0] = (Interval){signed_max(em, inside.axes[0].start, rows.start),
                              signed_min(em, inside.axes[0].end, rows.end)};
  Nest nest =
      begin_nest(cpu, op->type, (NestShape){1, wide_lanes(cpu->machine, op->type.shape[1])}, inside.axes);
  store_point(cpu, op, &nest.point);
  end_nest(cpu, &nest);
  set_source_op(em, dot);
}

static void prefetch_and_store(CpuEmitter *cpu, const void *op, const Point *point) {
  prefetch_at(cpu, op, point);
  store_point(cpu, op, point);
}

void lower_store(CpuEmitter *cpu, const Op *op) {
  NestShape shape = plan_of(cpu, op)->nest;
  Box inside = box_in_bounds(cpu, op);
  if (cpu->ops[op->id].done_columns)
    leave_out_done_columns(cpu, cpu->ops[op->id].done_columns, &inside);
  Nest nest = begin_lines(cpu, op->type, shape, inside.axes);
  if (shape.axis < 0)
    prefetch_and_store(cpu, op, &nest.point);
  else
    visit_line(cpu, &(LineVisit){op, prefetch_and_store, op}, nest.point, inside.axes[shape.axis]);
  end_nest(cpu, &nest);
}
