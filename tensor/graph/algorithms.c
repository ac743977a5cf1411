/* Autotuning among an op's algorithms. They are the candidates of an operation set, and each builds and
 * evaluates its own result. The choice is made when the op is called, so the winner's launches are pending,
 * and fuse, like any others. */
#include "runtime/arguments.h"
#include "tensor/graph/backend.h"

#include <inttypes.h>
#include <kiln/autotune.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct AlgorithmChoice {
  OpCall *op;
  const Algorithm *algorithms;
  const void *context;
  int winner;
} AlgorithmChoice;

static Hash add_tensor(Hash hash, const kiln_tensor *x) {
  uint8_t facts[1 + 2 * KILN_MAX_RANK] = {(uint8_t)(x->type << 1 | (packed_scheme(x) != NULL))};
  for (int axis = 0; axis < x->layout.rank; axis++) {
    facts[1 + 2 * axis] = size_bucket(x->layout.shape[axis]);
    facts[2 + 2 * axis] = x->layout.shape[axis] > 1 && llabs(x->layout.strides[axis]) == 1;
  }
  return hash_add(hash, facts, 1 + 2 * (size_t)x->layout.rank);
}

static kiln_status run_algorithm(void *context, size_t algorithm, kiln_client *client, const kiln_arg *args,
                                 size_t arg_count) {
  AlgorithmChoice *choice = context;
  OpCall *op = choice->op;
  (void)args, (void)arg_count;
  /* Candidates are timed on a client of the tuner's own. A call on the backend's client is the winner's real
   * run, which is left pending instead. */
  if (client == op->backend->client) {
    choice->winner = (int)algorithm;
    return KILN_OK;
  }
  kiln_scope_begin();
  kiln_scope_begin();
  op_evaluate_now(op, kiln_scope_end(choice->algorithms[algorithm].build(op, choice->context)));
  kiln_scope_end(NULL);
  kiln_tensor *failure = op->outermost->failure;
  kiln_status status = failure ? kiln_tensor_status(failure) : KILN_OK;
  kiln_tensor_release(failure);
  op->outermost->failure = NULL;
  return status;
}

static int autotune(AlgorithmChoice *choice, const char *name, Hash key, int count) {
  kiln_backend *backend = choice->op->backend;
  char checksum[40];
  snprintf(checksum, sizeof checksum, "%016" PRIx64 "%016" PRIx64, key.high, key.low);
  kiln_operation_set set = {
      sizeof set, name, checksum, .candidate_count = (size_t)count, .run = run_algorithm, .context = choice};
  bool was_autotuning = backend->is_autotuning;
  backend->is_autotuning = true;
  op_check(choice->op, kiln_client_autotune_execute(backend->client, &set, NULL, 0));
  backend->is_autotuning = was_autotuning;
  return choice->winner;
}

static bool can_autotune(const kiln_client *client) {
  return client->device->tuning != KILN_TUNING_OFF && !client->device->target->is_reference &&
         !client->recording;
}

kiln_tensor *op_choose(OpCall *op, const char *name, Tensors key, const Algorithm *algorithms, int count,
                       const void *context) {
  int algorithm = 0;
  if (op_ok(op) && count > 1 && can_autotune(op->backend->client) && !current_tracing(op->backend)) {
    Hash hash = hash_add_text((Hash){0}, name);
    for (int i = 0; i < count; i++)
      hash = hash_add_text(hash, algorithms[i].name);
    for (size_t i = 0; i < key.count; i++)
      hash = key.items[i] ? add_tensor(hash, key.items[i]) : hash_add_text(hash, NULL);
    CachedAlgorithm *cached = &op->backend->algorithms[hash.low % ALGORITHM_CACHE_SLOTS];
    algorithm = hash_equal(cached->key, hash)
                    ? cached->algorithm
                    : autotune(&(AlgorithmChoice){op, algorithms, .context = context}, name, hash, count);
    if (op_ok(op))
      *cached = (CachedAlgorithm){hash, algorithm};
  }
  return op_ok(op) ? algorithms[algorithm].build(op, context) : op->outermost->failure;
}
