/* The math functions against the C library's long double ones: every 16-bit input, and a sample of the
 * others. Each test prints its worst errors. KILN_TEST_ROUNDS=N draws N samples instead of one. */
#include "tests/numerics/formula.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { ULP_BOUND = 4, DRAWS = 2500 };

typedef struct MathFunction MathFunction;
typedef void AddPairs(const MathFunction *function, kiln_type type, uint64_t *random, Samples *samples);

struct MathFunction {
  const char *name;
  Real (*exact)(Real);
  Real low, high; /* a range in which it changes most, and which is sampled evenly */

  /* These take the place of `exact` for a function of two operands. */
  Real (*exact_of_two)(Real, Real);
  AddPairs *add_pairs;
};

static Real exact_rsqrt(Real x) {
  return 1 / sqrtl(x);
}

static Real exact_sigmoid(Real x) {
  return 1 / (1 + expl(-x));
}

static Real exact_logaddexp(Real a, Real b) {
  if (isunordered(a, b) || (isinf(a) && a == b))
    return a + b;
  return fmaxl(a, b) + log1pl(expl(fminl(a, b) - fmaxl(a, b)));
}

/* Past this, 2^-x is under the subnormals. */
static Real exponent_reach(kiln_type type) {
  return max_exponent_of(type) + precision_of(type) + 2;
}

static void add_unary_samples(const MathFunction *function, kiln_type type, uint64_t *random,
                              Samples *samples) {
  Real edges[MAX_EDGES];
  for (int i = edge_values(type, edges); i--;)
    add_sample(samples, type, edges[i], 0, 0);
  /* The f64 that is nearest to a multiple of pi / 2, and an f32 that is very near one. */
  add_sample(samples, type, ldexpl(6381956970095103, 797), 0, 0);
  add_sample(samples, type, ldexpl(16367173, 72), 0, 0);
  for (int i = 0; i < DRAWS; i++) {
    Real scale = exp2l(next_between(random, 0, 45));
    const Real draws[] = {
        real_from_bits(type, next_bits(random)),
        next_between(random, function->low, function->high),
        next_between(random, function->low, function->high),
        next_between(random, -1, 1) * exponent_reach(type),
        next_between(random, -1, 1) * scale,
        next_between(random, -1, 1) / scale,
        next_between(random, -1, 1) / scale + 1,
        rintl(scale) * M_PI_2l,
    };
    for (int k = 0; k < COUNT_OF(draws); k++)
      add_sample(samples, type, draws[k], 0, 0);
  }
}

static void add_powers(const MathFunction *function, kiln_type type, uint64_t *random, Samples *samples) {
  const Real bases[] = {fabsl(real_from_bits(type, next_bits(random))),
                        next_between(random, function->low, function->high),
                        1 + next_between(random, -1, 1) / exp2l(next_between(random, 0, precision_of(type)))};
  /* These exponents spread the results over the type's range. */
  for (int k = 0; k < COUNT_OF(bases); k++)
    add_sample(samples, type, bases[k],
               next_between(random, -1, 1) * exponent_reach(type) / log2l(round_to(type, bases[k])), 0);
  add_sample(samples, type, next_between(random, -10, 10), rintl(next_between(random, -30, 30)), 0);
}

/* Points anywhere, points whose coordinates have like magnitudes, and points in the function's range. */
static void add_points(const MathFunction *function, kiln_type type, uint64_t *random, Samples *samples) {
  Real anywhere = real_from_bits(type, next_bits(random));
  Real usual = next_between(random, function->low, function->high);
  add_sample(samples, type, anywhere, real_from_bits(type, next_bits(random)), 0);
  add_sample(samples, type, anywhere, anywhere * next_between(random, -4, 4), 0);
  add_sample(samples, type, usual, next_between(random, function->low, function->high), 0);
}

/* Also pairs whose two terms in the result have like magnitudes, and pairs in which those cancel. */
static void add_logarithms(const MathFunction *function, kiln_type type, uint64_t *random, Samples *samples) {
  add_points(function, type, random, samples);
  Real term = exp2l(-next_between(random, 0, 60));
  add_sample(samples, type, term * next_between(random, -4, 4), logl(term), 0);
  add_sample(samples, type, logl(term), log1pl(-term), 0);
}

