/* Convolution by matmuls. The shapes and the device's traits decide which form it takes, so that a first call
 * compiles one kernel. */
#include "tensor/ops/conv.h"

#include "base/bits.h"

extern const char conv_gemm_text[];
static OpKernel conv_implicit_gemm = {.text = conv_gemm_text, .name = "conv_implicit_gemm"};
static OpKernel conv_im2col = {.text = conv_gemm_text, .name = "conv_im2col"};

/* The tiles for a device that packs a dot's right operand, and reads long rows of the left one in place. */
enum { PACKED_PIXELS = 112, PACKED_OUTPUTS = 192 };

/* With few pixels, reading the weight sets the pace, and narrow blocks of outputs make up the programs. */
enum { FEW_PIXELS = 256, OUTPUT_BLOCK = 64 };

/* These are conv_implicit_gemm's SPAN and STORE. */
typedef enum Span { SPAN_BOX = 0, SPAN_ROW = 1, SPAN_IMAGE = 3, SPAN_BATCH = 4 } Span;
typedef enum Store { STORE_CHANNELS_LAST, STORE_PLANAR, STORE_SCATTERED } Store;

typedef struct ImplicitGemm {
  Conv conv;
  kiln_tensor *x;      /* [N, D, H, W, G, C] */
  kiln_tensor *weight; /* [G, F, T, C] */
  Span span;
  Store store;
  bool is_turned;
  int64_t box_height, box_width;
} ImplicitGemm;

/* Weights */

static kiln_tensor *with_adjacent_channels(OpCall *op, kiln_tensor *weight, const void *options) {
  (void)options;
  return to_channels_last(op, weight);
}

/* The weight's first two axes are [G, F] and C, or if the convolution is transposed [G, C] and F. A dot takes
 * either of those adjacent, so a convolution and its gradient share any copy. */
static kiln_tensor *weight_by_tap(OpCall *op, const ConvProblem *problem) {
  const Conv *conv = &problem->conv;
  kiln_tensor *weight = op_memoized(op, problem->weight, with_adjacent_channels, NULL, 0);
  const int64_t *shape = problem->weight->layout.shape;
  weight = kiln_reshape(
      weight, KILN_SHAPE(conv->groups, shape[0] / conv->groups, shape[1], tap_count(&conv->windows)));
  return conv->transposed ? kiln_permute_dims(weight, KILN_AXES(0, 2, 3, 1)) : kiln_transpose(weight, 2, 3);
}

/* [F / OUTPUT_BLOCK, OUTPUT_BLOCK, T * C], with adjacent outputs. */
static kiln_tensor *as_blocks(OpCall *op, kiln_tensor *weight, const void *options) {
  (void)options;
  int64_t outputs = weight->layout.shape[0];
  return to_channels_last(
      op, kiln_reshape(channels_to_end(to_channels_last(op, weight)),
                       KILN_SHAPE(outputs / OUTPUT_BLOCK, OUTPUT_BLOCK, size_of(weight) / outputs)));
}

static kiln_tensor *with_padded_rows(OpCall *op, kiln_tensor *weight, const void *padding) {
  return pad_rows(op, weight, 1, *(const RowPadding *)padding);
}

/* As join_rows has the input. Each run starts on a vector. */
static kiln_tensor *weight_by_row(OpCall *op, const ConvProblem *problem, int64_t channels) {
  const Conv *conv = &problem->conv;
  int64_t taps = row_window(conv).taps, rows = tap_count(&conv->windows) / taps;
  int64_t vector = vector_length(problem->x->type);
  RowPadding padding = {0, round_up(taps, vector / pow2_divisor(channels | vector)), channels};
  kiln_tensor *weight = channels_to_end(problem->weight);
  if (channels != problem->inputs || padding.width != taps || !layout_is_dense(&weight->layout))
    weight = op_memoized(op, problem->weight, with_padded_rows, &padding, sizeof padding);
  weight = kiln_reshape(weight, KILN_SHAPE(conv->groups, problem->outputs, rows, padding.width * channels));
  return kiln_slice(weight, 3, 0, taps * channels, 1);
}

/* [F, C * T], with rows that are padded to whole vectors. */
static kiln_tensor *as_terms(OpCall *op, kiln_tensor *weight, const void *options) {
  (void)options;
  int64_t outputs = weight->layout.shape[0], terms = size_of(weight) / outputs;
  kiln_tensor *padded = op_zeros(op, KILN_SHAPE(outputs, round_up(terms, op->device->lanes)), weight->type);
  op_store(op, kiln_reshape(kiln_slice(padded, 1, 0, terms, 1), weight->layout.shape, weight->layout.rank),
           weight);
  return padded;
}

