/* The launch of a caller's own kernel on tensors. */
#include "runtime/kernel.h"
#include "tensor/graph/bounds.h"

#include <stdlib.h>

static bool check_call(OpCall *op, const kiln_kernel *kernel, size_t arg_count, size_t result_count) {
  if (!kernel)
    return op_check(op, fail(KILN_ERROR_ARGUMENT, "the kernel is NULL"));
  size_t parameters = (size_t)kernel->signature.parameter_count, written = 0;
  for (size_t i = 0; i < parameters; i++)
    written += is_written(kiln_kernel_parameter(kernel, i)->role);
  if (arg_count != parameters || result_count != written)
    op_fail(
        op,
        "kernel '%s' takes %zu arguments and writes %zu of them, but was given %zu, and room for %zu results",
        kernel->signature.name, parameters, written, arg_count, result_count);
  return op_ok(op);
}

/* What the kernel gets for x. A template takes no strides. */
static kiln_tensor *argument_for(OpCall *op, const kiln_kernel *kernel, size_t parameter, kiln_tensor *x) {
  if (is_scalar(x))
    return x;
  if (!is_written(kiln_kernel_parameter(kernel, parameter)->role))
    return op_operand(op, kernel->signature.is_external ? kiln_contiguous(x) : x);
  return has_contents(x->node) ? op_copy(op, x) : op_empty(op, x->layout.shape, x->layout.rank, x->type);
}

/* What `generic` means in a call: the common type of the tensors so declared that the kernel reads, or else
 * of those that it writes. So bf16 inputs stay bf16, whatever they are stored into. */
static kiln_type deduce(const kiln_kernel *kernel, Tensors args, kiln_type generic, kiln_type otherwise) {
  kiln_type read = KILN_NO_TYPE, written = KILN_NO_TYPE;
  for (size_t i = 0; i < args.count; i++) {
    const kiln_parameter *parameter = kiln_kernel_parameter(kernel, i);
    kiln_type own = args.items[i]->type, *common = parameter->role == KILN_OUT ? &written : &read;
    if (parameter->type != generic || parameter->role == KILN_SCALAR ||
        !(kind_of(own) & (generic == KILN_INT ? KIND_INTEGER : KIND_FLOAT)))
      continue;
    *common = !*common ? own : promote(*common, own) ? promote(*common, own) : KILN_I64;
  }
  return read ? read : written ? written : otherwise;
}

static kiln_variant variant_for(const OpCall *op, const kiln_kernel *kernel, Tensors given) {
  kiln_variant variant = op->backend->client->variant;
  variant.size = sizeof variant;
  if (!variant.float_type)
    variant.float_type = deduce(kernel, given, KILN_FLOAT, deduce(kernel, given, KILN_WIDE, op->float_type));
  if (!variant.int_type)
    variant.int_type = deduce(kernel, given, KILN_INT, op->int_type);
  return variant;
}

static void trace_call(OpCall *op, kiln_kernel *kernel, Tensors args) {
  uint64_t written = 0;
  for (size_t i = 0; i < args.count; i++) {
    kiln_role role = kiln_kernel_parameter(kernel, i)->role;
    written |= (uint64_t)is_written(role) << i;
    if (is_scalar(args.items[i]) != (role == KILN_SCALAR))
      op_fail(op, "argument '%s' of kernel '%s' must be a %s", kiln_kernel_parameter(kernel, i)->name,
              kernel->signature.name, role == KILN_SCALAR ? "scalar" : "tensor");
  }
  FusedKernel *call = op_ok(op) ? malloc(sizeof *call) : NULL;
  if (!call) {
    op_check(op, out_of_host_memory());
    return;
  }
  *call = (FusedKernel){1, .kernel = kernel_retain(kernel), .description = kernel->signature.name,
                        .variant = variant_for(op, kernel, args)};
  op_call_later(op, call, args, written);
}

static kiln_status launch(const OpCall *op, kiln_kernel *kernel, Tensors given, const kiln_arg *args) {
  kiln_client client = op->backend->writer;
  client.variant = variant_for(op, kernel, given);
  TRY(specialize_variant(&client.variant, &client.specialization));
  return kiln_client_execute(&client, kernel, args, given.count);
}

static void call_kernel(OpCall *op, kiln_kernel *kernel, Tensors given, kiln_tensor **results,
                        size_t result_count) {
  kiln_tensor *tensors[MAX_PARAMETERS] = {0};
  kiln_arg args[MAX_PARAMETERS];
  for (size_t i = 0, found = 0; i < given.count; i++) {
    tensors[i] = argument_for(op, kernel, i, given.items[i]);
    if (found < result_count && is_written(kiln_kernel_parameter(kernel, i)->role))
      results[found++] = tensors[i];
  }
  for (size_t i = 0; i < given.count && op_ok(op); i++)
    if (is_traced(tensors[i])) {
      trace_call(op, kernel, (Tensors){tensors, given.count});
      return;
    }
  if (!op_check(op, kiln_evaluate(tensors, given.count)))
    return;
  for (size_t i = 0; i < given.count; i++) {
    const kiln_tensor *x = tensors[i];
    args[i] = (kiln_arg){x->node ? x->node->handle : NULL,
                         x->type,
                         x->layout.rank,
                         x->layout.shape,
                         x->layout.strides,
                         size_of(x) ? x->layout.offset : 0,
                         {x->scalar.element, .u = x->scalar.bits}};
  }
  for (size_t i = 0; i < result_count && op->backend->taints; i++)
    for (size_t input = 0; input < given.count; input++)
      if (results[i]->node && tensors[input]->node)
        op_check(op, taint_merge(op->backend, results[i]->node, tensors[input]->node));
  op->backend->launches += op_ok(op) && op_check(op, launch(op, kernel, given, args));
  op->backend->has_launched = true;
}

kiln_status kiln_call(kiln_kernel *kernel, kiln_tensor *const *args, size_t arg_count, kiln_tensor **results,
                      size_t result_count) {
  REQUIRE_POINTERS(results || !result_count);
  for (size_t i = 0; i < result_count; i++)
    results[i] = NULL;
  OpCall op;
  if (op_begin(&op, "call", (Tensors){args, arg_count}, NO_TENSORS) &&
      check_call(&op, kernel, arg_count, result_count))
    call_kernel(&op, kernel, (Tensors){args, arg_count}, results, result_count);
  return op_end_all(&op, results, result_count);
}
