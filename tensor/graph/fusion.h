/* A fusion group is one launch with all that is fused into it.
 *
 * Fusion never writes a kernel. It makes some of a plain kernel's parameters *virtual* (see VirtualStep in
 * ir/source/source.h), and hangs pending pointwise ops on them as steps. On an input the steps are a
 * prologue, and on an output, the *anchor*, they are an epilogue. For `gelu(matmul(a, b) + bias)`:
 *
 *   kernel matmul(a, b, out c)        c:  0  stored
 *                                         1  load   bias, which has only c's last axis
 *                                         2  add    0, 1
 *                                         3  gelu   2
 *                                         4  store  3, to the result
 *
 * Pointwise ops by themselves are the epilogue of a kernel that stores nothing of its own, and with tiles of
 * whole rows a step may reduce them. Everything is seen in one iteration *space*, the virtual parameter's
 * shape. The walk down from the result composes each edge's layout with the one that it came by, and a node
 * that no strides can show in that space is computed first, by a launch of its own. A concatenation cuts the
 * space into *parts*, and the walk goes on in each with layouts of that part's shape. */
#ifndef KILN_TENSOR_GRAPH_FUSION_H
#define KILN_TENSOR_GRAPH_FUSION_H

#include "tensor/graph/backend.h"
#include "tensor/graph/schedule.h"

enum {
  MAX_FUSED_NODES = 64,
  MAX_FUSED_PARAMETERS = 48,
  MAX_SIBLINGS = 8,
};

/* Fusion sees the graph as it will be after the launches that are scheduled so far. */

/* Whether a launch could simply load the node. */
static inline bool is_available(const GraphNode *node) {
  return !is_pending(node) || node->notes.is_done;
}

static inline GraphNodeKind planned_kind(const GraphNode *node) {
  return node->notes.is_done ? GRAPH_MEMORY : node->kind;
}

static inline int unfinished_uses(const GraphNode *node) {
  return node->uses - node->notes.finished_uses;
}

/* A pointwise op's elements in the shape that its operands share, or make up together. */
static inline Strided pointwise_layout(const GraphNode *pointwise) {
  const Strided *first = &pointwise->operands[0].layout;
  Strided layout = layout_dense(first->shape, first->rank);
  if (!pointwise->is_concat)
    return layout;
  layout.shape[pointwise->concat_axis] =
      pointwise->size / (layout_size(first) / first->shape[pointwise->concat_axis]);
  return layout_dense(layout.shape, layout.rank);
}

/* What a step loads, stores or computes, in the space. */
typedef struct StepValue {
  GraphNode *node; /* NULL for a helper step of a row's reduction. */
  Strided layout;
  Literal scalar;
} StepValue;

/* A view of a concatenation, cut along one axis into pieces that each show one operand. */
typedef struct ConcatCut {
  int axis, count;
  int64_t starts[MAX_STEP_OPERANDS];
  Edge pieces[MAX_STEP_OPERANDS];
} ConcatCut;

typedef struct FusionGroup {
  kiln_backend *backend;

  /* What must be computed first. If there is any, the rest is incomplete, and the group is formed again
   * later. */
  GraphNode *needs[2 * MAX_PARAMETERS];
  int need_count;

  /* The state of the walk. */
  VirtualStep steps[MAX_VIRTUAL_STEPS];
  StepValue values[MAX_VIRTUAL_STEPS];
  int step_count;
  int first_step; /* Of the virtual parameter at hand. */
  int part;       /* The part at hand, as a step names it. */
  int room;       /* How many parameters may be added, less one for each edge that is yet to be followed. */
  int fused_nodes;
  int oldest_shared; /* The first step that has been reached twice. */
  Edge anchor;
  GraphNode *copied;    /* What an op_store reads, if that is an epilogue. */
  GraphNode *delivered; /* The same, if the tensors that hold it are no reason to keep it. */
  bool takes_rows;      /* Reductions of rows may become steps. */
  bool guards_rows;     /* They are results themselves, so they must be what their own kernels give. */
  unsigned row_axes;    /* The axes of the space that they have run along. */
  union {               /* These are by fused node, since the walk's recursion must fit a small stack. */
    Strided edges[MAX_STEP_OPERANDS];
    ConcatCut cut;
  } entered[MAX_FUSED_NODES];

  /* The launch. */
  const KernelNode *producer; /* NULL for pointwise ops alone. */
  OpKernel *kernel;           /* NULL if the result needs only memory. */
  kiln_type type;
  OpDefines defines;
  OpDefine tile[2];
  Strided space;
  bool may_reuse; /* Each program reads an element of the space only where it writes it. */

  /* By parameter. The planner gives the arguments their buffers. */
  FusedParameter parameters[MAX_PARAMETERS];
  ScheduleArg args[MAX_PARAMETERS];
  GraphNode *nodes[MAX_PARAMETERS];  /* What the argument reads or writes. */
  GraphNode *donors[MAX_PARAMETERS]; /* For one that writes: the node whose memory it takes, or NULL. */
  int parameter_count;
} FusionGroup;

