/* A machine's compiler and server. The compiler stops after the LLVM passes that real GPUs get. */
#include "tests/simulator/machine.h"

#include "api/builtins.h"
#include "base/bits.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "runtime/support.h"
#include "targets/gpu/compiler.h"
#include "targets/host.h"

#include <stdlib.h>

typedef struct Simulator {
  const GpuMachine *machine;
  kiln_device facts;
  pthread_mutex_t lock; /* of the memory's list */
  Allocation *memory;
  Fiber fibers[MAX_THREADS];
} Simulator;

typedef struct Loaded {
  LoadedObject *object;
  KernelEntry *entry;
  LaunchPlan plan;
  Hash seed; /* from the code, so that a run does the same alone as among others */
} Loaded;

/* That of every GPU compiler. */
static kiln_status (*compile_for_gpu)(const Compiler *, Function *, const CompileOptions *, Code *);

static kiln_status compile(const Compiler *compiler, Function *function, const CompileOptions *options,
                           Code *code) {
  CompileOptions stopped = *options;
  if (options->stage == KILN_STAGE_ASM || options->stage == KILN_STAGE_BIN)
    stopped.stage = KILN_STAGE_LLVM;
  return compile_for_gpu(compiler, function, &stopped, code);
}

static void destroy(void *state) {
  Simulator *simulator = state;
  for (int i = 0; i < MAX_THREADS; i++)
    fiber_free(&simulator->fibers[i]);
  free(simulator);
}

static kiln_status allocate(void *state, size_t size, void **address) {
  Simulator *simulator = state;
  Allocation *allocation = malloc(sizeof *allocation);
  kiln_status status = allocation ? host_map(size, address) : out_of_host_memory();
  if (status != KILN_OK) {
    free(allocation);
    return status;
  }
  pthread_mutex_lock(&simulator->lock);
  *allocation = (Allocation){*address, size, simulator->memory};
  simulator->memory = allocation;
  pthread_mutex_unlock(&simulator->lock);
  return KILN_OK;
}

static void deallocate(void *state, void *address, size_t size) {
  Simulator *simulator = state;
  pthread_mutex_lock(&simulator->lock);
  Allocation **link = &simulator->memory;
  while ((*link)->start != address)
    link = &(*link)->next;
  Allocation *allocation = *link;
  *link = allocation->next;
  pthread_mutex_unlock(&simulator->lock);
  free(allocation);
  host_unmap(address, size);
}

static kiln_status load(void *state, const kiln_code *code, void **result) {
  const GpuMachine *machine = ((const Simulator *)state)->machine;
  int cluster_size = (int)max64(((const LaunchPlan *)code->reserved)->persistent_group, 1);
  if (code->threads * cluster_size > MAX_THREADS || cluster_size > MAX_BLOCKS ||
      code->threads % (1 << machine->lane_bits) || code->shared_bytes > machine->shared_bytes)
    return fail(KILN_ERROR_LIMIT, "a block cannot have %d threads and %d bytes of shared memory",
                code->threads, code->shared_bytes);
  Loaded *loaded = malloc(sizeof *loaded);
  if (!loaded)
    return out_of_host_memory();
  const char *seed = getenv("KILN_SIMULATOR_SEED");
  *loaded = (Loaded){.plan = *(const LaunchPlan *)code->reserved,
                     .seed = hash_add_text(hash_bytes(code->bytes, code->byte_count), seed ? seed : "")};
  kiln_status status = load_kernel(code, &loaded->object, &loaded->entry);
  if (status == KILN_OK)
    *result = loaded;
  else
    free(loaded);
  return status;
}

static void unload(void *state, void *loaded) {
  (void)state;
  object_unload(((Loaded *)loaded)->object);
  free(loaded);
}

