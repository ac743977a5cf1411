/* Attention's gradients. tensor/kernels/attention_backward.kiln explains the launches. */
#include "base/bits.h"
#include "tensor/ops/attention_problem.h"
#include "tensor/ops/windows.h"

#include <math.h>
#include <stdlib.h>

extern const char attention_backward_text[];
#define KERNEL(its_name) .text = attention_backward_text, .name = "attention_" its_name
static OpKernel row_terms = {KERNEL("row_terms"), .is_untimed = true};
static OpKernel grad_q_by_tiles = {KERNEL("grad_q")};
static OpKernel grad_kv_by_tiles = {KERNEL("grad_kv")};
static OpKernel redo_grad_q = {KERNEL("redo_grad_q"), .is_untimed = true};
static OpKernel redo_grad_kv = {KERNEL("redo_grad_kv"), .is_untimed = true};
static OpKernel grad_of_mask = {KERNEL("grad_mask"), .is_untimed = true};

enum {
  LEAST_TILED_HEADS = 40, /* Unless this many fit on chip, there are no dots and each row gets a program. */
  CHECKED_ROWS = 64,      /* Otherwise a program looks at this many rows' checksums. */
  MASK_INLINED = 1 << 6,
};

enum { GRAD_Q, GRAD_K, GRAD_V, GRAD_MASK, GRAD_COUNT };

typedef struct Backward {
  Attention a;
  kiln_tensor *grad, *levels, *deltas;
  kiln_tensor *excess; /* Its last axis is empty unless a mask is added. */
} Backward;

/* The arguments with which every kernel of a gradient starts. */
#define SHARED_ARGUMENTS(p, seen)                                                                            \
  (p)->a.q, (p)->a.k, (p)->a.v, (p)->grad, (p)->levels, (p)->deltas, (seen)->mask, (seen)->survey,           \
      (seen)->ranges, (p)->a.streams, (seen)->low, (seen)->high, kiln_scalar((p)->a.options.scale),          \
      kiln_scalar((p)->a.options.soft_cap), kiln_scalar((p)->a.options.dropout)

/* A number for each of the rows of each head. Each head's start on 16 bytes, as TMA needs. */
static kiln_tensor *row_values(OpCall *op, const Attention *a, int64_t heads, int64_t rows) {
  kiln_tensor *padded =
      op_empty(op, KILN_SHAPE(a->batch, heads, round_up(rows, 4)), accumulator_type(a->type));
  return kiln_slice(padded, 2, 0, rows, 1);
}

static void find_row_terms(OpCall *op, Backward *p, kiln_tensor *output, kiln_tensor *lse,
                           kiln_tensor *grad_lse) {
  const Attention *a = &p->a;
  const int64_t rows[] = {a->batch, a->heads, a->queries};
  bool has_bias = a->mask && is_float(a->mask->type);
  p->levels = row_values(op, a, a->heads, a->queries);
  p->deltas = row_values(op, a, a->heads, a->queries);
  p->excess = row_values(op, a, a->heads, has_bias ? a->queries : 0);
  kiln_tensor *zero = op_cast(op, kiln_scalar(0), lse->type);
  op_launch(op,
            &(OpLaunch){&row_terms, a->type,
                        TENSORS(p->grad, with_one_batch_axis(a, output), kiln_reshape(lse, rows, 3),
                                grad_lse ? kiln_reshape(grad_lse, rows, 3) : kiln_broadcast_to(zero, rows, 3),
                                p->levels, p->deltas),
                        .defines = DEFINES({"FORM", has_bias ? FORM_BIAS : 0})});
}

/* The operands' gradients */

/* An empty gradient for `x`, which views `operand`. Its heads and its rows lie in x's order. It is wide if it
 * has yet to be summed over a broadcast. */
