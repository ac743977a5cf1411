/* Traced functions, whose body is a Python callable from a tuple of Tensors to another. */
#include "tensors.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CAPSULE "kiln_function"

/* An array as an earlier call imported it. The tensor owns no memory, and is used again only for an array that lies in
 * the same place and the same way, as a model's weights do. */
typedef struct Import {
  kiln_tensor *tensor;
  const void *address;
  DLDevice device;
  DLDataType type;
  uint64_t flags;
} Import;

typedef struct Imports {
  size_t count;
  Import items[];
} Imports;

typedef struct Function {
  kiln_function *function;
  Imports *imports; /* NULL while a call has them. */
} Function;

/* A body comes with each call, so that a function refers to no Python object. */
typedef struct FunctionCall {
  PyObject *body, *backend, *arguments; /* borrowed */
  kiln_backend *owner;
  kiln_function *function;
  size_t count, result_count;
  kiln_tensor **inputs;
  bool *updates;
  Loan *loans; /* for function_fill, */
  Imports *imports;
  size_t output_count; /* where the last inputs take the body's results */
} FunctionCall;

static _Thread_local const FunctionCall *current_call;
_Thread_local uint64_t current_trace;

static TensorObject *argument(PyObject *tensors, size_t index) {
  return (TensorObject *)PyTuple_GetItem(tensors, (Py_ssize_t)index);
}

bool note_write(TensorObject *base) {
  base->is_written = true;
  if (base->trace == current_trace || !current_trace)
    return true;
  return raise_status(KILN_ERROR_ARGUMENT,
                      "a traced function cannot write to a tensor from outside it; pass that as an argument");
}

/* Tracing */

static bool return_results(kiln_trace *trace, PyObject *results) {
  bool is_fine = PyTuple_Check(results) || PyErr_Format(PyExc_TypeError, "a body must return a tuple");
  for (Py_ssize_t i = 0; is_fine && i < PyTuple_Size(results); i++) {
    PyObject *backend = NULL;
    kiln_tensor *result = operand_from_object(PyTuple_GetItem(results, i), "jit", &backend);
    is_fine = result && succeeded(kiln_trace_return(trace, &result, 1));
    release_tensors(&result, 1);
  }
  return is_fine;
}

static bool fill_outputs(const FunctionCall *call, PyObject *results, kiln_tensor **outputs) {
  if (!PyTuple_Check(results) || (size_t)PyTuple_Size(results) != call->output_count)
    return PyErr_Format(PyExc_TypeError, "a body must return a tuple with a tensor for each output");
  for (size_t i = 0; i < call->output_count; i++) {
    PyObject *backend = NULL;
    kiln_tensor *result = operand_from_object((PyObject *)argument(results, i), "jit", &backend);
    if (!result)
      return false;
    release_tensors(&outputs[i], 1);
    outputs[i] = result;
  }
  return true;
}

/* Leaves in `values` a reference to what each placeholder holds at the end. */
static bool call_body(const FunctionCall *call, kiln_trace *trace, kiln_tensor *const *originals,
                      kiln_tensor **values) {
  static uint64_t traces;
  uint64_t outer = current_trace;
  current_trace = ++traces;
  PyObject *placeholders = tensors_to_tuple(values, call->count, call->backend);
  PyObject *results = placeholders ? PyObject_CallFunctionObjArgs(call->body, placeholders, NULL) : NULL;
  current_trace = outer;
  bool is_fine = results && (call->loans || return_results(trace, results));
  for (size_t i = 0; is_fine && i < call->count; i++)
    values[i] = kiln_tensor_retain(argument(placeholders, i)->is_written ? argument(placeholders, i)->value
                                                                         : originals[i]);
  if (is_fine && call->loans)
    is_fine = fill_outputs(call, results, values + call->count - call->output_count);
  Py_XDECREF(results);
  Py_XDECREF(placeholders);
  return is_fine;
}

