/* Conversions between tensors and Python's numbers, buffers, DLPack capsules and quantized parts. */
#include "tensors.h"

#include <stdlib.h>
#include <string.h>

/* The type in which Python's numbers hold those of `type`. */
static kiln_type widest(kiln_type type) {
  return type >= KILN_F16 ? KILN_F64 : type == KILN_U64 ? KILN_U64 : KILN_I64;
}

/* A float truncates, as in a cast; an integer must fit. */
static bool store_number(PyObject *object, kiln_type type, void *element) {
  kiln_number number, stored = {.type = widest(type)};
  if (!number_from_object(object, "asarray", &number))
    return false;
  kiln_convert(widest(number.type), &number.u, 1, type, element);
  kiln_convert(type, element, 1, stored.type, &stored.u);
  bool fits = number.type == KILN_F64
                  ? !PyLong_Check(object)
                  : stored.u == number.u && (stored.i >= 0 || stored.type == widest(number.type));
  if (fits || type == KILN_BOOL || stored.type == KILN_F64)
    return true;
  PyErr_Format(PyExc_OverflowError, "asarray: %R does not fit %s", object, kiln_type_name(type));
  return false;
}

/* (backend, a tuple of numbers, type) to a tensor of rank 1. */
static PyObject *from_numbers(PyObject *self, PyObject *arguments) {
  (void)self;
  PyObject *owner, *numbers;
  int type;
  kiln_backend *backend;
  if (!PyArg_ParseTuple(arguments, "OO!i", &owner, &PyTuple_Type, &numbers, &type) ||
      !(backend = backend_of(owner)))
    return NULL;
  int64_t count = PyTuple_Size(numbers);
  size_t item_size = kiln_type_size(type);
  char *elements = PyMem_Calloc((size_t)count, item_size);
  if (!elements)
    return PyErr_NoMemory();
  bool stored = true;
  for (Py_ssize_t i = 0; stored && i < count; i++)
    stored = store_number(PyTuple_GetItem(numbers, i), type, elements + (size_t)i * item_size);
  kiln_tensor *tensor = NULL;
  if (stored)
    WITHOUT_GIL(tensor = kiln_from_host(backend, elements, &count, 1, type));
  PyMem_Free(elements);
  return stored ? tensor_new(tensor, owner) : NULL;
}

/* (tensor, a writable buffer) to None. */
static PyObject *to_host(PyObject *self, PyObject *arguments) {
  (void)self;
  PyObject *object, *owner = NULL;
  Py_buffer buffer;
  if (!streams_join() || !PyArg_ParseTuple(arguments, "Ow*", &object, &buffer))
    return NULL;
  kiln_tensor *tensor = operand_from_object(object, "to_host", &owner);
  kiln_status status = KILN_OK;
  if (tensor)
    WITHOUT_GIL(status = kiln_to_host(tensor, buffer.buf, (size_t)buffer.len));
  bool copied = tensor && succeeded(status);
  release_tensors(&tensor, 1);
  PyBuffer_Release(&buffer);
  return log_deliver_after(copied ? Py_NewRef(Py_None) : NULL);
}

/* (bytes, type) to bytes of the widest type of that kind. */
static PyObject *widen(PyObject *self, PyObject *arguments) {
  (void)self;
  Py_buffer buffer;
  int type;
  if (!PyArg_ParseTuple(arguments, "y*i", &buffer, &type))
    return NULL;
  size_t count = (size_t)buffer.len / kiln_type_size(type);
  PyObject *result = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof(uint64_t)));
  if (result)
    kiln_convert(type, buffer.buf, count, widest(type), PyByteArray_AsString(result));
  PyBuffer_Release(&buffer);
  return result;
}

/* Waits for a copy on the CPU, where a queue's thread would otherwise read the source after the caller has
 * changed it. A GPU needs no wait, since it reads in its stream's order. */
static kiln_status finish_on_host(kiln_client *client) {
  return strcmp(kiln_client_device(client)->type, "cpu") == 0 ? kiln_client_sync(client) : KILN_OK;
}

