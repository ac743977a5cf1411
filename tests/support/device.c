#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>

int test_probe_device(void) {
  kiln_client *client = NULL;
  kiln_status status = kiln_client_open(test_device(), NULL, &client);
  if (status == KILN_OK) {
    kiln_client_release(client);
    return 0;
  }
  bool skipped = status == KILN_ERROR_UNAVAILABLE;
  printf("%s %s: %s\n", skipped ? "skipped" : "cannot open", test_device(), kiln_error_message());
  return skipped ? TEST_SKIPPED : EXIT_FAILURE;
}

int test_main_on_device(int argc, char **argv, const Test *tests, int count) {
  return test_main_prepared(argc, argv, tests, count, test_probe_device);
}

kiln_client *test_open(const kiln_variant *variant) {
  kiln_client *client = NULL;
  REQUIRE_OK(kiln_client_open(test_device(), variant, &client));
  return client;
}
