#include "tests/kernels/run.h"

#include "tests/kernels/compare.h"
#include "tests/kernels/data.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_ARGUMENTS = 32, MAX_NAME = 32, MAX_PRINTED = 1 << 14 };

/* One launch on one device. A scalar's tensor has no buffer, nor has one that is the same as another. */
typedef struct Launch {
  const Settings *settings;
  kiln_variant variant;
  const kiln_parameter *parameters[MAX_ARGUMENTS];
  TestTensor tensors[MAX_ARGUMENTS];
  int count;
  char printed[MAX_PRINTED];
} Launch;

kiln_variant run_variant(const Run *run) {
  Span float_type = setting(&run->settings, "float");
  Span int_type = setting(&run->settings, "int");
  return (kiln_variant){.size = sizeof(kiln_variant),
                        .float_type = float_type.start ? span_type(float_type) : KILN_F32,
                        .int_type = int_type.start ? span_type(int_type) : KILN_I32,
                        .full_precision = span_is(setting(&run->settings, "full_precision"), "true"),
                        .fast = span_is(setting(&run->settings, "fast"), "true")};
}

static bool is_among(Span word, const char *words) {
  for (Span rest = span_of(words); rest.start;)
    if (span_equal(span_next(&rest, ' '), word))
      return true;
  return false;
}

bool run_is_on_gpu(void) {
  return !is_among(span_of(test_device()), "interp cpu host aarch64");
}

/* Whether the key is "name" or "name.attribute" for one of the kernel's parameters. */
static bool concerns_parameter(const kiln_kernel *kernel, Span key) {
  Span name = span_next(&key, '.');
  if (key.start && !is_among(key, "type view same expect ulp error"))
    return false;
  for (size_t i = 0; kiln_kernel_parameter(kernel, i); i++)
    if (span_is(name, kiln_kernel_parameter(kernel, i)->name))
      return true;
  return false;
}

static bool is_dimension(const kiln_kernel *kernel, Span key) {
  for (size_t i = 0; kiln_kernel_parameter(kernel, i); i++) {
    const kiln_parameter *parameter = kiln_kernel_parameter(kernel, i);
    for (int axis = 0; axis < parameter->rank; axis++)
      if (parameter->dimensions[axis] && span_is(key, parameter->dimensions[axis]))
        return true;
  }
  return false;
}

typedef struct Defines {
  kiln_define items[MAX_SETTINGS + 4];
  char names[MAX_SETTINGS + 4][MAX_NAME];
  size_t count;
} Defines;

static void add_define(Defines *defines, Span name, Span value) {
  if (span_is(value, "tuned"))
    return;
  char *text = defines->names[defines->count];
  REQUIRE(snprintf(text, MAX_NAME, "%.*s", SPAN_ARGS(name)) < MAX_NAME);
  defines->items[defines->count++] = (kiln_define){text, span_number(value)};
}

/* Left open, a knob would cost a compilation for each of its values. */
static void add_knob(Defines *defines, const Settings *settings, const char *name, const char *usual) {
  add_define(defines, span_of(name),
             setting(settings, name).start ? setting(settings, name) : span_of(usual));
}

kiln_kernel *run_kernel(const Run *run, const Settings *fixed) {
  const Settings *settings = fixed ? fixed : &run->settings;
  kiln_module *module = run_module(run);
  kiln_kernel *kernel = NULL;
  REQUIRE_OK(kiln_kernel_create(module, NULL, NULL, 0, &kernel));
  Defines defines = {0};
  add_knob(&defines, settings, "grid.split_k", "1");
  add_knob(&defines, settings, "grid.stream_k", "1");
  if (run_is_on_gpu()) {
    add_knob(&defines, settings, "gpu.warps", "4");
    add_knob(&defines, settings, "gpu.stages", "3");
    add_knob(&defines, settings, "gpu.cluster", "1");
    add_knob(&defines, settings, "gpu.blocks", "1");
  }
  for (int i = 0; i < settings->count; i++) {
    Span key = settings->items[i].key;
    if (is_among(key, "float int full_precision fast view ulp error fails idles prints past_64k") ||
        is_among(key, "grid.split_k grid.stream_k gpu.warps gpu.stages gpu.cluster gpu.blocks") ||
        concerns_parameter(kernel, key) || run_has_placeholder(run, key) ||
        (!fixed && is_dimension(kernel, key)))
      continue;
    REQUIRE(span_count(key, '.') == 1);
    add_define(&defines, key, settings->items[i].value);
  }
  kiln_kernel_release(kernel);
  REQUIRE_OK(kiln_kernel_create(module, NULL, defines.items, defines.count, &kernel));
  kiln_module_release(module);
  return kernel;
}

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

Span expected_failure(const Settings *settings, const char *device) {
  bool is_amd = starts_with(device, "hip") || starts_with(device, "gfx");
  if ((is_amd || starts_with(device, "wave")) && span_is(setting(settings, "past_64k"), "true"))
    return span_of("bytes of shared memory");
  return is_amd && setting(settings, "prints").start ? span_of("cannot print") : setting(settings, "fails");
}

