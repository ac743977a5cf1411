/* Fetching what a load will want next, while the processor is busy computing. "Next" is the next trip of the
 * loop around the load, or else the next program, which a thread usually runs straight after this one. A
 * prefetch cannot fault, so none of this checks bounds. */
#include "lower/cpu/lowering.h"

#include "base/bits.h"

enum { MAX_SEARCHED_OPS = 32, PREFETCH_PARTS = 8 };

const Op *first_load(const CpuLowering *cpu, const Op *tile) {
  for (int depth = 0; depth < MAX_SEARCHED_OPS && tile->code != OP_LOAD; depth++) {
    int next = 0;
    while (next < tile->args.count &&
           (arg(tile, next)->type.rank == 0 || arg(tile, next)->code == OP_BROADCAST ||
            placement(cpu, arg(tile, next))->stored))
      next++;
    if (next == tile->args.count || !(is_elementwise(tile->code) || tile->code == OP_PERMUTE))
      return NULL;
    tile = arg(tile, next);
  }
  return tile->code == OP_LOAD ? tile : NULL;
}

/* What the loop's index and pid(0) will be next time. */
typedef struct Future {
  const Op *index; /* NULL outside a loop */
  Val next_index, next_pid, exists, is_last_trip;
} Future;

static Future foresee(CpuLowering *cpu, const Op *loop) {
  Emitter *em = cpu->em;
  Val pid = cpu->arguments.pid[0], next_pid = binary_by(em, LLVMAdd, pid, 1);
  Val has_program = compare(em, LLVMIntSLT, next_pid, cpu->arguments.slots[SLOT_PROGRAMS]);
  if (!loop)
    return (Future){.next_pid = next_pid, .exists = has_program};
  const Op *index = loop->blocks[0]->parameters.items[0];
  Val step = scalar_of(cpu, arg(loop, 2)), next = binary(em, LLVMAdd, scalar_of(cpu, index), step);
  Val has_trip = binary(em, LLVMXor, compare(em, LLVMIntSLT, next, scalar_of(cpu, arg(loop, 1))),
                        compare(em, LLVMIntSLT, step, const_i64(em, 0)));
  return (Future){index, choose(em, has_trip, next, scalar_of(cpu, arg(loop, 0))),
                  choose(em, has_trip, pid, next_pid), binary(em, LLVMOr, has_trip, has_program),
                  LLVMBuildNot(em->builder, has_trip, "")};
}

Val is_last_trip(CpuLowering *cpu, const Op *loop) {
  return foresee(cpu, loop).is_last_trip;
}

/* A scalar as it will be then. */
static Val stepped(CpuLowering *cpu, const Op *op, const Future *future, int *budget) {
  if (op == future->index || (op->code == OP_PID && op->axis == 0))
    return op == future->index ? future->next_index : future->next_pid;
  Val args[3] = {0};
  bool changes = false;
  for (int i = 0; is_elementwise(op->code) && i < op->args.count; i++) {
    args[i] = --*budget < 0 ? scalar_of(cpu, arg(op, i)) : stepped(cpu, arg(op, i), future, budget);
    changes |= args[i] != scalar_of(cpu, arg(op, i));
  }
  return changes ? emit_op(cpu->em, op, args) : scalar_of(cpu, op);
}

Lookahead look_ahead(CpuLowering *cpu, const Op *load) {
  Emitter *em = cpu->em;
  int unit = load ? access_facts(em->function, load)->unit_axis : -1;
  if (unit < 0 || load->access.gather_rank || load->type.rank > 2 || load->access.window_axis[unit] < 0)
    return (Lookahead){0};
  Future future =
      foresee(cpu, load->block->owner && load->block->owner->code == OP_FOR ? load->block->owner : NULL);
  TensorArgument tensor = emit_tensor(em, &cpu->arguments, load->access.tensor);
  int bytes = bytes_of(load->type.element), along = load->access.window_axis[unit];
  Lookahead ahead = {.now = tensor.base,
                     .next = tensor.base,
                     .row_bytes = const_i64(em, 0),
                     .has_next = future.exists,
                     .is_last_trip = future.is_last_trip,
                     .element_bytes = bytes,
                     .axis = along,
                     .rows = 1,
                     .row_lines = (int)ceil_div(load->type.shape[along] * bytes, CACHE_LINE)};
  bool moves = false;
  for (int axis = 0; axis < load->access.rank; axis++) {
    int budget = MAX_SEARCHED_OPS;
    Val stride = binary_by(em, LLVMMul, tensor.strides[axis], bytes),
        now = scalar_of(cpu, access_index(load, axis));
    Val next = stepped(cpu, access_index(load, axis), &future, &budget);
    moves |= next != now;
    ahead.now = advance_bytes(em, ahead.now, binary(em, LLVMMul, resize(em, now, 64), stride));
    ahead.next = advance_bytes(em, ahead.next, binary(em, LLVMMul, resize(em, next, 64), stride));
    if (axis != unit && load->access.window_axis[axis] >= 0) {
      ahead.row_bytes = stride;
      ahead.rows = load->type.shape[load->access.window_axis[axis]];
    }
  }
  ahead.next = moves ? ahead.next : NULL;
  return ahead;
}

