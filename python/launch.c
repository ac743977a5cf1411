/* One launch: borrows the arrays, works out the device, stream and variant from them, and runs without the
 * GIL. */
#include "tensors.h"

#include <stdio.h>

enum { MAX_MESSAGE = 2048 };

typedef struct LaunchCall {
  const KernelObject *kernel;
  kiln_kernel *code;
  Loan *loans; /* one per parameter, as are the args */
  kiln_arg *args;
  StreamOrder order;
  KernelRequest request;
  /* The library's answer to the request. `size` counts the text's bytes, or the candidates. */
  char *text;
  kiln_candidate_report *candidates;
  size_t size;
} LaunchCall;

static bool borrow_arguments(LaunchCall *launch, PyObject *const *values) {
  const KernelObject *kernel = launch->kernel;
  for (size_t i = 0; i < kernel->parameter_count; i++) {
    const kiln_parameter *parameter = kernel->parameters[i];
    if (parameter->role == KILN_SCALAR) {
      if (!number_from_object(values[i], parameter->name, &launch->args[i].scalar))
        return false;
      continue;
    }
    Loan *loan = &launch->loans[i];
    loan->array = values[i];
    loan->name = parameter->name;
    loan->use = launch->request.action != ACTION_LAUNCH ? TUNE : parameter->role == KILN_IN ? READ : WRITE;
    if (loan->use == WRITE && is_tensor(values[i]))
      return PyErr_Format(PyExc_TypeError, "%s() cannot write to the kiln.Tensor '%s'; use its apply()",
                          kernel->name, parameter->name);
  }
  return loans_begin(launch->loans, kernel->parameter_count, &launch->order);
}

/* Of an array that may be passed for `generic`; else KILN_NO_TYPE. */
static kiln_type element_type(kiln_type generic, DLDataType given) {
  int width = given.bits == 8 ? 0 : given.bits == 16 ? 1 : given.bits == 32 ? 2 : given.bits == 64 ? 3 : -1;
  static const kiln_type floats[] = {KILN_NO_TYPE, KILN_F16, KILN_F32, KILN_F64};
  if (width < 0)
    return KILN_NO_TYPE;
  if (generic == KILN_INT)
    return given.code == kDLInt ? KILN_I8 + width : given.code == kDLUInt ? KILN_U8 + width : KILN_NO_TYPE;
  if (given.code == DLPACK_F8E4M3_CODE || given.code == DLPACK_F8E5M2_CODE)
    return KILN_F16; /* `float` cannot be an 8-bit float, and this has all their values. */
  return given.code == kDLBfloat ? KILN_BF16 : given.code == kDLFloat ? floats[width] : KILN_NO_TYPE;
}

static bool is_unsigned(kiln_type type) {
  return type >= KILN_U8 && type <= KILN_U64;
}

/* A type that holds both, where there is one. */
static kiln_type promote(kiln_type a, kiln_type b) {
  if (!a || !b || a == b)
    return a ? a : b;
  if (is_unsigned(a) != is_unsigned(b))
    return KILN_I64;
  if (kiln_type_size(a) == kiln_type_size(b)) /* f16 and bf16 */
    return KILN_F32;
  return kiln_type_size(a) > kiln_type_size(b) ? a : b;
}

/* A generic type follows the tensors that the kernel reads, so that bf16 inputs stay bf16 whatever they are
 * stored into. */
static kiln_type deduce(const LaunchCall *launch, kiln_type generic) {
  kiln_type read = KILN_NO_TYPE, written = KILN_NO_TYPE;
  for (size_t i = 0; i < launch->kernel->parameter_count; i++) {
    const kiln_parameter *parameter = launch->kernel->parameters[i];
    kiln_type *type = parameter->role == KILN_OUT ? &written : &read;
    if (parameter->type == generic && parameter->role != KILN_SCALAR)
      *type = promote(*type, element_type(generic, launch->loans[i].tensor.view.dtype));
  }
  return read ? read : written;
}

/* The first array on a GPU decides. Importing refuses the arrays that are elsewhere. */
static ClientKey client_key_for(const LaunchCall *launch) {
  const KernelOptions *options = &launch->kernel->options;
  kiln_type float_type = deduce(launch, KILN_FLOAT);
  ClientKey key = {.runtime = options->interpret ? ON_INTERPRETER : ON_CPU,
                   .variant = {.size = sizeof(kiln_variant),
                               .float_type = float_type ? float_type : deduce(launch, KILN_WIDE),
                               .int_type = deduce(launch, KILN_INT),
                               .full_precision = options->full_precision,
                               .fast = options->fast}};
  for (size_t i = 0; i < launch->kernel->parameter_count && key.runtime == ON_CPU; i++) {
    DLDevice device = launch->loans[i].tensor.view.device;
    if (is_on_cuda(device)) {
      key.runtime = ON_CUDA;
      key.index = device.device_id;
      key.stream = launch->order.stream;
    }
  }
  return key;
}

