/* Writing a case: make inputs, work out the result in plain C, and hand both it and the op's to a check.
 *
 *   static void matmul(Trial *t) {
 *     int64_t m = or_empty(t, 37), k = or_empty(t, 70), n = 19;
 *     TrialArray *a = input(t, SHAPE(m, k)), *b = input(t, SHAPE(k, n));
 *     TrialArray *c = expected(t, t->type, SHAPE(m, n));
 *     FOR_EACH_INDEX (i, c->shape)
 *       for (int64_t j = 0; j < k; j++)
 *         add_term(c, i, get(a, AT(i.at[0], j)) * get(b, AT(j, i.at[1])));
 *     check_close(t, kiln_matmul(a->tensor, b->tensor), c, 1);
 *   }
 *
 *   const Case matmul_cases[] = {{"matmul", matmul, FLOATS}, {0}};
 *
 * The harness calls the function once for each trial, with another element type, layout of the inputs and
 * mode of fusion. Arrays and tensors last until the trial ends, and need no release. A check that fails ends
 * the trial there, by longjmp, so make none inside a scope of your own. A family of cases is a file in cases/
 * and a line in families.h. */
#ifndef KILN_TENSOR_CONFORMANCE_CASE_H
#define KILN_TENSOR_CONFORMANCE_CASE_H

#include <kiln/kiln.h>
#include <kiln/tensor.h>
#include <math.h>

/* Cases */

typedef enum Mode {
  UNFUSED,
  FUSED,
  CHAINED, /* fused, with each input the pending result of an elementwise op, and each result fed to one */
} Mode;

typedef struct Trial {
  kiln_client *client;
  kiln_backend *backend; /* this trial's own, with f32, i64 and bool as its types */
  kiln_type type;        /* one of the case's */
  Mode mode;
  const void *data; /* the case's */
} Trial;

#define TYPE(name) (1u << KILN_##name)
enum {
  FLOATS = TYPE(F16) | TYPE(BF16) | TYPE(F32) | TYPE(F64),
  FP8 = TYPE(F8E4M3) | TYPE(F8E5M2),
  SIGNED = TYPE(I8) | TYPE(I16) | TYPE(I32) | TYPE(I64),
  UNSIGNED = TYPE(U8) | TYPE(U16) | TYPE(U32) | TYPE(U64),
  INTEGERS = SIGNED | UNSIGNED,
  NUMBERS = FLOATS | INTEGERS,
  ALL_TYPES = NUMBERS | TYPE(BOOL),
};

typedef enum Kind {
  CROSSED, /* with every layout and mode */
  PLAIN,   /* with dense inputs, unfused and fused: known answers, error messages, counts of launches */
  LARGE,   /* as PLAIN, but only on request, and skipped if memory runs out */
} Kind;

typedef struct Case {
  const char *name; /* the op's, and after a slash what is particular to the case */
  void (*run)(Trial *t);
  unsigned types;
  Kind kind;
  const void *data; /* for cases that share a function */
} Case;

/* `size`; but the case runs once more for each call of this, with that call giving 0. */
int64_t or_empty(Trial *t, int64_t size);

/* Zeroed memory, which lasts until the trial ends. */
void *scratch(Trial *t, size_t count, size_t item_size);

/* Shapes and positions */

typedef struct ElementIndex {
  int rank;
  int64_t at[KILN_MAX_RANK];
} ElementIndex;
typedef ElementIndex Shape;

#define COUNT(type, ...) ((int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)))
#define AT(...) ((ElementIndex){COUNT(int64_t, __VA_ARGS__), {__VA_ARGS__}})
#define SHAPE AT
#define SCALAR ((Shape){0})

int64_t element_count(Shape shape);
bool is_inside(ElementIndex index, Shape shape);

/* A copy with `value` on one axis. A negative axis counts from the last, here and below. */
ElementIndex with_axis(ElementIndex index, int axis, int64_t value);
ElementIndex without_axis(ElementIndex index, int axis);

/* The position of element number `n` in row-major order, and the reverse. */
ElementIndex unravel(int64_t n, Shape shape);
int64_t ravel(ElementIndex index, Shape shape);

/* Visits a shape's positions in row-major order. */
#define FOR_EACH_INDEX(i, shape)                                                                             \
  for (ElementIndex i = first_index(shape); (i).rank >= 0; next_index(&(i), shape))
