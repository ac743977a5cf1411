#include "runtime/sequence.h"

#include "runtime/assertions.h"
#include "runtime/capture.h"
#include "runtime/dispatch.h"
#include "runtime/profile.h"

#include <string.h>

enum { MAX_GRAPHS = 8, MIN_GRAPH_LAUNCHES = 3 };

/* A slot that holds an offset, to which a run adds its region's address. */
typedef struct Relocation {
  int slot, region;
} Relocation;

typedef struct PreparedStep {
  Executable *executable;
  int64_t *slots; /* They are not packed yet, and share one allocation with the relocations. */
  Relocation *relocations;
  int relocation_count;
} PreparedStep;

/* A set of addresses that a sequence has run on, and from the second time, the server's graph for them. */
typedef struct KnownAddresses {
  Hash hash;
  bool has_graph;
  void *graph;
} KnownAddresses;

struct Sequence {
  Device *device;
  int launch_count, region_count;
  KnownAddresses known[MAX_GRAPHS]; /* The most recently used come first. */
  uintptr_t *addresses;             /* by region, for the run at hand */
  PreparedLaunch launches[];
};

/* Preparing */

static void clear(PreparedLaunch *prepared) {
  for (int i = 0; i < prepared->step_count; i++) {
    executable_release(prepared->steps[i].executable);
    free(prepared->steps[i].slots);
  }
  free(prepared->steps);
  *prepared = (PreparedLaunch){0};
}

typedef struct Preparation {
  kiln_client *client;
  const LaunchRequest *request;
  PreparedLaunch made;
} Preparation;

static void relocate(PreparedStep *step, int slot, RegionOffset place, const char *start) {
  if (place.region == NO_REGION)
    return;
  step->slots[slot] = (int64_t)((uintptr_t)step->slots[slot] - (uintptr_t)start + place.offset);
  step->relocations[step->relocation_count++] = (Relocation){slot, place.region};
}

static kiln_status add_step(Preparation *preparation, const LaunchStep *source, const int64_t *slots) {
  const LaunchRequest *request = preparation->request;
  const Signature *signature = &source->executable->artifact.signature;
  size_t slot_bytes = (size_t)signature->slot_count * sizeof *slots;
  if (grid_is_empty(slots))
    return KILN_OK;
  int64_t *own = malloc(slot_bytes + (size_t)signature->parameter_count * sizeof(Relocation));
  if (!own)
    return out_of_host_memory();
  PreparedStep *step = &preparation->made.steps[preparation->made.step_count++];
  *step = (PreparedStep){executable_retain(source->executable), memcpy(own, slots, slot_bytes),
                         (Relocation *)(own + signature->slot_count), 0};
  step_relocate(source, &(kiln_handle){.address = NULL}, own);
  for (int i = 0; i < signature->parameter_count; i++) {
    Operand operand = source->operands[i];
    int slot = signature->parameters[i].first_slot;
    if (operand.is_temporary)
      relocate(step, slot, request->workspace, NULL);
    else if (signature->parameters[i].declared.role != KILN_SCALAR)
      relocate(step, slot, request->places[operand.index], request->args[operand.index].handle->address);
  }
  return KILN_OK;
}

static kiln_status add_steps(Preparation *preparation, const Dispatch *dispatch,
                             const Configuration *configuration) {
  OperandScope scope = {configuration, &dispatch->kernel->signature, dispatch->arguments, NULL};
  preparation->made = (PreparedLaunch){calloc((size_t)configuration->step_count, sizeof(PreparedStep)), 0,
                                       workspace_size(&scope), dispatch->key, configuration->guess_cost};
  if (!preparation->made.steps)
    return out_of_host_memory();
  const int64_t *slots =
      configuration_is_direct(configuration) ? dispatch->arguments->launch.slots : dispatch->step_slots;
  for (int i = 0; i < configuration->step_count; i++) {
    TRY(add_step(preparation, &configuration->steps[i], slots));
    slots += configuration->steps[i].executable->artifact.signature.slot_count;
  }
  return KILN_OK;
}

