#include "runtime/configuration.h"

#include "base/bits.h"

#include <stdlib.h>
#include <string.h>

/* Building */

kiln_status configuration_add_step(Configuration *configuration, Executable *executable,
                                   const Operand *operands) {
  LaunchStep *steps = realloc(configuration->steps, (size_t)(configuration->step_count + 1) * sizeof *steps);
  if (!steps)
    return out_of_host_memory();
  configuration->steps = steps;
  LaunchStep *step = &steps[configuration->step_count++];
  *step = (LaunchStep){.executable = executable_retain(executable)};
  for (int i = 0; i < executable->artifact.signature.parameter_count; i++)
    step->operands[i] = operands ? operands[i] : (Operand){.index = (uint8_t)i};
  return KILN_OK;
}

kiln_status configuration_add_temporary(Configuration *configuration, const Temporary *temporary) {
  Temporary *temporaries =
      realloc(configuration->temporaries, (size_t)(configuration->temporary_count + 1) * sizeof *temporaries);
  if (!temporaries)
    return out_of_host_memory();
  configuration->temporaries = temporaries;
  temporaries[configuration->temporary_count++] = *temporary;
  return KILN_OK;
}

static kiln_status append_step(Configuration *configuration, const LaunchStep *inner,
                               const Operand *arguments, int first_temporary) {
  TRY(configuration_add_step(configuration, inner->executable, inner->operands));
  LaunchStep *step = &configuration->steps[configuration->step_count - 1];
  step->is_provisional = inner->is_provisional;
  for (int i = 0; i < step->executable->artifact.signature.parameter_count; i++) {
    Operand *operand = &step->operands[i];
    if (operand->is_temporary) {
      operand->index += first_temporary;
    } else {
      operand->is_temporary = arguments[operand->index].is_temporary;
      operand->index = arguments[operand->index].index;
    }
  }
  return KILN_OK;
}

kiln_status configuration_append(Configuration *configuration, const Configuration *inner,
                                 const Operand *arguments) {
  int first_temporary = configuration->temporary_count;
  configuration->main_step = configuration->step_count + inner->main_step;
  configuration->has_optional_workspace |= inner->has_optional_workspace;
  configuration->guess_cost += inner->guess_cost;
  for (int i = 0; i < inner->temporary_count; i++)
    TRY(configuration_add_temporary(configuration, &inner->temporaries[i]));
  for (int i = 0; i < inner->step_count; i++)
    TRY(append_step(configuration, &inner->steps[i], arguments, first_temporary));
  if (!inner->report)
    return KILN_OK;
  configuration->report = malloc(inner->report_size);
  if (!configuration->report)
    return out_of_host_memory();
  memcpy(configuration->report, inner->report, inner->report_size);
  configuration->report_size = inner->report_size;
  return KILN_OK;
}

void configuration_clear(Configuration *configuration) {
  for (int i = 0; i < configuration->step_count; i++)
    executable_release(configuration->steps[i].executable);
  free(configuration->steps);
  free(configuration->temporaries);
  free(configuration->report);
  *configuration = (Configuration){0};
}

/* The workspace */

/* Rows start on cache lines, unless they are so short that this would waste much. */
int64_t padded_pitch(int64_t length, int element_bytes) {
  return round_up(length, (length * element_bytes < 1024 ? 16 : 128) / element_bytes);
}

static int64_t axis_size(const OperandScope *scope, const Temporary *temporary, int axis, bool with_padding) {
  int dimension = temporary->dimension[axis];
  int64_t size =
      dimension < 0 ? temporary->shape[axis] : scope->arguments->launch.slots[SLOT_DIMENSIONS + dimension];
  bool is_padded = with_padding && temporary->has_padded_rows && axis == temporary->row_axis;
  return is_padded ? padded_pitch(size, bytes_of(temporary->type)) : size;
}

/* The temporaries lie in order, each as aligned as a block of the pool. One past the last gives the total. */
static size_t temporary_offset(const OperandScope *scope, int index) {
  int64_t offset = 0;
  for (int earlier = 0; earlier < index; earlier++) {
    const Temporary *temporary = &scope->configuration->temporaries[earlier];
    int64_t bytes = bytes_of(temporary->type);
    for (int axis = 0; axis < temporary->rank; axis++)
      bytes *= axis_size(scope, temporary, axis, true);
    offset += round_up(bytes, POOL_ALIGNMENT);
  }
  return (size_t)offset;
}

