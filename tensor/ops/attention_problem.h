/* What attention's forward and backward ops share: their checked operands, viewed as the kernels take them. */
#ifndef KILN_TENSOR_OPS_ATTENTION_PROBLEM_H
#define KILN_TENSOR_OPS_ATTENTION_PROBLEM_H

#include "tensor/op.h"

/* The bits of the kernels' constant FORM. tensor/kernels/attention_scores.kiln tests the same ones. */
typedef enum AttentionForm {
  FORM_LOW = 1 << 0,  /* A row sees no column before its own number plus `low`. */
  FORM_HIGH = 1 << 1, /* It sees none from its own number plus `high` on. */
  FORM_PACKED = 1 << 2,
  FORM_BOOL_MASK = 1 << 3,
  FORM_BIAS = 1 << 4, /* The mask is added. */
  FORM_ONE_MASK_ROW = 1 << 5,
  FORM_ONE_MASK_COLUMN = 1 << 6,
  FORM_SURVEYED = 1 << 7,
  FORM_CAP = 1 << 8,
  FORM_DROPOUT = 1 << 9,
  FORM_PAGED = 1 << 10,
  FORM_HEADS_ABREAST = 1 << 11,
  FORM_MAY_HIDE = FORM_LOW | FORM_HIGH | FORM_PACKED | FORM_BOOL_MASK | FORM_BIAS,
} AttentionForm;

typedef struct Attention {
  kiln_attention_options options; /* Its scale is never 0, and its window takes in `causal`. */
  Strided scores;                 /* This has the shape that the caller sees, [..., H, L, S]. */
  int64_t batch, heads, queries, keys;
  kiln_type type;
  bool is_paged;
  kiln_tensor *q, *k, *v; /* Each has rank 4, and that type. */
  kiln_tensor *mask;      /* NULL, or of rank 4, with size 1 on each axis along which it repeats. */
  kiln_tensor *streams;   /* Dropout's, one for each query. */
  kiln_tensor *unused;    /* Its views stand in for the operands of features that are off. */
} Attention;

/* What tells a kernel which columns each row of the scores sees. The survey is only for `by_tiles`. */
typedef struct Visibility {
  int form; /* This has the whole problem's bits. */
  kiln_tensor *mask, *survey, *ranges, *low, *high;
} Visibility;

/* op_begin, which also takes in the options and their tensors. There are up to 2 `optional` operands. */
bool attention_begin(OpCall *op, const char *name, Tensors operands, Tensors optional,
                     const kiln_attention_options *options, Attention *a);

/* Checks the operands and the options, and fills in the rest of `a`. `pages` is NULL, or a page table of
 * rank 2. */
bool attention_prepare(OpCall *op, Attention *a, kiln_tensor *q, kiln_tensor *k, kiln_tensor *v,
                       kiln_tensor *mask, const kiln_tensor *pages);

/* The size of an axis, counted from the end. An axis that x lacks has size 1. */
static inline int64_t from_end(const kiln_tensor *x, int axis) {
  return x->layout.rank + axis >= 0 ? x->layout.shape[x->layout.rank + axis] : 1;
}

/* Broadcasts x's leading axes to the scores', and merges them into one. */
kiln_tensor *with_one_batch_axis(const Attention *a, kiln_tensor *x);

/* The bytes of a key and a value in a GPU's tiles. */
int64_t head_bytes(const Attention *a);

/* Whether that many keys and values fit on chip. */
static inline bool fits_heads(const OpCall *op, const Attention *a, int count) {
  return head_bytes(a) <= op->device->tile_bytes / count;
}

/* Whether the larger tiles may not fit. */
static inline bool has_wide_heads(const OpCall *op, const Attention *a) {
  return !fits_heads(op, a, 300);
}

kiln_tensor *unused_operand(const Attention *a, const int64_t *shape, int rank);

/* The rows are the queries, or the keys if `is_transposed`. Only kernels that work `by_tiles` of one head gain
 * from a survey of the mask. */
Visibility attention_visibility(OpCall *op, const Attention *a, bool is_transposed, bool by_tiles);

#endif
