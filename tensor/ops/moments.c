#include "tensor/ops/moments.h"

#include "base/bits.h"
#include "tensor/ops/reduction_pass.h"

#include <math.h>

extern const char moments_text[];
static OpKernel moments = {.text = moments_text, .name = "moments", .is_untimed = true},
                partial_moments = {.text = moments_text, .name = "partial_moments", .is_untimed = true},
                join_moments = {.text = moments_text, .name = "join_moments", .is_untimed = true};

enum {
  ELEMENTS_IN_WARP = 256, /* Of a piece. With more, the accumulators would leave room for too few warps. */
  FEWEST_TERMS_IN_PART = 256,        /* Then the parts are little beside the elements of a result. */
  MOST_TERMS_IN_LANE = 512,          /* Then their rounding errors do not show. */
  FEWEST_ELEMENTS_IN_PART = 1 << 14, /* Less work does not pay for the launch that joins the parts. */
};

/* The accumulators' extents along M, B and N, and how many pieces of that shape make a tile. */
typedef struct MomentTile {
  int64_t rows, kept, along, steps;
} MomentTile;

/* A prefetcher wants one run of memory at a time, and few accumulators stay in the nearest cache. */
static MomentTile narrow_tile(const int64_t *shape, bool by_rows) {
  if (!by_rows)
    return (MomentTile){1, shape[1] <= 8 ? 8 : shape[1] <= 128 ? 64 : 256, 8, 1};
  if (shape[3] <= 64)
    return (MomentTile){1, 8, shape[3] <= 8 ? 8 : 64, 1};
  return (MomentTile){1, 1, shape[3] <= 256 ? round_up(shape[3], 32) : shape[3] <= 512 ? 512 : 1024, 1};
}

/* Without a prefetcher, only the size of a tile keeps enough loads in flight. Its steps add loads, but no
 * registers for accumulators. */
static MomentTile wide_tile(const int64_t *shape, bool by_rows) {
  enum { PIECE = 1024, STEPS = 4, RUN = 64 };
  if (!by_rows) {
    int64_t kept = shape[1] <= 8 ? 8 : shape[1] <= 128 || shape[1] % 256 ? RUN : 256;
    return (MomentTile){1, kept, 2 * PIECE / kept, shape[3] >= 256 ? STEPS : 1};
  }
  if (shape[2] < PIECE / RUN && shape[3] >= (int64_t)PIECE * STEPS)
    return (MomentTile){1, 1, PIECE, STEPS};
  int64_t along = shape[3] <= 8 ? 8 : RUN, steps = shape[3] <= 2 * along ? 1 : STEPS;
  int64_t rest = (steps == 1 ? 2 * PIECE : PIECE) / along;
  bool takes_rows = shape[2] >= rest || shape[2] > shape[1];
  return (MomentTile){takes_rows ? rest : 1, takes_rows ? 1 : rest, along, steps};
}

MomentTiling moment_tiling(const OpCall *op, const kiln_tensor *x) {
  if (!op_ok(op))
    return (MomentTiling){.parts = 1};
  const int64_t *shape = x->layout.shape;
  bool by_rows = !is_contiguous_along(&x->layout, 1) || is_contiguous_along(&x->layout, 3);
  MomentTile tile = op->device->prefetches ? narrow_tile(shape, by_rows) : wide_tile(shape, by_rows);
  int64_t tiles = ceil_div(shape[2], tile.rows) * ceil_div(shape[3], tile.along * tile.steps);
  int64_t programs = max64(shape[0] * ceil_div(shape[1], tile.kept), 1);
  int64_t elements = tiles * tile.rows * tile.kept * tile.along * tile.steps;
  /* A program that keeps columns has many results to finish, and a tile large enough to hide latency. */
  int64_t wanted = plenty_of_programs(op->device) / (by_rows || op->device->prefetches ? 1 : 4);
  int64_t parts = min64(wanted / programs, elements / FEWEST_ELEMENTS_IN_PART);
  parts = min64(parts, shape[2] * shape[3] / FEWEST_TERMS_IN_PART);
  parts = max64(parts, ceil_div(tiles * tile.steps, MOST_TERMS_IN_LANE));
  return (MomentTiling){by_rows,
                        parts > 1 ? ceil_div(tiles, ceil_div(tiles, parts)) : 1, /* Each part gets a tile. */
                        {{"BY_ROWS", by_rows},
                         {"BM", tile.rows},
                         {"BP", by_rows ? tile.kept : tile.along},
                         {"BQ", by_rows ? tile.along : tile.kept},
                         {"STEPS", tile.steps},
                         {"FOLDS", by_rows && op->device->prefetches && tile.kept == 1},
                         {"gpu.warps", ceil_div(tile.rows * tile.kept * tile.along, ELEMENTS_IN_WARP)}}};
}

kiln_tensor *in_tile_order(kiln_tensor *x, const MomentTiling *tiling) {
  return kiln_permute_dims(x, tiling->is_by_rows ? (int[]){0, 2, 1, 3} : (int[]){0, 2, 3, 1}, 4);
}

Moments op_moments(OpCall *op, kiln_tensor *x, MomentsProblem problem) {
  MomentTiling tiling = moment_tiling(op, x);
  const int64_t *shape = x->layout.shape;
  int64_t results = shape[1] / problem.group;
  Moments y = {op_empty(op, KILN_SHAPE(shape[0], results), problem.type),
               op_empty(op, KILN_SHAPE(problem.normalizes ? 2 : 0, shape[0], results), problem.accumulator)};
  kiln_tensor *tiled = in_tile_order(x, &tiling);
  const OpDefine *tile = tiling.tile, normalizes = {"NORMALIZES", problem.normalizes};
  ReductionPass pass = {REDUCE_VARIANCE, problem.accumulator, x, tiling.parts,
                        .is_private = problem.normalizes || problem.group > 1};
  find_sibling_pass(op, &pass);
  tiling.parts = pass.parts;
  if (tiling.parts == 1 && problem.group == 1) {
    launch_pass(
        op, &pass,
        &(OpLaunch){
            &moments, problem.accumulator,
            TENSORS(tiled, y.statistics, y.variances, kiln_scalar(problem.divisor), kiln_scalar(problem.eps)),
            .inlined = 1 << 0,
            DEFINES(tile[0], tile[1], tile[2], tile[3], tile[4], tile[5], tile[6], normalizes)},
        2);
    return y;
  }

  int64_t count = problem.group * shape[2] * shape[3];
  double unit = ldexp(1, ceil_log2(max64(count, 1)));
  kiln_tensor *parts = op_empty(op, KILN_SHAPE(4, shape[0], shape[1], tiling.parts), KILN_F64);
  launch_pass(op, &pass,
              &(OpLaunch){&partial_moments,
                          problem.accumulator,
                          TENSORS(tiled, parts, kiln_scalar(unit)),
                          .inlined = 1 << 0,
                          {tile, COUNT_OF(tiling.tile)}},
              1);
  parts = kiln_reshape(parts, KILN_SHAPE(4, shape[0], results, problem.group * tiling.parts));
  op_launch(op, &(OpLaunch){&join_moments, problem.accumulator,
                            TENSORS(parts, y.statistics, y.variances, kiln_scalar((double)count / unit),
                                    kiln_scalar(problem.divisor / unit), kiln_scalar(problem.eps)),
                            .defines = DEFINES(normalizes)});
  return y;
}
