"""Cross entropy, which reads the logits once in each pass, and writes only one tensor of their size."""

from typing import Any

import torch
from torch._prims_common import get_computation_dtype

import kiln
from kiln import Tensor

from ._eager import kiln_op
from ._lowering import Expected, decomposes

_MEAN = 1  # ATen's code for that reduction


def _allocate(logits: torch.Tensor, target: torch.Tensor, reduction: str, *_options: object) -> Any:
    statistics = logits.new_empty((3, *target.shape), dtype=get_computation_dtype(logits.dtype))
    return logits.new_empty(target.shape if reduction == "none" else ()), statistics


@kiln_op(
    "cross_entropy(Tensor logits, Tensor target, str reduction, int ignored, float smoothing)"
    " -> (Tensor, Tensor)",
    _allocate,
)
def _cross_entropy(
    out: Expected, logits: Tensor, target: Tensor, reduction: Any, ignored: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The statistics are each line's maximum, the rest of its log-sum-exp, and 1 unless it is ignored."""
    return kiln.cross_entropy(
        logits, target, ignore_index=ignored, reduction=reduction, label_smoothing=smoothing,
        return_statistics=True,
    )  # fmt: skip


def _is_target(scores: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Whether each score is that of its line's target. The classes are on axis 1."""
    classes = torch.arange(scores.shape[1], device=scores.device)
    return classes.view(-1, *[1] * (scores.ndim - 2)) == target.unsqueeze(1)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    logits, target, ctx.reduction, _, ctx.smoothing = inputs
    ctx.save_for_backward(logits, target, output[1])


def _backward(ctx: Any, grad: torch.Tensor, _of_statistics: object) -> tuple[torch.Tensor | None, ...]:
    """This is elementwise, so that logits which were cast can be saved as they were before the cast."""
    logits, target, statistics = ctx.saved_tensors
    top, log_sum, counts = statistics.unsqueeze(2).unbind()
    wide = statistics.dtype
    scale = grad.to(wide).unsqueeze(1) if ctx.reduction == "none" else grad.to(wide)
    if ctx.reduction == "mean":
        scale = scale / counts.sum()
    wanted = _is_target(logits, target).to(wide)
    if ctx.smoothing:
        wanted = wanted * (1 - ctx.smoothing) + ctx.smoothing / logits.shape[1]
    slopes = torch.exp(logits.to(wide) - top - log_sum) - wanted
    return torch.where(counts != 0, slopes * scale, 0).to(logits.dtype), None, None, None, None


torch.library.register_autograd(_cross_entropy, _backward, setup_context=_save)


def cross_entropy(
    dtype: torch.dtype, input: torch.Tensor, target: torch.Tensor, weight: object = None,
    size_average: object = None, ignore_index: int = -100, reduce: object = None, reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> torch.Tensor | None:  # fmt: skip
    """Stands for PyTorch's, on a batch of class indices with no weights."""
    has_options = any(option is not None for option in (weight, size_average, reduce))
    is_static = isinstance(ignore_index, int) and isinstance(label_smoothing, int | float)
    is_batch = input.ndim > 1 and target.dtype is torch.int64
    if has_options or not is_static or not is_batch or reduction not in ("none", "mean", "sum"):
        return None
    return _cross_entropy(input.to(dtype), target, reduction, ignore_index, label_smoothing)[0]


@decomposes("nll_loss_backward nll_loss2d_backward")
def _nll_loss_backward(
    grad: torch.Tensor, scores: torch.Tensor, target: torch.Tensor, weight: torch.Tensor | None,
    reduction: int, ignored: int, total_weight: torch.Tensor,
) -> torch.Tensor:  # fmt: skip
    """PyTorch's own rule scatters into zeros, which would have to be written and read again."""
    lines = scores if scores.ndim > 1 else scores.unsqueeze(0)
    target = target if scores.ndim > 1 else target.reshape(-1)[:1]
    counts = target != ignored
    scale = -grad / total_weight if reduction == _MEAN else -grad
    if weight is not None:
        scale = scale * weight[torch.where(counts, target, 0)]
    scale = torch.where(counts, scale, 0).unsqueeze(1)
    return torch.where(_is_target(lines, target), scale, 0).view(scores.shape)