static kiln_status prepare(void *context) {
  Preparation *preparation = context;
  const LaunchRequest *request = preparation->request;
  Arguments arguments;
  Dispatch dispatch = {preparation->client, request->kernel, &arguments, .has_no_data = request->is_hurried,
                       .takes_guess = request->is_hurried};
  const Configuration *configuration = NULL;
  TRY(dispatch_arguments(&dispatch, request->args, request->arg_count, &configuration));
  kiln_status status = add_steps(preparation, &dispatch, configuration);
  dispatch_release(&dispatch, configuration);
  return status;
}

kiln_status launch_prepare(kiln_client *client, const LaunchRequest *request, PreparedLaunch *prepared) {
  Preparation preparation = {client, request, {0}};
  kiln_status status = on_launch_stack(client, prepare, &preparation);
  clear(status == KILN_OK ? prepared : &preparation.made);
  if (status == KILN_OK)
    *prepared = preparation.made;
  return status;
}

Sequence *sequence_create(Device *device, int launch_count, int region_count) {
  size_t launch_bytes = (size_t)launch_count * sizeof(PreparedLaunch);
  Sequence *sequence = calloc(1, sizeof *sequence + launch_bytes + (size_t)region_count * sizeof(uintptr_t));
  if (!sequence)
    return NULL;
  sequence->device = device_retain(device);
  sequence->launch_count = launch_count;
  sequence->region_count = region_count;
  sequence->addresses = (uintptr_t *)&sequence->launches[launch_count];
  return sequence;
}

PreparedLaunch *sequence_launch(Sequence *sequence, int index) {
  return &sequence->launches[index];
}

static void forget(const Sequence *sequence, const KnownAddresses *known) {
  if (known->has_graph)
    sequence->device->server.forget(sequence->device->server.state, known->graph);
}

void sequence_destroy(Sequence *sequence) {
  if (!sequence)
    return;
  channel_drain(&sequence->device->channel);
  for (int i = 0; i < MAX_GRAPHS; i++)
    forget(sequence, &sequence->known[i]);
  for (int i = 0; i < sequence->launch_count; i++)
    clear(&sequence->launches[i]);
  device_release(sequence->device);
  free(sequence);
}

/* Running */

