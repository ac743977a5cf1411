"""Attention's ops, and the grouped matmul, beside PyTorch eager. A function takes the sizes of a row's name."""

from functools import partial

import torch
from torch.nn import functional

import kiln
from torch_problem import Data, Problem, attention_peers, close_to, op_problem, widen


def attention_of_one_token(data: Data, batch: int, heads: int, groups: int, keys: int, depth: int) -> Problem:
    inputs = [data.normal(batch, heads, 1, depth), *(data.normal(batch, groups, keys, depth) for _ in "kv")]
    sdpa = partial(functional.scaled_dot_product_attention, enable_gqa=True)
    peers = attention_peers(data.device, partial(sdpa, *inputs))
    return op_problem(kiln.attention, inputs, close_to(sdpa(*map(widen, inputs))), peers)


def attention_with_padding(data: Data, batch: int, heads: int, length: int, depth: int) -> Problem:
    """Each sequence fills from a half to all of its length. The operations are those of full sequences."""
    inputs = [data.normal(batch, heads, length, depth) for _ in "qkv"]
    lengths = length - data.integers(length // 2, batch, 1, 1, 1)
    mask = torch.arange(length, device=data.device) < lengths
    sdpa = functional.scaled_dot_product_attention
    peers = attention_peers(data.device, partial(sdpa, *inputs, mask))
    verify, flops = close_to(sdpa(*map(widen, inputs), mask)), 4 * batch * heads * length * length * depth
    return op_problem(kiln.attention, [*inputs, mask], verify, peers, flops)
