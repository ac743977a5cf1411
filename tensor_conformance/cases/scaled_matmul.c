#include "case.h"

enum { BLOCK = 128 };

/* How many positions share a scale along M, N, a's K and b's K; 0 for all. */
typedef struct Sharing {
  int64_t rows, columns, a_depth, b_depth;
} Sharing;

static int64_t scale_count(int64_t size, int64_t shared) {
  return shared ? (size + shared - 1) / shared : 1;
}

static int64_t scale_index(int64_t position, int64_t shared) {
  return shared ? position / shared : 0;
}

static void scaled(Trial *t) {
  const Sharing *by = t->data;
  int64_t m = or_empty(t, 130), n = or_empty(t, 140), k = or_empty(t, 272);
  TrialArray *a = input(t, SHAPE(m, k)), *b = input_between(t, KILN_F8E4M3, SHAPE(k, n), -2, 2);
  TrialArray *a_scales =
      input_between(t, KILN_F32, SHAPE(scale_count(m, by->rows), scale_count(k, by->a_depth)), -2, 2);
  TrialArray *b_scales =
      input_between(t, KILN_F32, SHAPE(scale_count(k, by->b_depth), scale_count(n, by->columns)), -2, 2);
  TrialArray *c = expected(t, KILN_F32, SHAPE(m, n));
  FOR_EACH_INDEX (i, SHAPE(m, n, k)) {
    int64_t row = i.at[0], column = i.at[1], depth = i.at[2];
    add_term(c, AT(row, column),
             get(a, AT(row, depth)) * get(b, AT(depth, column)) *
                 get(a_scales, AT(scale_index(row, by->rows), scale_index(depth, by->a_depth))) *
                 get(b_scales, AT(scale_index(depth, by->b_depth), scale_index(column, by->columns))));
  }
  check_close(t, kiln_scaled_matmul(a->tensor, b->tensor, a_scales->tensor, b_scales->tensor, KILN_F32), c,
              2);
}

static void errors(Trial *t) {
  kiln_tensor *a = input(t, SHAPE(3, 200))->tensor, *b = kiln_transpose(a, 0, 1), *one = kiln_scalar(1);
  const char *name = "scaled_matmul";
  CHECK_REFUSED(t, kiln_scaled_matmul(kiln_astype(a, KILN_F16), b, one, one, KILN_F32), name, "8-bit floats");
  CHECK_REFUSED(t, kiln_scaled_matmul(a, a, one, one, KILN_F32), name, "200 and 3 differ");
  CHECK_REFUSED(t, kiln_scaled_matmul(a, b, one, one, KILN_I32), name, "a float type");
  CHECK_REFUSED(t, kiln_scaled_matmul(a, b, a, one, KILN_F32), name,
                "a_scales must have on axis 1 the size 1, or 2");
  CHECK_REFUSED(t, kiln_scaled_matmul(a, b, one, VECTOR(t, KILN_F32, 1, 2, 3), KILN_F32), name, "or rank 2");
}

const Case scaled_matmul_cases[] = {
    {"scaled_matmul/by tensor", scaled, TYPE(F8E4M3), PLAIN, &(const Sharing){0}},
    {"scaled_matmul/by row", scaled, TYPE(F8E5M2), PLAIN, &(const Sharing){1, 1}},
    {"scaled_matmul/by block", scaled, FP8, CROSSED, &(const Sharing){1, BLOCK, BLOCK, BLOCK}},
    {"scaled_matmul/blocks of one operand", scaled, TYPE(F8E4M3), PLAIN, &(const Sharing){BLOCK, 1, BLOCK}},
    {"scaled_matmul/errors", errors, TYPE(F8E4M3), PLAIN},
    {0},
};
