/* Eager evaluation: plan a schedule, run it once, and give its results to the graph. */
#include "tensor/graph/bounds.h"
#include "tensor/graph/executor.h"
#include "tensor/graph/planner.h"

#include <stdlib.h>

/* Opens the launch's bounds check if it has one, and passes on the taints of its inputs. See bounds.h. */
static kiln_status track_checks(void *context, int index, kiln_arg *args) {
  kiln_backend *backend = context;
  const Planner *planner = backend->planner;
  const ScheduleLaunch *launch = &planner->schedule.launches.items[index];
  GraphNode **results = &planner->nodes.items[launch->first_result];
  if (launch->check.op)
    TRY(bounds_begin_check(backend, &launch->check, planner->producers.items[index],
                           &args[launch->faults_arg]));
  for (int i = 0; i < launch->result_count && backend->taints; i++)
    TRY(taint_from_inputs(backend, results[i]));
  for (int i = 0; i < launch->result_count; i++)
    results[i]->notes.has_all_taints = true;
  return KILN_OK;
}

/* Whether the result counts among kiln_backend_info's `reuses`. Taking over a copy does not. */
static bool reuses_input(const ScheduleBuffer *buffer, const GraphNode *node) {
  return buffer->origin == BUFFER_OVERWRITE ||
         (buffer->origin == BUFFER_UPDATE && node->producer && !node->owns_init);
}

/* Gives each node what the run has left of its buffer, and returns the list of those that are computed. A
 * node whose buffer has gone gets no handle, but only computed nodes read it, so it dies once they are
 * completed. */
static GraphNode *hand_back_buffers(kiln_backend *backend, const ScheduleRun *run) {
  const Schedule *schedule = run->schedule;
  GraphNode *computed = NULL;
  for (int i = schedule->buffers.count - 1; i >= 0; i--) {
    const ScheduleBuffer *buffer = &schedule->buffers.items[i];
    GraphNode *node = backend->planner->nodes.items[i];
    node->handle = run->handles[i];
    if (buffer->origin == BUFFER_INPUT || buffer->writer >= run->finished)
      continue;
    backend->reuses += reuses_input(buffer, node);
    node->next_visited = computed;
    computed = node;
  }
  backend->launches += (size_t)run->sent;
  backend->has_launched |= run->sent > 0;
  return computed;
}

kiln_status evaluate_nodes(kiln_backend *backend, GraphNode *const *nodes, size_t count) {
  Planner *planner = backend->planner;
  kiln_status status = planner_plan(planner, nodes, count);
  if (status == KILN_OK && planner->has_new_kernels)
    status = schedule_verify_and_log(&planner->schedule);
  ScheduleRun run = {&planner->schedule,
                     &backend->writer,
                     backend->blank,
                     planner->handles.items,
                     .before_launch = planner->checks_indices || backend->taints ? track_checks : NULL,
                     .context = backend};
  if (status == KILN_OK)
    status = schedule_run(&run);
  GraphNode *computed = hand_back_buffers(backend, &run);
  planner_end(planner, status == KILN_OK && !backend->is_autotuning);
  nodes_complete(backend, computed);
  return status;
}

kiln_status kiln_evaluate(kiln_tensor *const *tensors, size_t count) {
  if (count == 0)
    return KILN_OK;
  OpCall op;
  if (!op_begin(&op, "evaluate", (Tensors){tensors, count}, NO_TENSORS))
    return op_end_all(&op, NULL, 0);
  GraphNode *few[MAX_SIBLINGS], **nodes = count <= MAX_SIBLINGS ? few : malloc(count * sizeof *nodes);
  size_t found = 0;
  for (size_t i = 0; nodes && i < count; i++)
    if (tensors[i]->node)
      nodes[found++] = tensors[i]->node;
  op_check(&op, nodes ? evaluate_nodes(op.backend, nodes, found) : out_of_host_memory());
  if (nodes != few)
    free(nodes);
  return op_end_all(&op, NULL, 0);
}
