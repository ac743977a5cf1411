/* Reductions over any axes. The axes are merged into the four that kernels/reductions.kiln takes. The
 * algorithms differ in their tile, and in whether a second pass joins partial results. */
#include "base/bits.h"
#include "tensor/graph/fusion.h"
#include "tensor/ops/along.h"
#include "tensor/ops/moments.h"
#include "tensor/ops/reduction_pass.h"

#include <math.h>

extern const char reductions_text[];
#define ROUTINE(routine) {.text = reductions_text, .name = #routine, .is_untimed = true}
static OpKernel value_kernel = ROUTINE(reduction), position_kernel = ROUTINE(arg_reduction),
                mean_kernel = ROUTINE(mean);

enum {
  LONGEST_FUSED_ROW = 16384,
  MOST_TILES_IN_PART = 4096, /* Then a lane adds few enough terms for a float sum not to stall. */
  MOST_TILES_IN_MEAN = 256,  /* Then a mean's rounding errors do not show in a variance. */
  FEWEST_TILES_IN_PART = 4,
  PLENTY_OF_PROGRAMS = 1024,
  SMALLEST_AUTOTUNED = 1 << 15,
};

typedef struct ReductionProblem {
  ReductionKind kind;
  bool finds_position;
  kiln_type accumulator, type;
  double divisor; /* A mean divides its sum by this. */

  kiln_tensor *x;  /* It is viewed as [A, B, M, N], of which M and N are reduced. */
  bool is_swapped; /* The result is in the order [B, A]. */
  ReductionPass pass;
} ReductionProblem;

static bool is_mean(const ReductionProblem *problem) {
  return problem->kind == REDUCE_MEAN || problem->kind == REDUCE_MEAN_SQUARE;
}

/* The shape of the problem */

/* Views the group's axes as two. `keeps_last` leaves its last axis by itself, if there is room for that. */
static bool as_two_axes(const Strided *group, bool keeps_last, int64_t *shape, int64_t *strides) {
  Strided merged = layout_merge(group);
  int64_t last = group->rank ? group->shape[group->rank - 1] : 1;
  if (merged.rank > 2)
    return false;
  for (int i = 0; i < 2; i++) {
    int axis = merged.rank - 2 + i;
    shape[i] = axis < 0 ? 1 : merged.shape[axis];
    strides[i] = axis < 0 ? 0 : merged.strides[axis];
  }
  if (keeps_last && merged.rank == 1 && last > 1) {
    shape[0] = shape[1] / last;
    shape[1] = last;
    strides[0] = strides[1] * last;
  }
  return true;
}

/* x, with the kept axes before the reduced ones. Unless their order matters, those follow memory's. */
static kiln_tensor *kept_first(OpCall *op, kiln_tensor *x, unsigned axes, bool keeps_order) {
  int by_stride[KILN_MAX_RANK], order[KILN_MAX_RANK], count = 0;
  layout_order(&x->layout, by_stride);
  for (int axis = 0; axis < x->layout.rank; axis++)
    if (!(axes >> axis & 1))
      order[count++] = axis;
  for (int i = 0; i < x->layout.rank; i++) {
    int axis = keeps_order ? i : by_stride[i];
    if (axes >> axis & 1)
      order[count++] = axis;
  }
  Strided layout = layout_permute(&x->layout, order);
  return op_view(op, x, &layout);
}

/* Merges as far as pending work on x can still be seen through the result, since that then fuses. */
static bool as_four_axes(const kiln_tensor *x, int kept_rank, Strided *result) {
  Strided groups[2] = {0};
  for (int axis = 0; axis < x->layout.rank; axis++) {
    Strided *group = &groups[axis >= kept_rank];
    group->shape[group->rank] = x->layout.shape[axis];
    group->strides[group->rank++] = x->layout.strides[axis];
  }
  if (size_of(x) == 0) {
    *result = layout_dense((int64_t[]){1, layout_size(&groups[0]), 1, layout_size(&groups[1])}, 4);
    return true;
  }
  for (unsigned keeps_last = 0; keeps_last < 4; keeps_last++) {
    Edge edge = {x->node, {4, .offset = x->layout.offset}};
    for (int i = 0; i < 2; i++)
      if (!as_two_axes(&groups[i], keeps_last >> i & 1, &edge.layout.shape[2 * i],
                       &edge.layout.strides[2 * i]))
        return false;
    bool fuses = fuses_through(&edge);
    if (fuses || keeps_last == 0)
      *result = edge.layout;
    if (fuses)
      break;
  }
  return true;
}

