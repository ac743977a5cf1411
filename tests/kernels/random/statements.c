/* Assignments and control flow. */
#include "base/bits.h"
#include "tests/kernels/random/generator.h"

enum { MAX_INDENT = 4, MAX_LOOP_DEPTH = 2, MAX_ITERATIONS = 5, MAX_TERMS = 3 };

static void put_statements(Generator *g, int count);

static void new_line(Generator *g) {
  put(g, "\n%*s", 2 * g->indent, "");
}

static int any_depth(Generator *g) {
  return between(g, 1, 3);
}

static Variable *declare(Generator *g, Variable variable) {
  g->variables[g->variable_count] = variable;
  return &g->variables[g->variable_count++];
}

/* Stores what nothing has read, and some of the rest, so that little is dead. */
static void close_scope(Generator *g, int first) {
  for (; g->variable_count > first; g->variable_count--) {
    const Variable *variable = &g->variables[g->variable_count - 1];
    bool is_first = g->variable_count == 1;
    if (is_first ||
        (g->tensor_count < MAX_TENSORS - 1 && !variable->is_index && (!variable->is_used || one_in(g, 3)))) {
      new_line(g);
      put_result(g, variable);
    }
  }
}

/* `first` is the first variable that ends with the block. */
static void end_block(Generator *g, int first) {
  close_scope(g, first);
  g->indent--;
  new_line(g);
  put(g, "}");
}

static void put_block(Generator *g, int first) {
  put(g, " {");
  g->indent++;
  put_statements(g, between(g, 1, 3));
  end_block(g, first);
}

/* Variables */

static Variable *put_declaration(Generator *g, Kind kind) {
  int number = g->names_taken++;
  put(g, "v%d = ", number);
  put_expression(g, kind, any_depth(g));
  return declare(g, (Variable){.number = number, .kind = kind});
}

static void put_assignment(Generator *g) {
  Variable *target = &g->variables[below(g, g->variable_count)];
  Variable *other = &g->variables[below(g, g->variable_count)];
  Kind kind = target->kind;
  if (target->is_fixed) {
    put_declaration(g, any_kind(g));
    return;
  }
  if (other != target && !other->is_fixed && other->kind.type == kind.type &&
      other->kind.is_small == kind.is_small && shapes_match(other->kind.shape, kind.shape)) {
    put(g, "v%d, v%d = v%d, ", target->number, other->number, other->number);
    other->is_used = false;
  } else {
    put(g, "v%d %s ", target->number,
        kind.is_small || one_in(g, 2) ? "="
        : kind.type == KILN_BOOL      ? "^="
                                      : "+=");
  }
  put_expression(g, kind, any_depth(g));
  target->is_used = false;
}

/* It holds whatever the value is, but no pass can tell. */
static void put_assertion(Generator *g) {
  Variable *variable = &g->variables[below(g, g->variable_count)];
  put(g, "assert(popcount(i32(v%d) | 1)%s)", variable->number, one_in(g, 2) ? ", \"a bit is set\"" : "");
}

/* Control flow */

static void put_condition(Generator *g) {
  if (one_in(g, 2))
    put(g, "%s", AMONG(g, char *, "p % 2", "pid(0) == 0", "pid(1) > 0", "s > 1", "p < s"));
  else
    put_expression(g, (Kind){.type = KILN_BOOL}, any_depth(g));
}

static void put_if(Generator *g) {
  put(g, "if ");
  put_condition(g);
  put_block(g, g->variable_count);
  if (one_in(g, 2)) {
    put(g, " else");
    put_block(g, g->variable_count);
  }
}

static void declare_counter(Generator *g, int number) {
  declare(g, (Variable){.number = number, .kind.type = KILN_I64, .is_fixed = true, .is_index = true});
}

