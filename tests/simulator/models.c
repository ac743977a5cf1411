/* The simulated GPUs, by name. */
#include "targets/cuda/ptx.h"
#include "targets/hip/gcn.h"
#include "tests/kernels/span.h"
#include "tests/simulator/machine.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>

/* So few that persistent blocks get several programs each. */
enum { MULTIPROCESSORS = 3 };

static kiln_status build_target(Span name, GpuTarget *target) {
  const struct {
    const char *name;
    GpuTarget real;
    Family family;
    int shared_kib;
  } models[] = {
      {"wave32", gcn_target(GCN_RDNA3), FAMILY_WMMA, 64},
      {"wave64", gcn_target(GCN_CDNA3), FAMILY_MFMA, 64},
      {"ampere", ptx_target(80, (GpuCapabilities){AMPERE_CAPABILITIES}), FAMILY_MMA, 163},
      {"hopper", ptx_target(90, (GpuCapabilities){HOPPER_CAPABILITIES, .vector_atomics = true}), FAMILY_MMA,
       227},
  };
  for (int i = 0; i < COUNT_OF(models); i++) {
    if (!span_is(name, models[i].name))
      continue;
    *target = imitate_target(&models[i].real, models[i].family);
    target->machine.shared_bytes = models[i].shared_kib << 10;
    target->machine.multiprocessors = MULTIPROCESSORS;
    target->machine.has.print = true;
    return KILN_OK;
  }
  return fail(KILN_ERROR_ARGUMENT, "--device must be wave32, wave64, ampere or hopper");
}

/* The instructions go with the capability, so a plan that still uses one crashes the test. */
static kiln_status remove_capability(GpuTarget *target, Span name) {
  GpuCapabilities *has = &target->machine.has;
  if (span_is(name, "ldmatrix")) {
    has->ldmatrix = false;
    target->ldmatrix = NULL;
  } else if (span_is(name, "cp_async")) {
    has->cp_async = false;
    target->cp_async = NULL;
  } else if (span_is(name, "tma")) {
    has->tma = has->clusters = false;
    target->tma_load = target->tma_multicast = NULL;
    target->tma_store = target->tma_add = NULL;
    target->elect = NULL;
  } else if (span_is(name, "wgmma")) {
    has->wgmma = false;
    target->wgmma = NULL;
    target->named_barrier = NULL;
  } else if (span_is(name, "clusters")) {
    has->clusters = false;
    target->cluster_sync = NULL;
  } else if (span_is(name, "setmaxnreg")) {
    has->setmaxnreg = false;
    target->setmaxnreg = NULL;
  } else {
    return fail(KILN_ERROR_ARGUMENT, "there is no capability '%.*s'", SPAN_ARGS(name));
  }
  return KILN_OK;
}

kiln_status open_machine(const char *name) {
  static GpuTarget target;
  Span defect = span_of(name), removed = span_next(&defect, '+');
  TRY(build_target(span_next(&removed, '-'), &target));
  while (removed.start)
    TRY(remove_capability(&target, span_next(&removed, '-')));
  if (defect.start)
    TRY(add_defect(&target, defect.start));
  return register_machine(&target, name);
}

int open_test_machine(void) {
  if (open_machine(test_device()) == KILN_OK)
    return 0;
  puts(kiln_error_message());
  return EXIT_FAILURE;
}
