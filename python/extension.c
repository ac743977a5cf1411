/* kiln._kiln: its functions and exceptions. */
#include "tensors.h"

#include <string.h>

PyObject *raise_status(kiln_status status, const char *message) {
  const char *name = "Error";
  switch (status) {
  case KILN_ERROR_ARGUMENT: name = "ArgumentError"; break;
  case KILN_ERROR_KERNEL: name = "KernelError"; break;
  case KILN_ERROR_ASSERTION: name = "KernelAssertionError"; break;
  case KILN_ERROR_LIMIT: name = "LimitError"; break;
  case KILN_ERROR_UNAVAILABLE:
  case KILN_ERROR_DEVICE: name = "DeviceError"; break;
  case KILN_ERROR_INDEX: return PyErr_Format(PyExc_IndexError, "%s", message);
  case KILN_ERROR_IO: return PyErr_Format(PyExc_OSError, "%s", message);
  case KILN_ERROR_INTERRUPTED: return raise_interrupt();
  case KILN_ERROR_MEMORY: return PyErr_Format(PyExc_MemoryError, "%s", message);
  default: break;
  }
  PyObject *errors = PyImport_ImportModule("kiln._errors");
  PyObject *exception = errors ? PyObject_GetAttrString(errors, name) : NULL;
  if (exception)
    PyErr_Format(exception, "%s", message); /* which replaces bytes that are not UTF-8 */
  Py_XDECREF(exception);
  Py_XDECREF(errors);
  return NULL;
}

bool succeeded(kiln_status status) {
  if (status != KILN_OK)
    raise_status(status, kiln_error_message());
  return status == KILN_OK;
}

bool returned(PyObject *result) {
  Py_XDECREF(result);
  return result != NULL;
}

PyObject *decode(const char *text) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static void release_module(PyObject *capsule) {
  kiln_module_release(PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *kernels_by_name(PyObject *module, KernelOptions options) {
  PyObject *kernels = PyDict_New();
  const char *name;
  for (size_t i = 0; kernels && (name = kiln_module_kernel_name(PyCapsule_GetPointer(module, NULL), i));
       i++) {
    PyObject *kernel = kernel_new(module, name, options);
    if (!kernel || PyDict_SetItemString(kernels, name, kernel) < 0)
      Py_CLEAR(kernels);
    Py_XDECREF(kernel);
  }
  return kernels;
}

static PyObject *parse(PyObject *self, PyObject *arguments) {
  (void)self;
  const char *name;
  PyObject *bytes;
  int is_file;
  KernelOptions options;
  if (!PyArg_ParseTuple(arguments, "ySpppp", &name, &bytes, &is_file, &options.full_precision, &options.fast,
                        &options.interpret))
    return NULL;
  const char *source = PyBytes_AsString(bytes);
  size_t size = (size_t)PyBytes_Size(bytes);
  kiln_module *module;
  PyThreadState *thread = release_gil();
  kiln_status status = (is_file ? kiln_module_parse_file : kiln_module_parse)(name, source, size, &module);
  PyEval_RestoreThread(thread);
  if (!succeeded(status))
    return NULL;
  PyObject *capsule = PyCapsule_New(module, NULL, release_module);
  if (!capsule) {
    kiln_module_release(module);
    return NULL;
  }
  PyObject *kernels = kernels_by_name(capsule, options);
  Py_DECREF(capsule);
  return kernels;
}

static PyObject *devices(PyObject *self, PyObject *unused) {
  (void)self, (void)unused;
  PyObject *list = PyList_New(0);
  const kiln_device *device;
  for (size_t i = 0; list && (device = kiln_device_at(i)); i++) {
    PyObject *facts = Py_BuildValue("zzzKz", device->name, device->model, device->features,
                                    (unsigned long long)device->memory, device->unavailable);
    if (!facts || PyList_Append(list, facts) < 0)
      Py_CLEAR(list);
    Py_XDECREF(facts);
  }
  return list;
}

PyMODINIT_FUNC PyInit__kiln(void);

PyMODINIT_FUNC PyInit__kiln(void) {
  static PyMethodDef functions[] = {
      {"parse", parse, METH_VARARGS, NULL}, {"devices", devices, METH_NOARGS, NULL}, {0}};
  static PyModuleDef definition = {
      .m_base = PyModuleDef_HEAD_INIT, .m_name = "kiln._kiln", .m_size = -1, .m_methods = functions};
  PyObject *module = arrays_init() && kernel_class_init() && log_init() ? PyModule_Create(&definition) : NULL;
  if (module && (PyModule_AddIntConstant(module, "version", kiln_version()) < 0 ||
                 PyModule_AddObjectRef(module, "Kernel", kernel_class) < 0 || !tensor_class_init(module) ||
                 !ops_init(module) || !streams_init(module) || !observe_init(module) ||
                 PyModule_AddFunctions(module, backend_functions) < 0 ||
                 PyModule_AddFunctions(module, transfer_functions) < 0 ||
                 PyModule_AddFunctions(module, function_functions) < 0 ||
                 PyModule_AddFunctions(module, interrupt_functions) < 0))
    Py_CLEAR(module);
  return module;
}
