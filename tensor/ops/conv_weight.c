/* The gradient of a convolution's weight, which correlates the input with the result's gradient. */
#include "tensor/ops/conv.h"

#include "base/bits.h"

extern const char conv_weight_text[];
static OpKernel conv_weight_implicit_gemm = {.text = conv_weight_text, .name = "conv_weight_implicit_gemm"};
static OpKernel conv_weight_by_batch = {.text = conv_weight_text, .name = "conv_weight_by_batch"};
static OpKernel conv_weight_direct = {
    .text = conv_weight_text, .name = "conv_weight_direct", .is_untimed = true};
static OpKernel conv_weight_depthwise = {
    .text = conv_weight_text, .name = "conv_weight_depthwise", .is_untimed = true};

/* Partial sums */

/* A small weight has few tiles, and parts of the sum over the pixels then make up the programs that fill a
 * device. They also keep a long sum from stalling. */
static int64_t chunk_count(const ConvProblem *problem, int64_t programs, int64_t tiles,
                           int64_t least_pixels) {
  enum { MAX_CHUNK = 1 << 20 };
  int64_t pixels = pixel_count(&problem->conv);
  int64_t wanted = min64(programs / max64(tiles, 1), pixels / least_pixels);
  return max64(max64(wanted, ceil_div(pixels, MAX_CHUNK)), 1);
}

/* The first size counts the chunks. */
static kiln_tensor *empty_sums(OpCall *op, const ConvProblem *problem, const int64_t *shape, int rank) {
  return op_empty(op, shape, rank, shape[0] > 1 ? accumulator_type(problem->x->type) : problem->x->type);
}

static kiln_tensor *add_up(const ConvProblem *problem, kiln_tensor *sums) {
  return sums->layout.shape[0] > 1 ? kiln_astype(kiln_sum(sums, KILN_AXES(0), false), problem->x->type)
                                   : sums;
}

/* From [G * F, taps..., channels], where zeros may pad the inputs to `channels`, to the weight's shape. */
static kiln_tensor *as_weight(const ConvProblem *problem, kiln_tensor *sums, int64_t channels) {
  Strided shape = problem->weight->layout;
  for (int axis = 1; axis < shape.rank; axis++)
    shape.shape[axis] = axis == shape.rank - 1 ? channels : shape.shape[axis + 1];
  return kiln_slice(channels_from_end(kiln_reshape(sums, shape.shape, shape.rank)), 1, 0, problem->inputs, 1);
}

/* Matmuls */

typedef struct WeightTile {
  int64_t outputs, inputs;
} WeightTile;

static WeightTile weight_tile(const OpCall *op, const ConvProblem *problem, int64_t inputs) {
  enum { SIDE = 128, WARPGROUP = 64 };
  if (!op->device->pays_for_idle_lanes)
    return (WeightTile){even_tile(problem->outputs, SIDE, BLOCK_ROWS), even_tile(inputs, SIDE, PANEL_WIDTH)};
  bool has_tensor_cores = is_narrow_float(problem->x->type);
  /* The narrower tile gives more programs, and so needs fewer chunks. */
  int64_t widest = !has_tensor_cores ? SIDE : inputs % (SIDE + WARPGROUP) ? 2 * SIDE : SIDE + WARPGROUP;
  return (WeightTile){even_tile(problem->outputs, has_tensor_cores ? SIDE : WARPGROUP, WARPGROUP),
                      even_tile(inputs, widest, inputs > 2 * PANEL_WIDTH ? WARPGROUP : PANEL_WIDTH)};
}

/* For a gradient of that many matrices, each with `inputs` columns. Returns the number of chunks. */
static int64_t define_weight_tile(const OpCall *op, const ConvProblem *problem, int64_t inputs,
                                  int64_t matrices, DefineList *defines) {
  enum { MIN_CHUNK = 768 };
  WeightTile tile = weight_tile(op, problem, inputs);
  define(defines, "BF", tile.outputs);
  define(defines, "BC", tile.inputs);
  define(defines, "grid.split_k", 1);
  int64_t tiles = ceil_div(problem->outputs, tile.outputs) * ceil_div(inputs, tile.inputs) * matrices;
  return chunk_count(problem, op->device->balanced_programs, tiles, MIN_CHUNK);
}

