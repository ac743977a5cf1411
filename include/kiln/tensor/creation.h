/* Ops that make a tensor from nothing. Their work fuses into the ops that use the result. KILN_FLOAT and
 * KILN_INT mean the backend's types. */
#ifndef KILN_TENSOR_CREATION_H
#define KILN_TENSOR_CREATION_H

#include <kiln/tensor/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Its elements are unspecified. */
kiln_tensor *kiln_empty(kiln_backend *backend, const int64_t *shape, int rank, kiln_type type);

kiln_tensor *kiln_zeros(kiln_backend *backend, const int64_t *shape, int rank, kiln_type type);
kiln_tensor *kiln_ones(kiln_backend *backend, const int64_t *shape, int rank, kiln_type type);

/* `value` is a scalar, or a tensor that broadcasts to the shape. It converts to the type. */
kiln_tensor *kiln_full(kiln_backend *backend, const int64_t *shape, int rank, kiln_tensor *value,
                       kiln_type type);

/* start, start + step, and so on, short of `stop`. Each is computed in f64. For an integer type, the three
 * must be whole and within 2^53 of 0, and every element must fit. */
kiln_tensor *kiln_arange(kiln_backend *backend, double start, double stop, double step, kiln_type type);

/* Random tensors. Each call takes the next stretch of the backend's Philox stream, one position for each
 * element in row-major order, whenever it comes to be evaluated. So the numbers depend only on the seed and
 * on the calls since kiln_backend_seed: not on the device or on fusion, but for the last bits of
 * kiln_normal's. */

/* At least `low` and less than `high`, even once rounded to the type. For an integer type, the bounds must be
 * whole and within 2^53 of 0, and every result must fit. */
kiln_tensor *kiln_uniform(kiln_backend *backend, const int64_t *shape, int rank, double low, double high,
                          kiln_type type);

/* Of a float type. */
kiln_tensor *kiln_normal(kiln_backend *backend, const int64_t *shape, int rank, double mean, double deviation,
                         kiln_type type);

/* 1 with that probability, to within 2^-32, and else 0. */
kiln_tensor *kiln_bernoulli(kiln_backend *backend, const int64_t *shape, int rank, double probability,
                            kiln_type type);

/* Draws `count` categories for each row of floats on the last axis, in proportion to those, so they need not
 * add up to 1. The result has `count` on that axis, in the order of drawing, and the backend's int type. A
 * category whose probability is 0 is never drawn.
 *
 * A negative, infinite or NaN probability is KILN_ERROR_ARGUMENT, and so is a row with too few above 0. The
 * op does not wait for the device, so that comes as it would for an index out of range: see indexing.h. */
kiln_tensor *kiln_multinomial(kiln_tensor *probabilities, int64_t count, bool replacement);

#ifdef __cplusplus
}
#endif

#endif
