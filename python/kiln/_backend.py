"""Backends: where tensors live."""

from dataclasses import dataclass

from . import _kiln
from ._dtypes import DType, checked
from ._errors import ArgumentError
from ._kiln import tuple_ops

__all__ = ["Backend", "default_backend"]

DLPACK_CPU, DLPACK_CUDA, DLPACK_ROCM = 1, 2, 10


@dataclass(frozen=True)
class Counts:
    """What a backend has done so far."""

    launches: int
    plans: int
    """Distinct kernels that it has put together, each for one structure of ops."""
    reuses: int
    """Results that took over the memory of a dead input."""


class Backend:
    """A device with its pending work, its compiled ops and its random state.

    The three types are those of results for which no operand decides. `fast` allows TF32, contraction,
    flushing and approximate division.
    """

    def __init__(
        self,
        device: str = "cpu",
        *,
        float_type: DType = DType.float32,
        int_type: DType = DType.int64,
        bool_type: DType = DType.bool,
        fast: bool = False,
    ) -> None:
        self._types = checked(float_type), checked(int_type), checked(bool_type)
        self._capsule = _kiln.backend_create(device, float_type._code, int_type._code, bool_type._code, fast)
        self._name, self._device, self._has_autodiff, *_ = _kiln.backend_describe(self)

    def __repr__(self) -> str:
        return f"<kiln.Backend {self._name} on {self._device}>"

    def __deepcopy__(self, memo: object) -> "Backend":
        """A copy of a tensor stays on its backend, so a copy of what holds them both must too."""
        return self

    def __copy__(self) -> "Backend":
        return self

    def __reduce__(self) -> tuple[object, ...]:
        if _defaults.get(self._device) is not self:
            raise TypeError("cannot pickle a kiln.Backend, unless it is a device's default one")
        return default_backend, (self._device,)

    @property
    def name(self) -> str:
        """Such as "jit<cpu>"."""
        return self._name

    @property
    def device(self) -> str:
        """Such as "cuda:0"."""
        return self._device

    @property
    def float_type(self) -> DType:
        return self._types[0]

    @property
    def int_type(self) -> DType:
        return self._types[1]

    @property
    def bool_type(self) -> DType:
        return self._types[2]

    @property
    def has_autodiff(self) -> bool:
        """Never: a framework brings its own, and calls the backward ops."""
        return self._has_autodiff

    @property
    def fusion(self) -> bool:
        """On by default. With it off, each op is launched by itself before it returns."""
        return _kiln.backend_describe(self)[3]

    @fusion.setter
    def fusion(self, fuses: bool) -> None:
        tuple_ops.backend_set_fusion(self, fuses)

    @property
    def counts(self) -> Counts:
        return Counts(*_kiln.backend_describe(self)[4:])

    def seed(self, seed: int) -> None:
        """Restarts the stream of random numbers. A seed gives the same stream on every device."""
        if not 0 <= seed < 2**64:
            raise ArgumentError(f"a seed is from 0 to 2**64 - 1, not {seed}")
        tuple_ops.backend_seed(self, seed if seed < 2**63 else seed - 2**64)

    def sync(self) -> None:
        """Evaluates every tensor that anyone holds, and waits for the device."""
        tuple_ops.backend_sync(self)


_defaults: dict[str, Backend] = {}


def default_backend(device: Backend | str | None = None) -> Backend:
    """The backend that a `device` argument stands for: one for each device's name, and "cpu" for None."""
    if isinstance(device, Backend):
        return device
    name = "cpu" if device is None else device
    if name not in _defaults:
        backend = Backend(name)
        _defaults[name] = _defaults.setdefault(backend.device, backend)
    return _defaults[name]


def dlpack_device(backend: Backend) -> tuple[int, int]:
    runtime, _, index = backend.device.partition(":")
    return {"cuda": DLPACK_CUDA, "hip": DLPACK_ROCM}.get(runtime, DLPACK_CPU), int(index or 0)


def backend_at(kind: int, index: int) -> Backend:
    """The default backend for a DLPack device. Pinned and managed memory have kinds of their own."""
    names = {1: "cpu", 3: "cpu", 11: "cpu", 2: f"cuda:{index}", 13: f"cuda:{index}", 10: f"hip:{index}"}
    if kind not in names:
        raise BufferError(f"Kiln has no device of DLPack's type {kind}")
    return default_backend(names[kind])
