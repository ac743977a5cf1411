/* Batch norm and group norm, and their gradients. Each is a pass for sums and then an elementwise op, which
 * keeps x's layout and fuses with what follows. */
#include "base/bits.h"
#include "tensor/ops/moments.h"
#include "tensor/ops/normalization.h"

#include <inttypes.h>

extern const char channel_norm_text[];
#define ROUTINE(routine) {.text = channel_norm_text, .name = #routine, .is_untimed = true}
static OpKernel normalize_channel = ROUTINE(normalize_channel), channel_scale = ROUTINE(channel_scale),
                scale_channel = ROUTINE(scale_channel), moving_average = ROUTINE(moving_average),
                channel_sums = ROUTINE(channel_sums), group_sums = ROUTINE(group_sums),
                channel_gradient = ROUTINE(channel_gradient), scaled_gradient = ROUTINE(scaled_gradient);

/* Channels */

typedef struct Channels {
  OpCall *op;
  kiln_tensor *x;
  int64_t batch, count, pixels;
  Strided vector; /* The shape [count]. */
  kiln_type wide;
} Channels;

static bool find_channels(OpCall *op, kiln_tensor *x, Channels *channels) {
  if (x->layout.rank < 2)
    op_fail(op, "x must have a batch axis and a channel axis");
  x = as_float(op, x);
  if (!op_ok(op))
    return false;
  const int64_t *shape = x->layout.shape;
  *channels = (Channels){op,
                         x,
                         shape[0],
                         shape[1],
                         span_size(x, 2, x->layout.rank),
                         layout_dense(&shape[1], 1),
                         accumulator_type(x->type)};
  return true;
}

/* A value for each channel, or for each channel of each sample, as it broadcasts to x. */
static kiln_tensor *spread(const Channels *c, kiln_tensor *values) {
  int64_t shape[KILN_MAX_RANK] = {size_of(values) == c->count ? 1 : c->batch, c->count, 1, 1, 1, 1, 1, 1};
  return op_cast(c->op, kiln_reshape(values, shape, c->x->layout.rank), c->wide);
}

static kiln_tensor *spread_parameter(const Channels *c, kiln_tensor *given, double neutral,
                                     const char *what) {
  return spread(c, as_vector(c->op, given, &c->vector, neutral, what));
}

static kiln_tensor *constant(const Channels *c, double value) {
  return op_constant(c->op, (kiln_number){KILN_F64, .f = value}, c->wide);
}

static kiln_tensor *field(kiln_tensor *fields, int index) {
  return kiln_reshape(kiln_slice(fields, 0, index, index + 1, 1), fields->layout.shape + 1,
                      (int)max64(fields->layout.rank - 1, 0));
}

static bool reshapes_in_place(const kiln_tensor *x, const int64_t *shape, int rank) {
  Strided layout;
  return size_of(x) == 0 || layout_reshape(&x->layout, shape, rank, &layout);
}

/* A tensor of x's shape as op_moments takes it, with a result for each channel of each sample. */
static kiln_tensor *by_sample(const Channels *c, kiln_tensor *x) {
  return kiln_reshape(x, KILN_SHAPE(c->batch, c->count, 1, c->pixels));
}

/* Likewise, with one for each channel. The samples make one run of pixels if they do so in c->x. */
static kiln_tensor *by_channel(const Channels *c, kiln_tensor *x) {
  const int64_t merged[] = {1, c->count, 1, c->batch * c->pixels};
  x = kiln_transpose(x, 0, 1);
  if (reshapes_in_place(kiln_transpose(c->x, 0, 1), merged, 4))
    return kiln_reshape(x, merged, 4);
  return kiln_reshape(x, KILN_SHAPE(1, c->count, c->batch, c->pixels));
}

/* Forward */

/* Each result is of `count` elements, in `group` neighbouring channels of `posed`. */
static Moments find_moments(const Channels *c, kiln_tensor *posed, int64_t group, int64_t count, double eps) {
  return op_moments(c->op, posed,
                    (MomentsProblem){c->wide, c->wide, (double)max64(count, 1), group, true, eps});
}

static kiln_tensor *normalized(const Channels *c, kiln_tensor *statistics, kiln_tensor *weight,
                               kiln_tensor *bias) {
  return op_pointwise(c->op, &normalize_channel, c->x->type,
                      TENSORS(c->x, spread(c, field(statistics, 0)), spread(c, field(statistics, 1)),
                              spread_parameter(c, weight, 1, "weight"),
                              spread_parameter(c, bias, -0.0, "bias")));
}

kiln_tensor *kiln_batch_norm(kiln_tensor *x, kiln_tensor *running_mean, kiln_tensor *running_var,
                             kiln_tensor *weight, kiln_tensor *bias, double eps) {
  OpCall op;
  Channels c;
  if (!op_begin(&op, "batch_norm", TENSORS(x, running_mean, running_var), TENSORS(weight, bias)) ||
      !find_channels(&op, x, &c) || !check_eps(&op, eps) ||
      !check_floats(&op, running_mean, &c.vector, "running_mean") ||
      !check_floats(&op, running_var, &c.vector, "running_var"))
    return op_end(&op, NULL);
  kiln_tensor *scale = op_pointwise(
      &op, &channel_scale, c.wide,
      TENSORS(spread(&c, running_var), spread_parameter(&c, weight, 1, "weight"), constant(&c, eps)));
  return op_end(&op, op_pointwise(&op, &scale_channel, c.x->type,
                                  TENSORS(c.x, spread(&c, running_mean), scale,
                                          spread_parameter(&c, bias, -0.0, "bias"))));
}

