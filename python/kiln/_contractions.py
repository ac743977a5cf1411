"""Sums of products over any axes, by way of matmul and sum."""

import math
from collections.abc import Sequence

from . import _axes
from ._dtypes import NARROW_FLOATS, DType
from ._errors import ArgumentError
from ._kiln import ops
from ._manipulation import moveaxis
from ._tensor import Integers, Tensor, checked_tensor
from ._type_functions import result_type

__all__ = ["tensordot", "vecdot"]


def _sizes(x: Tensor, axes: list[int]) -> list[int]:
    return [x.shape[axis] for axis in axes]


def _check_sizes(op: str, x1: Tensor, axes1: list[int], x2: Tensor, axes2: list[int]) -> None:
    if _sizes(x1, axes1) != _sizes(x2, axes2):
        raise ArgumentError(f"{op}: the axes {axes1} of {x1.shape} and {axes2} of {x2.shape} differ in size")


def _as_matrix(x: Tensor, row_axes: list[int], column_axes: list[int]) -> Tensor:
    shape = math.prod(_sizes(x, row_axes)), math.prod(_sizes(x, column_axes))
    return ops.reshape(ops.permute_dims(x, row_axes + column_axes), shape)


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | Sequence[Integers] = 2) -> Tensor:
    """Sums over so many of x1's last axes and x2's first, or over the axes that a pair of sequences gives."""
    rank1, rank2 = checked_tensor("tensordot", x1).ndim, checked_tensor("tensordot", x2).ndim
    if not isinstance(axes, Sequence):
        count = _axes.count("tensordot", "axes", axes)
        if count > min(rank1, rank2):
            raise ArgumentError(
                f"tensordot: the shapes {x1.shape} and {x2.shape} do not both have {count} axes"
            )
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: axes must be a count or a pair of sequences, not {axes}")
    summed1, summed2 = (
        _axes.distinct("tensordot", axes[0], rank1),
        _axes.distinct("tensordot", axes[1], rank2),
    )
    _check_sizes("tensordot", x1, summed1, x2, summed2)
    kept1 = [axis for axis in range(rank1) if axis not in summed1]
    kept2 = [axis for axis in range(rank2) if axis not in summed2]
    _axes.check_result_rank("tensordot", len(kept1) + len(kept2))
    product = ops.matmul(_as_matrix(x1, kept1, summed1), _as_matrix(x2, summed2, kept2))
    return ops.reshape(product, _sizes(x1, kept1) + _sizes(x2, kept2))


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products along that axis. The others broadcast. As in matmul, 16-bit floats compute in f32."""
    axis1, axis2 = (_axes.from_start("vecdot", axis, checked_tensor("vecdot", x).ndim) for x in (x1, x2))
    _check_sizes("vecdot", x1, [axis1], x2, [axis2])
    a, b, dtype = moveaxis(x1, axis1, -1), moveaxis(x2, axis2, -1), result_type(x1, x2)
    _axes.broadcast("vecdot", [a.shape, b.shape])
    if dtype in NARROW_FLOATS:
        a = ops.astype(a, DType.float32)
    return ops.astype(ops.sum(a * b, -1, False), dtype)
