#include "tensor/typing.h"

#include <inttypes.h>

extern const char activations_text[];

#define FORWARD(op) DEFINE_UNARY(activations_text, op, REAL, KIND_ANY)
#define BACKWARD(op, saved) DEFINE_BINARY(activations_text, op, grad, saved, REAL, KIND_ANY)

DEFINE_UNARY(activations_text, relu, SAME, KIND_NUMBER)
FORWARD(sigmoid)
FORWARD(logsigmoid)
FORWARD(silu)
FORWARD(gelu)
FORWARD(gelu_tanh)

BACKWARD(relu_backward, y)
BACKWARD(sigmoid_backward, y)
BACKWARD(logsigmoid_backward, x)
BACKWARD(gelu_backward, x)
BACKWARD(gelu_tanh_backward, x)

static Elementwise leaky_relu = ELEMENTWISE(activations_text, leaky_relu, REAL, KIND_ANY);

kiln_tensor *kiln_leaky_relu(kiln_tensor *x, double slope) {
  OpCall op;
  if (!op_begin(&op, "leaky_relu", TENSORS(x), NO_TENSORS))
    return op_end(&op, NULL);
  return op_end(&op, op_elementwise(&op, &leaky_relu, TENSORS(x, kiln_scalar(slope))));
}

kiln_tensor *kiln_prelu(kiln_tensor *x, kiln_tensor *weight) {
  OpCall op;
  if (!op_begin(&op, "prelu", TENSORS(x, weight), NO_TENSORS))
    return op_end(&op, NULL);
  int rank = x->layout.rank;
  int64_t channels = rank < 2 ? 1 : x->layout.shape[1];
  if (weight->layout.rank > 1 || (size_of(weight) != 1 && size_of(weight) != channels))
    return op_end(&op, op_fail(&op,
                               "the weight must be one slope, or a vector with one for each of %" PRId64
                               " channels",
                               channels));
  int64_t shape[KILN_MAX_RANK] = {size_of(weight), 1, 1, 1, 1, 1, 1, 1};
  if (!is_scalar(weight))
    weight = kiln_reshape(weight, shape, rank < 2 ? 0 : rank - 1);
  return op_end(&op, op_elementwise(&op, &leaky_relu, TENSORS(x, weight)));
}

kiln_tensor *kiln_hardsigmoid(kiln_tensor *x, double alpha, double beta) {
  static Elementwise rule = ELEMENTWISE(activations_text, hardsigmoid, REAL, KIND_ANY);
  OpCall op;
  if (!op_begin(&op, "hardsigmoid", TENSORS(x), NO_TENSORS))
    return op_end(&op, NULL);
  return op_end(&op, op_elementwise(&op, &rule, TENSORS(x, kiln_scalar(alpha), kiln_scalar(beta))));
}
