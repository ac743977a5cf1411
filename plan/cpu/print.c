/* A plan as text. docs/debugging.md explains how to read it. */
#include "plan/cpu/plan.h"

#include <inttypes.h>

/* A nest's line names this many of the ops that are fused into it. */
enum { MAX_NAMED_OPS = 12 };

typedef struct CpuPrinter {
  const CpuPlan *plan;
  Text *text;
  int depth;
  const Op *named[MAX_NAMED_OPS]; /* in the list that is being printed */
  int named_count;
  bool is_cut_short;
} CpuPrinter;

#define PUT(p, ...) text_append((p)->text, __VA_ARGS__)

static void begin_line(CpuPrinter *p, const Op *op, int extra_depth) {
  begin_listing_line(p->plan->function, op, p->depth + extra_depth, p->text);
}

/* A buffer is known by its offset in the scratch. */
static void print_buffer(CpuPrinter *p, const Op *op) {
  PUT(p, "%s @%" PRId64, type_name(op->type).text, op_plan(p->plan, op)->offset);
}

static void name_fused(CpuPrinter *p, const Op *op, bool is_root, int distance) {
  for (int i = 0; i < p->named_count; i++)
    if (p->named[i] == op)
      return;
  if (op->type.rank == 0)
    return;
  bool is_read = !is_root && op_plan(p->plan, op)->is_stored;
  p->is_cut_short |= distance == MAX_NAMED_OPS;
  for (int i = 0; !is_read && distance < MAX_NAMED_OPS && !p->is_cut_short && i < op->args.count; i++)
    name_fused(p, arg(op, i), false, distance + 1);
  p->is_cut_short |= p->named_count == MAX_NAMED_OPS;
  if (p->named_count == MAX_NAMED_OPS)
    return;
  PUT(p, "%s", p->named_count ? ", " : "");
  if (is_read)
    PUT(p, "@%" PRId64, op_plan(p->plan, op)->offset);
  else
    PUT(p, "%s%s", op_title(p->plan->function, op), op_plan(p->plan, op)->next_load ? " and prefetch" : "");
  p->named[p->named_count++] = op;
}

/* The buffers that evaluating a tile reads and the ops that it fuses, operands first. If it `is_root`, the
 * tile itself is being computed, even if it is stored. */
static void print_fused(CpuPrinter *p, const Op *op, bool is_root) {
  p->named_count = 0;
  p->is_cut_short = false;
  PUT(p, "{%s", op->type.rank ? "" : "a scalar");
  name_fused(p, op, is_root, 0);
  PUT(p, "%s}", p->is_cut_short ? " and more" : "");
}

static void print_nest(CpuPrinter *p, const Op *op) {
  const OpPlan *plan = op_plan(p->plan, op);
  const Prefetch *prefetch = &plan->prefetch;
  if (plan->transposition.side)
    PUT(p, ", transposed in blocks of %d", plan->transposition.side);
  else if (plan->shared && plan->shared->members[0] != op)
    PUT(p, ", in the nest above");
  else if (plan->nest.lanes > 1)
    PUT(p, ", %d lanes along axis %d", plan->nest.lanes, plan->nest.axis);
  else
    PUT(p, ", one element at a time");
  if (plan->has_interior)
    PUT(p, ", with bounds checked by the line");
  if (prefetch->parts)
    PUT(p, ", prefetching %d/%d of the next %s", prefetch->parts, PREFETCH_PARTS,
        tensor_name(p->plan->function, prefetch->load.access));
}

static void print_blocked(CpuPrinter *p, const Op *op, const BlockedDot *blocked) {
  static const char *const sources[] = {[ROWS_PACKED] = "packed by blocks of rows",
                                        [ROWS_IN_BUFFER] = "read from its buffer",
                                        [ROWS_IN_TENSOR] = "read where it lies",
                                        [ROWS_BY_COLUMNS] = "packed along its columns"};
  const Packing *packing = &blocked->packing;
  begin_line(p, op, 1);
  PUT(p, "micro-kernel: %s, %dx%d, on words of %d %s, unrolled by %d\n",
      packing->kernel ? packing->kernel->name : p->plan->machine->multiply_add, blocked->block_rows,
      panel_width(blocked), packing->group, kiln_type_name(packing->packed), blocked->unroll);
  begin_line(p, op, 1);
  PUT(p, "A: %s\n", sources[blocked->a_rows]);
  begin_line(p, op, 1);
  PUT(p, "B: %s into %" PRId64 " bytes of panels @%" PRId64,
      blocked->b_transposition.side ? "transposed and packed" : "packed", blocked->panels_bytes,
      blocked->panels_offset);
  if (blocked->cache.entries)
    PUT(p, ", in a packed-panel cache of %" PRId64 " entr%s", blocked->cache.entries,
        blocked->cache.entries == 1 ? "y" : "ies");
  PUT(p, "\n");
  if (!blocked->direct_store)
    return;
  begin_line(p, op, 1);
  PUT(p, "direct store to %s in the last iteration%s\n",
      tensor_name(p->plan->function, blocked->direct_store),
      blocked->has_epilogue ? ", with its epilogue after each block of rows" : "");
}

