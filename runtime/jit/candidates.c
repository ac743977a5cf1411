#include "runtime/jit/candidates.h"

#include "base/interrupt.h"
#include "base/stack.h"
#include "ir/elaborate.h"
#include "runtime/jit/compile.h"
#include "runtime/jit/flatten.h"
#include "runtime/jit/splitting.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Bounds on combinations of `tune` values. */
enum {
  MAX_TRIED = 4096,
  MAX_LISTED = 128,
  MAX_STEPS = 4 * MAX_OPERATIONS, /* of elaboration, for all together */

  /* Operations of the header that the search may evaluate, before and after it has a combination. */
  MAX_SEARCHED = 1 << 25,
  MAX_SEARCHED_FOR_MORE = 1 << 21,
};

static const double likeness_penalty = 0.04;

static Binding binding_of(const CompileRequest *request, const Candidate *candidate) {
  return (Binding){.specialization = request->specialization,
                   .dimensions = request->dimensions,
                   .overrides = request->kernel->overrides,
                   .choices = candidate->values};
}

/* As header_run, on a copy of the request's slots. */
static kiln_status run_header(const CompileRequest *request, const Function *function, int64_t *slots,
                              bool *applies) {
  const Signature *signature = &request->kernel->base.signature;
  LaunchHeader header;
  TRY(flatten_header(function, function->arena, &header));
  memcpy(slots, request->slots, (size_t)signature->slot_count * sizeof *slots);
  return header_run(&header, signature, slots, applies);
}

static kiln_status split(const CompileRequest *request, const Candidate *candidate, Function *function) {
  int64_t slots[MAX_SLOTS];
  TRY(run_header(request, function, slots, &(bool){false}));
  return split_function(request, candidate, slots, function);
}

static kiln_status elaborate(const CompileRequest *request, const Candidate *candidate, int64_t *steps,
                             Function **function) {
  Binding binding = binding_of(request, candidate);
  binding.steps = steps;
  TRY(ir_elaborate(request->kernel->routine, &binding, function));
  kiln_status status = candidate->parts > 1 ? split(request, candidate, *function) : KILN_OK;
  if (status != KILN_OK) {
    ir_destroy(*function);
    *function = NULL;
  }
  return status;
}

kiln_status candidate_elaborate(const CompileRequest *request, const Candidate *candidate,
                                Function **function) {
  return elaborate(request, candidate, NULL, function);
}

kiln_status candidate_compile(const CompileRequest *request, const Candidate *candidate, kiln_stage stage,
                              Code *code) {
  Function *function = NULL;
  TRY(candidate_elaborate(request, candidate, &function));
  CompileOptions options = {candidate->knobs, stage, request->has_line_tables, ""};
  snprintf(options.symbol, sizeof options.symbol, "%s", request_symbol(request));
  return compiler_compile(request->compiler, function, &options, code);
}

kiln_status candidate_emit(const CompileRequest *request, const Candidate *candidate, kiln_stage stage,
                           Code *code) {
  if (stage != KILN_STAGE_IR)
    return candidate_compile(request, candidate, stage, code);
  Function *function = NULL;
  TRY(candidate_elaborate(request, candidate, &function));
  kiln_status status = function_print(function, &code->bytes, &code->size);
  ir_destroy(function);
  return status;
}

kiln_status check_can_emit(const SourceKernel *kernel, kiln_stage stage) {
  if ((unsigned)stage > KILN_STAGE_PLAN)
    return fail(KILN_ERROR_ARGUMENT, "there is no stage %d", (int)stage);
  if (kernel->body)
    return fail(KILN_ERROR_ARGUMENT, "'%s' is a template, so Kiln makes no code for it",
                kernel->routine->name);
  return KILN_OK;
}

