#include "attention_reference.h"

enum { Q, K, V, MASK, OPERAND_COUNT };

typedef struct Backward {
  const AttentionCase *p;
  AttentionOperands x;
  AttentionResults forward;
  TrialArray *grad, *grad_lse;
  TrialArray *wanted[OPERAND_COUNT];
} Backward;

/* Adds a term whose rounding errors are relative to a larger magnitude than its own. */
static void add_cancelled(TrialArray *array, ElementIndex index, double term, double magnitude) {
  add_term(array, index, term + magnitude / 2);
  add_term(array, index, -magnitude / 2);
}

/* The weight's gradient is never rounded to the trial's type, so the sum that gives it counts for less. */
static void add_score(const Trial *t, const Backward *b, ElementIndex i) {
  const AttentionCase *p = b->p;
  double weight = get(b->forward.weights, i), factor = dropout_factor(p, &b->x, i);
  double change = get(b->grad_lse, without_axis(i, 3)), magnitude = fabs(change);
  for (int64_t e = 0; e < p->width; e++) {
    double grad = get(b->grad, with_axis(i, 3, e)), delta = grad * get(b->forward.o, with_axis(i, 3, e));
    double term = grad * factor * get(b->x.v, key_index(p, i, i.at[3], e));
    change += term - delta;
    magnitude += fabs(delta) + fabs(term) * score_ulps(p) / attention_ulps(t, p);
    add_term(b->wanted[V], key_index(p, i, i.at[3], e), weight * factor * grad);
  }
  magnitude += fabs(change);
  if (b->wanted[MASK])
    add_cancelled(b->wanted[MASK], i, weight * change, weight * magnitude);
  for (int64_t d = 0; d < p->depth; d++) {
    ElementIndex query = with_axis(i, 3, d), key = key_index(p, i, i.at[3], d);
    double slope = weight * get(b->forward.slopes, i), of_k = slope * get(b->x.k, key),
           of_q = slope * get(b->x.q, query);
    add_cancelled(b->wanted[Q], query, change * of_k, magnitude * of_k);
    add_cancelled(b->wanted[K], key, change * of_q, magnitude * of_q);
  }
}

static Backward reference(Trial *t, const AttentionCase *p) {
  Backward b = {p, attention_operands(t, p)};
  b.forward = attention_reference(t, p, &b.x);
  b.grad = input(t, b.forward.o->shape);
  b.grad_lse = input_between(t, b.forward.lse->type, b.forward.lse->shape, -2, 2);
  const TrialArray *operands[] = {b.x.q, b.x.k, b.x.v, is_float(p->mask_type) ? b.x.mask : NULL};
  for (int i = 0; i < OPERAND_COUNT; i++)
    b.wanted[i] = operands[i] ? expected(t, operands[i]->type, operands[i]->shape) : NULL;
  FOR_EACH_INDEX (i, b.forward.weights->shape)
    if (get(b.forward.weights, i) > 0)
      add_score(t, &b, i);
  return b;
}

static kiln_tensor *uploaded(Trial *t, const TrialArray *array) {
  return given(t, array->type, array->shape, array->values)->tensor;
}

/* `operands` replace q, k, v and grad. */
static void check_gradients(Trial *t, const Backward *b, kiln_tensor *const *operands) {
  kiln_tensor *grads[OPERAND_COUNT];
  check_ok(t, kiln_attention_backward(operands[3], operands[Q], operands[K], operands[V], mask_of(&b->x),
                                      uploaded(t, b->forward.o), uploaded(t, b->forward.lse),
                                      b->grad_lse->tensor, &b->x.options, &grads[Q], &grads[K], &grads[V],
                                      b->wanted[MASK] ? &grads[MASK] : NULL));
  for (int i = 0; i < OPERAND_COUNT; i++)
    if (b->wanted[i])
      check_close(t, grads[i], b->wanted[i], attention_ulps(t, b->p));
}

static void check_problem(Trial *t, const AttentionCase *p) {
  Backward b = reference(t, p);
  check_gradients(t, &b, (kiln_tensor *[]){b.x.q->tensor, b.x.k->tensor, b.x.v->tensor, b.grad->tensor});
}

static void plain(Trial *t) {
  check_problem(t, &(AttentionCase){or_empty(t, 2), 2, 2, or_empty(t, 21), or_empty(t, 70), 12, 20});
}

static void shaped(Trial *t) {
  check_problem(t, t->data);
}

/* Makes NaN of each row of x, on axis 2, that has no weight in any head. */
static kiln_tensor *spoiled(Trial *t, const Backward *b, const TrialArray *x, int weights_axis) {
  double *is_hidden = scratch(t, (size_t)x->shape.at[2], sizeof *is_hidden);
  for (int64_t n = 0; n < x->shape.at[2]; n++)
    is_hidden[n] = 1;
  FOR_EACH_INDEX (i, b->forward.weights->shape)
    is_hidden[i.at[weights_axis]] *= get(b->forward.weights, i) == 0;
  return kiln_masked_fill(x->tensor, given(t, KILN_BOOL, SHAPE(x->shape.at[2], 1), is_hidden)->tensor,
                          kiln_scalar(NAN));
}

