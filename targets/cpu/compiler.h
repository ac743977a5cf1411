#ifndef KILN_TARGETS_CPU_COMPILER_H
#define KILN_TARGETS_CPU_COMPILER_H

#include "runtime/compiler.h"

/* A compiler for "host", "x86-64", "x86-64-v3", "x86-64-v4" or "aarch64"; any other name gives
 * KILN_ERROR_UNAVAILABLE. Its code is a position-independent ELF object, which may call these functions of
 * the C library: printf, memcpy, memmove, memset, and fma, floor, ceil, trunc and roundeven with their float
 * forms. The code may use streaming stores, so a thread ends its run of programs with a store fence. */
kiln_status cpu_compiler_create(const char *target, Compiler **compiler);

/* The same for this processor, or for the level that KILN_CPU_TARGET holds it to. Its objects have the entry
 * alone, without cpu_add_interface's symbols. */
kiln_status cpu_compiler_for_device(Compiler **compiler);

/* Whether LLVM's list, such as "+sse2,-avx512f", has a feature such as "+sse2". */
bool has_feature(const char *features, const char *feature);

#endif