static bool pose(OpCall *op, ReductionProblem *problem, kiln_tensor *x, unsigned axes) {
  int kept_rank = x->layout.rank - __builtin_popcount(axes);
  Strided layout = {0};
  x = kept_first(op, x, axes, problem->finds_position);
  if (op_ok(op) && !as_four_axes(x, kept_rank, &layout)) {
    x = op_dense_copy(op, x);
    if (op_ok(op))
      as_four_axes(x, kept_rank, &layout);
  }
  problem->is_swapped = is_contiguous_along(&layout, 0) && !is_contiguous_along(&layout, 3);
  if (problem->is_swapped)
    layout = layout_permute(&layout, (int[]){1, 0, 2, 3});
  problem->x = op_view(op, x, &layout);
  return op_ok(op);
}

/* Algorithms */

static Tiling tiling_of(const ReductionProblem *problem, bool is_wide) {
  return reduction_tiling(&problem->x->layout, is_wide);
}

static int64_t program_count(const ReductionProblem *problem, Tiling tiling) {
  return problem->x->layout.shape[0] * ceil_div(problem->x->layout.shape[1], tiling.kept);
}

/* How many programs share the tiles of one result. Each gets at least one tile. */
static int64_t part_count(const ReductionProblem *problem, Tiling tiling, bool is_split) {
  int64_t tiles = problem->x->layout.shape[2] * ceil_div(problem->x->layout.shape[3], tiling.along);
  int64_t parts = ceil_div(tiles, is_mean(problem) ? MOST_TILES_IN_MEAN : MOST_TILES_IN_PART);
  if (is_split)
    parts = max64(parts, min64(PLENTY_OF_PROGRAMS / max64(program_count(problem, tiling), 1),
                               tiles / FEWEST_TILES_IN_PART));
  return parts > 1 ? ceil_div(tiles, ceil_div(tiles, parts)) : 1;
}

/* An output whose memory is [A, B, parts] in the result's order, or has the parts first. `*seen` views it as
 * the kernel does. */
static kiln_tensor *new_output(OpCall *op, const ReductionProblem *problem, int64_t parts, bool parts_first,
                               kiln_type type, kiln_tensor **seen) {
  const int64_t *x = problem->x->layout.shape;
  int a = problem->is_swapped, b = !a;
  kiln_tensor *y = parts_first ? op_empty(op, KILN_SHAPE(parts, x[a], x[b]), type)
                               : op_empty(op, KILN_SHAPE(x[a], x[b], parts), type);
  Strided layout = layout_permute(&y->layout, parts_first ? (int[]){0, 1 + a, 1 + b} : (int[]){2, a, b});
  *seen = op_view(op, y, &layout);
  return y;
}

/* The last argument of a row's function: a mean's divisor, or else the reduction's identity. */
static Literal row_argument(const ReductionProblem *problem) {
  static const double identities[] = {0, 1, INFINITY, -INFINITY, 0, 1};
  Bits bits = bits_from_double(KILN_F64, is_mean(problem) ? problem->divisor : identities[problem->kind]);
  return literal_from_bits(problem->accumulator, bits_cast(KILN_F64, bits, problem->accumulator));
}

static bool has_fusible_rows(const ReductionProblem *problem) {
  const int64_t *x = problem->x->layout.shape;
  return !problem->finds_position && !problem->is_swapped && !tiling_of(problem, false).is_by_columns &&
         x[2] == 1 && x[3] > 1 && x[3] <= LONGEST_FUSED_ROW;
}

static void offer_as_rows(OpCall *op, const ReductionProblem *problem, KernelNode *producer) {
  static OpKernel sum = ROUTINE(row_sum), prod = ROUTINE(row_prod), min = ROUTINE(row_min),
                  max = ROUTINE(row_max), mean = ROUTINE(row_mean), mean_square = ROUTINE(row_mean_square),
                  guarded_mean = ROUTINE(guarded_row_mean);
  static OpKernel *const functions[] = {&sum, &prod, &min, &max, &max, &min, &mean, &mean_square};
  producer->row_argument = row_argument(problem);
  op_check(op, embedded_routine(functions[problem->kind], &producer->row_function));
  if (problem->kind == REDUCE_MEAN)
    op_check(op, embedded_routine(&guarded_mean, &producer->guarded_row_function));
}

static kiln_tensor *reduce(OpCall *op, ReductionProblem problem, kiln_tensor *x, unsigned axes);

