"""A Kiln kernel as a PyTorch custom op, which autograd differentiates and torch.compile traces.

python3 examples/torch_op.py
"""

from pathlib import Path
from typing import Any

import torch

import kiln

kernels = kiln.load(Path(__file__).with_suffix(".kiln"))


def result_for(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    if gate.shape != up.shape:
        raise ValueError(f"swiglu needs equal shapes, not {list(gate.shape)} and {list(up.shape)}")
    return gate.new_empty(gate.shape)


@torch.library.custom_op("example::swiglu", mutates_args=())
def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    y = result_for(gate, up)
    kernels.forward(gate.reshape(-1), up.reshape(-1), y.view(-1))  # on their device and PyTorch's stream
    return y


@torch.library.custom_op("example::swiglu_backward", mutates_args=())
def swiglu_backward(grad: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> list[torch.Tensor]:
    grads = [result_for(gate, up), result_for(up, gate)]
    kernels.backward(*(tensor.reshape(-1) for tensor in [grad, gate, up, *grads]))
    return grads


def save_inputs(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


def differentiate(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple(swiglu_backward(grad, *ctx.saved_tensors))


# While it traces, torch.compile asks only what the results look like.
swiglu.register_fake(result_for)
swiglu_backward.register_fake(lambda grad, gate, up: [result_for(gate, up), result_for(up, gate)])
swiglu.register_autograd(differentiate, setup_context=save_inputs)

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.linspace(-2, 2, 5, device=device, requires_grad=True)
    result = swiglu(x, x)
    result.sum().backward()
    print(f"swiglu(x, x) = {result.detach()}\ngradient     = {x.grad}")
