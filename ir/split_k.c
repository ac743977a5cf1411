#include "ir/split_k.h"

#include "base/bits.h"
#include "ir/accumulation.h"
#include "ir/final_stores.h"
#include "ir/online_softmax.h"
#include "ir/passes/passes.h"
#include "ir/subgrid.h"

#include <string.h>

enum { ADDED_HEADER_OPS = 64, MAX_MOVED_OPS = 32, MAX_PARTIAL_BYTES = 1 << 30 };

/* Finding the loop */

static bool is_bounded_softmax(const Function *function, const Analysis *analysis, const Op *loop) {
  const OnlineSoftmax *softmax = find_online_softmax(function, analysis, loop);
  return softmax && softmax->bounds_scores;
}

/* The first in the kernel's own block that only accumulates or is an online softmax, or NULL. */
static Op *find_loop(const Function *function, const Analysis *analysis) {
  FOR_EACH_OP (op, &function->body)
    if (op->code == OP_FOR && (only_accumulates(analysis, op) || is_bounded_softmax(function, analysis, op)))
      return op;
  return NULL;
}

static const char *loop_obstacle(const Function *function, const Op *loop) {
  const Routine *kernel = function->kernel;
  int slots = parameter_slot(kernel, kernel->parameters.count);
  for (int i = 0; i < loop->results.count; i++) {
    if (loop->results.items[i]->type.rank == KILN_MAX_RANK)
      return "the loop carries a tile of the highest rank";
    slots += 2 + loop->results.items[i]->type.rank;
  }
  if (kernel->parameters.count + loop->results.count > MAX_PARAMETERS || slots > MAX_SLOTS ||
      function->header->op_count + ADDED_HEADER_OPS > MAX_HEADER_OPS)
    return "the kernel is too near the limits on its parameters or its header";
  if (!has_moderate_bounds(function, loop))
    return "the loop's bounds are not known to be moderate, or its step to be positive";
  for (const Op *op = loop; op; op = op->previous)
    if (ir_effects(function, op).writes)
      return "the kernel writes a tensor before its loop ends";
  return NULL;
}

const char *split_k_obstacle(Function *function) {
  remove_dead(function);
  Analysis analysis = ir_analyze(function);
  const Op *loop = find_loop(function, &analysis);
  if (!loop)
    return "no outermost loop only accumulates dots and sums, or is an online softmax that takes the maximum of its very scores";
  if (analysis.effects.prints || function->assertions.count)
    return "the kernel prints or asserts";
  return loop_obstacle(function, loop);
}

/* The partial sums */

typedef struct Splitter {
  SplitK split;
  Analysis analysis;
  Op *loop;
  const OnlineSoftmax *softmax; /* NULL if the loop only accumulates */
  Cursor at;                    /* just before the loop */
  int first_partial;            /* among the kernel's parameters */
  int64_t rows;                 /* of each tensor of partial sums */
  OpList *kept_sizes; /* for each carried value: how much of each axis anything reads, as i64 scalars */
} Splitter;

static bool is_top(const Splitter *s, int position) {
  return s->softmax && s->softmax->top == position;
}

static void add_parameters(Splitter *s, Function *function) {
  Routine *kernel = arena_copy(function->arena, function->kernel, 1, sizeof *kernel);
  kernel->parameters.capacity = s->first_partial = kernel->parameters.count;
  kernel->parameters.items =
      arena_copy(function->arena, kernel->parameters.items, (size_t)s->first_partial, sizeof(Parameter));
  int64_t bytes = 0;
  for (int i = 0; i < s->loop->results.count; i++) {
    Type type = s->loop->results.items[i]->type;
    Parameter parameter = {.declared = {.size = sizeof(kiln_parameter),
                                        .name = arena_format(function->arena, "split_k_partials%d", i),
                                        .role = s->split.is_finish ? KILN_IN : KILN_OUT,
                                        .type = type.element,
                                        .rank = 1 + type.rank,
                                        .shape = {s->rows}},
                           .location = s->loop->location};
    memset(parameter.dimension, -1, sizeof parameter.dimension);
    for (int axis = 0; axis < type.rank; axis++)
      parameter.declared.shape[1 + axis] = type.shape[axis];
    function->specialization.tensors[kernel->parameters.count].element = (uint8_t)type.element;
    PUSH(function->arena, kernel->parameters, parameter);
    bytes += min64(s->rows, MAX_PARTIAL_BYTES) * element_count(type) * bytes_of(type.element);
  }
  if (bytes >= MAX_PARTIAL_BYTES)
    arena_throw(function->arena,
                fail(KILN_ERROR_LIMIT,
                     "the partial sums of kernel '%s' in %d parts would pass the limit of 1 GiB",
                     kernel->name, s->split.parts));
  function->kernel = function->header->kernel = kernel;
}

