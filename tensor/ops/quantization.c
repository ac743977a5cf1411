/* The public ops of quantization: from a scheme as users state it to parts that broadcast, and back. */
#include "tensor/ops/quantized.h"

#include "tensor/graph/backend.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

extern const char quantization_text[];
static OpKernel symmetric_scale = {.text = quantization_text, .name = "symmetric_scale"};
static OpKernel affine_scale = {.text = quantization_text, .name = "affine_scale"};
static OpKernel affine_zero_point = {.text = quantization_text, .name = "affine_zero_point"};
static OpKernel quantize_byte = {.text = quantization_text, .name = "quantize_byte"};
static OpKernel quantize_pair = {.text = quantization_text, .name = "quantize_pair"};
static OpKernel flaw = {.text = quantization_text, .name = "flaw"};
static OpKernel unchanged = {.text = quantization_text, .name = "unchanged"};

/* A scheme that has been checked against a tensor's shape. */
typedef struct Scheme {
  Format format;
  kiln_granularity granularity;
  int axis;
  Strided tensor, scale; /* Only their shapes count. */
} Scheme;

static bool read_format(OpCall *op, const kiln_quantization *given, int rank, Scheme *scheme) {
  kiln_quantization q = {0};
  if (given && !op_check(op, copy_sized(given, "kiln_quantization", &q, sizeof q)))
    return false;
  bool is_grouped = q.granularity == KILN_GRANULARITY_GROUP;
  if ((unsigned)q.granularity > KILN_GRANULARITY_GROUP)
    op_fail(op, "%d is not a granularity", (int)q.granularity);
  else if (q.bits != 0 && q.bits != 4 && q.bits != 8)
    op_fail(op, "codes have 4 or 8 bits, not %d", q.bits);
  else if (is_grouped ? q.group_size <= 0 : q.group_size != 0)
    op_fail(op, "group_size is %" PRId64 ", but must be positive for groups, and else 0", q.group_size);
  else if (q.bits == 4 && (!is_grouped || q.group_size % 2))
    op_fail(op, "4-bit codes need groups of an even size");
  else if (is_grouped && rank > MAX_GROUPED_RANK)
    op_check(op, fail(KILN_ERROR_LIMIT, "a tensor with groups has a rank of at most %d", MAX_GROUPED_RANK));
  else if (q.granularity != KILN_GRANULARITY_TENSOR)
    op_axis(op, &q.axis, rank);
  *scheme = (Scheme){{q.bits == 4 ? 2 : 1, q.affine, q.group_size}, q.granularity, .axis = q.axis};
  return op_ok(op);
}

static bool fit_shape(OpCall *op, const Strided *tensor, Scheme *scheme) {
  scheme->tensor = *tensor;
  if (scheme->granularity == KILN_GRANULARITY_CHANNEL)
    scheme->scale = layout_dense(&tensor->shape[scheme->axis], 1);
  if (scheme->granularity != KILN_GRANULARITY_GROUP)
    return true;
  scheme->scale = *tensor;
  scheme->scale.shape[scheme->axis] /= scheme->format.group_size;
  if (tensor->shape[scheme->axis] % scheme->format.group_size)
    op_fail(op, "groups of %" PRId64 " do not divide axis %d", scheme->format.group_size, scheme->axis);
  return op_ok(op);
}

static bool read_scheme(OpCall *op, const kiln_quantization *given, const kiln_tensor *x, Scheme *scheme) {
  return op_kind(op, x, KIND_FLOAT, "x") && read_format(op, given, x->layout.rank, scheme) &&
         fit_shape(op, &x->layout, scheme);
}

/* x has the tensor's shape, but for `codes` positions in place of each byte of a group. */
static kiln_tensor *split_groups(const Scheme *scheme, kiln_tensor *x, int codes) {
  Format format = scheme->format;
  return format.group_size ? split_axis(x, scheme->axis, scheme->scale.shape[scheme->axis],
                                        format.group_size / format.codes_per_byte, codes)
                           : x;
}

