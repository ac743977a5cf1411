/* Range and divisibility analysis. It proves alignment, drops masks and narrows indices.
 *
 * A value's range follows from its operands' alone, so there is no fixed point to find: a value that a loop
 * carries may be anything. Each op caches its range, and `fold` asks in program order, which keeps the
 * recursion shallow. */
#include "ir/passes/passes.h"

#include "base/bits.h"

enum { ALL_ZEROS = 62 };

static Range whole(kiln_type element) {
  int bits = bits_of(element);
  if (bits == 64 || !(kind_of(element) & KIND_BITS))
    return (Range){INT64_MIN, INT64_MAX, 0, true};
  int64_t count = INT64_C(1) << bits;
  return is_signed(element) ? (Range){-count / 2, count / 2 - 1, 0, true} : (Range){0, count - 1, 0, true};
}

static Range between(int64_t low, int64_t high, int zeros) {
  return (Range){low, high, (int)min64(zeros, ALL_ZEROS), true};
}

static Range exactly(int64_t value) {
  return between(value, value, value ? __builtin_ctzll((uint64_t)value) : ALL_ZEROS);
}

static Range either(Range a, Range b) {
  return between(min64(a.low, b.low), max64(a.high, b.high), (int)min64(a.zeros, b.zeros));
}

/* A value that may have overflowed has no bounds, but is still a multiple of 2^zeros. */
static Range overflowed(int zeros) {
  return between(INT64_MIN, INT64_MAX, zeros);
}

static Range sum(Range a, Range b, bool subtract) {
  Range out = either(a, b);
  bool wraps = subtract ? __builtin_sub_overflow(a.low, b.high, &out.low) ||
                              __builtin_sub_overflow(a.high, b.low, &out.high)
                        : __builtin_add_overflow(a.low, b.low, &out.low) ||
                              __builtin_add_overflow(a.high, b.high, &out.high);
  return wraps ? overflowed(out.zeros) : out;
}

static Range product(Range a, Range b) {
  Range out = between(INT64_MAX, INT64_MIN, a.zeros + b.zeros);
  for (int corner = 0; corner < 4; corner++) {
    int64_t value;
    if (__builtin_mul_overflow(corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low, &value))
      return overflowed(out.zeros);
    out = between(min64(out.low, value), max64(out.high, value), out.zeros);
  }
  return out;
}

/* A comparison that is true or false for every element is a constant. */
static Range truth(bool always, bool never) {
  return between(always, !never, 0);
}

static Range compare(Opcode code, Range a, Range b) {
  bool equal = a.low == a.high && b.low == b.high && a.low == b.low, apart = a.high < b.low || b.high < a.low;
  switch (code) {
  case OP_LT: return truth(a.high < b.low, a.low >= b.high);
  case OP_LE: return truth(a.high <= b.low, a.low > b.high);
  case OP_GT: return compare(OP_LT, b, a);
  case OP_GE: return compare(OP_LE, b, a);
  default: return code == OP_EQ ? truth(equal, apart) : truth(apart, equal);
  }
}

/* For operands that are not negative. A divisor may be 0, which gives 0. */
static Range of_non_negative(Opcode code, Range a, Range b) {
  switch (code) {
  case OP_FLOOR_DIV:
  case OP_TRUNC_DIV: return between(b.low ? a.low / b.high : 0, a.high / max64(b.low, 1), 0);
  case OP_CDIV: return between(0, ceil_div(a.high, max64(b.low, 1)), 0);
  case OP_MOD:
  case OP_REM: return between(0, min64(a.high, max64(b.high - 1, 0)), (int)min64(a.zeros, b.zeros));
  case OP_OR:
  case OP_XOR: {
    uint64_t highest = (uint64_t)(a.high | b.high);
    return between(0, highest ? (int64_t)(UINT64_MAX >> __builtin_clzll(highest)) : 0,
                   (int)min64(a.zeros, b.zeros));
  }
  default: return overflowed(0);
  }
}

