/* Runs every case on a device, against the interpreter. */
#include "tests/conformance/main.h"
#include "tests/conformance/run.h"

int main(int argc, char **argv) {
  return conformance_main(argc, argv, run_against_interpreter, NULL, test_probe_device);
}
