#ifndef KILN_TENSOR_OPS_INTERPOLATE_H
#define KILN_TENSOR_OPS_INTERPOLATE_H

#include "tensor/op.h"

/* Gives how many inputs the mode blends on each axis. It fails the op if there is no such mode. */
bool count_taps(OpCall *op, kiln_interpolation mode, int *taps);

#endif
