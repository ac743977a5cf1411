/* Checking results against their references. */
#include "trial.h"

#include <inttypes.h>
#include <string.h>

typedef struct FloatPrecision {
  double epsilon; /* the most that a unit in the last place is, relative to its number */
  double tiny;    /* the least subnormal */
} FloatPrecision;

static const FloatPrecision precisions[] = {
    [KILN_F8E4M3] = {0x1p-3, 0x1p-9}, [KILN_F8E5M2] = {0x1p-2, 0x1p-16}, [KILN_F16] = {0x1p-10, 0x1p-24},
    [KILN_BF16] = {0x1p-7, 0x1p-133}, [KILN_F32] = {0x1p-23, 0x1p-149},  [KILN_F64] = {0x1p-52, 0x1p-1074}};

static FloatPrecision computed_in(kiln_type type) {
  return precisions[type == KILN_F64 ? KILN_F64 : KILN_F32];
}

double rounding_ulps(kiln_type type) {
  return is_float(type) ? precisions[type].epsilon / computed_in(type).epsilon / 2 : 0;
}

/* The roundings of a sum take a random walk, so they grow with the root of their number. But equal terms
 * round the same way: a run of r may err by r half units, and the walk is one of n / r such steps. For r = n
 * that is the worst case of any order. */
static double summing_ulps(double terms, double repeats) {
  return fmax(sqrt(terms), sqrt(terms * fmin(repeats, terms)) / 2);
}

/* In f64 the reference errs as much as the op may. */
static double tolerance(const TrialArray *wanted, int64_t n, double ulps) {
  FloatPrecision result = precisions[wanted->type], wide = computed_in(wanted->type);
  double value = fabs(wanted->values[n]), magnitude = value;
  if (wanted->magnitudes) {
    magnitude = fmax(magnitude, wanted->magnitudes[n]);
    ulps += summing_ulps((double)wanted->terms[n], (double)state_of(wanted->trial)->repeats);
  }
  double error = (wanted->type == KILN_F64 ? 2 : 1) * ulps * (wide.epsilon * magnitude + wide.tiny);
  return error + fmax((value + error) * result.epsilon, result.tiny) / 2;
}

static bool is_same(double a, double b) {
  return a == b || (isnan(a) && isnan(b));
}

static void check_form(Trial *t, kiln_tensor *actual, const TrialArray *wanted) {
  check_ok(t, kiln_tensor_status(actual));
  kiln_type type = kiln_tensor_type(actual);
  TrialLabel shape = label_of(shape_of(actual)), wanted_shape = label_of(wanted->shape);
  check_that(t, type == wanted->type && strcmp(shape.text, wanted_shape.text) == 0,
             "check %d: the result is %s%s, not %s%s", state_of(t)->checks_seen + 1, kiln_type_name(type),
             shape.text, kiln_type_name(wanted->type), wanted_shape.text);
}

/* Negative `ulps` allow no error. Integers compare by their bytes, as a double cannot hold them all. */
static void compare(Trial *t, kiln_tensor *actual, const TrialArray *wanted, double ulps) {
  check_form(t, actual, wanted);
  kiln_type type = wanted->type;
  size_t item_size = kiln_type_size(type);
  const char *elements = download(t, actual), *exact = encode(wanted);
  double *values = scratch(t, (size_t)wanted->count, sizeof *values);
  check_ok(t, kiln_convert(type, elements, (size_t)wanted->count, KILN_F64, values));

  bool is_exact = ulps < 0 || !is_float(type);
  int64_t mismatches = 0, first = 0;
  for (int64_t n = 0; n < wanted->count; n++) {
    size_t offset = (size_t)n * item_size;
    double error = fabs(values[n] - wanted->values[n]);
    bool matches = memcmp(elements + offset, exact + offset, item_size) == 0 ||
                   (is_float(type) && is_same(values[n], rounded(type, wanted->values[n]))) ||
                   (!is_exact && isfinite(error) && error <= tolerance(wanted, n, ulps));
    if (!matches && mismatches++ == 0)
      first = n;
  }
  int digits = is_float(type) ? 2 * (int)item_size + 1 : 20;
  if (mismatches)
    fail_trial(t, "check %d: %" PRId64 " of %s%s differ; %s is %.*g, not %.*g (within %.3g)",
               state_of(t)->checks_seen, mismatches, kiln_type_name(type), label_of(wanted->shape).text,
               label_of(unravel(first, wanted->shape)).text, digits, values[first], digits,
               rounded(type, wanted->values[first]), is_exact ? 0 : tolerance(wanted, first, ulps));
}

void check_equal(Trial *t, kiln_tensor *actual, const TrialArray *wanted) {
  compare(t, actual, wanted, -1);
}

void check_close(Trial *t, kiln_tensor *actual, const TrialArray *wanted, double ulps) {
  compare(t, actual, wanted, ulps);
}

void check_element(Trial *t, kiln_tensor *actual, ElementIndex index, double wanted) {
  check_ok(t, kiln_tensor_status(actual));
  Shape shape = shape_of(actual);
  if (index.rank != shape.rank || !is_inside(index, shape))
    fail_trial(t, "the result %s has no element %s", label_of(shape).text, label_of(index).text);
  double value = download_element(t, actual, index);
  check_that(t, is_same(value, wanted), "%s is %.17g, not %.17g", label_of(index).text, value, wanted);
}

void check_error(Trial *t, kiln_tensor *result, kiln_status status, const char *const *texts) {
  kiln_status actual = kiln_tensor_status(result);
  const char *message = actual == KILN_OK ? "" : kiln_error_message();
  check_that(t, actual == status, "check %d: the status is %d, not %d: \"%s\"", state_of(t)->checks_seen + 1,
             actual, status, message);
  for (; *texts; texts++)
    if (!strstr(message, *texts))
      fail_trial(t, "the error \"%s\" lacks \"%s\"", message, *texts);
}

kiln_backend_info backend_info(Trial *t) {
  kiln_backend_info info = {.size = sizeof info};
  check_ok(t, kiln_backend_describe(t->backend, &info));
  return info;
}
