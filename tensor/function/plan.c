/* From a trace to a schedule whose buffers all have places. */
#include "tensor/function/program.h"

#include "tensor/graph/executor.h"
#include "tensor/graph/planner.h"

#include <stdlib.h>

typedef struct Planning {
  OpCall *op;
  const kiln_trace *trace;
  Program *program;
  kiln_tensor **results;    /* as the program computes them */
  kiln_tensor **values;     /* by input: its new value, or NULL */
  kiln_tensor **deliveries; /* by input: a copy of that value into the input's memory */
  int *homes;               /* by input: the buffer that simply lies in its memory, or NO_BUFFER */
  GraphNode **wanted;       /* room for all the results, values and checks */
} Planning;

/* Constants */

/* A fill, a count, an unpacking and a widening cast cost less where they are used than their results would. */
static bool stays_pending(const GraphNode *node) {
  if (node->kind != GRAPH_POINTWISE || node->fusibility == FUSE_UNPACKED)
    return node->kind != GRAPH_OUTPUT;
  const GraphNode *operand = node->operands[0].node;
  return !node->function && !node->is_concat &&
         (operand->kind == GRAPH_CONSTANT || operand->kind == GRAPH_IOTA ||
          (node->fusibility == FUSE_CAST && bytes_of(node->type) > bytes_of(operand->type)));
}

/* Adds what must be computed for the node to a list that is linked through `next_visited`. */
static void list_constant(const kiln_backend *backend, GraphNode *node, GraphNode **list, size_t *count) {
  if (!is_pending(node) || node->visit == backend->visits)
    return;
  node->visit = backend->visits;
  if (stays_pending(node)) {
    for (int i = 0; i < node->operand_count; i++)
      list_constant(backend, node->operands[i].node, list, count);
    return;
  }
  node->next_visited = *list;
  *list = node;
  ++*count;
}

/* Computes all that traced work reads and that depends on no input. Every call needs it again, so no output may
 * take one over. */
static void fold_constants(OpCall *op) {
  kiln_backend *backend = op->backend;
  GraphNode *list = NULL;
  size_t count = 0;
  backend->visits++;
  for (GraphNode *node = backend->newest; node; node = node->older)
    for (int i = 0; node->is_traced && i < input_count(node); i++) {
      const NodeUse *use = input_use(node, i);
      if (!use || use->edge->node->is_traced)
        continue;
      list_constant(backend, use->edge->node, &list, &count);
      node->owns_init &= i >= node->operand_count;
    }
  GraphNode **constants = malloc((count + 1) * sizeof *constants);
  for (size_t i = 0; constants && list; list = list->next_visited)
    constants[i++] = list;
  op_check(op, constants ? evaluate_nodes(backend, constants, count) : out_of_host_memory());
  free(constants);
}

/* What is wanted */

static bool is_placeholder(const GraphNode *node) {
  return node->placeholder.trace != 0;
}

/* Whether later calls will write the node's memory. */
static bool is_updated(const Planning *p, const GraphNode *node) {
  for (int i = 0; i < p->trace->input_count; i++)
    if (p->values[i] &&
        (p->values[i]->node == node || (is_placeholder(node) && node->placeholder.input == i)))
      return true;
  return false;
}

static kiln_tensor *own_copy(OpCall *op, kiln_tensor *x) {
  x = op_pointwise(op, NULL, x->type, TENSORS(x));
  if (op_ok(op))
    x->node->is_traced = true;
  return x;
}

/* An input that is only written needs no delivery, if its value is computed just as it lies. */
static bool is_only_filled(const Planning *p, int input) {
  const Strided *layout = &p->trace->layouts[input];
  return !p->trace->are_read[input] && layout_covers(layout, layout_size(layout));
}

static kiln_tensor *laid_out(OpCall *op, kiln_tensor *x, const Strided *layout) {
  if (!op_ok(op) || (layout_equal(&x->layout, layout) && x->node->size == size_of(x)))
    return x;
  kiln_tensor *copy = op_view(op, op_empty(op, KILN_SHAPE(size_of(x)), x->type), layout);
  op_store(op, copy, x);
  return copy;
}

