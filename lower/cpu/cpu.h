/* The CPU lowering: each tile becomes a loop nest over native vectors. */
#ifndef KILN_LOWER_CPU_CPU_H
#define KILN_LOWER_CPU_CPU_H

#include "ir/launch.h"
#include "lower/emitter.h"

/* A unit with eight registers of 16 x 16 words, where a word is a sum, or two bf16 or four bytes along K. */
enum { MATRIX_UNIT_SIDE = 16 };
typedef enum TileMove { TILE_LOAD, TILE_STREAM /* a load that is not worth caching */, TILE_STORE } TileMove;
typedef struct CpuMatrixUnit {
  void (*begin)(Emitter *em);
  void (*end)(Emitter *em);
  void (*move)(Emitter *em, int tile, Val address, Val row_bytes, TileMove move);
  void (*multiply)(Emitter *em, kiln_type element, int sums, int a, int b);
} CpuMatrixUnit;

/* What the lowering needs to know of a processor. */
typedef struct CpuMachine {
  int vector_bytes, vector_registers;
  int masked_bytes; /* the narrowest element with masked loads and stores; 0 if there are none */
  bool gathers;     /* masked gathers and scatters are single instructions */
  bool converts_f16;
  int cache_bytes; /* of the largest cache that a core has to itself */

  /* Optional. Adds to each sum of a whole vector the product of two i16, or with `pairs_bf16` of two bf16,
   * which `a` and `b` hold in that lane's i32. */
  Val (*multiply_pairs)(Emitter *em, kiln_type element, Val a, Val b, Val sums);
  bool pairs_bf16;

  /* Optional. Likewise for four bytes, of which one operand's are unsigned and the other's signed. */
  Val (*multiply_quads)(Emitter *em, Val unsigned_bytes, Val signed_bytes, Val sums);
  const CpuMatrixUnit *matrix_unit;
  Override *override; /* optional */
} CpuMachine;

/* Emits the emitter's function as a kiln_program named `symbol`, and returns the scratch bytes that it needs.
 */
int64_t cpu_lower(Emitter *em, const CpuMachine *machine, const char *symbol);

/* After cpu_lower, adds the symbols with which a program can launch the entry by itself. */
void cpu_add_interface(Emitter *em, const LaunchPlan *plan);

/* A guess at one program's cycles. */
struct Workload;
double cpu_program_cycles(const CpuMachine *machine, const struct Workload *workload);

#endif
