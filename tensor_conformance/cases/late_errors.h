/* For ops whose kernels check an operand that the host never reads. */
#ifndef KILN_TENSOR_CONFORMANCE_CASES_LATE_ERRORS_H
#define KILN_TENSOR_CONFORMANCE_CASES_LATE_ERRORS_H

#include "case.h"

#include <string.h>

/* Reading `result` fails with that status and text. A CPU fails as it evaluates, and a GPU at the wait. */
static inline void check_read_fails(Trial *t, kiln_tensor *result, kiln_status wanted, const char *text) {
  size_t size = kiln_type_size(kiln_tensor_type(result));
  for (int axis = 0; axis < kiln_tensor_rank(result); axis++)
    size *= (size_t)kiln_tensor_shape(result)[axis];
  kiln_status status = kiln_to_host(result, scratch(t, size + 1, 1), size);
  check_that(t, status == wanted && strstr(kiln_error_message(), text), "the status is %d, not %d: \"%s\"",
             status, wanted, status == KILN_OK ? "" : kiln_error_message());
}

#endif
