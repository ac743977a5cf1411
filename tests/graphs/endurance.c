/* Eight threads run a million mixed ops: the same few graphs over and over, on two backends of one device,
 * while they pass a pending tensor among themselves. Once every kernel is compiled, memory must stay flat. */
#include "tests/graphs/graph.h"
#include "tests/support/test.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { THREADS = 8, BACKENDS = 2, GRAPHS = 12, FIRST_SEED = 1000, WARM_OPS = 100000, OPS = 1000000 };
enum { LONGEST_CHAIN = 1023, KIB = 1024, MIB = KIB * KIB };

static const GraphOptions options = {.max_elements = 200};
static kiln_backend *backends[BACKENDS];
static Outcome right_outcomes[GRAPHS];
static atomic_long ops_left, graphs, wrong_graphs;

/* It gains one after each graph. No thread reads it, so only the backend keeps its chain of ops short. */
static kiln_tensor *tally;
static pthread_mutex_t tally_lock = PTHREAD_MUTEX_INITIALIZER;

/* The old tally goes under the lock, or chance would decide which kernels its chain needs. */
static void count_graph(void) {
  kiln_tensor *one = kiln_scalar_int(1);
  pthread_mutex_lock(&tally_lock);
  kiln_tensor *old = tally;
  tally = kiln_add(old, one);
  kiln_tensor_release(old);
  pthread_mutex_unlock(&tally_lock);
  kiln_tensor_release(one);
}

static bool are_identical(const Outcome *a, const Outcome *b) {
  bool same = strcmp(a->script, b->script) == 0;
  for (int i = 0; same && i < a->reading_count; i++) {
    const TestTensor *left = &a->readings[i].tensor, *right = &b->readings[i].tensor;
    same = a->readings[i].is_rounded || memcmp(left->buffer, right->buffer, left->size) == 0;
  }
  return same;
}

static void *run_graphs(void *backend) {
  while (ops_left > 0) {
    long turn = graphs++ % GRAPHS;
    Outcome outcome = run_graph(backend, FIRST_SEED + (uint64_t)turn, options);
    wrong_graphs += !are_identical(&outcome, &right_outcomes[turn]);
    ops_left -= outcome.ops;
    outcome_free(&outcome);
    count_graph();
  }
  return NULL;
}

typedef struct Footprint {
  long heap_with_chain, heap, resident;
  kiln_memory_usage pool;
} Footprint;

static long heap_bytes(void) {
  struct mallinfo2 heap = mallinfo2();
  return (long)(heap.uordblks + heap.hblkhd);
}

/* Op by op, since a chain of each length would compile a kernel of its own. */
static int64_t read_tally(void) {
  int64_t counted = 0;
  kiln_backend_set_fusion(backends[0], false);
  CHECK_OK(kiln_to_host(tally, &counted, sizeof counted));
  kiln_backend_set_fusion(backends[0], true);
  return counted;
}

static Footprint footprint_after(long ops) {
  pthread_t threads[THREADS];
  ops_left = ops;
  for (int i = 0; i < THREADS; i++)
    REQUIRE(pthread_create(&threads[i], NULL, run_graphs, backends[i % BACKENDS]) == 0);
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
  CHECK_INT(wrong_graphs, 0);

  Footprint footprint = {heap_bytes(), .pool.size = sizeof footprint.pool};
  CHECK_INT(read_tally(), graphs);
  footprint.heap = heap_bytes();
  struct rusage usage;
  REQUIRE(getrusage(RUSAGE_SELF, &usage) == 0);
  footprint.resident = usage.ru_maxrss * KIB;
  kiln_backend_info info = {.size = sizeof info};
  REQUIRE_OK(kiln_backend_describe(backends[0], &info));
  REQUIRE_OK(kiln_client_memory_usage(info.client, &footprint.pool));
  return footprint;
}

static void a_million_ops_leave_memory_flat(void) {
  for (int i = 0; i < BACKENDS; i++)
    backends[i] = open_backend(test_device());
  for (int i = 0; i < GRAPHS; i++)
    right_outcomes[i] = run_graph(backends[0], FIRST_SEED + (uint64_t)i, options);
  /* The planner keeps its lists, so it first gets the longest chain that a reading can meet. */
  tally = kiln_from_host(backends[0], &(int64_t){-LONGEST_CHAIN}, NULL, 0, KILN_I64);
  for (int i = 0; i < LONGEST_CHAIN; i++)
    count_graph();
  CHECK_INT(read_tally(), 0);

  Footprint before = footprint_after(WARM_OPS), after = footprint_after(OPS);
  printf("%ld graphs; the heap went from %ld to %ld KiB, the peak resident size from %ld to %ld KiB, and the "
         "pool from %zu to %zu KiB\n",
         (long)graphs, before.heap / KIB, after.heap / KIB, before.resident / KIB, after.resident / KIB,
         before.pool.reserved / KIB, after.pool.reserved / KIB);
  CHECK(after.heap - before.heap < 32L * KIB);
  CHECK(after.heap_with_chain - after.heap < 2L * MIB);
  CHECK_INT(after.pool.used, before.pool.used);
  CHECK_INT(after.pool.reserved, before.pool.reserved);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* which hold on to freed memory */
  CHECK(after.resident - before.resident < 4L * MIB);
#endif

  kiln_tensor_release(tally);
  for (int i = 0; i < GRAPHS; i++)
    outcome_free(&right_outcomes[i]);
  for (int i = 0; i < BACKENDS; i++)
    kiln_backend_release(backends[i]);
}

int main(int argc, char **argv) {
  static const Test tests[] = {TEST(a_million_ops_leave_memory_flat)};
  setenv("KILN_TUNING", "off", 1);
  setenv("KILN_CHANNEL", "mutex", 1); /* the direct one is for a single thread */
  return test_main_on_device(argc, argv, tests, COUNT_OF(tests));
}
