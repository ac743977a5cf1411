#include "ir/estimate.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

#include <math.h>
#include <stdlib.h>

enum {
  GUESSED_ITERATIONS = 16,
  GUESSED_LENGTH = 16384,
  SMALLEST_TILE = 16,
  GUESSED_PROGRAMS = 1024,
  MATH_WEIGHT = 12
};

typedef struct Scalar {
  Bits bits;
  bool known;
} Scalar;

typedef struct Estimator {
  const Function *function;
  const int64_t *slots;
  Scalar *scalars; /* by op id */
  double *unfed;   /* by op id: the elements of a load that no dot has been seen to take */
  Workload total;
} Estimator;

static Scalar evaluate(const Estimator *e, const Op *op) {
  if (op->code == OP_CONSTANT)
    return (Scalar){op->bits, true};
  if (is_elementwise(op->code)) {
    Bits args[3] = {0};
    for (int i = 0; i < op->args.count; i++) {
      if (!e->scalars[arg(op, i)->id].known)
        return (Scalar){0};
      args[i] = e->scalars[arg(op, i)->id].bits;
    }
    return (Scalar){op_evaluate(op->code, op->type.element, arg(op, op->args.count - 1)->type.element, args),
                    true};
  }
  if (!e->slots)
    return (Scalar){0};
  switch (op->code) {
  case OP_DIMENSION: return (Scalar){(Bits)e->slots[SLOT_DIMENSIONS + op->index], true};
  case OP_SCALAR: return (Scalar){(Bits)e->slots[parameter_slot(e->function->kernel, op->index)], true};
  case OP_PROGRAMS: return (Scalar){(Bits)e->slots[SLOT_PROGRAMS + op->axis], true};
  case OP_PID: return (Scalar){(Bits)(e->slots[SLOT_PROGRAMS + op->axis] / 2), true};
  default: return (Scalar){0};
  }
}

/* A loop over tiles is taken to cover a fixed length, so that larger tiles do not seem to do more. */
static double guess_iterations(const Estimator *e, const Op *loop) {
  Scalar step = loop->code == OP_FOR ? e->scalars[arg(loop, 2)->id] : (Scalar){0};
  double count = step.known && (int64_t)step.bits >= SMALLEST_TILE
                     ? (double)GUESSED_LENGTH / (double)step.bits
                     : GUESSED_ITERATIONS;
  return ceil(e->function->parts && !loop->block->owner ? count / e->function->parts : count);
}

static double iteration_count(Estimator *e, const Op *loop) {
  double bounds[FOR_FIRST_ARG];
  for (int i = 0; i < FOR_FIRST_ARG; i++) {
    if (loop->code == OP_WHILE || !e->scalars[arg(loop, i)->id].known) {
      e->total.is_fixed = false;
      return guess_iterations(e, loop);
    }
    bounds[i] = (double)(int64_t)e->scalars[arg(loop, i)->id].bits;
  }
  return bounds[2] == 0 ? 0 : fmax(0, ceil((bounds[1] - bounds[0]) / bounds[2]));
}

static bool is_plain_window(const Op *load) {
  if (load->code != OP_LOAD || load->access.gather_rank || !ir_is_zero(access_value(load, 0)))
    return false;
  for (int axis = 0; axis < load->access.rank; axis++)
    if (access_limit(load, axis)->code != OP_DIMENSION && access_limit(load, axis)->code != OP_CONSTANT)
      return false;
  return true;
}

static void count_feed(Estimator *e, const Op *operand) {
  const Op *load = operand->code == OP_PERMUTE ? arg(operand, 0) : operand;
  if (!is_plain_window(load))
    return;
  Feed *feed = &e->total.feeds[load->access.tensor];
  unsigned aligned = 0;
  for (int axis = 0; axis < load->access.rank; axis++)
    if (load->access.window_axis[axis] >= 0 &&
        range_of(e->function, access_index(load, axis)).zeros >= ceil_log2(16 / bytes_of(load->type.element)))
      aligned |= 1U << axis;
  feed->aligned_axes = (uint8_t)(feed->elements > 0 ? feed->aligned_axes & aligned : aligned);
  feed->elements += e->unfed[load->id];
  e->unfed[load->id] = 0;
}

