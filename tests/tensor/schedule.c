/* Schedules: what the planner makes of a graph, what the verifier refuses, and what the executor does with
 * one that runs twice, or fails half way. */
#include "tensor/graph/executor.h"
#include "tensor/graph/planner.h"
#include "tests/tensor/fixture.h"

#include <kiln/interop.h>
#include <stdlib.h>
#include <string.h>

/* The schedule lasts until planner_end. */
static Schedule *plan(kiln_tensor *const *outputs, size_t count) {
  GraphNode *nodes[4];
  for (size_t i = 0; i < count; i++)
    nodes[i] = outputs[i]->node;
  REQUIRE_OK(planner_plan(backend->planner, nodes, count));
  CHECK_OK(schedule_verify(&backend->planner->schedule));
  return &backend->planner->schedule;
}

/* Planning must run nothing and free nothing, and the graph must still evaluate once the schedule is
 * dropped. */
static void check_schedule(kiln_tensor *const *outputs, size_t count, const char *expected) {
  size_t launches = backend->launches, used = pool_figures().used;
  char *text = NULL;
  REQUIRE_OK(schedule_print(plan(outputs, count), &text));
  CHECK_THAT(strcmp(text, expected) == 0, "the schedule is\n%s", text);
  planner_end(backend->planner, false);
  free(text);
  CHECK_INT(backend->launches, launches);
  CHECK_INT(pool_figures().used, used);
  CHECK_OK(kiln_evaluate(outputs, count));
}

static kiln_tensor *softmax(kiln_tensor *x) {
  return kiln_softmax(x, -1);
}

/* The planner */

static void an_epilogue_leaves_no_temporary(void) {
  begin((kiln_client_options){0});
  kiln_tensor *a = ramp(32, 8), *b = ramp(4, 8), *bias = ramp(1, 4);
  kiln_scope_begin();
  kiln_tensor *y = kiln_scope_end(kiln_relu(kiln_add(kiln_matmul(a, kiln_transpose(b, 0, 1)), bias)));
  check_schedule(KILN_TENSORS(y),
                 "%0 = input 1024 bytes\n"
                 "%1 = input 128 bytes\n"
                 "%2 = input 16 bytes\n"
                 "%3 = allocate 512 bytes\n"
                 "matmul<c: pointwise_add pointwise_relu>("
                 "%0: f32[1, 1, 32, 8], %1: f32[1, 1, 8, 4] by [0, 0, 1, 8], f32[1, 1, 32, 4], "
                 "%2: f32[1, 1, 4], out %3: f32[1, 1, 32, 4])\n"
                 "return %3\n");
  end();
}

static void a_widening_cast_is_left_to_its_reader(void) {
  begin((kiln_client_options){0});
  kiln_tensor *x = kiln_astype(ramp(2, 8), KILN_BF16);
  CHECK_OK(kiln_evaluate(KILN_TENSORS(x)));
  kiln_scope_begin();
  kiln_tensor *y = kiln_scope_end(softmax(kiln_astype(softmax(x), KILN_F32)));
  check_schedule(KILN_TENSORS(y),
                 "%0 = input 32 bytes\n"
                 "%1 = allocate 32 bytes\n"
                 "softmax_rows<LOG=0>(%0: bf16[1, 2, 8], out %1: bf16[1, 2, 8])\n"
                 "%2 = allocate 64 bytes\n"
                 "softmax_rows<LOG=0; x: f32>(f32[1, 2, 8], out %2: f32[1, 2, 8], %1: bf16[1, 2, 8])\n"
                 "free %1\n"
                 "return %2\n");
  end();
}

