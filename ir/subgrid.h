/* Rewrites that change which programs a kernel's grid has. Each takes a function as elaborated, and throws. */
#ifndef KILN_IR_SUBGRID_H
#define KILN_IR_SUBGRID_H

#include "ir/ir.h"

/* A new PID or PROGRAMS. */
Op *grid_value(Cursor *at, Opcode pid_or_programs, int axis);

/* Runs each program `copies` times, as neighbours on the grid's last axis. The body still sees its own grid.
 * Returns the number of the copy, which it computes first. */
Op *repeat_programs(Function *function, int copies);

/* A *wave* is as many programs as the device has cores. This cuts the grid across its longest axis, where the full
 * waves end, and keeps the programs before the cut or those after it. */
typedef enum Waves { FULL_WAVES, LAST_WAVE } Waves;
void keep_waves(Function *function, Waves kept, int cores);

/* The programs that LAST_WAVE keeps of a grid. */
int64_t count_last_wave(const int64_t counts[3], int cores);

/* Has up to `most` programs share the work of each, with a slice of every stored tile apiece. It does nothing unless
 * the kernel only stores, to tensors that it does not read, what it computes slice by slice from loads. */
void slice_programs(Function *function, int most);

#endif
