/* Each graph runs on the device, both fused and traced, and op by op on the interpreter. One backend takes a whole round, so
 * a graph meets the fused kernels that earlier ones left. */
#include "tests/graphs/graph.h"
#include "tests/kernels/compare.h"
#include "tests/support/test.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ELEMENTS = 5000 };

typedef struct Seed {
  uint64_t number;
  char name[32];
} Seed;

static kiln_backend *fused, *traced, *unfused;
static long ops, refusals;

static void open_backends(void) {
  fused = open_backend(test_device());
  traced = open_backend(test_device());
  unfused = open_backend("interp");
  kiln_backend_set_fusion(unfused, false);
}

static void compare_readings(const Readout *actual, const Readout *right) {
  char what[64];
  (void)snprintf(what, sizeof what, "t%d differs from the unfused one", actual->value);
  compare_tensors(&actual->tensor, &right->tensor, (Tolerance){-1, actual->is_rounded ? 1e-5 : -1}, what);
}

static void compare_outcomes(Outcome actual, const Outcome *right) {
  if (CHECK_TEXT(actual.script, right->script) && CHECK(!strstr(right->script, "# failed")))
    for (int i = 0; i < right->reading_count; i++)
      compare_readings(&actual.readings[i], &right->readings[i]);
  if (CU_get_number_of_failures() > 0)
    puts(actual.script);
  outcome_free(&actual);
}

static void fusion_changes_no_result(void) {
  uint64_t seed = ((const Seed *)test_data())->number;
  if (!fused)
    open_backends();
  GraphOptions kept = {MAX_ELEMENTS, .keeps_all = true, .traced = &(TracedGraph){0}};
  Outcome right = run_graph(unfused, seed, kept);
  compare_outcomes(run_graph(fused, seed, (GraphOptions){MAX_ELEMENTS, .keeps_all = false}), &right);
  compare_outcomes(run_traced_graph(traced, seed, kept), &right);
  ops += right.ops;
  refusals += right.refusals;
  outcome_free(&right);
}

static void the_round_reached_fusion(void) {
  kiln_backend_info with = {.size = sizeof with}, without = with;
  REQUIRE_OK(kiln_backend_describe(fused, &with));
  REQUIRE_OK(kiln_backend_describe(unfused, &without));
  printf("%ld ops and %ld refused; %zu launches for %zu unfused; %zu kernels; %zu dead inputs taken over\n",
         ops, refusals, with.launches, without.launches, with.plans, with.reuses);
  CHECK(refusals < ops / 10);
  CHECK(with.launches < without.launches && with.reuses > without.reuses);
}

int fusion_main(int argc, char **argv, int (*prepare)(void)) {
  int count = argc >= 4 && strcmp(argv[1], "--random") == 0 ? (int)strtol(argv[3], NULL, 10) : 0;
  if (count <= 0) {
    printf("usage: %s --random FIRST COUNT [--device NAME] [--verbose]\n", argv[0]);
    return 2;
  }
  Seed *seeds = calloc((size_t)count, sizeof *seeds);
  Test *tests = calloc((size_t)count + 1, sizeof *tests);
  if (!seeds || !tests || setenv("KILN_TUNING", "off", 0) != 0 || setenv("KILN_CACHE", "off", 1) != 0)
    abort();
  for (int i = 0; i < count; i++) {
    seeds[i].number = strtoull(argv[2], NULL, 10) + (uint64_t)i;
    (void)snprintf(seeds[i].name, sizeof seeds[i].name, "seed %" PRIu64, seeds[i].number);
    tests[i] = (Test){seeds[i].name, fusion_changes_no_result, &seeds[i]};
  }
  tests[count] = (Test)TEST(the_round_reached_fusion);
  argv[3] = argv[0];
  int status = test_main_prepared(argc - 3, argv + 3, tests, count + (count >= 20), prepare);
  kiln_backend_release(fused);
  kiln_backend_release(traced);
  kiln_backend_release(unfused);
  free(tests);
  free(seeds);
  return status;
}
