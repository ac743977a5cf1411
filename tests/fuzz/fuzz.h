/* What the libFuzzer targets share. */
#ifndef KILN_TESTS_FUZZ_FUZZ_H
#define KILN_TESTS_FUZZ_FUZZ_H

#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* An abort makes libFuzzer save the input. */
#define EXPECT(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
#define EXPECT_OK(call) EXPECT((call) == KILN_OK)

static inline _Noreturn void give_up(const char *file, int line, const char *condition) {
  (void)fprintf(stderr, "%s:%d: expected %s\nlast error: %s\n", file, line, condition, kiln_error_message());
  abort();
}

#endif
