#include "runtime/arguments.h"

#include "base/bits.h"
#include "ir/specialization_rules.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

uint8_t size_bucket(int64_t size) {
  return (uint8_t)(size == 0 ? 0 : 1 + ceil_log2(size));
}

static kiln_status bind_scalar(const kiln_arg *arg, kiln_type type, int64_t *slot) {
  if (arg->handle)
    return fail(KILN_ERROR_ARGUMENT, "it must be a scalar, but is a tensor");
  Literal value = literal_from_number(arg->scalar);
  if (value.element == KILN_NO_TYPE)
    return fail(KILN_ERROR_ARGUMENT, "its number must have a type that data can have");
  if (is_float(value.element) && !is_float(type))
    return fail(KILN_ERROR_ARGUMENT, "it must be %s, but is the float %s", kiln_type_name(type),
                literal_text(value).text);
  if (is_float(type) ? literal_overflows(value, type) : !literal_fits(value, type))
    return fail(KILN_ERROR_ARGUMENT, "%s does not fit in %s", literal_text(value).text, kiln_type_name(type));
  *slot = (int64_t)bits_cast(value.element, value.bits, type);
  return KILN_OK;
}

static kiln_status check_type(const Specialization *specialization, kiln_type declared, kiln_type given) {
  if (declared == given)
    return KILN_OK;
  if (declared == KILN_FLOAT || declared == KILN_INT) {
    if (declared == KILN_FLOAT ? is_float(given) : is_integer(given))
      return KILN_OK;
    return fail(KILN_ERROR_ARGUMENT, "its elements must have %s type, but are %s",
                declared == KILN_FLOAT ? "a float" : "an integer", kiln_type_name(given));
  }
  kiln_type needed = resolve_type(specialization, declared);
  return given == needed ? KILN_OK
                         : fail(KILN_ERROR_ARGUMENT, "its elements must be %s, but are %s",
                                kiln_type_name(needed), kiln_type_name(given));
}

static kiln_status fail_dimension(const Signature *signature, int dimension, int64_t bound, int axis,
                                  int64_t size) {
  fail(KILN_ERROR_ARGUMENT, "axis %d has size %" PRId64 ", but dimension %s is %" PRId64, axis, size,
       signature->dimension_names[dimension], bound);
  for (int i = 0; i < signature->parameter_count && signature->dimension_sizes[dimension] < 0; i++) {
    const SignatureParameter *parameter = &signature->parameters[i];
    for (int its_axis = 0; its_axis < parameter->declared.rank; its_axis++)
      if (parameter->dimension[its_axis] == dimension)
        return fail(KILN_ERROR_ARGUMENT, "%s, from axis %d of '%s'", kiln_error_message(), its_axis,
                    parameter->declared.name);
  }
  return fail(KILN_ERROR_ARGUMENT, "%s, as defined", kiln_error_message());
}

static inline kiln_status bind_shape(const Signature *signature, const SignatureParameter *parameter,
                                     const View *view, int64_t *dimensions) {
  if (view->rank != parameter->declared.rank)
    return fail(KILN_ERROR_ARGUMENT, "its rank must be %d, but is %d", parameter->declared.rank, view->rank);
  for (int axis = 0; axis < view->rank; axis++) {
    int dimension = parameter->dimension[axis];
    int64_t size = view->shape[axis];
    if (dimension < 0 && size != parameter->declared.shape[axis])
      return fail(KILN_ERROR_ARGUMENT, "axis %d must have size %" PRId64 ", but has %" PRId64, axis,
                  parameter->declared.shape[axis], size);
    if (dimension < 0)
      continue;
    if (dimensions[dimension] >= 0 && dimensions[dimension] != size)
      return fail_dimension(signature, dimension, dimensions[dimension], axis, size);
    dimensions[dimension] = size;
  }
  return KILN_OK;
}

