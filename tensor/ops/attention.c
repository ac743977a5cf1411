/* Attention's forward pass. Its algorithm is chosen by a rule rather than by autotuning, and decoding's kernels
 * are untimed, so that a growing cache never waits for the tuner. */
#include "base/bits.h"
#include "tensor/ops/attention_problem.h"

#include <math.h>

extern const char attention_text[];
static OpKernel by_tiles = {.text = attention_text, .name = "attention"};
static OpKernel decode = {.text = attention_text, .name = "attention_decode", .is_untimed = true};
static OpKernel join = {.text = attention_text, .name = "attention_join", .is_untimed = true};

enum {
  FEW_QUERIES = 16,
  LEAST_TILED_HEADS = 32, /* Unless this many fit on chip, there are no dots and each query gets a program. */
  DECODED_BYTES = 32 << 10, /* Decoding takes about this much of the keys and values at a time. */
  MOST_PARTS = 64,
  SHORT_PART = 128,   /* A part of the keys has at least this many, */
  LONG_PART = 1024,   /* or this many if every core has work without it. */
  RAGGED_PART = 4096, /* Longer parts of a paged cache are split further, */
  RAGGED_WAVES = 8,   /* into up to this many waves of programs. */
  MASK_INLINED = 1 << 3,
};

/* A part costs about this share of the time of a program that takes all the keys. */
static const double part_overhead = 0.02;

typedef struct Pages {
  kiln_tensor *table, *lengths;
  BoundsCheck check;
} Pages;

typedef struct Results {
  kiln_tensor *o, *lse; /* The last axis of `lse` is empty if nobody wants it. */
} Results;

static bool fits_tiles(const OpCall *op, const Attention *a) {
  return fits_heads(op, a, LEAST_TILED_HEADS);
}

static void attend_by_tiles(OpCall *op, const Attention *a, Results results) {
  Visibility seen = attention_visibility(op, a, false, true);
  op_launch(op,
            &(OpLaunch){&by_tiles, a->type,
                        TENSORS(a->q, a->k, a->v, seen.mask, seen.survey, seen.ranges, a->streams, results.o,
                                results.lse, seen.low, seen.high, kiln_scalar(a->options.scale),
                                kiln_scalar(a->options.soft_cap), kiln_scalar(a->options.dropout)),
                        .inlined = MASK_INLINED,
                        .defines = DEFINES({"FORM", seen.form}, {"WIDE_HEADS", has_wide_heads(op, a)})});
}

/* Decoding */

typedef struct Decoding {
  int64_t rows, step;        /* These are the sides of a tile of scores. */
  int64_t parts, most_parts; /* No length of the cache gives more than the second. */
  bool splits;               /* The parts are joined by a second kernel, even if there is only one. */
} Decoding;

static double count_waves(const DeviceTraits *device, double programs) {
  return programs / fmax(device->cores * device->programs_per_core, device->balanced_programs);
}

/* When the last wave of programs ends, in units of a program that takes all the keys. */
static double duration(const DeviceTraits *device, double programs, double parts) {
  return ceil(count_waves(device, programs * parts)) * (1 / parts + part_overhead);
}

static int64_t count_parts(const DeviceTraits *device, const Attention *a, double programs, int64_t keys,
                           int64_t least_keys) {
  int best = 1;
  for (int parts = 2; parts <= min64(keys / least_keys, MOST_PARTS); parts++) {
    /* The sequences of a paged cache differ in length, and a long one must not be left to a few programs. */
    bool evens_out = a->is_paged && a->batch > 1 && keys / parts >= RAGGED_PART &&
                     count_waves(device, programs * parts) <= RAGGED_WAVES;
    if (evens_out || duration(device, programs, parts) < duration(device, programs, best))
      best = parts;
  }
  return best;
}

