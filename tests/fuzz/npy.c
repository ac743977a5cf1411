/* Any file is refused with a message, or gives an array whose elements were all in it. A tool exits on an
 * error, so the linker diverts `die`, and the calls that take what exiting would have given back. */
#include "tools/npy.h"
#include "tests/fuzz/fuzz.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

static jmp_buf refusal;
static FILE *opened;

FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);
void *__real_allocate(size_t count, size_t item_size);
void *__wrap_allocate(size_t count, size_t item_size);
void __real_free(void *memory);
void __wrap_free(void *memory);
_Noreturn void __wrap_die(const char *format, ...);

static void *header;

FILE *__wrap_fopen(const char *path, const char *mode) {
  return opened = __real_fopen(path, mode);
}

void *__wrap_allocate(size_t count, size_t item_size) {
  return header = __real_allocate(count, item_size);
}

void __wrap_free(void *memory) {
  if (memory == header)
    header = NULL;
  __real_free(memory);
}

void __wrap_die(const char *format, ...) {
  char message[512];
  va_list arguments;
  va_start(arguments, format);
  EXPECT(vsnprintf(message, sizeof message, format, arguments) > 0);
  va_end(arguments);
  free(header);
  (void)fclose(opened);
  longjmp(refusal, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static int file;
  static char path[32];
  if (!file) {
    file = memfd_create("fuzzed.npy", 0);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  }
  EXPECT(ftruncate(file, (off_t)size) == 0 && pwrite(file, data, size, 0) == (ssize_t)size);
  if (setjmp(refusal) == 0) {
    Array array = npy_read(path);
    EXPECT(array_bytes(&array) < size && array_label(&array).text[0]);
    free(array_convert(&array, KILN_F64).data);
    free(array.data);
  }
  return 0;
}
