/* A GPU as planning sees it: its sizes, its capabilities one by one, its matrix instructions and its rates.
 * Names follow NVIDIA's. AMD calls a warp a wave, and shared memory LDS. */
#ifndef KILN_PLAN_GPU_MACHINE_H
#define KILN_PLAN_GPU_MACHINE_H

#include "ir/type.h"

/* The rows and columns that one bit of a register's or a lane's number adds, within an operand of a matrix
 * instruction. A lane bit that adds nothing makes copies. */
typedef struct FragmentBit {
  uint8_t row, column;
} FragmentBit;

/* How a warp holds one operand of a matrix instruction. Here a register is one element. */
typedef struct Fragment {
  int register_bits;
  FragmentBit registers[4], lanes[6];
} Fragment;

/* A warp's multiplication of an m x k by a k x n tile: NVIDIA's mma.sync, or AMD's MFMA or WMMA. */
typedef struct MatrixInstruction {
  kiln_type element;
  bool needs_fast; /* It rounds its operands, as TF32 does, so only the `fast` variant may use it. */
  int m, n, k;
  Fragment a, b, c;
  const char *name; /* for the target's own use */
} MatrixInstruction;

typedef struct GpuCapabilities {
  bool ldmatrix;  /* A warp reads 8x8 matrices from shared memory straight into fragments. */
  bool mbarriers; /* Barriers count arrivals, and part of a block can meet. Warp specialisation needs both. */
  bool cp_async;  /* Threads copy global to shared memory in the background. It needs `mbarriers`. */
  bool tma;       /* One thread copies a whole box of a tensor, in either direction. It needs `mbarriers`. */
  bool wgmma;     /* A warpgroup multiplies asynchronously, with operands in shared memory. */
  bool clusters;  /* Two blocks can multicast to each other's shared memory. It needs `tma`. */
  bool setmaxnreg;       /* Warpgroups can trade registers. */
  bool vector_atomics;   /* One instruction adds up to 16 bytes of floats to memory, each atomically. */
  bool dependent_launch; /* A kernel can start before the last has ended, and wait for it itself. */
  bool print;
} GpuCapabilities;

/* What one multiprocessor does in a cycle. The cost model only ranks, so rough figures serve. */
typedef struct GpuRates {
  double cache_bytes, memory_bytes; /* read from the L2 cache, and from device memory */
  double operations;                /* elementwise */

  /* Multiply-adds, times the bytes of an element: of an operand on tensor cores, else of the result. */
  double fma_bytes, mma_bytes, wgmma_bytes;
} GpuRates;

typedef struct GpuMachine {
  int lane_bits;               /* A warp has 2^lane_bits threads. */
  int shared_bytes, registers; /* the most that a block can have; registers are of 32 bits */
  int multiprocessors;
  GpuCapabilities has;
  const MatrixInstruction *matrices; /* The first that fits a dot is used. */
  int matrix_count;
  GpuRates rates;
} GpuMachine;

#endif
