/* Reporting failure: a status, and a message that kiln_error_message returns. */
#ifndef KILN_BASE_STATUS_H
#define KILN_BASE_STATUS_H

#include <kiln/core.h>
#include <stdarg.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { MAX_MESSAGE = 2048 };

/* Sets this thread's message and returns `status`. The arguments may include the current message. */
kiln_status fail(kiln_status status, const char *format, ...) PRINTF_LIKE(2);
kiln_status vfail(kiln_status status, const char *format, va_list arguments);

static inline kiln_status out_of_host_memory(void) {
  fail(KILN_ERROR_MEMORY, "out of host memory");
  return KILN_ERROR_MEMORY;
}

/* Copies a public struct that starts with its size into `ours`, with zeros for the fields that it lacks. */
kiln_status copy_sized(const void *theirs, const char *type, void *ours, size_t size);

/* Returns from the enclosing function if `call` fails. */
#define TRY(call)                                                                                            \
  do {                                                                                                       \
    kiln_status try_status = (call);                                                                         \
    if (try_status != KILN_OK)                                                                               \
      return try_status;                                                                                     \
  } while (0)

#endif
