/* Adds nodes to the graph, as ops describe their work. */
#include "tensor/graph/bounds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static kiln_tensor *failure_of(const OpCall *op) {
  return op->outermost->failure;
}

/* Whether the op may go on with x. That is also false if x is the failure of a call that is no op, such as
 * kiln_scalar. */
static bool accepts(OpCall *op, const kiln_tensor *x) {
  return op_ok(op) && op_check(op, kiln_tensor_status(x));
}

static const Routine *routine_of(OpCall *op, OpKernel *kernel) {
  const Routine *routine = NULL;
  op_check(op, embedded_routine(kernel, &routine));
  return routine;
}

/* Tensors and edges */

kiln_tensor *op_tensor(OpCall *op, GraphNode *node, const Strided *layout) {
  kiln_tensor *tensor = node && op_ok(op) ? tensor_create(op->backend, node, layout) : NULL;
  if (tensor && tensor->status == KILN_OK)
    return tensor;
  if (node)
    node_collect(op->backend, node);
  op_check(op, out_of_host_memory());
  return failure_of(op);
}

static kiln_tensor *constant(OpCall *op, Literal value, kiln_type type) {
  if (!op_ok(op))
    return failure_of(op);
  GraphNode *node = node_create(op->backend, GRAPH_CONSTANT, type, 1, 0);
  if (node) {
    Bits bits = bits_cast(value.element, value.bits, type);
    node->constant = literal_from_bits(type, bits);
    node->range = (ValueRange){is_integer(type), is_integer(type), bits, bits};
  }
  return op_tensor(op, node, &(Strided){0});
}

kiln_tensor *op_constant(OpCall *op, kiln_number value, kiln_type type) {
  Literal literal = literal_from_number(value);
  if (literal.element == KILN_NO_TYPE)
    return op_fail(op, "a number must have a type that data can have");
  return constant(op, literal, type);
}

kiln_tensor *op_iota(OpCall *op, const int64_t *shape, int rank) {
  if (!op_shape(op, shape, rank))
    return failure_of(op);
  Strided layout = layout_dense(shape, rank);
  return op_tensor(op, node_create(op->backend, GRAPH_IOTA, KILN_I64, layout_size(&layout), 0), &layout);
}

kiln_tensor *op_view(OpCall *op, kiln_tensor *x, const Strided *layout) {
  bool allows_out_of_range = x->allows_out_of_range;
  x = is_scalar(x) ? op_cast(op, x, x->type) : x;
  kiln_tensor *view = accepts(op, x) ? op_tensor(op, x->node, layout) : failure_of(op);
  if (op_ok(op))
    view->allows_out_of_range = allows_out_of_range;
  op->last_view = view;
  return view;
}

/* Each use of a packed node gets a twin, so that storing the twin for one launch leaves the node packed. */
static kiln_tensor *unpacked(OpCall *op, const kiln_tensor *x) {
  const GraphNode *packed = x->node;
  GraphNode *node =
      node_create(op->backend, GRAPH_POINTWISE, packed->type, packed->size, packed->operand_count);
  for (int i = 0; node && i < packed->operand_count; i++) {
    node_add_operand(node, packed->operands[i].node, &packed->operands[i].layout);
    node->function = packed->function;
    node->fusibility = FUSE_UNPACKED;
  }
  return op_tensor(op, node, &x->layout);
}

kiln_tensor *op_operand(OpCall *op, kiln_tensor *x) {
  if (!accepts(op, x))
    return failure_of(op);
  if (is_scalar(x))
    return op_cast(op, x, x->type);
  if (x->node->is_alias) {
    const Edge *init = &x->node->operands[0];
    Strided layout = x->layout;
    layout.offset += init->layout.offset;
    return op_tensor(op, init->node, &layout);
  }
  if (x->node->sharing && is_shared(x->node))
    op->outermost->reads_shared = true;
  return packed_scheme(x) ? unpacked(op, x) : x;
}

/* Pointwise ops */

