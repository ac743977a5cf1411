/* Stands in for libFuzzer: runs a target on each argument, which spells an input in hexadecimal. */
#include "tests/fuzz/fuzz.h"

#include <string.h>

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    size_t size = strlen(argv[i]) / 2;
    for (size_t at = 0; at < size; at++)
      argv[i][at] = (char)strtol((char[]){argv[i][2 * at], argv[i][2 * at + 1], 0}, NULL, 16);
    LLVMFuzzerTestOneInput((const uint8_t *)argv[i], size);
  }
  return 0;
}
