/* A configuration is what a launch of a kernel runs: a list of steps over the launch's arguments and over
 * temporaries in a workspace. Most have one step, on the arguments as they are. A matmul whose first operand
 * has unaligned rows may have two:
 *
 *   temporary 0: bf16[M, K], with padded rows
 *   step 0: realign(argument 0, temporary 0)
 *   step 1: matmul(temporary 0, argument 1, argument 2)
 *
 * Temporaries are sized by the kernel's dimensions, so one configuration serves many sizes. It applies to a
 * launch if each step's operands give the specialisation of the step's artifact and pass its header. */
#ifndef KILN_RUNTIME_CONFIGURATION_H
#define KILN_RUNTIME_CONFIGURATION_H

#include "runtime/arguments.h"

/* A tensor in the workspace. It is row-major, except that `row_axis` is innermost. */
typedef struct Temporary {
  kiln_type type;
  int rank;
  int dimension[KILN_MAX_RANK]; /* each axis's index among the kernel's dimensions, or -1 for a number */
  int64_t shape[KILN_MAX_RANK]; /* that number */
  int row_axis;                 /* -1 for rank 0 */
  bool has_padded_rows;         /* each takes padded_pitch elements */
  int parameter;                /* whose argument it is a copy of, or -1 */
} Temporary;

/* What a step passes for one parameter of its artifact. */
typedef struct Operand {
  bool is_temporary;
  uint8_t index; /* of the temporary, or of the launch's argument */

  /* Unless `type` is KILN_NO_TYPE, the step gets another view of the tensor. Its elements have that type, of
   * the same size. Its axis i is the tensor's axis axes[i], or has size 1 if that is -1. */
  uint8_t type, rank;
  int8_t axes[KILN_MAX_RANK];
  bool includes_padding; /* of a temporary's rows */
} Operand;

typedef struct LaunchStep {
  Executable *executable;
  bool is_provisional; /* It was chosen for an empty grid, with nothing to time, and applies to no other. */
  Operand operands[MAX_PARAMETERS];
} LaunchStep;

/* All zeros is an empty one. It owns its arrays, which are from malloc, and a reference to each
 * executable. */
typedef struct Configuration {
  LaunchStep *steps;
  Temporary *temporaries;
  int step_count, temporary_count;
  int main_step;               /* the one that runs the kernel's own code */
  bool has_optional_workspace; /* Some temporaries only make it faster, so a launch can do without. */
  bool is_fallback; /* It was made for a launch with no room for such a workspace, and applies to no other. */
  double
      guess_cost; /* If not 0, it applies only to a launch that `takes_guess`, and this is its predicted cost. */
  char *report; /* the provider's record of how it chose the main step, or NULL */
  size_t report_size;
} Configuration;

/* Whether it is one step on the launch's arguments as they are. */
static inline bool configuration_is_direct(const Configuration *configuration) {
  return configuration->step_count == 1 && !configuration->temporary_count;
}

/* Retains the executable. With no operands, the step takes the launch's arguments in order. */
kiln_status configuration_add_step(Configuration *configuration, Executable *executable,
                                   const Operand *operands);

kiln_status configuration_add_temporary(Configuration *configuration, const Temporary *temporary);

/* Appends a configuration of the same kernel, which becomes the main part. Where it takes the launch's
 * argument i, it gets `arguments[i]`, which must be a whole argument or temporary. */
kiln_status configuration_append(Configuration *configuration, const Configuration *inner,
                                 const Operand *arguments);

/* May wait for pending work. */
void configuration_clear(Configuration *configuration);

/* The elements from one padded row to the next. */
int64_t padded_pitch(int64_t length, int element_bytes);

/* What the operands of a configuration refer to in one launch. */
typedef struct OperandScope {
  const Configuration *configuration;
  const Signature *signature;   /* of the kernel */
  const Arguments *arguments;   /* of the launch */
  const kiln_handle *workspace; /* NULL if there is none yet: the temporaries then get addresses that are only
                                 * good for finding their specialisation */
} OperandScope;

size_t workspace_size(const OperandScope *scope);

/* The caller releases the handle, as soon as the last step has been sent: only later work can reuse it. */
kiln_status workspace_allocate(const OperandScope *scope, Device *device, kiln_handle **workspace);

/* Binds operands to a signature, as arguments_bind does with a caller's arguments. */
kiln_status operands_bind(const OperandScope *scope, const Operand *operands, const Signature *signature,
                          const Specialization *variant, Arguments *bound);

/* Binds a step's operands and runs its header, which leaves `bound->launch` ready. Returns whether the step
 * applies. */
bool step_bind(const OperandScope *scope, const LaunchStep *step, Arguments *bound);

/* Points the slots of a step that was bound with no workspace into a real one. */
void step_relocate(const LaunchStep *step, const kiln_handle *workspace, int64_t *slots);

#endif
