"""From other libraries' arrays to tensors."""

from typing import TYPE_CHECKING, Any

from . import _export, _kiln
from ._backend import DLPACK_CUDA, DLPACK_ROCM, Backend, backend_at, dlpack_device
from ._dtypes import DType
from ._errors import ArgumentError

if TYPE_CHECKING:
    from ._tensor import Tensor


def share(x: Any, backend: Backend | None, *, may_copy: bool = True, may_change: bool = True) -> "Tensor":
    """Shares x's memory: on `backend` if that is on the same device, else on the default backend of x's."""
    if not hasattr(x, "__dlpack_device__"):
        raise TypeError(f"from_dlpack() takes an array with __dlpack__, not {type(x)}")
    home = backend_at(*x.__dlpack_device__())
    if backend is not None and dlpack_device(backend) == dlpack_device(home):
        home = backend
    # Each runtime has its own number for the default stream, which the producer then makes wait for its work.
    stream = {DLPACK_CUDA: 1, DLPACK_ROCM: 0}.get(dlpack_device(home)[0])
    capsule, true_code = _export.export(x, "x", stream, _export.READ if may_copy else _export.SHARE)
    return _kiln.from_dlpack(home, capsule, true_code, may_change)


def is_numpy(x: object) -> bool:
    """Whether it is one of NumPy's arrays or scalars, or else reaches Kiln only by way of such an array."""
    return hasattr(x, "__array__") and (hasattr(x, "__array_interface__") or not hasattr(x, "__dlpack__"))


def _share_numpy(array: Any, backend: Backend | None) -> "Tensor":
    """DLPack cannot describe another byte order or unaligned elements, so NumPy copies those first."""
    if array.dtype.name not in DType.__members__:
        raise ArgumentError(f"asarray: Kiln has no type for NumPy's {array.dtype}")
    is_shareable = array.dtype.isnative and array.flags.aligned
    return share(array if is_shareable else array.astype(array.dtype.newbyteorder("=")), backend)


def copy(x: Any, backend: Backend | None) -> "Tensor":
    """A copy of x's present elements, by default on its own device."""
    if is_numpy(x):
        _export.check_meaning(x, "x")  # which __array__ would drop
    shared = _share_numpy(x.__array__(), backend) if is_numpy(x) else share(x, backend)
    return _kiln.copy(shared, backend or shared.device)
