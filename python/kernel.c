/* kiln.Kernel: sorts a call's arguments into the kernel's parameters and its defines. */
#include "tensors.h"

#include <string.h>

/* How many sets of defines a kernel keeps code for. Others come back from the cache on disk. */
enum { MAX_DEFINED = 256 };

PyObject *kernel_class;

static bool number_from_builtin(PyObject *object, kiln_number *number) {
  if (PyLong_Check(object)) {
    int overflow;
    *number = (kiln_number){.type = PyBool_Check(object) ? KILN_BOOL : KILN_I64,
                            .i = PyLong_AsLongLongAndOverflow(object, &overflow)};
    if (!overflow)
      return true;
    *number = (kiln_number){.type = KILN_U64, .u = PyLong_AsUnsignedLongLong(object)};
    if (!PyErr_Occurred())
      return true;
    PyErr_Clear();
  }
  *number = (kiln_number){.type = KILN_F64, .f = PyFloat_AsDouble(object)};
  return !PyErr_Occurred();
}

static bool is_builtin_number(PyObject *object) {
  return PyLong_Check(object) || PyFloat_Check(object);
}

bool number_from_object(PyObject *object, const char *name, kiln_number *number) {
  if (is_builtin_number(object))
    return number_from_builtin(object, number);
  if (!check_scalar(object, name))
    return false;
  PyObject *item = PyObject_CallMethod(object, "item", NULL);
  bool is_number = item && is_builtin_number(item),
       converted = is_number && number_from_builtin(item, number);
  Py_XDECREF(item);
  if (!is_number) {
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "'%s' must be one number, not %R", name, Py_TYPE(object));
  }
  return converted;
}

/* One call, with room for every keyword to be a define. The objects are borrowed. */
typedef struct SortedCall {
  PyObject **values;
  kiln_define *defines;
  size_t define_count;
} SortedCall;

static bool take_keyword(const KernelObject *kernel, SortedCall *call, PyObject *keyword, PyObject *value) {
  PyObject *index = PyDict_GetItem(kernel->indices, keyword);
  if (!index) {
    kiln_define *define = &call->defines[call->define_count++];
    define->name = PyUnicode_AsUTF8AndSize(keyword, NULL);
    return define->name && number_from_object(value, define->name, &define->value);
  }
  PyObject **slot = &call->values[PyLong_AsSize_t(index)];
  if (*slot)
    return PyErr_Format(PyExc_TypeError, "%s() got two values for the argument %R", kernel->name, keyword);
  *slot = value;
  return true;
}

static bool sort_arguments(const KernelObject *kernel, PyObject *positional, PyObject *keywords,
                           SortedCall *call) {
  Py_ssize_t count = PyTuple_Size(positional);
  if ((size_t)count > kernel->parameter_count)
    return PyErr_Format(PyExc_TypeError, "%s() takes %zu arguments, but was given %zd", kernel->name,
                        kernel->parameter_count, count);
  for (Py_ssize_t i = 0; i < count; i++)
    call->values[i] = PyTuple_GetItem(positional, i);
  PyObject *keyword, *value;
  for (Py_ssize_t cursor = 0; keywords && PyDict_Next(keywords, &cursor, &keyword, &value);)
    if (!take_keyword(kernel, call, keyword, value))
      return false;
  for (size_t i = 0; i < kernel->parameter_count; i++)
    if (!call->values[i])
      return PyErr_Format(PyExc_TypeError, "%s() is missing the argument '%s'", kernel->name,
                          kernel->parameters[i]->name);
  return true;
}

/* Names, types and bits, since to Python 1 equals 1.0 and 0.0 equals -0.0. */
static PyObject *key_of_defines(const SortedCall *call) {
  size_t size = 0;
  for (size_t i = 0; i < call->define_count; i++)
    size += strlen(call->defines[i].name) + 2 + sizeof(uint64_t);
  PyObject *key = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
  char *cursor = key ? PyBytes_AsString(key) : NULL;
  for (size_t i = 0; cursor && i < call->define_count; i++) {
    const kiln_define *define = &call->defines[i];
    cursor = stpcpy(cursor, define->name) + 1;
    *cursor++ = (char)define->value.type;
    cursor = mempcpy(cursor, &define->value.u, sizeof(uint64_t));
  }
  return key;
}

