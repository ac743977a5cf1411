/* The stored form of an artifact. Each transfer function lists its fields once, with their valid ranges, and
 * serves both to encode and to decode. A number is 8 bytes, least significant first. A text is its length and
 * then its bytes. */
#include "ir/limits.h"
#include "runtime/artifact/artifact.h"
#include "runtime/support.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Raise the version when a field is added, removed or given another meaning. */
enum { FORMAT_VERSION = 2 };
static const char format_name[] = "kiln artifact";

typedef struct Codec {
  Artifact *artifact;
  FILE *output;         /* NULL when decoding */
  const char *at, *end; /* the bytes that are left to decode */
  Arena *arena;
} Codec;

#define REFUSE(codec, format, ...)                                                                           \
  arena_throw((codec)->arena, fail((codec)->output ? KILN_ERROR_INTERNAL : KILN_ERROR_IO,                    \
                                   "the artifact " format, __VA_ARGS__))

static const char *take_bytes(Codec *codec, size_t size, const char *field) {
  if (size > (size_t)(codec->end - codec->at))
    REFUSE(codec, "is truncated at %s", field);
  codec->at += size;
  return codec->at - size;
}

static int64_t transfer_number(Codec *codec, int64_t value, int64_t least, int64_t most, const char *field) {
  uint64_t stored = htole64((uint64_t)value);
  if (codec->output)
    fwrite(&stored, sizeof stored, 1, codec->output);
  else
    memcpy(&stored, take_bytes(codec, sizeof stored, field), sizeof stored);
  value = (int64_t)le64toh(stored);
  if (value < least || value > most)
    REFUSE(codec, "is malformed: %s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, field, value,
           least, most);
  return value;
}

