/* Split-K: a kernel whose few programs each run a long accumulating loop becomes two kernels.
 *
 *     acc = initial                                  the parts, on a grid with `parts` times the programs:
 *     for k in 0 .. K step BK {                        acc = 0; for k in this part's share { ... }
 *       acc = dot(a[...], b[...], acc)                 partial[program * parts + part] = acc
 *     }                                              the finish, on the kernel's own grid:
 *     c[...] = epilogue(acc)                           acc = initial + each of its partials, in order
 *                                                      c[...] = epilogue(acc)
 *
 * The parts of an online softmax each have a maximum of their own, and the finish weights their sums by those. The
 * finish has few programs and much to read, so it cuts them into slices where it can.
 *
 * No atomics are involved, so the result repeats. Both kernels take one more parameter for each value that the
 * loop carries: a dense tensor of partial sums, whose shape is fixed. */
#ifndef KILN_IR_SPLIT_K_H
#define KILN_IR_SPLIT_K_H

#include "ir/ir.h"

enum { MAX_PARTS = 128 };

typedef struct SplitK {
  int parts;
  bool is_finish;
  int cores;
  int64_t programs; /* of the kernel's own grid. A guard admits those with the same next power of two. */
} SplitK;

/* Why a function as elaborated cannot be split, or NULL. It removes dead code. Throws. */
const char *split_k_obstacle(Function *function);

/* Turns a function as elaborated into one of the two kernels. Its specialisation then lacks the facts of
 * the new parameters. Throws KILN_ERROR_LIMIT if the partial sums would be too large. */
void split_along_k(Function *function, SplitK split);

#endif
