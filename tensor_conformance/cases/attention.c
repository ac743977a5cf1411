#include "attention_reference.h"
#include "late_errors.h"

static void check_problem(Trial *t, const AttentionCase *p) {
  AttentionOperands x = attention_operands(t, p);
  check_close(t, kiln_attention(x.q->tensor, x.k->tensor, x.v->tensor, mask_of(&x), &x.options),
              attention_reference(t, p, &x).o, attention_ulps(t, p));
}

static void check_with_lse(Trial *t, const AttentionCase *p) {
  AttentionOperands x = attention_operands(t, p);
  AttentionResults wanted = attention_reference(t, p, &x);
  kiln_tensor *o, *lse;
  check_ok(t,
           kiln_attention_with_lse(x.q->tensor, x.k->tensor, x.v->tensor, mask_of(&x), &x.options, &o, &lse));
  check_close(t, o, wanted.o, attention_ulps(t, p));
  check_close(t, lse, wanted.lse, score_ulps(p));
}

static void plain(Trial *t) {
  check_problem(
      t, &(AttentionCase){or_empty(t, 2), 2, 2, or_empty(t, 21), or_empty(t, 70), 12, or_empty(t, 20)});
}

static void with_lse(Trial *t) {
  check_with_lse(
      t, &(AttentionCase){2, 2, 1, or_empty(t, 3), or_empty(t, 300), 8, or_empty(t, 8), .causal = true});
}

static void shaped(Trial *t) {
  check_with_lse(t, t->data);
}

static void fully_masked(Trial *t) {
  for (int64_t queries = 2; queries <= 20; queries += 18) {
    kiln_tensor *q = input(t, SHAPE(queries, 4))->tensor, *k = input(t, SHAPE(3, 4))->tensor;
    kiln_tensor *hidden = given(t, t->type, SHAPE(3), VALUES(-INFINITY, -INFINITY, -INFINITY))->tensor;
    check_equal(t, kiln_attention(q, k, k, hidden, NULL), expected(t, t->type, SHAPE(queries, 4)));
  }
}

/* Unlike -inf, the lowest number swallows every score, and so leaves the mean of the values. */
static void lowest_mask(Trial *t) {
  kiln_tensor *q = input(t, SHAPE(20, 4))->tensor, *k = input(t, SHAPE(2, 4))->tensor;
  kiln_tensor *v = given(t, t->type, SHAPE(2, 1), VALUES(1, 2))->tensor;
  kiln_tensor *mask = given(t, t->type, SHAPE(1), VALUES(-0x1.fffffep127))->tensor;
  TrialArray *mean = expected(t, t->type, SHAPE(20, 1));
  FOR_EACH_INDEX (i, mean->shape)
    set(mean, i, 1.5);
  check_equal(t, kiln_attention(q, k, v, mask, NULL), mean);
}

/* The last three keys and values hold infinities and NaNs. A mask hides them from every query, and causality
 * alone from all but the last three, which are then not checked; such a problem has one head. */
static void hidden_garbage(Trial *t) {
  const AttentionCase *p = t->data;
  Shape shape = SHAPE(1, p->groups, p->keys, p->depth);
  AttentionOperands x = {input(t, SHAPE(1, p->heads, p->queries, p->depth)), input(t, shape),
                         input(t, shape)};
  int64_t clean = p->keys - 3, checked = p->mask_type ? p->queries : p->queries - 3;
  if (p->mask_type) {
    double *mask = scratch(t, (size_t)p->keys, sizeof *mask);
    for (int64_t s = 0; s < p->keys; s++)
      mask[s] = p->mask_type == KILN_BOOL ? s < clean : s < clean ? 0 : -INFINITY;
    x.mask = given(t, p->mask_type, SHAPE(p->keys), mask);
  }
  TrialArray *wanted = attention_reference(t, p, &x).o;
  wanted->count = element_count(wanted->shape = with_axis(wanted->shape, 2, checked));
  kiln_tensor *garbage = given(t, t->type, SHAPE(3, 1), VALUES(NAN, INFINITY, -INFINITY))->tensor;
  kiln_attention_options options = {sizeof options, .causal = p->causal};
  for (int spoiled = 0; spoiled < 2; spoiled++) {
    kiln_tensor *kv[] = {x.k->tensor, x.v->tensor};
    kv[spoiled] = kiln_slice_assign(kv[spoiled], KILN_RANGES({2, clean, p->keys, 1}), garbage);
    kiln_tensor *o = kiln_attention(x.q->tensor, kv[0], kv[1], mask_of(&x), &options);
    check_close(t, kiln_slice(o, 2, 0, checked, 1), wanted, attention_ulps(t, p));
  }
}

