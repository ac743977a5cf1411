/* Tensor ops on random arguments: operands that are missing, failed, foreign, empty or vast, and numbers from
 * the ends of their range. Each call gives an error that names the op, or a tensor that can be read. */
#include "tests/faults/faults.h"
#include "tests/kernels/data.h"

#include <inttypes.h>
#include <kiln/tensor.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SMALL = 512, LIST = KILN_MAX_RANK + 2, CALLS_IN_TRIAL = 2000 };

static uint64_t state;
static kiln_backend *backend, *other_backend;

/* What the operands of one call mostly have in common, so that it gets past the first checks. */
static struct {
  int rank;
  int64_t sizes[LIST];
  kiln_type type;
  bool has_failed_operand, is_slow;
} call;

/* Arguments */

static int below(int bound) {
  return (int)(next_random(&state) % (uint64_t)bound);
}

#define AMONG(T, ...) (((const T[]){__VA_ARGS__})[below(COUNT_OF(((const T[]){__VA_ARGS__})))])
#define POWER(exponent) (INT64_C(1) << (exponent))

static bool is_wild(void) {
  return below(16) == 0;
}

static int64_t vast_number(void) {
  return AMONG(int64_t, POWER(20), INT32_MAX, POWER(31), POWER(32), POWER(59), POWER(60) - 1, POWER(62));
}

static int64_t any_number(void) {
  return !is_wild() ? AMONG(int, 0, 1, 1, 1, 2, 2, 3)
         : below(2) ? vast_number()
                    : AMONG(int64_t, -1, -2, -POWER(59), INT64_MIN, INT64_MAX);
}

static double any_real(void) {
  return below(4) ? below(5) / 2.0 : AMONG(double, -1, 1e-320, 0x1p53, 0x1p63, -1e308, 1e308, INFINITY, NAN);
}

static int any_int(int bound) {
  return is_wild() ? AMONG(int, -1, -9, bound, 255, INT32_MIN, INT32_MAX) : below(bound ? bound : 1);
}

static kiln_type any_type(void) {
  return below(8) ? call.type : (kiln_type)any_int(KILN_WIDE + 1);
}

static kiln_tensor *filled(const int64_t *shape, int rank, kiln_type type) {
  static const double zeros[SMALL];
  kiln_backend *owner = below(200) ? backend : other_backend;
  kiln_tensor *x = kiln_ones(owner, shape, rank, type);
  call.is_slow |= kiln_tensor_size(x) > SMALL;
  return kiln_tensor_size(x) > SMALL || below(2) ? x : kiln_from_host(owner, zeros, shape, rank, type);
}

static kiln_tensor *tensor_of(int rank, kiln_type type) {
  int64_t shape[LIST];
  rank = is_wild() ? below(KILN_MAX_RANK + 1) : rank;
  for (int axis = 0; axis < rank; axis++)
    shape[axis] = below(32) ? call.sizes[axis] : any_number();
  kiln_tensor *x = NULL;
  switch (below(64)) {
  case 0: break;
  case 1: x = kiln_scalar(any_real()); break;
  case 2: x = kiln_scalar_int(any_number()); break;
  case 3: /* with a scalar for its scale, nothing is evaluated */
    x = kiln_quantize(filled(shape, rank, type), kiln_scalar(1), NULL,
                      &(kiln_quantization){.size = sizeof(kiln_quantization)});
    break;
  case 4: x = kiln_flip(filled(shape, rank, type), KILN_ALL_AXES); break;
  default: x = filled(shape, rank, type);
  }
  call.has_failed_operand |= x && kiln_tensor_status(x) != KILN_OK;
  return x;
}

typedef struct Arguments {
  kiln_tensor *x, *y, *z, *indices, *vector; /* the last may be NULL */
  int64_t numbers[LIST];
  double reals[3];
  int axes[LIST], count, mode;
  kiln_type type;
  bool flag;
  kiln_attention_options attention;
  kiln_conv_options conv;
  kiln_window_options window;
  kiln_quantization scheme;
} Arguments;

