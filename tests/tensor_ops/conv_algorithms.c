/* What kiln_conv promises of each of its forms: the result has the input's order, an epilogue takes no launch
 * of its own, and neither does the weight once it has been seen. */
#include "tests/support/test.h"

#include <kiln/tensor.h>
#include <stdlib.h>
#include <string.h>

typedef struct Layer {
  int64_t inputs, outputs, size, taps, stride, groups;
  bool is_channels_last, is_transposed;
  size_t most_launches; /* All but one of them copy an image. */
} Layer;

static kiln_tensor *filled(kiln_backend *backend, const int64_t *shape, int rank, double value) {
  kiln_tensor *x = kiln_contiguous(kiln_full(backend, shape, rank, kiln_scalar(value), KILN_F32));
  REQUIRE_OK(kiln_evaluate(&x, 1));
  return x;
}

static kiln_tensor *images(kiln_backend *backend, const Layer *layer, int64_t channels, int64_t size,
                           double value) {
  if (!layer->is_channels_last)
    return filled(backend, KILN_SHAPE(2, channels, size, size), value);
  return kiln_permute_dims(filled(backend, KILN_SHAPE(2, size, size, channels), value),
                           KILN_AXES(0, 3, 1, 2));
}

/* The weight and the input are each 1 everywhere, so an inner output counts its terms. */
static void check_result(const Layer *layer, kiln_tensor *y, double added) {
  int64_t size = kiln_tensor_shape(y)[3];
  kiln_arg view;
  REQUIRE_OK(kiln_to_handle(y, &view));
  CHECK_INT(view.strides[1], layer->is_channels_last ? 1 : size * size);
  kiln_handle_release(view.handle);

  size_t count = (size_t)(2 * layer->outputs * size * size);
  float *values = calloc(count, sizeof *values);
  REQUIRE(values);
  CHECK_OK(kiln_to_host(y, values, count * sizeof *values));
  int64_t taps = layer->is_transposed ? (layer->taps + 1) / layer->stride : layer->taps;
  int64_t terms = layer->inputs / layer->groups * taps * taps;
  CHECK(values[3 * size + 3] == (double)terms + added);
  free(values);
}

static void fuses_and_keeps_its_weight(void) {
  const Layer *layer = test_data();
  kiln_client_options options = {sizeof options, .device = test_device(), .tuning = KILN_TUNING_OFF,
                                 .cache_dir = ""};
  kiln_client *client;
  kiln_backend *backend;
  REQUIRE_OK(kiln_client_create(&options, &client));
  REQUIRE_OK(kiln_backend_create(client, NULL, &backend));
  kiln_scope_begin();
  int64_t first = layer->is_transposed ? layer->inputs : layer->outputs;
  int64_t second = (layer->is_transposed ? layer->outputs : layer->inputs) / layer->groups;
  kiln_tensor *x = images(backend, layer, layer->inputs, layer->size, 1);
  kiln_tensor *weight = filled(backend, KILN_SHAPE(first, second, layer->taps, layer->taps), 1);
  kiln_tensor *bias = filled(backend, KILN_SHAPE(layer->outputs), 2);
  kiln_conv_options geometry = {sizeof geometry, .stride = {layer->stride, layer->stride},
                                .padding = {layer->taps / 2, layer->taps / 2}, .groups = layer->groups,
                                .transposed = layer->is_transposed};
  int64_t size = kiln_tensor_shape(kiln_conv(x, weight, bias, &geometry))[3];
  kiln_tensor *residual = images(backend, layer, layer->outputs, size, 3);

  kiln_timing *timings;
  size_t count, launches = 0;
  REQUIRE_OK(kiln_client_start_profile(client));
  kiln_scope_begin();
  kiln_tensor *y = kiln_scope_end(kiln_relu(kiln_add(kiln_conv(x, weight, bias, &geometry), residual)));
  CHECK_OK(kiln_evaluate(&y, 1));
  REQUIRE_OK(kiln_client_stop_profile(client, NULL, &timings, &count));
  for (size_t i = 0; i < count; i++) {
    CHECK(strncmp(timings[i].kernel, "conv_", strlen("conv_")) == 0);
    launches += timings[i].launches;
  }
  CHECK(launches <= layer->most_launches);
  kiln_free(timings);
  check_result(layer, y, 2 + 3);
  kiln_scope_end(NULL);
  kiln_backend_release(backend);
  kiln_client_release(client);
}

#define LAYER(name, ...)                                                                                     \
  {                                                                                                          \
    name, fuses_and_keeps_its_weight, &(Layer) {                                                             \
      __VA_ARGS__                                                                                            \
    }                                                                                                        \
  }

int main(int argc, char **argv) {
  const Test tests[] = {
      LAYER("by tap", 32, 16, 12, 3, 1, 1, .is_channels_last = true, .most_launches = 1),
      LAYER("by tap, with few pixels", 128, 128, 7, 3, 1, 1, .is_channels_last = true, .most_launches = 1),
      LAYER("planar", 16, 32, 12, 3, 1, 1, .most_launches = 2),
      LAYER("pointwise", 24, 32, 12, 1, 1, 1, .is_channels_last = true, .most_launches = 1),
      LAYER("pointwise and planar", 24, 32, 12, 1, 1, 1, .most_launches = 1),
      LAYER("few inputs", 3, 16, 32, 3, 2, 1, .is_channels_last = true, .most_launches = 2),
      LAYER("depthwise", 16, 16, 12, 3, 2, 16, .is_channels_last = true, .most_launches = 1),
      LAYER("depthwise and planar", 16, 16, 12, 3, 1, 16, .most_launches = 1),
      LAYER("narrow groups", 16, 16, 12, 3, 1, 8, .is_channels_last = true, .most_launches = 1),
      LAYER("transposed and planar", 16, 16, 6, 3, 2, 1, .is_transposed = true, .most_launches = 3),
  };
  return test_main_on_device(argc, argv, tests, COUNT_OF(tests));
}