static void seen_garbage(Trial *t) {
  for (int64_t queries = 1; queries <= 20; queries += 19) {
    kiln_tensor *q = kiln_ones(t->backend, KILN_SHAPE(queries, 1), t->type);
    kiln_tensor *k = given(t, t->type, SHAPE(2, 1), VALUES(1, NAN))->tensor;
    kiln_tensor *v = given(t, t->type, SHAPE(2, 1), VALUES(5, 7))->tensor;
    check_element(t, kiln_attention(q, k, v, VECTOR(t, KILN_BOOL, 1, 0), NULL), AT(0, 0), 5);
    check_element(t, kiln_attention(q, k, v, VECTOR(t, KILN_BOOL, 1, 1), NULL), AT(0, 0), NAN);
    check_element(t, kiln_attention(q, v, k, VECTOR(t, KILN_BOOL, 1, 1), NULL), AT(0, 0), NAN);
  }
}

/* What lies past the filled part is NaN, and must not show. */
static void growing_cache(Trial *t) {
  AttentionCase p = {1, 4, 2, 1, 0, 16, 16, .causal = true};
  AttentionOperands x = {input(t, SHAPE(1, 4, 1, 16)), input(t, SHAPE(1, 2, 600, 16)),
                         input(t, SHAPE(1, 2, 600, 16))};
  kiln_tensor *unfilled = kiln_full(t->backend, KILN_SHAPE(1, 2, 640, 16), kiln_scalar(NAN), t->type);
  kiln_attention_options options = {sizeof options, .causal = true};
  for (p.keys = 2; p.keys <= 600; p.keys = 2 * p.keys + 1) {
    kiln_tensor *cache[2];
    for (int i = 0; i < 2; i++) {
      kiln_tensor *filled = kiln_slice((i ? x.v : x.k)->tensor, 2, 0, p.keys, 1);
      cache[i] =
          kiln_slice(kiln_slice_assign(unfilled, KILN_RANGES({2, 0, p.keys, 1}), filled), 2, 0, p.keys, 1);
    }
    check_ok(t, kiln_evaluate((kiln_tensor *[]){x.q->tensor, cache[0], cache[1]}, 3));
    size_t plans = backend_info(t).plans;
    kiln_tensor *o = kiln_attention(x.q->tensor, cache[0], cache[1], NULL, &options);
    check_ok(t, kiln_evaluate(&o, 1));
    check_that(t, p.keys == 2 || backend_info(t).plans == plans, "a longer cache needed a new kernel");
    check_close(t, o, attention_reference(t, &p, &x).o, attention_ulps(t, &p));
  }
}

/* With equal scores and the identity for values, the result shows which weights were dropped. Each count must
 * lie within 5 standard deviations of its mean. */
