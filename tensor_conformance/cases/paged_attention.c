#include "attention_reference.h"
#include "late_errors.h"

typedef struct PagedCase {
  AttentionCase dense; /* Its `keys` are what a row of the table holds. */
  int64_t page;
} PagedCase;

/* The first sequence fills its pages, the second ends within one, and the third is empty. */
static int64_t length_of(const AttentionCase *p, int64_t b) {
  return b % 3 == 0 ? p->keys : b % 3 == 1 ? p->keys / 3 : 0;
}

/* A sequence's pages lie far apart, in falling order. */
static int64_t page_of(const PagedCase *c, int64_t b, int64_t slot) {
  return (c->dense.keys / c->page - slot) * c->dense.batch - 1 - b;
}

/* What no sequence has filled is NaN. */
static kiln_tensor *paged(Trial *t, const PagedCase *c, const TrialArray *dense) {
  const AttentionCase *p = &c->dense;
  Shape shape = SHAPE(p->batch * p->keys / c->page, p->groups, c->page, dense->shape.at[3]);
  double *values = scratch(t, (size_t)element_count(shape) + 1, sizeof *values);
  FOR_EACH_INDEX (i, with_axis(dense->shape, 0, p->batch)) {
    ElementIndex place = AT(page_of(c, i.at[0], i.at[2] / c->page), i.at[1], i.at[2] % c->page, i.at[3]);
    values[ravel(place, shape)] = i.at[2] < length_of(p, i.at[0]) ? get(dense, i) : NAN;
  }
  return given(t, t->type, shape, values)->tensor;
}

/* Entries past a sequence's end, or before its first query's window, are out of range. */
static kiln_tensor *page_table(Trial *t, const PagedCase *c) {
  const AttentionCase *p = &c->dense;
  Shape shape = SHAPE(p->batch, p->keys / c->page);
  double *values = scratch(t, (size_t)element_count(shape) + 1, sizeof *values);
  FOR_EACH_INDEX (i, shape) {
    int64_t length = length_of(p, i.at[0]), first = i.at[1] * c->page;
    bool has_slid_out = p->before && first + c->page - 1 <= length - p->queries - p->before;
    values[ravel(i, shape)] = first >= length || has_slid_out ? -1 : (double)page_of(c, i.at[0], i.at[1]);
  }
  return given(t, KILN_I32, shape, values)->tensor;
}

static void check_problem(Trial *t, const PagedCase *c) {
  AttentionCase p = c->dense;
  AttentionOperands x = attention_operands(t, &p);
  double *lengths = scratch(t, (size_t)p.batch + 1, sizeof *lengths);
  for (int64_t b = 0; b < p.batch; b++)
    lengths[b] = (double)length_of(&p, b);
  kiln_tensor *o =
      kiln_paged_attention(x.q->tensor, paged(t, c, x.k), paged(t, c, x.v), page_table(t, c),
                           given(t, KILN_I64, SHAPE(p.batch), lengths)->tensor, mask_of(&x), &x.options);
  check_ok(t, kiln_evaluate(&o, 1));

  /* Each length is a dense problem of its own. */
  for (int64_t kind = 0; kind < 3; kind++) {
    p.keys = length_of(&c->dense, kind);
    TrialArray *wanted = attention_reference(t, &p, &x).o;
    double *is_other = scratch(t, (size_t)p.batch + 1, sizeof *is_other);
    FOR_EACH_INDEX (i, wanted->shape)
      if ((is_other[i.at[0]] = i.at[0] % 3 != kind))
        set(wanted, i, 0);
    kiln_tensor *others = given(t, KILN_BOOL, SHAPE(p.batch, 1, 1, 1), is_other)->tensor;
    check_close(t, kiln_masked_fill(o, others, kiln_scalar(0)), wanted, attention_ulps(t, &p));
  }
}

static void plain(Trial *t) {
  check_problem(t, &(PagedCase){{or_empty(t, 3), 8, 2, or_empty(t, 1), or_empty(t, 400), 16, 16}, 16});
}

