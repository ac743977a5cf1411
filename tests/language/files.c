/* Every .kiln file of the repository survives printing, and the manual keeps up with the language. */
#include "tests/language/support.h"

#include <ftw.h>
#include <string.h>

static LIST(const char *) paths;

static int note_path(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status;
  const char *name = path + place->base;
  const char *suffix = strrchr(name, '.');
  if (kind == FTW_D && place->level > 0 && (*name == '.' || strncmp(name, "build", strlen("build")) == 0))
    return FTW_SKIP_SUBTREE;
  if (kind == FTW_F && suffix && strcmp(suffix, ".kiln") == 0)
    PUSH(&scratch, paths, FORMAT("%s", path));
  return FTW_CONTINUE;
}

typedef void KernelCheck(const char *path, kiln_module *module, const Routine *kernel);

/* Returns how many kernels there were. */
static int check_kernels(KernelCheck *check, const char *path) {
  kiln_module *module;
  if (!CHECK_OK(kiln_module_load(path, &module)))
    return 0;
  int count = module->kernels.count;
  for (int i = 0; i < count; i++)
    check(path, module, module->kernels.items[i]);
  kiln_module_release(module);
  return count;
}

static void for_each_kernel(KernelCheck *check) {
  paths.count = 0;
  REQUIRE(nftw(".", note_path, 16, FTW_ACTIONRETVAL | FTW_PHYS) == 0);
  int kernels = 0;
  /* The prelude's files are parts of one module, with no kernel. The kernel suite's cases are templates,
   * whose dumps that suite runs. */
  for (int i = 0; i < paths.count; i++) {
    const char *path = paths.items[i];
    if (!strstr(path, "/prelude/") && !strstr(path, "/kernels/cases/"))
      kernels += check_kernels(check, path);
  }
  CHECK(kernels > 0);
}

static void check_fixed_point(const char *path, kiln_module *module, const Routine *kernel) {
  (void)module;
  const char *printed = print_kernel(kernel, NULL);
  CHECK_THAT(strcmp(print_module(parse(printed)), printed) == 0, "%s in %s", kernel->name, path);
}

static void printed_source_is_a_fixed_point(void) {
  for_each_kernel(check_fixed_point);
}

/* Printing keeps the meaning if the passes make the same code from both texts. */
static void check_optimized(const char *path, kiln_module *module, const Routine *kernel) {
  char *original;
  kiln_status status = try_optimize(module, kernel, &original);
  bool is_for_a_refusal = strstr(path, "/tests/") && !strstr(path, "/tests/language/");
  bool needs_a_variant = strcmp(kernel->name, "matmul_bytes") == 0; /* whose `float` is an integer type */
  bool needs_unequal_sizes = status != KILN_OK && strstr(kiln_error_message(), "requires this");
  bool may_fail = is_for_a_refusal || needs_a_variant || needs_unequal_sizes;
  if (status != KILN_OK && !CHECK_THAT(may_fail && status != KILN_ERROR_INTERNAL, "%s in %s: %s",
                                       kernel->name, path, kiln_error_message()))
    return;

  char *again;
  kiln_module *printed = parse(print_kernel(kernel, NULL));
  CHECK_INT(try_optimize(printed, printed->kernels.items[0], &again), status);
  kiln_module_release(printed);
  if (status != KILN_OK)
    return;
  CHECK_TEXT(again, original);
  CHECK_THAT(try_compile(original) == KILN_OK, "%s in %s: %s", kernel->name, path, kiln_error_message());
}

static void optimized_source_compiles_again(void) {
  for_each_kernel(check_optimized);
}

static void the_manual_has_every_op(void) {
  const char *manual = read_text("docs/language.md");
  for (Opcode op = 0; op < OP_COUNT; op++) {
    const OpInfo *info = &op_table[op];
    const char *mention = info->binding == BIND_NONE ? FORMAT("`%s(", info->spelling)
                          : op == OP_OR              ? "`\\|`" /* as a table needs it */
                                                     : FORMAT("`%s`", info->spelling);
    CHECK_THAT(info->flags & INTERNAL || strstr(manual, mention), "docs/language.md lacks %s", mention);
  }
}

static void the_manuals_kernels_compile(void) {
  const char *opening = "```kiln\n";
  int examples = 0;
  for (const char *at = read_text("docs/language.md"); (at = strstr(at, opening)); examples++) {
    at += strlen(opening);
    CHECK_OK(try_compile(FORMAT("%.*s", (int)(strstr(at, "```") - at), at)));
  }
  CHECK(examples > 0);
}

const Test file_tests[] = {
    TEST(printed_source_is_a_fixed_point),
    TEST(optimized_source_compiles_again),
    TEST(the_manual_has_every_op),
    TEST(the_manuals_kernels_compile),
    {0},
};