static void draw_options(Arguments *a) {
  a->attention =
      (kiln_attention_options){sizeof a->attention,           .causal = a->flag,
                               .window_before = any_number(), .dropout = below(4) ? 0 : any_real(),
                               .seed = kiln_scalar_int(1),    .query_offsets = below(4) ? NULL : a->indices};
  a->conv = (kiln_conv_options){sizeof a->conv, .transposed = a->flag};
  a->conv.groups = below(4) ? 1 : any_number();
  a->window = (kiln_window_options){sizeof a->window, .ceil_mode = a->flag};
  for (int i = 0; i < KILN_MAX_SPATIAL_RANK; i++) {
    a->window.kernel_size[i] = below(2) ? 1 : any_number();
    a->window.stride[i] = a->conv.stride[i] = any_number();
    a->window.padding[i] = a->conv.padding[i] = below(3) ? 0 : any_number();
    a->window.dilation[i] = a->conv.dilation[i] = below(2) ? 0 : any_number();
    a->conv.output_padding[i] = below(8) ? 0 : any_number();
    call.is_slow |= a->window.kernel_size[i] > SMALL;
  }
  a->scheme = (kiln_quantization){sizeof a->scheme, .affine = a->flag, .axis = a->axes[0]};
  a->scheme.bits = is_wild() ? any_int(9) : AMONG(int, 0, 4, 8);
  a->scheme.granularity = (kiln_granularity)a->mode;
  a->scheme.group_size = a->mode == KILN_GRANULARITY_GROUP ? any_number() : 0;
}

static void draw_arguments(Arguments *a) {
  memset(&call, 0, sizeof call);
  call.rank = AMONG(int, 0, 1, 2, 2, 3, 3, 4, 4, 4, 5, 8);
  call.type = AMONG(kiln_type, KILN_F32, KILN_F32, KILN_F32, KILN_F16, KILN_I32, KILN_BOOL);
  for (int i = 0; i < LIST; i++) {
    call.sizes[i] = is_wild() ? vast_number() : is_wild() ? 0 : AMONG(int, 1, 1, 2, 2);
    a->numbers[i] = any_number();
    a->axes[i] = any_int(call.rank);
    a->reals[i % COUNT_OF(a->reals)] = any_real();
  }
  a->count = is_wild() ? AMONG(int, -1, INT32_MIN, LIST - 1) : AMONG(int, 1, 2, call.rank, call.rank - 2);
  a->mode = any_int(3);
  a->flag = below(2);
  a->type = any_type();
  a->x = tensor_of(call.rank, any_type());
  a->y = tensor_of(call.rank, any_type());
  a->z = tensor_of(call.rank, any_type());
  a->indices = tensor_of(below(2) ? call.rank : 1, KILN_I64);
  a->vector = below(2) ? NULL : tensor_of(1, any_type());
  draw_options(a);
}

/* Calls. Each row is an op and its arguments; the second list has those that return a status. */

#define X a->x
#define Y a->y
#define Z a->z
#define NUMBERS a->numbers, a->count
#define AXES a->axes, a->count
#define AXIS a->axes[0]

