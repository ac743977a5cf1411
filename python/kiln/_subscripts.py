"""What `x[key]` and `x[key] = value` do."""

import operator
from types import EllipsisType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

from . import _arrays, _indices
from ._dtypes import DType
from ._errors import ArgumentError
from ._indices import axes_taken, is_mask
from ._kiln import TensorBase, ops

if TYPE_CHECKING:
    from ._tensor import Operand, Tensor

Subscript: TypeAlias = "SupportsIndex | slice | EllipsisType | Tensor | list[Any] | None"
Key: TypeAlias = "Subscript | tuple[Subscript, ...]"

_IndexList: TypeAlias = "list[Tensor | None]"
"""The indices of kiln_index, in which None takes an axis whole."""


def _convert(item: Any, x: "Tensor") -> Any:
    """An int, a slice, None, ..., a tensor, or HostIndices."""
    if type(item) is int or item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, list) or (_arrays.is_numpy(item) and getattr(item, "shape", ()) != ()):
        uploaded = _indices.upload("subscript", item, x.device)
        return uploaded if uploaded.extremes else _convert(uploaded.tensor, x)
    if isinstance(item, TensorBase):
        if DType(item._type).is_floating_point:
            raise IndexError(f"a tensor of indices holds integers or bools, not {DType(item._type)}")
        # One index with no axis counts as an integer, and so gives a view, as in PyTorch.
        if item.shape or is_mask(item):
            return item
    if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "shape", ()) != ():
        raise IndexError(
            f"a subscript is an int, slice, None, ..., list, NumPy array or kiln.Tensor, not {type(item)}"
        )
    return operator.index(item)


def _spell_out(x: "Tensor", key: Key) -> list[Any]:
    """The subscripts, with whole slices in place of an ellipsis."""
    items = [_convert(item, x) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = [n for n, item in enumerate(items) if item is ...]
    left_out = x.ndim - sum(axes_taken(item) for item in items if item is not None and item is not ...)
    if left_out < 0:
        raise IndexError(f"too many subscripts for the shape {x.shape}")
    if len(ellipses) > 1:
        raise IndexError("a key has at most one ...")
    for at in ellipses:
        items[at : at + 1] = [slice(None)] * left_out
    return items


def _range(item: int | slice, size: int) -> tuple[int, int, int]:
    """The arguments of kiln_slice, for which a negative bound counts from the end."""
    if isinstance(item, int):
        _indices.check("subscript", item, size)
        return item % size, item % size + 1, 1
    chosen = range(size)[item]
    if len(chosen) < 2:
        return (chosen[0], chosen[0] + 1, 1) if chosen else (0, 0, 1)
    return chosen.start, chosen.stop if chosen.stop >= 0 else -size - 1, chosen.step


def _view(x: "Tensor", key: Key) -> "tuple[Tensor, _IndexList]":
    """The view that the key's integers, slices and Nones give, and the tensors that are left to apply."""
    axis = 0
    indices: _IndexList = []
    for item in _spell_out(x, key):
        index = None
        if item is None:
            x = ops.expand_dims(x, axis)
        elif is_mask(item):
            for n, size in enumerate(item.shape):
                if size == 0:  # The array API lets such an axis of a mask fit any.
                    x = ops.slice(x, axis + n, 0, 0, 1)
            if item.shape != x.shape[axis : axis + item.ndim]:
                raise IndexError(f"a mask of shape {item.shape} does not fit {x.shape} from axis {axis} on")
            index = item
            if not item.ndim:
                x, index = ops.expand_dims(x, axis), ops.expand_dims(item, 0)
        elif isinstance(item, TensorBase):
            index = item
        elif isinstance(item, _indices.HostIndices):
            for extreme in item.extremes:
                _indices.check("subscript", extreme, x.shape[axis])
            index = item.tensor
        elif item != slice(None):
            x = ops.slice(x, axis, *_range(item, x.shape[axis]))
            if isinstance(item, int):
                x = ops.squeeze(x, axis)
                continue
        indices.append(index)
        axis += 1 if index is None else axes_taken(index)
    while indices and indices[-1] is None:
        indices.pop()
    return x, indices


def get(x: "Tensor", key: Key) -> "Tensor":
    x, indices = _view(x, key)
    return ops.index(x, indices) if indices else x


def _without_leading_ones(value: "Operand", rank: int) -> Any:
    while isinstance(value, TensorBase) and len(value.shape) > rank and value.shape[0] == 1:
        value = ops.squeeze(value, 0)
    return value


def _assign_masked(x: "Tensor", axis: int, mask: "Tensor", value: Any) -> None:
    """What the mask selects has one axis in place of the mask's own, and the value broadcasts to that."""
    later = x.ndim - axis - mask.ndim
    value = _without_leading_ones(value, axis + 1 + later)
    if getattr(value, "ndim", 0) > later and not _arrays.is_numpy(value):
        own = value.ndim - later - 1
        if value.shape[own] == 1:
            value = ops.reshape(value, value.shape[:own] + (1,) * mask.ndim + value.shape[own + 1 :])
        else:
            counts = ops.cumulative_sum(ops.reshape(mask, -1), 0)
            count = counts[-1].item() if counts.size else 0
            if count != value.shape[own]:
                raise ArgumentError(
                    f"assignment: the mask selects {count} parts, but the value has {value.shape[own]}"
                )
            if not count:
                return
            value = ops.take(value, ops.reshape(counts - 1, mask.shape), own)
    x._assign(value, ops.reshape(mask, mask.shape + (1,) * later))


def assign(x: "Tensor", key: Key, value: "Operand") -> None:
    part, indices = _view(x, key)
    tensors = [index for index in indices if index is not None]
    if not tensors:
        part._assign(_without_leading_ones(value, part.ndim))
    elif len(tensors) == 1 and is_mask(tensors[0]):
        _assign_masked(part, len(indices) - 1, tensors[0], value)
    else:
        index_rank = max(1 if is_mask(index) else index.ndim for index in tensors)
        rank = part.ndim - sum(map(axes_taken, tensors)) + index_rank
        part._assign(_without_leading_ones(value, rank), tuple(indices))
