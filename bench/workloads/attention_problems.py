"""Attention's ops, and the grouped matmul, beside PyTorch eager. A function takes a row's sizes."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

import kiln
from torch_operations import attention
from torch_problem import Data, Problem, Run, assert_close, attention_peers, close_to, op_problem, widen

sdpa = functional.scaled_dot_product_attention


def grouped_sdpa(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return sdpa(query, key, value, enable_gqa=True)


def folded_sdpa(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """For one token: the heads that share keys become the queries of one head."""
    return sdpa(query.reshape(*key.shape[:2], -1, key.shape[3]), key, value).reshape(query.shape)


def attention_of_one_token(data: Data, batch: int, heads: int, groups: int, keys: int, depth: int) -> Problem:
    q, k, v = data.normal(batch, heads, 1, depth), *(data.normal(batch, groups, keys, depth) for _ in "kv")
    peers = attention_peers(data.device, partial(grouped_sdpa, q, k, v))
    return op_problem(kiln.attention, [q, k, v], close_to(folded_sdpa(widen(q), widen(k), widen(v))), peers)


def attention_over_pages(data: Data, batch: int, heads: int, groups: int, keys: int, depth: int) -> Problem:
    """The pages have 16 tokens, and are shuffled. The peers have each head's keys gathered beforehand."""
    slots, q = (keys + 15) // 16, data.normal(batch, heads, 1, depth)
    caches = [data.normal(batch * slots, 16, groups, depth) for _ in "kv"]
    table = torch.randperm(batch * slots, device=data.device).view(batch, slots)
    lengths = torch.full([batch], keys, dtype=torch.int32, device=data.device)
    k, v = (each[table].flatten(1, 2)[:, :keys].transpose(1, 2).contiguous() for each in caches)
    peers = attention_peers(data.device, partial(grouped_sdpa, q, k, v), name="dense SDPA")
    inputs = [q, *(each.transpose(1, 2) for each in caches), table.int(), lengths]
    verify = close_to(folded_sdpa(widen(q), widen(k), widen(v)))
    return op_problem(kiln.paged_attention, inputs, verify, peers)


def attention_with_padding(data: Data, batch: int, heads: int, length: int, depth: int) -> Problem:
    """Each sequence fills from a half to all of its length. The operations are those of full sequences."""
    q, k, v = (data.normal(batch, heads, length, depth) for _ in "qkv")
    lengths = length - data.integers(length // 2, batch, 1, 1, 1)
    mask = torch.arange(length, device=data.device) < lengths
    peers = attention_peers(data.device, partial(sdpa, q, k, v, mask))
    verify, flops = close_to(sdpa(widen(q), widen(k), widen(v), mask)), 4 * q.numel() * length
    return op_problem(kiln.attention, [q, k, v, mask], verify, peers, flops)


def attention_gradients(data: Data, batch: int, heads: int, length: int, depth: int) -> Problem:
    """Causal. No side's forward pass is timed, and the operations are those of five causal matmuls."""
    q, k, v, grad = (data.normal(batch, heads, length, depth) for _ in range(4))
    forward = kiln.attention_with_lse(*map(kiln.from_dlpack, (q, k, v)), causal=True)
    leaves = [each.detach().requires_grad_() for each in (q, k, v)]
    wide = [widen(each).requires_grad_() for each in (q, k, v)]
    references = torch.autograd.grad(attention(*wide), wide, widen(grad))

    def ours(*operands: kiln.Tensor) -> tuple[kiln.Tensor, ...]:
        grad, q, k, v, output, lse = operands
        return kiln.attention_backward(grad, q, k, v, output, lse, causal=True)[:3]

    def theirs(forward: Run) -> Run:
        output = cache(forward)  # The first run makes the graph that the later ones use.
        return lambda: torch.autograd.grad(output(), leaves, grad, retain_graph=True)

    def verify(*gradients: Tensor) -> None:
        """A row of dq may cancel to far less than its terms, so a position's scale is that of all heads."""
        for both in zip(gradients, references, strict=True):
            assert_close(*(each.movedim(2, 0).flatten(1) for each in both))

    forwards = attention_peers(data.device, partial(attention, *leaves))
    peers = {name: [theirs(run) for run in runs] for name, runs in forwards.items()}
    inputs = [grad, q, k, v, *(torch.from_dlpack(each, copy=True) for each in forward)]
    return op_problem(ours, inputs, verify, peers, 5 * q.numel() * length)


def by_experts(a: Tensor, b: Tensor, ends: Tensor, one_by_one: Callable[[Tensor, Tensor], Tensor]) -> Problem:
    """The other peer loops over the experts, and has their sizes on the host."""
    peers: dict[str, list[Run]] = {
        "PyTorch": [partial(one_by_one, a, b)],
        "_grouped_mm": [partial(torch._grouped_mm, a, b, offs=ends)],
    }
    verify, flops = close_to(one_by_one(widen(a), widen(b))), 2 * a.numel() * b.shape[-1]
    return op_problem(kiln.grouped_matmul, [a, b, ends], verify, peers, flops)


def route(data: Data, rows: int, experts: int) -> tuple[list[int], Tensor]:
    """The sizes of the experts' groups, and their ends, if each row goes to one at random."""
    sizes = data.integers(experts, rows).bincount(minlength=experts)
    return sizes.tolist(), sizes.cumsum(0).int()


def experts_forward(data: Data, rows: int, experts: int, n: int, k: int) -> Problem:
    sizes, ends = route(data, rows, experts)

    def one_by_one(x: Tensor, weights: Tensor) -> Tensor:
        y = x.new_empty(rows, n)
        for own, weight, out in zip(torch.split(x, sizes), weights, torch.split(y, sizes), strict=True):
            torch.mm(own, weight, out=out)
        return y

    return by_experts(data.normal(rows, k), data.normal(experts, n, k).mT, ends, one_by_one)


def experts_weight_grad(data: Data, rows: int, experts: int, n: int, k: int) -> Problem:
    sizes, ends = route(data, rows, experts)

    def one_by_one(grad: Tensor, x: Tensor) -> Tensor:
        result = x.new_empty(experts, n, k)
        for left, right, out in zip(torch.split(grad, sizes, 1), torch.split(x, sizes), result, strict=True):
            torch.mm(left, right, out=out)
        return result

    return by_experts(data.normal(rows, n).T, data.normal(rows, k), ends, one_by_one)
