#include "runtime/jit/splitting.h"

#include "base/bits.h"
#include "ir/subgrid.h"

#include <math.h>
#include <string.h>

enum { MIN_ITERATIONS = 2 }; /* of a part */

/* Starting a part and storing its sums take about as long as this many iterations. */
static const double iterations_of_overhead = 4;

/* The share of a launch's time that a split must seem to save, to be worth a candidate. */
static const double least_saving = 0.1;

int64_t count_programs(const int64_t *slots) {
  int64_t programs = !grid_is_empty(slots);
  for (int axis = 0; axis < 3; axis++)
    if (__builtin_mul_overflow(programs, slots[SLOT_PROGRAMS + axis], &programs))
      return INT64_MAX;
  return programs;
}

/* In iterations, if all programs take as long. */
static double duration(double programs, double iterations, int parts, int cores) {
  return ceil(programs * parts / cores) * (ceil(iterations / parts) + iterations_of_overhead);
}

/* With more programs than cores, only those of the last wave are split. */
static void propose_parts(const Function *function, const int64_t *slots, int cores, Candidate *candidate) {
  double programs = (double)count_programs(slots), waves = ceil(programs / cores);
  if (programs > (1 - least_saving) * waves * cores)
    return;
  double split = waves > 1 ? (double)count_last_wave(slots + SLOT_PROGRAMS, cores) : programs;
  double iterations = ir_estimate(function, slots).iterations,
         full_waves = duration(programs - split, iterations, 1, cores);
  double shortest = (1 - least_saving) * duration(programs, iterations, 1, cores);
  for (int parts = 2; parts <= fmin(MAX_PARTS, iterations / MIN_ITERATIONS); parts++) {
    double time = full_waves + duration(split, iterations, parts, cores);
    candidate->parts = time < shortest ? parts : candidate->parts;
    shortest = fmin(shortest, time);
  }
  candidate->is_stream = split < programs;
}

typedef struct Inquiry {
  Function *function;
  const char *obstacle;
} Inquiry;

static void find_obstacle(void *inquiry) {
  ((Inquiry *)inquiry)->obstacle = split_k_obstacle(((Inquiry *)inquiry)->function);
}

kiln_status choose_parts(const CompileRequest *request, Function *function, const int64_t *slots,
                         Candidate *candidate) {
  int cores = request->compiler->cores, streamed = pinned_value(request->kernel, STREAM_K_KNOB, 0);
  int pinned = streamed > 1 ? streamed : pinned_value(request->kernel, SPLIT_K_KNOB, streamed);
  candidate->parts = pinned > 1 ? pinned : 0;
  candidate->is_stream = streamed > 1;
  if (!pinned && cores && request->splitting == SPLIT_IF_IT_MAY_PAY && !grid_is_empty(slots))
    propose_parts(function, slots, cores, candidate);
  Inquiry inquiry = {function, NULL};
  if (candidate->parts)
    TRY(arena_run(function->arena, find_obstacle, &inquiry));
  if (inquiry.obstacle) {
    log_message(pinned ? KILN_LOG_INFO : KILN_LOG_DEBUG, "no split-K for %s: %s", function->kernel->name,
                inquiry.obstacle);
    candidate->parts = 0;
  }
  return KILN_OK;
}

Signature function_signature(const SourceKernel *kernel, const Function *function, Arena *arena) {
  Signature signature = kernel->base.signature;
  int count = function->kernel->parameters.count;
  if (count == signature.parameter_count)
    return signature;
  signature.parameter_count = count;
  signature.parameters = NEW_ARRAY(arena, SignatureParameter, count);
  describe_parameters(function->kernel, &signature);
  return signature;
}

typedef struct Split {
  const SourceKernel *kernel;
  Function *function;
  const Candidate *candidate;
  const int64_t *slots;
  int cores;
} Split;

/* A launch will see each temporary as dense, and aligned as any block of the pool is. */
static void split_and_specialize(void *context) {
  const Split *job = context;
  Function *function = job->function;
  const Candidate *candidate = job->candidate;
  if (candidate->is_stream)
    keep_waves(function, candidate->kernel == KERNEL_OF_FULL_WAVES ? FULL_WAVES : LAST_WAVE, job->cores);
  if (candidate->kernel == KERNEL_OF_FULL_WAVES)
    return;
  int64_t programs = candidate->is_stream ? count_last_wave(job->slots + SLOT_PROGRAMS, job->cores)
                                          : count_programs(job->slots);
  split_along_k(function,
                (SplitK){candidate->parts, candidate->kernel == KERNEL_OF_FINISH, job->cores, programs});
  Signature signature = function_signature(job->kernel, function, function->arena);
  int64_t *slots = NEW_ARRAY(function->arena, int64_t, signature.slot_count);
  for (int i = job->kernel->base.signature.parameter_count; i < signature.parameter_count; i++) {
    const kiln_parameter *declared = &signature.parameters[i].declared;
    View view;
    kiln_status status = view_measure(
        &(kiln_arg){.type = declared->type, .rank = declared->rank, .shape = declared->shape}, &view);
    if (status != KILN_OK)
      arena_throw(function->arena, status);
    view_move(&view, POOL_ALIGNMENT);
    specialize_tensor(&signature, i, &view, &function->specialization, slots);
  }
  function->header->specialization = function->specialization;
}

kiln_status split_function(const CompileRequest *request, const Candidate *candidate, const int64_t *slots,
                           Function *function) {
  int cores = (int)max64(request->compiler->cores, 1);
  return arena_run(function->arena, split_and_specialize,
                   &(Split){request->kernel, function, candidate, slots, cores});
}

kiln_status configure_split(const Signature *signature, Executable *parts, Executable *finish,
                            Configuration *configuration) {
  const Signature *extended = &parts->artifact.signature;
  Operand operands[MAX_PARAMETERS] = {0};
  for (int i = 0; i < signature->parameter_count; i++)
    operands[i] = (Operand){.index = (uint8_t)i};
  for (int i = signature->parameter_count; i < extended->parameter_count; i++) {
    const kiln_parameter *declared = &extended->parameters[i].declared;
    Temporary temporary = {
        .type = declared->type, .rank = declared->rank, .row_axis = declared->rank - 1, .parameter = -1};
    memset(temporary.dimension, -1, sizeof temporary.dimension);
    memcpy(temporary.shape, declared->shape, sizeof temporary.shape);
    operands[i] = (Operand){.is_temporary = true, .index = (uint8_t)configuration->temporary_count};
    TRY(configuration_add_temporary(configuration, &temporary));
  }
  configuration->has_optional_workspace = true;
  configuration->main_step = configuration->step_count;
  TRY(configuration_add_step(configuration, parts, operands));
  return configuration_add_step(configuration, finish, operands);
}
