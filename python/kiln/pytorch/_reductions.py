"""ATen's reductions, scans and sorts."""

from collections.abc import Callable, Sequence
from typing import Any

import kiln
from kiln import DType, Tensor

from ._lowering import Expected, cast, lowers, widened, with_axis

_Axes = int | Sequence[int] | None


def _reduce(function: Callable[..., Tensor], x: Tensor, axes: _Axes, **options: Any) -> Tensor:
    """To PyTorch, no axes mean all."""
    return function(
        with_axis(x), axis=axes if isinstance(axes, int) else tuple(axes or ()) or None, **options
    )


def _in_result_type(names: str, function: Callable[..., Tensor]) -> None:
    @lowers(names)
    def reduce(out: Expected, x: Tensor, axes: _Axes = None, *_keeps: object, **_options: object) -> Tensor:
        return _reduce(function, cast(x, out.dtype), axes)


def _extreme(name: str, function: Callable[..., Tensor], position: Callable[..., Tensor]) -> None:
    _in_result_type(f"{name} a{name}", function)

    @lowers(f"arg{name}")
    def find(out: Expected, x: Tensor, axis: int | None = None, _keeps: bool = False) -> Tensor:
        return _reduce(position, x, axis)

    @lowers(f"{name}.dim")
    def both(out: Expected, x: Tensor, axis: int, _keeps: bool = False) -> tuple[Tensor, Tensor]:
        return _reduce(function, x, axis), _reduce(position, x, axis)


_in_result_type("sum sum.dim_IntList", kiln.sum)
_in_result_type("prod prod.dim_int", kiln.prod)
_in_result_type("mean mean.dim", kiln.mean)
_extreme("max", kiln.max, kiln.argmax)
_extreme("min", kiln.min, kiln.argmin)


@lowers("any any.dim any.dims")
def _any(out: Expected, x: Tensor, axes: _Axes = None, _keeps: bool = False) -> Tensor:
    """Here alone, an empty list of axes means none."""
    truths: Tensor = cast(x, DType.bool)
    return truths if isinstance(axes, Sequence) and not axes else _reduce(kiln.any, truths, axes)


@lowers("var.correction")
def _var(
    out: Expected, x: Tensor, axes: _Axes = None, *, correction: Any = None, **_options: object
) -> Tensor:
    return _reduce(kiln.var, x, axes, correction=1 if correction is None else correction)


@lowers("var_mean.correction")
def _var_mean(out: Expected, x: Tensor, axes: _Axes = None, **options: Any) -> tuple[Tensor, Tensor]:
    return _var(out, x, axes, **options), _reduce(kiln.mean, x, axes)


@lowers("cumsum")
def _cumsum(out: Expected, x: Tensor, axis: int, **_options: object) -> Tensor:
    return _reduce(kiln.cumulative_sum, cast(x, out.dtype), axis)


@lowers("cumprod")
def _cumprod(out: Expected, x: Tensor, axis: int, **_options: object) -> Tensor:
    return _reduce(kiln.cumulative_prod, cast(x, out.dtype), axis)


def _scan(combine: Callable[..., Sequence[Tensor]], axis: int, *parts: Tensor) -> Sequence[Tensor]:
    """Hillis and Steele's scan, which combines elements at distances that double."""
    lines = [kiln.moveaxis(with_axis(part), axis, 0) for part in parts]
    for step in range((lines[0].shape[0] - 1).bit_length()):
        distance = 1 << step
        tails = combine(*(x[:-distance] for x in lines), *(x[distance:] for x in lines))
        lines = [kiln.concat([x[:distance], tail]) for x, tail in zip(lines, tails, strict=True)]
    return [kiln.moveaxis(x, 0, axis) for x in lines]


@lowers("logcumsumexp")
def _logcumsumexp(out: Expected, x: Tensor, axis: int) -> Tensor:
    """In float64, so that each result is rounded once, as in PyTorch."""
    return _scan(lambda a, b: [kiln.logaddexp(a, b)], axis, cast(x, DType.float64))[0]


