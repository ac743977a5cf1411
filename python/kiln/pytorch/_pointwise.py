"""ATen's elementwise ops. Their operands are cast as PyTorch promotes them."""

import math
from collections.abc import Callable
from typing import Any

import torch

import kiln
from kiln import DType, Tensor

from ._lowering import TORCH_TYPES, TYPES, Expected, cast, lowers, tensor_of, widened


def _operands(out: Expected, dtype: DType, *values: Any) -> list[Any]:
    """One at least is a tensor."""
    if not any(isinstance(value, Tensor) for value in values):
        values = (tensor_of(values[0], dtype, out.device), *values[1:])
    return [cast(value, dtype) for value in values]


def _arithmetic(names: str, function: Callable[..., Tensor]) -> None:
    lowers(names)(lambda out, *values: function(*_operands(out, out.dtype, *values)))


def _test(name: str, function: Callable[..., Tensor]) -> None:
    lowers(name)(lambda out, *values: function(*values))


def _comparison(name: str, function: Callable[..., Tensor]) -> None:
    def stand_in(x: Any) -> Any:
        is_tensor = isinstance(x, Tensor)
        return torch.empty((0,) * (x.ndim > 0), dtype=TORCH_TYPES[x.dtype], device="meta") if is_tensor else x

    @lowers(f"{name}.Tensor {name}.Scalar")
    def compare(out: Expected, a: Any, b: Any) -> Tensor:
        return function(*_operands(out, TYPES[torch.result_type(stand_in(a), stand_in(b))], a, b))


def _of_floats(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x) if x.dtype.is_floating_point else x


_SAME_NAMES = """acos acosh asin asinh atan atan2 atanh cos cosh erf exp exp2 expm1 hypot log log10 log1p log2
    maximum minimum reciprocal relu rsqrt sigmoid silu sin sinh sqrt tan tanh"""
for _name in _SAME_NAMES.split():
    _arithmetic(_name, getattr(kiln, _name))
for _name in ("ceil", "floor", "round", "trunc"):
    _arithmetic(_name, _of_floats(getattr(kiln, _name)))
for _name in ("and", "or", "xor", "left_shift", "right_shift"):
    for _overload in ("Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor"):
        _arithmetic(f"bitwise_{_name}.{_overload}", getattr(kiln, f"bitwise_{_name}"))
_arithmetic("__lshift__.Tensor __lshift__.Scalar", kiln.bitwise_left_shift)
_arithmetic("__rshift__.Tensor __rshift__.Scalar", kiln.bitwise_right_shift)
for _name in ("isinf", "isnan", "signbit", "logical_and", "logical_not", "logical_or", "logical_xor"):
    _test(_name, getattr(kiln, _name))

_arithmetic("abs", kiln.abs)
_arithmetic("neg", kiln.negative)
_arithmetic("sign", lambda x: x if x.dtype is DType.bool else kiln.where(kiln.isnan(x), 0, kiln.sign(x)))
_arithmetic("bitwise_not", kiln.bitwise_invert)
_arithmetic("mul.Tensor mul.Scalar", kiln.multiply)
_arithmetic("div.Tensor div.Scalar", kiln.divide)
_arithmetic("fmod.Tensor fmod.Scalar", kiln.fmod)
_arithmetic("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", kiln.remainder)
_arithmetic("floor_divide", kiln.floor_divide)
_arithmetic("copysign.Tensor copysign.Scalar", kiln.copysign)
_arithmetic("fmax", lambda a, b: kiln.where(kiln.isnan(b) | (a > b), a, b))
_arithmetic("fmin", lambda a, b: kiln.where(kiln.isnan(b) | (a < b), a, b))
_arithmetic("angle", lambda x: kiln.where(kiln.isnan(x), x, kiln.where(x < 0, math.pi, kiln.zeros_like(x))))
_arithmetic("nextafter", kiln.nextafter)
_arithmetic("pow.Tensor_Tensor pow.Scalar", kiln.pow)
_arithmetic("sigmoid_backward", kiln.sigmoid_backward)

