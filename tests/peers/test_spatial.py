"""Convolution, pooling and interpolation, beside PyTorch's and torchvision's."""

import pytest
import torch
from drawing import EXACT, FLOATS, Pair
from torch.nn import functional

import kiln

each_rank = pytest.mark.parametrize("rank", [1, 2, 3])


def both(name, rank):
    return getattr(kiln, f"{name}{rank}d"), getattr(functional, f"{name}{rank}d")


def per_axis(draw, rank, low, high):
    return [draw.randint(low, high) for _ in range(rank)]


def image(draw, channels, kernel, dilation=None):
    """An input that the kernel fits into."""
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation or [1] * len(kernel), strict=True)]
    sizes = [span + draw.randint(0, [150, 20, 6][len(kernel) - 1]) for span in spans]
    return draw.among(FLOATS).tensor([draw.size(3, 1), channels, *sizes], low=-2, high=2)


def convolution(draw, rank):
    """An input, the sizes of a weight, and the options."""
    groups = draw.choice([1, 1, 2, 5])
    inputs, outputs = (draw.size(draw.choice([1, 20]) if groups > 1 else 20, 1) for _ in range(2))
    kernel, dilation = per_axis(draw, rank, 1, 3), per_axis(draw, rank, 1, 2)
    options = {
        "stride": per_axis(draw, rank, 1, 3),
        "padding": per_axis(draw, rank, 0, 2),
        "dilation": dilation,
    }
    return image(draw, groups * inputs, kernel, dilation), groups, inputs, outputs, kernel, options


@each_rank
@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_convolution(draw, name, rank):
    x, groups, inputs, outputs, kernel, options = convolution(draw, rank)
    transposed, (ours, theirs) = name != "conv", both(name, rank)
    options["groups"] = groups
    if transposed:
        options["output_padding"] = [draw.randrange(step) for step in options["stride"]]
        options["padding"] = [
            min(width, size - 1) for width, size in zip(options["padding"], kernel, strict=True)
        ]
        inputs, outputs = outputs, inputs
    weight, bias = (
        draw.tensor([groups * outputs, inputs, *kernel]),
        draw.tensor([groups * (inputs if transposed else outputs)]),
    )
    draw.compare(ours, theirs, x, weight, draw.choice([None, bias]), **options)
    grad, *expected = draw.gradients(lambda *leaves: theirs(*leaves, **options), x, weight, bias)
    arguments = grad, x.ours, weight.ours
    draw.check(kiln.conv_backward_input(*arguments, **options, transposed=transposed), expected[0])
    draw.check(kiln.conv_backward_weight(*arguments, **options, transposed=transposed), expected[1])
    draw.check(kiln.conv_backward_bias(grad), expected[2], 1, scale=grad.size)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_same_padding_with_no_batch(draw):
    x, weight = draw.among(FLOATS).tensor([3, 9, 11]), draw.tensor([4, 3, *per_axis(draw, 2, 1, 4)])
    draw.compare(*both("conv", 2), x, weight, padding="same", dilation=per_axis(draw, 2, 1, 3))


def test_deform_conv2d(draw):
    torchvision = pytest.importorskip("torchvision")
    x, groups, inputs, outputs, kernel, options = convolution(draw, 2)
    weight, bias = draw.tensor([groups * outputs, inputs, *kernel]), draw.tensor([groups * outputs])
    batch, _, *sizes = functional.conv2d(x.theirs, weight.theirs, groups=groups, **options).shape
    taps = draw.choice([1, groups]) * kernel[0] * kernel[1]
    offset = draw.tensor([batch, 2 * taps, *sizes], low=-2, high=2)
    masks = [draw.tensor([batch, taps, *sizes], low=0, high=1)] if draw.flag(0.7) else []

    def peer(x, offset, weight, mask=None):
        return torchvision.ops.deform_conv2d(x, offset, weight, mask=mask, **options)

    # The samples are rounded to the tensors' type before they meet the weights.
    ulps = 64 + torch.finfo(draw.dtype).eps / torch.finfo(torch.float32).eps
    mask = masks[0] if masks else None
    forms = kiln.deform_conv2d, torchvision.ops.deform_conv2d
    draw.compare(*forms, x, offset, weight, bias, mask=mask, **options, ulps=ulps)
    grad, *expected = draw.gradients(peer, x, offset, weight, *masks)
    actual = kiln.deform_conv2d_backward(
        grad, x.ours, offset.ours, weight.ours, mask=mask and mask.ours, **options
    )
    assert (actual.mask is None) == (mask is None)
    for ours, theirs in zip(actual, expected, strict=False):
        draw.check(ours, theirs, ulps)


def test_unfold(draw):
    x, *_, kernel, options = convolution(draw, 2)
    draw.compare(kiln.unfold, functional.unfold, x, kernel, **options, ulps=EXACT)
    draw.check(kiln.unfold(x.ours[0], kernel), functional.unfold(x.theirs[0], kernel), EXACT)