static void hidden_garbage(Trial *t) {
  Backward b = reference(t, t->data);
  check_gradients(t, &b,
                  (kiln_tensor *[]){spoiled(t, &b, b.x.q, 2), spoiled(t, &b, b.x.k, 3),
                                    spoiled(t, &b, b.x.v, 3), spoiled(t, &b, b.grad, 2)});
}

/* The mask swallows every score, and the total's logarithm too, but each of the 4 weights is still a quarter. */
static void huge_mask(Trial *t) {
  kiln_tensor *q = input(t, SHAPE(2, 4))->tensor, *k = input(t, SHAPE(4, 4))->tensor, *o, *lse, *grad_v;
  kiln_tensor *v = input(t, SHAPE(4, 1))->tensor,
              *grad = given(t, t->type, SHAPE(2, 1), VALUES(1, 2))->tensor;
  kiln_tensor *mask = given(t, t->type, SHAPE(2, 1), VALUES(-1e9, -0x1.fffffep127))->tensor;
  check_ok(t, kiln_attention_with_lse(q, k, v, mask, NULL, &o, &lse));
  check_ok(t, kiln_attention_backward(grad, q, k, v, mask, o, lse, NULL, NULL, NULL, NULL, &grad_v, NULL));
  check_close(t, grad_v, answer(t, t->type, SHAPE(4, 1), VALUES(0.75, 0.75, 0.75, 0.75)), 10);
}

/* With one key, whose weight is 1, a query's gradient is that of its log-sum-exp times the key. */
static void past_2_31(Trial *t) {
  int64_t queries = (INT64_C(1) << 24) + 3;
  TrialArray *k = input(t, SHAPE(1, 128));
  kiln_tensor *zero = kiln_zeros(t->backend, KILN_SHAPE(1, 1), t->type), *grad_q;
  kiln_tensor *o = kiln_broadcast_to(zero, KILN_SHAPE(queries, 1));
  kiln_attention_options options = {sizeof options, .scale = 1};
  check_ok(t, kiln_attention_backward(o, kiln_broadcast_to(zero, KILN_SHAPE(queries, 128)), k->tensor, zero,
                                      NULL, o, kiln_zeros(t->backend, &queries, 1, KILN_F32),
                                      kiln_ones(t->backend, &queries, 1, KILN_F32), &options, &grad_q, NULL,
                                      NULL, NULL));
  check_ok(t, kiln_evaluate(&grad_q, 1));
  check_element(t, grad_q, AT(queries - 1, 127), get(k, AT(0, 127)));
}

static kiln_tensor *mask_gradient(kiln_tensor *grad, kiln_tensor *x, kiln_tensor *mask, kiln_tensor *lse,
                                  double dropout) {
  kiln_tensor *result;
  kiln_attention_options options = {sizeof options, .dropout = dropout};
  kiln_attention_backward(grad, x, x, x, mask, x, lse, NULL, &options, NULL, NULL, NULL, &result);
  return result;
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(5, 4))->tensor, *row = input(t, SHAPE(5))->tensor;
  const char *name = "attention_backward";
  CHECK_REFUSED(t, mask_gradient(row, x, row, row, 0), name, "grad must be f32[5, 4]");
  CHECK_REFUSED(t, mask_gradient(x, x, row, kiln_astype(row, KILN_F16), 0), name, "lse must be f32[5]");
  CHECK_REFUSED(t, mask_gradient(x, x, NULL, row, 0), name, "no float mask");
  CHECK_REFUSED(t, mask_gradient(x, x, row, row, 0.5), name, "needs the seed");
  CHECK_REFUSED(t, mask_gradient(x, x, x, row, 0), name, "must broadcast to [5, 5]");
}

#define PROBLEM(...) shaped, FLOATS, CROSSED, ATTENTION_CASE(__VA_ARGS__)

const Case attention_backward_cases[] = {
    {"attention_backward", plain, FLOATS},
    {"attention_backward/causal, grouped", PROBLEM(1, 4, 2, 140, 150, 16, 16, .causal = true)},
    {"attention_backward/window, soft cap and added mask",
     PROBLEM(2, 2, 1, 70, 90, 8, 8, .mask_type = KILN_F32, .before = 30, .after = 5, .soft_cap = 2)},
    {"attention_backward/padding",
     PROBLEM(3, 1, 1, 260, 270, 4, 4, .mask_type = KILN_F32, .pattern = PADDING)},
    {"attention_backward/banded mask",
     PROBLEM(2, 2, 1, 260, 270, 2, 2, .mask_type = KILN_BOOL, .pattern = BAND)},
    {"attention_backward/wide heads",
     PROBLEM(1, 1, 1, 20, 30, 130, 120, .causal = true, .aligns_starts = true)},
    {"attention_backward/heads wider than any tile",
     PROBLEM(1, 2, 1, 18, 20, 2100, 4, .mask_type = KILN_F32, .dropout = 0.2, .soft_cap = 5)},
    {"attention_backward/packed, with dropout and garbage", hidden_garbage, FLOATS, CROSSED,
     ATTENTION_CASE(1, 2, 2, 150, 170, 8, 8, .causal = true, .dropout = 0.3, .is_packed = true)},
    {"attention_backward/huge mask", huge_mask, TYPE(F32), PLAIN},
    {"attention_backward/past 2^31", past_2_31, TYPE(BF16), LARGE},
    {"attention_backward/errors", errors, TYPE(F32), PLAIN},
    {0},
};
