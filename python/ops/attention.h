/* Rows of python/ops.h. */
// clang-format off
#define ATTENTION_LETTERS "fbllbffooo"
#define ATTENTION(n) OPTIONS(kiln_attention_options, .scale = REAL(n), .causal = FLAG((n) + 1), \
  .window_before = LONG((n) + 2), .window_after = LONG((n) + 3), .aligns_starts = FLAG((n) + 4), .soft_cap = REAL((n) + 5), \
  .dropout = REAL((n) + 6), .seed = T((n) + 7), .query_offsets = T((n) + 8), .key_offsets = T((n) + 9))

OP(attention, "ttto" ATTENTION_LETTERS, T(0), T(1), T(2), T(3), ATTENTION(4))
OP_WITH_OUTPUTS(attention_with_lse, "ttto" ATTENTION_LETTERS, 2, T(0), T(1), T(2), T(3), ATTENTION(4), RESULT(0), RESULT(1))
OP_WITH_OUTPUTS(attention_backward, "ttttottob" ATTENTION_LETTERS, 4, T(0), T(1), T(2), T(3), T(4), T(5), T(6), T(7),
                ATTENTION(9), RESULT(0), RESULT(1), RESULT(2), FLAG(8) ? RESULT(3) : NULL)
OP(paged_attention, "ttttto" ATTENTION_LETTERS, T(0), T(1), T(2), T(3), T(4), T(5), ATTENTION(6))
