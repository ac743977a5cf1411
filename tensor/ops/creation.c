/* Constant, counting and random tensors. Each is an elementwise function of its position, so it fuses. */
#include "base/bits.h"
#include "tensor/op.h"

#include <math.h>

extern const char creation_text[];
static OpKernel float_steps = {.text = creation_text, .name = "float_steps"};
static OpKernel integer_steps = {.text = creation_text, .name = "integer_steps"};
static OpKernel coarse_uniform = {.text = creation_text, .name = "coarse_uniform"};
static OpKernel fine_uniform = {.text = creation_text, .name = "fine_uniform"};
static OpKernel integer_uniform = {.text = creation_text, .name = "integer_uniform"};
static OpKernel coarse_normal = {.text = creation_text, .name = "coarse_normal"};
static OpKernel fine_normal = {.text = creation_text, .name = "fine_normal"};
static OpKernel bernoulli = {.text = creation_text, .name = "bernoulli"};

static bool begin_creating(OpCall *op, const char *name, kiln_backend *backend, const int64_t *shape,
                           int rank, kiln_type *type) {
  return op_begin_on(op, name, backend) && op_shape(op, shape, rank) && op_type(op, type);
}

kiln_tensor *kiln_empty(kiln_backend *backend, const int64_t *shape, int rank, kiln_type type) {
  OpCall op;
  if (!begin_creating(&op, "empty", backend, shape, rank, &type))
    return op_end(&op, NULL);
  return op_end(&op, op_empty(&op, shape, rank, type));
}

static kiln_tensor *filled(OpCall *op, const int64_t *shape, int rank, kiln_tensor *value, kiln_type type) {
  return kiln_contiguous(kiln_broadcast_to(op_stored_value(op, value, type), shape, rank));
}

static kiln_tensor *all_of(const char *name, int64_t value, kiln_backend *backend, const int64_t *shape,
                           int rank, kiln_type type) {
  OpCall op;
  if (!begin_creating(&op, name, backend, shape, rank, &type))
    return op_end(&op, NULL);
  return op_end(&op, filled(&op, shape, rank, kiln_scalar_int(value), type));
}

kiln_tensor *kiln_zeros(kiln_backend *backend, const int64_t *shape, int rank, kiln_type type) {
  return all_of("zeros", 0, backend, shape, rank, type);
}

kiln_tensor *kiln_ones(kiln_backend *backend, const int64_t *shape, int rank, kiln_type type) {
  return all_of("ones", 1, backend, shape, rank, type);
}

kiln_tensor *kiln_full(kiln_backend *backend, const int64_t *shape, int rank, kiln_tensor *value,
                       kiln_type type) {
  OpCall op;
  if (!begin_creating(&op, "full", backend, shape, rank, &type))
    return op_end(&op, NULL);
  if (!value)
    return op_end(&op, op_fail(&op, "the value is NULL"));
  if (value->backend && value->backend != backend)
    return op_end(&op, op_fail(&op, "the value belongs to another backend"));
  return op_end(&op, op_check(&op, kiln_tensor_status(value)) ? filled(&op, shape, rank, value, type) : NULL);
}

/* Past 2^53, a double may not be the integer that the caller meant. */
static bool check_whole(OpCall *op, double value, const char *what) {
  if (value != floor(value) || fabs(value) > 0x1p53)
    op_fail(op, "for an integer type, %s must be whole and within 2^53 of 0, not %.17g", what, value);
  return op_ok(op);
}

static bool check_fits(OpCall *op, int64_t value, kiln_type type) {
  return op_fits(op, kiln_scalar_int(value), type);
}

static bool check_both_fit(OpCall *op, double a, double b, kiln_type type) {
  return op_fits(op, kiln_scalar(a), type) && op_fits(op, kiln_scalar(b), type);
}

static kiln_tensor *integer_range(OpCall *op, int64_t start, int64_t stop, int64_t step, kiln_type type) {
  int64_t count = (stop - start + step - (step > 0 ? 1 : -1)) / step;
  if (count <= 0)
    count = 0;
  else if (!check_fits(op, start, type) || !check_fits(op, start + (count - 1) * step, type))
    return NULL;
  kiln_tensor *steps =
      op_pointwise(op, &integer_steps, type,
                   TENSORS(op_iota(op, &count, 1), kiln_scalar_int(start), kiln_scalar_int(step)));
  int64_t last = start + (count - 1) * step;
  op_note_range(op, steps, min64(start, last), max64(start, last), true);
  return steps;
}

