#include "case.h"

/* The operands' shapes and the result's, with every axis that a matrix or a broadcast would have. */
typedef struct Shapes {
  Shape a, b, c;
} Shapes;

static TrialArray *reference_matmul(Trial *t, const TrialArray *a, const TrialArray *b, Shape shape) {
  TrialArray *c = expected(t, t->type, shape);
  FOR_EACH_INDEX (i, shape)
    for (int64_t k = 0; k < a->shape.at[a->shape.rank - 1]; k++)
      add_term(c, i, get(a, with_axis(i, -1, k)) * get(b, with_axis(i, -2, k)));
  return c;
}

static void check_product(Trial *t, Shapes shapes) {
  TrialArray *a = input(t, shapes.a), *b = input(t, shapes.b);
  check_close(t, kiln_matmul(a->tensor, b->tensor), reference_matmul(t, a, b, shapes.c), 1);
}

static void matrices(Trial *t) {
  int64_t m = or_empty(t, 70), k = or_empty(t, 45), n = or_empty(t, 131);
  check_product(t, (Shapes){SHAPE(m, k), SHAPE(k, n), SHAPE(m, n)});
}

static void shaped(Trial *t) {
  check_product(t, *(const Shapes *)t->data);
}

/* Halves of whole numbers, whose sums are exact in f32 in any order. */
static TrialArray *halves(Trial *t, Shape shape) {
  TrialArray *whole = input_between(t, KILN_I8, shape, -2, 2);
  for (int64_t n = 0; n < whole->count; n++)
    whole->values[n] /= 2;
  return given(t, t->type, shape, whole->values);
}

/* A broadcast along K makes all of a sum's terms equal, and then their roundings add up rather than
 * cancel. */
static void deep(Trial *t) {
  const Shapes *shapes = t->data;
  TrialArray *a = halves(t, shapes->a), *b = halves(t, shapes->b);
  check_equal(t, kiln_matmul(a->tensor, b->tensor), reference_matmul(t, a, b, shapes->c));
}

static void vectors(Trial *t) {
  TrialArray *row = input(t, SHAPE(1, 40)), *square = input(t, SHAPE(2, 40, 40)),
             *column = input(t, SHAPE(40, 1));
  kiln_tensor *left = kiln_reshape(row->tensor, KILN_SHAPE(40)),
              *right = kiln_reshape(column->tensor, KILN_SHAPE(40));
  TrialArray *c = reference_matmul(t, row, square, SHAPE(2, 1, 40));
  c->shape = SHAPE(2, 40);
  check_close(t, kiln_matmul(left, square->tensor), c, 1);
  c = reference_matmul(t, square, column, SHAPE(2, 40, 1));
  c->shape = SHAPE(2, 40);
  check_close(t, kiln_matmul(square->tensor, right), c, 1);
  c = reference_matmul(t, row, column, SHAPE(1, 1));
  c->shape = SCALAR;
  check_close(t, kiln_matmul(left, right), c, 1);
}

/* As a linear layer decodes: by transposed weights, and with a bias. */
static void linear(Trial *t) {
  TrialArray *x = input(t, SHAPE(1, 70)), *weights = input(t, SHAPE(517, 70)), *bias = input(t, SHAPE(517));
  TrialArray *y = expected(t, t->type, SHAPE(1, 517));
  FOR_EACH_INDEX (i, weights->shape)
    add_term(y, AT(0, i.at[0]), get(x, i) * get(weights, i));
  FOR_EACH_INDEX (i, y->shape)
    add_term(y, i, get(bias, i));
  kiln_tensor *c = kiln_matmul(x->tensor, kiln_transpose(weights->tensor, 0, 1));
  check_close(t, kiln_add(c, bias->tensor), y, 2 + rounding_ulps(t->type));
}

static void wraps(Trial *t) {
  TrialArray *a = given(t, t->type, SHAPE(2, 2), VALUES(100, 100, 1, 2));
  check_equal(t, kiln_matmul(a->tensor, a->tensor),
              answer(t, t->type, SHAPE(2, 2), VALUES(10100, 10200, 102, 104)));
}

static void is_exact(Trial *t) {
  double value = t->type == KILN_F32 ? 1024.5 : 0x1p40 + 1;
  TrialArray *identity = given(t, t->type, SHAPE(2, 2), VALUES(1, 0, 0, 1));
  TrialArray *x = given(t, t->type, SHAPE(2, 2), VALUES(value, 1, 2, value));
  check_equal(t, kiln_matmul(identity->tensor, x->tensor), answer(t, t->type, x->shape, x->values));
}

static void promotes(Trial *t) {
  TrialArray *a = input_between(t, KILN_I8, SHAPE(5, 7), -9, 9), *b = input(t, SHAPE(7, 3));
  check_close(t, kiln_matmul(a->tensor, b->tensor), reference_matmul(t, a, b, SHAPE(5, 3)), 1);
}