static inline bool computes(const FusionGroup *group, int step) {
  StepKind kind = group->steps[step].kind;
  return group->values[step].node && (kind == STEP_CALL || kind == STEP_CAST || kind == STEP_SELECT);
}

/* fuse.c: the walk. */

/* Adds the node to the group's needs, unless it is available. */
void group_need(FusionGroup *group, GraphNode *node);

/* What lies under a pending pointwise op. */
typedef struct Survey {
  Edge anchor;        /* An output of which the op could be the epilogue, in the op's shape; or no node. */
  bool spreads_a_row; /* The op broadcasts a reduction of rows. */
  bool joins_rows;    /* It could be the epilogue of several reductions of rows. */
} Survey;

Survey survey_pointwise(kiln_backend *backend, GraphNode *pointwise);

/* The same for a copy of the edge's elements. */
Survey survey_edge(kiln_backend *backend, const Edge *edge);

/* Whether the pointwise ops under the edge can all be seen through its layout. */
bool fuses_through(const Edge *edge);

/* Whether a kernel's input should be virtual. `is_read_once` is what its op says of it. */
bool suits_prologue(kiln_backend *backend, GraphNode *node, bool is_read_once);

/* Gives the step with the node's value, which computes the node if that is worthwhile, and else loads it. */
int fuse_operand(FusionGroup *group, GraphNode *node, const Strided *layout);

/* Gives the step that computes the node. If none can, it gives -1 and adds nothing. */
int fuse_result(FusionGroup *group, GraphNode *node, const Strided *layout);

/* Adds another wanted result, which has the space's shape or an element for each row, if it shares a step and
 * needs nothing computed first. Returns whether that added any steps. */
bool fuse_sibling(FusionGroup *group, GraphNode *sibling);

void fuse_store(FusionGroup *group, int step, GraphNode *node, const Strided *layout);

/* Stores `result`, and those of the virtual parameter's other nodes that are better kept than recomputed. */
void fuse_stores(FusionGroup *group, const GraphNode *result);

/* Whether the node's memory has exactly that size, and `heir` may have it once the graph no longer needs the
 * node. */
bool can_overwrite(kiln_backend *backend, const GraphNode *node, const GraphNode *heir, size_t bytes);

/* Gives a loaded node that dies in this launch, and whose memory the store can take; or NULL. No later call
 * gives the same one. This comes after fuse_stores. */
GraphNode *take_dead_input(FusionGroup *group, const GraphNode *stored, const Strided *layout);

/* concat.c: returns false if no such cut exists, or no strides can show a piece. */
bool concat_cut(const GraphNode *concat, const Strided *view, ConcatCut *cut);

/* group.c: fills in the needs of a node that is not available, or else the launch that computes it. The group
 * has no parameters if there is nothing to do, as for a packed node whose parts are available. */
void group_for_node(FusionGroup *group, GraphNode *node, GraphNode *const *siblings, int sibling_count);

/* tiling.c: picks the kernel and the tile for pointwise ops alone, and brings the space and the steps'
 * layouts to that kernel's rank. Returns false if the rows that are reduced do not make one axis then. */
bool group_choose_tiles(FusionGroup *group, const Strided *result);

#endif
