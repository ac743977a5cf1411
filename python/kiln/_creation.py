"""Ops that make a tensor: from other arrays, from Python's numbers, or from nothing.

`device` is a Backend, or the name of a device, which stands for its default backend. `dtype` is by default
the backend's float type, or its type for the kind of the numbers given.
"""

import math
from numbers import Integral
from typing import Any

from . import _arrays, _kiln, _numbers
from ._backend import Backend, default_backend
from ._dtypes import ML_DTYPES, DType, checked
from ._errors import ArgumentError
from ._kiln import ops
from ._manipulation import stack
from ._tensor import Integers, Operand, Tensor, checked_tensor
from ._type_functions import result_type

__all__ = [
    "arange", "asarray", "bernoulli", "empty", "empty_like", "from_dlpack", "full", "full_like", "normal",
    "ones", "ones_like", "uniform", "zeros", "zeros_like",
]  # fmt: skip

_Device = Backend | str | None


def from_dlpack(
    x: object, /, *, device: _Device = None, copy: bool | None = None, assume_unchanged: bool = False
) -> Tensor:
    """A tensor on the memory of any DLPack array, which an op reads as it is when the op is called.

    `assume_unchanged` promises that nobody writes the memory from now on, so ops on it stay lazy and fuse.
    """
    backend = None if device is None else default_backend(device)
    if copy and _arrays.is_numpy(x) and hasattr(x, "__dlpack__"):
        return _arrays.copy(x, backend)
    if isinstance(x, Tensor) and backend in (None, x.device):
        tensor = x[...]
    else:
        tensor = _arrays.share(x, backend, may_copy=copy is not False, may_change=not assume_unchanged)
    moves = backend is not None and backend is not tensor.device
    if moves and copy is False:
        raise BufferError(f"an array on {tensor.device.device} cannot reach another device without a copy")
    if copy or moves:
        return _kiln.copy(tensor, backend or tensor.device)
    return ops.assume_unchanged(tensor) if assume_unchanged else tensor


def _extremes(source: Any, tensor: Tensor, dtype: DType) -> list[Any]:
    """The least and greatest elements, leaving out the infinities and NaN if `dtype` has those too.

    `tensor` is a copy of `source`. NumPy finds them in its own arrays, so that those need no launch.
    """
    skips = dtype.is_floating_point and tensor.dtype.is_floating_point
    if _arrays.is_numpy(source):
        array = source.__array__()
        if tensor.dtype in ML_DTYPES:  # whose comparisons warn of NaN
            array = array.astype("f4")
        extremes = [array.min().item(), array.max().item()]
        if skips and not all(map(math.isfinite, extremes)):
            finite = array[abs(array) < math.inf]
            return [finite.min(initial=0).item(), finite.max(initial=0).item()]
        return extremes
    if skips:
        tensor = ops.where(ops.isfinite(tensor), tensor, 0)
    return [op(tensor, None, False).item() for op in (ops.min, ops.max)]


def _share(obj: Any, dtype: DType | None, device: _Device) -> Tensor:
    """For asarray with `copy=False`."""
    if not hasattr(obj, "__dlpack__"):
        raise ArgumentError(f"asarray: copy=False needs a tensor or a DLPack array, not {type(obj)}")
    backend = None if device is None else default_backend(device)
    tensor = obj if isinstance(obj, Tensor) else _arrays.share(obj, backend, may_copy=False)
    if backend not in (None, tensor.device):
        raise ArgumentError(
            f"asarray: an array on {tensor.device} cannot reach another backend without a copy"
        )
    if dtype is not None and checked(dtype) is not tensor.dtype:
        raise ArgumentError(f"asarray: an array of {tensor.dtype} cannot become {dtype} without a copy")
    return tensor


