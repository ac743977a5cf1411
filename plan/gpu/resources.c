/* The block as a whole: its shared memory, its warps and their registers, and the programs that it runs. */
#include "plan/gpu/planner.h"

#include "base/bits.h"

#include <inttypes.h>
#include <math.h>

/* The registers that each producer thread keeps. In a cluster it needs more, to find its programs. */
enum { TMA_PRODUCER_REGISTERS = 40, CLUSTER_PRODUCER_REGISTERS = 56, COPYING_PRODUCER_REGISTERS = 104 };
enum { REGISTER_GRANULE = 8, FEWEST_REGISTERS = 64, MAX_REGISTERS = 248 };
enum { RESERVED_BYTES = 1 << 10 }; /* of shared memory, which the driver takes for each block */

void check_shared_bytes(const GpuPlanner *p, int64_t bytes, const Op *tile) {
  if (bytes > p->machine->shared_bytes)
    THROW_LIMIT(p, tile,
                "with this tile, of type %s, a program needs %" PRId64
                " bytes of shared memory, and the GPU's limit is %d",
                type_name(tile->results.count ? tile->results.items[0]->type : tile->type).text, bytes,
                p->machine->shared_bytes);
}

/* Shared memory */

int shared_budget(const GpuMachine *machine, int blocks) {
  return (machine->shared_bytes + RESERVED_BYTES) / blocks / STAGE_ALIGNMENT * STAGE_ALIGNMENT -
         RESERVED_BYTES;
}

static int64_t pipeline_bytes(const GpuPlan *plan, const Pipeline *pipeline) {
  int64_t bytes = 0;
  for (int i = 0; i < plan->buffers.count; i++)
    bytes += plan->buffers.items[i]->pipeline == pipeline ? plan->buffers.items[i]->stage_bytes : 0;
  return pipeline ? bytes * pipeline->stages : bytes;
}

static int64_t all_buffer_bytes(const GpuPlan *plan) {
  int64_t bytes = pipeline_bytes(plan, NULL);
  for (int i = 0; i < plan->pipelines.count; i++)
    bytes += pipeline_bytes(plan, plan->pipelines.items[i]);
  return bytes;
}

/* With a second stage, an operand from outside the loops is loaded for the next program during this one. */
static void count_stages(const GpuPlan *plan) {
  int64_t spare = plan->shared_budget - TMA_STORE_BYTES / plan->launch.blocks - MBARRIERS_AND_SCRATCH_BYTES -
                  all_buffer_bytes(plan);
  for (int i = 0; i < plan->pipelines.count; i++)
    if (plan->pipelines.items[i]->stages == 1 &&
        (spare -= pipeline_bytes(plan, plan->pipelines.items[i])) >= 0)
      plan->pipelines.items[i]->stages = 2;
  for (int i = 0; i < plan->buffers.count; i++)
    if (plan->buffers.items[i]->pipeline)
      plan->buffers.items[i]->stages = plan->buffers.items[i]->pipeline->stages;
}

static int64_t allocate_buffers(const GpuPlanner *p, bool swizzled, int64_t offset) {
  for (int i = 0; i < p->plan->buffers.count; i++) {
    OperandBuffer *buffer = p->plan->buffers.items[i];
    if ((buffer->swizzle_bytes > 0) != swizzled)
      continue;
    buffer->offset = (int)offset;
    offset += (int64_t)buffer->stages * buffer->stage_bytes;
    check_shared_bytes(p, offset, buffer->source);
  }
  return offset;
}

/* The buffers come first, then the TMA store's boxes and the mbarriers. The scratch takes what follows, and
 * grows as steps use it. */
static void allocate_shared(GpuPlanner *p) {
  GpuPlan *plan = p->plan;
  count_stages(plan);
  int64_t offset = allocate_buffers(p, false, allocate_buffers(p, true, 0));
  offset = plan_tma_store(p, (int)round_up(offset, STAGE_ALIGNMENT));
  for (int i = 0; i < plan->pipelines.count; i++) {
    Pipeline *pipeline = plan->pipelines.items[i];
    pipeline->mbarriers = (int)offset;
    offset += 2 * MBARRIER_BYTES * pipeline->stages;
    check_shared_bytes(p, offset, pipeline->first->source);
  }
  plan->scratch_offset = (int)round_up(offset, WIDEST_SWIZZLE);
}