static void temporaries_share_memory_by_their_lifetimes(void) {
  begin((kiln_client_options){0});
  kiln_scope_begin();
  kiln_tensor *y = kiln_scope_end(softmax(softmax(softmax(softmax(ramp(2, 8))))));
  check_schedule(KILN_TENSORS(y), "%0 = input 64 bytes\n"
                                  "%1 = allocate 64 bytes\n"
                                  "softmax_rows<LOG=0>(%0: f32[1, 2, 8], out %1: f32[1, 2, 8])\n"
                                  "free %0\n"
                                  "%2 = allocate 64 bytes\n"
                                  "softmax_rows<LOG=0>(%1: f32[1, 2, 8], out %2: f32[1, 2, 8])\n"
                                  "%3 = recycle %1\n"
                                  "softmax_rows<LOG=0>(%2: f32[1, 2, 8], out %3: f32[1, 2, 8])\n"
                                  "%4 = recycle %2\n"
                                  "softmax_rows<LOG=0>(%3: f32[1, 2, 8], out %4: f32[1, 2, 8])\n"
                                  "free %3\n"
                                  "return %4\n");
  end();
}

/* The first result is dead before the last launch, but keeping it for that would raise the peak. */
static void an_allocation_ends_the_wait_for_an_heir(void) {
  begin((kiln_client_options){0});
  kiln_tensor *x = ramp(1, 8);
  kiln_scope_begin();
  kiln_tensor *y = softmax(kiln_broadcast_to(softmax(x), KILN_SHAPE(2, 8)));
  y = softmax(kiln_slice(softmax(kiln_reshape(y, KILN_SHAPE(1, 16))), 1, 8, 16, 1));
  check_schedule(KILN_TENSORS(kiln_scope_end(y)),
                 "%0 = input 32 bytes\n"
                 "%1 = allocate 32 bytes\n"
                 "softmax_rows<LOG=0>(%0: f32[1, 1, 8], out %1: f32[1, 1, 8])\n"
                 "%2 = allocate 64 bytes\n"
                 "softmax_rows<LOG=0>(%1: f32[1, 2, 8] by [0, 0, 1], out %2: f32[1, 2, 8])\n"
                 "free %1\n"
                 "%3 = allocate 64 bytes\n"
                 "softmax_rows<LOG=0>(%2: f32[1, 1, 16], out %3: f32[1, 1, 16])\n"
                 "free %2\n"
                 "%4 = allocate 32 bytes\n"
                 "softmax_rows<LOG=0>(%3: f32[1, 1, 8] from 8, out %4: f32[1, 1, 8])\n"
                 "free %3\n"
                 "return %4\n");
  end();
}

static void a_held_intermediate_is_an_output(void) {
  begin((kiln_client_options){0});
  kiln_tensor *held = softmax(ramp(2, 8));
  check_schedule(KILN_TENSORS(softmax(held)), "%0 = input 64 bytes\n"
                                              "%1 = allocate 64 bytes\n"
                                              "softmax_rows<LOG=0>(%0: f32[1, 2, 8], out %1: f32[1, 2, 8])\n"
                                              "%2 = allocate 64 bytes\n"
                                              "softmax_rows<LOG=0>(%1: f32[1, 2, 8], out %2: f32[1, 2, 8])\n"
                                              "return %1, %2\n");
  end();
}

static void siblings_share_a_launch_and_one_takes_the_dead_input(void) {
  begin((kiln_client_options){0});
  kiln_scope_begin();
  kiln_tensor *sum = kiln_add(ramp(2, 8), kiln_scalar(1.5));
  kiln_tensor *sine = kiln_tensor_retain(kiln_sin(sum)), *cosine = kiln_scope_end(kiln_cos(sum));
  check_schedule(KILN_TENSORS(sine, cosine),
                 "%0 = input 64 bytes\n"
                 "%1 = overwrite %0\n"
                 "%2 = allocate 64 bytes\n"
                 "elementwise<HEIGHT=1, WIDTH=2048; y: pointwise_add pointwise_cos pointwise_sin>("
                 "u8[1, 1, 16], %0: f32[1, 1, 16], 1.5, out %1: f32[1, 1, 16], out %2: f32[1, 1, 16])\n"
                 "return %1, %2\n");
  kiln_tensor_release(sine);
  end();
}