/* Stores are taken to tile their tensor. */
static void count_shape(Estimator *e, const Op *op, double elements) {
  int unit = access_facts(e->function, op)->unit_axis, along = unit < 0 ? -1 : op->access.window_axis[unit];
  e->total.runs += elements / (along < 0 ? 1 : op->type.shape[along]);
  for (int axis = 0; op->code == OP_STORE && op->type.rank == 2 && axis < op->access.rank; axis++) {
    int window = op->access.window_axis[axis];
    Scalar size = e->scalars[access_limit(op, axis)->id];
    if (window >= 0 && size.known && (int64_t)size.bits > 0)
      e->total.kept[window] =
          (double)size.bits / op->type.shape[window] / ceil((double)size.bits / op->type.shape[window]);
  }
}

static bool contains(const Op *flow, Opcode code) {
  bool does = flow->code == code;
  for (int i = 0; is_flow(flow) && i < 2 && flow->blocks[i]; i++)
    FOR_EACH_OP (op, flow->blocks[i])
      does = does || contains(op, code);
  return does;
}

/* After the dots, a branch that loops with none is taken to redo their work in a rare case, such as a NaN. */
static double branch_share(const Estimator *e, const Op *branch) {
  bool is_fallback = e->total.multiply_adds > 0 && !branch->block->owner && contains(branch, OP_FOR) &&
                     !contains(branch, OP_DOT);
  return is_fallback ? 0 : 0.5;
}

static void count_block(Estimator *e, const Block *block, double times) {
  Workload *total = &e->total;
  FOR_EACH_OP (op, block) {
    double elements = times * (double)element_count(op->type);
    if (e->slots)
      range_of(e->function, op); /* in order, so that it never recurses far */
    if (is_flow(op)) {
      double iterations = times * (is_loop(op) ? iteration_count(e, op) : branch_share(e, op));
      total->iterations += is_loop(op) ? iterations : 0;
      for (int i = 0; i < 2 && op->blocks[i]; i++)
        count_block(e, op->blocks[i], iterations);
    } else if (op->code == OP_DOT) {
      total->multiply_adds += elements * matrix_columns(arg(op, 0)->type);
      for (int side = 0; side < 2; side++)
        total->dot_operands[side] += times * (double)element_count(arg(op, side)->type);
      total->dot_results += elements;
      total->dot_columns = (int)max64(total->dot_columns, matrix_columns(op->type));
      for (int side = 0; side < 2 && e->slots; side++)
        count_feed(e, arg(op, side));
    } else if (is_access(op->code)) {
      total->accessed_bytes += elements * bytes_of(op->type.element);
      e->unfed[op->id] = elements;
      count_shape(e, op, elements);
    } else if (op_table[op->code].class == CLASS_AXIS) {
      total->arithmetic += times * (double)element_count(arg(op, 0)->type);
    } else if (is_elementwise(op->code)) {
      total->arithmetic += elements * (op_table[op->code].flags & PRELUDE ? MATH_WEIGHT : 1);
    }
    if (op->type.rank == 0)
      e->scalars[op->id] = evaluate(e, op);
  }
}

Workload ir_estimate(const Function *function, const int64_t *slots) {
  Estimator e = {function,
                 slots,
                 calloc((size_t)function->op_count + 1, sizeof(Scalar)),
                 calloc((size_t)function->op_count + 1, sizeof(double)),
                 {.programs = GUESSED_PROGRAMS, .kept = {1, 1}}};
  if (slots)
    e.total.programs =
        (double)slots[SLOT_PROGRAMS] * (double)slots[SLOT_PROGRAMS + 1] * (double)slots[SLOT_PROGRAMS + 2];
  e.total.is_fixed = e.scalars && e.unfed;
  if (e.scalars && e.unfed)
    count_block(&e, &function->body, 1);
  free(e.scalars);
  free(e.unfed);
  return e.total;
}