/* A dot that packs its operands reads the left one in place, if that lies along the pixels. */
static kiln_tensor *by_pixels(OpCall *op, const ConvProblem *problem) {
  Conv conv = problem->conv;
  kiln_tensor *x = problem->inputs < FEW_CHANNELS && can_join_rows(&conv)
                       ? join_rows(op, problem->x, problem->inputs, &conv)
                       : as_groups(to_channels_last(op, problem->x), conv.groups);
  bool packs = !op->device->pays_for_idle_lanes;
  kiln_tensor *grad = packs ? to_channels_first(op, problem->grad)
                            : kiln_transpose(to_channels_last(op, problem->grad), 0, 1);
  grad = kiln_reshape(grad, KILN_SHAPE(conv.groups, problem->outputs, pixel_count(&problem->conv)));
  int64_t inputs = x->layout.shape[5], taps = tap_count(&conv.windows);
  DefineList defines = window_defines(&conv.windows);
  define(&defines, "BP",
         packs ? even_tile(nominal_pixels(&problem->conv), PACKED_DEPTH, op->device->lanes)
               : SWIZZLE_BYTES / bytes_of(problem->x->type));
  int64_t chunks = define_weight_tile(op, problem, inputs, conv.groups * taps, &defines);
  kiln_tensor *sums =
      empty_sums(op, problem, KILN_SHAPE(chunks, conv.groups, problem->outputs, taps, inputs));
  op_launch(op, &(OpLaunch){&conv_weight_implicit_gemm, problem->x->type,
                            TENSORS(as_slices(x), grad, result_pixels(op, &conv), sums),
                            .defines = defines_of(&defines)});
  return as_weight(problem, add_up(problem, sums), problem->inputs);
}

/* x is [N, D, H, W * channels], and grad [N, D, H, W, F]. */
static kiln_tensor *by_windows(OpCall *op, const ConvProblem *problem, kiln_tensor *x, kiln_tensor *grad,
                               int64_t channels) {
  const Conv *conv = &problem->conv;
  int64_t run = row_window(conv).taps * channels, rows = tap_count(&conv->windows) / row_window(conv).taps;
  int64_t vector = pow2_divisor(channels | vector_length(problem->x->type));
  DefineList defines = window_defines(&conv->windows);
  define(&defines, "V", vector);
  define(&defines, "BN",
         even_tile(x->layout.shape[0], SWIZZLE_BYTES / bytes_of(problem->x->type), LEAST_DEPTH));
  int64_t chunks = define_weight_tile(op, problem, run, rows, &defines);
  kiln_tensor *sums = empty_sums(op, problem, KILN_SHAPE(chunks, problem->outputs, rows, run));
  op_launch(op, &(OpLaunch){&conv_weight_by_batch, problem->x->type,
                            TENSORS(x, grad, kiln_scalar_int(channels / vector), sums),
                            .defines = defines_of(&defines)});
  return as_weight(problem, add_up(problem, sums), channels);
}

static kiln_tensor *by_batch(OpCall *op, const ConvProblem *problem) {
  int64_t channels = round_up(problem->inputs, vector_length(problem->x->type));
  int64_t width = problem->x->layout.shape[problem->x->layout.rank - 1];
  kiln_tensor *x = channels == problem->inputs
                       ? as_groups(to_channels_last(op, problem->x), 1)
                       : pad_rows(op, problem->x, 1, (RowPadding){0, width, channels});
  const int64_t *shape = x->layout.shape;
  return by_windows(op, problem, kiln_reshape(x, KILN_SHAPE(shape[0], shape[1], shape[2], width * channels)),
                    channels_to_end(as_volume(to_channels_last(op, problem->grad))), channels);
}

/* To a pointwise convolution the pixels of an image are as good as a batch, and they may lie in either order.
 * Gives [pixels, 1, N, C], or NULL if its rows would not start on vectors. */
static kiln_tensor *with_pixels_as_batch(kiln_tensor *x) {
  int64_t batch = x->layout.shape[0], channels = x->layout.shape[1], pixels = image_size(&x->layout);
  if (layout_is_dense(&channels_to_end(x)->layout))
    return kiln_reshape(channels_to_end(x), KILN_SHAPE(batch * pixels, 1, 1, channels));
  if (!layout_is_dense(&x->layout) || pixels % vector_length(x->type))
    return NULL;
  return kiln_permute_dims(kiln_reshape(x, KILN_SHAPE(1, batch, channels, pixels)), KILN_AXES(3, 0, 1, 2));
}

