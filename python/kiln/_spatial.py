"""Convolution, pooling and interpolation, on [batch, channels, ...] with one to three further axes.

An option is one number for all of those axes, or one for each. A backward op takes the gradient of the
forward op's result, then that op's arguments, and serves every rank.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, cast, overload

from ._errors import ArgumentError, choice
from ._kiln import ops, tuple_ops
from ._normalization import checked_mask
from ._tensor import Integers, Tensor, listed

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_avg_pool_backward",
    "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d", "adaptive_max_pool_backward",
    "avg_pool1d", "avg_pool2d", "avg_pool3d", "avg_pool_backward", "conv1d", "conv2d", "conv3d",
    "conv_backward_bias", "conv_backward_input", "conv_backward_weight", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "deform_conv2d", "deform_conv2d_backward", "grid_sample",
    "grid_sample_backward", "interpolate", "interpolate_backward", "max_pool1d", "max_pool2d", "max_pool3d",
    "max_pool_backward", "unfold",
]  # fmt: skip

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Padding = Integers | Literal["valid", "same"]


def _for_rank(function: _Function, name: str, rank: int) -> _Function:
    """PyTorch's form for so many spatial axes, which also takes an input with no batch axis."""

    @functools.wraps(function)
    def call(x: Tensor, /, *arguments: object, **names: object) -> Any:
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}() takes a kiln.Tensor, not {type(x)}")
        if x.ndim == rank + 2:
            return function(x, *arguments, **names)
        if x.ndim != rank + 1:
            raise ArgumentError(f"{name}: the input needs {rank + 1} or {rank + 2} axes, not {x.shape}")
        result = function(x[None], *arguments, **names)
        return tuple(part[0] for part in result) if isinstance(result, tuple) else result[0]

    call.__name__ = call.__qualname__ = name
    return cast(_Function, call)


def _ranks(function: _Function) -> tuple[_Function, _Function, _Function]:
    name = function.__qualname__ = function.__name__.lstrip("_")  # which a TypeError shows
    one, two, three = (_for_rank(function, f"{name}{n}d", n) for n in (1, 2, 3))
    return one, two, three