/* The same scalar, computed before the loop; NULL if it cannot be. */
static Op *before_loop(Splitter *s, Op *scalar, int *budget) {
  if (facts_of(&s->analysis, scalar)->position < facts_of(&s->analysis, s->loop)->position)
    return scalar;
  if (--*budget < 0 || !(is_elementwise(scalar->code) || op_table[scalar->code].class == CLASS_LEAF))
    return NULL;
  Op *args[3] = {0};
  for (int i = 0; i < scalar->args.count; i++)
    if (!(args[i] = before_loop(s, arg(scalar, i), budget)))
      return NULL;
  return ir_copy(&s->at, scalar, scalar->type, args);
}

/* What the kernel's own store would leave out, on its tensor's edge, need not be summed or kept either. */
static Op *kept_size(Splitter *s, FinalStore final, Type type, int tile_axis) {
  Cursor *at = &s->at;
  int axis = stored_axis(final, tile_axis), budget = MAX_MOVED_OPS;
  Op *size = ir_index(at, type.shape[tile_axis]);
  Op *start = axis < 0 ? NULL : before_loop(s, access_index(final.store, axis), &budget);
  Op *limit = start ? before_loop(s, access_limit(final.store, axis), &budget) : NULL;
  if (!limit)
    return size;
  Op *room = ir_binary(at, OP_SUB, limit, ir_binary(at, OP_MAXIMUM, start, ir_unary(at, OP_NEG, size)));
  return ir_binary(at, OP_MINIMUM, ir_binary(at, OP_MAXIMUM, room, ir_index(at, 0)), size);
}

static void find_kept_sizes(Splitter *s, Function *function) {
  const FinalStore *final_stores = find_final_stores(function);
  s->kept_sizes = NEW_ARRAY(function->arena, OpList, s->loop->results.count);
  for (int i = 0; i < s->loop->results.count; i++) {
    const Op *result = s->loop->results.items[i];
    FinalStore final = is_top(s, i) ? (FinalStore){0} : final_stores[result->id];
    for (int axis = 0; axis < result->type.rank; axis++)
      PUSH(function->arena, s->kept_sizes[i], kept_size(s, final, result->type, axis));
  }
}

/* The row of this program's first partial sums. */
static Op *first_row(Splitter *s) {
  Cursor *at = &s->at;
  Op *program = grid_value(at, OP_PID, 2);
  for (int axis = 1; axis >= 0; axis--)
    program = ir_binary(at, OP_ADD, ir_binary(at, OP_MUL, program, grid_value(at, OP_PROGRAMS, axis)),
                        grid_value(at, OP_PID, axis));
  return ir_binary(at, OP_MUL, program, ir_index(at, s->split.parts));
}

/* A load or a store of one carried value's partial sums in that row. `value` is as in Access. */
static Op *access_partial(const Splitter *s, Cursor *at, Opcode code, int position, Op *row, Op *value) {
  Type type = s->loop->results.items[position]->type;
  int rank = 1 + type.rank;
  Op *args[2 * KILN_MAX_RANK + 1] = {row};
  Access access = {s->first_partial + position, rank, 0, {-1}};
  args[rank] = ir_index(&(Cursor){at->function, s->loop->block, s->loop, at->location}, s->rows);
  for (int axis = 1; axis < rank; axis++) {
    args[axis] = ir_index(&(Cursor){at->function, s->loop->block, s->loop, at->location}, 0);
    args[rank + axis] = s->kept_sizes[position].items[axis - 1];
    access.window_axis[axis] = (int8_t)(axis - 1);
  }
  args[(ptrdiff_t)2 * rank] = value;
  Op *op = ir_op(at, code, type, 2 * rank + 1, args);
  op->access = access;
  return op;
}

