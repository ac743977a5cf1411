/* What an op is written with. An op checks its operands, views them as its kernel wants them, and describes a
 * launch, which runs later with its neighbours fused into it:
 *
 *   extern const char row_sums_text[];
 *   static OpKernel row_sums = {.text = row_sums_text, .name = "row_sums"};
 *
 *   kiln_tensor *kiln_row_sums(kiln_tensor *x) {
 *     OpCall op;
 *     if (!op_begin(&op, "row_sums", TENSORS(x), NO_TENSORS))
 *       return op_end(&op, NULL);
 *     if (x->layout.rank != 2)
 *       return op_end(&op, op_fail(&op, "x must have rank 2"));
 *     kiln_tensor *y = op_empty(&op, x->layout.shape, 1, x->type);
 *     op_launch(&op, &(OpLaunch){&row_sums, x->type, TENSORS(x, y), .inlined = 1 << 0});
 *     return op_end(&op, y);
 *   }
 *
 * An op is a scope, so it releases nothing itself, and it may call other ops. No call needs checking: after
 * the first failure, the rest do nothing and return a failed tensor of rank 0, and op_end returns that
 * failure. */
#ifndef KILN_TENSOR_OP_H
#define KILN_TENSOR_OP_H

#include "base/status.h"
#include "ir/type.h"
#include "tensor/layout.h"
#include "tensor/traits.h"

#include <kiln/tensor.h>
#include <stdatomic.h>

struct kiln_tensor {
  kiln_type type;
  Strided layout;        /* This is how it will lie in memory once it is evaluated. */
  kiln_backend *backend; /* NULL for a scalar or a failure */

  /* The rest belongs to graph/. */
  struct GraphNode *node;
  Literal scalar;
  bool allows_out_of_range;
  kiln_status status;
  const char *message;
  atomic_long owners;
  int scope;
  kiln_tensor *next_in_scope;
};

typedef struct Tensors {
  kiln_tensor *const *items;
  size_t count;
} Tensors;

#define TENSORS(...) ((Tensors){KILN_TENSORS(__VA_ARGS__)})
#define NO_TENSORS ((Tensors){0})

static inline int64_t size_of(const kiln_tensor *x) {
  return layout_size(&x->layout);
}

/* Whether it comes from kiln_scalar. */
static inline bool is_scalar(const kiln_tensor *x) {
  return x->scalar.element != KILN_NO_TYPE;
}

/* Calls and errors */

enum { MAX_SHOWN_OPERANDS = 8 };

typedef struct OpCall {
  kiln_backend *backend;
  const DeviceTraits *device;
  kiln_type float_type, int_type, bool_type; /* The backend's. */

  /* The rest belongs to graph/, and only the outermost call's `reads_shared` to `first_serial` count. */
  bool reads_shared;
  bool updates; /* A result may take over an operand's memory, once the caller has let go of that. */
  kiln_tensor *failure;
  uint64_t first_serial; /* Of the nodes that the call has made. */
  const char *name;
  struct OpCall *outermost;
  const kiln_tensor *last_view;
  size_t operand_count;
  const kiln_tensor *shown[MAX_SHOWN_OPERANDS]; /* The first operands, for error messages. */
} OpCall;

/* Returns false if an operand is NULL or has failed, or they do not share a backend. `optional` ones may be
 * NULL. op_end must follow in either case. */
bool op_begin(OpCall *op, const char *name, Tensors operands, Tensors optional);

/* For an op with no operand. */
bool op_begin_on(OpCall *op, const char *name, kiln_backend *backend);

/* Returns the op's first failure, or else `result`, for the op's caller to own. */
kiln_tensor *op_end(OpCall *op, kiln_tensor *result);

/* For several results, which replace those in the array. Each is a failed tensor if the op has failed. */
kiln_status op_end_all(OpCall *op, kiln_tensor **results, size_t count);

