/* A backend's own types, and the ways in and out of it. */
#include "case.h"

#include <stdio.h>
#include <string.h>

static void describes_itself(Trial *t) {
  kiln_backend_info info = backend_info(t);
  char name[64];
  snprintf(name, sizeof name, "jit<%s>", kiln_client_device(t->client)->runtime);
  check_that(t, strcmp(info.name, name) == 0, "the name is %s", info.name);
  check_that(t, !info.has_autodiff, "it claims to have autodiff");
  check_that(t, info.fuses == (t->mode != UNFUSED), "it is wrong about fusion");
}

/* The tensor keeps the new backend alive. */
static kiln_tensor *on_backend_with(Trial *t, kiln_tensor *x, kiln_backend_options options) {
  kiln_backend *backend;
  options.size = sizeof options;
  check_ok(t, kiln_backend_create(t->client, &options, &backend));
  kiln_backend_set_fusion(backend, t->mode != UNFUSED);
  x = kiln_to_backend(x, backend);
  kiln_backend_release(backend);
  return x;
}

static void own_types(Trial *t) {
  kiln_tensor *x = on_backend_with(
      t, VECTOR(t, KILN_I8, 3, 0, 8),
      (kiln_backend_options){.float_type = t->type, .int_type = KILN_I16, .bool_type = KILN_U8});
  kiln_tensor *mask = kiln_greater(x, kiln_scalar_int(2));
  CHECK_VECTOR(t, kiln_divide(x, kiln_scalar_int(2)), t->type, 1.5, 0, 4);
  CHECK_VECTOR(t, kiln_arange(kiln_tensor_backend(x), 1, 3, 1, KILN_INT), KILN_I16, 1, 2);
  CHECK_VECTOR(t, kiln_argmax(x, KILN_ALL_AXES, true), KILN_I16, 2);
  CHECK_VECTOR(t, kiln_argsort(x, 0, false), KILN_I16, 1, 0, 2);
  CHECK_VECTOR(t, mask, KILN_U8, 1, 0, 1);
  CHECK_VECTOR(t, kiln_all(mask, KILN_ALL_AXES, true), KILN_U8, 0);
  CHECK_VECTOR(t, kiln_where(kiln_logical_not(mask), kiln_scalar(0.5), x), t->type, 3, 0.5, 8);
  kiln_tensor *long_row = kiln_broadcast_to(kiln_slice(x, 0, 0, 1, 1), KILN_SHAPE(40000));
  CHECK_REFUSED(t, kiln_argmin(long_row, KILN_ALL_AXES, false), "argmin(i8[40000])", "i16");
}

static void host_round_trip(Trial *t) {
  size_t item_size = kiln_type_size(t->type);
  char *sent = scratch(t, 6, item_size), *received = scratch(t, 6, item_size);
  check_ok(t, kiln_convert(KILN_F64, VALUES(1, 0, 0, 5, 4, 1), 6, t->type, sent));
  kiln_tensor *x = kiln_transpose(kiln_from_host(t->backend, sent, KILN_SHAPE(2, 3), t->type), 0, 1);
  check_ok(t, kiln_convert(KILN_F64, VALUES(1, 5, 0, 4, 0, 1), 6, t->type, sent));
  check_ok(t, kiln_to_host(x, received, 6 * item_size));
  check_that(t, memcmp(sent, received, 6 * item_size) == 0, "the host got other elements");
}

static void handles(Trial *t) {
  TrialArray *x = input(t, SHAPE(or_empty(t, 3), 7));
  kiln_arg view, again;
  check_ok(t, kiln_to_handle(x->tensor, &view));
  kiln_tensor *y = kiln_from_handle(t->backend, &view);
  kiln_handle_release(view.handle);
  check_ok(t, kiln_to_handle(y, &again));
  kiln_handle_release(again.handle);
  check_that(t, again.handle == view.handle, "the elements were copied");
  check_equal(t, y, x);
}