/* Checks a scale or a zero point, and gives it the axes by which it broadcasts. */
static kiln_tensor *spread(OpCall *op, const Scheme *scheme, kiln_tensor *x, kiln_type type,
                           const char *what) {
  if (!layout_same_shape(&x->layout, &scheme->scale))
    return op_fail(op, "%s must have the shape %s", what,
                   shape_text(scheme->scale.shape, scheme->scale.rank).text);
  if (type == KILN_I8 && x->type != KILN_I8 && !is_scalar(x))
    return op_fail(op, "%s must have the type i8", what);
  op_kind(op, x, type == KILN_I8 ? KIND_INTEGER : KIND_FLOAT, what);
  x = op_cast(op, x, type);
  if (scheme->granularity == KILN_GRANULARITY_GROUP)
    return split_axis(x, scheme->axis, scheme->scale.shape[scheme->axis], 1, 1);
  int64_t channels[KILN_MAX_RANK] = {scheme->scale.shape[0], 1, 1, 1, 1, 1, 1, 1};
  return scheme->scale.rank ? kiln_reshape(x, channels, scheme->tensor.rank - scheme->axis) : x;
}

static Parts spread_parameters(OpCall *op, const Scheme *scheme, kiln_tensor *scale,
                               kiln_tensor *zero_point) {
  Parts parts = {.format = scheme->format, .axis = scheme->format.group_size ? scheme->axis : -1};
  if (scheme->format.is_affine != (zero_point != NULL))
    op_fail(op, "%s",
            zero_point ? "a symmetric scheme has no zero point" : "an affine scheme needs a zero point");
  parts.items[SCALE] = spread(op, scheme, scale, KILN_F32, "scale");
  parts.items[ZERO_POINT] = zero_point ? spread(op, scheme, zero_point, KILN_I8, "zero_point") : NULL;
  return parts;
}

/* Checking scales */

typedef enum Flaw { FLAW_NONE, FLAW_ZERO, FLAW_INFINITE, FLAW_NAN } Flaw;

/* The worst flaw among the scales, as f32. Unless they are a scalar, this waits for the device. A client that
 * records a graph has no values to look at, and so finds none. */
static Flaw worst_flaw(OpCall *op, kiln_tensor *scale) {
  if (!op_ok(op))
    return FLAW_NONE;
  if (is_scalar(scale)) {
    double value = bits_to_double(KILN_F32, bits_cast(scale->scalar.element, scale->scalar.bits, KILN_F32));
    return isnan(value) ? FLAW_NAN : isinf(value) ? FLAW_INFINITE : value == 0 ? FLAW_ZERO : FLAW_NONE;
  }
  int32_t worst = FLAW_NONE;
  if (size_of(scale) && !is_traced(scale) && !op->backend->client->recording && op_evaluate_now(op, scale)) {
    kiln_tensor *flaws = op_pointwise(op, &flaw, KILN_I32, TENSORS(op_cast(op, scale, KILN_F32)));
    op_check(op, kiln_to_host(kiln_max(flaws, KILN_ALL_AXES, false), &worst, sizeof worst));
  }
  return (Flaw)worst;
}

static void check_scale(OpCall *op, kiln_tensor *scale, Flaw tolerated) {
  static const char *const names[] = {[FLAW_ZERO] = "0", [FLAW_INFINITE] = "infinite", [FLAW_NAN] = "NaN"};
  Flaw worst = worst_flaw(op, scale);
  if (worst > tolerated)
    op_fail(op, "a scale is %s as an f32, but each must be finite%s", names[worst],
            tolerated == FLAW_ZERO ? "" : " and not 0");
}

/* Calibrating */

typedef kiln_tensor *ReductionOp(kiln_tensor *x, const int *axes, int axis_count, bool keepdims);