/* The first operand that has the whole shape and is no broadcast, whose order in memory a result keeps. NULL
 * if there is none, or that order is plainly row-major. */
static const Strided *order_to_keep(Tensors operands, const Strided *shape) {
  for (size_t i = 0; i < operands.count; i++) {
    const Strided *layout = &operands.items[i]->layout;
    bool is_whole = layout_same_shape(layout, shape);
    if (is_whole && layout_is_dense(layout))
      return NULL;
    for (int axis = 0; is_whole && axis < layout->rank; axis++)
      is_whole = layout->strides[axis] || layout->shape[axis] == 1;
    if (is_whole)
      return layout;
  }
  return NULL;
}

typedef struct Pointwise {
  const Routine *function;
  kiln_type type;
  Fusibility fusibility;
  bool is_row_major;
} Pointwise;

static kiln_tensor *make_pointwise(OpCall *op, Pointwise pointwise, Tensors given) {
  if (given.count == 0 || given.count > MAX_STEP_OPERANDS) {
    op_check(op, fail(KILN_ERROR_INTERNAL, "an elementwise function takes 1 to 8 operands"));
    return failure_of(op);
  }
  kiln_tensor *operands[MAX_STEP_OPERANDS];
  for (size_t i = 0; i < given.count; i++)
    operands[i] = op_operand(op, given.items[i]);
  Strided layout;
  if (!op_ok(op) || !op_common_shape(op, given, &layout))
    return failure_of(op);

  int axes[KILN_MAX_RANK];
  const Strided *order = pointwise.is_row_major ? NULL : order_to_keep(given, &layout);
  if (order) {
    layout_order(order, axes);
    layout = layout_in_order(&layout, axes);
  }
  GraphNode *node =
      node_create(op->backend, GRAPH_POINTWISE, pointwise.type, layout_size(&layout), (int)given.count);
  for (size_t i = 0; node && i < given.count; i++) {
    Strided operand;
    layout_broadcast(&operands[i]->layout, layout.shape, layout.rank, &operand);
    if (order)
      operand = layout_permute(&operand, axes);
    node_add_operand(node, operands[i]->node, &operand);
    node->function = pointwise.function;
    node->fusibility = pointwise.fusibility;
  }
  return op_tensor(op, node, &layout);
}

kiln_tensor *op_pointwise(OpCall *op, OpKernel *function, kiln_type type, Tensors operands) {
  return make_pointwise(op, (Pointwise){.function = function ? routine_of(op, function) : NULL, .type = type},
                        operands);
}

static bool holds(kiln_type type, Literal number) {
  if (is_float(type))
    return !literal_overflows(number, type) &&
           !(isinf(literal_to_double(number)) && element_info(type)->format.specials != SPECIALS_IEEE);
  if (!is_integer(type) || !is_float(number.element))
    return !is_integer(type) || !is_integer(number.element) || literal_fits(number, type);
  double value = bits_to_double(number.element, number.bits);
  double end = ldexp(1, bits_of(type) - is_signed(type));
  return trunc(value) >= (is_signed(type) ? -end : 0) && value < end;
}

bool op_fits(OpCall *op, const kiln_tensor *scalar, kiln_type type) {
  if (op_ok(op) && is_scalar(scalar) && !holds(type, scalar->scalar))
    op_fail(op, "%s does not fit %s", literal_text(scalar->scalar).text, kiln_type_name(type));
  return op_ok(op);
}

kiln_tensor *op_stored_value(OpCall *op, kiln_tensor *x, kiln_type type) {
  return op_fits(op, x, type) ? op_cast(op, x, type) : failure_of(op);
}

kiln_tensor *op_cast(OpCall *op, kiln_tensor *x, kiln_type type) {
  if (!is_scalar(x))
    return x->type == type
               ? x
               : make_pointwise(op, (Pointwise){.type = type, .fusibility = FUSE_CAST}, TENSORS(x));
  if (is_integer(type) && !op_fits(op, x, type))
    return failure_of(op);
  return constant(op, x->scalar, type);
}

