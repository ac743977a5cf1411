/* The ops of a random graph. Some are refused, as bool's subtraction is, and every backend must agree. */
#include "tests/graphs/generator.h"

#include <inttypes.h>

#define T(value) g->values[value].tensor
#define NAMED(op) {#op, kiln_##op}

typedef struct Unary {
  const char *name;
  kiln_tensor *(*apply)(kiln_tensor *);
} Unary;

typedef struct Binary {
  const char *name;
  kiln_tensor *(*apply)(kiln_tensor *, kiln_tensor *);
} Binary;

typedef struct Reduction {
  const char *name;
  kiln_tensor *(*apply)(kiln_tensor *, const int *, int, bool);
} Reduction;

static kiln_type type_of(const Graph *g, int x) {
  return kiln_tensor_type(T(x));
}

static int unary(Graph *g, Unary op, int x, Precision precision) {
  return record(g, op.apply(T(x)), precision, "%s(t%d)", op.name, x);
}

static int binary(Graph *g, Binary op, int a, int b) {
  return record(g, op.apply(T(a), T(b)), PRECISION_EXACT, "%s(t%d, t%d)", op.name, a, b);
}

static int cast(Graph *g, int x, kiln_type type) {
  bool stays_small = g->values[x].precision == PRECISION_SMALL && is_float_type(type);
  return record(g, kiln_astype(T(x), type), stays_small ? PRECISION_SMALL : PRECISION_EXACT, "astype(t%d)",
                x);
}

/* x, or what is left of it once its sums are exact. */
static int summable(Graph *g, int x) {
  if (!is_float_type(type_of(g, x)) || g->values[x].precision == PRECISION_SMALL)
    return x;
  kiln_scope_begin();
  kiln_tensor *small = kiln_scope_end(kiln_round(kiln_clip(T(x), kiln_scalar(-8), kiln_scalar(8))));
  return record(g, small, PRECISION_SMALL, "round(clip(t%d, -8, 8))", x);
}

static int summable_as(Graph *g, int x, kiln_type type) {
  return summable(g, type_of(g, x) == type ? x : cast(g, x, type));
}

static int small_float(Graph *g, int x) {
  return summable_as(g, x, type_of(g, x) == KILN_F64 ? KILN_F64 : KILN_F32);
}

/* Elementwise */

static void add_unary(Graph *g, int x) {
  static const Unary ops[] = {NAMED(negative), NAMED(abs),  NAMED(square),      NAMED(sign),      NAMED(relu),
                              NAMED(floor),    NAMED(sqrt), NAMED(logical_not), NAMED(contiguous)};
  unary(g, PICK(g, ops), x, PRECISION_EXACT);
}

static Binary any_binary(Graph *g) {
  static const Binary ops[] = {NAMED(add),      NAMED(add),      NAMED(add),          NAMED(subtract),
                               NAMED(subtract), NAMED(multiply), NAMED(multiply),     NAMED(minimum),
                               NAMED(maximum),  NAMED(divide),   NAMED(floor_divide), NAMED(less)};
  return PICK(g, ops);
}

static void add_binary(Graph *g, int x) {
  int other = partner_of(g, x);
  bool is_first = one_in(g, 2);
  binary(g, any_binary(g), is_first ? x : other, is_first ? other : x);
}

static void add_cast(Graph *g, int x) {
  cast(g, x, (kiln_type)(KILN_BOOL + below(g, KILN_F64 - KILN_BOOL + 1)));
  if (one_in(g, 2))
    cast(g, g->value_count - 1, g->favourite);
}

static void add_choice(Graph *g, int x) {
  int mask = binary(g, (Binary)NAMED(greater), x, partner_of(g, x));
  int other = operand_within(g, shape_of(g, mask), any_type(g));
  record(g, kiln_where(T(mask), T(other), T(x)), PRECISION_EXACT, "where(t%d, t%d, t%d)", mask, other, x);
}

/* Views */

static kiln_range any_range(Graph *g, Shape shape) {
  kiln_range range = {.axis = below(g, shape.rank), .step = AMONG(g, int, 1, 1, 1, 2, 3, -1, -2)};
  int64_t size = shape.sizes[range.axis], low = below(g, size / 2 + 1), high = size - below(g, size / 2);
  range.start = range.step > 0 ? low : high - 1;
  range.stop = range.step > 0 ? high : low - size - 1;
  return range;
}

