/* The nests that fill the buffers of stored tiles. */
#include "lower/cpu/emission.h"

typedef struct Members {
  const SharedNest *shared;
  Val partials[MAX_NEST_MEMBERS]; /* each reduction's variable, and NULL for each tile */
} Members;

/* Every member is computed before any is written, since one may overwrite a carried tile that another reads. */
static void compute_members(CpuEmitter *cpu, const void *context, const Point *point) {
  const Members *members = context;
  const SharedNest *shared = members->shared;
  const Val *partials = members->partials;
  Val values[MAX_NEST_MEMBERS] = {0};
  for (int i = 0; i < shared->count; i++) {
    const Op *op = shared->members[i];
    set_source_op(cpu->em, op);
    if (partials[i]) {
      reduce_at(cpu, op, partials[i], point);
      continue;
    }
    prefetch_at(cpu, op, point);
    values[i] = compute(cpu, op, point);
    remember(cpu, op, point, values[i]);
  }
  for (int i = 0; i < shared->count; i++) {
    if (partials[i])
      continue;
    TileBuffer buffer = buffer_of(cpu, shared->members[i]);
    write_buffer(cpu, &buffer, point, values[i]);
  }
}

static void lower_shared_nest(CpuEmitter *cpu, const SharedNest *shared, NestShape shape) {
  Type type = member_tile(shared->members[0])->type;
  int axis = shape.axis < 0 ? 0 : shape.axis;
  Members members = {shared, {0}};
  Val *partials = members.partials;
  Nest lines = begin_nest(cpu, with_size(type, axis, 1), (NestShape){-1, 1}, NULL);
  for (int i = 0; i < shared->count; i++)
    partials[i] = shared->members[i]->code == OP_REDUCE ? begin_line(cpu, shared->members[i]) : NULL;

  visit_line(cpu, &(LineVisit){last_member(shared), compute_members, &members}, lines.point, (Interval){0});

  for (int i = 0; i < shared->count; i++)
    if (partials[i])
      end_line(cpu, shared->members[i], partials[i], &lines.point);
  end_nest(cpu, &lines);
  for (int i = 0; i < shared->count; i++)
    read_scalar_results(cpu, shared->members[i]);
}

typedef struct Filling {
  CpuEmitter *cpu;
  const Op *op;
} Filling;

static Val read_filling(const void *context, const Point *point) {
  const Filling *filling = context;
  return compute(filling->cpu, filling->op, point);
}

static void write_filling(const void *context, const Point *point, Val value) {
  const Filling *filling = context;
  TileBuffer buffer = buffer_of(filling->cpu, filling->op);
  write_buffer(filling->cpu, &buffer, point, value);
}

void lower_tile(CpuEmitter *cpu, const Op *op) {
  const OpPlan *plan = plan_of(cpu, op);
  if (plan->transposition.side)
    visit_transposed(cpu, op->type, plan->transposition, const_i64(cpu->em, op->type.shape[0]),
                     const_i64(cpu->em, op->type.shape[1]),
                     &(Transposer){read_filling, write_filling, &(Filling){cpu, op}});
  else if (op == last_member(plan->shared))
    lower_shared_nest(cpu, plan->shared, plan->nest);
}

static bool is_stored_in(CpuEmitter *cpu, const Op *op, const TileBuffer *buffer) {
  return plan_of(cpu, op)->is_stored && buffer_of(cpu, op).offset == buffer->offset;
}

void copy_tile(CpuEmitter *cpu, const Op *op, const TileBuffer *into) {
  if (is_stored_in(cpu, op, into))
    return;
  Nest nest = begin_nest(cpu, op->type, whole_nest(cpu->machine, op->type), NULL);
  write_buffer(cpu, into, &nest.point, evaluate(cpu, op, &nest.point));
  end_nest(cpu, &nest);
}
