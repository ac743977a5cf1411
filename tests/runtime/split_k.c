/* Split-K as a configuration: when the tuner offers it, its workspace, and its errors. The kernel suite checks
 * what the two kernels compute. */
#include "runtime/kernel.h"
#include "tests/runtime/support.h"

#include <string.h>

enum { SIDE = 16, DEPTH = 4096, INPUTS = SIDE * DEPTH, RESULTS = SIDE * SIDE };

typedef struct DeepMatmul {
  kiln_client *client;
  kiln_kernel *kernel;
  kiln_handle *a, *c;
} DeepMatmul;

static DeepMatmul deep_matmul(kiln_client_options options, const kiln_define *define) {
  kiln_client *client = new_client(options);
  return (DeepMatmul){client, kernel_named("deep_matmul", define), ramp(client, INPUTS, 1, 0),
                      zeros(client, RESULTS * sizeof(float))};
}

#define OPERANDS(matmul)                                                                                     \
  FLOATS((matmul)->a, SIDE, DEPTH), FLOATS((matmul)->a, DEPTH, SIDE), FLOATS((matmul)->c, SIDE, SIDE)

static kiln_status multiply(void *context, kiln_client *client) {
  const DeepMatmul *matmul = context;
  return LAUNCH(client, matmul->kernel, OPERANDS(matmul));
}

/* Runs the matmul, which adds to its result, and checks that it has now run `times` times. */
static size_t count_launches(DeepMatmul *matmul, int times) {
  kiln_timing *timings = NULL;
  size_t count = 0, launches = 0;
  REQUIRE_OK(kiln_client_start_profile(matmul->client));
  CHECK_OK(multiply(matmul, matmul->client));
  REQUIRE_OK(kiln_client_stop_profile(matmul->client, NULL, &timings, &count));
  for (size_t i = 0; i < count; i++)
    launches += timings[i].launches;
  kiln_free(timings);
  CHECK(holds_ramp(matmul->client, matmul->c, RESULTS, (float)(times * DEPTH), 0));
  return launches;
}

static int count_split_candidates(const DeepMatmul *matmul) {
  kiln_candidate_report *rows = NULL;
  size_t count = 0;
  int splits = 0;
  REQUIRE_OK(
      kiln_client_list_candidates(matmul->client, matmul->kernel, ARGS(OPERANDS(matmul)), &rows, &count));
  for (size_t i = 0; i < count; i++) {
    const char *knob = strstr(rows[i].configuration, "grid.split_k=");
    splits += knob && strcmp(knob, "grid.split_k=1") != 0 && rows[i].fate == KILN_FATE_TIMED;
  }
  kiln_free(rows);
  return splits;
}

/* With its tuning on `check`, the client also fails unless all candidates agree. */
static void a_lone_program_is_offered_a_split_that_takes_effect_once(void) {
  DeepMatmul matmul = deep_matmul((kiln_client_options){.tuning = KILN_TUNING_CHECK}, NULL);
  CHECK_INT(count_split_candidates(&matmul) > 0, matmul.client->device->compiler->cores > 1);
  count_launches(&matmul, 1);
  release_all();
}

/* The grid has one program more than a wave, so the candidates that are timed have all three kernels. */
static void stream_k_splits_only_the_last_wave(void) {
  kiln_client *client = new_client((kiln_client_options){.tuning = KILN_TUNING_CHECK});
  int64_t rows = SIDE * (client->device->compiler->cores + 1);
  kiln_kernel *kernel = kernel_named("deep_matmul", DEFINE("grid.stream_k", 2));
  kiln_handle *ones = ramp(client, rows * 256, 1, 0), *c = zeros(client, rows * SIDE * sizeof(float));
#define STREAMED FLOATS(ones, rows, 256), FLOATS(ones, 256, SIDE), FLOATS(c, rows, SIDE)
  CHECK_OK(LAUNCH(client, kernel, STREAMED));
  CHECK(holds_ramp(client, c, rows * SIDE, 256, 0));
  CHECK_CONTAINS(configuration_of(client, kernel, ARGS(STREAMED)), "grid.stream_k=2");
  release_all();
}