def _running_extreme(name: str, replaces: Callable[[Tensor, Tensor], Tensor]) -> None:
    def combine(old: Tensor, old_place: Tensor, new: Tensor, new_place: Tensor) -> Sequence[Tensor]:
        wins = kiln.isnan(new) | replaces(new, old)
        return kiln.where(wins, new, old), kiln.where(wins, new_place, old_place)

    @lowers(name)
    def scan(out: Expected, x: Tensor, axis: int) -> Sequence[Tensor]:
        x = with_axis(x)
        places = kiln.arange(x.shape[axis], device=out.device)
        places = kiln.reshape(places, (-1,) + (1,) * (x.ndim - 1 - axis % x.ndim))
        return _scan(combine, axis, x, kiln.broadcast_to(places, x.shape))


_running_extreme("cummax", kiln.greater_equal)
_running_extreme("cummin", kiln.less_equal)


@lowers("sort sort.stable")
def _sort(
    out: Expected, x: Tensor, dim: int = -1, descending: bool = False, **_options: object
) -> tuple[Tensor, Tensor]:
    order = kiln.argsort(with_axis(x), axis=dim, descending=descending)
    return kiln.take_along_axis(with_axis(x), order, axis=dim, mode="fill"), order


@lowers("topk")
def _topk(
    out: Expected, x: Tensor, k: int, axis: int = -1, largest: bool = True, _sorts: bool = True
) -> Sequence[Tensor]:
    return kiln.topk(with_axis(x), k, axis, largest)


def _ranked(x: Tensor, axis: int, ranks: Tensor) -> tuple[Tensor, Tensor]:
    """The element of each line that has that rank, and its position. NaN ranks last."""
    places = kiln.take_along_axis(kiln.argsort(x, axis=axis), ranks, axis=axis, mode="fill")
    return kiln.take_along_axis(x, places, axis=axis, mode="fill"), places


@lowers("kthvalue")
def _kthvalue(out: Expected, x: Tensor, k: int, axis: int = -1, _keeps: bool = False) -> Sequence[Tensor]:
    x = with_axis(x)
    return _ranked(x, axis, kiln.full((1,) * x.ndim, k - 1, device=out.device))


def _median(name: str, skips_nan: bool) -> None:
    @lowers(f"{name}.dim")
    def of_lines(out: Expected, x: Tensor, axis: int, _keeps: bool = False) -> Sequence[Tensor]:
        x = with_axis(x)
        numbers = kiln.count_nonzero(~kiln.isnan(x), axis=axis, keepdims=True)
        middle = kiln.maximum(numbers - 1, 0) // 2
        return _ranked(x, axis, middle if skips_nan else kiln.where(numbers < x.shape[axis], numbers, middle))

    @lowers(name, applies=lambda x: 0 not in x.shape)
    def of_all(out: Expected, x: Tensor) -> Tensor:
        return of_lines(out, kiln.reshape(x, -1), 0)[0]


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@lowers("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    out: Expected, lines: Tensor, values: Any, *, right: bool = False, side: str | None = None,
    sorter: Tensor | None = None, **_options: object,
) -> Tensor:  # fmt: skip
    return kiln.searchsorted(
        lines, values, side="right" if right or side == "right" else "left", sorter=sorter
    )


@lowers("bucketize.Tensor bucketize.Scalar")
def _bucketize(out: Expected, values: Any, boundaries: Tensor, **options: Any) -> Tensor:
    return _searchsorted(out, boundaries, values, **options)


@lowers("histc")
def _histc(out: Expected, x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Tensor:
    """If the bounds are equal, the extremes stand for them, and if those are too, they move 1 apart."""
    x = kiln.reshape(widened(x) if x.dtype.is_floating_point else cast(x, DType.int64), -1)
    zeros = kiln.zeros(bins, dtype=DType.int64, device=out.device)
    if not x.size:
        return zeros
    if low == high:
        low, high = kiln.min(x), kiln.max(x)
        low, high = kiln.where(low == high, low - 1, low), kiln.where(low == high, high + 1, high)
    divide = kiln.divide if x.dtype.is_floating_point else kiln.floor_divide
    places = kiln.minimum(cast(divide((x - low) * bins, high - low), DType.int64), bins - 1)
    return kiln.index_add(zeros, 0, kiln.where((x >= low) & (x <= high), places, bins), 1, mode="fill")