/* Registers */

static bool is_all_tma(const GpuPlan *plan) {
  for (int i = 0; i < plan->pipelines.count; i++)
    if (!plan->pipelines.items[i]->is_all_tma)
      return false;
  return true;
}

static int launch_registers(const GpuPlan *plan, int blocks) {
  int threads = thread_count(plan->consumers.group) + (plan->is_warp_specialized << WARPGROUP_BITS);
  return plan->machine->registers / (threads * blocks) / REGISTER_GRANULE * REGISTER_GRANULE;
}

/* A launch deals a block's registers out evenly. Where that leaves the consumers short, the producers give
 * some up. */
static int producer_registers(const GpuPlan *plan, int blocks) {
  int even = launch_registers(plan, blocks);
  if (!plan->machine->has.setmaxnreg || plan->consumers.group.thread_bits < WARPGROUP_BITS ||
      even > MAX_REGISTERS)
    return even;
  return (int)min64(even, !is_all_tma(plan)         ? COPYING_PRODUCER_REGISTERS
                          : plan->cluster_axis >= 0 ? CLUSTER_PRODUCER_REGISTERS
                                                    : TMA_PRODUCER_REGISTERS);
}

int consumer_registers(const GpuPlan *plan, int blocks) {
  int even = launch_registers(plan, blocks);
  int freed = plan->is_warp_specialized ? (even - producer_registers(plan, blocks)) << WARPGROUP_BITS : 0;
  return (int)min64(MAX_REGISTERS,
                    even + freed / thread_count(plan->consumers.group) / REGISTER_GRANULE * REGISTER_GRANULE);
}

int dot_registers(const GpuPlan *plan) {
  int registers = 0;
  for (int i = 0; i < plan->dots.count; i++) {
    const DotPlan *dot = plan->dots.items[i];
    Type type = dot->op->type;
    registers += register_count(&dot->result) * dot->width / type.shape[1] * bytes_of(type.element) / 4;
  }
  return registers;
}

/* A wgmma's accumulators cannot spill, and the assembler checks them against the launch's count. */
static const DotPlan *oversized_wgmma(const GpuPlan *plan, int blocks) {
  for (int i = 0; i < plan->dots.count; i++) {
    const DotPlan *dot = plan->dots.items[i];
    if (dot->method == DOT_BY_WGMMA &&
        wgmma_width(dot) / 2 + OTHER_REGISTERS >= launch_registers(plan, blocks))
      return dot;
  }
  return NULL;
}

/* Operands that are computed in registers may reuse those of results. More blocks are not worth relying on that. */
bool has_registers_for(const GpuPlan *plan, int blocks) {
  int needed = dot_registers(plan) + OTHER_REGISTERS;
  for (int i = 0; blocks > 1 && i < plan->dots.count; i++) {
    const DotPlan *dot = plan->dots.items[i];
    int rows = dot->op->type.shape[0],
        holders = (int)min64(thread_count(plan->consumers.group), 2 * (int64_t)max64(rows, 16));
    needed += dot->operands[0].buffer
                  ? 0
                  : rows * dot->depth * bytes_of(arg(dot->op, 0)->type.element) / 4 / holders;
  }
  return launch_registers(plan, blocks) >= FEWEST_REGISTERS && !oversized_wgmma(plan, blocks) &&
         needed <= consumer_registers(plan, blocks);
}