static void an_update_copies_only_the_row_that_it_reads(void) {
  begin((kiln_client_options){0});
  kiln_scope_begin();
  kiln_tensor *x = ramp(64, 64);
  x = kiln_scope_end(kiln_slice_assign(x, KILN_RANGES({0, 2, 3, 1}), kiln_slice(x, 0, 1, 2, 1)));
  check_schedule(KILN_TENSORS(x), "%0 = input 16384 bytes\n"
                                  "%1 = allocate 256 bytes\n"
                                  "elementwise<HEIGHT=1, WIDTH=2048; y: f32>("
                                  "u8[1, 1, 64], %0: f32[1, 1, 64] from 64, out %1: f32[1, 1, 64])\n"
                                  "%2 = update %0\n"
                                  "elementwise<HEIGHT=1, WIDTH=2048; y:>("
                                  "u8[1, 1, 64], %1: f32[1, 1, 64], out %2: f32[1, 1, 64] from 128)\n"
                                  "free %1\n"
                                  "return %2\n");
  end();
}

static void a_launch_names_the_indices_that_it_checks(void) {
  begin((kiln_client_options){0});
  kiln_tensor *x = ramp(2, 8), *indices = kiln_astype(kiln_reshape(ramp(1, 2), KILN_SHAPE(2)), KILN_I32);
  check_schedule(
      KILN_TENSORS(kiln_take(x, indices, 0)),
      "%0 = input 64 bytes\n"
      "%1 = input 8 bytes\n"
      "%2 = allocate 64 bytes\n"
      "take_slices<BO=4, BN=16, BI=16, CHECKS=1, WRAPS=1; indices: i32>("
      "%0: f32[1, 2, 8], i32[2], out %2: f32[1, 2, 8], i64[0], 0, %1: f32[2]) checks the indices of take\n"
      "return %2\n");
  end();
}

/* The verifier */

static void the_verifier_names_each_fault(void) {
  begin((kiln_client_options){0});
  kiln_scope_begin();
  Schedule *schedule = plan(KILN_TENSORS(kiln_scope_end(softmax(softmax(softmax(ramp(2, 8)))))));
  ScheduleBuffer *buffers = schedule->buffers.items;
  ScheduleArg *read = &schedule->args.items[schedule->launches.items[1].first_arg], *written = read + 1;
#define CHECK_REFUSED(field, value, message)                                                                 \
  do {                                                                                                       \
    __typeof__(field) kept = (field);                                                                        \
    (field) = (value);                                                                                       \
    CHECK_FAILS(schedule_verify(schedule), KILN_ERROR_INTERNAL, message);                                    \
    (field) = kept;                                                                                          \
  } while (0)
  CHECK_REFUSED(read->buffer, 9, "buffer %9 does not exist");
  CHECK_REFUSED(read->buffer, 3, "buffer %3 is read before it is written");
  CHECK_REFUSED(read->buffer, 0, "buffer %0 is used after the end of its lifetime");
  CHECK_REFUSED(read->layout.offset, 1, "buffer %1 is too small");
  CHECK_REFUSED(written->buffer, 1, "buffer %1 is written by a launch whose result it is not");
  CHECK_REFUSED(buffers[0].last_use, 1, "buffer %0 is freed by a launch that does not use it");
  CHECK_REFUSED(buffers[1].fate, BUFFER_KEPT, "buffer %3 takes the memory of a buffer that is still alive");
  CHECK_REFUSED(buffers[1].bytes, 128, "buffer %3 differs in size from its donor");
  CHECK_REFUSED(buffers[2].fate, BUFFER_DONATED, "buffer %2 must be donated to exactly one buffer");
  CHECK_REFUSED(buffers[3].origin, BUFFER_OVERWRITE,
                "buffer %3 overwrites a buffer that its launch does not");
#undef CHECK_REFUSED
  CHECK_OK(schedule_verify(schedule));
  planner_end(backend->planner, false);
  end();
}

