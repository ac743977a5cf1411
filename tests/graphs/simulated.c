/* Random graphs, fused on a simulated GPU. */
#include "tests/graphs/graph.h"
#include "tests/simulator/machine.h"

int main(int argc, char **argv) {
  return fusion_main(argc, argv, open_test_machine);
}