def _each(op: str, x: Tensor, name: str, option: Any, positive: bool = True) -> list[Any]:
    """One value for each spatial axis. The library would take a 0 to mean the default."""
    rank = max(x.ndim - 2, 1)
    values = listed(option)
    if len(values) not in (1, rank):
        raise ArgumentError(
            f"{op}: {name} is {option}, but an input of shape {x.shape} needs 1 or {rank} values"
        )
    if positive and 0 in values:
        raise ArgumentError(f"{op}: {name} must be positive, not {option}")
    return values * (rank // len(values))


def _conv_options(
    op: str, x: Tensor, stride: Integers, padding: Integers, dilation: Integers, groups: int,
    output_padding: Integers = 0, transposed: bool = False,
) -> tuple[object, ...]:  # fmt: skip
    if groups == 0:
        raise ArgumentError(f"{op}: groups must be positive, not 0")
    paddings = _each(op, x, "padding", padding, False), _each(op, x, "output_padding", output_padding, False)
    return (
        _each(op, x, "stride", stride),
        paddings[0],
        _each(op, x, "dilation", dilation),
        paddings[1],
        groups,
        transposed,
    )


def _conv(
    x: Tensor, /, weight: Tensor, bias: Tensor | None = None,
    stride: Integers = 1, padding: _Padding = 0, dilation: Integers = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """`weight` is [out, in / groups, kernel...]. The padding "same" keeps the sizes, and "valid" is 0."""
    if isinstance(padding, str):
        keeps = choice("conv: padding", padding, {"valid": 0, "same": 1})
        if keeps and set(_each("conv", x, "stride", stride)) != {1}:
            raise ArgumentError(f"conv: the padding 'same' needs a stride of 1, not {stride}")
        steps = zip(weight.shape[2:], _each("conv", x, "dilation", dilation), strict=False)
        totals = [keeps * (size - 1) * step for size, step in steps]
        if any(total % 2 for total in totals):
            x = ops.pad(x, [width for total in reversed(totals) for width in (0, total % 2)], 0, None)
        padding = [total // 2 for total in totals]
    return ops.conv(x, weight, bias, *_conv_options("conv", x, stride, padding, dilation, groups))


def _conv_transpose(
    x: Tensor, /, weight: Tensor, bias: Tensor | None = None, stride: Integers = 1, padding: Integers = 0,
    output_padding: Integers = 0, groups: int = 1, dilation: Integers = 1,
) -> Tensor:  # fmt: skip
    """`weight` is [in, out / groups, kernel...]."""
    return ops.conv(
        x,
        weight,
        bias,
        *_conv_options("conv_transpose", x, stride, padding, dilation, groups, output_padding, True),
    )


conv1d, conv2d, conv3d = _ranks(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = _ranks(_conv_transpose)


def conv_backward_input(
    grad: Tensor, x: Tensor, /, weight: Tensor, stride: Integers = 1, padding: Integers = 0,
    dilation: Integers = 1, groups: int = 1, *, output_padding: Integers = 0, transposed: bool = False,
) -> Tensor:  # fmt: skip
    options = _conv_options(
        "conv_backward_input", x, stride, padding, dilation, groups, output_padding, transposed
    )
    return ops.conv_backward_input(grad, x, weight, *options)


def conv_backward_weight(
    grad: Tensor, x: Tensor, /, weight: Tensor, stride: Integers = 1, padding: Integers = 0,
    dilation: Integers = 1, groups: int = 1, *, output_padding: Integers = 0, transposed: bool = False,
) -> Tensor:  # fmt: skip
    options = _conv_options(
        "conv_backward_weight", x, stride, padding, dilation, groups, output_padding, transposed
    )
    return ops.conv_backward_weight(grad, x, weight, *options)


def conv_backward_bias(grad: Tensor, /) -> Tensor:
    return ops.conv_backward_bias(grad)


def _deform_options(op: str, x: Tensor, weight: Tensor, *options: Integers) -> tuple[object, ...]:
    """The groups follow from the shapes, which the library checks."""
    groups = x.shape[1] // weight.shape[1] if x.ndim == weight.ndim == 4 and weight.shape[1] else 1
    stride, padding, dilation = options
    return _conv_options(op, x, stride, padding, dilation, max(groups, 1))


def deform_conv2d(
    x: Tensor, /, offset: Tensor, weight: Tensor, bias: Tensor | None = None,
    stride: Integers = 1, padding: Integers = 0, dilation: Integers = 1, mask: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """As torchvision's."""
    options = _deform_options("deform_conv2d", x, weight, stride, padding, dilation)
    return ops.deform_conv2d(x, offset, weight, bias, mask, *options)


class DeformGradients(NamedTuple):
    x: Tensor
    offset: Tensor
    weight: Tensor
    mask: Tensor | None


def deform_conv2d_backward(
    grad: Tensor, x: Tensor, /, offset: Tensor, weight: Tensor,
    stride: Integers = 1, padding: Integers = 0, dilation: Integers = 1, mask: Tensor | None = None,
) -> DeformGradients:  # fmt: skip
    """The bias's gradient is conv_backward_bias(grad)."""
    options = _deform_options("deform_conv2d_backward", x, weight, stride, padding, dilation)
    return DeformGradients(*tuple_ops.deform_conv2d_backward(grad, x, offset, weight, mask, *options))


def _window(
    op: str, x: Tensor, kernel_size: Integers, stride: Integers | None, padding: Integers,
    dilation: Integers = 1, ceil_mode: bool = False, count_include_pad: bool = True,
) -> tuple[object, ...]:  # fmt: skip
    sizes = _each(op, x, "kernel_size", kernel_size)
    steps = sizes if stride is None else _each(op, x, "stride", stride)
    paddings, dilations = _each(op, x, "padding", padding, False), _each(op, x, "dilation", dilation)
    return sizes, steps, paddings, dilations, ceil_mode, not count_include_pad


def unfold(
    x: Tensor, /, kernel_size: Integers, dilation: Integers = 1, padding: Integers = 0, stride: Integers = 1
) -> Tensor:
    """[batch, channels * taps, windows]. As in PyTorch, an input of rank 3 is one picture."""
    if x.ndim == 3:
        return unfold(x[None], kernel_size, dilation, padding, stride)[0]
    return ops.unfold(x, *_window("unfold", x, kernel_size, stride, padding, dilation))


@overload
def _max_pool(
    x: Tensor, /, kernel_size: Integers, stride: Integers | None = None, padding: Integers = 0,
    dilation: Integers = 1, ceil_mode: bool = False, return_indices: Literal[False] = False,
) -> Tensor: ...  # fmt: skip
@overload
def _max_pool(
    x: Tensor, /, kernel_size: Integers, stride: Integers | None = None, padding: Integers = 0,
    dilation: Integers = 1, ceil_mode: bool = False, *, return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def _max_pool(
    x: Tensor, /, kernel_size: Integers, stride: Integers | None = None, padding: Integers = 0,
    dilation: Integers = 1, ceil_mode: bool = False, return_indices: bool = False,
) -> object:  # fmt: skip
    """An index is a position in the flattened spatial axes."""
    both = tuple_ops.max_pool(
        return_indices, x, *_window("max_pool", x, kernel_size, stride, padding, dilation, ceil_mode)
    )
    return both if return_indices else both[0]


def _avg_pool(
    x: Tensor, /, kernel_size: Integers, stride: Integers | None = None, padding: Integers = 0,
    ceil_mode: bool = False, count_include_pad: bool = True,
) -> Tensor:  # fmt: skip
    return ops.avg_pool(
        x, *_window("avg_pool", x, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)
    )


_OutputSize = int | Sequence[int | None]


def _output_sizes(op: str, x: Tensor, output_size: _OutputSize) -> list[int]:
    """None keeps an axis as it is."""
    sizes = zip(_each(op, x, "output_size", output_size, False), x.shape[2:], strict=True)
    return [old if new is None else new for new, old in sizes]


@overload
def _adaptive_max_pool(
    x: Tensor, /, output_size: _OutputSize, return_indices: Literal[False] = False
) -> Tensor: ...
@overload
def _adaptive_max_pool(
    x: Tensor, /, output_size: _OutputSize, return_indices: Literal[True]
) -> tuple[Tensor, Tensor]: ...
def _adaptive_max_pool(x: Tensor, /, output_size: _OutputSize, return_indices: bool = False) -> object:
    both = tuple_ops.adaptive_max_pool(return_indices, x, _output_sizes("adaptive_max_pool", x, output_size))
    return both if return_indices else both[0]


def _adaptive_avg_pool(x: Tensor, /, output_size: _OutputSize) -> Tensor:
    return ops.adaptive_avg_pool(x, _output_sizes("adaptive_avg_pool", x, output_size))


max_pool1d, max_pool2d, max_pool3d = _ranks(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = _ranks(_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _ranks(_adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _ranks(_adaptive_avg_pool)


def max_pool_backward(
    grad: Tensor, x: Tensor, /, indices: Tensor, kernel_size: Integers, stride: Integers | None = None,
    padding: Integers = 0, dilation: Integers = 1, ceil_mode: bool = False,
) -> Tensor:  # fmt: skip
    return ops.max_pool_backward(
        grad, x, indices, *_window("max_pool_backward", x, kernel_size, stride, padding, dilation, ceil_mode)
    )


def avg_pool_backward(
    grad: Tensor, x: Tensor, /, kernel_size: Integers, stride: Integers | None = None, padding: Integers = 0,
    ceil_mode: bool = False, count_include_pad: bool = True,
) -> Tensor:  # fmt: skip
    window = _window("avg_pool_backward", x, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)
    return ops.avg_pool_backward(grad, x, *window)


def adaptive_max_pool_backward(grad: Tensor, x: Tensor, /, indices: Tensor) -> Tensor:
    return ops.adaptive_max_pool_backward(grad, x, indices)


def adaptive_avg_pool_backward(grad: Tensor, x: Tensor, /) -> Tensor:
    return ops.adaptive_avg_pool_backward(grad, x)


_Mode = Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"]
_MODES = {"nearest": 0, "linear": 1, "bilinear": 1, "trilinear": 1, "bicubic": 2}


def interpolate(
    x: Tensor, /, size: Integers | None = None, scale_factor: float | Sequence[float] | None = None,
    mode: _Mode = "nearest", align_corners: bool | None = False, recompute_scale_factor: bool | None = False,
) -> Tensor:  # fmt: skip
    """A `scale_factor` only sets the sizes. They must be whole, or `recompute_scale_factor` be set."""
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate: give one of size and scale_factor")
    if size is None:
        factors = zip(x.shape[2:], _each("interpolate", x, "scale_factor", scale_factor), strict=False)
        scaled = [old * factor for old, factor in factors]
        if not all(new % 1 == 0 or (recompute_scale_factor and math.isfinite(new)) for new in scaled):
            raise ArgumentError(
                f"interpolate: the scale_factor takes {x.shape} to the sizes {scaled}; "
                "give a size, or recompute_scale_factor=True to round them down"
            )
        size = [math.floor(new) for new in scaled]
    sizes = _each("interpolate", x, "size", size, False)
    return ops.interpolate(x, sizes, choice("interpolate: mode", mode, _MODES), align_corners)


def interpolate_backward(
    grad: Tensor, x: Tensor, /, mode: _Mode = "nearest", align_corners: bool | None = False
) -> Tensor:
    return ops.interpolate_backward(
        grad, x, choice("interpolate_backward: mode", mode, _MODES), align_corners
    )


_GridMode = Literal["bilinear", "nearest", "bicubic"]
_GridPadding = Literal["zeros", "border", "reflection"]


def _grid_options(op: str, mode: _GridMode, padding_mode: _GridPadding) -> tuple[int, int]:
    return (
        choice(f"{op}: mode", mode, {"bilinear": 1, "nearest": 0, "bicubic": 2}),
        choice(f"{op}: padding_mode", padding_mode, {"zeros": 0, "border": 1, "reflection": 2}),
    )


def grid_sample(
    x: Tensor, grid: Tensor, /, mode: _GridMode = "bilinear", padding_mode: _GridPadding = "zeros",
    align_corners: bool | None = False,
) -> Tensor:  # fmt: skip
    """Samples 2 or 3 spatial axes at points whose coordinates run from -1 to 1, the width's first."""
    return ops.grid_sample(x, grid, *_grid_options("grid_sample", mode, padding_mode), align_corners)


class GridGradients(NamedTuple):
    """One that `output_mask` leaves out is None."""

    x: Tensor | None
    grid: Tensor | None


def grid_sample_backward(
    grad: Tensor, x: Tensor, grid: Tensor, /, mode: _GridMode = "bilinear",
    padding_mode: _GridPadding = "zeros", align_corners: bool | None = False, *,
    output_mask: Sequence[bool] = (True, True),
) -> GridGradients:  # fmt: skip
    options = _grid_options("grid_sample_backward", mode, padding_mode)
    flags = checked_mask("grid_sample_backward", output_mask, 2)
    return GridGradients(*tuple_ops.grid_sample_backward(grad, x, grid, *options, align_corners, *flags))