/* The executor */

static kiln_tensor *summed_thrice(kiln_tensor *x) {
  for (int i = 0; i < 3; i++)
    x = kiln_cumulative_sum(x, 1);
  return x;
}

/* The graph has gone by the time that the schedule runs. */
static void a_schedule_runs_again_on_new_inputs(void) {
  begin((kiln_client_options){0});
  kiln_scope_begin();
  kiln_scope_begin();
  Schedule *planned = plan(KILN_TENSORS(kiln_scope_end(kiln_negative(summed_thrice(ramp(1, 4))))));
  Schedule schedule = *planned;
  *planned = (Schedule){0};
  planner_end(backend->planner, false);
  kiln_scope_end(NULL);

  size_t used = pool_figures().used;
  for (int round = 1; round <= 3; round++) {
    kiln_handle *handles[8] = {0};
    float elements[4] = {(float)round, 0, 0, 1};
    REQUIRE(schedule.buffers.count <= COUNT_OF(handles));
    REQUIRE_OK(kiln_handle_create_from_host(client, elements, sizeof elements, &handles[0]));
    CHECK_OK(schedule_run(&(ScheduleRun){&schedule, &backend->writer, backend->blank, .handles = handles}));
    kiln_handle *output = handles[schedule.buffers.count - 1];
    REQUIRE_OK(kiln_client_read(client, output, 0, sizeof elements, elements));
    CHECK_NEAR(elements[3], -(10 * round + 1), 0);
    kiln_handle_release(output);
    CHECK_INT(pool_figures().used, used);
  }
  schedule_free(&schedule);
  end();
}

/* The last launch's result does not fit at first. By then the input has been freed, and the first temporary
 * recycled, so the second evaluation can only go on from where the first stopped. */
static void an_evaluation_resumes_where_it_failed(void) {
  enum { ROWS = 1 << 16 };
  begin((kiln_client_options){.memory_limit = ROWS * 4 * sizeof(float) - 1});
  kiln_scope_begin();
  kiln_tensor *y = kiln_broadcast_to(summed_thrice(ramp(1, 4)), KILN_SHAPE(ROWS, 4));
  y = kiln_scope_end(kiln_contiguous(y));
  size_t launches = backend->launches;
  CHECK_FAILS(kiln_evaluate(&y, 1), KILN_ERROR_MEMORY, "cannot allocate");
  CHECK_INT(backend->launches - launches, 3);
  REQUIRE_OK(kiln_client_set_memory_limit(client, 0));
  CHECK_OK(kiln_evaluate(&y, 1));
  CHECK_INT(backend->launches - launches, 4);
  CHECK_NEAR(last_element(y), 15, 0);
  end();
}

typedef struct RecordedSum {
  kiln_arg input, output;
} RecordedSum;

/* The tensor becomes the input's only owner, and dies in the second launch, which could overwrite it. */
static kiln_status record_sum(void *context, kiln_client *recorder) {
  RecordedSum *sum = context;
  kiln_backend *recording = NULL;
  TRY(kiln_backend_create(recorder, NULL, &recording));
  kiln_scope_begin();
  kiln_scope_begin();
  kiln_tensor *x = kiln_from_handle(recording, &sum->input);
  kiln_handle_release(sum->input.handle);
  kiln_tensor *y = kiln_scope_end(kiln_add(x, kiln_slice(kiln_cumulative_sum(x, 0), 0, 3, 4, 1)));
  kiln_status status = kiln_to_handle(y, &sum->output);
  kiln_scope_end(NULL);
  kiln_backend_release(recording);
  return status;
}