kiln_tensor *op_mask(OpCall *op, kiln_tensor *mask) {
  if (mask->type != op->bool_type)
    op_kind(op, mask, KIND_BOOL, "the mask");
  return op_cast(op, mask, KILN_BOOL);
}

kiln_tensor *op_dense_copy(OpCall *op, kiln_tensor *x) {
  return make_pointwise(op, (Pointwise){.type = x->type, .is_row_major = true}, TENSORS(x));
}

/* Packed tensors */

kiln_tensor *op_pack_with(OpCall *op, const Routine *unpack, kiln_type type, Tensors parts,
                          const void *scheme, size_t size) {
  kiln_tensor *packed = make_pointwise(op, (Pointwise){unpack, type, .is_row_major = true}, parts);
  if (size > MAX_SCHEME_BYTES)
    op_check(op, fail(KILN_ERROR_INTERNAL, "a scheme of %zu bytes is too large", size));
  void *kept = op_ok(op) ? calloc(1, MAX_SCHEME_BYTES) : NULL;
  if (!kept) {
    op_check(op, out_of_host_memory());
    return failure_of(op);
  }
  packed->node->scheme = size ? memcpy(kept, scheme, size) : kept;
  packed->node->fusibility = FUSE_PACKED;
  return packed;
}

kiln_tensor *op_pack(OpCall *op, OpKernel *unpack, kiln_type type, Tensors parts, const void *scheme,
                     size_t size) {
  return op_pack_with(op, routine_of(op, unpack), type, parts, scheme, size);
}

const void *packed_scheme(const kiln_tensor *x) {
  return x->node ? x->node->scheme : NULL;
}

kiln_tensor *op_packed_part(OpCall *op, kiln_tensor *x, int index) {
  if (!packed_scheme(x) || index < 0 || index >= x->node->operand_count)
    return op_fail(op, "the tensor has no packed part %d", index);
  const Edge *part = &x->node->operands[index];
  return op_tensor(op, part->node, &part->layout);
}

/* Outputs */

kiln_tensor *op_empty(OpCall *op, const int64_t *shape, int rank, kiln_type type) {
  if (!op_shape(op, shape, rank))
    return failure_of(op);
  Strided layout = layout_dense(shape, rank);
  return op_tensor(op, node_create(op->backend, GRAPH_OUTPUT, type, layout_size(&layout), 1), &layout);
}

kiln_tensor *op_copy(OpCall *op, kiln_tensor *x) {
  x = op_operand(op, x);
  kiln_tensor *copy = op_empty(op, x->layout.shape, x->layout.rank, x->type);
  if (op_ok(op)) {
    node_add_operand(copy->node, x->node, &x->layout);
    op->outermost->updates |= x->node->serial < op->outermost->first_serial && !is_shared(x->node);
  }
  return copy;
}

kiln_tensor *op_zeros(OpCall *op, const int64_t *shape, int rank, kiln_type type) {
  return op_copy(op, kiln_broadcast_to(constant(op, (Literal){KILN_I64, 0}, type), shape, rank));
}

/* Kernel nodes */

/* A node has one producer. So before a second launch writes it, the first moves to a new node, which becomes
 * its init. */
static void split_off_earlier_write(OpCall *op, GraphNode *node) {
  KernelNode *producer = node->producer;
  if (!producer)
    return;
  GraphNode *earlier = node_create(op->backend, GRAPH_OUTPUT, node->type, node->size, 1);
  if (!earlier) {
    op_check(op, out_of_host_memory());
    return;
  }
  for (int i = 0; i < producer->arg_count; i++)
    if (producer->args[i].edge.node == node)
      producer->args[i].edge.node = earlier;
    else if (producer->args[i].use.reader == node)
      producer->args[i].use.reader = earlier;
  Strided whole = layout_dense(&node->size, 1);
  if (node->operand_count) {
    node_add_operand(earlier, node->operands[0].node, &node->operands[0].layout);
    use_redirect(&node->operand_uses[0], earlier, &whole);
  } else {
    node_add_operand(node, earlier, &whole);
  }
  earlier->producer = producer;
  earlier->is_traced = node->is_traced;
  earlier->depth = node->depth++;
  earlier->owns_init = node->owns_init;
  node->producer = NULL;
  node->owns_init = true;
}