static bool check_running(const Channels *c, const kiln_tensor *mean, const kiln_tensor *variance) {
  if (!mean != !variance)
    op_fail(c->op, "give both running_mean and running_var, or neither");
  else if (mean && check_floats(c->op, mean, &c->vector, "running_mean") &&
           check_floats(c->op, variance, &c->vector, "running_var") && c->batch * c->pixels == 1)
    op_fail(c->op, "a running variance needs more than one element in each channel");
  return op_ok(c->op);
}

/* Moves a running statistic towards `value` times `factor`. */
static kiln_tensor *updated(const Channels *c, kiln_tensor *running, kiln_tensor *value, double factor,
                            double momentum) {
  if (!running || size_of(c->x) == 0)
    return running;
  return op_pointwise(c->op, &moving_average, running->type,
                      TENSORS(running, value, constant(c, 1 - momentum), constant(c, momentum * factor)));
}

kiln_status kiln_batch_norm_training(kiln_tensor *x, kiln_tensor *running_mean, kiln_tensor *running_var,
                                     kiln_tensor *weight, kiln_tensor *bias, double momentum, double eps,
                                     kiln_tensor **y, kiln_tensor **mean, kiln_tensor **rstd,
                                     kiln_tensor **new_running_mean, kiln_tensor **new_running_var) {
  OpCall op;
  Channels c;
  kiln_tensor *results[5] = {0}, **const wanted[] = {y, mean, rstd, new_running_mean, new_running_var};
  if (op_begin(&op, "batch_norm_training", TENSORS(x), TENSORS(running_mean, running_var, weight, bias)) &&
      find_channels(&op, x, &c) && check_eps(&op, eps) && check_running(&c, running_mean, running_var)) {
    int64_t count = c.batch * c.pixels;
    Moments moments = find_moments(&c, by_channel(&c, c.x), 1, count, eps);
    kiln_tensor *statistics = kiln_reshape(moments.statistics, KILN_SHAPE(2, c.count));
    results[0] = normalized(&c, statistics, weight, bias);
    results[1] = field(statistics, 0);
    results[2] = field(statistics, 1);
    results[3] = updated(&c, running_mean, results[1], 1, momentum);
    results[4] = updated(&c, running_var, field(moments.variances, 0),
                         (double)count / (double)max64(count - 1, 1), momentum);
  }
  return op_end_wanted(&op, results, wanted, 5);
}

static bool check_groups(const Channels *c, int64_t groups) {
  if (groups < 1 || c->count % groups)
    op_fail(c->op, "%" PRId64 " channels cannot be split into %" PRId64 " groups", c->count, groups);
  return op_ok(c->op);
}

kiln_status kiln_group_norm(kiln_tensor *x, int64_t groups, kiln_tensor *weight, kiln_tensor *bias,
                            double eps, kiln_tensor **y, kiln_tensor **mean, kiln_tensor **rstd) {
  OpCall op;
  Channels c;
  kiln_tensor *results[3] = {0};
  if (op_begin(&op, "group_norm", TENSORS(x), TENSORS(weight, bias)) && find_channels(&op, x, &c) &&
      check_eps(&op, eps) && check_groups(&c, groups)) {
    /* With the channels last, a group is a short run in each pixel. So each channel is summed by itself, in
     * whole vectors, and they are joined afterwards. */
    int64_t group = c.count / groups, count = group * c.pixels, runs[] = {c.batch, groups, 1, count};
    Moments moments = reshapes_in_place(c.x, runs, 4)
                          ? find_moments(&c, kiln_reshape(c.x, runs, 4), 1, count, eps)
                          : find_moments(&c, by_sample(&c, c.x), group, count, eps);

    /* The statistics are copied for each channel, since nothing would fuse through a view of y in groups. */
    kiln_tensor *copies =
        kiln_broadcast_to(kiln_expand_dims(moments.statistics, -1), KILN_SHAPE(2, c.batch, groups, group));
    results[0] = normalized(&c, kiln_reshape(copies, KILN_SHAPE(2, c.batch, c.count)), weight, bias);
    results[1] = field(moments.statistics, 0);
    results[2] = field(moments.statistics, 1);
  }
  return op_end_wanted(&op, results, (kiln_tensor * *[]){y, mean, rstd}, 3);
}

/* Backward */

typedef struct ChannelGradient {
  Channels channels;
  kiln_tensor *grad, *weight;
  kiln_tensor *means, *rstds; /* [samples, groups], where batch norm has one sample */
  kiln_tensor *(*pose)(const Channels *c, kiln_tensor *x);
} ChannelGradient;

