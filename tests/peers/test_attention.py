"""Attention's options, gradients and paged form, and the grouped matmul, beside PyTorch's."""

from functools import partial
from itertools import pairwise

import pytest
import torch
from drawing import FLOATS, to_torch
from torch.nn import functional

import kiln


def ulps(draw):
    """The weights are rounded to the result's type, as are their gradients and the output that those use."""
    return 64 + 2 * torch.finfo(draw.dtype).eps / torch.finfo(torch.float32).eps


def on_device(draw, tensor):
    return kiln.from_dlpack(tensor, device=draw.backend, assume_unchanged=True)


def offsets(draw, count, length):
    return torch.tensor(sorted(draw.randint(0, length) for _ in range(count)), dtype=torch.int32)


def window(queries, keys, causal=False, window_size=(-1, -1), aligns_starts=False, **_):
    shift, (left, right) = 0 if aligns_starts else keys - queries, window_size
    sees = torch.ones(queries, keys, dtype=torch.bool)
    sees = sees.triu(shift - left) if left >= 0 else sees
    return sees.tril(shift) if causal else sees.tril(shift + right) if right >= 0 else sees


def kept_weights(draw, shape, dropout_p, seed):
    """With equal scores and the identity for values, the result shows which weights dropout keeps."""
    *heads, queries, keys = shape
    zeros = partial(kiln.zeros, device=draw.backend)
    identity = on_device(draw, torch.eye(keys).reshape(*(1 for _ in heads), keys, keys))
    q, k = zeros((*heads, queries, 1)), zeros((*identity.shape[:-1], 1))
    return to_torch(kiln.attention(q, k, identity, dropout_p=dropout_p, seed=seed)) != 0


def attention_by_formula(q, k, v, bias, sees, kept, soft_cap):
    k, v = (each.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for each in (k, v))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    scores = (soft_cap * (scores / soft_cap).tanh() if soft_cap else scores) + bias
    is_blind = ~sees.any(-1, keepdim=True)
    scores = scores.masked_fill(~sees & ~is_blind, -torch.inf)
    weights = scores.softmax(-1).masked_fill(is_blind, 0)
    return (weights * kept) @ v, scores.logsumexp(-1).masked_fill(is_blind[..., 0], -torch.inf)


@pytest.mark.parametrize("masking", ["none", "bool", "float"])
def test_attention_with_lse_and_attention_backward(draw, masking):
    batch, groups = [draw.size(2) for _ in range(draw.randint(0, 2))], draw.size(2, 1)
    heads, depth = groups * draw.randint(1, 3), draw.choice([8, 20, 64])
    queries, keys = (draw.size(draw.choice([12, 100, 330]), 1) for _ in "qk")
    tensor = partial(draw.among(FLOATS).tensor, low=-2, high=2)
    q = tensor([*batch, heads, queries, depth])
    shared = [size if draw.flag(0.8) else 1 for size in batch]
    k, v = (tensor([*shared, groups, keys, size]) for size in (depth, draw.choice([depth, 24])))
    shape = [*batch, heads, queries, keys]
    options = {
        "causal": draw.flag(),
        "aligns_starts": draw.flag(),
        "window_size": tuple(draw.choice([-1, -1, draw.randint(0, 90)]) for _ in "lr"),
        "soft_cap": draw.choice([None, 1.5]),
        "dropout_p": draw.choice([0, 0, 0.3]),
        "seed": draw.getrandbits(63),
    }
    sees = window(queries, keys, **options)
    if draw.flag(0.4):
        starts = [offsets(draw, 4, length) for length in (queries, keys)]
        options["query_offsets"], options["key_offsets"] = (on_device(draw, each) for each in starts)
        sees = torch.zeros_like(sees)
        for (top, bottom), (left, right) in zip(*(pairwise(each.tolist()) for each in starts), strict=True):
            sees[top:bottom, left:right] = window(bottom - top, right - left, **options)
    print(draw.dtype, shape, k.shape, options)
    mask, bias = None, torch.zeros(())
    if masking == "bool":
        mask = tensor(draw.broadcasting_to(shape), torch.bool)
        sees = sees & mask.theirs
    elif masking == "float":
        mask = tensor(draw.broadcasting_to(shape))
        bias = mask.theirs
    dropout_p = options["dropout_p"]
    kept = (
        kept_weights(draw, shape, dropout_p, options["seed"]).double() / (1 - dropout_p) if dropout_p else 1
    )

    leaves = [each.clone().requires_grad_() for each in (q.theirs, k.theirs, v.theirs, bias)]
    output, lse = attention_by_formula(*leaves, sees, kept, options["soft_cap"])
    wide = torch.promote_types(draw.dtype, torch.float32)
    grad, grad_lse = tensor(list(output.shape)), tensor(list(lse.shape), wide)
    gradients = torch.autograd.grad([output, lse], leaves, [grad.theirs, grad_lse.theirs])

    operands, mask = (q.ours, k.ours, v.ours), mask and mask.ours
    forward = kiln.attention_with_lse(*operands, mask, **options)
    draw.check(forward.output, output.detach(), ulps(draw), scale=2)
    draw.check(forward.lse, lse.detach(), 64, scale=4, dtype=wide)
    options |= {"grad_lse": grad_lse.ours, "mask_requires_grad": masking == "float"}
    ours = kiln.attention_backward(grad.ours, *operands, *forward, mask, **options)
    assert (ours.mask is None) == (masking != "float")
    for actual, expected in zip(ours, gradients, strict=True):
        if actual is not None:
            # A gradient may cancel to 0, but each of the queries that it sums over leaves an error.
            terms = lse.numel() * keys / max(expected.numel(), 1)
            largest = expected.abs().max().item() if expected.numel() else 0
            draw.check(actual, expected, ulps(draw), scale=max(largest, 2, (terms / keys) ** 0.5))


