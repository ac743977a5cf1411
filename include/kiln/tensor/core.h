/* Backends, tensors and scopes, and the ways in and out. <kiln/tensor.h> has the rules that ops share. */
#ifndef KILN_TENSOR_CORE_H
#define KILN_TENSOR_CORE_H

#include <kiln/client.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A client with its pending work, its compiled ops and its random state. Any thread may use it. Threads take
 * turns, even while one compiles; give each a backend of its own if they must not. */
typedef struct kiln_backend kiln_backend;

/* An immutable, counted view of elements that may not have been computed yet; or an error. */
typedef struct kiln_tensor kiln_tensor;

#ifndef __cplusplus
/* An array and its count, as ops take them: kiln_reshape(x, KILN_SHAPE(2, -1)). */
#define KILN_SHAPE(...) ((int64_t[]){__VA_ARGS__}), (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
#define KILN_AXES(...) ((int[]){__VA_ARGS__}), (int)(sizeof((int[]){__VA_ARGS__}) / sizeof(int))
#define KILN_TENSORS(...)                                                                                    \
  ((kiln_tensor *[]){__VA_ARGS__}), (sizeof((kiln_tensor *[]){__VA_ARGS__}) / sizeof(kiln_tensor *))
#endif

/* In place of KILN_AXES: kiln_sum(x, KILN_ALL_AXES, false). A count of 0 names no axis. */
#define KILN_ALL_AXES NULL, -1

/* Backends */

/* Zero in a field means its default, and so do NULL options. */
typedef struct kiln_backend_options {
  size_t size;          /* sizeof(kiln_backend_options) */
  kiln_type float_type; /* where no operand decides; the `float` of the client's variant by default */
  kiln_type int_type;   /* likewise, and of indices; the variant's if it names one, else i64 */
  kiln_type bool_type;  /* of comparisons and other tests: bool by default, or an unsigned type */
} kiln_backend_options;

/* The backend keeps what it needs of the client. Fusion starts on, and the seed at 0. The caller releases the
 * backend. Thread-safe. */
kiln_status kiln_backend_create(kiln_client *client, const kiln_backend_options *options,
                                kiln_backend **backend);

/* Tensors keep their backend alive. Takes NULL. Thread-safe. */
void kiln_backend_release(kiln_backend *backend);

typedef struct kiln_backend_info {
  size_t size;         /* sizeof(kiln_backend_info), set by the caller */
  const char *name;    /* "jit<cpu>"; the backend owns it */
  kiln_client *client; /* likewise */
  kiln_type float_type, int_type, bool_type;
  bool has_autodiff; /* never: a framework brings its own, and calls the backward ops */
  bool fuses;
  size_t launches; /* so far */
  size_t plans;    /* distinct kernels that it has put together so far, each for one structure of ops */
  size_t reuses;   /* results so far that took over the memory of a dead input */
} kiln_backend_info;

kiln_status kiln_backend_describe(kiln_backend *backend, kiln_backend_info *info);

/* Restarts the stream of random numbers. A seed gives the same stream on every device. */
void kiln_backend_seed(kiln_backend *backend, uint64_t seed);

/* With fusion off, each op is launched by itself before it returns. */
void kiln_backend_set_fusion(kiln_backend *backend, bool fuses);

/* Evaluates every tensor that anyone holds, waits for the device, and reports a failure in that work, such as
 * an index out of range. */
kiln_status kiln_backend_sync(kiln_backend *backend);

/* Ownership */

/* Adds an owner, which must release the tensor, and returns the tensor. Thread-safe. */
kiln_tensor *kiln_tensor_retain(kiln_tensor *tensor);

/* Takes NULL. It does nothing to a tensor that only a scope owns. Thread-safe. */
void kiln_tensor_release(kiln_tensor *tensor);

/* Until the matching kiln_scope_end, the results of this thread's ops belong to the scope. Scopes nest. */
void kiln_scope_begin(void);

/* Releases what the scope owns. Returns `keep`, which may be NULL, as an op would: it belongs to the
 * enclosing scope, or else to the caller. */
kiln_tensor *kiln_scope_end(kiln_tensor *keep);

/* Facts. Nothing is evaluated, and all are thread-safe. A failed tensor has rank 0 and no type. */

/* KILN_OK, or the error that the tensor holds, whose text becomes kiln_error_message. */
kiln_status kiln_tensor_status(const kiln_tensor *tensor);

/* It lasts as long as the tensor. NULL for a scalar and for a failed tensor. */
kiln_backend *kiln_tensor_backend(const kiln_tensor *tensor);

