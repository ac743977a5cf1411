/* The cost model: which knobs are worth timing, and roughly how long each would take. It only has to rank.
 * For a kernel with dots, it reads the outline of each setting's plan. */
#include "plan/gpu/planner.h"

#include "base/bits.h"
#include "ir/estimate.h"
#include "ir/passes/passes.h"

#include <math.h>

enum {
  SHARED_BYTES_A_CYCLE = 128,
  MAX_PROPOSED_STAGES = 8,
  MAX_PROPOSED_BLOCKS = 4,
  MAX_PROPOSALS_WITHOUT_DOTS = 3
};

/* Fixed cycles, as fitted on an H200: to start a block, a cluster and a program that has dots; for a loop's
 * iteration, and the part of that which nothing hides; for a dot's result to be ready, and for a load to arrive. */
static const double block_cycles = 40, cluster_cycles = 1800, program_cycles = 150;
static const double iteration_cycles = 180, exposed_cycles = 60, dot_cycles = 150, latency_cycles = 900;

/* To store one accumulator of each thread of a warpgroup, and to load one register from global memory before that. */
static const double epilogue_cycles = 6.5, epilogue_load_cycles = 50;

/* An epilogue wants this many registers besides its tiles. With fewer it spills, which costs about this factor. */
enum { EPILOGUE_SPARE_REGISTERS = 40 };
static const double spill_factor = 1.6;

/* Rows shorter than a cache line cost this much more for each byte. */
static const double short_row_factor = 1.4;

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

/* A thread should have a few vectors in flight, but not so many that few blocks fit on a multiprocessor. Where
 * arithmetic is the bound, more elements share each index and each shuffle. */
static double memory_bound_cycles(const Proposer *p, int64_t largest, int threads) {
  const GpuMachine *machine = p->machine;
  const Workload *work = &p->work;
  double elements = (double)largest / threads;
  double accessing = work->accessed_bytes / machine->rates.memory_bytes,
         computing = work->arithmetic / machine->rates.operations;
  double best_elements = computing > accessing ? 28 : 20, program = fmax(accessing, computing) + block_cycles;
  double misfit =
      elements > MAX_THREAD_ELEMENTS ? misfit_factor : 1 + 0.05 * fabs(log2(elements / best_elements));
  double occupancy = fmin(1, work->programs * threads / (machine->multiprocessors * 512.0));
  return misfit * program * fmax(1, work->programs / machine->multiprocessors) /
         pow(fmax(occupancy, 1e-3), 0.1);
}

static void propose_without_dots(Proposer *p) {
  int lane_bits = p->machine->lane_bits;
  int64_t largest = largest_tile(&p->function->body);
  p->capacity = (int)min64(p->capacity, MAX_PROPOSALS_WITHOUT_DOTS);
  for (int bits = lane_bits; bits <= MAX_THREAD_BITS; bits++)
    propose(p, (GpuKnobs){1 << (bits - lane_bits), 1, 1, 1}, memory_bound_cycles(p, largest, 1 << bits));
}

/* Kernels with dots */

/* What a setting's outline says of its speed. */
typedef struct Traits {
  int64_t fixed_bytes,
      stage_bytes;      /* of the buffers outside pipelined loops, and of one stage of those inside */
  double multiplying;   /* the cycles for which a program keeps the multipliers busy */
  double load_factor;   /* what its loads cost, over their bytes: less with multicast, more in short rows */
  double copies;        /* the warps that compute each element of the first dot's result */
  bool only_multiplies; /* No other work comes between a loop's dots. */
} Traits;

static double count_copies(const GpuPlan *plan, const DotPlan *dot) {
  return 1 << __builtin_popcount(copying_threads(&dot->result, plan->consumers.group) >>
                                 plan->machine->lane_bits);
}

/* Reading the operands from shared memory limits a narrow dot. A warp's instruction takes as long
 * for a few rows as for all. */
