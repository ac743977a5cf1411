/* A graph's life: its steps, and when its tensors are released, evaluated and read. Those decide what fuses,
 * what is stored, and which memory is taken over. */
#include "tests/graphs/generator.h"
#include "tests/support/test.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_STEP_VALUES = 24, MAX_EVALUATED = 12 };

static bool is_readable(const Graph *g, int value) {
  return g->values[value].is_held && kiln_tensor_backend(g->values[value].tensor);
}

static void note(Graph *g, kiln_status status) {
  (void)fprintf(g->script, "%s%s\n",
                status == KILN_OK ? "" : "  # failed: ", status == KILN_OK ? "" : kiln_error_message());
}

static void release(Graph *g, int value) {
  (void)fprintf(g->script, "release t%d\n", value);
  g->values[value].is_held = false;
  if (g->options.keeps_all)
    return;
  kiln_tensor_release(g->values[value].tensor);
  g->values[value].tensor = NULL;
}

static void read_value(Graph *g, int value) {
  if (!is_readable(g, value) || g->outcome.reading_count == MAX_READINGS)
    return;
  kiln_tensor *tensor = g->values[value].tensor;
  TestTensor data = {.type = kiln_tensor_type(tensor), .rank = kiln_tensor_rank(tensor), .is_output = true};
  memcpy(data.shape, shape_of(g, value).sizes, sizeof data.shape);
  data = tensor_allocate(data);
  (void)fprintf(g->script, "read t%d", value);
  note(g, is_in_trace(g) ? traced_read(g->options.traced, g->outcome.reading_count, tensor)
                         : kiln_to_host(tensor, tensor_element(&data, 0),
                                        (size_t)data.count * kiln_type_size(data.type)));
  g->outcome.readings[g->outcome.reading_count++] =
      (Readout){data, value, g->values[value].precision == PRECISION_ROUNDED};
}

static void evaluate_some(Graph *g) {
  kiln_tensor *tensors[MAX_EVALUATED];
  size_t count = 0;
  (void)fprintf(g->script, "evaluate");
  for (int value = g->value_count - 1; value >= 0 && count < MAX_EVALUATED; value--)
    if (is_readable(g, value) && !one_in(g, 3)) {
      (void)fprintf(g->script, " t%d", value);
      tensors[count++] = g->values[value].tensor;
    }
  note(g, kiln_evaluate(tensors, count));
}

/* A second tensor on the same memory, which neither may then give to a result. */
static void pass_through_handle(Graph *g, int value) {
  kiln_arg view = {0};
  if (!is_readable(g, value))
    return;
  (void)fprintf(g->script, "to_handle t%d", value);
  kiln_tensor *tensor = g->values[value].tensor;
  note(g, is_in_trace(g) ? KILN_OK : kiln_to_handle(tensor, &view));
  record(g, is_in_trace(g) ? tensor : kiln_from_handle(g->backend, &view), g->values[value].precision,
         "from_handle(t%d)", value);
  kiln_handle_release(view.handle);
}

static void choose_character(Graph *g) {
  static const int64_t usual[] = {1, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 17, 32, 33, 64},
                       rare[] = {0, 130, 200, 2100};
  for (int i = 0; i < PALETTE_SIZES; i++)
    g->palette[i] = one_in(g, 10) ? PICK(g, rare) : PICK(g, usual);
  g->favourite = AMONG(g, kiln_type, KILN_F32, KILN_F32, KILN_F32, KILN_F16, KILN_BF16, KILN_F64, KILN_I32,
                       KILN_I64, KILN_U8);
}

/* A long graph is mostly elementwise, and outgrows what one launch may hold. */
static void add_steps(Graph *g) {
  bool is_long = one_in(g, 25);
  int survival = AMONG(g, int, 0, 3, 6, 8); /* in ten, of an older tensor at each step */
  int steps = is_long ? 40 + below(g, 60) : 2 + below(g, 8);
  for (; steps > 0 && g->value_count < MAX_VALUES - MAX_STEP_VALUES; steps--) {
    (is_long && !one_in(g, 20) ? add_elementwise_step : add_any_step)(g);
    for (int value = 0; value < g->value_count - 1; value++)
      if (g->values[value].is_held && g->values[value].precision != PRECISION_ROUNDED &&
          below(g, 10) >= survival)
        release(g, value);
    int event = below(g, is_long ? 200 : 16);
    if (event == 0)
      evaluate_some(g);
    else if (event == 1 && g->value_count)
      read_value(g, g->value_count - 1);
    else if (event == 2 && g->value_count)
      pass_through_handle(g, g->value_count - 1);
  }
}

Outcome run_graph(kiln_backend *backend, uint64_t seed, GraphOptions options) {
  size_t script_size = 0;
  Graph graph = {.state = seed << 32, .backend = backend, .options = options}, *g = &graph;
  g->script = open_memstream(&g->outcome.script, &script_size);
  choose_character(g);
  add_steps(g);
  if (one_in(g, 2))
    evaluate_some(g);
  bool is_latest_first = !one_in(g, 4);
  for (int i = 0; i < g->value_count; i++)
    read_value(g, is_latest_first ? g->value_count - 1 - i : i);
  for (int value = 0; value < g->value_count && !is_in_trace(g); value++)
    kiln_tensor_release(g->values[value].tensor);
  (void)fclose(g->script);
  return g->outcome;
}

void outcome_free(Outcome *outcome) {
  for (int i = 0; i < outcome->reading_count; i++)
    tensor_free(&outcome->readings[i].tensor);
  free(outcome->script);
}

kiln_backend *open_backend(const char *device) {
  kiln_client *client = NULL;
  kiln_backend *backend = NULL;
  REQUIRE_OK(kiln_client_open(device, NULL, &client));
  REQUIRE_OK(kiln_backend_create(client, NULL, &backend));
  kiln_client_release(client);
  return backend;
}
