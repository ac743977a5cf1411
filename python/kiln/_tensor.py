"""kiln.Tensor: its attributes, operators and conversions. The ops are functions, in other modules."""

import importlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from types import ModuleType
from typing import Any, SupportsIndex, TypeAlias, final

from . import _kiln, _numbers, _subscripts
from ._backend import DLPACK_CPU, DLPACK_CUDA, Backend, backend_at, default_backend, dlpack_device
from ._dtypes import ML_DTYPES, DType
from ._errors import ArgumentError
from ._kiln import ops, tuple_ops

__all__ = ["Tensor", "evaluate"]

Operand: TypeAlias = "Tensor | float"
"""A number has no type of its own: it takes that of a tensor of its kind beside it."""

Integers: TypeAlias = int | Sequence[int]

_Binary: TypeAlias = Callable[["Tensor", Operand], "Tensor"]

API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"
"""The revisions of the array API that a caller may ask for. The package follows the last."""

_DTYPES = {dtype._code: dtype for dtype in DType}
_MAX_PRINTED = 64


def listed(option: Any) -> list[Any]:
    """One number stands for a list of one."""
    return list(option) if isinstance(option, Sequence) or getattr(option, "ndim", 0) > 0 else [option]


def checked_tensor(op: str, x: object) -> "Tensor":
    if not isinstance(x, Tensor):
        raise TypeError(f"{op}() takes a kiln.Tensor, not {type(x)}; convert it with kiln.asarray")
    return x


def _unary(op: Callable[..., "Tensor"]) -> Callable[["Tensor"], "Tensor"]:
    return lambda x: op(x)


def _forward(op: Callable[..., "Tensor"]) -> _Binary:
    return lambda x, other: op(x, other)


def _reflected(op: Callable[..., "Tensor"]) -> _Binary:
    return lambda x, other: op(other, x)


def _kind(dtype: DType) -> int:
    return 2 if dtype.is_floating_point else int(dtype is not DType.bool)


def _in_place(op: Callable[..., "Tensor"]) -> _Binary:
    """Writes the result to the tensor's elements, and so to its views. The shape and the type stay."""

    def update(x: "Tensor", other: Operand) -> "Tensor":
        result = op(x, other)
        if result.shape != x.shape or _kind(result.dtype) > _kind(x.dtype):
            raise ArgumentError(
                f"{op.__name__} in place: a result of {result.dtype} and shape {result.shape} "
                f"does not fit a tensor of {x.dtype} and shape {x.shape}"
            )
        x._become(result if result.dtype is x.dtype else ops.astype(result, x.dtype))
        return x

    return update


def _operators(op: Callable[..., "Tensor"]) -> tuple[_Binary, _Binary, _Binary]:
    return _forward(op), _reflected(op), _in_place(op)


def _equality(op: Callable[..., "Tensor"]) -> Any:
    """Python's own comparison is left to handle an operand that is no number or array, such as None."""

    def compare(x: "Tensor", other: object) -> Any:
        is_numeric = isinstance(other, Number | list) or hasattr(other, "shape")
        return op(x, other) if is_numeric else NotImplemented

    return compare


