/* Bounds checks of indices.
 *
 * If the host knows the range of the indices, an op checks it at once. Otherwise the op's own kernel checks
 * them, and stores a bad position in a slot of the backend's record of faults. Such a check is *open* until
 * the host reads the record, which it does when it waits for the device anyway. Meanwhile each computed node
 * carries a *taint*: the open checks that its elements depend on. A taint goes if they all pass, and
 * otherwise holds the error for as long as the node lasts.
 *
 * Ops use the functions of tensor/op.h. Those here need the backend to be locked. */
#ifndef KILN_TENSOR_GRAPH_BOUNDS_H
#define KILN_TENSOR_GRAPH_BOUNDS_H

#include "tensor/graph/backend.h"

enum { CHECK_PARAMETERS = 2 }; /* These are `faults` and `slot`. */

/* The range is unknown for other types than integers, and for so many elements that they are better checked
 * on a device. */
ValueRange range_of_elements(const void *data, int64_t count, kiln_type type);

/* Opens the check, and taints the kernel node's outputs. Fills in the two `args` for `faults` and `slot`. */
kiln_status bounds_begin_check(kiln_backend *backend, const BoundsCheck *check, const KernelNode *producer,
                               kiln_arg *args);

/* Opens checks that have been made into the first slots of another record, and taints the node. That record is
 * followed by as many zeros, with which it is then cleared. */
kiln_status bounds_adopt(kiln_backend *backend, const BoundsCheck *made, int count, const kiln_handle *record,
                         GraphNode *node);

bool bounds_are_open(const kiln_backend *backend);

/* Waits for the device, and closes the open checks, of which there must be some. */
kiln_status bounds_resolve(kiln_backend *backend);

/* Fails with KILN_ERROR_INDEX if the node, which may be NULL, depends on a check that is known to have
 * failed, or if any check has failed since the last report. */
kiln_status bounds_report(kiln_backend *backend, const GraphNode *node);

/* Takes NULL. */
void bounds_free(struct BoundsChecks *checks);

/* Adds the taint of `from`, if it has one, to the node's. */
kiln_status taint_merge(kiln_backend *backend, GraphNode *node, const GraphNode *from);

/* Adds the taints of all that the node is computed from. This comes just before the launch that computes
 * it. */
kiln_status taint_from_inputs(kiln_backend *backend, GraphNode *node);

void taint_drop(GraphNode *node);

/* Fails with the message for a position that a launch has recorded. */
kiln_status bounds_failure(const BoundsCheck *check, int64_t position);

#endif
