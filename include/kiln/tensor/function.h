/* Traced functions. The ops of a body are recorded once on placeholders, planned and compiled as a whole, and
 * then run on any tensors like those, in one call. */
#ifndef KILN_TENSOR_FUNCTION_H
#define KILN_TENSOR_FUNCTION_H

#include <kiln/tensor/core.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_function kiln_function;
typedef struct kiln_trace kiln_trace;

/* Describes the work on `inputs`, and gives its results to kiln_trace_return. To update an input, it replaces
 * that in the array by a tensor of the same type and shape. It runs in a scope of its own, on the caller's thread.
 *
 * The inputs are placeholders: they have a type, a shape and strides, but reading one, or anything made from one,
 * is an error. Any other tensor that the body uses is a constant, with the value that it has then. */
typedef kiln_status kiln_body(void *context, kiln_trace *trace, kiln_tensor **inputs, size_t count);

/* Adds results, which the trace retains. */
kiln_status kiln_trace_return(kiln_trace *trace, kiln_tensor *const *results, size_t count);

/* The body is traced for each new combination of its inputs' types, shapes, strides and alignment, and the last 64
 * traces are kept. It and the context must outlast the function, which keeps its backend. */
kiln_status kiln_function_create(kiln_backend *backend, kiln_body *body, void *context,
                                 kiln_function **function);

/* Waits for pending work. Takes NULL. No other thread may be using the function. */
void kiln_function_release(kiln_function *function);

/* Traces the body for such inputs if it has not been, and runs nothing. It gives the number of results, and unless
 * `updates` is NULL, whether each input is updated. */
kiln_status kiln_function_trace(kiln_function *function, kiln_tensor *const *inputs, size_t input_count,
                                size_t *result_count, bool *updates);

/* Runs the function, and may return before the device has. Any thread may call this. The results are in new
 * memory, and are owned as an op's are; after a failure each is a failed tensor. Each call draws the next numbers of
 * the backend's random stream.
 *
 * For each input that the body updates, the call takes over the caller's reference, and leaves in its place one
 * that the caller owns. The update is in place if nothing else holds the old tensor, or if that is on shared
 * memory, such as from kiln_from_dlpack, which no other input may then overlap. */
kiln_status kiln_function_call(kiln_function *function, kiln_tensor **inputs, size_t input_count,
                               kiln_tensor **results, size_t result_count);

/* The same, but the function runs on that stream, as for kiln_client_create_on_stream, and not on the backend's. */
kiln_status kiln_function_call_on_stream(kiln_function *function, void *stream, kiln_tensor **inputs,
                                         size_t input_count, kiln_tensor **results, size_t result_count);

#ifdef __cplusplus
}
#endif

#endif
