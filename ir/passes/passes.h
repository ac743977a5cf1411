/* The target-independent passes. Each rewrites a kernel's body in place, and throws when memory runs out. */
#ifndef KILN_IR_PASSES_PASSES_H
#define KILN_IR_PASSES_PASSES_H

#include "ir/ir.h"

/* Runs the passes below in order, and verifies the result. No SORT or batched DOT remains, nor any ARGSORT
 * but of a long line of bytes, which a GPU sorts by counting. */
void ir_optimize(Function *function);

void fuse_accumulators(Function *function);
void unbatch_dots(Function *function);
void expand_sorts(Function *function);
void fold(Function *function);
void recognize_windows(Function *function);
void narrow_indices(Function *function);
void hoist_invariants(Function *function);
void merge_common(Function *function);
void remove_dead(Function *function);

/* For other planners: expands those too, and optimises again if there were any. */
void expand_counting_sorts(Function *function);

/* For planners: takes the transposed problem of each dot that `gains` accepts, if its accumulator is a
 * broadcast or is carried by a loop. */
typedef bool DotTest(const Function *function, const Op *dot, const void *context);
void transpose_dots(Function *function, DotTest *gains, const void *context);

/* Visits each op in order, after its blocks, with its operands already replaced and the cursor just before
 * it. The visitor returns the op, a value to replace it, or NULL to drop it once it has given each result a
 * replacement. New ops are not visited, and neither are combiners. */
typedef Op *Visitor(Cursor *at, Op *op, void *context);
void ir_rewrite(Function *function, Visitor *visit, void *context);

/* Bounds and divisibility of a value, from its operands and the launch's facts. Nothing is known of
 * floats. */
Range range_of(const Function *function, Op *op);

/* Whether all of a value lies in [low, high]. */
bool is_between(const Function *function, Op *op, int64_t low, int64_t high);

static inline bool fits_i32(const Function *function, Op *op) {
  return is_between(function, op, INT32_MIN, INT32_MAX);
}

/* Whether a FOR counts upwards, between bounds that leave room to compute with them and its step. */
bool has_moderate_bounds(const Function *function, const Op *loop);

/* Which bounds checks one axis of a memory op needs: against 0, and against its limit. The range analysis has
 * proved the others to pass. */
typedef struct AxisChecks {
  bool below, above;
} AxisChecks;
AxisChecks needed_bounds_checks(const Function *function, const Op *access, int axis);

#endif
