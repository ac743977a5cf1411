/* Views that share their writes, over tensors that cannot change. This is functionalization.
 *
 * A base is a kiln.Tensor that holds a value. A view holds no value, but only its base and a layout over the
 * base's elements. Each use of a view lays that layout over the base's current value, and each write replaces
 * that value. So the views of a base all see a write, and none keeps the old value alive, whose memory the
 * new one can therefore take over.
 *
 * A layout numbers the elements in the order in which they lie in memory, but without any gaps. For a base of
 * shape [2, 3] in column-major order, and its view `base[1]`:
 *
 *   the elements' numbers   0 2 4        order [1, 0], which permutes the base to a row-major [3, 2]
 *                           1 3 5        shape [3], strides [2], offset 1
 *
 * An op may save work by giving a result with gaps or repeats, or in another order, as a convolution with its
 * channels last. That must not decide whether a reshape shares its writes. So the result of row-major
 * operands is numbered as row-major, however it lies. */
#include "tensors.h"

#include <stdlib.h>
#include <string.h>

/* Equal views have equal bytes: there is no padding, and entries past the rank are 0, as is the stride of an
 * axis of size 1. */
struct TensorView {
  TensorObject *base;
  int order[KILN_MAX_RANK]; /* the base's axes, from the longest stride to the shortest */
  int rank;
  int16_t is_permuted;
  int16_t is_broadcast; /* it repeats elements, or comes from a view that does */
  int64_t offset, shape[KILN_MAX_RANK], strides[KILN_MAX_RANK];
};

bool strides_descend(const int64_t *shape, const int64_t *strides, int rank) {
  int64_t step = INT64_MAX;
  for (int axis = 0; axis < rank; axis++) {
    if (shape[axis] <= 1 || !strides[axis])
      continue;
    if (llabs(strides[axis]) > step)
      return false;
    step = llabs(strides[axis]);
  }
  return true;
}

/* The view of all of a base. An axis of size 1 or stride 0 has no place of its own in the order, so it
 * follows the axis before it. */
static TensorView whole_view(TensorObject *base, const kiln_tensor *value) {
  TensorView view = {base, .rank = kiln_tensor_rank(value)};
  const int64_t *shape = kiln_tensor_shape(value), *strides = kiln_tensor_strides(value);
  int64_t steps[KILN_MAX_RANK], step = INT64_MAX;
  for (int axis = 0; axis < view.rank; axis++) {
    steps[axis] = step = shape[axis] > 1 && strides[axis] ? llabs(strides[axis]) : step;
    int place = axis;
    for (; !base->is_row_major && place > 0 && steps[view.order[place - 1]] < step; place--)
      view.order[place] = view.order[place - 1];
    view.order[place] = axis;
    if (place != axis)
      view.is_permuted = true;
  }
  int64_t stride = 1;
  for (int place = view.rank - 1; place >= 0; place--) {
    int axis = view.order[place];
    view.shape[axis] = shape[axis];
    view.strides[axis] = shape[axis] > 1 ? stride : 0;
    stride *= shape[axis];
  }
  return view;
}

/* `value` is what the tensor holds, or held a moment ago. */
static TensorView view_of(TensorObject *tensor, const kiln_tensor *value) {
  return tensor->view ? *tensor->view : whole_view(tensor, value);
}

bool are_bases_in_one_order(TensorObject *a, TensorObject *b) {
  if (a->view || b->view)
    return false;
  if (a->is_row_major && b->is_row_major)
    return true;
  TensorView first = whole_view(a, a->value), second = whole_view(b, b->value);
  return !memcmp(first.order, second.order, sizeof first.order);
}

TensorObject *base_of(TensorObject *tensor) {
  return tensor->view ? tensor->view->base : tensor;
}

const kiln_tensor *view_base_value(const TensorView *view) {
  return view->base->value;
}

