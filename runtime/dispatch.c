#include "runtime/dispatch.h"

#include "base/float_mode.h"

#include <stdlib.h>
#include <string.h>

static Hash dispatch_key(const Signature *signature, const Arguments *arguments) {
  uint8_t bytes[sizeof(Specialization) + MAX_DIMENSIONS];
  size_t size = specialization_size(signature->parameter_count);
  memcpy(bytes, &arguments->specialization, size);
  for (int i = 0; i < signature->dimension_count; i++)
    bytes[size++] = size_bucket(arguments->launch.slots[SLOT_DIMENSIONS + i]);
  return hash_bytes(bytes, size);
}

/* Leaves the steps' slots in the dispatch, or NULL if there is no memory for them. It is not inlined, so that
 * a direct launch does not need its large frame. */
__attribute__((noinline)) static bool each_step_applies(const Configuration *configuration,
                                                        Dispatch *dispatch) {
  OperandScope scope = {configuration, &dispatch->kernel->signature, dispatch->arguments, NULL};
  Arguments bound;
  size_t count = 1;
  for (int i = 0; i < configuration->step_count; i++)
    count += (size_t)configuration->steps[i].executable->artifact.signature.slot_count;
  free(dispatch->step_slots);
  int64_t *next = dispatch->step_slots = malloc(count * sizeof *next);
  for (int i = 0; i < configuration->step_count; i++) {
    if (!next || !step_bind(&scope, &configuration->steps[i], &bound))
      return false;
    next = mempcpy(next, bound.launch.slots,
                   (size_t)bound.launch.executable->artifact.signature.slot_count * sizeof *next);
  }
  return true;
}

static bool applies(const Configuration *configuration, Dispatch *dispatch) {
  const LaunchStep *first = &configuration->steps[0];
  if (first->executable->device != dispatch->client->device ||
      (configuration->is_fallback && !dispatch->is_short_of_memory) ||
      (configuration->guess_cost > 0 && !dispatch->takes_guess))
    return false;
  if (!configuration_is_direct(configuration))
    return !(configuration->has_optional_workspace && dispatch->is_short_of_memory) &&
           each_step_applies(configuration, dispatch);
  /* The dispatch key has matched already, and it stands for the specialisation. */
  Launch *launch = &dispatch->arguments->launch;
  return launch_select(launch, first->executable) && (!first->is_provisional || grid_is_empty(launch->slots));
}

static kiln_status configure(Dispatch *dispatch, Configuration *configuration) {
  TRY(dispatch->kernel->provider->configure(dispatch, configuration));
  configuration->is_fallback = dispatch->is_short_of_memory;
  if (applies(configuration, dispatch))
    return KILN_OK;
  if (!configuration_is_direct(configuration) && !dispatch->step_slots)
    return out_of_host_memory();
  return fail(KILN_ERROR_INTERNAL, "a new configuration of kernel '%s' does not apply to its launch",
              dispatch->kernel->signature.name);
}

/* Of the threads that get here with one dispatch key, one configures it and the others use its result. */
static kiln_status find_or_configure(Dispatch *dispatch, const Configuration **configuration) {
  Device *device = dispatch->client->device;
  Claim claim = {.key = hash_add(dispatch->key, &dispatch->kernel, sizeof(kiln_kernel *))};
  TRY(device_claim(device, &claim));
  *configuration = dispatch_cache_find(dispatch, applies);
  kiln_status status = *configuration ? KILN_OK : dispatch_cache_add(dispatch, configure, configuration);
  device_unclaim(device, &claim);
  return status;
}

kiln_status dispatch_find(Dispatch *dispatch, const Configuration **configuration) {
  dispatch->key = dispatch_key(&dispatch->kernel->signature, dispatch->arguments);
  dispatch->step_slots = NULL;
  *configuration = dispatch_cache_find(dispatch, applies);
  kiln_status status = *configuration ? KILN_OK : find_or_configure(dispatch, configuration);
  if (status != KILN_OK)
    free(dispatch->step_slots);
  return status;
}

kiln_status dispatch_arguments(Dispatch *dispatch, const kiln_arg *args, size_t count,
                               const Configuration **configuration) {
  FloatMode mode = float_mode_enter();
  kiln_status status =
      arguments_bind(dispatch->client, &dispatch->kernel->signature, args, count, dispatch->arguments);
  if (status == KILN_OK)
    status = dispatch_find(dispatch, configuration);
  float_mode_leave(mode);
  return status;
}
