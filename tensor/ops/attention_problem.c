#include "tensor/ops/attention_problem.h"

#include "base/bits.h"

#include <inttypes.h>
#include <math.h>

extern const char attention_scores_text[], attention_limits_text[];
static OpKernel dropout_stream = {.text = attention_scores_text, .name = "dropout_stream"};
static OpKernel survey_mask = {.text = attention_limits_text, .name = "survey_mask", .is_untimed = true};
static OpKernel packed_ranges = {.text = attention_limits_text, .name = "packed_ranges", .is_untimed = true};

/* A survey is one more launch and one more pass over the mask. That pays if there are tiles to skip, and each
 * element of the mask serves several scores. A float mask that differs by head is a bias, and hides little. */
enum { SURVEYED_ROWS = 64, LEAST_SURVEYED_COLUMNS = 256, LEAST_SURVEYED_REUSE = 4 };
enum { MOST_SURVEYED_COLUMNS = 1 << 30 }; /* A survey counts in 32 bits. */

/* The kernels here have few programs, so they end sooner if each thread has few elements. */
enum { SMALL_KERNEL_WARPS = 8 };

/* Checks */

bool attention_begin(OpCall *op, const char *name, Tensors operands, Tensors optional,
                     const kiln_attention_options *options, Attention *a) {
  *a = (Attention){0};
  kiln_status status =
      options ? copy_sized(options, "kiln_attention_options", &a->options, sizeof a->options) : KILN_OK;
  kiln_tensor *others[] = {optional.items[0], optional.count > 1 ? optional.items[1] : NULL,
                           a->options.query_offsets, a->options.key_offsets, a->options.seed};
  return op_begin(op, name, operands, (Tensors){others, COUNT_OF(others)}) && op_check(op, status);
}

static bool check_offsets(OpCall *op, const kiln_tensor *offsets, const char *what) {
  if (op_kind(op, offsets, KIND_INTEGER, what) && (offsets->layout.rank != 1 || size_of(offsets) == 0))
    op_fail(op, "%s must have one axis, which is not empty", what);
  return op_ok(op);
}

static bool check_options(OpCall *op, kiln_attention_options *options) {
  if (options->window_before < 0 || options->window_after < 0)
    op_fail(op, "a window's size must not be negative");
  else if (!(options->soft_cap >= 0 && isfinite(options->soft_cap)))
    op_fail(op, "the soft cap must be finite and not negative, not %g", options->soft_cap);
  else if (!(options->dropout >= 0 && options->dropout <= 1))
    op_fail(op, "the dropout must be from 0 to 1, not %g", options->dropout);
  else if (options->seed && op_kind(op, options->seed, KIND_INTEGER, "the seed") &&
           size_of(options->seed) != 1)
    op_fail(op, "the seed must have one element");
  else if (options->key_offsets && !options->query_offsets)
    op_fail(op, "there are offsets for the keys, but none for the queries");
  if (options->causal)
    options->window_after = 1;
  if (!options->key_offsets)
    options->key_offsets = options->query_offsets;
  if (options->query_offsets && check_offsets(op, options->query_offsets, "the queries' offsets") &&
      check_offsets(op, options->key_offsets, "the keys' offsets") &&
      size_of(options->query_offsets) != size_of(options->key_offsets))
    op_fail(op, "the queries and the keys must have the same number of offsets");
  return op_ok(op);
}

static bool check_heads(OpCall *op, const kiln_tensor *q, const kiln_tensor *k, const kiln_tensor *v) {
  int rank = q->layout.rank;
  int64_t heads = from_end(q, -3), groups = from_end(k, -3);
  if (rank < 2 || k->layout.rank != rank || v->layout.rank != rank)
    op_fail(op, "q, k and v must have one rank, of at least 2");
  else if (from_end(q, -1) != from_end(k, -1))
    op_fail(op, "q and k must have the same last size");
  else if (from_end(k, -2) != from_end(v, -2) || groups != from_end(v, -3))
    op_fail(op, "k and v must have the same heads and length");
  else if (heads && (!groups || heads % groups))
    op_fail(op, "%" PRId64 " heads of keys cannot serve %" PRId64 " heads of queries", groups, heads);
  return op_ok(op);
}

