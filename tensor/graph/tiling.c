/* The shape of an elementwise launch: as few axes as its tensors allow, and a tile that suits them. There are
 * only a few kinds of tile, so that new sizes seldom mean new code. */
#include "base/bits.h"
#include "tensor/graph/fusion.h"

#include <stdlib.h>

extern const char pointwise_text[];
static OpKernel low_rank = {.text = pointwise_text, .name = "elementwise", .is_untimed = true};
static OpKernel high_rank = {.text = pointwise_text, .name = "elementwise_nd", .is_untimed = true};

enum { LOW_RANK = 3, TILE_ELEMENTS = 2048, ROW_TILE_ELEMENTS = 1024, TRANSPOSED_SIDE = 64 };

/* A run of the space's axes that act as one. Its strides are those of `inner`, the last of them. Only `outer`,
 * the first, may be cut into parts. */
typedef struct MergedAxis {
  int64_t size;
  int outer, inner;
} MergedAxis;

static bool has_strides(const FusionGroup *group, int step) {
  StepKind kind = group->steps[step].kind;
  return kind == STEP_LOAD || kind == STEP_STORE || kind == STEP_POSITION;
}

static bool continues(const FusionGroup *group, int outer, int inner) {
  for (int i = 0; i < group->step_count; i++) {
    const Strided *layout = &group->values[i].layout;
    if (group->steps[i].kind == STEP_PART && group->steps[i].axes >> inner & 1)
      return false;
    if (has_strides(group, i) && layout->shape[outer] > 1 &&
        layout->strides[outer] != layout->strides[inner] * group->space.shape[inner])
      return false;
  }
  return true;
}

/* Appends the runs of those axes, in the order given. Returns the new count. */
static int add_runs(const FusionGroup *group, const int *order, unsigned axes, MergedAxis *runs, int count) {
  for (int i = 0, first = count; i < group->space.rank; i++) {
    int axis = order[i];
    int64_t size = group->space.shape[axis];
    if (size == 1 || !(axes >> axis & 1))
      continue;
    if (count > first && continues(group, runs[count - 1].inner, axis))
      runs[count - 1] = (MergedAxis){runs[count - 1].size * size, runs[count - 1].outer, axis};
    else
      runs[count++] = (MergedAxis){size, axis, axis};
  }
  return count;
}

/* The run along which a loaded tensor is contiguous while the last strides through it; or -1. */
static int transposed_run(const FusionGroup *group, const MergedAxis *runs, int count) {
  for (int i = 0; i < group->step_count; i++) {
    const int64_t *strides = group->values[i].layout.strides;
    if (group->steps[i].kind != STEP_LOAD || llabs(strides[runs[count - 1].inner]) <= 1)
      continue;
    for (int run = 0; run < count - 1; run++)
      if (strides[runs[run].inner] == 1)
        return run;
  }
  return -1;
}

static void move_to_tile(MergedAxis *runs, int count, int run) {
  MergedAxis moved = runs[run];
  for (; run < count - 2; run++)
    runs[run] = runs[run + 1];
  runs[run] = moved;
}

/* Where the lanes past a row's end take time, a narrow tile wastes fewer. Elsewhere the tile is wide, so that
 * memory is read in order. */
static int64_t row_width(const FusionGroup *group, int64_t length) {
  if (length <= 8)
    return 8;
  if (group->backend->traits.pays_for_idle_lanes)
    return length <= 192 ? 64 : 512;
  return length <= 64 ? 64 : length <= 256 ? 256 : length <= 512 ? 512 : TILE_ELEMENTS;
}

/* Picks the tile, which spans the last two runs, and may bring another there. */
static void choose_tile(FusionGroup *group, MergedAxis *runs, int count) {
  int64_t length = count ? runs[count - 1].size : 1, width = TILE_ELEMENTS, height = 1;
  int second = count > 1 && !group->row_axes ? transposed_run(group, runs, count) : -1;
  if (group->row_axes) {
    width = (int64_t)1 << ceil_log2(length);
    height = max64(1, ROW_TILE_ELEMENTS / width);
  } else if (second >= 0) {
    width = length <= 8 ? 8 : TRANSPOSED_SIDE;
    height = TRANSPOSED_SIDE * TRANSPOSED_SIDE / width;
  } else if (count > 1) {
    width = row_width(group, length);
    height = TILE_ELEMENTS / width;
  }
  if (second < 0 && count > 1) {
    second = count - 2;
    for (int run = count - 3; run >= 0; run--)
      second = runs[second].size < height && runs[run].size > runs[second].size ? run : second;
  }
  if (second >= 0)
    move_to_tile(runs, count, second);
  group->tile[0] = (OpDefine){"HEIGHT", height};
  group->tile[1] = (OpDefine){"WIDTH", width};
  group->defines = (OpDefines){group->tile, 2};
}

/* How many elements of the run one position on its outer axis stands for. */
static int64_t outer_unit(const FusionGroup *group, const MergedAxis *run) {
  return run->size / group->space.shape[run->outer];
}

static void regroup(const FusionGroup *group, Strided *layout, const MergedAxis *runs, int count, int rank) {
  Strided merged;
  layout_start(&merged, rank, layout->offset);
  for (int axis = 0; axis < rank; axis++) {
    int run = axis - (rank - count);
    merged.shape[axis] = run < 0 ? 1 : layout->shape[runs[run].outer] * outer_unit(group, &runs[run]);
    merged.strides[axis] = run < 0 ? 0 : layout->strides[runs[run].inner];
  }
  *layout = merged;
}

static void regroup_part(FusionGroup *group, int step, const MergedAxis *runs, int count, int rank) {
  VirtualStep *part = &group->steps[step];
  int run = 0;
  while (run < count - 1 && part->axes != 1U << runs[run].outer)
    run++;
  part->axes = (uint16_t)(1U << (rank - count + run));
  if (part->operand_count && count > 0)
    group->values[step - 1].scalar.bits *= (Bits)outer_unit(group, &runs[run]);
}

bool group_choose_tiles(FusionGroup *group, const Strided *result) {
  int order[KILN_MAX_RANK];
  layout_order(result, order);
  MergedAxis runs[KILN_MAX_RANK];
  int outer = add_runs(group, order, ~group->row_axes, runs, 0);
  int count = add_runs(group, order, group->row_axes, runs, outer);
  if (count > outer + 1)
    return false;
  choose_tile(group, runs, count);
  int rank = count <= LOW_RANK ? LOW_RANK : KILN_MAX_RANK;
  group->kernel = count <= LOW_RANK ? &low_rank : &high_rank;
  /* Only the padding after a row's end can spoil its reduction: rows past the last are never stored. */
  bool pads_rows = count && runs[count - 1].size < group->tile[1].value;
  for (int i = 0; i < group->step_count; i++)
    if (has_strides(group, i))
      regroup(group, &group->values[i].layout, runs, count, rank);
    else if (group->steps[i].kind == STEP_PART)
      regroup_part(group, i, runs, count, rank);
    else if (group->steps[i].kind == STEP_INSIDE)
      group->steps[i].axes = (uint16_t)((unsigned)pads_rows << (rank - 1));
  regroup(group, &group->space, runs, count, rank);
  return true;
}
