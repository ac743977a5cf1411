/* NVIDIA's instructions, as the GPU lowering asks for them. */
#ifndef KILN_TARGETS_CUDA_PTX_H
#define KILN_TARGETS_CUDA_PTX_H

#include "lower/gpu/gpu.h"

/* What sm_80 and all later architectures have, and what sm_90a adds. */
#define AMPERE_CAPABILITIES .ldmatrix = true, .mbarriers = true, .cp_async = true, .print = true
#define HOPPER_CAPABILITIES                                                                                  \
  AMPERE_CAPABILITIES, .tma = true, .wgmma = true, .clusters = true, .setmaxnreg = true

/* The target for a compute capability such as 80, with all but the facts of one device: its multiprocessors
 * and shared bytes. */
GpuTarget ptx_target(int capability, GpuCapabilities capabilities);

/* Works around faults of the driver's assembler, once LLVM's passes can no longer undo that. */
void ptx_finish(Emitter *em);

/* For the files that make up the target. */

enum { PTX_GLOBAL = 1, PTX_SHARED = 3 };

/* Inline PTX under construction. Outputs come first, and each call gives the operand's name in the text. */
typedef struct Assembly {
  Emitter *em;
  Text text, constraints;
  LIST(LLVMTypeRef) outputs;
  LIST(Val) inputs;
} Assembly;

Assembly begin_assembly(Emitter *em);
const char *add_output(Assembly *assembly, LLVMTypeRef type);

/* A shared address goes in as its 32-bit offset. */
const char *add_input(Assembly *assembly, Val value);

/* Gives an output its first value. */
void add_tied_input(Assembly *assembly, Val value, int output);

/* Emits it, and sets `results`. Unless `is_pure`, it keeps its place among memory accesses. */
void finish_assembly(Assembly *assembly, bool is_pure, Val *results);

/* One statement with no outputs, whose inputs are $0, $1, ... */
void emit_assembly(Emitter *em, const char *text, int input_count, const Val *inputs);

Override ptx_math;

extern const MatrixInstruction ptx_matrices[5];
void ptx_mma(Emitter *em, const MatrixInstruction *instruction, const Val *a, const Val *b, Val *c);
void ptx_ldmatrix(Emitter *em, Val row, int count, bool transposed, Val *words);
void ptx_hold_back(Emitter *em);
void ptx_pin(Emitter *em, Val *values, int count);
void ptx_wgmma(Emitter *em, const WgmmaBatch *batch);
void ptx_wgmma_wait(Emitter *em, int pending, Val *accumulators, int count);

#endif
