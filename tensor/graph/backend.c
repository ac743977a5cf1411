#include "tensor/graph/backend.h"

#include "base/fork.h"
#include "tensor/graph/bounds.h"
#include "tensor/graph/planner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Fork waits for every op in progress, or the child would inherit a lock that nobody holds. */
static struct {
  pthread_mutex_t lock;
  kiln_backend *first;
} backends = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void before_fork(void) {
  pthread_mutex_lock(&backends.lock);
  for (kiln_backend *backend = backends.first; backend; backend = backend->next)
    pthread_mutex_lock(&backend->lock);
}

static void after_fork_in_parent(void) {
  for (kiln_backend *backend = backends.first; backend; backend = backend->next)
    pthread_mutex_unlock(&backend->lock);
  pthread_mutex_unlock(&backends.lock);
}

/* A recursive lock knows its owner by an id that the child's thread does not have. */
static void after_fork_in_child(void) {
  for (kiln_backend *backend = backends.first; backend; backend = backend->next)
    backend->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  pthread_mutex_unlock(&backends.lock);
}

WATCHES_FORKS(FORK_BACKENDS) static void watch_forks(void) {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void add_backend(kiln_backend *backend) {
  pthread_mutex_lock(&backends.lock);
  backend->next = backends.first;
  backends.first = backend;
  pthread_mutex_unlock(&backends.lock);
}

static void remove_backend(kiln_backend *backend) {
  pthread_mutex_lock(&backends.lock);
  kiln_backend **link = &backends.first;
  while (*link != backend)
    link = &(*link)->next;
  *link = backend->next;
  pthread_mutex_unlock(&backends.lock);
}

static void destroy(kiln_backend *backend) {
  remove_backend(backend);
  planner_destroy(backend->planner);
  kernel_cache_free(&backend->kernels);
  bounds_free(backend->checks);
  kiln_handle_release(backend->blank);
  kiln_client_release(backend->client);
  pthread_mutex_destroy(&backend->lock);
  free(backend);
}

static kiln_status choose_types(const kiln_client *client, kiln_backend_options options,
                                kiln_backend *backend) {
  kiln_type own_int = client->variant.int_type ? client->specialization.int_type : KILN_I64;
  backend->float_type = options.float_type ? options.float_type : client->specialization.float_type;
  backend->int_type = options.int_type ? options.int_type : own_int;
  backend->bool_type = options.bool_type ? options.bool_type : KILN_BOOL;
  if (!is_float(backend->float_type) || is_fp8(backend->float_type))
    return fail(KILN_ERROR_ARGUMENT, "a backend's float type must be f16, bf16, f32 or f64");
  if (!is_integer(backend->int_type))
    return fail(KILN_ERROR_ARGUMENT, "a backend's int type must be one of i8 to i64, or u8 to u64");
  if (!(kind_of(backend->bool_type) & (KIND_BOOL | KIND_UNSIGNED)))
    return fail(KILN_ERROR_ARGUMENT, "a backend's bool type must be bool, or one of u8 to u64");
  return KILN_OK;
}

static kiln_status set_up(kiln_client *client, const kiln_backend_options *given, kiln_backend *backend) {
  kiln_backend_options options = {0};
  if (given)
    TRY(copy_sized(given, "kiln_backend_options", &options, sizeof options));
  TRY(choose_types(client, options, backend));
  TRY(client_create(client->device, &client->variant, client->stream, &backend->client));
  backend->client->recording = client->recording;
  backend->writer = *backend->client;
  /* Otherwise a failed write could go unnoticed, and leave a tensor with memory that was never written. */
  backend->writer.awaits_server = true;
  backend->writer.specialization.int_type = KILN_I64;
  const kiln_device *device = kiln_client_device(client);
  snprintf(backend->name, sizeof backend->name, "jit<%s>", device->runtime);
  backend->traits = device_traits(device);
  backend->planner = planner_create(backend);
  return backend->planner ? kiln_handle_create(client, sizeof(double), &backend->blank)
                          : out_of_host_memory();
}

kiln_status kiln_backend_create(kiln_client *client, const kiln_backend_options *options,
                                kiln_backend **backend) {
  CLEAR_RESULT(backend);
  REQUIRE_POINTERS(client && backend);
  kiln_backend *created = calloc(1, sizeof *created);
  if (!created)
    return out_of_host_memory();
  created->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  created->references = 1;
  created->fuses = true;
  add_backend(created);
  kiln_status status = set_up(client, options, created);
  if (status == KILN_OK)
    *backend = created;
  else
    destroy(created);
  return status;
}

/* Only the holder can find its own id there, so this needs no ordering. */
static bool is_held(const kiln_backend *backend) {
  return pthread_equal(atomic_load_explicit(&backend->holder, memory_order_relaxed), pthread_self());
}

static void deepen_hold(kiln_backend *backend) {
  if (backend->lock_depth++ == 0)
    atomic_store_explicit(&backend->holder, pthread_self(), memory_order_relaxed);
}

void backend_lock(kiln_backend *backend) {
  if (!is_held(backend))
    pthread_mutex_lock(&backend->lock);
  deepen_hold(backend);
}

kiln_status backend_lock_unless_interrupted(kiln_backend *backend) {
  if (!is_held(backend))
    TRY(interrupt_lock(&backend->lock));
  deepen_hold(backend);
  return KILN_OK;
}

void backend_unlock(kiln_backend *backend) {
  if (--backend->lock_depth)
    return;
  bool is_unused = backend->references == 0;
  GraphNode *foreign = backend->foreign;
  backend->foreign = NULL;
  atomic_store_explicit(&backend->holder, 0, memory_order_relaxed);
  pthread_mutex_unlock(&backend->lock);
  for (GraphNode *older; foreign; foreign = older) {
    older = foreign->older;
    kiln_handle_release(foreign->handle);
    free(foreign);
  }
  if (is_unused)
    destroy(backend);
}

void kiln_backend_release(kiln_backend *backend) {
  if (!backend)
    return;
  backend_lock(backend);
  backend->references--;
  backend_unlock(backend);
}

kiln_status kiln_backend_describe(kiln_backend *backend, kiln_backend_info *info) {
  REQUIRE_POINTERS(backend && info);
  kiln_backend_info facts;
  TRY(copy_sized(info, "kiln_backend_info", &facts, sizeof facts));
  backend_lock(backend);
  facts = (kiln_backend_info){.size = info->size,
                              .name = backend->name,
                              .client = backend->client,
                              .float_type = backend->float_type,
                              .int_type = backend->int_type,
                              .bool_type = backend->bool_type,
                              .fuses = backend->fuses,
                              .launches = backend->launches,
                              .plans = backend->kernels.created,
                              .reuses = backend->reuses};
  backend_unlock(backend);
  memcpy(info, &facts, facts.size < sizeof facts ? facts.size : sizeof facts);
  return KILN_OK;
}

void kiln_backend_seed(kiln_backend *backend, uint64_t seed) {
  if (!backend)
    return;
  backend_lock(backend);
  backend->seed = seed;
  backend->random_position = 0;
  backend_unlock(backend);
}

void kiln_backend_set_fusion(kiln_backend *backend, bool fuses) {
  if (!backend)
    return;
  backend_lock(backend);
  backend->fuses = fuses;
  backend_unlock(backend);
}

static kiln_status evaluate_held(kiln_backend *backend) {
  size_t count = 0;
  for (const GraphNode *node = backend->newest; node; node = node->older)
    count += node->holders > 0;
  if (count == 0)
    return KILN_OK;
  GraphNode **held = malloc(count * sizeof *held);
  if (!held)
    return out_of_host_memory();
  count = 0;
  for (GraphNode *node = backend->newest; node; node = node->older)
    if (node->holders)
      held[count++] = node;
  kiln_status status = evaluate_nodes(backend, held, count);
  free(held);
  return status;
}

kiln_status kiln_backend_sync(kiln_backend *backend) {
  REQUIRE_POINTERS(backend);
  kiln_client *client = backend->client;
  TRY(backend_lock_unless_interrupted(backend));
  kiln_status status = evaluate_held(backend);
  bool has_checks = bounds_are_open(backend);
  if (status == KILN_OK && has_checks)
    status = bounds_resolve(backend);
  if (status == KILN_OK)
    status = bounds_report(backend, NULL);
  backend_unlock(backend);
  return status == KILN_OK && !has_checks ? kiln_client_sync(client) : status;
}
