/* Runs the conformance suite on a simulated GPU. */
#include "tests/conformance/main.h"
#include "tests/conformance/run.h"
#include "tests/simulator/machine.h"

int main(int argc, char **argv) {
  return conformance_main(argc, argv, run_against_interpreter, NULL, open_test_machine);
}
