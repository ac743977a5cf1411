"""The ops among which PyTorch's `scaled_dot_product_attention` chooses.

With dropout they stay PyTorch's, since a backward op needs its forward op's random state.
"""

from collections.abc import Sequence
from typing import Any

import torch

import kiln
from kiln import Tensor

from ._lowering import Expected, lowers

_UNREAD = "cum_seq_q cum_seq_k max_q max_k philox_seed philox_offset"

# The efficient op pads each head's log-sum-exp to a multiple of this.
_LSE_ALIGNMENT = 32


def _register(name: str, is_backward: bool) -> None:
    name = f"_scaled_dot_product_{name}{'_backward' * is_backward}"
    parameters = getattr(torch.ops.aten, name).default._schema.arguments

    def by_name(positional: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        return {each.name: value for each, value in zip(parameters, positional, strict=False)} | keywords

    def applies(*positional: Any, **keywords: Any) -> bool:
        given = by_name(positional, keywords)
        return not given.get("dropout_p") and not given.get("return_debug_mask")

    @lowers(name, applies=applies, results=None if is_backward else 2, ignores=_UNREAD)
    def attend(out: Expected, *positional: Any, **keywords: Any) -> Sequence[Tensor | None]:
        given = by_name(positional, keywords)
        query, key, value = given["query"], given["key"], given["value"]
        mask = given.get("attn_mask", given.get("attn_bias"))
        options: Any = {"causal": given.get("is_causal", False), "scale": given.get("scale")}
        # On a GPU, the flash op alone puts the last query at the last key.
        options["aligns_starts"] = "flash" not in name or "cpu" in name
        batch, heads, length, _ = query.shape
        if not is_backward:
            output, lse = kiln.attention_with_lse(query, key, value, mask, **options)
            return output, kiln.pad(lse, [0, -length % _LSE_ALIGNMENT]) if "efficient" in name else lse
        lse = kiln.reshape(given["logsumexp"], (batch, heads, -1))[..., :length]
        wanted = given.get("grad_input_mask")
        gradients = kiln.attention_backward(
            positional[0], query, key, value, given["out"], lse, mask,
            mask_requires_grad=bool(wanted and wanted[3]), **options,
        )  # fmt: skip
        return gradients if wanted else gradients[:3]


for _name in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention"):
    _register(_name, is_backward=False)
    _register(_name, is_backward=True)
