/* A kernel that comes from source: a routine with the caller's defines. Its provider compiles and tunes. */
#ifndef KILN_RUNTIME_JIT_SOURCE_KERNEL_H
#define KILN_RUNTIME_JIT_SOURCE_KERNEL_H

#include "ir/source/source.h"
#include "runtime/kernel.h"
#include "runtime/registry.h"

enum { MAX_PINS = 4 * MAX_KNOBS };

/* The knobs that every target has. */
#define SPLIT_K_KNOB "grid.split_k"
#define STREAM_K_KNOB "grid.stream_k"

/* A define that names a knob. */
typedef struct Pin {
  char name[32];
  int32_t value;
} Pin;

typedef struct SourceKernel {
  kiln_kernel base;
  kiln_module *module;
  const Routine *routine;
  Literal overrides[MAX_CONSTANTS];
  Pin pins[MAX_PINS];
  int pin_count;
  kiln_template *body;           /* NULL unless it is a template; one allocation, with its code and entry */
  bool is_untimed;               /* the best-ranked candidate is good enough for all sizes */
  _Atomic(kiln_kernel *) copier; /* copy.kiln, once a configuration needs it */

  /* The arrays of its signature, whose names are the module's. */
  int64_t dimensions[MAX_DIMENSIONS]; /* -1 unless defined */
  const char *dimension_names[MAX_DIMENSIONS];
  SignatureParameter parameters[];
} SourceKernel;

/* The kernel must come from source_kernel_create. */
static inline SourceKernel *as_source_kernel(const kiln_kernel *kernel) {
  return (SourceKernel *)kernel;
}

/* As kiln_kernel_create. With no registry, a define cannot name a knob. */
kiln_status source_kernel_create(const Registry *registry, kiln_module *module, const char *name,
                                 const kiln_define *defines, size_t define_count, kiln_kernel **result);

/* The number of values among which the tuner picks a constant: 1 for a `const` or a pinned name. */
int kernel_value_count(const SourceKernel *kernel, int constant);

/* The value that a define gives a knob, or else `otherwise`. */
int32_t pinned_value(const SourceKernel *kernel, const char *knob, int32_t otherwise);

/* Fills in the signature's array of parameters, which has room for the routine's, and numbers its slots. */
void describe_parameters(const Routine *routine, Signature *signature);

/* The kernel's source with its overrides, as one operation a line. The caller frees the text. */
kiln_status kernel_print(const SourceKernel *kernel, char **text, size_t *size);

/* Adds all that the caller has said of the kernel to `*hash`. */
kiln_status kernel_hash(const SourceKernel *kernel, Hash *hash);

#endif
