/* Layer norm and RMS norm, which see x as rows, and their gradients. */
#include "base/bits.h"
#include "tensor/ops/normalization.h"

extern const char norm_text[];
#define ROUTINE(routine) {.text = norm_text, .name = #routine, .is_untimed = true}
static OpKernel norm = ROUTINE(norm), norm_with_statistics = ROUTINE(norm_with_statistics),
                norm_backward = ROUTINE(norm_backward), long_norm_backward = ROUTINE(long_norm_backward),
                normalized = ROUTINE(normalized);

enum {
  LONGEST_ROW_IN_TILE = 8192,
  CPU_ROW_MULTIPLE = 256,    /* A CPU's tile need not be a power of two, and its sums pass over all of it. */
  FEWEST_ROWS_IN_PART = 16,  /* Then the partial sums are little beside the rows themselves. */
  MOST_TILES_IN_PART = 4096, /* Then a lane adds few enough terms for a float sum not to stall. */
};

typedef struct NormShape {
  int64_t rows[2];    /* These are their count and their length. */
  Strided axes;       /* The shape of the weight and the bias. */
  Strided statistics; /* The shape of the mean and of rstd. */
} NormShape;

static bool find_shape(OpCall *op, const kiln_tensor *x, int first_axis, NormShape *shape) {
  int rank = x->layout.rank;
  if (!op_axis(op, &first_axis, rank))
    return false;
  *shape = (NormShape){{span_size(x, 0, first_axis), span_size(x, first_axis, rank)},
                       layout_dense(&x->layout.shape[first_axis], rank - first_axis),
                       x->layout};
  for (int axis = first_axis; axis < rank; axis++)
    shape->statistics.shape[axis] = 1;
  return true;
}

/* Forward */

/* `wanted` has the places for y, the mean and rstd. */
static kiln_status normalize(const char *name, kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                             int first_axis, double eps, bool is_centred, kiln_tensor **const *wanted) {
  OpCall op;
  NormShape shape;
  kiln_tensor *results[3] = {0};
  if (!op_begin(&op, name, TENSORS(x), TENSORS(weight, bias)) || !find_shape(&op, x, first_axis, &shape) ||
      !check_eps(&op, eps))
    return op_end_wanted(&op, results, wanted, 3);
  x = as_float(&op, x);
  results[0] = op_empty(&op, x->layout.shape, x->layout.rank, x->type);
  kiln_tensor *args[7] = {kiln_reshape(x, shape.rows, 2), as_vector(&op, weight, &shape.axes, 1, "weight"),
                          as_vector(&op, bias, &shape.axes, -0.0, "bias"),
                          kiln_reshape(results[0], shape.rows, 2), kiln_scalar(eps)};
  OpLaunch launch = {&norm,
                     x->type,
                     {args, 5},
                     .inlined = 1 << 0 | !weight << 1 | !bias << 2,
                     DEFINES({"CENTRED", is_centred}, {"IS_F64", x->type == KILN_F64})};
  if (wanted[1] || wanted[2]) {
    launch.kernel = &norm_with_statistics;
    for (int i = 1; i < 3; i++) {
      results[i] = op_empty(&op, shape.statistics.shape, x->layout.rank, accumulator_type(x->type));
      args[launch.args.count++] = kiln_reshape(results[i], shape.rows, 1);
    }
  }
  op_launch(&op, &launch);
  return op_end_wanted(&op, results, wanted, 3);
}

kiln_tensor *kiln_layer_norm(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias, int first_axis,
                             double eps) {
  kiln_tensor *y;
  kiln_layer_norm_with_statistics(x, weight, bias, first_axis, eps, &y, NULL, NULL);
  return y;
}

kiln_status kiln_layer_norm_with_statistics(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                                            int first_axis, double eps, kiln_tensor **y, kiln_tensor **mean,
                                            kiln_tensor **rstd) {
  return normalize("layer_norm", x, weight, bias, first_axis, eps, true, (kiln_tensor * *[]){y, mean, rstd});
}

kiln_tensor *kiln_rms_norm(kiln_tensor *x, kiln_tensor *weight, int first_axis, double eps) {
  kiln_tensor *y;
  kiln_rms_norm_with_statistics(x, weight, first_axis, eps, &y, NULL);
  return y;
}

kiln_status kiln_rms_norm_with_statistics(kiln_tensor *x, kiln_tensor *weight, int first_axis, double eps,
                                          kiln_tensor **y, kiln_tensor **rstd) {
  return normalize("rms_norm", x, weight, NULL, first_axis, eps, false, (kiln_tensor * *[]){y, NULL, rstd});
}

/* Backward */

/* The operands as the kernels take them. */
typedef struct NormGradient {
  kiln_tensor *grad, *x, *means, *rstds, *weight;
  bool is_centred;
  uint64_t inlined; /* This marks the operands that are constants. */
} NormGradient;

