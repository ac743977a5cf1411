/* Rows of python/ops.h. */
// clang-format off
OP(attention, "tttofb", T(0), T(1), T(2), T(3), OPTIONS(kiln_attention_options, .scale = REAL(4), .causal = FLAG(5)))