/* Encoding must not write to the artifact, which other threads may be reading. */
#define NUMBER(field, least, most)                                                                           \
  do {                                                                                                       \
    int64_t transferred = transfer_number(codec, (int64_t)(field), least, most, #field);                     \
    if (!codec->output)                                                                                      \
      (field) = (__typeof__(field))transferred;                                                              \
  } while (0)
#define FLAG(field) NUMBER(field, 0, 1)
#define BITS(field) NUMBER(field, INT64_MIN, INT64_MAX)
#define TEXT(field) transfer_text(codec, &(field), #field)

/* Makes room for the items of an array, which follow. */
#define ARRAY(items, count)                                                                                  \
  do {                                                                                                       \
    if (!codec->output)                                                                                      \
      (items) = arena_alloc(codec->arena, (size_t)(count), sizeof *(items));                                 \
  } while (0)

/* Returns the number of bytes. Decoded ones get a NUL after the last. */
static size_t transfer_bytes(Codec *codec, const char **bytes, size_t size, const char *field) {
  size = (size_t)transfer_number(codec, (int64_t)size, 0, INT64_MAX, field);
  if (!codec->output) {
    const char *stored = take_bytes(codec, size, field);
    *bytes = memcpy(arena_alloc(codec->arena, size + 1, 1), stored, size);
  } else if (size) {
    fwrite(*bytes, 1, size, codec->output);
  }
  return size;
}

static void transfer_text(Codec *codec, const char **text, const char *field) {
  size_t size = transfer_bytes(codec, text, codec->output ? strlen(*text) : 0, field);
  if (strlen(*text) != size)
    REFUSE(codec, "is malformed: %s has a NUL in it", field);
}

static void require_data_type(Codec *codec, kiln_type type) {
  if (!kind_of(type))
    REFUSE(codec, "is malformed: data cannot have the type %d", (int)type);
}

#define TYPE(field) NUMBER(field, KILN_NO_TYPE + 1, ELEMENT_TYPE_COUNT - 1)
#define DATA_TYPE(field)                                                                                     \
  do {                                                                                                       \
    TYPE(field);                                                                                             \
    require_data_type(codec, (kiln_type)(field));                                                            \
  } while (0)

/* The signature and the specialisation */

static void transfer_parameter(Codec *codec, const Signature *signature, SignatureParameter *parameter) {
  kiln_parameter *declared = &parameter->declared;
  TEXT(declared->name);
  NUMBER(declared->role, KILN_SCALAR, KILN_INOUT);
  TYPE(declared->type);
  NUMBER(declared->rank, 0, declared->role == KILN_SCALAR ? 0 : KILN_MAX_RANK);
  for (int axis = 0; axis < declared->rank; axis++) {
    NUMBER(parameter->dimension[axis], -1, signature->dimension_count - 1);
    int dimension = parameter->dimension[axis];
    NUMBER(declared->shape[axis], dimension < 0 ? 0 : -1, dimension < 0 ? INT64_MAX : -1);
    if (!codec->output && dimension >= 0)
      declared->dimensions[axis] = signature->dimension_names[dimension];
  }
  if (!codec->output)
    declared->size = sizeof *declared;
}

static void transfer_signature(Codec *codec, Signature *signature) {
  TEXT(signature->name);
  FLAG(signature->is_external);
  NUMBER(signature->dimension_count, 0, MAX_DIMENSIONS);
  ARRAY(signature->dimension_names, signature->dimension_count);
  ARRAY(signature->dimension_sizes, signature->dimension_count);
  for (int i = 0; i < signature->dimension_count; i++) {
    TEXT(signature->dimension_names[i]);
    NUMBER(signature->dimension_sizes[i], -1, INT64_MAX);
  }
  NUMBER(signature->parameter_count, 0, MAX_PARAMETERS);
  ARRAY(signature->parameters, signature->parameter_count);
  for (int i = 0; i < signature->parameter_count; i++)
    transfer_parameter(codec, signature, &signature->parameters[i]);
  if (!codec->output)
    signature_number_slots(signature);
  if (signature->slot_count > MAX_SLOTS)
    REFUSE(codec, "is malformed: its signature has %d slots", signature->slot_count);
}

_Static_assert(sizeof(TensorFacts) == 7 && offsetof(Specialization, tensors) == 4,
               "transfer_specialization must list each field");

static void transfer_specialization(Codec *codec, const Signature *signature,
                                    Specialization *specialization) {
  DATA_TYPE(specialization->float_type);
  DATA_TYPE(specialization->int_type);
  FLAG(specialization->fast);
  FLAG(specialization->small);
  for (int i = 0; i < signature->parameter_count; i++) {
    const kiln_parameter *declared = &signature->parameters[i].declared;
    TensorFacts *facts = &specialization->tensors[i];
    if (declared->role == KILN_SCALAR)
      continue;
    DATA_TYPE(facts->element);
    NUMBER(facts->unit_axis, -1, declared->rank - 1);
    FLAG(facts->pitched);
    FLAG(facts->aligned);
    FLAG(facts->huge);
    FLAG(facts->forward);
    NUMBER(facts->group, 0, i);
  }
}

/* The header */

/* Ops are stored by name, so the op table may be reordered. */
static Opcode transfer_opcode(Codec *codec, Opcode code) {
  const char *op_name = op_table[code].code;
  TEXT(op_name);
  for (code = 0; code < OP_COUNT; code++)
    if ((is_elementwise(code) || code == OP_CONSTANT || code == OP_SCALAR || code == OP_REQUIRE) &&
        strcmp(op_table[code].code, op_name) == 0)
      return code;
  REFUSE(codec, "is malformed: a header cannot have the op '%.32s'", op_name);
}

static void transfer_header_op(Codec *codec, const Signature *signature, int index, HeaderOp *op) {
  Opcode code = transfer_opcode(codec, op->code);
  if (!codec->output)
    op->code = code;
  for (int i = 0; i < header_arg_count(code); i++)
    NUMBER(op->args[i], 0, index - 1);
  if (code == OP_REQUIRE)
    FLAG(op->is_guard);
  else
    DATA_TYPE(op->type);
  if (code == OP_CONSTANT)
    BITS(op->immediate);
  if (code == OP_SCALAR)
    NUMBER(op->immediate, SLOT_DIMENSIONS, signature->slot_count - 1);
  if (is_elementwise(code))
    DATA_TYPE(op->operand_type);
  TEXT(op->position);
  TEXT(op->excerpt);
}

static void transfer_header(Codec *codec, const Signature *signature, LaunchHeader *header) {
  NUMBER(header->op_count, 1, MAX_HEADER_OPS);
  ARRAY(header->ops, header->op_count);
  for (int i = 0; i < header->op_count; i++)
    transfer_header_op(codec, signature, i, &header->ops[i]);
  for (int axis = 0; axis < 3; axis++)
    NUMBER(header->grid[axis], 0, header->op_count - 1);
}

static void transfer_assertions(Codec *codec, Artifact *artifact) {
  bool has_room = !artifact->signature.is_external && artifact->signature.slot_count < MAX_SLOTS;
  NUMBER(artifact->assertion_count, 0, has_room ? MAX_OPERATIONS : 0);
  ARRAY(artifact->assertions, artifact->assertion_count);
  for (int i = 0; i < artifact->assertion_count; i++) {
    TEXT(artifact->assertions[i].position);
    TEXT(artifact->assertions[i].detail);
  }
}

/* The code, and how to launch it */

static void transfer_external_values(Codec *codec, Artifact *artifact) {
  NUMBER(artifact->external_count, 0, artifact->signature.is_external ? MAX_EXTERNAL_VALUES : 0);
  ARRAY(artifact->external_values, artifact->external_count);
  for (int i = 0; i < artifact->external_count; i++) {
    ExternalValue *value = &artifact->external_values[i];
    NUMBER(value->slot, -1, artifact->signature.slot_count - 1);
    BITS(value->constant);
  }
}

static void transfer_tensor_map(Codec *codec, int slot_count, TensorMap *map) {
  NUMBER(map->address_slot, SLOT_DIMENSIONS, slot_count - 1);
  NUMBER(map->element_bytes, 1, 8);
  NUMBER(map->rank, 1, MAX_MAP_RANK);
  NUMBER(map->swizzle_bytes, 0, 128);
  NUMBER(map->element, 0, INT32_MAX);
  for (int axis = 0; axis < map->rank; axis++) {
    NUMBER(map->axes[axis].size_slot, -1, slot_count - 1);
    NUMBER(map->axes[axis].size, INT32_MIN, INT32_MAX);
    NUMBER(map->axes[axis].stride_slot, axis == 0 ? -1 : 0, slot_count - 1);
    NUMBER(map->axes[axis].box, 1, INT32_MAX);
  }
}

_Static_assert(offsetof(LaunchPlan, tensor_maps) == 56 && sizeof(TensorMap) == 20 + MAX_MAP_RANK * 16,
               "transfer_plan must list each field");

static void transfer_plan(Codec *codec, const Artifact *artifact, LaunchPlan *plan) {
  int slot_count = artifact->signature.is_external
                       ? FIRST_EXTERNAL_SLOT + artifact->external_count
                       : artifact->signature.slot_count + (artifact->assertion_count > 0);
  bool is_for_gpu = artifact->format == KILN_FORMAT_PTX || artifact->format == KILN_FORMAT_HSACO;
  NUMBER(plan->slot_count, slot_count, slot_count);
  NUMBER(plan->threads, is_for_gpu, INT32_MAX);
  NUMBER(plan->blocks, 0, INT32_MAX);
  NUMBER(plan->shared_bytes, 0, INT32_MAX);
  NUMBER(plan->program_work, 0, INT32_MAX);
  NUMBER(plan->scratch_bytes, 0, INT64_MAX);
  NUMBER(plan->inner_axis, 0, 2);
  NUMBER(plan->atomics, ATOMICS_NONE, ATOMICS_BY_ROW);
  NUMBER(plan->persistent_group, 0, INT32_MAX);
  NUMBER(plan->is_dependent, 0, 1);
  NUMBER(plan->is_finish, 0, 1);
  NUMBER(plan->tensor_map_count, 0, MAX_TENSOR_MAPS);
  for (int i = 0; i < plan->tensor_map_count; i++)
    transfer_tensor_map(codec, slot_count, &plan->tensor_maps[i]);
}

static void transfer_version(Codec *codec) {
  if (codec->output)
    fwrite(format_name, 1, sizeof format_name, codec->output);
  else if (memcmp(take_bytes(codec, sizeof format_name, "its start"), format_name, sizeof format_name) != 0)
    REFUSE(codec, "does not start with '%s'", format_name);
  int64_t version = transfer_number(codec, FORMAT_VERSION, INT64_MIN, INT64_MAX, "its version");
  if (version != FORMAT_VERSION)
    REFUSE(codec, "has version %" PRId64 ", but this library reads version %d", version, FORMAT_VERSION);
}

static void transfer_artifact(void *context) {
  Codec *codec = context;
  Artifact *artifact = codec->artifact;
  transfer_version(codec);
  transfer_signature(codec, &artifact->signature);
  transfer_specialization(codec, &artifact->signature, &artifact->specialization);
  TEXT(artifact->configuration);
  transfer_header(codec, &artifact->signature, &artifact->header);
  transfer_assertions(codec, artifact);
  transfer_external_values(codec, artifact);
  NUMBER(artifact->format, KILN_FORMAT_FUNCTION, KILN_FORMAT_HSACO);
  transfer_plan(codec, artifact, &artifact->plan);
  TEXT(artifact->symbol);
  size_t code_size = transfer_bytes(codec, &artifact->code, artifact->code_size, "its code");
  if (codec->output)
    return;
  artifact->code_size = code_size;
  if (codec->at != codec->end)
    REFUSE(codec, "is followed by %td more bytes", codec->end - codec->at);
}

kiln_status artifact_encode(const Artifact *artifact, char **bytes, size_t *size) {
  Arena escape = {0}; /* Encoding allocates nothing from it. */
  Codec codec = {(Artifact *)artifact, open_memstream(bytes, size), .arena = &escape};
  if (!codec.output)
    return out_of_host_memory();
  kiln_status status = arena_run(&escape, transfer_artifact, &codec);
  TRY(close_memstream(codec.output, bytes));
  if (status != KILN_OK) {
    free(*bytes);
    *bytes = NULL;
  }
  return status;
}

kiln_status artifact_decode(const char *bytes, size_t size, Artifact *artifact) {
  *artifact = (Artifact){0};
  Codec codec = {artifact, .at = bytes, .end = bytes + size, .arena = &artifact->arena};
  kiln_status status = arena_run(&artifact->arena, transfer_artifact, &codec);
  if (status != KILN_OK)
    artifact_free(artifact);
  return status;
}