/* Dense memory of the backend's own, with what `x` holds now. On failure, `*copy` stays NULL. */
static kiln_status copy_now(kiln_tensor *x, kiln_backend *backend, kiln_tensor **copy) {
  kiln_backend_info info = {.size = sizeof info};
  kiln_tensor *dense = kiln_contiguous(x);
  kiln_arg view = {0};
  kiln_handle *from = NULL, *to = NULL;
  size_t item_size = kiln_type_size(kiln_tensor_type(x)), size = (size_t)kiln_tensor_size(x) * item_size;
  kiln_status status;
  if ((status = kiln_backend_describe(backend, &info)) == KILN_OK &&
      (status = kiln_to_handle(dense, &view)) == KILN_OK &&
      (status = kiln_handle_slice(view.handle, size ? (size_t)view.offset * item_size : 0, size, &from)) ==
          KILN_OK &&
      (status = kiln_handle_create(info.client, size, &to)) == KILN_OK &&
      (status = kiln_client_copy(info.client, from, to)) == KILN_OK &&
      (status = finish_on_host(info.client)) == KILN_OK)
    *copy = kiln_from_handle(
        backend, &(kiln_arg){.handle = to, .type = view.type, .rank = view.rank, .shape = view.shape});
  kiln_handle_release(to);
  kiln_handle_release(from);
  kiln_handle_release(view.handle);
  kiln_tensor_release(dense);
  return status;
}

/* (tensor, backend) to a tensor. */
static PyObject *copy(PyObject *self, PyObject *arguments) {
  (void)self;
  PyObject *object, *owner;
  kiln_backend *backend;
  kiln_tensor *tensor, *result = NULL;
  if (!PyArg_ParseTuple(arguments, "OO", &object, &owner) || !(backend = backend_of(owner)) ||
      !streams_join() || !(tensor = operand_from_object(object, "copy", &owner)))
    return NULL;
  kiln_status status;
  WITHOUT_GIL(status = copy_now(tensor, backend, &result));
  bool copied = succeeded(status);
  release_tensors(&tensor, 1);
  return log_deliver_after(copied ? streams_join_after(tensor_new(result, owner)) : NULL);
}

/* A tensor on its way to or from another library, with a deleter of the extension's own. Any thread may call
 * that, with the GIL or without. Its `owner` is the capsule of an import, or the library's tensor of an
 * export. */
typedef struct Exchanged {
  VersionedTensor tensor;
  SharedMemory share;
} Exchanged;

static void end_import(VersionedTensor *imported) {
  if (Py_IsInitialized()) {
    PyGILState_STATE state = PyGILState_Ensure();
    share_end(&((Exchanged *)imported)->share);
    Py_DECREF((PyObject *)imported->owner);
    PyGILState_Release(state);
  }
  free(imported);
}

/* (backend, capsule, a code as read_capsule takes it, whether the producer may write it later)
 * to a tensor. */
static PyObject *from_dlpack(PyObject *self, PyObject *arguments) {
  (void)self;
  PyObject *owner, *capsule;
  int true_code, may_change = true;
  kiln_backend *backend;
  VersionedTensor lent;
  if (!PyArg_ParseTuple(arguments, "OOi|p", &owner, &capsule, &true_code, &may_change) ||
      !(backend = backend_of(owner)) || !read_capsule(capsule, true_code, &lent))
    return NULL;
  Exchanged *imported = calloc(1, sizeof *imported);
  if (!imported)
    return PyErr_NoMemory();
  imported->tensor = lent;
  imported->tensor.owner = Py_NewRef(capsule);
  imported->tensor.deleter = end_import;
  if (may_change && !share_begin(lent.view.device, false, &imported->share)) {
    end_import(&imported->tensor);
    return NULL;
  }
  kiln_tensor *tensor;
  WITHOUT_GIL(tensor = kiln_from_dlpack(backend, (struct DLManagedTensorVersioned *)imported));
  if (kiln_tensor_status(tensor) != KILN_OK)
    end_import(&imported->tensor);
  return tensor_new(tensor, owner);
}

static void end_export(VersionedTensor *exported) {
  VersionedTensor *own = exported->owner;
  if (Py_IsInitialized()) {
    PyGILState_STATE state = PyGILState_Ensure();
    share_end(&((Exchanged *)exported)->share);
    WITHOUT_GIL(own->deleter(own));
    PyGILState_Release(state);
  } else {
    own->deleter(own);
  }
  free(exported);
}

/* Takes over the library's tensor. */
static VersionedTensor *begin_export(VersionedTensor *own) {
  Exchanged *exported = malloc(sizeof *exported);
  if (!exported) {
    WITHOUT_GIL(own->deleter(own));
    return (VersionedTensor *)PyErr_NoMemory();
  }
  exported->tensor = *own;
  exported->tensor.owner = own;
  exported->tensor.deleter = end_export;
  if (share_begin(own->view.device, true, &exported->share))
    return &exported->tensor;
  end_export(&exported->tensor);
  return NULL;
}