size_t workspace_size(const OperandScope *scope) {
  return temporary_offset(scope, scope->configuration->temporary_count);
}

kiln_status workspace_allocate(const OperandScope *scope, Device *device, kiln_handle **workspace) {
  const Configuration *configuration = scope->configuration;
  kiln_status status = handle_allocate(device, workspace_size(scope), workspace);
  if (status == KILN_OK || !configuration->temporary_count || configuration->temporaries[0].parameter < 0)
    return status;
  return fail(status, "cannot copy the argument '%s' of kernel '%s': %s",
              scope->signature->parameters[configuration->temporaries[0].parameter].declared.name,
              scope->signature->name, kiln_error_message());
}

/* Binding */

/* No device has memory this high, so an imagined workspace overlaps no argument. */
#define IMAGINED_ADDRESS ((uintptr_t)1 << 63)

static void view_temporary(const OperandScope *scope, const Operand *operand, View *view) {
  const Temporary *temporary = &scope->configuration->temporaries[operand->index];
  view->address = scope->workspace ? (uintptr_t)scope->workspace->address : IMAGINED_ADDRESS;
  view->address += temporary_offset(scope, operand->index);
  view->type = temporary->type;
  view->rank = temporary->rank;
  int64_t stride = temporary->rank ? axis_size(scope, temporary, temporary->row_axis, true) : 1;
  for (int axis = temporary->rank - 1; axis >= 0; axis--) {
    bool is_row = axis == temporary->row_axis;
    view->shape[axis] = axis_size(scope, temporary, axis, operand->includes_padding);
    view->strides[axis] = is_row ? 1 : stride;
    stride *= is_row ? 1 : view->shape[axis];
  }
}

static kiln_status view_operand(const OperandScope *scope, const Operand *operand, View *view) {
  if (!operand->is_temporary && !operand->type) {
    *view = scope->arguments->views[operand->index];
    return KILN_OK;
  }
  View temporary; /* with only its address, type, rank, shape and strides */
  if (operand->is_temporary)
    view_temporary(scope, operand, &temporary);
  const View *source = operand->is_temporary ? &temporary : &scope->arguments->views[operand->index];
  kiln_arg arg = {
      .type = source->type, .rank = source->rank, .shape = source->shape, .strides = source->strides};
  int64_t shape[KILN_MAX_RANK], strides[KILN_MAX_RANK];
  if (operand->type) {
    for (int axis = 0; axis < operand->rank; axis++) {
      shape[axis] = operand->axes[axis] < 0 ? 1 : source->shape[operand->axes[axis]];
      strides[axis] = operand->axes[axis] < 0 ? 0 : source->strides[operand->axes[axis]];
    }
    arg = (kiln_arg){.type = operand->type, .rank = operand->rank, .shape = shape, .strides = strides};
  }
  TRY(view_measure(&arg, view));
  view_move(view, source->address);
  return KILN_OK;
}

kiln_status operands_bind(const OperandScope *scope, const Operand *operands, const Signature *signature,
                          const Specialization *variant, Arguments *bound) {
  for (int i = 0; i < signature->parameter_count; i++) {
    const SignatureParameter *parameter = &signature->parameters[i];
    TRY(view_operand(scope, &operands[i], &bound->views[i]));
    if (parameter->declared.role == KILN_SCALAR)
      bound->launch.slots[parameter->first_slot] =
          scope->arguments->launch.slots[scope->signature->parameters[operands[i].index].first_slot];
  }
  return arguments_bind_views(signature, variant, bound);
}

bool step_bind(const OperandScope *scope, const LaunchStep *step, Arguments *bound) {
  const Artifact *artifact = &step->executable->artifact;
  size_t size = specialization_size(artifact->signature.parameter_count);
  return operands_bind(scope, step->operands, &artifact->signature, &artifact->specialization, bound) ==
             KILN_OK &&
         memcmp(&bound->specialization, &artifact->specialization, size) == 0 &&
         launch_select(&bound->launch, step->executable) &&
         (!step->is_provisional || grid_is_empty(bound->launch.slots));
}

void step_relocate(const LaunchStep *step, const kiln_handle *workspace, int64_t *slots) {
  const Signature *signature = &step->executable->artifact.signature;
  for (int i = 0; i < signature->parameter_count; i++) {
    int64_t *address = &slots[signature->parameters[i].first_slot];
    if (step->operands[i].is_temporary)
      *address = (int64_t)((uintptr_t)*address - IMAGINED_ADDRESS + (uintptr_t)workspace->address);
  }
}
