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

enum { KNOWN_CLASSES = 16 };

PyObject *export_module;
static PyObject *export_function; /* its `export` */
static PyObject *device_method;   /* the name */

/* A cache of the array classes seen last. It keeps a reference to each, so that no other can take its
 * address. */
static struct {
  PyObject *class;
  Producer producer;
} known[KNOWN_CLASSES];

bool arrays_init(void) {
  return (export_module = PyImport_ImportModule("kiln._export")) &&
         (export_function = PyObject_GetAttrString(export_module, "export")) &&
         (device_method = PyUnicode_InternFromString("__dlpack_device__"));
}

/* NULL, with no exception, if the class has no table of version 1. A table lasts as long as the process. */
static const Exchange *find_exchange(PyObject *class) {
  PyObject *capsule = PyObject_GetAttrString(class, "__dlpack_c_exchange_api__");
  const Exchange *exchange = capsule ? PyCapsule_GetPointer(capsule, EXCHANGE_CAPSULE) : NULL;
  PyErr_Clear();
  Py_XDECREF(capsule);
  while (exchange && exchange->major_version != 1)
    exchange = exchange->older;
  return exchange;
}

static bool learn_class(PyObject *class, Producer *producer) {
  static size_t learned;
  PyObject *kind = PyObject_CallMethod(export_module, "kind_of", "(O)", class);
  if (!kind)
    return false;
  *producer = (Producer){(ArrayKind)PyLong_AsLong(kind), find_exchange(class)};
  Py_DECREF(kind);
  size_t slot = learned++ % KNOWN_CLASSES;
  PyObject *forgotten = known[slot].class;
  known[slot].class = Py_NewRef(class);
  known[slot].producer = *producer;
  Py_XDECREF(forgotten);
  return true;
}

bool producer_of(PyObject *array, Producer *producer) {
  PyObject *class = (PyObject *)Py_TYPE(array);
  for (size_t i = 0; i < KNOWN_CLASSES; i++)
    if (known[i].class == class) {
      *producer = known[i].producer;
      return true;
    }
  return learn_class(class, producer);
}

bool producer_stream(Producer producer, DLDevice device, void **stream) {
  return producer.exchange->current_stream(device.device_type, device.device_id, stream) == 0;
}

bool is_on_cuda(DLDevice device) {
  return device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged;
}

bool check_scalar(PyObject *object, const char *name) {
  Producer producer;
  if (!producer_of(object, &producer))
    return false;
  return (producer.kind != MASKED && producer.kind != PYTORCH) ||
         returned(PyObject_CallMethod(export_module, "check_meaning", "Os", object, name));
}

bool read_capsule(PyObject *capsule, int true_code, VersionedTensor *tensor) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    const DLManagedTensor *unversioned = PyCapsule_GetPointer(capsule, "dltensor");
    *tensor = (VersionedTensor){.major_version = 1, .view = unversioned->dl_tensor};
  } else {
    const VersionedTensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!versioned)
      return false;
    *tensor = *versioned;
  }
  if (true_code)
    tensor->view.dtype.code = (uint8_t)true_code;
  return true;
}

static void give_back(Loan *loan) {
  Py_CLEAR(loan->capsule);
  if (loan->owned && loan->owned->deleter)
    loan->owned->deleter(loan->owned);
  loan->owned = NULL;
}

/* Borrowing through the table of C functions */

static bool export_owned(Loan *loan, PyObject *array) {
  VersionedTensor *owned;
  if (loan->producer.exchange->export_tensor(array, &owned) != 0)
    return false;
  loan->owned = owned;
  loan->tensor = *owned;
  return true;
}

/* PyTorch's failures are left for `resolve` to explain. */
static bool borrow_through_table(Loan *loan) {
  bool borrowed = export_owned(loan, loan->array);
  if (loan->producer.kind != PYTORCH || (borrowed && pytorch_is_plain(loan)))
    return borrowed;
  PyErr_Clear();
  give_back(loan);
  PyObject *resolved =
      PyObject_CallMethod(export_module, "resolve", "Osi", loan->array, loan->name, loan->use);
  borrowed = resolved && export_owned(loan, resolved);
  Py_XDECREF(resolved);
  return borrowed;
}

