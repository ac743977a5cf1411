/* Calling the functions of ops.h: converts the arguments as a row's letters say, and runs without the GIL. */
#include "tensors.h"

#include <limits.h>
#include <string.h>

enum { MAX_ARGUMENTS = 20, MAX_FIXED_RESULTS = 6 };

typedef struct OpArgument {
  kiln_tensor *tensor;
  kiln_backend *backend;
  int64_t integer;
  double real;
  size_t count; /* of a list's items */
  union {       /* from PyMem_Calloc; a list of integers has zeros up to KILN_MAX_SPATIAL_RANK */
    void *items;
    int64_t *integers;
    int *axes;
    kiln_range *ranges;
    kiln_tensor **tensors;
  };
} OpArgument;

#define T(n) arg[n].tensor
#define BACKEND(n) arg[n].backend
#define INT(n) ((int)arg[n].integer)
#define LONG(n) arg[n].integer
#define FLAG(n) (arg[n].integer != 0)
#define REAL(n) arg[n].real
#define COUNT(n) arg[n].count
#define SIZES(n) arg[n].integers, (int)COUNT(n)
#define AXES(n) arg[n].axes, arg[n].axes ? (int)COUNT(n) : -1
#define RANGES(n) arg[n].ranges, (int)(COUNT(n) / 4)
#define TENSORS(n) arg[n].tensors, COUNT(n)
#define RESULT(n) &results[n]
#define OPTIONS(type, ...) &(type){.size = sizeof(type), __VA_ARGS__}

/* `results` has room for MAX_FIXED_RESULTS, or for as many as the longest list has items. */
typedef kiln_status OpCaller(const OpArgument *arg, kiln_tensor **results, size_t *count);

#define CALLER(name, result_count, ...)                                                                      \
  static kiln_status call_##name(const OpArgument *arg, kiln_tensor **results, size_t *count) {              \
    (void)results;                                                                                           \
    *count = result_count;                                                                                   \
    return __VA_ARGS__;                                                                                      \
  }