static void release_code(PyObject *capsule) {
  kiln_kernel *code = PyCapsule_GetPointer(capsule, NULL);
  WITHOUT_GIL(kiln_kernel_release(code));
}

/* A launch on another thread may be using the code, and then holds a reference of its own to the capsule. */
static bool forget_oldest_code(KernelObject *kernel) {
  PyObject *key;
  Py_ssize_t cursor = 0;
  PyDict_Next(kernel->defined, &cursor, &key, NULL);
  return PyDict_DelItem(kernel->defined, key) == 0;
}

static PyObject *add_code(KernelObject *kernel, const SortedCall *call, PyObject *key) {
  kiln_kernel *code;
  if ((PyDict_Size(kernel->defined) >= MAX_DEFINED && !forget_oldest_code(kernel)) ||
      !succeeded(kiln_kernel_create(PyCapsule_GetPointer(kernel->module, NULL), kernel->name, call->defines,
                                    call->define_count, &code)))
    return NULL;
  PyObject *capsule = PyCapsule_New(code, NULL, release_code);
  if (!capsule)
    kiln_kernel_release(code);
  else if (PyDict_SetItem(kernel->defined, key, capsule) < 0)
    Py_CLEAR(capsule);
  return capsule;
}

/* With defines, the caller releases `*capsule` when it is done with the code. */
static kiln_kernel *code_for(KernelObject *kernel, const SortedCall *call, PyObject **capsule) {
  if (call->define_count == 0)
    return kernel->plain;
  PyObject *key = key_of_defines(call);
  if (!key)
    return NULL;
  PyObject *known = PyDict_GetItem(kernel->defined, key);
  *capsule = known ? Py_NewRef(known) : add_code(kernel, call, key);
  Py_DECREF(key);
  return *capsule ? PyCapsule_GetPointer(*capsule, NULL) : NULL;
}

static PyObject *apply(const KernelObject *kernel, kiln_kernel *code, PyObject *const *values) {
  return streams_join() ? streams_join_after(apply_kernel(kernel, code, values)) : NULL;
}

PyObject *kernel_request(KernelObject *kernel, PyObject *positional, PyObject *keywords,
                         KernelRequest request) {
  SortedCall call = {.values = PyMem_Calloc(kernel->parameter_count, sizeof(PyObject *)),
                     .defines =
                         keywords ? PyMem_Calloc((size_t)PyDict_Size(keywords), sizeof(kiln_define)) : NULL};
  PyObject *result = NULL, *capsule = NULL;
  kiln_kernel *code;
  if (!call.values || (keywords && !call.defines))
    PyErr_NoMemory();
  else if (sort_arguments(kernel, positional, keywords, &call) && (code = code_for(kernel, &call, &capsule)))
    result = request.action == ACTION_APPLY ? apply(kernel, code, call.values)
                                            : launch(kernel, code, call.values, request);
  Py_XDECREF(capsule);
  PyMem_Free(call.values);
  PyMem_Free(call.defines);
  return log_deliver_after(result);
}

static PyObject *kernel_call(PyObject *self, PyObject *positional, PyObject *keywords) {
  return kernel_request((KernelObject *)self, positional, keywords, (KernelRequest){.action = ACTION_LAUNCH});
}

static PyObject *kernel_tune(PyObject *self, PyObject *positional, PyObject *keywords) {
  return kernel_request((KernelObject *)self, positional, keywords, (KernelRequest){.action = ACTION_TUNE});
}

static PyObject *kernel_apply(PyObject *self, PyObject *positional, PyObject *keywords) {
  return kernel_request((KernelObject *)self, positional, keywords, (KernelRequest){.action = ACTION_APPLY});
}

static PyObject *kernel_warmup(PyObject *self, PyObject *positional, PyObject *keywords) {
  PyObject *module = PyImport_ImportModule("kiln._compiled");
  if (!module)
    return NULL;
  PyObject *compiled = PyObject_CallMethod(module, "CompiledKernel", "OON", self, positional,
                                           keywords ? PyDict_Copy(keywords) : PyDict_New());
  Py_DECREF(module);
  return compiled;
}