/* The destination is a transposed part of the memory, whose other elements must stay as they are. */
static void evaluate_into(Trial *t) {
  kiln_tensor *a = given(t, t->type, SHAPE(2, 2), VALUES(1, 2, 3, 4))->tensor;
  kiln_arg memory;
  check_ok(t, kiln_to_handle(kiln_full(t->backend, KILN_SHAPE(8), kiln_scalar_int(9), t->type), &memory));
  kiln_tensor *seen = kiln_from_handle(t->backend, &memory);
  kiln_handle_release(memory.handle);
  kiln_arg into[] = {{memory.handle, t->type, 2, (int64_t[]){2, 2}, (int64_t[]){1, 3}, .offset = 1},
                     {memory.handle, t->type, 2, (int64_t[]){1, 2}, (int64_t[]){0, -1}, .offset = 7}};
  kiln_tensor *results[] = {kiln_matmul(a, a), kiln_slice(a, 0, 1, 2, 1)};
  size_t before = backend_info(t).launches;
  check_ok(t, kiln_evaluate_into(results, into, 2));
  check_that(t, backend_info(t).launches == before + 2, "a result was copied after it was computed");
  CHECK_VECTOR(t, seen, t->type, 9, 7, 15, 9, 10, 22, 4, 3);
  check_equal(t, results[0], answer(t, t->type, SHAPE(2, 2), VALUES(7, 10, 15, 22)));

  check_ok(t, kiln_evaluate_into((kiln_tensor *[]){kiln_flip(seen, KILN_AXES(0))}, &memory, 1));
  CHECK_VECTOR(t, seen, t->type, 3, 4, 22, 10, 9, 15, 7, 9);
}

static void check_undelivered(Trial *t, kiln_tensor *x, const kiln_arg *into, size_t count,
                              const char *cause) {
  kiln_status status = kiln_evaluate_into((kiln_tensor *[]){x, x}, into, count);
  check_that(t,
             status == KILN_ERROR_ARGUMENT && strstr(kiln_error_message(), "evaluate_into(") &&
                 strstr(kiln_error_message(), cause),
             "it did not say '%s'", cause);
}

static void evaluate_into_errors(Trial *t) {
  kiln_arg view;
  check_ok(t, kiln_to_handle(VECTOR(t, KILN_F32, 1, 2), &view));
  kiln_tensor *seen = kiln_from_handle(t->backend, &view), *x = VECTOR(t, KILN_F32, 5, 6);
  kiln_handle_release(view.handle);
  check_undelivered(t, VECTOR(t, KILN_F32, 5, 6, 7), &view, 1, "type and shape");
  check_undelivered(t, VECTOR(t, KILN_I32, 5, 6), &view, 1, "type and shape");
  check_undelivered(t, x, NULL, 1, "NULL");
  check_undelivered(t, x, (kiln_arg[]){view, view}, 2, "0 and 1 overlap");
  check_undelivered(t, x, &(kiln_arg){view.handle, KILN_F32, 1, view.shape, .strides = (int64_t[]){0}}, 1,
                    "overlaps itself");
  if (t->mode != UNFUSED)
    check_undelivered(t, kiln_negative(kiln_assume_unchanged(seen)), &view, 1, "promised");
  CHECK_VECTOR(t, seen, KILN_F32, 1, 2);
}

static void to_backend(Trial *t) {
  TrialArray *x = input(t, SHAPE(or_empty(t, 3), 7));
  kiln_client *host;
  kiln_backend *other;
  check_ok(t, kiln_client_open("interp", NULL, &host));
  check_ok(t, kiln_backend_create(host, NULL, &other));
  kiln_tensor *there = kiln_to_backend(x->tensor, other);
  kiln_backend_release(other);
  kiln_client_release(host);
  check_equal(t, kiln_to_backend(there, t->backend), x);
  CHECK_REFUSED(t, kiln_equal(there, x->tensor), "different backends");
}

static kiln_kernel *compile(Trial *t, const char *source) {
  kiln_module *module;
  kiln_kernel *kernel;
  check_ok(t, kiln_module_parse("call", source, strlen(source), &module));
  kiln_status status = kiln_kernel_create(module, NULL, NULL, 0, &kernel);
  kiln_module_release(module);
  check_ok(t, status);
  return kernel;
}

