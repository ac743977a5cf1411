/* TMA, the tensor memory accelerator, copies boxes of a tensor to and from shared memory and checks their
 * bounds itself. It has sharp edges, so it is used only where the range analysis proves that it is safe. */
#include "plan/gpu/planner.h"

#include "base/bits.h"
#include "ir/passes/passes.h"

enum { LARGEST_BOX = 256, SWIZZLED_ROWS = 8 };

/* The limit that `until start + size`, or padding, gives a window is minimum(the tensor's size, start + size). */
static const Op *cut_size(const Op *access, int axis) {
  const Op *limit = access_limit(access, axis), *end = limit->code == OP_MINIMUM ? arg(limit, 1) : limit;
  bool is_cut = limit != end && end->code == OP_ADD && arg(end, 0) == access_index(access, axis) &&
                arg(end, 1)->code == OP_CONSTANT && (int64_t)arg(end, 1)->bits > 0;
  return is_cut && access->code != OP_LOAD && access->access.window_axis[axis] == 1 ? arg(end, 1) : NULL;
}

int stored_width(const Op *store) {
  for (int axis = 0; axis < store->access.rank; axis++)
    if (cut_size(store, axis))
      return (int)min64(store->type.shape[1], (int64_t)cut_size(store, axis)->bits);
  return store->type.shape[1];
}

/* A store leaves out the boxes past its width, so its map needs only the tensor's own size. */
static const Op *map_limit(const Op *access, int axis) {
  return cut_size(access, axis) ? arg(access_limit(access, axis), 0) : access_limit(access, axis);
}

/* A box that starts off a 16-byte boundary would kill the context. */
const char *map_obstacle(const GpuPlanner *p, const Op *access, BoxShape box) {
  const TensorFacts *facts = access_facts(p->function, access);
  const LaunchPlan *launch = &p->plan->launch;
  int vector = VECTOR_BYTES / bytes_of(access->type.element);
  if (access->access.gather_rank)
    return "its rows are gathered";
  if (!facts->forward)
    return "the tensor is empty, or has a stride that is not positive";
  if (!p->function->specialization.small)
    return "a tensor of this launch needs 64-bit offsets";
  if (access->access.rank > MAX_MAP_RANK)
    return "the tensor has more than 5 axes";
  if (launch->tensor_map_count == MAX_TENSOR_MAPS || launch->slot_count > MAX_SLOTS / 2)
    return NO_ROOM_FOR_A_MAP;
  if (box.rows == 1 ? box.width < vector : box.swizzle_bytes < NARROWEST_SWIZZLE || box.rows < SWIZZLED_ROWS)
    return "a box needs at least 8 rows of 32 bytes, or else one row of 16";
  if (range_of(p->function, access_index(access, facts->unit_axis)).zeros < ceil_log2(vector))
    return "the window is not known to start on a multiple of 16 bytes";
  for (int axis = 0; axis < access->access.rank; axis++) {
    const Op *limit = map_limit(access, axis);
    if (limit->code != OP_DIMENSION && (limit->code != OP_CONSTANT || limit->bits == 0))
      return "a window ends before the tensor does, by `until` or because its size is padded";
  }
  return NULL;
}

/* The map lists the tensor's contiguous axis first, then the others from last to first. */
int add_tensor_map(GpuPlanner *p, const Op *access, BoxShape box) {
  LaunchPlan *launch = &p->plan->launch;
  int unit = access_facts(p->function, access)->unit_axis, bytes = bytes_of(access->type.element);
  int slot = parameter_slot(p->function->kernel, access->access.tensor);
  TensorMap map = {slot, bytes, access->access.rank, box.swizzle_bytes, (int32_t)access->type.element, {{0}}};
  for (int i = 0; i < map.rank; i++) {
    int axis = i == 0 ? unit : map.rank - i - (map.rank - i <= unit);
    const Op *limit = map_limit(access, axis);
    map.axes[i].size_slot = limit->code == OP_DIMENSION ? SLOT_DIMENSIONS + limit->index : -1;
    map.axes[i].size = limit->code == OP_DIMENSION ? 1 : (int32_t)limit->bits;
    map.axes[i].stride_slot = slot + 1 + axis;
    int window = access->access.window_axis[axis];
    int rows = window < 0 ? 1 : access->type.rank > 2 ? access->type.shape[window] : box.rows;
    map.axes[i].box = i == 0 ? box.width : rows;
  }
  launch->tensor_maps[launch->tensor_map_count] = map;
  return launch->tensor_map_count++;
}

/* Loads */

/* A box is one strip wide. It has all the rows that are read, if it can. */
BoxShape box_of(const OperandBuffer *buffer) {
  Type type = buffer->source->type;
  if (!buffer->swizzle_bytes)
    return (BoxShape){(int)min64(LARGEST_BOX, type.shape[buffer->axis]), 1, 0};
  int rows = buffer->extents[1 - buffer->axis];
  rows = rows && rows % SWIZZLED_ROWS == 0 ? rows : buffer_rows(buffer);
  return (BoxShape){buffer->swizzle_bytes / bytes_of(type.element),
                    rows <= LARGEST_BOX ? rows : (int)min64(LARGEST_BOX, lowest_bit((Index)rows)),
                    buffer->swizzle_bytes};
}

