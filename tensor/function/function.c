/* A function is a body and the programs that have been traced from it, by the signature of their inputs. */
#include "tensor/function/program.h"

#include "ir/specialization_rules.h"

#include <stdlib.h>

enum { MAX_PROGRAMS = 64 };

/* The backend's lock guards the list. */
struct kiln_function {
  kiln_backend *backend;
  kiln_body *body;
  void *context;
  Program *programs; /* The most recently used comes first. */
};

kiln_status kiln_function_create(kiln_backend *backend, kiln_body *body, void *context,
                                 kiln_function **function) {
  CLEAR_RESULT(function);
  REQUIRE_POINTERS(backend && body && function);
  if (backend->client->recording)
    return fail(KILN_ERROR_ARGUMENT,
                "a function replays by itself, so its backend cannot be on a recording client");
  if (!(*function = malloc(sizeof **function)))
    return out_of_host_memory();
  **function = (kiln_function){backend, body, context, NULL};
  backend_lock(backend);
  backend->references++;
  backend_unlock(backend);
  return KILN_OK;
}

/* A schedule's kernels are counted under the lock. */
static void free_programs(kiln_backend *backend, Program *program) {
  for (Program *older; program; program = older) {
    older = program->older;
    backend_lock(backend);
    schedule_free(&program->schedule);
    backend_unlock(backend);
    program_free(program);
  }
}

void kiln_function_release(kiln_function *function) {
  if (!function)
    return;
  free_programs(function->backend, function->programs);
  kiln_backend_release(function->backend);
  free(function);
}

/* Programs */

typedef struct Span {
  uintptr_t low, high;
} Span;

static Span span_of(const kiln_tensor *x) {
  Strided span = input_span(&x->layout);
  uintptr_t low = (uintptr_t)x->node->handle->address + (uintptr_t)(span.offset * bytes_of(x->type));
  return (Span){low, low + (uintptr_t)(span.shape[0] * bytes_of(x->type))};
}

static int64_t misalignment(const kiln_tensor *x) {
  uintptr_t first = (uintptr_t)x->node->handle->address + (uintptr_t)(x->layout.offset * bytes_of(x->type));
  return size_of(x) ? (int64_t)(first % VECTOR_ALIGNMENT) : 0;
}

/* Hashing has a fixed cost, so the facts of many inputs go at once. */
static Hash signature_of(Tensors inputs) {
  enum { MOST_PER_INPUT = 1 + 2 * KILN_MAX_RANK };
  Hash hash = {.low = inputs.count};
  int64_t facts[8 * MOST_PER_INPUT];
  size_t used = 0;
  for (size_t i = 0; i < inputs.count; i++) {
    const kiln_tensor *x = inputs.items[i];
    facts[used++] = x->type | x->layout.rank << 8 | x->allows_out_of_range << 16 | misalignment(x) << 24;
    for (int axis = 0; axis < x->layout.rank; axis++) {
      facts[used++] = x->layout.shape[axis];
      facts[used++] = x->layout.shape[axis] > 1 ? x->layout.strides[axis] : 0;
    }
    if (used + MOST_PER_INPUT > COUNT_OF(facts) || i + 1 == inputs.count) {
      hash = hash_add(hash, facts, used * sizeof *facts);
      used = 0;
    }
  }
  return hash;
}

static Program *find_program(kiln_function *function, Hash signature) {
  for (Program **link = &function->programs; *link; link = &(*link)->older) {
    Program *program = *link;
    if (hash_equal(program->signature, signature)) {
      *link = program->older;
      program->older = function->programs;
      return function->programs = program;
    }
  }
  return NULL;
}

/* The body runs with no lock held, as any code that calls ops does. */
static kiln_status add_program(kiln_function *function, Tensors examples, Hash signature) {
  Program *unwanted = calloc(1, sizeof *unwanted);
  if (!unwanted)
    return out_of_host_memory();
  kiln_trace trace;
  kiln_status status = trace_body(function->backend, function->body, function->context, examples, &trace);
  if (status == KILN_OK) {
    OpCall op;
    if (op_begin_on(&op, "function", function->backend))
      program_plan(&op, &trace, unwanted);
    if (op_ok(&op) && !find_program(function, signature)) {
      unwanted->signature = signature;
      unwanted->older = function->programs;
      function->programs = unwanted;
      Program **rest = &function->programs;
      for (int kept = 0; kept < MAX_PROGRAMS && *rest; kept++)
        rest = &(*rest)->older;
      unwanted = *rest;
      *rest = NULL;
    }
    status = op_end_all(&op, NULL, 0);
  }
  trace_free(&trace);
  free_programs(function->backend, unwanted);
  return status;
}

/* Calls */

