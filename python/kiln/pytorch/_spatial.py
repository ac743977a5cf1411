"""ATen's pools, and its ops that resample images."""

from collections.abc import Sequence
from typing import Any

import kiln
from kiln import Tensor

from ._lowering import Expected, is_float, lowers, per_axis

_Sizes = Sequence[int]


def _pools(rank: int) -> None:
    def batched(x: Tensor) -> Tensor:
        return x if x.ndim == rank + 2 else x[None]

    def has_no_divisor(first: int) -> Any:
        return lambda *given: is_float(*given) and given[first + 5 :] in ((), (None,))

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

    @lowers(f"avg_pool{rank}d", applies=has_no_divisor(1))
    def avg_pool(out: Expected, x: Tensor, *window: Any) -> Any:
        return getattr(kiln, f"avg_pool{rank}d")(batched(x), *map(per_axis, window[:3]), *window[3:5])

    @lowers(f"avg_pool{rank}d_backward", applies=has_no_divisor(2))
    def avg_pool_backward(out: Expected, grad: Tensor, x: Tensor, *window: Any) -> Tensor:
        return kiln.avg_pool_backward(batched(grad), batched(x), *map(per_axis, window[:3]), *window[3:5])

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