/* An axis of size 1 will do when no other has stride 1, and any will do in an empty tensor. */
int unit_axis(const View *view) {
  int fallback = -1;
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    if (view->strides[axis] == 1)
      return axis;
    if (fallback < 0 && (view->shape[axis] == 1 || view_is_empty(view)))
      fallback = axis;
  }
  return fallback;
}

static inline Number compute_constant(void *context, int64_t value) {
  (void)context;
  return value;
}

static inline Number compute_operation(void *context, RuleOp op, Number left, Number right) {
  uint64_t a = (uint64_t)left, b = (uint64_t)right;
  (void)context;
  switch (op) {
  case RULE_MUL: return (Number)(a * b);
  case RULE_AND: return left & right;
  case RULE_OR: return left | right;
  case RULE_MIN: return a < b ? left : right;
  case RULE_MAX: return a < b ? right : left;
  default: return a <= b;
  }
}

static const Arithmetic computing = {compute_constant, compute_operation, NULL};

void specialize_tensor(const Signature *signature, int index, const View *view,
                       Specialization *specialization, int64_t *slots) {
  const SignatureParameter *parameter = &signature->parameters[index];
  int unit = unit_axis(view);
  bool forward = !view_is_empty(view);
  int64_t *own = &slots[parameter->first_slot];
  own[0] = (int64_t)view->address;
  for (int axis = 0; axis < view->rank; axis++) {
    own[1 + axis] = view->strides[axis];
    if (view->strides[axis] <= 0 && view->shape[axis] != 1)
      forward = false;
  }
  if (unit >= 0)
    own[1 + unit] = 1;
  TensorGeometry tensor = {view->rank,  view->bytes,   (Number)view->address,
                           view->shape, view->strides, (Number)view_span(view)};
  bool pitched = unit >= 0 && rule_is_pitched(&computing, &tensor, unit);
  specialization->small &= rule_is_small(&computing, &tensor);
  specialization->tensors[index] = (TensorFacts){
      .element = (uint8_t)view->type,
      .unit_axis = (int8_t)unit,
      .pitched = pitched,
      .aligned = pitched && rule_has_aligned_rows(&computing, &tensor, unit),
      .huge = is_written(parameter->declared.role) && view_span(view) > HUGE_TENSOR_BYTES && !view->is_sparse,
      .forward = forward,
      .group = (uint8_t)index,
  };
}

static kiln_status fail_overlap(ViewOverlap overlap, const char *other) {
  return fail(KILN_ERROR_ARGUMENT, "it is written, and %s %s%s%s",
              overlap == OVERLAP_FOUND ? "overlaps"
                                       : "its strides are too tangled to show that it stays clear of",
              other ? "'" : "", other ? other : "itself", other ? "', which is not the same view" : "");
}

static kiln_status bind_tensor(const kiln_client *client, const Signature *signature, int index,
                               const kiln_arg *arg, Arguments *bound) {
  const SignatureParameter *parameter = &signature->parameters[index];
  View *view = &bound->views[index];
  bool written = is_written(parameter->declared.role);
  if (!arg->handle)
    return fail(KILN_ERROR_ARGUMENT, "it must be a tensor, but has no handle");
  TRY(view_from_arg(arg, client->device, view));
  TRY(check_type(&bound->specialization, parameter->declared.type, view->type));
  TRY(bind_shape(signature, parameter, view, &bound->launch.slots[SLOT_DIMENSIONS]));
  if (signature->is_external && !view->is_dense)
    return fail(KILN_ERROR_ARGUMENT,
                "a template gets no strides, so it must be dense and in row-major order");
  if (written && arg->handle->is_read_only)
    return fail(KILN_ERROR_ARGUMENT, "it is written, but its memory was imported as read-only");
  ViewOverlap overlap = written ? view_overlaps_itself(view) : OVERLAP_NONE;
  if (overlap != OVERLAP_NONE)
    return fail_overlap(overlap, NULL);
  specialize_tensor(signature, index, view, &bound->specialization, bound->launch.slots);
  return KILN_OK;
}

