/* Views, and the ways in and out of a backend. */
#include "case.h"

#include <string.h>

static void reshape(Trial *t) {
  Array *x = input(t, SHAPE(or_empty(t, 4), 3, 10));
  Array *y = answer(t, t->type, SHAPE(5, x->shape.at[0], 6), x->values);
  check_equal(t, kiln_reshape(x->tensor, KILN_SHAPE(5, -1, 6)), y);
  y = answer(t, t->type, SHAPE(x->shape.at[0], 3, 1, 10), x->values);
  check_equal(t, kiln_expand_dims(x->tensor, -2), y);
  check_equal(t, kiln_squeeze(kiln_expand_dims(kiln_expand_dims(x->tensor, 0), -2), KILN_AXES(0)), y);
  check_equal(t, kiln_squeeze(kiln_expand_dims(x->tensor, 1), KILN_ALL_AXES), x);
}

static void permute_dims(Trial *t) {
  Array *x = input(t, SHAPE(or_empty(t, 3), 35, 70)),
        *y = expected(t, t->type, SHAPE(70, x->shape.at[0], 35));
  FOR_EACH_INDEX (i, y->shape)
    set(y, i, get(x, AT(i.at[1], i.at[2], i.at[0])));
  check_equal(t, kiln_permute_dims(x->tensor, KILN_AXES(-1, 0, 1)), y);
  check_equal(t, kiln_contiguous(kiln_transpose(kiln_transpose(x->tensor, 0, 1), 0, -1)), y);
}

static void broadcast_and_flip(Trial *t) {
  Array *x = input(t, SHAPE(4, 1, or_empty(t, 9)));
  int64_t length = x->shape.at[2];
  Array *y = expected(t, t->type, SHAPE(2, 4, 3, length));
  FOR_EACH_INDEX (i, y->shape)
    set(y, i, get(x, AT(3 - i.at[1], 0, length - 1 - i.at[3])));
  check_equal(t, kiln_flip(kiln_broadcast_to(x->tensor, y->shape.at, 4), KILN_AXES(1, -1)), y);
}

static void slice(Trial *t) {
  static const struct {
    int64_t start, stop, step, first, count;
  } slices[] = {{2, 9, 3, 2, 3},
                {-4, INT64_MAX, 1, 7, 4},
                {INT64_MAX, INT64_MIN, -2, 10, 6},
                {8, 2, -5, 8, 2},
                {5, 5, 1, 0, 0},
                {-99, 99, INT64_MAX, 0, 1},
                {3, 7, -1, 0, 0},
                {-1, INT64_MIN, INT64_MIN, 10, 1},
                {-99, -98, -1, 0, 0}};
  Array *x = input(t, SHAPE(or_empty(t, 3), 11));
  for (size_t n = 0; n < sizeof slices / sizeof *slices; n++) {
    Array *y = expected(t, t->type, SHAPE(x->shape.at[0], slices[n].count));
    FOR_EACH_INDEX (i, y->shape)
      set(y, i, get(x, with_axis(i, 1, slices[n].first + i.at[1] * slices[n].step)));
    check_equal(t, kiln_slice(x->tensor, -1, slices[n].start, slices[n].stop, slices[n].step), y);
  }
}

static void launch_nothing(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(4, 6))->tensor;
  size_t before = backend_info(t).launches;
  x = kiln_slice(kiln_flip(kiln_transpose(kiln_reshape(x, KILN_SHAPE(2, 2, 6)), 0, 2), KILN_ALL_AXES), 0, 1,
                 6, 2);
  x = kiln_broadcast_to(kiln_expand_dims(x, 1), KILN_SHAPE(3, 5, 2, 2));
  check_ok(t, kiln_evaluate(&x, 1));
  check_ok(t, kiln_backend_sync(t->backend));
  check_that(t, backend_info(t).launches == before, "views took %zu launches",
             backend_info(t).launches - before);
  check_that(t, kiln_tensor_size(x) == 60, "the view has the wrong number of elements");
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

