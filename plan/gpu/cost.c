/* The cost model: which knobs are worth timing, and roughly how long each would take. It only has to rank.
 * For a kernel with dots, it reads the outline of each setting's plan. */
#include "plan/gpu/planner.h"

#include "base/bits.h"
#include "ir/estimate.h"
#include "ir/passes/passes.h"

#include <math.h>

enum { MAX_PROPOSED_STAGES = 8, MAX_PROPOSALS_WITHOUT_DOTS = 3 };

/* Fixed cycles: to start a block, to fill and drain a program's pipelines, and for a loop's iteration. */
static const double block_cycles = 40, pipeline_cycles = 1200, iteration_cycles = 40;

/* What does not seem to fit is still proposed, but last, since only planning all of it can tell for
 * certain. */
static const double misfit_factor = 1000;

typedef struct Proposer {
  Function *function;
  const GpuMachine *machine;
  const int64_t *slots;
  Workload work;
  GpuProposal *best; /* sorted */
  int count, capacity;
} Proposer;

static void propose(Proposer *p, GpuKnobs knobs, double cycles) {
  int place = p->count;
  for (; place > 0 && p->best[place - 1].cycles > cycles; place--)
    if (place < p->capacity)
      p->best[place] = p->best[place - 1];
  if (place < p->capacity)
    p->best[place] = (GpuProposal){knobs, cycles};
  p->count = (int)min64(p->count + 1, p->capacity);
}

/* Kernels without dots */

/* In elements, with padding. */
static int64_t largest_tile(const Block *block) {
  int64_t largest = 1;
  FOR_EACH_OP (op, block) {
    largest = max64(largest, element_count(padded_type(op->type)));
    for (int i = 0; is_flow(op) && i < 2 && op->blocks[i]; i++)
      largest = max64(largest, largest_tile(op->blocks[i]));
  }
  return largest;
}

/* A thread should have a few vectors in flight, but not so many that few blocks fit on a multiprocessor. */
static double memory_bound_cycles(const Proposer *p, int64_t largest, int threads) {
  const GpuMachine *machine = p->machine;
  const Workload *work = &p->work;
  double elements = (double)largest / threads;
  double misfit = elements > MAX_THREAD_ELEMENTS ? misfit_factor : 1 + 0.05 * fabs(log2(elements / 20));
  double program =
      fmax(work->accessed_bytes / machine->rates.memory_bytes, work->arithmetic / machine->rates.operations) +
      block_cycles;
  double occupancy = fmin(1, work->programs * threads / (machine->multiprocessors * 512.0));
  return misfit * program * fmax(1, work->programs / machine->multiprocessors) /
         pow(fmax(occupancy, 1e-3), 0.1);
}

static void propose_without_dots(Proposer *p) {
  int lane_bits = p->machine->lane_bits;
  int64_t largest = largest_tile(&p->function->body);
  p->capacity = (int)min64(p->capacity, MAX_PROPOSALS_WITHOUT_DOTS);
  for (int bits = lane_bits; bits <= MAX_THREAD_BITS; bits++)
    propose(p, (GpuKnobs){1 << (bits - lane_bits), 1, 1}, memory_bound_cycles(p, largest, 1 << bits));
}

/* Kernels with dots */

/* The bytes of one stage of some buffers. */
typedef struct BufferBytes {
  int64_t all, in_loops;
  int64_t staged; /* of those that have gpu.stages */
} BufferBytes;

static BufferBytes buffer_bytes(const GpuPlan *plan) {
  BufferBytes bytes = {0};
  for (int i = 0; i < plan->buffers.count; i++) {
    const OperandBuffer *buffer = plan->buffers.items[i];
    bytes.all += buffer->layout.bytes;
    bytes.in_loops += buffer->is_in_loop ? buffer->layout.bytes : 0;
    bytes.staged += buffer->is_in_loop && is_pipelined(buffer) ? buffer->layout.bytes : 0;
  }
  return bytes;
}

/* The most stages that leave `spare` bytes of shared memory, and at least 1. */
static int fitting_stages(const GpuPlan *plan, int64_t spare) {
  BufferBytes bytes = buffer_bytes(plan);
  int64_t room =
      plan->machine->shared_bytes - MBARRIERS_AND_SCRATCH_BYTES - spare - (bytes.all - bytes.staged);
  return bytes.staged ? (int)max64(1, min64(room / bytes.staged, MAX_PROPOSED_STAGES)) : 1;
}

/* That of the largest dot stands for all. */
static double multiply_adds_a_cycle(const GpuPlan *plan) {
  const DotPlan *dot = plan->dots.items[0];
  for (int i = 1; i < plan->dots.count; i++)
    if (element_count(plan->dots.items[i]->op->type) > element_count(dot->op->type))
      dot = plan->dots.items[i];
  const GpuRates *rates = &plan->machine->rates;
  if (dot->method == DOT_BY_FMA)
    return rates->fma_bytes / bytes_of(dot->op->type.element);
  return (dot->method == DOT_BY_WGMMA ? rates->wgmma_bytes : rates->mma_bytes) /
         bytes_of(arg(dot->op, 0)->type.element);
}

