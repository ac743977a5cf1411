/* Simulated GPUs, as targets of the GPU lowering and as devices. */
#ifndef KILN_TESTS_SIMULATOR_MACHINE_H
#define KILN_TESTS_SIMULATOR_MACHINE_H

#include "lower/gpu/gpu.h"
#include "targets/cpu/loader.h"
#include "tests/simulator/hardware.h"

enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3, MAX_MATRICES = 32 };

/* The target points to the rest, so a machine must stay where it is. */
typedef struct Machine {
  GpuTarget target;
  MatrixInstruction matrices[MAX_MATRICES];
  GpuSignals signals;
  GpuEngines engines;
} Machine;

/* primitives.c: a machine with the facts and fragment tables of a real target, and those of its hooks that
 * can be simulated. They call the functions of hardware.h. */
void imitate_target(Machine *machine, const GpuTarget *real, Family family);

/* defects.c: spoils a machine in the way that the name says. One machine a process can have a defect. */
kiln_status add_defect(Machine *machine, const char *name);

/* device.c: makes a machine that outlives the device available to kiln_client_open. */
kiln_status register_machine(const Machine *machine, const char *name);

/* models.c: registers the machine of that name, such as "hopper" or "wave64+no-first-barrier". Once a
 * process. */
kiln_status open_machine(const char *name);

/* The same for --device, as the `prepare` of test_main_prepared. */
int open_test_machine(void);

/* loader.c */

/* Compiles the lowering's LLVM IR for the host, with a check before each access. The caller unloads it. */
kiln_status load_kernel(const kiln_code *code, LoadedObject **object, KernelEntry **entry);

/* Calls a function of hardware.h, which the loader finds by its name. A NULL `result` is void. */
Val call_hardware(Emitter *em, const char *name, LLVMTypeRef result, int count, Val *args);

#endif
