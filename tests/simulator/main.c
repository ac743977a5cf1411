/* Runs the conformance suite on a simulated GPU. */
#include "tests/conformance/main.h"
#include "tests/conformance/run.h"
#include "tests/simulator/machine.h"

#include <stdio.h>
#include <stdlib.h>

static int prepare(void) {
  if (open_machine(test_device()) == KILN_OK)
    return 0;
  puts(kiln_error_message());
  return EXIT_FAILURE;
}

int main(int argc, char **argv) {
  return conformance_main(argc, argv, run_against_interpreter, NULL, prepare);
}
