#include "runtime/jit/tuner.h"

#include "base/clock.h"
#include "ir/elaborate.h"
#include "runtime/capture.h"
#include "runtime/jit/build.h"
#include "runtime/jit/job.h"
#include "runtime/jit/report.h"
#include "runtime/jit/timing.h"

#include <stdlib.h>
#include <string.h>

enum {
  MIN_TIMED = 4,
  MAX_TIMED = 12,
  MAX_TIMED_IF_LOADING_COMPILES = 8,
  MAX_TIMED_IF_PREDICTABLE = 6,
  MAX_STEPS = 3,  /* of a candidate */
  MAX_FAULTS = 8, /* failures to build, other than by not fitting, after which the rest are not tried */
};

/* Past MIN_TIMED, a candidate is not worth compiling if its predicted cost is this many times the best's. */
static const double hopeless = 1.5;

typedef struct Tuning {
  const Dispatch *dispatch;
  const CompileRequest *request;
  kiln_client *client; /* These three are the dispatch's. */
  const SourceKernel *kernel;
  const Arguments *arguments;
  CandidateList candidates;
  double start, deadline; /* of building */
  bool could_not_time;    /* in a capture, or with no data or no memory for scratch tensors */

  pthread_mutex_t lock;        /* of the rest, while threads build */
  Configuration *built;        /* by candidate, until pack_built */
  int *ranks;                  /* of each that is built, after pack_built */
  kiln_candidate_report *rows; /* by candidate, with reasons from malloc */
  int wanted, next, underway, built_count, faults;
  Failure failure;
} Tuning;

/* Building */

static bool next_is_hopeless(const Tuning *tuning) {
  const RankedCandidate *items = tuning->candidates.items;
  return tuning->client->device->tuning == KILN_TUNING_ON &&
         items[tuning->next].cost > hopeless * items[0].cost;
}

static bool wants_another(const Tuning *tuning) {
  int hoped_for = tuning->built_count + tuning->underway;
  return tuning->next < tuning->candidates.count && hoped_for < tuning->wanted &&
         (hoped_for < MIN_TIMED || !next_is_hopeless(tuning)) && tuning->faults < MAX_FAULTS &&
         (tuning->next == 0 ||
          clock_seconds() < (hoped_for ? tuning->deadline : tuning->start + MAX_MISFIT_SECONDS));
}

static void note_failure(kiln_candidate_report *row, kiln_status status) {
  row->fate = status == KILN_ERROR_LIMIT ? KILN_FATE_DID_NOT_FIT : KILN_FATE_FAILED;
  row->reason = strdup(kiln_error_message());
}

static kiln_status build_candidate(Tuning *tuning, int index) {
  const char *name = tuning->kernel->routine->name;
  const RankedCandidate *ranked = &tuning->candidates.items[index];
  log_message(KILN_LOG_PROGRESS, "compiling %s: candidate %d", name, index + 1);
  kiln_status status =
      candidate_configure(tuning->dispatch, tuning->request, &ranked->candidate, &tuning->built[index]);
  if (status == KILN_OK)
    tuning->rows[index].fate = KILN_FATE_NOT_TIMED;
  else
    note_failure(&tuning->rows[index], status);
  if (status == KILN_OK)
    log_message(KILN_LOG_DEBUG, "%s [%s] has rank %d, at a cost of %g", name, ranked->text, index + 1,
                ranked->cost);
  else if (status != KILN_ERROR_INTERRUPTED)
    log_message(status == KILN_ERROR_LIMIT ? KILN_LOG_DEBUG : KILN_LOG_WARNING,
                "candidate %d of %s is skipped: %s", index + 1, name, kiln_error_message());
  return status;
}

static void *build_candidates(void *context) {
  Tuning *tuning = context;
  InterruptTimer timer = {0};
  pthread_mutex_lock(&tuning->lock);
  for (kiln_status status = KILN_OK; status != KILN_ERROR_INTERRUPTED && wants_another(tuning);) {
    int index = tuning->next++;
    tuning->underway++;
    pthread_mutex_unlock(&tuning->lock);
    status = interrupt_poll(&timer);
    if (status == KILN_OK)
      status = build_candidate(tuning, index);
    pthread_mutex_lock(&tuning->lock);
    tuning->underway--;
    tuning->built_count += status == KILN_OK;
    tuning->faults += status != KILN_OK && status != KILN_ERROR_LIMIT;
    keep_most_telling(&tuning->failure, status);
  }
  pthread_mutex_unlock(&tuning->lock);
  return NULL;
}

