/* x86's instructions for products of narrow elements, and a way round a fault of its back end. */
#ifndef KILN_TARGETS_CPU_X86_H
#define KILN_TARGETS_CPU_X86_H

#include "lower/cpu/cpu.h"

/* CpuMachine's multiply_pairs: pmaddwd, which LLVM turns into VNNI where there is that, and AVX-512 BF16. */
Val x86_multiply_pairs(Emitter *em, kiln_type element, Val a, Val b, Val sums);

/* CpuMachine's multiply_quads: VNNI, at either width. */
Val x86_multiply_quads(Emitter *em, Val unsigned_bytes, Val signed_bytes, Val sums);

/* CpuMachine's override, for AVX-512: there LLVM's minimum and maximum of scalars lose a signalling NaN. */
Override x86_scalar_extreme;

/* AMX, if the system lets this process use it; else NULL. Thread-safe. */
const CpuMatrixUnit *x86_matrix_unit(void);

#endif
