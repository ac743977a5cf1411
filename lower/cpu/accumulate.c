/* Loops that only fold long rows into carried tiles, element by element:
 *
 *     for r in 0 .. R { total += x[r, n +: 1024];  most = maximum(most, x[r, n +: 1024]) }
 *
 * Storing the tiles on every trip halves the speed at which a core can read. So one nest does several trips,
 * with each vector staying in its register, and each trip's load as one of the streams. The operations and
 * their order are the same, and so is the rounding. A group of trips that meets an edge is left to the loop.
 */
#include "lower/cpu/lowering.h"

#include "base/bits.h"

enum { MAX_MERGED_OPS = 12, MAX_MERGED_TILES = 4 };

typedef struct Accumulation {
  CpuLowering *cpu;
  const Op *loop;
  Type type;
  int trips, lanes;
  Val first_index;
} Accumulation;

static bool loads_long_rows(const CpuLowering *cpu, const Op *op) {
  int unit = access_facts(cpu->em->function, op)->unit_axis, axis = vector_axis(op->type);
  return !op->access.gather_rank && unit >= 0 && axis >= 0 && op->access.window_axis[unit] == axis &&
         op->type.shape[axis] * bytes_of(op->type.element) >= LONG_ROW_BYTES &&
         op->type.shape[axis] % vector_lanes(cpu, op->type.shape[axis]) == 0;
}

/* Whether an op takes nothing from a tile but its own element, and adds little to the nest. */
static bool is_pointwise(Op *op) {
  return is_elementwise(op->code) ? op->type.rank == 0 || !(op_table[op->code].flags & PRELUDE)
                                  : ir_unsplat(op) != op;
}

/* Its `trips` are 1 if the loop is of another kind. */
static Accumulation recognise(CpuLowering *cpu, const Op *loop) {
  const Accumulation none = {.trips = 1};
  if (loop->code != OP_FOR || loop->results.count == 0 || loop->results.count > MAX_MERGED_TILES)
    return none;
  Type type = loop->results.items[0]->type;
  for (int i = 0; i < loop->results.count; i++)
    if (!same_shape(loop->results.items[i]->type, type))
      return none;
  int loads = 0, tiles = 0, lanes = 0;
  FOR_EACH_OP (op, loop_body(loop)) {
    bool fits = op->code == OP_LOAD ? loads_long_rows(cpu, op) : op->code == OP_CONSTANT || is_pointwise(op);
    if (!fits || (op->type.rank && (!same_shape(op->type, type) || ++tiles > MAX_MERGED_OPS)))
      return none;
    if (op->code == OP_LOAD && loads++ == 0)
      lanes = stream_lanes(cpu, type.shape[vector_axis(type)], op->type.element);
  }
  return loads && loads < STREAMS ? (Accumulation){cpu, loop, type, STREAMS >> ceil_log2(loads), lanes, NULL}
                                  : none;
}

static Val *loop_index(const Accumulation *a) {
  return &a->cpu->em->scalars[loop_body(a->loop)->parameters.items[0]->id];
}

/* Takes the carried `values` at a point through one of the trips. Nothing touches a buffer of the body's. */
static void take_trip(const Accumulation *a, Val trip, const Point *point, Val *values) {
  CpuLowering *cpu = a->cpu;
  Emitter *em = cpu->em;
  const Block *body = loop_body(a->loop);
  *loop_index(a) =
      binary(em, LLVMAdd, a->first_index, binary(em, LLVMMul, trip, scalar_of(cpu, arg(a->loop, 2))));
  for (int i = 0; i < body->yields.count; i++)
    remember(cpu, loop_carried(a->loop, i), point, values[i]);
  FOR_EACH_OP (op, body) {
    if (op->type.rank)
      remember(cpu, op, point, compute(cpu, op, point));
    else
      em->scalars[op->id] = emit_scalar(em, &cpu->arguments, op);
  }
  for (int i = 0; i < body->yields.count; i++)
    values[i] = evaluate(cpu, body->yields.items[i], point);
}

static void read_carried(const Accumulation *a, const Point *point, Val *values) {
  for (int i = 0; i < a->loop->results.count; i++)
    values[i] = evaluate(a->cpu, a->loop->results.items[i], point);
}

/* Clears `verdict` unless every window of every trip is in bounds. */
static void check_bounds(const Accumulation *a, Val verdict) {
  CpuLowering *cpu = a->cpu;
  Emitter *em = cpu->em;
  Loop trip = begin_range(em, const_i64(em, 0), const_i64(em, a->trips), 1);
  Val values[MAX_MERGED_TILES] = {0};
  begin_bounds_check(cpu);
  for (int is_last = 0; is_last < 2; is_last++) {
    Point corner = {.axis = vector_axis(a->type), .lanes = a->lanes};
    for (int axis = 0; axis < a->type.rank; axis++)
      corner.at[axis] = const_i64(em, is_last * (a->type.shape[axis] - (axis == corner.axis ? a->lanes : 1)));
    read_carried(a, &corner, values);
    take_trip(a, trip.index, &corner, values);
  }
  Val is_inside = end_bounds_check(cpu);
  set_variable(em, verdict, both(em, get_variable(em, verdict), is_inside));
  end_loop(em, trip);
}

static void take_trips(const Accumulation *a) {
  CpuLowering *cpu = a->cpu;
  Nest nest = begin_nest(cpu, a->type, vector_axis(a->type), a->lanes, NULL);
  Val values[MAX_MERGED_TILES] = {0};
  cpu->trusts_windows = true;
  read_carried(a, &nest.point, values);
  for (int trip = 0; trip < a->trips; trip++)
    take_trip(a, const_i64(cpu->em, trip), &nest.point, values);
  cpu->trusts_windows = false;
  for (int i = 0; i < a->loop->results.count; i++) {
    Buffer buffer = buffer_of(cpu, a->loop->results.items[i]);
    write_buffer(cpu, &buffer, &nest.point, values[i]);
  }
  end_nest(cpu, &nest);
}

Val merge_trips(CpuLowering *cpu, const Op *loop, Loop opened) {
  Emitter *em = cpu->em;
  Accumulation a = recognise(cpu, loop);
  if (a.trips == 1 || !opened.head)
    return NULL;
  a.first_index = *loop_index(&a);
  Val is_merged = new_variable(em, element_type(em, KILN_BOOL));
  Val place = binary_by(em, LLVMAnd, opened.index, a.trips - 1);
  Branch starts_group = begin_if(em, compare(em, LLVMIntEQ, place, const_like(place, 0)));
  Val is_full = compare(em, LLVMIntSLE, binary_by(em, LLVMAdd, opened.index, a.trips), opened.end);
  set_variable(em, is_merged, is_full);
  Branch has_trips = begin_if(em, is_full);
  check_bounds(&a, is_merged);
  Branch is_inside = begin_if(em, get_variable(em, is_merged));
  take_trips(&a);
  end_if(em, is_inside);
  end_if(em, has_trips);
  end_if(em, starts_group);
  *loop_index(&a) = a.first_index;
  return LLVMBuildNot(em->builder, get_variable(em, is_merged), "");
}