#define OP(name, letters, ...) CALLER(name, 1, kiln_tensor_status(*results = kiln_##name(__VA_ARGS__)))
#define OP_WITH_OUTPUTS(name, letters, outputs, ...) CALLER(name, outputs, kiln_##name(__VA_ARGS__))
#define OP_WITH_INDICES(name, letters, ...)                                                                  \
  CALLER(name, 2, kiln_tensor_status(*results = kiln_##name(__VA_ARGS__, FLAG(0) ? RESULT(1) : NULL)))
#define ACTION(name, letters, ...) CALLER(name, 0, (kiln_##name(__VA_ARGS__), KILN_OK))
#define VIEW OP
#define VIEWS OP_WITH_OUTPUTS
#include "ops.h"
#undef VIEW
#undef VIEWS
#undef OP
#undef OP_WITH_OUTPUTS
#undef OP_WITH_INDICES
#undef ACTION

typedef struct OpBinding {
  const char *name, *letters;
  OpCaller *call;
  bool gives_tuple, gives_views;
} OpBinding;

#define OP(name, letters, ...) {#name, letters, call_##name, false, false},
#define OP_WITH_OUTPUTS(name, letters, ...) {#name, letters, call_##name, true, false},
#define VIEW(name, letters, ...) {#name, letters, call_##name, false, true},
#define VIEWS(name, letters, ...) {#name, letters, call_##name, true, true},
#define OP_WITH_INDICES OP_WITH_OUTPUTS
#define ACTION OP_WITH_OUTPUTS
static const OpBinding ops[] = {
#include "ops.h" // NOLINT(readability-duplicate-include)
};

typedef struct PythonOpCall {
  const char *name;
  PyObject *backend; /* of the results: the first among the arguments and their tensors, borrowed */
  size_t longest_list;
  bool has_permuted_operand;
} PythonOpCall;

static bool refuse(const PythonOpCall *call, const char *wanted, PyObject *object) {
  PyErr_Format(PyExc_TypeError, "%s() takes %s, not %R", call->name, wanted, Py_TYPE(object));
  return false;
}

static bool take_integer(const PythonOpCall *call, PyObject *object, int64_t limit, int64_t *integer) {
  if (!PyIndex_Check(object))
    return refuse(call, "an integer", object);
  int overflow;
  *integer = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow || *integer > limit || *integer < -limit - 1) {
    char message[128];
    PyOS_snprintf(message, sizeof message, "%s: an integer argument is too large", call->name);
    raise_status(KILN_ERROR_ARGUMENT, message);
  }
  return !PyErr_Occurred();
}

static bool take_type(const PythonOpCall *call, PyObject *object, int64_t *type) {
  PyObject *code = PyObject_GetAttrString(object, "_code");
  if (!code)
    return PyErr_Format(PyExc_TypeError, "%s() takes a type such as kiln.float32, not %R", call->name,
                        object);
  bool taken = take_integer(call, code, INT_MAX, type);
  Py_DECREF(code);
  return taken;
}

static kiln_tensor *take_operand(PythonOpCall *call, PyObject *object) {
  call->has_permuted_operand |= is_tensor(object) && !((TensorObject *)object)->is_row_major;
  return operand_from_object(object, call->name, &call->backend);
}

static bool lists_tensors(char letter) {
  return letter == 'm' || letter == 'n';
}

static bool take_item(PythonOpCall *call, char letter, PyObject *object, size_t n, OpArgument *list) {
  if (lists_tensors(letter))
    return (letter == 'n' && object == Py_None) || (list->tensors[n] = take_operand(call, object));
  int64_t integer;
  if (!take_integer(call, object, letter == 'a' ? INT_MAX : INT64_MAX, &integer))
    return false;
  if (letter == 's') {
    list->integers[n] = integer;
  } else if (letter == 'a') {
    list->axes[n] = (int)integer;
  } else {
    kiln_range *range = &list->ranges[n / 4];
    if (n % 4 == 0)
      range->axis = (int)integer;
    else
      *(n % 4 == 1 ? &range->start : n % 4 == 2 ? &range->stop : &range->step) = integer;
  }
  return true;
}

/* One integer stands for a list of one. */
static bool take_list(PythonOpCall *call, char letter, PyObject *object, OpArgument *list) {
  bool is_sequence = PySequence_Check(object) && !PyUnicode_Check(object);
  if (!is_sequence && (lists_tensors(letter) || !PyIndex_Check(object)))
    return refuse(call, lists_tensors(letter) ? "a sequence of tensors" : "an integer or a sequence of them",
                  object);
  PyObject *items = is_sequence ? PySequence_Tuple(object) : PyTuple_Pack(1, object);
  if (!items)
    return false;
  size_t count = (size_t)PyTuple_Size(items);
  list->items = PyMem_Calloc(count + 4, sizeof(int64_t));
  bool taken = list->items;
  if (!taken)
    PyErr_NoMemory();
  for (; taken && list->count < count; list->count++)
    taken = take_item(call, letter, PyTuple_GetItem(items, (Py_ssize_t)list->count), list->count, list);
  Py_DECREF(items);
  call->longest_list = count > call->longest_list ? count : call->longest_list;
  return taken;
}

static bool take_argument(PythonOpCall *call, char letter, PyObject *object, OpArgument *arg) {
  if (object == Py_None && (letter == 'o' || letter == 'a'))
    return true;
  switch (letter) {
  case 't':
  case 'o': return (arg->tensor = take_operand(call, object));
  case 'B': return (arg->backend = backend_of(call->backend = object));
  case 'i': return take_integer(call, object, INT_MAX, &arg->integer);
  case 'l': return take_integer(call, object, INT64_MAX, &arg->integer);
  case 'b': return (arg->integer = PyObject_IsTrue(object)) >= 0;
  case 'y': return take_type(call, object, &arg->integer);
  case 'f':
    arg->real = PyFloat_AsDouble(object);
    return !PyErr_Occurred() || (PyErr_ExceptionMatches(PyExc_TypeError) && refuse(call, "a number", object));
  default: return take_list(call, letter, object, arg);
  }
}

static void drop_arguments(const char *letters, OpArgument *args) {
  size_t count = strlen(letters);
  PyThreadState *thread = PyEval_SaveThread();
  for (size_t i = 0; i < count; i++) {
    kiln_tensor_release(args[i].tensor);
    for (size_t n = 0; lists_tensors(letters[i]) && n < args[i].count; n++)
      kiln_tensor_release(args[i].tensors[n]);
  }
  PyEval_RestoreThread(thread);
  for (size_t i = 0; i < count; i++)
    PyMem_Free(args[i].items);
}

/* Takes over the results and their array. */
static PyObject *finish(const PythonOpCall *call, kiln_status status, kiln_tensor **results, size_t count,
                        bool gives_tuple) {
  PyObject *result = NULL;
  if (!succeeded(status))
    release_tensors(results, count);
  else if (!gives_tuple)
    result = tensor_new(*results, call->backend);
  else if (!(result = tensors_to_tuple(results, count, call->backend)))
    release_tensors(results, count);
  PyMem_Free(results);
  for (size_t i = 0; result && !call->has_permuted_operand && i < (gives_tuple ? count : 1); i++) {
    PyObject *item = gives_tuple ? PyTuple_GetItem(result, (Py_ssize_t)i) : result;
    if (item != Py_None)
      ((TensorObject *)item)->is_row_major = true;
  }
  return result;
}

static bool has_backend(const PythonOpCall *call) {
  return call->backend || PyErr_Format(PyExc_TypeError, "%s() needs at least one kiln.Tensor", call->name);
}

static PyObject *run(const OpBinding *op, const PythonOpCall *call, const OpArgument *args) {
  kiln_tensor **results = PyMem_Calloc(call->longest_list + MAX_FIXED_RESULTS, sizeof *results);
  if (!results)
    return PyErr_NoMemory();
  size_t count;
  kiln_status status;
  WITHOUT_GIL(status = op->call(args, results, &count));
  return finish(call, status, results, count, op->gives_tuple);
}

static TensorObject *result_at(const OpBinding *op, PyObject *results, Py_ssize_t index) {
  return (TensorObject *)(op->gives_tuple ? PyTuple_GetItem(results, index) : results);
}

/* Runs an op whose first argument is `operand`, and makes its results views of that tensor's base. */
static PyObject *run_views(const OpBinding *op, const PythonOpCall *call, OpArgument *args,
                           TensorObject *operand) {
  PyObject *results = run(op, call, args);
  if (!results)
    return NULL;
  kiln_tensor *value = args[0].tensor, *probe = args[0].tensor = view_probe(operand, value);
  PyObject *probed = probe == value ? Py_NewRef(results) : run(op, call, args);
  bool attached = probed;
  for (Py_ssize_t i = 0; attached && i < (op->gives_tuple ? PyTuple_Size(results) : 1); i++)
    attached = view_attach(result_at(op, results, i), operand, value, probe, result_at(op, probed, i)->value);
  Py_XDECREF(probed);
  release_tensors(&value, 1);
  if (!attached)
    Py_CLEAR(results);
  return results;
}

static PyObject *call_op(PyObject *capsule, PyObject *const *objects, Py_ssize_t count) {
  const OpBinding *op = PyCapsule_GetPointer(capsule, NULL);
  if ((size_t)count != strlen(op->letters))
    return PyErr_Format(PyExc_TypeError, "%s() takes %zu arguments, but was given %zd", op->name,
                        strlen(op->letters), count);
  PythonOpCall call = {.name = op->name};
  OpArgument args[MAX_ARGUMENTS] = {0};
  bool taken = streams_join();
  for (Py_ssize_t i = 0; taken && i < count; i++)
    taken = take_argument(&call, op->letters[i], objects[i], &args[i]);
  PyObject *result = NULL;
  if (taken && has_backend(&call))
    result = op->gives_views ? run_views(op, &call, args, (TensorObject *)objects[0]) : run(op, &call, args);
  drop_arguments(op->letters, args);
  return log_deliver_after(streams_join_after(result));
}

PyObject *apply_kernel(const KernelObject *kernel, kiln_kernel *code, PyObject *const *values) {
  PythonOpCall call = {.name = kernel->name};
  OpArgument list = {.items = PyMem_Calloc(kernel->parameter_count, sizeof(kiln_tensor *))};
  kiln_tensor **results = PyMem_Calloc(kernel->parameter_count, sizeof *results);
  bool taken = list.items && results;
  if (!taken)
    PyErr_NoMemory();
  size_t count = 0;
  for (; taken && list.count < kernel->parameter_count; list.count++) {
    taken = take_item(&call, 'm', values[list.count], list.count, &list);
    count += kiln_kernel_parameter(code, list.count)->role >= KILN_OUT;
  }
  PyObject *result = NULL;
  if (taken && has_backend(&call)) {
    kiln_status status;
    WITHOUT_GIL(status = kiln_call(code, list.tensors, list.count, results, count));
    result = finish(&call, status, results, count, count != 1);
  } else {
    PyMem_Free(results);
  }
  drop_arguments("m", &list);
  return result;
}

typedef struct OpDefinition {
  PyMethodDef method;
  char signature[64]; /* for help(): the package exports unary and binary ops as they are */
} OpDefinition;

static bool add_op(PyObject *module, const OpBinding *op, OpDefinition *definition) {
  const char *parameters = !strcmp(op->letters, "t")    ? "x, /"
                           : !strcmp(op->letters, "tt") ? "x1, x2, /"
                                                        : "*arguments";
  PyOS_snprintf(definition->signature, sizeof definition->signature, "%s(%s)\n--\n\n", op->name, parameters);
  definition->method =
      (PyMethodDef){op->name, (PyCFunction)(void (*)(void))call_op, METH_FASTCALL, definition->signature};
  PyObject *capsule = PyCapsule_New((void *)op, NULL, NULL);
  PyObject *function = capsule ? PyCFunction_New(&definition->method, capsule) : NULL;
  bool added = function && PyModule_AddObjectRef(module, op->name, function) == 0;
  Py_XDECREF(function);
  Py_XDECREF(capsule);
  return added;
}

bool ops_init(PyObject *module) {
  enum { OP_COUNT = sizeof ops / sizeof *ops };
  static OpDefinition definitions[OP_COUNT];
  PyObject *single = PyModule_New("ops"), *tuples = PyModule_New("tuple_ops");
  bool added = single && tuples && PyModule_AddObjectRef(module, "ops", single) == 0 &&
               PyModule_AddObjectRef(module, "tuple_ops", tuples) == 0;
  for (size_t i = 0; added && i < OP_COUNT; i++)
    added = add_op(ops[i].gives_tuple ? tuples : single, &ops[i], &definitions[i]);
  Py_XDECREF(single);
  Py_XDECREF(tuples);
  return added;
}