static bool is_writable(const KernelNode *producer, const GraphNode *node) {
  for (int i = 0; i < producer->arg_count; i++)
    if (producer->args[i].edge.node == node && !(producer->written >> i & 1))
      return false;
  return node && node->kind == GRAPH_OUTPUT && node->uses == 0;
}

/* `reader` is the output that stands for the kernel node in its inputs' lists of uses. */
static void link_kernel_node(KernelNode *producer, GraphNode *reader, int depth) {
  bool is_traced = false;
  for (int i = 0; i < producer->arg_count; i++)
    is_traced |= producer->args[i].edge.node && producer->args[i].edge.node->is_traced;
  for (int i = 0; i < producer->arg_count; i++) {
    GraphNode *output = written_node(producer, i);
    if (output) {
      output->producer = producer;
      output->depth = depth;
      output->is_traced = is_traced;
    } else if (producer->args[i].edge.node) {
      use_link(&producer->args[i].use, &producer->args[i].edge, reader);
    }
  }
}

/* Links a kernel node whose arguments are filled in, or frees it. */
static void add_kernel_node(OpCall *op, KernelNode *producer) {
  GraphNode *output = NULL;
  for (int i = 0; i < producer->arg_count; i++) {
    const Edge *edge = &producer->args[i].edge;
    if (!(producer->written >> i & 1))
      continue;
    if (!is_writable(producer, edge->node)) {
      op_check(op, fail(KILN_ERROR_INTERNAL, "argument %d of a launch is not a new output", i));
      free(producer);
      return;
    }
    if (layout_size(&edge->layout) > 0)
      output = edge->node;
  }
  for (int i = 0; i < producer->arg_count && output && op_ok(op); i++)
    if (producer->written >> i & 1)
      split_off_earlier_write(op, producer->args[i].edge.node);
  if (!output || !op_ok(op)) {
    free(producer);
    return;
  }
  int depth = 0;
  for (int i = 0; i < producer->arg_count; i++)
    if (producer->args[i].edge.node && producer->args[i].edge.node->depth > depth)
      depth = producer->args[i].edge.node->depth;
  link_kernel_node(producer, output, depth + 1);
}

static KernelNode *new_kernel_node(OpCall *op, int arg_count, OpDefines defines) {
  size_t define_bytes = (size_t)defines.count * sizeof(OpDefine);
  KernelNode *producer =
      op_ok(op) ? malloc(sizeof *producer + (size_t)arg_count * sizeof(KernelArg) + define_bytes) : NULL;
  if (!producer) {
    op_check(op, out_of_host_memory());
    return NULL;
  }
  *producer = (KernelNode){.arg_count = arg_count,
                           .define_count = defines.count,
                           .defines = (OpDefine *)&producer->args[arg_count]};
  if (defines.count)
    memcpy(producer->defines, defines.items, define_bytes);
  return producer;
}

/* A float rounds as an op's operand does, if need be to infinity, where a launch would refuse it. */
static Literal scalar_arg(Literal value, kiln_type declared, kiln_type launch_type) {
  kiln_type type = declared == KILN_FLOAT  ? launch_type
                   : declared == KILN_WIDE ? accumulator_type(launch_type)
                                           : declared;
  return is_float(value.element) && is_float(type)
             ? literal_from_bits(type, bits_cast(value.element, value.bits, type))
             : value;
}

