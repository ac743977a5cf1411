/* Which operands the producer warps load ahead, and by what means. */
#include "plan/gpu/planner.h"

/* Why producers cannot run ahead to compute the tile, or NULL if they can. */
static const char *producer_obstacle(const GpuPlanner *p, const Op *tile) {
  const Analysis *analysis = &p->analysis;
  if (depends_on(analysis, tile, ON_WRITTEN_TENSOR))
    return "it depends on a tensor that the kernel writes";
  if (depends_on(analysis, tile, ON_DOT))
    return "it depends on another dot";
  if (depends_on(analysis, tile, ON_CONTROL_FLOW))
    return "it depends on a value that a loop or an `if` carries";
  if (depends_on(analysis, tile, ON_OTHER_ELEMENTS))
    return "it depends on a reduction, a scan, a slice, `concat` or `take`";
  if (!depends_on(analysis, tile, ON_READ_ONLY_TENSOR))
    return "it is not loaded from a tensor";
  if (control_dependences(analysis, tile->block) & NEEDS_CONSUMERS)
    return "it is in a `while`, or under a bound or a condition that only the consumer warps can compute";
  return NULL;
}

/* Why the kernel can have no producer warps at all, or NULL. */
static const char *specialization_obstacle(const GpuPlanner *p) {
  if (!p->machine->has.mbarriers)
    return "the target has no mbarriers";
  if (p->plan->knobs.stages < 2)
    return "gpu.stages is 1";
  if (p->plan->knobs.warps > MAX_PIPELINED_WARPS)
    return "gpu.warps is over 8, which leaves no registers for producer warps";
  return NULL;
}

bool can_pipeline(const GpuPlanner *p, const Op *tile) {
  return !producer_obstacle(p, tile) && !specialization_obstacle(p);
}

/* Whether the source is a block such as [N, H, W, C] of a tensor, as a matrix with the same last axis. One box of
 * TMA lays that out as it does a matrix's rows. */
static bool merges_windows(const GpuPlanner *p, const OperandBuffer *buffer) {
  const Op *matrix = buffer->source, *load = copied_load(buffer);
  if (load == matrix || load->code != OP_LOAD || load->block != matrix->block || load->access.gather_rank)
    return false;
  int last = load->type.rank - 1;
  return buffer->axis == 1 && load->type.shape[last] == matrix->type.shape[1] &&
         contiguity_of(p->function, load).axis == last && buffer->extents[0] == matrix->type.shape[0] &&
         box_of(buffer).rows == matrix->type.shape[0];
}

/* Why the buffer is not a plain copy of part of a tensor, or NULL if it is. */
static const char *copy_obstacle(const GpuPlanner *p, const OperandBuffer *buffer) {
  bool is_block = merges_windows(p, buffer);
  const Op *load = is_block ? copied_load(buffer) : buffer->source;
  if (load->code != OP_LOAD)
    return "it is computed after it is loaded";
  const TensorFacts *facts = access_facts(p->function, load);
  if (!ir_is_zero(access_value(load, 0)))
    return "it reads something other than 0 out of bounds";
  if (!facts->pitched)
    return "the tensor's rows do not start on multiples of 16 bytes";
  if (load->access.window_axis[facts->unit_axis] < 0)
    return contiguity_of(p->function, load).obstacle;
  if (!is_block && load->access.window_axis[facts->unit_axis] != buffer->axis)
    return "it is not contiguous along K, and tensor cores cannot transpose 8-bit elements";
  return NULL;
}

static FillMethod choose_fill(const GpuPlanner *p, const OperandBuffer *buffer, int *maps) {
  const GpuCapabilities *has = &p->machine->has;
  const char *obstacle = copy_obstacle(p, buffer);
  if (obstacle) {
    if (has->tma || has->cp_async)
      remark(p->remarks, buffer->source, "no %s, so this operand passes through registers: %s",
             !has->tma       ? "cp.async"
             : has->cp_async ? "TMA or cp.async"
                             : "TMA",
             obstacle);
    return FILL_BY_REGISTERS;
  }
  if (has->tma) {
    obstacle =
        *maps == MAX_TENSOR_MAPS ? NO_ROOM_FOR_A_MAP : map_obstacle(p, copied_load(buffer), box_of(buffer));
    *maps += !obstacle;
    if (!obstacle)
      return FILL_BY_TMA;
    remark(p->remarks, buffer->source, "no TMA: %s", obstacle);
  }
  if (!has->cp_async || copied_load(buffer) != buffer->source)
    return FILL_BY_REGISTERS;
  Contiguity contiguity = contiguity_of(p->function, buffer->source);
  if (contiguity.vector * buffer->layout.element_bytes == VECTOR_BYTES)
    return FILL_BY_CP_ASYNC;
  remark(p->remarks, buffer->source, "no cp.async, so this operand passes through registers: %s",
         contiguity.obstacle ? contiguity.obstacle : "its rows are under 16 bytes long");
  return FILL_BY_REGISTERS;
}

/* Rows that arithmetic picks tend to overlap, as a convolution's do. Those that a table picks are scattered. */
static bool has_computed_rows(const GpuPlanner *p, const Op *load) {
  for (int axis = 0; axis < load->access.rank; axis++)
    if (access_index(load, axis)->type.rank &&
        depends_on(&p->analysis, access_index(load, axis), ON_READ_ONLY_TENSOR))
      return false;
  return load->access.gather_rank > 0;
}

/* Producer warps pay only if some operand changes from one iteration to the next. Once they exist, they also
 * load those that do not. */
void choose_fills(GpuPlanner *p) {
  GpuPlan *plan = p->plan;
  for (int i = 0; i < plan->buffers.count; i++) {
    const OperandBuffer *buffer = plan->buffers.items[i];
    const char *obstacle = producer_obstacle(p, buffer->source);
    obstacle = obstacle ? obstacle : specialization_obstacle(p);
    if (buffer->is_in_loop && obstacle)
      remark(p->remarks, buffer->source, "this operand is not pipelined: %s", obstacle);
    plan->is_warp_specialized |= buffer->is_in_loop && !obstacle;
  }
  for (int i = 0, maps = 0; i < plan->buffers.count; i++) {
    OperandBuffer *buffer = plan->buffers.items[i];
    if (producer_obstacle(p, buffer->source))
      continue;
    if (plan->is_warp_specialized) {
      buffer->fill = choose_fill(p, buffer, &maps);
      buffer->is_reread = buffer->fill == FILL_BY_CP_ASYNC && has_computed_rows(p, buffer->source);
    } else if (!buffer->is_in_loop && p->machine->has.mbarriers) {
      remark(
          p->remarks, buffer->source,
          "this operand passes through registers: no loop pipelines an operand, so there are no producers");
    }
  }
}