static kiln_status bind_one(const kiln_client *client, const Signature *signature, int index,
                            const kiln_arg *arg, Arguments *bound) {
  const SignatureParameter *parameter = &signature->parameters[index];
  if (parameter->declared.role != KILN_SCALAR)
    return bind_tensor(client, signature, index, arg, bound);
  bound->views[index].low = bound->views[index].high = 0;
  return bind_scalar(arg, resolve_type(&bound->specialization, parameter->declared.type),
                     &bound->launch.slots[parameter->first_slot]);
}

/* Groups a written tensor with the arguments that are the same view; no other may overlap it. */
static kiln_status check_aliases(const Signature *signature, int written, Arguments *bound) {
  const View *view = &bound->views[written];
  int group = -1;
  for (int other = 0; other < signature->parameter_count && !view->is_sparse; other++) {
    if (!spans_meet(view, &bound->views[other]))
      continue;
    if (other == written || same_view(view, &bound->views[other])) {
      group = group < 0 ? other : group;
      bound->specialization.tensors[other].group = (uint8_t)group;
      continue;
    }
    ViewOverlap overlap = views_overlap(view, &bound->views[other]);
    if (overlap != OVERLAP_NONE)
      return fail_overlap(overlap, signature->parameters[other].declared.name);
  }
  return KILN_OK;
}

static kiln_status blame(const Signature *signature, int index) {
  return fail(KILN_ERROR_ARGUMENT, "argument '%s' of kernel '%s': %s",
              signature->parameters[index].declared.name, signature->name, kiln_error_message());
}

static inline void begin_binding(const Signature *signature, const Specialization *variant,
                                 Arguments *bound) {
  /* With a constant size, the compiler would use a string instruction, which takes a tenth of a small launch
   * to start. */
  size_t used = specialization_size(signature->parameter_count);
  memcpy(&bound->specialization, variant, used);
  memset((char *)&bound->specialization + used, 0, sizeof(Specialization) - used);
  bound->specialization.small = true;
  for (int i = 0; i < signature->dimension_count; i++)
    bound->launch.slots[SLOT_DIMENSIONS + i] = signature->dimension_sizes[i];
}

static inline kiln_status finish_binding(const Signature *signature, Arguments *bound) {
  for (int i = 0; i < signature->parameter_count; i++)
    if (is_written(signature->parameters[i].declared.role) && check_aliases(signature, i, bound) != KILN_OK)
      return blame(signature, i);
  return KILN_OK;
}

kiln_status arguments_bind(const kiln_client *client, const Signature *signature, const kiln_arg *args,
                           size_t count, Arguments *bound) {
  if (count != (size_t)signature->parameter_count)
    return fail(KILN_ERROR_ARGUMENT, "kernel '%s' takes %d argument%s, but was given %zu", signature->name,
                signature->parameter_count, signature->parameter_count == 1 ? "" : "s", count);
  begin_binding(signature, &client->specialization, bound);
  for (int i = 0; i < signature->parameter_count; i++)
    if (bind_one(client, signature, i, &args[i], bound) != KILN_OK)
      return blame(signature, i);
  return finish_binding(signature, bound);
}

kiln_status arguments_bind_views(const Signature *signature, const Specialization *variant,
                                 Arguments *bound) {
  begin_binding(signature, variant, bound);
  for (int i = 0; i < signature->parameter_count; i++) {
    const SignatureParameter *parameter = &signature->parameters[i];
    if (parameter->declared.role == KILN_SCALAR)
      continue;
    if (bind_shape(signature, parameter, &bound->views[i], &bound->launch.slots[SLOT_DIMENSIONS]) != KILN_OK)
      return blame(signature, i);
    specialize_tensor(signature, i, &bound->views[i], &bound->specialization, bound->launch.slots);
  }
  return finish_binding(signature, bound);
}
