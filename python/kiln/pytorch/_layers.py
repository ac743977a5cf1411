"""ATen's matrix products and convolutions."""

from collections.abc import Sequence
from typing import Any

import torch

import kiln
from kiln import Tensor

from ._lowering import Expected, cast, is_float, lowers, per_axis, widened

_Sizes = Sequence[int]


@lowers("mm bmm")
def _matmul(out: Expected, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@lowers("addmm baddbmm")
def _addmm(out: Expected, bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    alpha, beta = cast(alpha, out.dtype), cast(beta, out.dtype)
    product = a @ b if alpha == 1 else widened(a @ b) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else widened(bias) * beta)


def _has_plain_scales(_a: object, _b: object, *rest: Any, **_options: object) -> bool:
    """The result must have no scale of its own."""
    return all(each.dtype is torch.float32 for each in rest[:2]) and (*rest, None, None)[3] is None


@lowers("_scaled_mm", applies=_has_plain_scales)
def _scaled_matmul(
    out: Expected, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, bias: Tensor | None = None,
    *_rest: object, **_options: object,
) -> Tensor:  # fmt: skip
    product = kiln.scaled_matmul(a, b, a_scales, b_scales)
    return product if bias is None else product + bias


@lowers("_grouped_mm", applies=lambda _a, _b, _offsets=None, bias=None, *_dtype: bias is None)
def _grouped_matmul(
    out: Expected, a: Tensor, b: Tensor, offsets: Tensor | None = None, *_rest: object
) -> Tensor:
    return a @ b if offsets is None else kiln.grouped_matmul(a, b, offsets)


@lowers("convolution", applies=is_float)
def _convolution(
    out: Expected, x: Tensor, weight: Tensor, bias: Tensor | None, stride: _Sizes, padding: _Sizes,
    dilation: _Sizes, is_transposed: bool, output_padding: _Sizes, groups: int,
) -> Tensor:  # fmt: skip
    name = f"conv{'_transpose' * is_transposed}{weight.ndim - 2}d"
    more = {"output_padding": per_axis(output_padding)} if is_transposed else {}
    result: Tensor = getattr(kiln, name)(
        x,
        weight,
        bias,
        per_axis(stride),
        per_axis(padding),
        dilation=per_axis(dilation),
        groups=groups,
        **more,
    )
    return result


@lowers("convolution_backward")
def _convolution_backward(
    out: Expected, grad: Tensor, x: Tensor, weight: Tensor, _bias_shape: object, stride: _Sizes,
    padding: _Sizes, dilation: _Sizes, is_transposed: bool, output_padding: _Sizes, groups: int,
    wanted: Sequence[bool],
) -> list[Tensor | None]:  # fmt: skip
    operands = grad, x, weight, per_axis(stride), per_axis(padding), per_axis(dilation), groups
    options: dict[str, Any] = {"output_padding": per_axis(output_padding), "transposed": is_transposed}
    return [
        kiln.conv_backward_input(*operands, **options) if wanted[0] else None,
        kiln.conv_backward_weight(*operands, **options) if wanted[1] else None,
        kiln.conv_backward_bias(grad) if wanted[2] else None,
    ]