bool run_succeeds(const Run *run) {
  return !setting(&run->settings, "fails").start;
}

kiln_status run_emit(const Run *run, kiln_stage stage, char **output, size_t *size) {
  Settings launch = run_launch(run, run_launch_count(run) - 1);
  kiln_kernel *kernel = run_kernel(run, &launch);
  kiln_variant variant = run_variant(run);
  kiln_status status = kiln_kernel_emit(kernel, test_device(), &variant, stage, output, size);
  kiln_kernel_release(kernel);
  return status;
}

static Span attribute(const Launch *launch, int index, const char *name) {
  return tensor_setting(launch->settings, launch->parameters[index]->name, name);
}

static Span required_setting(const Launch *launch, const char *key) {
  Span value = setting(launch->settings, key);
  if (!value.start)
    test_stop(__FILE__, __LINE__, "%s has no value", key);
  return value;
}

static kiln_type storage_type(const Launch *launch, int index) {
  if (attribute(launch, index, "type").start)
    return span_type(attribute(launch, index, "type"));
  switch (launch->parameters[index]->type) {
  case KILN_FLOAT: return launch->variant.float_type;
  case KILN_INT: return launch->variant.int_type;
  case KILN_WIDE: return launch->variant.float_type == KILN_F64 ? KILN_F64 : KILN_F32;
  default: return launch->parameters[index]->type;
  }
}

/* The earlier argument that this one is the same view as, or itself. */
static int owner_of(const Launch *launch, int index) {
  Span same = attribute(launch, index, "same");
  int owner = 0;
  while (owner < index && !span_is(same, launch->parameters[owner]->name))
    owner++;
  REQUIRE(owner < index || !same.start || span_is(same, "none"));
  return owner;
}

static bool is_written(const Launch *launch, int index) {
  for (int i = index; i < launch->count; i++)
    if (owner_of(launch, i) == index && launch->parameters[i]->role >= KILN_OUT)
      return true;
  return false;
}

static TestTensor make_tensor(const Launch *launch, int index) {
  const kiln_parameter *parameter = launch->parameters[index];
  TestTensor tensor = {
      .type = storage_type(launch, index), .rank = parameter->rank, .is_output = is_written(launch, index)};
  for (int axis = 0; axis < tensor.rank; axis++) {
    const char *dimension = parameter->dimensions[axis];
    tensor.shape[axis] =
        dimension ? span_integer(required_setting(launch, dimension)) : parameter->shape[axis];
  }
  data_lay_out(&tensor, attribute(launch, index, "view"));
  tensor = tensor_allocate(tensor);
  if (parameter->role != KILN_OUT)
    data_fill(&tensor, setting(launch->settings, parameter->name), (uint64_t)index);
  return tensor;
}

static void prepare(Launch *launch, const kiln_kernel *kernel) {
  for (; kiln_kernel_parameter(kernel, (size_t)launch->count); launch->count++) {
    REQUIRE(launch->count < MAX_ARGUMENTS);
    launch->parameters[launch->count] = kiln_kernel_parameter(kernel, (size_t)launch->count);
  }
  for (int i = 0; i < launch->count; i++)
    if (launch->parameters[i]->role != KILN_SCALAR && owner_of(launch, i) == i)
      launch->tensors[i] = make_tensor(launch, i);
}

static kiln_status execute(kiln_client *client, kiln_kernel *kernel, const kiln_arg *args, int count) {
  TRY(kiln_client_execute(client, kernel, args, (size_t)count));
  return kiln_client_sync(client);
}

/* As execute, with the standard output diverted to `launch->printed`. */
static kiln_status execute_printing(Launch *launch, kiln_client *client, kiln_kernel *kernel,
                                    const kiln_arg *args) {
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/printed", test_directory());
  int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
  int original = dup(STDOUT_FILENO);
  REQUIRE(file >= 0 && original >= 0 && fflush(stdout) == 0 && dup2(file, STDOUT_FILENO) >= 0);
  kiln_status status = execute(client, kernel, args, launch->count);
  REQUIRE(fflush(stdout) == 0 && dup2(original, STDOUT_FILENO) >= 0);
  REQUIRE(pread(file, launch->printed, MAX_PRINTED - 1, 0) >= 0);
  close(original);
  close(file);
  return status;
}

static void check_status(const Launch *launch, kiln_status status, const char *device) {
  Span part = expected_failure(launch->settings, device);
  const char *message = status == KILN_OK ? "" : kiln_error_message();
  if (part.start)
    CHECK_THAT(memmem(message, strlen(message), part.start, (size_t)part.size) != NULL,
               "expected an error with '%.*s' on %s, but got '%s'", SPAN_ARGS(part), device, message);
  else if (status != KILN_OK)
    test_stop(__FILE__, __LINE__, "on %s: %s", device, message);
}

/* Returns whether the kernel changed the tensor. */
static bool read_back(TestTensor *tensor, kiln_client *client, const char *name) {
  unsigned char *before = malloc(tensor->size);
  REQUIRE(before);
  memcpy(before, tensor->buffer, tensor->size);
  if (!tensor_download(tensor, client))
    printf("  of %s\n", name);
  bool changed = memcmp(before, tensor->buffer, tensor->size) != 0;
  free(before);
  CHECK_THAT(tensor->is_output || !changed, "the input %s has changed", name);
  return changed;
}

