"""The ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` become in inference."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._attention import attention
from ._lowering import decomposes

_KEY_PADDING = 1


@decomposes("_native_multi_head_attention")
def _multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, _width: int, heads: int, weight: Tensor, bias: Tensor,
    out_weight: Tensor, out_bias: Tensor, mask: Tensor | None = None, need_weights: bool = True,
    average_attn_weights: bool = True, mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """A mask hides the keys where it is not 0, even if it is of floats."""
    projected = map(F.linear, (query, key, value), weight.chunk(3), bias.chunk(3))
    query, key, value = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in projected)
    shown = None if mask is None else (mask[:, None, None] if mask_type == _KEY_PADDING else mask) == 0
    output = None if need_weights else attention(query.dtype, query, key, value, shown)
    weights = query.new_empty(0)
    if output is None:
        scores = query @ key.mT * query.shape[-1] ** -0.5
        softened = (scores if shown is None else scores.where(shown, -torch.inf)).softmax(-1)
        output = softened @ value
        if need_weights:
            weights = softened.mean(1) if average_attn_weights else softened
    return F.linear(output.transpose(1, 2).flatten(2), out_weight, out_bias), weights


@decomposes("_transformer_encoder_layer_fwd")
def _encoder_layer(
    x: Tensor, width: int, heads: int, weight: Tensor, bias: Tensor, out_weight: Tensor, out_bias: Tensor,
    uses_gelu: bool, norms_first: bool, eps: float, *rest: Any,
) -> Tensor:  # fmt: skip
    first_norm, second_norm, up, down = (rest[start : start + 2] for start in range(0, 8, 2))
    mask, mask_type = (*rest[8:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        operands = x, x, x, width, heads, weight, bias, out_weight, out_bias, mask
        return _multi_head_attention(*operands, need_weights=False, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, (scale, shift) in [(attend, first_norm), (feed_forward, second_norm)]:
        if norms_first:
            x = x + block(F.layer_norm(x, (width,), scale, shift, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), scale, shift, eps)
    return x
