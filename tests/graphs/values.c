/* Random numbers, shapes and operands. */
#include "tests/graphs/generator.h"
#include "tests/kernels/data.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

int below(Graph *g, int64_t bound) {
  return bound > 0 ? (int)(next_random(&g->state) % (uint64_t)bound) : 0;
}

bool one_in(Graph *g, int count) {
  return below(g, count) == 0;
}

kiln_type any_type(Graph *g) {
  return one_in(g, 5) ? (kiln_type)(KILN_BOOL + below(g, KILN_F64 - KILN_BOOL + 1)) : g->favourite;
}

/* Shapes */

Shape shape_of(const Graph *g, int value) {
  const kiln_tensor *tensor = g->values[value].tensor;
  Shape shape = {.rank = kiln_tensor_rank(tensor)};
  memcpy(shape.sizes, kiln_tensor_shape(tensor), (size_t)shape.rank * sizeof *shape.sizes);
  return shape;
}

bool fits(const Graph *g, Shape shape) {
  int64_t elements = 1;
  for (int axis = 0; axis < shape.rank && elements <= g->options.max_elements; axis++)
    elements *= shape.sizes[axis] ? shape.sizes[axis] : 1;
  return elements <= g->options.max_elements;
}

GraphShapeText shape_words(Shape shape) {
  GraphShapeText words = {"["};
  int used = 1;
  for (int axis = 0; axis < shape.rank; axis++)
    used += sprintf(words.text + used, "%s%" PRId64, axis ? ", " : "", shape.sizes[axis]);
  words.text[used] = ']';
  return words;
}

static Shape any_shape(Graph *g) {
  Shape shape = {0};
  for (int tries = AMONG(g, int, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 6); tries > 0; tries--) {
    shape.sizes[shape.rank++] = PICK(g, g->palette);
    shape.rank -= !fits(g, shape);
  }
  return shape;
}

static Shape narrower(Graph *g, Shape shape) {
  if (one_in(g, 2))
    return shape;
  Shape result = {0};
  for (int axis = one_in(g, 2) ? 0 : below(g, shape.rank + 1); axis < shape.rank; axis++)
    result.sizes[result.rank++] = one_in(g, 3) ? 1 : shape.sizes[axis];
  return result;
}

static bool broadcast(Shape a, Shape b, Shape *both) {
  *both = a.rank > b.rank ? a : b;
  for (int back = 1; back <= a.rank && back <= b.rank; back++) {
    int64_t left = a.sizes[a.rank - back], right = b.sizes[b.rank - back];
    if (left != right && left != 1 && right != 1)
      return false;
    both->sizes[both->rank - back] = left == 1 ? right : left;
  }
  return true;
}

/* New values */

int record(Graph *g, kiln_tensor *result, Precision precision, const char *format, ...) {
  int value = g->value_count++;
  g->values[value] = (GraphValue){result, precision, true};
  g->outcome.ops += kiln_tensor_backend(result) != NULL;
  va_list arguments;
  va_start(arguments, format);
  (void)fprintf(g->script, "t%d = ", value);
  (void)vfprintf(g->script, format, arguments);
  va_end(arguments);
  if (kiln_tensor_status(result) == KILN_OK) {
    (void)fprintf(g->script, "  # %s%s\n", kiln_type_name(kiln_tensor_type(result)),
                  shape_words(shape_of(g, value)).text);
  } else {
    (void)fprintf(g->script, "  # %s\n", kiln_error_message());
    g->outcome.refusals++;
  }
  return value;
}

int new_scalar(Graph *g) {
  int number = below(g, 9);
  if (!is_float_type(g->favourite) || one_in(g, 2))
    return record(g, kiln_scalar_int(number), PRECISION_SMALL, "%d", number);
  return record(g, kiln_scalar((number - 3) / 7.0), PRECISION_EXACT, "%d / 7.0", number - 3);
}

static int new_data(Graph *g, Shape shape, kiln_type type) {
  bool is_small = one_in(g, 2);
  const char *elements = is_small               ? "ints(-8,8)"
                         : one_in(g, 5)         ? "arbitrary"
                         : !is_float_type(type) ? "ints(-100,100)"
                                                : "reals(-9,9)";
  TestTensor data = {.type = type, .rank = shape.rank};
  memcpy(data.shape, shape.sizes, sizeof data.shape);
  data = tensor_allocate(data);
  data_fill(&data, span_of(elements), next_random(&g->state));
  kiln_tensor *result = take_data(g, data);
  return record(g, result, is_small && is_float_type(type) ? PRECISION_SMALL : PRECISION_EXACT, "%s",
                elements);
}

int new_input(Graph *g, Shape shape, kiln_type type) {
  int choice = below(g, 12);
  if (choice == 0) {
    int value = new_scalar(g);
    return record(g, kiln_full(g->backend, shape.sizes, shape.rank, g->values[value].tensor, type),
                  g->values[value].precision, "full(t%d)", value);
  }
  if (choice < 3 && shape.rank == 1 && kiln_type_size(type) > 1)
    return record(g, kiln_arange(g->backend, 0, (double)shape.sizes[0], 1, type), PRECISION_EXACT, "arange");
  if (choice > 3 || shape.rank < 2)
    return new_data(g, shape, type);
  Shape turned = shape;
  turned.sizes[shape.rank - 1] = shape.sizes[shape.rank - 2];
  turned.sizes[shape.rank - 2] = shape.sizes[shape.rank - 1];
  int x = new_data(g, turned, type);
  return record(g, kiln_transpose(g->values[x].tensor, -1, -2), g->values[x].precision,
                "transpose(t%d, -1, -2)", x);
}

/* Old values */

static bool is_usable(const Graph *g, int value) {
  const GraphValue *v = &g->values[value];
  return v->is_held && v->precision != PRECISION_ROUNDED && kiln_tensor_backend(v->tensor) &&
         fits(g, shape_of(g, value));
}

int any_operand(Graph *g) {
  for (int value = g->value_count - 1; value >= 0; value--)
    if (is_usable(g, value) && !one_in(g, 4))
      return value;
  Shape shape = any_shape(g);
  return new_input(g, shape, any_type(g));
}

typedef enum Fit { FIT_EXACT, FIT_WITHIN, FIT_TOGETHER } Fit;

static bool are_equal(Shape a, Shape b) {
  return a.rank == b.rank && memcmp(a.sizes, b.sizes, (size_t)a.rank * sizeof *a.sizes) == 0;
}

static int find_operand(Graph *g, Shape shape, kiln_type type, Fit fit) {
  for (int value = g->value_count - 1; value >= 0; value--) {
    Shape both, own = is_usable(g, value) ? shape_of(g, value) : (Shape){.rank = -1};
    if (own.rank >= 0 && broadcast(own, shape, &both) && fits(g, both) &&
        (fit == FIT_TOGETHER || are_equal(fit == FIT_EXACT ? own : both, shape)) && one_in(g, 3))
      return value;
  }
  if (fit == FIT_EXACT)
    return new_input(g, shape, type);
  return one_in(g, 3) ? new_scalar(g) : new_input(g, narrower(g, shape), type);
}

int operand_shaped(Graph *g, Shape shape, kiln_type type) {
  return find_operand(g, shape, type, FIT_EXACT);
}

int operand_within(Graph *g, Shape shape, kiln_type type) {
  return find_operand(g, shape, type, FIT_WITHIN);
}

int partner_of(Graph *g, int x) {
  return find_operand(g, shape_of(g, x), any_type(g), FIT_TOGETHER);
}
