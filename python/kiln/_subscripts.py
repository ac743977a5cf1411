"""What `x[key]` and `x[key] = value` do."""

import math
import operator
from itertools import zip_longest
from types import EllipsisType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

from ._dtypes import DType
from ._kiln import TensorBase, ops
from ._numbers import from_nested

if TYPE_CHECKING:
    from ._tensor import Operand, Tensor

Subscript: TypeAlias = "SupportsIndex | slice | EllipsisType | Tensor | list[Any] | None"
Key: TypeAlias = "Subscript | tuple[Subscript, ...]"


def _is_mask(item: object) -> bool:
    return isinstance(item, TensorBase) and item._type == DType.bool._code


def _is_position(item: object) -> bool:
    """A tensor of one index, with no axis, counts as an integer, as in PyTorch."""
    return isinstance(item, TensorBase) and not item.shape and not _is_mask(item)


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _convert(item: Any, x: "Tensor") -> Any:
    if isinstance(item, list):
        item = from_nested(item, x.device)
        return _convert(item if item.size else ops.astype(item, DType.int64), x)
    if isinstance(item, TensorBase):
        if DType(item._type).is_floating_point:
            raise IndexError(f"a tensor of indices holds integers or bools, not {DType(item._type)}")
        return item
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "shape", ()) != ():
        raise IndexError(f"a subscript is an int, slice, None, ..., list or kiln.Tensor, not {type(item)}")
    return operator.index(item)


def _spell_out(x: "Tensor", key: Key) -> list[Any]:
    """The subscripts, with a whole slice for each axis that the key leaves out."""
    items = [_convert(item, x) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = [n for n, item in enumerate(items) if item is ...]
    left_out = x.ndim - sum(map(_axes_taken, items))
    if left_out < 0:
        raise IndexError(f"too many subscripts for the shape {x.shape}")
    if len(ellipses) > 1:
        raise IndexError("a key has at most one ...")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * left_out
    return items


def _range(item: int | slice, size: int) -> tuple[int, int, int]:
    """The arguments of kiln_slice, for which a negative bound counts from the end."""
    if isinstance(item, int):
        if not -size <= item < size:
            raise IndexError(f"index {item} is out of range for an axis of size {size}")
        return item % size, item % size + 1, 1
    chosen = range(size)[item]
    if len(chosen) < 2:
        return (chosen[0], chosen[0] + 1, 1) if chosen else (0, 0, 1)
    return chosen.start, chosen.stop if chosen.stop >= 0 else -size - 1, chosen.step


def _gather(x: "Tensor", indices: "dict[int, Tensor]") -> "Tensor":
    """The indices' axes replace those that they index if these are neighbours, and else come first."""
    axes = list(indices)
    if len(axes) == 1:
        return ops.take(x, indices[axes[0]], axes[0])
    shapes = [index.shape for index in indices.values()]
    if any(len(set(sizes) - {1}) > 1 for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)):
        raise IndexError(f"indices of the shapes {shapes} do not broadcast together")
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    others = [axis for axis in range(x.ndim) if axis not in indices]
    count = math.prod(x.shape[axis] for axis in axes)
    flat: Any = 0
    is_inside: Any = True
    for axis, index in indices.items():
        index, size = ops.astype(index, DType.int64), x.shape[axis]
        is_inside = ops.logical_and(is_inside, (index >= -size) & (index < size))
        flat = flat * size + index % size
    shape = [x.shape[axis] for axis in others]
    shape.insert(first, count)
    merged = ops.reshape(ops.permute_dims(x, others[:first] + axes + others[first:]), shape)
    return ops.take(merged, ops.where(is_inside, flat, count), first)


def _check_mask(mask: "Tensor", x: "Tensor", axis: int) -> None:
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit {x.shape} from axis {axis} on")


def get(x: "Tensor", key: Key) -> "Tensor":
    axis = 0
    indices: dict[int, Any] = {}
    for item in _spell_out(x, key):
        if item is None:
            x = ops.expand_dims(x, axis)
        elif _is_mask(item):
            _check_mask(item, x, axis)
            if not item.ndim:
                x, item = ops.expand_dims(x, axis), ops.expand_dims(item, 0)
            positions = ops.nonzero(item)
            indices |= {axis + n: get(positions, (..., n)) for n in range(item.ndim)}
            axis += item.ndim - 1
        elif _is_position(item):
            x = ops.take(x, item, axis)
            continue
        elif isinstance(item, TensorBase):
            indices[axis] = item
        elif item != slice(None):
            x = ops.slice(x, axis, *_range(item, x.shape[axis]))
            if isinstance(item, int):
                x = ops.squeeze(x, axis)
                continue
        axis += 1
    return _gather(x, indices) if indices else x


def _without_leading_ones(value: "Tensor", rank: int) -> "Tensor":
    while value.ndim > rank and value.shape[0] == 1:
        value = ops.squeeze(value, 0)
    return value


def assign(x: "Tensor", key: Key, value: "Operand") -> "Tensor":
    """x, with `value` in the part that the key selects."""
    items: list[Any] = [int(item) if _is_position(item) else item for item in _spell_out(x, key)]
    if items and _is_mask(items[0]) and all(isinstance(i, slice) and i == slice(None) for i in items[1:]):
        _check_mask(items[0], x, 0)
        if isinstance(value, TensorBase):
            value = _without_leading_ones(value, len(items) - 1)
        if getattr(value, "ndim", 0) < len(items):
            return ops.masked_fill(x, ops.reshape(items[0], items[0].shape + (1,) * (len(items) - 1)), value)
    if any(isinstance(item, TensorBase) for item in items):
        raise IndexError(
            "an assignment takes ints and slices, or one mask with the same value for all that it selects; "
            "see kiln.index_add, kiln.scatter_add and kiln.where"
        )
    ranges, part = [], []
    for axis, item in enumerate(item for item in items if item is not None):
        ranges += [axis, *_range(item, x.shape[axis])]
        part.append(len(range(x.shape[axis])[item]) if isinstance(item, slice) else 1)
    if isinstance(value, TensorBase):
        value = _without_leading_ones(value, sum(not isinstance(item, int) for item in items))
        if not all(isinstance(item, slice) for item in items):
            value = ops.reshape(ops.broadcast_to(value, get(x, tuple(items)).shape), part)
    return ops.slice_assign(x, ranges, value)
