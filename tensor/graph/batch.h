/* A batch is a run of a schedule's launches that the device gets as one, such as the updates of an optimizer's
 * step. They apply one elementwise kernel to tensors with no gaps, and none depends on another.
 *
 * So many tensors cannot each be a parameter. Instead, the batch's kernel sees the device's memory as one array
 * of each element type, the *heap*, and reads a table that has a row for each launch:
 *
 *   first tile | size | parameter 1 | parameter 2 | ...
 *
 * A scalar's column has its bits. A tensor's has its place in the heap, as the start of a part (see VirtualStep
 * in ir/source/source.h). The steps are otherwise those of the single launch, so the results are the same. */
#ifndef KILN_TENSOR_GRAPH_BATCH_H
#define KILN_TENSOR_GRAPH_BATCH_H

#include "tensor/graph/executor.h"

/* Sets each launch's `batch_size`. If memory runs out, it finds no batch. */
void schedule_find_batches(Schedule *schedule);

/* Whether the run's next launches can go as their batch. If not, each can still go by itself. */
bool batch_can_run(const ScheduleRun *run);

/* Makes that launch. The results must have their handles. */
kiln_status batch_run(ScheduleRun *run);

#endif
