"""Tensor ops beside PyTorch eager. A function takes the sizes of a row's name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import kiln
from torch_problem import Data, Peers, Problem, close_to, op_problem, widen


def equal_to(*references: Tensor) -> Callable[..., None]:
    def verify(*results: Tensor) -> None:
        if not all(map(torch.equal, results, references)):
            raise ArithmeticError("wrong result")

    return verify


def convolution(order: torch.memory_format, wanted: str, data: Data, *sizes: int) -> Problem:
    """The padding keeps the size at a stride of 1. All tensors lie in the same order."""
    batch, channels, size, filters, taps, stride, groups = sizes
    x = data.normal(batch, channels, size, size).contiguous(memory_format=order)
    weight = data.normal(filters, channels // groups, taps, taps).contiguous(memory_format=order)
    options: dict[str, Any] = {"stride": stride, "padding": taps // 2, "groups": groups}
    grad = torch.randn_like(functional.conv2d(x, weight, **options))
    flops = 2 * grad.numel() * weight[0].numel() if groups < channels else 0

    def peer(grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        if wanted == "result":
            return functional.conv2d(x, weight, **options)
        mask = [wanted == "input", wanted == "weight", False]
        geometry = [stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], groups
        gradients: list[Tensor] = torch.ops.aten.convolution_backward(grad, x, weight, None, *geometry, mask)
        return gradients[mask.index(True)]

    verify = close_to(peer(widen(grad), widen(x), widen(weight)))
    peers: Peers = {"PyTorch": [partial(peer, grad, x, weight)]}
    if wanted == "result":
        return op_problem(partial(kiln.conv2d, **options), [x, weight], verify, peers, flops)
    backward = kiln.conv_backward_input if wanted == "input" else kiln.conv_backward_weight
    return op_problem(partial(backward, **options), [grad, x, weight], verify, peers, flops)


conv_nchw = partial(convolution, torch.contiguous_format, "result")
conv_nhwc = partial(convolution, torch.channels_last, "result")
conv_input_grad_nchw = partial(convolution, torch.contiguous_format, "input")
conv_input_grad_nhwc = partial(convolution, torch.channels_last, "input")
conv_weight_grad_nchw = partial(convolution, torch.contiguous_format, "weight")
conv_weight_grad_nhwc = partial(convolution, torch.channels_last, "weight")


def same_call(op: Callable[..., kiln.Tensor], peer: Callable[..., Tensor], x: Tensor) -> Problem:
    return op_problem(op, [x], close_to(peer(widen(x))), {"PyTorch": [partial(peer, x)]})


def on_images(name: str, order: torch.memory_format, data: Data, *sizes: int, **options: object) -> Problem:
    batch, channels, size = sizes
    x = data.normal(batch, channels, size, size).contiguous(memory_format=order)
    op, peer = (partial(getattr(library, name), **options) for library in (kiln, functional))
    return same_call(op, peer, x)


_max_pool = partial(on_images, "max_pool2d", kernel_size=3, stride=2, padding=1)
_bilinear = partial(on_images, "interpolate", scale_factor=2, mode="bilinear")
max_pool_nchw = partial(_max_pool, torch.contiguous_format)
max_pool_nhwc = partial(_max_pool, torch.channels_last)
bilinear_nchw = partial(_bilinear, torch.contiguous_format)
bilinear_nhwc = partial(_bilinear, torch.channels_last)


def channel_variance(data: Data, batch: int, channels: int, size: int) -> Problem:
    x, axes = data.normal(batch, channels, size, size), (0, 2, 3)
    return same_call(partial(kiln.var, axis=axes), partial(torch.var, dim=axes, correction=0), x)


def sort(data: Data, rows: int, length: int) -> Problem:
    """PyTorch has no sort that leaves the positions out. The rows of argsort have both sides find them."""
    x = data.normal(rows, length)
    return op_problem(kiln.sort, [x], equal_to(x.sort().values), {"PyTorch": [lambda: x.sort().values]})


def argsort(data: Data, rows: int, length: int) -> Problem:
    x = data.normal(rows, length)
    peer = partial(torch.argsort, x, stable=True)
    return op_problem(kiln.argsort, [x], equal_to(peer()), {"PyTorch": [peer]})


def cumulative_sum(data: Data, rows: int, length: int) -> Problem:
    x = data.uniform(rows, length)
    return same_call(partial(kiln.cumulative_sum, axis=-1), partial(torch.cumsum, dim=-1), x)


def nonzero(data: Data, length: int) -> Problem:
    """Half of the elements are 0, at random."""
    x = data.normal(length).relu()
    peer = partial(torch.nonzero, x, as_tuple=True)
    return op_problem(kiln.nonzero, [x], equal_to(*peer()), {"PyTorch": [peer]})