def test_paged_attention(draw):
    batch, groups, page, slots = draw.size(5, 1), draw.size(3, 1), draw.choice([1, 5, 16]), draw.size(40, 1)
    queries, depth = draw.choice([1, 1, 3, 40]), draw.choice([8, 20, 64])
    q = draw.among(FLOATS).tensor([batch, groups * draw.choice([1, 4, 7]), queries, depth], low=-2, high=2)
    k, v = (draw.tensor([17, groups, page, depth], low=-2, high=2) for _ in "kv")
    table, lengths = draw.indices([batch, slots], 17), draw.indices([batch], slots * page + 1)
    options = {"causal": draw.flag(), "window_size": (draw.choice([-1, 50]), -1)}
    expected = []
    for query, pages, length in zip(q.theirs, table.theirs, lengths.theirs.tolist(), strict=True):
        key, value = (each.theirs[pages].transpose(0, 1).flatten(1, 2)[:, :length] for each in (k, v))
        sees = window(queries, length, **options)
        expected.append(functional.scaled_dot_product_attention(query, key, value, sees, enable_gqa=True))
    actual = kiln.paged_attention(q.ours, k.ours, v.ours, table.ours, lengths.ours, **options)
    draw.check(actual, torch.stack(expected), ulps(draw), scale=2)


@pytest.mark.parametrize("axis", ["rows", "columns", "depth"])
def test_grouped_matmul(draw, axis):
    """`torch._grouped_mm` takes no float64, so each group is a plain matmul."""
    groups, m, n, k = draw.size(9, 1), draw.size(300), draw.size(300), draw.size(300)
    a = draw.among(FLOATS).tensor([groups, m, k] if axis == "columns" else [m, k])
    b = draw.tensor([groups, k, n] if axis == "rows" else [k, n])
    ends = offsets(draw, groups, {"rows": m, "columns": n, "depth": k}[axis])
    expected = torch.zeros([groups, m, n] if axis == "depth" else [m, n], dtype=torch.float64)
    for group, limits in enumerate(pairwise([0, *ends.tolist()])):
        own = slice(*limits)
        if axis == "rows":
            expected[own] = a.theirs[own] @ b.theirs[group]
        elif axis == "columns":
            expected[:, own] = a.theirs[group] @ b.theirs[:, own]
        else:
            expected[group] = a.theirs[:, own] @ b.theirs[own]
    draw.check(kiln.grouped_matmul(a.ours, b.ours, on_device(draw, ends)), expected, 16, scale=4 * k)


def test_scaled_matmul(draw):
    """PyTorch takes scales by block only on some GPUs, so its operands are scaled beforehand."""

    def operand(rows, depth):
        codes = draw.among(FLOATS).tensor([rows, depth], low=-2, high=2).theirs
        codes = codes.to(draw.choice([torch.float8_e4m3fn, torch.float8_e5m2]))
        height = draw.choice([1, 128])
        scales = torch.linspace(0.5, 1, -(-rows // height) * -(-depth // 128)).reshape(-(-rows // height), -1)
        spread = scales.repeat_interleave(height, 0).repeat_interleave(128, 1)[:rows, :depth]
        return on_device(draw, codes), on_device(draw, scales), codes.double() * spread

    depth = draw.size(400, 1)
    (a, a_scales, left), (b, b_scales, right) = (operand(draw.size(300, 1), depth) for _ in "ab")
    actual = kiln.scaled_matmul(a, b.T, a_scales, b_scales.T)
    torch.testing.assert_close(
        torch.from_numpy(actual.numpy()).double(), left @ right.T, rtol=0, atol=2e-6 * depth
    )


def test_wrong_keywords():
    x = kiln.ones((2, 2))
    with pytest.raises(TypeError, match=r"attention\(\) got an unexpected keyword argument 'casual'"):
        kiln.attention(x, x, x, casual=True)
    with pytest.raises(kiln.ArgumentError, match="attention: window_size must be two sizes"):
        kiln.attention(x, x, x, window_size=3)