static const MathFunction functions[] = {
    {"rsqrt", exact_rsqrt, .low = 1, 4},
    {"exp", expl, .low = -2, 2},
    {"exp2", exp2l, .low = -2, 2},
    {"expm1", expm1l, .low = -2, 2},
    {"log", logl, .low = 0.25, 3},
    {"log2", log2l, .low = 0.25, 3},
    {"log10", log10l, .low = 0.25, 3},
    {"log1p", log1pl, .low = -1, 2},
    {"sin", sinl, .low = -10, 10},
    {"cos", cosl, .low = -10, 10},
    {"tan", tanl, .low = -10, 10},
    {"asin", asinl, .low = -1, 1},
    {"acos", acosl, .low = -1, 1},
    {"atan", atanl, .low = -3, 3},
    {"sinh", sinhl, .low = -2, 2},
    {"cosh", coshl, .low = -2, 2},
    {"tanh", tanhl, .low = -1, 1},
    {"asinh", asinhl, .low = -2, 2},
    {"acosh", acoshl, .low = 1, 2},
    {"atanh", atanhl, .low = -1, 1},
    {"erf", erfl, .low = -6, 6},
    {"sigmoid", exact_sigmoid, .low = -20, 20},
    {"pow", .low = 0.5, 2, powl, add_powers},
    {"atan2", .low = -2, 2, atan2l, add_points},
    {"hypot", .low = -2, 2, hypotl, add_points},
    {"logaddexp", .low = -4, 2, exact_logaddexp, add_logarithms},
};

static void add_binary_samples(const MathFunction *function, kiln_type type, uint64_t *random,
                               Samples *samples) {
  Real edges[MAX_EDGES];
  int count = edge_values(type, edges);
  for (int i = 0; i < count * count; i++)
    add_sample(samples, type, edges[i / count], edges[i % count], 0);
  for (int i = 0; i < DRAWS; i++)
    function->add_pairs(function, type, random, samples);
}

static Samples draw_samples(const MathFunction *function, kiln_type type, uint64_t *random) {
  Samples samples = {0};
  if (!function->exact)
    add_binary_samples(function, type, random, &samples);
  else if (!exhaustive_count(type))
    add_unary_samples(function, type, random, &samples);
  else
    for (uint64_t bits = 0; bits < exhaustive_count(type); bits++)
      add_sample(&samples, type, real_from_bits(type, bits), 0, 0);
  return samples;
}

static int round_count(kiln_type type) {
  const char *rounds = getenv("KILN_TEST_ROUNDS");
  return rounds && !exhaustive_count(type) ? (int)strtol(rounds, NULL, 10) : 1;
}

static double error_of(const MathFunction *function, kiln_type type, const Sample *sample) {
  Real a = sample->operands[0], b = sample->operands[1];
  Real exact = function->exact ? function->exact(a) : function->exact_of_two(a, b);
  double error = ulp_error(type, sample->result, exact);
  /* The language's one exception: where logaddexp cancels, the unit is an f64 ulp of the larger operand. */
  if (function->exact_of_two == exact_logaddexp && fabsl(exact) < fabsl(fmaxl(a, b)))
    return fmin(error, (double)(fabsl(sample->result - exact) / spacing_at(KILN_F64, fmaxl(a, b))));
  return error;
}

/* Returns the worst error. */
static double sweep(const MathFunction *function, kiln_type type, bool in_prelude) {
  char call[32];
  snprintf(call, sizeof call, "%s%s%s(%s)", function->name, in_prelude ? "_" : "",
           in_prelude ? kiln_type_name(type) : "", function->exact ? "a" : "a, b");
  Formula formula = {call, type, type};
  Sample worst = {0};
  double worst_error = 0;
  uint64_t random = 0;
  int rounds = round_count(type);
  REQUIRE(rounds > 0);
  while (rounds--) {
    Samples samples = draw_samples(function, type, &random);
    if (in_prelude)
      evaluate_with_prelude(formula, &samples);
    else
      evaluate_on(test_device(), formula, &samples);
    for (size_t i = 0; i < samples.count; i++) {
      double error = error_of(function, type, &samples.items[i]);
      if (error > worst_error) {
        worst_error = error;
        worst = samples.items[i];
      }
    }
    free(samples.items);
  }
  CHECK_THAT(worst_error <= ULP_BOUND, "%s in %s, at a = %.17Lg, b = %.17Lg: %.17Lg is off by %.3g ulp", call,
             kiln_type_name(type), worst.operands[0], worst.operands[1], worst.result, worst_error);
  return worst_error;
}

static void stays_within_bound(void) {
  const MathFunction *function = test_data();
  printf("%-9s", function->name);
  FOR_EACH_DATA_TYPE (type) {
    if (!holds_floats(type))
      continue;
    printf("  %s %.2f", kiln_type_name(type), sweep(function, type, false));
    if ((type == KILN_F32 || type == KILN_F64) && is_testing_interpreter())
      printf(" (prelude %.2f)", sweep(function, type, true));
  }
  printf(" ulp\n");
}

int main(int argc, char **argv) {
  Test tests[COUNT_OF(functions)];
  for (int i = 0; i < COUNT_OF(functions); i++)
    tests[i] = (Test){functions[i].name, stays_within_bound, &functions[i]};
  return test_main_on_device(argc, argv, tests, COUNT_OF(tests));
}
