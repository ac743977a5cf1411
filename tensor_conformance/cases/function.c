/* Traced functions. */
#include "case.h"

#include <string.h>

typedef struct Layer {
  kiln_tensor *weight;
  int traces;
} Layer;

/* Gives x times the weight, and adds that product's rows to the second input. */
static kiln_status layer(void *context, kiln_trace *trace, kiln_tensor **inputs, size_t count) {
  Layer *self = context;
  self->traces++;
  kiln_tensor *y = kiln_matmul(inputs[0], kiln_negative(self->weight));
  inputs[count - 1] = kiln_add(inputs[count - 1], kiln_max(y, KILN_AXES(0), false));
  return kiln_trace_return(trace, &y, 1);
}

static void calls(Trial *t) {
  Layer self = {given(t, t->type, SHAPE(2, 2), VALUES(1, 2, 3, 4))->tensor};
  kiln_function *function;
  check_ok(t, kiln_function_create(t->backend, layer, &self, &function));
  kiln_tensor *start = given(t, t->type, SHAPE(2), VALUES(10, 20))->tensor, *results[3] = {0};
  kiln_tensor *rows[] = {given(t, t->type, SHAPE(1, 2), VALUES(1, 0))->tensor,
                         given(t, t->type, SHAPE(1, 2), VALUES(0, -1))->tensor,
                         given(t, t->type, SHAPE(2, 2), VALUES(1, 1, 2, 2))->tensor};
  kiln_tensor *inputs[] = {rows[0], kiln_tensor_retain(start)};
  size_t count = 0;
  bool updates[2] = {0};
  kiln_status status = kiln_function_trace(function, inputs, 2, &count, updates);
  for (int i = 0; i < 3 && status == KILN_OK; i++) {
    inputs[0] = rows[i];
    status = i ? kiln_function_call_on_stream(function, NULL, inputs, 2, &results[i], 1)
               : kiln_function_call(function, inputs, 2, &results[i], 1);
  }
  kiln_function_release(function);
  kiln_tensor *total = kiln_contiguous(inputs[1]);
  kiln_tensor_release(inputs[1]);
  check_ok(t, status);
  check_that(t, count == 1 && !updates[0] && updates[1], "the trace was described wrongly");
  check_that(t, self.traces == 2, "two shapes took %d traces", self.traces);
  check_equal(t, results[0], answer(t, t->type, SHAPE(1, 2), VALUES(-1, -2)));
  check_equal(t, results[1], answer(t, t->type, SHAPE(1, 2), VALUES(3, 4)));
  check_equal(t, results[2], answer(t, t->type, SHAPE(2, 2), VALUES(-4, -6, -8, -12)));
  CHECK_VECTOR(t, total, t->type, 8, 16);
  CHECK_VECTOR(t, start, t->type, 10, 20);
}

static kiln_status read_input(void *context, kiln_trace *trace, kiln_tensor **inputs, size_t count) {
  (void)trace;
  return kiln_to_host(inputs[count - 1], context, sizeof(float));
}

/* Whether a call fails with those words, and so does its last result. */
static bool is_refused(kiln_function *function, kiln_tensor *x, size_t result_count, const char *cause) {
  kiln_tensor *inputs[] = {x, x}, *results[2];
  return kiln_function_call(function, inputs, 2, results, result_count) == KILN_ERROR_ARGUMENT &&
         kiln_tensor_status(results[result_count - 1]) == KILN_ERROR_ARGUMENT &&
         strstr(kiln_error_message(), cause);
}

static void errors(Trial *t) {
  Layer self = {given(t, KILN_F32, SHAPE(1, 1), VALUES(2))->tensor};
  kiln_function *product, *reader;
  check_ok(t, kiln_function_create(t->backend, layer, &self, &product));
  check_ok(t, kiln_function_create(t->backend, read_input, &(float){0}, &reader));
  bool are_refused[] = {is_refused(product, self.weight, 2, "1 results, but was given room for 2"),
                        is_refused(product, VECTOR(t, KILN_F32, 1, 2), 1, "matmul("),
                        is_refused(product, NULL, 1, "input 0 is NULL"),
                        is_refused(reader, self.weight, 1, "traced function's inputs")};
  kiln_function_release(reader);
  kiln_function_release(product);
  for (size_t i = 0; i < sizeof are_refused; i++)
    check_that(t, are_refused[i], "misuse %zu was not refused with its cause", i);
}

const Case function_cases[] = {
    {"calls", calls, TYPE(BF16) | TYPE(F32) | TYPE(I32), PLAIN},
    {"errors", errors, TYPE(F32), PLAIN},
    {0},
};
