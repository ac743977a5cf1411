#include "array.h"

#include "cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

double type_tolerance(kiln_type type) {
  switch (type) {
  case KILN_F8E4M3: return 0.125;
  case KILN_F8E5M2: return 0.25;
  case KILN_F16:
  case KILN_BF16: return 2e-2;
  case KILN_F32:
  case KILN_F64: return 1e-4;
  default: return 0;
  }
}

bool array_is_addressable(const Array *array) {
  int64_t bytes = (int64_t)kiln_type_size(array->type);
  for (int axis = 0; axis < array->rank; axis++)
    if (array->shape[axis] != 0 && __builtin_mul_overflow(bytes, array->shape[axis], &bytes))
      return false;
  return true;
}

size_t array_count(const Array *array) {
  size_t count = 1;
  for (int axis = 0; axis < array->rank; axis++)
    count *= (size_t)array->shape[axis];
  return count;
}

size_t array_bytes(const Array *array) {
  return array_count(array) * kiln_type_size(array->type);
}

void array_allocate(Array *array) {
  enum { CACHE_LINE = 64 };
  if (!array_is_addressable(array))
    die("%s is too large to address", array_label(array).text);
  size_t bytes = array_bytes(array);
  if (posix_memalign(&array->data, CACHE_LINE, bytes ? bytes : 1) != 0)
    die("out of memory for %s, which takes %zu bytes", array_label(array).text, bytes);
  memset(array->data, 0, bytes);
}

Array array_convert(const Array *array, kiln_type type) {
  Array result = *array;
  result.type = type;
  array_allocate(&result);
  must(kiln_convert(array->type, array->data, array_count(array), type, result.data));
  return result;
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

static double random_element(kiln_type type, uint64_t *state) {
  uint64_t bits = random_next(state);
  if (!is_float_type(type))
    return (double)(bits % (type == KILN_BOOL ? 2 : 100));
  /* The Box-Muller transform makes a normal number from the two halves of the bits. */
  double radius = sqrt(-2 * log(((double)(bits >> 32) + 0.5) * 0x1p-32));
  return radius * cos(2 * M_PI * (uint32_t)bits * 0x1p-32);
}

void array_randomize(Array *array, uint64_t seed) {
  double values[1024];
  uint64_t state = random_next(&seed);
  size_t count = array_count(array), item_size = kiln_type_size(array->type);
  for (size_t start = 0; start < count; start += LENGTH(values)) {
    size_t run = count - start < LENGTH(values) ? count - start : LENGTH(values);
    for (size_t i = 0; i < run; i++)
      values[i] = random_element(array->type, &state);
    must(kiln_convert(KILN_F64, values, run, array->type, (char *)array->data + start * item_size));
  }
}

static void read_element(const Array *array, size_t index, kiln_type type, void *value) {
  must(kiln_convert(array->type, (char *)array->data + index * kiln_type_size(array->type), 1, type, value));
}

double array_get(const Array *array, size_t index) {
  if (array->type == KILN_F32)
    return ((float *)array->data)[index];
  double value;
  read_element(array, index, KILN_F64, &value);
  return value;
}

static Label list_label(const char *prefix, const int64_t *items, int count) {
  Label label;
  int size = sprintf(label.text, "%s[", prefix);
  for (int i = 0; i < count; i++)
    size += sprintf(label.text + size, "%s%" PRId64, i ? ", " : "", items[i]);
  sprintf(label.text + size, "]");
  return label;
}

Label array_label(const Array *array) {
  return list_label(kiln_type_name(array->type), array->shape, array->rank);
}

Label position_label(const Array *array, size_t index) {
  int64_t position[KILN_MAX_RANK] = {0};
  for (int axis = array->rank - 1; axis >= 0; axis--) {
    position[axis] = (int64_t)index % array->shape[axis];
    index /= (size_t)array->shape[axis];
  }
  return list_label("", position, array->rank);
}

Label element_label(const Array *array, size_t index) {
  Label label;
  if (is_float_type(array->type)) {
    sprintf(label.text, "%.*g", 2 * (int)kiln_type_size(array->type) + 1, array_get(array, index));
  } else if (array->type == KILN_U64) {
    sprintf(label.text, "%" PRIu64, ((uint64_t *)array->data)[index]);
  } else {
    int64_t value;
    read_element(array, index, KILN_I64, &value);
    sprintf(label.text, "%" PRId64, value);
  }
  return label;
}

kiln_arg array_upload(kiln_client *client, const Array *array) {
  kiln_arg arg = {.type = array->type, .rank = array->rank, .shape = array->shape};
  must(kiln_handle_create_from_host(client, array->data, array_bytes(array), &arg.handle));
  return arg;
}
