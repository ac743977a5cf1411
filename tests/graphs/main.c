#include "tests/graphs/graph.h"
#include "tests/support/test.h"

int main(int argc, char **argv) {
  return fusion_main(argc, argv, test_probe_device);
}
