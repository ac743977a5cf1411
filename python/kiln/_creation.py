"""Ops that make a tensor: from other arrays, from Python's numbers, or from nothing.

`device` is a Backend, or the name of a device, which stands for its default backend. `dtype` is by default
the backend's float type, or its type for the kind of the numbers given.
"""

from numbers import Integral
from typing import Any

from . import _export, _kiln, _numbers
from ._backend import DLPACK_CUDA, DLPACK_ROCM, Backend, backend_at, default_backend, dlpack_device
from ._dtypes import DType
from ._errors import ArgumentError
from ._kiln import ops
from ._tensor import Integers, Operand, Tensor

__all__ = [
    "arange", "asarray", "bernoulli", "empty", "from_dlpack", "full", "normal", "ones", "uniform", "zeros",
]  # fmt: skip

_Device = Backend | str | None


def _import(x: Any, backend: Backend | None) -> Tensor:
    """Shares x's memory: on `backend` if that is on the same device, else on the default backend of x's."""
    if not hasattr(x, "__dlpack_device__"):
        raise TypeError(f"from_dlpack() takes an array with __dlpack__, not {type(x)}")
    home = backend_at(*x.__dlpack_device__())
    if backend is not None and dlpack_device(backend) == dlpack_device(home):
        home = backend
    # Each runtime has its own number for the default stream, which the producer then makes wait for its work.
    stream = {DLPACK_CUDA: 1, DLPACK_ROCM: 0}.get(dlpack_device(home)[0])
    return _kiln.from_dlpack(home, *_export.export(x, "x", stream))


def from_dlpack(x: object, /, *, device: _Device = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of any DLPack array. Pending ops read what that holds when they run."""
    backend = None if device is None else default_backend(device)
    tensor = x[...] if isinstance(x, Tensor) and backend in (None, x.device) else _import(x, backend)
    moves = backend is not None and backend is not tensor.device
    if moves and copy is False:
        raise BufferError(f"an array on {tensor.device.device} cannot reach another device without a copy")
    return _kiln.copy(tensor, backend or tensor.device) if copy or moves else tensor


def _shareable(array: Any) -> Any:
    """DLPack cannot describe a NumPy array that is unaligned or has another byte order."""
    if array.dtype.name not in DType.__members__:
        raise ArgumentError(f"asarray: Kiln has no type for NumPy's {array.dtype}")
    return (
        array if array.dtype.isnative and array.flags.aligned else array.astype(array.dtype.newbyteorder("="))
    )


def asarray(obj: Any, /, *, dtype: DType | None = None, device: _Device = None) -> Tensor:
    """A tensor with a copy of a number, of nested lists or of any DLPack array, by default on its device."""
    if isinstance(obj, Tensor):
        tensor = obj[...] if device is None else obj.to_device(device)
    elif hasattr(obj, "__dlpack__") and not hasattr(obj, "__array_interface__"):
        tensor = from_dlpack(obj, device=device, copy=True)
    elif hasattr(obj, "__array__"):  # NumPy's scalars too, which have a type
        tensor = from_dlpack(_shareable(obj.__array__()), device=device, copy=True)
    else:
        return _numbers.from_nested(obj, default_backend(device), dtype)
    return tensor if dtype is None else ops.astype(tensor, dtype)


def _make(op: Any, device: _Device, dtype: DType | None, *arguments: object) -> Tensor:
    backend = default_backend(device)
    tensor: Tensor = op(backend, *arguments, backend.float_type if dtype is None else dtype)
    return tensor


def _check_exact(name: str, dtype: DType | None, *bounds: float) -> None:
    """The bounds reach the library as f64, which would round these."""
    if isinstance(dtype, DType) and not dtype.is_floating_point:
        for bound in bounds:
            if abs(int(bound) if isinstance(bound, Integral) else 0) > 2**53:
                raise ArgumentError(f"{name}: for an integer type, {bound} must be within 2^53 of 0")


def empty(shape: Integers, *, dtype: DType | None = None, device: _Device = None) -> Tensor:
    return _make(ops.empty, device, dtype, shape)


def zeros(shape: Integers, *, dtype: DType | None = None, device: _Device = None) -> Tensor:
    return _make(ops.zeros, device, dtype, shape)


def ones(shape: Integers, *, dtype: DType | None = None, device: _Device = None) -> Tensor:
    return _make(ops.ones, device, dtype, shape)


def full(
    shape: Integers, fill_value: Operand, *, dtype: DType | None = None, device: _Device = None
) -> Tensor:
    """`fill_value` may also be a tensor that broadcasts to the shape."""
    if isinstance(fill_value, Tensor):
        return _make(ops.full, device or fill_value.device, dtype or fill_value.dtype, shape, fill_value)
    dtype = dtype or _numbers.type_for((fill_value,), default_backend(device))
    return _make(ops.full, device, dtype, shape, fill_value)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: _Device = None,
) -> Tensor:
    given = (0, start, step) if stop is None else (start, stop, step)
    bounds = tuple(bound.item() if hasattr(bound, "item") else bound for bound in given)
    dtype = dtype or _numbers.type_for(bounds, default_backend(device))
    _check_exact("arange", dtype, *bounds)
    return _make(ops.arange, device, dtype, *bounds)


def uniform(
    shape: Integers, low: float = 0, high: float = 1, *, dtype: DType | None = None, device: _Device = None
) -> Tensor:
    """Random numbers, at least `low` and less than `high`. The type may be an integer's."""
    _check_exact("uniform", dtype, low, high)
    return _make(ops.uniform, device, dtype, shape, low, high)


def normal(
    shape: Integers, mean: float = 0, std: float = 1, *, dtype: DType | None = None, device: _Device = None
) -> Tensor:
    return _make(ops.normal, device, dtype, shape, mean, std)


def bernoulli(
    shape: Integers, p: float = 0.5, *, dtype: DType | None = None, device: _Device = None
) -> Tensor:
    """1 with probability `p`, and else 0."""
    return _make(ops.bernoulli, device, dtype, shape, p)
