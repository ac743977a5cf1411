#include "tensor/graph/bounds.h"

#include "tensor/graph/executor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

extern const char indexing_text[];
static OpKernel copy_checked = {.text = indexing_text, .name = "copy_checked", .is_untimed = true};

enum {
  MAX_SCANNED = 1 << 20, /* An upload of up to this many elements notes their range. */
  MAX_READ_BACK = 4096,  /* Up to this many are read back for it, if they are in the host's memory. */
};

typedef struct BoundsChecks {
  kiln_handle
      /* The record has the bad position of each check, or else 0, which is in range on every axis that is
       * checked. */
      *record;
  int open_count;
  kiln_tensor *unreported; /* The first failure since the last report, or NULL. */
  BoundsCheck open[FAULT_SLOTS];
  int64_t faults[FAULT_SLOTS]; /* The host's copy of the record. */
} BoundsChecks;

typedef struct Taint {
  GraphNode *node;
  struct Taint *next, **link;
  kiln_tensor *failure;
  uint64_t checks[FAULT_SLOTS / 64]; /* There is one bit for each slot of the record. */
} Taint;

static kiln_status out_of_range(kiln_type type, Bits index, int64_t size) {
  return fail(KILN_ERROR_INDEX, "index %s is out of range for an axis of size %" PRId64,
              literal_text(literal_from_bits(type, index)).text, size);
}

/* On the host */

#define RETURN_RANGE(Element)                                                                                \
  do {                                                                                                       \
    Element least, greatest, element;                                                                        \
    memcpy(&least, data, sizeof least);                                                                      \
    greatest = least;                                                                                        \
    for (int64_t i = 1; i < count; i++) {                                                                    \
      memcpy(&element, (const char *)data + (size_t)i * sizeof element, sizeof element);                     \
      least = element < least ? element : least;                                                             \
      greatest = element > greatest ? element : greatest;                                                    \
    }                                                                                                        \
    return (ValueRange){true, true, (Bits)least, (Bits)greatest};                                            \
  } while (0)

ValueRange range_of_elements(const void *data, int64_t count, kiln_type type) {
  switch (count > 0 && count <= MAX_SCANNED ? type : KILN_NO_TYPE) {
  case KILN_I8: RETURN_RANGE(int8_t);
  case KILN_I16: RETURN_RANGE(int16_t);
  case KILN_I32: RETURN_RANGE(int32_t);
  case KILN_I64: RETURN_RANGE(int64_t);
  case KILN_U8: RETURN_RANGE(uint8_t);
  case KILN_U16: RETURN_RANGE(uint16_t);
  case KILN_U32: RETURN_RANGE(uint32_t);
  case KILN_U64: RETURN_RANGE(uint64_t);
  default: return (ValueRange){0};
  }
}

void op_note_range(OpCall *op, kiln_tensor *result, int64_t least, int64_t greatest, bool is_tight) {
  if (op_ok(op))
    result->node->range = (ValueRange){true, is_tight, (Bits)least, (Bits)greatest};
}

static bool reads_back_cheaply(const kiln_backend *backend) {
  return backend->traits.has_host_memory && !backend->client->device->server.set_stream &&
         !backend->client->recording;
}

static ValueRange read_range(OpCall *op, const GraphNode *node, const Strided *span) {
  size_t width = (size_t)bytes_of(node->type), size = (size_t)span->shape[0] * width;
  void *data = malloc(size);
  ValueRange range = {0};
  if (op_check(op, data ? kiln_client_read(op->backend->client, node->handle, (size_t)span->offset * width,
                                           size, data)
                        : out_of_host_memory()))
    range = range_of_elements(data, span->shape[0], node->type);
  free(data);
  return range;
}

/* The range of what a layout that is not empty reaches. */
static ValueRange range_of_view(OpCall *op, const GraphNode *node, const Strided *layout) {
  Strided once = layout_without_repeats(layout), span = layout_span(layout);
  ValueRange range = node->range;
  range.is_tight &= range.least == range.greatest || layout_covers(&once, node->size);
  if (range.is_tight || is_pending(node) || node->is_traced || node->taint || span.shape[0] > MAX_READ_BACK ||
      !reads_back_cheaply(op->backend))
    return range;
  range = read_range(op, node, &span);
  once.offset -= span.offset;
  range.is_tight = layout_covers(&once, span.shape[0]);
  return range;
}

/* A pending copy or cast of integers that all fit has their range. */
static ValueRange range_of_indices(OpCall *op, const GraphNode *node, const Strided *layout) {
  if (node->kind != GRAPH_POINTWISE || node->function || node->is_concat ||
      !is_integer(node->operands[0].node->type))
    return range_of_view(op, node, layout);
  const Edge *source = &node->operands[0];
  ValueRange range = range_of_view(op, source->node, &source->layout);
  Strided once = layout_without_repeats(layout);
  range.is_known &= literal_fits(literal_from_bits(source->node->type, range.least), node->type) &&
                    literal_fits(literal_from_bits(source->node->type, range.greatest), node->type);
  range.is_tight &= range.least == range.greatest || layout_covers(&once, node->size);
  return range;
}