kiln_status describe_candidate(const Compiler *compiler, const Function *function, const Candidate *candidate,
                               char **text) {
  size_t size = 0;
  FILE *output = open_memstream(text, &size);
  if (!output)
    return out_of_host_memory();
  const NodeList *constants = &function->kernel->constants;
  for (int i = 0; i < constants->count; i++)
    if (constants->items[i]->variable->kind == VARIABLE_TUNE)
      fprintf(output, "%s%s=%s", ftell(output) ? " " : "", constants->items[i]->variable->name,
              literal_text(function->constants[i]).text);
  for (int i = 0; compiler && i < MAX_KNOBS && compiler->knob_names[i]; i++)
    fprintf(output, "%s%s=%d", ftell(output) ? " " : "", compiler->knob_names[i], candidate->knobs.values[i]);
  if (candidate->parts)
    fprintf(output, "%s%s=%d", ftell(output) ? " " : "", candidate->is_stream ? STREAM_K_KNOB : SPLIT_K_KNOB,
            candidate->parts);
  return close_memstream(output, text);
}

kiln_status candidate_estimate(const CompileRequest *request, const Candidate *candidate, Workload *work) {
  Function *function = NULL;
  TRY(candidate_elaborate(request, candidate, &function));
  int64_t slots[MAX_SLOTS];
  bool applies = false;
  kiln_status status = run_header(request, function, slots, &applies);
  if (status == KILN_OK)
    *work = ir_estimate(function, slots);
  ir_destroy(function);
  return status;
}

static void print_function(const void *function, Text *text) {
  ir_print(function, text);
}

kiln_status function_print(const Function *function, char **text, size_t *size) {
  return print_to_heap(print_function, function, text, size);
}

kiln_status function_hash(const SourceKernel *kernel, const Function *function, Hash *hash) {
  TRY(kernel_hash(kernel, hash));
  *hash = hash_add(*hash, &function->specialization, sizeof function->specialization);
  for (int i = 0; i < kernel->routine->constants.count; i++)
    *hash = hash_add_text(*hash, literal_text(function->constants[i]).text);
  return hash_add_printed(print_function, function, hash);
}

static Knobs apply_pins(const CompileRequest *request, Knobs knobs) {
  const char *const *names = request->compiler->knob_names;
  for (int knob = 0; knob < MAX_KNOBS && names[knob]; knob++)
    knobs.values[knob] = pinned_value(request->kernel, names[knob], knobs.values[knob]);
  return knobs;
}

/* There is always at least one proposal. */
static kiln_status propose(const Compiler *compiler, Function *function, const int64_t *slots,
                           Proposal *proposals, int *count) {
  proposals[0] = (Proposal){0};
  *count = 1;
  return compiler && compiler->propose ? compiler->propose(compiler, function, slots, proposals, count)
                                       : KILN_OK;
}

static kiln_status add_proposals(const CompileRequest *request, Candidate candidate, Function *function,
                                 const int64_t *slots, double other_cost, CandidateList *list) {
  Proposal proposals[MAX_PROPOSALS];
  int count = 0, first = list->count;
  TRY(propose(request->compiler, function, slots, proposals, &count));
  for (int i = 0; i < count; i++) {
    if (request->compiler)
      candidate.knobs = apply_pins(request, proposals[i].knobs);
    int same = first;
    while (same < list->count && memcmp(&list->items[same].candidate, &candidate, sizeof candidate) != 0)
      same++;
    if (same < list->count)
      continue;
    list->items[same] =
        (RankedCandidate){.candidate = candidate, .cost = proposals[i].cost + other_cost, .order = same};
    if (slots)
      memcpy(list->items[same].grid, slots + SLOT_PROGRAMS, sizeof list->items->grid);
    TRY(describe_candidate(request->compiler, function, &candidate, &list->items[same].text));
    list->count++;
  }
  return KILN_OK;
}

