#include "runtime/kernel.h"
#include "tests/runtime/gpu/on_mock.h"

#include <stdlib.h>

const Vendor vendor = {"cuda:0", "libcuda.so.1", scale_ptx, "CUDA_ERROR_OUT_OF_MEMORY", 32, INT64_MAX};

static void a_gpu_too_old_is_listed_with_the_reason(void) {
  const kiln_device *first = listed_device("cuda:0");
  CHECK(!first->unavailable && first->memory == MOCK_MEMORY_BYTES);
  CHECK_TEXT(first->model, "Mock 100");
  CHECK_TEXT(first->tuning_id, "device-gpu-0-cuda");
  CHECK_CONTAINS(first->features, "sm_90");
  CHECK_INT(mock_driver.live_objects, 0);
  kiln_client *client = NULL;
  CHECK_FAILS(kiln_client_open("cuda:1", NULL, &client), KILN_ERROR_UNAVAILABLE,
              "is sm_75, and Kiln needs sm_80");
  CHECK_FAILS(kiln_client_open("cuda:2", NULL, &client), KILN_ERROR_UNAVAILABLE,
              "the last such device is cuda:1");
}

/* Goes straight to the server, so as not to depend on which kernels the compiler plans this way. */
static void a_plan_may_have_persistent_blocks_and_tensor_maps(void) {
  static const char ptx[] =
      ".entry planned(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d, .param .u64 e, "
      ".param .u64 f, .param .u64 g, .param .u64 h, .param .u64 i, .param .align 64 .b8 map[128])";
  LaunchPlan plan = {
      .threads = 128,
      .shared_bytes = 200000,
      .persistent_group = 8,
      .tensor_map_count = 1,
      .tensor_maps = {{7, 2, 3, 128, KILN_BF16, {{6, 0, 0, 64}, {-1, 5, 8, 4}, {-1, 1, 0, 1}}}}};
  kiln_code code = {
      .format = KILN_FORMAT_PTX, .bytes = ptx, .entry = "planned", .slot_count = 9, .reserved = &plan};
  kiln_client *client = new_gpu_client();
  const kiln_server *server = &client->device->server;
  char *address = zeros(client, 4000)->address;
  kiln_slot slots[] = {{0}, {0}, {0}, {3}, {1}, {3}, {72}, {.address = address}, {80}};
  void *loaded = NULL;
  REQUIRE_OK(server->load(server->state, &code, &loaded));
  start_logging();
  CHECK_OK(server->execute(server->state, loaded, slots));
  slots[4].i = 1LL << 40;
  CHECK_OK(server->execute(server->state, loaded, slots));
  const LoggedLaunch *launches = mock_driver.launches;
  CHECK(mock_driver.launch_count == 2 && launches[0].grid[0] == 16 && launches[1].grid[0] == 128);
  CHECK(launches[1].grid[1] == 1 && launches[1].grid[2] == 1 &&
        launches[1].parameters[9] == (int64_t)address);
  CHECK_INT(mock_driver.mapped_bytes, 2 * (4 * 80 + 72));
  CHECK_OK(server->sync(server->state));
  server->unload(server->state, loaded);
  release_all();
}

static void a_launch_on_the_same_stream_adds_one_event_and_no_wait(void) {
  kiln_client *client = new_gpu_client(), *on_stream = NULL;
  kiln_kernel *scale = template_named("native_scale", DEFINE("THREADS", 64), scale_ptx());
  kiln_arg x = FLOATS(ramp(client, 100, 0, 1), 100);
  void *stream = mock_create_stream();
  REQUIRE_OK(kiln_client_create_on_stream(client, stream, &on_stream));
  CHECK_OK(LAUNCH(on_stream, scale, x, REAL(2)));
  start_logging();
  CHECK_OK(LAUNCH(on_stream, scale, x, REAL(3)));
  CHECK_TEXT(mock_driver.calls, "cuStreamGetCaptureInfo cuStreamGetId cuLaunchKernel cuEventRecord ");
  mock_destroy_stream(stream);
  kiln_client_release(on_stream);
  release_all();
}

static void bad_ptx_gives_the_log_wherever_the_driver_compiles(void) {
  kiln_template junk = {.format = KILN_FORMAT_PTX, .entry = "scale", .code = "junk"};
  const char *calls[] = {"cuLibraryLoadData", "cuLibraryGetKernel", "cuKernelGetFunction"};
  for (int call = JIT_AT_LOAD; call <= JIT_AT_GET_FUNCTION; call++) {
    mock_driver.jit_call = (MockJitCall)call;
    kiln_client *client = new_gpu_client();
    kiln_arg x = FLOATS(ramp(client, 4, 0, 1), 4);
    CHECK_FAILS(LAUNCH(client, template_named("native_scale", NULL, junk), x, REAL(2)), KILN_ERROR_DEVICE,
                "for the entry 'scale'\nptxas application");
    CHECK_CONTAINS(kiln_error_message(), calls[call - JIT_AT_LOAD]);
    CHECK_OK(LAUNCH(client, template_named("native_scale", NULL, scale_ptx()), x, REAL(2)));
    CHECK(holds_ramp(client, x.handle, 4, 0, 2));
    release_all();
  }
}