static double program_cycles(const Workload *work, const GpuPlan *plan, int stages) {
  const GpuRates *rates = &plan->machine->rates;
  double multiplying = work->multiply_adds / multiply_adds_a_cycle(plan);
  double loading = work->accessed_bytes / rates->cache_bytes * (plan->cluster_axis >= 0 ? 0.9 : 1);
  double other = work->arithmetic / rates->operations + iteration_cycles * work->iterations;
  /* A second warpgroup multiplies while the first does everything else. */
  double computing = plan->consumers.group.thread_bits > WARPGROUP_BITS
                         ? fmax(multiplying, other) + 0.3 * fmin(multiplying, other)
                         : multiplying + 0.6 * other;
  if (stages < 2)
    return 1.5 * (computing + loading);
  /* A loop's only dot runs on into the next iteration, so it releases its stage one iteration late. */
  double ahead = stages - (plan->dots.count == 1);
  return (fmax(computing, loading) + 0.3 * loading) * (1 + 0.4 / (ahead * ahead));
}

/* Proposes a plan's knobs, but with that many stages. */
static void propose_plan(Proposer *p, const GpuPlan *plan, int stages) {
  const GpuMachine *machine = p->machine;
  BufferBytes bytes = buffer_bytes(plan);
  double threads = thread_count(plan->consumers.group), accumulators = 0; /* 32-bit registers of a thread */
  for (int i = 0; i < plan->dots.count; i++) {
    Type type = plan->dots.items[i]->op->type;
    accumulators += (double)element_count(type) * bytes_of(type.element) / 4 / threads;
  }
  bool fits = accumulators <= fmin(192, 0.75 * machine->registers / threads) &&
              bytes.all + (stages - 1) * bytes.staged <= machine->shared_bytes;
  double penalty = !fits ? misfit_factor + accumulators : accumulators < 16 ? 1.2 : 1;
  double waves = ceil(p->work.programs / machine->multiprocessors);
  double first_loads = (double)bytes.in_loops / machine->rates.memory_bytes;
  propose(p, (GpuKnobs){plan->knobs.warps, stages, plan->knobs.cluster},
          penalty * ((program_cycles(&p->work, plan, stages) + pipeline_cycles) * waves + first_loads));
}

static void propose_for_warps(Proposer *p, const Analysis *analysis, int warps) {
  /* Any number of stages from 2 on gives the same outline. A TMA store is worth more than one more stage. */
  const GpuPlan *plan = outline_plan(p->function, p->machine, analysis, (GpuKnobs){warps, 2, 1}, NULL).plan;
  int stages = fitting_stages(plan, p->machine->has.tma ? TMA_STORE_BYTES : 0);
  stages = stages > 1 ? stages : fitting_stages(plan, 0);
  if (stages > 1)
    propose_plan(p, plan, stages);
  if (stages > 1 && plan->dots.count == 1 && p->work.programs > p->machine->multiprocessors) {
    const GpuPlan *clustered =
        outline_plan(p->function, p->machine, analysis, (GpuKnobs){warps, 2, 2}, NULL).plan;
    if (clustered->cluster_axis >= 0)
      propose_plan(p, clustered, stages);
  }
  /* This is also a fallback, in case conversions need the shared memory that the stages would take. */
  if (stages == 1 || warps == MAX_PIPELINED_WARPS)
    propose_plan(p, plan, 1);
}

static bool has_dots(const Workload *work) {
  return work->dot_columns > 0;
}

static void propose_all(void *context) {
  Proposer *p = context;
  if (has_dots(&p->work)) {
    ir_optimize(p->function);
    prepare_function(p->function, p->machine, NULL);
    Workload padded = ir_estimate(p->function, p->slots);
    p->work.multiply_adds = padded.multiply_adds;
    p->work.dot_columns = padded.dot_columns; /* The passes may have found every dot dead. */
  }
  if (!has_dots(&p->work)) {
    propose_without_dots(p);
    return;
  }
  Analysis analysis = ir_analyze(p->function);
  for (int bits = WARPGROUP_BITS; bits <= MAX_THREAD_BITS; bits++)
    propose_for_warps(p, &analysis, 1 << (bits - p->machine->lane_bits));
}

kiln_status gpu_propose(const GpuMachine *machine, Function *function, const int64_t *slots,
                        GpuProposal *proposals, int capacity, int *count) {
  Proposer p = {function, machine, slots, ir_estimate(function, slots), proposals, 0, capacity};
  TRY(arena_run(function->arena, propose_all, &p));
  *count = p.count;
  return KILN_OK;
}
