/* One call of a program: gives its regions memory, runs its sequence, and makes tensors of its results. */
#include "tensor/function/program.h"

#include "runtime/capture.h"
#include "tensor/graph/bounds.h"
#include "tensor/graph/executor.h"

#include <stdlib.h>

static bool is_allocated_by_calls(const Program *program, int region) {
  return region >= program->first_result_region || region == fixed_region(program, REGION_ARENA) ||
         region == fixed_region(program, REGION_WORKSPACE);
}

static kiln_status allocate(kiln_backend *backend, Program *program, int region) {
  return kiln_handle_create(backend->client, program->region_bytes[region], &program->regions[region].handle);
}

static kiln_status send_random_state(kiln_backend *backend, Program *program) {
  kiln_handle **state = &program->regions[fixed_region(program, REGION_RANDOM)].handle;
  uint64_t numbers[] = {backend->seed, backend->random_position};
  if (!*state)
    TRY(kiln_handle_create(backend->client, sizeof numbers, state));
  return kiln_client_write(&backend->writer, *state, 0, sizeof numbers, numbers);
}

static kiln_status provide_memory(kiln_backend *backend, Program *program, Tensors inputs) {
  static const int64_t no_faults[2 * FAULT_SLOTS];
  for (size_t i = 0; i < inputs.count; i++) {
    const kiln_tensor *x = inputs.items[i];
    int64_t lowest = size_of(x) ? x->layout.offset - program->leads[i] : 0;
    program->regions[i] = (Region){x->node->handle, (size_t)lowest * (size_t)bytes_of(x->type)};
  }
  TRY(allocate(backend, program, fixed_region(program, REGION_ARENA)));
  for (int i = program->first_result_region; i < program->region_count; i++)
    TRY(allocate(backend, program, i));
  if (program->random_count)
    TRY(send_random_state(backend, program));
  kiln_handle **faults = &program->regions[fixed_region(program, REGION_FAULTS)].handle;
  if (program->check_count && !*faults)
    TRY(kiln_handle_create_from_host(&backend->writer, no_faults, sizeof no_faults, faults));
  if (!program->sequence)
    TRY(program_compile(backend, program));
  int workspace = fixed_region(program, REGION_WORKSPACE);
  return program->region_bytes[workspace] ? allocate(backend, program, workspace) : KILN_OK;
}

/* Results on one region share a node, as they did in the trace. */
static kiln_tensor *make_result(OpCall *op, const Program *program, Tensors inputs, kiln_tensor **results,
                                int index) {
  const ProgramResult *result = &program->results[index];
  if (result->constant)
    return op_view(op, result->constant, &result->layout);
  if (result->region < program->input_count) {
    kiln_tensor *input = inputs.items[result->region];
    Strided layout = result->layout;
    layout.offset += input_span(&input->layout).offset;
    return op_view(op, input, &layout);
  }
  for (int i = 0; !kiln_handle_can_mut(program->regions[result->region].handle) && i < index; i++)
    if (!program->results[i].constant && program->results[i].region == result->region)
      return op_view(op, results[i], &result->layout);
  return op_on_memory(op, kiln_handle_retain(program->regions[result->region].handle), result->type,
                      &result->layout, SHARING_NONE);
}

/* All that a call writes depends on its own checks of indices, and on those of its inputs. */
static kiln_status pass_on_checks(kiln_backend *backend, const Program *program, Tensors inputs,
                                  kiln_tensor **results, bool has_open_checks) {
  GraphNode checked = {0};
  kiln_status status = KILN_OK;
  if (has_open_checks)
    status = bounds_adopt(backend, program->checks, program->check_count,
                          program->regions[fixed_region(program, REGION_FAULTS)].handle, &checked);
  for (size_t i = 0; i < inputs.count && status == KILN_OK; i++)
    status = taint_merge(backend, &checked, inputs.items[i]->node);
  for (int i = 0; i < program->result_count && status == KILN_OK; i++)
    if (program->results[i].region >= program->first_result_region)
      status = taint_merge(backend, results[i]->node, &checked);
  for (size_t i = 0; i < inputs.count && status == KILN_OK; i++)
    if (program->updates[i])
      status = taint_merge(backend, inputs.items[i]->node, &checked);
  if (checked.taint)
    taint_drop(&checked);
  return status;
}

/* After a fault, the next call starts a record of zeros. */
static kiln_status await_checks(kiln_backend *backend, Program *program) {
  kiln_handle **record = &program->regions[fixed_region(program, REGION_FAULTS)].handle;
  int64_t faults[FAULT_SLOTS];
  TRY(kiln_client_read(&backend->writer, *record, 0, (size_t)program->check_count * sizeof *faults, faults));
  for (int slot = 0; slot < program->check_count; slot++)
    if (faults[slot]) {
      kiln_handle_release(*record);
      *record = NULL;
      return bounds_failure(&program->checks[slot], faults[slot]);
    }
  return KILN_OK;
}

static kiln_status run_launches(kiln_backend *backend, Program *program, bool awaits_checks) {
  if (program->checking_launches)
    TRY(sequence_run(&backend->writer, program->checking, program->regions, program->has_updates));
  if (awaits_checks)
    TRY(await_checks(backend, program));
  return sequence_run(&backend->writer, program->sequence, program->regions, program->has_updates);
}

void program_run(OpCall *op, Program *program, Tensors inputs, kiln_tensor **results, bool awaits_checks) {
  kiln_backend *backend = op->backend;
  bool checks = program->check_count && !client_is_capturing(&backend->writer);
  if (op_check(op, provide_memory(backend, program, inputs)) &&
      op_check(op, run_launches(backend, program, checks && awaits_checks))) {
    backend->random_position += program->random_count;
    backend->launches += (size_t)program->launch_count;
  }
  for (int i = 0; i < program->result_count && op_ok(op); i++)
    results[i] = make_result(op, program, inputs, results, i);
  op->last_view = NULL;
  if (op_ok(op) && ((checks && !awaits_checks) || backend->taints))
    op_check(op, pass_on_checks(backend, program, inputs, results, checks && !awaits_checks));
  for (int i = 0; i < program->region_count; i++) {
    if (is_allocated_by_calls(program, i))
      kiln_handle_release(program->regions[i].handle);
    if (is_allocated_by_calls(program, i) || i < program->input_count)
      program->regions[i].handle = NULL;
  }
}

void program_free(Program *program) {
  if (!program)
    return;
  sequence_destroy(program->checking);
  sequence_destroy(program->sequence);
  for (int i = 0; i < program->region_count; i++)
    kiln_handle_release(program->regions[i].handle);
  for (int i = 0; i < program->result_count; i++)
    kiln_tensor_release(program->results[i].constant);
  schedule_free(&program->schedule);
  free(program->checks);
  free(program->region_bytes);
  free(program->regions);
  free(program->places);
  free(program->results);
  free(program->leads);
  free(program->updates);
  free(program);
}
