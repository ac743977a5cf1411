"""Softmax, the norms and their backward ops, which first take the gradient of the result."""

from ._dtypes import DType
from ._errors import ArgumentError
from ._kiln import ops
from ._tensor import Integers, Tensor, listed

__all__ = ["layer_norm", "log_softmax", "rms_norm", "softmax"]


def softmax(x: Tensor, /, dim: int = -1) -> Tensor:
    return ops.softmax(x, dim)


def log_softmax(x: Tensor, /, dim: int = -1) -> Tensor:
    return ops.log_softmax(x, dim)


def _first_axis(name: str, x: Tensor, normalized_shape: Integers) -> int:
    sizes = tuple(listed(normalized_shape))
    if not sizes or x.shape[-len(sizes) :] != sizes:
        raise ArgumentError(f"{name}: the shape {x.shape} does not end in {sizes}")
    return -len(sizes)


def layer_norm(
    x: Tensor,
    /,
    normalized_shape: Integers,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return ops.layer_norm(x, weight, bias, _first_axis("layer_norm", x, normalized_shape), eps)


def rms_norm(
    x: Tensor, /, normalized_shape: Integers, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """`eps` is by default that of the type in which it computes: float64 for float64, else float32."""
    if eps is None:
        eps = 2.0**-52 if x.dtype is DType.float64 else 2.0**-23
    return ops.rms_norm(x, weight, _first_axis("rms_norm", x, normalized_shape), eps)
