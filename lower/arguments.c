/* What the CPU and GPU lowerings emit alike: reading the launch's arguments, counted loops, atomics,
 * `assert` and `print`. */
#include "lower/emitter.h"

#include "ir/interpreter/interpreter.h"
#include "ir/passes/passes.h"

#include <string.h>

TensorArgument emit_tensor(Emitter *em, const LaunchValues *arguments, int parameter) {
  const Routine *kernel = em->function->kernel;
  const Val *slots = arguments->slots + parameter_slot(kernel, parameter);
  TensorArgument tensor = {
      LLVMBuildIntToPtr(em->builder, slots[0], pointer_type(em, arguments->address_space), ""), {0}};
  for (int axis = 0; axis < kernel->parameters.items[parameter].declared.rank; axis++)
    tensor.strides[axis] = axis == em->function->specialization.tensors[parameter].unit_axis
                               ? const_i64(em, 1)
                               : slots[1 + axis];
  return tensor;
}

Val emit_scalar(Emitter *em, const LaunchValues *arguments, const Op *op) {
  kiln_type element = op->type.element;
  switch (op->code) {
  case OP_CONSTANT: return const_element(em, element, op->bits);
  case OP_DIMENSION: return arguments->slots[SLOT_DIMENSIONS + op->index];
  case OP_PROGRAMS: return arguments->slots[SLOT_PROGRAMS + op->axis];
  case OP_PID: return arguments->pid[op->axis];
  case OP_SCALAR:
    return reinterpret(
        em, resize(em, arguments->slots[parameter_slot(em->function->kernel, op->index)], bits_of(element)),
        element_type(em, element));
  default: break;
  }
  if (op->type.rank || !is_elementwise(op->code))
    return NULL;
  Val args[3] = {0};
  for (int i = 0; i < op->args.count; i++)
    args[i] = em->scalars[arg(op, i)->id];
  return emit_op(em, op, args);
}

/* The count is an i32 if the bounds' ranges prove that it cannot overflow one, and otherwise an i64. */
Val emit_for_iterations(Emitter *em, const Op *loop) {
  Val iterations = emit_iteration_count(em, em->scalars[arg(loop, 0)->id], em->scalars[arg(loop, 1)->id],
                                        em->scalars[arg(loop, 2)->id]);
  if (is_between(em->function, arg(loop, 0), -(1 << 29), 1 << 30) &&
      is_between(em->function, arg(loop, 1), -(1 << 29), 1 << 30))
    return resize(em, iterations, 32);
  /* Capping the count at 2^62 lets it be compared as a signed number. No program could run that many
   * iterations. */
  return call_overloaded(em, "llvm.umin", 2, (Val[]){iterations, const_i64(em, INT64_C(1) << 62)});
}

static void set_for_index(Emitter *em, const Op *loop, Val iteration) {
  Val distance = binary(em, LLVMMul, resize(em, iteration, 64), em->scalars[arg(loop, 2)->id]);
  em->scalars[loop->blocks[0]->parameters.items[0]->id] =
      binary(em, LLVMAdd, em->scalars[arg(loop, 0)->id], distance);
}

Loop begin_for(Emitter *em, const Op *loop) {
  Val iterations = emit_for_iterations(em, loop);
  Loop opened = begin_range(em, const_like(iterations, 0), iterations, 1);
  set_for_index(em, loop, opened.index);
  return opened;
}

static LLVMAtomicRMWBinOp atomic_opcode(Opcode code, kiln_type element) {
  switch (code) {
  case OP_ATOMIC_ADD: return is_float(element) ? LLVMAtomicRMWBinOpFAdd : LLVMAtomicRMWBinOpAdd;
  case OP_ATOMIC_MIN:
    return is_float(element)    ? LLVMAtomicRMWBinOpFMinimum
           : is_signed(element) ? LLVMAtomicRMWBinOpMin
                                : LLVMAtomicRMWBinOpUMin;
  case OP_ATOMIC_MAX:
    return is_float(element)    ? LLVMAtomicRMWBinOpFMaximum
           : is_signed(element) ? LLVMAtomicRMWBinOpMax
                                : LLVMAtomicRMWBinOpUMax;
  case OP_ATOMIC_AND: return LLVMAtomicRMWBinOpAnd;
  case OP_ATOMIC_OR: return LLVMAtomicRMWBinOpOr;
  case OP_ATOMIC_XOR: return LLVMAtomicRMWBinOpXor;
  default: return LLVMAtomicRMWBinOpXchg;
  }
}

/* Gives the bits that were there. */
static Val compare_and_swap(Emitter *em, Val pointer, Val expected, Val wanted, unsigned scope) {
  Val outcome =
      LLVMBuildAtomicCmpXchgSyncScope(em->builder, pointer, expected, wanted, LLVMAtomicOrderingMonotonic,
                                      LLVMAtomicOrderingMonotonic, scope);
  return LLVMBuildExtractValue(em->builder, outcome, 0, "");
}

static Val load_atomically(Emitter *em, int bits, Val pointer, unsigned scope) {
  Val load = load_aligned(em, int_type(em, bits), pointer, bits / 8);
  LLVMSetOrdering(load, LLVMAtomicOrderingMonotonic);
  LLVMSetAtomicSyncScopeID(load, scope);
  return load;
}

