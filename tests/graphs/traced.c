/* A graph as a traced function. Most of its data become inputs, and the rest constants. What it reads becomes a
 * result, or the new value of an input that has that type and shape. */
#include "tests/graphs/generator.h"
#include "tests/support/test.h"

#include <string.h>

static kiln_tensor *upload(kiln_backend *backend, const TestTensor *data) {
  return kiln_from_host(backend, tensor_element(data, 0), data->shape, data->rank, data->type);
}

kiln_tensor *take_data(Graph *g, TestTensor data) {
  TracedGraph *traced = g->options.traced;
  bool is_input = traced && traced->data_count++ % 4 != 3;
  kiln_tensor *tensor =
      is_input && traced->trace ? traced->placeholders[traced->used_count++] : upload(g->backend, &data);
  if (is_input && !traced->trace)
    traced->inputs[traced->input_count++] = data;
  else
    tensor_free(&data);
  return tensor;
}

static bool are_alike(const kiln_tensor *a, const kiln_tensor *b) {
  return kiln_tensor_type(a) == kiln_tensor_type(b) && kiln_tensor_rank(a) == kiln_tensor_rank(b) &&
         !memcmp(kiln_tensor_shape(a), kiln_tensor_shape(b), (size_t)kiln_tensor_rank(a) * sizeof(int64_t));
}

kiln_status traced_read(TracedGraph *traced, int reading, kiln_tensor *tensor) {
  /* An update copies, which turns any byte that stands for true into 1. */
  bool may_update = traced->seed % 3 && kiln_tensor_type(tensor) != KILN_BOOL;
  for (size_t i = 0; may_update && i < traced->used_count; i++)
    if (!traced->is_updated[i] && are_alike(traced->placeholders[i], tensor)) {
      traced->is_updated[i] = true;
      traced->placeholders[i] = tensor;
      traced->sources[reading] = &traced->arguments[i];
      return KILN_OK;
    }
  traced->sources[reading] = &traced->results[traced->result_count++];
  return kiln_trace_return(traced->trace, &tensor, 1);
}

static kiln_status body(void *context, kiln_trace *trace, kiln_tensor **inputs, size_t count) {
  TracedGraph *traced = context;
  traced->trace = trace;
  traced->placeholders = inputs;
  traced->data_count = 0;
  traced->outcome = run_graph(traced->backend, traced->seed, traced->options);
  CHECK(traced->used_count == count);
  return KILN_OK;
}

/* An input that is still held must be copied before an update, and any other is overwritten. */
static void call(TracedGraph *traced, kiln_function *function, bool holds_inputs) {
  kiln_tensor *held[MAX_VALUES] = {0};
  for (size_t i = 0; i < traced->input_count; i++) {
    traced->arguments[i] = upload(traced->backend, &traced->inputs[i]);
    held[i] = holds_inputs ? kiln_tensor_retain(traced->arguments[i]) : NULL;
  }
  size_t count = 0;
  REQUIRE_OK(kiln_function_trace(function, traced->arguments, traced->input_count, &count, NULL));
  REQUIRE_OK(kiln_function_call(function, traced->arguments, traced->input_count, traced->results, count));
  for (int i = 0; i < traced->outcome.reading_count; i++) {
    const TestTensor *data = &traced->outcome.readings[i].tensor;
    REQUIRE_OK(kiln_to_host(*traced->sources[i], tensor_element(data, 0),
                            (size_t)data->count * kiln_type_size(data->type)));
  }
  for (size_t i = 0; i < count; i++)
    kiln_tensor_release(traced->results[i]);
  for (size_t i = 0; i < traced->input_count; i++) {
    kiln_tensor_release(traced->arguments[i]);
    kiln_tensor_release(held[i]);
  }
}

Outcome run_traced_graph(kiln_backend *backend, uint64_t seed, GraphOptions options) {
  TracedGraph *traced = options.traced;
  kiln_function *function = NULL;
  traced->backend = backend;
  traced->seed = seed;
  traced->options = options;
  REQUIRE_OK(kiln_function_create(backend, body, traced, &function));
  for (uint64_t i = 0; i <= seed % 4; i++)
    call(traced, function, i % 2);
  kiln_function_release(function);
  for (size_t i = 0; i < traced->input_count; i++)
    tensor_free(&traced->inputs[i]);
  return traced->outcome;
}