static void put_for(Generator *g) {
  static const char *const ranges[] = {"0 .. 3",        "0 .. 1",          "0 .. s",         "0 .. p % 4",
                                       "p % 3 .. 3",    "s .. -1 step -1", "-1 .. 6 step 2", "1 .. 4 step s",
                                       "0 .. s step 2", "3 .. p step -2"};
  int number = g->names_taken++;
  put(g, "for v%d in ", number);
  if (one_in(g, 6))
    put_form(g, "0 .. i64({a}) & 3", (Kind){.type = any_integer(g)}, 2);
  else
    put(g, "%s", PICK(g, ranges));
  declare_counter(g, number);
  g->loop_depth++;
  put_block(g, g->variable_count - 1);
  g->loop_depth--;
}

/* Its index picks one of a tile's first rows, if the variable that it meets is a tile. */
static void put_unrolled(Generator *g) {
  Variable *source = &g->variables[below(g, g->variable_count)];
  Kind row = source->kind;
  int end = row.shape.rank && row.shape.sizes[0] < 3 ? row.shape.sizes[0] : 3;
  int number = g->names_taken++, first = g->variable_count;
  put(g, one_in(g, 3) ? "unroll for v%d in %d - 1 .. -1 step -2 {" : "unroll for v%d in 0 .. %d {", number,
      end);
  g->indent++;
  g->loop_depth++;
  if (row.shape.rank) {
    row.shape = without_first_axis(row.shape);
    new_line(g);
    put(g, "v%d = v%d[v%d]", g->names_taken, source->number, number);
    declare(g, (Variable){.number = g->names_taken++, .kind = row});
    source->is_used = true;
  }
  put_statements(g, between(g, 1, 2));
  g->loop_depth--;
  end_block(g, first);
}

static void put_while(Generator *g) {
  int number = g->names_taken++;
  put(g, "v%d = 0", number);
  declare_counter(g, number);
  new_line(g);
  put(g, "while (v%d < 3) & ((v%d < pid(0)) | bool(", number, number);
  put_condition(g);
  put(g, ")) {");
  int first = g->variable_count;
  g->indent++;
  g->loop_depth++;
  put_statements(g, between(g, 1, 3));
  new_line(g);
  put(g, "v%d += 1", number);
  g->loop_depth--;
  end_block(g, first);
}

/* An accumulator over moving windows, which a GPU pipelines and a CPU packs, with other work around it. */
static bool put_product_loop(Generator *g) {
  Kind left, right;
  Shape shape = with_axis((Shape){0}, 0, PICK(g, g->palette));
  shape = with_axis(shape, 1, PICK(g, g->palette));
  int rows = shape.sizes[0];
  Shape batched = with_axis(shape, 0, between(g, 1, 3));
  if (one_in(g, 4) && fits(g, batched))
    shape = batched;
  if (!fits(g, shape) || !choose_operands(g, shape, &left, &right))
    return false;
  Kind sums = {product_type(left.type), shape, false};
  int accumulator = g->names_taken++;
  int counter = g->names_taken++;
  put(g, "v%d = full(", accumulator);
  put_tile_type(g, sums);
  put(g, ", %d)", AMONG(g, int, 0, 0, 0, 1));
  Variable *declared = declare(g, (Variable){.number = accumulator, .kind = sums, .is_fixed = true});

  int step = left.shape.sizes[left.shape.rank - 1];
  int end = step * between(g, 1, MAX_ITERATIONS);
  new_line(g);
  put(g, "for v%d in %d .. ", counter, AMONG(g, int, 0, 0, 0, 0, 0, 0, 3, -step));
  put(g, "%d%s step %d {", end, AMONG(g, char *, "", " - s", " - s", " - p * 16"), step);
  int first = g->variable_count;
  declare_counter(g, counter);
  g->indent++;
  g->loop_depth++;
  put_statements(g, AMONG(g, int, 0, 0, 0, 0, 1));
  if (left.is_small && one_in(g, 5)) { /* as attention rescales its sums */
    new_line(g);
    put(g, "v%d = clamp(v%d, -9999, 9999) * ", accumulator, accumulator);
    put_form(g, "{a} + 0", (Kind){sums.type, {2, {rows, 1}}, true}, 2);
  }
  bool is_added = one_in(g, 5);
  new_line(g);
  put(g, "v%d %s dot(", accumulator, is_added ? "+=" : "=");
  for (int side = 0; side < 2; side++) {
    if (one_in(g, 5) || g->tensor_count > MAX_TENSORS - 8)
      put_expression(g, side ? right : left, between(g, 0, 2));
    else if (side == 0 && left.is_small && one_in(g, 6) && put_product(g, left, 0))
      g->fuel--;
    else
      put_moving_window(g, side ? right : left, !side, (Sweep){counter, 1, 1, end});
    put(g, "%s", side ? "" : ", ");
  }
  if (is_added)
    put(g, ")");
  else
    put(g, ", v%d)", accumulator);
  put_statements(g, AMONG(g, int, 0, 0, 0, 1, 2));
  g->loop_depth--;
  end_block(g, first);
  declared->is_used = false;
  return true;
}