#define RANGE_FORMAT "%d, %" PRId64 ", %" PRId64 ", %" PRId64
#define RANGE_ARGS(range) (range).axis, (range).start, (range).stop, (range).step

static int sliced(Graph *g, int x, kiln_range range) {
  return record(g, kiln_slice(T(x), RANGE_ARGS(range)), g->values[x].precision,
                "slice(t%d, " RANGE_FORMAT ")", x, RANGE_ARGS(range));
}

/* Moves a factor of one axis, or all of it, to another. */
static Shape regrouped(Graph *g, Shape shape) {
  if (shape.rank < KILN_MAX_RANK && one_in(g, 3))
    shape.sizes[shape.rank++] = 1;
  int from = below(g, shape.rank), to = below(g, shape.rank);
  int64_t factor = AMONG(g, int64_t, 2, 3, 4);
  factor = shape.sizes[from] % factor == 0 ? factor : shape.sizes[from];
  shape.sizes[from] /= factor;
  shape.sizes[to] *= factor;
  shape.rank -= shape.rank > 1 && shape.sizes[shape.rank - 1] == 1;
  return shape;
}

static Shape widened(Graph *g, Shape shape) {
  Shape wide = {.rank = shape.rank + (shape.rank < KILN_MAX_RANK && one_in(g, 2))};
  for (int axis = 0, own = shape.rank - wide.rank; axis < wide.rank; axis++, own++)
    wide.sizes[axis] = own < 0 || shape.sizes[own] == 1 ? PICK(g, g->palette) : shape.sizes[own];
  return fits(g, wide) ? wide : shape;
}

static void add_view(Graph *g, int x) {
  Shape shape = shape_of(g, x);
  Precision precision = g->values[x].precision;
  int axis = below(g, shape.rank),
      other = shape.rank > 1 ? (axis + 1 + below(g, shape.rank - 1)) % shape.rank : 0;
  switch (shape.rank ? below(g, 8) : 0) {
  case 0:
    shape = widened(g, shape);
    record(g, kiln_broadcast_to(T(x), shape.sizes, shape.rank), precision, "broadcast_to(t%d)", x);
    break;
  case 1:
  case 2:
    shape = regrouped(g, shape);
    record(g, kiln_reshape(T(x), shape.sizes, shape.rank), precision, "reshape(t%d)", x);
    break;
  case 3: record(g, kiln_flip(T(x), &axis, 1), precision, "flip(t%d, %d)", x, axis); break;
  case 4: sliced(g, x, any_range(g, shape)); break;
  case 5: record(g, kiln_expand_dims(T(x), axis), precision, "expand_dims(t%d, %d)", x, axis); break;
  default: record(g, kiln_transpose(T(x), axis, other), precision, "transpose(t%d, %d, %d)", x, axis, other);
  }
}

/* Reductions */

static int reduced(Graph *g, int x, Shape axes, bool keepdims) {
  static const Reduction ops[] = {NAMED(sum), NAMED(sum),    NAMED(mean),   NAMED(max), NAMED(min),
                                  NAMED(max), NAMED(argmax), NAMED(argmin), NAMED(any)};
  Reduction op = PICK(g, ops);
  x = op.apply == kiln_mean ? small_float(g, x) : op.apply == kiln_sum ? summable(g, x) : x;
  int list[KILN_MAX_RANK];
  for (int i = 0; i < axes.rank; i++)
    list[i] = (int)axes.sizes[i];
  return record(g, op.apply(T(x), list, axes.rank, keepdims), PRECISION_EXACT, "%s(t%d, %s)", op.name, x,
                shape_words(axes).text);
}

static Shape any_axes(Graph *g, int rank) {
  Shape axes = {0};
  for (int axis = one_in(g, 2) ? rank : 0; axis < rank; axis++)
    if (one_in(g, 2))
      axes.sizes[axes.rank++] = axis;
  return axes.rank || !rank ? axes : (Shape){1, {-1}};
}

static void add_reduction(Graph *g, int x) {
  Shape axes = any_axes(g, shape_of(g, x).rank);
  reduced(g, x, axes, one_in(g, 2));
}

/* As a softmax or a norm is written by hand: rows meet their own reductions, up to three times over. */
static void add_row_passes(Graph *g, int x) {
  Shape axes = any_axes(g, shape_of(g, x).rank);
  for (int passes = 1 + below(g, 3); passes > 0; passes--) {
    int totals = reduced(g, x, axes, true);
    if (passes > 1 || !one_in(g, 3))
      x = binary(g, any_binary(g), x, totals);
  }
}

