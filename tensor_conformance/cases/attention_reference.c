#include "attention_reference.h"

enum { OFFSET_COUNT = 5 };

/* Operands */

static TrialArray *mask_for(Trial *t, const AttentionCase *p) {
  bool is_bool = p->mask_type == KILN_BOOL;
  if (p->pattern == SCATTERED)
    return input_between(t, p->mask_type, SHAPE(p->batch, 1, p->queries, p->keys), is_bool ? 0 : -2, 1);
  Shape shape = p->pattern == PADDING ? SHAPE(p->batch, 1, 1, p->keys) : SHAPE(p->queries, p->keys);
  double *values = scratch(t, (size_t)element_count(shape) + 1, sizeof *values);
  FOR_EACH_INDEX (i, shape) {
    int64_t row = i.at[0], s = i.at[shape.rank - 1];
    bool is_shown = p->pattern == PADDING ? row != 2 && s >= 37 * row && s < p->keys - 70 * (1 - row) - 3
                                          : s >= row - 20 && s <= row + 150 && (row < 128 || s != 140);
    values[ravel(i, shape)] = is_bool ? is_shown : is_shown ? 0 : -INFINITY;
  }
  return given(t, p->mask_type, shape, values);
}

static TrialArray *offsets_at(Trial *t, int64_t length, const double *shares) {
  double offsets[OFFSET_COUNT];
  for (int n = 0; n < OFFSET_COUNT; n++)
    offsets[n] = floor(shares[n] * (double)length);
  return given(t, KILN_I32, SHAPE(OFFSET_COUNT), offsets);
}

TrialArray *kept_weights(Trial *t, const AttentionCase *p, const kiln_attention_options *options) {
  kiln_tensor *q = kiln_zeros(t->backend, KILN_SHAPE(p->batch, p->heads, p->queries, 1), KILN_F32);
  kiln_tensor *k = kiln_zeros(t->backend, KILN_SHAPE(1, 1, p->keys, 1), KILN_F32);
  kiln_tensor *positions = kiln_arange(t->backend, 0, (double)p->keys, 1, KILN_I32);
  kiln_tensor *identity = kiln_equal(positions, kiln_reshape(positions, KILN_SHAPE(1, 1, p->keys, 1)));
  kiln_attention_options dropout = {sizeof dropout, .dropout = options->dropout, .seed = options->seed};
  kiln_tensor *weights = kiln_attention(q, k, kiln_astype(identity, KILN_F32), NULL, &dropout);
  kiln_tensor *kept = kiln_astype(kiln_contiguous(weights), KILN_BOOL);
  TrialArray *array = read_back(t, kept);
  array->tensor = kept;
  return array;
}

AttentionOperands attention_operands(Trial *t, const AttentionCase *p) {
  AttentionOperands x = {.options = {sizeof x.options, p->scale, p->causal, p->before, p->after,
                                     p->aligns_starts, p->soft_cap, p->dropout}};
  x.q = input(t, SHAPE(p->batch, p->heads, p->queries, p->depth));
  x.k = input(t, SHAPE(1, p->groups, p->keys, p->depth));
  x.v = input(t, SHAPE(p->batch, p->groups, p->keys, p->width));
  x.mask = p->mask_type ? mask_for(t, p) : NULL;
  if (p->is_packed) {
    x.query_offsets = offsets_at(t, p->queries, VALUES(0.07, 0.2, 0.3, 0.8, 0.95));
    x.key_offsets = offsets_at(t, p->keys, VALUES(0.02, 0.3, 0.3, 0.9, 0.97));
    x.options.query_offsets = x.query_offsets->tensor;
    x.options.key_offsets = x.key_offsets->tensor;
  }
  if (p->dropout) {
    x.options.seed = kiln_uniform(t->backend, NULL, 0, 0, 0x1p53, KILN_I64);
    x.kept = kept_weights(t, p, &x.options);
  }
  return x;
}

/* The reference */

static bool is_in_window(const AttentionCase *p, int64_t l, int64_t s, int64_t queries, int64_t keys) {
  int64_t position = p->aligns_starts ? l : l + keys - queries;
  return l >= 0 && l < queries && s >= 0 && s < keys && !(p->causal && s > position) &&
         !(p->before && position - s >= p->before) && !(p->after && s - position >= p->after);
}

static bool is_seen(const AttentionCase *p, const AttentionOperands *x, ElementIndex i) {
  if (x->mask && get(x->mask, i) == (p->mask_type == KILN_BOOL ? 0 : -INFINITY))
    return false;
  bool sees = !p->is_packed && is_in_window(p, i.at[2], i.at[3], p->queries, p->keys);
  for (int n = 0; p->is_packed && n + 1 < OFFSET_COUNT; n++) {
    const double *queries = &x->query_offsets->values[n], *keys = &x->key_offsets->values[n];
    sees |= is_in_window(p, i.at[2] - (int64_t)queries[0], i.at[3] - (int64_t)keys[0],
                         (int64_t)(queries[1] - queries[0]), (int64_t)(keys[1] - keys[0]));
  }
  return sees;
}

/* Sets the exponential of a score, which the inputs are too small to overflow, and the score's slope. */
static void find_weight(const AttentionCase *p, const AttentionOperands *x, ElementIndex i,
                        const AttentionResults *results) {
  double scale = p->scale ? p->scale : 1 / sqrt((double)p->depth), score = 0;
  for (int64_t d = 0; d < p->depth; d++)
    score += scale * get(x->q, with_axis(i, 3, d)) * get(x->k, key_index(p, i, i.at[3], d));
  double squashed = p->soft_cap ? tanh(score / p->soft_cap) : 0;
  score = p->soft_cap ? p->soft_cap * squashed : score;
  set(results->weights, i, exp(score + (x->mask && p->mask_type != KILN_BOOL ? get(x->mask, i) : 0)));
  set(results->slopes, i, scale * (1 - squashed * squashed));
}

double dropout_factor(const AttentionCase *p, const AttentionOperands *x, ElementIndex weight) {
  return x->kept ? get(x->kept, weight) / (1 - p->dropout) : 1;
}

AttentionResults attention_reference(Trial *t, const AttentionCase *p, const AttentionOperands *x) {
  Shape scores = SHAPE(p->batch, p->heads, p->queries, p->keys);
  AttentionResults results = {expected(t, t->type, with_axis(scores, 3, p->width)),
                              expected(t, t->type == KILN_F64 ? KILN_F64 : KILN_F32, without_axis(scores, 3)),
                              expected(t, KILN_F64, scores), expected(t, KILN_F64, scores)};
  FOR_EACH_INDEX (i, scores)
    if (is_seen(p, x, i))
      find_weight(p, x, i, &results);
  FOR_EACH_INDEX (query, results.lse->shape) {
    double *weights = &results.weights->values[ravel(query, results.lse->shape) * p->keys], total = 0;
    for (int64_t s = 0; s < p->keys; s++)
      total += weights[s];
    add_term(results.lse, query, 1); /* The total's relative error is its logarithm's absolute one. */
    add_term(results.lse, query, log(total));
    set(results.lse, query, log(total));
    for (int64_t s = 0; s < p->keys && total > 0; s++) {
      ElementIndex i = AT(query.at[0], query.at[1], query.at[2], s);
      weights[s] /= total;
      for (int64_t e = 0; e < p->width && weights[s] > 0; e++)
        add_term(results.o, with_axis(i, 3, e),
                 weights[s] * dropout_factor(p, x, i) * get(x->v, key_index(p, i, s, e)));
    }
  }
  return results;
}
