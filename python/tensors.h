/* The tensor layer's part of kiln._kiln, under the rules of extension.h. No call that may take a backend's
 * lock is made with the GIL, since the lock's holder may be compiling. */
#ifndef KILN_PYTHON_TENSORS_H
#define KILN_PYTHON_TENSORS_H

#include "extension.h"

#include <kiln/tensor.h>

#define WITHOUT_GIL(...)                                                                                     \
  do {                                                                                                       \
    PyThreadState *thread = release_gil();                                                                   \
    __VA_ARGS__;                                                                                             \
    PyEval_RestoreThread(thread);                                                                            \
  } while (0)

/* backend.c */

extern PyMethodDef backend_functions[];

/* The parts of a kiln.Backend, which owns them. */
kiln_backend *backend_of(PyObject *object);
kiln_client *client_of(PyObject *object);

/* tensor.c */

typedef struct TensorView TensorView;

/* A kiln.Tensor, which has either a value or a view. */
typedef struct TensorObject {
  PyObject object;
  kiln_tensor *value;
  TensorView *view;
  PyObject *backend;
  uint64_t trace;    /* the `current_trace` in which it was made */
  bool is_written;   /* Its value may also be replaced by the same elements in another order. */
  bool is_row_major; /* as far as views can tell: see views.c */
} TensorObject;

bool tensor_class_init(PyObject *module);
bool is_tensor(PyObject *object);

/* A kiln.Tensor on that kiln.Backend, or the error that `tensor` holds. Takes over the reference. */
PyObject *tensor_new(kiln_tensor *tensor, PyObject *backend);

/* A new reference to a Tensor's value, or to a scalar for a number. `function` is the caller's name, for
 * errors. A NULL `*backend` becomes the Tensor's, borrowed. */
kiln_tensor *operand_from_object(PyObject *object, const char *function, PyObject **backend);

/* A tuple with a Tensor for each, or None for a NULL. Takes over the references, and leaves NULLs. */
PyObject *tensors_to_tuple(kiln_tensor **tensors, size_t count, PyObject *backend);

/* Takes NULLs. */
void release_tensors(kiln_tensor *const *tensors, size_t count);

/* views.c */

/* Whether the strides never grow from one axis to the next. Axes of size 1 or stride 0 do not count. */
bool strides_descend(const int64_t *shape, const int64_t *strides, int rank);

/* The tensor itself, unless it is a view. */
TensorObject *base_of(TensorObject *tensor);

/* What the view's base holds now, borrowed until the GIL is next released. */
const kiln_tensor *view_base_value(const TensorView *view);

const int64_t *view_shape(const TensorView *view, int *rank);
void view_free(TensorView *view);

/* Whether neither is a view, and they number their elements alike. */
bool are_bases_in_one_order(TensorObject *a, TensorObject *b);

/* A new reference to the view's elements as they are now. */
kiln_tensor *view_read(const TensorView *view);

/* Writes a Tensor or a number, broadcast and cast, to all of `tensor`, or to a `part` if there is one: a
 * mask that broadcasts to it, or a tuple with the indices of kiln_index. */
bool tensor_write(TensorObject *tensor, PyObject *value, PyObject *part);

/* A new reference to a tensor with the strides that `tensor` has in its base, so that a view op on it shows
 * where the op's result lies in that base. It is `value`, the tensor's own, unless that lies otherwise. */
kiln_tensor *view_probe(TensorObject *tensor, kiln_tensor *value);

/* Makes the new `result` of a view op a view of the operand's base, unless the op had to copy. The op gave
 * `result` for the operand's `value`, and `probed` for its `probe`. */
bool view_attach(TensorObject *result, TensorObject *operand, const kiln_tensor *value,
                 const kiln_tensor *probe, const kiln_tensor *probed);

/* ops.c */

bool ops_init(PyObject *module);

/* Runs a user's kernel on one object per parameter. Returns its one result, or a tuple of them. */
PyObject *apply_kernel(const KernelObject *kernel, kiln_kernel *code, PyObject *const *values);

/* function.c */

extern PyMethodDef function_functions[];

/* Numbers the body that this thread is tracing, or is 0. */
extern _Thread_local uint64_t current_trace;

/* Comes before each write. One from a body to an older tensor is refused, as it would happen only in tracing. */
bool note_write(TensorObject *base);

/* deliver.c */

/* (a tuple of Tensors, a tuple of as many arrays) to None. */
PyObject *evaluate_into(PyObject *self, PyObject *arguments);

/* transfer.c */

extern PyMethodDef transfer_functions[];

#endif
