/* An artifact as text. */
#include "runtime/artifact/artifact.h"

#include <inttypes.h>

static void print_facts(const Artifact *artifact, int index, Text *text) {
  const TensorFacts *facts = &artifact->specialization.tensors[index];
  text_append(text, "; stored as %s", kiln_type_name(facts->element));
  if (facts->unit_axis >= 0)
    text_append(text, ", unit axis %d", facts->unit_axis);
  text_append(text, "%s%s%s%s", facts->pitched ? ", pitched" : "", facts->aligned ? ", aligned" : "",
              facts->forward ? ", forward" : "", facts->huge ? ", huge" : "");
  if (facts->group != index)
    text_append(text, ", the same view as %s", artifact->signature.parameters[facts->group].declared.name);
}

static void print_parameter(const Artifact *artifact, int index, Text *text) {
  static const char *const roles[] = {
      [KILN_SCALAR] = "", [KILN_IN] = "", [KILN_OUT] = "out ", [KILN_INOUT] = "inout "};
  const SignatureParameter *parameter = &artifact->signature.parameters[index];
  const kiln_parameter *declared = &parameter->declared;
  text_append(text, "  slot %d: %s%s: %s", parameter->first_slot, roles[declared->role], declared->name,
              kiln_type_name(declared->type));
  if (declared->role != KILN_SCALAR) {
    text_append(text, "[");
    for (int axis = 0; axis < declared->rank; axis++) {
      const char *separator = axis ? ", " : "";
      if (declared->dimensions[axis])
        text_append(text, "%s%s", separator, declared->dimensions[axis]);
      else
        text_append(text, "%s%" PRId64, separator, declared->shape[axis]);
    }
    text_append(text, "]");
    print_facts(artifact, index, text);
  }
  text_append(text, "\n");
}

static void print_signature(const Artifact *artifact, Text *text) {
  const Signature *signature = &artifact->signature;
  const Specialization *specialization = &artifact->specialization;
  text_append(text, "signature: float is %s, int is %s%s%s\n", kiln_type_name(specialization->float_type),
              kiln_type_name(specialization->int_type), specialization->fast ? ", fast" : "",
              specialization->small ? ", 32-bit offsets" : "");
  for (int i = 0; i < signature->dimension_count; i++) {
    text_append(text, "  slot %d: %s", SLOT_DIMENSIONS + i, signature->dimension_names[i]);
    if (signature->dimension_sizes[i] >= 0)
      text_append(text, " = %" PRId64, signature->dimension_sizes[i]);
    text_append(text, "\n");
  }
  for (int i = 0; i < signature->parameter_count; i++)
    print_parameter(artifact, i, text);
}

static void print_header_op(const HeaderOp *op, int index, Text *text) {
  if (op->code == OP_REQUIRE) {
    text_append(text, "  %s %%%d\n", op->is_guard ? "guard" : "require", op->args[0]);
    return;
  }
  text_append(text, "  %%%d: %s = ", index, kiln_type_name(op->type));
  if (op->code == OP_CONSTANT)
    text_append(text, "%s", literal_text(literal_from_bits(op->type, op->immediate)).text);
  else if (op->code == OP_SCALAR)
    text_append(text, "slot %" PRIu64, op->immediate);
  else
    text_append(text, "%s", op_table[op->code].spelling);
  for (int i = 0; i < header_arg_count(op->code); i++)
    text_append(text, "%s %%%d", i ? "," : "", op->args[i]);
  text_append(text, "\n");
}

static void print_header(const LaunchHeader *header, Text *text) {
  text_append(text, "header:\n");
  for (int i = 0; i < header->op_count; i++)
    print_header_op(&header->ops[i], i, text);
  text_append(text, "  grid %%%d, %%%d, %%%d\n", header->grid[0], header->grid[1], header->grid[2]);
}

static void print_setting(const char *name, int64_t value, Text *text) {
  if (value)
    text_append(text, "  %s: %" PRId64 "\n", name, value);
}

static void print_plan(const Artifact *artifact, Text *text) {
  const LaunchPlan *plan = &artifact->plan;
  text_append(text, "launch:\n");
  print_setting("slots", plan->slot_count, text);
  print_setting("threads", plan->threads, text);
  print_setting("shared bytes", plan->shared_bytes, text);
  print_setting("persistent blocks, in groups of", plan->persistent_group, text);
  print_setting("blocks on a multiprocessor", plan->blocks > 1 ? plan->blocks : 0, text);
  print_setting("dependent launch", plan->is_dependent, text);
  print_setting("cycles of a program", plan->program_work == INT32_MAX ? 0 : plan->program_work, text);
  print_setting("scratch bytes", plan->scratch_bytes, text);
  print_setting("inner grid axis", plan->inner_axis, text);
  if (plan->atomics)
    text_append(text, "  atomics by %s\n", plan->atomics == ATOMICS_BY_ROW ? "row" : "element");
  for (const TensorMap *map = plan->tensor_maps; map < plan->tensor_maps + plan->tensor_map_count; map++) {
    text_append(text, "  tensor map of slot %d: swizzle %d, box", map->address_slot, map->swizzle_bytes);
    for (int axis = map->rank - 1; axis >= 0; axis--)
      text_append(text, " %d%s", map->axes[axis].box, axis ? " x" : "\n");
  }
  for (int i = 0; i < artifact->external_count; i++) {
    const ExternalValue *value = &artifact->external_values[i];
    if (value->slot < 0)
      text_append(text, "  value %d: bits %#" PRIx64 "\n", i, value->constant);
    else
      text_append(text, "  value %d: slot %d\n", i, value->slot);
  }
}

void artifact_print(const Artifact *artifact, Text *text) {
  static const char *const formats[] = {[KILN_FORMAT_FUNCTION] = "function",
                                        [KILN_FORMAT_OBJECT] = "object",
                                        [KILN_FORMAT_LLVM] = "LLVM IR",
                                        [KILN_FORMAT_PTX] = "PTX",
                                        [KILN_FORMAT_HSACO] = "HSACO"};
  text_append(text, "%s %s [%s]\n", artifact->signature.is_external ? "template" : "kernel",
              artifact->signature.name, artifact->configuration);
  print_signature(artifact, text);
  print_header(&artifact->header, text);
  for (int i = 0; i < artifact->assertion_count; i++)
    text_append(text, "assertion %d: %s\n", i + 1, artifact->assertions[i].position);
  print_plan(artifact, text);
  text_append(text, "code: %s of %zu bytes, with the entry %s\n", formats[artifact->format],
              artifact->code_size, artifact->symbol);
}
