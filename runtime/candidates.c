#include "runtime/candidates.h"

#include "ir/elaborate.h"

#include <stdlib.h>
#include <string.h>

/* Bounds on combinations of `tune` values. */
enum {
  MAX_TRIED = 4096,
  MAX_LISTED = 128,
  MAX_WASTED = 4 * MAX_OPERATIONS, /* steps of elaboration, by those that fail */
};

static kiln_status elaborate(const Request *request, const Candidate *candidate, int64_t *wasted,
                             Function **function) {
  Binding binding = {.specialization = request->specialization,
                     .dimensions = request->dimensions,
                     .overrides = request->kernel->overrides,
                     .choices = candidate->choices};
  binding.wasted = wasted;
  return ir_elaborate(request->kernel->routine, &binding, function);
}

kiln_status candidate_elaborate(const Request *request, const Candidate *candidate, Function **function) {
  return elaborate(request, candidate, NULL, function);
}

kiln_status candidate_compile(const Request *request, const Candidate *candidate, kiln_stage stage,
                              Code *code) {
  Function *function = NULL;
  TRY(candidate_elaborate(request, candidate, &function));
  kiln_status status = request->compiler->compile(request->compiler, function, candidate->knobs, stage, code);
  ir_destroy(function);
  return status;
}

static void print_function(const void *function, Text *text) {
  ir_print(function, text);
}

kiln_status function_print(const Function *function, char **text, size_t *size) {
  return print_to_heap(print_function, function, text, size);
}

kiln_status function_hash(const kiln_kernel *kernel, const Function *function, Hash *hash) {
  TRY(kernel_hash(kernel, hash));
  *hash = hash_add(*hash, &function->specialization, sizeof function->specialization);
  for (int i = 0; i < kernel->routine->constants.count; i++)
    *hash = hash_add_text(*hash, literal_text(function->constants[i]).text);
  return hash_add_printed(print_function, function, hash);
}

static int how_telling(kiln_status status) {
  switch (status) {
  case KILN_OK: return 0;
  case KILN_ERROR_ARGUMENT: return 1;
  case KILN_ERROR_LIMIT: return 2;
  case KILN_ERROR_KERNEL: return 3;
  default: return 4;
  }
}

void keep_most_telling(Failure *failure, kiln_status status) {
  if (how_telling(status) > how_telling(failure->status))
    failure->status = KILN_OK;
  failure_keep(failure, status);
}

static Knobs apply_pins(const Request *request, Knobs knobs) {
  const char *const *names = request->compiler->knob_names;
  for (int knob = 0; knob < MAX_KNOBS && names[knob]; knob++)
    for (int pin = 0; pin < request->kernel->pin_count; pin++)
      if (strcmp(names[knob], request->kernel->pins[pin].name) == 0)
        knobs.values[knob] = request->kernel->pins[pin].value;
  return knobs;
}

static void add_proposals(const Request *request, Candidate candidate, const Function *function,
                          const int64_t *slots, CandidateList *list) {
  Proposal proposals[MAX_PROPOSALS] = {0};
  int count =
      request->compiler ? request->compiler->propose(request->compiler, function, slots, proposals) : 1;
  int first = list->count;
  for (int i = 0; i < count; i++) {
    if (request->compiler)
      candidate.knobs = apply_pins(request, proposals[i].knobs);
    int same = first;
    while (same < list->count && memcmp(&list->items[same].candidate, &candidate, sizeof candidate) != 0)
      same++;
    if (same == list->count)
      list->items[list->count++] = (Ranked){candidate, proposals[i].cost, same};
  }
}

static kiln_status add_combination(const Request *request, const Candidate *candidate, int64_t *wasted,
                                   CandidateList *list) {
  Function *function = NULL;
  TRY(elaborate(request, candidate, wasted, &function));
  int64_t slots[MAX_SLOTS];
  bool applies = false;
  kiln_status status = KILN_OK;
  if (request->slots) {
    memcpy(slots, request->slots, (size_t)kernel_slot_count(request->kernel) * sizeof *slots);
    status = ir_run_header(function, slots, &applies);
  }
  bool has_grid = status == KILN_OK && applies;
  if (has_grid || !request->is_launch) {
    add_proposals(request, *candidate, function, has_grid && !request->kernel->is_untimed ? slots : NULL,
                  list);
    list->has_work |= has_grid && !grid_is_empty(slots);
    list->prints |= ir_block_effects(function, &function->body).prints;
    status = KILN_OK;
  } else if (status == KILN_OK) {
    status = fail(KILN_ERROR_INTERNAL, "a kernel does not apply to the launch that it was elaborated for");
  }
  ir_destroy(function);
  return status;
}

/* Past 2^62, the remaining names stay at their first values. */
static uint64_t count_combinations(const kiln_kernel *kernel) {
  uint64_t total = 1;
  for (int i = kernel->routine->constants.count - 1; i >= 0; i--) {
    uint64_t values = (uint64_t)kernel_value_count(kernel, i);
    if (total > ((uint64_t)1 << 62) / values)
      break;
    total *= values;
  }
  return total;
}

static Candidate combination(const kiln_kernel *kernel, uint64_t number) {
  Candidate candidate = {0};
  for (int i = kernel->routine->constants.count - 1; i >= 0; i--) {
    uint64_t values = (uint64_t)kernel_value_count(kernel, i);
    candidate.choices[i] = (int)(number % values);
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

kiln_status candidates_list(const Request *request, CandidateList *list) {
  uint64_t total = count_combinations(request->kernel);
  uint64_t step = sampling_step(total);
  *list = (CandidateList){
      .items = malloc((total < MAX_LISTED ? total : MAX_LISTED) * MAX_PROPOSALS * sizeof(Ranked))};
  if (!list->items)
    return out_of_host_memory();
  Failure failure = {0};
  int listed = 0;
  int64_t wasted = 0;
  for (uint64_t tried = 0, number = 0;
       tried < total && tried < MAX_TRIED && listed < MAX_LISTED && wasted < MAX_WASTED;
       tried++, number = (number + step) % total) {
    Candidate candidate = combination(request->kernel, number);
    kiln_status status = add_combination(request, &candidate, &wasted, list);
    keep_most_telling(&failure, status);
    listed += status == KILN_OK;
  }
  if (listed)
    return KILN_OK;
  free(list->items);
  list->items = NULL;
  return failure_take(&failure);
}

static int compare_costs(const void *left, const void *right) {
  const Ranked *a = left;
  const Ranked *b = right;
  return a->cost < b->cost ? -1 : a->cost > b->cost ? 1 : a->order - b->order;
}

void candidates_rank(CandidateList *list) {
  qsort(list->items, (size_t)list->count, sizeof *list->items, compare_costs);
}
