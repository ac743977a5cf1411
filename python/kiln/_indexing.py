"""Gathers and scatters.

With the default `mode`, an index out of range is an IndexError; with "fill", it reads as 0, and what it would
write is dropped.
"""

from . import _indices
from ._errors import ArgumentError
from ._indices import Indices, Mode
from ._kiln import ops
from ._tensor import Operand, Tensor

__all__ = ["index_add", "nonzero", "scatter_add", "take", "take_along_axis"]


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


def scatter_add(x: Tensor, /, dim: int, index: Indices, src: Operand, *, mode: Mode = "raise") -> Tensor:
    """x, with `src` added: for a `dim` of 1, src[i, j] goes to x[i, index[i, j]].

    As in PyTorch, the index does not broadcast, and may cover only a corner of `src` and of x's other axes.
    """
    index = _indices.operand("scatter_add", index, mode, x, dim)
    if index.ndim != x.ndim or not -x.ndim <= dim < x.ndim:
        raise ArgumentError(
            f"scatter_add: an index of shape {index.shape} does not fit axis {dim} of {x.shape}"
        )
    corner = [slice(size) for size in index.shape]
    if isinstance(src, Tensor) and src.ndim == index.ndim:
        src = src[tuple(corner)]
    corner[dim] = slice(None)
    part = x[tuple(corner)]
    if part.shape == x.shape:
        return ops.scatter_add(x, index, src, dim)
    ranges = [bound for axis, size in enumerate(part.shape) for bound in (axis, 0, size, 1)]
    return ops.slice_assign(x, ranges, ops.scatter_add(part, index, src, dim))


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The positions of the elements that are not 0, with a tensor for each axis. It waits for the device."""
    positions = ops.nonzero(x)
    if not x.ndim:
        raise ArgumentError("nonzero: a tensor of shape () has no axis to give positions on")
    return tuple(positions.T)