typedef struct FunctionCall {
  OpCall op;
  kiln_function *function;
  kiln_tensor *const *given;
  kiln_tensor *
      *inputs; /* These are in memory. One that differs from what was given belongs to the op's scope. */
  size_t count;
  Program *program;
} FunctionCall;

static void evaluate_inputs(FunctionCall *call) {
  OpCall *op = &call->op;
  bool are_pending = false;
  for (size_t i = 0; i < call->count && op_ok(op); i++) {
    kiln_tensor *x = call->given[i];
    if (!x)
      op_fail(op, "input %zu is NULL", i);
    if (!x || !op_check(op, kiln_tensor_status(x)))
      return;
    if (x->backend && x->backend != call->function->backend)
      op_fail(op, "input %zu is on another backend than the function", i);
    call->inputs[i] = x = is_scalar(x) || is_pending(x->node) ? op_operand(op, x) : x;
    are_pending |= op_has_elements(op, x) && is_pending(x->node);
  }
  if (are_pending && op_ok(op))
    op_check(op, kiln_evaluate(call->inputs, call->count));
}

/* A result is updated in the memory of its input. That is the caller's to write if it was imported, or if nothing else
 * has it; otherwise the input is first replaced by a copy. */
static void make_writable(FunctionCall *call, size_t index, const Span *spans) {
  OpCall *op = &call->op;
  kiln_tensor *x = call->inputs[index];
  GraphNode *node = x->node;
  Strided once = layout_without_repeats(&x->layout);
  bool is_callers = node->sharing == SHARING_HANDLE && is_shared(node);
  if (layout_size(&once) < size_of(x)) {
    op_fail(op, "input %zu is updated, but is a broadcast, which overlaps itself", index);
  } else if (is_callers && node->handle->is_read_only) {
    op_fail(op, "input %zu is updated, but was imported as read-only", index);
  } else if (is_callers) {
    for (size_t i = 0; i < call->count; i++)
      if (i != index && spans[i].low < spans[index].high && spans[index].low < spans[i].high &&
          size_of(call->inputs[i]))
        op_fail(op, "input %zu is updated, but overlaps input %zu", index, i);
  } else if (x == call->given[index] && x->owners == 1 && node->holders == 1 &&
             kiln_handle_can_mut(node->handle)) {
    op_check(op, settle_readers(op->backend, node));
    memos_drop(op->backend, &node->memos);
    node->range = (ValueRange){0};
  } else {
    /* The copy starts as far from a vector's boundary as the input does, so that the program suits it. */
    Strided span = input_span(&x->layout), layout = x->layout;
    int64_t lead = (int64_t)(span_of(x).low % VECTOR_ALIGNMENT) / bytes_of(x->type);
    kiln_tensor *copy = op_empty(op, KILN_SHAPE(lead + span.shape[0]), x->type);
    layout.offset += lead - span.offset;
    op_store(op, call->inputs[index] = op_view(op, copy, &layout), x);
    op_evaluate_now(op, copy);
  }
}

/* Leaves the op open, with the program for the inputs unless it has failed. */
static void begin_call(FunctionCall *call) {
  OpCall *op = &call->op;
  for (;;) {
    if (op_begin_on(op, "function", call->function->backend) && !call->inputs)
      op_check(op, out_of_host_memory());
    evaluate_inputs(call);
    if (!op_ok(op))
      return;
    Tensors inputs = {call->inputs, call->count};
    Hash signature = signature_of(inputs);
    if ((call->program = find_program(call->function, signature)))
      return;
    for (size_t i = 0; i < call->count; i++)
      kiln_tensor_retain(call->inputs[i]);
    kiln_status status = op_end_all(op, NULL, 0);
    if (status == KILN_OK)
      status = add_program(call->function, inputs, signature);
    Failure failure = {0};
    failure_keep(&failure, status);
    for (size_t i = 0; i < call->count; i++)
      kiln_tensor_release(call->inputs[i]);
    if (status != KILN_OK) {
      op_begin_on(op, "function", call->function->backend);
      op_fail_as_is(op, failure_take(&failure));
      return;
    }
  }
}

