/* Sums that bypass their buffer at both ends of a loop. In
 *
 *     acc = full(f32[BM, BN], 0)
 *     for k in 0 .. K step BK { acc = dot(..., acc) }
 *     c[m +: BM, n +: BN] = acc
 *
 * the fill and the store would each pass over a whole tile while the multipliers stand idle. So the first
 * trip's micro-kernels start from the scalar. If the tile is in bounds, the last trip's write to `c`, and the
 * store is skipped. */
#include "lower/cpu/dot.h"

/* Whether nothing in a loop but its carried dot's accumulator reads the carried tile. */
static bool only_accumulates(const Op *loop, const Op *dot) {
  FOR_EACH_OP (op, loop_body(loop)) {
    if (is_flow(op))
      return false;
    for (int i = 0; i < op->args.count; i++)
      if (arg(op, i) == arg(dot, 2) && !(op == dot && i == 2))
        return false;
  }
  return true;
}

Val defer_fill(CpuLowering *cpu, const Op *loop) {
  const Op *dot = carried_dot(loop);
  if (!dot || !placement(cpu, dot)->home || !only_accumulates(loop, dot))
    return NULL;
  Op *initial = loop_initial(loop, 0);
  if (ir_unsplat(initial) == initial || placement(cpu, initial)->stored)
    return NULL;
  return cpu->variables[dot->id] = new_variable_with(cpu->em, const_element(cpu->em, KILN_BOOL, false));
}

/* Whether nothing could tell that the store was done during the loop. */
static bool is_undisturbed(const CpuLowering *cpu, const Op *loop, const Op *store) {
  const Function *function = cpu->em->function;
  for (const Op *op = loop->next; op != store; op = op->next)
    if (is_access(op->code) || is_flow(op))
      return false;
  return !((cpu->effects.reads | ir_effects(function, loop).writes) >> access_facts(function, store)->group &
           1);
}

/* The store that takes a loop's last dot as it is, or NULL. */
static const Op *find_direct_store(CpuLowering *cpu, const Op *dot) {
  const Op *loop = dot->block->owner, *store = known_keeper(cpu, dot);
  if (!store || !loop || loop->code != OP_FOR || store->block != loop->block || store->access.gather_rank ||
      !has_plain_rows(cpu, store) || dot->type.shape[1] % vector_lanes(cpu, dot->type.shape[1]))
    return NULL;
  const Op *value = access_value(store, 0);
  if (value->code != OP_RESULT || value->owner != loop ||
      loop_body(loop)->yields.items[value->position] != dot)
    return NULL;
  for (int axis = 0; axis < store->access.rank; axis++)
    if (!is_known_at(cpu, access_limit(store, axis), dot))
      return NULL;
  return is_undisturbed(cpu, loop, store) ? store : NULL;
}

Destination find_destination(const Dot *dot) {
  CpuLowering *cpu = dot->cpu;
  Emitter *em = cpu->em;
  Destination buffer = {dot->result.base,
                        const_i64(em, dot->result.strides[0] * bytes_of(dot->op->type.element))};
  const Op *store = find_direct_store(cpu, dot->op);
  if (!store)
    return buffer;
  Val columns = const_i64(em, dot->columns), has_top, has_bottom;
  Val top = locate_row(cpu, store, const_i64(em, 0), columns, &has_top);
  locate_row(cpu, store, const_i64(em, dot->rows - 1), columns, &has_bottom);
  Val is_direct = both(em, is_last_trip(cpu, dot->op->block->owner), both(em, has_top, has_bottom));
  cpu->variables[store->id] = new_program_variable(cpu, KILN_BOOL);
  set_variable(em, cpu->variables[store->id], is_direct);
  return (Destination){choose(em, is_direct, top, buffer.first),
                       choose(em, is_direct, look_ahead(cpu, store).row_bytes, buffer.row_bytes)};
}

Val destination_address(const Dot *dot, Destination destination, const Point *point) {
  Emitter *em = dot->cpu->em;
  Val row = advance_bytes(em, destination.first, binary(em, LLVMMul, point->at[0], destination.row_bytes));
  return advance(em, element_type(em, dot->op->type.element), row, point->at[1]);
}
