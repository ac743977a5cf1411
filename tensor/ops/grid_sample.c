/* Sampling at the points of a grid, and its gradients. */
#include "base/bits.h"
#include "tensor/ops/interpolate.h"
#include "tensor/ops/windows.h"

extern const char grid_sample_text[];
static OpKernel grid_sample = {.text = grid_sample_text, .name = "grid_sample", .is_untimed = true},
                grid_sample_backward = {
                    .text = grid_sample_text, .name = "grid_sample_backward", .is_untimed = true};

enum {
  FEWEST_LANES = 8,
  MOST_COPIES = 8,      /* Copying this many elements costs about as much as gathering the taps of one. */
  CHANNELS_IN_RUN = 64, /* This many share the work of locating a point. */
};

typedef struct Sampling {
  Strided result;
  int64_t points[3]; /* The result's shape, with its spatial axes as one. */
  kiln_tensor *grid; /* [batch, points, coordinates] */
  bool by_channel;
  int64_t channels; /* Of a tile. */
  DefineList defines;
} Sampling;

static bool check_operands(OpCall *op, const kiln_tensor *x, const kiln_tensor *grid) {
  int rank = x->layout.rank;
  if (rank != 4 && rank != 5)
    op_fail(op, "x must have a batch axis, a channel axis, and 2 or 3 spatial axes");
  else if (grid->layout.rank != rank || grid->layout.shape[0] != x->layout.shape[0] ||
           grid->layout.shape[rank - 1] != rank - 2)
    op_fail(op, "the grid must have x's batch axis, %d spatial axes, and a last axis of %d coordinates",
            rank - 2, rank - 2);
  for (int axis = 2; axis < rank; axis++)
    if (x->layout.shape[axis] == 0)
      op_fail(op, "axis %d is empty", axis);
  return op_kind(op, x, KIND_FLOAT, "x") && op_kind(op, grid, KIND_FLOAT, "the grid");
}

/* `x` with its channels first or last in memory. It is a launch of its own, which transposes in blocks. */
static kiln_tensor *laid_out(OpCall *op, kiln_tensor *x, bool channels_last) {
  if (is_channels_last(x) == channels_last)
    return x;
  kiln_tensor *copy = op_empty_spatial(op, &x->layout, x->type, channels_last);
  op_store(op, copy, x);
  return copy;
}

/* Where a gather is scalar code, it pays to move the channels last, unless the points are few. */
static void choose_tile(const OpCall *op, const kiln_tensor *x, Sampling *sampling) {
  int64_t channels = x->layout.shape[1];
  bool transposes =
      op->device->has_fast_scalars && layout_size(&sampling->result) >= size_of(x) / MOST_COPIES;
  sampling->by_channel = channels >= FEWEST_LANES && (is_channels_last(x) || transposes);
  sampling->channels = sampling->by_channel ? min64(lanes_for(channels), CHANNELS_IN_RUN) : 1;
  define(&sampling->defines, "BY_CHANNEL", sampling->by_channel);
  define(&sampling->defines, "BC", sampling->channels);
  define(&sampling->defines, "BP", sampling->by_channel ? 1024 / sampling->channels : 128);
}

static kiln_tensor *for_tiles(OpCall *op, const Sampling *sampling, kiln_tensor *x) {
  return sampling->by_channel ? laid_out(op, x, true) : x;
}

