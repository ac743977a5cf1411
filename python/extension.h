/* The parts of kiln._kiln. A function that returns false or NULL has raised a Python exception. All of them
 * need the GIL, which also guards the extension's caches.
 *
 * Kiln's locks come before the GIL: a long call takes the GIL now and then to look for Ctrl-C, so no thread
 * may hold it in a call that can wait for one of them. */
#ifndef KILN_PYTHON_EXTENSION_H
#define KILN_PYTHON_EXTENSION_H

#include <Python.h>
#include <dlpack/dlpack.h>
#include <kiln/kiln.h>

/* An extension built with newer headers must run on 3.11, but those headers forget that in two places.
 * From 3.12 on, they define these with no new reference, as if None were immortal everywhere. From 3.13 on,
 * they ignore PY_SSIZE_T_CLEAN, without which 3.11 refuses a `#` in a format; so it stays undefined, and such
 * a format fails in every build's tests. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)
#define Py_RETURN_NOTIMPLEMENTED return Py_NewRef(Py_NotImplemented)

/* Python keeps functions as `void *`, which POSIX allows and ISO C does not. */
#define FUNCTION_SLOT(slot, function) {slot, __extension__(void *)(function)}

/* extension.c */

/* Raises the exception for a status. Returns NULL. */
PyObject *raise_status(kiln_status status, const char *message);

/* Whether `status` is KILN_OK; if not, raises with the library's message. */
bool succeeded(kiln_status status);

/* Whether a call of Python gave a result, which this releases. */
bool returned(PyObject *result);

/* A str from the library's text, in which a name or a path need not be UTF-8. */
PyObject *decode(const char *text);

/* log.c */

bool log_init(void);

/* Ends each call that may have compiled or launched. It gives the library's messages so far to `logging`, and
 * passes on the call's result or its exception. */
PyObject *log_deliver_after(PyObject *result);

/* arrays.c */

extern PyObject *export_module; /* kiln._export */

/* DLManagedTensorVersioned, which headers from before DLPack 1.0 lack. */
typedef struct VersionedTensor {
  uint32_t major_version, minor_version;
  void *owner;
  void (*deleter)(struct VersionedTensor *self);
  uint64_t flags;
  DLTensor view;
} VersionedTensor;

enum { FLAG_READ_ONLY = 1, FLAG_IS_COPIED = 2 };

/* What `__dlpack__` calls the stream that CUDA calls NULL. */
enum { DEFAULT_CUDA_STREAM = 1 };

/* _export.py has the same two lists, in the same order. */
typedef enum ArrayKind { OTHER, NUMPY, MASKED, IMMUTABLE, PYTORCH } ArrayKind;
typedef enum ArrayUse { READ, WRITE, TUNE } ArrayUse;

/* What a class of arrays is and offers. */
typedef struct Producer {
  ArrayKind kind;
  const struct Exchange *exchange; /* its table of C functions, if it has one */
} Producer;

bool producer_of(PyObject *array, Producer *producer);

/* The stream on which a producer with an `exchange` is working. NULL is the default stream. */
bool producer_stream(Producer producer, DLDevice device, void **stream);

/* An array's memory, on loan for one launch. It starts as all zeros, but for the first three fields. */
typedef struct Loan {
  PyObject *array; /* borrowed; NULL for a scalar parameter */
  const char *name;
  ArrayUse use;
  Producer producer;
  VersionedTensor tensor; /* with no deleter */
  PyObject *capsule;      /* keeps the memory alive, or else */
  VersionedTensor *owned; /* this does */
} Loan;

/* Where a launch on some loans must run to follow their producers' work. */
typedef struct StreamOrder {
  void *stream;
  bool must_wait; /* some producer works on another stream, and nothing else orders its later work */
} StreamOrder;

bool arrays_init(void);

enum { DLPACK_F8E4M3_CODE = 10, DLPACK_F8E5M2_CODE = 12 }; /* DLPack has these from 1.1 on. */

/* The capsule keeps its name, so it still owns the tensor. Unless `true_code` is 0, its integers stand
 * for floats with that code of DLPack's. */
bool read_capsule(PyObject *capsule, int true_code, VersionedTensor *tensor);

