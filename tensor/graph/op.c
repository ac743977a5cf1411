/* An op's call, its errors, and the checks of its operands. */
#include "tensor/graph/backend.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A longer chain is evaluated, so that a loop which never reads stays small. */
enum { MAX_PENDING_DEPTH = 1024 };

static _Thread_local OpCall *outermost;

/* Errors */

ShapeText shape_text(const int64_t *shape, int rank) {
  ShapeText text = {"["};
  int used = 1;
  for (int axis = 0; axis < rank && axis < KILN_MAX_RANK; axis++)
    used += sprintf(text.text + used, "%s%" PRId64, axis ? ", " : "", shape[axis]);
  text.text[used] = ']';
  return text;
}

/* Sets this thread's message to "name(f32[2, 3], 1.5". */
static void describe_call(const OpCall *op) {
  fail(KILN_ERROR_ARGUMENT, "%s", op->name);
  for (size_t i = 0; i < op->operand_count && i < MAX_SHOWN_OPERANDS; i++) {
    const kiln_tensor *x = op->shown[i];
    fail(KILN_ERROR_ARGUMENT, "%s%s%s%s", kiln_error_message(), i ? ", " : "(",
         is_scalar(x) ? literal_text(x->scalar).text : kiln_type_name(x->type),
         is_scalar(x) ? "" : shape_text(x->layout.shape, x->layout.rank).text);
  }
}

void op_fail_with(OpCall *op, kiln_status status) {
  if (!op_ok(op))
    return;
  OpCall *blamed = op->outermost;
  Failure cause = {0};
  failure_keep(&cause, status);
  describe_call(blamed);
  fail(status, "%s%s%s: %s", kiln_error_message(), blamed->operand_count > MAX_SHOWN_OPERANDS ? ", ..." : "",
       blamed->operand_count ? ")" : "", cause.message);
  blamed->failure = tensor_failure(status);
}

void op_fail_as_is(OpCall *op, kiln_status status) {
  if (status != KILN_OK && op_ok(op))
    op->outermost->failure = tensor_failure(status);
}

kiln_tensor *op_fail(OpCall *op, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  op_check(op, vfail(KILN_ERROR_ARGUMENT, format, arguments));
  va_end(arguments);
  return op->outermost->failure;
}

/* Calls */

static void note_operands(OpCall *op, Tensors operands) {
  for (size_t i = 0; operands.items && i < operands.count; i++)
    if (operands.items[i] && operands.items[i]->status == KILN_OK && op->operand_count++ < MAX_SHOWN_OPERANDS)
      op->shown[op->operand_count - 1] = operands.items[i];
}

static void open_call(OpCall *op, const char *name) {
  memset(op, 0, offsetof(OpCall, shown));
  op->name = name;
  op->outermost = outermost ? outermost : op;
  outermost = op->outermost;
  kiln_scope_begin();
}

static bool enter_backend(OpCall *op, kiln_backend *backend) {
  kiln_status status = backend_lock_unless_interrupted(backend);
  if (status != KILN_OK)
    return op_check(op, status);
  op->backend = backend;
  op->first_serial = backend->serial + 1;
  op->float_type = backend->float_type;
  op->int_type = backend->int_type;
  op->bool_type = backend->bool_type;
  op->device = &backend->traits;
  return op_ok(op);
}

/* Passes on an operand's own failure. Returns the backend of those seen so far. */
static kiln_backend *inspect_operands(OpCall *op, Tensors operands, kiln_backend *backend) {
  for (size_t i = 0; i < operands.count && op_ok(op); i++) {
    kiln_tensor *x = operands.items[i];
    if (x && x->status != KILN_OK)
      op->outermost->failure = kiln_tensor_retain(x);
    else if (x && x->backend && backend && x->backend != backend)
      op_fail(op, "the operands are on different backends, of %s and of %s; move one to the other's",
              kiln_client_device(backend->client)->name, kiln_client_device(x->backend->client)->name);
    else if (x && x->backend)
      backend = x->backend;
  }
  return backend;
}

static void shorten_chains(OpCall *op, Tensors operands) {
  for (size_t i = 0; i < operands.count; i++) {
    kiln_tensor *x = operands.items[i];
    if (x && x->node && !x->node->is_traced && x->node->depth > MAX_PENDING_DEPTH)
      op_evaluate_now(op, x);
  }
}

