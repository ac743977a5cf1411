/* Convolution without matmuls, for groups that have few outputs. */
#include "tensor/ops/conv.h"

#include "base/bits.h"

extern const char conv_text[], conv_depthwise_text[];
static OpKernel conv_direct = {.text = conv_text, .name = "conv_direct"};
static OpKernel conv_depthwise = {.text = conv_depthwise_text, .name = "conv_depthwise"};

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
  return problem->inputs == 1 && problem->outputs == 1 && conv->windows.rank <= 2 &&
         tap_count(&conv->windows) <= MAX_TAPS && phase_count(conv) <= MAX_PHASES;
}

/* [N, H, W, Q, V] */
static kiln_tensor *as_vectors(kiln_tensor *x, int64_t vectors) {
  return kiln_squeeze(as_groups(x, vectors), KILN_AXES(1));
}

/* Each thread has a vector of channels, or else one, for a few rows. Returns the vectors in a pixel. */
static int64_t define_thread_tiles(const ConvProblem *problem, bool by_channel, DefineList *defines) {
  enum { THREADS = 128, ROWS = 4, VECTOR = 4 };
  const Conv *conv = &problem->conv;
  int64_t lanes = by_channel ? pow2_divisor(conv->groups | VECTOR) : 1;
  int64_t phases = conv->transposed && conv->windows.rank == 2 ? conv->windows.axes[0].stride : 1;
  define(defines, "FLAT", true);
  define(defines, "RH", conv->windows.rank == 2 ? round_up(ROWS, phases) : 1);
  define(defines, "BW", THREADS);
  define(defines, "LANES", lanes);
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
    define(defines, "BW", width > RUN ? RUN : round_up(width, op->device->lanes));
    return conv->groups;
  }
  define(defines, "BH", has_rows ? BLOCKS : 1);
  define(defines, "BW", has_rows ? 2 * BLOCKS : BLOCKS * BLOCKS);
  define(defines, "LANES", even_tile(conv->groups, RUN, op->device->lanes));
  return 1;
}

static void by_unrolled_taps(OpCall *op, const ConvProblem *problem, kiln_tensor *x, kiln_tensor *y) {
  int64_t channels = problem->conv.groups, taps = tap_count(&problem->conv.windows);
  bool by_channel = is_channels_last(y);
  DefineList defines = conv_defines(&problem->conv);
  define(&defines, "BY_CHANNEL", by_channel);
  int64_t vectors = op->device->prefetches ? define_run_tiles(op, problem, by_channel, &defines)
                                           : define_thread_tiles(problem, by_channel, &defines);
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

/* A vector along a row needs that to be long and its pixels adjacent. Otherwise two transposes cost less. */
static bool gains_from_transposes(const OpCall *op, const ConvProblem *problem) {
  const Conv *conv = &problem->conv;
  int64_t lanes = op->device->lanes;
  return op->device->prefetches && conv->result.shape[1] >= lanes &&
         (row_window(conv).stride > 1 || conv->result.shape[conv->result.rank - 1] < 4 * lanes);
}

kiln_tensor *convolve_directly(OpCall *op, const void *context) {
  const ConvProblem *problem = context;
  bool wants_planar = !is_channels_last(problem->x);
  bool is_planar = wants_planar && !gains_from_transposes(op, problem);
  kiln_tensor *x = is_planar ? problem->x : to_channels_last(op, problem->x);
  kiln_tensor *y = op_empty_spatial(op, &problem->conv.result, problem->x->type, !is_planar);
  if (op_ok(op))
    (can_unroll(problem) ? by_unrolled_taps : by_loops)(op, problem, x, y);
  return wants_planar ? to_planar(op, y) : y;
}
