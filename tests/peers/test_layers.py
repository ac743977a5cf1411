"""Softmax, norms, attention and quantization, beside PyTorch's."""

from functools import partial

import pytest
import torch
from drawing import EXACT, FLOATS, to_torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kiln


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(draw, name):
    x = draw.among(FLOATS).tensor(draw.shape(1), low=-10, high=10)
    draw.compare(getattr(kiln, name), getattr(functional, name), x, dim=draw.axis(x), scale=name != "softmax")


@pytest.mark.parametrize(("name", "optional"), [("layer_norm", ["weight", "bias"]), ("rms_norm", ["weight"])])
def test_norm(draw, name, optional):
    x = draw.among(FLOATS).tensor(draw.shape(1, smallest=1))
    shape = x.shape[draw.axis(x) :]
    options = {parameter: draw.tensor(shape) for parameter in optional if draw.flag(0.7)}
    draw.compare(getattr(kiln, name), getattr(functional, name), x, shape, **options, eps=1e-2, scale=16)


def attention_inputs(draw):
    batch, groups, queries, keys = draw.size(2), draw.size(3, 1), draw.size(100, 1), draw.size(200, 1)
    width, heads = draw.choice([8, 20, 64]), groups * draw.randint(1, 3)
    shapes = [heads, queries, width], [groups, keys, width], [groups, keys, draw.choice([width, 24])]
    return [draw.among(FLOATS).tensor([batch, *shape], low=-2, high=2) for shape in shapes]


def attention_ulps(draw):
    """The weights are rounded to the result's type."""
    return 32 + torch.finfo(draw.dtype).eps / torch.finfo(torch.float32).eps


@pytest.mark.parametrize("masking", ["none", "causal", "bool", "float"])
def test_scaled_dot_product_attention(draw, masking):
    q, k, v = attention_inputs(draw)
    options, scale = (
        {"is_causal": masking == "causal", "enable_gqa": True},
        draw.choice([None, None, 0.1, 0.0]),
    )
    if masking in ("bool", "float"):
        shape = [*draw.broadcasting_to(q.shape[:2]), q.shape[2], k.shape[2]]
        options["attn_mask"] = draw.tensor(shape, torch.bool if masking == "bool" else None)
    both = (partial(library.scaled_dot_product_attention, scale=scale) for library in (kiln, functional))
    with sdpa_kernel(SDPBackend.MATH):  # PyTorch's fused one scales its causal mask, and 0 * -inf is NaN
        draw.compare(*both, q, k, v, **options, ulps=attention_ulps(draw), scale=2)


def test_attention_with_a_cache(draw):
    q, k, v = attention_inputs(draw)
    sees = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
    expected = functional.scaled_dot_product_attention(q.theirs, k.theirs, v.theirs, sees, enable_gqa=True)
    draw.check(kiln.attention(q.ours, k.ours, v.ours, causal=True), expected, attention_ulps(draw), scale=2)


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("granularity", ["tensor", "channel", "group"])
def test_quantization(draw, granularity, affine):
    """Each scheme is PyTorch's per-channel one, on a matrix with a row for each scale."""
    rows, columns = draw.size(20, 1), 16 * draw.size(6, 1)
    x = draw.among(FLOATS[:3]).tensor([rows, columns], low=-2, high=5)
    scheme, width = {
        "tensor": (kiln.Quantization(affine=affine), rows * columns),
        "channel": (kiln.Quantization(affine=affine, axis=0), columns),
        "group": (kiln.Quantization(bits=4, affine=affine, axis=1, group_size=16), 16),
    }[granularity]
    lines, top = x.theirs.float().reshape(-1, width), 2 ** (scheme.bits - 1) - 1
    spans = lines.amax(1).clamp(min=0) - lines.amin(1).clamp(max=0) if affine else lines.abs().amax(1)
    scale, zero_point = kiln.calibrate(x.ours, scheme)
    draw.check(
        kiln.reshape(scale, -1), spans.double() / (2 * top + 1 if affine else top), 2, 0, torch.float32
    )

    # PyTorch multiplies by a scale's inverse, which equals dividing only for a power of two.
    scale = kiln.exp2(kiln.round(kiln.log2(scale)))
    scales = to_torch(scale).flatten()
    zeros = to_torch(zero_point).flatten().int() if affine else torch.zeros_like(scales, dtype=torch.int32)
    expected = torch.fake_quantize_per_channel_affine(lines, scales, zeros, 0, -top - 1, top)
    expected = expected.reshape(rows, columns).to(draw.dtype).double()
    quantized = kiln.quantize(x.ours, scheme, scale, zero_point)
    draw.check(kiln.dequantize(quantized), expected, EXACT)
    rebuilt = kiln.from_quantized_parts(*kiln.to_quantized_parts(quantized), dtype=quantized.dtype)
    draw.check(rebuilt[[-1, 0]], expected[[-1, 0]], EXACT)
    a = draw.tensor([draw.choice([1, 37]), columns])
    draw.check(a.ours @ quantized.T, a.theirs @ expected.T, 16, scale=5 * columns)
