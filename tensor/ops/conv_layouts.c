/* The views and the copies of a convolution's operands that its kernels take. */
#include "tensor/ops/conv.h"

#include "base/bits.h"

extern const char conv_copy_text[];
static OpKernel conv_copy = {.text = conv_copy_text, .name = "conv_copy", .is_untimed = true};
static OpKernel conv_split_phases = {.text = conv_copy_text, .name = "conv_split_phases", .is_untimed = true};
static OpKernel conv_shift_taps = {.text = conv_copy_text, .name = "conv_shift_taps", .is_untimed = true};

/* Views */

int64_t even_tile(int64_t size, int64_t most, int64_t step) {
  return size ? round_up(ceil_div(size, ceil_div(size, most)), step) : step;
}

kiln_tensor *as_groups(kiln_tensor *x, int64_t groups) {
  x = channels_to_end(as_volume(x));
  const int64_t *shape = x->layout.shape;
  return kiln_reshape(x, KILN_SHAPE(shape[0], shape[1], shape[2], shape[3], groups, shape[4] / groups));
}

kiln_tensor *as_slices(kiln_tensor *groups) {
  const int64_t *shape = groups->layout.shape;
  return kiln_reshape(groups, KILN_SHAPE(shape[0] * shape[1], shape[2], shape[3], shape[4], shape[5]));
}

kiln_tensor *result_pixels(OpCall *op, const Conv *conv) {
  int64_t sizes[] = {conv->result.shape[0], 1, 1, 1};
  for (int back = 1; back <= conv->windows.rank; back++)
    sizes[COUNT_OF(sizes) - back] = conv->result.shape[conv->result.rank - back];
  Strided shape = layout_dense(sizes, COUNT_OF(sizes));
  return op_uniform(op, 0, &shape, KILN_BOOL);
}

/* Copies. They have a kernel of their own, because kiln_contiguous would become the epilogue of the
 * convolution before, whose stores would then cross the rows of its tiles. */

/* A vector that is partly out of bounds is slow, so a short axis gets a tile that ends with it. */
static int64_t tile_side(const OpCall *op, int64_t size, int64_t usual) {
  enum { LEAST = 4, SHORT = 256 };
  if (op->device->pays_for_idle_lanes || size <= LEAST)
    return INT64_C(1) << ceil_log2(min64(max64(size, LEAST), usual));
  return size <= SHORT ? round_up(size, op->device->lanes) : round_up(usual, op->device->lanes);
}

/* Both are [N, D, H, W, G, C]. The kernel's matrices are pixels by channels, or the transpose if
 * `is_planar`. */
static void copy_groups(OpCall *op, kiln_tensor *from, kiln_tensor *to, int64_t padding, bool is_planar) {
  enum { SIDE = 64 };
  if (!op_ok(op))
    return;
  kiln_tensor *sides[] = {from, to};
  bool has_flat_images = !padding && from->layout.shape[3] == to->layout.shape[3];
  for (int i = 0; i < COUNT_OF(sides); i++) {
    const int64_t *shape = sides[i]->layout.shape;
    has_flat_images &= layout_reshape(
        &sides[i]->layout, KILN_SHAPE(shape[0], shape[1] * shape[2] * shape[3], shape[4], shape[5]),
        &(Strided){0});
  }
  for (int i = 0; i < COUNT_OF(sides); i++) {
    const int64_t *shape = sides[i]->layout.shape, rows = shape[1] * shape[2];
    kiln_tensor *lines =
        kiln_reshape(sides[i], KILN_SHAPE(shape[0], has_flat_images ? 1 : rows,
                                          (has_flat_images ? rows : 1) * shape[3], shape[4], shape[5]));
    sides[i] = is_planar ? kiln_permute_dims(lines, KILN_AXES(0, 1, 3, 4, 2))
                         : kiln_permute_dims(lines, KILN_AXES(0, 1, 3, 2, 4));
  }
  const int64_t *matrix = &sides[1]->layout.shape[3];
  int64_t columns = tile_side(op, matrix[1], SIDE);
  int64_t rows = tile_side(op, matrix[0], max64(SIDE * SIDE / columns, SIDE));
  op_launch(op, &(OpLaunch){&conv_copy, to->type, TENSORS(sides[0], sides[1]), .inlined = 1 << 0,
                            DEFINES({"PADDING", padding}, {"BR", rows}, {"BC", columns})});
}

static kiln_tensor *reordered(OpCall *op, kiln_tensor *x, bool channels_last) {
  kiln_tensor *copy = op_empty_spatial(op, &x->layout, x->type, channels_last);
  copy_groups(op, as_groups(x, 1), as_groups(copy, 1), 0, !channels_last);
  return copy;
}

kiln_tensor *to_channels_last(OpCall *op, kiln_tensor *x) {
  return !op_ok(op) || x->layout.strides[1] == 1 || x->layout.shape[1] <= 1 ? x : reordered(op, x, true);
}