/* Loops that only accumulate */

typedef enum Term { TERM_DOT, TERM_ADDED_DOT, TERM_SUM } Term;

typedef struct Accumulation {
  Shape shape; /* of its dots' results */
  Kind left, right;
  int count;
  Term terms[MAX_TERMS];
  int accumulators[MAX_TERMS]; /* Two terms may have the same one. */
} Accumulation;

/* Several dots are shallower, so that together they still fit a GPU's shared memory. */
static bool choose_accumulation(Generator *g, Accumulation *a) {
  int rows = one_in(g, 3) ? between(g, 1, 4) : one_in(g, 3) ? 16 : PICK(g, g->palette);
  int columns = one_in(g, 8) ? between(g, 1, 9) : PICK(g, g->palette);
  a->shape = (Shape){2, {rows, columns}};
  a->count = AMONG(g, int, 1, 1, 2, MAX_TERMS);
  if (a->count == 1 && one_in(g, 5))
    a->shape = with_axis(a->shape, 0, between(g, 1, 3));
  if (!fits(g, a->shape) || !choose_operands(g, a->shape, &a->left, &a->right))
    return false;
  if (!g->is_roomy && a->count > 1 && a->left.shape.sizes[1] >= 32)
    a->right.shape.sizes[0] = a->left.shape.sizes[1] /= 2;
  for (int i = 0; i < a->count; i++)
    a->terms[i] = AMONG(g, Term, TERM_DOT, TERM_DOT, TERM_DOT, TERM_DOT, TERM_ADDED_DOT, TERM_SUM);
  return true;
}

static void declare_accumulators(Generator *g, Accumulation *a) {
  for (int i = 0; i < a->count; i++) {
    bool is_sum = a->terms[i] == TERM_SUM;
    if (i > 0 && is_sum == (a->terms[i - 1] == TERM_SUM) && one_in(g, 3)) {
      a->accumulators[i] = a->accumulators[i - 1];
      continue;
    }
    Kind kind = {product_type(a->left.type), is_sum ? a->left.shape : a->shape, false};
    kind.type = is_sum && a->left.type == KILN_U8 ? KILN_U32 : kind.type;
    kind.shape.rank -= is_sum;
    put(g, "v%d = full(", a->accumulators[i] = g->names_taken++);
    put_tile_type(g, kind);
    put(g, ", %d)", one_in(g, 4));
    declare(g, (Variable){.number = a->accumulators[i], .kind = kind});
    new_line(g);
  }
}

static void put_term(Generator *g, const Accumulation *a, int i, Sweep sweep) {
  static const char *const starts[] = {
      [TERM_DOT] = "= dot", [TERM_ADDED_DOT] = "+= dot", [TERM_SUM] = "+= sum"};
  new_line(g);
  put(g, "v%d %s(", a->accumulators[i], starts[a->terms[i]]);
  put_operand(g, a->left, 1, sweep);
  put(g, ", ");
  if (a->terms[i] == TERM_SUM)
    put(g, "-1");
  else
    put_operand(g, a->right, 0, sweep);
  if (a->terms[i] == TERM_DOT)
    put(g, ", v%d", a->accumulators[i]);
  put(g, ")");
}