ElementIndex first_index(Shape shape);
void next_index(ElementIndex *index, Shape shape);

/* Arrays */

/* Numbers on the host, in row-major order. */
typedef struct TrialArray {
  kiln_tensor *tensor; /* an input's copy on the device, in the trial's layout */
  kiln_type type;
  Shape shape;
  int64_t count;
  double *values;
  double *magnitudes; /* an expected array's: what each element's rounding errors are relative to */
  int64_t *terms;     /* an expected array's: how many terms each element sums */
  Trial *trial;
} TrialArray;

/* Random values of the trial's type: floats from -2 to 2, integers from -9 (or 0) to 9, or bools. They depend
 * on the case's name alone, and `values` has them as rounded to the type. In the broadcast layout they repeat
 * along one axis. */
TrialArray *input(Trial *t, Shape shape);

/* Likewise, of any type, from `low` to `high` inclusive. An unsigned type starts at 0 at the least. */
TrialArray *input_between(Trial *t, kiln_type type, Shape shape, double low, double high);

/* An input with these values, one for each element. */
TrialArray *given(Trial *t, kiln_type type, Shape shape, const double *values);
#define VALUES(...) ((const double[]){__VA_ARGS__})

/* The tensor of an input of rank 1. */
#define VECTOR(t, type, ...) given(t, type, SHAPE(COUNT(double, __VA_ARGS__)), VALUES(__VA_ARGS__))->tensor

/* Zeros, for the reference to fill. A check rounds the values to `type`, and wraps integers. */
TrialArray *expected(Trial *t, kiln_type type, Shape shape);

/* An expected array with these values. */
TrialArray *answer(Trial *t, kiln_type type, Shape shape, const double *values);

/* What a tensor holds. */
TrialArray *read_back(Trial *t, kiln_tensor *tensor);

/* These broadcast the array to the index, so `get(bias, i)` serves and add_term can sum into an axis of
 * size 1. An index out of range fails the trial. */
double get(const TrialArray *array, ElementIndex index);
void set(TrialArray *array, ElementIndex index, double value);

/* Adds to an element, whose tolerance then follows the count and magnitudes of its terms rather than their
 * sum, even after a `set`. So add the terms of a mean already divided. */
void add_term(TrialArray *array, ElementIndex index, double term);

/* `value` as an element of that type holds it. */
double rounded(kiln_type type, double value);

bool is_float(kiln_type type);

/* Checks. Those that take an expected array also compare the type and the shape. NaN equals NaN. */

void check_equal(Trial *t, kiln_tensor *actual, const TrialArray *wanted);
#define CHECK_VECTOR(t, result, type, ...)                                                                   \
  check_equal(t, result, answer(t, type, SHAPE(COUNT(double, __VA_ARGS__)), VALUES(__VA_ARGS__)))

/* Allows one rounding to the result's type, after `ulps` units in the last place of the type that computes
 * (f64 for f64, else f32) and a sum's own error, all relative to the element's magnitude. Count `ulps` from
 * the formula: 1 for each arithmetic step and 4 for each math function. Integers must be equal. */
void check_close(Trial *t, kiln_tensor *actual, const TrialArray *wanted, double ulps);

/* What to add to `ulps` for each intermediate value that the op is documented to round to `type`. */
double rounding_ulps(kiln_type type);

/* One element, exactly, of a tensor that is too large to read. */
void check_element(Trial *t, kiln_tensor *actual, ElementIndex index, double wanted);

/* The result carries KILN_ERROR_ARGUMENT, with each of the texts in its message. */
#define CHECK_REFUSED(t, result, ...) check_error(t, result, KILN_ERROR_ARGUMENT, TEXTS(__VA_ARGS__))
#define TEXTS(...) ((const char *const[]){__VA_ARGS__, NULL})
void check_error(Trial *t, kiln_tensor *result, kiln_status status, const char *const *texts);

/* The trial's backend, for its counts of launches and fused kernels. */
kiln_backend_info backend_info(Trial *t);

void check_ok(Trial *t, kiln_status status);
void check_that(Trial *t, bool holds, const char *format, ...) __attribute__((format(printf, 3, 4)));

#endif