/* Borrowing through `__dlpack__` */

/* `stream` is a number as DLPack has it, or None. */
static bool export_to(Loan *loan, PyObject *stream) {
  give_back(loan);
  PyObject *exported =
      PyObject_CallFunction(export_function, "OsOi", loan->array, loan->name, stream, loan->use);
  if (!exported)
    return false;
  loan->capsule = Py_NewRef(PyTuple_GetItem(exported, 0));
  int true_code = (int)PyLong_AsLong(PyTuple_GetItem(exported, 1));
  Py_DECREF(exported);
  return read_capsule(loan->capsule, true_code, &loan->tensor);
}

static bool says_it_is_on_cuda(PyObject *array) {
  int type = kDLCPU, index;
  PyObject *device = PyObject_CallMethodObjArgs(array, device_method, NULL);
  if (!device || !PyArg_ParseTuple(device, "ii", &type, &index))
    PyErr_Clear(); /* exporting finds what is wrong, if anything is */
  Py_XDECREF(device);
  return is_on_cuda((DLDevice){.device_type = (DLDeviceType)type});
}

/* A producer on a GPU makes the stream that it is given wait for its own work; on the host it refuses one. */
static bool borrow_through_method(Loan *loan, StreamOrder *order) {
  if (loan->producer.kind == NUMPY || !says_it_is_on_cuda(loan->array)) {
    if (!export_to(loan, Py_None))
      return false;
    if (!is_on_cuda(loan->tensor.view.device))
      return true;
  }
  order->must_wait = true;
  PyObject *stream = order->stream ? PyLong_FromVoidPtr(order->stream) : PyLong_FromLong(DEFAULT_CUDA_STREAM);
  bool borrowed = stream && export_to(loan, stream);
  Py_XDECREF(stream);
  return borrowed;
}

/* Borrowing all the arrays of a launch */

static bool borrow_through_tables(Loan *loans, size_t count) {
  for (Loan *loan = loans; loan < loans + count; loan++) {
    if (loan->array && !producer_of(loan->array, &loan->producer))
      return false;
    if (loan->producer.exchange && !borrow_through_table(loan))
      return false;
  }
  return true;
}

/* The launch joins the stream of the first array on a GPU whose table reports one. Borrowing through a table
 * does not synchronise streams, so a producer that works on another stream is asked again through
 * `__dlpack__`, which does. */
static bool choose_stream(Loan *loans, size_t count, StreamOrder *order) {
  const Exchange *leader = NULL;
  for (Loan *loan = loans; loan < loans + count; loan++) {
    if (!is_on_cuda(loan->tensor.view.device) || loan->producer.exchange == leader)
      continue;
    void *stream;
    if (!producer_stream(loan->producer, loan->tensor.view.device, &stream))
      return false;
    if (!leader) {
      leader = loan->producer.exchange;
      order->stream = stream;
    } else if (stream != order->stream) {
      loan->producer.exchange = NULL;
    }
  }
  return true;
}

bool loans_begin(Loan *loans, size_t count, StreamOrder *order) {
  *order = (StreamOrder){0};
  if (!borrow_through_tables(loans, count) || !choose_stream(loans, count, order))
    return false;
  for (Loan *loan = loans; loan < loans + count; loan++) {
    if (loan->array && !loan->producer.exchange && !borrow_through_method(loan, order))
      return false;
    loan->tensor.deleter = NULL;
    if (loan->use == TUNE) /* which writes to no argument */
      loan->tensor.flags &= ~(uint64_t)FLAG_READ_ONLY;
  }
  return true;
}

void loans_end(Loan *loans, size_t count) {
  for (Loan *loan = loans; loan < loans + count; loan++)
    give_back(loan);
}
