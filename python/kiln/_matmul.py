"""Matrix products."""

from ._kiln import ops
from ._tensor import Tensor

__all__ = ["matmul"]


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    return ops.matmul(x1, x2)
