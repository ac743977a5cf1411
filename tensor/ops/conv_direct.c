/* Convolution without matmuls, for groups that have few outputs. */
#include "tensor/ops/conv.h"

#include "base/bits.h"

extern const char conv_text[], conv_depthwise_text[];
static OpKernel conv_direct = {.text = conv_text, .name = "conv_direct"};
static OpKernel conv_depthwise = {.text = conv_depthwise_text, .name = "conv_depthwise", .is_untimed = true};

/* [C, T, G * F]. The options are the groups, and whether the convolution is transposed. */
static kiln_tensor *with_adjacent_outputs(OpCall *op, kiln_tensor *weight, const void *options) {
  int64_t groups = ((const int64_t *)options)[0], is_transposed = ((const int64_t *)options)[1];
  const int64_t *shape = weight->layout.shape;
  (void)op;
  weight = kiln_reshape(weight, KILN_SHAPE(groups, shape[0] / groups, shape[1], image_size(&weight->layout)));
  weight = kiln_contiguous(is_transposed ? kiln_permute_dims(weight, KILN_AXES(1, 3, 0, 2))
                                         : kiln_permute_dims(weight, KILN_AXES(2, 3, 0, 1)));
  shape = weight->layout.shape;
  return kiln_reshape(weight, KILN_SHAPE(shape[0], shape[1], shape[2] * shape[3]));
}

static kiln_tensor *direct_weight(OpCall *op, const ConvProblem *problem) {
  /* A depthwise weight is the same in both directions, which can then share it. */
  bool is_transposed = problem->conv.transposed && (problem->inputs != 1 || problem->outputs != 1);
  const int64_t options[] = {problem->conv.groups, is_transposed};
  return op_memoized(op, problem->weight, with_adjacent_outputs, options, sizeof options);
}

static void by_loops(OpCall *op, const ConvProblem *problem, kiln_tensor *x, kiln_tensor *y) {
  DefineList defines = conv_defines(&problem->conv);
  define_tiles(&defines, y);
  op_launch(op, &(OpLaunch){&conv_direct, y->type,
                            TENSORS(as_volume(x), direct_weight(op, problem), problem->bias, as_volume(y)),
                            .inlined = 1 << 2, defines_of(&defines)});
}

/* Depthwise convolution */

static bool can_unroll(const ConvProblem *problem) {
  enum { MAX_TAPS = 49, MAX_PHASES = 16 };
  const Conv *conv = &problem->conv;
  return is_depthwise_2d(problem) && tap_count(&conv->windows) <= MAX_TAPS && phase_count(conv) <= MAX_PHASES;
}

/* [N, H, W, Q, V] */
static kiln_tensor *as_vectors(kiln_tensor *x, int64_t vectors) {
  return kiln_squeeze(as_groups(x, vectors), KILN_AXES(1));
}

/* Each thread has a vector of channels, or else one, for a few rows. Returns the vectors in a pixel. */
static int64_t define_thread_tiles(const ConvProblem *problem, bool by_channel, DefineList *defines) {
  enum { THREADS = 128, VECTOR_ROWS = 4, SCALAR_ROWS = 8 };
  const Conv *conv = &problem->conv;
  int64_t vector = vector_length(problem->x->type);
  int64_t lanes = by_channel && conv->groups % vector == 0 ? vector : 1;
  int64_t phases = conv->transposed && conv->windows.rank == 2 ? conv->windows.axes[0].stride : 1;
  define(defines, "FLAT", true);
  define(defines, "RH",
         conv->windows.rank == 2 ? round_up(lanes > 1 ? VECTOR_ROWS : SCALAR_ROWS, phases) : 1);
  define(defines, "BW", THREADS);
  define(defines, "LANES", lanes);
  define(defines, "gpu.warps", THREADS / 32);
  return conv->groups / lanes;
}

/* Likewise for a rectangle, whose rows are long runs of memory. */
static int64_t define_run_tiles(const OpCall *op, const ConvProblem *problem, bool by_channel,
                                DefineList *defines) {
  enum { RUN = 256, BLOCKS = 8, PLANE_ROWS = 64 };
  const Conv *conv = &problem->conv;
  bool has_rows = conv->windows.rank == 2;
  int64_t width = conv->result.shape[conv->result.rank - 1];
  if (!by_channel) {
    define(defines, "BH", has_rows ? PLANE_ROWS : 1);
    /* An odd number of vectors are taken one at a time, so fewer lanes are in those on the edges. */
    define(defines, "BW", width > RUN ? RUN : (ceil_div(width, op->device->lanes) | 1) * op->device->lanes);
    return conv->groups;
  }
  define(defines, "BH", has_rows ? BLOCKS : 1);
  define(defines, "BW", has_rows ? 2 * BLOCKS : BLOCKS * BLOCKS);
  define(defines, "LANES", even_tile(conv->groups, RUN, op->device->lanes));
  return 1;
}