static kiln_tensor *empty_gradient(OpCall *op, const kiln_tensor *x, const kiln_tensor *operand) {
  const int64_t *shape = x->layout.shape;
  kiln_type type = size_of(x) == size_of(operand) ? operand->type : accumulator_type(x->type);
  if (llabs(x->layout.strides[1]) >= llabs(x->layout.strides[2]))
    return op_empty(op, shape, 4, type);
  return kiln_transpose(op_empty(op, KILN_SHAPE(shape[0], shape[2], shape[1], shape[3]), type), 1, 2);
}

/* Gives a gradient of rank 4 the scores' leading axes if it has the whole batch, and then sums it over those
 * along which its operand is broadcast. */
static kiln_tensor *summed_like(OpCall *op, const Attention *a, kiln_tensor *gradient,
                                const kiln_tensor *operand) {
  if (!op_ok(op))
    return gradient;
  Strided whole = a->scores;
  int axes[KILN_MAX_RANK], count = 0;
  for (int axis = 0; axis < whole.rank; axis++) {
    int back = axis - whole.rank;
    if (back >= -3 || from_end(gradient, -4) != a->batch)
      whole.shape[axis] = from_end(gradient, back);
    if (whole.shape[axis] != from_end(operand, back))
      axes[count++] = axis;
  }
  gradient = kiln_reshape(gradient, whole.shape, whole.rank);
  if (count)
    gradient = kiln_sum(gradient, axes, count, true);
  return kiln_reshape(op_cast(op, gradient, operand->type), operand->layout.shape, operand->layout.rank);
}

static bool fits_tiles(const OpCall *op, const Attention *a) {
  return fits_heads(op, a, LEAST_TILED_HEADS);
}

static bool may_redo(const OpCall *op, const Attention *a, const Visibility *seen) {
  return !fits_tiles(op, a) || seen->form & FORM_MAY_HIDE;
}

/* With no tiles, every row is to be done by itself. */
static kiln_tensor *checksums_for(OpCall *op, const Attention *a, const Visibility *seen,
                                  const kiln_tensor *gradient) {
  int64_t heads = from_end(gradient, -3), rows = from_end(gradient, -2);
  if (fits_tiles(op, a))
    return row_values(op, a, heads, may_redo(op, a, seen) ? rows : 0);
  return kiln_broadcast_to(op_cast(op, kiln_scalar(NAN), accumulator_type(a->type)),
                           KILN_SHAPE(a->batch, heads, rows));
}

/* Runs one gradient's kernels: that of tiles, and then the one that redoes rows. */
static void launch_both(OpCall *op, const Attention *a, const Visibility *seen, OpKernel *const kernels[2],
                        Tensors args) {
  if (fits_tiles(op, a))
    op_launch(op,
              &(OpLaunch){kernels[0], a->type, args, .inlined = MASK_INLINED,
                          .defines = DEFINES({"FORM", seen->form}, {"WIDE_HEADS", has_wide_heads(op, a)})});
  if (may_redo(op, a, seen))
    op_launch(op, &(OpLaunch){kernels[1], a->type, args, .inlined = MASK_INLINED,
                              .defines = DEFINES({"FORM", seen->form},
                                                 {"ROWS", fits_tiles(op, a) ? CHECKED_ROWS : 1})});
}

static kiln_tensor *query_gradient(OpCall *op, const Backward *p, const Visibility *seen,
                                   const kiln_tensor *q) {
  kiln_tensor *dq = empty_gradient(op, p->a.q, q);
  launch_both(op, &p->a, seen, (OpKernel *[]){&grad_q_by_tiles, &redo_grad_q},
              TENSORS(SHARED_ARGUMENTS(p, seen), dq, p->excess, checksums_for(op, &p->a, seen, dq)));
  return summed_like(op, &p->a, dq, q);
}

static void key_gradients(OpCall *op, const Backward *p, const kiln_tensor *k, const kiln_tensor *v,
                          kiln_tensor **grads) {
  Visibility seen = attention_visibility(op, &p->a, true, true);
  kiln_tensor *dk = empty_gradient(op, p->a.k, k), *dv = empty_gradient(op, p->a.v, v);
  launch_both(op, &p->a, &seen, (OpKernel *[]){&grad_kv_by_tiles, &redo_grad_kv},
              TENSORS(SHARED_ARGUMENTS(p, &seen), p->excess, dk, dv, checksums_for(op, &p->a, &seen, dk)));
  grads[GRAD_K] = summed_like(op, &p->a, dk, k);
  grads[GRAD_V] = summed_like(op, &p->a, dv, v);
}

