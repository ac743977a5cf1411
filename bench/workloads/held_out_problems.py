"""Each held-out kernel's inputs, reference and peers in PyTorch. A function takes a row's sizes."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from torch_problem import Data, Peers, Problem, assert_close, close_to, eager_and_compiled, widen


def at_least_f32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def cross_entropy(data: Data, rows: int, vocabulary: int) -> Problem:
    logits, targets = data.normal(rows, vocabulary), data.integers(vocabulary, rows)

    def formula(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        wide, columns = at_least_f32(logits), torch.arange(vocabulary, device=data.device)
        lse = wide.logsumexp(1, keepdim=True)
        p = (wide - lse).exp()
        grad = torch.where(columns == targets[:, None], p - 1, p)
        return (lse - logits.gather(1, targets[:, None]))[:, 0], grad.to(logits.dtype)

    def by_autograd() -> tuple[Tensor, Tensor]:
        leaf = logits.detach().requires_grad_()
        loss = functional.cross_entropy(at_least_f32(leaf), targets, reduction="none")
        return loss.detach(), torch.autograd.grad(loss.sum(), leaf)[0]

    expected_loss, expected_grad = formula(widen(logits), targets)

    def verify(loss: Tensor, grad: Tensor) -> None:
        """The target's gradient dwarfs the rest of its row, so each element is checked at its own scale."""
        assert_close(loss, expected_loss)
        scale = expected_grad.abs().clamp_(min=1e-30)
        assert_close(grad / scale, expected_grad / scale)

    peers = eager_and_compiled([formula], logits, targets)
    peers["PyTorch"].append(by_autograd)
    outputs = [data.empty(rows, dtype=torch.float32), torch.empty_like(logits)]
    return Problem([logits, targets.int()], outputs, verify, peers)


