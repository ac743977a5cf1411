/* What a GPU server needs, in AMD's HIP runtime. */
#include "targets/gpu/gpu.h"
#include "targets/hip/driver.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

static kiln_status enter(const Gpu *gpu, int *earlier) {
  TRY(HIP(hipGetDevice, earlier));
  return *earlier == gpu->index ? KILN_OK : HIP(hipSetDevice, gpu->index);
}

static void leave(const Gpu *gpu, int earlier) {
  if (earlier != gpu->index)
    hip_succeeded(hip.hipSetDevice(earlier));
}

static unsigned exchange_capture_mode(unsigned mode) {
  hip_succeeded(hip.hipThreadExchangeStreamCaptureMode(&mode));
  return mode;
}

/* Memory */

static kiln_status allocate(size_t size, void **address) {
  return HIP(hipMalloc, address, size);
}

static void deallocate(void *address) {
  hip_succeeded(hip.hipFree(address));
}

static void *allocate_pinned(size_t size) {
  void *address = NULL;
  return hip_succeeded(hip.hipHostMalloc(&address, size, hipHostMallocDefault)) ? address : NULL;
}

static void free_pinned(void *address) {
  hip_succeeded(hip.hipHostFree(address));
}

static int device_of(void *address) {
  int index = -1;
  return hip_succeeded(hip.hipPointerGetAttribute(&index, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))
             ? index
             : -1;
}

static kiln_status copy(Direction direction, const void *from, size_t size, void *to, void *stream) {
  static const hipMemcpyKind kinds[] = {[HOST_TO_DEVICE] = hipMemcpyHostToDevice,
                                        [DEVICE_TO_HOST] = hipMemcpyDeviceToHost,
                                        [DEVICE_TO_DEVICE] = hipMemcpyDeviceToDevice};
  return HIP(hipMemcpyAsync, to, from, size, kinds[direction], stream);
}

/* Code */

/* The runtime is given no size, and takes it from the header. */
static bool is_whole_hsaco(const kiln_code *code) {
  Elf64_Ehdr header;
  if (code->byte_count < sizeof header)
    return false;
  memcpy(&header, code->bytes, sizeof header);
  return memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_machine == EM_AMDGPU &&
         header.e_shoff <= code->byte_count &&
         (size_t)header.e_shnum * header.e_shentsize <= code->byte_count - header.e_shoff;
}

