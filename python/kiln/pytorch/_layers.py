"""ATen's matrix products, convolutions, pools and normalizations."""

from collections.abc import Sequence
from typing import Any

import kiln
from kiln import Tensor

from ._lowering import Expected, cast, lowers, widened, with_axis

_Sizes = Sequence[int]


@lowers("mm bmm")
def _matmul(out: Expected, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@lowers("addmm baddbmm")
def _addmm(out: Expected, bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    alpha, beta = cast(alpha, out.dtype), cast(beta, out.dtype)
    product = a @ b if alpha == 1 else widened(a @ b) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else widened(bias) * beta)


def _each(sizes: _Sizes) -> Any:
    """A list of one size stands for every axis."""
    return sizes[0] if len(sizes) == 1 else tuple(sizes) or None


def _is_float(x: Any, *_rest: object) -> bool:
    return bool(x.is_floating_point())


@lowers("convolution", applies=_is_float)
def _convolution(
    out: Expected, x: Tensor, weight: Tensor, bias: Tensor | None, stride: _Sizes, padding: _Sizes,
    dilation: _Sizes, is_transposed: bool, output_padding: _Sizes, groups: int,
) -> Tensor:  # fmt: skip
    name = f"conv{'_transpose' * is_transposed}{weight.ndim - 2}d"
    more = {"output_padding": _each(output_padding)} if is_transposed else {}
    result: Tensor = getattr(kiln, name)(
        x, weight, bias, _each(stride), _each(padding), dilation=_each(dilation), groups=groups, **more
    )
    return result


@lowers("convolution_backward")
def _convolution_backward(
    out: Expected, grad: Tensor, x: Tensor, weight: Tensor, _bias_shape: object, stride: _Sizes,
    padding: _Sizes, dilation: _Sizes, is_transposed: bool, output_padding: _Sizes, groups: int,
    wanted: Sequence[bool],
) -> list[Tensor | None]:  # fmt: skip
    operands = grad, x, weight, _each(stride), _each(padding), _each(dilation), groups
    options: dict[str, Any] = {"output_padding": _each(output_padding), "transposed": is_transposed}
    return [
        kiln.conv_backward_input(*operands, **options) if wanted[0] else None,
        kiln.conv_backward_weight(*operands, **options) if wanted[1] else None,
        kiln.conv_backward_bias(grad) if wanted[2] else None,
    ]


def _pools(rank: int) -> None:
    def batched(x: Tensor) -> Tensor:
        return x if x.ndim == rank + 2 else x[None]

    def has_no_divisor(first: int) -> Any:
        return lambda *given: _is_float(*given) and given[first + 5 :] in ((), (None,))

    @lowers(f"max_pool{rank}d_with_indices")
    def max_pool(
        out: Expected, x: Tensor, size: _Sizes, stride: _Sizes = (), padding: _Sizes = (0,),
        dilation: _Sizes = (1,), rounds_up: bool = False,
    ) -> Any:  # fmt: skip
        window = *map(_each, (size, stride, padding, dilation)), rounds_up
        pool = getattr(kiln, f"max_pool{rank}d")
        # Where the indices go unused, so does the slower op that finds them.
        return pool(batched(x), *window), pool(batched(x), *window, return_indices=True)[1]

    @lowers(f"max_pool{rank}d_with_indices_backward")
    def max_pool_backward(out: Expected, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
        *window, rounds_up, indices = rest
        size, stride, padding, dilation = map(_each, window)
        return kiln.max_pool_backward(
            batched(grad), batched(x), batched(indices), size, stride, padding, dilation, rounds_up
        )

    @lowers(f"avg_pool{rank}d", applies=has_no_divisor(1))
    def avg_pool(out: Expected, x: Tensor, *window: Any) -> Any:
        return getattr(kiln, f"avg_pool{rank}d")(batched(x), *map(_each, window[:3]), *window[3:5])

    @lowers(f"avg_pool{rank}d_backward", applies=has_no_divisor(2))
    def avg_pool_backward(out: Expected, grad: Tensor, x: Tensor, *window: Any) -> Tensor:
        return kiln.avg_pool_backward(batched(grad), batched(x), *map(_each, window[:3]), *window[3:5])

    @lowers(f"_adaptive_avg_pool{rank}d", applies=_is_float)
    def adaptive_avg_pool(out: Expected, x: Tensor, size: _Sizes) -> Any:
        return getattr(kiln, f"adaptive_avg_pool{rank}d")(batched(x), _each(size))

    @lowers(f"_adaptive_avg_pool{rank}d_backward")
    def adaptive_avg_pool_backward(out: Expected, grad: Tensor, x: Tensor) -> Tensor:
        return kiln.adaptive_avg_pool_backward(batched(grad), batched(x))

    @lowers(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(out: Expected, x: Tensor, size: _Sizes) -> Any:
        return getattr(kiln, f"adaptive_max_pool{rank}d")(batched(x), _each(size), return_indices=True)

    @lowers(f"adaptive_max_pool{rank}d_backward")
    def adaptive_max_pool_backward(out: Expected, grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
        return kiln.adaptive_max_pool_backward(batched(grad), batched(x), batched(indices))


_pools(2)
_pools(3)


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


@lowers("native_layer_norm")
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


def _sampling(mode: int, padding: int, aligns_corners: bool) -> tuple[Any, ...]:
    return (
        ("bilinear", "nearest", "bicubic")[mode],
        ("zeros", "border", "reflection")[padding],
        aligns_corners,
    )


@lowers("grid_sampler_2d grid_sampler_3d")
def _grid_sample(out: Expected, x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    return kiln.grid_sample(x, grid, *_sampling(*options))


@lowers("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sample_backward(
    out: Expected, grad: Tensor, x: Tensor, grid: Tensor, *options: Any
) -> Sequence[Tensor | None]:
    return kiln.grid_sample_backward(grad, x, grid, *_sampling(*options[:3]))
