/* Borrowing other libraries' arrays. DLPack has two protocols: a table of C functions on the array's class,
 * which is fast and tells the producer's stream, and the `__dlpack__` method, which every producer has. */
#include "extension.h"

#define EXCHANGE_CAPSULE "dlpack_exchange_api"

/* DLPackExchangeAPI. */
typedef struct Exchange {
  uint32_t major_version, minor_version;
  const struct Exchange *older;
  void (*allocate)(void);
  int (*export_tensor)(void *array, VersionedTensor **tensor);
  void (*import_tensor)(void);
  void (*export_view)(void);
  int (*current_stream)(DLDeviceType device_type, int32_t device_index, void **stream);
} Exchange;

static PyObject *export_function; /* kiln._export.export */
static PyObject *exchanges;       /* from each class seen to its table's capsule, or to None */

bool arrays_init(void) {
  PyObject *module = PyImport_ImportModule("kiln._export");
  export_function = module ? PyObject_GetAttrString(module, "export") : NULL;
  Py_XDECREF(module);
  return export_function && (exchanges = PyDict_New());
}

/* NULL, with no exception, if the class has no table of version 1. */
static const Exchange *find_exchange(PyObject *array_class) {
  PyObject *capsule = PyDict_GetItem(exchanges, array_class);
  if (!capsule) {
    PyObject *found = PyObject_GetAttrString(array_class, "__dlpack_c_exchange_api__");
    PyErr_Clear();
    capsule = found ? found : Py_None;
    if (PyDict_SetItem(exchanges, array_class, capsule) < 0) {
      PyErr_Clear();
      capsule = Py_None;
    }
    Py_XDECREF(found);
  }
  const Exchange *exchange =
      PyCapsule_IsValid(capsule, EXCHANGE_CAPSULE) ? PyCapsule_GetPointer(capsule, EXCHANGE_CAPSULE) : NULL;
  while (exchange && exchange->major_version != 1)
    exchange = exchange->older;
  return exchange;
}

bool read_capsule(PyObject *capsule, bool is_bf16, VersionedTensor *tensor) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    const DLManagedTensor *unversioned = PyCapsule_GetPointer(capsule, "dltensor");
    *tensor = (VersionedTensor){.major_version = 1, .view = unversioned->dl_tensor};
  } else {
    const VersionedTensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!versioned)
      return false;
    *tensor = *versioned;
  }
  if (is_bf16)
    tensor->view.dtype.code = kDLBfloat;
  return true;
}

static bool borrow_through_method(PyObject *array, const char *name, Loan *loan) {
  PyObject *exported = PyObject_CallFunction(export_function, "Os", array, name);
  if (!exported)
    return false;
  loan->capsule = Py_NewRef(PyTuple_GetItem(exported, 0));
  bool is_bf16 = PyTuple_GetItem(exported, 1) == Py_True;
  Py_DECREF(exported);
  return read_capsule(loan->capsule, is_bf16, &loan->tensor);
}

bool loan_begin(PyObject *array, const char *name, Loan *loan) {
  loan->exchange = find_exchange((PyObject *)Py_TYPE(array));
  if (loan->exchange) {
    if (loan->exchange->export_tensor(array, &loan->owned) != 0)
      return false;
    loan->tensor = *loan->owned;
  } else if (!borrow_through_method(array, name, loan)) {
    return false;
  }
  loan->tensor.deleter = NULL;
  return true;
}

void loan_end(Loan *loan) {
  Py_XDECREF(loan->capsule);
  if (loan->owned && loan->owned->deleter)
    loan->owned->deleter(loan->owned);
}

bool loan_stream(const Loan *loan, void **stream) {
  DLDevice device = loan->tensor.view.device;
  return loan->exchange->current_stream(device.device_type, device.device_id, stream) == 0;
}
