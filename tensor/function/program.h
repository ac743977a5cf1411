/* A program is one trace of a function, for one signature of its inputs.
 *
 *   body -> trace.c: a graph on placeholders -> plan.c: a schedule -> arena.c: each buffer's place
 *        -> compile.c: a sequence of bound launches -> replay.c: a run on new memory
 *
 * Its memory is in *regions* (see runtime/sequence.h). The first are the inputs, and then come the fixed ones below,
 * the constants, and the results. A call allocates the arena and the results anew, so a program that is not running
 * holds only its constants.
 *
 * Except where it says otherwise, all of this is called within an op, so the backend is locked. */
#ifndef KILN_TENSOR_FUNCTION_PROGRAM_H
#define KILN_TENSOR_FUNCTION_PROGRAM_H

#include "runtime/sequence.h"
#include "tensor/graph/backend.h"
#include "tensor/graph/schedule.h"

#include <kiln/tensor/function.h>

/* These follow the inputs' regions. */
enum {
  REGION_RANDOM, /* the stream's seed and position, as the input of a program that draws from it */
  REGION_ARENA,
  REGION_WORKSPACE, /* what any one launch needs for its steps */
  REGION_FAULTS,    /* a slot for each launch that checks indices, and then as many zeros */
  FIXED_REGIONS,
};

typedef struct ProgramResult {
  kiln_tensor *constant; /* If it is NULL, the result is a view of the region. */
  int region;
  kiln_type type;
  Strided layout;
} ProgramResult;

typedef struct Program {
  Hash signature;
  struct Program *older;
  int input_count, result_count;
  bool *updates;  /* by input */
  int64_t *leads; /* by input: the elements of its region that come before its first */
  bool has_updates;
  ProgramResult *results;
  uint64_t random_count; /* A call draws this many numbers. */

  Schedule schedule;    /* It is freed once the sequence stands for it. */
  RegionOffset *places; /* by buffer, until then */

  /* By region. Between calls only the constants, the random state and the faults have handles. */
  Region *regions;
  size_t *region_bytes;
  int region_count, first_result_region;

  BoundsCheck *checks;                /* by slot of the faults */
  int check_count, checking_launches; /* The second counts up to the last launch that checks. */
  Sequence *checking, *sequence;      /* These have those launches, and the rest. */
  int launch_count;
} Program;

static inline int fixed_region(const Program *program, int which) {
  return program->input_count + which;
}

/* The run of an input's node that its layout reaches, which is its region. */
static inline Strided input_span(const Strided *layout) {
  return layout_size(layout) ? layout_span(layout) : (Strided){.rank = 1, .strides = {1}};
}

/* trace.c */

struct kiln_trace {
  Tracing tracing;
  int input_count, result_count;
  Strided *layouts;      /* by input: its placeholder's */
  bool *are_read;        /* by input: whether anything that is wanted depends on it */
  kiln_tensor **updates; /* by input: its new value, or NULL */
  kiln_tensor **results;
};

/* Runs the body on placeholders like the examples. No op may be open. The caller frees the trace, even if this
 * fails. */
kiln_status trace_body(kiln_backend *backend, kiln_body *body, void *context, Tensors examples,
                       kiln_trace *trace);
void trace_free(kiln_trace *trace);

/* Runs the body on these very inputs, as part of the trace that this thread is making. */
kiln_status trace_inline(kiln_body *body, void *context, kiln_tensor **inputs, size_t count,
                         kiln_trace *trace);

/* plan.c: fills in all of a program but its sequence. */
void program_plan(OpCall *op, kiln_trace *trace, Program *program);

/* arena.c: places each buffer that has NO_REGION and no donor in the region, and each that works in place where its
 * donor is. Gives the bytes that the region needs. */
kiln_status place_in_arena(const Schedule *schedule, int region, RegionOffset *places, size_t *bytes);

static inline bool works_in_place(const ScheduleBuffer *buffer) {
  return buffer->origin == BUFFER_OVERWRITE || buffer->origin == BUFFER_UPDATE;
}

/* compile.c: makes the sequence. All regions but the workspace must have their memory. */
kiln_status program_compile(kiln_backend *backend, Program *program);

/* replay.c: the inputs must be in memory, and those that are updated must be free to write. If it
 * `awaits_checks`, a bad index fails the call. Otherwise it fails whatever reads the results. */
void program_run(OpCall *op, Program *program, Tensors inputs, kiln_tensor **results, bool awaits_checks);

/* Takes NULL. The backend must not be locked, since a constant's memory may have a deleter. */
void program_free(Program *program);

#endif