_comparison("eq", kiln.equal)
_comparison("ne", kiln.not_equal)
_comparison("lt", kiln.less)
_comparison("le", kiln.less_equal)
_comparison("gt", kiln.greater)
_comparison("ge", kiln.greater_equal)


def _scaled_sum(out: Expected, function: Callable[..., Tensor], a: Any, b: Any, alpha: Any) -> Tensor:
    a, b = _operands(out, out.dtype, a, b)
    if alpha != 1:
        b = (widened(b) if isinstance(b, Tensor) else b) * cast(alpha, out.dtype)
    return function(a, b if isinstance(b, Tensor) else cast(b, out.dtype))


@lowers("add.Tensor add.Scalar")
def _add(out: Expected, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return _scaled_sum(out, kiln.add, a, b, alpha)


@lowers("sub.Tensor sub.Scalar")
def _sub(out: Expected, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return _scaled_sum(out, kiln.subtract, a, b, alpha)


@lowers("div.Tensor_mode div.Scalar_mode")
def _div(out: Expected, a: Any, b: Any, *, rounding_mode: str | None) -> Tensor:
    a, b = _operands(out, out.dtype, a, b)
    if rounding_mode is None:
        return kiln.divide(a, b)
    if rounding_mode == "floor":
        return kiln.floor_divide(a, b)
    if out.dtype.is_floating_point:
        return kiln.trunc(kiln.divide(a, b))
    return kiln.floor_divide(a - kiln.fmod(a, b), b)


@lowers("pow.Tensor_Scalar")
def _pow(out: Expected, x: Tensor, exponent: Any) -> Tensor:
    """PyTorch computes these powers by the simpler ops too, which differ from `pow` at -0.0 and -inf."""
    x = widened(cast(x, out.dtype))
    simpler: dict[float, Callable[[Tensor], Tensor]] = {
        2: lambda x: x * x,
        3: lambda x: x * x * x,
        0.5: kiln.sqrt,
        -0.5: kiln.rsqrt,
    }
    return simpler[exponent](x) if exponent in simpler else kiln.pow(x, exponent)


@lowers("round.decimals")
def _round(out: Expected, x: Tensor, *, decimals: int) -> Tensor:
    if not x.dtype.is_floating_point:
        return x
    x, scale = widened(x), 10.0 ** abs(decimals)
    return kiln.round(x * scale) / scale if decimals >= 0 else kiln.round(x / scale) * scale


@lowers("clamp clamp.Tensor")
def _clamp(out: Expected, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    x = cast(x, out.dtype)
    x = x if low is None else kiln.maximum(x, tensor_of(low, out.dtype, out.device))
    return x if high is None else kiln.minimum(x, tensor_of(high, out.dtype, out.device))


@lowers("where.self")
def _where(out: Expected, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return kiln.where(cast(condition, DType.bool), cast(a, out.dtype), cast(b, out.dtype))


@lowers("leaky_relu")
def _leaky_relu(out: Expected, x: Tensor, slope: float = 0.01) -> Tensor:
    return kiln.leaky_relu(x, slope)


@lowers("gelu")
def _gelu(out: Expected, x: Tensor, *, approximate: Any = "none") -> Tensor:
    return kiln.gelu(x, approximate)


@lowers("gelu_backward")
def _gelu_backward(out: Expected, grad: Tensor, x: Tensor, *, approximate: Any = "none") -> Tensor:
    return kiln.gelu_backward(grad, x, approximate)


@lowers("silu_backward")
def _silu_backward(out: Expected, grad: Tensor, x: Tensor) -> Tensor:
    sigmoid = kiln.sigmoid(widened(x))
    return kiln.multiply(grad * sigmoid, 1 + x * (1 - sigmoid))


@lowers("clone _to_copy prims::convert_element_type lift_fresh_copy")
def _convert(out: Expected, x: Tensor, *_dtype: object, **_options: object) -> Tensor:
    return x


@lowers("copy")
def _copy(out: Expected, _target: Tensor, source: Any, _non_blocking: bool = False) -> Tensor:
    return tensor_of(source, out.dtype, out.device)
