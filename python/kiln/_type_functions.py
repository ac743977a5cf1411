"""What the element types hold, and how they promote."""

import math
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import TypeAlias

from . import _numbers
from ._dtypes import DType, checked
from ._errors import ArgumentError, choice
from ._tensor import Tensor

__all__ = ["can_cast", "finfo", "iinfo", "isdtype", "result_type"]

Kind: TypeAlias = DType | str | tuple[DType | str, ...]

_SIGNED = DType.int8, DType.int16, DType.int32, DType.int64
_UNSIGNED = DType.uint8, DType.uint16, DType.uint32, DType.uint64

# The bits of each float type's significand, and the bias of its exponent.
_FORMATS = {
    DType.float8_e4m3fn: (4, 7),
    DType.float8_e5m2: (3, 15),
    DType.float16: (11, 15),
    DType.bfloat16: (8, 127),
    DType.float32: (24, 127),
    DType.float64: (53, 1023),
}

_KINDS: dict[str, tuple[DType, ...]] = {
    "bool": (DType.bool,),
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": (*_SIGNED, *_UNSIGNED),
    "real floating": (*_FORMATS,),
    "complex floating": (),
    "numeric": (*_SIGNED, *_UNSIGNED, *_FORMATS),
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    """The distance from 1 to the next greater number."""
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def _type_of(x: DType | Tensor) -> DType:
    return x.dtype if isinstance(x, Tensor) else checked(x)


def finfo(type: DType | Tensor, /) -> FloatInfo:
    """The limits of a float type, or of a tensor's."""
    dtype = _type_of(type)
    if dtype not in _FORMATS:
        raise ArgumentError(f"finfo: {dtype} is no float type")
    precision, exponent = _FORMATS[dtype]
    eps = math.ldexp(1, 1 - precision)
    largest = 448.0 if dtype is DType.float8_e4m3fn else math.ldexp(2 - eps, exponent)
    return FloatInfo(8 * dtype.itemsize, eps, largest, -largest, math.ldexp(1, 1 - exponent), dtype)


def iinfo(type: DType | Tensor, /) -> IntegerInfo:
    """The limits of an integer type, or of a tensor's."""
    dtype = _type_of(type)
    if dtype not in _KINDS["integral"]:
        raise ArgumentError(f"iinfo: {dtype} is no integer type")
    bits = 8 * dtype.itemsize
    least = -(1 << bits - 1) if dtype in _SIGNED else 0
    return IntegerInfo(bits, least + (1 << bits) - 1, least, dtype)


def isdtype(dtype: DType, kind: Kind) -> bool:
    """Whether the type is that one, is of that kind (such as "integral"), or matches any item of a tuple."""
    matches = [
        choice("isdtype: a kind", item, _KINDS) if isinstance(item, str) else (checked(item),)
        for item in (kind if isinstance(kind, tuple) else (kind,))
    ]
    return checked(dtype) in set().union(*matches)


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Whether `to` holds every value of the first type exactly."""
    source, target = _type_of(from_), checked(to)
    if DType.bool in (source, target):
        return source is DType.bool
    if source in _FORMATS:
        return target in _FORMATS and (source is target or source.itemsize < target.itemsize)
    if target in _FORMATS:
        return iinfo(source).max.bit_length() <= _FORMATS[target][0]
    return iinfo(target).min <= iinfo(source).min and iinfo(source).max <= iinfo(target).max


def _promote(a: DType, b: DType) -> DType:
    """A float beats an integer. Otherwise it is the narrowest type of their kind that holds both."""
    if a.is_floating_point != b.is_floating_point:
        return a if a.is_floating_point else b
    for dtype in (a, b, DType.float16, DType.float32) if a.is_floating_point else (a, b, *_SIGNED):
        if can_cast(a, dtype) and can_cast(b, dtype):
            return dtype
    raise ArgumentError(f"result_type: {a} and {b} have no common type; cast one of them")


def result_type(*arrays_and_dtypes: Tensor | DType | float) -> DType:
    """The type of a sum of these. A number counts only if its kind is wider than that of all the others."""
    numbers = tuple(item for item in arrays_and_dtypes if isinstance(item, Real))
    types = [_type_of(item) for item in arrays_and_dtypes if not isinstance(item, Real)]  # type: ignore[arg-type]
    if not types:
        raise ArgumentError("result_type: it needs at least one tensor or type")
    # Floats come first, so that beside one it does not matter whether the integers have a common type.
    common = reduce(_promote, sorted(types, key=lambda dtype: not dtype.is_floating_point))
    if not numbers or common.is_floating_point:
        return common
    backend = next((item.device for item in arrays_and_dtypes if isinstance(item, Tensor)), None)
    int_type, float_type = (backend.int_type, backend.float_type) if backend else (DType.int64, DType.float32)
    return _numbers.type_for(numbers, common, int_type if common is DType.bool else common, float_type)
