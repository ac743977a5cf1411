"""What the array API asks of a namespace, beside its functions: constants, and a description of itself."""

from math import e, inf, nan, pi
from typing import Any

from . import _numbers
from ._backend import Backend, default_backend
from ._dtypes import NARROW_FLOATS, DType
from ._kernels import devices
from ._tensor import API_VERSIONS
from ._type_functions import Kind, isdtype

__all__ = ["__array_api_version__", "__array_namespace_info__", "e", "inf", "nan", "newaxis", "pi"]

__array_api_version__ = API_VERSIONS[-1]

newaxis = None


class NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _numbers.MAX_RANK}

    def default_device(self) -> Backend:
        return default_backend()

    def devices(self) -> tuple[Backend, ...]:
        """The default backend of each device that is available."""
        return tuple(default_backend(device.name) for device in devices() if device.unavailable is None)

    def default_dtypes(self, *, device: Backend | str | None = None) -> dict[str, DType]:
        backend = default_backend(device)
        return {
            "real floating": backend.float_type,
            "integral": backend.int_type,
            "indexing": backend.int_type,
        }

    def dtypes(self, *, device: Backend | str | None = None, kind: Kind | None = None) -> dict[str, DType]:
        """The standard's types, which leaves out the narrow floats. Every device has them all."""
        default_backend(device)  # which refuses a device that is missing
        standard = [dtype for dtype in DType if dtype not in NARROW_FLOATS]
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The devices, types and capabilities, as the array API reports them."""
    return NamespaceInfo()
