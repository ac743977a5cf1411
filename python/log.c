/* Passes the library's log on to Python's `logging`, and shows its progress on a terminal.
 *
 * Kiln logs on any thread, with its locks held, where no Python code may run. So the messages wait in a list,
 * and the next call that returns to Python delivers them. The list takes no lock, so a fork cannot leave it
 * locked. */
#include "extension.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct LogEntry {
  struct LogEntry *next;
  int level; /* as `logging` numbers them */
  char text[];
} LogEntry;

static _Atomic(LogEntry *) newest;
static PyObject *logger; /* logging.getLogger("kiln") */
static bool is_terminal_dumb;

/* The line starts at the cursor and leaves it there, so a line that the program has begun stays whole. It must
 * not wrap, or the next could not erase it. */
static void show_progress(const char *line) {
#define SAVE_CURSOR_AND_STOP_WRAPPING "\0337\033[?7l"
#define ERASE_THE_REST_AND_RESTORE "\033[K\033[?7h\0338"
  if (!is_terminal_dumb && isatty(STDERR_FILENO))
    dprintf(STDERR_FILENO, SAVE_CURSOR_AND_STOP_WRAPPING "%s" ERASE_THE_REST_AND_RESTORE, line);
}

static void enqueue(kiln_log_level level, const char *message) {
  enum { PYTHON_DEBUG = 10, PYTHON_INFO = 20, PYTHON_WARNING = 30 };
  size_t size = strlen(message) + 1;
  LogEntry *entry = malloc(sizeof *entry + size);
  if (!entry)
    return;
  entry->level = level == KILN_LOG_WARNING ? PYTHON_WARNING
                 : level == KILN_LOG_INFO  ? PYTHON_INFO
                                           : PYTHON_DEBUG;
  memcpy(entry->text, message, size);
  entry->next = atomic_load(&newest);
  while (!atomic_compare_exchange_weak(&newest, &entry->next, entry))
    continue;
}

/* A line of progress would be stale by the time that it was delivered, so it does not wait in the list. */
static void receive(void *unused, kiln_log_level level, const char *message) {
  (void)unused;
  if (level == KILN_LOG_PROGRESS)
    show_progress(message);
  else
    enqueue(level, message);
}

static LogEntry *take_oldest_first(void) {
  LogEntry *oldest = NULL;
  for (LogEntry *entry = atomic_exchange(&newest, NULL), *older; entry; entry = older) {
    older = entry->next;
    entry->next = oldest;
    oldest = entry;
  }
  return oldest;
}

/* If a handler raises, as Ctrl-C may make it do, the rest of the messages are dropped. */
static bool deliver_all(void) {
  bool delivered = true;
  for (LogEntry *entry = take_oldest_first(), *next; entry; entry = next) {
    next = entry->next;
    delivered =
        delivered && returned(PyObject_CallMethod(logger, "log", "iN", entry->level, decode(entry->text)));
    free(entry);
  }
  return delivered;
}

PyObject *log_deliver_after(PyObject *result) {
  if (!atomic_load_explicit(&newest, memory_order_relaxed))
    return result;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  if (deliver_all()) {
    PyErr_Restore(type, value, traceback);
    return result;
  }
  Py_XDECREF(type);
  Py_XDECREF(value);
  Py_XDECREF(traceback);
  Py_XDECREF(result);
  return NULL;
}

bool log_init(void) {
  PyObject *logging = PyImport_ImportModule("logging");
  logger = logging ? PyObject_CallMethod(logging, "getLogger", "s", "kiln") : NULL;
  Py_XDECREF(logging);
  const char *terminal = getenv("TERM");
  is_terminal_dumb = terminal && !strcmp(terminal, "dumb");
  if (logger)
    kiln_set_logger(receive, NULL);
  return logger;
}