kiln_status find_other_kernel(const CompileRequest *request, const Candidate *candidate, SplitKernel kernel,
                              Candidate *other, double *cost) {
  *other = *candidate;
  other->kernel = kernel;
  Function *function = NULL;
  TRY(candidate_elaborate(request, other, &function));
  int64_t slots[MAX_SLOTS];
  Proposal proposals[MAX_PROPOSALS] = {0};
  kiln_status status = run_header(request, function, slots, &(bool){false});
  if (status == KILN_OK)
    status = propose(request->compiler, function, slots, proposals, &(int){0});
  ir_destroy(function);
  other->knobs = kernel == KERNEL_OF_FINISH ? proposals[0].knobs : apply_pins(request, proposals[0].knobs);
  *cost += proposals[0].cost + request->compiler->launch_cost;
  return status;
}

static kiln_status add_split(const CompileRequest *request, Candidate candidate, int64_t *steps,
                             CandidateList *list) {
  Candidate other;
  double other_cost = 0;
  TRY(find_other_kernel(request, &candidate, KERNEL_OF_FINISH, &other, &other_cost));
  if (candidate.is_stream)
    TRY(find_other_kernel(request, &candidate, KERNEL_OF_FULL_WAVES, &other, &other_cost));
  Function *function = NULL;
  TRY(elaborate(request, &candidate, steps, &function));
  int64_t slots[MAX_SLOTS];
  kiln_status status = run_header(request, function, slots, &(bool){false});
  if (status == KILN_OK)
    status = add_proposals(request, candidate, function, slots, other_cost, list);
  ir_destroy(function);
  return status;
}

/* `slots` is NULL unless the launch's grid is known. A split that nobody asked for is dropped if it cannot be
 * made. */
static kiln_status add_whole_and_split(const CompileRequest *request, Candidate whole, Function *function,
                                       const int64_t *slots, int64_t *steps, CandidateList *list) {
  Candidate split = whole;
  bool pinned =
      pinned_value(request->kernel, SPLIT_K_KNOB, 0) || pinned_value(request->kernel, STREAM_K_KNOB, 0);
  if (slots && request->splitting != SPLIT_NEVER)
    TRY(choose_parts(request, function, slots, &split));
  if (split.parts && pinned)
    return add_split(request, split, steps, list);
  whole.parts = split.parts > 0;
  TRY(add_proposals(request, whole, function, request->kernel->is_untimed ? NULL : slots, 0, list));
  kiln_status status = split.parts ? add_split(request, split, steps, list) : KILN_OK;
  return status == KILN_ERROR_LIMIT || status == KILN_ERROR_ARGUMENT ? KILN_OK : status;
}

static kiln_status add_combination(const CompileRequest *request, const Candidate *candidate, int64_t *steps,
                                   CandidateList *list) {
  Function *function = NULL;
  TRY(elaborate(request, candidate, steps, &function));
  int64_t slots[MAX_SLOTS];
  bool applies = false;
  kiln_status status = request->slots ? run_header(request, function, slots, &applies) : KILN_OK;
  bool has_grid = status == KILN_OK && applies;
  /* With no launch, the scalars are not real, so a header that refuses them says nothing of the candidate. */
  if (has_grid || (!request->is_launch && status != KILN_ERROR_MEMORY && status != KILN_ERROR_INTERRUPTED)) {
    status = add_whole_and_split(request, *candidate, function, has_grid ? slots : NULL, steps, list);
    list->has_work |= has_grid && !grid_is_empty(slots);
    list->prints |= ir_block_effects(function, &function->body).prints;
  } else if (status == KILN_OK) {
    status = fail(KILN_ERROR_INTERNAL, "a kernel does not apply to the launch that it was elaborated for");
  }
  ir_destroy(function);
  return status;
}

/* Past 2^62, the remaining names stay at their first values. */
static uint64_t count_combinations(const SourceKernel *kernel) {
  uint64_t total = 1;
  for (int i = kernel->routine->constants.count - 1; i >= 0; i--) {
    uint64_t values = (uint64_t)kernel_value_count(kernel, i);
    if (total > ((uint64_t)1 << 62) / values)
      break;
    total *= values;
  }
  return total;
}

