"""Between tensors and Python's nested lists of numbers."""

import math
from numbers import Integral
from typing import TYPE_CHECKING, Any

from . import _kiln
from ._backend import Backend
from ._dtypes import DType, checked
from ._errors import ArgumentError, LimitError
from ._kiln import ops

if TYPE_CHECKING:
    from ._tensor import Tensor

_MAX_RANK = 8
_NESTS = list, tuple, range


def type_for(numbers: tuple[Any, ...], backend: Backend) -> DType:
    """The backend's type of the widest kind among them."""
    kinds = set(map(type, numbers))
    bools = {kind for kind in kinds if kind.__name__ in ("bool", "bool_")}  # NumPy's is no subclass
    if kinds and kinds == bools:
        return backend.bool_type
    is_whole = kinds and all(issubclass(kind, Integral) for kind in kinds - bools)
    return backend.int_type if is_whole else backend.float_type


def from_nested(nested: object, backend: Backend, dtype: DType | None = None) -> "Tensor":
    shape: list[int] = []
    level: tuple[Any, ...] = (nested,)
    while any(isinstance(item, _NESTS) for item in level):
        sizes = {len(item) if isinstance(item, _NESTS) else -1 for item in level}
        if len(sizes) > 1:
            raise ArgumentError(f"asarray: the lists at depth {len(shape)} differ in length")
        if len(shape) == _MAX_RANK:
            raise LimitError(f"asarray: a tensor has at most {_MAX_RANK} axes")
        shape.append(sizes.pop())
        level = tuple(inner for item in level for inner in item)
    for kind in set(map(type, level)):
        if not hasattr(kind, "__float__") or hasattr(kind, "__len__"):
            raise TypeError(f"asarray() takes a DLPack array, a number or lists of numbers, not {kind}")
    dtype = type_for(level, backend) if dtype is None else checked(dtype)
    return ops.reshape(_kiln.from_numbers(backend, level, dtype._code), shape)


def to_nested(x: "Tensor") -> Any:
    elements = bytearray(x.size * x.dtype.itemsize)
    _kiln.to_host(x, elements)
    wide = memoryview(_kiln.widen(elements, x._type))
    level: list[Any] = list(
        wide.cast("d") if x.dtype.is_floating_point else wide.cast("Q" if x.dtype is DType.uint64 else "q")
    )
    if x.dtype is DType.bool:
        level = list(map(bool, level))
    for axis, size in reversed(list(enumerate(x.shape))):
        level = [level[n * size : (n + 1) * size] for n in range(math.prod(x.shape[:axis]))]
    return level[0]
