/* The server of any GPU with streams, events and graphs. A vendor supplies a GpuDriver and the device's
 * facts. */
#ifndef KILN_TARGETS_GPU_GPU_H
#define KILN_TARGETS_GPU_GPU_H

#include "ir/launch.h"
#include "runtime/support.h"

#include <kiln/server.h>

typedef struct Gpu Gpu;

typedef struct LoadedGpuKernel {
  void *module, *function; /* a CUDA library or a HIP module, and its entry in the device's context */
  void *lent;              /* from malloc: whatever the driver may use until the module is unloaded */
  LaunchPlan plan;
  int first_slot;
  int most_threads, static_shared_bytes; /* what the driver says of the function */
  int resident_blocks;                   /* if they are persistent: how many the device holds at once */
} LoadedGpuKernel;

typedef enum Direction { HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE } Direction;

typedef struct EncodedMap {
  _Alignas(128) uint64_t opaque[16];
} EncodedMap;

/* A capture that is under way in a stream. All zeros is none. */
typedef struct Capture {
  uint64_t id;
  void *graph;
} Capture;

/* All the other functions are called between `enter` and `leave`. Those that return no status leave the
 * thread's message alone. A NULL stream is the default one. */
typedef struct GpuDriver {
  /* Make the device current on this thread, and then put back what was. */
  kiln_status (*enter)(const Gpu *gpu, int *earlier);
  void (*leave)(const Gpu *gpu, int earlier);

  /* Sets this thread's capture mode, and returns the one that it had. */
  unsigned (*exchange_capture_mode)(unsigned mode);
  unsigned relaxed_mode;

  kiln_status (*allocate)(size_t size, void **address);
  void (*free)(void *address);
  void *(*allocate_pinned)(size_t size); /* NULL if there is none */
  void (*free_pinned)(void *address);
  int (*device_of)(void *address); /* -1 if the driver does not know the address */
  kiln_status (*copy)(Direction direction, const void *from, size_t size, void *to, void *stream);

  /* Fills in the kernel from `module` on, but for its plan. A module that it has set is unloaded if it
   * fails. */
  kiln_status (*load)(const Gpu *gpu, const kiln_code *code, LoadedGpuKernel *kernel);
  kiln_status (*prepare)(const Gpu *gpu,
                         LoadedGpuKernel *kernel); /* optional; once the kernel is known to fit */
  void (*unload)(void *module);
  kiln_status (*encode_map)(const TensorMap *map, const kiln_slot *slots,
                            EncodedMap *encoded); /* if plans have any */
  /* Only a kernel whose plan `is_dependent` `starts_early`. */
  kiln_status (*launch)(const LoadedGpuKernel *kernel, const unsigned blocks[3], void **parameters,
                        void *stream, bool starts_early);

  kiln_status (*create_stream)(bool is_blocking,
                               void **stream); /* a blocking one keeps order with the default */
  void (*destroy_stream)(void *stream);
  kiln_status (*identify_stream)(void *stream, uint64_t *id); /* optional; never 0, and never reused */
  kiln_status (*synchronize)(void *stream);
  kiln_status (*wait_for_event)(void *stream, void *event);

  kiln_status (*create_event)(bool is_timed, void **event);
  void (*destroy_event)(void *event);
  kiln_status (*record_event)(void *event, void *stream);
  kiln_status (*synchronize_event)(void *event);
  kiln_status (*time_between)(void *start, void *end, float *milliseconds);

  /* For the caller's captures. The default stream is blocked while a blocking stream is being captured. */
  bool (*default_stream_is_blocked)(void);
  kiln_status (*find_capture)(void *stream, Capture *capture); /* leaves `*capture` alone if there is none */
  kiln_status (*attach_to_graph)(void *graph, void (*release)(void *context),
                                 void *context); /* as in kiln_server */

  /* The capture leaves other threads free to allocate and load. With a NULL `graph`, it is thrown away. */
  kiln_status (*begin_capture)(void *stream);
  kiln_status (*end_capture)(void *stream, void **graph);
  kiln_status (*launch_graph)(void *graph, void *stream);
  void (*destroy_graph)(void *graph);

  void (*close)(const Gpu *gpu); /* optional; the last call, after `leave` */
} GpuDriver;