#define OPS(OP)                                                                                              \
  OP(zeros, backend, NUMBERS, a->type)                                                                       \
  OP(full, backend, NUMBERS, X, a->type)                                                                     \
  OP(arange, backend, a->reals[0], a->reals[1], a->reals[2], a->type)                                        \
  OP(uniform, backend, NUMBERS, a->reals[0], a->reals[1], a->type)                                           \
  OP(normal, backend, NUMBERS, a->reals[0], a->reals[1], a->type)                                            \
  OP(bernoulli, backend, NUMBERS, a->reals[0], a->type)                                                      \
  OP(astype, X, a->type)                                                                                     \
  OP(pow, X, Y)                                                                                              \
  OP(clip, X, a->vector, Z)                                                                                  \
  OP(where, X, Y, Z)                                                                                         \
  OP(masked_fill, X, Y, Z)                                                                                   \
  OP(prelu, X, a->vector)                                                                                    \
  OP(reshape, X, NUMBERS)                                                                                    \
  OP(permute_dims, X, AXES)                                                                                  \
  OP(broadcast_to, X, NUMBERS)                                                                               \
  OP(flip, X, AXES)                                                                                          \
  OP(slice, X, AXIS, a->numbers[0], a->numbers[1], a->numbers[2])                                            \
  OP(squeeze, X, AXES)                                                                                       \
  OP(expand_dims, X, AXIS)                                                                                   \
  OP(slice_assign, X, KILN_RANGES({AXIS, a->numbers[0], a->numbers[1], a->numbers[2]}), Y)                   \
  OP(concat, KILN_TENSORS(X, Y, Z), AXIS)                                                                    \
  OP(repeat, X, a->numbers[0], AXIS)                                                                         \
  OP(tile, X, NUMBERS)                                                                                       \
  OP(pad, X, NUMBERS, (kiln_pad_mode)a->mode, NULL)                                                          \
  OP(take, X, a->indices, AXIS)                                                                              \
  OP(take_along_axis, X, a->indices, AXIS)                                                                   \
  OP(index_add, X, a->indices, Y, AXIS)                                                                      \
  OP(scatter_add, X, a->indices, Y, AXIS)                                                                    \
  OP(embedding_backward, X, a->indices, a->numbers[0])                                                       \
  OP(sum, X, AXES, a->flag)                                                                                  \
  OP(var, X, AXES, a->reals[0], a->flag)                                                                     \
  OP(argmax, X, AXES, a->flag)                                                                               \
  OP(cumulative_sum, X, AXIS)                                                                                \
  OP(argsort, X, AXIS, a->flag)                                                                              \
  OP(matmul, X, Y)                                                                                           \
  OP(softmax, X, AXIS)                                                                                       \
  OP(layer_norm, X, a->vector, NULL, AXIS, a->reals[0])                                                      \
  OP(attention, X, Y, Z, a->vector, &a->attention)                                                           \
  OP(paged_attention, X, Y, Z, tensor_of(2, KILN_I32), a->indices, NULL, &a->attention)                      \
  OP(grouped_matmul, X, tensor_of(2 + a->flag, any_type()), a->indices)                                      \
  OP(quantize, X, a->vector, NULL, &a->scheme)                                                               \
  OP(from_quantized_parts, kiln_astype(X, a->flag ? KILN_U8 : KILN_I8), Y, NULL, &a->scheme, a->type)        \
  OP(conv, X, Y, a->vector, &a->conv)                                                                        \
  OP(conv_backward_input, Z, X, Y, &a->conv)                                                                 \
  OP(conv_backward_weight, Z, X, Y, &a->conv)                                                                \
  OP(deform_conv2d, X, Y, Z, a->vector, NULL, &a->conv)                                                      \
  OP(unfold, X, &a->window)                                                                                  \
  OP(max_pool, X, &a->window, &second)                                                                       \
  OP(max_pool_backward, Y, X, a->indices, &a->window)                                                        \
  OP(avg_pool, X, &a->window)                                                                                \
  OP(avg_pool_backward, Y, X, &a->window)                                                                    \
  OP(adaptive_max_pool, X, NUMBERS, NULL)                                                                    \
  OP(adaptive_avg_pool_backward, Y, X)                                                                       \
  OP(interpolate, X, NUMBERS, (kiln_interpolation)a->mode, a->flag)                                          \
  OP(interpolate_backward, Y, X, (kiln_interpolation)a->mode, a->flag)