def window(draw, rank):
    kernel = per_axis(draw, rank, 1, 4)
    stride = draw.choice([None, per_axis(draw, rank, 1, 3)])
    padding = [draw.randint(0, size // 2) for size in kernel]
    return {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": draw.flag()}


@each_rank
def test_max_pool(draw, rank):
    options = window(draw, rank) | {"dilation": per_axis(draw, rank, 1, 2)}
    x, (ours, theirs) = (
        image(draw, draw.size(9, 1), options["kernel_size"], options["dilation"]),
        both("max_pool", rank),
    )
    draw.compare(ours, theirs, x, **options, return_indices=draw.flag(), ulps=EXACT)
    grad, expected = draw.gradients(lambda leaf: theirs(leaf, **options), x)
    _, indices = ours(x.ours, **options, return_indices=True)
    draw.check(kiln.max_pool_backward(grad, x.ours, indices, **options), expected)


@each_rank
def test_avg_pool(draw, rank):
    options = window(draw, rank) | {"count_include_pad": draw.flag()}
    x, (ours, theirs) = image(draw, draw.size(9, 1), options["kernel_size"]), both("avg_pool", rank)
    draw.compare(ours, theirs, x, **options, scale=2)
    grad, expected = draw.gradients(lambda leaf: theirs(leaf, **options), x)
    draw.check(kiln.avg_pool_backward(grad, x.ours, **options), expected)


@each_rank
def test_adaptive_max_pool(draw, rank):
    x, sizes = image(draw, draw.size(9, 1), [1] * rank), per_axis(draw, rank, 1, 9)
    ours, theirs = both("adaptive_max_pool", rank)
    draw.compare(ours, theirs, x, sizes, return_indices=draw.flag(), ulps=EXACT)
    grad, expected = draw.gradients(lambda leaf: theirs(leaf, sizes), x)
    draw.check(kiln.adaptive_max_pool_backward(grad, x.ours, ours(x.ours, sizes, True)[1]), expected)


@each_rank
def test_adaptive_avg_pool(draw, rank):
    x, sizes = image(draw, draw.size(9, 1), [1] * rank), per_axis(draw, rank, 1, 9)
    ours, theirs = both("adaptive_avg_pool", rank)
    draw.compare(ours, theirs, x, sizes, scale=2)
    grad, expected = draw.gradients(lambda leaf: theirs(leaf, sizes), x)
    draw.check(kiln.adaptive_avg_pool_backward(grad, x.ours), expected)


def interpolate(x, *arguments, mode, **options):
    """PyTorch picks the nearest input in float32, but for some of its float64 kernels on the CPU."""
    if mode != "nearest":
        return functional.interpolate(x, *arguments, mode=mode, **options)
    positions = torch.arange(x[0, 0].numel(), dtype=torch.float32).reshape(1, 1, *x.shape[2:])
    return x.flatten(2)[:, :, functional.interpolate(positions, *arguments, **options)[0, 0].long()]


@pytest.mark.parametrize(
    ("mode", "rank"),
    [
        ("nearest", 1),
        ("nearest", 2),
        ("nearest", 3),
        ("linear", 1),
        ("bilinear", 2),
        ("trilinear", 3),
        ("bicubic", 2),
    ],
)
def test_interpolate(draw, mode, rank):
    x, sizes = image(draw, draw.size(5, 1), [1] * rank), per_axis(draw, rank, 1, [200, 40, 12][rank - 1])
    options = {"mode": mode, "align_corners": None if mode == "nearest" else draw.flag()}
    draw.compare(kiln.interpolate, interpolate, x, sizes, **options, scale=2)
    factor = draw.choice([1.3, 2, 3])
    scaling = {"scale_factor": factor, "recompute_scale_factor": factor == 1.3}
    draw.compare(kiln.interpolate, interpolate, x, **scaling, **options, scale=2)
    grad, expected = draw.gradients(lambda leaf: interpolate(leaf, sizes, **options), x)
    draw.check(kiln.interpolate_backward(grad, x.ours, **options), expected)


def channels_last(draw, *sizes):
    x = draw.among(FLOATS).tensor([draw.size(2, 1), *sizes, draw.randint(8, 80)], low=-2, high=2)
    axes = [0, -1, *range(1, len(sizes) + 1)]
    return Pair(kiln.permute_dims(kiln.asarray(x.ours, copy=True), axes), x.theirs.permute(axes))


@pytest.mark.parametrize(("mode", "rank"), [("linear", 1), ("bicubic", 2), ("trilinear", 3)])
def test_whole_factors_with_channels_last(draw, mode, rank):
    x, factors = channels_last(draw, *per_axis(draw, rank, 1, 11)), per_axis(draw, rank, 1, 4)
    draw.compare(kiln.interpolate, interpolate, x, scale_factor=factors, mode=mode, scale=2)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "rank"), [("nearest", 2), ("nearest", 3), ("bilinear", 2), ("bilinear", 3), ("bicubic", 2)]
)
def test_grid_sample(draw, mode, rank, padding_mode):
    x = image(draw, draw.size(12, 1), [1] * rank)
    grid = draw.tensor([x.shape[0], *per_axis(draw, rank, 1, 9), rank], low=-2.5, high=2.5)
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": draw.flag()}
    # A place's rounding error grows with the axis, and a coordinate's gradient does so once more.
    size = max(x.shape[2:])
    draw.compare(kiln.grid_sample, functional.grid_sample, x, grid, **options, scale=size)
    grad, *expected = draw.gradients(lambda *leaves: functional.grid_sample(*leaves, **options), x, grid)
    actual = kiln.grid_sample_backward(grad, x.ours, grid.ours, **options)
    draw.check(actual.x, expected[0], scale=4 * size + expected[0].abs().max().item())
    draw.check(actual.grid, expected[1], scale=x.shape[1] * size**2)
