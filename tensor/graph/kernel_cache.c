#include "tensor/graph/kernel_cache.h"

#include "runtime/jit/source_kernel.h"
#include "tensor/graph/graph.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct Derivation {
  const KernelRecipe *recipe;
  const Routine *plain;
  kiln_module *module;
  const Routine *derived; /* The module owns these two. */
  const char *description;
} Derivation;

static Variable *new_variable(Arena *arena, Routine *kernel, const char *name, VariableKind kind, int index) {
  Variable *variable = NEW(arena, Variable);
  *variable = (Variable){name, kind, kernel->variable_count++, .index = index};
  return variable;
}

/* The innermost part that cuts that axis of an added tensor, as a step names it; or 0. */
static int part_on_axis(const Parameter *source, int parameter, int axis) {
  const VirtualStep *steps = source->steps.items, *step = steps;
  while (step->kind > STEP_STORE || step->parameter != parameter)
    step++;
  int part = step->part;
  while (part && steps[part - 1].axes != 1U << axis)
    part = steps[part - 1].part;
  return part;
}

/* The tensors of a part share one dimension, which is added for the first of them. */
static int part_dimension(Arena *arena, Routine *kernel, int source, int part) {
  const char *name = arena_format(arena, "PART_%d_%d", source, part - 1);
  int index = 0;
  while (index < kernel->dimensions.count && strcmp(kernel->dimensions.items[index]->name, name) != 0)
    index++;
  if (index == kernel->dimensions.count)
    PUSH(arena, kernel->dimensions, new_variable(arena, kernel, name, VARIABLE_DIMENSION, index));
  return index;
}

static Parameter added_parameter(Arena *arena, Routine *kernel, const FusedParameter *fused) {
  int index = kernel->parameters.count;
  Variable *variable =
      new_variable(arena, kernel, arena_format(arena, "fused_%d", index), VARIABLE_PARAMETER, index);
  Parameter added = {
      {sizeof(kiln_parameter), .name = variable->name}, .variable = variable, .location = kernel->location};
  const Parameter *source = &kernel->parameters.items[fused->source];
  for (int axis = 0; axis < source->declared.rank; axis++) {
    if (!(fused->axes >> axis & 1))
      continue;
    int kept = added.declared.rank++, part = part_on_axis(source, index, axis);
    int dimension = part ? part_dimension(arena, kernel, fused->source, part) : source->dimension[axis];
    added.dimension[kept] = dimension;
    added.declared.dimensions[kept] = dimension < 0 ? NULL : kernel->dimensions.items[dimension]->name;
    added.declared.shape[kept] = part ? -1 : source->declared.shape[axis];
  }
  return added;
}

/* Gives text such as "matmul<BM=64; c: pointwise_add pointwise_gelu>". */
static const char *describe(Arena *arena, const Routine *kernel, OpDefines defines) {
  Text text = {.arena = arena};
  text_append(&text, "%s", kernel->name);
  size_t name_size = text.size;
  for (int i = 0; i < defines.count; i++)
    text_append(&text, "%s%s=%" PRId64, i ? ", " : "<", defines.items[i].name, defines.items[i].value);
  for (int i = 0; i < kernel->parameters.count; i++) {
    const Parameter *parameter = &kernel->parameters.items[i];
    if (parameter->steps.count)
      text_append(&text, "%s%s:", text.size > name_size ? "; " : "<", parameter->declared.name);
    for (int j = 0; j < parameter->steps.count; j++) {
      const VirtualStep *step = &parameter->steps.items[j];
      if (step->kind == STEP_CALL || step->kind == STEP_CAST)
        text_append(&text, " %s", step->function ? step->function->name : kiln_type_name(step->type));
      else if (step->kind == STEP_SELECT)
        text_append(&text, " concat");
    }
  }
  text_append(&text, "%s", text.size > name_size ? ">" : "");
  return text.data;
}

/* The new module has one kernel with new parameters. It borrows all else from the embedded one. */
static void derive_kernel(void *context) {
  Derivation *derivation = context;
  const KernelRecipe *recipe = derivation->recipe;
  const Routine *plain = derivation->plain;
  kiln_module *module = derivation->module;
  Arena *arena = &module->arena;
  Routine *kernel = arena_copy(arena, plain, 1, sizeof *plain);
  kernel->module = module;
  memset(&kernel->parameters, 0, sizeof kernel->parameters);
  memset(&kernel->dimensions, 0, sizeof kernel->dimensions);
  for (int i = 0; i < plain->dimensions.count; i++)
    PUSH(arena, kernel->dimensions, plain->dimensions.items[i]);
  for (int i = 0; i < recipe->parameter_count; i++) {
    const FusedParameter *fused = &recipe->parameters[i];
    Parameter parameter =
        i < plain->parameters.count ? plain->parameters.items[i] : added_parameter(arena, kernel, fused);
    parameter.declared.role = fused->role;
    parameter.declared.type = fused->type ? fused->type : parameter.declared.type;
    for (int step = 0; step < fused->step_count; step++)
      PUSH(arena, parameter.steps, recipe->steps[fused->first_step + step]);
    PUSH(arena, kernel->parameters, parameter);
  }
  for (int i = 0; i < plain->module->files.count; i++)
    PUSH(arena, module->files, plain->module->files.items[i]);
  for (int i = 0; i < plain->module->routines.count; i++)
    PUSH(arena, module->routines, i == plain->index ? kernel : plain->module->routines.items[i]);
  PUSH(arena, module->kernels, kernel);
  derivation->derived = kernel;
  derivation->description = describe(arena, kernel, recipe->defines);
}

