/* Loads that the consumers read from a pipeline's stage, and so need not wait for. In a loop, those are a tile that a
 * dot has there anyway, and a vector, such as the statistics of attention's rows. After the loops, they are what an
 * epilogue adds, such as a bias and a residual. */
#include "plan/gpu/planner.h"

#include "base/bits.h"

/* A larger tile would leave the loop too few stages. Such tiles suit long loops, beside which a wait matters less. */
enum { MAX_VECTOR_BYTES = 2 << 10, MAX_TILE_BYTES = 32 << 10 };

static bool only_feeds_dots(const GpuPlanner *p, const Op *tile) {
  const ValueFacts *facts = facts_of(&p->analysis, tile);
  for (int i = 0; i < facts->uses.count; i++) {
    Op *user = (Op *)facts->uses.items[i].user;
    bool is_operand = user->code == OP_DOT && arg(user, 2) != tile;
    if (!is_operand && !(user->type.rank == 2 && untransposed(user) != user && only_feeds_dots(p, user)))
      return false;
  }
  return true;
}

static bool has_pipelined_operand(const GpuPlanner *p, const Block *block) {
  for (int i = 0; i < p->plan->buffers.count; i++)
    if (is_pipelined(p->plan->buffers.items[i]) && p->plan->buffers.items[i]->source->block == block)
      return true;
  return false;
}

static bool is_short_vector(const GpuPlanner *p, const Op *load) {
  Type type = load->type;
  if (type.rank != 1 || !p->machine->has.tma || !ir_is_zero(access_value(load, 0)))
    return false;
  const TensorFacts *facts = access_facts(p->function, load);
  int bytes = type.shape[0] * bytes_of(type.element);
  return facts->pitched && load->access.window_axis[facts->unit_axis] == 0 && bytes >= VECTOR_BYTES &&
         bytes <= MAX_VECTOR_BYTES && !map_obstacle(p, load, (BoxShape){type.shape[0], 1, 0});
}

static bool is_small_tile(const GpuPlanner *p, const Op *load, int room) {
  Type type = load->type;
  if (type.rank != 2 || !p->machine->has.tma || !ir_is_zero(access_value(load, 0)))
    return false;
  const TensorFacts *facts = access_facts(p->function, load);
  int bytes = bytes_of(type.element),
      swizzle_bytes = (int)min64(WIDEST_SWIZZLE, (int64_t)type.shape[1] * bytes);
  return facts->pitched && load->access.window_axis[facts->unit_axis] == 1 &&
         type.shape[0] >= WARPGROUP_ROWS && swizzle_bytes >= NARROWEST_SWIZZLE &&
         element_count(type) * bytes <= room &&
         !map_obstacle(p, load, (BoxShape){swizzle_bytes / bytes, type.shape[0], swizzle_bytes});
}

static void stage(GpuPlanner *p, Op *load, FillMethod fill) {
  OperandBuffer *buffer = use_buffer(p, load, load->type.rank - 1, load);
  buffer->replaces_load = true;
  buffer->fill = fill;
}

static void stage_epilogue(GpuPlanner *p, int spare_maps) {
  int room = MAX_TILE_BYTES;
  bool follows_loop = false;
  FOR_EACH_OP (op, &p->function->body) {
    follows_loop |= op->code == OP_FOR && has_pipelined_operand(p, loop_body(op));
    if (!follows_loop || op->code != OP_LOAD || op->type.rank == 0 || p->buffers[op->id])
      continue;
    p->plan->has_epilogue = true;
    int bytes = op->type.rank == 2 ? (int)element_count(op->type) * bytes_of(op->type.element) : 0;
    if (spare_maps > 0 && can_pipeline(p, op) && (is_short_vector(p, op) || is_small_tile(p, op, room))) {
      stage(p, op, FILL_BY_TMA);
      spare_maps--;
      room -= bytes;
    } else {
      p->plan->epilogue_registers += bytes / 4 / thread_count(p->plan->consumers.group);
    }
  }
}

static void stage_in(GpuPlanner *p, const Block *block, int *spare_maps) {
  bool is_staged = block->owner && block->owner->code == OP_FOR && has_pipelined_operand(p, block);
  FOR_EACH_OP (op, block) {
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      stage_in(p, op->blocks[i], spare_maps);
    if (!is_staged || op->code != OP_LOAD)
      continue;
    OperandBuffer *buffer = p->buffers[op->id];
    if (buffer ? is_pipelined(buffer) && !only_feeds_dots(p, op)
               : *spare_maps > 0 && is_short_vector(p, op) && can_pipeline(p, op)) {
      *spare_maps -= !buffer;
      stage(p, op, buffer ? buffer->fill : FILL_BY_TMA);
    }
  }
}

/* The operands and the TMA store have the first claim on tensor maps. */
void stage_loads(GpuPlanner *p) {
  int spare_maps = MAX_TENSOR_MAPS - 1 - p->plan->buffers.count;
  stage_in(p, &p->function->body, &spare_maps);
  stage_epilogue(p, spare_maps);
  for (int i = 0; i < p->plan->buffers.count; i++) {
    OperandBuffer *buffer = p->plan->buffers.items[i];
    buffer->is_read_by_threads |= buffer->replaces_load;
    for (int axis = 0; buffer->replaces_load && axis < buffer->source->type.rank; axis++)
      buffer->extents[axis] = buffer->source->type.shape[axis];
  }
}
