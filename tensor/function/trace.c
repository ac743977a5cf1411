/* Running a body on placeholders. Its ops build a graph as they always do, but what depends on a placeholder is
 * marked as traced, and no evaluation touches that. */
#include "tensor/function/program.h"

#include <stdlib.h>

kiln_status kiln_trace_return(kiln_trace *trace, kiln_tensor *const *results, size_t count) {
  REQUIRE_POINTERS(trace && (results || !count));
  for (size_t i = 0; i < count; i++)
    TRY(kiln_tensor_status(results[i]));
  kiln_tensor **all = count < INT32_MAX / 2
                          ? realloc(trace->results, ((size_t)trace->result_count + count + 1) * sizeof *all)
                          : NULL;
  if (!all)
    return out_of_host_memory();
  trace->results = all;
  for (size_t i = 0; i < count; i++)
    all[trace->result_count++] = kiln_tensor_retain(results[i]);
  return KILN_OK;
}

void trace_free(kiln_trace *trace) {
  for (int i = 0; i < trace->result_count; i++)
    kiln_tensor_release(trace->results[i]);
  for (int i = 0; trace->updates && i < trace->input_count; i++)
    kiln_tensor_release(trace->updates[i]);
  tracing_forget(&trace->tracing, false);
  kiln_tensor_release(trace->tracing.random_state);
  free(trace->results);
  free(trace->updates);
  free(trace->are_read);
  free(trace->layouts);
}

static kiln_status note_update(kiln_trace *trace, int input, const kiln_tensor *old, kiln_tensor *value) {
  if (value == old)
    return KILN_OK;
  REQUIRE_POINTERS(old);
  TRY(kiln_tensor_status(value));
  if (value->backend != old->backend || value->type != old->type ||
      !layout_same_shape(&value->layout, &old->layout))
    return fail(KILN_ERROR_ARGUMENT,
                "the body updates input %d, %s%s, to %s%s; it must keep its type, shape and backend", input,
                kiln_type_name(old->type), shape_text(old->layout.shape, old->layout.rank).text,
                kiln_type_name(value->type), shape_text(value->layout.shape, value->layout.rank).text);
  if (value->node != old->node || !layout_equal(&value->layout, &old->layout))
    trace->updates[input] = kiln_tensor_retain(value);
  return KILN_OK;
}

kiln_status trace_inline(kiln_body *body, void *context, kiln_tensor **inputs, size_t count,
                         kiln_trace *trace) {
  kiln_tensor **given = calloc(count + 1, sizeof *given);
  trace->updates = calloc(count + 1, sizeof *trace->updates);
  trace->input_count = (int)count;
  kiln_status status = given && trace->updates ? KILN_OK : out_of_host_memory();
  kiln_scope_begin();
  if (status == KILN_OK)
    status = body(context, trace, count ? memcpy(given, inputs, count * sizeof *given) : given, count);
  for (size_t i = 0; i < count && status == KILN_OK; i++)
    status = note_update(trace, (int)i, inputs[i], given[i]);
  kiln_scope_end(NULL);
  free(given);
  return status;
}

static kiln_status make_placeholders(kiln_trace *trace, Tensors examples, kiln_tensor **placeholders) {
  OpCall op;
  op_begin_on(&op, "function", trace->tracing.backend);
  for (size_t i = 0; i < examples.count && op_ok(&op); i++) {
    Strided *layout = &trace->layouts[i], span = input_span(&examples.items[i]->layout);
    *layout = examples.items[i]->layout;
    layout->offset = span.shape[0] ? layout->offset - span.offset : 0;
    placeholders[i] =
        op_placeholder(&op, &trace->tracing, (int)i, examples.items[i]->type, span.shape[0], layout);
    if (op_ok(&op))
      placeholders[i]->allows_out_of_range = examples.items[i]->allows_out_of_range;
  }
  for (size_t i = 0; i < examples.count; i++)
    kiln_tensor_retain(placeholders[i]);
  return op_end_all(&op, NULL, 0);
}

/* Once the body has ended, only the results and the updates hold nodes, so all else can fuse or die. */
kiln_status trace_body(kiln_backend *backend, kiln_body *body, void *context, Tensors examples,
                       kiln_trace *trace) {
  *trace = (kiln_trace){{backend, .random_input = (int)examples.count + REGION_RANDOM},
                        .layouts = calloc(examples.count + 1, sizeof(Strided)),
                        .are_read = calloc(examples.count + 1, sizeof(bool))};
  kiln_tensor **placeholders = calloc(examples.count + 1, sizeof *placeholders);
  kiln_status status = placeholders && trace->layouts && trace->are_read ? KILN_OK : out_of_host_memory();
  Tracing *outer = tracing_begin(&trace->tracing);
  if (status == KILN_OK)
    status = make_placeholders(trace, examples, placeholders);
  if (status == KILN_OK)
    status = trace_inline(body, context, placeholders, examples.count, trace);
  tracing_end(outer);
  tracing_forget(&trace->tracing, true);
  for (size_t i = 0; status == KILN_OK && i < examples.count && placeholders[i]; i++)
    trace->are_read[i] =
        placeholders[i]->owners > 1 || placeholders[i]->node->holders > 1 || placeholders[i]->node->uses;
  for (size_t i = 0; placeholders && i < examples.count; i++)
    kiln_tensor_release(placeholders[i]);
  free(placeholders);
  return status;
}