static void delete_unversioned(DLManagedTensor *wrapper) {
  VersionedTensor *exported = wrapper->manager_ctx;
  exported->deleter(exported);
  free(wrapper);
}

/* A consumer renames the capsule that it takes over. */
static void delete_unused_capsule(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    delete_unversioned(PyCapsule_GetPointer(capsule, "dltensor"));
  } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    VersionedTensor *exported = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    exported->deleter(exported);
  }
}

/* Takes over `exported`. */
static PyObject *make_capsule(VersionedTensor *exported, bool is_versioned) {
  PyObject *capsule = NULL;
  DLManagedTensor *wrapper = NULL;
  if (is_versioned) {
    capsule = PyCapsule_New(exported, "dltensor_versioned", delete_unused_capsule);
  } else if (exported->flags & FLAG_READ_ONLY) {
    PyErr_SetString(PyExc_BufferError, "the memory is read-only, which DLPack before 1.0 cannot say");
  } else if (!(wrapper = malloc(sizeof *wrapper))) {
    PyErr_NoMemory();
  } else {
    *wrapper = (DLManagedTensor){exported->view, exported, delete_unversioned};
    capsule = PyCapsule_New(wrapper, "dltensor", delete_unused_capsule);
  }
  if (!capsule) {
    free(wrapper);
    exported->deleter(exported);
  }
  return capsule;
}

/* (tensor, whether the consumer knows DLPack 1, whether the tensor is a copy that nobody else has) to
 * (capsule, whether any stride is negative). */
static PyObject *to_dlpack(PyObject *self, PyObject *arguments) {
  (void)self;
  PyObject *object, *owner = NULL;
  int is_versioned, is_copy;
  kiln_tensor *tensor;
  if (!PyArg_ParseTuple(arguments, "Opp", &object, &is_versioned, &is_copy) || !streams_join() ||
      !(tensor = operand_from_object(object, "__dlpack__", &owner)))
    return NULL;
  VersionedTensor *exported;
  kiln_status status;
  WITHOUT_GIL(status = kiln_to_dlpack(tensor, (struct DLManagedTensorVersioned **)&exported));
  bool is_exported = succeeded(status), runs_backwards = false;
  release_tensors(&tensor, 1);
  if (!is_exported || !(exported = begin_export(exported)))
    return NULL;
  if (is_copy)
    exported->flags = FLAG_IS_COPIED;
  for (int axis = 0; axis < exported->view.ndim; axis++)
    runs_backwards |= exported->view.strides[axis] < 0;
  return log_deliver_after(
      Py_BuildValue("NN", make_capsule(exported, is_versioned), PyBool_FromLong(runs_backwards)));
}

/* A tensor to (bits, affine, granularity, axis, group size, (codes, scale, zero point)). */
static PyObject *to_quantized_parts(PyObject *self, PyObject *object) {
  (void)self;
  PyObject *owner = NULL;
  kiln_tensor *tensors[4] = {[3] = operand_from_object(object, "to_quantized_parts", &owner)};
  if (!tensors[3])
    return NULL;
  kiln_quantization scheme = {.size = sizeof scheme};
  kiln_status status;
  WITHOUT_GIL(status = kiln_to_quantized_parts(tensors[3], &scheme, &tensors[0], &tensors[1], &tensors[2]));
  PyObject *parts = succeeded(status) ? tensors_to_tuple(tensors, 3, owner) : NULL;
  release_tensors(tensors, 4);
  return parts ? Py_BuildValue("iNiiLN", scheme.bits, PyBool_FromLong(scheme.affine), (int)scheme.granularity,
                               scheme.axis, (long long)scheme.group_size, parts)
               : NULL;
}

PyMethodDef transfer_functions[] = {{"from_numbers", from_numbers, METH_VARARGS, NULL},
                                    {"to_host", to_host, METH_VARARGS, NULL},
                                    {"widen", widen, METH_VARARGS, NULL},
                                    {"copy", copy, METH_VARARGS, NULL},
                                    {"evaluate_into", evaluate_into, METH_VARARGS, NULL},
                                    {"from_dlpack", from_dlpack, METH_VARARGS, NULL},
                                    {"to_dlpack", to_dlpack, METH_VARARGS, NULL},
                                    {"to_quantized_parts", to_quantized_parts, METH_O, NULL},
                                    {0}};