static kiln_status create_kernel(const KernelRecipe *recipe, FusedKernel *fused) {
  kiln_define defines[MAX_CONSTANTS];
  for (int i = 0; i < recipe->defines.count; i++)
    defines[i] =
        (kiln_define){recipe->defines.items[i].name, {KILN_I64, .i = recipe->defines.items[i].value}};
  Derivation derivation = {.recipe = recipe};
  TRY(embedded_routine(recipe->kernel, &derivation.plain));
  TRY(module_create(derivation.plain->module->name, &derivation.module));
  kiln_status status = arena_run(&derivation.module->arena, derive_kernel, &derivation);
  if (status == KILN_OK)
    status =
        kiln_kernel_create(derivation.module, NULL, defines, (size_t)recipe->defines.count, &fused->kernel);
  if (status == KILN_OK) {
    as_source_kernel(fused->kernel)->is_untimed = recipe->kernel->is_untimed;
    fused->description = derivation.description;
    fused->routine = derivation.derived;
  }
  kiln_module_release(derivation.module);
  return status;
}

/* The defines' names are string literals, so their addresses stand for them. */
static Hash structure_of(const KernelRecipe *recipe) {
  struct {
    const OpKernel *kernel;
    Hash steps;
    size_t define_bytes;
    char lists[MAX_CONSTANTS * sizeof(OpDefine) + MAX_PARAMETERS * sizeof(FusedParameter)];
  } key;
  size_t parameter_bytes = (size_t)recipe->parameter_count * sizeof(FusedParameter);
  size_t step_count = 0;
  for (int i = 0; i < recipe->parameter_count; i++)
    step_count += recipe->parameters[i].step_count;
  key.kernel = recipe->kernel;
  key.steps = hash_bytes(recipe->steps, step_count * sizeof(VirtualStep));
  key.define_bytes = (size_t)recipe->defines.count * sizeof(OpDefine);
  memcpy(key.lists, recipe->defines.items, key.define_bytes);
  memcpy(key.lists + key.define_bytes, recipe->parameters, parameter_bytes);
  return hash_bytes(&key, sizeof key - sizeof key.lists + key.define_bytes + parameter_bytes);
}

kiln_status fused_kernel_create(const KernelRecipe *recipe, FusedKernel **kernel) {
  FusedKernel *fused = calloc(1, sizeof *fused);
  if (!fused)
    return out_of_host_memory();
  fused->references = 1;
  kiln_status status = create_kernel(recipe, fused);
  if (status == KILN_OK)
    *kernel = fused;
  else
    free(fused);
  return status;
}

/* Puts a new kernel in the slot, in place of the one that is there, if any. */
static kiln_status replace(FusedKernel **slot, const KernelRecipe *recipe, Hash structure) {
  FusedKernel *old = *slot;
  TRY(fused_kernel_create(recipe, slot));
  (*slot)->structure = structure;
  fused_kernel_release(old);
  return KILN_OK;
}

kiln_status kernel_cache_get(KernelCache *cache, const KernelRecipe *recipe, FusedKernel **kernel) {
  Hash structure = structure_of(recipe);
  FusedKernel **set = cache->sets[structure.low % KERNEL_CACHE_SETS];
  int way = 0;
  while (way < KERNEL_CACHE_WAYS - 1 && set[way] && !hash_equal(set[way]->structure, structure))
    way++;
  if (!set[way] || !hash_equal(set[way]->structure, structure)) {
    TRY(replace(&set[way], recipe, structure));
    cache->created++;
  }
  *kernel = set[way];
  for (; way > 0; way--)
    set[way] = set[way - 1];
  set[0] = *kernel;
  (*kernel)->references++;
  return KILN_OK;
}

void kernel_cache_free(KernelCache *cache) {
  for (int set = 0; set < KERNEL_CACHE_SETS; set++)
    for (int way = 0; way < KERNEL_CACHE_WAYS; way++)
      fused_kernel_release(cache->sets[set][way]);
}

void fused_kernel_release(FusedKernel *kernel) {
  if (!kernel || --kernel->references)
    return;
  fused_kernel_release(kernel->batches[0]);
  fused_kernel_release(kernel->batches[1]);
  kiln_kernel_release(kernel->kernel);
  free(kernel);
}
