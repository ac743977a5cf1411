/* The part of NVIDIA's driver API that Kiln uses, found at run time. Building needs no CUDA toolkit; where
 * there is one, a test checks these two tables against <cuda.h>, which it includes first. */
#ifndef KILN_TARGETS_CUDA_DRIVER_H
#define KILN_TARGETS_CUDA_DRIVER_H

#include <kiln/core.h>

/* clang-format off */
#define CUDA_CONSTANTS(X) \
  X(CUDA_SUCCESS, 0) \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
  X(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 701) \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901) \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906) \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5) \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 6) \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 7) \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(CU_EVENT_DEFAULT, 0) \
  X(CU_EVENT_DISABLE_TIMING, 2) \
  X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0) \
  X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1) \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(CU_JIT_ERROR_LOG_BUFFER, 5) \
  X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6) \
  X(CU_JIT_GENERATE_LINE_INFO, 13) \
  X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9) \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1) \
  X(CU_STREAM_DEFAULT, 0) \
  X(CU_STREAM_NON_BLOCKING, 1) \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0) \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1) \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2) \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT64, 4) \
  X(CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 6) \
  X(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7) \
  X(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9) \
  X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0) \
  X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0) \
  X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2) \
  X(CU_TENSOR_MAP_SWIZZLE_NONE, 0) \
  X(CU_TENSOR_MAP_SWIZZLE_32B, 1) \
  X(CU_TENSOR_MAP_SWIZZLE_64B, 2) \
  X(CU_TENSOR_MAP_SWIZZLE_128B, 3) \
  X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)

/*  function                   suffix of its symbol, parameters */
#define CUDA_FUNCTIONS(X) \
  X(cuInit,                    , (unsigned flags)) \
  X(cuDriverGetVersion,        , (int *version)) \
  X(cuGetErrorName,            , (CUresult error, const char **name)) \
  X(cuGetErrorString,          , (CUresult error, const char **text)) \
  X(cuDeviceGetCount,          , (int *count)) \
  X(cuDeviceGet,               , (CUdevice *device, int ordinal)) \
  X(cuDeviceGetName,           , (char *name, int size, CUdevice device)) \
  X(cuDeviceGetAttribute,      , (int *value, CUdevice_attribute attribute, CUdevice device)) \
  X(cuDeviceTotalMem,       _v2, (size_t *size, CUdevice device)) \
  X(cuDevicePrimaryCtxRetain,  , (CUcontext *context, CUdevice device)) \
  X(cuDevicePrimaryCtxRelease, _v2, (CUdevice device)) \
  X(cuCtxGetCurrent,           , (CUcontext *context)) \
  X(cuCtxPushCurrent,       _v2, (CUcontext context)) \
  X(cuCtxPopCurrent,        _v2, (CUcontext *context)) \
  X(cuMemAlloc,             _v2, (CUdeviceptr *address, size_t size)) \
  X(cuMemFree,              _v2, (CUdeviceptr address)) \
  X(cuMemAllocHost,         _v2, (void **address, size_t size)) \
  X(cuMemFreeHost,             , (void *address)) \
  X(cuMemcpyHtoDAsync,      _v2, (CUdeviceptr to, const void *from, size_t size, CUstream stream)) \
  X(cuMemcpyDtoHAsync,      _v2, (void *to, CUdeviceptr from, size_t size, CUstream stream)) \
  X(cuMemcpyDtoDAsync,      _v2, (CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)) \
  X(cuPointerGetAttribute,     , (void *value, CUpointer_attribute attribute, CUdeviceptr address)) \
  X(cuLibraryLoadData,         , (CUlibrary *library, const void *code, CUjit_option *jit_options, \
                                  void **jit_values, unsigned jit_count, CUlibraryOption *options, \
                                  void **values, unsigned count)) \
  X(cuLibraryUnload,           , (CUlibrary library)) \
  X(cuLibraryGetKernel,        , (CUkernel *kernel, CUlibrary library, const char *name)) \
  X(cuKernelGetFunction,       , (CUfunction *function, CUkernel kernel)) \
  X(cuFuncGetAttribute,        , (int *value, CUfunction_attribute attribute, CUfunction function)) \
  X(cuFuncSetAttribute,        , (CUfunction function, CUfunction_attribute attribute, int value)) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, , (int *blocks, CUfunction function, int threads, \
                                  size_t shared_bytes)) \
  X(cuTensorMapEncodeTiled,    , (CUtensorMap *map, CUtensorMapDataType type, uint32_t rank, void *address, \
                                  const uint64_t *sizes, const uint64_t *strides, const uint32_t *box, \
                                  const uint32_t *steps, CUtensorMapInterleave interleave, \
                                  CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, \
                                  CUtensorMapFloatOOBfill fill)) \
  X(cuLaunchKernel,            , (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, \
                                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, \
                                  CUstream stream, void **parameters, void **extra)) \
  X(cuLaunchKernelEx,          , (const CUlaunchConfig *config, CUfunction function, void **parameters, \
                                  void **extra)) \
  X(cuStreamCreate,            , (CUstream *stream, unsigned flags)) \
  X(cuStreamDestroy,        _v2, (CUstream stream)) \
  X(cuStreamGetId,             , (CUstream stream, unsigned long long *id)) \
  X(cuStreamSynchronize,       , (CUstream stream)) \
  X(cuStreamWaitEvent,         , (CUstream stream, CUevent event, unsigned flags)) \
  X(cuStreamIsCapturing,       , (CUstream stream, CUstreamCaptureStatus *status)) \
  X(cuStreamGetCaptureInfo_v2, , (CUstream stream, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph, \
                                  const CUgraphNode **dependencies, size_t *count)) /* _v3 needs CUDA 12.3 */ \
  X(cuStreamBeginCapture,   _v2, (CUstream stream, CUstreamCaptureMode mode)) \
  X(cuStreamEndCapture,        , (CUstream stream, CUgraph *graph)) \
  X(cuThreadExchangeStreamCaptureMode, , (CUstreamCaptureMode *mode)) \
  X(cuEventCreate,             , (CUevent *event, unsigned flags)) \
  X(cuEventDestroy,         _v2, (CUevent event)) \
  X(cuEventRecord,             , (CUevent event, CUstream stream)) \
  X(cuEventSynchronize,        , (CUevent event)) \
  X(cuEventElapsedTime,        , (float *milliseconds, CUevent start, CUevent end)) /* _v2 needs CUDA 12.8 */ \
  X(cuUserObjectCreate,        , (CUuserObject *object, void *context, CUhostFn destroy, unsigned references, \
                                  unsigned flags)) \
  X(cuUserObjectRelease,       , (CUuserObject object, unsigned references)) \
  X(cuGraphRetainUserObject,   , (CUgraph graph, CUuserObject object, unsigned references, unsigned flags)) \
  X(cuGraphInstantiateWithFlags, , (CUgraphExec *executable, CUgraph graph, unsigned long long flags)) \
  X(cuGraphDestroy,            , (CUgraph graph)) \
  X(cuGraphLaunch,             , (CUgraphExec executable, CUstream stream)) \
  X(cuGraphExecDestroy,        , (CUgraphExec executable))