/* As op_end_all, but gives up to 5 results to those of `wanted` that are not NULL, and drops the others. */
kiln_status op_end_wanted(OpCall *op, kiln_tensor *const *results, kiln_tensor **const *wanted, int count);

/* Fails with KILN_ERROR_ARGUMENT. The text follows a prefix such as "conv(f32[1, 3, 8, 8], f32[4, 2, 3, 3]):
 * ", which names the op that the user called, even from within another. */
kiln_tensor *op_fail(OpCall *op, const char *format, ...) PRINTF_LIKE(2);

/* Fails with a status other than KILN_OK and this thread's message, unless the op has failed already. */
void op_fail_with(OpCall *op, kiln_status status);

/* The same, but the message gains no prefix, since it is another call's. KILN_OK does nothing. */
void op_fail_as_is(OpCall *op, kiln_status status);

static inline bool op_ok(const OpCall *op) {
  return !op->outermost->failure;
}

/* Fails unless `status` is KILN_OK. Returns op_ok. */
static inline bool op_check(OpCall *op, kiln_status status) {
  if (status != KILN_OK)
    op_fail_with(op, status);
  return status == KILN_OK && op_ok(op);
}

/* "[2, 3]". The text lasts until the end of the full expression that makes it. */
typedef struct ShapeText {
  char text[8 + 22 * KILN_MAX_RANK];
} ShapeText;
ShapeText shape_text(const int64_t *shape, int rank);

/* Checks. Each fails the op and returns false if its subject is wrong. */

/* Makes a negative axis count from the end. */
bool op_axis(OpCall *op, int *axis, int rank);

/* Gives one bit for each axis, or for all with KILN_ALL_AXES. None may repeat. */
bool op_axes(OpCall *op, const int *axes, int count, int rank, unsigned *mask);

/* A shape must have a rank of up to 8, no negative size, and fewer than 2^60 elements. */
bool op_shape(OpCall *op, const int64_t *shape, int rank);

/* Fails for a result whose size is past that limit, and perhaps past any that a shape can hold. */
kiln_tensor *op_too_large(OpCall *op);

/* Resolves KILN_FLOAT and KILN_INT. */
bool op_type(OpCall *op, kiln_type *type);

/* `kinds` has KIND_FLOAT, KIND_INTEGER and so on. `what` is the operand's name. */
bool op_kind(OpCall *op, const kiln_tensor *x, int kinds, const char *what);

/* The type in which they meet, and the shape that they broadcast to. NULL items are skipped. */
bool op_common_type(OpCall *op, Tensors tensors, kiln_type *type);
bool op_common_shape(OpCall *op, Tensors tensors, Strided *dense);

/* Views and elementwise work. The public ops serve as well: kiln_reshape, kiln_permute_dims, kiln_slice... */

/* x's elements under another layout, which must reach only elements that x's does. An op that ends with this
 * gives views, which see writes to shared memory. Any other result is a value, even if it is an operand. */
kiln_tensor *op_view(OpCall *op, kiln_tensor *x, const Strided *layout);

/* A cast that fuses into any launch, even with fusion off. A scalar becomes a tensor of rank 0. */
kiln_tensor *op_cast(OpCall *op, kiln_tensor *x, kiln_type type);

/* Fails if the type could hold the number only by wrapping, by saturating, or as an infinity that it is
 * not. */
bool op_fits(OpCall *op, const kiln_tensor *scalar, kiln_type type);

/* op_cast for a value that is stored as it is, which must fit if it is a scalar. */
kiln_tensor *op_stored_value(OpCall *op, kiln_tensor *x, kiln_type type);

/* A mask, which must have the type bool or the backend's bool type, as bool. */
kiln_tensor *op_mask(OpCall *op, kiln_tensor *mask);

/* `value` as a tensor of rank 0 and of exactly that type. It reaches a kernel as a scalar argument. */
kiln_tensor *op_constant(OpCall *op, kiln_number value, kiln_type type);