static Candidate combination(const SourceKernel *kernel, uint64_t number) {
  Candidate candidate = {0};
  for (int i = kernel->routine->constants.count - 1; i >= 0; i--) {
    uint64_t values = (uint64_t)kernel_value_count(kernel, i);
    candidate.values[i] = (int)(number % values);
    number /= values;
  }
  return candidate;
}

static bool are_coprime(uint64_t a, uint64_t b) {
  return b ? are_coprime(b, a % b) : a == 1;
}

/* A step that visits each combination once. The golden ratio spreads any number of such steps evenly. */
static uint64_t sampling_step(uint64_t total) {
  uint64_t step = total <= MAX_LISTED ? 1 : (uint64_t)((double)total * 0.6180339887498949);
  while (!are_coprime(step, total))
    step++;
  return step;
}

typedef struct CandidateSearch {
  const CompileRequest *request;
  CandidateList *list;
  int listed;
  Failure failure;
  InterruptTimer timer;

  /* What the sample, and then the search, has spent. */
  int tried;
  int64_t steps, searched;
  bool met_false_requirement, is_cut_short;
} CandidateSearch;

/* Whether one more combination may be looked at. If not, some are left unseen. */
static bool may_go_on(CandidateSearch *listing) {
  keep_most_telling(&listing->failure, interrupt_poll(&listing->timer));
  listing->is_cut_short |= listing->listed == MAX_LISTED || listing->tried == MAX_TRIED ||
                           listing->steps >= MAX_STEPS || listing->failure.status == KILN_ERROR_INTERRUPTED ||
                           listing->searched >= (listing->listed ? MAX_SEARCHED_FOR_MORE : MAX_SEARCHED);
  return !listing->is_cut_short;
}

static const Node *false_requirement(CandidateSearch *listing, const Candidate *candidate) {
  const CompileRequest *request = listing->request;
  Binding binding = binding_of(request, candidate);
  return ir_false_requirement(request->kernel->routine, &binding, request->is_launch ? request->slots : NULL,
                              &listing->searched);
}

/* With no launch, elaborating passes over any `require` that depends on an unknown, even one like
 * `(B == 8) & (N > 0)` that the other values settle. */
static void try_combination(CandidateSearch *listing, const Candidate *candidate) {
  const CompileRequest *request = listing->request;
  const Node *clause = request->is_launch ? NULL : false_requirement(listing, candidate);
  kiln_status status = clause
                           ? fail_requirement(request->kernel->routine, clause->location, request->dimensions)
                           : add_combination(request, candidate, &listing->steps, listing->list);
  keep_most_telling(&listing->failure, status);
  listing->tried++;
  listing->listed += status == KILN_OK;
  listing->met_false_requirement |= status == KILN_ERROR_ARGUMENT;
}

static void sample(CandidateSearch *listing, uint64_t total) {
  uint64_t step = sampling_step(total);
  for (uint64_t i = 0, number = 0; i < total && may_go_on(listing); i++, number = (number + step) % total) {
    Candidate candidate = combination(listing->request->kernel, number);
    try_combination(listing, &candidate);
  }
}

static bool is_listed(const CandidateList *list, const Candidate *candidate) {
  for (int i = 0; i < list->count; i++)
    if (memcmp(list->items[i].candidate.values, candidate->values, sizeof candidate->values) == 0)
      return true;
  return false;
}

/* Gives the `count` names each of their values in turn, and backtracks as soon as a `require` cannot hold. */
static void backtrack(CandidateSearch *listing, Candidate *candidate, const int *names, int count) {
  if (!may_go_on(listing) || false_requirement(listing, candidate))
    return;
  if (count == 0) {
    if (!is_listed(listing->list, candidate))
      try_combination(listing, candidate);
    return;
  }
  int *value = &candidate->values[*names];
  for (*value = 0; *value < kernel_value_count(listing->request->kernel, *names); ++*value)
    backtrack(listing, candidate, names + 1, count - 1);
  *value = ANY_CHOICE;
}

