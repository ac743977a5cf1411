"""Elementwise ops and activations, beside PyTorch's."""

import math

import pytest
import torch
from drawing import ALL_TYPES, EXACT, FLOATS, INTEGERS, NUMBERS, Pair, kiln_type
from torch.nn import functional

import kiln

PYTORCH_NAMES = {"equal": "eq", "bitwise_invert": "bitwise_not"}
BITS = (*INTEGERS, torch.bool)


def each(*groups):
    """From (names, types, ulps)."""
    rows = [pytest.param(name, *rest, id=name) for names, *rest in groups for name in names.split()]
    return pytest.mark.parametrize(("name", "types", "ulps"), rows)


def peer(name):
    return getattr(torch, PYTORCH_NAMES.get(name, name))


@each(
    ("negative abs square sign floor ceil trunc round relu", NUMBERS, EXACT),
    ("reciprocal sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos tanh erf sigmoid", NUMBERS, 4),
    ("log10 tan asin acos atan sinh cosh asinh acosh atanh", NUMBERS, 4),
    ("logical_not signbit", ALL_TYPES, EXACT),
    ("bitwise_invert", BITS, EXACT),
)
def test_unary(draw, name, types, ulps):
    draw.compare(getattr(kiln, name), peer(name), draw.among(types).tensor(draw.shape()), ulps=ulps, scale=0)


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite"])
def test_classes(draw, name):
    x, y = (draw.among(FLOATS).tensor([100], low=-2, high=2) for _ in range(2))
    quotients = Pair(kiln.round(x.ours) / kiln.round(y.ours), x.theirs.round() / y.theirs.round())
    draw.compare(getattr(kiln, name), peer(name), quotients)


@each(
    ("add multiply minimum maximum equal not_equal less less_equal greater greater_equal", ALL_TYPES, EXACT),
    ("logical_and logical_or logical_xor", ALL_TYPES, EXACT),
    ("subtract", NUMBERS, EXACT),
    ("divide", NUMBERS, 1),
    ("atan2 hypot", FLOATS, 4),
    ("copysign", NUMBERS, EXACT),
    ("bitwise_and bitwise_or bitwise_xor", BITS, EXACT),
)
def test_binary(draw, name, types, ulps):
    shape = draw.among(types).shape()
    x, y = draw.tensor(draw.broadcasting_to(shape)), draw.tensor(draw.broadcasting_to(shape))
    draw.compare(getattr(kiln, name), peer(name), x, y, ulps=ulps, scale=0)


@each(
    ("floor_divide fmod", NUMBERS, EXACT),
    ("remainder", NUMBERS, 1),
    ("pow", NUMBERS, 4),
    ("bitwise_left_shift bitwise_right_shift", INTEGERS, EXACT),
)
def test_binary_with_a_positive_operand(draw, name, types, ulps):
    shape = draw.among(types).shape()
    x, y = draw.tensor(shape, low=-9, high=9), draw.tensor(draw.broadcasting_to(shape), low=1, high=5)
    draw.compare(getattr(kiln, name), peer(name), x, y, ulps=ulps, scale=0)


def test_logaddexp(draw):
    shape = draw.among(FLOATS).shape()
    x, y = draw.tensor(shape, low=-30, high=30), draw.tensor(draw.broadcasting_to(shape))
    draw.compare(kiln.logaddexp, torch.logaddexp, x, y, ulps=4, scale=0.5)


def test_nextafter(draw):
    shape = draw.among(FLOATS).shape()
    x, y = draw.tensor(shape), draw.tensor(draw.broadcasting_to(shape))
    expected = torch.nextafter(x.theirs.to(draw.dtype), y.theirs.to(draw.dtype))
    draw.check(kiln.nextafter(x.ours, y.ours), expected, EXACT)


def test_mixed_types_promote_alike(draw):
    for _ in range(5):
        one, other = draw.choices(ALL_TYPES, k=2)
        x, y = draw.tensor([70], one), draw.tensor([70], other)
        expected = x.theirs.to(one) * y.theirs.to(other)
        draw.dtype = expected.dtype
        draw.check(x.ours * y.ours, expected, EXACT)


def test_operators_with_numbers(draw):
    def formula(x):
        return (3 - x * 2) // 2 + x % 3 - (x**2 > 4) * x

    x = draw.among(NUMBERS).tensor(draw.shape())
    draw.check(formula(x.ours), formula(x.theirs.to(draw.dtype)), EXACT)