bool op_begin(OpCall *op, const char *name, Tensors operands, Tensors optional) {
  open_call(op, name);
  note_operands(op, operands);
  note_operands(op, optional);
  if (operands.count && !operands.items) {
    op_fail(op, "the list of tensors is NULL");
    return false;
  }
  kiln_backend *backend =
      inspect_operands(op, optional, inspect_operands(op, operands, op->outermost->backend));
  for (size_t i = 0; i < operands.count; i++)
    if (!operands.items[i])
      op_fail(op, "operand %zu is NULL", i);
  if (!backend)
    op_fail(op, "it needs a tensor%s", op->operand_count ? ", and scalars have no backend" : "");
  if (!backend || !enter_backend(op, backend))
    return false;
  if (op == op->outermost) {
    shorten_chains(op, operands);
    shorten_chains(op, optional);
  }
  return op_ok(op);
}

bool op_begin_on(OpCall *op, const char *name, kiln_backend *backend) {
  open_call(op, name);
  if (!backend)
    op_fail(op, "the backend is NULL");
  return backend && enter_backend(op, backend);
}

bool op_evaluate_now(OpCall *op, kiln_tensor *x) {
  return op_ok(op) && (!x->node || op_check(op, evaluate_nodes(op->backend, &x->node, 1)));
}

/* Does the work that cannot wait for a read. The op's temporaries have been released by now. */
static void finish_call(OpCall *op, kiln_tensor *const *results, size_t count) {
  if (op->reads_shared)
    op_read_shared_now(op, results, count);
  for (size_t i = 0; i < count && !op->backend->fuses; i++)
    if (results[i] && results[i]->node && has_contents(results[i]->node))
      op_evaluate_now(op, results[i]);
  if (op->backend->has_launched && op_ok(op))
    op_check(op, limit_retained_memory(op->backend));
}

kiln_status op_end_all(OpCall *op, kiln_tensor **results, size_t count) {
  bool is_outermost = op == op->outermost, gives_views = count && results[count - 1] == op->last_view;
  for (size_t i = 0; i < count; i++) {
    if (op_ok(op) && results[i] && results[i]->status != KILN_OK)
      op_check(op, kiln_tensor_status(results[i]));
    if (op_ok(op) && results[i] && is_outermost && !gives_views)
      results[i] = op_distinct(op, results[i]);
    results[i] = op_ok(op) ? kiln_tensor_retain(results[i]) : NULL;
  }
  kiln_scope_end(NULL);
  if (is_outermost && op_ok(op))
    finish_call(op, results, count);

  kiln_tensor *failure = op->outermost->failure;
  for (size_t i = 0; i < count; i++) {
    if (failure) {
      kiln_tensor_release(results[i]);
      results[i] = kiln_tensor_retain(failure);
    }
    results[i] = tensor_hand_over(results[i]);
  }
  if (is_outermost)
    outermost = NULL;
  if (op->backend)
    backend_unlock(op->backend);
  kiln_status status = failure ? kiln_tensor_status(failure) : KILN_OK;
  kiln_tensor_release(op->failure);
  return status;
}

kiln_status op_end_wanted(OpCall *op, kiln_tensor *const *results, kiln_tensor **const *wanted, int count) {
  enum { MAX_RESULTS = 5 };
  kiln_tensor *kept[MAX_RESULTS] = {0};
  size_t kept_count = 0;
  for (int i = 0; i < count; i++)
    if (wanted[i])
      kept[kept_count++] = results[i];
  kiln_status status = op_end_all(op, kept, kept_count);
  for (int i = 0, next = 0; i < count; i++)
    if (wanted[i])
      *wanted[i] = kept[next++];
  return status;
}

kiln_tensor *op_end(OpCall *op, kiln_tensor *result) {
  op_end_all(op, &result, 1);
  return result;
}

/* Checks */

bool op_axis(OpCall *op, int *axis, int rank) {
  if (*axis < -rank || *axis >= rank)
    op_fail(op, "axis %d is out of range for rank %d", *axis, rank);
  else if (*axis < 0)
    *axis += rank;
  return op_ok(op);
}

bool op_axes(OpCall *op, const int *axes, int count, int rank, unsigned *mask) {
  bool names_all = !axes && count == -1;
  *mask = names_all ? (1U << rank) - 1 : 0;
  if (!names_all && (count < 0 || (count && !axes)))
    op_fail(op, "the list of axes cannot have %d items%s", count, axes ? "" : " and be NULL");
  for (int i = 0; axes && i < count; i++) {
    int axis = axes[i];
    if (!op_axis(op, &axis, rank))
      return false;
    if (*mask >> axis & 1)
      op_fail(op, "axis %d is named twice", axis);
    *mask |= 1U << axis;
  }
  return op_ok(op);
}