/* Takes the names in the order in which the header reads them, so that each `require` is settled early and
 * the names that none uses come last. */
static void search(CandidateSearch *listing) {
  const SourceKernel *kernel = listing->request->kernel;
  Candidate candidate = {0};
  int names[MAX_CONSTANTS];
  int count = 0;
  for (int pass = 0; pass < 2; pass++)
    for (int i = 0; i < kernel->routine->header.count; i++) {
      const Node *node = kernel->routine->header.items[i];
      if (node->kind != (pass == 0 ? NODE_READ : NODE_CONSTANT) || node->variable->kind != VARIABLE_TUNE)
        continue;
      int name = node->variable->index;
      if (candidate.values[name] != ANY_CHOICE && kernel_value_count(kernel, name) > 1) {
        candidate.values[name] = ANY_CHOICE;
        names[count++] = name;
      }
    }
  listing->tried = 0;
  listing->steps = listing->searched = 0;
  listing->is_cut_short = false;
  backtrack(listing, &candidate, names, count);
}

/* The search recurses, and so do the estimates of each candidate's IR. */
static kiln_status fill_listing(void *context) {
  CandidateSearch *listing = context;
  sample(listing, count_combinations(listing->request->kernel));
  if (listing->is_cut_short && listing->met_false_requirement)
    search(listing);
  return KILN_OK;
}

static kiln_status fail_listing(CandidateSearch *listing) {
  kiln_status status = failure_take(&listing->failure);
  if (listing->is_cut_short && status == KILN_ERROR_LIMIT)
    return fail(status, "%s\nThe search ended after %d combinations of `tune` values, so another may fit.",
                kiln_error_message(), listing->tried);
  if (!listing->is_cut_short || status != KILN_ERROR_ARGUMENT)
    return status;
  const Routine *routine = listing->request->kernel->routine;
  return fail_at(
      routine->module, routine->location, KILN_ERROR_LIMIT,
      "the search for `tune` values that meet the requirements of kernel '%s' found none within its "
      "limit of 2^25 operations; pin some names, or list fewer values",
      routine->name);
}

kiln_status candidates_list(const CompileRequest *request, CandidateList *list) {
  uint64_t total = count_combinations(request->kernel);
  *list = (CandidateList){.items = malloc((total < MAX_LISTED ? total : MAX_LISTED) * 2 * MAX_PROPOSALS *
                                          sizeof(RankedCandidate))};
  if (!list->items)
    return out_of_host_memory();
  CandidateSearch listing = {.request = request, .list = list};
  keep_most_telling(&listing.failure, on_own_stack(fill_listing, &listing));
  if (listing.listed && listing.failure.status != KILN_ERROR_INTERRUPTED &&
      listing.failure.status != KILN_ERROR_MEMORY)
    return KILN_OK;
  candidates_free(list);
  return fail_listing(&listing);
}

void candidates_free(CandidateList *list) {
  for (int i = 0; i < list->count; i++)
    free(list->items[i].text);
  free(list->items);
  *list = (CandidateList){0};
}

static int compare_costs(const void *left, const void *right) {
  const RankedCandidate *a = left;
  const RankedCandidate *b = right;
  return a->cost < b->cost ? -1 : a->cost > b->cost ? 1 : a->order - b->order;
}

void candidates_rank(CandidateList *list) {
  qsort(list->items, (size_t)list->count, sizeof *list->items, compare_costs);
  for (RankedCandidate *later = list->items; later < list->items + list->count; later++) {
    int alike = 0;
    for (const RankedCandidate *earlier = list->items; earlier < later; earlier++)
      alike += !memcmp(earlier->grid, later->grid, sizeof later->grid) &&
               (earlier->candidate.parts > 1) == (later->candidate.parts > 1);
    later->cost *= 1 + likeness_penalty * fmin(alike, 8);
  }
  qsort(list->items, (size_t)list->count, sizeof *list->items, compare_costs);
}