static bool check_gradient(OpCall *op, kiln_tensor *grad, kiln_tensor *x, Channels *channels) {
  return op_kind(op, x, KIND_FLOAT, "x") && find_channels(op, x, channels) &&
         check_floats(op, grad, &x->layout, "grad");
}

/* `results` gets the gradients of x, the weight and the bias. */
static void find_gradients(const ChannelGradient *g, kiln_tensor **results) {
  const Channels *c = &g->channels;
  OpCall *op = c->op;
  kiln_tensor *x = g->pose(c, c->x), *weight = as_vector(op, g->weight, &c->vector, 1, "weight");
  kiln_tensor *means = op_cast(op, g->means, c->wide), *rstds = op_cast(op, g->rstds, c->wide);
  if (!op_ok(op))
    return;
  int64_t samples = x->layout.shape[0], group = c->count / max64(means->layout.shape[1], 1);
  MomentTiling tiling = moment_tiling(op, x);
  kiln_tensor *parts = op_empty(op, KILN_SHAPE(2, samples, c->count, tiling.parts), c->wide);
  op_launch(op, &(OpLaunch){&channel_sums,
                            c->wide,
                            TENSORS(in_tile_order(g->pose(c, g->grad), &tiling), in_tile_order(x, &tiling),
                                    means, rstds, parts),
                            .inlined = 1 << 0 | 1 << 1,
                            {tiling.tile, COUNT_OF(tiling.tile)}});

  kiln_tensor *terms = op_empty(op, KILN_SHAPE(4, samples, c->count), c->wide);
  kiln_tensor *sums = op_empty(op, KILN_SHAPE(2, samples, c->count), c->wide);
  double count = (double)(group * span_size(x, 2, 4));
  op_launch(op, &(OpLaunch){&group_sums, c->wide,
                            TENSORS(parts, means, rstds, op_cast(op, weight, c->wide), terms, sums,
                                    kiln_scalar(count)),
                            .inlined = 1 << 3});

  results[0] = op_pointwise(op, &channel_gradient, c->x->type,
                            TENSORS(c->x, g->grad, spread(c, weight), spread(c, field(terms, 0)),
                                    spread(c, field(terms, 1)), spread(c, field(terms, 2)),
                                    spread(c, field(terms, 3))));
  sums = samples == 1 ? kiln_reshape(sums, KILN_SHAPE(2, c->count)) : kiln_sum(sums, KILN_AXES(1), false);
  sums = op_cast(op, sums, parameter_type(c->x, g->weight));
  results[1] = field(sums, 0);
  results[2] = field(sums, 1);
}

kiln_status kiln_batch_norm_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *mean, kiln_tensor *rstd,
                                     kiln_tensor *weight, bool training, kiln_tensor **grad_x,
                                     kiln_tensor **grad_weight, kiln_tensor **grad_bias) {
  OpCall op;
  Channels c;
  kiln_tensor *results[3] = {0};
  if (op_begin(&op, "batch_norm_backward", TENSORS(grad, x, mean, rstd), TENSORS(weight)) &&
      check_gradient(&op, grad, x, &c) && check_floats(&op, mean, &c.vector, "mean") &&
      check_floats(&op, rstd, &c.vector, "rstd")) {
    find_gradients(
        &(ChannelGradient){c, grad, weight, kiln_expand_dims(mean, 0), kiln_expand_dims(rstd, 0), by_channel},
        results);
    if (!training)
      results[0] = op_pointwise(&op, &scaled_gradient, x->type,
                                TENSORS(grad, spread_parameter(&c, weight, 1, "weight"), spread(&c, rstd)));
  }
  return op_end_wanted(&op, results, (kiln_tensor * *[]){grad_x, grad_weight, grad_bias}, 3);
}

static bool check_group_statistics(const Channels *c, const kiln_tensor *mean, const kiln_tensor *rstd) {
  if (mean->layout.rank != 2)
    op_fail(c->op, "mean must have the shape [batch, groups]");
  Strided shape = layout_dense((int64_t[]){c->batch, mean->layout.shape[1]}, 2);
  return op_ok(c->op) && check_groups(c, shape.shape[1]) && check_floats(c->op, mean, &shape, "mean") &&
         check_floats(c->op, rstd, &shape, "rstd");
}

kiln_status kiln_group_norm_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *mean, kiln_tensor *rstd,
                                     kiln_tensor *weight, kiln_tensor **grad_x, kiln_tensor **grad_weight,
                                     kiln_tensor **grad_bias) {
  OpCall op;
  Channels c;
  kiln_tensor *results[3] = {0};
  if (op_begin(&op, "group_norm_backward", TENSORS(grad, x, mean, rstd), TENSORS(weight)) &&
      check_gradient(&op, grad, x, &c) && check_group_statistics(&c, mean, rstd))
    find_gradients(&(ChannelGradient){c, grad, weight, mean, rstd, by_sample}, results);
  return op_end_wanted(&op, results, (kiln_tensor * *[]){grad_x, grad_weight, grad_bias}, 3);
}