static bool pose(OpCall *op, kiln_tensor *x, kiln_tensor *grid, const kiln_grid_options *given,
                 Sampling *sampling) {
  kiln_grid_options options = {.mode = KILN_INTERPOLATION_LINEAR};
  int rank = x->layout.rank, taps = 0;
  if ((given && !op_check(op, copy_sized(given, "kiln_grid_options", &options, sizeof options))) ||
      !check_operands(op, x, grid) || !count_taps(op, options.mode, &taps))
    return false;
  if ((unsigned)options.padding > KILN_GRID_REFLECTION)
    op_fail(op, "there is no padding %d", (int)options.padding);
  else if (options.mode == KILN_INTERPOLATION_CUBIC && rank != 4)
    op_fail(op, "the cubic mode is only for 2 spatial axes");
  *sampling = (Sampling){x->layout,
                         {x->layout.shape[0], x->layout.shape[1], 1},
                         .defines = {{{"RANK", rank - 2},
                                      {"TAPS", taps},
                                      {"PADDING", options.padding},
                                      {"ALIGN_CORNERS", options.align_corners}},
                                     4}};
  for (int axis = 2; axis < rank; axis++)
    sampling->points[2] *= sampling->result.shape[axis] = grid->layout.shape[axis - 1];
  sampling->grid = kiln_reshape(grid, KILN_SHAPE(x->layout.shape[0], sampling->points[2], rank - 2));
  choose_tile(op, x, sampling);
  return op_ok(op);
}

kiln_tensor *kiln_grid_sample(kiln_tensor *x, kiln_tensor *grid, const kiln_grid_options *options) {
  OpCall op;
  Sampling sampling;
  if (!op_begin(&op, "grid_sample", TENSORS(x, grid), NO_TENSORS) || !pose(&op, x, grid, options, &sampling))
    return op_end(&op, NULL);
  kiln_tensor *y = op_empty_spatial(&op, &sampling.result, x->type, is_channels_last(x));
  define(&sampling.defines, "TRANSPOSES", sampling.by_channel && !is_channels_last(x));
  op_launch(&op, &(OpLaunch){&grid_sample, x->type,
                             TENSORS(as_volume(for_tiles(&op, &sampling, x)), sampling.grid,
                                     kiln_reshape(y, sampling.points, 3), kiln_scalar_int(CHANNELS_IN_RUN)),
                             .defines = defines_of(&sampling.defines)});
  return op_end(&op, y);
}

/* Zeros of x's shape for the kernel to add to, with no samples unless they are wanted. */
static kiln_tensor *zero_sums(OpCall *op, kiln_tensor *x, bool channels_last, bool is_wanted) {
  Strided shape = (channels_last ? channels_to_end(x) : x)->layout;
  shape.shape[0] *= is_wanted;
  kiln_tensor *sums = op_zeros(op, shape.shape, shape.rank, accumulator_type(x->type));
  return channels_last ? channels_from_end(sums) : sums;
}

kiln_status kiln_grid_sample_backward(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *grid,
                                      const kiln_grid_options *options, kiln_tensor **grad_x,
                                      kiln_tensor **grad_grid) {
  OpCall op;
  Sampling sampling;
  kiln_tensor *results[2] = {0}, **const wanted[] = {grad_x, grad_grid};
  if (!op_begin(&op, "grid_sample_backward", TENSORS(grad, x, grid), NO_TENSORS) ||
      !pose(&op, x, grid, options, &sampling) || !op_expect(&op, grad, "grad", x->type, &sampling.result))
    return op_end_wanted(&op, results, wanted, 2);
  const int64_t *points = sampling.grid->layout.shape;
  kiln_tensor *sums = zero_sums(&op, x, sampling.by_channel, grad_x);
  kiln_tensor *slopes =
      op_empty(&op, KILN_SHAPE(grad_grid ? points[0] : 0, points[1], points[2]), grid->type);
  define(&sampling.defines, "WANTS_X", grad_x != NULL);
  define(&sampling.defines, "WANTS_GRID", grad_grid != NULL);
  op_launch(&op, &(OpLaunch){&grid_sample_backward, x->type,
                             TENSORS(kiln_reshape(for_tiles(&op, &sampling, grad), sampling.points, 3),
                                     as_volume(for_tiles(&op, &sampling, x)), sampling.grid, as_volume(sums),
                                     slopes),
                             .defines = defines_of(&sampling.defines)});
  if (grad_x)
    results[0] = laid_out(&op, op_cast(&op, sums, x->type), is_channels_last(x));
  if (grad_grid)
    results[1] = kiln_reshape(slopes, grid->layout.shape, grid->layout.rank);
  return op_end_wanted(&op, results, wanted, 2);
}