static void with_no_timing_nothing_is_split(void) {
  DeepMatmul matmul = deep_matmul((kiln_client_options){.tuning = KILN_TUNING_OFF}, NULL);
  CHECK_INT(count_launches(&matmul, 1), 1);
  release_all();
}

static void a_steady_loop_allocates_nothing_and_another_process_compiles_nothing(void) {
  for (int process = 0; process < 2; process++) {
    DeepMatmul matmul =
        deep_matmul((kiln_client_options){.cache_dir = temporary_path("splits")}, DEFINE("grid.split_k", 4));
    size_t used = usage_of(matmul.client).used;
    start_counting();
    CHECK_INT(count_launches(&matmul, 1), 2);
    CHECK_INT(logged.compiled > 0, process == 0);
    CHECK_CONTAINS(configuration_of(matmul.client, matmul.kernel, ARGS(OPERANDS(&matmul))), "grid.split_k=4");
    size_t allocations = usage_of(matmul.client).allocations;
    CHECK_INT(count_launches(&matmul, 2), 2);
    CHECK_INT(usage_of(matmul.client).allocations, allocations);
    CHECK_INT(usage_of(matmul.client).used, used);
    release_all();
  }
}

static void a_graph_owns_its_partial_sums(void) {
  DeepMatmul matmul = deep_matmul((kiln_client_options){0}, DEFINE("grid.split_k", 4));
  size_t used = usage_of(matmul.client).used;
  kiln_graph *graph = NULL;
  REQUIRE_OK(kiln_graph_record(matmul.client, multiply, &matmul, &graph));
  CHECK(usage_of(matmul.client).used >= used + 4 * sizeof(float[RESULTS]));
  for (int i = 0; i < 2; i++)
    CHECK_OK(kiln_client_replay(matmul.client, graph));
  CHECK(holds_ramp(matmul.client, matmul.c, RESULTS, 2 * DEPTH, 0));
  kiln_graph_release(graph);
  CHECK_INT(usage_of(matmul.client).used, used);
  release_all();
}

static void with_no_room_for_the_partial_sums_the_kernel_runs_whole(void) {
  kiln_client_options options = {.tuning = KILN_TUNING_OFF,
                                 .memory_limit = sizeof(float[INPUTS + 64 * RESULTS])};
  DeepMatmul matmul = deep_matmul(options, DEFINE("grid.split_k", 128));
  CHECK_INT(count_launches(&matmul, 1), 1);
  release_all();
}

static void the_knob_has_limits(void) {
  kiln_kernel *kernel = NULL;
  for (int64_t parts = 0; parts <= 129; parts += 129)
    CHECK_FAILS(kiln_kernel_create(kernels(), "deep_matmul", DEFINE("grid.split_k", parts), 1, &kernel),
                KILN_ERROR_ARGUMENT, "from 1 to 128");
  DeepMatmul matmul = deep_matmul((kiln_client_options){0}, DEFINE("grid.split_k", 128));
  CHECK_FAILS(LAUNCH(matmul.client, matmul.kernel, FLOATS(zeros(matmul.client, 4 << 18), 1 << 18, 1),
                     FLOATS(matmul.a, 1, 1), FLOATS(zeros(matmul.client, 4 << 18), 1 << 18, 1)),
              KILN_ERROR_LIMIT, "limit of 1 GiB");
  release_all();
}

TESTS(split_k_tests, TEST(a_lone_program_is_offered_a_split_that_takes_effect_once),
      TEST(stream_k_splits_only_the_last_wave), TEST(with_no_timing_nothing_is_split),
      TEST(a_steady_loop_allocates_nothing_and_another_process_compiles_nothing),
      TEST(a_graph_owns_its_partial_sums), TEST(with_no_room_for_the_partial_sums_the_kernel_runs_whole),
      TEST(the_knob_has_limits));
