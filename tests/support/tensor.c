#include "tests/support/tensor.h"

#include "tests/support/test.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 2048 };

static unsigned char filler(const TestTensor *tensor) {
  return tensor->is_output ? 0x6d : 0x7b;
}

TestTensor tensor_allocate(TestTensor view) {
  int64_t below = 0; /* how far the view reaches on each side of its first element */
  int64_t above = 0;
  view.count = 1;
  for (int axis = view.rank - 1; axis >= 0; axis--) {
    if (!view.has_strides)
      view.strides[axis] = view.count;
    view.count *= view.shape[axis];
    int64_t reach = view.shape[axis] > 0 ? (view.shape[axis] - 1) * view.strides[axis] : 0;
    *(reach < 0 ? &below : &above) += llabs(reach);
  }
  size_t element_size = kiln_type_size(view.type);
  view.offset = (int64_t)(GUARD_BYTES / element_size) + view.misalignment + below;
  view.size = (size_t)(view.offset + above + 1) * element_size + GUARD_BYTES;
  view.buffer = malloc(view.size);
  view.handle = NULL;
  REQUIRE(view.buffer);
  memset(view.buffer, filler(&view), view.size);
  return view;
}

void tensor_free(TestTensor *tensor) {
  kiln_handle_release(tensor->handle);
  free(tensor->buffer);
  *tensor = (TestTensor){0};
}

static size_t byte_offset(const TestTensor *tensor, int64_t index) {
  int64_t offset = tensor->offset;
  for (int axis = tensor->rank - 1; axis > 0 && index > 0; axis--) {
    offset += index % tensor->shape[axis] * tensor->strides[axis];
    index /= tensor->shape[axis];
  }
  return (size_t)(offset + index * tensor->strides[0]) * kiln_type_size(tensor->type);
}

void *tensor_element(const TestTensor *tensor, int64_t index) {
  return tensor->buffer + byte_offset(tensor, index);
}

double tensor_get(const TestTensor *tensor, int64_t index) {
  double value = 0;
  REQUIRE_OK(kiln_convert(tensor->type, tensor_element(tensor, index), 1, KILN_F64, &value));
  return value;
}

void tensor_set(TestTensor *tensor, int64_t index, double value) {
  REQUIRE_OK(kiln_convert(KILN_F64, &value, 1, tensor->type, tensor_element(tensor, index)));
}

kiln_arg tensor_upload(TestTensor *tensor, kiln_client *client) {
  kiln_handle_release(tensor->handle);
  tensor->handle = NULL;
  REQUIRE_OK(kiln_handle_create_from_host(client, tensor->buffer, tensor->size, &tensor->handle));
  return (kiln_arg){.handle = tensor->handle,
                    .type = tensor->type,
                    .rank = tensor->rank,
                    .shape = tensor->shape,
                    .strides = tensor->strides,
                    .offset = tensor->offset};
}

/* The offset of the first guard byte that has changed, or the buffer's size. */
static size_t first_broken_guard(const TestTensor *tensor) {
  unsigned char *guards = malloc(tensor->size);
  REQUIRE(guards);
  memcpy(guards, tensor->buffer, tensor->size);
  for (int64_t i = 0; i < tensor->count; i++)
    memset(guards + byte_offset(tensor, i), filler(tensor), kiln_type_size(tensor->type));
  size_t at = 0;
  while (at < tensor->size && guards[at] == filler(tensor))
    at++;
  free(guards);
  return at;
}

bool tensor_download(TestTensor *tensor, kiln_client *client) {
  REQUIRE_OK(kiln_client_read(client, tensor->handle, 0, tensor->size, tensor->buffer));
  size_t broken = first_broken_guard(tensor);
  return CHECK_THAT(broken == tensor->size, "a guard was overwritten, %" PRId64 " elements from the first",
                    (int64_t)(broken / kiln_type_size(tensor->type)) - tensor->offset);
}
