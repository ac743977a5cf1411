#include "runtime/jit/source_kernel.h"

#include "ir/split_k.h"
#include "runtime/jit/configure.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NULL if there is none of that name, or no name and not just one kernel. */
static const Routine *find_kernel(const kiln_module *module, const char *name) {
  if (!name && !kiln_module_kernel_name(module, 1))
    name = kiln_module_kernel_name(module, 0);
  const Routine *routine = name ? module_find(module, name) : NULL;
  return routine && routine->is_kernel ? routine : NULL;
}

static kiln_status fail_listing_kernels(const kiln_module *module, const char *name) {
  if (name)
    fail(KILN_ERROR_ARGUMENT, "%s has no kernel '%s'", module->name, name);
  else if (kiln_module_kernel_name(module, 0))
    fail(KILN_ERROR_ARGUMENT, "name one of the kernels of %s", module->name);
  else
    fail(KILN_ERROR_ARGUMENT, "%s has no kernel", module->name);
  for (size_t i = 0; (name = kiln_module_kernel_name(module, i)); i++)
    fail(KILN_ERROR_ARGUMENT, "%s%s%s", kiln_error_message(), i ? ", " : "; it has ", name);
  return KILN_ERROR_ARGUMENT;
}

static kiln_status define_dimension(SourceKernel *kernel, int dimension, const char *name, Literal value) {
  if (value.element != KILN_I64 || (int64_t)value.bits < 0)
    return fail(KILN_ERROR_ARGUMENT,
                "the dimension %s cannot be %s: it must be an integer from 0 to 2^63 - 1", name,
                literal_text(value).text);
  kernel->dimensions[dimension] = (int64_t)value.bits;
  return KILN_OK;
}

static bool counts_parts(const char *name) {
  return strcmp(name, SPLIT_K_KNOB) == 0 || strcmp(name, STREAM_K_KNOB) == 0;
}

static kiln_status define_knob(SourceKernel *kernel, const char *name, Literal value) {
  if (is_float(value.element) || !literal_fits(value, KILN_I32))
    return fail(KILN_ERROR_ARGUMENT, "the knob %s cannot be %s: it must be a 32-bit integer", name,
                literal_text(value).text);
  if (counts_parts(name) && ((int64_t)value.bits < 1 || value.bits > MAX_PARTS))
    return fail(KILN_ERROR_ARGUMENT, "the knob %s cannot be %s: it must be from 1 to %d", name,
                literal_text(value).text, MAX_PARTS);
  Pin *pin = &kernel->pins[kernel->pin_count++];
  snprintf(pin->name, sizeof pin->name, "%s", name);
  pin->value = (int32_t)value.bits;
  return KILN_OK;
}

static kiln_status fail_unknown_define(const Routine *routine, const char *name) {
  if (strchr(name, '.'))
    return fail(KILN_ERROR_ARGUMENT, "no target has a knob '%s'", name);
  fail(KILN_ERROR_ARGUMENT, "kernel '%s' has no const, tune name or dimension '%s'", routine->name, name);
  int constants = routine->constants.count;
  for (int i = 0; i < constants + routine->dimensions.count; i++) {
    const Variable *known =
        i < constants ? routine->constants.items[i]->variable : routine->dimensions.items[i - constants];
    fail(KILN_ERROR_ARGUMENT, "%s%s%s", kiln_error_message(), i ? ", " : "; it has ", known->name);
  }
  return KILN_ERROR_ARGUMENT;
}

static kiln_status apply_define(const Registry *registry, SourceKernel *kernel, kiln_define define) {
  const Routine *routine = kernel->routine;
  Literal value = literal_from_number(define.value);
  if (value.element == KILN_NO_TYPE)
    return fail(KILN_ERROR_ARGUMENT, "the value of %s must have a type that data can have", define.name);
  for (int i = 0; i < routine->constants.count; i++)
    if (strcmp(routine->constants.items[i]->variable->name, define.name) == 0) {
      kernel->overrides[i] = value;
      return KILN_OK;
    }
  for (int i = 0; i < routine->dimensions.count; i++)
    if (strcmp(routine->dimensions.items[i]->name, define.name) == 0)
      return define_dimension(kernel, i, define.name, value);
  if (registry && kernel->pin_count < MAX_PINS &&
      (counts_parts(define.name) || registry_has_knob(registry, define.name)))
    return define_knob(kernel, define.name, value);
  return fail_unknown_define(routine, define.name);
}