/* The least or the greatest of the elements that share each scale. */
static kiln_tensor *extreme(OpCall *op, const Scheme *scheme, kiln_tensor *x, ReductionOp *reduce) {
  const Strided *scale = &scheme->scale;
  if (!size_of(x))
    return op_zeros(op, scale->shape, scale->rank, x->type);
  int axes[KILN_MAX_RANK], count = 0;
  if (scheme->granularity == KILN_GRANULARITY_GROUP) {
    x = split_axis(x, scheme->axis, scale->shape[scheme->axis], scheme->format.group_size, 1);
    axes[count++] = scheme->axis + 1;
  } else {
    for (int axis = 0; axis < x->layout.rank; axis++)
      if (axis != scheme->axis || scheme->granularity == KILN_GRANULARITY_TENSOR)
        axes[count++] = axis;
  }
  return kiln_reshape(count ? reduce(x, axes, count, true) : x, scale->shape, scale->rank);
}

static void calibrate(OpCall *op, const Scheme *scheme, kiln_tensor *x, kiln_tensor **scale,
                      kiln_tensor **zero_point) {
  kiln_tensor *low = extreme(op, scheme, x, kiln_min), *high = extreme(op, scheme, x, kiln_max);
  kiln_tensor *limit = kiln_scalar_int(scheme->format.codes_per_byte == 2 ? 7 : 127);
  bool is_affine = scheme->format.is_affine;
  *scale =
      op_pointwise(op, is_affine ? &affine_scale : &symmetric_scale, KILN_F32, TENSORS(low, high, limit));
  *zero_point = is_affine ? op_pointwise(op, &affine_zero_point, KILN_I8, TENSORS(low, *scale, limit)) : NULL;
  Flaw worst = worst_flaw(op, *scale);
  if (worst != FLAW_NONE)
    op_fail(op, "x has %s, but only finite values can be calibrated on",
            worst == FLAW_NAN     ? "a NaN"
            : x->type == KILN_F64 ? "an infinity or a value too large for f32"
                                  : "an infinity");
}

/* Ends the op with `count` results, of which the last may be missing. */
static kiln_status hand_over(OpCall *op, kiln_tensor **results, kiln_tensor **const *outputs, size_t count) {
  size_t made = count - (op_ok(op) && !results[count - 1]);
  kiln_status status = op_end_all(op, results, made);
  for (size_t i = 0; i < count; i++)
    if (outputs[i])
      *outputs[i] = results[i];
  return status;
}

kiln_status kiln_calibrate(kiln_tensor *x, const kiln_quantization *scheme, kiln_tensor **scale,
                           kiln_tensor **zero_point) {
  OpCall op;
  Scheme checked;
  kiln_tensor *results[2] = {0};
  if (op_begin(&op, "calibrate", TENSORS(x), NO_TENSORS) && (!scale || !zero_point))
    op_fail(&op, "an output is NULL");
  if (op_ok(&op) && read_scheme(&op, scheme, x, &checked))
    calibrate(&op, &checked, x, &results[0], &results[1]);
  return hand_over(&op, results, (kiln_tensor * *[]){scale, zero_point}, 2);
}

/* Quantizing */

/* The least f32 that overflows the type: half a unit past its greatest finite value. */
static double overflow_threshold(kiln_type type) {
  if (!is_narrow_float(type))
    return INFINITY;
  FloatFormat format = element_info(type)->format;
  double greatest = float_decode(format, bits_highest(type) - (format.specials == SPECIALS_IEEE));
  return greatest + ldexp(1, ilogb(greatest) - format.mantissa_bits - 1);
}

static kiln_tensor *encode(OpCall *op, const Scheme *scheme, kiln_tensor *x, const Parts *parts) {
  kiln_tensor *scale = parts->items[SCALE], *zero_point = parts->items[ZERO_POINT];
  zero_point = zero_point ? zero_point : op_constant(op, (kiln_number){.type = KILN_I8}, KILN_I8);
  kiln_tensor *overflow = kiln_scalar(overflow_threshold(x->type));
  x = split_groups(scheme, x, scheme->format.codes_per_byte);
  if (scheme->format.codes_per_byte == 1)
    return op_pointwise(op, &quantize_byte, KILN_I8, TENSORS(x, scale, zero_point, overflow));
  int halves = scheme->axis + 2;
  return op_pointwise(
      op, &quantize_pair, KILN_U8,
      TENSORS(kiln_slice(x, halves, 0, 1, 1), kiln_slice(x, halves, 1, 2, 1), scale, zero_point, overflow));
}