static void call(Trial *t) {
  static const char source[] =
      "kernel step(x: f32[N], by: f32, inout total: f32[N], out twice: f32[N]) grid N {\n"
      "  total[pid(0)] += x[pid(0)] * by; twice[pid(0)] = 2 * x[pid(0)] }";
  TrialArray *x = given(t, KILN_F32, SHAPE(2), VALUES(1, 2));
  kiln_kernel *kernel = compile(t, source);
  kiln_tensor *empty = kiln_empty(t->backend, KILN_SHAPE(2), KILN_F32), *results[2], *refused[2];
  kiln_call(kernel, KILN_TENSORS(kiln_negative(x->tensor), kiln_scalar(3), x->tensor, empty), results, 2);
  kiln_call(kernel, KILN_TENSORS(x->tensor, x->tensor, x->tensor, empty), refused, 2);
  kiln_kernel_release(kernel);
  check_equal(t, results[0], answer(t, KILN_F32, SHAPE(2), VALUES(-2, -4)));
  check_equal(t, results[1], answer(t, KILN_F32, SHAPE(2), VALUES(-2, -4)));
  check_equal(t, x->tensor, x);
  CHECK_REFUSED(t, refused[1], "call(f32[2], f32[2]", "'by'");
}

/* Neither number would survive f32 or i32. */
static void call_follows_the_tensors(Trial *t) {
  kiln_tensor *x = VECTOR(t, KILN_F64, 1 + 0x1p-40), *n = VECTOR(t, KILN_I64, 0x1p40), *results[2];
  kiln_kernel *kernel =
      compile(t, "kernel twice(inout x: float[1], inout n: int[1]) grid 1 { x[0] *= 2; n[0] *= 2 }");
  kiln_call(kernel, KILN_TENSORS(x, n), results, 2);
  kiln_kernel_release(kernel);
  CHECK_VECTOR(t, results[0], KILN_F64, 2 + 0x1p-39);
  CHECK_VECTOR(t, results[1], KILN_I64, 0x1p41);
}

static void errors(Trial *t) {
  TrialArray *x = input(t, SHAPE(2, 3));
  CHECK_REFUSED(t, kiln_from_host(t->backend, NULL, KILN_SHAPE(2), KILN_F32), "from_host", "NULL");
  check_that(t, kiln_to_host(x->tensor, (float[5]){0}, sizeof(float[5])) == KILN_ERROR_ARGUMENT,
             "a short buffer was filled");
  kiln_arg view;
  check_ok(t, kiln_to_handle(x->tensor, &view));
  kiln_handle_release(view.handle);
  view.strides = (int64_t[]){1000, 1};
  CHECK_REFUSED(t, kiln_from_handle(t->backend, &view), "from_handle");
  CHECK_REFUSED(t, kiln_from_dlpack(t->backend, NULL), "from_dlpack");
  CHECK_REFUSED(t, kiln_to_backend(x->tensor, NULL), "to_backend(f32[2, 3])", "NULL");
  kiln_backend *backend;
  kiln_backend_options options = {sizeof options, .float_type = KILN_I32};
  check_that(t, kiln_backend_create(t->client, &options, &backend) == KILN_ERROR_ARGUMENT && !backend,
             "a backend took i32 as its float type");
}

const Case backend_cases[] = {
    {"describe", describes_itself, TYPE(F32), PLAIN},
    {"own_types", own_types, FLOATS, PLAIN},
    {"to_host", host_round_trip, ALL_TYPES, PLAIN},
    {"to_handle", handles, ALL_TYPES},
    {"evaluate_into", evaluate_into, TYPE(BF16) | TYPE(F32) | TYPE(I32), PLAIN},
    {"evaluate_into/errors", evaluate_into_errors, TYPE(F32), PLAIN},
    {"to_backend", to_backend, TYPE(BF16) | TYPE(I32) | TYPE(BOOL)},
    {"call", call, TYPE(F32), PLAIN},
    {"call/types", call_follows_the_tensors, TYPE(F64), PLAIN},
    {"errors", errors, TYPE(F32), PLAIN},
    {0},
};
