/* Scalar code, run in every lane of a vector: the prelude's functions and the combiners of reduce and scan.
 *
 * Such code has no effects, so control flow needs only predication. A branch runs if any lane takes it, a
 * loop goes on while any lane does, and a select keeps the other lanes' values. */
#include "lower/emitter.h"

#include "ir/elaborate.h"

#include <string.h>

/* The prelude is inlined, except where a call saves much compile time and costs little. A GPU, whose threads
 * repeat the code for each of their elements, calls any long float function. A CPU calls a long branch, which few
 * elements take. Once the kernel's inlining budget is spent, both call all functions but the short ones.
 * These lengths are in ops. */
enum { LONG_CODE = 160, SHORT_CODE = 12 };

typedef struct PreludeFunction {
  const char *name;
  kiln_type operand;
  const Function *function;
  Val *values; /* by op id */
} PreludeFunction;

/* A block of the prelude as an LLVM function. That takes the inputs and the active lanes, and gives the
 * yields. */
typedef struct Outlined {
  const Block *block;
  int lanes;
  bool is_masked;
  OpList inputs; /* the parameters, and the values from outside that are no constants */
  Val function;
} Outlined;

typedef struct Lanes {
  Emitter *em;
  Val *values; /* by op id */
  int count;
} Lanes;

static void emit_block(const Lanes *lanes, const Block *block, Val active);

static Val value_of(const Lanes *lanes, const Op *op) {
  return splat(lanes->em, lanes->values[op->id], lanes->count);
}

static Val any(Emitter *em, Val mask) {
  return lanes_of(mask) == 1 ? mask : call_overloaded(em, "llvm.vector.reduce.or", 1, &mask);
}

/* Calls */

static int count_ops(const Block *block) {
  int count = 0;
  FOR_EACH_OP (op, block)
    count +=
        1 + (op->blocks[0] ? count_ops(op->blocks[0]) : 0) + (op->blocks[1] ? count_ops(op->blocks[1]) : 0);
  return count;
}

static void add_inputs(Emitter *em, Outlined *outlined, OpList values) {
  for (int i = 0; i < values.count; i++) {
    Op *value = values.items[i];
    bool is_input = value->code != OP_CONSTANT && !ir_is_within(value->block, outlined->block);
    for (int known = 0; is_input && known < outlined->inputs.count; known++)
      is_input = outlined->inputs.items[known] != value;
    if (is_input)
      PUSH(em->arena, outlined->inputs, value);
  }
}

static void find_inputs(Emitter *em, Outlined *outlined, const Block *block) {
  FOR_EACH_OP (op, block) {
    add_inputs(em, outlined, op->args);
    for (int i = 0; i < 2 && op->blocks[i]; i++)
      find_inputs(em, outlined, op->blocks[i]);
  }
  add_inputs(em, outlined, block->yields);
}

/* The types of the values in these lanes, with room for one more. */
static LLVMTypeRef *types_of(const Lanes *lanes, OpList values) {
  LLVMTypeRef *types = NEW_ARRAY(lanes->em->arena, LLVMTypeRef, values.count + 1);
  for (int i = 0; i < values.count; i++)
    types[i] = lanes_type(element_type(lanes->em, values.items[i]->type.element), lanes->count);
  return types;
}

static void emit_outlined(const Lanes *lanes, Outlined *outlined) {
  Emitter *em = lanes->em;
  OpList inputs = outlined->inputs, yields = outlined->block->yields;
  LLVMTypeRef *parameters = types_of(lanes, inputs), *results = types_of(lanes, yields);
  parameters[inputs.count] = lanes_type(element_type(em, KILN_BOOL), lanes->count);
  LLVMBasicBlockRef caller = LLVMGetInsertBlock(em->builder);
  Val counted = em->size.counted, *values = NEW_ARRAY(em->arena, Val, inputs.count + yields.count);
  const Op *first_caller = set_source_op(em, NULL); /* Other lines may call the function too. */
  outlined->function = begin_function(
      em, em->inlining,
      yields.count == 1 ? results[0]
                        : LLVMStructTypeInContext(em->context, results, (unsigned)yields.count, false),
      inputs.count + outlined->is_masked, parameters);
  LLVMSetLinkage(outlined->function, LLVMInternalLinkage);
  add_attribute(em, outlined->function, LLVMAttributeFunctionIndex, "noinline", 0);
  for (int i = 0; i < inputs.count; i++) {
    values[i] = lanes->values[inputs.items[i]->id];
    lanes->values[inputs.items[i]->id] = LLVMGetParam(outlined->function, (unsigned)i);
  }
  emit_block(lanes, outlined->block, outlined->is_masked ? LLVMGetLastParam(outlined->function) : NULL);
  for (int i = 0; i < yields.count; i++)
    values[inputs.count + i] = value_of(lanes, yields.items[i]);
  if (yields.count == 1)
    LLVMBuildRet(em->builder, values[inputs.count]);
  else
    LLVMBuildAggregateRet(em->builder, values + inputs.count, (unsigned)yields.count);
  for (int i = 0; i < inputs.count; i++)
    lanes->values[inputs.items[i]->id] = values[i];
  LLVMPositionBuilderAtEnd(em->builder, caller);
  set_source_op(em, first_caller);
  em->size.counted = counted;
}

