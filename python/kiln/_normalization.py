"""Softmax, cross-entropy, the norms and their backward ops, which first take the gradient of the result.

With `return_statistics`, an op also gives what its backward op takes. For a norm that is the mean, and
`rstd`, which is 1 / sqrt(variance + eps). They are float64 for a float64 result, and else float32.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, overload

from ._dtypes import DType
from ._errors import ArgumentError, choice
from ._kiln import ops, tuple_ops
from ._tensor import Integers, Tensor, listed

__all__ = [
    "batch_norm", "batch_norm_backward", "cross_entropy", "cross_entropy_backward", "group_norm",
    "group_norm_backward", "layer_norm", "layer_norm_backward", "log_softmax", "log_softmax_backward",
    "rms_norm", "rms_norm_backward", "softmax", "softmax_backward",
]  # fmt: skip


def softmax(x: Tensor, /, dim: int = -1) -> Tensor:
    return ops.softmax(x, dim)


def log_softmax(x: Tensor, /, dim: int = -1) -> Tensor:
    return ops.log_softmax(x, dim)


def softmax_backward(grad: Tensor, y: Tensor, /, dim: int = -1) -> Tensor:
    """`y` is the forward op's result."""
    return ops.softmax_backward(grad, y, dim)


def log_softmax_backward(grad: Tensor, y: Tensor, /, dim: int = -1) -> Tensor:
    """`y` is the forward op's result."""
    return ops.log_softmax_backward(grad, y, dim)


_Reduction = Literal["none", "mean", "sum"]
_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}