/* Some are long enough to keep several iterations after K blocking, and none for a sum to round. */
static int choose_steps(Generator *g, const Accumulation *a, int depth) {
  enum { MAX_DEPTH = 600, MAX_PRODUCTS = 1 << 18 };
  int64_t products = depth;
  for (int axis = 0; axis < a->shape.rank; axis++)
    products *= a->shape.sizes[axis];
  int most = one_in(g, 3) ? (int)max64(MAX_PRODUCTS / products, MAX_ITERATIONS) : MAX_ITERATIONS;
  return between(g, 1, (int)max64(min64(most, MAX_DEPTH / depth), 1));
}

/* Such a loop may take any order, so the compiler merges its iterations, or splits them among programs. */
static bool put_accumulation(Generator *g) {
  Accumulation a = {0};
  if (g->tensor_count > MAX_TENSORS / 3 || !choose_accumulation(g, &a))
    return false;
  declare_accumulators(g, &a);
  int first = g->variable_count, depth = a.left.shape.sizes[a.left.shape.rank - 1];
  int steps = choose_steps(g, &a, depth);
  bool is_nested = one_in(g, 4), counts_steps = one_in(g, 4);
  if (is_nested) {
    put(g, "for v%d in 0 .. %s {", g->names_taken, AMONG(g, char *, "2", "3", "s"));
    declare_counter(g, g->names_taken++);
    g->indent++;
    new_line(g);
  }
  Sweep sweep = {g->names_taken++, counts_steps ? depth : 1, 1, steps * depth};
  int step = depth / sweep.factor;
  put(g, "for v%d in %d .. ", sweep.counter, AMONG(g, int, 0, 0, 0, 0, 0, 0, 3, -step));
  put(g, "%d%s step %d {", steps * step, AMONG(g, char *, "", " - s", " + s", " - p"), step);
  g->indent++;
  for (int i = 0; i < a.count; i++)
    put_term(g, &a, i, sweep);
  end_block(g, g->variable_count);
  if (is_nested)
    end_block(g, first);
  return true;
}

/* Statements */

static void put_statement(Generator *g) {
  bool may_nest = g->indent < MAX_INDENT;
  bool may_loop = may_nest && g->loop_depth < MAX_LOOP_DEPTH;
  int choice = below(g, 20);
  g->fuel--;
  if (may_loop && one_in(g, g->has_products ? 3 : 30) && put_product_loop(g))
    return;
  if (may_loop && g->has_products && one_in(g, 12) && put_accumulation(g))
    return;
  if (choice < (g->indent > 1 ? 9 : 2)) {
    put_assignment(g);
  } else if (choice < 11 && choice > 7) {
    put_store(g, any_depth(g));
  } else if (choice == 11) {
    put_atomic_total(g, any_depth(g));
  } else if (choice == 12) {
    int number = g->names_taken++;
    put(g, "v%d = ", number);
    Kind kind = put_private_atomic(g, any_depth(g));
    declare(g, (Variable){.number = number, .kind = kind});
  } else if (choice >= 13 && choice < 15 && may_nest) {
    put_if(g);
  } else if (choice >= 15 && choice < 19 && may_loop) {
    (choice == 15 ? put_while : choice == 16 ? put_unrolled : put_for)(g);
  } else if (choice == 19) {
    put_assertion(g);
  } else {
    put_declaration(g, any_kind(g));
  }
}

static void put_statements(Generator *g, int count) {
  for (; count > 0 && g->fuel > -4 && has_tensors_left(g); count--) {
    new_line(g);
    put_statement(g);
  }
}

void put_body(Generator *g) {
  g->indent = 1;
  put(g, "{\n  p = pid(1) * %d + pid(0)\n  ", g->grid[0]);
  if (g->attends) {
    put_attention(g);
    put_statements(g, between(g, 0, 1));
  } else if (g->accumulates && put_accumulation(g)) {
    put_statements(g, between(g, 0, 2));
  } else {
    put_declaration(g, any_kind(g));
    put_statements(g, between(g, 2, 6));
  }
  end_block(g, 0);
}