static void dropout_statistics(Trial *t) {
  AttentionCase p = {2, 2, 1, 64, 128, .dropout = 0.25};
  kiln_attention_options options = {sizeof options, .dropout = p.dropout};
  TrialArray *kept = kept_weights(t, &p, &options), *next = kept_weights(t, &p, &options);
  kiln_backend_seed(t->backend, 5);
  TrialArray *seeded = kept_weights(t, &p, &options);
  kiln_backend_seed(t->backend, 5);
  check_equal(t, kept_weights(t, &p, &options)->tensor, seeded);

  /* The offsets are those of the next key, query, head and batch. */
  const int64_t offsets[] = {1, p.keys, p.queries * p.keys, p.heads * p.queries * p.keys};
  double count = (double)kept->count / 2, both = p.dropout * p.dropout;
  for (int i = 0; i <= 4; i++) {
    double pairs = 0;
    for (int64_t n = 0; n < kept->count / 2; n++)
      pairs += !kept->values[n] && !(i < 4 ? kept->values[n + offsets[i]] : next->values[n]);
    check_that(t, fabs(pairs - count * both) < 5 * sqrt(count * both * (1 + 2 * p.dropout - 3 * both)),
               "%g of %g pairs of kind %d were both dropped", pairs, count, i);
  }
  options.dropout = 1;
  check_equal(t, kept_weights(t, &p, &options)->tensor, expected(t, KILN_BOOL, kept->shape));
}

static void bad_offsets(Trial *t) {
  kiln_tensor *q = input(t, SHAPE(5, 4))->tensor;
  const double bad[][3] = {{0, 3, 2}, {0, 2, 6}, {-1, 2, 5}};
  for (int i = 0; i < 3; i++) {
    kiln_attention_options options = {sizeof options,
                                      .query_offsets = given(t, KILN_I32, SHAPE(3), bad[i])->tensor};
    check_read_fails(t, kiln_attention(q, q, q, NULL, &options), KILN_ERROR_ASSERTION,
                     "attention: offsets must not");
  }
}

/* With one key, each query gives its value. */
static void past_2_31(Trial *t) {
  int64_t queries = (INT64_C(1) << 24) + 3;
  TrialArray *k = input(t, SHAPE(1, 16)), *v = input(t, SHAPE(1, 128));
  kiln_tensor *q = kiln_broadcast_to(k->tensor, KILN_SHAPE(queries, 16));
  kiln_tensor *o = kiln_attention(q, k->tensor, v->tensor, NULL, NULL);
  check_ok(t, kiln_evaluate(&o, 1));
  check_element(t, o, AT(queries - 1, 127), get(v, AT(0, 127)));
}

static void errors(Trial *t) {
  kiln_tensor *q = input(t, SHAPE(3, 5, 4))->tensor, *k = input(t, SHAPE(2, 6, 4))->tensor;
  CHECK_REFUSED(t, kiln_attention(q, k, k, NULL, NULL), "attention", "[3, 5, 4]", "[2, 6, 4]",
                "cannot serve");
  CHECK_REFUSED(t, kiln_attention(q, q, k, NULL, NULL), "attention", "same heads and length");
  CHECK_REFUSED(t, kiln_attention(q, kiln_transpose(q, 1, 2), q, NULL, NULL), "attention", "same last size");
  CHECK_REFUSED(t, kiln_attention(q, q, kiln_expand_dims(q, 0), NULL, NULL), "attention", "one rank");
  CHECK_REFUSED(t, kiln_attention(q, q, q, q, NULL), "attention", "must broadcast to [3, 5, 5]");
  CHECK_REFUSED(t, kiln_attention(q, q, q, input_between(t, KILN_I32, SHAPE(5), 0, 1)->tensor, NULL),
                "attention", "i32");
  CHECK_REFUSED(t, kiln_attention(kiln_astype(q, KILN_I32), q, q, NULL, NULL), "attention", "i32");

  kiln_tensor *two = VECTOR(t, KILN_I32, 0, 5), *three = VECTOR(t, KILN_I32, 0, 2, 5);
  const struct {
    kiln_attention_options options;
    const char *cause;
  } wrong[] = {{{.window_before = -1}, "window"},
               {{.soft_cap = -1}, "soft cap"},
               {{.dropout = NAN}, "from 0 to 1"},
               {{.seed = two}, "one element"},
               {{.seed = kiln_scalar(0.5)}, "the seed must have an integer type"},
               {{.key_offsets = two}, "none for the queries"},
               {{.query_offsets = q}, "offsets must have an integer type"},
               {{.query_offsets = kiln_expand_dims(two, 0)}, "one axis"},
               {{.query_offsets = two, .key_offsets = three}, "same number of offsets"}};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    kiln_attention_options options = wrong[i].options;
    options.size = sizeof options;
    CHECK_REFUSED(t, kiln_attention(q, q, q, NULL, &options), "attention", wrong[i].cause);
  }
}

