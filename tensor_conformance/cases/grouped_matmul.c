#include "late_errors.h"

typedef enum GroupedAxis { ROWS, COLUMNS, DEPTH } GroupedAxis;

typedef struct GroupedCase {
  GroupedAxis axis;
  int64_t groups, sizes[3]; /* M, N and K */
} GroupedCase;

/* The groups grow in size, but every third is empty, and a few positions are left past the last. */
static TrialArray *group_ends(Trial *t, int64_t groups, int64_t length) {
  double *ends = scratch(t, (size_t)groups + 1, sizeof *ends);
  for (int64_t g = 0; g < groups; g++)
    ends[g] =
        g % 3 == 1 ? ends[g - 1] : floor(0.97 * (double)length * pow((double)(g + 1) / (double)groups, 2));
  return given(t, KILN_I32, SHAPE(groups), ends);
}

static void check_problem(Trial *t, const GroupedCase *p) {
  int64_t m = p->sizes[ROWS], n = p->sizes[COLUMNS], k = p->sizes[DEPTH];
  TrialArray *a = input(t, p->axis == COLUMNS ? SHAPE(p->groups, m, k) : SHAPE(m, k));
  TrialArray *b = input(t, p->axis == ROWS ? SHAPE(p->groups, k, n) : SHAPE(k, n));
  TrialArray *c = expected(t, t->type, p->axis == DEPTH ? SHAPE(p->groups, m, n) : SHAPE(m, n));
  TrialArray *ends = group_ends(t, p->groups, p->sizes[p->axis]);
  FOR_EACH_INDEX (i, SHAPE(m, n, k)) {
    int64_t g = 0;
    while (g < p->groups && (double)i.at[p->axis] >= ends->values[g])
      g++;
    if (g < p->groups)
      add_term(c, AT(g, i.at[ROWS], i.at[COLUMNS]),
               get(a, AT(g, i.at[ROWS], i.at[DEPTH])) * get(b, AT(g, i.at[DEPTH], i.at[COLUMNS])));
  }
  check_close(t, kiln_grouped_matmul(a->tensor, b->tensor, ends->tensor), c, 1);
}

static void rows(Trial *t) {
  check_problem(t,
                &(GroupedCase){ROWS, or_empty(t, 4), {or_empty(t, 620), or_empty(t, 24), or_empty(t, 40)}});
}

static void depth(Trial *t) {
  check_problem(t, &(GroupedCase){DEPTH, or_empty(t, 4), {72, 24, or_empty(t, 400)}});
}

static void shaped(Trial *t) {
  check_problem(t, t->data);
}

/* A tile may reach into the next group, whose NaNs must not show. */
static void neighbours(Trial *t) {
  kiln_tensor *column = given(t, t->type, SHAPE(2, 1), VALUES(3, NAN))->tensor;
  kiln_tensor *ends = VECTOR(t, KILN_I32, 1, 2);
  check_equal(t, kiln_grouped_matmul(kiln_transpose(column, 0, 1), column, ends),
              answer(t, t->type, SHAPE(2, 1, 1), VALUES(9, NAN)));
  check_equal(t, kiln_grouped_matmul(column, kiln_expand_dims(column, 2), VECTOR(t, KILN_I32, 1, 1)),
              answer(t, t->type, SHAPE(2, 1), VALUES(9, 0)));
}

static void bad_offsets(Trial *t) {
  kiln_tensor *square = input(t, SHAPE(3, 3))->tensor, *stack = input(t, SHAPE(2, 3, 3))->tensor;
  const double bad[][2] = {{2, 1}, {1, 4}, {-1, 3}};
  for (int i = 0; i < 6; i++)
    check_read_fails(
        t,
        kiln_grouped_matmul(square, i % 2 ? square : stack, given(t, KILN_I32, SHAPE(2), bad[i / 2])->tensor),
        KILN_ERROR_ASSERTION, "grouped_matmul: offsets must not");
}

static void past_2_31(Trial *t) {
  int64_t m = (1 << 16) + 3, n = 1 << 15;
  kiln_tensor *a = kiln_broadcast_to(VECTOR(t, t->type, 1, 2), KILN_SHAPE(m, 2));
  kiln_tensor *b =
      kiln_broadcast_to(given(t, t->type, SHAPE(2, 2, 1), VALUES(3, 4, 5, 6))->tensor, KILN_SHAPE(2, 2, n));
  kiln_tensor *c = kiln_grouped_matmul(a, b, VECTOR(t, KILN_I32, 100, (double)m));
  check_ok(t, kiln_evaluate(&c, 1));
  check_element(t, c, AT(m - 1, n - 1), 17);
}

static void errors(Trial *t) {
  kiln_tensor *a = input(t, SHAPE(5, 3))->tensor, *b = input(t, SHAPE(2, 3, 4))->tensor;
  kiln_tensor *ends = VECTOR(t, KILN_I32, 2, 5);
  const char *name = "grouped_matmul";
  CHECK_REFUSED(t, kiln_grouped_matmul(b, b, ends), name, "must have rank 2");
  CHECK_REFUSED(t, kiln_grouped_matmul(a, a, ends), name, "3 and 5 differ");
  CHECK_REFUSED(t, kiln_grouped_matmul(a, b, VECTOR(t, KILN_I32, 5)), name, "2 matrices, but 1 offsets");
  CHECK_REFUSED(t, kiln_grouped_matmul(a, b, kiln_scalar_int(5)), name, "one axis");
  CHECK_REFUSED(t, kiln_grouped_matmul(a, b, kiln_astype(ends, KILN_F32)), name, "offsets", "integer");
  CHECK_REFUSED(t, kiln_grouped_matmul(kiln_astype(a, KILN_I32), b, ends), name, "float");
}

const Case grouped_matmul_cases[] = {
    {"grouped_matmul", rows, FLOATS},
    {"grouped_matmul/many small groups", shaped, FLOATS, CROSSED,
     &(const GroupedCase){ROWS, 140, {300, 8, 8}}},
    {"grouped_matmul/columns", shaped, FLOATS, CROSSED, &(const GroupedCase){COLUMNS, 3, {9, 100, 70}}},
    {"grouped_matmul/depth", depth, FLOATS},
    {"grouped_matmul/neighbours", neighbours, TYPE(F32), PLAIN},
    {"grouped_matmul/bad offsets", bad_offsets, TYPE(F32), PLAIN},
    {"grouped_matmul/past 2^31", past_2_31, TYPE(BF16), LARGE},
    {"grouped_matmul/errors", errors, TYPE(F32), PLAIN},
    {0},
};
