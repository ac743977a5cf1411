#include "tensor/ops/reduction_pass.h"

#include "base/bits.h"
#include "tensor/graph/fusion.h"

#include <stdlib.h>

extern const char reduction_siblings_text[];
static OpKernel siblings_kernel = {
    .text = reduction_siblings_text, .name = "sibling_reductions", .is_untimed = true};

enum {
  PLAIN_SLOTS = MAX_REDUCERS - 1, /* The kernel's last slot is for a variance. */
  NO_REDUCTION = -1,
  RECENT_NODES = 64,
  MOST_TILES_IN_PART = 1024, /* Then a lane's rounding errors show in no kind of reduction. */
};

bool is_contiguous_along(const Strided *layout, int axis) {
  return layout->shape[axis] > 1 && llabs(layout->strides[axis]) == 1;
}

Tiling reduction_tiling(const Strided *x, bool is_wide) {
  if (!is_contiguous_along(x, 1) || is_contiguous_along(x, 3)) {
    int64_t along = x->shape[3] <= 8 ? 8 : x->shape[3] <= 256 ? 64 : 1024;
    return (Tiling){false, 1024 / along, along};
  }
  int64_t kept = x->shape[1] <= 8 ? 8 : is_wide && x->shape[1] > 128 ? 1024 : 32;
  return (Tiling){true, kept, (kept == 1024 ? 4096 : 2048) / kept};
}

static Strided pass_layout(const Strided *x, bool is_by_columns) {
  return layout_permute(x, is_by_columns ? (int[]){0, 2, 3, 1} : (int[]){0, 2, 1, 3});
}

kiln_tensor *in_pass_order(OpCall *op, kiln_tensor *x, bool is_by_columns) {
  Strided layout = pass_layout(&x->layout, is_by_columns);
  return op_view(op, x, &layout);
}

/* Wide strips suit a prefetcher, if there are enough of them for the cores. */
static Tiling shared_tiling(const OpCall *op, const Strided *x, int64_t parts) {
  Tiling wide = reduction_tiling(x, true);
  bool has_enough = parts * x->shape[0] * ceil_div(x->shape[1], wide.kept) >= op->device->cores;
  return reduction_tiling(x, op->device->prefetches && has_enough);
}

/* Finding a sibling */

typedef struct InputWalk {
  uint64_t visit;
  int64_t least_size; /* A smaller node, such as a bias, is not worth a shared pass. */
  int budget, depth;  /* The depth is that of the deepest pending kernel node that has been met. */
} InputWalk;

static void mark_inputs(InputWalk *walk, GraphNode *node) {
  if (node->size >= walk->least_size)
    node->visit = walk->visit;
  if (node->kind == GRAPH_OUTPUT || walk->budget-- <= 0) {
    walk->depth = (int)max64(walk->depth, node->kind == GRAPH_OUTPUT ? node->depth : INT32_MAX);
    return;
  }
  for (int i = 0; i < node->operand_count; i++)
    mark_inputs(walk, node->operands[i].node);
}

static bool reads_marked(const InputWalk *walk, const GraphNode *node, int *budget) {
  bool does = node->visit == walk->visit;
  for (int i = 0; node->kind == GRAPH_POINTWISE && i < node->operand_count && !does && (*budget)-- > 0; i++)
    does = reads_marked(walk, node->operands[i].node, budget);
  return does;
}

static bool can_share(const OpCall *op, const ReductionPass *pass, const KernelNode *other,
                      const InputWalk *walk) {
  const Strided *x = &pass->x->layout;
  const SharedPass *shared = &other->pass;
  Tiling tiling = shared_tiling(op, x, shared->parts);
  Strided layout = pass_layout(x, tiling.is_by_columns);
  bool is_variance = pass->kind == REDUCE_VARIANCE, reads_the_same = false;
  int free_slots = is_variance ? 1 : PLAIN_SLOTS;
  for (int i = 0; i < shared->count; i++) {
    free_slots -= (shared->reducers[i].kind == REDUCE_VARIANCE) == is_variance;
    reads_the_same |=
        reads_marked(walk, other->args[shared->reducers[i].input].edge.node, &(int){MAX_FUSED_NODES});
  }
  return reads_the_same && free_slots > 0 && other->type == pass->accumulator &&
         shared->is_by_columns == tiling.is_by_columns &&
         layout_same_shape(&layout, &other->args[0].edge.layout) &&
         x->shape[2] * ceil_div(x->shape[3], tiling.along) <= shared->parts * MOST_TILES_IN_PART;
}

/* An input that depends on a kernel node is deeper than it, so a sibling that is deeper than all of them is safe
 * to join. */
void find_sibling_pass(OpCall *op, ReductionPass *pass) {
  kiln_backend *backend = op->backend;
  if (!op_ok(op) || !backend->fuses || backend->is_autotuning || !size_of(pass->x) || pass->is_private)
    return;
  InputWalk walk = {++backend->visits, ceil_div(size_of(pass->x), 2), .budget = MAX_FUSED_NODES};
  mark_inputs(&walk, unaliased(pass->x->node));
  GraphNode *node = backend->newest;
  for (int i = 0; node && i < RECENT_NODES; i++, node = node->older)
    if (node->producer && node->producer->pass.count && node->depth > walk.depth &&
        node->is_traced == is_traced(pass->x) && can_share(op, pass, node->producer, &walk)) {
      pass->sibling = node;
      pass->parts = node->producer->pass.parts;
      return;
    }
}

/* Sharing its launch */

/* The kernel's arguments and defines: an input, an output and a divisor for each slot, and then the parts of a
 * variance. A slot reads the input of its SOURCE, so that equal ones are loaded once. */
