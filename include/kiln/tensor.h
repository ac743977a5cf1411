/* Tensors: a lazy, fusing backend for frameworks, on any client. This header brings in all of its ops.
 *
 *   kiln_scope_begin();
 *   kiln_tensor *y = kiln_scope_end(kiln_relu(kiln_add(kiln_multiply(x, kiln_scalar(2)), bias)));
 *   kiln_status status = kiln_to_host(y, data, size); // one launch
 *   kiln_tensor_release(y);
 *
 * A function that returns a tensor is an op. Unless it says otherwise:
 * - It borrows its operands, which must share a backend, and never changes them.
 * - Its result belongs to this thread's innermost scope, or to the caller if no scope is open.
 * - It only checks its operands. The work runs when a result is read, exported or evaluated. But memory
 *   that others can write is read as it is at the call; see kiln_from_handle.
 * - It never returns NULL. If it fails, or is given a failed tensor, it returns a failed tensor, which holds
 *   the first error; see kiln_tensor_status.
 * - A negative axis counts from the last.
 * - Any thread may call it at any time, on any tensor, except over KILN_CHANNEL_DIRECT.
 *
 * An op with several results gives them through its last parameters, under the same rules: after a failure,
 * each is a failed tensor. Names are those of the Python array API standard, or else PyTorch's. */
#ifndef KILN_TENSOR_H
#define KILN_TENSOR_H

#include <kiln/tensor/activations.h>
#include <kiln/tensor/attention.h>
#include <kiln/tensor/core.h>
#include <kiln/tensor/creation.h>
#include <kiln/tensor/elementwise.h>
#include <kiln/tensor/function.h>
#include <kiln/tensor/indexing.h>
#include <kiln/tensor/joining.h>
#include <kiln/tensor/matmul.h>
#include <kiln/tensor/normalization.h>
#include <kiln/tensor/ordering.h>
#include <kiln/tensor/quantization.h>
#include <kiln/tensor/reductions.h>
#include <kiln/tensor/spatial.h>
#include <kiln/tensor/views.h>

#endif