/* Implicit GEMM */

/* y as a matrix for each run of the pixels, which may be merged so. */
static kiln_tensor *as_matrices(kiln_tensor *y, const kiln_tensor *pixels, int64_t groups, Span span,
                                bool is_planar) {
  const int64_t *sizes = pixels->layout.shape;
  int64_t images = span == SPAN_BATCH ? 1 : sizes[0], lines = span == SPAN_ROW ? sizes[1] * sizes[2] : 1;
  kiln_tensor *runs =
      kiln_reshape(as_groups(y, groups), KILN_SHAPE(images, lines, size_of(pixels) / max64(images * lines, 1),
                                                    groups, y->layout.shape[1] / groups));
  return is_planar ? kiln_permute_dims(runs, KILN_AXES(0, 1, 3, 4, 2)) : kiln_transpose(runs, 2, 3);
}

/* A GPU's tile is left to the tuner. Where a dot packs its operands, the speed hardly depends on the tile, so
 * none is worth timing. A turned dot's columns are pixels. */
static void define_gemm_tiles(const OpCall *op, const Conv *conv, const ImplicitGemm *gemm, int64_t run,
                              DefineList *defines) {
  enum { LONG_ROW = 256, MANY_TILES = 4, FEWEST_PROGRAMS = 8, FEWEST_OUTPUTS = 3 * BLOCK_ROWS };
  int64_t outputs = gemm->weight->layout.shape[1], depth = gemm->weight->layout.shape[3];
  if (op->device->pays_for_idle_lanes) {
    int64_t swizzled = SWIZZLE_BYTES / bytes_of(gemm->weight->type);
    define(defines, "BC", max64(min64(INT64_C(1) << ceil_log2(depth), swizzled), LEAST_DEPTH));
    return;
  }
  define(defines, "BC",
         depth % PANEL_WIDTH ? even_tile(depth, PACKED_DEPTH, op->device->lanes) : PACKED_DEPTH);
  int64_t pixels =
      run > MANY_TILES * PACKED_PIXELS ? PACKED_PIXELS : even_tile(run, PACKED_PIXELS, BLOCK_ROWS);
  int64_t most_outputs = nominal_pixels(conv) <= FEW_PIXELS ? OUTPUT_BLOCK : PACKED_OUTPUTS;
  if (gemm->is_turned) {
    pixels = run > MANY_TILES * LONG_ROW
                 ? LONG_ROW
                 : even_tile(run, LONG_ROW, run < PACKED_PIXELS ? op->device->lanes : PANEL_WIDTH);
    /* Programs that differ only in their outputs share their packed pixels, so a small image may have many. */
    int64_t wanted = ceil_div(FEWEST_PROGRAMS, nominal_batch(conv) * ceil_div(run, pixels));
    most_outputs = min64(max64(ceil_div(outputs, wanted), FEWEST_OUTPUTS), PACKED_PIXELS);
  }
  define(defines, "BP", pixels);
  define(defines, "BF", even_tile(outputs, most_outputs, gemm->is_turned ? BLOCK_ROWS : PANEL_WIDTH));
}

/* `y` has the result's elements, though perhaps not the shape that `gemm` gives it. */
static void multiply(OpCall *op, const ConvProblem *problem, const ImplicitGemm *gemm, kiln_tensor *y) {
  const Conv *conv = &gemm->conv;
  kiln_tensor *pixels = result_pixels(op, conv);
  y = as_matrices(y, pixels, conv->groups, gemm->store == STORE_SCATTERED ? SPAN_ROW : gemm->span,
                  gemm->store == STORE_PLANAR);
  if (!op_ok(op))
    return;
  DefineList defines = conv_defines(conv);
  define(&defines, "SPAN", gemm->span);
  define(&defines, "STORE", gemm->store);
  define(&defines, "TURNED", gemm->is_turned);
  if (gemm->span == SPAN_BOX) {
    define(&defines, "BH", gemm->box_height);
    define(&defines, "BW", gemm->box_width);
  }
  int64_t run =
      gemm->store == STORE_PLANAR ? y->layout.shape[4] : nominal_pixels(&problem->conv) / phase_count(conv);
  define_gemm_tiles(op, &problem->conv, gemm, run, &defines);
  kiln_tensor *bias = kiln_reshape(problem->bias, KILN_SHAPE(conv->groups, gemm->weight->layout.shape[1]));
  op_launch(op, &(OpLaunch){&conv_implicit_gemm, y->type,
                            TENSORS(as_slices(gemm->x), gemm->weight, bias, pixels, y), .inlined = 1 << 2,
                            defines_of(&defines)});
}

