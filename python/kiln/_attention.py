"""Attention, for training and for serving."""

import math

from ._creation import arange
from ._errors import ArgumentError
from ._kiln import ops
from ._tensor import Tensor

__all__ = ["attention", "scaled_dot_product_attention"]


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """With `causal`, the last query sees every key, as a KV cache needs. Heads of the key may be grouped."""
    # To the library, a scale of 0 means the default.
    return ops.attention(query, key, value, mask, 0 if scale is None else scale or math.ulp(0), causal)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's form of `attention`: with `is_causal`, the first query sees only the first key.

    Grouped heads work whatever `enable_gqa` says.
    """
    if is_causal and attn_mask is not None:
        raise ArgumentError("scaled_dot_product_attention: attn_mask and is_causal exclude each other")
    if is_causal and min(query.ndim, key.ndim) >= 2 and query.shape[-2] != key.shape[-2]:
        queries, keys = (arange(x.shape[-2], device=x.device) for x in (query, key))
        return attention(query, key, value, queries[:, None] >= keys, scale=scale)
    return attention(query, key, value, attn_mask, causal=is_causal, scale=scale)