@overload
def cross_entropy(
    logits: Tensor, target: Tensor, /, weight: Tensor | None = None, *, ignore_index: int = -100,
    reduction: _Reduction = "mean", label_smoothing: float = 0.0, return_statistics: Literal[False] = False,
) -> Tensor: ...  # fmt: skip
@overload
def cross_entropy(
    logits: Tensor, target: Tensor, /, weight: Tensor | None = None, *, ignore_index: int = -100,
    reduction: _Reduction = "mean", label_smoothing: float = 0.0, return_statistics: Literal[True],
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def cross_entropy(
    logits: Tensor, target: Tensor, /, weight: Tensor | None = None, *, ignore_index: int = -100,
    reduction: _Reduction = "mean", label_smoothing: float = 0.0, return_statistics: bool = False,
) -> object:  # fmt: skip
    """`target` holds classes. Any other number but `ignore_index` is an IndexError at a later read."""
    options = choice("cross_entropy: reduction", reduction, _REDUCTIONS), ignore_index, label_smoothing
    both = tuple_ops.cross_entropy(return_statistics, logits, target, weight, *options)
    return both if return_statistics else both[0]


def cross_entropy_backward(
    grad: Tensor, logits: Tensor, target: Tensor, /, statistics: Tensor | None = None,
    weight: Tensor | None = None, *, ignore_index: int = -100, reduction: _Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    """Without the `statistics`, it takes another pass over the logits to find them."""
    code = choice("cross_entropy_backward: reduction", reduction, _REDUCTIONS)
    return ops.cross_entropy_backward(
        grad, logits, target, statistics, weight, code, ignore_index, label_smoothing
    )


class NormGradients(NamedTuple):
    """Those that `output_mask` leaves out are None."""

    x: Tensor | None
    weight: Tensor | None
    bias: Tensor | None


class RMSNormGradients(NamedTuple):
    x: Tensor | None
    weight: Tensor | None


def checked_mask(name: str, output_mask: Sequence[bool], count: int) -> Sequence[bool]:
    if len(output_mask) != count:
        raise ArgumentError(f"{name}: output_mask needs {count} values, not {output_mask}")
    return output_mask


def _first_axis(name: str, x: Tensor, normalized_shape: Integers) -> int:
    sizes = tuple(listed(normalized_shape))
    if not sizes or x.shape[-len(sizes) :] != sizes:
        raise ArgumentError(f"{name}: the shape {x.shape} does not end in {sizes}")
    return -len(sizes)


@overload
def layer_norm(
    x: Tensor, /, normalized_shape: Integers, weight: Tensor | None = None, bias: Tensor | None = None,
    eps: float = 1e-5, *, return_statistics: Literal[False] = False,
) -> Tensor: ...  # fmt: skip
@overload
def layer_norm(
    x: Tensor, /, normalized_shape: Integers, weight: Tensor | None = None, bias: Tensor | None = None,
    eps: float = 1e-5, *, return_statistics: Literal[True],
) -> tuple[Tensor, Tensor, Tensor]: ...  # fmt: skip
def layer_norm(
    x: Tensor, /, normalized_shape: Integers, weight: Tensor | None = None, bias: Tensor | None = None,
    eps: float = 1e-5, *, return_statistics: bool = False,
) -> object:  # fmt: skip
    """The statistics have x's shape, with size 1 on the normalized axes."""
    op = tuple_ops.layer_norm_with_statistics if return_statistics else ops.layer_norm
    return op(x, weight, bias, _first_axis("layer_norm", x, normalized_shape), eps)


def layer_norm_backward(
    grad: Tensor, x: Tensor, /, normalized_shape: Integers, mean: Tensor, rstd: Tensor,
    weight: Tensor | None = None, *, output_mask: Sequence[bool] = (True, True, True),
) -> NormGradients:  # fmt: skip
    axis = _first_axis("layer_norm_backward", x, normalized_shape)
    flags = checked_mask("layer_norm_backward", output_mask, 3)
    return NormGradients(*tuple_ops.layer_norm_backward(grad, x, mean, rstd, weight, axis, *flags))


@overload
def rms_norm(
    x: Tensor, /, normalized_shape: Integers, weight: Tensor | None = None, eps: float | None = None, *,
    return_statistics: Literal[False] = False,
) -> Tensor: ...  # fmt: skip
@overload
def rms_norm(
    x: Tensor, /, normalized_shape: Integers, weight: Tensor | None = None, eps: float | None = None, *,
    return_statistics: Literal[True],
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def rms_norm(
    x: Tensor, /, normalized_shape: Integers, weight: Tensor | None = None, eps: float | None = None, *,
    return_statistics: bool = False,
) -> object:  # fmt: skip
    """`eps` is by default that of the type in which it computes. Its one statistic is `rstd`."""
    if eps is None:
        eps = 2.0**-52 if x.dtype is DType.float64 else 2.0**-23
    op = tuple_ops.rms_norm_with_statistics if return_statistics else ops.rms_norm
    return op(x, weight, _first_axis("rms_norm", x, normalized_shape), eps)


def rms_norm_backward(
    grad: Tensor, x: Tensor, /, normalized_shape: Integers, rstd: Tensor, weight: Tensor | None = None, *,
    output_mask: Sequence[bool] = (True, True),
) -> RMSNormGradients:  # fmt: skip
    axis = _first_axis("rms_norm_backward", x, normalized_shape)
    flags = checked_mask("rms_norm_backward", output_mask, 2)
    return RMSNormGradients(*tuple_ops.rms_norm_backward(grad, x, rstd, weight, axis, *flags))


@overload
def batch_norm(
    x: Tensor, /, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5, *,
    return_statistics: Literal[False] = False,
) -> Tensor: ...  # fmt: skip
@overload
def batch_norm(
    x: Tensor, /, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5, *,
    return_statistics: Literal[True],
) -> tuple[Tensor, Tensor, Tensor]: ...  # fmt: skip
def batch_norm(
    x: Tensor, /, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5, *,
    return_statistics: bool = False,
) -> object:  # fmt: skip
    """In training it takes the batch's own statistics, and updates any running ones in place."""
    if training:
        y, mean, rstd, new_mean, new_var = tuple_ops.batch_norm_training(
            x, running_mean, running_var, weight, bias, momentum, eps
        )
        if running_mean is not None and running_var is not None:
            running_mean[...], running_var[...] = new_mean, new_var
        return (y, mean, rstd) if return_statistics else y
    if running_mean is None or running_var is None:
        raise ArgumentError("batch_norm: running_mean and running_var are needed unless it is training")
    y = ops.batch_norm(x, running_mean, running_var, weight, bias, eps)
    if not return_statistics:
        return y
    wide = DType.float64 if y.dtype is DType.float64 else DType.float32
    return y, ops.astype(running_mean, wide), ops.rsqrt(ops.astype(running_var, wide) + eps)


def batch_norm_backward(
    grad: Tensor, x: Tensor, /, mean: Tensor, rstd: Tensor, weight: Tensor | None = None, *,
    training: bool, output_mask: Sequence[bool] = (True, True, True),
) -> NormGradients:  # fmt: skip
    """`training` is the forward op's."""
    flags = checked_mask("batch_norm_backward", output_mask, 3)
    return NormGradients(*tuple_ops.batch_norm_backward(grad, x, mean, rstd, weight, training, *flags))


@overload
def group_norm(
    x: Tensor, /, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None,
    eps: float = 1e-5, *, return_statistics: Literal[False] = False,
) -> Tensor: ...  # fmt: skip
@overload
def group_norm(
    x: Tensor, /, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None,
    eps: float = 1e-5, *, return_statistics: Literal[True],
) -> tuple[Tensor, Tensor, Tensor]: ...  # fmt: skip
def group_norm(
    x: Tensor, /, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None,
    eps: float = 1e-5, *, return_statistics: bool = False,
) -> object:  # fmt: skip
    """The statistics are [batch, num_groups]."""
    results = tuple_ops.group_norm(x, num_groups, weight, bias, eps)
    return results if return_statistics else results[0]


def group_norm_backward(
    grad: Tensor, x: Tensor, /, mean: Tensor, rstd: Tensor, weight: Tensor | None = None, *,
    output_mask: Sequence[bool] = (True, True, True),
) -> NormGradients:  # fmt: skip
    flags = checked_mask("group_norm_backward", output_mask, 3)
    return NormGradients(*tuple_ops.group_norm_backward(grad, x, mean, rstd, weight, *flags))