static void to_backend(Trial *t) {
  Array *x = input(t, SHAPE(or_empty(t, 3), 7));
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

static void call(Trial *t) {
  static const char source[] =
      "kernel step(x: f32[N], by: f32, inout total: f32[N], out twice: f32[N]) grid N {\n"
      "  total[pid(0)] += x[pid(0)] * by; twice[pid(0)] = 2 * x[pid(0)] }";
  kiln_module *module;
  kiln_kernel *kernel;
  Array *x = given(t, KILN_F32, SHAPE(2), VALUES(1, 2));
  check_ok(t, kiln_module_parse("step", source, strlen(source), &module));
  check_ok(t, kiln_kernel_create(module, NULL, NULL, 0, &kernel));
  kiln_tensor *empty = kiln_empty(t->backend, KILN_SHAPE(2), KILN_F32), *results[2], *refused[2];
  kiln_call(kernel, KILN_TENSORS(kiln_negative(x->tensor), kiln_scalar(3), x->tensor, empty), results, 2);
  kiln_call(kernel, KILN_TENSORS(x->tensor, x->tensor, x->tensor, empty), refused, 2);
  kiln_kernel_release(kernel);
  kiln_module_release(module);
  check_equal(t, results[0], answer(t, KILN_F32, SHAPE(2), VALUES(-2, -4)));
  check_equal(t, results[1], answer(t, KILN_F32, SHAPE(2), VALUES(-2, -4)));
  check_equal(t, x->tensor, x);
  CHECK_REFUSED(t, refused[1], "call(f32[2], f32[2]", "'by'");
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3))->tensor;
  CHECK_REFUSED(t, kiln_reshape(x, KILN_SHAPE(4, -1)), "reshape(f32[2, 3])", "[4, -1]");
  CHECK_REFUSED(t, kiln_reshape(x, KILN_SHAPE(-1, -1)), "reshape(f32[2, 3])", "one size of -1");
  CHECK_REFUSED(t, kiln_permute_dims(x, KILN_AXES(0)), "permute_dims(f32[2, 3])", "2 axes");
  CHECK_REFUSED(t, kiln_permute_dims(x, KILN_AXES(0, -2)), "twice");
  CHECK_REFUSED(t, kiln_transpose(x, 0, -3), "transpose(f32[2, 3])", "axis -3");
  CHECK_REFUSED(t, kiln_broadcast_to(x, KILN_SHAPE(2, 6)), "broadcast_to(f32[2, 3])", "[2, 6]");
  CHECK_REFUSED(t, kiln_slice(x, 0, 0, 1, 0), "slice(f32[2, 3])", "step");
  CHECK_REFUSED(t, kiln_squeeze(x, KILN_AXES(1)), "squeeze(f32[2, 3])", "size 3");
  CHECK_REFUSED(t, kiln_from_host(t->backend, NULL, KILN_SHAPE(2), KILN_F32), "from_host", "NULL");
  check_error(t, kiln_broadcast_to(x, KILN_SHAPE(1LL << 40, 1LL << 40, 2, 3)), KILN_ERROR_LIMIT,
              TEXTS("2^60"));
  x = kiln_reshape(x, KILN_SHAPE(1, 1, 1, 1, 1, 1, 2, 3));
  check_error(t, kiln_expand_dims(x, 0), KILN_ERROR_LIMIT, TEXTS("expand_dims(", "rank of 9"));
  check_that(t, kiln_to_host(x, (float[5]){0}, sizeof(float[5])) == KILN_ERROR_ARGUMENT,
             "a short buffer was filled");
}

const Case views_cases[] = {
    {"reshape", reshape, ALL_TYPES},
    {"permute_dims", permute_dims, ALL_TYPES},
    {"flip/broadcast_to", broadcast_and_flip, ALL_TYPES},
    {"slice", slice, TYPE(F16) | TYPE(F32) | TYPE(U8)},
    {"launch_nothing", launch_nothing, TYPE(F32), PLAIN},
    {"to_host", host_round_trip, ALL_TYPES, PLAIN},
    {"to_backend", to_backend, TYPE(BF16) | TYPE(I32)},
    {"call", call, TYPE(F32), PLAIN},
    {"errors", errors, TYPE(F32), PLAIN},
    {0},
};
