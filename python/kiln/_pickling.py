"""A tensor's form in a pickle.

A pickle is stored data, so the two functions that load one keep their names in the package, and their
parameters. They take only numbers, text, bytes and other tensors.
"""

import logging
import math
import pickle
from typing import Any

from ._backend import default_backend
from ._dtypes import DType
from ._errors import ArgumentError, DeviceError
from ._numbers import from_bytes, to_bytes
from ._quantization import Quantization, from_quantized_parts, to_quantized_parts
from ._tensor import Tensor

__all__ = ["_load_quantized", "_load_tensor"]


def _dtype_named(name: str) -> DType:
    if name not in DType.__members__:
        raise pickle.UnpicklingError(
            f"a pickled tensor has the type {name!r}, which this version of Kiln lacks"
        )
    return DType[name]


def _load_tensor(dtype: str, shape: tuple[int, ...], device: str, elements: Any) -> Tensor:
    """`elements` is a buffer, row-major and little-endian."""
    element_type = _dtype_named(dtype)
    size, expected = memoryview(elements).nbytes, math.prod(shape) * element_type.itemsize
    if size != expected:
        raise pickle.UnpicklingError(
            f"a pickled {dtype} tensor of shape {shape} has {size} bytes, not {expected}"
        )
    try:
        backend = default_backend(device)
    except DeviceError as error:
        logging.getLogger("kiln").warning(
            "a tensor that was pickled on %s loads on the CPU: %s", device, error
        )
        backend = default_backend()
    return from_bytes(shape, elements, backend, element_type)


def _load_quantized(
    dtype: str,
    scheme: tuple[int, bool, int | None, int | None],
    codes: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
) -> Tensor:
    """`scheme` is (bits, affine, axis, group_size)."""
    return from_quantized_parts(Quantization(*scheme), codes, scale, zero_point, dtype=_dtype_named(dtype))


def reduce(x: Tensor, protocol: int) -> tuple[Any, ...]:
    """The call that loads x's present elements. A view keeps only its own."""
    if x.is_quantized:
        try:
            scheme, *parts = to_quantized_parts(x)
        except ArgumentError:
            pass  # No scheme describes this view, as when it cuts through a group, so its values are kept.
        else:
            fields = scheme.bits, scheme.affine, scheme.axis, scheme.group_size
            return _load_quantized, (x.dtype.name, fields, *parts)
    # From protocol 5 on, a buffer is written with no further copy, or may travel apart from the pickle.
    elements = pickle.PickleBuffer(to_bytes(x)) if protocol >= 5 else bytes(to_bytes(x))
    return _load_tensor, (x.dtype.name, x.shape, x.device.device, elements)