void describe_parameters(const Routine *routine, Signature *signature) {
  for (int i = 0; i < routine->parameters.count; i++) {
    const Parameter *parameter = &routine->parameters.items[i];
    signature->parameters[i].declared = parameter->declared;
    memcpy(signature->parameters[i].dimension, parameter->dimension, sizeof parameter->dimension);
  }
  signature_number_slots(signature);
}

static void describe_signature(SourceKernel *kernel) {
  const Routine *routine = kernel->routine;
  kernel->base.signature = (Signature){.name = routine->name,
                                       .dimension_count = routine->dimensions.count,
                                       .parameter_count = routine->parameters.count,
                                       .dimension_names = kernel->dimension_names,
                                       .dimension_sizes = kernel->dimensions,
                                       .parameters = kernel->parameters};
  for (int i = 0; i < MAX_DIMENSIONS; i++)
    kernel->dimensions[i] = -1;
  for (int i = 0; i < routine->dimensions.count; i++)
    kernel->dimension_names[i] = routine->dimensions.items[i]->name;
  describe_parameters(routine, &kernel->base.signature);
}

static kiln_status set_up(const Registry *registry, SourceKernel *kernel, const kiln_define *defines,
                          size_t define_count) {
  describe_signature(kernel);
  int slot_count = kernel->base.signature.slot_count;
  if (slot_count > MAX_SLOTS)
    return fail(KILN_ERROR_LIMIT, "kernel '%s' has %d addresses, strides, sizes and scalars; the limit is %d",
                kernel->routine->name, slot_count - SLOT_DIMENSIONS, MAX_SLOTS - SLOT_DIMENSIONS);
  for (size_t i = 0; i < define_count; i++) {
    if (!defines[i].name)
      return fail(KILN_ERROR_ARGUMENT, "define %zu has no name", i);
    for (size_t earlier = 0; earlier < i; earlier++)
      if (strcmp(defines[earlier].name, defines[i].name) == 0)
        return fail(KILN_ERROR_ARGUMENT, "%s is defined twice", defines[i].name);
    TRY(apply_define(registry, kernel, defines[i]));
  }
  return KILN_OK;
}

static void destroy(kiln_kernel *base) {
  SourceKernel *kernel = as_source_kernel(base);
  kiln_kernel_release(kernel->copier);
  kiln_module_release(kernel->module);
  free(kernel->body);
  free(kernel);
}

kiln_status source_kernel_create(const Registry *registry, kiln_module *module, const char *name,
                                 const kiln_define *defines, size_t define_count, kiln_kernel **result) {
  static const KernelProvider provider = {configure_from_source, destroy};
  const Routine *routine = find_kernel(module, name);
  if (!routine)
    return fail_listing_kernels(module, name);
  SourceKernel *kernel =
      calloc(1, sizeof *kernel + (size_t)routine->parameters.count * sizeof(SignatureParameter));
  if (!kernel)
    return out_of_host_memory();
  module_retain(module);
  kernel->module = module;
  kernel->routine = routine;
  kernel->base.provider = &provider;
  pthread_mutex_init(&kernel->base.lock, NULL);
  kiln_status status = set_up(registry, kernel, defines, define_count);
  if (status == KILN_OK)
    *result = &kernel->base;
  else
    kiln_kernel_release(&kernel->base);
  return status;
}

int kernel_value_count(const SourceKernel *kernel, int constant) {
  return kernel->overrides[constant].element != KILN_NO_TYPE
             ? 1
             : kernel->routine->constants.items[constant]->args.count;
}

int32_t pinned_value(const SourceKernel *kernel, const char *knob, int32_t otherwise) {
  for (int i = 0; i < kernel->pin_count; i++)
    if (strcmp(knob, kernel->pins[i].name) == 0)
      return kernel->pins[i].value;
  return otherwise;
}

static void print_source(const void *subject, Text *text) {
  const SourceKernel *kernel = subject;
  source_print(kernel->routine, kernel->overrides, text);
}

kiln_status kernel_print(const SourceKernel *kernel, char **text, size_t *size) {
  return print_to_heap(print_source, kernel, text, size);
}

kiln_status kernel_hash(const SourceKernel *kernel, Hash *hash) {
  TRY(hash_add_printed(print_source, kernel, hash));
  *hash = hash_add(*hash, kernel->pins, (size_t)kernel->pin_count * sizeof(Pin));
  *hash = hash_add(*hash, kernel->dimensions, sizeof kernel->dimensions);
  if (kernel->body)
    *hash = hash_add_text(hash_add(*hash, kernel->body->code, kernel->body->code_size), kernel->body->entry);
  return KILN_OK;
}
