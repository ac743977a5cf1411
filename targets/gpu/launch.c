/* Loading a GPU's code, and launching it alone or in a graph. */
#include "base/bits.h"
#include "targets/gpu/gpu.h"

#include <inttypes.h>
#include <stdlib.h>

static kiln_status load_on_device(const Gpu *gpu, const kiln_code *code, LoadedGpuKernel *kernel) {
  TRY(gpu->driver->load(gpu, code, kernel));
  int64_t shared_bytes = (int64_t)kernel->static_shared_bytes + kernel->plan.shared_bytes;
  if (kernel->plan.threads > kernel->most_threads)
    return fail(KILN_ERROR_LIMIT, "a block has %d threads, but this code can run on at most %d",
                kernel->plan.threads, kernel->most_threads);
  if (shared_bytes > gpu->shared_bytes)
    return fail(KILN_ERROR_LIMIT, "a block needs %" PRId64 " bytes of shared memory, but the device has %d",
                shared_bytes, gpu->shared_bytes);
  return gpu->driver->prepare ? gpu->driver->prepare(gpu, kernel) : KILN_OK;
}

static kiln_status enter_and_load(const Gpu *gpu, const kiln_code *code, LoadedGpuKernel *kernel) {
  RETURN_RELAXED(gpu, load_on_device(gpu, code, kernel));
}

static void unload(void *state, void *loaded) {
  const Gpu *gpu = state;
  LoadedGpuKernel *kernel = loaded;
  if (kernel->module)
    gpu_let_go(gpu, gpu->driver->unload, kernel->module);
  free(kernel->lent);
  free(kernel);
}

static kiln_status load(void *gpu, const kiln_code *code, void **loaded) {
  LoadedGpuKernel *kernel = malloc(sizeof *kernel);
  if (!kernel)
    return out_of_host_memory();
  *kernel = (LoadedGpuKernel){.plan = *(const LaunchPlan *)code->reserved, .first_slot = code->first_slot};
  kernel->plan.slot_count = code->slot_count;
  kiln_status status = enter_and_load(gpu, code, kernel);
  if (status == KILN_OK)
    *loaded = kernel;
  else
    unload(gpu, kernel);
  return status;
}

/* `is_recorded` says that the launch goes into a graph of Kiln's own. */
static kiln_status send(const Gpu *gpu, const LoadedGpuKernel *kernel, const unsigned blocks[3],
                        void **parameters, void *stream, bool is_recorded) {
  bool starts_early = kernel->plan.is_dependent && (is_recorded || kernel->plan.is_finish);
  return gpu->driver->launch(kernel, blocks, parameters, stream, starts_early);
}

/* A grid past the device's limits runs in parts. The parameters point to `first`, each part's first
 * program. */
static kiln_status launch_in_parts(const Gpu *gpu, const LoadedGpuKernel *kernel, const kiln_slot *programs,
                                   int64_t first[3], void **parameters, void *stream, bool is_recorded) {
  const int64_t limits[] = {min64(gpu->grid_limits[0], gpu->most_threads_on_x / kernel->plan.threads),
                            gpu->grid_limits[1], gpu->grid_limits[2]};
  for (int axis = 0; axis < 3; axis++)
    if (kernel->first_slot && programs[axis].i > limits[axis])
      return fail(KILN_ERROR_LIMIT,
                  "a template's grid has %" PRId64 " programs on axis %d; the limit is %" PRId64,
                  programs[axis].i, axis, limits[axis]);
  unsigned part[3];
  for (first[2] = 0; (part[2] = (unsigned)min64(programs[2].i - first[2], limits[2])); first[2] += part[2])
    for (first[1] = 0; (part[1] = (unsigned)min64(programs[1].i - first[1], limits[1])); first[1] += part[1])
      for (first[0] = 0; (part[0] = (unsigned)min64(programs[0].i - first[0], limits[0]));
           first[0] += part[0])
        TRY(send(gpu, kernel, part, &parameters[kernel->first_slot], stream, is_recorded));
  return KILN_OK;
}

static kiln_status launch(const Gpu *gpu, const LoadedGpuKernel *kernel, const kiln_slot *slots, void *stream,
                          bool is_recorded) {
  const LaunchPlan *plan = &kernel->plan;
  const kiln_slot *programs = &slots[SLOT_PROGRAMS];
  EncodedMap maps[MAX_TENSOR_MAPS];
  int64_t first[3] = {0};
  void *parameters[MAX_SLOTS + MAX_TENSOR_MAPS];
  for (int axis = 0; axis < 3; axis++)
    parameters[SLOT_FIRST_PID + axis] = &first[axis];
  for (int slot = SLOT_PROGRAMS; slot < plan->slot_count; slot++)
    parameters[slot] = (void *)&slots[slot];
  for (int map = 0; map < plan->tensor_map_count; map++) {
    TRY(gpu->driver->encode_map(&plan->tensor_maps[map], slots, &maps[map]));
    parameters[plan->slot_count + map] = &maps[map];
  }
  if (!plan->persistent_group)
    return launch_in_parts(gpu, kernel, programs, first, parameters, stream, is_recorded);
  int64_t blocks = min64(programs[0].i * programs[1].i * programs[2].i, kernel->resident_blocks);
  return send(gpu, kernel, (unsigned[]){(unsigned)round_up(blocks, plan->persistent_group), 1, 1}, parameters,
              stream, is_recorded);
}

static kiln_status execute(void *state, void *loaded, const kiln_slot *slots) {
  const Gpu *gpu = state;
  RETURN_ON_DEVICE(gpu, launch(gpu, loaded, slots, gpu->stream, false));
}

static kiln_status capture(const Gpu *gpu, size_t count, void *const *loaded, const kiln_slot *const *slots,
                           void *stream, void **graph) {
  TRY(gpu->driver->begin_capture(stream));
  Failure failure = {0};
  for (size_t i = 0; i < count && failure.status == KILN_OK; i++)
    failure_keep(&failure, launch(gpu, loaded[i], slots[i], stream, i > 0));
  failure_keep(&failure, gpu->driver->end_capture(stream, failure.status == KILN_OK ? graph : NULL));
  return failure_take(&failure);
}

static kiln_status record_on_device(const Gpu *gpu, size_t count, void *const *loaded,
                                    const kiln_slot *const *slots, void **graph) {
  void *stream = NULL;
  TRY(gpu->driver->create_stream(false, &stream));
  kiln_status status = capture(gpu, count, loaded, slots, stream, graph);
  gpu->driver->destroy_stream(stream);
  return status;
}

static kiln_status record(void *gpu, void *const *loaded, const kiln_slot *const *slots, size_t count,
                          void **graph) {
  RETURN_RELAXED(gpu, record_on_device(gpu, count, loaded, slots, graph));
}

static kiln_status replay(void *state, void *graph) {
  const Gpu *gpu = state;
  RETURN_ON_DEVICE(gpu, gpu->driver->launch_graph(graph, gpu->stream));
}

static void forget(void *state, void *graph) {
  const Gpu *gpu = state;
  gpu_let_go(gpu, gpu->driver->destroy_graph, graph);
}

void gpu_serve_launches(kiln_server *server) {
  server->load = load;
  server->unload = unload;
  server->execute = execute;
  server->record = record;
  server->replay = replay;
  server->forget = forget;
}
