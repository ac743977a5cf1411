/* The parts of kiln._kiln. A function that returns false or NULL has raised a Python exception. All of them
 * need the GIL, which also guards the extension's caches. */
#ifndef KILN_PYTHON_EXTENSION_H
#define KILN_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlpack/dlpack.h>
#include <kiln/kiln.h>

/* Python keeps functions as `void *`, which POSIX allows and ISO C does not. */
#define FUNCTION_SLOT(slot, function) {slot, __extension__(void *)(function)}

/* extension.c */

/* Raises the exception for a status. Returns NULL. */
PyObject *raise_status(kiln_status status, const char *message);

/* Whether `status` is KILN_OK; if not, raises with the library's message. */
bool succeeded(kiln_status status);

/* arrays.c */

/* DLManagedTensorVersioned, which headers from before DLPack 1.0 lack. */
typedef struct VersionedTensor {
  uint32_t major_version, minor_version;
  void *owner;
  void (*deleter)(struct VersionedTensor *self);
  uint64_t flags;
  DLTensor view;
} VersionedTensor;

enum { FLAG_READ_ONLY = 1, FLAG_IS_COPIED = 2 };

/* An array's memory, on loan for one call. All zeros is no loan. */
typedef struct Loan {
  VersionedTensor tensor;          /* with no deleter */
  PyObject *capsule;               /* keeps the memory alive, or else */
  VersionedTensor *owned;          /* this does, */
  const struct Exchange *exchange; /* having come from this */
} Loan;

bool arrays_init(void);

/* The capsule keeps its name, so it still owns the tensor. With `is_bf16`, its integers stand for bfloat16.
 */
bool read_capsule(PyObject *capsule, bool is_bf16, VersionedTensor *tensor);

/* `name` is the argument's, for errors. The caller ends the loan, even after a failure. */
bool loan_begin(PyObject *array, const char *name, Loan *loan);
void loan_end(Loan *loan);

/* The stream on which the producer is working; for a loan with an `exchange`. */
bool loan_stream(const Loan *loan, void **stream);

/* clients.c */

/* Where and how a launch runs. */
typedef struct Place {
  enum { ON_CPU, ON_INTERPRETER, ON_CUDA } runtime;
  int index;
  void *stream;
  kiln_variant variant;
} Place;

/* The client for a place, which lasts as long as the process. */
kiln_client *client_for(const Place *place);

/* kernel.c */

typedef struct Options {
  int full_precision, fast, interpret;
} Options;

typedef struct Kernel {
  PyObject base;
  PyObject *module; /* a capsule of the kiln_module */
  const char *name;
  Options options;
  kiln_kernel *plain; /* with no defines */
  PyObject *defined;  /* a dict from defines to capsules of kiln_kernel */
  PyObject *indices;  /* a dict from the parameters' names to their positions */
  size_t parameter_count;
} Kernel;

/* Returns the class of kernels. */
PyObject *kernel_class_init(void);

PyObject *kernel_new(PyObject *module, const char *name, Options options);

/* From a bool, an int, a float, or a NumPy or PyTorch scalar. */
bool number_from_object(PyObject *object, const char *name, kiln_number *number);

/* launch.c */

/* Takes one object per parameter. Returns None, or with `only_tunes` the tuned choice. */
PyObject *launch(const Kernel *kernel, kiln_kernel *code, PyObject *const *values, bool only_tunes);

#endif