static void a_recorded_launch_keeps_its_input_for_each_replay(void) {
  begin((kiln_client_options){0});
  float elements[] = {1, 2, 3, 4};
  RecordedSum sum = {.input = {.type = KILN_F32, .rank = 1, .shape = (int64_t[]){4}}};
  kiln_graph *graph = NULL;
  REQUIRE_OK(kiln_handle_create_from_host(client, elements, sizeof elements, &sum.input.handle));
  REQUIRE_OK(kiln_graph_record(client, record_sum, &sum, &graph));
  for (int round = 0; round < 2; round++) {
    CHECK_OK(kiln_client_replay(client, graph));
    CHECK_OK(kiln_client_read(client, sum.output.handle, 0, sizeof elements, elements));
    CHECK_NEAR(elements[0], 11, 0);
  }
  kiln_handle_release(sum.output.handle);
  kiln_graph_release(graph);
  end();
}

/* Compiling */

/* Compilations are in one batch if no launch comes between them, which the pool's use tells here. */
typedef struct Compilations {
  int count, batches;
  size_t used;
} Compilations;

/* A logger must not call Kiln, so this reads the pool's figure itself. Nothing allocates meanwhile. */
static void count_compilation(void *context, kiln_log_level level, const char *message) {
  Compilations *compilations = context;
  if (level != KILN_LOG_INFO || strstr(message, "compiled ") != message)
    return;
  size_t used = client->device->pool.usage.used;
  compilations->count++;
  compilations->batches += used != compilations->used;
  compilations->used = used;
}

/* There are 7 launches of 5 kernels, since the scans share theirs. The gather checks its indices, and the
 * last launch overwrites its input. Scopes hold the other results, so the pool's use grows with each
 * launch. */
static Compilations compilations_for_rows_of(int64_t length) {
  kiln_tensor *indices = kiln_astype(kiln_reshape(ramp(1, 2), KILN_SHAPE(2)), KILN_I32);
  kiln_tensor *y = summed_thrice(kiln_take(kiln_log_softmax(ramp(2, length), 1), indices, 0));
  kiln_scope_begin();
  y = softmax(y);
  y = kiln_scope_end(kiln_subtract(y, kiln_max(y, KILN_AXES(1), true)));
  size_t launches = backend->launches, reuses = backend->reuses;
  Compilations compilations = {0};
  kiln_set_logger(count_compilation, &compilations);
  stored(y);
  kiln_set_logger(NULL, NULL);
  CHECK_INT(backend->launches - launches, 7);
  CHECK_INT(backend->reuses - reuses, 1);
  return compilations;
}

/* Code that was compiled ahead for the wrong arguments would be compiled again. Rows of 7 are not aligned, so
 * the same kernels need new code, which only the first launch finds out. */
static void kernels_compile_together_and_once_each(void) {
  begin((kiln_client_options){0});
  Compilations aligned = compilations_for_rows_of(8), unaligned = compilations_for_rows_of(7);
  CHECK_INT(aligned.count, 5);
  CHECK_INT(unaligned.count, 5);
  if (!client->device->target->is_reference && channel_is_thread_safe(&client->device->channel)) {
    CHECK_INT(aligned.batches, 1);
    CHECK_INT(unaligned.batches, 1);
  }
  end();
}

int main(int argc, char **argv) {
  static const Test tests[] = {
      TEST(an_epilogue_leaves_no_temporary),
      TEST(a_widening_cast_is_left_to_its_reader),
      TEST(temporaries_share_memory_by_their_lifetimes),
      TEST(an_allocation_ends_the_wait_for_an_heir),
      TEST(a_held_intermediate_is_an_output),
      TEST(siblings_share_a_launch_and_one_takes_the_dead_input),
      TEST(an_update_copies_only_the_row_that_it_reads),
      TEST(a_launch_names_the_indices_that_it_checks),
      TEST(the_verifier_names_each_fault),
      TEST(a_schedule_runs_again_on_new_inputs),
      TEST(an_evaluation_resumes_where_it_failed),
      TEST(a_recorded_launch_keeps_its_input_for_each_replay),
      TEST(kernels_compile_together_and_once_each),
  };
  return test_main_on_device(argc, argv, tests, COUNT_OF(tests));
}