/* The two kernels */

/* The counts are capped, so that their product cannot wrap. */
static void add_guard(const Splitter *s, Function *header) {
  Cursor at = {header, &header->body, NULL, s->loop->location};
  int64_t capacity = s->rows / s->split.parts;
  Op *cap = ir_index(&at, capacity + 1), *programs = ir_index(&at, 1);
  for (int axis = 0; axis < 3; axis++) {
    Op *count = ir_binary(&at, OP_MINIMUM, header->body.yields.items[axis], cap);
    programs = ir_binary(&at, OP_MINIMUM, ir_binary(&at, OP_MUL, programs, count), cap);
  }
  Op *holds = ir_binary(&at, OP_EQ, ir_unary(&at, OP_POW2, programs), ir_index(&at, capacity));
  ir_op(&at, OP_REQUIRE, (Type){0}, 1, &holds)->is_guard = true;
}

static void take_share(Splitter *s, Op *part) {
  Cursor *at = &s->at;
  Op **bounds = s->loop->args.items, *step = bounds[2];
  Op *length = ir_binary(at, OP_MAXIMUM, ir_binary(at, OP_SUB, bounds[1], bounds[0]), ir_index(at, 0));
  Op *round = ir_binary(at, OP_MUL, step, ir_index(at, s->split.parts));
  Op *share = ir_binary(at, OP_MUL, ir_binary(at, OP_CDIV, length, round), step);
  bounds[0] = ir_binary(at, OP_ADD, bounds[0], ir_binary(at, OP_MUL, part, share));
  bounds[1] = ir_binary(at, OP_MINIMUM, bounds[1], ir_binary(at, OP_ADD, bounds[0], share));
}

/* A part may begin with scores that are all -inf, where the whole loop has met others by then. Its weights must be 0
 * rather than NaN, so they are taken against a finite maximum. */
static void keep_top_finite(const Splitter *s) {
  Block *body = loop_body(s->loop);
  Op *top = body->yields.items[s->softmax->top];
  Cursor at = {s->at.function, body, top->next, top->location};
  Op *finite =
      ir_binary(&at, OP_MAXIMUM, top, ir_constant(&at, top->type.element, lowest_finite(top->type.element)));
  for (Op *op = finite->next; op; op = op->next)
    for (int i = 0; i < op->args.count; i++)
      op->args.items[i] = arg(op, i) == top ? finite : arg(op, i);
}

/* A softmax's first part starts as the loop did. Otherwise the finish adds the initial values. */
static Op *initial_of_part(Splitter *s, int position, Op *part) {
  Cursor *at = &s->at;
  Op *initial = loop_initial(s->loop, position), *scalar = ir_unsplat(initial);
  kiln_type element = initial->type.element;
  Op *neutral = ir_constant(at, element, is_top(s, position) ? ir_identity(OP_MAXIMUM, element) : 0);
  if (s->softmax && !ir_equal(scalar, neutral))
    neutral = ir_where(at, ir_binary(at, OP_EQ, part, ir_index(at, 0)), initial, neutral);
  return ir_broadcast(at, neutral, initial->type);
}

/* The rows and the sizes are found for the kernel's own grid, before the programs are repeated. */
static void make_parts(Splitter *s, Function *function) {
  Cursor *at = &s->at, after = {function, &function->body, NULL, s->loop->location};
  Op *first = first_row(s);
  while (s->loop->next)
    ir_unlink(s->loop->next);
  Op *part = repeat_programs(function, s->split.parts), *row = ir_binary(at, OP_ADD, first, part);
  take_share(s, part);
  if (s->softmax)
    keep_top_finite(s);
  for (int i = 0; i < s->loop->results.count; i++) {
    s->loop->args.items[FOR_FIRST_ARG + i] = initial_of_part(s, i, part);
    access_partial(s, &after, OP_STORE, i, row, s->loop->results.items[i]);
  }
}

