"""Gathers and scatters.

With the default `mode`, an index out of range is an IndexError; with "fill", it reads as 0, and what it would
write is dropped.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from . import _indices
from ._errors import ArgumentError, choice
from ._indices import Indices, Mode
from ._kiln import ops
from ._tensor import Operand, Tensor

__all__ = [
    "index_add", "index_put", "nonzero", "scatter", "scatter_add", "scatter_reduce", "take",
    "take_along_axis",
]  # fmt: skip


def take(x: Tensor, indices: Indices, /, *, axis: int | None = None, mode: Mode = "raise") -> Tensor:
    """x's slices at those positions."""
    if axis is None:
        x, axis = ops.reshape(x, -1), 0
    return ops.take(x, _indices.operand("take", indices, mode, x, axis), axis)


def take_along_axis(x: Tensor, indices: Indices, /, *, axis: int = -1, mode: Mode = "raise") -> Tensor:
    return ops.take_along_axis(x, _indices.operand("take_along_axis", indices, mode, x, axis), axis)


def index_add(x: Tensor, /, dim: int, index: Indices, source: Operand, *, mode: Mode = "raise") -> Tensor:
    """x, with `source` added where `take` reads."""
    return ops.index_add(x, _indices.operand("index_add", index, mode, x, dim), source, dim)


def index_put(
    x: Tensor,
    /,
    indices: Sequence["Indices | None"],
    values: Operand,
    accumulate: bool = False,
    *,
    mode: Mode = "raise",
) -> Tensor:
    """x, with `values` stored or added where `x[tuple(indices)]` reads. None takes an axis whole.

    If indices repeat and do not accumulate, each element gets one of its values.
    """
    if not isinstance(indices, list | tuple):
        raise TypeError(f"index_put() takes a list or tuple with indices for each axis, not {type(indices)}")
    operands, axis = [], 0
    for index in indices:
        operand = None if index is None else _indices.operand("index_put", index, mode, x, axis)
        operands.append(operand)
        axis += _indices.axes_taken(operand)
    return ops.index_put(x, operands, values, accumulate)


def _scatter(
    op: Callable[..., Tensor], x: Tensor, dim: int, index: Indices, src: Operand, mode: Mode, *options: object
) -> Tensor:
    index = _indices.operand(op.__name__, index, mode, x, dim)
    if index.ndim != x.ndim or not -x.ndim <= dim < x.ndim:
        raise ArgumentError(
            f"{op.__name__}: an index of shape {index.shape} does not fit axis {dim} of {x.shape}"
        )
    corner = [slice(size) for size in index.shape]
    if isinstance(src, Tensor) and src.ndim == index.ndim:
        src = src[tuple(corner)]
    corner[dim] = slice(None)
    part = x[tuple(corner)]
    if part.shape == x.shape:
        return op(x, index, src, dim, *options)
    ranges = [bound for axis, size in enumerate(part.shape) for bound in (axis, 0, size, 1)]
    return ops.slice_assign(x, ranges, op(part, index, src, dim, *options))


def scatter(x: Tensor, /, dim: int, index: Indices, src: Operand, *, mode: Mode = "raise") -> Tensor:
    """x, with `src` stored: for a `dim` of 1, src[i, j] goes to x[i, index[i, j]].

    As in PyTorch, the index does not broadcast, and may cover only a corner of `src` and of x's other axes.
    If indices repeat, the element gets one of its values.
    """
    return _scatter(ops.scatter, x, dim, index, src, mode)


def scatter_add(x: Tensor, /, dim: int, index: Indices, src: Operand, *, mode: Mode = "raise") -> Tensor:
    """x, with `src` added where `scatter` stores it."""
    return _scatter(ops.scatter_add, x, dim, index, src, mode)


def scatter_reduce(
    x: Tensor,
    /,
    dim: int,
    index: Indices,
    src: Operand,
    reduce: Literal["sum", "prod", "mean", "amin", "amax"],
    *,
    include_self: bool = True,
    mode: Mode = "raise",
) -> Tensor:
    """x, with `src` reduced where `scatter` stores it. Unless `include_self`, it replaces what was there."""
    reduction = choice(
        "scatter_reduce: reduce", reduce, {"sum": 0, "prod": 1, "mean": 2, "amin": 3, "amax": 4}
    )
    return _scatter(ops.scatter_reduce, x, dim, index, src, mode, reduction, include_self)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The positions of the elements that are not 0, with a tensor for each axis. It waits for the device."""
    positions = ops.nonzero(x)
    if not x.ndim:
        raise ArgumentError("nonzero: a tensor of shape () has no axis to give positions on")
    return (ops.squeeze(positions, 1),) if x.ndim == 1 else tuple(positions.T)