/* Otherwise a lazy driver would compile each candidate at its first timed launch, one after another. */
static void loading_leaves_nothing_for_the_first_launch(void) {
  kiln_client *client = new_client((kiln_client_options){
      .device = vendor.device, .channel = KILN_CHANNEL_MUTEX, .tuning = KILN_TUNING_OFF});
  kiln_kernel *scale = template_named("native_scale", DEFINE("SHARED_BYTES", 60000), scale_ptx());
  kiln_arg args[] = {FLOATS(zeros(client, 16), 4), REAL(2)};
  start_logging();
  configuration_of(client, scale, args, 2);
  CHECK_TEXT(mock_driver.calls,
             "cuKernelGetFunction cuFuncGetAttribute cuFuncGetAttribute cuFuncSetAttribute ");
  start_logging();
  CHECK_OK(kiln_client_execute(client, scale, args, 2));
  CHECK_TEXT(mock_driver.calls, "cuLaunchKernel ");
  release_all();
}

static void the_driver_keeps_lines_only_with_line_tables(void) {
  for (int is_on = 0; is_on < 2; is_on++) {
    setenv("KILN_LINE_TABLES", is_on ? "1" : "0", 1);
    kiln_client *client = new_mock_client();
    unsetenv("KILN_LINE_TABLES");
    CHECK_OK(LAUNCH(client, kernel_named("scale", DEFINE("B", 128)), FLOATS(zeros(client, 16), 4), REAL(2)));
    CHECK_INT(mock_driver.was_asked_for_lines, is_on);
    CHECK_INT(mock_driver.kept_lines, is_on);
    release_all();
  }
}

/* The mock runs neither kernel, but it insists that each tensor map lies within an allocation. */
static void tensor_maps_follow_the_copies_of_unaligned_operands(void) {
  enum { SIZE = 1027, COPY_DESTINATION = SLOT_DIMENSIONS + 9 + 1 + KILN_MAX_RANK };
  kiln_client *client = new_client((kiln_client_options){
      .device = vendor.device, .channel = KILN_CHANNEL_MUTEX, .tuning = KILN_TUNING_OFF});
  kiln_kernel *matmul = kernel_named("bf16_matmul", NULL);
  kiln_arg c = FLOATS(zeros(client, sizeof(float) * SIZE * SIZE), SIZE, SIZE);
  kiln_arg a = FLOATS(zeros(client, sizeof(float) * SIZE * SIZE), SIZE, SIZE);
  a.type = KILN_BF16;
  int64_t earlier_map = 0;
  for (int i = 0; i < 2; i++) {
    configuration_of(client, matmul, ARGS(a, a, c));
    start_logging();
    CHECK_OK(LAUNCH(client, matmul, a, a, c));
    const LoggedLaunch *launches = mock_driver.launches;
    REQUIRE(mock_driver.launch_count == 3);
    const int64_t *maps = &launches[2].parameters[matmul->signature.slot_count];
    REQUIRE(launches[2].parameter_count >= matmul->signature.slot_count + 2);
    CHECK(maps[0] == launches[0].parameters[COPY_DESTINATION] && maps[0] != earlier_map);
    CHECK(maps[1] == launches[1].parameters[COPY_DESTINATION] && maps[1] != maps[0]);
    earlier_map = maps[0];
    zeros(client, 2 * (size_t)(maps[1] - maps[0])); /* takes the workspace's place in the pool */
  }
  release_all();
}

TESTS(cuda_mock_tests, TEST(the_driver_keeps_lines_only_with_line_tables),
      TEST(tensor_maps_follow_the_copies_of_unaligned_operands),
      TEST(bad_ptx_gives_the_log_wherever_the_driver_compiles),
      TEST(loading_leaves_nothing_for_the_first_launch),
      TEST(a_launch_on_the_same_stream_adds_one_event_and_no_wait),
      TEST(a_gpu_too_old_is_listed_with_the_reason), TEST(a_plan_may_have_persistent_blocks_and_tensor_maps));

int main(int argc, char **argv) {
  const Tests *files[] = {&cuda_mock_tests, &mock_tests, &cuda_tests, &stream_tests};
  return run_all(audit_each, argc, argv, files, COUNT_OF(files));
}