kiln_tensor *to_planar(OpCall *op, kiln_tensor *x) {
  return !op_ok(op) || layout_is_dense(&x->layout) ? x : reordered(op, x, false);
}

kiln_tensor *to_channels_first(OpCall *op, kiln_tensor *x) {
  Strided shape = kiln_transpose(x, 0, 1)->layout;
  kiln_tensor *copy = op_empty(op, shape.shape, shape.rank, x->type);
  copy_groups(op, as_groups(x, 1), as_groups(kiln_transpose(copy, 0, 1), 1), 0, true);
  return copy;
}

kiln_tensor *pad_rows(OpCall *op, kiln_tensor *x, int64_t groups, RowPadding padding) {
  x = as_groups(x, groups);
  const int64_t *shape = x->layout.shape;
  kiln_tensor *padded = kiln_transpose(
      op_empty(op, KILN_SHAPE(shape[0], shape[1], shape[2], groups, padding.width, padding.channels),
               x->type),
      3, 4);
  copy_groups(op, x, padded, padding.before, false);
  return padded;
}

bool can_join_rows(const Conv *conv) {
  WindowAxis across = row_window(conv);
  return !conv->transposed && across.taps > 1 && across.dilation == 1 && across.padding < across.taps;
}

kiln_tensor *join_rows(OpCall *op, kiln_tensor *x, int64_t channels, Conv *conv) {
  enum { WIDTH = 3, CHANNEL = 5 };
  WindowAxis *across = &conv->windows.axes[conv->windows.rank - 1];
  int64_t vector = vector_length(x->type), whole_vectors = vector / pow2_divisor(channels | vector);
  int64_t width = round_up(x->layout.shape[x->layout.rank - 1] + 2 * across->padding, whole_vectors);
  kiln_tensor *padded = pad_rows(op, x, conv->groups, (RowPadding){across->padding, width, channels});
  Strided rows = padded->layout;
  rows.shape[WIDTH] = conv->result.shape[conv->result.rank - 1];
  rows.strides[WIDTH] = across->stride * channels;
  rows.shape[CHANNEL] *= across->taps;
  rows.strides[CHANNEL] = 1;
  *across = (WindowAxis){.taps = 1, .stride = 1, .dilation = 1};
  return op_view(op, padded, &rows);
}

kiln_tensor *split_phases(OpCall *op, kiln_tensor *x, const Conv *conv) {
  enum { SHIFT = 5, OUTPUT = 6 };
  WindowAxis across = row_window(conv);
  int64_t shifts = ceil_div(window_span(across), across.stride);
  int64_t outputs = conv->result.shape[conv->result.rank - 1];
  x = as_volume(x);
  const int64_t *shape = x->layout.shape;
  kiln_tensor *phases = op_empty(
      op, KILN_SHAPE(shape[0], shape[1], shape[2], shape[3], across.stride, shifts + outputs - 1), x->type);
  op_launch(op, &(OpLaunch){&conv_split_phases, x->type, TENSORS(x, phases), .inlined = 1 << 0,
                            DEFINES({"PADDING", across.padding}, {"S", across.stride})});
  Strided runs = phases->layout;
  runs.rank = OUTPUT + 1;
  runs.shape[SHIFT] = shifts;
  runs.shape[OUTPUT] = outputs;
  runs.strides[SHIFT] = runs.strides[OUTPUT] = 1;
  return op_view(op, phases, &runs);
}

kiln_tensor *shift_taps(OpCall *op, kiln_tensor *x, const Conv *conv) {
  WindowAxis down = conv->windows.axes[0], across = conv->windows.axes[1];
  const int64_t *shape = x->layout.shape, height = conv->result.shape[2], width = conv->result.shape[3];
  bool shares_rows = down.stride == 1;
  kiln_tensor *copies = op_empty(op,
                                 KILN_SHAPE(shape[0], shape[1], across.taps, shares_rows ? 1 : down.taps,
                                            height + (shares_rows ? window_span(down) - 1 : 0), width),
                                 x->type);
  op_launch(op,
            &(OpLaunch){&conv_shift_taps, x->type, TENSORS(x, copies), .inlined = 1 << 0,
                        DEFINES({"SH", down.stride}, {"SW", across.stride}, {"PH", down.padding},
                                {"PW", across.padding}, {"LH", down.dilation}, {"LW", across.dilation},
                                {"BW", (width <= op->device->lanes ? 1 : 2) * (int64_t)op->device->lanes})});
  const int64_t *strides = copies->layout.strides;
  return op_view(op, copies,
                 &(Strided){7, .shape = {shape[0], shape[1], 1, down.taps, across.taps, 1, height * width},
                            .strides = {strides[0], strides[1], 0,
                                        shares_rows ? down.dilation * width : strides[3], strides[2], 0, 1}});
}
