/* A dot's operand that is computed from a load, as dequantised weights are:
 *
 *     acc = dot(a[...], transpose((bf16(packed[...]) - 8) * scales[...][:, None]), acc)
 *
 * The load is pipelined *raw*, by TMA or cp.async. The consumers read it from its stage in the layout that the
 * tensor cores want, and compute the operand in their registers. Only A can come from registers, so a dot whose
 * B is computed is transposed first. */
#include "plan/gpu/planner.h"

#include "ir/passes/passes.h"

/* A load with no more than this share of the operand's elements costs too little to pipeline. */
enum { MAX_SEARCHED_OPS = 64, SMALL_SHARE = 32 };
enum { EXACT_INTEGERS = 256 }; /* Every 16-bit float type has those up to this one. */

typedef struct LoadSearch {
  const Op *operand;
  Op *load;
  int budget;
} LoadSearch;

/* Returns false unless the tile is computed, element by element, from at most one large load. */
static bool find_large_load(LoadSearch *search, Op *op) {
  if (op->type.rank == 0 || op->code == OP_ARANGE)
    return true;
  if (op->code == OP_LOAD && element_count(op->type) * SMALL_SHARE <= element_count(search->operand->type))
    return true;
  if (op->code == OP_LOAD) {
    search->load = search->load ? search->load : op;
    return search->load == op;
  }
  bool is_view = op->code == OP_BROADCAST || op->code == OP_RESHAPE || op->code == OP_PERMUTE;
  bool is_found = (is_view || is_elementwise(op->code)) && --search->budget > 0;
  for (int i = 0; is_found && i < op->args.count; i++)
    is_found = find_large_load(search, arg(op, i));
  return is_found;
}

Op *raw_operand(const Function *function, Op *operand) {
  LoadSearch search = {operand, NULL, MAX_SEARCHED_OPS};
  Op *load = untransposed(operand)->code != OP_LOAD && find_large_load(&search, operand) ? search.load : NULL;
  if (!load || load->type.rank != 2 || load->block != operand->block || !ir_is_zero(access_value(load, 0)))
    return NULL;
  const TensorFacts *facts = access_facts(function, load);
  int axis = facts->pitched ? load->access.window_axis[facts->unit_axis] : -1;
  return axis >= 0 && load->type.shape[axis] * bytes_of(load->type.element) >= VECTOR_BYTES ? load : NULL;
}

static bool has_tensor_cores_for(const Function *function, const GpuMachine *machine, kiln_type element) {
  for (int i = 0; i < machine->matrix_count; i++)
    if (machine->matrices[i].element == element)
      return !machine->matrices[i].needs_fast || function->specialization.fast;
  return false;
}

bool has_raw_b(const Function *function, const Op *dot, const void *context) {
  const GpuMachine *machine = context;
  return machine->has.mbarriers && has_tensor_cores_for(function, machine, arg(dot, 0)->type.element) &&
         dot->block->owner &&
         dot->type.shape[1] >= (dot->type.shape[0] < WARPGROUP_ROWS ? 16 : WARPGROUP_ROWS) &&
         untransposed(arg(dot, 0))->code == OP_LOAD && raw_operand(function, arg(dot, 1));
}

static Op *fold_zero_point(Cursor *at, Op *op, void *context) {
  (void)context;
  kiln_type element = op->type.element;
  if (op->code != OP_SUB || !is_16_bit_float(element) || arg(op, 0)->code != OP_CAST ||
      arg(op, 1)->code != OP_CONSTANT)
    return op;
  Op *integers = arg(arg(op, 0), 0);
  double zero = bits_to_double(element, arg(op, 1)->bits);
  if (is_float(integers->type.element) || !is_between(at->function, integers, 0, EXACT_INTEGERS) ||
      !(zero >= 0 && zero <= EXACT_INTEGERS) || zero != (int)zero)
    return op;
  return ir_cast(
      at, ir_binary(at, OP_SUB, ir_cast(at, integers, KILN_I32), ir_constant(at, KILN_I32, (Bits)zero)),
      element);
}

void fold_zero_points(Function *function) {
  ir_rewrite(function, fold_zero_point, NULL);
}
