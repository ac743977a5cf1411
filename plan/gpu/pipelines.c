/* Which buffers share a pipeline, how many stages it has, and the protocol of its mbarriers. Each wait and each
 * arrival is on an iteration's critical path, so a matmul's operands have one set between them. */
#include "plan/gpu/planner.h"

/* A pipeline takes in the next buffer if their uses overlap, or if it has only vectors so far, which cost little
 * to hold for longer. */
static bool takes_in(const GpuPlanner *p, const Pipeline *pipeline, const OperandBuffer *next,
                     bool has_matrix) {
  bool overlaps = !comes_before(&p->analysis, pipeline->last_use, next->first_use) &&
                  !comes_before(&p->analysis, next->last_use, pipeline->first_use);
  return pipeline->last->source->block == next->source->block && (overlaps || !has_matrix);
}

static void add_buffer(const GpuPlanner *p, Pipeline *pipeline, OperandBuffer *buffer) {
  buffer->pipeline = pipeline;
  pipeline->last = buffer;
  if (comes_before(&p->analysis, buffer->first_use, pipeline->first_use))
    pipeline->first_use = buffer->first_use;
  if (comes_before(&p->analysis, pipeline->last_use, buffer->last_use))
    pipeline->last_use = buffer->last_use;
  if (buffer->fill == FILL_BY_TMA) {
    pipeline->full_arrivals += pipeline->tma_bytes == 0;
    pipeline->tma_bytes += copied_bytes(p->plan, buffer);
  } else {
    pipeline->full_arrivals += 1 << WARPGROUP_BITS;
    pipeline->is_all_tma = false;
  }
  pipeline->is_multicast |= buffer->is_multicast;
  pipeline->is_released_by_threads |= buffer->is_read_by_threads && buffer->fill != FILL_BY_TMA;
  int releases =
      pipeline->is_released_by_threads ? thread_count(p->plan->consumers.group) : p->plan->knobs.warps;
  pipeline->empty_arrivals = releases << pipeline->is_multicast;
  pipeline->fences_after_wait |= buffer->is_read_by_wgmma && buffer->fill == FILL_BY_CP_ASYNC;
  pipeline->fences_before_release |= buffer->is_read_by_threads && buffer->fill == FILL_BY_TMA;
}

/* Only neighbours in the order of filling are grouped, so that a stage is never half full for long. */
static void group_buffers(const GpuPlanner *p, const Block *block, bool *has_matrix) {
  GpuPlan *plan = p->plan;
  FOR_EACH_OP (op, block) {
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      group_buffers(p, op->blocks[i], has_matrix);
    OperandBuffer *buffer = p->buffers[op->id];
    if (!is_pipelined(buffer))
      continue;
    Pipeline *pipeline = plan->pipelines.count ? plan->pipelines.items[plan->pipelines.count - 1] : NULL;
    if (!pipeline || !takes_in(p, pipeline, buffer, *has_matrix)) {
      pipeline = NEW(p->function->arena, Pipeline);
      *pipeline = (Pipeline){
          plan->pipelines.count, buffer,           buffer,
          buffer->first_use,     buffer->last_use, .stages = buffer->is_in_loop ? plan->knobs.stages : 1,
          .is_all_tma = true};
      PUSH(p->function->arena, plan->pipelines, pipeline);
      *has_matrix = false;
    }
    add_buffer(p, pipeline, buffer);
    *has_matrix |= buffer->source->type.rank > 1;
  }
}

void plan_pipelines(GpuPlanner *p) {
  GpuPlan *plan = p->plan;
  group_buffers(p, &p->function->body, &(bool){false});
  for (int i = 0; i < plan->buffers.count; i++) {
    OperandBuffer *buffer = plan->buffers.items[i];
    buffer->fences_after_write =
        buffer->is_read_by_wgmma && buffer->fill != FILL_BY_CP_ASYNC && buffer->fill != FILL_BY_TMA;
  }
}