/* The knob is an upper bound: there is no gain in limiting the registers of blocks that cannot fit anyway. */
static void count_blocks(const GpuPlanner *p) {
  GpuPlan *plan = p->plan;
  for (plan->launch.blocks = plan->knobs.blocks; plan->launch.blocks > 1; plan->launch.blocks--)
    if (has_registers_for(plan, plan->launch.blocks) &&
        all_buffer_bytes(plan) < shared_budget(p->machine, plan->launch.blocks))
      break;
  plan->shared_budget = shared_budget(p->machine, plan->launch.blocks);
  const DotPlan *dot = oversized_wgmma(plan, plan->launch.blocks);
  if (dot)
    THROW_LIMIT(
        p, dot->op,
        "a dot of type %s is too large for the GPU's registers: each of %d threads would need %d, and "
        "can have %d",
        type_name(dot->op->type).text, thread_count(plan->consumers.group),
        wgmma_width(dot) / 2 + OTHER_REGISTERS, launch_registers(plan, 1));
}

static void add_producers(GpuPlan *plan) {
  plan->producers = (WarpRole){.is_producer = true,
                               .first_thread = thread_count(plan->consumers.group),
                               .group = {plan->machine->lane_bits, WARPGROUP_BITS},
                               .is_single_thread = is_all_tma(plan)};
  plan->launch.threads += thread_count(plan->producers.group);
  if (consumer_registers(plan, plan->launch.blocks) > launch_registers(plan, plan->launch.blocks)) {
    plan->producers.registers = producer_registers(plan, plan->launch.blocks);
    plan->consumers.registers = consumer_registers(plan, plan->launch.blocks);
  }
  plan->uses_async_proxy = plan->machine->has.tma || plan->machine->has.wgmma;
}

/* The order of the programs */

/* In a matmul, one operand depends only on pid(0) and the other only on pid(1). The programs that run at once
 * then read the least if they form a block that is square in bytes. Returns its side on axis 0, or 0. */
static int group_rows(const GpuPlanner *p) {
  double bytes[(ON_PID_0 | ON_PID_1) + 1] = {0};
  for (int i = 0; i < p->plan->buffers.count; i++) {
    const OperandBuffer *buffer = p->plan->buffers.items[i];
    if (is_pipelined(buffer))
      bytes[facts_of(&p->analysis, buffer->source)->dependences & (ON_PID_0 | ON_PID_1)] +=
          buffer->stage_bytes;
  }
  if (bytes[ON_PID_0] == 0 || bytes[ON_PID_1] == 0)
    return 0;
  double side = sqrt(p->machine->multiprocessors * bytes[ON_PID_1] / bytes[ON_PID_0]);
  return 1 << ceil_log2((int64_t)(0.7 * side)); /* the nearest power of two */
}

/* Looks for a pipelined loop with one bound that moves with a pid, and takes that bound to grow with it. */
static void find_slope(const GpuPlanner *p) {
  GpuPlan *plan = p->plan;
  for (int i = 0; i < plan->pipelines.count && !plan->group_rows && plan->cluster_axis < 0; i++) {
    const Op *loop = plan->pipelines.items[i]->first->source->block->owner;
    for (int axis = 0; axis < 3 && plan->sloped_axis < 0 && loop && loop->code == OP_FOR; axis++) {
      plan->slopes_up = depends_on(&p->analysis, arg(loop, 1), ON_PID_0 << axis);
      if (plan->slopes_up != depends_on(&p->analysis, arg(loop, 0), ON_PID_0 << axis) &&
          !depends_on(&p->analysis, arg(loop, plan->slopes_up), ON_READ_ONLY_TENSOR))
        plan->sloped_axis = axis;
    }
  }
}

/* With pipelines, blocks are persistent: they take one program after another, so that the producers load for
 * the next while the consumers finish the last. */
void plan_resources(GpuPlanner *p) {
  GpuPlan *plan = p->plan;
  plan->sloped_axis = -1;
  plan->launch.is_dependent = p->machine->has.dependent_launch;
  plan->launch.is_finish = p->function->is_finish;
  count_blocks(p);
  allocate_shared(p);
  plan->launch.threads = thread_count(plan->consumers.group);
  plan->shares_warp_index = plan->dots.count && (p->machine->has.tma || p->machine->has.wgmma);
  if (!plan->is_warp_specialized)
    return;
  add_producers(plan);
  plan->launch.persistent_group = plan->cluster_axis >= 0 ? 2 : 1;
  plan->group_rows = group_rows(p);
  find_slope(p);
}
