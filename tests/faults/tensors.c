/* Scenarios of the tensor layer. A formula whose ops failed is written again; a read that failed is made
 * again on the same tensor. */
#include "tests/faults/faults.h"

#include <kiln/tensor.h>

enum { ELEMENTS = 4 };

struct Formula {
  kiln_tensor *(*apply)(kiln_tensor *x); /* to [[1, 2], [4, 3]] */
  float expected[ELEMENTS];
};

static kiln_tensor *fused(kiln_tensor *x) {
  kiln_tensor *doubled = kiln_multiply(kiln_transpose(x, 0, 1), kiln_scalar(2));
  return kiln_subtract(doubled, kiln_sum(kiln_relu(doubled), KILN_AXES(1), true));
}

/* The sum may take over the memory of the evaluated product, which nothing else holds by then. */
static kiln_tensor *in_place(kiln_tensor *x) {
  kiln_tensor *squares = kiln_square(x);
  (void)kiln_evaluate(&squares, 1);
  return kiln_add(squares, kiln_scalar_int(1));
}

static kiln_tensor *joined(kiln_tensor *x) {
  kiln_tensor *sums = kiln_cumulative_sum(kiln_slice(x, 0, 1, 2, 1), 1);
  return kiln_concat(KILN_TENSORS(sums, kiln_slice(x, 0, 0, 1, 1)), 0);
}

static kiln_tensor *convolved(kiln_tensor *x) {
  kiln_tensor *image = kiln_reshape(x, KILN_SHAPE(1, 1, 2, 2));
  return kiln_conv(image, kiln_slice(kiln_slice(image, 2, 0, 1, 1), 3, 1, 2, 1), NULL, NULL);
}

const Formula fused_formula = {fused, {-8, -2, -6, -4}};
const Formula in_place_formula = {in_place, {2, 5, 17, 10}};
const Formula joined_formula = {joined, {4, 7, 1, 2}};
const Formula convolved_formula = {convolved, {2, 4, 8, 6}};

static kiln_status keep(kiln_tensor *made, kiln_tensor **tensor) {
  kiln_tensor_release(*tensor);
  *tensor = made;
  return kiln_tensor_status(made);
}

static kiln_tensor *in_scope(const Formula *formula, kiln_tensor *x) {
  kiln_scope_begin();
  return kiln_scope_end(formula->apply(x));
}

static void expect_elements(kiln_tensor *tensor, const float *expected) {
  float values[ELEMENTS];
  STEP(kiln_to_host(tensor, values, sizeof values));
  for (int i = 0; i < ELEMENTS; i++)
    EXPECT(values[i] == expected[i]);
}

void compute_formula(const void *formula) {
  static const float input[ELEMENTS] = {1, 2, 4, 3};
  kiln_client *client = NULL;
  kiln_backend *backend = NULL;
  kiln_tensor *x = NULL, *y = NULL;
  STEP(kiln_client_create(&(kiln_client_options){.size = sizeof(kiln_client_options), .device = "interp"},
                          &client));
  STEP(kiln_backend_create(client, NULL, &backend));
  STEP(keep(kiln_from_host(backend, input, KILN_SHAPE(2, 2), KILN_F32), &x));
  STEP(keep(in_scope(formula, x), &y));
  expect_elements(y, ((const Formula *)formula)->expected);
  expect_elements(x, input);
  kiln_tensor_release(y);
  kiln_tensor_release(x);
  kiln_backend_release(backend);
  kiln_client_release(client);
}
