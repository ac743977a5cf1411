"""Quantized tensors: float tensors that are kept as (code - zero_point) * scale. Every op takes one."""

from dataclasses import dataclass
from typing import NamedTuple

from . import _kiln
from ._dtypes import DType
from ._errors import ArgumentError
from ._kiln import ops, tuple_ops
from ._tensor import Tensor

__all__ = [
    "Quantization", "calibrate", "dequantize", "from_quantized_parts", "quantize", "to_quantized_parts",
]  # fmt: skip

_PER_TENSOR, _PER_CHANNEL, _PER_GROUP = range(3)


@dataclass(frozen=True)
class Quantization:
    """A scheme. By default, the whole tensor shares one scale."""

    bits: int = 8
    """8, or 4 with groups of an even size."""
    affine: bool = False
    """Whether it has zero points; else it is symmetric."""
    axis: int | None = None
    """Each position on this axis has a scale of its own; or with `group_size`, each so many neighbours do."""
    group_size: int | None = None


def _fields(scheme: Quantization) -> tuple[int, ...]:
    if not isinstance(scheme, Quantization):
        raise TypeError(f"expected a kiln.Quantization, not {scheme!r}")
    if scheme.bits == 0:
        raise ArgumentError("a quantization has 8 or 4 bits, not 0")
    if scheme.group_size is not None:
        return (
            scheme.bits,
            scheme.affine,
            _PER_GROUP,
            -1 if scheme.axis is None else scheme.axis,
            scheme.group_size,
        )
    return (
        scheme.bits,
        scheme.affine,
        _PER_TENSOR if scheme.axis is None else _PER_CHANNEL,
        scheme.axis or 0,
        0,
    )


class QuantizedParts(NamedTuple):
    """Ordinary tensors, in the order that from_quantized_parts takes them."""

    scheme: Quantization
    codes: Tensor
    """int8; or for 4 bits uint8, with two neighbours on the axis in a byte, the first in its low half."""
    scale: Tensor
    zero_point: Tensor | None


def calibrate(x: Tensor, /, scheme: Quantization) -> tuple[Tensor, Tensor | None]:
    """The scales that cover the range of x, and the zero points if the scheme is affine."""
    scale, zero_point = tuple_ops.calibrate(x, *_fields(scheme))
    return scale, zero_point


def quantize(
    x: Tensor, /, scheme: Quantization, scale: Tensor | None = None, zero_point: Tensor | None = None
) -> Tensor:
    """With no scale, it calibrates on x."""
    return ops.quantize(x, scale, zero_point, *_fields(scheme))


def dequantize(x: Tensor, /) -> Tensor:
    return ops.dequantize(x)


def from_quantized_parts(
    scheme: Quantization,
    codes: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A quantized tensor of a float type, which shares the parts' memory."""
    return ops.from_quantized_parts(
        codes, scale, zero_point, dtype or codes.device.float_type, *_fields(scheme)
    )


def to_quantized_parts(x: Tensor, /) -> QuantizedParts:
    bits, affine, granularity, axis, group_size, parts = _kiln.to_quantized_parts(x)
    scheme = Quantization(
        bits,
        affine,
        None if granularity == _PER_TENSOR else axis,
        group_size if granularity == _PER_GROUP else None,
    )
    return QuantizedParts(scheme, *parts)
