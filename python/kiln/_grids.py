"""Tensors whose elements follow from their positions. They are made of counting tensors, so they fuse."""

import math
from typing import Literal

from . import _axes, _numbers
from ._backend import Backend, default_backend
from ._dtypes import DType, checked
from ._errors import ArgumentError, choice
from ._kiln import ops
from ._tensor import Tensor, checked_tensor

__all__ = ["eye", "linspace", "meshgrid", "tril", "triu"]


def _past_diagonal(op: str, backend: Backend, rows: int, columns: int, k: int) -> Tensor:
    """For each element of a matrix, how far it lies to the right of diagonal k."""
    k = min(max(_axes.integer(op, "k", k), -rows - 1), columns + 1)  # further out, all diagonals are alike
    diagonal = ops.arange(backend, k, k + rows, 1, DType.int64)
    return ops.arange(backend, 0, columns, 1, DType.int64) - diagonal[:, None]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: Backend | str | None = None,
) -> Tensor:
    """Ones on diagonal k, which is above the main one if k is positive, and zeros elsewhere."""
    backend, rows = default_backend(device), _axes.count("eye", "n_rows", n_rows)
    columns = rows if n_cols is None else _axes.count("eye", "n_cols", n_cols)
    return ops.astype(
        _past_diagonal("eye", backend, rows, columns, k) == 0, checked(dtype or backend.float_type)
    )


def _past_diagonal_of(op: str, x: Tensor, k: int) -> Tensor:
    if checked_tensor(op, x).ndim < 2:
        raise ArgumentError(f"{op}: x needs at least two axes, but has the shape {x.shape}")
    return _past_diagonal(op, x.device, x.shape[-2], x.shape[-1], k)


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix, with zeros above diagonal k."""
    return ops.masked_fill(x, _past_diagonal_of("tril", x, k) > 0, 0)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix, with zeros below diagonal k."""
    return ops.masked_fill(x, _past_diagonal_of("triu", x, k) < 0, 0)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: Backend | str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, or to one step short of it, computed in f64."""
    backend, num = default_backend(device), _axes.count("linspace", "num", num)
    dtype, start, stop = checked(dtype or backend.float_type), float(start), float(stop)
    _numbers.check_bounds("linspace", (start, stop), dtype)
    steps = max(num - 1 if endpoint else num, 1)
    positions = ops.arange(backend, 0, num, 1, DType.float64)
    if math.isinf(stop - start):  # Half of the distance between two finite numbers cannot overflow.
        values = (positions * ((stop / 2 - start / 2) / steps) + start / 2) * 2
    else:
        values = positions * ((stop - start) / steps) + start
    return ops.astype(ops.where(positions == steps, stop, values), dtype)


def meshgrid(*arrays: Tensor, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Each vector along an axis of its own, repeated along the rest. With "xy", the first two axes swap."""
    _axes.check_result_rank("meshgrid", len(arrays))
    axes = list(range(len(arrays)))
    if choice("meshgrid: indexing", indexing, {"xy": True, "ij": False}):
        axes[:2] = reversed(axes[:2])
    for x in arrays:
        if checked_tensor("meshgrid", x).ndim != 1:
            raise ArgumentError(f"meshgrid: it takes vectors, not a tensor of shape {x.shape}")
    shape = [arrays[axis].size for axis in axes]
    lines = [
        ops.reshape(x, [x.size] + [1] * (len(axes) - 1 - axis)) for x, axis in zip(arrays, axes, strict=True)
    ]
    return tuple(ops.clone(ops.broadcast_to(line, shape)) for line in lines)