static Decoding plan_decoding(const OpCall *op, const Attention *a) {
  int64_t groups = from_end(a->k, -3), sharing_rows = a->heads / groups * a->queries;
  Decoding plan = {.rows = 1, .step = 128};

  /* One row needs no dot. But a device without a prefetcher loads ahead only for dots. */
  if (fits_tiles(op, a))
    plan.rows = min64(max64(INT64_C(1) << ceil_log2(sharing_rows), op->device->prefetches ? 1 : 2),
                      has_wide_heads(op, a) ? 16 : 64);
  while (plan.step * head_bytes(a) > DECODED_BYTES && plan.step > (plan.rows > 1 ? 16 : 1))
    plan.step /= 2;

  /* Few programs always take the kernels of a split, so that a growing cache needs no new ones. */
  double programs = (double)(a->batch * groups * ceil_div(sharing_rows, plan.rows));
  bool are_few = programs < 2 * op->device->cores;
  int64_t keys = a->options.window_before ? min64(a->keys, a->options.window_before) : a->keys;
  plan.parts = count_parts(op->device, a, programs, keys, are_few ? SHORT_PART : LONG_PART);
  plan.most_parts = count_parts(op->device, a, programs, INT64_MAX, 1);
  plan.splits = are_few || plan.parts > 1;
  return plan;
}

static void attend_in_decoding(OpCall *op, const Attention *a, const Pages *pages, Results results) {
  Decoding plan = plan_decoding(op, a);
  kiln_type wide = accumulator_type(a->type);
  kiln_tensor *o, *stats;
  if (plan.splits) {
    o = op_empty(op, KILN_SHAPE(a->batch, a->heads, a->queries, plan.parts, from_end(a->v, -1)), wide);
    stats = op_empty(op, KILN_SHAPE(a->batch, a->heads, a->queries, plan.parts, 2), wide);
  } else {
    o = kiln_expand_dims(results.o, 3);
    stats = kiln_reshape(results.lse, KILN_SHAPE(a->batch, a->heads, from_end(results.lse, -1), 1, 1));
  }
  Visibility seen = attention_visibility(op, a, false, false);
  op_launch(op,
            &(OpLaunch){&decode, a->type,
                        TENSORS(a->q, a->k, a->v, seen.mask, seen.ranges, a->streams, pages->table,
                                pages->lengths, o, stats, seen.low, seen.high, kiln_scalar(a->options.scale),
                                kiln_scalar(a->options.soft_cap), kiln_scalar(a->options.dropout)),
                        .inlined = MASK_INLINED,
                        .defines = DEFINES({"FORM", seen.form}, {"ROWS", plan.rows}, {"BS", plan.step},
                                           {"PAGE", a->is_paged ? from_end(a->k, -2) : 0},
                                           {"SPLITS", plan.splits}, {"CHECKS", pages->check.op != NULL},
                                           {"gpu.blocks", op->device->programs_per_core}),
                        .check = &pages->check});
  if (plan.splits)
    op_launch(op, &(OpLaunch){&join, a->type, TENSORS(o, stats, results.o, results.lse),
                              .defines = DEFINES({"FORM", seen.form & FORM_BIAS},
                                                 {"BP", INT64_C(1) << ceil_log2(plan.most_parts)})});
}

/* The ops */

/* `pages` is NULL for a dense cache. The results have the shapes that the caller sees. */
static Results attend(OpCall *op, const Attention *a, const Pages *pages, bool wants_lse) {
  /* A query's heads lie side by side in memory, so that joining them is a view. */
  int64_t width = from_end(a->v, -1);
  Results results = {
      kiln_transpose(op_empty(op, KILN_SHAPE(a->batch, a->queries, a->heads, width), a->type), 1, 2),
      op_empty(op, KILN_SHAPE(a->batch, a->heads, wants_lse ? a->queries : 0), accumulator_type(a->type))};
  if (op_ok(op) && size_of(results.o) + size_of(results.lse) > 0) {
    if (pages)
      attend_in_decoding(op, a, pages, results);
    else if (a->queries > FEW_QUERIES && fits_tiles(op, a))
      attend_by_tiles(op, a, results);
    else
      attend_in_decoding(op, a,
                         &(Pages){.table = unused_operand(a, KILN_SHAPE(a->batch, 1)),
                                  .lengths = unused_operand(a, KILN_SHAPE(a->batch))},
                         results);
  }
  Strided shape = a->scores;
  shape.shape[shape.rank - 1] = width;
  return (Results){kiln_reshape(results.o, shape.shape, shape.rank),
                   wants_lse ? kiln_reshape(results.lse, shape.shape, shape.rank - 1) : NULL};
}