kiln_tensor *kiln_quantize(kiln_tensor *x, kiln_tensor *scale, kiln_tensor *zero_point,
                           const kiln_quantization *scheme) {
  OpCall op;
  Scheme checked;
  if (!op_begin(&op, "quantize", TENSORS(x), TENSORS(scale, zero_point)) ||
      !read_scheme(&op, scheme, x, &checked))
    return op_end(&op, NULL);
  if (zero_point && !scale)
    return op_end(&op, op_fail(&op, "a zero point needs a scale"));
  bool is_scale_given = scale != NULL;
  if (!is_scale_given)
    calibrate(&op, &checked, x, &scale, &zero_point);
  Parts parts = spread_parameters(&op, &checked, scale, zero_point);
  if (is_scale_given)
    check_scale(&op, scale, FLAW_NONE);
  parts.items[CODES] = encode(&op, &checked, x, &parts);
  return op_end(&op, quantized_pack(&op, &parts, x->layout.shape, x->layout.rank, x->type));
}

bool kiln_tensor_is_quantized(const kiln_tensor *tensor) {
  return tensor && packed_scheme(tensor);
}

static bool begin_on_quantized(OpCall *op, const char *name, Tensors operand) {
  if (op_begin(op, name, operand, NO_TENSORS) && !packed_scheme(operand.items[0]))
    op_fail(op, "x is not quantized");
  return op_ok(op);
}

kiln_tensor *kiln_dequantize(kiln_tensor *x) {
  OpCall op;
  if (!begin_on_quantized(&op, "dequantize", TENSORS(x)))
    return op_end(&op, NULL);
  Parts parts;
  kiln_tensor *whole = quantized_parts(&op, x, &parts) ? parts.whole : x;
  return op_end(&op, kiln_reshape(op_pointwise(&op, &unchanged, x->type, TENSORS(whole)), x->layout.shape,
                                  x->layout.rank));
}

/* Parts */

kiln_tensor *kiln_from_quantized_parts(kiln_tensor *codes, kiln_tensor *scale, kiln_tensor *zero_point,
                                       const kiln_quantization *scheme, kiln_type type) {
  OpCall op;
  Scheme checked;
  if (!op_begin(&op, "from_quantized_parts", TENSORS(codes, scale), TENSORS(zero_point)) ||
      !op_type(&op, &type) || !read_format(&op, scheme, codes->layout.rank, &checked))
    return op_end(&op, NULL);
  bool has_pairs = checked.format.codes_per_byte == 2;
  if (!is_float(type))
    return op_end(&op, op_fail(&op, "the type must be a float type, not %s", kiln_type_name(type)));
  if (codes->type != (has_pairs ? KILN_U8 : KILN_I8))
    return op_end(&op, op_fail(&op, "codes must have the type %s", has_pairs ? "u8" : "i8"));
  Strided tensor = codes->layout;
  if (has_pairs)
    tensor.shape[checked.axis] *= 2;
  if (!fit_shape(&op, &tensor, &checked))
    return op_end(&op, NULL);
  Parts parts = spread_parameters(&op, &checked, scale, zero_point);
  check_scale(&op, scale, FLAW_ZERO); /* Other formats give a group of zeros a scale of 0. */
  parts.items[CODES] = split_groups(&checked, codes, 1);
  return op_end(&op, quantized_pack(&op, &parts, tensor.shape, tensor.rank, type));
}

/* Views of a tensor without groups may leave scales that vary along any axes. If that is more than one, each
 * group is a whole axis along which they do not, or else a single element. */