const int64_t *view_shape(const TensorView *view, int *rank) {
  *rank = view->rank;
  return view->shape;
}

void view_free(TensorView *view) {
  Py_DECREF(&view->base->object);
  PyMem_Free(view);
}

/* Reading and writing. The functions on a base's value run without the GIL, in a scope. */

static kiln_tensor *in_memory_order(const TensorView *view, kiln_tensor *base) {
  return view->is_permuted ? kiln_permute_dims(base, view->order, kiln_tensor_rank(base)) : base;
}

static kiln_tensor *read_through(const TensorView *view, kiln_tensor *elements) {
  return kiln_as_strided(elements, view->shape, view->rank, view->strides, view->offset);
}

/* A value for all of a view, or for the part that a mask or else some indices select. */
typedef struct ViewWrite {
  kiln_tensor *value, *mask, *indices[KILN_MAX_RANK];
  size_t index_count;
} ViewWrite;

/* The base's next value. */
static kiln_tensor *write_through(const TensorView *view, kiln_tensor *base, const ViewWrite *write) {
  kiln_tensor *elements = in_memory_order(view, base), *value = write->value;
  if (write->mask)
    value = kiln_masked_fill(read_through(view, elements), write->mask, value);
  elements =
      write->index_count
          ? kiln_as_strided_index_put(elements, view->shape, view->rank, view->strides, view->offset,
                                      write->indices, write->index_count, value)
          : kiln_as_strided_scatter(elements, view->shape, view->rank, view->strides, view->offset, value);
  int places[KILN_MAX_RANK], rank = kiln_tensor_rank(base);
  for (int place = 0; place < rank; place++)
    places[view->order[place]] = place;
  return view->is_permuted ? kiln_permute_dims(elements, places, rank) : elements;
}

kiln_tensor *view_read(const TensorView *view) {
  kiln_tensor *base = kiln_tensor_retain(view->base->value);
  PyThreadState *thread = release_gil();
  kiln_scope_begin();
  kiln_tensor *value = kiln_scope_end(read_through(view, in_memory_order(view, base)));
  kiln_tensor_release(base);
  PyEval_RestoreThread(thread);
  return value;
}

/* If another thread replaces the base's value meanwhile, this starts again from that one. So threads that
 * write different elements lose none of them. */
static bool replace_base(const TensorView *view, const ViewWrite *write) {
  for (bool is_stale = true; is_stale;) {
    kiln_tensor *old = kiln_tensor_retain(view->base->value), *next;
    WITHOUT_GIL(kiln_scope_begin(); next = kiln_scope_end(write_through(view, old, write)));
    bool failed = !succeeded(kiln_tensor_status(next));
    is_stale = view->base->value != old;
    if (!failed && !is_stale) {
      view->base->value = next;
      next = old;
    }
    release_tensors((kiln_tensor *[]){old, next}, 2);
    if (failed)
      return false;
  }
  return true;
}

static bool take_part(PyObject *part, PyObject **backend, ViewWrite *write) {
  if (!PyTuple_Check(part))
    return (write->mask = operand_from_object(part, "__setitem__", backend));
  if (PyTuple_Size(part) > KILN_MAX_RANK)
    return raise_status(KILN_ERROR_INDEX, "there are more indices than a tensor has axes");
  write->index_count = (size_t)PyTuple_Size(part);
  for (size_t i = 0; i < write->index_count; i++) {
    PyObject *index = PyTuple_GetItem(part, (Py_ssize_t)i);
    if (index != Py_None && !(write->indices[i] = operand_from_object(index, "__setitem__", backend)))
      return false;
  }
  return true;
}