kiln_tensor *correlate_by_gemm(OpCall *op, const void *context) {
  enum { LEAST_BATCH = 12 }; /* This fills most of a matrix instruction's depth. */
  const ConvProblem *problem = context;
  const Conv *conv = &problem->conv;
  if (!op->device->pays_for_idle_lanes || conv->groups > 1 || !size_of(problem->x))
    return by_pixels(op, problem);
  if (is_pointwise(conv)) {
    kiln_tensor *x = with_pixels_as_batch(problem->x), *grad = with_pixels_as_batch(problem->grad);
    if (x && grad && x->layout.shape[0] == grad->layout.shape[0])
      return by_windows(op, problem, x, kiln_expand_dims(grad, 3), problem->inputs);
  }
  bool has_runs = row_window(conv).dilation == 1 || row_window(conv).taps == 1;
  return has_runs && problem->x->layout.shape[0] >= LEAST_BATCH ? by_batch(op, problem)
                                                                : by_pixels(op, problem);
}

/* Without matmuls. These give [C, taps..., G * F]. */

static kiln_tensor *as_pixels(OpCall *op, kiln_tensor *x) {
  return channels_to_end(as_volume(to_channels_last(op, x)));
}

static int64_t direct_chunk_count(const OpCall *op, const ConvProblem *problem, int64_t tiles) {
  enum { MIN_CHUNK = 192 };
  const DeviceTraits *device = op->device;
  return chunk_count(problem,
                     max64(device->balanced_programs, (int64_t)device->programs_per_core * device->cores),
                     tiles, MIN_CHUNK);
}

static kiln_tensor *by_loops(OpCall *op, const ConvProblem *problem) {
  const Conv *conv = &problem->conv;
  int64_t channels = conv->result.shape[1], lanes = lanes_for(channels), taps = tap_count(&conv->windows);
  int64_t chunks = direct_chunk_count(op, problem, ceil_div(channels, lanes));
  DefineList defines = window_defines(&conv->windows);
  define(&defines, "LANES", lanes);
  kiln_tensor *sums = empty_sums(op, problem, KILN_SHAPE(chunks, problem->inputs, taps, channels));
  op_launch(op, &(OpLaunch){&conv_weight_direct, problem->x->type,
                            TENSORS(as_pixels(op, problem->x), as_pixels(op, problem->grad), sums),
                            .defines = defines_of(&defines)});
  return add_up(problem, sums);
}

static kiln_tensor *by_unrolled_taps(OpCall *op, const ConvProblem *problem) {
  enum { BLOCK_TAPS = 3, ROWS = 4, RUN = 256, RUN_PIXELS = 2, THREADS = 128, WARP_RUN = 32 };
  const Conv *conv = &problem->conv;
  bool has_runs = op->device->prefetches;
  int64_t channels = conv->groups, columns = row_window(conv).taps;
  int64_t rows = tap_count(&conv->windows) / columns;
  int64_t lanes = has_runs                    ? even_tile(channels, RUN, op->device->lanes)
                  : channels % (2 * WARP_RUN) ? WARP_RUN
                                              : 2 * WARP_RUN;
  int64_t tiles = ceil_div(channels, lanes) * ceil_div(rows, BLOCK_TAPS) * ceil_div(columns, BLOCK_TAPS);
  DefineList defines = window_defines(&conv->windows);
  define(&defines, "RH", conv->windows.rank == 2 ? pow2_divisor(conv->result.shape[2] | ROWS) : 1);
  define(&defines, "BP", has_runs ? RUN_PIXELS : THREADS * vector_length(problem->x->type) / lanes);
  define(&defines, "gpu.warps", THREADS / 32);
  define(&defines, "LANES", lanes);
  kiln_tensor *sums =
      empty_sums(op, problem, KILN_SHAPE(direct_chunk_count(op, problem, tiles), rows, columns, channels));
  op_launch(op, &(OpLaunch){&conv_weight_depthwise, problem->x->type,
                            TENSORS(kiln_squeeze(as_pixels(op, problem->x), KILN_AXES(1)),
                                    kiln_squeeze(as_pixels(op, problem->grad), KILN_AXES(1)), sums),
                            .defines = defines_of(&defines)});
  return add_up(problem, sums);
}

kiln_tensor *correlate_directly(OpCall *op, const void *context) {
  const ConvProblem *problem = context;
  const Strided *shape = &problem->weight->layout;
  kiln_tensor *sums = is_depthwise_2d(problem) ? by_unrolled_taps(op, problem) : by_loops(op, problem);
  sums = kiln_reshape(sums, KILN_SHAPE(layout_size(shape) / shape->shape[0], shape->shape[0]));
  return kiln_reshape(kiln_contiguous(kiln_transpose(sums, 0, 1)), shape->shape, shape->rank);
}