static void epilogue(Trial *t) {
  TrialArray *a = input(t, SHAPE(2, 9, 20)), *b = input(t, SHAPE(20, 33)), *bias = input(t, SHAPE(33));
  TrialArray *c = reference_matmul(t, a, b, SHAPE(2, 9, 33));
  FOR_EACH_INDEX (i, c->shape) {
    add_term(c, i, get(bias, i));
    set(c, i, fmax(get(c, i), 0));
  }
  size_t before = backend_info(t).launches;
  kiln_scope_begin();
  kiln_tensor *y = kiln_scope_end(kiln_relu(kiln_add(kiln_matmul(a->tensor, b->tensor), bias->tensor)));
  check_ok(t, kiln_evaluate(&y, 1));
  size_t count = backend_info(t).launches - before;
  check_that(t, count == (t->mode == UNFUSED ? 3 : 1), "it took %zu launches", count);
  check_close(t, y, c, 2);
}

/* The last sum reads two matmuls, and must be the epilogue of the one that runs last. */
static void residuals(Trial *t) {
  TrialArray *x = input(t, SHAPE(9, 20)), *weights = input(t, SHAPE(20, 20));
  kiln_tensor *y = x->tensor;
  size_t before = backend_info(t).launches;
  kiln_scope_begin();
  for (int layer = 0; layer < 2; layer++)
    y = kiln_add(y, kiln_matmul(y, weights->tensor));
  y = kiln_scope_end(y);
  check_ok(t, kiln_evaluate(&y, 1));
  size_t count = backend_info(t).launches - before;
  check_that(t, count == (t->mode == UNFUSED ? 4 : 2), "it took %zu launches", count);

  TrialArray *middle = read_back(t, kiln_add(x->tensor, kiln_matmul(x->tensor, weights->tensor)));
  TrialArray *wanted = reference_matmul(t, middle, weights, x->shape);
  FOR_EACH_INDEX (i, x->shape)
    add_term(wanted, i, get(middle, i));
  check_close(t, y, wanted, 2);
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3, 4))->tensor, *y = input(t, SHAPE(3, 4, 5))->tensor;
  CHECK_REFUSED(t, kiln_matmul(x, x), "matmul", "[2, 3, 4]", "4 and 3 differ");
  CHECK_REFUSED(t, kiln_matmul(x, y), "matmul", "[3, 4, 5]", "2 and 3 do not broadcast");
  CHECK_REFUSED(t, kiln_matmul(x, input(t, SCALAR)->tensor), "matmul", "at least one axis");
  CHECK_REFUSED(t, kiln_matmul(x, kiln_scalar(2)), "matmul", "at least one axis");
  CHECK_REFUSED(t, kiln_matmul(x, input_between(t, KILN_BOOL, SHAPE(4, 2), 0, 1)->tensor), "matmul", "bool");
}

static void past_2_31(Trial *t) {
  int64_t m = (1 << 16) + 3, n = 1 << 15;
  kiln_tensor *a = kiln_broadcast_to(given(t, t->type, SHAPE(1, 2), VALUES(1, 2))->tensor, KILN_SHAPE(m, 2));
  kiln_tensor *b = kiln_broadcast_to(given(t, t->type, SHAPE(2, 1), VALUES(3, 4))->tensor, KILN_SHAPE(2, n));
  kiln_tensor *c = kiln_matmul(a, b);
  check_ok(t, kiln_evaluate(&c, 1));
  check_element(t, c, AT(m - 1, n - 1), 11);
}

#define SHAPES(...)                                                                                          \
  CROSSED, &(const Shapes) {                                                                                 \
    __VA_ARGS__                                                                                              \
  }

const Case matmul_cases[] = {
    {"matmul", matrices, NUMBERS | FP8},
    {"matmul/batches", shaped, NUMBERS, SHAPES({4, {2, 1, 5, 19}}, {3, {3, 19, 7}}, {4, {2, 3, 5, 7}})},
    {"matmul/tangled batches", shaped, TYPE(F32),
     SHAPES({5, {2, 1, 2, 3, 4}}, {4, {3, 1, 4, 2}}, {5, {2, 3, 2, 3, 2}})},
    {"matmul/one row", shaped, FLOATS, SHAPES({2, {1, 300}}, {2, {300, 77}}, {2, {1, 77}})},
    {"matmul/one row, many columns", linear, FLOATS},
    {"matmul/few rows, deep", deep, FLOATS, SHAPES({2, {3, 1000}}, {2, {1000, 67}}, {2, {3, 67}})},
    {"matmul/deep", deep, FLOATS, SHAPES({2, {18, 4100}}, {2, {4100, 17}}, {2, {18, 17}})},
    {"matmul/vectors", vectors, NUMBERS},
    {"matmul/65536 batches", shaped, TYPE(F32), PLAIN,
     &(const Shapes){{3, {65536, 4, 4}}, {3, {65536, 4, 4}}, {3, {65536, 4, 4}}}},
    {"matmul/wraps", wraps, TYPE(I8) | TYPE(U8), PLAIN},
    {"matmul/exact", is_exact, TYPE(F32) | TYPE(I64), PLAIN},
    {"matmul/promotes", promotes, TYPE(F32), PLAIN},
    {"matmul/epilogue", epilogue, TYPE(F32), PLAIN},
    {"matmul/residuals", residuals, TYPE(F32), PLAIN},
    {"matmul/errors", errors, TYPE(F32), PLAIN},
    {"matmul/past 2^31", past_2_31, TYPE(U8) | TYPE(BF16), LARGE},
    {0},
};