static void print_dot(CpuPrinter *p, const Op *op, const CpuDotPlan *dot) {
  print_buffer(p, op);
  PUT(p, " = dot ");
  for (int i = 0; i < 3; i++) {
    print_fused(p, arg(op, i), false);
    PUT(p, ", ");
  }
  PUT(p, "of depth %d%s\n", dot->depth, dot_depth(op) ? " by K blocking" : "");
  if (dot->blocked)
    print_blocked(p, op, dot->blocked);
  const SkinnyDot *skinny = dot->skinny;
  if (!skinny)
    return;
  begin_line(p, op, 1);
  PUT(p, "skinny");
  if (dot->blocked)
    PUT(p, ", if at most %d rows are kept", SKINNY_ROWS);
  PUT(p, ": B is read once along axis %d, in %d lanes for %d row%s", skinny->axis, skinny->lanes,
      skinny->rows, skinny->rows == 1 ? "" : "s");
  if (skinny->deinterleaved_ways)
    PUT(p, ", without interleaving");
  if (skinny->streams)
    PUT(p, ", in up to %d streams with no bounds checks", skinny->streams);
  PUT(p, "%s\n", skinny->prefetches ? ", prefetching" : "");
}

static void print_combination(CpuPrinter *p, const Op *op) {
  for (int i = 0; i < op->results.count; i++) {
    print_buffer(p, op->results.items[i]);
    PUT(p, "%s", i + 1 < op->results.count ? ", " : " = ");
  }
  PUT(p, "%s", op_title(p->plan->function, op));
  for (int i = 0; i < op->args.count; i++) {
    PUT(p, "%s", i ? ", " : " ");
    print_fused(p, arg(op, i), false);
  }
  print_nest(p, op);
}

static void print_block(CpuPrinter *p, const Block *block);

static void print_flow(CpuPrinter *p, const Op *op) {
  const CpuLoopPlan *loop = op_plan(p->plan, op)->loop;
  PUT(p, "%s", op_title(p->plan->function, op));
  for (int i = 0; i < op->results.count; i++) {
    if (op->results.items[i]->type.rank == 0)
      continue;
    PUT(p, ", carrying ");
    print_buffer(p, op->results.items[i]);
    if (loop && loop->carried[i].deferring_dot)
      PUT(p, ", which the first dot starts");
  }
  if (loop && loop->merged.count)
    PUT(p, ", with %d iterations merged into a nest of %d lanes", loop->merged.count, loop->merged.lanes);
  PUT(p, "\n");
  for (int i = 0; i < 2 && op->blocks[i]; i++) {
    if (i == 1) {
      begin_line(p, op, 0);
      PUT(p, "%s\n", op->code == OP_IF ? "else" : "do");
    }
    p->depth++;
    print_block(p, op->blocks[i]);
    p->depth--;
  }
}

static void print_write(CpuPrinter *p, const Op *op) {
  const OpPlan *plan = op_plan(p->plan, op);
  PUT(p, "%s %s ", op_title(p->plan->function, op), type_name(op->type).text);
  print_fused(p, arg(op, op->args.count - 1), false);
  print_nest(p, op);
  PUT(p, "%s%s%s", plan->locks_rows ? ", under a lock for each row" : "",
      plan->is_nontemporal ? ", non-temporal" : "",
      plan->may_be_direct ? ", unless the dot has done it" : "");
}

/* Scalars and fused tiles have no lines of their own. */
static void print_op(CpuPrinter *p, const Op *op) {
  const OpPlan *plan = op_plan(p->plan, op);
  bool writes = is_access(op->code) && op->code != OP_LOAD;
  if (!op->blocks[0] && !writes && !plan->is_stored)
    return;
  begin_line(p, op, 0);
  if (is_flow(op)) {
    print_flow(p, op);
    return;
  }
  if (plan->dot) {
    print_dot(p, op, plan->dot);
    return;
  }
  if (op->blocks[0]) {
    print_combination(p, op);
  } else if (writes) {
    print_write(p, op);
  } else {
    print_buffer(p, op);
    PUT(p, " = ");
    print_fused(p, op, true);
    print_nest(p, op);
  }
  PUT(p, "\n");
}

static void print_block(CpuPrinter *p, const Block *block) {
  FOR_EACH_OP (op, block) {
    const SharedNest *shared = op_plan(p->plan, op)->shared;
    if (!shared)
      print_op(p, op);
    for (int i = 0; shared && op == last_member(shared) && i < shared->count; i++)
      print_op(p, shared->members[i]);
  }
}

void cpu_print_plan(const CpuPlan *plan, Text *text) {
  const CpuMachine *machine = plan->machine;
  text_append(text, "\n\nmachine: %d vector registers of %d bytes, %d KiB of cache a core\n",
              machine->vector_registers, machine->vector_bytes, machine->cache_bytes >> 10);
  if (plan->inner_axis)
    text_append(text, "a thread's programs run along grid axis %d\n", plan->inner_axis);
  text_append(text, "scratch: %" PRId64 " bytes a thread\n\nloop nests:\n",
              plan->scratch_end - SCRATCH_MARGIN);
  print_block(&(CpuPrinter){.plan = plan, .text = text}, &plan->function->body);
}