/* Moves the candidates that were built to the front of `built`, and records their ranks. */
static void pack_built(Tuning *tuning) {
  for (int from = 0, to = 0; from < tuning->next; from++)
    if (tuning->built[from].step_count) {
      tuning->ranks[to] = from;
      tuning->built[to++] = tuning->built[from];
    }
}

/* Builds the candidate set: the best-ranked candidates that fit, and at least one. */
static kiln_status build_best_ranked(Tuning *tuning, int wanted) {
  tuning->wanted = wanted;
  kiln_status status = run_on_threads(wanted, build_candidates, tuning);
  pack_built(tuning);
  TRY(status);
  bool is_strict = tuning->client->device->tuning == KILN_TUNING_CHECK;
  return tuning->built_count == 0 || (is_strict && tuning->faults) ? failure_take(&tuning->failure) : KILN_OK;
}

/* Timing */

typedef struct TimedLaunch {
  Arguments bound;
  Launch steps[MAX_STEPS];
  int step_count, repeats; /* Steps with empty grids are left out. */
  uint64_t start, end;
} TimedLaunch;

/* One piece of work, so that no other thread's launch falls between the marks. */
static kiln_status run_timed(Channel *channel, void *context) {
  TimedLaunch *timed = context;
  (void)channel;
  return launch_between_marks(timed->steps, timed->step_count, timed->step_count ? timed->repeats : 0,
                              &timed->start, &timed->end);
}

/* Every step of a candidate starts with the kernel's own parameters. */
static void use_scratch_tensors(const TuningRun *run, Launch *launch) {
  for (int i = 0; i < run->arg_count; i++) {
    const ScratchTensor *scratch = &run->scratch_tensors[i];
    if (!scratch->handle)
      continue;
    int64_t *slots = &launch->slots[launch->executable->artifact.signature.parameters[i].first_slot];
    slots[0] = (int64_t)scratch->view.address;
    for (int axis = 0; axis < scratch->view.rank; axis++)
      if (scratch->view.shape[axis] > 1)
        slots[1 + axis] = scratch->view.strides[axis];
  }
}

static kiln_status time_steps(const TuningRun *run, const OperandScope *scope, TimedLaunch *timed,
                              double *seconds) {
  const kiln_server *server = &run->client->device->server;
  for (int i = 0; i < scope->configuration->step_count; i++) {
    if (!step_bind(scope, &scope->configuration->steps[i], &timed->bound))
      return fail(KILN_ERROR_INTERNAL, "a candidate does not apply to the launch that it was built for");
    Launch *step = &timed->steps[timed->step_count];
    *step = timed->bound.launch;
    use_scratch_tensors(run, step);
    launch_pack(step, true);
    timed->step_count += !grid_is_empty(step->slots);
  }
  TRY(client_call(run->client, run_timed, timed));
  kiln_status status = server_elapsed(server, timed->start, timed->end, seconds);
  server_unmark(server, timed->start);
  server_unmark(server, timed->end);
  return status;
}

static kiln_status time_candidate(const TuningRun *run, int candidate, int repeats, double *seconds) {
  const Tuning *tuning = run->context;
  const Configuration *configuration = &tuning->built[candidate];
  OperandScope scope = {configuration, &tuning->kernel->base.signature, tuning->arguments, NULL};
  TimedLaunch *timed = calloc(1, sizeof *timed);
  if (!timed)
    return out_of_host_memory();
  timed->step_count = 0;
  timed->repeats = repeats;
  kiln_handle *workspace = NULL;
  kiln_status status =
      configuration->temporary_count ? workspace_allocate(&scope, run->client->device, &workspace) : KILN_OK;
  scope.workspace = workspace;
  if (status == KILN_OK)
    status = time_steps(run, &scope, timed, seconds);
  kiln_handle_release(workspace);
  free(timed);
  return status;
}

static const char *candidate_name(const TuningRun *run, int candidate) {
  const Tuning *tuning = run->context;
  return tuning->candidates.items[tuning->ranks[candidate]].text;
}

static void note_timing(const TuningRun *run, int candidate, kiln_status status, double seconds) {
  const Tuning *tuning = run->context;
  kiln_candidate_report *row = &tuning->rows[tuning->ranks[candidate]];
  row->fate = KILN_FATE_TIMED;
  row->seconds = seconds;
  if (status != KILN_OK)
    note_failure(row, status);
}

