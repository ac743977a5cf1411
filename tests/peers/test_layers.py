"""Softmax, cross-entropy, norms, attention and quantization, beside PyTorch's."""

from functools import partial

import pytest
import torch
from drawing import EXACT, FLOATS, pick, to_torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kiln


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(draw, name):
    x = draw.among(FLOATS).tensor(draw.shape(1), low=-10, high=10)
    draw.compare(getattr(kiln, name), getattr(functional, name), x, dim=draw.axis(x), scale=name != "softmax")


@pytest.mark.parametrize("name", ["softmax_backward", "log_softmax_backward"])
def test_softmax_backward(draw, name):
    y = draw.among(FLOATS).tensor(draw.shape(1), low=-1, high=0.5)
    grad, dim = draw.tensor(y.shape), draw.axis(y)
    peer = partial(getattr(torch, f"_{name}_data"), input_dtype=torch.float64)
    draw.compare(getattr(kiln, name), peer, grad, y, dim, ulps=8, scale=y.shape[dim])


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy(draw, reduction, smoothing):
    logits = draw.among(FLOATS).tensor(draw.shape(1, smallest=1))
    shape = logits.shape
    classes = shape.pop(min(logits.ndim - 1, 1))
    target = draw.tensor(shape, torch.int64, -1, classes - 1)
    weight = draw.choice([None, draw.tensor([classes], low=0.5, high=2)])
    options = {"ignore_index": -1, "reduction": reduction, "label_smoothing": smoothing}
    draw.compare(kiln.cross_entropy, functional.cross_entropy, logits, target, weight, **options, ulps=64)

    grad, expected = draw.gradients(
        lambda leaf: functional.cross_entropy(leaf, target.theirs, pick(weight, "theirs"), **options), logits
    )
    operands, weight = (logits.ours, target.ours), pick(weight, "ours")
    statistics = draw.choice(
        [None, kiln.cross_entropy(*operands, weight, **options, return_statistics=True)[1]]
    )
    actual = kiln.cross_entropy_backward(grad, *operands, statistics, weight, **options)
    # Where a mean has no targets, PyTorch's smoothing gives NaNs rather than zeros.
    draw.check(actual, expected.nan_to_num(0), scale=8 / (1 if reduction != "mean" else target.ours.size))


def test_a_target_out_of_range_is_an_index_error(draw):
    logits, target = draw.among(FLOATS).tensor([3, 4]), draw.tensor([3], torch.int64, 4, 4)
    with pytest.raises(IndexError):
        functional.cross_entropy(logits.theirs, target.theirs)
    with pytest.raises(IndexError, match=r"cross_entropy.*index 4"):
        float(kiln.cross_entropy(logits.ours, target.ours))


@pytest.mark.parametrize(("name", "optional"), [("layer_norm", ["weight", "bias"]), ("rms_norm", ["weight"])])
def test_norm(draw, name, optional):
    x = draw.among(FLOATS).tensor(draw.shape(1, smallest=1))
    shape = x.shape[draw.axis(x) :]
    options = {parameter: draw.tensor(shape) for parameter in optional if draw.flag(0.7)}
    draw.compare(getattr(kiln, name), getattr(functional, name), x, shape, **options, eps=1e-2, scale=16)


def check_statistics(draw, actual, *expected):
    for ours, theirs in zip(actual, expected, strict=True):
        draw.check(ours, theirs, scale=4, dtype=torch.promote_types(draw.dtype, torch.float32))