static bool find_shape(OpCall *op, Attention *a, const kiln_tensor *q, const kiln_tensor *k,
                       const kiln_tensor *v, const kiln_tensor *pages) {
  int rank = q->layout.rank;
  a->scores = q->layout;
  a->batch = 1;
  for (int axis = 0; axis < rank - 3; axis++) {
    int64_t *size = &a->scores.shape[axis], of_k = k->layout.shape[axis], of_v = v->layout.shape[axis];
    if (!pages) {
      *size = *size != 1 ? *size : of_k != 1 ? of_k : of_v;
      if ((of_k != 1 && of_k != *size) || (of_v != 1 && of_v != *size))
        op_fail(op, "the sizes of axis %d do not broadcast", axis);
    }
    if (__builtin_mul_overflow(a->batch, *size, &a->batch))
      op_too_large(op);
  }
  a->heads = from_end(q, -3);
  a->queries = from_end(q, -2);
  if (__builtin_mul_overflow(from_end(k, -2), pages ? from_end(pages, -1) : 1, &a->keys) || a->keys >> 60)
    op_too_large(op);
  a->scores.shape[rank - 1] = a->keys;
  return op_ok(op);
}

/* Views */

kiln_tensor *with_one_batch_axis(const Attention *a, kiln_tensor *x) {
  Strided whole = a->scores;
  for (int axis = (int)max64(whole.rank - 3, 0); axis < whole.rank; axis++)
    whole.shape[axis] = from_end(x, axis - whole.rank);
  return kiln_reshape(kiln_broadcast_to(x, whole.shape, whole.rank),
                      KILN_SHAPE(a->batch, from_end(x, -3), from_end(x, -2), from_end(x, -1)));
}

/* The kernels broadcast the mask themselves, since a view of 2^31 elements would cost them 64-bit offsets. */
static kiln_tensor *compact_mask(OpCall *op, const Attention *a, kiln_tensor *mask) {
  Strided layout;
  if (!layout_broadcast(&mask->layout, a->scores.shape, a->scores.rank, &layout))
    return op_fail(op, "the mask must broadcast to %s", shape_text(a->scores.shape, a->scores.rank).text);
  mask = with_one_batch_axis(a, is_float(mask->type) ? op_cast(op, mask, mask->type) : op_mask(op, mask));
  if (!op_ok(op))
    return mask;
  layout = layout_without_repeats(&mask->layout);
  mask = op_view(op, mask, &layout);
  return kiln_broadcast_to(mask, KILN_SHAPE(layout.shape[0], layout.shape[1], layout.shape[2], a->keys));
}

static kiln_tensor *dropout_streams(OpCall *op, const Attention *a) {
  const int64_t shape[] = {a->batch, a->heads, a->queries};
  if (a->options.dropout == 0)
    return unused_operand(a, shape, 3);
  kiln_tensor *seed = a->options.seed ? kiln_reshape(a->options.seed, NULL, 0)
                                      : kiln_uniform(op->backend, NULL, 0, -0x1p53, 0x1p53, KILN_I64);
  return op_pointwise(op, &dropout_stream, KILN_U32, TENSORS(op_iota(op, shape, 3), seed));
}

bool attention_prepare(OpCall *op, Attention *a, kiln_tensor *q, kiln_tensor *k, kiln_tensor *v,
                       kiln_tensor *mask, const kiln_tensor *pages) {
  if (!op_kind(op, q, KIND_FLOAT, "q") || !op_kind(op, k, KIND_FLOAT, "k") ||
      !op_kind(op, v, KIND_FLOAT, "v") || !op_common_type(op, TENSORS(q, k, v), &a->type) ||
      !check_heads(op, q, k, v) || !find_shape(op, a, q, k, v, pages) || !check_options(op, &a->options))
    return false;
  if (a->options.scale == 0)
    a->options.scale = 1 / sqrt((double)max64(from_end(q, -1), 1));
  a->is_paged = pages != NULL;
  a->unused = op_constant(op, (kiln_number){.type = KILN_I64}, KILN_I64);
  a->mask = mask ? compact_mask(op, a, mask) : NULL;
  a->streams = dropout_streams(op, a);
  a->q = with_one_batch_axis(a, op_cast(op, q, a->type));
  a->k = pages ? op_cast(op, k, a->type) : with_one_batch_axis(a, op_cast(op, k, a->type));
  a->v = pages ? op_cast(op, v, a->type) : with_one_batch_axis(a, op_cast(op, v, a->type));
  return op_ok(op);
}

int64_t head_bytes(const Attention *a) {
  int64_t elements = 0;
  for (int i = 0; i < 2; i++)
    elements += INT64_C(1) << ceil_log2(min64(max64(from_end(i ? a->v : a->k, -1), 16), INT32_MAX));
  return elements * bytes_of(a->type);
}

kiln_tensor *unused_operand(const Attention *a, const int64_t *shape, int rank) {
  return kiln_broadcast_to(a->unused, shape, rank);
}

/* Which scores are seen */

typedef struct Side {
  int64_t length;
  int64_t window; /* How many of the other side's positions, up to its own, each of this side's sees. */
  kiln_tensor *offsets;
} Side;