def rms_norm_backward(data: Data, rows: int, n: int) -> Problem:
    """No side's forward pass is timed."""
    x, weight, eps = data.normal(rows, n), data.normal(n), 1e-5
    grad = data.normal(rows, n) + x  # If the two were independent, the second term of dx would vanish.
    rstd = (widen(x).square().mean(1) + eps).rsqrt().float()

    def formula(x: Tensor, weight: Tensor, rstd: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        normed, weighted = x * rstd[:, None], at_least_f32(grad) * weight
        dx = (weighted - normed * (weighted * normed).mean(1, keepdim=True)) * rstd[:, None]
        return dx.to(x.dtype), (grad * normed).sum(0)

    def backward(x: Tensor, weight: Tensor, grad: Tensor) -> Callable[[], tuple[Tensor, ...]]:
        leaves = [each.detach().requires_grad_() for each in (x, weight)]
        y = functional.rms_norm(leaves[0], [n], leaves[1], eps)
        return partial(torch.autograd.grad, y, leaves, grad, retain_graph=True)

    inputs = [x, weight, rstd, grad]
    peers = eager_and_compiled([formula], *inputs)
    peers["PyTorch"].append(backward(x, weight, grad))
    verify = close_to(*backward(widen(x), widen(weight), widen(grad))())
    return Problem(
        inputs, [torch.empty_like(x), data.empty(n, dtype=torch.float32)], verify, peers, initial=0
    )


def rotary(data: Data, batch: int, length: int, heads: int, depth: int) -> Problem:
    x, half = data.normal(batch, length, heads, depth), depth // 2
    frequencies = 10000 ** -(torch.arange(half, device=data.device) / half)
    angles = torch.arange(length, device=data.device)[:, None] * frequencies
    tables = angles.cos(), angles.sin()

    def formula(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        (first, second), cosine, sine = x.chunk(2, 3), cosines[:, None], sines[:, None]
        halves = first * cosine - second * sine, second * cosine + first * sine
        return torch.cat([each.to(x.dtype) for each in halves], 3)

    verify, peers = close_to(formula(widen(x), *tables)), eager_and_compiled([formula], x, *tables)
    return Problem([x, *tables], [torch.empty_like(x)], verify, peers)


def selective_scan(data: Data, batch: int, channels: int, length: int, states: int) -> Problem:
    """The peers loop over time, on inputs transposed beforehand. torch.compile compiles the loop's body."""
    x, delta = data.normal(batch, channels, length), data.uniform(batch, channels, length) / 10
    a = -data.uniform(channels, states).float() * states
    b, c = data.normal(batch, states, length), data.normal(batch, states, length)

    def step(h: Tensor, a: Tensor, x: Tensor, delta: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        dt = at_least_f32(delta)[:, :, None]
        h = (dt * a).exp() * h + dt * x[:, :, None] * b[:, None]
        return h, (h * c[:, None]).sum(2).to(x.dtype)

    def loop(step: Callable[..., tuple[Tensor, Tensor]], *sequences: Tensor) -> Tensor:
        h, outputs = a.new_zeros(batch, channels, states), []
        for instant in zip(*sequences, strict=True):
            h, y = step(h, a, *instant)
            outputs.append(y)
        return torch.stack(outputs).movedim(0, 2)

    by_time = [each.movedim(2, 0).contiguous() for each in (x, delta, b, c)]
    peers: Peers = {
        "PyTorch": [partial(loop, step, *by_time)],
        "torch.compile": [partial(loop, torch.compile(step, dynamic=False), *by_time)],
    }
    verify = close_to(loop(step, *map(widen, by_time)))
    return Problem([x, delta, a, b, c], [torch.empty_like(x)], verify, peers)


def grouped_matmul(data: Data, count: int, experts: int, chosen: int, n: int, k: int) -> Problem:
    """Each token goes to `chosen` random experts. No side's sort of the tokens by expert is timed."""
    x, weights = data.normal(count, k), data.normal(experts, n, k)
    choices = torch.rand(count, experts, device=data.device).topk(chosen).indices.flatten()
    tokens, sizes = choices.argsort(stable=True) // chosen, choices.bincount(minlength=experts)
    ends, sizes_on_host = sizes.cumsum(0).int(), sizes.tolist()

    def by_expert(x: Tensor, weights: Tensor) -> Tensor:
        y = x.new_empty(len(tokens), n)
        for own, weight, out in zip(
            tokens.split(sizes_on_host), weights, y.split(sizes_on_host), strict=True
        ):
            torch.mm(x.index_select(0, own), weight.T, out=out)
        return y

    peers: Peers = {
        "PyTorch": [partial(by_expert, x, weights)],
        "_grouped_mm": [lambda: torch._grouped_mm(x.index_select(0, tokens), weights.mT, offs=ends)],
    }
    inputs = [x, weights, tokens.int(), functional.pad(ends, (1, 0))]
    verify = close_to(by_expert(widen(x), widen(weights)))
    return Problem(inputs, [data.empty(len(tokens), n)], verify, peers, flops=2 * len(tokens) * n * k)


def linear_attention(data: Data, batch: int, heads: int, length: int, depth: int) -> Problem:
    """The operations are those of the recurrence, which updates and reads a state for each position."""
    inputs, scale, chunk = [data.normal(batch, heads, length, depth) for _ in "qkv"], depth**-0.5, 128

    def by_chunks(*inputs: Tensor) -> Tensor:
        padding = -length % chunk
        padded = [functional.pad(each, (0, 0, 0, padding)) for each in inputs] if padding else inputs
        q, k, v = (each.unflatten(2, (-1, chunk)) for each in padded)
        updates = at_least_f32(k.mT @ v)
        states = (updates.cumsum(2) - updates).to(q.dtype)
        return ((q @ states + (q @ k.mT).tril() @ v) * scale).flatten(2, 3)[:, :, :length]

    each_head = zip(*(widen(each).flatten(0, 1) for each in inputs), strict=True)
    reference = torch.stack([(q @ k.T).tril_() @ v * scale for q, k, v in each_head]).view_as(inputs[0])
    peers, flops = eager_and_compiled([by_chunks], *inputs), 4 * reference.numel() * depth
    return Problem(inputs, [torch.empty_like(inputs[0])], close_to(reference), peers, [scale], flops)
