"""ATen's special functions that Kiln has no op for. They are computed in float64, by ops that fuse."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import kiln
from kiln import DType, Tensor

from ._lowering import cast, lowers

_Function = Callable[[Tensor], Tensor]

# From this argument on, the asymptotic series of these Bernoulli numbers are as exact as float64.
_ASYMPTOTIC = 10
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}


def _special(name: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        lowers(name)(lambda out, x: function(cast(x, DType.float64)))
        return function

    return register


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    *lower, before_last, last = coefficients
    return functools.reduce(lambda total, each: kiln.fma(total, x, each), lower[::-1], x * last + before_last)


@_special("erfc")
def _erfc(x: Tensor) -> Tensor:
    """1 - erf(x) cancels for a large x. There, gelu(t) / t is the normal distribution's tail."""
    t = kiln.minimum(x, 30) * -math.sqrt(2)
    return kiln.where(x < 0.5, 1 - kiln.erf(x), 2 * kiln.gelu(t) / t)


@_special("erfinv")
def _erfinv(x: Tensor) -> Tensor:
    """Halley's method, from Winitzki's approximation, which has two or three digits."""
    size = kiln.abs(x)
    log = kiln.log1p(-size) + kiln.log1p(size)
    middle = 2 / (math.pi * 0.147) + log / 2
    root = kiln.sqrt(kiln.maximum(kiln.sqrt(middle * middle - log / 0.147) - middle, 0))
    for _ in range(3):
        excess = kiln.where(size < 0.5, kiln.erf(root) - size, 1 - size - _erfc(root))
        root = root - excess / (2 / math.sqrt(math.pi) * kiln.exp(-root * root) + root * excess)
    return kiln.copysign(kiln.where(size == 1, math.inf, root), x)


@_special("lgamma")
def _lgamma(x: Tensor) -> Tensor:
    """Stirling's series, after the recurrence has raised a small argument, and reflection a negative one."""
    size = kiln.abs(x)
    is_small = size < _ASYMPTOTIC
    z = kiln.where(is_small, size + _ASYMPTOTIC, size)
    series = _polynomial(1 / (z * z), [number / (n * (n - 1)) for n, number in _BERNOULLI.items()]) / z
    rising = functools.reduce(operator.mul, (size + n for n in range(1, _ASYMPTOTIC)), size)
    y = (z - 0.5) * kiln.log(z) - z + math.log(2 * math.pi) / 2 + series
    y = kiln.where((size == 1) | (size == 2), 0, y - kiln.log(kiln.where(is_small, rising, 1)))
    sine = kiln.abs(kiln.sin(math.pi * (size - kiln.round(size))))
    y = kiln.where(x < 0, math.log(math.pi) - kiln.log(sine) - kiln.log(size) - y, y)
    return kiln.where(kiln.isinf(x), math.inf, y)


@_special("digamma")
def _digamma(x: Tensor) -> Tensor:
    """By the same steps as `lgamma`."""
    positive = kiln.where(x < 0, 1 - x, x)
    z = positive + _ASYMPTOTIC
    series = _polynomial(1 / (z * z), [0, *(number / n for n, number in _BERNOULLI.items())])
    y = functools.reduce(operator.sub, (1 / (positive + n) for n in range(1, _ASYMPTOTIC)), -1 / positive)
    y = y + kiln.log(z) - 0.5 / z - series
    fraction = x - kiln.round(x)
    return kiln.where(
        x < 0, kiln.where(fraction == 0, math.nan, y - math.pi / kiln.tan(math.pi * fraction)), y
    )