/* A dict, in order, from each parameter's name to its kiln_role. */
static PyObject *get_roles(PyObject *self, void *unused) {
  (void)unused;
  const KernelObject *kernel = (KernelObject *)self;
  PyObject *roles = PyDict_New();
  for (size_t i = 0; roles && i < kernel->parameter_count; i++) {
    PyObject *role = PyLong_FromLong(kernel->parameters[i]->role);
    if (!role || PyDict_SetItemString(roles, kernel->parameters[i]->name, role) < 0)
      Py_CLEAR(roles);
    Py_XDECREF(role);
  }
  return roles;
}

static PyObject *kernel_repr(PyObject *self) {
  return PyUnicode_FromFormat("<kiln.Kernel %s>", ((KernelObject *)self)->name);
}

static void kernel_free(PyObject *self) {
  KernelObject *kernel = (KernelObject *)self;
  WITHOUT_GIL(kiln_kernel_release(kernel->plain));
  PyMem_Free(kernel->parameters);
  Py_XDECREF(kernel->defined);
  Py_XDECREF(kernel->indices);
  Py_XDECREF(kernel->module);
  PyObject_Free(self);
  Py_DECREF(kernel_class);
}

static bool index_parameters(KernelObject *kernel) {
  while (kiln_kernel_parameter(kernel->plain, kernel->parameter_count))
    kernel->parameter_count++;
  kernel->parameters = PyMem_Calloc(kernel->parameter_count, sizeof *kernel->parameters);
  if (!kernel->parameters)
    return PyErr_NoMemory();
  for (size_t i = 0; i < kernel->parameter_count; i++) {
    kernel->parameters[i] = kiln_kernel_parameter(kernel->plain, i);
    PyObject *index = PyLong_FromSize_t(i);
    bool added = index && PyDict_SetItemString(kernel->indices, kernel->parameters[i]->name, index) == 0;
    Py_XDECREF(index);
    if (!added)
      return false;
  }
  return true;
}

PyObject *kernel_new(PyObject *module, const char *name, KernelOptions options) {
  KernelObject *kernel = (KernelObject *)PyType_GenericAlloc((PyTypeObject *)kernel_class, 0);
  if (!kernel)
    return NULL;
  kernel->module = Py_NewRef(module);
  kernel->name = name;
  kernel->options = options;
  if ((kernel->defined = PyDict_New()) && (kernel->indices = PyDict_New()) &&
      succeeded(kiln_kernel_create(PyCapsule_GetPointer(module, NULL), name, NULL, 0, &kernel->plain)) &&
      index_parameters(kernel))
    return &kernel->base;
  Py_DECREF(&kernel->base);
  return NULL;
}

bool kernel_class_init(void) {
  static PyMethodDef methods[] = {
      {"tune", (PyCFunction)(void (*)(void))kernel_tune, METH_VARARGS | METH_KEYWORDS,
       "Compiles and tunes for these arguments, leaves them as they are, and returns the configuration."},
      {"warmup", (PyCFunction)(void (*)(void))kernel_warmup, METH_VARARGS | METH_KEYWORDS,
       "As tune, but returns a CompiledKernel, which has the code and the autotuner's candidates."},
      {"apply", (PyCFunction)(void (*)(void))kernel_apply, METH_VARARGS | METH_KEYWORDS,
       "Launches on kiln.Tensors, leaves them as they are, and returns a new one for each that it writes."},
      {0}};
  static PyGetSetDef facts[] = {{.name = "_roles", .get = get_roles}, {0}};
  PyType_Slot slots[] = {
      FUNCTION_SLOT(Py_tp_call, kernel_call),
      FUNCTION_SLOT(Py_tp_repr, kernel_repr),
      FUNCTION_SLOT(Py_tp_dealloc, kernel_free),
      {Py_tp_getset, facts},
      {Py_tp_methods, methods},
      {Py_tp_doc,
       "Launches on its arguments' device. A keyword that is no parameter sets a const or a tune name."},
      {0}};
  PyType_Spec spec = {.name = "kiln.Kernel",
                      .basicsize = sizeof(KernelObject),
                      .flags =
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
                      .slots = slots};
  kernel_class = PyType_FromSpec(&spec);
  return kernel_class;
}