/* Within another trace, the body's ops simply join that one. */
static kiln_status call_inline(kiln_function *function, kiln_tensor **inputs, size_t input_count,
                               kiln_tensor **results, size_t result_count) {
  kiln_trace trace = {0};
  Failure failure = {0};
  for (size_t i = 0; i < input_count; i++)
    failure_keep(&failure, kiln_tensor_status(inputs[i]));
  if (failure.status == KILN_OK)
    failure_keep(&failure, trace_inline(function->body, function->context, inputs, input_count, &trace));
  OpCall op;
  op_begin_on(&op, "function", function->backend);
  op_fail_as_is(&op, failure_take(&failure));
  if (op_ok(&op) && (size_t)trace.result_count != result_count)
    op_fail(&op, "it has %d results, but was given room for %zu", trace.result_count, result_count);
  for (size_t i = 0; i < result_count && op_ok(&op); i++)
    results[i] = trace.results[i];
  kiln_status status = op_end_all(&op, results, result_count);
  for (size_t i = 0; i < input_count && status == KILN_OK; i++)
    if (trace.updates[i]) {
      kiln_tensor_release(inputs[i]);
      inputs[i] = kiln_tensor_retain(trace.updates[i]);
    }
  trace_free(&trace);
  return status;
}

kiln_status kiln_function_trace(kiln_function *function, kiln_tensor *const *inputs, size_t input_count,
                                size_t *result_count, bool *updates) {
  REQUIRE_POINTERS(function && (inputs || !input_count) && result_count);
  FunctionCall call = {.function = function,
                       .given = inputs,
                       .inputs = calloc(input_count + 1, sizeof *inputs),
                       .count = input_count};
  begin_call(&call);
  if (op_ok(&call.op)) {
    *result_count = (size_t)call.program->result_count;
    if (updates)
      memcpy(updates, call.program->updates, input_count * sizeof *updates);
  }
  free(call.inputs);
  return op_end_all(&call.op, NULL, 0);
}

static void run(FunctionCall *call, kiln_tensor **replaced, kiln_tensor **results, size_t result_count) {
  OpCall *op = &call->op;
  Program *program = call->program;
  if ((size_t)program->result_count != result_count)
    op_fail(op, "it has %d results, but was given room for %zu", program->result_count, result_count);
  bool is_shared_read = false, is_shared_written = false;
  Span *spans = program->has_updates ? calloc(call->count, sizeof *spans) : NULL;
  if (program->has_updates && !spans)
    op_check(op, out_of_host_memory());
  for (size_t i = 0; spans && i < call->count; i++)
    spans[i] = span_of(call->inputs[i]);
  for (size_t i = 0; i < call->count && op_ok(op); i++) {
    is_shared_read |= is_shared(call->inputs[i]->node);
    if (spans && program->updates[i])
      make_writable(call, i, spans);
    is_shared_written |= op_ok(op) && program->updates[i] && is_shared(call->inputs[i]->node);
  }
  free(spans);
  /* Whoever shares an updated input reads it with no call that could report a bad index. */
  if (op_ok(op))
    program_run(op, program, (Tensors){call->inputs, call->count}, results, is_shared_written);
  for (size_t i = 0; i < call->count && op_ok(op); i++)
    if (program->updates[i] && call->inputs[i]->node->taint && is_shared(call->inputs[i]->node))
      op_await_checks(op, call->inputs[i]->node);
  if (is_shared_read)
    op_finish_host_access(op);
  for (size_t i = 0; i < call->count && op_ok(op); i++)
    replaced[i] = program->updates[i]
                      ? kiln_tensor_retain(op_view(op, call->inputs[i], &call->inputs[i]->layout))
                      : NULL;
}

kiln_status kiln_function_call(kiln_function *function, kiln_tensor **inputs, size_t input_count,
                               kiln_tensor **results, size_t result_count) {
  REQUIRE_POINTERS(function);
  return kiln_function_call_on_stream(function, function->backend->client->stream, inputs, input_count,
                                      results, result_count);
}

kiln_status kiln_function_call_on_stream(kiln_function *function, void *stream, kiln_tensor **inputs,
                                         size_t input_count, kiln_tensor **results, size_t result_count) {
  REQUIRE_POINTERS(function && (inputs || !input_count) && (results || !result_count));
  kiln_backend *backend = function->backend;
  if (current_tracing(backend))
    return call_inline(function, inputs, input_count, results, result_count);
  kiln_tensor **tensors = calloc(2 * input_count + 1, sizeof *tensors);
  FunctionCall call = {.function = function, .given = inputs, .inputs = tensors, .count = input_count};
  begin_call(&call);
  if (stream && !backend->client->device->server.set_stream)
    op_fail(&call.op, "%s has no streams", kiln_client_device(backend->client)->name);
  if (op_ok(&call.op)) {
    backend->writer.stream = stream;
    run(&call, tensors + input_count, results, result_count);
    backend->writer.stream = backend->client->stream;
  }
  kiln_status status = op_end_all(&call.op, results, result_count);
  for (size_t i = 0; tensors && i < input_count; i++)
    if (tensors[input_count + i]) {
      kiln_tensor_release(inputs[i]);
      inputs[i] = tensors[input_count + i];
    }
  free(tensors);
  return status;
}
