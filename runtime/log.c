/* The process's logger. */
#include "runtime/support.h"

#include <pthread.h>
#include <stdio.h>

static struct {
  pthread_mutex_t lock;
  kiln_logger *function;
  void *context;
} installed = {.lock = PTHREAD_MUTEX_INITIALIZER};

void kiln_set_logger(kiln_logger *logger, void *context) {
  pthread_mutex_lock(&installed.lock);
  installed.function = logger;
  installed.context = context;
  pthread_mutex_unlock(&installed.lock);
}

void log_message(kiln_log_level level, const char *format, ...) {
  pthread_mutex_lock(&installed.lock);
  if (installed.function) {
    char message[MAX_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    installed.function(installed.context, level, message);
  }
  pthread_mutex_unlock(&installed.lock);
}
