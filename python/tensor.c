/* The base of kiln.Tensor: a reference to a tensor or a view of one, and its attributes. The operators are
 * written in Python. */
#include "tensors.h"

#include <string.h>

static PyTypeObject *base_class, *tensor_class;

bool is_tensor(PyObject *object) {
  return PyObject_TypeCheck(object, base_class);
}

void release_tensors(kiln_tensor *const *tensors, size_t count) {
  WITHOUT_GIL(for (size_t i = 0; i < count; i++) kiln_tensor_release(tensors[i]));
}

PyObject *tensor_new(kiln_tensor *tensor, PyObject *backend) {
  TensorObject *object =
      succeeded(kiln_tensor_status(tensor)) ? (TensorObject *)PyType_GenericAlloc(tensor_class, 0) : NULL;
  if (!object) {
    release_tensors(&tensor, 1);
    return NULL;
  }
  object->value = tensor;
  object->trace = current_trace;
  object->backend = Py_NewRef(backend);
  object->is_row_major =
      strides_descend(kiln_tensor_shape(tensor), kiln_tensor_strides(tensor), kiln_tensor_rank(tensor));
  return &object->object;
}

PyObject *tensors_to_tuple(kiln_tensor **tensors, size_t count, PyObject *backend) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple && i < count; i++) {
    PyObject *item = tensors[i] ? tensor_new(tensors[i], backend) : Py_NewRef(Py_None);
    tensors[i] = NULL;
    if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) < 0)
      Py_CLEAR(tuple);
  }
  return tuple;
}

kiln_tensor *operand_from_object(PyObject *object, const char *function, PyObject **backend) {
  if (is_tensor(object)) {
    const TensorObject *tensor = (TensorObject *)object;
    *backend = *backend ? *backend : tensor->backend;
    return tensor->view ? view_read(tensor->view) : kiln_tensor_retain(tensor->value);
  }
  /* An array of one element would pass for a number, and lose its shape and type. */
  bool is_array =
      !PyLong_Check(object) && !PyFloat_Check(object) && PyObject_HasAttrString(object, "__dlpack__");
  kiln_number number;
  if (!is_array && number_from_object(object, function, &number)) {
    if (number.type != KILN_F64 || !PyLong_Check(object))
      return kiln_scalar_number(number);
    PyErr_Format(PyExc_OverflowError, "%s: %R does not fit 64 bits; convert it with float", function, object);
  } else if (is_array || PyErr_ExceptionMatches(PyExc_TypeError))
    PyErr_Format(PyExc_TypeError, "%s() takes a kiln.Tensor or a number, not %R%s", function, Py_TYPE(object),
                 is_array || PyList_Check(object) ? "; convert it with kiln.asarray" : "");
  return NULL;
}

/* A view has the type of its base, and is quantized if that is. */
static const kiln_tensor *base_value(PyObject *self) {
  const TensorObject *tensor = (TensorObject *)self;
  return tensor->view ? view_base_value(tensor->view) : tensor->value;
}