/* Python counts its tensors' references itself, so the body runs outside the scope that it is given. */
static kiln_status body(void *context, kiln_trace *trace, kiln_tensor **inputs, size_t count) {
  (void)context;
  kiln_tensor **originals = calloc(count + 1, sizeof *originals);
  if (!originals)
    return kiln_fail(KILN_ERROR_MEMORY, "out of host memory");
  kiln_scope_end(NULL);
  for (size_t i = 0; i < count; i++)
    originals[i] = kiln_tensor_retain(inputs[i]);
  PyGILState_STATE state = PyGILState_Ensure();
  bool is_fine = call_body(current_call, trace, originals, inputs);
  PyGILState_Release(state);
  free(originals);
  kiln_scope_begin();
  for (size_t i = 0; i < count; i++) {
    kiln_tensor *value = inputs[i];
    kiln_scope_begin();
    inputs[i] = kiln_scope_end(value);
    kiln_tensor_release(value);
  }
  return is_fine ? KILN_OK : kiln_fail(KILN_ERROR_ARGUMENT, "the body raised an exception");
}

/* The body's own exception comes before the library's account of it. */
static bool has_succeeded(kiln_status status) {
  return !PyErr_Occurred() && succeeded(status);
}

static bool trace_for_inputs(FunctionCall *call) {
  kiln_status status;
  WITHOUT_GIL(status = kiln_function_trace(call->function, call->inputs, call->count, &call->result_count,
                                           call->updates));
  return has_succeeded(status);
}

/* Updates */

/* The body sees its arguments as separate tensors. And Kiln never writes memory that it shares with another library,
 * so such a tensor moves to memory of its own. */
static bool prepare_updates(FunctionCall *call) {
  for (size_t i = 0; i < call->count; i++) {
    if (!call->updates[i])
      continue;
    for (size_t other = 0; other < call->count; other++)
      if (other != i && base_of(argument(call->arguments, other)) == base_of(argument(call->arguments, i)))
        return raise_status(KILN_ERROR_ARGUMENT,
                            "jit: a tensor that is written shares its base with another argument");
    kiln_tensor *value = call->inputs[i];
    PyThreadState *thread = release_gil();
    if (kiln_tensor_is_shared(value)) {
      call->inputs[i] = kiln_clone(value);
      kiln_tensor_release(value);
    }
    PyEval_RestoreThread(thread);
  }
  return true;
}

/* An update is in place only if the call has the one reference. Meanwhile the Tensor holds a failed one. */
static void lend_values(const FunctionCall *call) {
  for (size_t i = 0; i < call->count; i++) {
    TensorObject *tensor = argument(call->arguments, i);
    if (!call->updates[i] || tensor->view)
      continue;
    kiln_tensor *value = tensor->value;
    tensor->value = kiln_allow_out_of_range(NULL);
    release_tensors(&value, 1);
  }
}

static bool store_updates(const FunctionCall *call, bool has_run) {
  for (size_t i = 0; i < call->count; i++) {
    TensorObject *tensor = argument(call->arguments, i);
    kiln_tensor *value = call->inputs[i];
    if (call->updates[i] && !tensor->view) {
      call->inputs[i] = tensor->value;
      tensor->value = value;
    } else if (call->updates[i] && has_run) {
      PyObject *updated = tensor_new(kiln_tensor_retain(value), call->backend);
      has_run = updated && tensor_write(tensor, updated, NULL);
      Py_XDECREF(updated);
    }
  }
  return has_run;
}

/* Calls */

static PyObject *run(FunctionCall *call) {
  for (size_t i = 0; i < call->count; i++)
    if (!(call->inputs[i] =
              operand_from_object((PyObject *)argument(call->arguments, i), "jit", &call->backend)))
      return NULL;
  if (!streams_join() || !trace_for_inputs(call) || !prepare_updates(call))
    return NULL;
  kiln_tensor **results = PyMem_Calloc(call->result_count, sizeof *results);
  if (!results)
    return PyErr_NoMemory();
  lend_values(call);
  kiln_status status;
  WITHOUT_GIL(status =
                  kiln_function_call(call->function, call->inputs, call->count, results, call->result_count));
  PyObject *tuple = store_updates(call, has_succeeded(status))
                        ? tensors_to_tuple(results, call->result_count, call->backend)
                        : NULL;
  release_tensors(results, call->result_count);
  PyMem_Free(results);
  return streams_join_after(tuple);
}

