#include "ir/specialization.h"

#include "base/status.h"

kiln_type resolve_type(const Specialization *specialization, kiln_type type) {
  switch (type) {
  case KILN_FLOAT: return specialization->float_type;
  case KILN_INT: return specialization->int_type;
  case KILN_WIDE: return accumulator_type(specialization->float_type);
  default: return type;
  }
}

kiln_status specialize_variant(const kiln_variant *variant, Specialization *specialization) {
  kiln_variant known = {0};
  if (variant)
    TRY(copy_sized(variant, "kiln_variant", &known, sizeof known));
  variant = &known;
  kiln_type float_type = variant->float_type ? variant->float_type : KILN_F32;
  kiln_type int_type = variant->int_type ? variant->int_type : KILN_I32;
  if (!is_float(float_type) || is_fp8(float_type))
    return fail(KILN_ERROR_ARGUMENT, "the variant's float type must be f16, bf16, f32 or f64");
  if (!is_integer(int_type))
    return fail(KILN_ERROR_ARGUMENT, "the variant's int type must be one of i8 to i64, or u8 to u64");
  if (variant->full_precision)
    float_type = compute_type(float_type);
  if (variant->full_precision && bytes_of(int_type) < 4)
    int_type = integer_type(kind_of(int_type), 4);
  specialization->float_type = (uint8_t)float_type;
  specialization->int_type = (uint8_t)int_type;
  specialization->fast = variant->fast && !variant->full_precision;
  return KILN_OK;
}