/* Quantized tensors */

/* With a scale of 1, so that small integers stay so. x has at least one axis. */
static int quantized(Graph *g, int x) {
  Shape scales = shape_of(g, x);
  kiln_quantization scheme = {.size = sizeof scheme, .axis = below(g, scales.rank), .affine = one_in(g, 3)};
  int64_t size = scales.sizes[scheme.axis];
  if (size % 2 == 0 && scales.rank <= 6 && one_in(g, 2)) {
    scheme.granularity = KILN_GRANULARITY_GROUP;
    scheme.bits = AMONG(g, int, 4, 4, 8);
    scheme.group_size = size % 8 ? 2 : 8;
    scales.sizes[scheme.axis] /= scheme.group_size;
  } else {
    scheme.granularity = one_in(g, 2) ? KILN_GRANULARITY_TENSOR : KILN_GRANULARITY_CHANNEL;
    scales = (Shape){scheme.granularity == KILN_GRANULARITY_CHANNEL, {size}};
  }
  kiln_scope_begin();
  kiln_tensor *scale = kiln_ones(g->backend, scales.sizes, scales.rank, KILN_F32);
  kiln_tensor *zero_point = scheme.affine ? kiln_astype(scale, KILN_I8) : NULL;
  Precision precision = scheme.affine && scheme.bits == 4 ? PRECISION_EXACT : g->values[x].precision;
  return record(g, kiln_scope_end(kiln_quantize(T(x), scale, zero_point, &scheme)), precision,
                "quantize(t%d, bits %d, affine %d, granularity %d, axis %d)", x, scheme.bits, scheme.affine,
                scheme.granularity, scheme.axis);
}

static void add_quantized_view(Graph *g, int x) {
  add_view(g, quantized(g, is_float_type(type_of(g, x)) ? x : cast(g, x, KILN_F32)));
}

/* Matmuls and windows, each with an epilogue */

static void add_matmul(Graph *g, int x) {
  Shape left = shape_of(g, x), right = left, product = left;
  kiln_type type = is_float_type(type_of(g, x)) || one_in(g, 3) ? type_of(g, x) : KILN_F32;
  if (left.rank == 0)
    return;
  right.rank = left.rank > 2 && one_in(g, 2) ? left.rank : 2;
  right.sizes[right.rank - 2] = left.sizes[left.rank - 1];
  right.sizes[right.rank - 1] = product.sizes[left.rank - 1] = PICK(g, g->palette);
  if (!fits(g, right) || !fits(g, product))
    return;
  int a = summable_as(g, x, type), b = summable_as(g, operand_shaped(g, right, type), type);
  if (is_float_type(type) && one_in(g, 6))
    b = quantized(g, b);
  add_binary(g, binary(g, (Binary)NAMED(matmul), a, b));
}

static void add_window_op(Graph *g, int x) {
  Shape shape = shape_of(g, x);
  if (shape.rank < 3 || shape.rank > 4)
    return;
  int taps = 2 + below(g, 2);
  if (one_in(g, 3)) {
    kiln_window_options window = {.size = sizeof window, .kernel_size = {taps, taps}, .padding = {1, 1}};
    record(g, kiln_max_pool(T(x), &window, NULL), PRECISION_EXACT, "max_pool(t%d, %d)", x, taps);
  } else {
    kiln_conv_options options = {.size = sizeof options, .padding = {1, 1}};
    kiln_type type = is_float_type(type_of(g, x)) ? type_of(g, x) : KILN_F32;
    Shape filters = {shape.rank, {1 + below(g, 5), shape.sizes[1], taps, taps}};
    int input = summable_as(g, x, type), weight = summable_as(g, operand_shaped(g, filters, type), type);
    record(g, kiln_conv(T(input), T(weight), NULL, &options), PRECISION_EXACT, "conv(t%d, t%d)", input,
           weight);
  }
  add_elementwise_step(g);
}

/* Ops that write part of a copy, which may be their dead input itself */

static void add_assignment(Graph *g, int x) {
  kiln_range range = any_range(g, shape_of(g, x)), shifted = range;
  int value = sliced(g, x, range);
  shifted.start = range.step > 0 ? 0 : -1;
  shifted.stop = shifted.start + range.step * shape_of(g, value).sizes[range.axis];
  if (one_in(g, 2))
    value = operand_within(g, shape_of(g, value), any_type(g));
  record(g, kiln_slice_assign(T(x), &shifted, 1, T(value)), PRECISION_EXACT,
         "slice_assign(t%d, " RANGE_FORMAT ", t%d)", x, RANGE_ARGS(shifted), value);
}