/* clang-format on */

#ifndef CUDA_VERSION
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUevent_st *CUevent;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUkern_st *CUkernel;
typedef struct CUlib_st *CUlibrary;
typedef struct CUstream_st *CUstream;
typedef struct CUuserObject_st *CUuserObject;
typedef void (*CUhostFn)(void *context);
typedef unsigned CUresult, CUdevice_attribute, CUfunction_attribute, CUjit_option, CUlibraryOption,
    CUpointer_attribute, CUstreamCaptureMode, CUstreamCaptureStatus, CUtensorMapDataType,
    CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion, CUtensorMapSwizzle;
typedef struct CUtensorMap {
  _Alignas(128) uint64_t opaque[16];
} CUtensorMap;
typedef struct CUlaunchAttribute {
  unsigned id;
  union {
    uint64_t pad[8];
    int programmaticStreamSerializationAllowed;
  } value;
} CUlaunchAttribute;
typedef struct CUlaunchConfig {
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute *attrs;
  unsigned numAttrs;
} CUlaunchConfig;

#define X(name, value) name = (value),
enum { CUDA_CONSTANTS(X) };
#undef X

typedef struct CudaDriver {
#define X(name, suffix, parameters) CUresult(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
  CUDA_FUNCTIONS(X)
#undef X
} CudaDriver;

/* Filled in by cuda_driver_load. */
extern CudaDriver cuda;

/* A GPU server's functions, over those. */
extern const struct GpuDriver cuda_calls;

/* Opens and initialises the driver, or says why not. The registry calls it once, before any server opens. */
kiln_status cuda_driver_load(void);

/* Sets the message from the driver's own words. */
kiln_status cuda_fail(CUresult result, const char *function);

static inline kiln_status cuda_status(CUresult result, const char *function) {
  return result == CUDA_SUCCESS ? KILN_OK : cuda_fail(result, function);
}

/* Calls the driver, and gives a kiln_status. */
#define CUDA(function, ...) cuda_status(cuda.function(__VA_ARGS__), #function)
#endif

#endif
