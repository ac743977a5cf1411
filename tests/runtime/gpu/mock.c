#include "tests/runtime/gpu/mock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, INVALID_PTX = 218, UNSUPPORTED_PTX_VERSION = 222, NOT_FOUND = 500, UNKNOWN = 999 };

MockDriver mock_driver;

/* A library's code in the context. */
typedef struct CUfunc_st {
  char entry[128];
  int parameter_count, parameter_bytes[MOCK_PARAMETERS], most_shared_bytes;
} Module;

typedef struct CUkern_st {
  struct CUlib_st *library;
} Kernel;

/* It copies the PTX, but keeps only pointers to the options, as the driver may. */
typedef struct CUlib_st {
  Kernel kernel;
  Module module; /* once it is compiled */
  bool is_compiled;
  char *ptx, *log;
  const CUjit_option *options;
  void **values;
} Library;

/* A copy, or else a launch, or else a wait for what another stream had been given by some time. */
typedef struct Task {
  long stream; /* its id */
  const void *from;
  void *to;
  size_t size;
  const Module *module;
  LoggedLaunch launch;
  long awaited, awaited_until, time;
  bool is_done;
} Task;

typedef struct CUuserObject_st {
  void *context;
  CUhostFn destroy;
  unsigned references;
} UserObject;

typedef struct CUgraph_st {
  int count, object_count;
  Task tasks[16];
  UserObject *objects[4];
} Graph;

/* As the driver does, a new stream takes the handle of one that was destroyed. */
struct CUstream_st {
  long id; /* 0 once it is destroyed */
  bool is_blocking;
  Graph *capture;
  long capture_id;
  CUstreamCaptureMode capture_mode;
};

struct CUevent_st {
  long stream;
  long time;
  bool has_timing;
};

typedef struct Allocation {
  char *start;
  size_t size;
  bool is_pinned;
} Allocation;

static struct CUctx_st {
  atomic_int references;
} primary;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local CUcontext contexts[8];
static _Thread_local int depth;
static Allocation allocations[256];
static struct CUstream_st streams[16];
static _Thread_local CUstreamCaptureMode thread_mode;
static Task tasks[4096];
static int task_count;
static long now;

/* Rules, and the frame of each call */

static CUresult misuse(const char *rule) {
  mock_driver.misuse = rule;
  return INVALID_VALUE;
}

