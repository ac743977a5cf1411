/* Ops that have one right result and take more than an instruction, against the interpreter's own: on all
 * pairs of edge values and on random ones. When the interpreter is the device, the prelude's code is tested
 * instead. */
#include "tests/numerics/formula.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>

enum { DRAWS = 1000 };

typedef struct ExactOp {
  const char *expression, *in_prelude;
  bool (*takes)(kiln_type type); /* the types to test, or NULL for `only` */
  kiln_type only;
} ExactOp;

static bool is_integer(kiln_type type) {
  return !holds_floats(type) && type != KILN_BOOL;
}

static bool is_narrow_float(kiln_type type) {
  return holds_floats(type) && kiln_type_size(type) < 4;
}

static bool computes_in_f32(kiln_type type) {
  return is_narrow_float(type) || type == KILN_F32;
}

static const ExactOp ops[] = {
    {"a // b", "floor_div_integer(a, b)", .takes = is_integer},
    {"a % b", "mod_integer(a, b)", .takes = is_integer},
    {"pow(a, b)", "pow_integer(a, b)", .takes = is_integer},
    {"cdiv(a, b)", "cdiv_integer(a, b)", .only = KILN_I64},
    {"pow2(a)", "pow2_integer(a)", .only = KILN_I64},
    {"random_bits(a, b)", "random_bits_integer(a, b)", .only = KILN_U64},
    {"a // b", "floor_div_f32(f32(a), f32(b))", .takes = computes_in_f32},
    {"a // b", "floor_div_f64(a, b)", .only = KILN_F64},
    {"a % b", "mod_f32(f32(a), f32(b))", .takes = computes_in_f32},
    {"a % b", "mod_f64(a, b)", .only = KILN_F64},
    {"rem(a, b)", "rem_f32(f32(a), f32(b))", .takes = computes_in_f32},
    {"rem(a, b)", "rem_f64(a, b)", .only = KILN_F64},
    {"trunc_div(a, b)", "trunc_div_f32(f32(a), f32(b))", .takes = computes_in_f32},
    {"trunc_div(a, b)", "trunc_div_f64(a, b)", .only = KILN_F64},
    {"signbit(a)", "signbit_f16(a)", .only = KILN_F16},
    {"signbit(a)", "signbit_bf16(a)", .only = KILN_BF16},
    {"signbit(a)", "signbit_f32(a)", .only = KILN_F32},
    {"signbit(a)", "signbit_f64(a)", .only = KILN_F64},
    {"copysign(a, b)", "copysign_f16(a, b)", .only = KILN_F16},
    {"copysign(a, b)", "copysign_bf16(a, b)", .only = KILN_BF16},
    {"copysign(a, b)", "copysign_f32(a, b)", .only = KILN_F32},
    {"copysign(a, b)", "copysign_f64(a, b)", .only = KILN_F64},
    {"nextafter(a, b)", "nextafter_f16(a, b)", .only = KILN_F16},
    {"nextafter(a, b)", "nextafter_bf16(a, b)", .only = KILN_BF16},
    {"nextafter(a, b)", "nextafter_f32(a, b)", .only = KILN_F32},
    {"nextafter(a, b)", "nextafter_f64(a, b)", .only = KILN_F64},
    {"fma(a, b, c)", "odd_fma(f64(a), f64(b), f64(c))", .takes = is_narrow_float},
};

static Samples draw_samples(kiln_type type) {
  Samples samples = {0};
  Real edges[MAX_EDGES];
  int count = edge_values(type, edges);
  uint64_t random = 0;
  for (int i = 0; i < count * count; i++)
    add_sample(&samples, type, edges[i / count], edges[i % count],
               edges[next_bits(&random) % (unsigned)count]);
  for (int i = 0; i < DRAWS; i++) {
    Real any[3], small[2];
    for (int k = 0; k < 3; k++)
      any[k] = real_from_bits(type, next_bits(&random));
    for (int k = 0; k < 2; k++)
      small[k] = round_to(type, next_between(&random, -100, 100));
    add_sample(&samples, type, any[0], any[1], any[2]);
    add_sample(&samples, type, any[0], small[1], small[0]);
    add_sample(&samples, type, small[0], small[1], any[2]);
    add_sample(&samples, type, truncl(small[0]) * small[1], small[1], any[2]); /* nearly a multiple */
    add_sample(&samples, type, truncl(small[0]), truncl(small[1]), any[2]);    /* whose product may tie */
  }
  return samples;
}

static void matches_interpreter(void) {
  const ExactOp *op = test_data();
  FOR_EACH_DATA_TYPE (type) {
    if (op->takes ? !op->takes(type) : type != op->only)
      continue;
    Formula formula = {op->expression, type, type};
    Samples expected = draw_samples(type), actual = draw_samples(type);
    evaluate_on("interp", formula, &expected);
    if (is_testing_interpreter()) {
      formula.expression = op->in_prelude;
      evaluate_with_prelude(formula, &actual);
    } else {
      evaluate_on(test_device(), formula, &actual);
    }
    for (size_t i = 0; i < actual.count; i++)
      if (!check_sample(formula, &actual.items[i], expected.items[i].result))
        break;
    free(expected.items);
    free(actual.items);
  }
}

int main(int argc, char **argv) {
  Test tests[COUNT_OF(ops)];
  for (int i = 0; i < COUNT_OF(ops); i++)
    tests[i] = (Test){ops[i].in_prelude, matches_interpreter, &ops[i]};
  return test_main_on_device(argc, argv, tests, COUNT_OF(tests));
}