int copied_bytes(const GpuPlan *plan, const OperandBuffer *buffer) {
  const TensorMap *map = &plan->launch.tensor_maps[buffer->tensor_map];
  int bytes = buffer->boxes.count * map->element_bytes;
  for (int axis = 0; axis < map->rank; axis++)
    bytes *= map->axes[axis].box;
  return bytes;
}

/* The boxes cover what is read, and a stage ends with the last. With multicast there is an even number. */
static void plan_boxes(GpuPlanner *p, OperandBuffer *buffer) {
  Type type = buffer->source->type;
  BoxShape box = box_of(buffer);
  int width = buffer->extents[buffer->axis], rows = type.rank == 2 ? buffer->extents[1 - buffer->axis] : 1;
  if (buffer->is_multicast && ceil_div(width, box.width) * ceil_div(rows, box.rows) % 2) {
    rows = (int)round_up(rows, box.rows);
    box.rows /= 2;
  }
  buffer->tensor_map = add_tensor_map(p, copied_load(buffer), box);
  Index along = axis_bits(type, buffer->axis), across = (Index)(element_count(type) - 1) & ~along, last = 0;
  for (int column = 0; column < width; column += box.width) {
    for (int row = 0; row < rows; row += box.rows) {
      last = deposit_bits((uint32_t)column, along) | deposit_bits((uint32_t)row, across);
      PUSH(p->function->arena, buffer->boxes, last);
    }
  }
  int64_t end = shared_offset(&buffer->layout, last) + (int64_t)box.width * box.rows * bytes_of(type.element);
  buffer->stage_bytes = (int)min64(buffer->stage_bytes, round_up(end, STAGE_ALIGNMENT));
}

/* Multicast */

/* Whether neighbours on a grid axis load the same tiles the same number of times, and can each load half. */
static bool is_common(const GpuPlanner *p, const OperandBuffer *buffer, int axis) {
  unsigned dependences = facts_of(&p->analysis, buffer->source)->dependences |
                         control_dependences(&p->analysis, buffer->source->block);
  return buffer->fill == FILL_BY_TMA && copied_load(buffer) == buffer->source &&
         !(dependences & ON_PID_0 << axis) && box_of(buffer).rows % (2 * SWIZZLED_ROWS) == 0;
}

static int common_bytes(const GpuPlanner *p, int axis) {
  int bytes = 0;
  for (int i = 0; i < p->plan->buffers.count; i++)
    bytes += is_common(p, p->plan->buffers.items[i], axis) ? p->plan->buffers.items[i]->layout.bytes : 0;
  return bytes;
}

/* Whether the kernel's only effect is one plain store, outside all control flow, to a tensor that it does not
 * read. */
static bool is_idempotent(const GpuPlanner *p) {
  Effects effects = p->analysis.effects;
  int stores = 0;
  FOR_EACH_OP (op, &p->function->body) {
    if (!ir_effects(p->function, op).writes)
      continue;
    if (op->code != OP_STORE)
      return false;
    stores++;
  }
  return stores == 1 && !(effects.reads & effects.writes) && !effects.prints;
}

/* Both blocks of a cluster run the last of an odd number of programs, so running it twice must do no harm. */
static const char *cluster_obstacle(const GpuPlanner *p) {
  if (!p->machine->has.clusters)
    return "the target has none";
  if (common_bytes(p, 0) + common_bytes(p, 1) == 0)
    return "neighbouring programs have no TMA load in common";
  if (!is_idempotent(p))
    return "they may run a program twice, so its only effect must be one store, outside loops and branches";
  return NULL;
}

static void plan_multicast(GpuPlanner *p) {
  GpuPlan *plan = p->plan;
  plan->cluster_axis = -1;
  if (plan->knobs.cluster != 2 || plan->dots.count == 0)
    return;
  const char *obstacle = cluster_obstacle(p);
  if (obstacle) {
    remark(p->remarks, plan->dots.items[0]->op, "no clusters, though gpu.cluster is 2: %s", obstacle);
    return;
  }
  plan->cluster_axis = common_bytes(p, 1) > common_bytes(p, 0) ? 1 : 0;
  for (int i = 0; i < plan->buffers.count; i++)
    plan->buffers.items[i]->is_multicast = is_common(p, plan->buffers.items[i], plan->cluster_axis);
}

void plan_tma_loads(GpuPlanner *p) {
  plan_multicast(p);
  for (int i = 0; i < p->plan->buffers.count; i++)
    if (p->plan->buffers.items[i]->fill == FILL_BY_TMA)
      plan_boxes(p, p->plan->buffers.items[i]);
}
