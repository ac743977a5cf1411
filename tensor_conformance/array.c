/* Positions, and arrays of numbers on the host. */
#include "trial.h"

#include <inttypes.h>
#include <stdio.h>

int64_t element_count(Shape shape) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank; axis++)
    count *= shape.at[axis];
  return count;
}

bool is_inside(ElementIndex index, Shape shape) {
  for (int axis = 0; axis < shape.rank; axis++)
    if (index.at[axis] < 0 || index.at[axis] >= shape.at[axis])
      return false;
  return true;
}

ElementIndex with_axis(ElementIndex index, int axis, int64_t value) {
  index.at[axis < 0 ? axis + index.rank : axis] = value;
  return index;
}

ElementIndex without_axis(ElementIndex index, int axis) {
  for (int later = (axis < 0 ? axis + index.rank : axis) + 1; later < index.rank; later++)
    index.at[later - 1] = index.at[later];
  index.at[--index.rank] = 0;
  return index;
}

ElementIndex unravel(int64_t n, Shape shape) {
  ElementIndex index = {.rank = shape.rank};
  for (int axis = shape.rank - 1; axis >= 0; n /= shape.at[axis--])
    index.at[axis] = n % shape.at[axis];
  return index;
}

int64_t ravel(ElementIndex index, Shape shape) {
  int64_t n = 0;
  for (int axis = 0; axis < shape.rank; axis++)
    n = n * shape.at[axis] + index.at[axis];
  return n;
}

/* A rank of -1 marks the end. */
ElementIndex first_index(Shape shape) {
  return (ElementIndex){.rank = element_count(shape) ? shape.rank : -1};
}

void next_index(ElementIndex *index, Shape shape) {
  for (int axis = shape.rank - 1; axis >= 0; index->at[axis--] = 0)
    if (++index->at[axis] < shape.at[axis])
      return;
  index->rank = -1;
}

TrialLabel label_of(ElementIndex index) {
  TrialLabel label = {"["};
  char *end = label.text + 1;
  for (int axis = 0; axis < index.rank; axis++)
    end += sprintf(end, "%s%" PRId64, axis ? ", " : "", index.at[axis]);
  *end = ']';
  return label;
}

bool is_float(kiln_type type) {
  return (FLOATS | FP8) & (1U << type);
}

/* An integer goes through i64, from where it wraps; a cast from a float would saturate. */
static void encode_value(kiln_type type, double value, void *element) {
  if (is_float(type) || type == KILN_BOOL || !(fabs(value) < 0x1p63))
    kiln_convert(KILN_F64, &value, 1, type, element);
  else
    kiln_convert(KILN_I64, &(int64_t){(int64_t)value}, 1, type, element);
}

double rounded(kiln_type type, double value) {
  uint64_t element;
  encode_value(type, value, &element);
  kiln_convert(type, &element, 1, KILN_F64, &value);
  return value;
}

char *encode(const TrialArray *array) {
  size_t item_size = kiln_type_size(array->type);
  char *elements = scratch(array->trial, (size_t)array->count, item_size);
  for (int64_t n = 0; n < array->count; n++)
    encode_value(array->type, array->values[n], elements + (size_t)n * item_size);
  return elements;
}

static TrialArray *zeros(Trial *t, kiln_type type, Shape shape) {
  TrialArray *array = scratch(t, 1, sizeof *array);
  *array = (TrialArray){.type = type, .shape = shape, .count = element_count(shape), .trial = t};
  array->values = scratch(t, (size_t)array->count, sizeof(double));
  return array;
}

TrialArray *input(Trial *t, Shape shape) {
  double bound = is_float(t->type) ? 2 : 9;
  return input_between(t, t->type, shape, -bound, bound);
}

TrialArray *input_between(Trial *t, kiln_type type, Shape shape, double low, double high) {
  if (type == KILN_BOOL || (UNSIGNED & (1U << type)))
    low = fmax(low, 0);
  if (type == KILN_BOOL)
    high = fmin(high, 1);
  TrialArray *array = zeros(t, type, shape);
  for (int64_t n = 0; n < array->count; n++) {
    double fraction = (double)(next_random(&state_of(t)->value_stream) >> 11) * 0x1p-53;
    array->values[n] =
        rounded(type, is_float(type) ? low + fraction * (high - low)
                                     : ceil(low) + floor(fraction * (floor(high) - ceil(low) + 1)));
  }
  array->tensor = upload(array, true);
  return array;
}

TrialArray *given(Trial *t, kiln_type type, Shape shape, const double *values) {
  TrialArray *array = zeros(t, type, shape);
  for (int64_t n = 0; n < array->count; n++)
    array->values[n] = rounded(type, values[n]);
  array->tensor = upload(array, false);
  return array;
}

TrialArray *expected(Trial *t, kiln_type type, Shape shape) {
  TrialArray *array = zeros(t, type, shape);
  array->magnitudes = scratch(t, (size_t)array->count, sizeof(double));
  array->terms = scratch(t, (size_t)array->count, sizeof(int64_t));
  return array;
}

TrialArray *answer(Trial *t, kiln_type type, Shape shape, const double *values) {
  TrialArray *array = expected(t, type, shape);
  for (int64_t n = 0; n < array->count; n++)
    array->values[n] = values[n];
  return array;
}

TrialArray *read_back(Trial *t, kiln_tensor *tensor) {
  const char *elements = download(t, tensor);
  TrialArray *array = zeros(t, kiln_tensor_type(tensor), shape_of(tensor));
  array->tensor = tensor;
  check_ok(t, kiln_convert(array->type, elements, (size_t)array->count, KILN_F64, array->values));
  return array;
}

static int64_t locate(const TrialArray *array, ElementIndex index) {
  int extra = index.rank - array->shape.rank;
  int64_t n = 0;
  for (int axis = 0; axis < array->shape.rank; axis++) {
    int64_t size = array->shape.at[axis], position = extra < 0 ? -1 : size == 1 ? 0 : index.at[extra + axis];
    if (position < 0 || position >= size)
      fail_trial(array->trial, "the reference takes %s of an array %s", label_of(index).text,
                 label_of(array->shape).text);
    n = n * size + position;
  }
  return n;
}

double get(const TrialArray *array, ElementIndex index) {
  return array->values[locate(array, index)];
}

void set(TrialArray *array, ElementIndex index, double value) {
  array->values[locate(array, index)] = value;
}

void add_term(TrialArray *array, ElementIndex index, double term) {
  int64_t n = locate(array, index);
  array->magnitudes[n] = fmax(array->magnitudes[n], fabs(array->values[n])) + fabs(term);
  array->values[n] += term;
  array->terms[n]++;
}
