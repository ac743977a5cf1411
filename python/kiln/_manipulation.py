"""Ops that rearrange, join and split tensors.

Those that rearrange or split give views, which share their writes with the operand.
"""

import itertools
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

from . import _axes
from ._errors import ArgumentError, choice
from ._kiln import ops, tuple_ops
from ._tensor import Integers, Operand, Tensor, checked_tensor, listed

__all__ = [
    "as_strided", "as_strided_scatter", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat",
    "contiguous", "expand_dims", "flip", "matrix_transpose", "moveaxis", "pad", "permute_dims", "repeat",
    "reshape", "roll", "split", "squeeze", "stack", "tile", "transpose", "unstack",
]  # fmt: skip


def reshape(x: Tensor, /, shape: Integers, *, copy: bool | None = None) -> Tensor:
    """A view, or a copy if no strides can express it. `copy` insists on the one or the other."""
    result = ops.reshape(x, shape)
    if copy is None:
        return result
    if not copy and not result._is_view and result.size:
        raise ArgumentError(f"reshape: this tensor of shape {x.shape} needs a copy to become {result.shape}")
    return ops.contiguous(ops.clone(result))._detach() if copy else result


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return ops.permute_dims(x, axes)


def transpose(x: Tensor, /, dim0: int, dim1: int) -> Tensor:
    """Swaps two axes."""
    return ops.transpose(x, dim0, dim1)


def matrix_transpose(x: Tensor, /) -> Tensor:
    """Swaps the last two axes."""
    if checked_tensor("matrix_transpose", x).ndim < 2:
        raise ArgumentError(f"matrix_transpose: x needs at least two axes, but has the shape {x.shape}")
    return x.mT


def moveaxis(x: Tensor, source: Integers, destination: Integers, /) -> Tensor:
    """Moves those axes to new places. The others keep their order."""
    rank = checked_tensor("moveaxis", x).ndim
    moved, places = _axes.distinct("moveaxis", source, rank), _axes.distinct("moveaxis", destination, rank)
    if len(moved) != len(places):
        raise ArgumentError(f"moveaxis: the axes {source} and the places {destination} differ in number")
    order = [axis for axis in range(rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return ops.permute_dims(x, order)


def broadcast_shapes(*shapes: Integers) -> tuple[int, ...]:
    return _axes.broadcast("broadcast_shapes", [tuple(listed(shape)) for shape in shapes])


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """A view of each, with the shape that they broadcast to."""
    shape = _axes.broadcast("broadcast_arrays", [checked_tensor("broadcast_arrays", x).shape for x in arrays])
    return tuple(ops.broadcast_to(x, shape) for x in arrays)


def broadcast_to(x: Tensor, /, shape: Integers) -> Tensor:
    return ops.broadcast_to(x, shape)


def flip(x: Tensor, /, *, axis: Integers | None = None) -> Tensor:
    return ops.flip(x, axis)


def squeeze(x: Tensor, /, axis: Integers | None = None) -> Tensor:
    return ops.squeeze(x, axis)


def expand_dims(x: Tensor, /, axis: Integers = 0) -> Tensor:
    """Adds an axis of size 1 at each of those places in the result."""
    places = _axes.distinct("expand_dims", axis, checked_tensor("expand_dims", x).ndim + len(listed(axis)))
    for place in sorted(places):
        x = ops.expand_dims(x, place)
    return x if places else x[...]


def contiguous(x: Tensor, /) -> Tensor:
    """A view if x is dense and row-major in memory, and else a copy that is."""
    return ops.contiguous(x)


def _check_layout(op: str, size: Integers, stride: Integers) -> tuple[list[int], list[int]]:
    sizes, strides = listed(size), listed(stride)
    if len(sizes) != len(strides):
        raise ArgumentError(f"{op}: the size {size} and the stride {stride} differ in length")
    return sizes, strides


def as_strided(x: Tensor, /, size: Integers, stride: Integers, storage_offset: int = 0) -> Tensor:
    """Any view of x. The strides and the offset count x's own elements, in row-major order."""
    return ops.as_strided(x, *_check_layout("as_strided", size, stride), storage_offset)


def as_strided_scatter(
    x: Tensor, /, src: Operand, size: Integers, stride: Integers, storage_offset: int = 0
) -> Tensor:
    """x, with `src` where that view lies, which must reach no element twice."""
    return ops.as_strided_scatter(x, *_check_layout("as_strided_scatter", size, stride), storage_offset, src)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    if axis is None:
        return ops.concat([ops.reshape(x, -1) for x in arrays], 0)
    return ops.concat(arrays, axis)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    shapes = [x.shape for x in arrays if isinstance(x, Tensor)]
    if shapes and (len(set(shapes)) > 1 or not -len(shapes[0]) - 1 <= axis <= len(shapes[0])):
        raise ArgumentError(f"stack: the shapes {shapes} do not stack on axis {axis}")
    return ops.concat([ops.expand_dims(x, axis) for x in arrays], axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each position on that axis, which they lack."""
    axis = _axes.from_start("unstack", axis, checked_tensor("unstack", x).ndim)
    return tuple(ops.squeeze(ops.slice(x, axis, n, n + 1, 1), axis) for n in range(x.shape[axis]))


def roll(x: Tensor, /, shift: Integers, *, axis: Integers | None = None) -> Tensor:
    """Shifts the elements towards the end of each axis, or else of the flattened tensor. They wrap around."""
    checked_tensor("roll", x)
    if axis is None:
        return ops.reshape(roll(ops.reshape(x, x.size), shift, axis=0), x.shape)
    axes = [_axes.from_start("roll", one, x.ndim) for one in listed(axis)]
    shifts = [_axes.integer("roll", "a shift", one) for one in listed(shift)]
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"roll: the shifts {shift} and the axes {axis} differ in number")
    rolled = x
    for along, distance in zip(axes, itertools.cycle(shifts)):
        size = x.shape[along]
        if size and distance % size:
            head, tail = tuple_ops.split(rolled, [-distance % size, distance % size], along)
            rolled = ops.concat([tail, head], along)
    return +x if rolled is x else rolled


def split(x: Tensor, /, split_size_or_sections: Integers, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of those sizes; or for one size, of that size but for a shorter last one."""
    sizes: Any = split_size_or_sections
    if isinstance(sizes, Integral) and -x.ndim <= dim < x.ndim:
        size = int(sizes)
        if size < 1:
            raise ArgumentError(f"split: the size must be positive, not {size}")
        sizes = [min(size, x.shape[dim] - start) for start in range(0, x.shape[dim], size)] or [0]
    return tuple_ops.split(x, sizes, dim)


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Each element so many times over. With a tensor of counts, it waits for the device."""
    if axis is None:
        x, axis = ops.reshape(x, -1), 0
    if isinstance(repeats, Tensor):
        return ops.repeat_interleave(x, repeats, axis, -1)
    return ops.repeat(x, repeats, axis)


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