def _from_lists(nested: object, dtype: DType | None, device: _Device) -> Tensor:
    """Tensors among the items are stacked, by default on their own backend and in their common type."""
    shape, items, kinds = _numbers.unnest(nested)
    _numbers.check_numbers(kinds - {Tensor})
    if Tensor not in kinds:
        return _numbers.from_checked(shape, items, default_backend(device), dtype)
    device = device or next(item.device for item in items if isinstance(item, Tensor))
    dtype = dtype or result_type(*items)
    parts = [asarray(item, dtype=dtype, device=device) for item in items]
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ArgumentError(f"asarray: the items of the lists differ in shape: {sorted(shapes)}")
    return ops.reshape(stack(parts), [*shape, *parts[0].shape])._detach()


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: _Device = None, copy: bool | None = None
) -> Tensor:
    """A tensor with a copy of a number, nested lists, a buffer or any DLPack array, by default on its device.

    An element that `dtype` cannot hold is an error, where `astype` would wrap, saturate or overflow. Only
    `copy=False` shares the memory, as from_dlpack does.
    """
    if copy is not None and not copy:
        return _share(obj, dtype, device)
    if isinstance(obj, Tensor):
        stays = device is None or default_backend(device) is obj.device
        tensor = ops.clone(obj) if stays else obj.to_device(default_backend(device))
    elif hasattr(obj, "__dlpack__") or hasattr(obj, "__array__"):  # NumPy's scalars too, which have a type
        tensor = _arrays.copy(obj, None if device is None else default_backend(device))
    elif (buffer := _numbers.buffer_of(obj)) is not None:
        tensor = _numbers.from_buffer(buffer, default_backend(device))
    else:
        return _from_lists(obj, dtype, device)
    if dtype is None or checked(dtype) is tensor.dtype:
        return tensor
    if tensor.size and _numbers.may_overflow(tensor.dtype, dtype):
        _numbers.check_elements(_extremes(obj, tensor, dtype), dtype)
    return ops.astype(tensor, dtype)


def _make(op: Any, device: _Device, dtype: DType | None, *arguments: object) -> Tensor:
    backend = default_backend(device)
    tensor: Tensor = op(backend, *arguments, backend.float_type if dtype is None else dtype)
    return tensor


def _is_inexact(bound: float, dtype: DType | None) -> bool:
    """Whether an integer type would see the bound rounded, since it reaches the library as an f64."""
    is_integer_type = isinstance(dtype, DType) and not dtype.is_floating_point
    return is_integer_type and isinstance(bound, Integral) and abs(int(bound)) > 2**53


def _check_exact(op: str, dtype: DType | None, *bounds: float) -> None:
    for bound in bounds:
        if _is_inexact(bound, dtype):
            raise ArgumentError(f"{op}: for an integer type, {bound} must be within 2^53 of 0")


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
    dtype = dtype or _numbers.default_type((fill_value,), default_backend(device))
    return _make(ops.full, device, dtype, shape, fill_value)


def _make_like(op: Any, x: Tensor, dtype: DType | None, device: _Device, *arguments: object) -> Tensor:
    checked_tensor(f"{op.__name__}_like", x)
    return _make(op, device or x.device, dtype or x.dtype, x.shape, *arguments)


def empty_like(x: Tensor, /, *, dtype: DType | None = None, device: _Device = None) -> Tensor:
    return _make_like(ops.empty, x, dtype, device)


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: _Device = None) -> Tensor:
    return _make_like(ops.zeros, x, dtype, device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: _Device = None) -> Tensor:
    return _make_like(ops.ones, x, dtype, device)


def full_like(
    x: Tensor, /, fill_value: Operand, *, dtype: DType | None = None, device: _Device = None
) -> Tensor:
    return _make_like(ops.full, x, dtype, device, fill_value)


def _exact_range(numbers: range, dtype: DType, device: _Device) -> Tensor:
    """Counts modulo 2^64, which is exact for any elements that fit the type."""
    _numbers.check_bounds("arange", (*numbers[:1], *numbers[-1:]), dtype)
    count = numbers.index(numbers[-1]) + 1 if numbers else 0  # len() would overflow
    positions = _make(ops.arange, device, DType.uint64, 0, count, 1)
    return ops.astype(positions * (numbers.step % 2**64) + numbers.start % 2**64, dtype)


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
    dtype = dtype or _numbers.default_type(bounds, default_backend(device))
    is_whole = all(isinstance(bound, int) for bound in bounds)
    if is_whole and step and any(_is_inexact(bound, dtype) for bound in bounds):
        return _exact_range(range(*map(int, bounds)), dtype, device)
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
