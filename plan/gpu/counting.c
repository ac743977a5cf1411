/* Counting in shared memory, which is what a radix sort is made of: histograms, and sorts of bytes. */
#include "plan/gpu/planner.h"

/* Adds a step that writes the first `bytes` of the scratch, and the barrier after it. */
static GpuStep *add_scratch_step(RolePlanner *r, GpuStepKind kind, int input_count, const GpuTile **inputs,
                                 int bytes) {
  claim_scratch(r, bytes);
  GpuStep *step = add_step(r, kind, input_count, inputs);
  add_barrier(r);
  return step;
}

/* Histograms */

GpuStep *sum_into_bins(RolePlanner *r, const Op *op, int axis) {
  int count = bin_count(r->kernel->function, op, axis), bytes = count * bytes_of(op->type.element);
  const Layout *working = &layouts_of(r, op)->working;
  add_scratch_step(r, GPU_STEP_CLEAR_BINS, 0, NULL, bytes)->bin_count = count;
  const GpuTile *terms[] = {tile_of(r, access_index(op, axis), working),
                            tile_of(r, access_value(op, 0), working)};
  add_scratch_step(r, GPU_STEP_ADD_TO_BINS, 2, terms, bytes)->bin_count = count;

  Type bins = {op->type.element, 1, {count}};
  Layout layout = blocked_layout(bins, r->role->group, 0, 1);
  GpuStep *read = add_step(r, GPU_STEP_READ_BINS, 0, NULL);
  add_result(r, read, with_element(bins, KILN_I32), &layout);
  add_result(r, read, bins, &layout);
  r->scratch_in_use = true;
  return read;
}

/* Sorts of bytes */

void plan_counting_sort(RolePlanner *r, const Op *op) {
  Layout layout = striped_layout(op->type, r->role->group);
  CountingSortScratch scratch = counting_sort_scratch(op->type, r->role->group);
  const GpuTile *bytes = tile_of(r, arg(op, 0), &layout);
  GpuStep *count = add_scratch_step(r, GPU_STEP_COUNT_BYTES, 1, &bytes, scratch.bytes);
  const GpuTile *ranks = add_result(r, count, with_element(op->type, KILN_I32), &layout);
  add_scratch_step(r, GPU_STEP_PLACE_BYTES, 2, (const GpuTile *[]){bytes, ranks}, scratch.bytes);
  r->scratch_in_use = true;
}

const GpuTile *read_sorted_order(RolePlanner *r, const Op *op, const Layout *layout) {
  SharedLayout plain = plain_shared(with_element(op->type, KILN_U16));
  SharedAccess read = plan_shared_read(r->kernel->machine, &plain, layout, 0);
  GpuStep *step = add_step(r, GPU_STEP_READ_ORDER, 0, NULL);
  step->shared.access = arena_copy(r->kernel->function->arena, &read, 1, sizeof read);
  return add_result(r, step, op->type, layout);
}