bool is_on_cuda(DLDevice device);

/* Refuses an array of one element whose `item()` would lose a gradient or a mask. */
bool check_scalar(PyObject *object, const char *name);

/* The caller ends the loans, even after a failure. */
bool loans_begin(Loan *loans, size_t count, StreamOrder *order);
void loans_end(Loan *loans, size_t count);

/* pytorch.c */

/* Whether a tensor that was borrowed through a table surely has memory, and no gradient or lazy negation. */
bool pytorch_is_plain(const Loan *loan);

/* Tells autograd that the loan's tensor has been written in place. */
bool pytorch_mark_written(const Loan *loan);

/* interrupts.c */

extern PyMethodDef interrupt_functions[];

/* As PyEval_SaveThread, and from then on Ctrl-C or the interpreter's exit ends this thread's long calls. */
PyThreadState *release_gil(void);

/* Raises the exception for a call that was interrupted. Returns NULL. */
PyObject *raise_interrupt(void);

/* clients.c */

/* Where and how a launch runs, which decides the client that it needs. */
typedef struct ClientKey {
  enum { ON_CPU, ON_INTERPRETER, ON_CUDA, ON_HIP } runtime;
  int index;
  void *stream;
  kiln_variant variant;
} ClientKey;

/* A client from the cache, which keeps it while it has users. `client_for` adds one, and its caller subtracts
 * that when done. */
typedef struct CachedClient {
  ClientKey key;
  kiln_client *client;
  size_t users;
  struct CachedClient *older;
} CachedClient;

CachedClient *client_for(const ClientKey *key);

/* streams.c */

typedef struct SharedGpu SharedGpu;

/* One exchange of a tensor's memory with another library. It is all zeros for the host's. */
typedef struct SharedMemory {
  SharedGpu *gpu;
  PyObject *streams; /* on which an export's consumer may be using it */
} SharedMemory;

bool streams_init(PyObject *module);

bool share_begin(DLDevice device, bool is_export, SharedMemory *share);
void share_end(SharedMemory *share);

/* A call that may read shared GPU memory goes between these two, which order it with other libraries'
 * streams. The second passes on the call's result, or NULL. */
bool streams_join(void);
PyObject *streams_join_after(PyObject *result);

/* kernel.c */

typedef struct KernelOptions {
  int full_precision, fast, interpret;
} KernelOptions;

typedef struct KernelObject {
  PyObject base;
  PyObject *module; /* a capsule of the kiln_module */
  const char *name;
  KernelOptions options;
  kiln_kernel *plain; /* with no defines */
  PyObject *defined;  /* a dict from defines to capsules of kiln_kernel, oldest first */
  PyObject *indices;  /* a dict from the parameters' names to their positions */
  size_t parameter_count;
  const kiln_parameter **parameters; /* of `plain` */
} KernelObject;

extern PyObject *kernel_class;

bool kernel_class_init(void);

PyObject *kernel_new(PyObject *module, const char *name, KernelOptions options);

/* From a bool, an int, a float, or a NumPy or PyTorch scalar. */
bool number_from_object(PyObject *object, const char *name, kiln_number *number);

/* What to do with a call's arguments, and what that returns. All from ACTION_TUNE on leave them as they
 * are. */
typedef struct KernelRequest {
  enum {
    ACTION_LAUNCH,          /* None */
    ACTION_APPLY,           /* new Tensors */
    ACTION_TUNE,            /* the configuration's text */
    ACTION_LIST_CANDIDATES, /* (the kernel's name, the device's name, a list of tuples) */
    ACTION_EMIT,            /* the bytes of `stage` */
  } action;
  kiln_stage stage;
} KernelRequest;

/* `keywords` may be NULL. */
PyObject *kernel_request(KernelObject *kernel, PyObject *positional, PyObject *keywords,
                         KernelRequest request);

/* launch.c */

/* Takes one object per parameter, and any action but ACTION_APPLY. */
PyObject *launch(const KernelObject *kernel, kiln_kernel *code, PyObject *const *values,
                 KernelRequest request);

/* observe.c */

bool observe_init(PyObject *module);

PyObject *candidates_to_list(const kiln_candidate_report *candidates, size_t count);

#endif