/* What each part of a mean divides its sum by. A power of two divides exactly, and one of about the count
 * keeps the part finite if the whole mean is. */
static double part_divisor(const ReductionProblem *problem) {
  const int64_t *x = problem->x->layout.shape;
  return ldexp(1, ceil_log2(x[2] * x[3]));
}

static kiln_tensor *join_parts(OpCall *op, const ReductionProblem *problem, kiln_tensor *values,
                               kiln_tensor *positions, int axis) {
  static OpKernel if_extreme = ROUTINE(if_extreme);
  if (is_mean(problem)) {
    ReductionProblem of_means = {REDUCE_MEAN, .accumulator = KILN_F64, .type = problem->type,
                                 .divisor = problem->divisor / part_divisor(problem)};
    return reduce(op, of_means, values, 1U << axis);
  }
  ReductionProblem of_values = {problem->kind, .accumulator = problem->accumulator,
                                .type = positions ? values->type : problem->type};
  kiln_tensor *joined = reduce(op, of_values, values, 1U << axis);
  if (!positions)
    return joined;
  joined = kiln_expand_dims(kiln_reshape(joined, values->layout.shape + (axis == 0), 2), axis);
  return reduce(op, (ReductionProblem){REDUCE_MIN, .accumulator = KILN_I64, .type = KILN_I64},
                op_pointwise(op, &if_extreme, KILN_I64, TENSORS(values, joined, positions)), 1U << axis);
}

/* Describes the launches of one algorithm. The result's elements are in row-major order, in some shape. */
static kiln_tensor *build(OpCall *op, const ReductionProblem *problem, bool is_wide, bool is_split) {
  Tiling tiling = tiling_of(problem, is_wide);
  bool by_columns = tiling.is_by_columns;
  ReductionPass pass = problem->pass;
  int64_t parts = pass.parts = pass.sibling ? pass.parts : part_count(problem, tiling, is_split);
  kiln_tensor *args[3] = {in_pass_order(op, problem->x, by_columns)};
  kiln_type part_type = is_mean(problem) ? KILN_F64 : problem->accumulator;
  kiln_type type = parts > 1 || problem->finds_position ? part_type : problem->type;
  kiln_tensor *values = new_output(op, problem, parts, by_columns, type, &args[1]), *positions = NULL;
  OpDefine defines[4] = {{"AXIS", !by_columns},
                         {"BP", by_columns ? tiling.along : tiling.kept},
                         {"BQ", by_columns ? tiling.kept : tiling.along},
                         {"KIND", problem->kind}};
  OpLaunch launch = {&value_kernel, problem->accumulator, {args, 2}, .inlined = 1 << 0, {defines, 4}};
  if (problem->finds_position) {
    launch.kernel = &position_kernel;
    positions = new_output(op, problem, parts, by_columns, KILN_I64, &args[launch.args.count++]);
  } else if (is_mean(problem)) {
    launch.kernel = &mean_kernel;
    args[launch.args.count++] = kiln_scalar(parts > 1 ? part_divisor(problem) : problem->divisor);
    defines[3] = (OpDefine){"SQUARES", problem->kind == REDUCE_MEAN_SQUARE};
  }
  launch_pass(op, &pass, &launch, 1);
  if (op_ok(op) && values->node->producer && has_fusible_rows(problem))
    offer_as_rows(op, problem, values->node->producer);
  if (parts > 1)
    return join_parts(op, problem, values, positions, by_columns ? 0 : 2);
  return positions ? positions : values;
}

static kiln_tensor *narrow_whole(OpCall *op, const void *problem) {
  return build(op, problem, false, false);
}

static kiln_tensor *narrow_split(OpCall *op, const void *problem) {
  return build(op, problem, false, true);
}

static kiln_tensor *wide_whole(OpCall *op, const void *problem) {
  return build(op, problem, true, false);
}

static kiln_tensor *wide_split(OpCall *op, const void *problem) {
  return build(op, problem, true, true);
}

/* Appends the algorithms that use one tile, the likelier winner first. Returns the new count. */
static int list_algorithms(const OpCall *op, const ReductionProblem *problem, bool is_wide,
                           Algorithm *algorithms, int count) {
  static const Algorithm all[2][2] = {{{"narrow", narrow_whole}, {"narrow, split", narrow_split}},
                                      {{"wide", wide_whole}, {"wide, split", wide_split}}};
  Tiling tiling = tiling_of(problem, is_wide);
  bool can_split = part_count(problem, tiling, true) > part_count(problem, tiling, false);
  int64_t resident_programs = (int64_t)op->device->cores * op->device->programs_per_core;
  bool is_starved = can_split && program_count(problem, tiling) < resident_programs;
  algorithms[count++] = all[is_wide][is_starved];
  if (can_split)
    algorithms[count++] = all[is_wide][!is_starved];
  return count;
}

