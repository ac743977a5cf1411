"""Matrix products."""

from ._kiln import ops
from ._tensor import Tensor

__all__ = ["grouped_matmul", "matmul"]


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    return ops.matmul(x1, x2)


def grouped_matmul(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """A matmul for each group, as `torch._grouped_mm`. `offsets` has each group's end.

    The groups are rows of a[M, K] for b[G, K, N], columns of b[K, N] for a[G, M, K], or else along K.
    """
    return ops.grouped_matmul(a, b, offsets)
