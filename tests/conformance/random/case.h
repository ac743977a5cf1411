/* Random cases for the conformance suite. */
#ifndef KILN_TESTS_CONFORMANCE_RANDOM_CASE_H
#define KILN_TESTS_CONFORMANCE_RANDOM_CASE_H

#include <stdint.h>

/* The text of a case file with one valid kernel and one run, which depends on the seed alone. The kernel fits
 * every device, and has one right result, to the bit. The caller frees the text. */
char *random_case(uint64_t seed);

#endif