kiln_type kiln_tensor_type(const kiln_tensor *tensor);
int kiln_tensor_rank(const kiln_tensor *tensor);

/* The tensor owns the array. */
const int64_t *kiln_tensor_shape(const kiln_tensor *tensor);

/* The number of elements. */
int64_t kiln_tensor_size(const kiln_tensor *tensor);

/* Scalars */

/* An operand with no backend or type of its own, as a Python number is. Beside a tensor of its kind, or an
 * integer beside a float tensor, it takes that tensor's type; else the backend's type of its kind. An integer
 * that does not fit is an error. So is, where an op stores it as it is, a NaN or a number out of range for an
 * integer type, or a finite number that overflows a float type. A new value compiles nothing. */
kiln_tensor *kiln_scalar(double value);
kiln_tensor *kiln_scalar_int(int64_t value);

/* The same, for a number of any kind: also a bool, or a u64 past 2^63. */
kiln_tensor *kiln_scalar_number(kiln_number value);

/* In and out. Where a type is asked for, KILN_FLOAT and KILN_INT mean the backend's. */

/* Copies dense, row-major elements from the host, at once. */
kiln_tensor *kiln_from_host(kiln_backend *backend, const void *data, const int64_t *shape, int rank,
                            kiln_type type);

/* Evaluates the tensor, and copies its elements to the host in row-major order. They must be `size` bytes. */
kiln_status kiln_to_host(kiln_tensor *tensor, void *data, size_t size);

/* A tensor on the view's memory, with no copy. It retains the handle. While anyone else owns the handle, the
 * memory is *shared*: no op writes to it, and an op reads it as it is at the call. On a CPU the read is over
 * when the op returns, and on a GPU it is in the order of the client's stream. Only views see later writes.
 */
kiln_tensor *kiln_from_handle(kiln_backend *backend, const kiln_arg *view);

/* Evaluates the tensor, and describes its memory, which is shared until the caller releases `view->handle`.
 * Writes to it reach only the tensor and its views. The shape and strides are owned by the tensor. */
kiln_status kiln_to_handle(kiln_tensor *tensor, kiln_arg *view);

struct DLManagedTensorVersioned;

/* As kiln_from_handle. Unless it fails, it takes over `tensor`, and calls its deleter once nothing needs it.
 * The memory is always shared, even if it is flagged as read-only. */
kiln_tensor *kiln_from_dlpack(kiln_backend *backend, struct DLManagedTensorVersioned *tensor);

/* As kiln_to_handle, until the caller calls the result's deleter. No op ever writes to the memory again. The
 * result is flagged as read-only. */
kiln_status kiln_to_dlpack(kiln_tensor *tensor, struct DLManagedTensorVersioned **result);

/* The same elements on another backend. It evaluates them, and copies them unless the two share a server.
 * Then the memory is shared while both tensors last. */
kiln_tensor *kiln_to_backend(kiln_tensor *tensor, kiln_backend *backend);

/* A view of x, with the caller's promise that nobody writes x's shared memory while the view, or pending work
 * on it, lasts. Ops on it stay lazy, and fuse. */
kiln_tensor *kiln_assume_unchanged(kiln_tensor *x);

/* Running */

/* Launches what these tensors of one backend still need, and does not wait for it. Those that share work
 * come from one launch. If it fails, the tensors stay pending, and a later call may succeed. */
kiln_status kiln_evaluate(kiln_tensor *const *tensors, size_t count);

/* Writes each tensor to a view of the caller's memory, which has its type and shape, and any strides. The launch
 * that computes a pending tensor writes there and nowhere else, so the tensor stays pending. On a CPU the writes
 * are over when this returns, and on a GPU they are in the order of the client's stream. The destinations may
 * not overlap each other, nor memory that pending work reads under kiln_assume_unchanged. If the call is refused,
 * nothing is written; if it fails later, some elements may be. */
kiln_status kiln_evaluate_into(kiln_tensor *const *tensors, const kiln_arg *destinations, size_t count);

/* Launches the caller's own kernel at once, on one tensor or scalar for each parameter. The arguments do not
 * change: for each `out` or `inout` parameter, in order, `results` gets a tensor that starts as a copy of the
 * argument. Nothing is copied for one that comes from kiln_empty. Unless the client's variant names them,
 * `float` and `int` follow the tensors so declared that the kernel reads, or else those that it writes. */
kiln_status kiln_call(kiln_kernel *kernel, kiln_tensor *const *args, size_t arg_count, kiln_tensor **results,
                      size_t result_count);

#ifdef __cplusplus
}
#endif

#endif