static const Outlined *outline(const Lanes *lanes, const Block *block, bool is_masked) {
  Emitter *em = lanes->em;
  for (int i = 0; i < em->outlined.count; i++) {
    const Outlined *known = em->outlined.items[i];
    if (known->block == block && known->lanes == lanes->count && known->is_masked == is_masked)
      return known;
  }
  Outlined *outlined = NEW(em->arena, Outlined);
  *outlined = (Outlined){.block = block, .lanes = lanes->count, .is_masked = is_masked};
  for (int i = 0; i < block->parameters.count; i++)
    PUSH(em->arena, outlined->inputs, block->parameters.items[i]);
  find_inputs(em, outlined, block);
  emit_outlined(lanes, outlined);
  PUSH(em->arena, em->outlined, outlined);
  return outlined;
}

/* As emit_block, except that only the yields get their values. */
static void call_block(const Lanes *lanes, const Block *block, Val active) {
  Emitter *em = lanes->em;
  const Outlined *callee = outline(lanes, block, active != NULL);
  Val *args = NEW_ARRAY(em->arena, Val, callee->inputs.count + 1);
  for (int i = 0; i < callee->inputs.count; i++)
    args[i] = value_of(lanes, callee->inputs.items[i]);
  args[callee->inputs.count] = active;
  Val result = LLVMBuildCall2(em->builder, LLVMGlobalGetValueType(callee->function), callee->function, args,
                              (unsigned)callee->inputs.count + callee->is_masked, "");
  for (int i = 0; i < block->yields.count; i++)
    if (ir_is_within(block->yields.items[i]->block, block))
      lanes->values[block->yields.items[i]->id] =
          block->yields.count == 1 ? result : LLVMBuildExtractValue(em->builder, result, (unsigned)i, "");
}

/* Control flow */

/* Runs the block, and gives its yields to the variables in the active lanes. */
static void emit_update(const Lanes *lanes, const Block *block, Val active, const Val *variables) {
  Emitter *em = lanes->em;
  bool is_rare = em->inlining && !em->calls_long_functions && block->owner->code == OP_IF &&
                 count_ops(block) >= LONG_CODE;
  (is_rare ? call_block : emit_block)(lanes, block, active);
  for (int i = 0; i < block->yields.count; i++)
    set_variable(em, variables[i],
                 choose(em, active, value_of(lanes, block->yields.items[i]), get_variable(em, variables[i])));
}

static void emit_if(const Lanes *lanes, const Op *op, Val active, const Val *variables) {
  Emitter *em = lanes->em;
  Val condition = value_of(lanes, arg(op, 0));
  /* An empty branch only passes values on. It is emitted first, for all lanes, and the other branch then
   * overwrites its own lanes. */
  int first = op->blocks[1]->first == NULL;
  for (int i = 0; i < 2; i++) {
    const Block *block = op->blocks[i ^ first];
    Val taking = both(em, active, i ^ first ? LLVMBuildNot(em->builder, condition, "") : condition);
    Branch branch = begin_if(em, block->first ? any(em, taking) : NULL);
    emit_update(lanes, block, i == 0 && !block->first ? NULL : taking, variables);
    end_if(em, branch);
  }
}

