"""Indices that the host holds, which are checked at once. The library checks those in a tensor."""

import operator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from . import _arrays, _numbers
from ._backend import Backend
from ._dtypes import DType
from ._errors import choice
from ._kiln import TensorBase, ops

if TYPE_CHECKING:
    from ._tensor import Tensor

Indices: TypeAlias = "Tensor | int | list[Any] | Any"
"""A tensor, an integer, nested lists of integers, or a NumPy array of them."""

Mode: TypeAlias = Literal["raise", "fill"]


class HostIndices(NamedTuple):
    tensor: "Tensor"
    extremes: tuple[int, ...]
    """The least and the greatest, unless there are none or they are no integers."""


def is_mask(item: object) -> bool:
    return isinstance(item, TensorBase) and item._type == DType.bool._code


def axes_taken(index: Any) -> int:
    """A mask indexes as many axes as it has."""
    return len(index.shape) if is_mask(index) else 1


def check(op: str, index: int, size: int, *, wraps: bool = True) -> None:
    """If it `wraps`, a negative index counts from the end."""
    if not (-size if wraps else 0) <= index < size:
        raise IndexError(f"{op}: index {index} is out of range for an axis of size {size}")


def upload(op: str, indices: Any, backend: Backend) -> HostIndices:
    if _arrays.is_numpy(indices):
        array = indices.__array__()
        has_extremes = array.size and array.dtype.kind in "iu"
        extremes = (int(array.min()), int(array.max())) if has_extremes else ()
        return HostIndices(_arrays.copy(indices, backend), extremes)
    if hasattr(indices, "__dlpack__"):
        raise TypeError(f"{op}() takes no indices of {type(indices)}; convert them with kiln.asarray")
    shape, numbers = _numbers.flatten(indices)
    dtype = _numbers.type_for(numbers, DType.bool, DType.int64, DType.float64) if numbers else DType.int64
    extremes = (int(min(numbers)), int(max(numbers))) if numbers and dtype is DType.int64 else ()
    for index in extremes:
        if not -(2**63) <= index < 2**63:
            raise IndexError(f"{op}: index {index} is out of range for any axis")
    return HostIndices(_numbers.from_flat(shape, numbers, backend, dtype), extremes)


def operand(
    op: str, indices: Any, mode: Mode, x: Any, axis: int, size: int | None = None, *, wraps: bool = True
) -> Any:
    """The indices as an op takes them, for that axis of x, or for one of `size` elements.

    The op itself refuses an x or an axis that is wrong.
    """
    fills = mode != "raise" and choice(f"{op}: mode", mode, {"raise": False, "fill": True})
    if not isinstance(indices, TensorBase) and isinstance(x, TensorBase):
        indices, extremes = upload(op, indices, x.device)
        if size is None and -len(x.shape) <= operator.index(axis) < len(x.shape):
            size = x.shape[axis]
        if size is not None and not fills:
            for index in extremes:
                check(op, index, size, wraps=wraps)
    return ops.allow_out_of_range(indices) if fills and not is_mask(indices) else indices