/* Returns whether the kernel changed any tensor. */
static bool launch_on(Launch *launch, kiln_kernel *kernel, const char *device) {
  kiln_client *client = NULL;
  REQUIRE_OK(kiln_client_open(device, &launch->variant, &client));
  kiln_arg args[MAX_ARGUMENTS];
  for (int i = 0; i < launch->count; i++) {
    if (launch->parameters[i]->role == KILN_SCALAR)
      args[i] = (kiln_arg){.scalar = span_number(required_setting(launch, launch->parameters[i]->name))};
    else
      args[i] =
          launch->tensors[i].buffer ? tensor_upload(&launch->tensors[i], client) : args[owner_of(launch, i)];
  }
  bool prints = setting(launch->settings, "prints").start != NULL;
  kiln_status status =
      prints ? execute_printing(launch, client, kernel, args) : execute(client, kernel, args, launch->count);
  check_status(launch, status, device);
  bool changed = false;
  for (int i = 0; i < launch->count; i++)
    if (launch->tensors[i].buffer)
      changed |= read_back(&launch->tensors[i], client, launch->parameters[i]->name);
  kiln_client_release(client);
  return changed;
}

static void compare(const Launch *launch, int index, const TestTensor *right, const char *source) {
  Span ulp = attribute(launch, index, "ulp");
  Span error = attribute(launch, index, "error");
  Tolerance tolerance = {.ulp = ulp.start ? span_integer(ulp) : -1,
                         .error = error.start ? span_real(error) : -1};
  char what[128];
  (void)snprintf(what, sizeof what, "%s differs from %s", launch->parameters[index]->name, source);
  compare_tensors(&launch->tensors[index], right, tolerance, what);
}

static void check_literals(const Launch *launch) {
  for (int i = 0; i < launch->count; i++) {
    if (!attribute(launch, i, "expect").start)
      continue;
    REQUIRE(launch->tensors[i].is_output);
    TestTensor right = tensor_allocate(launch->tensors[i]);
    data_fill(&right, attribute(launch, i, "expect"), 0);
    compare(launch, i, &right, "the expected values");
    tensor_free(&right);
  }
  for (Span rest = span_arguments(setting(launch->settings, "prints"), ""); rest.start;) {
    Span part = span_next(&rest, ',');
    CHECK_THAT(memmem(launch->printed, strlen(launch->printed), part.start, (size_t)part.size) != NULL,
               "'%.*s' was not printed in\n%s", SPAN_ARGS(part), launch->printed);
  }
}

/* A GPU's threads print a tile's lines in any order. */
static void compare_printed(const char *actual, char *right) {
  CHECK_THAT(strlen(actual) == strlen(right), "printed\n%srather than\n%s", actual, right);
  char *position = NULL;
  for (char *line = strtok_r(right, "\n", &position); line; line = strtok_r(NULL, "\n", &position))
    CHECK_CONTAINS(actual, line);
}

static void release(Launch *launch) {
  for (int i = 0; i < launch->count; i++)
    tensor_free(&launch->tensors[i]);
}

bool run_check(const Run *run, const Settings *launch, kiln_kernel *subject, kiln_kernel *reference) {
  Launch actual = {.settings = launch, .variant = run_variant(run)};
  Launch right = actual;
  prepare(&actual, reference);
  bool changed = launch_on(&actual, subject, test_device());
  bool is_refused_here = expected_failure(launch, test_device()).start != setting(launch, "fails").start;
  if (!is_refused_here)
    check_literals(&actual);
  if (!is_refused_here && (subject != reference || strcmp(test_device(), "interp") != 0)) {
    prepare(&right, reference);
    launch_on(&right, reference, "interp");
    for (int i = 0; i < actual.count; i++)
      if (actual.tensors[i].is_output)
        compare(&actual, i, &right.tensors[i], "the interpreter's");
    compare_printed(actual.printed, right.printed);
  }
  release(&actual);
  release(&right);
  return changed;
}

void run_launches(const Run *run, bool (*check)(const Run *, const Settings *, void *), void *context) {
  int count = run_launch_count(run);
  bool changed = false;
  for (int i = 0; i < count; i++) {
    Settings launch = run_launch(run, i);
    changed |= check(run, &launch, context);
    if (CU_get_number_of_failures() > 0) {
      printf("  in launch %d of %d\n", i + 1, count);
      return;
    }
  }
  bool idles = expected_failure(&run->settings, test_device()).start ||
               span_is(setting(&run->settings, "idles"), "true");
  CHECK_THAT(changed != idles, "the kernel wrote %s", changed ? "something" : "nothing");
}

static bool check_launch(const Run *run, const Settings *launch, void *kernel) {
  return run_check(run, launch, kernel, kernel);
}

void run_against_interpreter(void) {
  kiln_kernel *kernel = run_kernel(test_data(), NULL);
  run_launches(test_data(), check_launch, kernel);
  kiln_kernel_release(kernel);
}