static double multiplying_cycles(const GpuPlan *plan, const DotPlan *dot) {
  const GpuRates *rates = &plan->machine->rates;
  Type type = dot->op->type;
  int bytes = bytes_of(arg(dot->op, 0)->type.element);
  double products = count_copies(plan, dot) * dot->depth;
  if (dot->method == DOT_BY_FMA)
    return products * (double)element_count(type) * bytes_of(type.element) / rates->fma_bytes;
  if (dot->method == DOT_BY_MMA) {
    double read = 0; /* the elements that a thread takes from shared memory for one step along K */
    for (int side = 0; side < 2; side++)
      read += dot->operands[side].buffer ? register_count(&dot->operands[side].read.layout) : 0;
    double padded = fmax(type.shape[0], dot->instruction->m) * fmax(type.shape[1], dot->instruction->n);
    return bytes *
           fmax(products * padded / rates->mma_bytes,
                read * thread_count(plan->consumers.group) * dot->depth / dot->k_step / SHARED_BYTES_A_CYCLE);
  }
  double width = wgmma_width(dot), read = (dot->operands[0].buffer ? 0.5 * WARPGROUP_ROWS : 0) + 0.5 * width;
  return products * type.shape[0] * dot->width * bytes / rates->wgmma_bytes * fmax(1, (read + 5) / width);
}

static Traits find_traits(const Workload *work, const GpuPlan *plan) {
  Traits traits = {.copies = count_copies(plan, plan->dots.items[0]), .only_multiplies = true};
  double cycles = 0, products = 0, all = 0, own = 0;
  for (int i = 0; i < plan->dots.count; i++) {
    const DotPlan *dot = plan->dots.items[i];
    cycles += multiplying_cycles(plan, dot);
    products += (double)element_count(dot->op->type) * arg(dot->op, 0)->type.shape[1];
    traits.only_multiplies &= dot->operands[0].buffer && !dot->starts_from_zero;
  }
  /* Warpgroups that share rows must exchange whatever they reduce, or pass to another dot. */
  const DotPlan *first = plan->dots.items[0];
  Index warps = thread_bits(&first->result, WARPGROUP_BITS, plan->consumers.group.thread_bits);
  traits.copies *= !traits.only_multiplies && warps & axis_bits(first->op->type, 1) ? 2 : 1;
  traits.multiplying = work->multiply_adds * cycles / products;
  for (int i = 0; i < plan->buffers.count; i++) {
    const OperandBuffer *buffer = plan->buffers.items[i];
    *(buffer->is_in_loop && is_pipelined(buffer) ? &traits.stage_bytes : &traits.fixed_bytes) +=
        buffer->stage_bytes;
    all += buffer->stage_bytes;
    own += buffer->stage_bytes * (buffer->is_multicast ? 0.5 : 1) *
           (buffer->swizzle_bytes < WIDEST_SWIZZLE ? short_row_factor : 1);
  }
  traits.load_factor = own / all;
  return traits;
}

/* The most stages that leave `spare` bytes of shared memory, which may be none. */
static int fitting_stages(const GpuPlan *plan, const Traits *traits, int blocks, int64_t spare) {
  int64_t room =
      shared_budget(plan->machine, blocks) - MBARRIERS_AND_SCRATCH_BYTES - spare - traits->fixed_bytes;
  return room < 0 ? 0 : traits->stage_bytes ? (int)min64(room / traits->stage_bytes, MAX_PROPOSED_STAGES) : 1;
}

/* Like a maximum, but it allows for two things that do not overlap perfectly. */
static double overlapped(double a, double b) {
  return cbrt(a * a * a + b * b * b);
}

/* With an odd number of programs on the clusters' axis, one block of the last does nothing of use. */
static double count_blocks(const Proposer *p, const GpuPlan *plan) {
  int64_t along = p->slots && plan->cluster_axis >= 0 ? p->slots[SLOT_PROGRAMS + plan->cluster_axis] : 0;
  return along % 2 ? p->work.programs / (double)along * (double)(along + 1) : p->work.programs;
}

