/* Ends an op whose caller may ask for any of its results. */
#ifndef KILN_TENSOR_OPS_OUTPUTS_H
#define KILN_TENSOR_OPS_OUTPUTS_H

#include "tensor/op.h"

enum { MAX_OUTPUTS = 4 };

typedef struct Output {
  kiln_tensor **place; /* NULL if the result is not wanted */
  kiln_tensor *result;
} Output;

/* op_end_all, for the results that have a place. */
static inline kiln_status end_with_outputs(OpCall *op, const Output *outputs, int count) {
  kiln_tensor *results[MAX_OUTPUTS];
  size_t wanted = 0;
  for (int i = 0; i < count; i++)
    if (outputs[i].place)
      results[wanted++] = outputs[i].result;
  kiln_status status = op_end_all(op, results, wanted);
  for (int i = count - 1; i >= 0; i--)
    if (outputs[i].place)
      *outputs[i].place = results[--wanted];
  return status;
}

#endif
