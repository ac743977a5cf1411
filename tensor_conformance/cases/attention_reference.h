/* The problems and the plain reference that attention's families of cases share. */
#ifndef KILN_TENSOR_CONFORMANCE_CASES_ATTENTION_REFERENCE_H
#define KILN_TENSOR_CONFORMANCE_CASES_ATTENTION_REFERENCE_H

#include "case.h"

typedef enum MaskPattern {
  SCATTERED, /* [B, 1, L, S], at random */
  PADDING,   /* [B, 1, 1, S], which hides both ends of a sequence, and all of the third */
  BAND,      /* [L, S], which hides what is far from the diagonal, and one key in its midst */
} MaskPattern;

typedef struct AttentionCase {
  int64_t batch, heads, groups, queries, keys, depth, width;
  bool causal;
  kiln_type mask_type;
  double scale, soft_cap, dropout;
  MaskPattern pattern;
  int64_t before, after;
  bool aligns_starts;
  bool is_packed; /* in four sequences, of which one has no keys, and with a few positions left at each end */
} AttentionCase;

#define ATTENTION_CASE(...) (&(const AttentionCase){__VA_ARGS__})

typedef struct AttentionOperands {
  TrialArray *q, *k, *v;
  TrialArray *mask, *query_offsets, *key_offsets, *kept; /* Each is NULL if the case has no use for it. */
  kiln_attention_options options;
} AttentionOperands;

/* The keys are shared by the batch. */
AttentionOperands attention_operands(Trial *t, const AttentionCase *p);

static inline kiln_tensor *mask_of(const AttentionOperands *x) {
  return x->mask ? x->mask->tensor : NULL;
}

/* The weights that the options' dropout keeps, as bool[B, H, L, S], found by running the op. */
TrialArray *kept_weights(Trial *t, const AttentionCase *p, const kiln_attention_options *options);

/* The position of element `d` of key or value `s`, for a query whose position starts with i's three. */
static inline ElementIndex key_index(const AttentionCase *p, ElementIndex i, int64_t s, int64_t d) {
  return AT(i.at[0], i.at[1] / (p->heads / p->groups), s, d);
}

typedef struct AttentionResults {
  TrialArray *o, *lse;
  TrialArray *weights; /* [B, H, L, S], before dropout */
  TrialArray *slopes;  /* of each score, by its dot product */
} AttentionResults;

AttentionResults attention_reference(Trial *t, const AttentionCase *p, const AttentionOperands *x);

/* What dropout multiplies a weight by. */
double dropout_factor(const AttentionCase *p, const AttentionOperands *x, ElementIndex weight);

/* A score's error is relative to the sum of its terms' magnitudes, and becomes a weight's relative error. */
static inline double score_ulps(const AttentionCase *p) {
  return 20 + 4 * sqrt((double)p->depth);
}

static inline double attention_ulps(const Trial *t, const AttentionCase *p) {
  return score_ulps(p) + rounding_ulps(t->type);
}

#endif
