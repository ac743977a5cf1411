/* Any text is refused with a message, or parses. A kernel that parses is refused likewise, or goes through
 * the passes. What Kiln prints of it parses again. */
#include "tests/fuzz/fuzz.h"

#include <string.h>

enum { MAX_KERNELS = 4, MAX_DIMENSIONS = 64 };

static bool succeeded(kiln_status status) {
  EXPECT(status != KILN_ERROR_INTERNAL && (status == KILN_OK || kiln_error_message()[0]));
  return status == KILN_OK;
}

/* Printing can take a kernel past a limit, but never makes it wrong. */
static void parse_again(const char *name, const char *text, size_t size, bool prints_the_same) {
  kiln_module *module = NULL;
  kiln_status status = kiln_module_parse("printed", text, size, &module);
  EXPECT(status == KILN_OK || status == KILN_ERROR_LIMIT);
  if (status == KILN_OK && prints_the_same) {
    kiln_kernel *kernel = NULL;
    char *again = NULL;
    EXPECT_OK(kiln_kernel_create(module, name, NULL, 0, &kernel));
    if (succeeded(kiln_kernel_emit(kernel, NULL, NULL, KILN_STAGE_IR, &again, &size)))
      EXPECT(strcmp(again, text) == 0);
    kiln_free(again);
    kiln_kernel_release(kernel);
  }
  kiln_module_release(module);
}

static bool emit(const kiln_kernel *kernel, const char *name, kiln_stage stage) {
  const char *target = stage == KILN_STAGE_IR ? NULL : "aarch64";
  char *text = NULL;
  size_t size = 0;
  if (!succeeded(kiln_kernel_emit(kernel, target, NULL, stage, &text, &size)))
    return false;
  parse_again(name, text, size, stage == KILN_STAGE_IR);
  kiln_free(text);
  return true;
}

static size_t define_dimensions(const kiln_kernel *kernel, kiln_define *defines) {
  static const int64_t sizes[] = {32, 5, 16, 1};
  size_t count = 0;
  const kiln_parameter *parameter;
  for (size_t i = 0; (parameter = kiln_kernel_parameter(kernel, i)); i++)
    for (int axis = 0; axis < parameter->rank; axis++) {
      const char *name = parameter->dimensions[axis];
      size_t known = 0;
      while (name && known < count && strcmp(defines[known].name, name) != 0)
        known++;
      if (name && known == count)
        defines[count++] = (kiln_define){name, {.type = KILN_I64, .i = sizes[known % 4]}};
    }
  return count;
}

static void try_kernel(kiln_module *module, const char *name) {
  kiln_kernel *open = NULL;
  kiln_kernel *sized = NULL;
  kiln_define defines[MAX_DIMENSIONS];
  EXPECT_OK(kiln_kernel_create(module, name, NULL, 0, &open));
  EXPECT_OK(kiln_kernel_create(module, name, defines, define_dimensions(open, defines), &sized));
  if (emit(open, name, KILN_STAGE_IR))
    emit(sized, name, KILN_STAGE_OPT);
  kiln_kernel_release(sized);
  kiln_kernel_release(open);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  kiln_module *module = NULL;
  if (!succeeded(kiln_module_parse("fuzzed", (const char *)data, size, &module)))
    return 0;
  for (size_t i = 0; i < MAX_KERNELS && kiln_module_kernel_name(module, i); i++)
    try_kernel(module, kiln_module_kernel_name(module, i));
  kiln_module_release(module);
  return 0;
}