/* Whether tiles that keep within one image can be stored along its pixels, with little of them left idle. */
static bool suits_planar_tiles(const OpCall *op, const ConvProblem *problem) {
  int64_t pixels = image_size(&problem->conv.result);
  if (phase_count(&problem->conv) > 1 || pixels < 4 * (int64_t)op->device->lanes)
    return false;
  return !op->device->pays_for_idle_lanes || pixels % vector_length(problem->x->type) == 0;
}

/* A pointwise convolution is a plain matmul, if the pixels of an image or of the batch have one stride. It
 * reads x in either order. Returns false if they have not. */
static bool view_as_matmul(const ConvProblem *problem, bool is_planar, ImplicitGemm *gemm) {
  int64_t groups = problem->conv.groups, batch = problem->x->layout.shape[0];
  int64_t images = is_planar ? batch : 1, pixels = image_size(&problem->x->layout) * (is_planar ? 1 : batch);
  kiln_tensor *x = as_groups(problem->x, groups);
  const int64_t shape[] = {images, 1, 1, pixels, groups, problem->inputs};
  Strided flat;
  if (!is_pointwise(&problem->conv) || !layout_reshape(&x->layout, shape, COUNT_OF(shape), &flat) ||
      flat.strides[is_planar ? 3 : 5] != 1)
    return false;
  gemm->x = kiln_reshape(x, shape, COUNT_OF(shape));
  gemm->conv = (Conv){{1, {{.taps = 1, .stride = 1, .dilation = 1}}},
                      groups,
                      .result = layout_dense(KILN_SHAPE(images, groups * problem->outputs, pixels))};
  gemm->span = SPAN_ROW;
  gemm->is_turned = is_planar;
  return true;
}

/* Joining the taps of a row takes a copy of x, and makes each dot deeper. */
static bool gains_from_joining(const OpCall *op, const ConvProblem *problem) {
  enum { SHALLOW = 128 };
  if (!can_join_rows(&problem->conv) || !problem->inputs)
    return false;
  return problem->inputs < FEW_CHANNELS || (!op->device->pays_for_idle_lanes && problem->inputs < SHALLOW &&
                                            problem->outputs >= problem->inputs);
}

/* On a GPU, zeros pad the channels so that each run starts on a vector. Threads that gather runs also need
 * them to end on one. TMA does not, which can halve a long run, but it takes windows of one row. */
static void join(OpCall *op, const ConvProblem *problem, ImplicitGemm *gemm) {
  enum { SHORT_RUN = 4, LONG_ROW = 32 };
  int64_t channels = problem->inputs, vector = vector_length(problem->x->type);
  if (op->device->pays_for_idle_lanes) {
    const Strided *result = &problem->conv.result;
    WindowAxis across = row_window(&problem->conv);
    int64_t fewest = round_up(channels, vector / pow2_divisor(across.stride | vector));
    channels = round_up(channels, vector);
    if (op->device->has_tma && fewest < channels && across.taps > SHORT_RUN &&
        result->shape[result->rank - 1] >= LONG_ROW) {
      channels = fewest;
      gemm->span = SPAN_ROW;
    }
  }
  gemm->weight = weight_by_row(op, problem, channels);
  gemm->x = join_rows(op, problem->x, channels, &gemm->conv);
}

/* TMA loads a box of pixels much faster than threads gather them, and supplies the padding. Takes the widest
 * box that leaves about the fewest pixels idle, unless those are too many. */
