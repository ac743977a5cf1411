"""Reductions and differences along axes."""

from . import _axes
from ._dtypes import NARROW_FLOATS, DType
from ._errors import ArgumentError
from ._kiln import ops
from ._tensor import Integers, Tensor, checked_tensor

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "diff", "max", "mean", "min", "prod", "std", "sum",
    "var",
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


def _checked_axes(op: str, x: Tensor, axis: _Axes) -> _Axes:
    rank = checked_tensor(op, x).ndim
    return None if axis is None else _axes.distinct(op, axis, rank)


def std(x: Tensor, /, *, axis: _Axes = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The root of `var`. That of 16-bit floats stays in f32, since it may overflow before its root does."""
    axes = _checked_axes("std", x, axis)
    if x.dtype in NARROW_FLOATS:
        return ops.astype(
            std(ops.astype(x, DType.float32), axis=axes, correction=correction, keepdims=keepdims), x.dtype
        )
    return ops.sqrt(ops.var(x, axes, correction, keepdims))


def count_nonzero(x: Tensor, /, *, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    """In the backend's int type."""
    axes = _checked_axes("count_nonzero", x, axis)
    return ops.astype(ops.sum(ops.astype(x, DType.bool), axes, keepdims), x.device.int_type)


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


def diff(
    x: Tensor, /, *, axis: int = -1, n: int = 1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it, n times over, once the three tensors are joined.

    As in NumPy, the difference of two bools is whether they differ.
    """
    axis, n = _axes.from_start("diff", axis, checked_tensor("diff", x).ndim), _axes.count("diff", "n", n)
    parts = [checked_tensor("diff", part) for part in (prepend, x, append) if part is not None]
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ArgumentError(f"diff: the shapes {[part.shape for part in parts]} do not join on axis {axis}")
    result = ops.concat(parts, axis) if len(parts) > 1 else x
    subtract = ops.bitwise_xor if result.dtype is DType.bool else ops.subtract
    for size in range(result.shape[axis], 0, -1)[:n]:
        result = subtract(ops.slice(result, axis, 1, size, 1), ops.slice(result, axis, 0, size - 1, 1))
    return +x if result is x else result