/* The runtime does not promise to copy the image. */
static kiln_status load(const Gpu *gpu, const kiln_code *code, LoadedGpuKernel *kernel) {
  (void)gpu;
  if (code->format != KILN_FORMAT_HSACO)
    return fail(KILN_ERROR_ARGUMENT, "an AMD GPU runs HSACOs and LLVM IR, and no other code");
  if (!is_whole_hsaco(code))
    return fail(KILN_ERROR_ARGUMENT, "the code is not a whole, unbundled HSACO");
  kernel->lent = malloc(code->byte_count);
  if (!kernel->lent)
    return out_of_host_memory();
  hipModule_t module = NULL;
  hipFunction_t function = NULL;
  TRY(HIP(hipModuleLoadData, &module, memcpy(kernel->lent, code->bytes, code->byte_count)));
  kernel->module = module;
  kiln_status status = HIP(hipModuleGetFunction, &function, module, code->entry);
  if (status != KILN_OK)
    return fail(status, "%s, for the entry '%s'", kiln_error_message(), code->entry);
  kernel->function = function;
  TRY(HIP(hipFuncGetAttribute, &kernel->most_threads, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
  return HIP(hipFuncGetAttribute, &kernel->static_shared_bytes, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
             function);
}

static void unload(void *module) {
  hip_succeeded(hip.hipModuleUnload(module));
}

static kiln_status launch(const LoadedGpuKernel *kernel, const unsigned blocks[3], void **parameters,
                          void *stream, bool starts_early) {
  (void)starts_early;
  return HIP(hipModuleLaunchKernel, kernel->function, blocks[0], blocks[1], blocks[2],
             (unsigned)kernel->plan.threads, 1, 1, (unsigned)kernel->plan.shared_bytes, stream, parameters,
             NULL);
}

/* Streams and events */

static kiln_status create_stream(bool is_blocking, void **stream) {
  hipStream_t created = NULL;
  TRY(HIP(hipStreamCreateWithFlags, &created, is_blocking ? hipStreamDefault : hipStreamNonBlocking));
  *stream = created;
  return KILN_OK;
}

static void destroy_stream(void *stream) {
  hip_succeeded(hip.hipStreamDestroy(stream));
}

static kiln_status synchronize(void *stream) {
  return HIP(hipStreamSynchronize, stream);
}

static kiln_status wait_for_event(void *stream, void *event) {
  return HIP(hipStreamWaitEvent, stream, event, 0);
}

static kiln_status create_event(bool is_timed, void **event) {
  hipEvent_t created = NULL;
  TRY(HIP(hipEventCreateWithFlags, &created, is_timed ? hipEventDefault : hipEventDisableTiming));
  *event = created;
  return KILN_OK;
}

static void destroy_event(void *event) {
  hip_succeeded(hip.hipEventDestroy(event));
}

static kiln_status record_event(void *event, void *stream) {
  return HIP(hipEventRecord, event, stream);
}

static kiln_status synchronize_event(void *event) {
  return HIP(hipEventSynchronize, event);
}

static kiln_status time_between(void *start, void *end, float *milliseconds) {
  return HIP(hipEventElapsedTime, milliseconds, start, end);
}

/* Graphs */

static bool default_stream_is_blocked(void) {
  hipError_t error = hip.hipStreamIsCapturing(NULL, &(hipStreamCaptureStatus){0});
  return !hip_succeeded(error) && error == hipErrorStreamCaptureImplicit;
}

static kiln_status find_capture(void *stream, Capture *capture) {
  hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
  unsigned long long id = 0;
  hipGraph_t graph = NULL;
  TRY(HIP(hipStreamGetCaptureInfo_v2, stream, &status, &id, &graph, NULL, NULL));
  if (status == hipStreamCaptureStatusActive)
    *capture = (Capture){id + 1, graph};
  else if (status != hipStreamCaptureStatusNone)
    return hip_status(hipErrorStreamCaptureInvalidated, "the stream's capture");
  return KILN_OK;
}

static kiln_status attach_to_graph(void *graph, void (*release)(void *context), void *context) {
  hipUserObject_t object = NULL;
  kiln_status status = HIP(hipUserObjectCreate, &object, context, release, 1, hipUserObjectNoDestructorSync);
  if (status != KILN_OK) {
    release(context);
    return status;
  }
  status = HIP(hipGraphRetainUserObject, graph, object, 1, 0);
  hip_succeeded(hip.hipUserObjectRelease(object, 1));
  return status;
}

static kiln_status begin_capture(void *stream) {
  return HIP(hipStreamBeginCapture, stream, hipStreamCaptureModeRelaxed);
}

static kiln_status end_capture(void *stream, void **graph) {
  hipGraph_t captured = NULL;
  hipGraphExec_t executable = NULL;
  TRY(HIP(hipStreamEndCapture, stream, &captured));
  kiln_status status = graph ? HIP(hipGraphInstantiateWithFlags, &executable, captured, 0) : KILN_OK;
  if (graph)
    *graph = executable;
  hip_succeeded(hip.hipGraphDestroy(captured));
  return status;
}

static kiln_status launch_graph(void *graph, void *stream) {
  return HIP(hipGraphLaunch, graph, stream);
}

static void destroy_graph(void *graph) {
  hip_succeeded(hip.hipGraphExecDestroy(graph));
}

const GpuDriver hip_calls = {.enter = enter,
                             .leave = leave,
                             .exchange_capture_mode = exchange_capture_mode,
                             .relaxed_mode = hipStreamCaptureModeRelaxed,
                             .allocate = allocate,
                             .free = deallocate,
                             .allocate_pinned = allocate_pinned,
                             .free_pinned = free_pinned,
                             .device_of = device_of,
                             .copy = copy,
                             .load = load,
                             .unload = unload,
                             .launch = launch,
                             .create_stream = create_stream,
                             .destroy_stream = destroy_stream,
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
                             .destroy_graph = destroy_graph};
