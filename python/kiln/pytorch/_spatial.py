"""ATen's pools, and its ops that resample images."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import kiln
from kiln import DType, Tensor

from ._eager import kiln_op
from ._lowering import Expected, cast, is_float, lowers, per_axis, widened

_Sizes = Sequence[int]


def _pools(rank: int) -> None:
    def batched(x: Tensor) -> Tensor:
        return x if x.ndim == rank + 2 else x[None]

    def rescaled(means: Tensor, shape: _Sizes, window: Sequence[Any], divisor: int) -> Tensor:
        """Means over padded inputs of that shape, as sums over the divisor. Last windows may be cut short."""
        size, stride, padding = (
            [*each] * (rank // len(each)) for each in (window[0], window[1] or window[0], window[2])
        )
        for axis in range(-rank, 0):
            starts = kiln.arange(means.shape[axis], device=means.device) * stride[axis]
            counts = kiln.minimum(shape[axis] + 2 * padding[axis] - starts, size[axis])
            means = means * kiln.reshape(cast(counts, means.dtype), (-1,) + (1,) * (-1 - axis))
        return means / divisor

    @lowers(f"max_pool{rank}d_with_indices")
    def max_pool(
        out: Expected, x: Tensor, size: _Sizes, stride: _Sizes = (), padding: _Sizes = (0,),
        dilation: _Sizes = (1,), rounds_up: bool = False,
    ) -> Any:  # fmt: skip
        window = *map(per_axis, (size, stride, padding, dilation)), rounds_up
        pool = getattr(kiln, f"max_pool{rank}d")
        # Where the indices go unused, so does the slower op that finds them.
        return pool(batched(x), *window), pool(batched(x), *window, return_indices=True)[1]

    @lowers(f"max_pool{rank}d_with_indices_backward")
    def max_pool_backward(out: Expected, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
        *window, rounds_up, indices = rest
        size, stride, padding, dilation = map(per_axis, window)
        return kiln.max_pool_backward(
            batched(grad), batched(x), batched(indices), size, stride, padding, dilation, rounds_up
        )

    @lowers(f"avg_pool{rank}d", applies=is_float)
    def avg_pool(
        out: Expected, x: Tensor, size: _Sizes, stride: _Sizes = (), padding: _Sizes = (0,),
        rounds_up: bool = False, counts_padding: bool = True, divisor: int | None = None,
    ) -> Any:  # fmt: skip
        pool, window = getattr(kiln, f"avg_pool{rank}d"), (size, stride, padding)
        if divisor is None:
            return pool(batched(x), *map(per_axis, window), rounds_up, counts_padding)
        return rescaled(
            pool(batched(widened(x)), *map(per_axis, window), rounds_up), x.shape, window, divisor
        )

    @lowers(f"avg_pool{rank}d_backward")
    def avg_pool_backward(out: Expected, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
        *window, rounds_up, counts_padding, divisor = rest
        if divisor is not None:
            grad, x, counts_padding = rescaled(widened(grad), x.shape, window, divisor), widened(x), True
        size, stride, padding = map(per_axis, window)
        return kiln.avg_pool_backward(
            batched(grad), batched(x), size, stride, padding, rounds_up, counts_padding
        )

    @lowers(f"_adaptive_avg_pool{rank}d", applies=is_float)
    def adaptive_avg_pool(out: Expected, x: Tensor, size: _Sizes) -> Any:
        return getattr(kiln, f"adaptive_avg_pool{rank}d")(batched(x), per_axis(size))

    @lowers(f"_adaptive_avg_pool{rank}d_backward")
    def adaptive_avg_pool_backward(out: Expected, grad: Tensor, x: Tensor) -> Tensor:
        return kiln.adaptive_avg_pool_backward(batched(grad), batched(x))

    @lowers(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(out: Expected, x: Tensor, size: _Sizes) -> Any:
        return getattr(kiln, f"adaptive_max_pool{rank}d")(batched(x), per_axis(size), return_indices=True)

    @lowers(f"adaptive_max_pool{rank}d_backward")
    def adaptive_max_pool_backward(out: Expected, grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
        return kiln.adaptive_max_pool_backward(batched(grad), batched(x), batched(indices))


_pools(2)
_pools(3)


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


def _triangle(distance: Tensor) -> Tensor:
    return kiln.maximum(1 - distance, 0)


def _cubic(distance: Tensor) -> Tensor:
    """Keys' kernel, with a = -0.5."""
    far = kiln.where(distance < 2, -0.5 * (distance - 1) * kiln.square(distance - 2), 0)
    return kiln.where(distance < 1, (1.5 * distance - 2.5) * kiln.square(distance) + 1, far)