static kiln_quantization describe(OpCall *op, const Parts *parts) {
  Format format = parts->format;
  kiln_quantization scheme = {.bits = 8 / format.codes_per_byte, .affine = format.is_affine};
  int varying = 0, last_varying = 0, last_shared = -1;
  const kiln_tensor *scale = without_repeats(op, parts->items[SCALE], 0);
  const kiln_tensor *zero_point = format.is_affine ? without_repeats(op, parts->items[ZERO_POINT], 0) : scale;
  for (int axis = 0; axis < scale->layout.rank; axis++) {
    bool varies = scale->layout.shape[axis] > 1 || zero_point->layout.shape[axis] > 1;
    varying += varies;
    *(varies ? &last_varying : &last_shared) = axis;
  }
  if (parts->axis >= 0 || varying > 1) {
    scheme.granularity = KILN_GRANULARITY_GROUP;
    scheme.axis = parts->axis >= 0 ? parts->axis : last_shared >= 0 ? last_shared : 0;
    scheme.group_size = parts->axis >= 0   ? format.group_size
                        : last_shared >= 0 ? parts->whole->layout.shape[last_shared]
                                           : 1;
  } else if (varying) {
    scheme.granularity = KILN_GRANULARITY_CHANNEL;
    scheme.axis = last_varying;
  }
  return scheme;
}

/* The reverse of `spread`. */
static kiln_tensor *gather_parameter(OpCall *op, const Scheme *scheme, const Parts *parts, int index) {
  unsigned axis = 1U << scheme->axis;
  unsigned kept = parts->axis >= 0 ? ~(axis << 1 | axis << 2)
                  : scheme->granularity == KILN_GRANULARITY_GROUP
                      ? (scheme->format.group_size > 1 ? ~axis : ~0U)
                  : scheme->granularity == KILN_GRANULARITY_CHANNEL ? axis
                                                                    : 0;
  return kiln_reshape(without_repeats(op, parts->items[index], kept), scheme->scale.shape,
                      scheme->scale.rank);
}

static kiln_quantization take_apart(OpCall *op, kiln_tensor *x, kiln_tensor **results) {
  Parts parts;
  Scheme checked;
  Strided codes = x->layout;
  if (!size_of(x)) {
    results[CODES] = op_empty(op, codes.shape, codes.rank, KILN_I8);
    results[SCALE] = op_constant(op, (kiln_number){KILN_F32, .f = 1}, KILN_F32);
    return (kiln_quantization){.bits = 8};
  }
  if (!quantized_parts(op, x, &parts)) {
    op_fail(op,
            "no scheme describes this view, which cuts through groups or merges channels with other axes");
    return (kiln_quantization){0};
  }
  kiln_quantization scheme = describe(op, &parts);
  scheme.size = sizeof scheme;
  if (!read_scheme(op, &scheme, x, &checked))
    return scheme;
  codes.shape[checked.axis] /= parts.format.codes_per_byte;
  unsigned halves = parts.axis >= 0 ? 4U << parts.axis : 0;
  results[CODES] = kiln_reshape(without_repeats(op, parts.items[CODES], ~halves), codes.shape, codes.rank);
  results[SCALE] = gather_parameter(op, &checked, &parts, SCALE);
  results[ZERO_POINT] = scheme.affine ? gather_parameter(op, &checked, &parts, ZERO_POINT) : NULL;
  return scheme;
}

kiln_status kiln_to_quantized_parts(kiln_tensor *x, kiln_quantization *scheme, kiln_tensor **codes,
                                    kiln_tensor **scale, kiln_tensor **zero_point) {
  OpCall op;
  kiln_quantization found;
  kiln_tensor *results[3] = {0};
  if (begin_on_quantized(&op, "to_quantized_parts", TENSORS(x)) &&
      (!scheme || !codes || !scale || !zero_point))
    op_fail(&op, "an output is NULL");
  else if (op_ok(&op) && op_check(&op, copy_sized(scheme, "kiln_quantization", &found, sizeof found))) {
    found = take_apart(&op, x, results);
    found.size = scheme->size;
    memcpy(scheme, &found, found.size < sizeof found ? found.size : sizeof found);
  }
  return hand_over(&op, results, (kiln_tensor * *[]){codes, scale, zero_point}, 3);
}
