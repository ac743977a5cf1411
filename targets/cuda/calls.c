/* What a GPU server needs, in NVIDIA's driver API. A Gpu's context is the device's primary one. */
#include "base/bits.h"
#include "targets/cuda/driver.h"
#include "targets/gpu/gpu.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static kiln_status enter(const Gpu *gpu, int *pushed) {
  CUcontext current = NULL;
  TRY(CUDA(cuCtxGetCurrent, &current));
  *pushed = current != gpu->context;
  return *pushed ? CUDA(cuCtxPushCurrent, gpu->context) : KILN_OK;
}

static void leave(const Gpu *gpu, int pushed) {
  CUcontext popped = NULL;
  (void)gpu;
  if (pushed)
    cuda.cuCtxPopCurrent(&popped);
}

static void release_context(const Gpu *gpu) {
  cuda.cuDevicePrimaryCtxRelease(gpu->device);
}

static unsigned exchange_capture_mode(unsigned mode) {
  cuda.cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

/* Memory */

static kiln_status allocate(size_t size, void **address) {
  CUdeviceptr allocated = 0;
  kiln_status status = CUDA(cuMemAlloc, &allocated, size);
  *address = (void *)(uintptr_t)allocated;
  return status;
}

static void deallocate(void *address) {
  cuda.cuMemFree((uintptr_t)address);
}

static void *allocate_pinned(size_t size) {
  void *address = NULL;
  return cuda.cuMemAllocHost(&address, size) == CUDA_SUCCESS ? address : NULL;
}

static void free_pinned(void *address) {
  cuda.cuMemFreeHost(address);
}

static int device_of(void *address) {
  int index = -1;
  CUresult result =
      cuda.cuPointerGetAttribute(&index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (uintptr_t)address);
  return result == CUDA_SUCCESS ? index : -1;
}

static kiln_status copy(Direction direction, const void *from, size_t size, void *to, void *stream) {
  switch (direction) {
  case HOST_TO_DEVICE: return CUDA(cuMemcpyHtoDAsync, (uintptr_t)to, from, size, stream);
  case DEVICE_TO_HOST: return CUDA(cuMemcpyDtoHAsync, to, (uintptr_t)from, size, stream);
  default: return CUDA(cuMemcpyDtoDAsync, (uintptr_t)to, (uintptr_t)from, size, stream);
  }
}

/* Code */

/* The driver reads as many arguments as an entry declares, and a launch cannot tell it how many there are. So
 * a template's entry must not declare more than a launch has. */
static int count_parameters(const char *ptx, const char *entry) {
  size_t length = strlen(entry);
  for (const char *at = ptx; (at = strstr(at, ".entry"));) {
    at += strlen(".entry");
    at += strspn(at, " \t\r\n");
    if (strncmp(at, entry, length) != 0 || (at[length] != '(' && !isspace((unsigned char)at[length])))
      continue;
    const char *end = at + strcspn(at, "){");
    int count = 0;
    for (; (at = strstr(at, ".param")) && at < end; at++)
      count++;
    return count;
  }
  return 0;
}

/* The driver compiles a library's PTX whenever it loads the library into a context, which may be at once or
 * when a function is first needed, and again for each later context. It does not promise to copy the options,
 * and it writes to the values and the log. So all of these last as long as the library. */
typedef struct JitOptions {
  CUjit_option names[3];
  void *values[3];
  char log[1024];
} JitOptions;

/* cuKernelGetFunction loads the library into the current context, so the PTX has been compiled on this thread
 * by the time that it returns, even with lazy loading. The function takes attributes and launches as a
 * module's does.
 *
 * The other routes are worse. The driver serialises cuModuleLoadDataEx across the tuner's threads. Threads
 * can share cuLinkAddData, but its relocatable code loses setmaxnreg and serialises wgmma. */
static kiln_status load_function(const kiln_code *code, JitOptions *jit, LoadedGpuKernel *kernel) {
  CUlibrary library = NULL;
  CUkernel entry = NULL;
  CUfunction function = NULL;
  TRY(CUDA(cuLibraryLoadData, &library, code->bytes, jit->names, jit->values, COUNT_OF(jit->names), NULL,
           NULL, 0));
  kernel->module = library;
  TRY(CUDA(cuLibraryGetKernel, &entry, library, code->entry));
  TRY(CUDA(cuKernelGetFunction, &function, entry));
  kernel->function = function;
  TRY(CUDA(cuFuncGetAttribute, &kernel->most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
  return CUDA(cuFuncGetAttribute, &kernel->static_shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
              function);
}

static kiln_status load(const Gpu *gpu, const kiln_code *code, LoadedGpuKernel *kernel) {
  if (code->format != KILN_FORMAT_PTX)
    return fail(KILN_ERROR_ARGUMENT, "an NVIDIA GPU runs PTX and LLVM IR, and no other code");
  int declared = code->first_slot ? count_parameters(code->bytes, code->entry) : 0;
  if (declared > code->slot_count - code->first_slot)
    return fail(KILN_ERROR_ARGUMENT,
                "the entry '%s' has %d parameters, but a launch has only %d values for them", code->entry,
                declared, code->slot_count - code->first_slot);
  JitOptions *jit = kernel->lent = malloc(sizeof *jit);
  if (!jit)
    return out_of_host_memory();
  /* Unless it is asked for line information, the driver drops the PTX's `.loc` directives. */
  *jit = (JitOptions){
      .names = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_GENERATE_LINE_INFO},
      .values = {jit->log, (void *)(uintptr_t)(sizeof jit->log - 1),
                 (void *)(uintptr_t)gpu->has_line_tables}};
  kiln_status status = load_function(code, jit, kernel);
  if (status == KILN_OK)
    return KILN_OK;
  return fail(status, "%s, for the entry '%s'%s%s", kiln_error_message(), code->entry,
              jit->log[0] ? "\n" : "", jit->log);
}

static kiln_status prepare(const Gpu *gpu, LoadedGpuKernel *kernel) {
  const LaunchPlan *plan = &kernel->plan;
  if (kernel->static_shared_bytes + plan->shared_bytes > 48 << 10)
    TRY(CUDA(cuFuncSetAttribute, kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             plan->shared_bytes));
  int group = plan->persistent_group;
  int blocks = 0;
  if (!group)
    return KILN_OK;
  TRY(CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, kernel->function, plan->threads,
           (size_t)plan->shared_bytes));
  kernel->resident_blocks = (int)max64(max64(blocks, 1) * gpu->multiprocessors / group, 1) * group;
  return KILN_OK;
}

static void unload(void *library) {
  cuda.cuLibraryUnload(library);
}

_Static_assert(sizeof(EncodedMap) == sizeof(CUtensorMap), "the driver's form of a tensor map");

static CUtensorMapDataType map_type(const TensorMap *map) {
  switch (map->element) {
  case KILN_F16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  case KILN_BF16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  case KILN_F32: return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  default:
    return map->element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
           : map->element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
           : map->element_bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                     : CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

static kiln_status encode_map(const TensorMap *map, const kiln_slot *slots, EncodedMap *encoded) {
  static const uint32_t steps[MAX_MAP_RANK] = {1, 1, 1, 1, 1};
  uint64_t sizes[MAX_MAP_RANK];
  uint64_t strides[MAX_MAP_RANK] = {0}; /* in bytes, from axis 1 on */
  uint32_t box[MAX_MAP_RANK];
  for (int axis = 0; axis < map->rank; axis++) {
    int size_slot = map->axes[axis].size_slot;
    sizes[axis] = (uint64_t)(size_slot < 0 ? map->axes[axis].size : slots[size_slot].i);
    box[axis] = (uint32_t)map->axes[axis].box;
    if (axis > 0) /* where there is no step to take, the driver still wants a multiple of 16 */
      strides[axis - 1] = sizes[axis] == 1
                              ? 16
                              : (uint64_t)slots[map->axes[axis].stride_slot].i * (uint64_t)map->element_bytes;
  }
  CUtensorMapSwizzle swizzle = map->swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                               : map->swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                               : map->swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                          : CU_TENSOR_MAP_SWIZZLE_NONE;
  return CUDA(cuTensorMapEncodeTiled, (CUtensorMap *)encoded, map_type(map), (uint32_t)map->rank,
              slots[map->address_slot].address, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
              swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static kiln_status launch_dependent(const LoadedGpuKernel *kernel, const unsigned blocks[3],
                                    void **parameters, void *stream) {
  CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  CUlaunchConfig config = {blocks[0],
                           blocks[1],
                           blocks[2],
                           (unsigned)kernel->plan.threads,
                           1,
                           1,
                           (unsigned)kernel->plan.shared_bytes,
                           stream,
                           &early,
                           1};
  return CUDA(cuLaunchKernelEx, &config, kernel->function, parameters, NULL);
}

static kiln_status launch(const LoadedGpuKernel *kernel, const unsigned blocks[3], void **parameters,
                          void *stream, bool starts_early) {
  if (starts_early)
    return launch_dependent(kernel, blocks, parameters, stream);
  return CUDA(cuLaunchKernel, kernel->function, blocks[0], blocks[1], blocks[2],
              (unsigned)kernel->plan.threads, 1, 1, (unsigned)kernel->plan.shared_bytes, stream, parameters,
              NULL);
}

/* Streams and events */

static kiln_status create_stream(bool is_blocking, void **stream) {
  CUstream created = NULL;
  TRY(CUDA(cuStreamCreate, &created, is_blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING));
  *stream = created;
  return KILN_OK;
}

static void destroy_stream(void *stream) {
  cuda.cuStreamDestroy(stream);
}

static kiln_status identify_stream(void *stream, uint64_t *id) {
  unsigned long long number = 0;
  TRY(CUDA(cuStreamGetId, stream, &number));
  *id = number + 1;
  return KILN_OK;
}

static kiln_status synchronize(void *stream) {
  return CUDA(cuStreamSynchronize, stream);
}

static kiln_status wait_for_event(void *stream, void *event) {
  return CUDA(cuStreamWaitEvent, stream, event, 0);
}

static kiln_status create_event(bool is_timed, void **event) {
  CUevent created = NULL;
  TRY(CUDA(cuEventCreate, &created, is_timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
  *event = created;
  return KILN_OK;
}

static void destroy_event(void *event) {
  cuda.cuEventDestroy(event);
}

static kiln_status record_event(void *event, void *stream) {
  return CUDA(cuEventRecord, event, stream);
}

static kiln_status synchronize_event(void *event) {
  return CUDA(cuEventSynchronize, event);
}

static kiln_status time_between(void *start, void *end, float *milliseconds) {
  return CUDA(cuEventElapsedTime, milliseconds, start, end);
}

/* Graphs */

static bool default_stream_is_blocked(void) {
  return cuda.cuStreamIsCapturing(NULL, &(CUstreamCaptureStatus){0}) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

static kiln_status find_capture(void *stream, Capture *capture) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  uint64_t id = 0;
  CUgraph graph = NULL;
  TRY(CUDA(cuStreamGetCaptureInfo_v2, stream, &status, &id, &graph, NULL, NULL));
  if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
    *capture = (Capture){id + 1, graph};
  else if (status != CU_STREAM_CAPTURE_STATUS_NONE)
    return cuda_fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the stream's capture");
  return KILN_OK;
}

static kiln_status attach_to_graph(void *graph, void (*release)(void *context), void *context) {
  CUuserObject object = NULL;
  kiln_status status =
      CUDA(cuUserObjectCreate, &object, context, release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (status != KILN_OK) {
    release(context);
    return status;
  }
  status = CUDA(cuGraphRetainUserObject, graph, object, 1, 0);
  cuda.cuUserObjectRelease(object, 1);
  return status;
}

static kiln_status begin_capture(void *stream) {
  return CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}

static kiln_status end_capture(void *stream, void **graph) {
  CUgraph captured = NULL;
  CUgraphExec executable = NULL;
  TRY(CUDA(cuStreamEndCapture, stream, &captured));
  kiln_status status = graph ? CUDA(cuGraphInstantiateWithFlags, &executable, captured, 0) : KILN_OK;
  if (graph)
    *graph = executable;
  cuda.cuGraphDestroy(captured);
  return status;
}

static kiln_status launch_graph(void *graph, void *stream) {
  return CUDA(cuGraphLaunch, graph, stream);
}

static void destroy_graph(void *graph) {
  cuda.cuGraphExecDestroy(graph);
}

const GpuDriver cuda_calls = {.enter = enter,
                              .leave = leave,
                              .exchange_capture_mode = exchange_capture_mode,
                              .relaxed_mode = CU_STREAM_CAPTURE_MODE_RELAXED,
                              .allocate = allocate,
                              .free = deallocate,
                              .allocate_pinned = allocate_pinned,
                              .free_pinned = free_pinned,
                              .device_of = device_of,
                              .copy = copy,
                              .load = load,
                              .prepare = prepare,
                              .unload = unload,
                              .encode_map = encode_map,
                              .launch = launch,
                              .create_stream = create_stream,
                              .destroy_stream = destroy_stream,
                              .identify_stream = identify_stream,
                              .synchronize = synchronize,
                              .wait_for_event = wait_for_event,
                              .create_event = create_event,
                              .destroy_event = destroy_event,
                              .record_event = record_event,
                              .synchronize_event = synchronize_event,
                              .time_between = time_between,
                              .default_stream_is_blocked = default_stream_is_blocked,
                              .find_capture = find_capture,
                              .attach_to_graph = attach_to_graph,
                              .begin_capture = begin_capture,
                              .end_capture = end_capture,
                              .launch_graph = launch_graph,
                              .destroy_graph = destroy_graph,
                              .close = release_context};
