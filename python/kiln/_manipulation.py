"""Ops that rearrange, join, split and index tensors."""

from collections.abc import Sequence
from typing import Literal

from ._errors import ArgumentError, choice
from ._kiln import ops, tuple_ops
from ._tensor import Integers, Operand, Tensor

__all__ = [
    "broadcast_to", "concat", "contiguous", "expand_dims", "flip", "index_add", "nonzero", "pad",
    "permute_dims", "repeat", "reshape", "scatter_add", "split", "squeeze", "stack", "take",
    "take_along_axis", "tile", "transpose",
]  # fmt: skip


def reshape(x: Tensor, /, shape: Integers) -> Tensor:
    return ops.reshape(x, shape)


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return ops.permute_dims(x, axes)


def transpose(x: Tensor, /, dim0: int, dim1: int) -> Tensor:
    """Swaps two axes."""
    return ops.transpose(x, dim0, dim1)


def broadcast_to(x: Tensor, /, shape: Integers) -> Tensor:
    return ops.broadcast_to(x, shape)


def flip(x: Tensor, /, *, axis: Integers | None = None) -> Tensor:
    return ops.flip(x, axis)


def squeeze(x: Tensor, /, axis: Integers | None = None) -> Tensor:
    return ops.squeeze(x, axis)


def expand_dims(x: Tensor, /, axis: int = 0) -> Tensor:
    return ops.expand_dims(x, axis)


def contiguous(x: Tensor, /) -> Tensor:
    """The same tensor, dense and row-major in memory."""
    return ops.contiguous(x)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    if axis is None:
        return ops.concat([ops.reshape(x, -1) for x in arrays], 0)
    return ops.concat(arrays, axis)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    return ops.concat([ops.expand_dims(x, axis) for x in arrays], axis)


def split(x: Tensor, /, split_size_or_sections: Integers, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of those sizes; or for one size, of that size but for a shorter last one."""
    sizes = split_size_or_sections
    if not isinstance(sizes, Sequence) and -x.ndim <= dim < x.ndim:
        if sizes < 1:
            raise ArgumentError(f"split: the size must be positive, not {sizes}")
        sizes = [min(sizes, x.shape[dim] - start) for start in range(0, x.shape[dim], sizes)] or [0]
    return tuple_ops.split(x, sizes, dim)


def repeat(x: Tensor, repeats: int, /, *, axis: int | None = None) -> Tensor:
    """Each element so many times over."""
    return ops.repeat(ops.reshape(x, -1), repeats, 0) if axis is None else ops.repeat(x, repeats, axis)


def tile(x: Tensor, repetitions: Integers, /) -> Tensor:
    """All of x so many times along each axis."""
    return ops.tile(x, repetitions)


def pad(
    x: Tensor,
    /,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate"] = "constant",
    value: "Operand | None" = None,
) -> Tensor:
    """`pad` has what to add before and after the last axis, then the one before it, and so on."""
    return ops.pad(x, pad, choice("pad: mode", mode, {"constant": 0, "reflect": 1, "replicate": 2}), value)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """x's slices at those positions. An index out of range reads as 0, here and below."""
    return ops.take(ops.reshape(x, -1), indices, 0) if axis is None else ops.take(x, indices, axis)


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    return ops.take_along_axis(x, indices, axis)


def index_add(x: Tensor, /, dim: int, index: Tensor, source: Operand) -> Tensor:
    """x, with `source` added where `take` reads."""
    return ops.index_add(x, index, source, dim)


def scatter_add(x: Tensor, /, dim: int, index: Tensor, src: Operand) -> Tensor:
    """x, with `src` added where `take_along_axis` reads."""
    return ops.scatter_add(x, index, src, dim)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The positions of the elements that are not 0, with a tensor for each axis. It waits for the device."""
    return tuple(ops.nonzero(x).T)
