/* What kiln.Backend does, on the capsule that it keeps. */
#include "tensors.h"

#define CAPSULE "kiln_backend"

kiln_backend *backend_of(PyObject *backend) {
  PyObject *capsule = PyObject_GetAttrString(backend, "_capsule");
  kiln_backend *result = capsule ? PyCapsule_GetPointer(capsule, CAPSULE) : NULL;
  Py_XDECREF(capsule);
  return result;
}

static void release_backend(PyObject *capsule) {
  kiln_backend *backend = PyCapsule_GetPointer(capsule, CAPSULE);
  WITHOUT_GIL(kiln_backend_release(backend));
}

static PyObject *backend_create(PyObject *self, PyObject *arguments) {
  (void)self;
  const char *device;
  int float_type, int_type, bool_type, fast;
  if (!PyArg_ParseTuple(arguments, "siiip:Backend", &device, &float_type, &int_type, &bool_type, &fast))
    return NULL;
  kiln_client *client;
  kiln_backend *backend;
  kiln_status status;
  WITHOUT_GIL(status =
                  kiln_client_open(device, &(kiln_variant){sizeof(kiln_variant), .fast = fast}, &client));
  if (!succeeded(status))
    return NULL;
  kiln_backend_options options = {sizeof options, float_type, int_type, bool_type};
  WITHOUT_GIL(status = kiln_backend_create(client, &options, &backend));
  PyObject *capsule = succeeded(status) ? PyCapsule_New(backend, CAPSULE, release_backend) : NULL;
  if (!capsule)
    kiln_backend_release(backend);
  kiln_client_release(client);
  return capsule;
}

static PyObject *backend_describe(PyObject *self, PyObject *object) {
  (void)self;
  kiln_backend *backend = backend_of(object);
  kiln_backend_info info = {.size = sizeof info};
  kiln_status status;
  if (!backend)
    return NULL;
  WITHOUT_GIL(status = kiln_backend_describe(backend, &info));
  if (!succeeded(status))
    return NULL;
  return Py_BuildValue("ssNNnnn", info.name, kiln_client_device(info.client)->name,
                       PyBool_FromLong(info.has_autodiff), PyBool_FromLong(info.fuses),
                       (Py_ssize_t)info.launches, (Py_ssize_t)info.plans, (Py_ssize_t)info.reuses);
}

PyMethodDef backend_functions[] = {{"backend_create", backend_create, METH_VARARGS, NULL},
                                   {"backend_describe", backend_describe, METH_O, NULL},
                                   {0}};