/* Whether an output's inputs are the same distances from it wherever it is, once an image's rows are
 * merged. */
static bool can_merge_rows(const OpCall *op, const ConvProblem *problem) {
  enum { MAX_PITCH = 128 };
  const Conv *conv = &problem->conv;
  const Strided *x = &problem->x->layout;
  return op->device->prefetches && can_unroll(problem) && conv->windows.rank == 2 && layout_is_dense(x) &&
         layout_same_shape(x, &conv->result) && x->shape[3] <= MAX_PITCH &&
         conv->windows.axes[0].stride == 1 && conv->windows.axes[1].stride == 1;
}

/* A longer line takes several vectors at a time, whose sums overlap. */
static int64_t define_merged_tiles(const OpCall *op, const ConvProblem *problem, DefineList *defines) {
  enum { CHANNELS = 16, LINE = 4096, MAX_VECTORS = 4, LEAST_STEPS = 8 };
  int64_t pixels = min64(image_size(&problem->conv.result), LINE);
  int64_t lanes = op->device->lanes, step = MAX_VECTORS * lanes;
  while (step > lanes && pixels < LEAST_STEPS * step)
    step /= 2;
  define(defines, "PITCH", problem->conv.result.shape[3]);
  define(defines, "BH", CHANNELS);
  define(defines, "BW", (ceil_div(pixels, step) | 1) * step);
  return problem->conv.groups;
}

static void by_unrolled_taps(OpCall *op, const ConvProblem *problem, kiln_tensor *x, kiln_tensor *y) {
  int64_t channels = problem->conv.groups, taps = tap_count(&problem->conv.windows);
  bool by_channel = is_channels_last(y);
  DefineList defines = conv_defines(&problem->conv);
  define(&defines, "BY_CHANNEL", by_channel);
  define(&defines, "BIASED", problem->is_biased);
  bool merges_rows = !by_channel && can_merge_rows(op, problem);
  int64_t vectors = merges_rows              ? define_merged_tiles(op, problem, &defines)
                    : op->device->prefetches ? define_run_tiles(op, problem, by_channel, &defines)
                                             : define_thread_tiles(problem, by_channel, &defines);
  if (merges_rows) {
    x = kiln_reshape(x, KILN_SHAPE(x->layout.shape[0], channels, image_size(&x->layout)));
    y = kiln_reshape(y, x->layout.shape, x->layout.rank);
  }
  kiln_tensor *weight = by_channel
                            ? direct_weight(op, problem)
                            : kiln_transpose(kiln_reshape(problem->weight, KILN_SHAPE(channels, taps)), 0, 1);
  op_launch(op, &(OpLaunch){&conv_depthwise, y->type,
                            TENSORS(as_vectors(x, vectors),
                                    kiln_reshape(weight, KILN_SHAPE(taps, vectors, channels / vectors)),
                                    kiln_reshape(problem->bias, KILN_SHAPE(vectors, channels / vectors)),
                                    as_vectors(y, vectors)),
                            .inlined = 1 << 2, defines_of(&defines)});
}

/* A vector along a row needs that to be long, and the pixels that it loads or stores to be near each other.
 * Otherwise two transposes cost less. */
static bool gains_from_transposes(const OpCall *op, const ConvProblem *problem) {
  enum { MAX_STRIDE = 4, LONG_ROW = 6 };
  const Conv *conv = &problem->conv;
  int64_t lanes = op->device->lanes;
  return op->device->prefetches && conv->result.shape[1] >= lanes && !can_merge_rows(op, problem) &&
         (row_window(conv).stride > (conv->transposed ? 1 : MAX_STRIDE) ||
          problem->x->layout.shape[conv->result.rank - 1] < LONG_ROW * lanes);
}

kiln_tensor *convolve_directly(OpCall *op, const void *context) {
  const ConvProblem *problem = context;
  bool is_planar = problem->is_planar && !gains_from_transposes(op, problem);
  kiln_tensor *x = is_planar ? problem->x : to_channels_last(op, problem->x);
  kiln_tensor *y = op_empty_spatial(op, &problem->conv.result, problem->x->type, !is_planar);
  if (op_ok(op))
    (can_unroll(problem) ? by_unrolled_taps : by_loops)(op, problem, x, y);
  return problem->is_planar ? to_planar(op, y) : y;
}
