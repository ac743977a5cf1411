#include "base/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char last_message[MAX_MESSAGE];

kiln_status vfail(kiln_status status, const char *format, va_list arguments) {
  char formatted[MAX_MESSAGE] = "";
  vsnprintf(formatted, sizeof formatted, format, arguments);
  memcpy(last_message, formatted, sizeof last_message);
  return status;
}

kiln_status fail(kiln_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfail(status, format, arguments);
  va_end(arguments);
  return status;
}

kiln_status kiln_fail(kiln_status status, const char *message) {
  return fail(status, "%s", message ? message : "");
}

const char *kiln_error_message(void) {
  return last_message;
}

void kiln_free(void *memory) {
  free(memory);
}

kiln_status copy_sized(const void *theirs, const char *type, void *ours, size_t size) {
  size_t their_size = *(const size_t *)theirs;
  if (their_size <= sizeof their_size || their_size > size)
    return fail(KILN_ERROR_ARGUMENT, "the size field of a %s is %zu, but must be sizeof(%s), which is %zu",
                type, their_size, type, size);
  memset(ours, 0, size);
  memcpy(ours, theirs, their_size);
  return KILN_OK;
}