/* The i64 tensor 0, 1, 2... in row-major order. A fused kernel computes it rather than loading it. */
kiln_tensor *op_iota(OpCall *op, const int64_t *shape, int rank);

/* A kernel or a function in an embedded file, which is parsed on first use. It must be static. */
typedef struct OpKernel {
  const char *text, *name;
  bool is_untimed; /* The best-ranked configuration is good enough for all sizes, so no other is compiled. */
  _Atomic(const struct Routine *) routine;
} OpKernel;

/* Applies a `fn` to up to 8 operands, which broadcast together. Each arrives in its own type, except that f16
 * and bf16 arrive as f32, and a scalar as f64, i64 or bool. The result is cast to `type`. The function may
 * get scalars or tiles of any shape, and must not mention `float`, `int` or `wide`. NULL is a plain cast. */
kiln_tensor *op_pointwise(OpCall *op, OpKernel *function, kiln_type type, Tensors operands);

/* Joins tensors whose other axes agree, in that type. Up to 8 go through op_concat_few, which always fuses with
 * the work before and after it, at the cost of computing every part for each element. */
kiln_tensor *op_concat(OpCall *op, Tensors parts, int axis, kiln_type type);
kiln_tensor *op_concat_few(OpCall *op, Tensors given, int axis, kiln_type type);

/* Launches */

/* A dense, row-major tensor for launches to write. It starts with unspecified contents, as zeros, or with x's
 * elements; in that case it takes over x's memory if nothing else needs x by the time that it is
 * evaluated. */
kiln_tensor *op_empty(OpCall *op, const int64_t *shape, int rank, kiln_type type);
kiln_tensor *op_zeros(OpCall *op, const int64_t *shape, int rank, kiln_type type);
kiln_tensor *op_copy(OpCall *op, kiln_tensor *x);

typedef struct OpDefine {
  const char *name; /* It must be a string literal. */
  int64_t value;
} OpDefine;

typedef struct OpDefines {
  const OpDefine *items;
  int count;
} OpDefines;

#define DEFINES(...) ((OpDefines){(OpDefine[]){__VA_ARGS__}, COUNT_OF(((OpDefine[]){__VA_ARGS__}))})

/* An axis as a kernel indexes it. See tensor/graph/bounds.h. */
typedef struct BoundsCheck {
  const char *op; /* NULL if the kernel need check nothing */
  int64_t size;
  int64_t wrap; /* Adding this to a negative index makes it a position. */
  /* If this is not NULL, a fault is KILN_ERROR_ARGUMENT with this text, and names no index. */
  const char *problem;
  kiln_type index_type;
} BoundsCheck;

/* Kernels count on infinities, which f8e4m3 lacks. So they read an 8-bit float as f16, which holds it exactly. */
static inline kiln_type seen_by_kernels(kiln_type type) {
  return is_fp8(type) ? KILN_F16 : type;
}

typedef struct OpLaunch {
  OpKernel *kernel;

  /* What `float` means in the kernel, of whatever kind. `wide` is then its accumulator: f32, f64, u64 for an
   * unsigned type, or else i64. `int` is i64. But a tensor parameter that is declared with any of the three
   * loads and stores its own argument's type, unconverted. This type and the inputs' go through seen_by_kernels. */
  kiln_type type;

  /* One for each parameter; a scalar parameter's comes from kiln_scalar. An `out` or `inout` parameter takes
   * any view of what op_empty, op_zeros or op_copy gave. Several launches may write one of those, and they
   * run in order, until the first op that reads it. */
  Tensors args;

  /* One bit for each input, by parameter, whose elements are read about once. Pending elementwise work on it
   * is done in its loads; out of bounds they still give 0 or their `else`. Elementwise work that follows is
   * done in the stores of any `out` parameter that views all of an op_empty. */
  uint64_t inlined;

  OpDefines defines; /* These give values to `const` and `tune` names, and pin knobs. */

  /* For a kernel that ends in the parameters `out faults: i64[F], slot: i64`, which `args` leaves out. */
  const BoundsCheck *check;
} OpLaunch;

