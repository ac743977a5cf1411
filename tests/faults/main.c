/* Kiln when memory, the disk or time runs out. */
#include "tests/faults/faults.h"

int main(int argc, char **argv) {
  static Test tests[128];
  const Test *const files[] = {allocation_tests, disk_tests, limit_tests, misuse_tests};
  int count = 0;
  for (int i = 0; i < COUNT_OF(files); i++)
    for (const Test *test = files[i]; test->name; test++)
      tests[count++] = *test;
  return test_main(argc, argv, tests, count);
}
