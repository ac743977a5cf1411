/* What softmax, cross-entropy and the norms share. */
#ifndef KILN_TENSOR_OPS_NORMALIZATION_H
#define KILN_TENSOR_OPS_NORMALIZATION_H

#include "tensor/op.h"

/* With fewer columns than this, their tiles would be mostly padding. */
enum { FEWEST_COLUMNS = 8 };

/* The product of the sizes from `first_axis` up to `end_axis`. */
int64_t span_size(const kiln_tensor *x, int first_axis, int end_axis);

/* An integer or bool tensor takes the backend's float type. */
kiln_tensor *as_float(OpCall *op, kiln_tensor *x);

/* A weight or a bias of that shape as a vector of floats; or, for NULL, `neutral` in each element. */
kiln_tensor *as_vector(OpCall *op, kiln_tensor *given, const Strided *shape, double neutral,
                       const char *what);

/* The type of the gradients of a norm's weight and bias. */
kiln_type parameter_type(const kiln_tensor *x, const kiln_tensor *weight);

/* Checks. Each fails the op and returns false if its subject is wrong. */

bool check_eps(OpCall *op, double eps);

/* It must have a float type and that shape. */
bool check_floats(OpCall *op, const kiln_tensor *x, const Strided *shape, const char *what);

#endif