@final
class Tensor(_kiln.TensorBase):
    """Elements on a backend, which may not have been computed yet. See kiln.asarray and kiln.zeros."""

    __slots__ = ("__weakref__",)
    __array_ufunc__ = None  # so that NumPy's scalars leave `2 * x` to this class

    @property
    def dtype(self) -> DType:
        return _DTYPES[self._type]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def mT(self) -> "Tensor":
        """A view with the last two axes swapped."""
        return ops.transpose(self, -2, -1)

    @property
    def T(self) -> "Tensor":
        """The transpose of a matrix."""
        if self.ndim != 2:
            raise ArgumentError(f"T: the shape {self.shape} is no matrix's; see mT and kiln.permute_dims")
        return self.mT

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The package itself, which has the array API's functions."""
        if api_version not in (None, *API_VERSIONS):
            raise ArgumentError(f"api_version is one of {', '.join(API_VERSIONS)}, not {api_version!r}")
        return importlib.import_module("kiln")

    def to_device(self, device: Backend | str, /, *, stream: None = None) -> "Tensor":
        """A copy on that backend."""
        if stream is not None:
            raise ArgumentError("to_device: a backend works on the default stream, so stream must be None")
        backend = default_backend(device)
        if backend is self.device:
            return ops.astype(self, self.dtype)  # which puts the copy off until one is needed
        # Backends of one device would share the memory.
        return ops.to_backend(backend, ops.clone(self) if backend.device == self.device.device else self)

    __add__, __radd__, __iadd__ = _operators(ops.add)
    __sub__, __rsub__, __isub__ = _operators(ops.subtract)
    __mul__, __rmul__, __imul__ = _operators(ops.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(ops.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(ops.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(ops.remainder)
    __pow__, __rpow__, __ipow__ = _operators(ops.pow)
    __matmul__, __rmatmul__, __imatmul__ = _operators(ops.matmul)
    __and__, __rand__, __iand__ = _operators(ops.bitwise_and)
    __or__, __ror__, __ior__ = _operators(ops.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(ops.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(ops.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(ops.bitwise_right_shift)
    __lt__, __le__ = _forward(ops.less), _forward(ops.less_equal)
    __gt__, __ge__ = _forward(ops.greater), _forward(ops.greater_equal)
    __eq__: Callable[["Tensor", object], "Tensor"] = _equality(ops.equal)  # type: ignore[assignment]
    __ne__: Callable[["Tensor", object], "Tensor"] = _equality(ops.not_equal)  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _unary(ops.negative), _unary(ops.abs), _unary(ops.bitwise_invert)

    __pos__ = __copy__ = _unary(ops.clone)

    def __deepcopy__(self, memo: object) -> "Tensor":
        return ops.clone(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        from . import _pickling  # which imports this module

        return _pickling.reduce(self, operator.index(protocol))

    def __getitem__(self, key: _subscripts.Key) -> "Tensor":
        part = _subscripts.get(self, key)
        return ops.reshape(self, self.shape) if part is self else part

    def __setitem__(self, key: _subscripts.Key, value: Operand) -> None:
        """Writes the elements, which this tensor shares with its base and its views."""
        _subscripts.assign(self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[n] for n in range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(ops.any(ops.equal(self, value), None, False))

    def tolist(self) -> Any:
        """The elements as nested lists of Python's numbers."""
        return _numbers.to_nested(self)

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ArgumentError(f"a tensor of shape {self.shape} is not one number")
        return ops.reshape(self, ()).tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.shape:  # or NumPy would take an array of one index for an integer
            raise TypeError(f"a tensor of shape {self.shape} is no integer")
        return operator.index(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        contents = self.tolist() if 0 < self.size <= _MAX_PRINTED else f"shape={self.shape}"
        return f"kiln.Tensor({contents}, dtype={self.dtype}, device={self.device.device!r})"

    def numpy(self) -> Any:
        """A copy as a NumPy array, from any device. bfloat16 and the 8-bit floats need ml_dtypes."""
        name = self.dtype.name
        dtype = getattr(importlib.import_module("ml_dtypes"), name) if self.dtype in ML_DTYPES else name
        array = importlib.import_module("numpy").empty(self.size, dtype)
        _kiln.to_host(self, array.view("u1"))
        return array.reshape(self.shape)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("this conversion always copies; numpy.from_dlpack shares the memory")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack_device(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Evaluates the tensor and shares its memory as read-only, or gives a copy that may be written."""
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and copy is False:
            raise BufferError(f"a tensor on {self.device.device} cannot reach another device without a copy")
        backend = backend_at(*dl_device) if dl_device and moves else self.device
        is_versioned = max_version is not None and max_version[0] >= 1
        # A consumer from before DLPack 1.0 cannot be told that memory is read-only.
        copies = copy or moves or (copy is None and not is_versioned)
        capsule, runs_backwards = _kiln.to_dlpack(
            _kiln.copy(self, backend) if copies else self, is_versioned, copies
        )
        if runs_backwards and copy is None:  # which PyTorch cannot take
            capsule, _ = _kiln.to_dlpack(ops.contiguous(self), is_versioned, False)
        kind, _ = dlpack_device(backend)
        if stream and kind != DLPACK_CPU and stream not in (-1, 1 if kind == DLPACK_CUDA else 0):
            _kiln.join_stream(dlpack_device(backend), stream)  # the backend's work is on the default stream
        return capsule


def evaluate(*tensors: Tensor, out: object = None) -> None:
    """Launches what these tensors of one backend still need, sharing work, and does not wait.

    `out` is a DLPack array, or a list or tuple with one for each tensor, of its type, shape and device. The
    elements are then written there, by the launch that computes them if the tensor is pending.
    """
    if out is not None:
        _kiln.evaluate_into(tensors, tuple(out) if isinstance(out, list | tuple) else (out,))
    elif tensors:
        tuple_ops.evaluate(tensors)
