/* Loops in which one dot's result becomes another's operand, as in attention and its backward pass. Scores are small
 * integers and weights are powers of two, so no sum rounds. */
#include "tests/kernels/random/generator.h"

typedef struct Attention {
  kiln_type type;
  int rows, keys, depth, width;
  Sweep sweep;
  int query, accumulators[2]; /* the variables' numbers */
} Attention;

static Kind matrix_of(kiln_type type, int rows, int columns) {
  return (Kind){type, {2, {rows, columns}}, true};
}

static int add_input(Generator *g, kiln_type type, int rows, int columns) {
  return add_tensor(g, (Tensor){.use = USE_INPUT,
                                .type = type,
                                .is_small = true,
                                .rank = columns ? 2 : 1,
                                .extents = {rows, columns}});
}

static void put_scores(Generator *g, const Attention *a) {
  put(g, "dot(v%d, ", a->query);
  put_moving_window(g, matrix_of(a->type, a->depth, a->keys), 1, a->sweep);
  put(g, ")");
}

/* Leaves the dot open, for its accumulator. */
static void put_weighted_values(Generator *g, const Attention *a, const char *weights) {
  put(g, "dot(%s(%s), ", kiln_type_name(a->type), weights);
  put_moving_window(g, matrix_of(a->type, a->keys, a->width), 0, a->sweep);
}

/* Sometimes a vector is added to them, or a branch changes them. */
static void put_small_scores(Generator *g, const Attention *a) {
  put(g, "\n    score = ");
  put_scores(g, a);
  if (one_in(g, 2)) {
    int vector = add_input(g, AMONG(g, kiln_type, KILN_F32, KILN_F32, KILN_F16, KILN_I32),
                           ragged(g, a->sweep.end, 4), 0);
    put(g, " - t%d[v%d +: %d][None, :]", vector, a->sweep.counter, a->keys);
  }
  if (one_in(g, 3))
    put(g,
        "\n    if v%d < s * 16 { score = where(arange(%d)[None, :] <= (p + arange(%d))[:, None], score, 2) }",
        a->sweep.counter, a->keys, a->rows);
  put(g, "\n    score = clamp(score, 1, 3)");
}

static void put_softmax(Generator *g, const Attention *a) {
  int acc = a->accumulators[0], total = a->accumulators[1];
  put(g, "\n    new_top = maximum(top, max(score, 1))");
  put(g, "\n    weights = exp2(score - new_top[:, None]); shrink = exp2(top - new_top)");
  put(g, "\n    v%d = v%d * shrink + sum(weights, 1)\n    v%d = ", total, total, acc);
  put_weighted_values(g, a, "weights");
  put(g, one_in(g, 3) ? ") + v%d * shrink[:, None]" : ", v%d * shrink[:, None])", acc);
  put(g, "\n    top = new_top");
}

static void put_backward(Generator *g, const Attention *a) {
  put(g, "\n    v%d = ", a->accumulators[0]);
  put_weighted_values(g, a, "score");
  put(g, ", v%d)\n    slope = clamp(score * ", a->accumulators[0]);
  put_scores(g, a);
  put(g, ", -4, 4)\n    v%d = ", a->accumulators[1]);
  put_weighted_values(g, a, "slope");
  put(g, ", v%d)", a->accumulators[1]);
}

static void put_shared_total(Generator *g, const Attention *a) {
  Tensor total = {.use = USE_TOTAL,
                  .type = AMONG(g, kiln_type, KILN_F32, KILN_I32),
                  .is_small = true,
                  .has_atomics = true,
                  .rank = 2};
  total.extents[0] = ragged(g, a->rows, a->rows / 2);
  total.extents[1] = ragged(g, a->width, a->width / 2);
  put(g, "\n    atomic_add(t%d[0 +: %d, 0 +: %d], %s(", add_tensor(g, total), a->rows, a->width,
      kiln_type_name(total.type));
  put_weighted_values(g, a, "score");
  put(g, ") + 1))");
}

void put_attention(Generator *g) {
  Attention a = {.type = AMONG(g, kiln_type, KILN_F16, KILN_BF16, KILN_BF16, KILN_F32)};
  a.rows =
      g->warps < 4 || a.type == KILN_F32 ? AMONG(g, int, 3, 4, 16) : AMONG(g, int, 4, 64, 64, 16 * g->warps);
  a.keys = AMONG(g, int, 16, 32, 32, 48);
  a.depth = AMONG(g, int, 16, 16, 32);
  a.width = AMONG(g, int, 16, 24, 32, 48);
  a.sweep = (Sweep){g->names_taken++, 1, 1, a.keys * between(g, 1, 6)};
  bool is_softmax = !one_in(g, 3);
  int queries = add_input(g, a.type, ragged(g, a.rows * g->grid[0], a.rows / 2), a.depth);
  put(g, "v%d = t%d[pid(0) * %d +: %d, 0 +: %d]", a.query = g->names_taken++, queries, a.rows, a.rows,
      a.depth);
  put(g, "\n  top = full(f32[%d], %s)", a.rows, one_in(g, 4) ? "2" : "-inf");
  for (int i = 0; i < 2; i++) {
    Kind kind = {KILN_F32, {is_softmax && i ? 1 : 2, {a.rows, a.width}}, false};
    put(g, "\n  v%d = full(", a.accumulators[i] = g->names_taken++);
    put_tile_type(g, kind);
    put(g, ", %d)", one_in(g, 4));
    g->variables[g->variable_count++] = (Variable){.number = a.accumulators[i], .kind = kind};
  }
  put(g, "\n  for v%d in 0 .. %d%s step %d {", a.sweep.counter, a.sweep.end,
      AMONG(g, char *, "", " - s", " - p * 16"), a.keys);
  put_small_scores(g, &a);
  if (one_in(g, 5))
    put_shared_total(g, &a);
  (is_softmax ? put_softmax : put_backward)(g, &a);
  put(g, "\n  }");
}