/* The kernel sums over the batch, the heads or the queries where the mask has one for all. */
static kiln_tensor *mask_gradient(OpCall *op, const Backward *p, const Visibility *seen,
                                  const kiln_tensor *mask) {
  const Attention *a = &p->a;
  bool has_batch = false;
  for (int axis = -4; axis >= -mask->layout.rank; axis--)
    has_batch |= from_end(mask, axis) != 1;
  const int64_t shape[] = {has_batch ? a->batch : 1, from_end(mask, -3), from_end(mask, -2), a->keys};
  kiln_tensor *gradient = op_empty(op, shape, 4, accumulator_type(a->type));
  op_launch(op, &(OpLaunch){&grad_of_mask, a->type, TENSORS(SHARED_ARGUMENTS(p, seen), p->excess, gradient),
                            .inlined = MASK_INLINED, .defines = DEFINES({"FORM", seen->form})});
  return summed_like(op, a, gradient, mask);
}

/* The op */

static bool check_results(OpCall *op, const Attention *a, const kiln_tensor *grad, const kiln_tensor *output,
                          const kiln_tensor *lse, const kiln_tensor *grad_lse) {
  Strided shape = a->scores, rows = a->scores;
  shape.shape[shape.rank - 1] = from_end(a->v, -1);
  rows.rank--;
  kiln_type wide = accumulator_type(a->type);
  return op_expect(op, grad, "grad", a->type, &shape) &&
         op_expect(op, output, "the output", a->type, &shape) && op_expect(op, lse, "lse", wide, &rows) &&
         (!grad_lse || op_expect(op, grad_lse, "grad_lse", wide, &rows));
}

kiln_status kiln_attention_backward(kiln_tensor *grad, kiln_tensor *q, kiln_tensor *k, kiln_tensor *v,
                                    kiln_tensor *mask, kiln_tensor *output, kiln_tensor *lse,
                                    kiln_tensor *grad_lse, const kiln_attention_options *options,
                                    kiln_tensor **grad_q, kiln_tensor **grad_k, kiln_tensor **grad_v,
                                    kiln_tensor **grad_mask) {
  OpCall op;
  Backward p;
  kiln_tensor **wanted[GRAD_COUNT] = {grad_q, grad_k, grad_v, grad_mask}, *grads[GRAD_COUNT] = {0};
  if (attention_begin(&op, "attention_backward", TENSORS(grad, q, k, v, output, lse), TENSORS(mask, grad_lse),
                      options, &p.a)) {
    if (grad_mask && !(mask && is_float(mask->type)))
      op_fail(&op, "there is no float mask to give the gradient of");
    else if (p.a.options.dropout > 0 && !p.a.options.seed)
      op_fail(&op, "dropout needs the seed of the forward pass");
  }
  if (!op_ok(&op) || !attention_prepare(&op, &p.a, q, k, v, mask, NULL) ||
      !check_results(&op, &p.a, grad, output, lse, grad_lse))
    return op_end_wanted(&op, grads, wanted, GRAD_COUNT);

  p.grad = with_one_batch_axis(&p.a, grad);
  find_row_terms(&op, &p, output, lse, grad_lse);
  Visibility seen = attention_visibility(&op, &p.a, false, true);
  grads[GRAD_Q] = query_gradient(&op, &p, &seen, q); /* Nothing runs unless this or `excess` is needed. */
  if (grad_k || grad_v)
    key_gradients(&op, &p, k, v, grads);
  if (grad_mask)
    grads[GRAD_MASK] = mask_gradient(&op, &p, &seen, mask);
  return op_end_wanted(&op, grads, wanted, GRAD_COUNT);
}