/* An input converts to a type that its parameter names. */
static KernelArg kernel_arg(OpCall *op, const kiln_parameter *parameter, kiln_type type, kiln_tensor *x) {
  if (!accepts(op, x))
    return (KernelArg){0};
  if ((parameter->role == KILN_SCALAR ? !is_scalar(x) : x->layout.rank != parameter->rank))
    op_check(op,
             fail(KILN_ERROR_INTERNAL, "the argument '%s' of a launch has the wrong rank", parameter->name));
  if (parameter->role == KILN_SCALAR)
    return (KernelArg){.scalar = scalar_arg(x->scalar, parameter->type, type)};
  if (parameter->role == KILN_IN && kind_of(parameter->type))
    x = op_cast(op, x, parameter->type);
  else if (parameter->role == KILN_IN && is_fp8(x->type))
    x = op_cast(op, x, seen_by_kernels(x->type));
  x = op_operand(op, x);
  return (KernelArg){.edge = {x->node, x->layout}};
}

/* Makes a kernel node that is not linked yet, or gives NULL. */
static KernelNode *describe_launch(OpCall *op, const OpLaunch *launch) {
  const Routine *kernel = op_ok(op) ? routine_of(op, launch->kernel) : NULL;
  if (!kernel)
    return NULL;
  int arg_count = kernel->parameters.count - (launch->check ? CHECK_PARAMETERS : 0);
  if (launch->args.count != (size_t)arg_count || launch->defines.count > MAX_CONSTANTS)
    op_check(op, fail(KILN_ERROR_INTERNAL, "kernel '%s' is launched on the wrong number of arguments",
                      kernel->name));
  KernelNode *producer = new_kernel_node(op, arg_count, launch->defines);
  if (!producer)
    return NULL;
  producer->kernel = launch->kernel;
  producer->type = launch->type ? seen_by_kernels(launch->type) : KILN_F32;
  producer->inlined = launch->inlined;
  if (launch->check)
    producer->check = *launch->check;
  for (int i = 0; i < producer->arg_count; i++) {
    const kiln_parameter *parameter = &kernel->parameters.items[i].declared;
    producer->args[i] = kernel_arg(op, parameter, producer->type, launch->args.items[i]);
    producer->written |= (uint64_t)is_written(parameter->role) << i;
  }
  return producer;
}

void op_launch(OpCall *op, const OpLaunch *launch) {
  KernelNode *producer = describe_launch(op, launch);
  if (producer)
    add_kernel_node(op, producer);
}

/* The outputs keep their depth, so that whatever depends on them stays deeper. */
void op_relaunch(OpCall *op, GraphNode *output, const OpLaunch *launch) {
  KernelNode *replaced = output->producer, *producer = describe_launch(op, launch);
  if (!producer || !op_ok(op)) {
    free(producer);
    return;
  }
  GraphNode *reader = NULL;
  for (int i = 0; i < producer->arg_count; i++)
    if (written_node(producer, i) && written_node(producer, i)->size)
      reader = written_node(producer, i);
  link_kernel_node(producer, reader, output->depth);
  kernel_node_drop(op->backend, replaced);
}

void op_call_later(OpCall *op, FusedKernel *call, Tensors args, uint64_t written) {
  KernelNode *producer = new_kernel_node(op, (int)args.count, (OpDefines){0});
  GraphNode *output = NULL;
  for (size_t i = 0; producer && i < args.count; i++) {
    const kiln_tensor *x = args.items[i];
    producer->args[i] = (KernelArg){.edge = {x->node, x->layout}, .scalar = x->scalar};
    output = written >> i & 1 && size_of(x) ? x->node : output;
  }
  if (producer) {
    producer->written = written;
    add_kernel_node(op, producer);
  }
  if (output && op_ok(op))
    output->producer->call = call;
  else
    fused_kernel_release(call);
}

void op_store(OpCall *op, kiln_tensor *view, kiln_tensor *x) {
  if (!accepts(op, view))
    return;
  x = op_operand(
      op, kiln_broadcast_to(op_stored_value(op, x, view->type), view->layout.shape, view->layout.rank));
  KernelNode *producer = new_kernel_node(op, 2, (OpDefines){0});
  if (!producer)
    return;
  producer->args[0] = (KernelArg){.edge = {x->node, x->layout}};
  producer->args[1] = (KernelArg){.edge = {view->node, view->layout}};
  producer->written = 1 << 1;
  add_kernel_node(op, producer);
}
