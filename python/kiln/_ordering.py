"""Scans, sorting and searching."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from ._dtypes import DType
from ._errors import ArgumentError, choice
from ._kiln import ops, tuple_ops
from ._statistics import _cast
from ._tensor import Operand, Tensor

__all__ = [
    "argsort", "cumulative_prod", "cumulative_sum", "isin", "multinomial", "searchsorted", "sort", "topk",
    "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip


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


def searchsorted(
    x1: Tensor, x2: Operand, /, *, side: Literal["left", "right"] = "left", sorter: Tensor | None = None
) -> Tensor:
    """Where each element of x2 would go in the sorted x1: before equal ones, or after them on the "right".

    As in PyTorch, x1 may also have a sorted row for each row of x2.
    """
    return ops.searchsorted(
        x1, x2, choice("searchsorted: side", side, {"left": False, "right": True}), sorter
    )


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of x1 equals any element of x2."""
    found = ops.isin(x1, x2)
    return ops.logical_not(found) if invert else found


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _unique(
    x: Tensor, indices: bool = False, inverse: bool = False, counts: bool = False
) -> tuple[Tensor, ...]:
    return tuple(result for result in tuple_ops.unique(x, indices, inverse, counts) if result is not None)


def unique_all(x: Tensor, /) -> UniqueAll:
    """The sorted distinct elements, where each first occurs, each element's place among them, and counts.

    0 and -0 are one element, and each NaN is distinct. It waits for the device, as the other `unique` ops do.
    """
    return UniqueAll(*_unique(x, indices=True, inverse=True, counts=True))


def unique_counts(x: Tensor, /) -> UniqueCounts:
    return UniqueCounts(*_unique(x, counts=True))


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    return UniqueInverse(*_unique(x, inverse=True))


def unique_values(x: Tensor, /) -> Tensor:
    return _unique(x)[0]


def unique(
    x: Tensor, /, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Tensor | tuple[Tensor, ...]:
    """PyTorch's form, for all of x. The results are always sorted."""
    results = _unique(x, inverse=return_inverse, counts=return_counts)
    return results if len(results) > 1 else results[0]


def multinomial(x: Tensor, /, num_samples: int, replacement: bool = False) -> Tensor:
    """Draws categories in proportion to each row on the last axis.

    A negative, infinite or NaN probability, or a row with too few above 0, is an ArgumentError at the
    next read.
    """
    return ops.multinomial(x, num_samples, replacement)
