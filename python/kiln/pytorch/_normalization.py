"""ATen's softmax and normalizations."""

from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

import kiln
from kiln import Tensor

from ._lowering import Expected, lowers, widened, with_axis

_Sizes = Sequence[int]


@lowers("_softmax")
def _softmax(out: Expected, x: Tensor, axis: int, widens: bool) -> Tensor:
    return kiln.softmax(with_axis(widened(x) if widens else x), axis)


@lowers("_log_softmax")
def _log_softmax(out: Expected, x: Tensor, axis: int, widens: bool) -> Tensor:
    return kiln.log_softmax(with_axis(widened(x) if widens else x), axis)


@lowers("_softmax_backward_data")
def _softmax_backward(out: Expected, grad: Tensor, y: Tensor, axis: int, _dtype: object) -> Tensor:
    return kiln.softmax_backward(with_axis(grad), with_axis(y), axis)


@lowers("_log_softmax_backward_data")
def _log_softmax_backward(out: Expected, grad: Tensor, y: Tensor, axis: int, _dtype: object) -> Tensor:
    return kiln.log_softmax_backward(with_axis(grad), with_axis(y), axis)


# Kiln refuses a negative eps.
@lowers("native_layer_norm", applies=lambda *arguments: not statically_known_true(arguments[-1] < 0))
def _layer_norm(
    out: Expected, x: Tensor, shape: _Sizes, weight: Any, bias: Any, eps: float
) -> Sequence[Tensor]:
    return kiln.layer_norm(x, tuple(shape), weight, bias, eps, return_statistics=True)


@lowers("native_layer_norm_backward", ignores="bias")
def _layer_norm_backward(
    out: Expected, grad: Tensor, x: Tensor, shape: _Sizes, mean: Tensor, rstd: Tensor, weight: Any,
    _bias: None, wanted: Sequence[bool],
) -> Sequence[Tensor | None]:  # fmt: skip
    return kiln.layer_norm_backward(
        grad, x, tuple(shape), widened(mean), widened(rstd), weight, output_mask=wanted
    )


@lowers("_fused_rms_norm")
def _rms_norm(out: Expected, x: Tensor, shape: _Sizes, weight: Any, eps: float | None) -> Sequence[Tensor]:
    return kiln.rms_norm(x, tuple(shape), weight, eps, return_statistics=True)


@lowers("_fused_rms_norm_backward")
def _rms_norm_backward(
    out: Expected, grad: Tensor, x: Tensor, shape: _Sizes, rstd: Tensor, weight: Any, wanted: Sequence[bool]
) -> Sequence[Tensor | None]:
    rstd = kiln.reshape(widened(rstd), x.shape[: -len(shape)] + (1,) * len(shape))
    return kiln.rms_norm_backward(grad, x, tuple(shape), rstd, weight, output_mask=wanted)


@lowers("native_group_norm")
def _group_norm(out: Expected, x: Tensor, weight: Any, bias: Any, *sizes: Any) -> Sequence[Tensor]:
    *_, groups, eps = sizes
    return kiln.group_norm(x, groups, weight, bias, eps, return_statistics=True)


@lowers("native_group_norm_backward")
def _group_norm_backward(
    out: Expected, grad: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *rest: Any
) -> Sequence[Tensor | None]:
    return kiln.group_norm_backward(grad, x, widened(mean), widened(rstd), weight, output_mask=rest[-1])


@lowers("_native_batch_norm_legit_functional")
def _batch_norm(
    out: Expected, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, is_training: bool,
    momentum: float, eps: float,
) -> Sequence[Tensor]:  # fmt: skip
    if mean is not None:
        mean, variance = kiln.asarray(mean), kiln.asarray(variance)
    results = kiln.batch_norm(
        x, mean, variance, weight, bias, is_training, momentum, eps, return_statistics=True
    )
    return *results, mean, variance


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm_no_training(
    out: Expected,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> Sequence[Tensor]:
    return kiln.batch_norm(x, mean, variance, weight, bias, False, momentum, eps, return_statistics=True)


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm_no_statistics(
    out: Expected, x: Tensor, weight: Any, bias: Any, *rest: Any
) -> Sequence[Tensor]:
    return _batch_norm(out, x, weight, bias, None, None, *rest)[:3]


@lowers("native_batch_norm_backward")
def _batch_norm_backward(
    out: Expected, grad: Tensor, x: Tensor, weight: Any, running_mean: Any, running_variance: Any, mean: Any,
    rstd: Any, is_training: bool, eps: float, wanted: Sequence[bool],
) -> Sequence[Tensor | None]:  # fmt: skip
    if not is_training:
        mean, rstd = running_mean, kiln.rsqrt(widened(running_variance) + eps)
    return kiln.batch_norm_backward(
        grad, x, widened(mean), widened(rstd), weight, training=is_training, output_mask=wanted
    )