/* Pinned memory, through which small transfers go without waiting for the device. It fills from the start,
 * and is emptied at each sync. */
typedef struct PinnedStaging {
  char *memory;
  size_t used;
  int read_count;
  struct {
    const char *staged;
    size_t size;
    void *data;
  } reads[256];
} PinnedStaging;

/* Where the server's unfinished work is. */
typedef enum Pending { PENDING_IN_STREAM, PENDING_BEFORE_EVENT, PENDING_NONE } Pending;

struct Gpu {
  const GpuDriver *driver;
  const char *runtime; /* as in kiln_device */
  int index;
  int device; /* the vendor's own handles, if it has any */
  void *context;
  int multiprocessors;
  int shared_bytes; /* the most that a block can have */
  int grid_limits[3];
  int64_t most_threads_on_x; /* of all blocks along axis 0 together */
  bool has_line_tables;      /* are wanted in the code that the driver compiles */

  /* Only the channel's work touches these. */
  void *stream;       /* NULL outside a call on a caller's stream */
  Capture capture;    /* of that stream */
  int earlier;        /* what was current before that call */
  uint64_t stream_id; /* of the last stream that ran work; 0 if it is not known */
  Pending pending;
  void *order_event;      /* made on first use */
  PinnedStaging *staging; /* made on first use */
};

/* Copies the GPU as the server's state, and fills in its functions. If this fails, nothing has been
 * closed. */
kiln_status gpu_serve(const Gpu *gpu, kiln_server *server);

/* Finds each symbol and stores it through its `field`. Returns the first that is missing, or NULL. */
typedef struct DriverSymbol {
  const char *name;
  void *field;
} DriverSymbol;
const char *find_symbols(void *library, const DriverSymbol *symbols, int count);

/* The rest is for this folder. */

void gpu_serve_memory(kiln_server *server);
void gpu_serve_launches(kiln_server *server);
void gpu_serve_streams(kiln_server *server);
void gpu_free_staging(Gpu *gpu);

/* Waits on the host for all of the server's work, and disturbs no capture. */
kiln_status gpu_wait(Gpu *gpu);

/* Fails if the current stream is being captured, since a graph could not repeat the action. */
kiln_status gpu_refuse_capture(const Gpu *gpu, const char *action);

/* The body of a function that returns the status of `call`, made with the device current. */
#define RETURN_ON_DEVICE(gpu, call)                                                                          \
  const Gpu *entered = (gpu);                                                                                \
  int earlier = 0;                                                                                           \
  TRY(entered->driver->enter(entered, &earlier));                                                            \
  kiln_status status_on_device = (call);                                                                     \
  entered->driver->leave(entered, earlier);                                                                  \
  return status_on_device

/* The same for a call that allocates, frees or waits. Outside the relaxed capture mode, such a call
 * invalidates the caller's captures, even those of other streams and threads. */
#define RETURN_RELAXED(gpu, call)                                                                            \
  const Gpu *entered = (gpu);                                                                                \
  int earlier = 0;                                                                                           \
  TRY(entered->driver->enter(entered, &earlier));                                                            \
  unsigned earlier_mode = entered->driver->exchange_capture_mode(entered->driver->relaxed_mode);             \
  kiln_status status_on_device = (call);                                                                     \
  entered->driver->exchange_capture_mode(earlier_mode);                                                      \
  entered->driver->leave(entered, earlier);                                                                  \
  return status_on_device

/* Calls one of the driver's functions that let an object go, with the device current and the mode relaxed. */
void gpu_let_go(const Gpu *gpu, void (*function)(void *object), void *object);

#endif