kiln_tensor *kiln_attention(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v, kiln_tensor *mask,
                            const kiln_attention_options *options) {
  OpCall op;
  Attention a;
  if (!attention_begin(&op, "attention", TENSORS(q, k, v), TENSORS(mask), options, &a) ||
      !attention_prepare(&op, &a, q, k, v, mask, NULL))
    return op_end(&op, NULL);
  return op_end(&op, attend(&op, &a, NULL, false).o);
}

kiln_status kiln_attention_with_lse(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v, kiln_tensor *mask,
                                    const kiln_attention_options *options, kiln_tensor **output,
                                    kiln_tensor **lse) {
  OpCall op;
  Attention a;
  Results results = {0};
  if (attention_begin(&op, "attention_with_lse", TENSORS(q, k, v), TENSORS(mask), options, &a) &&
      attention_prepare(&op, &a, q, k, v, mask, NULL))
    results = attend(&op, &a, NULL, lse != NULL);
  return op_end_wanted(&op, (kiln_tensor *[]){results.o, results.lse}, (kiln_tensor * *[]){output, lse}, 2);
}

static bool check_paging(OpCall *op, const Attention *a, const kiln_tensor *q, const kiln_tensor *k,
                         const kiln_tensor *v, const Pages *pages) {
  if (!op_kind(op, pages->table, KIND_INTEGER, "the page table") ||
      !op_kind(op, pages->lengths, KIND_INTEGER, "the lengths"))
    return false;
  if (q->layout.rank != 4 || k->layout.rank != 4 || v->layout.rank != 4)
    op_fail(op, "q, k and v must have rank 4");
  else if (k->layout.shape[0] != v->layout.shape[0])
    op_fail(op, "k and v must have the same number of pages");
  else if (pages->table->layout.rank != 2 || pages->table->layout.shape[0] != q->layout.shape[0])
    op_fail(op, "the page table must have a row for each sequence");
  else if (pages->lengths->layout.rank != 1 || size_of(pages->lengths) != q->layout.shape[0])
    op_fail(op, "there must be a length for each sequence");
  else if (a->options.query_offsets || a->options.aligns_starts)
    op_fail(op, "the options may have neither offsets nor aligns_starts");
  return op_ok(op);
}

/* Only the kernel knows which entries are in use, so the host must not judge the table by its range. A product
 * with 1 has no known range, and is never computed. */
static BoundsCheck check_pages_in_use(OpCall *op, kiln_tensor *table, int64_t count) {
  if (table->allows_out_of_range)
    return (BoundsCheck){0};
  return op_check_bounds(op, kiln_multiply(table, kiln_scalar_int(1)), 0, count);
}

kiln_tensor *kiln_paged_attention(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v, kiln_tensor *pages,
                                  kiln_tensor *lengths, kiln_tensor *mask,
                                  const kiln_attention_options *options) {
  OpCall op;
  Attention a;
  Pages paging = {.table = pages, .lengths = lengths};
  if (!attention_begin(&op, "paged_attention", TENSORS(q, k, v, pages, lengths), TENSORS(mask), options,
                       &a) ||
      !check_paging(&op, &a, q, k, v, &paging) || !attention_prepare(&op, &a, q, k, v, mask, pages))
    return op_end(&op, NULL);
  paging.check = check_pages_in_use(&op, pages, k->layout.shape[0]);
  return op_end(&op, attend(&op, &a, &paging, false).o);
}
