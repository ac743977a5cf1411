"""Matrix products."""

from ._dtypes import DType
from ._kiln import ops
from ._tensor import Tensor

__all__ = ["grouped_matmul", "matmul", "scaled_matmul"]


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    return ops.matmul(x1, x2)


def grouped_matmul(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """A matmul for each group, as `torch._grouped_mm`. `offsets` has each group's end.

    The groups are rows of a[M, K] for b[G, K, N], columns of b[K, N] for a[G, M, K], or else along K.
    """
    return ops.grouped_matmul(a, b, offsets)


def scaled_matmul(
    a: Tensor, b: Tensor, a_scales: Tensor | float, b_scales: Tensor | float, *, dtype: DType = DType.float32
) -> Tensor:
    """The product of two matrices of 8-bit floats, each times its scales, which are one number or a matrix.

    On each axis that has one scale for all, or one for each block of 128, or else one for each of a's rows or
    of b's columns.
    """
    return ops.scaled_matmul(a, b, a_scales, b_scales, dtype)