def check_gradients(draw, backward, peer, x, *parameters):
    """An rstd of up to 10 scales the errors in x's gradient, and the others sum many terms."""
    grad, *expected = draw.gradients(peer, x, *parameters)
    mask = [draw.flag(0.8) for _ in expected]
    scales = [160] + [4 * x.ours.size // parameters[0].ours.size] * 2
    for ours, theirs, is_wanted, scale in zip(
        backward(grad, output_mask=mask), expected, mask, scales, strict=False
    ):
        assert (ours is not None) == is_wanted
        if is_wanted:
            draw.check(ours, theirs, scale=scale)


def test_layer_norm_backward(draw):
    x = draw.among(FLOATS).tensor(draw.shape(1, smallest=1))
    shape = x.shape[draw.axis(x) :]
    weight, bias = draw.tensor(shape), draw.tensor(shape)
    _, *statistics = kiln.layer_norm(x.ours, shape, weight.ours, bias.ours, 1e-2, return_statistics=True)
    check_statistics(draw, statistics, *torch.native_layer_norm(x.theirs, shape, None, None, 1e-2)[1:])
    check_gradients(
        draw,
        lambda grad, **mask: kiln.layer_norm_backward(grad, x.ours, shape, *statistics, weight.ours, **mask),
        lambda x, *parameters: functional.layer_norm(x, shape, *parameters, 1e-2),
        x, weight, bias,
    )  # fmt: skip


def test_rms_norm_backward(draw):
    x = draw.among(FLOATS).tensor(draw.shape(1, smallest=1))
    shape = x.shape[draw.axis(x) :]
    weight = draw.tensor(shape)
    _, rstd = kiln.rms_norm(x.ours, shape, weight.ours, 1e-2, return_statistics=True)
    check_statistics(draw, [rstd], (x.theirs.square().mean(list(range(-len(shape), 0)), True) + 1e-2).rsqrt())
    check_gradients(
        draw,
        lambda grad, **mask: kiln.rms_norm_backward(grad, x.ours, shape, rstd, weight.ours, **mask),
        lambda x, weight: functional.rms_norm(x, shape, weight, 1e-2),
        x, weight,
    )  # fmt: skip


def channels(draw, groups=1):
    """An input of at least two samples, a weight and a bias."""
    batch, count, *sizes = draw.shape(2, smallest=1)
    x = draw.among(FLOATS).tensor([batch + 1, groups * count, *sizes])
    return x, draw.tensor([groups * count]), draw.tensor([groups * count])


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(draw, training):
    x, weight, bias = channels(draw)
    old = draw.tensor(weight.shape), draw.tensor(weight.shape, low=0.5)
    ours, theirs = [kiln.asarray(each.ours, copy=True) for each in old], [each.theirs.clone() for each in old]
    options = {"training": training, "momentum": 0.3, "eps": 1e-2}
    y, *statistics = kiln.batch_norm(x.ours, *ours, weight.ours, bias.ours, **options, return_statistics=True)
    expected = torch.native_batch_norm(x.theirs, weight.theirs, bias.theirs, *theirs, **options)
    draw.check(y, expected[0], scale=64)
    check_statistics(
        draw, statistics, *(expected[1:] if training else [theirs[0], (theirs[1] + 1e-2).rsqrt()])
    )
    for running, wanted in zip(ours, theirs, strict=True):
        draw.check(running, wanted, scale=4)
    backward = partial(kiln.batch_norm_backward, training=training)
    check_gradients(
        draw,
        lambda grad, **mask: backward(grad, x.ours, *statistics, weight.ours, **mask),
        lambda x, *parameters: functional.batch_norm(x, *theirs, *parameters, **options),
        x, weight, bias,
    )  # fmt: skip


def test_group_norm(draw):
    groups = draw.randint(1, 4)
    x, weight, bias = channels(draw, groups)
    draw.compare(kiln.group_norm, functional.group_norm, x, groups, weight, bias, 1e-2, scale=160)
    _, *statistics = kiln.group_norm(x.ours, groups, eps=1e-2, return_statistics=True)
    variance, mean = torch.var_mean(x.theirs.reshape(x.shape[0], groups, -1), 2, correction=0)
    check_statistics(draw, statistics, mean, (variance + 1e-2).rsqrt())
    check_gradients(
        draw,
        lambda grad, **mask: kiln.group_norm_backward(grad, x.ours, *statistics, weight.ours, **mask),
        lambda x, *parameters: functional.group_norm(x, groups, *parameters, 1e-2),
        x, weight, bias,
    )  # fmt: skip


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
