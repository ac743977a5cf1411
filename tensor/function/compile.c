/* Compiling and tuning a program's launches.
 *
 * First every launch gets code, on all threads at once: the tuner's result if the cache has one, and else its
 * best-ranked candidate, as a guess. Then one budget goes to timing the guesses, those that are predicted to take
 * longest first. What the budget did not reach is remembered, so that no later trace or process goes on from
 * there. */
#include "tensor/function/program.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "runtime/capture.h"
#include "runtime/jit/job.h"
#include "tensor/graph/executor.h"

#include <math.h>
#include <stdlib.h>

/* A guess that takes less than this share of all guesses' time is not worth timing. */
static const double least_share = 0.01;

/* A tuning that starts within this share of the budget may go on for the rest. Where the cost model is good, timing
 * gains less. */
static const double starting_share = 0.4, predictable_starting_share = 0.1;

/* A GPU's tuning is mostly compiling, which leaves its timings undisturbed, so this many go on at once. */
enum { GPU_TUNINGS = 4 };

typedef struct Guess {
  int launch;  /* the first that has it */
  double cost; /* of all those together */
} Guess;

typedef struct Compilation {
  kiln_backend *backend;
  Program *program;
  int count;             /* of the launches */
  kiln_handle *views;    /* by buffer: its place in the regions' present memory */
  kiln_handle **handles; /* by buffer: the address of that */
  int *leaders;          /* by launch: the first with the same kernel and shapes, and so with the same code */
  int *slots;            /* by launch: its slot of the faults */
  atomic_int next, done;

  Guess *guesses; /* those to time, with the costliest first */
  int guess_count;
  int *guessers; /* by launch: the first with the same guess, or -1 if it has none */
  double deadline;
  pthread_mutex_t lock; /* of the failure */
  Failure failure;
} Compilation;

static const ScheduleLaunch *launch_at(const Compilation *c, int index) {
  return &c->program->schedule.launches.items[index];
}

static PreparedLaunch *prepared_at(const Compilation *c, int index) {
  int rest = index - c->program->checking_launches;
  return rest < 0 ? sequence_launch(c->program->checking, index)
                  : sequence_launch(c->program->sequence, rest);
}

static kiln_status prepare(const Compilation *c, int index, bool is_hurried) {
  const Program *program = c->program;
  const ScheduleLaunch *launch = launch_at(c, index);
  if (!launch->kernel)
    return KILN_OK;
  kiln_arg args[MAX_PARAMETERS];
  RegionOffset places[MAX_PARAMETERS];
  schedule_bind_args(&(ScheduleRun){&program->schedule, .blank = c->backend->blank}, launch, c->handles,
                     args);
  for (int i = 0; i < launch->arg_count; i++) {
    int buffer = program->schedule.args.items[launch->first_arg + i].buffer;
    places[i] = buffer == NO_BUFFER ? (RegionOffset){.region = NO_REGION} : program->places[buffer];
  }
  if (launch->check.op) {
    int faults = fixed_region(program, REGION_FAULTS);
    args[launch->faults_arg] = fault_record_arg(program->regions[faults].handle);
    args[launch->faults_arg + 1].scalar.i = c->slots[index];
    places[launch->faults_arg] = (RegionOffset){.region = faults};
  }
  kiln_client client = c->backend->writer;
  client.specialization.float_type = (uint8_t)launch->float_type;
  if (launch->kernel->variant.size) {
    client.variant = launch->kernel->variant;
    TRY(specialize_variant(&client.variant, &client.specialization));
  }
  LaunchRequest request = {launch->kernel->kernel,
                           args,
                           places,
                           (size_t)launch->arg_count,
                           {.region = fixed_region(program, REGION_WORKSPACE)},
                           is_hurried};
  return launch_prepare(&client, &request, prepared_at(c, index));
}

/* Compiling */

static bool are_alike(const Compilation *c, int a, int b) {
  const ScheduleLaunch *first = launch_at(c, a), *second = launch_at(c, b);
  const ScheduleArg *args = c->program->schedule.args.items;
  bool alike = first->kernel == second->kernel;
  for (int i = 0; alike && i < first->arg_count; i++)
    alike = args[first->first_arg + i].kind == SCHEDULE_SCALAR ||
            layout_same_shape(&args[first->first_arg + i].layout, &args[second->first_arg + i].layout);
  return alike;
}