def _antialiased(mode: str, radius: int, kernel: Callable[[Tensor], Tensor]) -> None:
    def taps(
        old: int, new: int, aligns_corners: bool, factor: float | None, like: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The inputs that each output blends, and their weights. A spare tap is out of range."""
        scale = (
            (old - 1) / max(new - 1, 1) * (new > 1) if aligns_corners else 1 / factor if factor else old / new
        )
        stretch = max(scale, 1)
        reach = radius * stretch
        centers = (kiln.arange(new, dtype=DType.float64, device=like.device)[:, None] + 0.5) * scale
        firsts = kiln.maximum(cast(centers - reach + 0.5, DType.int64), 0)
        places = firsts + kiln.arange(2 * math.ceil(reach) + 1, device=like.device)
        is_used = places < kiln.minimum(cast(centers + reach + 0.5, DType.int64), old)
        weights = kiln.where(is_used, kernel(kiln.abs(places - centers + 0.5) / stretch), 0)
        totals = kiln.sum(weights, axis=1, keepdims=True)
        return kiln.where(is_used, places, old), cast(
            weights / kiln.where(totals == 0, 1, totals), like.dtype
        )

    @lowers(f"_upsample_{mode}2d_aa", applies=is_float)
    def resize(
        out: Expected, x: Tensor, sizes: _Sizes, aligns_corners: bool, height_factor: float | None = None,
        width_factor: float | None = None,
    ) -> Tensor:  # fmt: skip
        x = widened(x)
        for new, factor in ((sizes[1], width_factor), (sizes[0], height_factor)):
            places, weights = taps(x.shape[3], new, aligns_corners, factor, x)
            x = kiln.sum(kiln.take(x, places, axis=3, mode="fill") * weights, axis=4).mT
        return x

    @lowers(f"_upsample_{mode}2d_aa_backward")
    def resize_backward(
        out: Expected, grad: Tensor, _sizes: _Sizes, shape: _Sizes, aligns_corners: bool,
        height_factor: float | None = None, width_factor: float | None = None,
    ) -> Tensor:  # fmt: skip
        grad = widened(grad)
        for old, factor in ((shape[3], width_factor), (shape[2], height_factor)):
            places, weights = taps(old, grad.shape[3], aligns_corners, factor, grad)
            zeros = kiln.zeros((*grad.shape[:3], old), dtype=grad.dtype, device=out.device)
            grad = kiln.index_put(
                zeros, [None, None, None, places], grad[..., None] * weights, True, mode="fill"
            ).mT
        return grad


_antialiased("bilinear", 1, _triangle)
_antialiased("bicubic", 2, _cubic)

_RESIZING = "(Tensor x, SymInt[] sizes, str mode, bool aligns_corners) -> Tensor"


def _allocate_resized(x: torch.Tensor, sizes: _Sizes, *_options: object) -> torch.Tensor:
    return x.new_empty((*x.shape[:2], *sizes))


@kiln_op(f"interpolate{_RESIZING}", _allocate_resized)
def _interpolate(out: Expected, x: Tensor, sizes: _Sizes, mode: Any, aligns_corners: bool) -> Tensor:
    return kiln.interpolate(x, tuple(sizes), mode=mode, align_corners=aligns_corners)


@kiln_op(f"interpolate_backward{_RESIZING}", _allocate_resized)
def _interpolate_backward(
    out: Expected, grad: Tensor, sizes: _Sizes, mode: Any, aligns_corners: bool
) -> Tensor:
    # This stand-in for the input is never computed. It gives the result its shape, and the gradient's layout.
    return kiln.interpolate_backward(grad, kiln.interpolate(grad, tuple(sizes)), mode, aligns_corners)


def _save_options(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.options = inputs[0].shape[2:], *inputs[2:]


torch.library.register_autograd(
    _interpolate,
    lambda ctx, grad: (_interpolate_backward(grad, *ctx.options), None, None, None),
    setup_context=_save_options,
)


def interpolate(
    dtype: torch.dtype, input: torch.Tensor, size: Any = None, scale_factor: Any = None,
    mode: str = "nearest", align_corners: bool | None = None, recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor | None:  # fmt: skip
    """Stands for PyTorch's, where the sizes alone say which inputs an output blends."""
    given = scale_factor if size is None else size
    sizes = list(given) if isinstance(given, Sequence) else [given] * (input.ndim - 2)
    is_known = mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic") and not antialias
    if not is_known or not input.is_floating_point() or any(isinstance(each, torch.Tensor) for each in sizes):
        return None
    if size is None:
        if not all(isinstance(factor, int | float) and factor % 1 == 0 for factor in sizes):
            return None
        sizes = [old * int(factor) for old, factor in zip(input.shape[2:], sizes, strict=True)]
    return _interpolate(input.to(dtype), sizes, mode, bool(align_corners))
