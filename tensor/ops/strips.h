/* Launches of the kernels that go down strips of rows, as kernels/strips.kiln describes. */
#ifndef KILN_TENSOR_OPS_STRIPS_H
#define KILN_TENSOR_OPS_STRIPS_H

#include "tensor/ops/windows.h"

enum { MAX_PHASES = 4 };

/* Whether the lanes of a tile of `result` should run along the channels. Along the width, the kernel either
 * `has_phases`, or gathers. */
bool tiles_by_channel(const OpCall *op, const kiln_tensor *result, bool has_phases);

typedef struct Strips {
  bool by_channel;
  int64_t phases; /* Each of a tile's BW columns stands for this many of the result's. */
  int64_t rows;   /* A strip should have this many, if enough programs are left. */
} Strips;

/* Launches a kernel on up to three tensors as volumes, of which the last is a result, and then the length of a
 * strip. It adds BC, BW and BY_CHANNEL to the defines. */
void op_launch_strips(OpCall *op, OpLaunch launch, DefineList defines, Strips strips);

#endif