/* A launch that fails here fails again when all are prepared in turn, and is reported then. */
static void *compile_leaders(void *context) {
  Compilation *c = context;
  InterruptTimer timer = {0};
  for (int index; (index = c->next++) < c->count;) {
    if (c->leaders[index] == index &&
        (interrupt_poll(&timer) != KILN_OK || prepare(c, index, true) == KILN_ERROR_INTERRUPTED))
      break;
    log_message(KILN_LOG_PROGRESS, "compiling a function: launch %d of %d", ++c->done, c->count);
  }
  return NULL;
}

static kiln_status compile_all(Compilation *c) {
  int kinds = 0;
  for (int i = 0, slot = 0; i < c->count; i++) {
    int leader = 0;
    while (leader < i && (c->leaders[leader] != leader || !are_alike(c, leader, i)))
      leader++;
    c->leaders[i] = leader;
    c->slots[i] = launch_at(c, i)->check.op ? slot++ : 0;
    kinds += leader == i;
  }
  const Device *device = c->backend->client->device;
  if (kinds > 1 && channel_is_thread_safe(&device->channel) && !device->target->is_reference)
    TRY(run_on_threads(kinds, compile_leaders, c));
  for (int i = 0; i < c->count; i++)
    TRY(prepare(c, i, true));
  return KILN_OK;
}

/* Tuning */

static bool is_same_guess(const Compilation *c, int a, int b) {
  return prepared_at(c, b)->guess_cost > 0 && launch_at(c, a)->kernel == launch_at(c, b)->kernel &&
         hash_equal(prepared_at(c, a)->key, prepared_at(c, b)->key);
}

static int costliest_first(const void *a, const void *b) {
  const Guess *first = a, *second = b;
  return first->cost == second->cost ? first->launch - second->launch : first->cost < second->cost ? 1 : -1;
}

/* Returns the cost of them all. */
static double list_guesses(Compilation *c) {
  double all = 0;
  for (int i = 0; i < c->count; i++) {
    double cost = prepared_at(c, i)->guess_cost;
    Guess *guess = c->guesses, *end = c->guesses + c->guess_count;
    while (cost > 0 && guess < end && !is_same_guess(c, guess->launch, i))
      guess++;
    if (cost > 0 && guess == end)
      c->guesses[c->guess_count++] = (Guess){.launch = i};
    guess->cost += cost;
    c->guessers[i] = cost > 0 ? guess->launch : -1;
    all += cost;
  }
  qsort(c->guesses, (size_t)c->guess_count, sizeof *c->guesses, costliest_first);
  return all;
}

/* It stands for the program's kernels at any sizes, in any process. */
static Hash program_key(const Compilation *c) {
  Hash key = hash_add_text((Hash){0}, "guesses");
  for (int i = 0; i < c->count; i++)
    key = hash_add_text(key, launch_at(c, i)->kernel->description);
  return device_tuning_key(c->backend->client->device, key);
}

/* A guess is left for one program only, since it may take most of another's time. */
static Hash guess_key(const Compilation *c, Hash program, int launch) {
  return hash_add(hash_add_text(program, launch_at(c, launch)->kernel->description),
                  &prepared_at(c, launch)->key, sizeof(Hash));
}

static bool was_left_before(const Compilation *c, Hash key) {
  char *bytes = NULL;
  bool is_on_disk = cache_read(&c->backend->client->device->cache, key, &bytes, &(size_t){0});
  free(bytes);
  return is_on_disk || hash_equal(c->backend->algorithms[key.low % ALGORITHM_CACHE_SLOTS].key, key);
}

static void keep_guesses_worth_timing(Compilation *c, Hash program, double all) {
  int kept = 0;
  for (int i = 0; i < c->guess_count && c->guesses[i].cost >= least_share * all; i++)
    if (!was_left_before(c, guess_key(c, program, c->guesses[i].launch)))
      c->guesses[kept++] = c->guesses[i];
  c->guess_count = kept;
}

static void remember_guesses_left(const Compilation *c, Hash program) {
  for (int i = 0; i < c->count; i++) {
    if (c->guessers[i] != i || prepared_at(c, i)->guess_cost == 0)
      continue;
    Hash key = guess_key(c, program, i);
    c->backend->algorithms[key.low % ALGORITHM_CACHE_SLOTS] = (CachedAlgorithm){.key = key};
    cache_write(&c->backend->client->device->cache, key, "", 0);
  }
}

/* The tuner runs on whatever the temporaries hold, which zeros keep from being NaN or subnormal. */
static kiln_status clear_temporaries(const Compilation *c) {
  const Program *program = c->program;
  kiln_status status = KILN_OK;
  for (int i = 0; i < program->region_count && status == KILN_OK; i++) {
    int64_t bytes = (int64_t)program->region_bytes[i];
    if (i != fixed_region(program, REGION_ARENA) && i < program->first_result_region)
      continue;
    kiln_arg memory = {program->regions[i].handle, KILN_U8, 1, .shape = &bytes};
    kiln_tensor *zeros = kiln_zeros(c->backend, &bytes, 1, KILN_U8);
    status = kiln_evaluate_into(&zeros, &memory, 1);
  }
  return status;
}