static void add_padding(Graph *g, int x) {
  Shape widths = {.rank = shape_of(g, x).rank > 1 && one_in(g, 2) ? 4 : 2};
  for (int i = 0; i < widths.rank; i++)
    widths.sizes[i] = AMONG(g, int, -1, 0, 0, 1, 1, 2);
  kiln_pad_mode mode = (kiln_pad_mode)below(g, KILN_PAD_REPLICATE + 1);
  record(g, kiln_pad(T(x), widths.sizes, widths.rank, mode, NULL), g->values[x].precision, "pad(t%d, %s, %d)",
         x, shape_words(widths).text, mode);
}

/* Random indices may be out of range. The scope releases the tensor that allows that, once the op has its
 * result. */
#define UNCHECKED(op, x, indices, ...)                                                                       \
  (kiln_scope_begin(), kiln_scope_end(op(T(x), kiln_allow_out_of_range(T(indices)), __VA_ARGS__)))

static void add_element_indexing(Graph *g, int x) {
  int axis = below(g, shape_of(g, x).rank);
  int indices = cast(g, operand_shaped(g, shape_of(g, x), KILN_I8), KILN_I64);
  if (one_in(g, 2)) {
    record(g, UNCHECKED(kiln_take_along_axis, x, indices, axis), g->values[x].precision,
           "take_along_axis(t%d, t%d, %d)", x, indices, axis);
    return;
  }
  x = summable(g, x);
  record(g, UNCHECKED(kiln_scatter_add, x, indices, T(x), axis), PRECISION_EXACT,
         "scatter_add(t%d, t%d, t%d, %d)", x, indices, x, axis);
}

static void add_indexing(Graph *g, int x) {
  Shape shape = shape_of(g, x);
  int axis = below(g, shape.rank);
  Shape count = {1, {shape.sizes[axis] = PICK(g, g->palette)}};
  if (!fits(g, shape))
    return;
  int indices = cast(g, operand_shaped(g, count, KILN_I8), KILN_I32);
  if (one_in(g, 2)) {
    record(g, UNCHECKED(kiln_take, x, indices, axis), g->values[x].precision, "take(t%d, t%d, %d)", x,
           indices, axis);
    return;
  }
  x = summable(g, x);
  int values = summable_as(g, operand_shaped(g, shape, any_type(g)), type_of(g, x));
  record(g, UNCHECKED(kiln_index_add, x, indices, T(values), axis), PRECISION_EXACT,
         "index_add(t%d, t%d, t%d, %d)", x, indices, values, axis);
}

/* Other ops along an axis */

static void add_ordering(Graph *g, int x) {
  int axis = below(g, shape_of(g, x).rank);
  if (one_in(g, 4)) {
    record(g, kiln_sort(T(x), axis, false), g->values[x].precision, "sort(t%d, %d)", x, axis);
  } else if (one_in(g, 3)) {
    kiln_tensor *values = NULL, *indices = NULL;
    int64_t k = (shape_of(g, x).sizes[axis] + 2) / 3;
    (void)kiln_topk(T(x), k, axis, true, &values, &indices);
    record(g, indices, PRECISION_EXACT, "topk(t%d, %d).indices", x, axis);
    record(g, values, g->values[x].precision, "topk(t%d, %d).values", x, axis);
  } else {
    x = summable(g, x);
    record(g, kiln_cumulative_sum(T(x), axis), PRECISION_EXACT, "cumulative_sum(t%d, %d)", x, axis);
  }
}

static void add_repetition(Graph *g, int x) {
  int axis = below(g, shape_of(g, x).rank);
  record(g, kiln_repeat(T(x), 2, axis), g->values[x].precision, "repeat(t%d, 2, %d)", x, axis);
}

static void add_joining(Graph *g, int x) {
  int axis = below(g, shape_of(g, x).rank), other = operand_shaped(g, shape_of(g, x), any_type(g));
  record(g, kiln_concat(KILN_TENSORS(T(x), T(other)), axis), PRECISION_EXACT, "concat(t%d, t%d, %d)", x,
         other, axis);
}

