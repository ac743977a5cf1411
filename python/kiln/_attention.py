"""Attention, for training and for serving."""

import math
from typing import NamedTuple, TypedDict, Unpack

from ._errors import ArgumentError
from ._kiln import ops, tuple_ops
from ._tensor import Tensor

__all__ = [
    "attention",
    "attention_backward",
    "attention_with_lse",
    "paged_attention",
    "scaled_dot_product_attention",
]


class Options(TypedDict, total=False):
    """The keywords that `attention` describes."""

    causal: bool
    scale: float | None
    window_size: tuple[int, int]
    aligns_starts: bool
    soft_cap: float | None
    dropout_p: float
    seed: Tensor | int | None
    query_offsets: Tensor | None
    key_offsets: Tensor | None


def _in_order(name: str, options: Options) -> tuple[object, ...]:
    """As the bindings take them. To the library 0 means a default, and a window counts its own position."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{name}() got an unexpected keyword argument '{min(unknown)}'")
    scale, window = options.get("scale"), options.get("window_size", (-1, -1))
    if not isinstance(window, tuple | list) or len(window) != 2 or min(window) < -1:
        raise ArgumentError(f"{name}: window_size must be two sizes of at least -1, not {window}")
    return (
        0 if scale is None else scale or math.ulp(0),
        options.get("causal", False),
        window[0] + 1,
        window[1] + 1,
        options.get("aligns_starts", False),
        options.get("soft_cap") or 0,
        options.get("dropout_p", 0),
        options.get("seed"),
        options.get("query_offsets"),
        options.get("key_offsets"),
    )


def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """softmax(query @ key.mT * scale + mask) @ value, where heads of the key may be grouped.

    The last query stands at the last key, as a KV cache needs; with `aligns_starts`, the first at the first.

    causal: A query sees no key past its own position.
    scale: By default 1 / sqrt(D).
    window_size: It sees at most (left, right) keys on either side of that position; -1 is no limit.
    soft_cap: Each scaled product x becomes soft_cap * tanh(x / soft_cap).
    dropout_p, seed: A seed is an integer, or a tensor of one. By default it comes from the random stream.
    query_offsets, key_offsets: Where each of N packed sequences starts, and where the last ends. By default
        the keys have the queries' offsets.
    """
    return ops.attention(query, key, value, mask, *_in_order("attention", options))


class Attended(NamedTuple):
    output: Tensor
    lse: Tensor


def attention_with_lse(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, **options: Unpack[Options]
) -> Attended:
    """`attention`, and the log-sum-exp of each query's scores."""
    settings = _in_order("attention_with_lse", options)
    return Attended(*tuple_ops.attention_with_lse(query, key, value, mask, *settings))


class AttentionGradients(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None


def attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    lse: Tensor,
    mask: Tensor | None = None,
    *,
    grad_lse: Tensor | None = None,
    mask_requires_grad: bool = False,
    **options: Unpack[Options],
) -> AttentionGradients:
    """The gradients of `attention_with_lse`, which must have had the same options, and the same `seed`."""
    operands = grad, query, key, value, mask, output, lse, grad_lse
    settings = _in_order("attention_backward", options)
    return AttentionGradients(*tuple_ops.attention_backward(*operands, mask_requires_grad, *settings))


def paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    mask: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`attention` of query[B, H, L, D] on caches of [PAGES, G, T, D], whose pages hold T tokens each.

    Sequence b has lengths[b] keys, in the pages that page_table[b] lists.
    """
    settings = _in_order("paged_attention", options)
    return ops.paged_attention(query, key_cache, value_cache, page_table, lengths, mask, *settings)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's form of `attention`: with `is_causal`, the first query sees only the first key.

    Grouped heads work whatever `enable_gqa` says.
    """
    if is_causal and attn_mask is not None:
        raise ArgumentError("scaled_dot_product_attention: attn_mask and is_causal exclude each other")
    return attention(
        query, key, value, attn_mask, causal=is_causal, aligns_starts=True, scale=scale, dropout_p=dropout_p
    )