static void try_boxes(const OpCall *op, ImplicitGemm *gemm, bool is_planar) {
  enum { PIXELS = 128, PLANAR_WIDTH = 8 };
  const Conv *conv = &gemm->conv;
  int64_t sizes[2] = {1, 1}, batch = conv->result.shape[0];
  if (!op->device->has_tma || conv->windows.rank > 2 ||
      gemm->x->layout.shape[5] % vector_length(gemm->x->type))
    return;
  for (int i = 0; i < conv->windows.rank; i++) {
    int64_t stride = conv->windows.axes[i].stride;
    if (stride > 1 && !conv->transposed)
      return;
    sizes[2 - conv->windows.rank + i] = ceil_div(conv->result.shape[2 + i], stride);
  }
  double most_pixels = 1.2 * (double)round_up(batch * sizes[0] * sizes[1], PIXELS);
  for (int64_t width = PIXELS; width >= (is_planar ? PLANAR_WIDTH : 1); width /= 2) {
    for (int64_t height = PIXELS / width; height >= 1; height /= 2) {
      double pixels = (double)round_up(batch, PIXELS / width / height) * (double)round_up(sizes[0], height) *
                      (double)round_up(sizes[1], width);
      if (pixels > most_pixels)
        continue;
      most_pixels = 0.97 * pixels;
      *gemm = (ImplicitGemm){*conv, gemm->x, gemm->weight, SPAN_BOX, STORE_SCATTERED, false, height, width};
    }
  }
}

/* A weight that must be copied anyway may as well lie in the order in which it is packed. */
static bool gains_from_blocks(const OpCall *op, const ConvProblem *problem) {
  const Conv *conv = &problem->conv;
  return op->device->prefetches && !conv->transposed && conv->groups == 1 &&
         nominal_pixels(conv) <= FEW_PIXELS && problem->outputs % OUTPUT_BLOCK == 0 && problem->inputs > 1 &&
         problem->weight->layout.strides[1] != 1;
}

/* The blocks are groups that all have the same input. */
static void use_blocks(OpCall *op, const ConvProblem *problem, ImplicitGemm *gemm) {
  int64_t blocks = gemm->conv.groups = problem->outputs / OUTPUT_BLOCK;
  gemm->weight =
      kiln_reshape(op_memoized(op, problem->weight, as_blocks, NULL, 0),
                   KILN_SHAPE(blocks, OUTPUT_BLOCK, tap_count(&problem->conv.windows), problem->inputs));
  kiln_tensor *x = as_groups(to_channels_last(op, problem->x), 1);
  const int64_t *shape = x->layout.shape;
  gemm->x = kiln_broadcast_to(x, KILN_SHAPE(shape[0], shape[1], shape[2], shape[3], blocks, shape[5]));
}

static kiln_tensor *by_implicit_gemm(OpCall *op, const ConvProblem *problem) {
  const Conv *conv = &problem->conv;
  bool wants_planar = problem->is_planar;
  bool is_planar = wants_planar && suits_planar_tiles(op, problem);
  /* A warp's scattered stores still coalesce, but a vector's go one by one. */
  bool scatters_planes = wants_planar && !is_planar && op->device->pays_for_idle_lanes;
  ImplicitGemm gemm = {*conv, .span = is_planar ? SPAN_IMAGE : SPAN_BATCH,
                       .store = is_planar                                  ? STORE_PLANAR
                                : scatters_planes || phase_count(conv) > 1 ? STORE_SCATTERED
                                                                           : STORE_CHANNELS_LAST,
                       .is_turned = is_planar && op->device->pays_for_idle_lanes};
  if (gains_from_joining(op, problem)) {
    join(op, problem, &gemm);
  } else if (gains_from_blocks(op, problem)) {
    use_blocks(op, problem, &gemm);
  } else {
    gemm.weight = weight_by_tap(op, problem);
    if (is_planar != wants_planar || !view_as_matmul(problem, is_planar, &gemm)) {
      gemm.x = as_groups(to_channels_last(op, problem->x), conv->groups);
      try_boxes(op, &gemm, wants_planar);
    }
  }
  kiln_tensor *y = op_empty_spatial(op, &conv->result, problem->x->type, !is_planar && !scatters_planes);
  multiply(op, problem, &gemm, y);
  return wants_planar ? to_planar(op, y) : y;
}

/* Im2col */

/* Its operand's rows start anywhere, which only suits a device that packs them. */
static bool suits_im2col(const OpCall *op, const ConvProblem *problem) {
  enum { MAX_STRIDE = 4 };
  const Conv *conv = &problem->conv;
  return !op->device->pays_for_idle_lanes && !conv->transposed && conv->groups == 1 &&
         problem->inputs < FEW_CHANNELS && size_of(problem->weight) && tap_count(&conv->windows) > 1 &&
         row_window(conv).stride <= MAX_STRIDE && conv->result.shape[conv->result.rank - 1] >= PANEL_WIDTH;
}

