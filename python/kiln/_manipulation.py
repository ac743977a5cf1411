"""Ops that rearrange, join and split tensors.

Those that rearrange or split give views, which share their writes with the operand.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

from ._errors import ArgumentError, choice
from ._kiln import ops, tuple_ops
from ._tensor import Integers, Operand, Tensor

__all__ = [
    "broadcast_to", "concat", "contiguous", "expand_dims", "flip", "pad", "permute_dims", "repeat",
    "reshape", "split", "squeeze", "stack", "tile", "transpose",
]  # fmt: skip


def reshape(x: Tensor, /, shape: Integers) -> Tensor:
    """A view, or a copy if no strides can express it."""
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
    """A view if x is dense and row-major in memory, and else a copy that is."""
    return ops.contiguous(x)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    if axis is None:
        return ops.concat([ops.reshape(x, -1) for x in arrays], 0)
    return ops.concat(arrays, axis)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    shapes = [x.shape for x in arrays if isinstance(x, Tensor)]
    if shapes and (len(set(shapes)) > 1 or not -len(shapes[0]) - 1 <= axis <= len(shapes[0])):
        raise ArgumentError(f"stack: the shapes {shapes} do not stack on axis {axis}")
    return ops.concat([ops.expand_dims(x, axis) for x in arrays], axis)


def split(x: Tensor, /, split_size_or_sections: Integers, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of those sizes; or for one size, of that size but for a shorter last one."""
    sizes: Any = split_size_or_sections
    if isinstance(sizes, Integral) and -x.ndim <= dim < x.ndim:
        size = int(sizes)
        if size < 1:
            raise ArgumentError(f"split: the size must be positive, not {size}")
        sizes = [min(size, x.shape[dim] - start) for start in range(0, x.shape[dim], size)] or [0]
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
