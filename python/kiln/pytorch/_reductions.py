"""ATen's reductions, scans and sorts."""

from collections.abc import Callable, Sequence
from typing import Any

import kiln
from kiln import DType, Tensor

from ._lowering import Expected, cast, lowers, with_axis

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