bool tensor_write(TensorObject *tensor, PyObject *value, PyObject *part) {
  TensorView view = view_of(tensor, tensor->value);
  if (!note_write(view.base))
    return false;
  if (view.is_broadcast)
    return raise_status(
        KILN_ERROR_ARGUMENT,
        "cannot write through a broadcast, which overlaps itself, or through a view of one; write to its base, or to a copy from kiln.asarray");
  /* `x[key] += y` has written through the view already when it ends by assigning that view to itself. */
  const TensorView *source = is_tensor(value) ? ((TensorObject *)value)->view : NULL;
  if (source && !part && !memcmp(source, &view, sizeof view))
    return true;
  PyObject *backend = tensor->backend;
  ViewWrite write = {.value = operand_from_object(value, "__setitem__", &backend)};
  bool written = write.value && (!part || take_part(part, &backend, &write)) && replace_base(&view, &write);
  release_tensors((kiln_tensor *[]){write.value, write.mask}, 2);
  release_tensors(write.indices, write.index_count);
  return written;
}

/* Making views */

static bool has_strides_of(const kiln_tensor *value, const TensorView *view) {
  bool is_alike = true;
  for (int axis = 0; axis < view->rank; axis++)
    is_alike &= view->shape[axis] <= 1 || view->strides[axis] == kiln_tensor_strides(value)[axis];
  return is_alike;
}

/* Lays a base's value out as its elements are numbered, so that no view of it needs a copy. Returns false for
 * shared memory, whose strides are the caller's business. */
static bool compact(TensorObject *base) {
  kiln_tensor *old = kiln_tensor_retain(base->value), *copy = NULL;
  bool is_row_major = base->is_row_major;
  PyThreadState *thread = release_gil();
  bool is_shared = kiln_tensor_is_shared(old);
  if (!is_shared && !kiln_tensor_is_quantized(old))
    copy = is_row_major ? kiln_contiguous(old) : kiln_clone(old);
  PyEval_RestoreThread(thread);
  if (copy && kiln_tensor_status(copy) == KILN_OK && base->value == old) {
    base->value = copy;
    copy = old;
  }
  release_tensors((kiln_tensor *[]){old, copy}, 2);
  return !is_shared;
}

kiln_tensor *view_probe(TensorObject *tensor, kiln_tensor *value) {
  TensorView view = view_of(tensor, value);
  if (has_strides_of(value, &view))
    return kiln_tensor_retain(value);
  int64_t size = kiln_tensor_size(view.base->value);
  PyThreadState *thread = release_gil();
  kiln_scope_begin();
  kiln_tensor *elements = kiln_empty(kiln_tensor_backend(value), &size, 1, kiln_tensor_type(value));
  kiln_tensor *probe = kiln_scope_end(read_through(&view, elements));
  PyEval_RestoreThread(thread);
  return probe;
}

bool view_attach(TensorObject *result, TensorObject *operand, const kiln_tensor *value,
                 const kiln_tensor *probe, const kiln_tensor *probed) {
  result->is_row_major = true; /* as the copies of view ops are */
  if (!kiln_tensor_is_alias(probed, probe))
    return true;
  if (!kiln_tensor_is_alias(result->value, value) && !compact(base_of(operand)))
    return true;
  TensorView *view = PyMem_Malloc(sizeof *view);
  if (!view)
    return PyErr_NoMemory();
  *view = view_of(operand, value);
  view->rank = kiln_tensor_rank(probed);
  view->offset += kiln_tensor_offset(probed) - kiln_tensor_offset(probe);
  for (int axis = 0; axis < KILN_MAX_RANK; axis++) {
    view->shape[axis] = axis < view->rank ? kiln_tensor_shape(probed)[axis] : 0;
    view->strides[axis] = view->shape[axis] > 1 ? kiln_tensor_strides(probed)[axis] : 0;
    if (view->shape[axis] > 1 && !view->strides[axis] && kiln_tensor_size(probed))
      view->is_broadcast = true;
  }
  Py_INCREF(&view->base->object);
  result->view = view;
  result->is_row_major = strides_descend(view->shape, view->strides, view->rank);
  release_tensors(&result->value, 1);
  result->value = NULL;
  return true;
}
