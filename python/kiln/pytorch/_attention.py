"""`scaled_dot_product_attention`, as an op of Kiln's own, and the ops among which PyTorch's chooses.

With dropout, each of those is rewritten as a random seed and Kiln's op. The seed reaches the backward op in
the place of PyTorch's random state, so the two drop the same weights wherever they run.
"""

from collections.abc import Sequence
from typing import Any

import torch

import kiln
from kiln import Tensor

from ._eager import kiln_op
from ._lowering import Expected, decomposes, lowers

_UNREAD = "cum_seq_q cum_seq_k max_q max_k philox_seed philox_offset"

# The efficient op pads each head's log-sum-exp to a multiple of this.
_LSE_ALIGNMENT = 32

_WIDEST_HEAD = 256

_OPTIONS = "Tensor? mask, Tensor? seed, float dropout_p, bool causal, float? scale, bool aligns_starts"


def _named(options: Sequence[Any]) -> Any:
    return dict(zip(("seed", "dropout_p", "causal", "scale", "aligns_starts"), options, strict=True))


def _allocate_results(query: torch.Tensor, _key: object, value: torch.Tensor, *_options: object) -> Any:
    """As in PyTorch's flash op, the output's axes lie in the query's order."""
    lines = query.shape[:-1]
    output = torch.empty_permuted(
        (*lines, value.shape[-1]), query.dim_order(), dtype=query.dtype, device=query.device
    )
    return output, query.new_empty(lines, dtype=torch.float32)


@kiln_op(
    f"attention(Tensor query, Tensor key, Tensor value, {_OPTIONS}) -> (Tensor, Tensor)", _allocate_results
)
def _attention(
    out: Expected, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *options: Any
) -> Sequence[Tensor]:
    return kiln.attention_with_lse(query, key, value, mask, **_named(options))


def _allocate_gradients(*arguments: Any) -> Any:
    _grad, query, key, value, _output, _lse, learns_mask, mask, *_options = arguments
    return *map(torch.empty_like, (query, key, value)), mask.new_empty(mask.shape) if learns_mask else None


@kiln_op(
    "attention_backward(Tensor grad, Tensor query, Tensor key, Tensor value, Tensor output, Tensor lse,"
    f" bool learns_mask, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _allocate_gradients,
)
def _attention_backward(
    out: Expected, grad: Tensor, query: Tensor, key: Tensor, value: Tensor, output: Tensor, lse: Tensor,
    learns_mask: bool, mask: Tensor | None, *options: Any,
) -> Sequence[Tensor | None]:  # fmt: skip
    return kiln.attention_backward(
        grad, query, key, value, output, lse, mask, mask_requires_grad=learns_mask, **_named(options)
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.options = inputs[5:]
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: torch.Tensor, _grad_lse: object) -> tuple[Any, ...]:
    *tensors, mask, seed = ctx.saved_tensors
    gradients = _attention_backward(grad, *tensors, ctx.needs_input_grad[3], mask, seed, *ctx.options)
    return *gradients, None, *[None] * len(ctx.options)


torch.library.register_autograd(_attention, _backward, setup_context=_save)


def _seed_on(device: torch.device) -> torch.Tensor:
    return torch.randint(2**53, (), device=device)


def attention(
    dtype: torch.dtype, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor,
    attn_mask: torch.Tensor | None = None, dropout_p: float = 0.0, is_causal: bool = False,
    scale: float | None = None, enable_gqa: bool = False,
) -> torch.Tensor | None:  # fmt: skip
    """Stands for PyTorch's, which for many a mask, and for dropout on a CPU, stores all of the scores."""
    is_static = isinstance(dropout_p, int | float) and isinstance(scale, int | float | None)
    if not is_static or dtype is torch.float64 or {x.ndim for x in (query, key, value)} != {4}:
        return None
    shares_heads = key.shape[:2] == value.shape[:2] and query.shape[1] % max(key.shape[1], 1) == 0
    if not shares_heads or query.shape[0] != key.shape[0] or max(key.shape[3], value.shape[3]) > _WIDEST_HEAD:
        return None
    mask = attn_mask.to(dtype) if attn_mask is not None and attn_mask.is_floating_point() else attn_mask
    seed = _seed_on(query.device) if dropout_p else None
    tensors = [x.to(dtype) for x in (query, key, value)]
    output: torch.Tensor = _attention(*tensors, mask, seed, dropout_p, bool(is_causal), scale, True)[0]
    return output


def _register(name: str, is_backward: bool) -> None:
    name = f"_scaled_dot_product_{name}{'_backward' * is_backward}"
    schema = getattr(torch.ops.aten, name).default._schema

    def by_name(positional: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        return {
            each.name: value for each, value in zip(schema.arguments, positional, strict=False)
        } | keywords

    def operands(given: dict[str, Any], seed: object) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Those that Kiln's two ops share, before and after the backward op's own."""
        # On a GPU, the flash op alone puts the last query at the last key.
        aligns_starts = "flash" not in name or "cpu" in name
        return (given["query"], given["key"], given["value"]), (
            given.get("attn_mask", given.get("attn_bias")), seed, given.get("dropout_p", 0.0),
            given.get("is_causal", False), given.get("scale"), aligns_starts,
        )  # fmt: skip

    def applies(*positional: Any, **keywords: Any) -> bool:
        given = by_name(positional, keywords)
        return not given.get("dropout_p") and not given.get("return_debug_mask")

    @lowers(name, applies=applies, results=None if is_backward else 2, ignores=_UNREAD)
    def attend(out: Expected, *positional: Any, **keywords: Any) -> Sequence[Tensor | None]:
        given = by_name(positional, keywords)
        (query, key, value), (mask, *options) = operands(given, None)
        batch, heads, length, _ = query.shape
        if not is_backward:
            output, lse = kiln.attention_with_lse(query, key, value, mask, **_named(options))
            return output, kiln.pad(lse, [0, -length % _LSE_ALIGNMENT]) if "efficient" in name else lse
        lse = kiln.reshape(given["logsumexp"], (batch, heads, -1))[..., :length]
        wanted = given.get("grad_input_mask")
        gradients = kiln.attention_backward(
            positional[0], query, key, value, given["out"], lse, mask,
            mask_requires_grad=bool(wanted and wanted[3]), **_named(options),
        )  # fmt: skip
        return gradients[: len(schema.returns)]

    @decomposes(name)
    def attend_with_dropout(*positional: Any, **keywords: Any) -> Any:
        given = by_name(positional, keywords)
        if not given.get("dropout_p") or "cpu" in name:  # PyTorch's op for CPUs refuses dropout.
            return NotImplemented
        if is_backward:
            tensors, options = operands(given, given["philox_seed"])
            learns_mask = given.get("attn_bias") is not None and given.get("grad_input_mask", [False] * 4)[3]
            saved = given["out"], given["logsumexp"], learns_mask
            return _attention_backward(positional[0], *tensors, *saved, *options)[: len(schema.returns)]
        if given.get("return_debug_mask"):
            raise kiln.ArgumentError(f"{name}: Kiln gives no debug mask of what dropout drops")
        seed = _seed_on(given["query"].device)
        tensors, options = operands(given, seed)
        output, lse = _attention(*tensors, *options)
        if "efficient" in name:
            return output.transpose(1, 2).contiguous().transpose(1, 2), lse, seed, seed.new_zeros(())
        lengths = [x.shape[2] for x in tensors[:2]]
        return output, lse, None, None, *lengths, seed, seed.new_zeros(()), output.new_empty(0)


for _name in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention"):
    _register(_name, is_backward=False)
    _register(_name, is_backward=True)
