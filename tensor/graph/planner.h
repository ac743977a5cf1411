/* The planner turns the part of the graph that some outputs depend on into a schedule.
 *
 * The schedule's inputs are the nodes in memory that it reaches. Its outputs are the nodes that are asked
 * for, and any others that it stores and that a tensor or other pending work still needs. The planner runs
 * nothing and frees nothing. It keeps its progress in each node's PlannerNotes, and changes the graph only by
 * adding copies, which leave every value as it was. So a schedule may be dropped, or may stop at any launch.
 *
 * All of this needs the backend to be locked. */
#ifndef KILN_TENSOR_GRAPH_PLANNER_H
#define KILN_TENSOR_GRAPH_PLANNER_H

#include "tensor/graph/fusion.h"

enum { MAX_SPARE_BUFFERS = 8 };

/* A backend has one, so that its lists seldom have to grow. */
typedef struct Planner {
  Schedule schedule;
  bool has_new_kernels, checks_indices;
  bool plans_function; /* It plans traced nodes, for a schedule that will run many times. */

  /* What ties the schedule to the graph. */
  LIST(GraphNode *) nodes;            /* By buffer. */
  LIST(kiln_handle *) handles;        /* By buffer, as a ScheduleRun wants them. */
  LIST(const KernelNode *) producers; /* By launch. It is NULL for one of pointwise ops alone. */

  /* The planner's own. */
  LIST(GraphNode *) worklist;    /* The nodes to compute, of which the last comes first. */
  GraphNode *noted;              /* The list of the nodes that have notes. */
  int spares[MAX_SPARE_BUFFERS]; /* The temporaries that have died since the last allocation. */
  int spare_count;
  FusionGroup group; /* The launch at hand. */
} Planner;

/* NULL if memory ran out. */
Planner *planner_create(kiln_backend *backend);

/* Takes NULL. */
void planner_destroy(Planner *planner);

/* Schedules the nodes, or the parts of packed ones. They may repeat. planner_end must follow even a failure,
 * and the graph must not change before it. */
kiln_status planner_plan(Planner *planner, GraphNode *const *outputs, size_t count);

/* Drops the schedule and the notes. If the schedule `has_run`, the nodes that it computed without storing
 * them remember that, since it is a reason to store them next time. */
void planner_end(Planner *planner, bool has_run);

#endif
