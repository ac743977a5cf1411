#include "tests/faults/faults.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_CPU_SECONDS = 5, MAX_DATA_BYTES = 1 << 30 };

Faults *faults;

/* Trials */

static void count_message(void *context, kiln_log_level level, const char *message) {
  (void)context, (void)level;
  faults->compiled += strstr(message, "compiled ") == message;
  faults->damaged += strstr(message, "(damaged)") != NULL;
}

int trial(Faults settings, void (*work)(const void *context), const void *context) {
  if (!faults)
    faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(faults != MAP_FAILED);
  *faults = settings;
  pid_t child = fork();
  if (child == 0) {
    alarm(300); /* a hang becomes a failure */
    kiln_set_logger(count_message, NULL);
    work(context);
    _exit(EXIT_SUCCESS);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

void end_trial(const char *file, int line, const char *expected) {
  printf("%s:%d: expected %s\n  last error: %s\n", file, line, expected, kiln_error_message());
  _exit(EXIT_FAILURE);
}

void cap_memory_and_time(void) {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* which need far more of both */
  EXPECT(setrlimit(RLIMIT_CPU, &(struct rlimit){MAX_CPU_SECONDS, MAX_CPU_SECONDS}) == 0);
  EXPECT(setrlimit(RLIMIT_DATA, &(struct rlimit){MAX_DATA_BYTES, MAX_DATA_BYTES}) == 0);
#endif
}

bool has_succeeded(kiln_status status) {
  if (status == KILN_OK)
    return true;
  EXPECT(status == KILN_ERROR_MEMORY && faults->refusals > 0 && strstr(kiln_error_message(), "memory"));
  faults->stays_out = false;
  return false;
}

/* Memory */

__typeof__(malloc) faulty_malloc;
__typeof__(calloc) faulty_calloc;
__typeof__(realloc) faulty_realloc;
__typeof__(aligned_alloc) faulty_aligned_alloc;
__typeof__(strdup) faulty_strdup;
__typeof__(open_memstream) faulty_open_memstream;
__typeof__(free) faulty_free;
__typeof__(mmap) faulty_mmap;
__typeof__(pthread_create) faulty_pthread_create;
__typeof__(writev) faulty_writev;
__typeof__(rename) faulty_rename;
int faulty_asprintf(char **text, const char *format, ...) PRINTF_LIKE(2);

static bool is_granted(void) {
  long number = ++faults->allocations;
  if (number != faults->failing_allocation && !(faults->stays_out && faults->refusals))
    return true;
  faults->refusals++;
  errno = ENOMEM;
  return false;
}

static void *hold(void *memory) {
  faults->held += memory != NULL;
  return memory;
}

void *faulty_malloc(size_t size) {
  return is_granted() ? hold(malloc(size)) : NULL;
}

void *faulty_calloc(size_t count, size_t size) {
  return is_granted() ? hold(calloc(count, size)) : NULL;
}

void *faulty_realloc(void *memory, size_t size) {
  return !memory ? faulty_malloc(size) : is_granted() ? realloc(memory, size) : NULL;
}

void *faulty_aligned_alloc(size_t alignment, size_t size) {
  return is_granted() ? hold(aligned_alloc(alignment, size)) : NULL;
}

char *faulty_strdup(const char *text) {
  return is_granted() ? hold(strdup(text)) : NULL;
}

int faulty_asprintf(char **text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int size = is_granted() ? vasprintf(text, format, arguments) : -1;
  va_end(arguments);
  faults->held += size >= 0;
  return size;
}

/* What is held is the text. */
FILE *faulty_open_memstream(char **text, size_t *size) {
  return is_granted() ? hold(open_memstream(text, size)) : NULL;
}

void faulty_free(void *memory) {
  faults->held -= memory != NULL;
  free(memory);
}

void *faulty_mmap(void *address, size_t size, int access, int flags, int file, off_t offset) {
  return is_granted() ? mmap(address, size, access, flags, file, offset) : MAP_FAILED;
}

int faulty_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*work)(void *),
                          void *context) {
  return is_granted() ? pthread_create(thread, attributes, work, context) : EAGAIN;
}

/* Writing a cache entry */

static _Thread_local bool is_fatal_entry;

static void die_at(Moment moment) {
  if (is_fatal_entry && moment == faults->fatal_moment)
    (void)raise(SIGKILL);
}

ssize_t faulty_writev(int file, const struct iovec *parts, int count) {
  is_fatal_entry = ++faults->writes == faults->fatal_write;
  die_at(MOMENT_BEFORE_WRITE);
  ssize_t size = writev(file, parts, count);
  if (is_fatal_entry && faults->fatal_moment == MOMENT_IN_WRITE && ftruncate(file, size / 2) == 0)
    die_at(MOMENT_IN_WRITE);
  return size;
}

int faulty_rename(const char *from, const char *to) {
  die_at(MOMENT_BEFORE_RENAME);
  return rename(from, to);
}
