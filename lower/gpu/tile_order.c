/* Which programs a block runs, and in what order. */
#include "lower/gpu/emission.h"

/* Returns the remainder, and leaves the quotient. */
static Val split_off(Emitter *em, Val *number, Val count) {
  Val rest = binary(em, LLVMUDiv, *number, count),
      part = binary(em, LLVMSub, *number, binary(em, LLVMMul, rest, count));
  *number = rest;
  return part;
}

/* `counts` are the grid's sizes, with the two programs of a cluster counted as one. */
static void set_pids(RoleEmitter *gpu, Val number, const Val *counts) {
  Emitter *em = gpu->em;
  Val *pid = gpu->arguments.pid, in_plane = split_off(em, &number, binary(em, LLVMMul, counts[0], counts[1]));
  Val first_row = const_i64(em, 0), rows = counts[0];
  int height = gpu->plan->group_rows >> (gpu->plan->cluster_axis == 0);
  if (height) {
    Val group = in_plane, group_rows = signed_min(em, counts[0], const_i64(em, height));
    in_plane = split_off(em, &group, binary(em, LLVMMul, group_rows, counts[1]));
    first_row = binary_by(em, LLVMMul, group, height);
    rows = signed_min(em, binary(em, LLVMSub, counts[0], first_row), group_rows);
  }
  pid[0] = binary(em, LLVMAdd, first_row, split_off(em, &in_plane, rows));
  pid[1] = in_plane;
  pid[2] = number;
}

/* The programs along a sloped axis form a *line*, as those of one head do in causal attention. Lines go in groups
 * that last a few rounds, and whose operands stay in the cache. Within a group, the programs are sorted by length.
 * Groups fall and rise in turn, so that the lengths in any two rounds are close, and the last group falls. */
static void set_sorted_pids(RoleEmitter *gpu, Val number, const Val *counts, Val blocks) {
  enum { ROUNDS_IN_GROUP = 4 };
  Emitter *em = gpu->em;
  int axis = gpu->plan->sloped_axis, inner = axis == 0 ? 1 : 0, outer = axis == 2 ? 1 : 2;
  Val group_lines = binary(em, LLVMUDiv, binary_by(em, LLVMMul, blocks, ROUNDS_IN_GROUP), counts[axis]);
  group_lines = signed_max(em, group_lines, const_i64(em, 1));
  Val rank = split_off(em, &number, binary(em, LLVMMul, group_lines, counts[axis]));
  Val line = binary(em, LLVMMul, number, group_lines);
  Val lines_left = binary(em, LLVMSub, binary(em, LLVMMul, counts[inner], counts[outer]), line);
  Val later_groups = binary(em, LLVMUDiv, binary_by(em, LLVMSub, lines_left, 1), group_lines);
  line = binary(em, LLVMAdd, line, split_off(em, &rank, signed_min(em, group_lines, lines_left)));
  Val is_reversed = resize(em, binary_by(em, LLVMXor, later_groups, gpu->plan->slopes_up), 1);
  Val *pid = gpu->arguments.pid;
  pid[axis] =
      choose(em, is_reversed, binary(em, LLVMSub, binary_by(em, LLVMSub, counts[axis], 1), rank), rank);
  pid[inner] = split_off(em, &line, counts[inner]);
  pid[outer] = line;
}

Loop begin_programs(RoleEmitter *gpu) {
  Emitter *em = gpu->em;
  const GpuEntry *entry = gpu->entry;
  if (!gpu->plan->launch.persistent_group) {
    for (int axis = 0; axis < 3; axis++)
      gpu->arguments.pid[axis] =
          binary(em, LLVMAdd, entry->slots[SLOT_FIRST_PID + axis], resize(em, entry->block[axis], 64));
    return (Loop){0};
  }
  int cluster_axis = gpu->plan->cluster_axis, is_clustered = cluster_axis >= 0;
  const Val *programs = entry->slots + SLOT_PROGRAMS;
  Val counts[3];
  for (int axis = 0; axis < 3; axis++)
    counts[axis] = binary_by(em, LLVMLShr, binary_by(em, LLVMAdd, programs[axis], axis == cluster_axis),
                             axis == cluster_axis);
  Val total = binary(em, LLVMMul, binary(em, LLVMMul, counts[0], counts[1]), counts[2]);
  Val block = resize(em, binary_by(em, LLVMLShr, entry->block[0], is_clustered), 64),
      blocks = resize(em, binary_by(em, LLVMLShr, entry->blocks, is_clustered), 64);
  Loop rounds = begin_range(em, const_i64(em, 0), const_i64(em, INT64_MAX), 1);
  /* Every other round runs backwards, which evens out programs whose work grows with their number. */
  Val place = choose(em, resize(em, rounds.index, 1),
                     binary(em, LLVMSub, binary_by(em, LLVMSub, blocks, 1), block), block);
  Val number = binary(em, LLVMAdd, binary(em, LLVMMul, rounds.index, blocks), place);
  continue_if(em, rounds, compare(em, LLVMIntULT, number, total));
  if (gpu->plan->sloped_axis >= 0)
    set_sorted_pids(gpu, number, counts, blocks);
  else
    set_pids(gpu, number, counts);
  /* If the count is odd, both blocks of the last cluster run the same program. */
  if (is_clustered) {
    Val *pid = &gpu->arguments.pid[cluster_axis];
    *pid =
        signed_min(em, binary(em, LLVMOr, binary_by(em, LLVMShl, *pid, 1), resize(em, cluster_rank(gpu), 64)),
                   binary_by(em, LLVMSub, programs[cluster_axis], 1));
  }
  return rounds;
}
