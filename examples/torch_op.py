"""Kiln kernels as a PyTorch op, which autograd differentiates and Kiln's back end keeps in its graph.

python3 examples/torch_op.py
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import kiln
import kiln.pytorch

kernels = kiln.load(Path(__file__).with_suffix(".kiln"))


# Each function takes what its kernel reads, and makes the tensors that the kernel then fills.
@kiln.pytorch.custom_op("example::swiglu", kernels.forward)
def forward(gate: Tensor, up: Tensor) -> Tensor:
    return torch.empty_like(gate)


@kiln.pytorch.custom_op("example::swiglu_backward", kernels.backward)
def backward(grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    return torch.empty_like(gate), torch.empty_like(up)


def save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


forward.register_autograd(lambda ctx, grad: backward(grad, *ctx.saved_tensors), setup_context=save_inputs)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    if gate.shape != up.shape:
        raise ValueError(f"swiglu needs equal shapes, not {list(gate.shape)} and {list(up.shape)}")
    return forward(gate.flatten(), up.flatten()).view(gate.shape)


if __name__ == "__main__":
    x = torch.linspace(-2, 2, 5, device="cuda" if torch.cuda.is_available() else "cpu", requires_grad=True)
    compiled = torch.compile(swiglu, backend=kiln.pytorch.backend, options={"fallback": False})
    for function in (swiglu, compiled):
        y = function(x, x.cos())
        print(f"swiglu(x, cos(x)) = {y.detach()}\ngradient          = {torch.autograd.grad(y.sum(), x)[0]}")