/* LLVM would make such a loop too, but its sum may call a library. Where a target has no swap of 16 bits,
 * LLVM swaps the aligned word around the element. That lies in the same page, and the swap succeeds only if
 * it leaves the other half as it is. */
static Val add_by_swapping(Emitter *em, kiln_type element, Val pointer, Val value, unsigned scope) {
  Val latest = new_variable_with(em, load_atomically(em, bits_of(element), pointer, scope));
  Loop retries = begin_loop(em);
  Val old = get_variable(em, latest);
  Val sum = emit_elementwise(em, OP_ADD, element, element, 2, (Val[]){old, value});
  Val found = compare_and_swap(em, pointer, old, sum, scope);
  set_variable(em, latest, found);
  continue_if(em, retries, compare(em, LLVMIntNE, found, old));
  end_loop(em, retries);
  return get_variable(em, latest);
}

/* The emitter holds a 16-bit float as its bits. */
static Val add_narrow_float(Emitter *em, kiln_type element, Val pointer, Val value, unsigned scope) {
  bool is_f16 = element == KILN_F16;
  if (!(is_f16 ? em->adds_f16_atomically : em->adds_bf16_atomically))
    return add_by_swapping(em, element, pointer, value, scope);
  LLVMTypeRef type = is_f16 ? LLVMHalfTypeInContext(em->context) : LLVMBFloatTypeInContext(em->context);
  Val old = LLVMBuildAtomicRMWSyncScope(em->builder, LLVMAtomicRMWBinOpFAdd, pointer,
                                        reinterpret(em, value, type), LLVMAtomicOrderingMonotonic, scope);
  return reinterpret(em, old, element_type(em, element));
}

Val emit_atomic(Emitter *em, const Op *op, Val pointer, const Val *values, const char *scope) {
  kiln_type element = op->type.element;
  unsigned scope_id = LLVMGetSyncScopeID(em->context, scope, strlen(scope));
  if (is_narrow_float(element))
    return add_narrow_float(em, element, pointer, values[0], scope_id);
  if (op->code != OP_ATOMIC_CAS)
    return LLVMBuildAtomicRMWSyncScope(em->builder, atomic_opcode(op->code, element), pointer, values[0],
                                       LLVMAtomicOrderingMonotonic, scope_id);
  LLVMTypeRef bits = int_type(em, bits_of(element));
  Val expected = reinterpret(em, values[0], bits), wanted = reinterpret(em, values[1], bits);
  return reinterpret(em, compare_and_swap(em, pointer, expected, wanted, scope_id),
                     element_type(em, element));
}

/* Reading the report first spares the many programs that fail alike a swap each, which for a GPU crosses the
 * bus. That load and the last store have the whole system's scope, since the host uses the number too. */
void emit_assert(Emitter *em, const LaunchValues *arguments, const Op *op, Val is_reporter,
                 const char *scope) {
  unsigned scope_id = LLVMGetSyncScopeID(em->context, scope, strlen(scope));
  unsigned system = LLVMGetSyncScopeID(em->context, "", 0);
  Val holds = likely(em, em->scalars[arg(op, 0)->id]), zero = const_i64(em, 0);
  Branch failed = begin_if(em, both(em, LLVMBuildNot(em->builder, holds, ""), is_reporter));
  Val report = LLVMBuildIntToPtr(em->builder, arguments->slots[report_slot(em->function)],
                                 pointer_type(em, arguments->address_space), "");
  Branch empty = begin_if(em, compare(em, LLVMIntEQ, load_atomically(em, 64, report, system), zero));
  Val found = compare_and_swap(em, report, zero, const_i64(em, REPORT_CLAIMED), scope_id);
  Branch claimed = begin_if(em, compare(em, LLVMIntEQ, found, zero));
  Val pid = advance_bytes(em, report, const_i64(em, offsetof(AssertionReport, pid)));
  for (int axis = 0; axis < 3; axis++)
    store_aligned(em, arguments->pid[axis], advance(em, int_type(em, 64), pid, const_i64(em, axis)), 8);
  Val release = LLVMBuildStore(em->builder, const_i64(em, op->index + 1), report);
  LLVMSetAlignment(release, 8);
  LLVMSetOrdering(release, LLVMAtomicOrderingRelease);
  end_if(em, claimed);
  end_if(em, empty);
  end_if(em, failed);
}

int emit_print_arguments(Emitter *em, const LaunchValues *arguments, const Op *op, const Val *position,
                         Val value, Val *out) {
  Type type = arg(op, 0)->type;
  int count = 0;
  out[count++] = LLVMBuildGlobalString(em->builder, ir_print_format(em->arena, type), "format");
  for (int axis = 0; axis < 3; axis++)
    out[count++] = arguments->pid[axis];
  out[count++] = LLVMBuildGlobalString(em->builder, op->label, "label");
  em->size.total += (int64_t)strlen(op->label) / 16;
  for (int axis = 0; axis < type.rank; axis++)
    out[count++] = resize(em, position[axis], 32);
  out[count++] =
      emit_elementwise(em, OP_CAST, is_float(type.element) ? KILN_F64 : KILN_I64, type.element, 1, &value);
  return count;
}
