/* Split-K as a choice of the tuner. ir/split_k.h makes the two kernels; a configuration launches them in turn,
 * over temporaries for the partial sums. Stream-K does that to the last wave of programs, after a launch of the
 * others as they are. */
#ifndef KILN_RUNTIME_JIT_SPLITTING_H
#define KILN_RUNTIME_JIT_SPLITTING_H

#include "ir/split_k.h"
#include "runtime/jit/candidates.h"

/* The programs of a grid, or INT64_MAX if there are more. */
int64_t count_programs(const int64_t *slots);

/* Sets how a candidate is split, for a function as elaborated and its launch's grid: as a define says, or else so
 * as to keep the device's cores busy. It has no parts if the function is better left whole, or cannot be split. */
kiln_status choose_parts(const CompileRequest *request, Function *function, const int64_t *slots,
                         Candidate *candidate);

/* Turns a function as elaborated, whose grid is in `slots`, into the candidate's kernel. */
kiln_status split_function(const CompileRequest *request, const Candidate *candidate, const int64_t *slots,
                           Function *function);

/* The kernel's signature, with any parameters that splitting has added to the function. Throws. */
Signature function_signature(const SourceKernel *kernel, const Function *function, Arena *arena);

/* Adds the parts and the finish to a configuration that has no temporaries. */
kiln_status configure_split(const Signature *signature, Executable *parts, Executable *finish,
                            Configuration *configuration);

#endif