/* These three run without the GIL. One that takes a `message` leaves the reason for a failure there. */

static kiln_status import_arrays(LaunchCall *launch, kiln_client *client, char *message) {
  for (size_t i = 0; i < launch->kernel->parameter_count; i++) {
    Loan *loan = &launch->loans[i];
    if (!loan->array)
      continue;
    kiln_status status =
        kiln_handle_import_dlpack(client, (struct DLManagedTensorVersioned *)&loan->tensor, &launch->args[i]);
    if (status != KILN_OK) {
      snprintf(message, MAX_MESSAGE, "argument '%s' of kernel '%s': %s", loan->name, launch->kernel->name,
               kiln_error_message());
      return status;
    }
  }
  return KILN_OK;
}

static kiln_status call_client(LaunchCall *launch, kiln_client *client) {
  size_t count = launch->kernel->parameter_count;
  switch (launch->request.action) {
  case ACTION_TUNE: return kiln_client_tune(client, launch->code, launch->args, count, &launch->text);
  case ACTION_LIST_CANDIDATES:
    return kiln_client_list_candidates(client, launch->code, launch->args, count, &launch->candidates,
                                       &launch->size);
  case ACTION_EMIT:
    return kiln_client_emit(client, launch->code, launch->args, count, launch->request.stage, &launch->text,
                            &launch->size);
  default: return kiln_client_execute(client, launch->code, launch->args, count);
  }
}

/* Tuning reads the arguments too, so it is waited for like a launch. */
static kiln_status execute(LaunchCall *launch, kiln_client *client, char *message) {
  kiln_status status = call_client(launch, client);
  if (status == KILN_OK && launch->order.must_wait)
    status = kiln_client_sync(client);
  if (status != KILN_OK)
    snprintf(message, MAX_MESSAGE, "%s", kiln_error_message());
  return status;
}

static bool mark_outputs_written(const LaunchCall *launch) {
  for (const Loan *loan = launch->loans; loan < launch->loans + launch->kernel->parameter_count; loan++)
    if (loan->use == WRITE && loan->producer.kind == PYTORCH && !pytorch_mark_written(loan))
      return false;
  return true;
}

static PyObject *answer(const LaunchCall *launch, kiln_client *client) {
  switch (launch->request.action) {
  case ACTION_TUNE: return PyUnicode_FromString(launch->text);
  case ACTION_LIST_CANDIDATES:
    return Py_BuildValue("ssN", launch->kernel->name, kiln_client_device(client)->name,
                         candidates_to_list(launch->candidates, launch->size));
  case ACTION_EMIT: return PyBytes_FromStringAndSize(launch->text, (Py_ssize_t)launch->size);
  default: return Py_NewRef(Py_None);
  }
}

static PyObject *run(LaunchCall *launch, kiln_client *client) {
  char message[MAX_MESSAGE];
  PyThreadState *thread = release_gil();
  kiln_status status = import_arrays(launch, client, message);
  if (status == KILN_OK)
    status = execute(launch, client, message);
  for (size_t i = 0; i < launch->kernel->parameter_count; i++)
    kiln_handle_release(launch->args[i].handle);
  PyEval_RestoreThread(thread);
  bool may_have_written =
      status == KILN_OK || status == KILN_ERROR_INTERRUPTED || status == KILN_ERROR_ASSERTION;
  if (may_have_written && !mark_outputs_written(launch))
    return NULL;
  if (status != KILN_OK)
    return raise_status(status, message);
  return answer(launch, client);
}

static PyObject *run_on_client(LaunchCall *launch) {
  ClientKey key = client_key_for(launch);
  CachedClient *cached = client_for(&key);
  if (!cached)
    return NULL;
  PyObject *result = run(launch, cached->client);
  cached->users--;
  return result;
}

PyObject *launch(const KernelObject *kernel, kiln_kernel *code, PyObject *const *values,
                 KernelRequest request) {
  LaunchCall state = {.kernel = kernel,
                      .code = code,
                      .loans = PyMem_Calloc(kernel->parameter_count, sizeof(Loan)),
                      .args = PyMem_Calloc(kernel->parameter_count, sizeof(kiln_arg)),
                      .request = request};
  PyObject *result = NULL;
  if (!state.loans || !state.args)
    PyErr_NoMemory();
  else if (borrow_arguments(&state, values))
    result = run_on_client(&state);
  if (state.loans)
    loans_end(state.loans, kernel->parameter_count);
  if (state.text)
    kiln_free(state.text);
  if (state.candidates)
    kiln_free(state.candidates);
  PyMem_Free(state.loans);
  PyMem_Free(state.args);
  return result;
}
