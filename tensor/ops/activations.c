#include "tensor/ops/typing.h"

#include <inttypes.h>
#include <math.h>

extern const char activations_text[];

#define FORWARD(op) DEFINE_UNARY(activations_text, op, REAL, KIND_ANY)
#define BACKWARD(op, saved) DEFINE_BINARY(activations_text, op, grad, saved, REAL, KIND_ANY)

DEFINE_UNARY(activations_text, relu, SAME, KIND_NUMBER)
FORWARD(sigmoid)
FORWARD(logsigmoid)
FORWARD(silu)
FORWARD(gelu_tanh)

BACKWARD(relu_backward, y)
BACKWARD(sigmoid_backward, y)
BACKWARD(logsigmoid_backward, x)
BACKWARD(gelu_tanh_backward, x)

static kiln_type result_type(OpCall *op, Tensors operands) {
  kiln_type type = KILN_F32;
  op_common_type(op, operands, &type);
  return is_float(type) ? type : op->float_type;
}

/* An op whose function differs by its result's type. `rules` has those for bf16, f16, f32 and f64. */
static kiln_tensor *call_by_precision(const char *name, Elementwise rules[4], Tensors operands) {
  OpCall op;
  if (!op_begin(&op, name, operands, NO_TENSORS))
    return op_end(&op, NULL);
  kiln_type type = result_type(&op, operands);
  int rule = type == KILN_BF16 ? 0 : type == KILN_F16 ? 1 : type == KILN_F32 ? 2 : 3;
  return op_end(&op, op_elementwise(&op, &rules[rule], operands));
}

#define RULE(op) ELEMENTWISE(activations_text, op, REAL, KIND_ANY)

kiln_tensor *kiln_gelu(kiln_tensor *x) {
  static Elementwise rules[] = {RULE(gelu_bf16), RULE(gelu_f16), RULE(gelu_f32), RULE(gelu_f64)};
  return call_by_precision("gelu", rules, TENSORS(x));
}

kiln_tensor *kiln_gelu_backward(kiln_tensor *grad, kiln_tensor *x) {
  static Elementwise rules[] = {RULE(gelu_backward_f16), RULE(gelu_backward_f16), RULE(gelu_backward_f32),
                                RULE(gelu_backward_f64)};
  return call_by_precision("gelu_backward", rules, TENSORS(grad, x));
}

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
  /* Where the line crosses 0, as a number that the kernel holds exactly. A line that is flat, or nearly so,
   * is measured from 0 instead. */
  double root = fabs(beta) < 0x1p64 * fabs(alpha) && isfinite(alpha) ? -beta / alpha : 0;
  if (result_type(&op, TENSORS(x)) != KILN_F64)
    root = (float)root;
  double rest = root == 0 ? beta : alpha * root + beta;
  return op_end(
      &op, op_elementwise(&op, &rule, TENSORS(x, kiln_scalar(alpha), kiln_scalar(root), kiln_scalar(rest))));
}
