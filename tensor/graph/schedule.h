/* A schedule is a tensor computation as plain data: launches, in order, over numbered buffers. It refers to
 * no graph node and to no memory, so it can run any number of times. planner.h makes one from the graph, and
 * executor.h runs it. For `softmax(softmax(softmax(x)))`, where nothing else needs x, schedule_print gives
 *
 *   %0 = input 64 bytes
 *   %1 = allocate 64 bytes
 *   softmax_rows<LOG=0>(%0: f32[1, 2, 8], out %1: f32[1, 2, 8])
 *   free %0
 *   %2 = allocate 64 bytes
 *   softmax_rows<LOG=0>(%1: f32[1, 2, 8], out %2: f32[1, 2, 8])
 *   %3 = recycle %1
 *   softmax_rows<LOG=0>(%2: f32[1, 2, 8], out %3: f32[1, 2, 8])
 *   free %2
 *   return %3
 *
 * Buffers are in SSA form: each is an input, or the result of exactly one launch. Buffers whose lifetimes do
 * not overlap may share memory, which passes from each *donor* to the next. */
#ifndef KILN_TENSOR_GRAPH_SCHEDULE_H
#define KILN_TENSOR_GRAPH_SCHEDULE_H

#include "base/arena.h"
#include "tensor/graph/kernel_cache.h"
#include "tensor/op.h"

enum { NO_BUFFER = -1, NO_LAUNCH = -1 };

/* Where a buffer's memory comes from. */
typedef enum BufferOrigin {
  BUFFER_INPUT,     /* Whoever runs the schedule provides it. */
  BUFFER_ALLOCATED, /* It comes from the pool, just before its launch. */
  BUFFER_RECYCLED,  /* It is the memory of a donor whose last use was by an earlier launch. */
  BUFFER_OVERWRITE, /* It is the memory of a donor that its launch reads, each element before writing it. */
  BUFFER_UPDATE,    /* It is the memory of a donor whose contents stay, except where its launch writes. */
} BufferOrigin;

/* Where a buffer's memory goes after its last use. */
typedef enum BufferFate {
  BUFFER_KEPT,    /* Whoever runs the schedule has it afterwards: it is an output, or a borrowed input. */
  BUFFER_FREED,   /* It goes back to the pool. */
  BUFFER_DONATED, /* Another buffer takes it over. */
} BufferFate;

typedef struct ScheduleBuffer {
  size_t bytes;
  BufferOrigin origin;
  BufferFate fate;
  int donor;            /* NO_BUFFER for an input or an allocated buffer. */
  int writer, last_use; /* The launches between which it lives. An input's writer is NO_LAUNCH. */
} ScheduleBuffer;

typedef enum ScheduleArgKind {
  SCHEDULE_SCALAR,
  SCHEDULE_READ,
  SCHEDULE_WRITE,
  SCHEDULE_SHAPE, /* A tensor that has no memory, because it is virtual or empty. */
} ScheduleArgKind;

typedef struct ScheduleArg {
  ScheduleArgKind kind;
  kiln_type type; /* Of a tensor's elements. */
  int buffer;     /* NO_BUFFER unless the argument is read or written. */
  union {
    Strided layout;
    Literal scalar;
  };
} ScheduleArg;

typedef struct ScheduleLaunch {
  FusedKernel *kernel;  /* A reference, or NULL if the results only need memory, as an empty tensor does. */
  kiln_type float_type; /* What `float` means in the kernel. */
  int first_arg, arg_count;
  int first_result, result_count; /* The buffers that it writes. */
  BoundsCheck check;              /* It names an op if the kernel checks indices. */
  int faults_arg;                 /* If so, this argument is `faults`, and the next is `slot`. */
  int batch_size;         /* If it is in a batch (see batch.h), this counts it and those after it there. */
  bool overwrites_inputs; /* If it stopped half way it could not be repeated, so interrupts wait for it. */
} ScheduleLaunch;

/* All zeros is an empty schedule. The lists come from malloc. */
typedef struct Schedule {
  LIST(ScheduleBuffer) buffers;
  LIST(ScheduleLaunch) launches;
  LIST(ScheduleArg) args;
} Schedule;

/* Empties the schedule, and keeps its lists' capacity for the next one. */
void schedule_clear(Schedule *schedule);

void schedule_free(Schedule *schedule);

/* Gives one line for each action of a run. The caller frees the text. */
kiln_status schedule_print(const Schedule *schedule, char **text);

/* Fails with KILN_ERROR_INTERNAL, and the reason, unless each launch stays within buffers that are alive, and
 * no two live buffers share memory. */
kiln_status schedule_verify(const Schedule *schedule);

/* For a schedule that is about to compile something, beside which this costs little. */
kiln_status schedule_verify_and_log(const Schedule *schedule);

#endif
