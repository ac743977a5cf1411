"""Between tensors and Python's numbers: alone, in nested lists or in buffers."""

import itertools
import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from . import _kiln
from ._backend import Backend
from ._dtypes import DType, checked
from ._errors import ArgumentError, LimitError
from ._kiln import ops

if TYPE_CHECKING:
    from ._tensor import Tensor

MAX_RANK = 8
_NESTS = list, tuple, range
_BUFFER_KINDS = {
    letter: kind
    for kind, letters in {"bool": "?", "int": "bhilqn", "uint": "BHILQN", "float": "efd"}.items()
    for letter in letters
}

# For each type but bool, the open interval of the finite numbers that it can take. A float truncates to an
# integer, and rounds to infinity from halfway between the greatest float and the next power of two.
_LIMITS: dict[DType, tuple[float, float]] = {
    **{DType[f"int{bits}"]: (-(2 ** (bits - 1)) - 1, 2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
    **{DType[f"uint{bits}"]: (-1, 2**bits) for bits in (8, 16, 32, 64)},
    DType.float8_e4m3fn: (-math.nextafter(464, 465), math.nextafter(464, 465)),  # A tie rounds down to 448.
    DType.float8_e5m2: (-61440, 61440),
    DType.float16: (-(2**16) + 2**4, 2**16 - 2**4),
    DType.bfloat16: (-(2**128) + 2**119, 2**128 - 2**119),
    DType.float32: (-(2**128) + 2**103, 2**128 - 2**103),
    DType.float64: (-math.inf, math.inf),
}


def _name(dtype: DType) -> str:
    """As the library's messages have it."""
    name = dtype.name.replace("_", "").removesuffix("fn")
    return name.replace("float", "f").replace("uint", "u").replace("int", "i")


def _as_number(value: Any) -> Any:
    """One of NumPy's scalars becomes Python's, which compares exactly with any integer."""
    return value.item() if hasattr(value, "item") and not hasattr(value, "__dlpack__") else value


def _fits(value: Any, dtype: DType) -> bool:
    """False for a number that the type could take only by wrapping, saturating or overflowing."""
    number = _as_number(value)
    if not isinstance(number, (int, float)) or dtype is DType.bool:
        return True
    low, high = _LIMITS[dtype]
    is_special = number != number or (abs(number) == math.inf and dtype is not DType.float8_e4m3fn)
    return low < number < high or (dtype.is_floating_point and is_special)


def check_elements(elements: Iterable[Any], dtype: DType) -> None:
    """For asarray, which raises what NumPy's does."""
    for element in elements:
        if not _fits(element, dtype):
            error = ArgumentError if element != element else OverflowError
            raise error(f"asarray: {element} does not fit {_name(dtype)}")


def check_bounds(op: str, bounds: Iterable[Any], dtype: DType) -> None:
    """For the first and last elements of a sequence."""
    for bound in bounds:
        if not _fits(bound, dtype):
            raise ArgumentError(f"{op}: {bound} does not fit {_name(dtype)}")


def may_overflow(source: DType, target: DType) -> bool:
    """Whether the source type has a value that the target cannot take."""
    if DType.bool in (source, target):
        return False
    (low, high), (least, most) = _LIMITS[source], _LIMITS[target]
    return low < least or high > most or source.is_floating_point > target.is_floating_point


def type_for(numbers: tuple[Any, ...], bool_type: DType, int_type: DType, float_type: DType) -> DType:
    """The type for the widest kind among them."""
    kinds = set(map(type, numbers))
    bools = {kind for kind in kinds if kind.__name__ in ("bool", "bool_")}  # NumPy's is no subclass
    if kinds and kinds == bools:
        return bool_type
    is_whole = kinds and all(issubclass(kind, Integral) for kind in kinds - bools)
    return int_type if is_whole else float_type


def default_type(numbers: tuple[Any, ...], backend: Backend) -> DType:
    return type_for(numbers, backend.bool_type, backend.int_type, backend.float_type)


def unnest(nested: object) -> tuple[list[int], tuple[Any, ...], set[type]]:
    """The shape of nested lists, their items in row-major order, and the classes of those."""
    shape: list[int] = []
    level: tuple[Any, ...] = (nested,)
    kinds = {type(nested)}
    while any(issubclass(kind, _NESTS) for kind in kinds):
        sizes = {len(item) if isinstance(item, _NESTS) else -1 for item in level}
        if len(sizes) > 1:
            raise ArgumentError(f"asarray: the lists at depth {len(shape)} differ in length")
        if len(shape) == MAX_RANK:
            raise LimitError(f"asarray: a tensor has at most {MAX_RANK} axes")
        shape.append(sizes.pop())
        level = tuple(itertools.chain.from_iterable(level))
        kinds = set(map(type, level))
    return shape, level, kinds


def check_numbers(kinds: set[type]) -> None:
    for kind in kinds:
        if not hasattr(kind, "__float__") or hasattr(kind, "__len__"):
            raise TypeError(f"asarray() takes a DLPack array, a number or lists of numbers, not {kind}")


def flatten(nested: object) -> tuple[list[int], tuple[Any, ...]]:
    """The shape of nested lists, and their numbers in row-major order."""
    shape, numbers, kinds = unnest(nested)
    check_numbers(kinds)
    return shape, numbers


def from_flat(shape: list[int], numbers: tuple[Any, ...], backend: Backend, dtype: DType) -> "Tensor":
    return ops.reshape(_kiln.from_numbers(backend, numbers, dtype._code), shape)._detach()


def from_checked(
    shape: list[int], numbers: tuple[Any, ...], backend: Backend, dtype: DType | None
) -> "Tensor":
    """Refuses a number that does not fit the type, which by default is the backend's for their kind."""
    dtype = default_type(numbers, backend) if dtype is None else checked(dtype)
    low, high = _LIMITS.get(dtype, (-math.inf, math.inf))
    # Most numbers are cleared by one comparison, which is exact for Python's own.
    is_plain = set(map(type, numbers)) <= {bool, int, float}
    check_elements([n for n in numbers if not low < n < high] if is_plain else numbers, dtype)
    return from_flat(shape, numbers, backend, dtype)


def from_bytes(shape: Sequence[int], elements: Any, backend: Backend, dtype: DType) -> "Tensor":
    """`elements` is a contiguous buffer."""
    return ops.reshape(_kiln.TensorBase._from_bytes(backend, elements, dtype._code), shape)._detach()


def buffer_of(obj: Any) -> memoryview | None:
    try:
        return memoryview(obj)
    except TypeError:
        return None


def from_buffer(buffer: memoryview, backend: Backend) -> "Tensor":
    """A copy, of the type that the buffer's format has in the `struct` module."""
    kind = _BUFFER_KINDS.get(buffer.format.lstrip("@=<"))
    if kind is None:
        raise ArgumentError(f"asarray: Kiln has no type for a buffer of the format {buffer.format!r}")
    dtype = DType.bool if kind == "bool" else DType[f"{kind}{8 * buffer.itemsize}"]
    return from_bytes(buffer.shape or (), buffer if buffer.c_contiguous else buffer.tobytes(), backend, dtype)


def to_bytes(x: "Tensor") -> bytearray:
    elements = bytearray(x.size * x.dtype.itemsize)
    _kiln.to_host(x, elements)
    return elements


def to_nested(x: "Tensor") -> Any:
    wide = memoryview(_kiln.widen(to_bytes(x), x._type))
    level: list[Any] = list(
        wide.cast("d") if x.dtype.is_floating_point else wide.cast("Q" if x.dtype is DType.uint64 else "q")
    )
    if x.dtype is DType.bool:
        level = list(map(bool, level))
    for axis, size in reversed(list(enumerate(x.shape))):
        level = [level[n * size : (n + 1) * size] for n in range(math.prod(x.shape[:axis]))]
    return level[0]