typedef struct SharedLaunch {
  kiln_tensor *args[3 * MAX_REDUCERS + 1];
  int64_t kinds[MAX_REDUCERS], sources[MAX_REDUCERS];
  SharedPass pass;
} SharedLaunch;

static void fill_slot(SharedLaunch *launch, ReductionKind kind, kiln_tensor *x, kiln_tensor *y,
                      kiln_tensor *divisor) {
  int slot = kind == REDUCE_VARIANCE ? PLAIN_SLOTS : 0;
  while (launch->kinds[slot] != NO_REDUCTION)
    slot++;
  Reducer reducer = {(uint8_t)kind, (uint8_t)(3 * slot), (uint8_t)(3 * slot + 1), (uint8_t)(3 * slot + 2)};
  for (int i = 0; i < launch->pass.count; i++) {
    const kiln_tensor *other = launch->args[launch->pass.reducers[i].input];
    if (other->node == x->node && layout_equal(&other->layout, &x->layout))
      reducer.input = launch->pass.reducers[i].input;
  }
  if (y->layout.rank == 4)
    reducer.output = 3 * MAX_REDUCERS;
  launch->args[reducer.input] = x;
  launch->args[reducer.output] = y->layout.rank == 2 ? kiln_expand_dims(y, 0) : y;
  launch->args[reducer.divisor] = divisor;
  launch->kinds[slot] = kind;
  launch->sources[slot] = reducer.input / 3;
  launch->pass.reducers[launch->pass.count++] = reducer;
}

static void fill_slots_from(OpCall *op, SharedLaunch *launch, const KernelNode *sibling) {
  for (int i = 0; i < sibling->pass.count && op_ok(op); i++) {
    Reducer reducer = sibling->pass.reducers[i];
    const Edge *x = &sibling->args[reducer.input].edge, *y = &sibling->args[reducer.output].edge;
    double divisor =
        reducer.divisor ? bits_to_double(KILN_F64, sibling->args[reducer.divisor].scalar.bits) : 1;
    kiln_tensor *input = op_tensor(op, x->node, &x->layout), *output = op_tensor(op, y->node, &y->layout);
    fill_slot(launch, reducer.kind, input, output, kiln_scalar(divisor));
  }
}

/* What no slot uses is a constant, or has no elements. */
static void fill_idle_args(OpCall *op, SharedLaunch *launch, const ReductionPass *pass, const Strided *x) {
  int64_t outer = pass->x->layout.shape[0], kept = pass->x->layout.shape[1];
  for (int i = 0; i < COUNT_OF(launch->args); i++) {
    if (launch->args[i])
      continue;
    if (i == 3 * MAX_REDUCERS)
      launch->args[i] = op_empty(op, KILN_SHAPE(0, outer, kept, pass->parts), KILN_F64);
    else if (i % 3 == 0)
      launch->args[i] =
          kiln_broadcast_to(op_cast(op, kiln_scalar_int(0), pass->accumulator), x->shape, x->rank);
    else
      launch->args[i] =
          i % 3 == 1 ? op_empty(op, KILN_SHAPE(0, outer, kept), pass->accumulator) : kiln_scalar(1);
  }
}

static void join_sibling(OpCall *op, const ReductionPass *pass, kiln_tensor *x, kiln_tensor *y,
                         kiln_tensor *divisor) {
  Tiling tiling = shared_tiling(op, &pass->x->layout, pass->parts);
  bool by_columns = tiling.is_by_columns;
  SharedLaunch shared = {.kinds = {NO_REDUCTION, NO_REDUCTION, NO_REDUCTION, NO_REDUCTION},
                         .pass = {pass->parts, by_columns}};
  fill_slots_from(op, &shared, pass->sibling->producer);
  fill_slot(&shared, pass->kind, op_operand(op, x), y, divisor);
  fill_idle_args(op, &shared, pass, &x->layout);
  const int64_t *kinds = shared.kinds, *sources = shared.sources;
  op_relaunch(op, pass->sibling,
              &(OpLaunch){&siblings_kernel,
                          pass->accumulator,
                          {shared.args, COUNT_OF(shared.args)},
                          .inlined = 1 << 0 | 1 << 3 | 1 << 6 | 1 << 9,
                          DEFINES({"AXIS", !by_columns}, {"BP", by_columns ? tiling.along : tiling.kept},
                                  {"BQ", by_columns ? tiling.kept : tiling.along}, {"KIND0", kinds[0]},
                                  {"KIND1", kinds[1]}, {"KIND2", kinds[2]}, {"KIND3", kinds[3]},
                                  {"SOURCE0", sources[0]}, {"SOURCE1", sources[1]}, {"SOURCE2", sources[2]},
                                  {"SOURCE3", sources[3]})});
  if (op_ok(op))
    y->node->producer->pass = shared.pass;
}

void launch_pass(OpCall *op, const ReductionPass *pass, const OpLaunch *launch, int output) {
  kiln_tensor *const *args = launch->args.items, *y = args[output];
  int divisor = pass->kind >= REDUCE_MEAN ? output + 1 : 0;
  if (pass->sibling && op_ok(op)) {
    join_sibling(op, pass, args[0], y, divisor ? args[divisor] : kiln_scalar(1));
    return;
  }
  op_launch(op, launch);
  if (op_ok(op) && y->node->producer && !pass->is_private)
    y->node->producer->pass = (SharedPass){pass->parts,
                                           reduction_tiling(&pass->x->layout, false).is_by_columns,
                                           1,
                                           {{(uint8_t)pass->kind, 0, (uint8_t)output, (uint8_t)divisor}}};
}