/* The pieces of x in another order, some changed on the way. It keeps x's shape, so that more fuses with it. */
static void add_rolling(Graph *g, int x) {
  int axis = below(g, shape_of(g, x).rank), count = 2 + below(g, 3), pieces[4] = {0};
  int64_t size = shape_of(g, x).sizes[axis], start = 0;
  kiln_tensor *parts[4];
  for (int i = count - 1; i >= 0; i--) {
    int64_t stop = i == 0 ? size : start + (one_in(g, 2) ? size / count : below(g, size - start + 1));
    pieces[i] = sliced(g, x, (kiln_range){axis, start, stop < size ? stop : size, 1});
    if (one_in(g, 3))
      pieces[i] = unary(g, (Unary)NAMED(square), pieces[i], PRECISION_EXACT);
    parts[i] = T(pieces[i]);
    start = stop < size ? stop : size;
  }
  record(g, kiln_concat(parts, (size_t)count, axis), PRECISION_EXACT, "concat(%d from t%d down to t%d, %d)",
         count, pieces[0], pieces[count - 1], axis);
}

/* The same op on several tensors, which can be a batch unless one depends on another. */
static void add_updates(Graph *g, int x) {
  Binary op = any_binary(g);
  kiln_type type = type_of(g, x);
  kiln_tensor *results[6];
  for (int i = 0; i < COUNT_OF(results); i++) {
    int other = new_input(g, shape_of(g, x), type), result = binary(g, op, x, other);
    results[i] = T(result);
    x = one_in(g, 6)   ? any_operand(g)
        : one_in(g, 2) ? other
                       : new_input(g, (Shape){1, {PICK(g, g->palette)}}, type);
  }
  (void)fprintf(g->script, "evaluate those\n");
  (void)kiln_evaluate(results, one_in(g, 2) ? COUNT_OF(results) : 0);
}

/* Several reductions along one axis, of a tensor and of what is made from it. */
static void add_sibling_reductions(Graph *g, int x) {
  static const Reduction ops[] = {NAMED(sum), NAMED(sum), NAMED(mean), NAMED(min), NAMED(max)};
  int axis = below(g, shape_of(g, x).rank);
  x = summable(g, x);
  for (int count = 2 + below(g, 4); count > 0; count--) {
    Reduction op = PICK(g, ops);
    int terms = one_in(g, 3) ? unary(g, (Unary)NAMED(abs), x, PRECISION_EXACT) : x;
    if (one_in(g, 4))
      record(g, kiln_var(T(terms), &axis, 1, 0, false), PRECISION_ROUNDED, "var(t%d, %d)", terms, axis);
    else
      record(g, op.apply(T(terms), &axis, 1, true), PRECISION_EXACT, "%s(t%d, %d)", op.name, terms, axis);
  }
}

static void add_rounded(Graph *g, int x) {
  int axis = below(g, shape_of(g, x).rank);
  x = small_float(g, x);
  switch (below(g, 4)) {
  case 0: record(g, kiln_softmax(T(x), axis), PRECISION_ROUNDED, "softmax(t%d, %d)", x, axis); break;
  case 1: record(g, kiln_var(T(x), &axis, 1, 0, false), PRECISION_ROUNDED, "var(t%d, %d)", x, axis); break;
  case 2:
    record(g, kiln_rms_norm(T(x), NULL, axis, 1), PRECISION_ROUNDED, "rms_norm(t%d, %d)", x, axis);
    break;
  default: unary(g, (Unary)NAMED(sigmoid), x, PRECISION_ROUNDED);
  }
}

typedef void (*Step)(Graph *g, int x);

void add_elementwise_step(Graph *g) {
  Step step = AMONG(g, Step, add_unary, add_unary, add_binary, add_binary, add_binary, add_cast, add_choice);
  step(g, any_operand(g));
}

void add_any_step(Graph *g) {
  static const Step on_axes[] = {add_reduction,        add_reduction,
                                 add_row_passes,       add_row_passes,
                                 add_matmul,           add_matmul,
                                 add_matmul,           add_window_op,
                                 add_assignment,       add_assignment,
                                 add_indexing,         add_ordering,
                                 add_joining,          add_rounded,
                                 add_padding,          add_repetition,
                                 add_element_indexing, add_quantized_view,
                                 add_rolling,          add_rolling,
                                 add_updates,          add_sibling_reductions};
  if (one_in(g, 3)) {
    add_elementwise_step(g);
    return;
  }
  int x = any_operand(g);
  (shape_of(g, x).rank == 0 || one_in(g, 3) ? add_view : PICK(g, on_axes))(g, x);
}
