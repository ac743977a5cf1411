/* Scaled dot-product attention. */
#ifndef KILN_TENSOR_ATTENTION_H
#define KILN_TENSOR_ATTENTION_H

#include <kiln/tensor/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero in a field means its default, and so do NULL options.
 *
 * Query l of L stands at the position l + S - L among the S keys, so the last query stands at the last key, as
 * a KV cache needs. The work on keys that `causal`, the window or the offsets rule out is skipped. */
typedef struct kiln_attention_options {
  size_t size;  /* sizeof(kiln_attention_options) */
  double scale; /* 1 / sqrt(D) by default */
  bool causal;  /* a query sees no key past its position */

  /* A query sees this many keys at most that end at its position, and that start there. Both counts include
   * the key at that position, so a causal window of W keys has a `window_before` of W. */
  int64_t window_before, window_after;

  bool aligns_starts; /* query l stands at the position l, as with PyTorch's `is_causal` */
  double soft_cap;    /* each scaled product x becomes soft_cap * tanh(x / soft_cap), before the mask */

  /* Each weight becomes 0 with this probability, and the others are divided by 1 - dropout. Which are dropped
   * depends only on the shape of the scores and on `seed`, an integer scalar or tensor of one element. By
   * default each call draws a seed from the backend's random stream. For training, draw one with kiln_uniform,
   * and give it to both passes. */
  double dropout;
  kiln_tensor *seed;

  /* Packed sequences. Both have N + 1 integers, and sequence n has the queries from query_offsets[n] to before
   * query_offsets[n + 1], which see only its own keys. Positions count within each sequence. By default the
   * keys have the queries' offsets. A query outside every sequence sees no key. Offsets that are negative,
   * decrease or pass L or S are KILN_ERROR_ASSERTION when the op runs. */
  kiln_tensor *query_offsets, *key_offsets;
} kiln_attention_options;

/* softmax(q k' * scale + mask) v, for q[..., H, L, D], k[..., G, S, D] and v[..., G, S, E] of one rank, which
 * may be 2. The result is [..., H, L, E]. Leading axes broadcast, and each of the G heads serves H / G
 * neighbouring heads of q.
 *
 * `mask` may be NULL, and broadcasts to [..., H, L, S]. A bool one is true where a query sees a key, and a
 * float one is added. A key that false, -inf or an option hides has no effect, even if it or its value is NaN
 * or infinite. A query that sees no key gives zeros.
 *
 * For a KV cache, pass the filled slices of longer tensors. The weights may be rounded to the result's type.
 */
kiln_tensor *kiln_attention(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v, kiln_tensor *mask,
                            const kiln_attention_options *options);

/* Also gives each query's log(sum(exp(scores))) before dropout, as [..., H, L], in f64 for f64 and otherwise
 * in f32. It is -inf for a query that sees no key. Either result may be NULL. */
kiln_status kiln_attention_with_lse(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v, kiln_tensor *mask,
                                    const kiln_attention_options *options, kiln_tensor **output,
                                    kiln_tensor **lse);

/* The gradients of kiln_attention_with_lse, from its operands, options and results, and from those results'
 * gradients: `grad`, and `grad_lse` unless it is NULL. Each has its operand's shape and type, and is computed
 * unless its pointer is NULL. `grad_mask` needs a float mask, and dropout needs the forward pass's seed.
 *
 * The scores are never in memory, and results repeat. What is hidden adds nothing to any gradient, even if it
 * is NaN or infinite. The weights and their gradients may be rounded to the output's type. */
kiln_status kiln_attention_backward(kiln_tensor *grad, kiln_tensor *q, kiln_tensor *k, kiln_tensor *v,
                                    kiln_tensor *mask, kiln_tensor *output, kiln_tensor *lse,
                                    kiln_tensor *grad_lse, const kiln_attention_options *options,
                                    kiln_tensor **grad_q, kiln_tensor **grad_k, kiln_tensor **grad_v,
                                    kiln_tensor **grad_mask);

/* kiln_attention of q[B, H, L, D] on a paged cache, k[PAGES, G, T, D] and v[PAGES, G, T, E], whose pages hold T
 * tokens each. It is fastest for a few queries. Sequence b has lengths[b] keys, of which number s is token
 * s % T of the page pages[b, s / T]. The mask broadcasts to [B, H, L, SLOTS * T], for pages[B, SLOTS]. The
 * options may have neither offsets nor `aligns_starts`.
 *
 * Only the pages of keys that a query's position and window take in are read, and the table's other entries
 * may hold anything. A page out of range among those is KILN_ERROR_INDEX, and a length that is negative or past
 * SLOTS * T is KILN_ERROR_ASSERTION, both when the op runs. */
kiln_tensor *kiln_paged_attention(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v, kiln_tensor *pages,
                                  kiln_tensor *lengths, kiln_tensor *mask,
                                  const kiln_attention_options *options);

#ifdef __cplusplus
}
#endif

#endif