/* Choosing */

/* Whether the launch touches only a small part of large outputs, as when it sets one row of a table. Copies
 * of those would be out of all proportion to it. Nothing is known of a template's body. */
static bool writes_sparsely(const Tuning *tuning) {
  const Routine *routine = tuning->kernel->routine;
  double output_bytes = 0;
  for (int i = 0; i < routine->parameters.count; i++) {
    const View *view = &tuning->arguments->views[i];
    if (!is_written(routine->parameters.items[i].declared.role))
      continue;
    double bytes = view->bytes;
    for (int axis = 0; axis < view->rank; axis++)
      bytes *= (double)view->shape[axis];
    output_bytes += bytes;
  }
  Workload work;
  return output_bytes > 16 << 20 && !tuning->kernel->body &&
         candidate_estimate(tuning->request, &tuning->candidates.items[0].candidate, &work) == KILN_OK &&
         work.is_fixed && work.programs * work.accessed_bytes < output_bytes / 16;
}

static int count_to_time(const Tuning *tuning) {
  const Device *device = tuning->client->device;
  const CandidateList *candidates = &tuning->candidates;
  /* What a timed run prints could not be taken back. */
  if (device->tuning == KILN_TUNING_OFF || device->target->is_reference || !candidates->has_work ||
      candidates->prints || tuning->kernel->is_untimed)
    return 1;
  if (device->tuning == KILN_TUNING_ON && writes_sparsely(tuning))
    return 1;
  int most = MAX_TIMED;
  if (device->tuning == KILN_TUNING_ON)
    most = device->target->is_predictable     ? MAX_TIMED_IF_PREDICTABLE
           : device->target->loading_compiles ? MAX_TIMED_IF_LOADING_COMPILES
                                              : most;
  return device->tuning == KILN_TUNING_FULL || candidates->count < most ? candidates->count : most;
}

/* Half of the budget is for compiling, and half for timing. */
static kiln_status build_and_time(Tuning *tuning, Candidate *best, Configuration *configuration) {
  const Routine *routine = tuning->kernel->routine;
  const Device *device = tuning->client->device;
  double half_budget = device->tuning_seconds / 2;
  if (device->tuning == KILN_TUNING_ON && device->target->is_predictable)
    half_budget /= 5;
  kiln_role roles[MAX_PARAMETERS];
  for (int i = 0; i < routine->parameters.count; i++)
    roles[i] = routine->parameters.items[i].declared.role;
  TuningRun run = {.client = tuning->client,
                   .name = routine->name,
                   .arg_count = routine->parameters.count,
                   .views = tuning->arguments->views,
                   .roles = roles,
                   .time = time_candidate,
                   .candidate_name = candidate_name,
                   .report = note_timing,
                   .context = tuning};
  int wanted = count_to_time(tuning);
  tuning->could_not_time = wanted > 1 && (tuning->dispatch->has_no_data ||
                                          client_is_capturing(tuning->client) || !tuning_run_open(&run));
  tuning->start = clock_seconds();
  tuning->deadline = tuning->start + half_budget;
  kiln_status status = build_best_ranked(tuning, tuning->could_not_time ? 1 : wanted);
  int winner = 0;
  run.candidate_count = tuning->built_count;
  if (status == KILN_OK && run.candidate_count > 1)
    status = tuning_run_time(&run, clock_seconds() + half_budget, &winner);
  tuning_run_close(&run);
  if (status == KILN_OK) {
    *best = tuning->candidates.items[tuning->ranks[winner]].candidate;
    tuning->rows[tuning->ranks[winner]].is_winner = true;
    *configuration = tuning->built[winner];
    tuning->built[winner] = (Configuration){0};
  }
  for (int i = 0; i < tuning->built_count; i++)
    configuration_clear(&tuning->built[i]);
  return status;
}

/* Remembering */

static bool is_worth_remembering(const Tuning *tuning) {
  const Device *device = tuning->client->device;
  const kiln_template *body = tuning->kernel->body;
  return device->cache.folder && device->tuning != KILN_TUNING_CHECK && tuning->candidates.count > 1 &&
         tuning->candidates.has_work && !(body && body->function); /* which no hash can stand for */
}

/* Launches share a result if they allow the same `tune` values and have the same tile sizes. The proposals
 * may differ within a bucket, so they are left out. The candidates must not have been ranked yet. */
