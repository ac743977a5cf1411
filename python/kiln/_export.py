"""Asking an array for its memory through Python's DLPack protocol.

DLPack describes only memory. An array that means more, such as a sign, a mask or a place in autograd's graph,
is resolved or refused here. A library is looked up in sys.modules and never imported: if one of its arrays is
at hand, it is loaded.
"""

import functools
import sys
from types import SimpleNamespace
from typing import Any

from ._errors import ExchangeError

# The kinds of class, and the uses of an array. extension.h has them too, but for SHARE.
OTHER, NUMPY, MASKED, IMMUTABLE, PYTORCH = range(5)
READ, WRITE, TUNE, SHARE = range(4)


def _derives(cls: type, module: str, name: str) -> bool:
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


@functools.lru_cache(maxsize=16)
def kind_of(cls: type) -> int:
    if _derives(cls, "torch", "Tensor"):
        return PYTORCH
    if _derives(cls, "numpy", "ndarray"):
        return MASKED if _derives(cls, "numpy.ma", "MaskedArray") else NUMPY
    # These export in the form from before DLPack 1.0, which cannot say that memory is read-only.
    return IMMUTABLE if cls.__module__.partition(".")[0] in ("jax", "jaxlib", "tensorflow") else OTHER


def _refusal(name: str, cause: object) -> ExchangeError:
    return ExchangeError(f"argument '{name}' cannot be shared: {cause}")


def _check_gradients(torch: Any, tensor: Any, name: str) -> None:
    """A custom op runs below autograd, which has recorded the op already, even if gradients are on."""
    records = tensor.requires_grad and torch.is_grad_enabled()
    if not records and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None:
        return
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.AutogradFunctionality):
        return
    try:
        torch.Tensor.__dlpack__(tensor)
    except (BufferError, RuntimeError) as error:  # PyTorch's own refusal
        raise _refusal(name, error) from error
    raise _refusal(name, "it has a forward-mode gradient, which would be dropped; use tensor.detach()")


def check_meaning(array: Any, name: str) -> None:
    """Refuses an array whose gradient or mask would be dropped."""
    cls: type = type(array)
    kind = kind_of(cls)
    if kind == PYTORCH:
        torch = sys.modules["torch"]
        with torch._C.DisableTorchFunction():
            _check_gradients(torch, array, name)
    elif kind == MASKED and sys.modules["numpy.ma"].is_masked(array):
        raise _refusal(name, "it has masked elements, and the mask would be dropped; use its filled()")


def _has_memory(tensor: Any) -> bool:
    """A meta, fake or wrapper tensor has no storage, or one at the address 0."""
    try:
        return not tensor.numel() or bool(tensor.data_ptr() > tensor.storage_offset() * tensor.element_size())
    except RuntimeError:
        return False


def resolve(tensor: Any, name: str, use: int) -> Any:
    """A tensor whose memory has this PyTorch tensor's values: itself or, where the use allows, a copy."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        if use != TUNE:  # which has no result to differentiate
            _check_gradients(torch, tensor, name)
        if tensor.layout != torch.strided or tensor.is_nested:
            raise _refusal(name, f"it is {'nested' if tensor.is_nested else tensor.layout}, and not strided")
        if tensor.requires_grad:
            tensor = tensor.detach()
        if tensor.is_neg():
            if use in (WRITE, SHARE):
                raise _refusal(name, "its negative bit is set, so its memory holds -x; see resolve_neg()")
            tensor = tensor.resolve_neg()
        if tensor._is_zerotensor() and use in (READ, TUNE):
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if tensor.is_meta or not _has_memory(tensor):
            cause = "it has no memory of its own, as a meta, fake, zero or wrapper tensor has none"
            raise _refusal(name, cause)
    return tensor


def mark_written(tensor: Any) -> None:
    """Lets autograd notice if it had saved the tensor. One from inference mode can never be saved."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


def _writable_alias(array: Any) -> Any:
    interface = array.__array_interface__
    alias = SimpleNamespace(
        base=array, __array_interface__=interface | {"data": (interface["data"][0], False)}
    )
    return sys.modules["numpy"].asarray(alias)


_ML_DTYPES_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}


def export(array: Any, name: str, stream: int | None = None, use: int = READ) -> tuple[object, int]:
    """Returns a capsule, and DLPack's code for the floats that the integers in it stand for, or else 0.

    A producer on a GPU makes `stream` wait for its work. For READ and TUNE, the memory may be a copy's.
    """
    cls: type = type(array)
    kind = kind_of(cls)
    if kind != NUMPY:
        if not hasattr(array, "__dlpack__"):
            raise TypeError(f"argument '{name}' must be an array with __dlpack__, not {cls.__name__}")
        if kind == PYTORCH:
            array = resolve(array, name, use)
        elif kind == MASKED:
            check_meaning(array, name)
        elif kind == IMMUTABLE and use == WRITE:
            raise _refusal(name, f"it is written, and a {cls.__module__} array is read-only")
    try:
        try:
            if stream is None:
                return array.__dlpack__(max_version=(1, 0), copy=False), 0
            return array.__dlpack__(max_version=(1, 0), copy=False, stream=stream), 0
        except TypeError:  # a producer from before DLPack 1.0
            return array.__dlpack__(**({} if stream is None else {"stream": stream})), 0
    except BufferError as error:
        if kind in (NUMPY, MASKED):
            # NumPy refuses to export the types of ml_dtypes and, before 2.1, an array that is read-only.
            if code := _ML_DTYPES_CODES.get(str(array.dtype)):
                return export(array.view(f"u{array.itemsize}"), name, stream, use)[0], code
            if not array.flags.writeable and use != WRITE:
                return export(_writable_alias(array), name, stream, use)
        raise _refusal(name, error) from error
