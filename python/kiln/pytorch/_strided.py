"""ATen's views that are given by strides, and its ops that write through them.

PyTorch's strides count the elements of a storage, and Kiln's those of a tensor in row-major order. The two
agree if the tensor is contiguous. Any other `as_strided` is left to PyTorch, where it computes nothing.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

import kiln
from kiln import Tensor

from ._lowering import Expected, decomposes, lowers, with_axis

_Sizes = Sequence[int]


def _stays_within(x: torch.Tensor, shape: _Sizes, strides: _Sizes, offset: int | None = None) -> bool:
    """An offset counts from the start of the storage. With none, the view starts where the tensor does."""
    if offset is not None and not statically_known_true(x.storage_offset() == 0):
        return False
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    last += 0 if offset is None else offset
    return bool(is_contiguous_or_false(x) and statically_known_true(last < x.numel()))


def has_offset_in_storage(node: Node) -> bool:
    """Such an op cannot be lowered on a graph's input, which may start elsewhere in its storage next time."""
    aten = torch.ops.aten
    place = {aten.as_strided.default: 3, aten.as_strided_scatter.default: 4}.get(node.target)
    return place is not None and node.args[place:] not in ((), (None,))


@lowers("as_strided", applies=_stays_within)
def _as_strided(
    out: Expected, x: Tensor, shape: _Sizes, strides: _Sizes, offset: int | None = None
) -> Tensor:
    return kiln.as_strided(x, tuple(shape), tuple(strides), offset or 0)


@lowers("as_strided_scatter", applies=lambda x, _source, *layout: _stays_within(x, *layout))
def _as_strided_scatter(
    out: Expected, x: Tensor, source: Tensor, shape: _Sizes, strides: _Sizes, offset: int | None = None
) -> Tensor:
    layout, reach = (tuple(shape), tuple(strides), offset or 0), 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride < reach:  # The view may reach an element twice.
            positions = kiln.as_strided(kiln.arange(x.size, device=out.device), *layout)
            return kiln.index_put(kiln.reshape(x, -1), [positions], source)
        reach += (size - 1) * stride
    return kiln.as_strided_scatter(x, source, *layout)


@decomposes("as_strided_scatter")
def _scatter_in_memory_order(x: torch.Tensor, *rest: Any) -> Any:
    """Permuting a tensor changes nothing in its storage, and may make it contiguous."""
    order = x.dim_order()
    if is_contiguous_or_false(x) or not is_contiguous_or_false(permuted := x.permute(order)):
        return NotImplemented
    return torch.as_strided_scatter(permuted, *rest).permute([order.index(axis) for axis in range(x.ndim)])


def _row_major(x: Tensor) -> list[int]:
    return [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]


def _diagonal_layout(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> tuple[Any, ...]:
    strides, row, column = _row_major(x), max(-offset, 0), max(offset, 0)
    others = [axis for axis in range(x.ndim) if axis not in (first % x.ndim, second % x.ndim)]
    length = max(min(x.shape[first] - row, x.shape[second] - column), 0)
    return (
        [*(x.shape[axis] for axis in others), length],
        [*(strides[axis] for axis in others), strides[first] + strides[second]],
        row * strides[first] + column * strides[second],
    )


@lowers("diagonal")
def _diagonal(out: Expected, x: Tensor, *place: int) -> Tensor:
    return kiln.as_strided(x, *_diagonal_layout(x, *place))


@lowers("diagonal_scatter")
def _diagonal_scatter(out: Expected, x: Tensor, source: Tensor, *place: int) -> Tensor:
    return kiln.as_strided_scatter(x, source, *_diagonal_layout(x, *place)) if source.size else x


@lowers("unfold")
def _unfold(out: Expected, x: Tensor, axis: int, _size: int, step: int) -> Tensor:
    if not x.ndim:
        return x
    strides = _row_major(x)
    strides.append(strides[axis])
    strides[axis % x.ndim] *= step
    return kiln.as_strided(x, out.shape, strides)


def _keeps_order(x: torch.Tensor, shape: _Sizes, *, memory_format: object = None) -> bool:
    is_row_major = memory_format in (None, torch.contiguous_format)
    return is_row_major and _stays_within(x, [math.prod(shape)], [1])


@lowers("resize", applies=_keeps_order)
def _resize(out: Expected, x: Tensor, *_shape: object, **_options: object) -> Tensor:
    return kiln.as_strided(with_axis(x), math.prod(out.shape), 1)