static Range binary(const Op *op, Range a, Range b) {
  bool non_negative = a.low >= 0 && b.low >= 0;
  bool ordered = non_negative || arg(op, 0)->type.element != KILN_U64;
  int zeros = (int)min64(a.zeros, b.zeros);
  if (op_table[op->code].class == CLASS_PREDICATE)
    return ordered ? compare(op->code, a, b) : overflowed(0);
  switch (op->code) {
  case OP_ADD:
  case OP_SUB: return sum(a, b, op->code == OP_SUB);
  case OP_MUL: return product(a, b);
  case OP_SHL:
    return b.low == b.high && b.low >= 0 && b.low < ALL_ZEROS ? product(a, exactly(INT64_C(1) << b.low))
                                                              : overflowed(0);
  case OP_SHR:
    if (!ordered || b.low != b.high || b.low < 0 || b.low > 63)
      return a.low >= 0 ? between(0, a.high, 0) : overflowed(0);
    return between(a.low >> b.low, a.high >> b.low, (int)max64(0, a.zeros - b.low));
  case OP_MINIMUM:
    return ordered ? between(min64(a.low, b.low), min64(a.high, b.high), zeros) : overflowed(zeros);
  case OP_MAXIMUM:
    return ordered ? between(max64(a.low, b.low), max64(a.high, b.high), zeros) : overflowed(zeros);
  case OP_AND:
    zeros = (int)max64(a.zeros, b.zeros);
    return a.low < 0 && b.low < 0
               ? overflowed(zeros)
               : between(0, min64(a.low < 0 ? INT64_MAX : a.high, b.low < 0 ? INT64_MAX : b.high), zeros);
  case OP_MOD:
    return b.low >= 0 && !non_negative ? between(0, max64(b.high - 1, 0), 0)
           : non_negative              ? of_non_negative(OP_MOD, a, b)
                                       : overflowed(0);
  default: return non_negative ? of_non_negative(op->code, a, b) : overflowed(0);
  }
}

static Range dimension(const Function *function, int index) {
  if (function->header) {
    FOR_EACH_OP (op, &function->header->body) {
      const Op *test = op->code == OP_REQUIRE ? arg(op, 0) : op;
      if (test != op && test->code == OP_EQ && arg(test, 0)->code == OP_DIMENSION &&
          arg(test, 0)->index == index && arg(test, 1)->code == OP_CONSTANT)
        return exactly((int64_t)arg(test, 1)->bits);
    }
  }
  int zeros = 0;
  for (int i = 0; i < function->kernel->parameters.count; i++) {
    const TensorFacts *facts = &function->specialization.tensors[i];
    if (facts->aligned && function->kernel->parameters.items[i].dimension[facts->unit_axis] == index)
      zeros = (int)max64(zeros, ceil_log2(16 / bytes_of(facts->element)));
  }
  return between(0, function->specialization.small ? SMALL_SIZE : INT64_MAX, zeros);
}

/* The dimensions, as bits, if the value is a product of different ones; else 0. */
static uint64_t multiplied_dimensions(const Op *op, int depth) {
  if (op->code == OP_DIMENSION)
    return UINT64_C(1) << op->index;
  if (op->code != OP_MUL || depth == KILN_MAX_RANK)
    return 0;
  uint64_t left = multiplied_dimensions(arg(op, 0), depth + 1),
           right = multiplied_dimensions(arg(op, 1), depth + 1);
  return left && right && !(left & right) ? left | right : 0;
}

/* Whether a value is the number of elements in some axes of a small tensor, as N * H * W is in a
 * convolution. */
static bool is_small_count(const Function *function, const Op *op) {
  uint64_t factors = function->specialization.small ? multiplied_dimensions(op, 0) : 0;
  for (int i = 0; factors && i < function->kernel->parameters.count; i++) {
    const Parameter *parameter = &function->kernel->parameters.items[i];
    uint64_t left = factors;
    for (int axis = 0; axis < parameter->declared.rank; axis++)
      left &= parameter->dimension[axis] < 0 ? UINT64_MAX : ~(UINT64_C(1) << parameter->dimension[axis]);
    if (!left)
      return true;
  }
  return false;
}

