/* What a launch needs to know of compiled code, as plain data. Planning fills it in, and a server follows
 * it. */
#ifndef KILN_IR_LAUNCH_H
#define KILN_IR_LAUNCH_H

#include <kiln/kernel.h>

static inline bool is_written(kiln_role role) {
  return role == KILN_OUT || role == KILN_INOUT;
}

/* A launch passes one array of 64-bit slots: the first program's index and the program count on each grid
 * axis, each dimension, then each parameter. A scalar is its Bits. A tensor is its first element's address,
 * then its strides in elements. A kernel that has assertions takes one more slot, with the address of an
 * AssertionReport. */
enum { SLOT_FIRST_PID = 0, SLOT_PROGRAMS = 3, SLOT_DIMENSIONS = 6, MAX_SLOTS = 512 };

/* A CPU has no first program's index. There, slot 0 is 0 unless the scratch is as a program of this launch
 * left it. Slot 1 is 0, or the address of a RowLocker. */
enum { SLOT_CONTINUES = 0, SLOT_ROW_LOCKER = 1 };

/* Waits for the lock of that key and takes it. A program releases it by storing 0 in the byte returned. */
typedef void *RowLocker(uint64_t key);

typedef enum CpuAtomics {
  ATOMICS_NONE,
  ATOMICS_BY_ELEMENT,
  ATOMICS_BY_ROW /* some, given a RowLocker */
} CpuAtomics;

static inline bool grid_is_empty(const int64_t *slots) {
  return !slots[SLOT_PROGRAMS] || !slots[SLOT_PROGRAMS + 1] || !slots[SLOT_PROGRAMS + 2];
}

/* The first program whose `assert` fails changes `number` from 0 to REPORT_CLAIMED, writes its position, and
 * then releases the assertion's number, which counts from 1. Later failures leave the report alone. */
typedef struct AssertionReport {
  _Atomic int64_t number;
  int64_t pid[3];
} AssertionReport;

enum { REPORT_CLAIMED = -1 };

/* Says that a `require` of the kernel is false, with those of the `count` dimensions whose sizes are
 * known. */
kiln_status fail_false_requirement(const char *kernel, int count, const char *const *names,
                                   const int64_t *sizes);

enum { MAX_TENSOR_MAPS = 12, MAX_MAP_RANK = 5 };

/* A tensor as TMA sees it. What is out of bounds reads as zeros. */
typedef struct TensorMap {
  int32_t address_slot, element_bytes, rank;
  int32_t swizzle_bytes; /* 32, 64 or 128, which are the bytes in one row of the box; or 0 for none */
  int32_t element;       /* a kiln_type, which matters where TMA adds */
  struct {
    int32_t size_slot;   /* -1 if the size is `size` */
    int32_t size;        /* at least 1, as is the slot's value */
    int32_t stride_slot; /* in elements; not used for axis 0, whose stride is 1 */
    int32_t box;         /* the elements that one copy moves along this axis */
  } axes[MAX_MAP_RANK];  /* innermost first */
} TensorMap;

typedef struct LaunchPlan {
  int32_t slot_count;
  int32_t threads; /* GPU: in a block */
  int32_t blocks;  /* GPU: so many should fit on a multiprocessor, and each has its share of the registers */
  int32_t shared_bytes;  /* GPU: dynamic shared memory of a block */
  int32_t program_work;  /* CPU: roughly the cycles of one program; INT32_MAX if a loop leaves that open */
  int64_t scratch_bytes; /* CPU: for each thread, aligned to 64 */
  int32_t inner_axis;    /* CPU: the grid axis along which a thread should run its programs */
  int32_t atomics;       /* CPU: a CpuAtomics */

  /* GPU: 0 for one block a program. Otherwise blocks are persistent and share out the programs themselves:
   * one launch has a row of blocks on axis 0, as many as the device holds at once but no more than the
   * programs need, and a multiple of this number. The code names its own cluster size. */
  int32_t persistent_group;

  /* GPU: the code waits for the stream's previous kernel itself, so it may start while that one ends. In a graph it
   * always does. Elsewhere only a kernel that `is_finish` does, since the previous one is then known to be Kiln's. */
  int32_t is_dependent, is_finish;

  /* GPU: each is a parameter after the slots, in the driver's 128-byte form. */
  int32_t tensor_map_count;
  TensorMap tensor_maps[MAX_TENSOR_MAPS];
} LaunchPlan;

#endif