/* A multiprocessor is limited by its busiest unit, or else by how long each block takes with none to share it. */
static double launch_cycles(const Proposer *p, const GpuPlan *plan, const Traits *traits, GpuKnobs knobs) {
  const Workload *work = &p->work;
  const GpuMachine *machine = plan->machine;
  const GpuRates *rates = &machine->rates;
  double in_turn = ceil(count_blocks(p, plan) / machine->multiprocessors),
         at_once = fmin(knobs.blocks, in_turn);
  double warpgroups = fmax(1, thread_count(plan->consumers.group) >> WARPGROUP_BITS);
  double other = work->arithmetic / rates->operations * traits->copies;
  double loading = work->accessed_bytes * traits->load_factor / rates->cache_bytes;
  double busy =
      overlapped(overlapped(traits->multiplying, other), loading) + work->iterations * exposed_cycles;
  double alone = work->iterations * iteration_cycles;
  if (knobs.stages == 1)
    alone +=
        traits->multiplying + 2 * other + loading + work->iterations * plan->buffers.count * latency_cycles;
  else if (!traits->only_multiplies)
    alone +=
        (traits->multiplying + 2 * other) / warpgroups + work->iterations * plan->dots.count * dot_cycles;
  alone = fmax(alone, work->iterations * (latency_cycles + (double)traits->stage_bytes / rates->cache_bytes) /
                          fmax(knobs.stages - traits->only_multiplies, 1));
  double ends = program_cycles + epilogue_cycles * dot_registers(plan) * sqrt(warpgroups) +
                epilogue_load_cycles * plan->epilogue_registers;
  double start =
      0.6 * (double)traits->stage_bytes / rates->cache_bytes + (plan->cluster_axis >= 0 ? cluster_cycles : 0);
  return start + in_turn * (overlapped(busy, alone / at_once) + ends / at_once);
}

static void propose_plan(Proposer *p, const GpuPlan *plan, const Traits *traits, int stages, int blocks) {
  GpuKnobs knobs = {plan->knobs.warps, stages > 1 ? stages : 1, plan->knobs.cluster, blocks};
  bool fits = stages > 0 && has_registers_for(plan, blocks);
  bool spills =
      plan->has_epilogue && dot_registers(plan) + plan->epilogue_registers + EPILOGUE_SPARE_REGISTERS >=
                                consumer_registers(plan, blocks);
  if (fits || blocks == 1)
    propose(p, knobs,
            (fits ? spills ? spill_factor : 1 : misfit_factor + dot_registers(plan)) *
                launch_cycles(p, plan, traits, knobs));
}

/* A TMA store is worth more than one more stage. */
static void propose_pipelined(Proposer *p, const GpuPlan *plan) {
  Traits traits = find_traits(&p->work, plan);
  int most = plan->cluster_axis >= 0
                 ? 1
                 : (int)fmin(MAX_PROPOSED_BLOCKS, ceil(p->work.programs / p->machine->multiprocessors));
  for (int blocks = 1; blocks <= most; blocks++) {
    int stages =
        fitting_stages(plan, &traits, blocks, p->machine->has.tma ? TMA_STORE_BYTES / blocks / blocks : 0);
    stages = stages > 1 ? stages : fitting_stages(plan, &traits, blocks, 0);
    if (stages > 1)
      propose_plan(p, plan, &traits, stages, blocks);
  }
}

/* Clusters start slowly, so they need a long launch, and few idle blocks. */
static bool suits_clusters(const Proposer *p, int axis) {
  enum { LONG_PROGRAM_BYTES = 512 << 10, MANY_PROGRAMS = 16 };
  int64_t count = p->slots ? p->slots[SLOT_PROGRAMS + axis] : 2;
  return (count % 2 == 0 || count > MANY_PROGRAMS) &&
         (p->work.programs > p->machine->multiprocessors || p->work.accessed_bytes > LONG_PROGRAM_BYTES);
}

static const GpuPlan *outline(const Proposer *p, const Analysis *analysis, int warps, int stages,
                              int cluster) {
  return outline_plan(p->function, p->machine, analysis, (GpuKnobs){warps, stages, cluster, 1}, NULL).plan;
}

static void propose_for_warps(Proposer *p, const Analysis *analysis, int warps) {
  /* Any number of stages from 2 on gives the same outline. */
  const GpuPlan *plan = outline(p, analysis, warps, 2, 1);
  int count = p->count;
  if (plan->is_warp_specialized)
    propose_pipelined(p, plan);
  if (plan->is_warp_specialized && plan->dots.count == 1 &&
      p->work.programs > p->machine->multiprocessors / 2.0) {
    const GpuPlan *clustered = outline(p, analysis, warps, 2, 2);
    if (clustered->cluster_axis >= 0 && suits_clusters(p, clustered->cluster_axis))
      propose_pipelined(p, clustered);
  }
  /* This is also a fallback, in case conversions need the shared memory that the stages would take. */
  if (p->count == count || warps == MAX_PIPELINED_WARPS) {
    plan = plan->is_warp_specialized ? outline(p, analysis, warps, 1, 1) : plan;
    Traits traits = find_traits(&p->work, plan);
    propose_plan(p, plan, &traits, traits.fixed_bytes <= p->machine->shared_bytes, 1);
  }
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