static PyObject *sizes_to_tuple(const int64_t *sizes, int rank) {
  PyObject *tuple = PyTuple_New(rank);
  for (int axis = 0; tuple && axis < rank; axis++) {
    PyObject *size = PyLong_FromLongLong(sizes[axis]);
    if (!size || PyTuple_SetItem(tuple, axis, size) < 0)
      Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *get_shape(PyObject *self, void *unused) {
  (void)unused;
  const TensorObject *tensor = (TensorObject *)self;
  /* An allocation may run finalizers and so other threads, which may replace the value. */
  int64_t sizes[KILN_MAX_RANK];
  int rank = kiln_tensor_rank(tensor->value);
  const int64_t *own = tensor->view ? view_shape(tensor->view, &rank) : kiln_tensor_shape(tensor->value);
  memcpy(sizes, own, (size_t)rank * sizeof *sizes);
  return sizes_to_tuple(sizes, rank);
}

static PyObject *get_type(PyObject *self, void *unused) {
  (void)unused;
  return PyLong_FromLong(kiln_tensor_type(base_value(self)));
}

static PyObject *get_strides(PyObject *self, void *unused) {
  (void)unused;
  kiln_tensor *tensor = operand_from_object(self, "_strides", &(PyObject *){NULL});
  PyObject *strides = succeeded(kiln_tensor_status(tensor))
                          ? sizes_to_tuple(kiln_tensor_strides(tensor), kiln_tensor_rank(tensor))
                          : NULL;
  release_tensors(&tensor, 1);
  return strides;
}

static PyObject *get_backend(PyObject *self, void *unused) {
  (void)unused;
  return Py_NewRef(((TensorObject *)self)->backend);
}

static PyObject *get_is_quantized(PyObject *self, void *unused) {
  (void)unused;
  return PyBool_FromLong(kiln_tensor_is_quantized(base_value(self)));
}

static PyObject *get_is_view(PyObject *self, void *unused) {
  (void)unused;
  return PyBool_FromLong(((TensorObject *)self)->view != NULL);
}

/* (backend, a contiguous buffer, type) to a tensor of rank 1 with a copy of its elements. */
static PyObject *from_bytes(PyObject *unused, PyObject *arguments) {
  (void)unused;
  PyObject *owner;
  Py_buffer buffer;
  int type;
  if (!PyArg_ParseTuple(arguments, "Oy*i", &owner, &buffer, &type))
    return NULL;
  kiln_backend *backend = backend_of(owner);
  int64_t count = buffer.len / (int64_t)kiln_type_size(type);
  kiln_tensor *tensor = NULL;
  if (backend)
    WITHOUT_GIL(tensor = kiln_from_host(backend, buffer.buf, &count, 1, type));
  PyBuffer_Release(&buffer);
  return backend ? tensor_new(tensor, owner) : NULL;
}

static PyObject *write_in_order(PyObject *self, PyObject *value, PyObject *part) {
  bool written = streams_join() && tensor_write((TensorObject *)self, value, part);
  return written ? streams_join_after(Py_NewRef(Py_None)) : NULL;
}

/* (value, optionally a part) to None. */
static PyObject *assign(PyObject *self, PyObject *arguments) {
  PyObject *value, *part = NULL;
  return PyArg_ParseTuple(arguments, "O|O", &value, &part) ? write_in_order(self, value, part) : NULL;
}

/* As `assign`, for a new result of the tensor's own shape and type, which a base need not copy if it keeps
 * its order in memory. An op on another thread keeps the old value, as it holds a reference of its own. */
static PyObject *become(PyObject *self, PyObject *other) {
  if (!is_tensor(other) || !are_bases_in_one_order((TensorObject *)self, (TensorObject *)other))
    return write_in_order(self, other, NULL);
  if (!note_write((TensorObject *)self))
    return NULL;
  kiln_tensor *old = ((TensorObject *)self)->value;
  ((TensorObject *)self)->value = kiln_tensor_retain(((TensorObject *)other)->value);
  release_tensors(&old, 1);
  return Py_NewRef(Py_None);
}

/* A new base with the tensor's present value, which it shares until either is written. */
static PyObject *detach(PyObject *self, PyObject *unused) {
  (void)unused;
  PyObject *backend = NULL;
  kiln_tensor *value = operand_from_object(self, "_detach", &backend);
  return tensor_new(value, backend);
}

static PyObject *register_subclass(PyObject *subclass, PyObject *unused) {
  (void)unused;
  if (!tensor_class)
    tensor_class = (PyTypeObject *)Py_NewRef(subclass);
  return Py_NewRef(Py_None);
}

static void tensor_free(PyObject *self) {
  PyTypeObject *class = Py_TYPE(self);
  TensorObject *tensor = (TensorObject *)self;
  if (tensor->view)
    view_free(tensor->view);
  else
    release_tensors(&tensor->value, 1);
  Py_DECREF(tensor->backend);
  (__extension__(freefunc) PyType_GetSlot(class, Py_tp_free))(self);
  Py_DECREF((PyObject *)class);
}

bool tensor_class_init(PyObject *module) {
  static PyGetSetDef facts[] = {{.name = "shape", .get = get_shape},
                                {.name = "device", .get = get_backend, .doc = "The tensor's Backend."},
                                {.name = "is_quantized", .get = get_is_quantized},
                                {.name = "_type", .get = get_type},
                                {.name = "_strides", .get = get_strides},
                                {.name = "_is_view", .get = get_is_view},
                                {0}};
  static PyMethodDef methods[] = {{"_assign", assign, METH_VARARGS, NULL},
                                  {"_become", become, METH_O, NULL},
                                  {"_detach", detach, METH_NOARGS, NULL},
                                  {"_from_bytes", from_bytes, METH_STATIC | METH_VARARGS, NULL},
                                  {"__init_subclass__", register_subclass, METH_CLASS | METH_NOARGS,
                                   "The first subclass is the class of all results."},
                                  {0}};
  PyType_Slot slots[] = {
      FUNCTION_SLOT(Py_tp_dealloc, tensor_free), {Py_tp_getset, facts}, {Py_tp_methods, methods}, {0}};
  PyType_Spec spec = {.name = "kiln._kiln.TensorBase",
                      .basicsize = sizeof(TensorObject),
                      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      .slots = slots};
  base_class = (PyTypeObject *)PyType_FromSpec(&spec);
  return base_class && PyModule_AddObjectRef(module, "TensorBase", (PyObject *)base_class) == 0;
}