static void shaped(Trial *t) {
  check_problem(t, t->data);
}

static void out_of_range(Trial *t) {
  kiln_tensor *q = input(t, SHAPE(1, 1, 1, 4))->tensor, *k = input(t, SHAPE(3, 1, 2, 4))->tensor;
  kiln_tensor *table = given(t, KILN_I32, SHAPE(1, 2), VALUES(2, 7))->tensor;
  check_read_fails(t, kiln_paged_attention(q, k, k, table, VECTOR(t, KILN_I32, 3), NULL, NULL),
                   KILN_ERROR_INDEX, "paged_attention: index 7 is out of range for an axis of size 3");
  table = given(t, KILN_I32, SHAPE(1, 2), VALUES(2, 0))->tensor;
  for (int length = -1; length <= 5; length += 6)
    check_read_fails(t, kiln_paged_attention(q, k, k, table, VECTOR(t, KILN_I32, length), NULL, NULL),
                     KILN_ERROR_ASSERTION, "paged_attention: a length is negative, or past");
}

/* The last page starts past element 2^31 of the cache. With one key, the query gives its value. */
static void past_2_31(Trial *t) {
  int64_t pages = (INT64_C(1) << 20) + 3;
  TrialArray *token = input(t, SHAPE(1, 1, 1, 128));
  kiln_tensor *cache = kiln_slice_assign(kiln_zeros(t->backend, KILN_SHAPE(pages, 1, 16, 128), t->type),
                                         KILN_RANGES({0, pages - 1, pages, 1}), token->tensor);
  kiln_tensor *table = given(t, KILN_I32, SHAPE(1, 1), VALUES((double)pages - 1))->tensor;
  check_equal(t, kiln_paged_attention(token->tensor, cache, cache, table, VECTOR(t, KILN_I32, 1), NULL, NULL),
              token);
}

static void errors(Trial *t) {
  kiln_tensor *q = input(t, SHAPE(2, 1, 1, 4))->tensor, *k = input(t, SHAPE(3, 1, 2, 4))->tensor;
  kiln_tensor *lengths = VECTOR(t, KILN_I32, 1, 1), *table = kiln_expand_dims(lengths, 1);
  const char *name = "paged_attention";
  CHECK_REFUSED(t, kiln_paged_attention(table, k, k, table, lengths, NULL, NULL), name, "rank 4");
  CHECK_REFUSED(t, kiln_paged_attention(q, k, q, table, lengths, NULL, NULL), name, "same number of pages");
  CHECK_REFUSED(t, kiln_paged_attention(q, k, k, lengths, lengths, NULL, NULL), name, "a row for each");
  CHECK_REFUSED(t, kiln_paged_attention(q, k, k, table, table, NULL, NULL), name, "a length for each");
  CHECK_REFUSED(t, kiln_paged_attention(q, k, k, q, lengths, NULL, NULL), name, "page table", "integer");
  kiln_attention_options options = {sizeof options, .aligns_starts = true};
  CHECK_REFUSED(t, kiln_paged_attention(q, k, k, table, lengths, NULL, &options), name, "aligns_starts");
}

#define PROBLEM(page, ...) shaped, FLOATS, CROSSED, (&(const PagedCase){{__VA_ARGS__}, page})

const Case paged_attention_cases[] = {
    {"paged_attention", plain, FLOATS},
    {"paged_attention/several tokens in a window",
     PROBLEM(7, 3, 6, 2, 5, 420, 8, 24, .causal = true, .before = 300, .soft_cap = 3)},
    {"paged_attention/a long chunk", PROBLEM(16, 2, 4, 2, 70, 96, 16, 16, .causal = true)},
    {"paged_attention/many sequences, masked", PROBLEM(4, 64, 4, 4, 1, 40, 8, 8, .mask_type = KILN_BOOL)},
    {"paged_attention/out of range", out_of_range, TYPE(F32), PLAIN},
    {"paged_attention/past 2^31", past_2_31, TYPE(BF16), LARGE},
    {"paged_attention/errors", errors, TYPE(F32), PLAIN},
    {0},
};
