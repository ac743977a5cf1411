"""Scans, sorting and searching."""

from collections.abc import Callable
from typing import NamedTuple

from ._dtypes import DType
from ._errors import ArgumentError
from ._kiln import ops, tuple_ops
from ._statistics import _cast
from ._tensor import Tensor

__all__ = ["argsort", "cumulative_prod", "cumulative_sum", "sort", "topk"]


def _running(
    op: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: DType | None, initial: int | None
) -> Tensor:
    if axis is None and x.ndim != 1:
        raise ArgumentError(f"{op.__name__}: a tensor of shape {x.shape} needs an axis")
    axis = axis or 0
    totals = _cast(op(_cast(x, dtype), axis), dtype)
    if initial is None:
        return totals
    return ops.pad(totals, (0, 0) * (x.ndim - 1 - axis % x.ndim) + (1, 0), 0, initial)


def cumulative_sum(
    x: Tensor, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Tensor:
    return _running(ops.cumulative_sum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Tensor:
    return _running(ops.cumulative_prod, x, axis, dtype, 1 if include_initial else None)


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """NaN is greater than any number. Sorting is always stable."""
    return ops.sort(x, axis, descending)


def argsort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return ops.argsort(x, axis, descending)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(x: Tensor, /, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> TopK:
    """The results are always sorted."""
    return TopK(*tuple_ops.topk(x, k, dim, largest))