static kiln_tensor *by_im2col(OpCall *op, const ConvProblem *problem) {
  const Conv *conv = &problem->conv;
  bool is_planar = problem->is_planar;
  kiln_tensor *weight = op_memoized(op, problem->weight, as_terms, NULL, 0);
  kiln_tensor *pixels = result_pixels(op, conv);
  kiln_tensor *y = op_empty_spatial(op, &conv->result, problem->x->type, !is_planar);
  DefineList defines = window_defines(&conv->windows);
  define(&defines, "PLANAR", is_planar);
  define(&defines, "BP", even_tile(min64(pixels->layout.shape[3], PACKED_DEPTH), PACKED_DEPTH, PANEL_WIDTH));
  define(&defines, "BF", even_tile(problem->outputs, PACKED_PIXELS, BLOCK_ROWS));
  define(&defines, "BK", even_tile(weight->layout.shape[1], PACKED_DEPTH, op->device->lanes));
  op_launch(op, &(OpLaunch){&conv_im2col, y->type,
                            TENSORS(split_phases(op, problem->x, conv), weight, problem->bias, pixels,
                                    as_matrices(y, pixels, 1, SPAN_ROW, is_planar)),
                            .inlined = 1 << 2, defines_of(&defines)});
  return y;
}

/* With few pixels, reordering a weight takes about as long as the matmul. That is no matter if it is done once. But
 * one that may have changed is better read as it lies, as im2col's left operand. */
static bool suits_weight_in_place(const OpCall *op, const ConvProblem *problem) {
  enum { LEAST_IMAGE = 32 };
  const Conv *conv = &problem->conv;
  return op->device->prefetches && is_traced(problem->weight) && layout_is_dense(&problem->weight->layout) &&
         problem->is_planar && !conv->transposed && conv->groups == 1 && conv->windows.rank == 2 &&
         tap_count(&conv->windows) > 1 && problem->inputs >= FEW_CHANNELS &&
         problem->outputs >= 2 * OUTPUT_BLOCK && nominal_pixels(conv) <= 2 * FEW_PIXELS &&
         image_size(&conv->result) >= LEAST_IMAGE;
}

static kiln_tensor *by_weight_in_place(OpCall *op, const ConvProblem *problem) {
  const Conv *conv = &problem->conv;
  const WindowAxis *axes = conv->windows.axes;
  Conv flat = {{2, {{axes[0].taps, 1, 0, 1}, {axes[1].taps, axes[1].taps, 0, 1}}},
               1,
               .result = layout_dense(
                   KILN_SHAPE(conv->result.shape[0], problem->outputs, 1, image_size(&conv->result)))};
  kiln_tensor *y = op_empty_spatial(op, &conv->result, problem->x->type, false),
              *pixels = result_pixels(op, &flat);
  DefineList defines = window_defines(&flat.windows);
  define(&defines, "PLANAR", true);
  op_launch(op, &(OpLaunch){&conv_im2col, y->type,
                            TENSORS(shift_taps(op, problem->x, conv),
                                    kiln_reshape(problem->weight, KILN_SHAPE(problem->outputs, -1)),
                                    problem->bias, pixels, as_matrices(y, pixels, 1, SPAN_ROW, true)),
                            .inlined = 1 << 2, defines_of(&defines)});
  return y;
}

/* A single tap with a stride reads a slice of x, which is all that then needs copying, and which TMA can
 * load. */
static ConvProblem without_skipped_pixels(const ConvProblem *problem) {
  ConvProblem sliced = *problem;
  for (int i = 0; !problem->conv.transposed && i < problem->conv.windows.rank; i++) {
    WindowAxis *window = &sliced.conv.windows.axes[i];
    if (window->taps > 1 || window->padding || window->stride == 1)
      continue;
    sliced.x = kiln_slice(sliced.x, 2 + i, 0, problem->x->layout.shape[2 + i], window->stride);
    window->stride = 1;
  }
  return sliced;
}

kiln_tensor *convolve_by_gemm(OpCall *op, const void *context) {
  const ConvProblem *problem = context;
  if (suits_im2col(op, problem))
    return by_im2col(op, problem);
  if (suits_weight_in_place(op, problem))
    return by_weight_in_place(op, problem);
  ConvProblem sliced = op->device->has_tma ? without_skipped_pixels(problem) : *problem;
  return op_ok(op) ? by_implicit_gemm(op, &sliced) : NULL;
}
