/* Evaluating tensors into other libraries' arrays, which are borrowed as a launch's outputs are. */
#include "tensors.h"

typedef struct Delivery {
  size_t count;
  PyObject *backend; /* borrowed */
  kiln_tensor **tensors;
  Loan *loans;
  kiln_arg *destinations;
  StreamOrder order;
} Delivery;

static bool take_arguments(Delivery *delivery, PyObject *tensors, PyObject *arrays) {
  for (size_t i = 0; i < delivery->count; i++) {
    PyObject *tensor = PyTuple_GetItem(tensors, (Py_ssize_t)i),
             *array = PyTuple_GetItem(arrays, (Py_ssize_t)i);
    if (!is_tensor(tensor))
      return PyErr_Format(PyExc_TypeError, "evaluate() takes tensors, not %R", Py_TYPE(tensor));
    if (is_tensor(array))
      return PyErr_Format(PyExc_TypeError, "evaluate() cannot write to a kiln.Tensor; assign to its [...]");
    if (!(delivery->tensors[i] = operand_from_object(tensor, "evaluate", &delivery->backend)))
      return false;
    delivery->loans[i] = (Loan){.array = array, .name = "out", .use = WRITE};
  }
  return loans_begin(delivery->loans, delivery->count, &delivery->order);
}

static kiln_status write_arrays(Delivery *delivery, kiln_client *client) {
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < delivery->count && status == KILN_OK; i++)
    status = kiln_handle_import_dlpack(client, (struct DLManagedTensorVersioned *)&delivery->loans[i].tensor,
                                       &delivery->destinations[i]);
  if (status == KILN_OK)
    status = kiln_evaluate_into(delivery->tensors, delivery->destinations, delivery->count);
  for (size_t i = 0; i < delivery->count; i++)
    kiln_handle_release(delivery->destinations[i].handle);
  return status;
}

/* The arrays count as shared memory meanwhile, which orders the work with their libraries' streams. */
static PyObject *write_in_order(Delivery *delivery) {
  SharedMemory share;
  if (!share_begin(delivery->loans->tensor.view.device, false, &share))
    return NULL;
  bool is_done = streams_join();
  if (is_done) {
    kiln_client *client = client_of(delivery->backend);
    kiln_status status;
    WITHOUT_GIL(status = write_arrays(delivery, client);
                status = status == KILN_OK && delivery->order.must_wait ? kiln_client_sync(client) : status);
    is_done = !PyErr_Occurred() && succeeded(status);
  }
  PyObject *result = streams_join_after(is_done ? Py_NewRef(Py_None) : NULL);
  share_end(&share);
  return result;
}

static PyObject *run(Delivery *delivery) {
  PyObject *result = write_in_order(delivery);
  for (const Loan *loan = delivery->loans; result && loan < delivery->loans + delivery->count; loan++)
    if (loan->producer.kind == PYTORCH && !pytorch_mark_written(loan))
      Py_CLEAR(result);
  return result;
}

PyObject *evaluate_into(PyObject *self, PyObject *arguments) {
  (void)self;
  PyObject *tensors, *arrays, *result = NULL;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &tensors, &PyTuple_Type, &arrays))
    return NULL;
  size_t count = (size_t)PyTuple_Size(tensors);
  if ((size_t)PyTuple_Size(arrays) != count)
    return raise_status(KILN_ERROR_ARGUMENT, "evaluate: `out` must have one array for each tensor");
  if (count == 0)
    Py_RETURN_NONE;
  Delivery delivery = {count, .tensors = PyMem_Calloc(count, sizeof(kiln_tensor *)),
                       .loans = PyMem_Calloc(count, sizeof(Loan)),
                       .destinations = PyMem_Calloc(count, sizeof(kiln_arg))};
  if (!delivery.tensors || !delivery.loans || !delivery.destinations) {
    PyErr_NoMemory();
  } else {
    result = take_arguments(&delivery, tensors, arrays) ? run(&delivery) : NULL;
    loans_end(delivery.loans, count);
    release_tensors(delivery.tensors, count);
  }
  PyMem_Free(delivery.tensors);
  PyMem_Free(delivery.loans);
  PyMem_Free(delivery.destinations);
  return log_deliver_after(result);
}
