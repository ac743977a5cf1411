"""Reductions, scans, sorting and matmul."""

from ._dtypes import DType
from ._kiln import ops
from ._tensor import Integers, Tensor

__all__ = [
    "all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum", "var",
]  # fmt: skip

_Axes = Integers | None


def _cast(x: Tensor, dtype: DType | None) -> Tensor:
    return x if dtype is None else ops.astype(x, dtype)


def sum(x: Tensor, /, *, axis: _Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    return _cast(ops.sum(_cast(x, dtype), axis, keepdims), dtype)


def prod(x: Tensor, /, *, axis: _Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    return _cast(ops.prod(_cast(x, dtype), axis, keepdims), dtype)


def var(x: Tensor, /, *, axis: _Axes = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    return ops.var(x, axis, correction, keepdims)


def mean(x: Tensor, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    return ops.mean(x, axis, keepdims)


def min(x: Tensor, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    return ops.min(x, axis, keepdims)


def max(x: Tensor, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    return ops.max(x, axis, keepdims)


def argmin(x: Tensor, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    return ops.argmin(x, axis, keepdims)


def argmax(x: Tensor, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    return ops.argmax(x, axis, keepdims)


def any(x: Tensor, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    return ops.any(x, axis, keepdims)


def all(x: Tensor, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    return ops.all(x, axis, keepdims)