static void add_limits(OpCall *op, const Attention *a, Side rows, Side columns, Visibility *seen) {
  int64_t all = rows.length + columns.length + 1;
  int64_t before = rows.window ? min64(rows.window, all) : all;
  int64_t after = columns.window ? min64(columns.window, all) : all;

  /* With pages, the kernel adds each sequence's own length. */
  int64_t shift = a->options.aligns_starts ? 0 : (a->is_paged ? 0 : columns.length) - rows.length;
  seen->low = kiln_scalar_int(shift + 1 - before);
  seen->high = kiln_scalar_int(shift + after);
  if (!rows.offsets) {
    seen->form |= (rows.window ? FORM_LOW : 0) | (columns.window ? FORM_HIGH : 0);
    seen->ranges = unused_operand(a, KILN_SHAPE(rows.length, 2));
    return;
  }
  /* Tiles differ in length, and one tile's heads do not. So programs that start together then end together. */
  seen->form |= FORM_PACKED | (op->device->starts_in_order ? FORM_HEADS_ABREAST : 0);
  seen->ranges = op_empty(op, KILN_SHAPE(rows.length, 2), KILN_I64);
  op_launch(op, &(OpLaunch){&packed_ranges, a->type,
                            TENSORS(rows.offsets, columns.offsets, seen->ranges,
                                    kiln_scalar_int(columns.length), kiln_scalar_int(before),
                                    kiln_scalar_int(after), kiln_scalar_int(a->options.aligns_starts)),
                            .defines = DEFINES({"gpu.warps", SMALL_KERNEL_WARPS})});
}

/* The options are the columns that each of the mask's stands for, and the launch's type. */
static kiln_tensor *survey_of(OpCall *op, kiln_tensor *mask, const void *options) {
  const int64_t *shape = mask->layout.shape, *numbers = options;
  kiln_tensor *survey =
      op_empty(op, KILN_SHAPE(shape[0], shape[1], ceil_div(shape[2], SURVEYED_ROWS), 4), KILN_I32);
  op_launch(op, &(OpLaunch){&survey_mask, (kiln_type)numbers[1],
                            TENSORS(mask, survey, kiln_scalar_int(numbers[0])), .inlined = 1 << 0,
                            .defines = DEFINES({"FORM", is_float(mask->type) ? 0 : FORM_BOOL_MASK},
                                               {"gpu.warps", SMALL_KERNEL_WARPS})});
  return survey;
}

/* A model's layers mostly share a mask. */
static void add_survey(OpCall *op, const Attention *a, int64_t columns, Visibility *seen) {
  const int64_t options[] = {columns / seen->mask->layout.shape[3], a->type};
  seen->survey = is_traced(seen->mask) ? op_memoized(op, seen->mask, survey_of, options, sizeof options)
                                       : survey_of(op, seen->mask, options);
  seen->form |= FORM_SURVEYED;
}

static bool is_worth_surveying(const Attention *a, int64_t columns) {
  double scores = (double)a->batch * (double)a->heads * (double)a->queries * (double)a->keys;
  bool is_bias_by_head = a->mask && is_float(a->mask->type) && from_end(a->mask, -3) > 1;
  return a->mask && !is_bias_by_head && scores > 0 && columns >= LEAST_SURVEYED_COLUMNS &&
         columns <= MOST_SURVEYED_COLUMNS && scores >= LEAST_SURVEYED_REUSE * (double)size_of(a->mask);
}

Visibility attention_visibility(OpCall *op, const Attention *a, bool is_transposed, bool by_tiles) {
  const kiln_attention_options *options = &a->options;
  Side sides[] = {{a->queries, options->window_before, options->query_offsets},
                  {a->keys, options->window_after, options->key_offsets}};
  Side rows = sides[is_transposed], columns = sides[!is_transposed];
  Visibility seen = {.form = (options->soft_cap != 0 ? FORM_CAP : 0) |
                             (options->dropout != 0 ? FORM_DROPOUT : 0) | (a->is_paged ? FORM_PAGED : 0)};
  add_limits(op, a, rows, columns, &seen);
  if (a->mask) {
    seen.mask = is_transposed ? kiln_transpose(a->mask, 2, 3) : a->mask;
    seen.form |= is_float(a->mask->type) ? FORM_BIAS : FORM_BOOL_MASK;
    if (from_end(a->mask, -2) == 1)
      seen.form |= is_transposed ? FORM_ONE_MASK_COLUMN : FORM_ONE_MASK_ROW;
  } else {
    seen.mask = unused_operand(a, KILN_SHAPE(1, 1, 1, 1));
  }
  if (op_ok(op) && by_tiles && is_worth_surveying(a, columns.length))
    add_survey(op, a, columns.length, &seen);
  else if (by_tiles)
    seen.survey = unused_operand(a, KILN_SHAPE(from_end(seen.mask, -4), from_end(seen.mask, -3), 1, 4));
  return seen;
}