/* (function, backend, body, a tuple of Tensors) to a tuple of Tensors. */
static PyObject *function_call(PyObject *self, PyObject *arguments) {
  (void)self;
  FunctionCall call = {0};
  PyObject *capsule, *results = NULL;
  const Function *function;
  if (!PyArg_ParseTuple(arguments, "OOOO!", &capsule, &call.backend, &call.body, &PyTuple_Type,
                        &call.arguments) ||
      !(function = PyCapsule_GetPointer(capsule, CAPSULE)))
    return NULL;
  call.function = function->function;
  call.count = (size_t)PyTuple_Size(call.arguments);
  call.inputs = PyMem_Calloc(call.count, sizeof *call.inputs);
  call.updates = PyMem_Calloc(call.count, sizeof *call.updates);
  if (call.inputs && call.updates) {
    const FunctionCall *outer = current_call;
    current_call = &call;
    results = run(&call);
    current_call = outer;
    release_tensors(call.inputs, call.count);
  } else {
    PyErr_NoMemory();
  }
  PyMem_Free(call.updates);
  PyMem_Free(call.inputs);
  return log_deliver_after(results);
}

/* Calls on other libraries' arrays */

static const void *address_of(const DLTensor *view) {
  return (const char *)view->data + view->byte_offset;
}

static bool is_import_of(const Import *import, const VersionedTensor *array) {
  const DLTensor *view = &array->view;
  if (!import->tensor || import->address != address_of(view) ||
      import->device.device_type != view->device.device_type ||
      import->device.device_id != view->device.device_id || import->flags != array->flags || !view->strides ||
      memcmp(&import->type, &view->dtype, sizeof view->dtype) != 0 ||
      kiln_tensor_rank(import->tensor) != view->ndim)
    return false;
  size_t bytes = (size_t)view->ndim * sizeof *view->shape;
  return !bytes || (memcmp(kiln_tensor_shape(import->tensor), view->shape, bytes) == 0 &&
                    memcmp(kiln_tensor_strides(import->tensor), view->strides, bytes) == 0);
}

/* The C library maps a large block anew for each allocation, and faulting in its small pages can take as long as
 * computing it does. */
static void ask_for_huge_pages(const DLTensor *view) {
  enum { HUGE_PAGE = 2 << 20, LARGE_BLOCK = 16 * HUGE_PAGE };
  size_t bytes = view->dtype.bits / 8;
  for (int axis = 0; axis < view->ndim; axis++)
    bytes *= (size_t)view->shape[axis];
  if (view->device.device_type != kDLCPU || bytes < LARGE_BLOCK)
    return;
  size_t head = -(uintptr_t)address_of(view) % HUGE_PAGE;
  madvise((char *)view->data + view->byte_offset + head, (bytes - head) / HUGE_PAGE * HUGE_PAGE,
          MADV_HUGEPAGE);
}

static void free_imports(Imports *imports) {
  for (size_t i = 0; imports && i < imports->count; i++)
    kiln_tensor_release(imports->items[i].tensor);
  free(imports);
}

static kiln_status call_on_loans(FunctionCall *call, kiln_client *client, const StreamOrder *order) {
  Import *imports = call->imports->items;
  for (size_t i = 0; i < call->count; i++) {
    VersionedTensor *array = &call->loans[i].tensor;
    if (!is_import_of(&imports[i], array)) {
      kiln_tensor_release(imports[i].tensor);
      imports[i] = (Import){kiln_from_dlpack(call->owner, (struct DLManagedTensorVersioned *)array),
                            address_of(&array->view), array->view.device, array->view.dtype, array->flags};
    }
    call->inputs[i] = imports[i].tensor;
    if (call->loans[i].use == WRITE)
      ask_for_huge_pages(&array->view);
  }
  kiln_status status =
      kiln_function_call_on_stream(call->function, order->stream, call->inputs, call->count, NULL, 0);
  for (size_t i = 0; i < call->count; i++)
    imports[i].tensor = call->inputs[i];
  return status == KILN_OK && order->must_wait ? kiln_client_sync(client) : status;
}