/* The delivery writes through a placeholder of its own, so the planner sees no conflict with the input's readers.
 * It is planned after all of them. */
static void describe_update(Planning *p, int input) {
  OpCall *op = p->op;
  const Strided *layout = &p->trace->layouts[input];
  kiln_tensor *value = op_operand(op, p->trace->updates[input]);
  if (!op_ok(op) || size_of(value) == 0)
    return;
  if (!value->node->is_traced || is_placeholder(value->node) || is_updated(p, value->node))
    value = own_copy(op, value);
  if (is_only_filled(p, input))
    value = laid_out(op, value, layout);
  Strided whole = layout_dense(input_span(layout).shape, 1);
  kiln_tensor *memory =
      op_copy(op, op_placeholder(op, &p->trace->tracing, input, value->type, whole.shape[0], &whole));
  op_store(op, op_view(op, memory, layout), value);
  if (!op_ok(op))
    return;
  memory->node->owns_init = memory->node->is_delivery = true;
  p->values[input] = value;
  p->deliveries[input] = memory;
  p->program->updates[input] = p->program->has_updates = true;
}

/* A value that is made by updating its input step by step may do so in that input's memory. The first step is its
 * heir. */
static void set_heir(const Planning *p, int input, bool is_allowed) {
  GraphNode *node = p->values[input]->node;
  is_allowed &= layout_equal(&p->values[input]->layout, &p->trace->layouts[input]) &&
                node->size == p->deliveries[input]->node->size;
  while (node->kind == GRAPH_OUTPUT && node->operand_count && node->operands[0].node->is_traced &&
         is_pending(node->operands[0].node) && node->operands[0].node->size == node->size)
    node = node->operands[0].node;
  if (is_allowed || node->heir_of == input + 1)
    node->heir_of = is_allowed ? input + 1 : 0;
}

static void describe_wanted(Planning *p) {
  OpCall *op = p->op;
  for (int i = 0; i < p->trace->input_count; i++)
    if (p->trace->updates[i])
      describe_update(p, i);
  for (int i = 0; i < p->trace->result_count && op_ok(op); i++) {
    kiln_tensor *result = op_operand(op, p->trace->results[i]);
    if (op_ok(op) && result->backend != op->backend)
      op_fail(op, "result %d is on another backend", i);
    else if (op_ok(op) && (is_updated(p, result->node) || is_shared(result->node)))
      result = own_copy(op, result);
    p->results[i] = result;
    op_evaluate_now(op, result);
  }
  op_read_shared_now(op, NULL, 0);
  if (op_ok(op))
    fold_constants(op);
  for (int i = 0; i < p->trace->input_count && op_ok(op); i++)
    if (p->values[i] && p->trace->are_read[i])
      set_heir(p, i, true);
}

/* The schedule */

static int root_of(const Schedule *schedule, int buffer) {
  while (works_in_place(&schedule->buffers.items[buffer]))
    buffer = schedule->buffers.items[buffer].donor;
  return buffer;
}

/* The input in whose memory the buffer lies, or -1. */
static int input_under(const Planner *planner, int buffer) {
  const GraphNode *root = planner->nodes.items[root_of(&planner->schedule, buffer)];
  return is_placeholder(root) ? root->placeholder.input : -1;
}

static bool is_in_place(const Planning *p, int input) {
  return input_under(p->op->backend->planner, p->values[input]->node->notes.buffer) == input;
}

/* An input that its heir took over must end with its new value, or else a delivery would overwrite something that
 * is still needed. Returns whether any heir has been ruled out. */
static bool disinherit(const Planning *p) {
  const Planner *planner = p->op->backend->planner;
  bool has_any = false;
  for (int i = 0; i < planner->nodes.count; i++) {
    GraphNode *node = planner->nodes.items[i];
    int input = node->heir_of - 1;
    if (input >= 0 && input_under(planner, i) == input && !is_in_place(p, input)) {
      node->heir_of = 0;
      has_any = true;
    }
  }
  return has_any;
}