static void emit_loop(const Lanes *lanes, const Op *op, Val active, const Val *variables) {
  Emitter *em = lanes->em;
  bool counted = op->code == OP_FOR;
  const Val *values = lanes->values;
  Val iterations = counted ? emit_iteration_count(em, values[arg(op, 0)->id], values[arg(op, 1)->id],
                                                  values[arg(op, 2)->id])
                           : NULL;
  Val counter = new_variable_with(em, const_i64(em, 0));
  Loop loop = begin_loop(em);
  for (int i = 0; i < op->results.count; i++)
    lanes->values[loop_carried(op, i)->id] = get_variable(em, variables[i]);
  if (counted) {
    Val iteration = get_variable(em, counter);
    set_variable(em, counter, binary_by(em, LLVMAdd, iteration, 1));
    lanes->values[op->blocks[0]->parameters.items[0]->id] =
        binary(em, LLVMAdd, values[arg(op, 0)->id], binary(em, LLVMMul, iteration, values[arg(op, 2)->id]));
    active = both(em, active, compare(em, LLVMIntULT, iteration, iterations));
  } else {
    emit_block(lanes, op->blocks[0], active);
    active = both(em, active, value_of(lanes, op->blocks[0]->yields.items[0]));
  }
  continue_if(em, loop, any(em, active));
  emit_update(lanes, loop_body(op), active, variables);
  end_loop(em, loop);
}

static void emit_flow(const Lanes *lanes, const Op *op, Val active) {
  Emitter *em = lanes->em;
  Val *variables = NEW_ARRAY(em->arena, Val, op->results.count);
  for (int i = 0; i < op->results.count; i++)
    variables[i] = new_variable_with(
        em, is_loop(op) ? value_of(lanes, loop_initial(op, i))
                        : splat(em, const_element(em, op->results.items[i]->type.element, 0), lanes->count));
  (is_loop(op) ? emit_loop : emit_if)(lanes, op, active, variables);
  for (int i = 0; i < op->results.count; i++)
    lanes->values[op->results.items[i]->id] = get_variable(em, variables[i]);
}

/* `active` is NULL for all lanes. */
static void emit_block(const Lanes *lanes, const Block *block, Val active) {
  FOR_EACH_OP (op, block) {
    if (is_flow(op)) {
      emit_flow(lanes, op, active);
      continue;
    }
    Val args[3] = {0};
    for (int i = 0; i < op->args.count; i++)
      args[i] = lanes->values[arg(op, i)->id];
    lanes->values[op->id] = op->code == OP_CONSTANT ? const_element(lanes->em, op->type.element, op->bits)
                                                    : emit_op(lanes->em, op, args);
    lanes->em->inlining_budget -= lanes->em->inlining != NULL;
    count_code(lanes->em);
  }
}

/* `args` and `results` may be one array. */
static void emit_body(Emitter *em, const Block *body, Val *values, const Val *args, Val active,
                      bool is_called, Val *results) {
  Lanes lanes = {em, values, 1};
  for (int i = 0; i < body->parameters.count; i++) {
    values[body->parameters.items[i]->id] = args[i];
    lanes.count = lanes_of(args[i]) > lanes.count ? lanes_of(args[i]) : lanes.count;
  }
  (is_called ? call_block : emit_block)(&lanes, body, active);
  for (int i = 0; i < body->yields.count; i++)
    results[i] = value_of(&lanes, body->yields.items[i]);
}

void emit_combiner(Emitter *em, const Op *op, Val *values, Val active) {
  emit_body(em, op->blocks[0], em->scalars, values, active, false, values);
}

static PreludeFunction *find_function(Emitter *em, const char *name, kiln_type operand, int arg_count) {
  for (int i = 0; i < em->prelude.count; i++)
    if (em->prelude.items[i]->operand == operand && strcmp(em->prelude.items[i]->name, name) == 0)
      return em->prelude.items[i];
  const Function *function =
      ir_elaborate_prelude(em->arena, name, arg_count, (kiln_type[]){operand, operand, operand});
  if (!function)
    arena_throw(em->arena, fail(KILN_ERROR_INTERNAL, "the prelude has no function '%s'", name));
  PreludeFunction *found = NEW(em->arena, PreludeFunction);
  *found = (PreludeFunction){name, operand, function, NEW_ARRAY(em->arena, Val, function->op_count)};
  PUSH(em->arena, em->prelude, found);
  return found;
}

Val emit_prelude(Emitter *em, const char *name, kiln_type operand, int arg_count, const Val *args) {
  const PreludeFunction *callee = find_function(em, name, operand, arg_count);
  int length = callee->function->op_count;
  bool is_long = length >= LONG_CODE && is_float(operand);
  bool is_called = (em->calls_long_functions && is_long) || (em->inlining_budget < 0 && length > SHORT_CODE);
  Val result = NULL;
  const char *caller = em->inlining;
  em->inlining = callee->name;
  emit_body(em, &callee->function->body, callee->values, args, NULL, is_called, &result);
  em->inlining = caller;
  return result;
}