#define PROBLEM(...) shaped, FLOATS, CROSSED, ATTENTION_CASE(__VA_ARGS__)
#define GARBAGE(...) hidden_garbage, FLOATS, PLAIN, ATTENTION_CASE(__VA_ARGS__)

const Case attention_cases[] = {
    {"attention", plain, FLOATS},
    {"attention/causal, grouped, cached", PROBLEM(1, 4, 2, 70, 150, 16, 16, .causal = true)},
    {"attention/causal, more queries than keys", PROBLEM(1, 1, 1, 140, 9, 16, 16, .causal = true)},
    {"attention/bool mask", PROBLEM(2, 2, 1, 40, 3, 8, 8, .mask_type = KILN_BOOL)},
    {"attention/added mask", PROBLEM(2, 1, 1, 19, 140, 8, 8, true, KILN_F32, .scale = -0.25)},
    {"attention/wide heads", PROBLEM(1, 1, 1, 20, 30, 130, 120, .causal = true)},
    {"attention/decoding", PROBLEM(32, 4, 2, 2, 70, 40, 8, true, KILN_BOOL)},
    {"attention/decoding, few heads", PROBLEM(1, 2, 1, 3, 1100, 40, 8, true, KILN_F32)},
    {"attention/window and soft cap",
     PROBLEM(1, 2, 1, 150, 200, 8, 8, .before = 40, .after = 9, .soft_cap = 2)},
    {"attention/padding", PROBLEM(3, 1, 1, 20, 300, 8, 8, .mask_type = KILN_BOOL, .pattern = PADDING)},
    {"attention/banded mask", PROBLEM(2, 2, 1, 140, 270, 4, 4, .mask_type = KILN_F32, .pattern = BAND)},
    {"attention/packed, with dropout",
     PROBLEM(1, 2, 2, 150, 170, 8, 8, .causal = true, .dropout = 0.3, .is_packed = true)},
    {"attention/decoding with every option",
     PROBLEM(1, 6, 2, 15, 400, 8, 8, .before = 150, .aligns_starts = true, .soft_cap = 3, .dropout = 0.5,
             .is_packed = true)},
    {"attention/heads wider than any tile",
     PROBLEM(1, 2, 1, 18, 9, 2100, 4, .causal = true, .aligns_starts = true)},
    {"attention/dropout's statistics", dropout_statistics, TYPE(F32), PLAIN},
    {"attention/bad offsets", bad_offsets, TYPE(F32), PLAIN},
    {"attention_with_lse", with_lse, FLOATS},
    {"attention/fully masked", fully_masked, TYPE(F32), PLAIN},
    {"attention/lowest mask", lowest_mask, TYPE(F32), PLAIN},
    {"attention/garbage under a bool mask", GARBAGE(1, 2, 1, 19, 70, 8, 8, .mask_type = KILN_BOOL)},
    {"attention/garbage in the future", GARBAGE(1, 1, 1, 70, 75, 16, 16, .causal = true)},
    {"attention/garbage under an added mask, decoding",
     GARBAGE(1, 256, 256, 1, 9, 8, 8, .mask_type = KILN_F32)},
    {"attention/garbage in the future, decoding", GARBAGE(1, 1, 1, 4, 300, 16, 16, .causal = true)},
    {"attention/garbage that is seen", seen_garbage, TYPE(F32), PLAIN},
    {"attention/growing cache", growing_cache, TYPE(F32), PLAIN},
    {"attention/past 2^31", past_2_31, TYPE(BF16), LARGE},
    {"attention/errors", errors, TYPE(F32), PLAIN},
    {0},
};
