"""Tails, large offsets, huge values and infinities, where a plain formula would lose what PyTorch keeps."""

import math

import pytest
import torch
from drawing import FLOATS, Pair
from torch.nn import functional

import kiln

SINGLE = (torch.float32, torch.bfloat16)  # their extremes are ordinary numbers to the float64 reference


def pair(draw, values):
    values = values.to(draw.dtype)
    return Pair(kiln.from_dlpack(values, device=draw.backend), values.double())


def with_infinity(draw, shape):
    values = draw.values(shape, draw.dtype, 1, 2)
    values.view(-1)[draw.randrange(values.numel())] = math.inf
    return pair(draw, values)


def test_gelu_in_its_tail(draw):
    x = draw.among(SINGLE).tensor([500], low=-13, high=-1)
    draw.check(kiln.gelu(x.ours), x.theirs * torch.special.erfc(-x.theirs / math.sqrt(2)) / 2, 8, scale=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gelu_of_every_16_bit_number(device, dtype):
    """Each is within the unit roundoff, but for f32's own errors where the slope passes through 0."""
    x = torch.arange(1 << 16, dtype=torch.int32).to(torch.int16).view(dtype)
    ours, wide, limits = kiln.from_dlpack(x, device=device), x.double(), torch.finfo(dtype)
    cdf, density = (
        torch.special.erfc(-wide / math.sqrt(2)) / 2,
        torch.exp(-wide * wide / 2) / math.sqrt(math.tau),
    )
    finite = wide.nan_to_num(math.nan, 0, 0)
    cases = [
        (kiln.gelu(ours), torch.where(wide > 0, wide, finite) * cdf, 0),
        (kiln.gelu_backward(kiln.ones_like(ours), ours), cdf + finite * density, 1e-7 * density),
    ]
    for result, wanted, slack in cases:
        got = torch.from_dlpack(result).cpu().double()
        most = (limits.eps / 2 + 1e-6) * wanted.abs().clamp(limits.tiny) + slack
        assert torch.equal(got.isnan(), x.isnan())
        assert ((got == wanted) | ((got - wanted).abs() <= most) | x.isnan()).all()


@pytest.mark.parametrize(("centre", "spread"), [(50000.1, 0), (50000.1, 0.01), (0, 1e18), (2e38, 1e38)])
def test_moments_and_norms(draw, centre, spread):
    length = draw.among(SINGLE).choice([3, 1000, 20000])
    x = pair(draw, draw.values([4, length], torch.float64, centre - spread, centre + spread))
    draw.compare(kiln.mean, torch.mean, x, axis=1, scale=centre + spread)
    draw.compare(kiln.var, torch.var, x, axis=1, correction=0, scale=0)
    draw.compare(kiln.layer_norm, functional.layer_norm, x, [length], eps=1e-5)
    draw.compare(kiln.rms_norm, functional.rms_norm, x, [length], eps=1e-5, scale=0)


def test_transposed_convolution_by_an_infinite_weight(draw):
    inputs, outputs = draw.among(FLOATS).choices([1, 3, 18], k=2)
    x, weight = draw.tensor([2, inputs, 5, 6], low=1, high=2), with_infinity(draw, [inputs, outputs, 3, 2])
    options = {"stride": draw.randint(1, 3), "padding": draw.randint(0, 1), "dilation": draw.randint(1, 2)}
    draw.compare(kiln.conv_transpose2d, functional.conv_transpose2d, x, weight, **options)


def test_matmul_of_an_infinity(draw):
    m, k, n = draw.among(FLOATS).choice([(1, 70, 33), (17, 3001, 9), (70, 71, 73)])
    draw.compare(kiln.matmul, torch.matmul, with_infinity(draw, [m, k]), with_infinity(draw, [k, n]))