/* Clusters run one after another, first to last or last to first. */
static kiln_status run_grid(const Grid *grid, Fiber *fibers, uint64_t seed) {
  const int *blocks = grid->blocks;
  int64_t count = (int64_t)blocks[0] * blocks[1] * blocks[2];
  for (int64_t turn = 0; turn < count; turn += grid->cluster_size) {
    int64_t number = seed % 2 ? count - grid->cluster_size - turn : turn, row = number / blocks[0];
    int index[3] = {(int)(number % blocks[0]), (int)(row % blocks[1]), (int)(row / blocks[1])};
    TRY(run_cluster(grid, index, fibers, seed + (uint64_t)turn));
  }
  return KILN_OK;
}

static kiln_status execute(void *state, void *code, const kiln_slot *slots) {
  Simulator *simulator = state;
  Loaded *loaded = code;
  const LaunchPlan *plan = &loaded->plan;
  const GpuMachine *machine = simulator->machine;
  Grid grid = {.entry = loaded->entry,
               .plan = plan,
               .slots = slots,
               .blocks = {1, 1, 1},
               .cluster_size = (int)max64(plan->persistent_group, 1),
               .lanes = 1 << machine->lane_bits,
               .registers = machine->registers / plan->blocks};
  int64_t programs = slots[SLOT_PROGRAMS].i * slots[SLOT_PROGRAMS + 1].i * slots[SLOT_PROGRAMS + 2].i;
  if (programs > INT32_MAX)
    return fail(KILN_ERROR_LIMIT, "the simulator runs fewer than 2^31 programs");
  if (plan->persistent_group)
    grid.blocks[0] = (int)round_up(min64(programs, machine->multiprocessors), plan->persistent_group);
  for (int axis = 0; axis < 3 && !plan->persistent_group; axis++)
    grid.blocks[axis] = (int)slots[SLOT_PROGRAMS + axis].i;
  for (int i = 0; i < plan->tensor_map_count; i++)
    TRY(encode_map(&plan->tensor_maps[i], slots, &grid.maps[i]));
  loaded->seed = hash_add_text(loaded->seed, "next launch");

  pthread_mutex_lock(&simulator->lock);
  grid.memory = simulator->memory;
  FloatMode mode = float_mode_enter();
  kiln_status status = run_grid(&grid, simulator->fibers, loaded->seed.low);
  float_mode_leave(mode);
  pthread_mutex_unlock(&simulator->lock);
  return status;
}

kiln_status register_machine(const GpuTarget *target, const char *name) {
  static const Target simulated = {.runtime = "simulator", .type = "gpu", .format = KILN_FORMAT_LLVM};
  static const LlvmTarget host = {
      .triple = "x86_64-unknown-linux-gnu", .cpu = "x86-64", .features = "", .passes = GPU_PASSES};
  Compiler *compiler = NULL;
  TRY(gpu_compiler_create(*target, host, NULL, &compiler));
  compile_for_gpu = compiler->compile;
  compiler->compile = compile;
  Simulator *simulator = calloc(1, sizeof *simulator);
  if (!simulator) {
    compiler->destroy(compiler);
    return out_of_host_memory();
  }
  simulator->machine = &target->machine;
  simulator->facts = (kiln_device){.size = sizeof(kiln_device),
                                   .name = name,
                                   .runtime = simulated.runtime,
                                   .type = simulated.type,
                                   .model = name,
                                   .features = simulator->machine->has.tma ? "sm_90 " : "",
                                   .memory = host_memory_size()};
  pthread_mutex_init(&simulator->lock, NULL);
  kiln_server server = {.size = sizeof server,
                        .state = simulator,
                        .device = &simulator->facts,
                        .load = load,
                        .unload = unload,
                        .execute = execute,
                        .destroy = destroy};
  host_serve_memory(&server);
  server.allocate = server.allocate_mapped = allocate;
  server.free = server.free_mapped = deallocate;
  Device *device = NULL;
  kiln_status status =
      device_create(&server, &simulated, compiler,
                    &(kiln_client_options){.tuning = KILN_TUNING_OFF, .cache_dir = ""}, &device);
  if (status != KILN_OK) {
    compiler->destroy(compiler);
    destroy(simulator);
    return status;
  }
  status = registry_add(&builtins, name, device);
  device_release(device);
  return status;
}