/* Another thread may call the function meanwhile, and then makes imports of its own. */
static Imports *take_imports(Function *function, size_t count) {
  Imports *imports = function->imports;
  if (imports && imports->count == count) {
    function->imports = NULL;
  } else if ((imports = calloc(1, sizeof *imports + count * sizeof(Import)))) {
    imports->count = count;
  }
  return imports;
}

static PyObject *fill(FunctionCall *call, PyObject *outputs) {
  size_t first_output = call->count - call->output_count;
  for (size_t i = 0; i < call->count; i++)
    call->loans[i] =
        i < first_output
            ? (Loan){.array = (PyObject *)argument(call->arguments, i), .name = "input", .use = READ}
            : (Loan){
                  .array = (PyObject *)argument(outputs, i - first_output), .name = "output", .use = WRITE};
  StreamOrder order;
  const FunctionCall *outer = current_call;
  current_call = call;
  kiln_status status = KILN_OK;
  if (loans_begin(call->loans, call->count, &order)) {
    kiln_client *client = client_of(call->backend);
    WITHOUT_GIL(status = call_on_loans(call, client, &order));
  }
  PyObject *result = has_succeeded(status) ? Py_NewRef(Py_None) : NULL;
  current_call = outer;
  loans_end(call->loans, call->count);
  return result;
}

/* (function, backend, body, a tuple of arrays, a tuple of one or more arrays that take the results) to None. */
static PyObject *function_fill(PyObject *self, PyObject *arguments) {
  (void)self;
  FunctionCall call = {0};
  PyObject *capsule, *outputs;
  Function *function;
  if (!PyArg_ParseTuple(arguments, "OOOO!O!", &capsule, &call.backend, &call.body, &PyTuple_Type,
                        &call.arguments, &PyTuple_Type, &outputs) ||
      !(function = PyCapsule_GetPointer(capsule, CAPSULE)) || !(call.owner = backend_of(call.backend)))
    return NULL;
  call.function = function->function;
  call.output_count = (size_t)PyTuple_Size(outputs);
  call.count = (size_t)PyTuple_Size(call.arguments) + call.output_count;
  call.inputs = PyMem_Calloc(call.count, sizeof *call.inputs);
  call.loans = PyMem_Calloc(call.count, sizeof *call.loans);
  call.imports = take_imports(function, call.count);
  PyObject *result = call.inputs && call.loans && call.imports ? fill(&call, outputs) : PyErr_NoMemory();
  if (result && !function->imports) {
    function->imports = call.imports;
  } else {
    WITHOUT_GIL(free_imports(call.imports));
  }
  PyMem_Free(call.loans);
  PyMem_Free(call.inputs);
  return log_deliver_after(result);
}

static void free_function(Function *function) {
  WITHOUT_GIL(free_imports(function->imports); kiln_function_release(function->function));
  free(function);
}

static void release_function(PyObject *capsule) {
  free_function(PyCapsule_GetPointer(capsule, CAPSULE));
}

/* A backend to a function. */
static PyObject *function_create(PyObject *self, PyObject *owner) {
  (void)self;
  kiln_backend *backend = backend_of(owner);
  Function *function = backend ? calloc(1, sizeof *function) : NULL;
  if (!function)
    return backend ? PyErr_NoMemory() : NULL;
  kiln_status status;
  WITHOUT_GIL(status = kiln_function_create(backend, body, NULL, &function->function));
  PyObject *capsule = succeeded(status) ? PyCapsule_New(function, CAPSULE, release_function) : NULL;
  if (!capsule)
    free_function(function);
  return capsule;
}

static PyObject *is_tracing(PyObject *self, PyObject *unused) {
  (void)self, (void)unused;
  return PyBool_FromLong(current_trace != 0);
}

PyMethodDef function_functions[] = {{"function_create", function_create, METH_O, NULL},
                                    {"function_call", function_call, METH_VARARGS, NULL},
                                    {"function_fill", function_fill, METH_VARARGS, NULL},
                                    {"is_tracing", is_tracing, METH_NOARGS, NULL},
                                    {0}};
