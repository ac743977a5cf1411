#include <kiln/core.h>

int kiln_version(void) {
  return KILN_VERSION;
}
