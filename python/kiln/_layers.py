"""Activations and embedding. A backward op first takes the gradient of the result."""

from collections.abc import Callable
from typing import Literal

from . import _indices
from ._errors import choice
from ._indices import Indices, Mode
from ._kiln import ops
from ._tensor import Tensor

__all__ = [
    "embedding", "embedding_backward", "gelu", "gelu_backward", "hardsigmoid", "leaky_relu", "logsigmoid",
    "logsigmoid_backward", "prelu", "relu", "relu_backward", "sigmoid", "sigmoid_backward", "silu",
]  # fmt: skip

relu: Callable[[Tensor], Tensor] = ops.relu
sigmoid: Callable[[Tensor], Tensor] = ops.sigmoid
logsigmoid: Callable[[Tensor], Tensor] = ops.logsigmoid
silu: Callable[[Tensor], Tensor] = ops.silu

_Approximation = Literal["none", "tanh"]


def hardsigmoid(x: Tensor, /, *, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    """clip(alpha * x + beta, 0, 1)."""
    return ops.hardsigmoid(x, alpha, beta)


def leaky_relu(x: Tensor, /, negative_slope: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, negative_slope)


def prelu(x: Tensor, /, weight: Tensor) -> Tensor:
    return ops.prelu(x, weight)


def gelu(x: Tensor, /, approximate: _Approximation = "none") -> Tensor:
    return choice("gelu: approximate", approximate, {"none": ops.gelu, "tanh": ops.gelu_tanh})(x)


def relu_backward(grad: Tensor, y: Tensor, /) -> Tensor:
    """`y` is the forward op's result."""
    return ops.relu_backward(grad, y)


def sigmoid_backward(grad: Tensor, y: Tensor, /) -> Tensor:
    """`y` is the forward op's result."""
    return ops.sigmoid_backward(grad, y)


def logsigmoid_backward(grad: Tensor, x: Tensor, /) -> Tensor:
    return ops.logsigmoid_backward(grad, x)


def gelu_backward(grad: Tensor, x: Tensor, /, approximate: _Approximation = "none") -> Tensor:
    forms = {"none": ops.gelu_backward, "tanh": ops.gelu_tanh_backward}
    return choice("gelu_backward: approximate", approximate, forms)(grad, x)


def embedding(indices: Indices, /, weight: Tensor, *, mode: Mode = "raise") -> Tensor:
    """Rows of the weight. An index that is no row's is an IndexError, or with the mode "fill" gives zeros."""
    return ops.embedding(weight, _indices.operand("embedding", indices, mode, weight, 0, wraps=False))


def embedding_backward(
    grad: Tensor, indices: Indices, /, num_weights: int, *, mode: Mode = "raise"
) -> Tensor:
    """The gradient of a weight with so many rows."""
    indices = _indices.operand("embedding_backward", indices, mode, grad, 0, num_weights, wraps=False)
    return ops.embedding_backward(grad, indices, num_weights)