/* The buffer of the input's value, if it can lie in that input's memory and need not lie anywhere else. */
static int find_home(const Planning *p, int input) {
  const Planner *planner = p->op->backend->planner;
  if (!p->values[input] || !is_only_filled(p, input))
    return NO_BUFFER;
  int root = root_of(&planner->schedule, p->values[input]->node->notes.buffer);
  bool is_free = is_pending(planner->nodes.items[root]);
  for (int i = 0; is_free && i < input; i++)
    is_free = p->homes[i] != root;
  for (int i = 0; is_free && i < p->trace->result_count; i++)
    is_free = !is_traced(p->results[i]) || is_placeholder(p->results[i]->node) ||
              root_of(&planner->schedule, p->results[i]->node->notes.buffer) != root;
  return is_free ? root : NO_BUFFER;
}

/* The checks of indices come first. */
static kiln_status plan_values(const Planning *p) {
  Planner *planner = p->op->backend->planner;
  size_t count = 0;
  for (const TracedMemo *memo = p->trace->tracing.memos; memo; memo = memo->next)
    p->wanted[count++] = memo->derived->node;
  TRY(planner_plan(planner, p->wanted, count));
  count = 0;
  for (int i = 0; i < p->trace->input_count; i++)
    if (p->values[i])
      p->wanted[count++] = p->values[i]->node;
  for (int i = p->trace->result_count - 1; i >= 0; i--)
    if (p->results[i] && is_traced(p->results[i]))
      p->wanted[count++] = p->results[i]->node;
  return planner_plan(planner, p->wanted, count);
}

static kiln_status plan_launches(const Planning *p) {
  Planner *planner = p->op->backend->planner;
  do {
    planner_end(planner, false);
    TRY(plan_values(p));
  } while (disinherit(p));
  size_t count = 0;
  for (int i = 0; i < p->trace->input_count; i++) {
    p->homes[i] = find_home(p, i);
    if (p->values[i] && p->homes[i] == NO_BUFFER && !is_in_place(p, i))
      p->wanted[count++] = p->deliveries[i]->node;
  }
  return planner_plan(planner, p->wanted, count);
}

/* Regions */

static int add_region(Program *program, kiln_handle *handle, size_t bytes) {
  program->regions[program->region_count].handle = kiln_handle_retain(handle);
  program->region_bytes[program->region_count] = bytes;
  return program->region_count++;
}

static kiln_status check_trace(const Planning *p, const GraphNode *placeholder) {
  if (placeholder->placeholder.trace == p->trace->tracing.number)
    return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT, "the body uses a tensor that was left over from another trace");
}

static kiln_status place_inputs(const Planning *p) {
  const Planner *planner = p->op->backend->planner;
  Program *program = p->program;
  for (int i = 0; i < planner->nodes.count; i++) {
    const GraphNode *node = planner->nodes.items[i];
    program->places[i].region = NO_REGION;
    if (is_placeholder(node)) {
      TRY(check_trace(p, node));
      program->places[i].region = node->placeholder.input;
    } else if (!is_pending(node)) {
      program->places[i].region = add_region(program, node->handle, node->handle->size);
    }
  }
  for (int i = 0; i < program->input_count; i++)
    if (p->homes[i] != NO_BUFFER)
      program->places[p->homes[i]].region = i;
  return KILN_OK;
}

static kiln_status place_result(const Planning *p, int index) {
  const Schedule *schedule = &p->op->backend->planner->schedule;
  Program *program = p->program;
  kiln_tensor *x = p->results[index];
  ProgramResult *result = &program->results[index];
  *result = (ProgramResult){.region = x->node->placeholder.input, .type = x->type, .layout = x->layout};
  if (!x->node->is_traced)
    result->constant = kiln_tensor_retain(x);
  if (!x->node->is_traced || is_placeholder(x->node))
    return result->constant ? KILN_OK : check_trace(p, x->node);
  RegionOffset *place = &program->places[root_of(schedule, x->node->notes.buffer)];
  if (place->region == NO_REGION)
    place->region = add_region(program, NULL, node_bytes(x->node));
  result->region = place->region;
  return KILN_OK;
}

