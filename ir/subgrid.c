#include "ir/subgrid.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

/* A grid with more programs than this is all full waves. */
enum { MAX_COUNTED = 1 << 20 };

Op *grid_value(Cursor *at, Opcode pid_or_programs, int axis) {
  Op *op = ir_op(at, pid_or_programs, scalar_type(KILN_I64), 0, NULL);
  op->axis = axis;
  return op;
}

static Cursor at_start(Function *function) {
  return (Cursor){function, &function->body, function->body.first, function->kernel->location};
}

static Cursor at_end(Function *header) {
  return (Cursor){header, &header->body, NULL, header->kernel->location};
}

static Op *divide_last_axis(Cursor *at, Op *op, void *copies) {
  if ((op->code != OP_PID && op->code != OP_PROGRAMS) || op->axis != 2)
    return op;
  return ir_binary(at, OP_TRUNC_DIV, grid_value(at, op->code, 2), ir_index(at, *(int *)copies));
}

/* The count is capped, so that the product cannot wrap. */
Op *repeat_programs(Function *function, int copies) {
  Cursor header = at_end(function->header);
  Op **count = &function->header->body.yields.items[2];
  *count = ir_binary(&header, OP_MUL, ir_binary(&header, OP_MINIMUM, *count, ir_index(&header, INT32_MAX)),
                     ir_index(&header, copies));
  ir_rewrite(function, divide_last_axis, &copies);
  Cursor at = at_start(function);
  return ir_binary(&at, OP_REM, grid_value(&at, OP_PID, 2), ir_index(&at, copies));
}

int64_t count_last_wave(const int64_t counts[3], int cores) {
  int64_t programs = 1, longest = 1;
  for (int axis = 0; axis < 3; axis++) {
    programs *= min64(counts[axis], MAX_COUNTED);
    longest = max64(longest, counts[axis]);
  }
  int64_t across = programs / longest;
  return programs == 0 || programs >= MAX_COUNTED ? 0 : programs - programs / cores * cores / across * across;
}

/* Where the kept programs start on each axis, and how many there are. It agrees with count_last_wave. */
static void find_cut(Cursor *at, Op *const counts[3], Waves kept, int cores, Op *starts[3], Op *sizes[3]) {
  Op *zero = ir_index(at, 0), *cap = ir_index(at, MAX_COUNTED), *programs = ir_index(at, 1),
     *longest = programs;
  for (int axis = 0; axis < 3; axis++) {
    programs = ir_binary(at, OP_MUL, programs, ir_binary(at, OP_MINIMUM, counts[axis], cap));
    longest = ir_binary(at, OP_MAXIMUM, longest, counts[axis]);
  }
  Op *in_full_waves = ir_binary(at, OP_SUB, programs, ir_binary(at, OP_REM, programs, ir_index(at, cores)));
  Op *cut = ir_binary(at, OP_TRUNC_DIV, in_full_waves, ir_binary(at, OP_TRUNC_DIV, programs, longest));
  cut = ir_binary(at, OP_MAXIMUM, ir_where(at, ir_binary(at, OP_LT, programs, cap), cut, longest), zero);
  for (int axis = 0; axis < 3; axis++) {
    Op *is_cut = ir_binary(at, OP_EQ, counts[axis], longest),
       *before = ir_binary(at, OP_MINIMUM, cut, counts[axis]);
    longest = ir_where(at, is_cut, ir_index(at, -1), longest); /* Of equal axes, only the first is cut. */
    starts[axis] = kept == LAST_WAVE ? ir_where(at, is_cut, before, zero) : zero;
    sizes[axis] = kept == LAST_WAVE ? ir_binary(at, OP_SUB, counts[axis], starts[axis])
                                    : ir_where(at, is_cut, before, counts[axis]);
  }
}

/* Computes the header's program counts in the body too. */
static void copy_counts(Cursor *at, const Function *header, Op *counts[3]) {
  Op **copies = NEW_ARRAY(at->function->arena, Op *, header->op_count);
  FOR_EACH_OP (op, &header->body) {
    Op *args[3] = {0};
    for (int i = 0; i < op->args.count; i++)
      args[i] = copies[arg(op, i)->id];
    copies[op->id] = op->code == OP_REQUIRE ? NULL : ir_copy(at, op, op->type, args);
  }
  for (int axis = 0; axis < 3; axis++)
    counts[axis] = copies[header->body.yields.items[axis]->id];
}

typedef struct WholeGrid {
  int first_new_op;
  Op *pids[3], *counts[3];
} WholeGrid;

static Op *use_whole_grid(Cursor *at, Op *op, void *context) {
  (void)at;
  const WholeGrid *whole = context;
  if ((op->code != OP_PID && op->code != OP_PROGRAMS) || op->id >= whole->first_new_op)
    return op;
  return (op->code == OP_PID ? whole->pids : whole->counts)[op->axis];
}

void keep_waves(Function *function, Waves kept, int cores) {
  WholeGrid whole = {.first_new_op = function->op_count};
  Cursor at = at_start(function), header = at_end(function->header);
  Op *starts[3], *sizes[3], **counts = function->header->body.yields.items;
  copy_counts(&at, function->header, whole.counts);
  find_cut(&at, whole.counts, kept, cores, starts, sizes);
  /* The minimum and the maximums change nothing, but tell the range analysis. */
  for (int axis = 0; axis < 3; axis++) {
    whole.pids[axis] = grid_value(&at, OP_PID, axis);
    if (kept == LAST_WAVE)
      whole.pids[axis] =
          ir_binary(&at, OP_MINIMUM, ir_binary(&at, OP_ADD, whole.pids[axis], starts[axis]),
                    ir_binary(&at, OP_MAXIMUM, ir_binary(&at, OP_SUB, whole.counts[axis], ir_index(&at, 1)),
                              ir_index(&at, 0)));
    whole.counts[axis] = ir_binary(&at, OP_MAXIMUM, whole.counts[axis], ir_index(&at, 1));
  }
  ir_rewrite(function, use_whole_grid, &whole);
  find_cut(&header, counts, kept, cores, starts, sizes);
  for (int axis = 0; axis < 3; axis++)
    counts[axis] = sizes[axis];
}