#define INSIST(condition)                                                                                    \
  do {                                                                                                       \
    if (!(condition))                                                                                        \
      return misuse(#condition);                                                                             \
  } while (0)

static void unlock(const bool *unused) {
  (void)unused;
  pthread_mutex_unlock(&lock);
}

/* An UNSAFE call is one that the driver refuses during any capture that is not relaxed. */
enum { NEEDS_CONTEXT = 1, MAY_FAIL = 2, WORK = NEEDS_CONTEXT | MAY_FAIL, UNSAFE = 4 };

static bool strict_capture_is_under_way(void) {
  for (CUstream stream = streams; stream < streams + 16; stream++)
    if (stream->capture && stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
      return true;
  return false;
}

static bool default_stream_is_blocked(void) {
  for (CUstream stream = streams; stream < streams + 16; stream++)
    if (stream->capture && stream->is_blocking)
      return true;
  return false;
}

static bool is_usable(CUstream stream) {
  return stream ? stream->id != 0 : !default_stream_is_blocked();
}

static bool is_running(CUstream stream) {
  return is_usable(stream) && !(stream && stream->capture);
}

static long id_of(CUstream stream) {
  return stream ? stream->id : 0;
}

static CUresult begin_call(const char *name, int kind) {
  INSIST(!(kind & NEEDS_CONTEXT) || (depth > 0 && contexts[depth - 1] == &primary && primary.references > 0));
  INSIST(!(kind & UNSAFE) || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED || !strict_capture_is_under_way());
  bool counts = kind & MAY_FAIL && mock_driver.calls_until_failure > 0;
  if (counts && --mock_driver.calls_until_failure == 0)
    return UNKNOWN;
  size_t length = strlen(mock_driver.calls);
  if (kind & NEEDS_CONTEXT)
    snprintf(mock_driver.calls + length, sizeof mock_driver.calls - length, "%.*s ", (int)strcspn(name, "_"),
             name);
  return CUDA_SUCCESS;
}

#define CALL(kind)                                                                                           \
  __attribute__((cleanup(unlock), unused)) bool locked = pthread_mutex_lock(&lock);                          \
  CUresult begun = begin_call(__func__, kind);                                                               \
  if (begun != CUDA_SUCCESS)                                                                                 \
  return begun

static void *new_object(size_t size) {
  mock_driver.live_objects++;
  return calloc(1, size);
}

static CUresult delete_object(void *object) {
  INSIST(object);
  mock_driver.live_objects--;
  free(object);
  return CUDA_SUCCESS;
}

/* Streams' work */

static Allocation *allocation_of(const void *address, size_t size, bool is_pinned) {
  for (Allocation *at = allocations; at < allocations + 256; at++)
    if (at->start && at->is_pinned == is_pinned &&
        (uintptr_t)address - (uintptr_t)at->start + size <= at->size &&
        (uintptr_t)address >= (uintptr_t)at->start)
      return at;
  return NULL;
}

static void run_scale(const LoggedLaunch *launch) {
  float *x = (float *)launch->parameters[0];
  float factor = 0;
  memcpy(&factor, &launch->parameters[1], sizeof factor);
  for (int64_t i = 0; i < launch->parameters[2] && i < (int64_t)launch->grid[0] * launch->threads; i++)
    x[i] *= factor;
}

static void run_stream(long stream, long until) {
  for (Task *task = tasks; task < tasks + task_count && task->time <= until; task++) {
    if (task->is_done || task->stream != stream)
      continue;
    task->is_done = true;
    if (task->to)
      memcpy(task->to, task->from, task->size);
    else if (!task->module)
      run_stream(task->awaited, task->awaited_until);
    else if (strcmp(task->module->entry, "scale") == 0)
      run_scale(&task->launch);
  }
}

static void wait_for(long stream, long until) {
  mock_driver.waits++;
  run_stream(stream, until);
  while (task_count && tasks[task_count - 1].is_done)
    task_count--;
}

/* As the driver does before it frees anything. */
static void wait_for_all(void) {
  while (task_count)
    wait_for(tasks[task_count - 1].stream, now);
}

static CUresult enqueue(CUstream stream, Task task) {
  Graph *graph = stream ? stream->capture : NULL;
  INSIST(is_usable(stream) && (graph ? graph->count < 16 : task_count < 4096));
  task.stream = id_of(stream);
  task.time = ++now;
  *(graph ? &graph->tasks[graph->count++] : &tasks[task_count++]) = task;
  return CUDA_SUCCESS;
}

/* Devices and contexts */

CUresult cuInit(unsigned flags) {
  CALL(MAY_FAIL);
  INSIST(flags == 0);
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = 12000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
  *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_OTHER";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == UNKNOWN ? "a scripted failure" : "the mock refuses";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = 2;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  CALL(MAY_FAIL);
  *device = 100 + ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  snprintf(name, (size_t)size, "Mock %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  CALL(MAY_FAIL);
  INSIST(device == 100 || device == 101);
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = device == 100 ? 9 : 7; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = device == 100 ? 0 : 5; break;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = MOCK_SHARED_BYTES; break;
  default: *value = attribute == CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X ? INT32_MAX : 65535;
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *size, CUdevice device) {
  (void)device;
  *size = MOCK_MEMORY_BYTES;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  CALL(MAY_FAIL);
  INSIST(device == 100);
  mock_driver.live_objects++;
  primary.references++;
  *context = &primary;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  CALL(0);
  INSIST(device == 100 && primary.references > 0);
  mock_driver.live_objects--;
  primary.references--;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = depth ? contexts[depth - 1] : NULL;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  INSIST(context && depth < 8);
  contexts[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  INSIST(depth > 0);
  *context = contexts[--depth];
  return CUDA_SUCCESS;
}

int mock_context_depth(void) {
  return depth;
}

void mock_enter_context(void) {
  primary.references++;
  contexts[depth++] = &primary;
}

void mock_leave_context(void) {
  primary.references--;
  depth--;
}

/* Memory */

static CUresult allocate(void **address, size_t size, bool is_pinned) {
  Allocation *unused = allocations;
  while (unused->start)
    unused++;
  INSIST(size > 0 && unused < allocations + 255);
  if (size > MOCK_MEMORY_BYTES || posix_memalign(address, 256, size) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  mock_driver.live_objects++;
  *unused = (Allocation){*address, size, is_pinned};
  return CUDA_SUCCESS;
}

static CUresult deallocate(void *address, bool is_pinned) {
  Allocation *allocation = allocation_of(address, 1, is_pinned);
  INSIST(allocation && allocation->start == address);
  wait_for_all();
  *allocation = (Allocation){0};
  return delete_object(address);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
  CALL(WORK | UNSAFE);
  void *allocated = NULL;
  CUresult result = allocate(&allocated, size, false);
  *address = (uintptr_t)allocated;
  return result;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  CALL(NEEDS_CONTEXT | UNSAFE);
  return deallocate((void *)address, false);
}

CUresult cuMemAllocHost_v2(void **address, size_t size) {
  CALL(WORK | UNSAFE);
  return allocate(address, size, true);
}

CUresult cuMemFreeHost(void *address) {
  CALL(NEEDS_CONTEXT | UNSAFE);
  return deallocate(address, true);
}

/* A copy to or from memory that is not pinned waits. */
static CUresult transfer(CUstream stream, Task copy, const void *host, const void *device) {
  INSIST(copy.size > 0 && allocation_of(device, copy.size, false));
  CUresult result = enqueue(stream, copy);
  if (host && !allocation_of(host, copy.size, true))
    wait_for(id_of(stream), now);
  return result;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  CALL(WORK);
  return transfer(stream, (Task){.from = from, .to = (void *)to, .size = size}, from, (void *)to);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  CALL(WORK);
  return transfer(stream, (Task){.from = (void *)from, .to = to, .size = size}, to, (void *)from);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  CALL(WORK);
  INSIST(allocation_of((void *)from, size, false));
  return transfer(stream, (Task){.from = (void *)from, .to = (void *)to, .size = size}, NULL, (void *)to);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  CALL(NEEDS_CONTEXT);
  INSIST(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  *(int *)value = 0;
  return allocation_of((void *)address, 1, false) ? CUDA_SUCCESS : INVALID_VALUE;
}

/* Code */

static bool options_are_intact(const Library *library) {
  return !library->options || (library->options[0] == CU_JIT_ERROR_LOG_BUFFER &&
                               library->options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES &&
                               library->options[2] == CU_JIT_GENERATE_LINE_INFO &&
                               library->values[0] == library->log && (uintptr_t)library->values[2] <= 1);
}

/* As the driver does, it replaces the log's size with the number of bytes that it wrote. */
static void write_log(const Library *library, const char *text) {
  if (!library->options)
    return;
  snprintf(library->log, (uintptr_t)library->values[1], "%s", text);
  library->values[1] = (void *)strlen(library->log);
}

/* Compiles the PTX if this call is the one at which the driver does so. */
static CUresult compile_at(MockJitCall call, Library *library) {
  if (library->is_compiled || call < mock_driver.jit_call)
    return CUDA_SUCCESS;
  INSIST(options_are_intact(library));
  const char *at = strstr(library->ptx, ".entry ");
  write_log(library, at ? "" : "ptxas application ptx input, line 1; fatal");
  if (!at)
    return INVALID_PTX;
  const char *version = strstr(library->ptx, ".version ");
  if (version && strtod(version + strlen(".version "), NULL) > 8.0)
    return UNSUPPORTED_PTX_VERSION;
  Module *module = &library->module;
  module->most_shared_bytes = 48 << 10;
  sscanf(at, ".entry %127[A-Za-z0-9_]", module->entry);
  for (const char *end = strchr(at, ')'); (at = strstr(at + 1, ".param .")) && at < end;) {
    INSIST(module->parameter_count < MOCK_PARAMETERS);
    int bits = (int)strtol(at + strlen(".param .u"), NULL, 10); /* none if it starts with its alignment */
    module->parameter_bytes[module->parameter_count++] = bits ? bits / 8 : 8;
  }
  mock_driver.kept_lines = library->options && library->values[2] && strstr(library->ptx, ".loc\t");
  mock_driver.was_asked_for_lines = library->options && library->values[2];
  library->is_compiled = true;
  return CUDA_SUCCESS;
}

static CUresult delete_library(Library *library) {
  free(library->ptx);
  return delete_object(library);
}

/* Loading code may allocate on the device, so each call that can load is taken to be unsafe in a capture. */
CUresult cuLibraryLoadData(CUlibrary *result, const void *code, CUjit_option *jit_options, void **jit_values,
                           unsigned jit_count, CUlibraryOption *options, void **values, unsigned count) {
  CALL(MAY_FAIL | UNSAFE);
  INSIST(jit_count == (jit_options ? 3 : 0) && !options && !values && count == 0);
  Library *library = new_object(sizeof *library);
  *library = (Library){.kernel = {library},
                       .ptx = strdup(code),
                       .log = jit_options ? jit_values[0] : NULL,
                       .options = jit_options,
                       .values = jit_values};
  CUresult compiled = compile_at(JIT_AT_LOAD, library);
  if (compiled == CUDA_SUCCESS)
    *result = library;
  else
    delete_library(library);
  return compiled;
}

/* The driver does not promise to wait for the library's kernels. Until now, another context could have made
 * it compile again, with the same options. */
CUresult cuLibraryUnload(CUlibrary library) {
  CALL(UNSAFE);
  INSIST(options_are_intact(library));
  for (int i = 0; i < task_count; i++)
    INSIST(tasks[i].is_done || tasks[i].module != &library->module);
  if (library->log)
    library->log[0] = 0;
  return delete_library(library);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
  CALL(MAY_FAIL | UNSAFE);
  CUresult compiled = compile_at(JIT_AT_GET_KERNEL, library);
  if (compiled != CUDA_SUCCESS)
    return compiled;
  const char *entry = strstr(library->ptx, ".entry ");
  size_t length = strlen(name);
  if (entry && (strncmp(entry += strlen(".entry "), name, length) != 0 || !strchr("( \n", entry[length])))
    return NOT_FOUND;
  *kernel = &library->kernel;
  return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  CALL(WORK | UNSAFE);
  CUresult compiled = compile_at(JIT_AT_GET_FUNCTION, kernel->library);
  if (compiled == CUDA_SUCCESS)
    *function = &kernel->library->module;
  return compiled;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  CALL(WORK);
  INSIST(function);
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  CALL(WORK);
  INSIST(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= MOCK_SHARED_BYTES);
  function->most_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
  CALL(WORK);
  INSIST(threads > 0 && shared_bytes <= (size_t)function->most_shared_bytes);
  *blocks = shared_bytes > MOCK_SHARED_BYTES / 2 ? 1 : 2;
  return CUDA_SUCCESS;
}

/* The map's first word, which is what a launch logs, is the address. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, uint32_t rank, void *address,
                                const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                                const uint32_t *steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
  CALL(WORK);
  uint64_t bytes = type <= CU_TENSOR_MAP_DATA_TYPE_UINT32    ? 1U << type
                   : type == CU_TENSOR_MAP_DATA_TYPE_UINT64  ? 8
                   : type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32 ? 4
                                                             : 2;
  uint64_t span = sizes[0] * bytes;
  INSIST((uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0 && rank - 1 < 5);
  INSIST(!interleave && !fill && promotion <= 3 && box[0] * bytes % 16 == 0 &&
         (!swizzle || box[0] * bytes <= 16U << swizzle));
  for (uint32_t axis = 0; axis < rank; axis++) {
    INSIST(sizes[axis] - 1 < 1ULL << 32 && box[axis] - 1 < 256 && steps[axis] == 1);
    INSIST(axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] - 1 < 1ULL << 40));
    span += axis ? (sizes[axis] - 1) * strides[axis - 1] : 0;
  }
  INSIST(allocation_of(address, span, false));
  mock_driver.mapped_bytes = span;
  *map = (CUtensorMap){{(uintptr_t)address}};
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  CALL(WORK);
  const Module *module = function;
  INSIST(grid_x - 1 < INT32_MAX && grid_y - 1 < 65535 && grid_z - 1 < 65535);
  INSIST(block_x - 1 < 1024 && block_y == 1 && block_z == 1 && !extra);
  INSIST(shared_bytes <= (unsigned)module->most_shared_bytes);
  LoggedLaunch launch = {{grid_x, grid_y, grid_z}, block_x, shared_bytes, module->parameter_count, {0}};
  for (int i = 0; i < module->parameter_count; i++)
    memcpy(&launch.parameters[i], parameters[i], (size_t)module->parameter_bytes[i]);
  mock_driver.launches[mock_driver.launch_count++ % MOCK_LOGGED_LAUNCHES] = launch;
  return enqueue(stream, (Task){.module = module, .launch = launch});
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                        config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream,
                        parameters, extra);
}

/* Streams, events and graphs */

/* A blocking stream starts behind the default one. */
static CUstream create_stream(bool is_blocking) {
  CUstream stream = streams;
  while (stream->id)
    stream++;
  mock_driver.live_objects++;
  *stream = (struct CUstream_st){.id = ++now, .is_blocking = is_blocking};
  if (is_blocking)
    enqueue(stream, (Task){.awaited_until = now});
  return stream;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  CALL(WORK);
  INSIST(flags <= CU_STREAM_NON_BLOCKING);
  *stream = create_stream(flags == CU_STREAM_DEFAULT);
  return CUDA_SUCCESS;
}

/* Its work is still pending afterwards. */
CUresult cuStreamDestroy_v2(CUstream stream) {
  CALL(NEEDS_CONTEXT);
  INSIST(is_running(stream));
  mock_destroy_stream(stream);
  return CUDA_SUCCESS;
}

void *mock_create_stream(void) {
  return create_stream(false);
}

void mock_destroy_stream(void *stream) {
  mock_driver.live_objects--;
  ((CUstream)stream)->id = 0;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  CALL(WORK);
  INSIST(is_running(stream));
  *id = (unsigned long long)id_of(stream);
  return CUDA_SUCCESS;
}

/* Even a wait that fails leaves nothing running. */
CUresult cuStreamSynchronize(CUstream stream) {
  pthread_mutex_lock(&lock);
  wait_for(id_of(stream), now);
  pthread_mutex_unlock(&lock);
  CALL(WORK | UNSAFE);
  INSIST(is_running(stream));
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  CALL(WORK);
  INSIST(flags == 0 && event->time && is_running(stream));
  return enqueue(stream, (Task){.awaited = event->stream, .awaited_until = event->time});
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  CALL(WORK);
  INSIST(!stream || stream->id);
  *status = stream && stream->capture;
  return is_usable(stream) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count) {
  CALL(WORK);
  INSIST(stream && stream->id && !dependencies && !count);
  *status = stream->capture != NULL;
  *id = (uint64_t)stream->capture_id;
  *graph = stream->capture;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  CUstreamCaptureMode earlier = thread_mode;
  thread_mode = *mode;
  *mode = earlier;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  CALL(WORK);
  INSIST(stream && is_running(stream) && mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  stream->capture = new_object(sizeof(Graph));
  stream->capture_id = ++now;
  stream->capture_mode = mode;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  CALL(NEEDS_CONTEXT);
  INSIST(stream->capture);
  *graph = stream->capture;
  stream->capture = NULL;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  CALL(WORK);
  *event = new_object(sizeof **event);
  (*event)->has_timing = !(flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  CALL(NEEDS_CONTEXT);
  return delete_object(event);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  CALL(WORK);
  INSIST(is_running(stream));
  event->stream = id_of(stream);
  event->time = ++now;
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  pthread_mutex_lock(&lock);
  wait_for(event->stream, event->time);
  pthread_mutex_unlock(&lock);
  CALL(WORK | UNSAFE);
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  CALL(WORK);
  INSIST(start->has_timing && end->has_timing && start->time && start->time <= end->time);
  for (int i = 0; i < task_count; i++)
    INSIST(tasks[i].is_done || tasks[i].stream != end->stream || tasks[i].time > end->time);
  *milliseconds = (float)(end->time - start->time);
  return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *context, CUhostFn destroy, unsigned references,
                            unsigned flags) {
  CALL(WORK);
  INSIST(references > 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  *object = new_object(sizeof **object);
  **object = (UserObject){context, destroy, references};
  return CUDA_SUCCESS;
}

/* The destructor runs under the lock, so it hangs if it calls the driver. */
static CUresult release_object(UserObject *object, unsigned references) {
  INSIST(references <= object->references);
  object->references -= references;
  if (object->references)
    return CUDA_SUCCESS;
  object->destroy(object->context);
  return delete_object(object);
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned references) {
  CALL(NEEDS_CONTEXT);
  return release_object(object, references);
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references, unsigned flags) {
  CALL(WORK);
  INSIST(references == 1 && flags == 0 && graph->object_count < 4);
  object->references++;
  graph->objects[graph->object_count++] = object;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  CALL(WORK | UNSAFE);
  INSIST(flags == 0);
  for (int i = 0; i < graph->object_count; i++)
    graph->objects[i]->references++;
  *executable = memcpy(new_object(sizeof *graph), graph, sizeof *graph);
  return CUDA_SUCCESS;
}

/* User objects outlast the graph's pending launches. */
static CUresult destroy_graph(Graph *graph) {
  for (int i = 0; i < graph->object_count; i++) {
    if (graph->objects[i]->references == 1)
      wait_for_all();
    release_object(graph->objects[i], 1);
  }
  return delete_object(graph);
}

CUresult cuGraphDestroy(CUgraph graph) {
  CALL(NEEDS_CONTEXT);
  return destroy_graph(graph);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  CALL(WORK);
  INSIST(is_running(stream));
  const Graph *graph = (const Graph *)executable;
  for (int i = 0; i < graph->count; i++)
    enqueue(stream, graph->tasks[i]);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  CALL(NEEDS_CONTEXT | UNSAFE);
  return destroy_graph((Graph *)executable);
}