kiln_tensor *kiln_arange(kiln_backend *backend, double start, double stop, double step, kiln_type type) {
  OpCall op;
  if (!op_begin_on(&op, "arange", backend) || !op_type(&op, &type))
    return op_end(&op, NULL);
  if (type == KILN_BOOL)
    return op_end(&op, op_fail(&op, "the type must be a number's, not bool"));
  double steps = ceil((stop - start) / step);
  if (!isfinite(step) || !isfinite(steps))
    return op_end(&op, op_fail(&op, "cannot count from %g to %g in steps of %g", start, stop, step));
  if (steps >= 0x1p60)
    return op_end(&op, op_too_large(&op));
  if (is_integer(type)) {
    if (!check_whole(&op, start, "start") || !check_whole(&op, stop, "stop") ||
        !check_whole(&op, step, "step"))
      return op_end(&op, NULL);
    return op_end(&op, integer_range(&op, (int64_t)start, (int64_t)stop, (int64_t)step, type));
  }
  int64_t count = (int64_t)fmax(steps, 0);
  if (count && !check_both_fit(&op, start, start + (steps - 1) * step, type))
    return op_end(&op, NULL);
  return op_end(&op, op_pointwise(&op, &float_steps, type,
                                  TENSORS(op_iota(&op, &count, 1), kiln_scalar(start), kiln_scalar(step))));
}

/* Applies `function` to the next positions of the random stream. Its operands are the element's position, the
 * seed, the first position, and up to 4 parameters. */
static kiln_tensor *draw(OpCall *op, OpKernel *function, const int64_t *shape, int rank, kiln_type type,
                         Tensors parameters) {
  kiln_tensor *operands[7] = {op_iota(op, shape, rank)};
  op_random(op, (uint64_t)size_of(operands[0]), &operands[1], &operands[2]);
  for (size_t i = 0; i < parameters.count; i++)
    operands[3 + i] = parameters.items[i];
  return op_pointwise(op, function, type, (Tensors){operands, 3 + parameters.count});
}

/* The greatest value of a float type that is at most `value`. */
static double round_down(kiln_type type, double value) {
  Bits bits = bits_from_double(type, value);
  double nearest = bits_to_double(type, bits);
  return nearest <= value ? nearest : bits_to_double(type, signbit(nearest) ? bits + 1 : bits - 1);
}

kiln_tensor *kiln_uniform(kiln_backend *backend, const int64_t *shape, int rank, double low, double high,
                          kiln_type type) {
  OpCall op;
  if (!begin_creating(&op, "uniform", backend, shape, rank, &type))
    return op_end(&op, NULL);
  if (type == KILN_BOOL)
    return op_end(&op, op_fail(&op, "the type must be a number's; kiln_bernoulli makes bool"));
  if (!isfinite(low) || !isfinite(high) || low >= high)
    return op_end(&op, op_fail(&op, "low (%g) must be less than high (%g), and both finite", low, high));
  if (is_integer(type)) {
    if (!check_whole(&op, low, "low") || !check_whole(&op, high, "high") ||
        !check_fits(&op, (int64_t)low, type) || !check_fits(&op, (int64_t)high - 1, type))
      return op_end(&op, NULL);
    return op_end(
        &op, draw(&op, &integer_uniform, shape, rank, type,
                  TENSORS(kiln_scalar_int((int64_t)low), kiln_scalar_int((int64_t)high - (int64_t)low))));
  }
  if (!check_both_fit(&op, low, high, type))
    return op_end(&op, NULL);
  double least = -round_down(type, -low), most = round_down(type, nextafter(high, -INFINITY));
  if (least > most)
    return op_end(&op,
                  op_fail(&op, "%s has no value from %.17g up to %.17g", kiln_type_name(type), low, high));
  return op_end(&op,
                draw(&op, type == KILN_F64 ? &fine_uniform : &coarse_uniform, shape, rank, type,
                     TENSORS(kiln_scalar(low), kiln_scalar(high), kiln_scalar(least), kiln_scalar(most))));
}

kiln_tensor *kiln_normal(kiln_backend *backend, const int64_t *shape, int rank, double mean, double deviation,
                         kiln_type type) {
  OpCall op;
  if (!begin_creating(&op, "normal", backend, shape, rank, &type))
    return op_end(&op, NULL);
  if (!is_float(type))
    return op_end(&op, op_fail(&op, "the type must be a float's, not %s", kiln_type_name(type)));
  if (!(deviation >= 0))
    return op_end(&op, op_fail(&op, "the deviation must be at least 0, not %g", deviation));
  if (!check_both_fit(&op, mean, deviation, type))
    return op_end(&op, NULL);
  return op_end(&op, draw(&op, type == KILN_F64 ? &fine_normal : &coarse_normal, shape, rank, type,
                          TENSORS(kiln_scalar(mean), kiln_scalar(deviation))));
}

kiln_tensor *kiln_bernoulli(kiln_backend *backend, const int64_t *shape, int rank, double probability,
                            kiln_type type) {
  OpCall op;
  if (!begin_creating(&op, "bernoulli", backend, shape, rank, &type))
    return op_end(&op, NULL);
  if (!(probability >= 0 && probability <= 1))
    return op_end(&op, op_fail(&op, "the probability must be from 0 to 1, not %g", probability));
  return op_end(&op, draw(&op, &bernoulli, shape, rank, type, TENSORS(kiln_scalar(probability))));
}