static kiln_status result_key(const Tuning *tuning, Hash *key) {
  const RankedCandidate *items = tuning->candidates.items;
  const size_t size = sizeof items->candidate.values;
  *key = device_tuning_key(tuning->client->device, tuning->dispatch->key);
  *key = hash_add(*key, &tuning->request->splitting, sizeof(Splitting));
  for (int i = 0; i < tuning->candidates.count; i++)
    if (i == 0 || memcmp(items[i].candidate.values, items[i - 1].candidate.values, size) != 0)
      *key = hash_add(*key, items[i].candidate.values, size);
  Function *function = NULL;
  TRY(candidate_elaborate(tuning->request, &items[0].candidate, &function));
  kiln_status status = function_hash(tuning->kernel, function, key);
  ir_destroy(function);
  return status;
}

/* Whether a listed candidate has the same `tune` values. The knobs may differ, since proposals vary within a
 * bucket, and the compiler checks those itself. */
static bool has_listed_values(const CandidateList *list, const Candidate *candidate) {
  for (int i = 0; i < list->count; i++)
    if (memcmp(list->items[i].candidate.values, candidate->values, sizeof candidate->values) == 0)
      return true;
  return false;
}

/* Only an interrupt is a failure. Anything else that goes wrong leaves the configuration with no step. */
static kiln_status recall(const Tuning *tuning, Hash key, Configuration *configuration) {
  TuningReport report = {0};
  Candidate winner;
  kiln_status status = KILN_OK;
  if (cache_read(&tuning->client->device->cache, key, &report.bytes, &report.size) &&
      report_winner(report, &winner) == KILN_OK && has_listed_values(&tuning->candidates, &winner))
    status = candidate_configure(tuning->dispatch, tuning->request, &winner, configuration);
  if (configuration->step_count) {
    configuration->report = report.bytes;
    configuration->report_size = report.size;
  } else {
    free(report.bytes);
  }
  return status == KILN_ERROR_INTERRUPTED ? status : KILN_OK;
}

static kiln_status recall_or_tune(Tuning *tuning, Configuration *configuration) {
  bool remembers = is_worth_remembering(tuning);
  Hash key = {0};
  if (remembers) {
    TRY(result_key(tuning, &key));
    TRY(recall(tuning, key, configuration));
    if (configuration->step_count)
      return KILN_OK;
  }
  size_t count = (size_t)tuning->candidates.count;
  tuning->built = calloc(count, sizeof *tuning->built);
  tuning->ranks = calloc(count, sizeof *tuning->ranks);
  tuning->rows = calloc(count, sizeof *tuning->rows);
  if (!tuning->built || !tuning->ranks || !tuning->rows)
    return out_of_host_memory();
  candidates_rank(&tuning->candidates);
  for (size_t i = 0; i < count; i++) {
    tuning->rows[i].configuration = tuning->candidates.items[i].text;
    tuning->rows[i].cost = tuning->candidates.items[i].cost;
  }
  Candidate best;
  TuningReport report = {0};
  TRY(build_and_time(tuning, &best, configuration));
  TRY(report_pack(&best, tuning->rows, count, &report));
  configuration->report = report.bytes;
  configuration->report_size = report.size;
  if (tuning->could_not_time && tuning->dispatch->takes_guess)
    configuration->guess_cost = tuning->candidates.items[0].cost;
  if (remembers && !tuning->could_not_time)
    cache_write(&tuning->client->device->cache, key, report.bytes, report.size);
  return KILN_OK;
}

kiln_status tuner_configure(const Dispatch *dispatch, const CompileRequest *request,
                            Configuration *configuration) {
  Tuning tuning = {.dispatch = dispatch,
                   .request = request,
                   .client = dispatch->client,
                   .kernel = request->kernel,
                   .arguments = dispatch->arguments,
                   .lock = PTHREAD_MUTEX_INITIALIZER};
  TRY(candidates_list(request, &tuning.candidates));
  kiln_status status = recall_or_tune(&tuning, configuration);
  if (status == KILN_OK)
    configuration->steps[0].is_provisional = !tuning.candidates.has_work;
  log_message(KILN_LOG_PROGRESS, "%s", "");
  free(tuning.built);
  free(tuning.ranks);
  for (int i = 0; tuning.rows && i < tuning.candidates.count; i++)
    free((char *)tuning.rows[i].reason);
  free(tuning.rows);
  candidates_free(&tuning.candidates);
  return status;
}