void prefetch(CpuLowering *cpu, Val address) {
  Emitter *em = cpu->em;
  enum { FOR_READING = 0, SECOND_LEVEL = 2, DATA = 1 };
  call_overloaded(
      em, "llvm.prefetch", 4,
      (Val[]){address, const_i32(em, FOR_READING), const_i32(em, SECOND_LEVEL), const_i32(em, DATA)});
}

void prefetch_run(CpuLowering *cpu, const Lookahead *ahead, Val first, Val row, Val start, int count) {
  Emitter *em = cpu->em;
  Val address = advance_bytes(em, first,
                              binary(em, LLVMAdd, binary(em, LLVMMul, row, ahead->row_bytes),
                                     binary_by(em, LLVMMul, start, ahead->element_bytes)));
  for (int offset = 0; offset < count * ahead->element_bytes; offset += CACHE_LINE)
    prefetch(cpu, advance_bytes(em, address, const_i64(em, offset)));
}

static bool fuses_math(const CpuLowering *cpu, const Op *op, int *budget) {
  bool found = op_table[op->code].flags & PRELUDE;
  for (int i = 0; !found && i < op->args.count && --*budget > 0; i++)
    found =
        arg(op, i)->type.rank && !placement(cpu, arg(op, i))->stored && fuses_math(cpu, arg(op, i), budget);
  return found;
}

static bool has_plain_nest(const CpuLowering *cpu, const Op *op) {
  return op->code == OP_STORE ||
         (is_fusible(op) && placement(cpu, op)->stored && !wants_transposing(cpu, op, false));
}

/* The nests over tiles of that shape, from `stored`'s own on: all, or just those with a math function. */
static int find_hosts(const CpuLowering *cpu, const Op *stored, bool only_math, const Op **hosts) {
  int count = 0, seen = 0;
  for (const Op *op = stored; op && seen++ < 4 * MAX_SEARCHED_OPS && count < PREFETCH_PARTS; op = op->next) {
    int budget = MAX_SEARCHED_OPS;
    if (has_plain_nest(cpu, op) && same_shape(op->type, stored->type) &&
        (!only_math || fuses_math(cpu, op, &budget)))
      hosts[count++] = op;
  }
  return count;
}

void plan_prefetch(CpuLowering *cpu, const Op *stored) {
  const Op *load = first_load(cpu, stored), *hosts[PREFETCH_PARTS];
  if (!load || !same_shape(load->type, stored->type))
    return;
  int count = find_hosts(cpu, stored, true, hosts);
  count = count ? count : find_hosts(cpu, stored, false, hosts);
  for (int i = 0; i < count; i++) {
    int first = i * PREFETCH_PARTS / count, end = (i + 1) * PREFETCH_PARTS / count;
    placement(cpu, hosts[i])->prefetch = (Prefetch){load, first, end - first};
  }
}

void plan_store_prefetch(CpuLowering *cpu, const Op *store) {
  const Op *value = access_value(store, 0);
  const Op *load = value->type.rank && !placement(cpu, value)->stored ? first_load(cpu, value) : NULL;
  if (load && !placement(cpu, store)->prefetch.load && same_shape(load->type, store->type) &&
      access_facts(cpu->em->function, store)->huge)
    placement(cpu, store)->prefetch = (Prefetch){load, 0, PREFETCH_PARTS};
}

/* The nest's rows stand for those in memory, even if it is the transpose of a square tile. */
void prefetch_at(CpuLowering *cpu, const Op *host, const Point *point) {
  Emitter *em = cpu->em;
  Prefetch share = placement(cpu, host)->prefetch;
  Lookahead ahead = look_ahead(cpu, share.load);
  int length = host->type.shape[ahead.axis];
  if (!ahead.next || point->axis < 0 || host->type.shape[point->axis] != length)
    return;
  Val scaled = binary_by(em, LLVMAdd, binary_by(em, LLVMMul, point->at[point->axis], share.parts),
                         (int64_t)share.first * length);
  prefetch_run(cpu, &ahead, ahead.next, host->type.rank == 2 ? point->at[1 - point->axis] : const_i64(em, 0),
               binary_by(em, LLVMLShr, scaled, ceil_log2(PREFETCH_PARTS)),
               (int)ceil_div((int64_t)point->lanes * share.parts, PREFETCH_PARTS));
}