static kiln_status list_checks(Program *program, const Schedule *schedule) {
  program->checks = calloc((size_t)schedule->launches.count + 1, sizeof *program->checks);
  if (!program->checks)
    return out_of_host_memory();
  for (int i = 0; i < schedule->launches.count; i++)
    if (schedule->launches.items[i].check.op) {
      program->checks[program->check_count++] = schedule->launches.items[i].check;
      program->checking_launches = i + 1;
    }
  if (program->check_count > FAULT_SLOTS)
    return fail(KILN_ERROR_LIMIT,
                "it checks indices in %d launches, and the limit is %d; allow some to be out of range",
                program->check_count, FAULT_SLOTS);
  return KILN_OK;
}

static kiln_status place_buffers(const Planning *p) {
  Planner *planner = p->op->backend->planner;
  Program *program = p->program;
  size_t buffers = (size_t)planner->nodes.count,
         most = (size_t)fixed_region(program, FIXED_REGIONS) + buffers;
  program->places = calloc(buffers + 1, sizeof *program->places);
  program->regions = calloc(most, sizeof *program->regions);
  program->region_bytes = calloc(most, sizeof *program->region_bytes);
  if (!program->places || !program->regions || !program->region_bytes)
    return out_of_host_memory();
  program->region_count = fixed_region(program, FIXED_REGIONS);
  TRY(place_inputs(p));
  program->first_result_region = program->region_count;
  for (int i = 0; i < program->result_count; i++)
    TRY(place_result(p, i));
  int arena = fixed_region(program, REGION_ARENA);
  TRY(place_in_arena(&planner->schedule, arena, program->places, &program->region_bytes[arena]));
  return list_checks(program, &planner->schedule);
}

static kiln_status make_schedule(const Planning *p) {
  Planner *planner = p->op->backend->planner;
  planner->plans_function = true;
  kiln_status status = plan_launches(p);
  if (status == KILN_OK)
    status = schedule_verify_and_log(&planner->schedule);
  if (status == KILN_OK)
    status = place_buffers(p);
  if (status == KILN_OK) {
    p->program->schedule = planner->schedule;
    planner->schedule = (Schedule){0};
  }
  planner->plans_function = false;
  planner_end(planner, false);
  return status;
}

void program_plan(OpCall *op, kiln_trace *trace, Program *program) {
  size_t inputs = (size_t)trace->input_count, results = (size_t)trace->result_count;
  kiln_tensor **tensors = calloc(results + 2 * inputs + 1, sizeof *tensors);
  size_t most = results + inputs + 1;
  for (const TracedMemo *memo = trace->tracing.memos; memo; memo = memo->next)
    most++;
  GraphNode **wanted = calloc(most, sizeof *wanted);
  int *homes = calloc(inputs + 1, sizeof *homes);
  program->input_count = trace->input_count;
  program->random_count = trace->tracing.random_count;
  program->updates = calloc(inputs + 1, sizeof *program->updates);
  program->leads = calloc(inputs + 1, sizeof *program->leads);
  for (size_t i = 0; program->leads && i < inputs; i++)
    program->leads[i] = trace->layouts[i].offset;
  program->results = calloc(results + 1, sizeof *program->results);
  if (tensors && homes && wanted && program->updates && program->leads && program->results) {
    Planning planning = {op,    trace, program, tensors, tensors + results, tensors + results + inputs,
                         homes, wanted};
    program->result_count = trace->result_count;
    describe_wanted(&planning);
    if (op_ok(op))
      op_check(op, make_schedule(&planning));
  } else {
    op_check(op, out_of_host_memory());
  }
  free(homes);
  free(wanted);
  free(tensors);
}