/* Writes grad_x. If it `sums`, it gives the gradients of the weight and perhaps the bias, as rows. */
static kiln_tensor *launch_short_rows(OpCall *op, const NormGradient *g, kiln_tensor *grad_x, bool sums,
                                      kiln_type type) {
  int64_t rows = g->x->layout.shape[0], length = g->x->layout.shape[1];
  int64_t width = INT64_C(1) << ceil_log2(max64(length, 32));
  if (!op->device->pays_for_idle_lanes && length > CPU_ROW_MULTIPLE)
    width = round_up(length, CPU_ROW_MULTIPLE);
  int64_t height = ceil_div(op->device->prefetches ? 512 : 2048, width), tiles = ceil_div(rows, height);
  int64_t run = 1;
  if (sums) {
    run = max64(ceil_div(tiles, plenty_of_programs(op->device)), ceil_div(FEWEST_ROWS_IN_PART, height));
    run = min64(run, MOST_TILES_IN_PART);
  }
  kiln_tensor *parts = op_empty(op, KILN_SHAPE(sums ? 1 + g->is_centred : 0, ceil_div(tiles, run), length),
                                accumulator_type(g->x->type));
  op_launch(
      op,
      &(OpLaunch){&norm_backward, g->x->type,
                  TENSORS(g->grad, g->x, g->means, g->rstds, g->weight, parts, grad_x, kiln_scalar_int(run)),
                  .inlined = g->inlined | 1 << 0 | 1 << 1,
                  DEFINES({"CENTRED", g->is_centred}, {"SUMS", sums}, {"BR", height}, {"BN", width})});
  return sums ? op_cast(op, kiln_sum(parts, KILN_AXES(1), false), type) : NULL;
}

/* `results` gets grad_x, then the gradients of the weight and the bias, each with its elements in order. */
static void find_gradients(OpCall *op, const NormGradient *g, kiln_type type, kiln_tensor **const *wanted,
                           kiln_tensor **results) {
  bool is_long = g->x->layout.shape[1] > LONGEST_ROW_IN_TILE;
  kiln_tensor *sums = NULL;
  if (wanted[0]) {
    results[0] = op_empty(op, g->x->layout.shape, 2, g->x->type);
    if (is_long)
      op_launch(op, &(OpLaunch){&long_norm_backward, g->x->type,
                                TENSORS(g->grad, g->x, g->means, g->rstds, g->weight, results[0]),
                                .inlined = g->inlined, DEFINES({"CENTRED", g->is_centred})});
    else
      sums = launch_short_rows(op, g, results[0], wanted[1] || wanted[2], type);
  }

  kiln_type wide = accumulator_type(g->x->type);
  for (int i = 1; i < 3; i++) {
    if (!wanted[i])
      continue;
    if (sums) {
      results[i] = kiln_slice(sums, 0, i - 1, i, 1);
      continue;
    }
    kiln_tensor *terms = op_cast(op, g->grad, wide);
    if (i == 1)
      terms = kiln_multiply(
          terms, op_pointwise(op, &normalized, wide,
                              TENSORS(g->x, kiln_expand_dims(g->means, 1), kiln_expand_dims(g->rstds, 1))));
    results[i] = op_cast(op, kiln_sum(terms, KILN_AXES(0), false), type);
  }
}

/* Ends the op, which has begun if `ok`. `mean` is NULL for RMS norm. */
static kiln_status end_backward(OpCall *op, bool ok, kiln_tensor *grad, kiln_tensor *x, kiln_tensor *mean,
                                kiln_tensor *rstd, kiln_tensor *weight, int first_axis,
                                kiln_tensor **const *wanted) {
  NormShape shape;
  kiln_tensor *results[3] = {0};
  if (!ok || !find_shape(op, x, first_axis, &shape) || !op_kind(op, x, KIND_FLOAT, "x") ||
      !check_floats(op, grad, &x->layout, "grad") ||
      (mean && !check_floats(op, mean, &shape.statistics, "mean")) ||
      !check_floats(op, rstd, &shape.statistics, "rstd"))
    return op_end_wanted(op, results, wanted, 3);
  kiln_type wide = accumulator_type(x->type);
  NormGradient g = {kiln_reshape(grad, shape.rows, 2),
                    kiln_reshape(x, shape.rows, 2),
                    op_cast(op, as_vector(op, mean, &shape.statistics, 0, "mean"), wide),
                    op_cast(op, as_vector(op, rstd, &shape.statistics, 1, "rstd"), wide),
                    as_vector(op, weight, &shape.axes, 1, "weight"),
                    .is_centred = mean,
                    .inlined = !mean << 2 | !weight << 4};
  if (op_ok(op))
    find_gradients(op, &g, parameter_type(x, weight), wanted, results);
  for (int i = 0; i < 3; i++) {
    const Strided *layout = i == 0 ? &x->layout : &shape.axes;
    results[i] = results[i] ? kiln_reshape(results[i], layout->shape, layout->rank) : NULL;
  }
  return op_end_wanted(op, results, wanted, 3);
}

kiln_status kiln_layer_norm_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *mean, kiln_tensor *rstd,
                                     kiln_tensor *weight, int first_axis, kiln_tensor **grad_x,
                                     kiln_tensor **grad_weight, kiln_tensor **grad_bias) {
  OpCall op;
  bool ok = op_begin(&op, "layer_norm_backward", TENSORS(grad, x, mean, rstd), TENSORS(weight));
  return end_backward(&op, ok, grad, x, mean, rstd, weight, first_axis,
                      (kiln_tensor * *[]){grad_x, grad_weight, grad_bias});
}

kiln_status kiln_rms_norm_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *rstd, kiln_tensor *weight,
                                   int first_axis, kiln_tensor **grad_x, kiln_tensor **grad_weight) {
  OpCall op;
  bool ok = op_begin(&op, "rms_norm_backward", TENSORS(grad, x, rstd), TENSORS(weight));
  return end_backward(&op, ok, grad, x, NULL, rstd, weight, first_axis,
                      (kiln_tensor * *[]){grad_x, grad_weight, NULL});
}