static kiln_tensor *reduce(OpCall *op, ReductionProblem problem, kiln_tensor *x, unsigned axes) {
  if (!op_ok(op) || !pose(op, &problem, x, axes))
    return op->outermost->failure;
  /* A prefetcher is best served by a few wide strips of columns. Without one, many narrow strips are
   * better. */
  bool likes_wide = op->device->prefetches;
  problem.pass = (ReductionPass){problem.kind, problem.accumulator, problem.x,
                                 .is_private = problem.finds_position || problem.kind == REDUCE_MEAN_SQUARE ||
                                               has_fusible_rows(&problem)};
  find_sibling_pass(op, &problem.pass);
  if (size_of(problem.x) < SMALLEST_AUTOTUNED || has_fusible_rows(&problem) || problem.pass.sibling)
    return build(op, &problem, likes_wide, false);
  Algorithm algorithms[4];
  int count = list_algorithms(op, &problem, likes_wide, algorithms, 0);
  if (tiling_of(&problem, true).kept != tiling_of(&problem, false).kept)
    count = list_algorithms(op, &problem, !likes_wide, algorithms, count);
  const char *name = problem.finds_position ? "arg_reduction" : is_mean(&problem) ? "mean" : "reduction";
  return op_choose(op, name, TENSORS(problem.x), algorithms, count, &problem);
}

/* Ops */

typedef struct Reducing {
  OpCall op;
  kiln_tensor *x;
  unsigned axes;
  int64_t count; /* This many elements go into one result. */
} Reducing;

static bool begin(Reducing *r, const char *name, kiln_tensor *x, const int *axes, int axis_count) {
  if (!op_begin(&r->op, name, TENSORS(x), NO_TENSORS) ||
      !op_axes(&r->op, axes, axis_count, x->layout.rank, &r->axes))
    return false;
  r->x = x;
  r->count = 1;
  for (int axis = 0; axis < x->layout.rank; axis++)
    r->count *= r->axes >> axis & 1 ? x->layout.shape[axis] : 1;
  return true;
}

static Strided result_layout(const Reducing *r, bool keepdims) {
  int64_t shape[KILN_MAX_RANK];
  int rank = 0;
  for (int axis = 0; axis < r->x->layout.rank; axis++)
    if (keepdims || !(r->axes >> axis & 1))
      shape[rank++] = r->axes >> axis & 1 ? 1 : r->x->layout.shape[axis];
  return layout_dense(shape, rank);
}

/* Reduces `terms`, which has x's shape. */
static kiln_tensor *reduced(Reducing *r, ReductionProblem problem, kiln_tensor *terms, bool keepdims) {
  Strided layout = result_layout(r, keepdims);
  return op_view(&r->op, reduce(&r->op, problem, terms, r->axes), &layout);
}

static kiln_tensor *accumulate(const char *name, ReductionKind kind, kiln_tensor *x, const int *axes,
                               int axis_count, bool keepdims) {
  Reducing r;
  if (!begin(&r, name, x, axes, axis_count))
    return op_end(&r.op, NULL);
  ReductionProblem problem = {kind, .accumulator = KILN_BOOL, .type = r.op.bool_type};
  if (kind == REDUCE_SUM || kind == REDUCE_PROD) {
    problem.accumulator = accumulator_type(x->type);
    problem.type = is_float(x->type) ? x->type : problem.accumulator;
  }
  /* Some of the factors may overflow or underflow together, even if the product of each prefix is in
   * range. */
  return op_end(&r.op, reduced(&r, problem, x, keepdims));
}

static kiln_tensor *extreme(const char *name, ReductionKind kind, bool finds_position, kiln_tensor *x,
                            const int *axes, int axis_count, bool keepdims) {
  Reducing r;
  if (!begin(&r, name, x, axes, axis_count))
    return op_end(&r.op, NULL);
  if (r.count == 0)
    op_fail(&r.op, "an axis of size 0 has no extreme");
  if (finds_position)
    check_positions_fit(&r.op, r.count);
  if (x->type == KILN_BOOL)
    kind = kind == REDUCE_MIN ? REDUCE_ALL : REDUCE_ANY;
  ReductionProblem problem = {kind, finds_position, compute_type(x->type), .type = x->type};
  kiln_tensor *result = reduced(&r, problem, x, keepdims);
  return op_end(&r.op, finds_position ? op_cast(&r.op, result, r.op.int_type) : result);
}