/* NOLINTBEGIN(bugprone-macro-parentheses): `step` is a declarator */
#define FOR_EACH_STEP(step, sequence)                                                                        \
  for (const PreparedLaunch *prepared = (sequence)->launches;                                                \
       prepared < (sequence)->launches + (sequence)->launch_count; prepared++)                               \
    for (const PreparedStep *step = prepared->steps; step && step < prepared->steps + prepared->step_count;  \
         step++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void bind(const Sequence *sequence, const PreparedStep *step, Launch *launch) {
  launch->executable = step->executable;
  memcpy(launch->slots, step->slots,
         (size_t)step->executable->artifact.signature.slot_count * sizeof(int64_t));
  for (const Relocation *each = step->relocations; each < step->relocations + step->relocation_count; each++)
    launch->slots[each->slot] =
        (int64_t)((uintptr_t)launch->slots[each->slot] + sequence->addresses[each->region]);
  launch_pack(launch, false);
}

static kiln_status record_graph(const kiln_server *server, const Sequence *sequence, KnownAddresses *known) {
  size_t count = 0;
  FOR_EACH_STEP (step, sequence)
    count++;
  if (count < MIN_GRAPH_LAUNCHES)
    return KILN_OK;
  Launch *launches = malloc(count * sizeof *launches), *next = launches;
  void **loaded = malloc(count * sizeof *loaded);
  const kiln_slot **slots = malloc(count * sizeof *slots);
  kiln_status status = launches && loaded && slots ? KILN_OK : out_of_host_memory();
  if (status == KILN_OK) {
    FOR_EACH_STEP (step, sequence) {
      bind(sequence, step, next);
      loaded[next - launches] = step->executable->loaded;
      slots[next - launches] = (const kiln_slot *)next->slots;
      next++;
    }
    status = server->record(server->state, loaded, slots, count, &known->graph);
    known->has_graph = status == KILN_OK;
  }
  free(slots);
  free(loaded);
  free(launches);
  return status;
}

/* Moves the run's addresses to the front of those that are known. Returns whether they were among them. A graph
 * that is pushed out may still be running, so it is waited for. */
static bool note_addresses(Channel *channel, Sequence *sequence, kiln_status *status) {
  KnownAddresses found = {
      .hash = hash_bytes(sequence->addresses, (size_t)sequence->region_count * sizeof(uintptr_t))};
  int place = 0;
  while (place < MAX_GRAPHS - 1 && !hash_equal(sequence->known[place].hash, found.hash))
    place++;
  bool is_known = hash_equal(sequence->known[place].hash, found.hash);
  if (is_known) {
    found = sequence->known[place];
  } else if (sequence->known[place].has_graph) {
    *status = channel_finish(channel, NULL);
    forget(sequence, &sequence->known[place]);
  }
  memmove(&sequence->known[1], sequence->known, (size_t)place * sizeof found);
  sequence->known[0] = found;
  return is_known;
}

typedef struct SequenceRun {
  kiln_client *client;
  Sequence *sequence;
  const Region *regions;
  bool must_finish;
} SequenceRun;

static kiln_status run_each(const Sequence *sequence, kiln_status (*send)(const Launch *launch)) {
  InterruptTimer timer = {0};
  Launch launch;
  FOR_EACH_STEP (step, sequence) {
    bind(sequence, step, &launch);
    TRY(send(&launch));
    TRY(interrupt_poll(&timer));
  }
  return KILN_OK;
}

/* A driver cannot capture the launch of a graph, and a profile needs marks between the launches. */
static kiln_status send_all(Channel *channel, const SequenceRun *run) {
  Sequence *sequence = run->sequence;
  const kiln_server *server = channel->server;
  if (is_captured(channel)) {
    for (int i = 0; i < sequence->region_count; i++)
      TRY(capture_keep_memory(run->regions[i].handle));
    return run_each(sequence, capture_keep_and_launch);
  }
  KnownAddresses *known = sequence->known;
  kiln_status status = KILN_OK;
  bool is_known = server->record && !sequence->device->profile && note_addresses(channel, sequence, &status);
  TRY(status);
  if (is_known && !known->has_graph)
    TRY(record_graph(server, sequence, known));
  TRY(is_known && known->has_graph ? server->replay(server->state, known->graph)
                                   : run_each(sequence, launch_and_profile));
  FOR_EACH_STEP (step, sequence)
    if (has_failed_assertion(step->executable))
      return channel_finish(channel, NULL);
  return KILN_OK;
}

static kiln_status run_work(Channel *channel, void *context) {
  const SequenceRun *run = context;
  if (!run->must_finish)
    return send_all(channel, run);
  InterruptCheck held = interrupt_hold();
  kiln_status status = send_all(channel, run);
  interrupt_swap(held);
  return status;
}

static kiln_status call_channel(void *context) {
  SequenceRun *run = context;
  return client_call(run->client, run_work, run);
}

kiln_status sequence_run(kiln_client *client, Sequence *sequence, const Region *regions, bool must_finish) {
  for (int i = 0; i < sequence->region_count; i++)
    sequence->addresses[i] =
        regions[i].handle ? (uintptr_t)regions[i].handle->address + regions[i].offset : 0;
  if (client->stream)
    capture_collect(client->device);
  return on_launch_stack(client, call_channel, &(SequenceRun){client, sequence, regions, must_finish});
}