static bool is_in_range(kiln_type type, Bits index, int64_t wrap, int64_t size) {
  return is_signed(type) ? (int64_t)index >= -wrap && (int64_t)index < size : index < (Bits)size;
}

BoundsCheck op_check_bounds(OpCall *op, kiln_tensor *indices, int64_t wrap, int64_t size) {
  BoundsCheck check = {NULL, size, wrap, .index_type = indices->type};
  if (!op_ok(op) || op != op->outermost || indices->allows_out_of_range || size_of(indices) == 0)
    return check;
  kiln_type type = indices->type;
  indices = op_operand(op, indices);
  ValueRange range = op_ok(op) ? range_of_indices(op, indices->node, &indices->layout) : (ValueRange){0};
  Bits suspect = is_in_range(type, range.greatest, wrap, size) ? range.least : range.greatest;
  if (range.is_known && is_in_range(type, suspect, wrap, size))
    return check;
  if (range.is_known && range.is_tight)
    op_check(op, out_of_range(type, suspect, size));
  else if (size == 0)
    op_check(op, fail(KILN_ERROR_INDEX, "every index is out of range for an axis of size 0"));
  else if (!op->backend->client->recording) /* A recorded graph's replays could report nothing. */
    check.op = op->name;
  return check;
}

static kiln_tensor *checked_copy(OpCall *op, kiln_tensor *indices, const void *options) {
  const BoundsCheck *check = options;
  kiln_tensor *copy = op_empty(op, indices->layout.shape, indices->layout.rank, indices->type);
  op_launch(op, &(OpLaunch){&copy_checked, indices->type,
                            TENSORS(kiln_reshape(indices, KILN_SHAPE(-1)), kiln_reshape(copy, KILN_SHAPE(-1)),
                                    kiln_scalar_int(check->wrap), kiln_scalar_int(check->size)),
                            .inlined = 1 << 0, .check = check});
  return copy;
}

/* A function checks indices that are close to its inputs before all else, so that a caller who must know the
 * outcome waits for little. */
static bool is_checked_first(const kiln_tensor *indices) {
  enum { MAX_DEPTH = 12 };
  return is_traced(indices) && indices->node->depth <= MAX_DEPTH;
}

kiln_tensor *op_checked_copy(OpCall *op, kiln_tensor *indices, const BoundsCheck *check) {
  if (!check->op || !op_ok(op))
    return indices;
  if (!is_checked_first(indices))
    return checked_copy(op, indices, check);
  return op_memoized_in_trace(op, op_operand(op, indices), checked_copy, check,
                              offsetof(BoundsCheck, index_type), true);
}

void op_check_apart(OpCall *op, kiln_tensor *indices, BoundsCheck *check) {
  enum { FEW_INDICES = 1 << 17 };
  if (check->op && is_checked_first(indices) && size_of(indices) <= FEW_INDICES) {
    op_checked_copy(op, indices, check);
    check->op = NULL;
  }
}

/* Taints */

/* Gives the node's taint, which is new and empty if it had none. NULL if memory ran out. */
static Taint *taint_of(kiln_backend *backend, GraphNode *node) {
  if (node->taint)
    return node->taint;
  Taint *taint = malloc(sizeof *taint);
  if (!taint)
    return NULL;
  *taint = (Taint){node, backend->taints, .link = &backend->taints};
  if (taint->next)
    taint->next->link = &taint->next;
  return node->taint = backend->taints = taint;
}

void taint_drop(GraphNode *node) {
  Taint *taint = node->taint;
  *taint->link = taint->next;
  if (taint->next)
    taint->next->link = taint->link;
  kiln_tensor_release(taint->failure);
  free(taint);
  node->taint = NULL;
}

kiln_status taint_merge(kiln_backend *backend, GraphNode *node, const GraphNode *from) {
  if (!from->taint)
    return KILN_OK;
  Taint *taint = taint_of(backend, node);
  if (!taint)
    return out_of_host_memory();
  if (!taint->failure)
    taint->failure = kiln_tensor_retain(from->taint->failure);
  for (int i = 0; i < COUNT_OF(taint->checks); i++)
    taint->checks[i] |= from->taint->checks[i];
  return KILN_OK;
}

/* The walk ends at nodes in memory and at the results of earlier launches, so it meets only the few nodes
 * that this launch fuses. */
static kiln_status inherit_taints(kiln_backend *backend, GraphNode *node) {
  if (node->visit == backend->visits || node->notes.has_all_taints)
    return KILN_OK;
  node->visit = backend->visits;
  for (int i = 0; i < input_count(node); i++) {
    const NodeUse *use = input_use(node, i);
    if (!use || layout_size(&use->edge->layout) == 0)
      continue;
    TRY(inherit_taints(backend, use->edge->node));
    TRY(taint_merge(backend, node, use->edge->node));
  }
  return KILN_OK;
}