static kiln_type real_type(const Reducing *r) {
  return is_float(r->x->type) ? r->x->type : r->op.float_type;
}

/* f32 holds every value of the narrower types, but not of the wider integers. */
static kiln_type moment_type(const Reducing *r) {
  return float_represents(KILN_F32, r->x->type) ? accumulator_type(real_type(r)) : KILN_F64;
}

static ReductionProblem mean_problem(const Reducing *r, ReductionKind kind, double divisor, kiln_type type) {
  return (ReductionProblem){kind, .accumulator = moment_type(r), .type = type, .divisor = divisor};
}

kiln_tensor *kiln_mean(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  Reducing r;
  if (!begin(&r, "mean", x, axes, axis_count))
    return op_end(&r.op, NULL);
  return op_end(&r.op,
                reduced(&r, mean_problem(&r, REDUCE_MEAN, (double)r.count, real_type(&r)), x, keepdims));
}

/* The first of the elements that go into each result. */
static kiln_tensor *first_elements(Reducing *r) {
  Strided layout = r->x->layout;
  for (int axis = 0; axis < layout.rank; axis++)
    if (r->axes >> axis & 1)
      layout.shape[axis] = min64(layout.shape[axis], 1);
  return op_view(&r->op, r->x, &layout);
}

/* Two passes over rows, which fuse into one launch with whatever else reads those rows. They work on half of
 * the distances from the first element, whose mean rounds in proportion to the spread, however large the
 * offset. */
static kiln_tensor *variance_of_rows(Reducing *r, double divisor, bool keepdims) {
  static OpKernel half_distance = ROUTINE(half_distance);
  kiln_type wide = moment_type(r);
  kiln_tensor *x =
      op_pointwise(&r->op, &half_distance, wide,
                   TENSORS(op_cast(&r->op, r->x, wide), op_cast(&r->op, first_elements(r), wide)));
  x = kiln_subtract(x, reduced(r, mean_problem(r, REDUCE_MEAN, (double)r->count, wide), x, true));
  return reduced(r, mean_problem(r, REDUCE_MEAN_SQUARE, divisor / 4, real_type(r)), x, keepdims);
}

kiln_tensor *kiln_var(kiln_tensor *x, const int *axes, int axis_count, double correction, bool keepdims) {
  Reducing r;
  ReductionProblem posed = {0};
  if (!begin(&r, "var", x, axes, axis_count) || !pose(&r.op, &posed, x, r.axes))
    return op_end(&r.op, NULL);
  double divisor = fmax((double)r.count - correction, 0);
  if (has_fusible_rows(&posed))
    return op_end(&r.op, variance_of_rows(&r, divisor, keepdims));
  MomentsProblem problem = {moment_type(&r), real_type(&r), divisor, .group = 1};
  kiln_tensor *variances = op_moments(&r.op, posed.x, problem).variances;
  if (posed.is_swapped)
    variances = kiln_transpose(variances, 0, 1);
  Strided result = result_layout(&r, keepdims);
  return op_end(&r.op, kiln_reshape(variances, result.shape, result.rank));
}

kiln_tensor *kiln_sum(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  return accumulate("sum", REDUCE_SUM, x, axes, axis_count, keepdims);
}

kiln_tensor *kiln_prod(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  return accumulate("prod", REDUCE_PROD, x, axes, axis_count, keepdims);
}

kiln_tensor *kiln_any(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  return accumulate("any", REDUCE_ANY, x, axes, axis_count, keepdims);
}

kiln_tensor *kiln_all(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  return accumulate("all", REDUCE_ALL, x, axes, axis_count, keepdims);
}

kiln_tensor *kiln_min(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  return extreme("min", REDUCE_MIN, false, x, axes, axis_count, keepdims);
}

kiln_tensor *kiln_max(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  return extreme("max", REDUCE_MAX, false, x, axes, axis_count, keepdims);
}

kiln_tensor *kiln_argmin(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  return extreme("argmin", REDUCE_MIN, true, x, axes, axis_count, keepdims);
}

kiln_tensor *kiln_argmax(kiln_tensor *x, const int *axes, int axis_count, bool keepdims) {
  return extreme("argmax", REDUCE_MAX, true, x, axes, axis_count, keepdims);
}