def test_a_fused_chain_rounds_as_each_op_does(draw):
    def formula(x, y, z):
        return abs(x * y + z) / (y * y + 1) - x

    shape = draw.among(FLOATS).shape()
    inputs = [draw.tensor(draw.broadcasting_to(shape)) for _ in range(3)]
    draw.check(formula(*(x.ours for x in inputs)), formula(*(x.theirs.to(draw.dtype) for x in inputs)), EXACT)


def test_astype(draw):
    x, dtype = draw.among(ALL_TYPES).tensor(draw.shape(), low=0, high=120), draw.choice(ALL_TYPES)
    draw.check(kiln.astype(x.ours, kiln_type(dtype)), x.theirs.to(dtype), EXACT, dtype=dtype)


def test_bit_counts(draw):
    x = draw.among(INTEGERS).tensor(draw.shape(), low=-128, high=127)
    width = 8 * draw.dtype.itemsize
    bits = x.theirs.long()[..., None] >> torch.arange(width - 1, -1, -1) & 1
    draw.check(kiln.bitwise_count(x.ours), bits.sum(-1).to(draw.dtype))
    draw.check(kiln.count_leading_zeros(x.ours), (bits.cumsum(-1) == 0).sum(-1).to(draw.dtype))


def test_ternary(draw):
    shape = draw.among(NUMBERS).shape(1)
    x, y, z = draw.tensor(shape), draw.tensor(draw.broadcasting_to(shape)), draw.tensor(shape)
    mask = draw.tensor(draw.broadcasting_to(shape), torch.bool)
    draw.compare(kiln.fma, lambda a, b, c: a * b + c, x, y, z, ulps=1, scale=20)
    draw.compare(kiln.clip, torch.clip, x, *draw.choice([(y, z), (None, 2), (1, None)]), ulps=EXACT)
    draw.compare(kiln.where, torch.where, mask, y, draw.choice([z, 3]), ulps=EXACT)
    draw.compare(kiln.masked_fill, torch.masked_fill, x, mask, 7, ulps=EXACT)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("silu", {}),
        ("logsigmoid", {}),
        ("hardsigmoid", {}),
        ("leaky_relu", {}),
        ("leaky_relu", {"negative_slope": -0.3}),
        ("gelu", {}),
        ("gelu", {"approximate": "tanh"}),
    ],
)
def test_activation(draw, name, options):
    x = draw.among(FLOATS).tensor(draw.shape(), low=-12, high=12)
    draw.compare(getattr(kiln, name), getattr(functional, name), x, ulps=8, scale=1, **options)


def test_prelu(draw):
    x = draw.among(FLOATS).tensor(draw.shape(2))
    draw.compare(kiln.prelu, functional.prelu, x, draw.tensor([draw.choice([1, x.shape[1]])]), ulps=EXACT)


def test_relu_backward(draw):
    x = draw.among(FLOATS).tensor(draw.shape())
    grad, expected = draw.gradients(torch.relu, x)
    draw.check(kiln.relu_backward(grad, kiln.relu(x.ours)), expected, EXACT)


def test_sigmoid_backward(draw):
    y = draw.among(FLOATS).tensor(draw.shape(), low=0, high=1)
    grad, expected = draw.gradients(torch.sigmoid, Pair(None, y.theirs.logit()))
    draw.check(kiln.sigmoid_backward(grad, y.ours), expected, 8, scale=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [("logsigmoid_backward", {}), ("gelu_backward", {}), ("gelu_backward", {"approximate": "tanh"})],
)
def test_backward_from_the_input(draw, name, options):
    x, forward = draw.among(FLOATS).tensor(draw.shape()), getattr(functional, name.removesuffix("_backward"))
    grad, expected = draw.gradients(lambda leaf: forward(leaf, **options), x)
    draw.check(getattr(kiln, name)(grad, x.ours, **options), expected, 16, scale=4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_special_values(device, dtype):
    specials = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1, 2], dtype=dtype)
    ours = kiln.asarray(specials, device=device)
    names = "pow divide floor_divide remainder fmod maximum less_equal atan2 hypot logaddexp nextafter"
    for name in names.split():
        actual = getattr(kiln, name)(ours[:, None], ours).numpy()
        expected = peer(name)(specials[:, None], specials)
        torch.testing.assert_close(
            torch.from_numpy(actual), expected, equal_nan=True, msg=f"{name}: {{}}".format
        )
