"""Elementwise ops. Shapes broadcast, and any operand but one may be a number."""

from collections.abc import Callable

from ._backend import Backend, default_backend
from ._dtypes import DType
from ._kiln import ops
from ._tensor import Operand, Tensor, checked_tensor

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "astype", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_count", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "ceil", "clip", "conj", "copysign", "cos", "cosh", "count_leading_zeros", "divide",
    "equal", "erf", "exp", "exp2", "expm1", "floor", "floor_divide", "fma", "fmod", "greater",
    "greater_equal", "hypot", "imag", "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log1p",
    "log2", "log10", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "masked_fill",
    "maximum", "minimum", "multiply", "negative", "nextafter", "not_equal", "positive", "pow", "real",
    "reciprocal", "remainder", "round", "rsqrt", "sign", "signbit", "sin", "sinh", "sqrt", "square",
    "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip

_Unary = Callable[[Tensor], Tensor]
_Binary = Callable[[Operand, Operand], Tensor]

negative: _Unary = ops.negative
abs: _Unary = ops.abs
square: _Unary = ops.square
sign: _Unary = ops.sign
reciprocal: _Unary = ops.reciprocal
sqrt: _Unary = ops.sqrt
rsqrt: _Unary = ops.rsqrt
exp: _Unary = ops.exp
exp2: _Unary = ops.exp2
expm1: _Unary = ops.expm1
log: _Unary = ops.log
log2: _Unary = ops.log2
log10: _Unary = ops.log10
log1p: _Unary = ops.log1p
sin: _Unary = ops.sin
cos: _Unary = ops.cos
tan: _Unary = ops.tan
asin: _Unary = ops.asin
acos: _Unary = ops.acos
atan: _Unary = ops.atan
sinh: _Unary = ops.sinh
cosh: _Unary = ops.cosh
tanh: _Unary = ops.tanh
asinh: _Unary = ops.asinh
acosh: _Unary = ops.acosh
atanh: _Unary = ops.atanh
erf: _Unary = ops.erf
floor: _Unary = ops.floor
ceil: _Unary = ops.ceil
trunc: _Unary = ops.trunc
round: _Unary = ops.round
isnan: _Unary = ops.isnan
isinf: _Unary = ops.isinf
isfinite: _Unary = ops.isfinite
signbit: _Unary = ops.signbit
logical_not: _Unary = ops.logical_not
bitwise_invert: _Unary = ops.bitwise_invert
bitwise_count: _Unary = ops.bitwise_count
count_leading_zeros: _Unary = ops.count_leading_zeros

add: _Binary = ops.add
subtract: _Binary = ops.subtract
multiply: _Binary = ops.multiply
divide: _Binary = ops.divide
floor_divide: _Binary = ops.floor_divide
remainder: _Binary = ops.remainder
fmod: _Binary = ops.fmod
pow: _Binary = ops.pow
minimum: _Binary = ops.minimum
maximum: _Binary = ops.maximum
atan2: _Binary = ops.atan2
hypot: _Binary = ops.hypot
logaddexp: _Binary = ops.logaddexp
copysign: _Binary = ops.copysign
nextafter: _Binary = ops.nextafter
equal: _Binary = ops.equal
not_equal: _Binary = ops.not_equal
less: _Binary = ops.less
less_equal: _Binary = ops.less_equal
greater: _Binary = ops.greater
greater_equal: _Binary = ops.greater_equal
logical_and: _Binary = ops.logical_and
logical_or: _Binary = ops.logical_or
logical_xor: _Binary = ops.logical_xor
bitwise_and: _Binary = ops.bitwise_and
bitwise_or: _Binary = ops.bitwise_or
bitwise_xor: _Binary = ops.bitwise_xor
bitwise_left_shift: _Binary = ops.bitwise_left_shift
bitwise_right_shift: _Binary = ops.bitwise_right_shift


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: Backend | str | None = None) -> Tensor:
    """A copy of that type. Integers wrap, and float to integer truncates and saturates.

    With `copy=False` it is x itself, if that has the type and the device already.
    """
    if device is not None and default_backend(device) is not checked_tensor("astype", x).device:
        return ops.astype(x, dtype).to_device(device)
    return x if not copy and checked_tensor("astype", x).dtype is dtype else ops.astype(x, dtype)


def positive(x: Tensor, /) -> Tensor:
    return +checked_tensor("positive", x)


def real(x: Tensor, /) -> Tensor:
    """A copy, since all of Kiln's types are real."""
    return +checked_tensor("real", x)


def conj(x: Tensor, /) -> Tensor:
    """A copy, since all of Kiln's types are real."""
    return +checked_tensor("conj", x)


def imag(x: Tensor, /) -> Tensor:
    """Zeros, since all of Kiln's types are real."""
    return ops.zeros(checked_tensor("imag", x).device, x.shape, x.dtype)


def fma(x1: Operand, x2: Operand, x3: Operand, /) -> Tensor:
    """x1 * x2 + x3, with one rounding."""
    return ops.fma(x1, x2, x3)


def clip(x: Tensor, /, min: "Operand | None" = None, max: "Operand | None" = None) -> Tensor:
    """A bound past the type's range is an error if the elements would be clipped to it."""
    return ops.clip(x, min, max)


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    return ops.where(condition, x1, x2)


def masked_fill(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """x, with `value` where the mask holds. The result keeps x's shape and type."""
    return ops.masked_fill(x, mask, value)