static void *tune_guesses(void *context) {
  Compilation *c = context;
  kiln_status status = KILN_OK;
  for (int index; status == KILN_OK && (index = c->next++) < c->guess_count && clock_seconds() < c->deadline;)
    for (int i = 0; i < c->count && status == KILN_OK; i++)
      status = c->guessers[i] == c->guesses[index].launch ? prepare(c, i, false) : KILN_OK;
  pthread_mutex_lock(&c->lock);
  failure_keep(&c->failure, status);
  pthread_mutex_unlock(&c->lock);
  return NULL;
}

static kiln_status tune_costliest(Compilation *c) {
  const Device *device = c->backend->client->device;
  double all = list_guesses(c);
  bool has_budget = device->tuning == KILN_TUNING_ON, is_predictable = device->target->is_predictable;
  if (all == 0 || client_is_capturing(&c->backend->writer))
    return KILN_OK;
  Hash program = program_key(c);
  if (has_budget)
    keep_guesses_worth_timing(c, program, all);
  if (c->guess_count == 0)
    return KILN_OK;
  TRY(clear_temporaries(c));
  c->next = 0;
  c->deadline = has_budget
                    ? clock_seconds() + device->tuning_seconds *
                                            (is_predictable ? predictable_starting_share : starting_share)
                    : INFINITY;
  bool overlaps = device->server.mark && channel_is_thread_safe(&device->channel);
  failure_keep(&c->failure, run_on_threads(overlaps ? GPU_TUNINGS : 1, tune_guesses, c));
  TRY(failure_take(&c->failure));
  remember_guesses_left(c, program);
  return KILN_OK;
}

static kiln_status compile_and_tune(Compilation *c) {
  Program *program = c->program;
  for (int i = 0; i < program->schedule.buffers.count; i++) {
    const Region *region = &program->regions[program->places[i].region];
    size_t offset = region->offset + program->places[i].offset;
    c->views[i] =
        (kiln_handle){.owners = 1,
                      .device = region->handle->device,
                      .address = offset ? region->handle->address + offset : region->handle->address,
                      .size = program->schedule.buffers.items[i].bytes};
    c->handles[i] = &c->views[i];
  }
  TRY(compile_all(c));
  TRY(tune_costliest(c));
  size_t *workspace = &program->region_bytes[fixed_region(program, REGION_WORKSPACE)];
  for (int i = 0; i < c->count; i++) {
    *workspace =
        prepared_at(c, i)->workspace_bytes > *workspace ? prepared_at(c, i)->workspace_bytes : *workspace;
    program->launch_count += launch_at(c, i)->kernel != NULL;
  }
  return KILN_OK;
}

kiln_status program_compile(kiln_backend *backend, Program *program) {
  size_t buffers = (size_t)program->schedule.buffers.count + 1,
         launches = (size_t)program->schedule.launches.count;
  Compilation c = {backend,
                   program,
                   (int)launches,
                   calloc(buffers, sizeof *c.views),
                   calloc(buffers, sizeof *c.handles),
                   calloc(launches + 1, sizeof *c.leaders),
                   .slots = calloc(launches + 1, sizeof *c.slots),
                   .guesses = calloc(launches + 1, sizeof *c.guesses),
                   .guessers = calloc(launches + 1, sizeof *c.guessers),
                   .lock = PTHREAD_MUTEX_INITIALIZER};
  Device *device = backend->client->device;
  program->checking = sequence_create(device, program->checking_launches, program->region_count);
  program->sequence = sequence_create(device, c.count - program->checking_launches, program->region_count);
  kiln_status status = program->checking && program->sequence && c.views && c.handles && c.leaders &&
                               c.slots && c.guesses && c.guessers
                           ? compile_and_tune(&c)
                           : out_of_host_memory();
  log_message(KILN_LOG_PROGRESS, "%s", "");
  if (status == KILN_OK) {
    schedule_free(&program->schedule);
  } else {
    sequence_destroy(program->sequence);
    sequence_destroy(program->checking);
    program->checking = program->sequence = NULL;
  }
  free(c.guessers);
  free(c.guesses);
  free(c.slots);
  free(c.leaders);
  free(c.handles);
  free(c.views);
  return status;
}