#define STATUS_OPS(OP)                                                                                       \
  OP(attention_backward, X, X, Y, Y, a->vector, X, tensor_of(call.rank - (call.rank > 0), KILN_F32), NULL,   \
     &a->attention, NULL, &first, NULL, a->flag ? &second : NULL)                                            \
  OP(split, X, a->numbers, 1, AXIS, &first)                                                                  \
  OP(topk, X, a->numbers[0], AXIS, a->flag, &first, &second)                                                 \
  OP(calibrate, X, &a->scheme, &first, &second)

#define NUMBER(op, ...) OP_##op,
#define NAME(op, ...) #op,
typedef enum Op { OPS(NUMBER) STATUS_OPS(NUMBER) OP_KINDS } Op;
static const char *const names[] = {OPS(NAME) STATUS_OPS(NAME)};

static kiln_tensor *apply(Op op, const Arguments *a) {
  kiln_tensor *first = NULL, *second = NULL;
#define GIVE(op, ...)                                                                                        \
  case OP_##op: return kiln_##op(__VA_ARGS__);
#define GIVE_FIRST(op, ...)                                                                                  \
  case OP_##op: (void)kiln_##op(__VA_ARGS__); break;
  switch (op) {
    OPS(GIVE)
    STATUS_OPS(GIVE_FIRST)
  case OP_KINDS: break;
  }
  return first;
}

static void try_op(Op op) {
  static double elements[SMALL];
  Arguments arguments;
  draw_arguments(&arguments);
  if (call.is_slow && (op == OP_calibrate || op == OP_quantize || op == OP_from_quantized_parts))
    return; /* these evaluate their scales */
  kiln_tensor *result = apply(op, &arguments);
  kiln_status status = kiln_tensor_status(result);
  if (status != KILN_OK) {
    EXPECT(result &&
           (status == KILN_ERROR_ARGUMENT || status == KILN_ERROR_LIMIT || status == KILN_ERROR_INDEX));
    EXPECT(call.has_failed_operand || op == OP_from_quantized_parts ||
           strncmp(kiln_error_message(), names[op], strlen(names[op])) == 0);
    return;
  }
  int64_t size = kiln_tensor_size(result);
  EXPECT(size >= 0 && size < POWER(60));
  if (call.is_slow || size > SMALL)
    return;
  status = kiln_to_host(result, elements, (size_t)size * kiln_type_size(kiln_tensor_type(result)));
  bool is_bad_index = status == KILN_ERROR_INDEX || status == KILN_ERROR_ASSERTION;
  EXPECT(status == KILN_OK || (is_bad_index && strstr(kiln_error_message(), names[op])));
  faults->readings++;
}

static kiln_backend *open_backend(void) {
  kiln_client *client = NULL;
  kiln_backend *opened = NULL;
  EXPECT(kiln_client_open("interp", NULL, &client) == KILN_OK);
  EXPECT(kiln_backend_create(client, NULL, &opened) == KILN_OK);
  return opened;
}

static void make_calls(const void *end) {
  cap_memory_and_time();
  backend = open_backend();
  other_backend = open_backend();
  for (; faults->call < *(const long *)end; faults->call++) {
    state = (uint64_t)faults->call << 32;
    kiln_scope_begin();
    try_op((Op)(faults->call % OP_KINDS));
    kiln_scope_end(NULL);
  }
}

static void any_arguments_give_a_tensor_or_an_error(void) {
  long total = test_is_thorough() ? 200 * CALLS_IN_TRIAL : 4 * CALLS_IN_TRIAL, readings = 0;
  for (long next = 0; next < total; readings += faults->readings) {
    long end = next + CALLS_IN_TRIAL;
    int status = trial((Faults){.call = next}, make_calls, &end);
    CHECK_THAT(status == 0, "status %#x in call %ld, of %s", status, faults->call,
               names[faults->call % OP_KINDS]);
    next = faults->call + (status != 0);
  }
  CHECK(readings > total / 10);
}

const Test misuse_tests[] = {{"misuse/tensors", any_arguments_give_a_tensor_or_an_error, NULL}, {0}};