kiln_status taint_from_inputs(kiln_backend *backend, GraphNode *node) {
  backend->visits++;
  return inherit_taints(backend, node);
}

/* On the device */

/* Leaves room for that many more checks. */
static kiln_status open_record(kiln_backend *backend, int count) {
  if (!backend->checks && !(backend->checks = calloc(1, sizeof *backend->checks)))
    return out_of_host_memory();
  BoundsChecks *checks = backend->checks;
  if (checks->open_count + count > FAULT_SLOTS)
    TRY(bounds_resolve(backend));
  if (checks->record)
    return KILN_OK;
  memset(checks->faults, 0, sizeof checks->faults);
  return kiln_handle_create_from_host(&backend->writer, checks->faults, sizeof checks->faults,
                                      &checks->record);
}

kiln_status bounds_begin_check(kiln_backend *backend, const BoundsCheck *check, const KernelNode *producer,
                               kiln_arg *args) {
  TRY(open_record(backend, 1));
  BoundsChecks *checks = backend->checks;
  int slot = checks->open_count++;
  checks->open[slot] = *check;
  args[0] = fault_record_arg(checks->record);
  args[1].scalar.i = slot;
  for (int i = 0; i < producer->arg_count; i++) {
    if (!written_node(producer, i))
      continue;
    Taint *taint = taint_of(backend, written_node(producer, i));
    if (!taint)
      return out_of_host_memory();
    taint->checks[slot / 64] |= UINT64_C(1) << slot % 64;
  }
  return KILN_OK;
}

kiln_status bounds_adopt(kiln_backend *backend, const BoundsCheck *made, int count, const kiln_handle *record,
                         GraphNode *node) {
  TRY(open_record(backend, count));
  BoundsChecks *checks = backend->checks;
  Taint *taint = taint_of(backend, node);
  size_t bytes = (size_t)count * sizeof *checks->faults;
  if (!taint)
    return out_of_host_memory();
  TRY(client_copy(&backend->writer, record->address, bytes,
                  checks->record->address + (size_t)checks->open_count * sizeof *checks->faults));
  for (int i = 0; i < count; i++) {
    int slot = checks->open_count++;
    checks->open[slot] = made[i];
    taint->checks[slot / 64] |= UINT64_C(1) << slot % 64;
  }
  return client_copy(&backend->writer, record->address + sizeof checks->faults, bytes, record->address);
}

bool bounds_are_open(const kiln_backend *backend) {
  return backend->checks && backend->checks->open_count;
}

kiln_status bounds_failure(const BoundsCheck *check, int64_t position) {
  bool has_wrapped = position < 0 && is_signed(check->index_type);
  Bits index = (Bits)(has_wrapped ? position - check->wrap : position);
  kiln_status status = check->problem ? fail(KILN_ERROR_ARGUMENT, "%s", check->problem)
                                      : out_of_range(check->index_type, index, check->size);
  return fail(status, "%s: %s", check->op, kiln_error_message());
}

static void note_fault(kiln_backend *backend, int slot) {
  BoundsChecks *checks = backend->checks;
  kiln_tensor *failure = tensor_failure(bounds_failure(&checks->open[slot], checks->faults[slot]));
  for (Taint *taint = backend->taints; taint; taint = taint->next)
    if (!taint->failure && taint->checks[slot / 64] >> slot % 64 & 1)
      taint->failure = kiln_tensor_retain(failure);
  if (checks->unreported)
    kiln_tensor_release(failure);
  else
    checks->unreported = failure;
  /* The next check starts a record of zeros. */
  kiln_handle_release(checks->record);
  checks->record = NULL;
}

kiln_status bounds_resolve(kiln_backend *backend) {
  BoundsChecks *checks = backend->checks;
  TRY(kiln_client_read(backend->client, checks->record, 0,
                       (size_t)checks->open_count * sizeof *checks->faults, checks->faults));
  for (int slot = 0; slot < checks->open_count; slot++)
    if (checks->faults[slot])
      note_fault(backend, slot);
  checks->open_count = 0;
  for (Taint *taint = backend->taints, *next; taint; taint = next) {
    next = taint->next;
    if (!taint->failure)
      taint_drop(taint->node);
  }
  return KILN_OK;
}

kiln_status bounds_report(kiln_backend *backend, const GraphNode *node) {
  BoundsChecks *checks = backend->checks;
  if (!checks)
    return KILN_OK;
  const kiln_tensor *failure =
      node && node->taint && node->taint->failure ? node->taint->failure : checks->unreported;
  kiln_status status = failure ? kiln_tensor_status(failure) : KILN_OK;
  kiln_tensor_release(checks->unreported);
  checks->unreported = NULL;
  return status;
}

void bounds_free(BoundsChecks *checks) {
  if (!checks)
    return;
  kiln_handle_release(checks->record);
  kiln_tensor_release(checks->unreported);
  free(checks);
}
