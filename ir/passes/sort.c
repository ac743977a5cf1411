/* Sorts become the prelude's bitonic network, so a target needs no code for them. Long lines of bytes are
 * left for a target that can count them. */
#include "ir/passes/passes.h"

#include "base/bits.h"
#include "ir/elaborate.h"

/* A signed integer that orders as the element does. */
static Op *sort_key(Cursor *at, Op *tile) {
  kiln_type element = tile->type.element;
  if (is_float(element))
    return element == KILN_F64
               ? ir_inline_prelude(at, "sort_key_f64", 1, &tile)
               : ir_inline_prelude(at, "sort_key_f32", 1, (Op *[]){ir_cast(at, tile, KILN_F32)});
  kiln_type key = bits_of(element) > 32 ? KILN_I64 : KILN_I32;
  if (kind_of(element) == KIND_UNSIGNED && bits_of(element) == bits_of(key))
    tile = ir_binary(at, OP_XOR, tile, ir_constant(at, element, (Bits)1 << (bits_of(element) - 1)));
  return ir_cast(at, tile, key);
}

/* Each of the most threads that a GPU's block can have needs an element, and a count must fit in 16 bits. */
static bool suits_counting(Type type) {
  return type.element == KILN_U8 && type.rank == 1 && is_pow2(type.shape[0]) && type.shape[0] >= 1 << 10 &&
         type.shape[0] < 1 << 16;
}

typedef struct SortExpansion {
  int ops_before;
  bool can_count;
} SortExpansion;

static Op *visit(Cursor *at, Op *op, void *context) {
  const SortExpansion *expansion = context;
  if (op->code != OP_SORT && op->code != OP_ARGSORT)
    return op;
  if (op->code == OP_ARGSORT && expansion->can_count && suits_counting(arg(op, 0)->type))
    return op;
  if (at->function->op_count - expansion->ops_before > MAX_OPERATIONS)
    arena_throw(at->function->arena,
                fail_at(at->function->kernel->module, op->location, KILN_ERROR_LIMIT,
                        "the kernel's sorts are past the limit of 10^6 operations after inlining"));
  Op *tile = arg(op, 0), *key = sort_key(at, tile);
  int size = tile->type.shape[op->axis], levels = ceil_log2(size);
  Op *position =
      ir_cast(at, ir_positions(at, with_size(tile->type, op->axis, 1 << levels), op->axis), KILN_I32);
  if (!is_pow2(size)) {
    /* The padding has the greatest key, and stability puts it after any real element that has it too. */
    Op *greatest = ir_constant(at, key->type.element, ir_identity(OP_MINIMUM, key->type.element));
    Op *is_real = ir_binary(at, OP_LT, position, ir_constant(at, KILN_I32, (Bits)size));
    key = ir_where(at, is_real, ir_take(at, key, position, op->axis), greatest);
  }
  Op *axis = ir_index(at, op->axis);
  Op *order = ir_inline_prelude(at, "bitonic_order", 4, (Op *[]){key, position, axis, ir_index(at, levels)});
  if (!is_pow2(size))
    order = ir_op(at, OP_SLICE, with_element(tile->type, KILN_I32), 1, &order);
  return op->code == OP_SORT ? ir_take(at, tile, order, op->axis) : ir_cast(at, order, KILN_I64);
}

void expand_sorts(Function *function) {
  ir_rewrite(function, visit, &(SortExpansion){function->op_count, .can_count = true});
}

void expand_counting_sorts(Function *function) {
  SortExpansion expansion = {function->op_count, .can_count = false};
  ir_rewrite(function, visit, &expansion);
  if (function->op_count > expansion.ops_before)
    ir_optimize(function);
}