/* Nothing in `launch` is kept but its kernel. Nothing runs if all that it writes is empty. */
void op_launch(OpCall *op, const OpLaunch *launch);

/* Writes x, broadcast and cast, into a view that op_launch could write. Pending work on x fuses into that. */
void op_store(OpCall *op, kiln_tensor *view, kiln_tensor *x);

/* One algorithm for an op's result, which may use any launches and other ops. */
typedef struct Algorithm {
  const char *name;
  kiln_tensor *(*build)(OpCall *op, const void *context);
} Algorithm;

/* Builds the result by the fastest of up to 16 algorithms, of which the likeliest comes first. The first call
 * for `name` with these algorithms, and with the types, layouts and bucketed sizes of `key`, times them there
 * and then. */
kiln_tensor *op_choose(OpCall *op, const char *name, Tensors key, const Algorithm *algorithms, int count,
                       const void *context);

typedef kiln_tensor *Derive(OpCall *op, kiln_tensor *x, const void *options);

/* Gives derive(op, x, options), such as a weight in the order that a kernel wants. If x is in memory that
 * nobody can write, the result is computed once and kept for as long as x is, so it must depend on nothing
 * but x and the `size` bytes of the options, which may have no padding. A trace derives it once too. */
kiln_tensor *op_memoized(OpCall *op, kiln_tensor *x, Derive *derive, const void *options, size_t size);

/* Evaluates x now. For ops whose result's shape depends on data, kiln_to_host works within an op too. */
bool op_evaluate_now(OpCall *op, kiln_tensor *x);

/* Reserves `count` positions of the backend's random stream. Gives the seed and the first, as i64 operands
 * for op_pointwise. */
void op_random(OpCall *op, uint64_t count, kiln_tensor **seed, kiln_tensor **first);

/* Whether x is in a traced function, and so has no elements to read. */
bool is_traced(const kiln_tensor *x);

/* Indices */

/* Checks that the indices lie in -wrap to size - 1, as far as the host can, and returns what is left for a
 * kernel. Nothing is checked if they allow it, or if the op is not the one that the user called. */
BoundsCheck op_check_bounds(OpCall *op, kiln_tensor *indices, int64_t wrap, int64_t size);

/* Gives the indices. If there is something to check, it gives a copy of them from a launch that checks it. */
kiln_tensor *op_checked_copy(OpCall *op, kiln_tensor *indices, const BoundsCheck *check);

/* Where it pays, has a launch of its own do the check, and leaves none for the op's kernel. */
void op_check_apart(OpCall *op, kiln_tensor *indices, BoundsCheck *check);

/* Says that all of a new result lies in this range. Unless it `is_tight`, no element need be at either
 * end. */
void op_note_range(OpCall *op, kiln_tensor *result, int64_t least, int64_t greatest, bool is_tight);

/* Packed tensors, such as quantized ones */

/* Makes a pointwise op that is never stored. Every op takes it as an ordinary tensor: it is unpacked in the
 * loads of any launch, or into a temporary if a view defeats that. Views of it stay packed, and kiln_evaluate
 * and kiln_to_backend act on its parts. Up to 64 bytes of `scheme` are kept with it. */
kiln_tensor *op_pack(OpCall *op, OpKernel *unpack, kiln_type type, Tensors parts, const void *scheme,
                     size_t size);

/* NULL unless x is a packed tensor, or a view of one. */
const void *packed_scheme(const kiln_tensor *x);

/* Part `index` as op_pack had it, broadcast to the shape that they share. layout_compose(&x->layout,
 * &part->layout, ...) then gives the part as x views it, if strides can. */
kiln_tensor *op_packed_part(OpCall *op, kiln_tensor *x, int index);

#endif