bool op_shape(OpCall *op, const int64_t *shape, int rank) {
  if (rank > KILN_MAX_RANK)
    return op_check(op, fail(KILN_ERROR_LIMIT, "a rank of %d is past the limit of %d", rank, KILN_MAX_RANK));
  if (rank < 0 || (rank && !shape))
    op_fail(op, "the shape cannot have rank %d%s", rank, shape ? "" : " and be NULL");
  int64_t size = 1;
  for (int axis = 0; axis < rank && op_ok(op); axis++)
    if (shape[axis] < 0)
      op_fail(op, "the shape %s has a negative size", shape_text(shape, rank).text);
    else if (shape[axis] && (__builtin_mul_overflow(size, shape[axis], &size) || size >> 60))
      op_check(op, fail(KILN_ERROR_LIMIT, "the shape %s is past the limit of 2^60 elements",
                        shape_text(shape, rank).text));
  return op_ok(op);
}

kiln_tensor *op_too_large(OpCall *op) {
  op_check(op, fail(KILN_ERROR_LIMIT, "the result is past the limit of 2^60 elements"));
  return op->outermost->failure;
}

bool op_type(OpCall *op, kiln_type *type) {
  *type = *type == KILN_FLOAT ? op->float_type : *type == KILN_INT ? op->int_type : *type;
  if (!kind_of(*type))
    op_fail(op, "the type must be one that data can have, KILN_FLOAT or KILN_INT");
  return op_ok(op);
}

static const char *kinds_text(int kinds) {
  switch (kinds) {
  case KIND_FLOAT: return "a float type";
  case KIND_INTEGER: return "an integer type";
  case KIND_SIGNED: return "a signed integer type";
  case KIND_UNSIGNED: return "an unsigned type";
  case KIND_BITS: return "an integer type or bool";
  case KIND_NUMBER: return "a float or integer type";
  case KIND_BOOL: return "the type bool";
  default: return "another kind of type";
  }
}

bool op_kind(OpCall *op, const kiln_tensor *x, int kinds, const char *what) {
  if (op_ok(op) && !(kind_of(x->type) & kinds))
    op_fail(op, "%s must have %s, but has %s", what, kinds_text(kinds), kiln_type_name(x->type));
  return op_ok(op);
}

bool op_common_type(OpCall *op, Tensors tensors, kiln_type *type) {
  kiln_type common = KILN_BOOL;
  int scalar_kinds = 0;
  for (size_t i = 0; i < tensors.count && op_ok(op); i++) {
    const kiln_tensor *x = tensors.items[i];
    if (x && is_scalar(x))
      scalar_kinds |= kind_of(x->type);
    else if (x && promote(common, x->type) == KILN_NO_TYPE)
      op_fail(op, "%s and %s have no common type; cast one of them", kiln_type_name(common),
              kiln_type_name(x->type));
    else if (x)
      common = promote(common, x->type);
  }
  if (scalar_kinds & KIND_FLOAT && !is_float(common))
    common = op->float_type;
  else if (scalar_kinds & KIND_INTEGER && common == KILN_BOOL)
    common = op->int_type;
  *type = common;
  return op_ok(op);
}

bool op_common_shape(OpCall *op, Tensors tensors, Strided *dense) {
  int64_t shape[KILN_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1}, *end = shape + KILN_MAX_RANK;
  int rank = 0;
  for (size_t i = 0; i < tensors.count; i++) {
    const Strided *layout = tensors.items[i] ? &tensors.items[i]->layout : NULL;
    for (int back = 1; layout && back <= layout->rank; back++) {
      int64_t size = layout->shape[layout->rank - back];
      if (size != 1 && end[-back] != 1 && size != end[-back])
        op_fail(op, "the shapes do not broadcast together: axis %d has the sizes %" PRId64 " and %" PRId64,
                -back, end[-back], size);
      end[-back] = size == 1 ? end[-back] : size;
      rank = back > rank ? back : rank;
    }
  }
  *dense = layout_dense(end - rank, op_shape(op, end - rank, rank) ? rank : 0);
  return op_ok(op);
}
