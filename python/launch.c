/* One launch: borrows the arrays, works out the device, stream and variant from them, and runs without the
 * GIL. */
#include "tensors.h"

#include <stdio.h>

typedef struct Launch {
  const Kernel *kernel;
  kiln_kernel *code;
  Loan *loans; /* one per parameter, as are the args */
  kiln_arg *args;
  bool only_tunes;
  bool must_wait; /* some array's stream is unknown, so nothing else can order its later use */
  char *text;     /* the tuned choice */
  char error[2048];
} Launch;

static const kiln_parameter *parameter_at(const Launch *launch, size_t index) {
  return kiln_kernel_parameter(launch->code, index);
}

static bool borrow_arguments(Launch *launch, PyObject *const *values) {
  for (size_t i = 0; i < launch->kernel->parameter_count; i++) {
    const kiln_parameter *parameter = parameter_at(launch, i);
    if (parameter->role >= KILN_OUT && is_tensor(values[i]) && !launch->only_tunes)
      return PyErr_Format(PyExc_TypeError, "%s() cannot write to the kiln.Tensor '%s'; use its apply()",
                          launch->kernel->name, parameter->name);
    if (parameter->role == KILN_SCALAR
            ? !number_from_object(values[i], parameter->name, &launch->args[i].scalar)
            : !loan_begin(values[i], parameter->name, &launch->loans[i]))
      return false;
    if (launch->only_tunes) /* which writes to no argument */
      launch->loans[i].tensor.flags &= ~(uint64_t)FLAG_READ_ONLY;
  }
  return true;
}

/* Of an array that may be passed for `generic`; else KILN_NO_TYPE. */
static kiln_type element_type(kiln_type generic, DLDataType given) {
  int width = given.bits == 8 ? 0 : given.bits == 16 ? 1 : given.bits == 32 ? 2 : given.bits == 64 ? 3 : -1;
  static const kiln_type floats[] = {KILN_NO_TYPE, KILN_F16, KILN_F32, KILN_F64};
  if (width < 0)
    return KILN_NO_TYPE;
  if (generic == KILN_INT)
    return given.code == kDLInt ? KILN_I8 + width : given.code == kDLUInt ? KILN_U8 + width : KILN_NO_TYPE;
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
static kiln_type deduce(const Launch *launch, kiln_type generic) {
  kiln_type read = KILN_NO_TYPE, written = KILN_NO_TYPE;
  for (size_t i = 0; i < launch->kernel->parameter_count; i++) {
    const kiln_parameter *parameter = parameter_at(launch, i);
    kiln_type *type = parameter->role == KILN_OUT ? &written : &read;
    if (parameter->type == generic && parameter->role != KILN_SCALAR)
      *type = promote(*type, element_type(generic, launch->loans[i].tensor.view.dtype));
  }
  return read ? read : written;
}

/* The first array on a GPU decides. Importing refuses the arrays that are elsewhere. */
static bool find_place(Launch *launch, Place *place) {
  const Options *options = &launch->kernel->options;
  kiln_type float_type = deduce(launch, KILN_FLOAT);
  *place = (Place){.runtime = options->interpret ? ON_INTERPRETER : ON_CPU,
                   .variant = {.size = sizeof(kiln_variant),
                               .float_type = float_type ? float_type : deduce(launch, KILN_WIDE),
                               .int_type = deduce(launch, KILN_INT),
                               .full_precision = options->full_precision,
                               .fast = options->fast}};
  const Loan *leader = NULL;
  for (size_t i = 0; i < launch->kernel->parameter_count && !options->interpret; i++) {
    const Loan *loan = &launch->loans[i];
    DLDevice device = loan->tensor.view.device;
    if (device.device_type != kDLCUDA && device.device_type != kDLCUDAManaged)
      continue;
    if (place->runtime != ON_CUDA)
      place->index = device.device_id;
    place->runtime = ON_CUDA;
    leader = !leader && loan->exchange ? loan : leader;
    launch->must_wait |= !loan->exchange;
  }
  return !leader || loan_stream(leader, &place->stream);
}

/* From here to `run`, the GIL is released. */

static kiln_status keep_message(Launch *launch, kiln_status status) {
  if (status != KILN_OK)
    snprintf(launch->error, sizeof launch->error, "%s", kiln_error_message());
  return status;
}

static kiln_status import_arrays(Launch *launch, kiln_client *client) {
  for (size_t i = 0; i < launch->kernel->parameter_count; i++) {
    const kiln_parameter *parameter = parameter_at(launch, i);
    if (parameter->role == KILN_SCALAR)
      continue;
    kiln_status status = kiln_handle_import_dlpack(
        client, (struct DLManagedTensorVersioned *)&launch->loans[i].tensor, &launch->args[i]);
    if (status != KILN_OK) {
      snprintf(launch->error, sizeof launch->error, "argument '%s' of kernel '%s': %s", parameter->name,
               launch->kernel->name, kiln_error_message());
      return status;
    }
  }
  return KILN_OK;
}

static kiln_status execute(Launch *launch, kiln_client *client) {
  size_t count = launch->kernel->parameter_count;
  if (launch->only_tunes)
    return kiln_client_tune(client, launch->code, launch->args, count, &launch->text);
  kiln_status status = kiln_client_execute(client, launch->code, launch->args, count);
  return status == KILN_OK && launch->must_wait ? kiln_client_sync(client) : status;
}

static PyObject *run(Launch *launch, kiln_client *client) {
  PyThreadState *thread = PyEval_SaveThread();
  kiln_status status = import_arrays(launch, client);
  if (status == KILN_OK)
    status = keep_message(launch, execute(launch, client));
  for (size_t i = 0; i < launch->kernel->parameter_count; i++)
    kiln_handle_release(launch->args[i].handle);
  PyEval_RestoreThread(thread);
  if (status != KILN_OK)
    return raise_status(status, launch->error);
  PyObject *result = launch->only_tunes ? PyUnicode_FromString(launch->text) : Py_NewRef(Py_None);
  kiln_free(launch->text);
  return result;
}

PyObject *launch(const Kernel *kernel, kiln_kernel *code, PyObject *const *values, bool only_tunes) {
  Launch state = {.kernel = kernel,
                  .code = code,
                  .loans = PyMem_Calloc(kernel->parameter_count, sizeof(Loan)),
                  .args = PyMem_Calloc(kernel->parameter_count, sizeof(kiln_arg)),
                  .only_tunes = only_tunes};
  PyObject *result = NULL;
  Place place;
  kiln_client *client;
  if (!state.loans || !state.args)
    PyErr_NoMemory();
  else if (borrow_arguments(&state, values) && find_place(&state, &place) && (client = client_for(&place)))
    result = run(&state, client);
  for (size_t i = 0; state.loans && i < kernel->parameter_count; i++)
    loan_end(&state.loans[i]);
  PyMem_Free(state.loans);
  PyMem_Free(state.args);
  return result;
}