/* Loads each part's value of what the loop carries at that position. */
static Op **load_partials(Splitter *s, int position) {
  Cursor *at = &s->at;
  Op **partials = NEW_ARRAY(at->function->arena, Op *, s->split.parts), *first = first_row(s);
  Op *zero = ir_constant(at, s->loop->results.items[position]->type.element, 0);
  for (int part = 0; part < s->split.parts; part++)
    partials[part] =
        access_partial(s, at, OP_LOAD, position, ir_binary(at, OP_ADD, first, ir_index(at, part)), zero);
  return partials;
}

/* Gives the maximum its result, and returns what each part's sums count for. The test keeps -inf from NaN. */
static Op **weigh_parts(Splitter *s) {
  Cursor *at = &s->at;
  Op **weights = load_partials(s, s->softmax->top), *top = weights[0];
  for (int part = 1; part < s->split.parts; part++)
    top = ir_binary(at, OP_MAXIMUM, top, weights[part]);
  s->loop->results.items[s->softmax->top]->replacement = top;
  for (int part = 0; part < s->split.parts; part++) {
    Op *drop = ir_where(at, ir_binary(at, OP_EQ, weights[part], top), ir_constant(at, top->type.element, 0),
                        ir_binary(at, OP_SUB, weights[part], top));
    weights[part] = ir_unary(at, s->softmax->exponential, drop);
  }
  return weights;
}

static Op *weighted(Splitter *s, int position, Op *partial, Op *weight) {
  Type shape = partial->type;
  int along = s->softmax->values[loop_body(s->loop)->yields.items[position]->id].axis;
  for (int axis = 0; axis < shape.rank; axis++)
    shape.shape[axis] = axis == along ? shape.shape[axis] : 1;
  return ir_binary(&s->at, OP_MUL, partial,
                   ir_broadcast(&s->at, ir_reshape(&s->at, weight, shape), partial->type));
}

static Op *drop_loop(Cursor *at, Op *op, void *loop) {
  (void)at;
  return op == loop ? NULL : op;
}

/* The additions are written out, so that all of a thread's loads can be under way at once. */
static void make_finish(Splitter *s, Function *function) {
  Op **weights = s->softmax ? weigh_parts(s) : NULL;
  for (int i = 0; i < s->loop->results.count; i++) {
    Op **partials = is_top(s, i) ? NULL : load_partials(s, i),
       *sum = weights ? NULL : loop_initial(s->loop, i);
    for (int part = 0; partials && part < s->split.parts; part++) {
      Op *term = weights ? weighted(s, i, partials[part], weights[part]) : partials[part];
      s->loop->results.items[i]->replacement = sum = sum ? ir_binary(&s->at, OP_ADD, sum, term) : term;
    }
  }
  ir_rewrite(function, drop_loop, s->loop);
  remove_dead(function);
  int64_t programs = s->rows / s->split.parts;
  slice_programs(function, 1 << ceil_log2(max64(s->split.parts, ceil_div(s->split.cores, programs))));
}

void split_along_k(Function *function, SplitK split) {
  const char *obstacle = split.parts > MAX_PARTS ? "there are too many parts" : split_k_obstacle(function);
  if (obstacle)
    arena_throw(function->arena, fail(KILN_ERROR_ARGUMENT, "kernel '%s' cannot be split: %s",
                                      function->kernel->name, obstacle));
  Splitter s = {.split = split, .analysis = ir_analyze(function)};
  s.loop = find_loop(function, &s.analysis);
  s.softmax = find_online_softmax(function, &s.analysis, s.loop);
  s.at = (Cursor){function, &function->body, s.loop, s.loop->location};
  s.rows = split.parts * (INT64_C(1) << ceil_log2(min64(split.programs, MAX_PARTIAL_BYTES)));
  function->is_finish = split.is_finish;
  function->parts = split.is_finish ? 0 : split.parts;
  add_parameters(&s, function);
  find_kept_sizes(&s, function);
  add_guard(&s, function->header);
  (split.is_finish ? make_finish : make_parts)(&s, function);
  ir_verify(function, "split-K");
}