static int64_t most_programs(const Function *function, int axis) {
  return max64(1, range_of(function->header, function->header->body.yields.items[axis]).high);
}

static Range loop_index(const Function *function, const Op *loop) {
  Range start = range_of(function, arg(loop, 0)), end = range_of(function, arg(loop, 1));
  Range step = range_of(function, arg(loop, 2));
  Range out = either(start, end);
  out.zeros = (int)min64(start.zeros, step.zeros);
  if (step.low >= 0)
    return between(start.low, end.high > start.low ? end.high - 1 : start.low, out.zeros);
  return out;
}

static Range derive(const Function *function, const Op *op) {
  if (op->args.count == 2 && is_elementwise(op->code) && op->code != OP_RANDOM_BITS &&
      !is_float(arg(op, 0)->type.element))
    return binary(op, range_of(function, arg(op, 0)), range_of(function, arg(op, 1)));
  switch (op->code) {
  case OP_CONSTANT: return exactly((int64_t)op->bits);
  case OP_DIMENSION: return dimension(function, op->index);
  case OP_PID: return between(0, most_programs(function, op->axis) - 1, 0);
  case OP_PROGRAMS: return between(1, most_programs(function, op->axis), 0);
  case OP_ARGSORT: return between(0, op->type.shape[op->axis] - 1, 0);
  case OP_ARANGE: return between(0, op->type.shape[0] - 1, 0);
  case OP_PARAMETER:
    return op->owner->code == OP_FOR && op->position == 0 ? loop_index(function, op->owner) : overflowed(0);
  case OP_NEG: return sum(exactly(0), range_of(function, arg(op, 0)), true);
  case OP_CAST: {
    Range from = range_of(function, arg(op, 0));
    return op->type.element == KILN_BOOL ? overflowed(0) : from;
  }
  case OP_BROADCAST:
  case OP_RESHAPE:
  case OP_PERMUTE:
  case OP_SLICE: return range_of(function, arg(op, 0));
  case OP_TAKE: return either(range_of(function, arg(op, 0)), exactly(0));
  case OP_CONCAT: return either(range_of(function, arg(op, 0)), range_of(function, arg(op, 1)));
  case OP_WHERE: return either(range_of(function, arg(op, 1)), range_of(function, arg(op, 2)));
  default: return overflowed(0);
  }
}

Range range_of(const Function *function, Op *op) {
  if (op->range.known)
    return op->range;
  Range limits = whole(op->type.element);
  op->range = kind_of(op->type.element) & KIND_BITS ? derive(function, op) : limits;
  if (op->range.low < limits.low || op->range.high > limits.high)
    op->range = between(limits.low, limits.high, op->range.zeros);
  if (op->code == OP_MUL && is_small_count(function, op))
    op->range = between(max64(op->range.low, 0), min64(op->range.high, SMALL_COUNT), op->range.zeros);
  return op->range;
}

bool is_between(const Function *function, Op *op, int64_t low, int64_t high) {
  Range range = range_of(function, op);
  return range.low >= low && range.high <= high;
}

bool has_moderate_bounds(const Function *function, const Op *loop) {
  const int64_t most = INT64_C(1) << 60;
  return is_between(function, arg(loop, 0), -most, most) && is_between(function, arg(loop, 1), -most, most) &&
         is_between(function, arg(loop, 2), 1, INT32_MAX);
}

AxisChecks needed_bounds_checks(const Function *function, const Op *access, int axis) {
  int window = access->access.window_axis[axis];
  Range index = range_of(function, access_index(access, axis));
  int64_t least_limit = max64(0, range_of(function, access_limit(access, axis)).low);
  int64_t last_safe_index = least_limit - (window < 0 ? 1 : access->type.shape[window]);
  return (AxisChecks){.below = index.low<0, .above = index.high> last_safe_index};
}
