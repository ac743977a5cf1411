"""Ops through `torch.compile` that PyTorch's samples cannot check: random ones, those whose shapes depend on
elements, and those that the back end keeps whole."""

import math

import pytest
import torch
import torch.nn.functional as F
from test_pytorch_backend import _afresh, assert_close, compiled  # noqa: F401
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kiln.pytorch import _lowering

aten = torch.ops.aten


def outcome(function, *tensors):
    """The result, its strides, and the gradients of the operands that take one."""
    y = function(*tensors)
    leaves = [x for x in tensors if x.requires_grad]
    return y, y.stride(), leaves and torch.autograd.grad(y.float().sin().sum(), leaves)


def assert_matches(function, *tensors, tolerance=1e-4, **settings):
    assert_close(outcome(compiled(function, **settings), *tensors), outcome(function, *tensors), tolerance)


@pytest.fixture
def lowered(monkeypatch):
    """The names of the ops whose lowerings have been called."""
    names = set()
    for op, lowering in _lowering.LOWERINGS.items():

        def record(*positional, op=op, function=lowering.function, **keywords):
            names.add(str(op.overloadpacket))
            return function(*positional, **keywords)

        monkeypatch.setitem(_lowering.LOWERINGS, op, lowering._replace(function=record))
    return names


def test_every_core_op_on_real_types_is_covered():
    names = (name[6:] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    core = [op for op in map(_lowering.find, names) if op and torch.Tag.core in op.tags]
    known = _lowering.LOWERINGS.keys() | _lowering.decompositions().keys()
    # Functionalization removes the ops that write in place, and Python computes those that give numbers.
    missing = {str(op) for op in core if op not in known and not op._schema.is_mutable}
    assert {name for name in missing if not name.startswith(("aten.sym_", "aten._fft"))} == {
        "aten._local_scalar_dense.default",
        "aten.nonzero.default",  # It runs eagerly.
    }


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((6, 50), {"ignore_index": 3}),
        ((6, 5, 4), {"reduction": "none", "label_smoothing": 0.1, "ignore_index": 3}),
    ],
)
def test_cross_entropy_stays_whole(shape, options, lowered):
    logits = torch.randn(shape, requires_grad=True)
    target = torch.randint(5, shape[:1] + shape[2:]).index_fill(0, torch.tensor(1), 3)
    assert_matches(lambda x, y: F.cross_entropy(x, y, **options), logits, target)
    assert "kiln.cross_entropy" in lowered and "aten._log_softmax" not in lowered


def test_cross_entropy_under_autocast_saves_no_wide_logits(device):
    def loss(x, weight, target):
        with torch.autocast(x.device.type, torch.bfloat16):
            return F.cross_entropy(x @ weight, target)

    operands = torch.randn(6, 8), torch.randn(8, 50, requires_grad=True), torch.randint(50, (6,))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        got = outcome(compiled(loss), *operands)
    assert [x.dtype for x in saved if x.shape == (6, 50)] == [torch.bfloat16]
    assert_close(got, outcome(loss, *operands), 0.02)


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({"scale_factor": 2.0}, torch.channels_last),
        ({"size": (7, 3), "mode": "bilinear", "align_corners": True}, torch.contiguous_format),
    ],
)
def test_interpolation_stays_whole(options, layout, lowered):
    x = torch.randn(2, 16, 4, 5).contiguous(memory_format=layout).requires_grad_()
    assert_matches(lambda x: F.interpolate(x, **options), x, dynamic=True)
    assert {"kiln.interpolate", "kiln.interpolate_backward"} <= lowered


def test_functions_keep_pytorchs_derivatives_under_a_transform():
    def tangent(x):
        return torch.func.jvp(lambda x: F.interpolate(x, scale_factor=2), (x,), (x + 1,))[1]

    assert_matches(tangent, torch.randn(1, 2, 3), fallback=True)


def test_rms_norm():
    def gradient(x, weight):
        rstd = x.square().mean(1, keepdim=True).rsqrt()
        return torch.vstack(aten._fused_rms_norm_backward(x.cos(), x, [8], rstd, weight, [True, True]))

    x, weight = torch.randn(3, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    assert_matches(lambda x, weight: F.rms_norm(x, [8], weight), x, weight)
    wanted = torch.autograd.grad(F.rms_norm(x, [8], weight), (x, weight), x.cos())
    assert_close(compiled(gradient)(x.detach(), weight.detach()), torch.vstack(wanted))


@pytest.mark.parametrize("kernel", ["FLASH", "EFFICIENT", "CUDNN"])
def test_attention_drops_the_same_weights_in_both_passes(device, kernel, lowered):
    def attend(*operands):
        if device != "cpu":
            with sdpa_kernel(getattr(SDPBackend, f"{kernel}_ATTENTION")):
                return F.scaled_dot_product_attention(*operands, dropout_p=0.25, is_causal=True)
        # PyTorch picks these ops on GPUs alone, but traces them anywhere.
        op = getattr(aten, f"_scaled_dot_product_{kernel.lower()}_attention")
        return op(*operands, *([] if kernel == "FLASH" else [None, True]), 0.25, True)[0]

    # With the identity for values, the result is the weights themselves.
    dtype, tolerance = (torch.float32, 1e-4) if device == "cpu" else (torch.float16, 0.02)
    query, key = (torch.randn(2, 3, 32, 32, dtype=dtype, requires_grad=True) for _ in range(2))
    value = torch.eye(32, dtype=dtype).repeat(2, 3, 1, 1).requires_grad_()
    forward, is_seen = compiled(attend), torch.ones(32, 32, dtype=torch.bool).tril()
    y, _, gradients = outcome(forward, query, key, value)

    def reference(query, key, value):
        weights = (query @ key.mT / math.sqrt(32)).masked_fill(~is_seen, -math.inf).softmax(-1)
        return (weights * (y != 0) / 0.75) @ value

    assert_close((y, gradients), outcome(reference, query, key, value)[::2], tolerance)
    assert_close((y != 0)[..., is_seen].float().mean().item(), 0.75, 0.03)
    assert not forward(query, key, value).equal(y) and "kiln.attention_backward" in lowered


def test_kilns_own_ops_also_run_eagerly():
    x, target = torch.randn(2, 3, 4, requires_grad=True), torch.randint(3, (2, 8))

    def ours(x):
        wider = torch.ops.kiln.interpolate(x, [8], "linear", False)
        return torch.ops.kiln.cross_entropy(wider, target, "sum", -100, 0.0)[0]

    def theirs(x):
        return F.cross_entropy(F.interpolate(x, 8, mode="linear"), target, reduction="sum")

    assert_close(outcome(ours, x), outcome(theirs, x))


def test_random_ops_have_their_distributions():
    def draw(x):
        return [
            torch.randint(-3, 8, x.shape, device=x.device),
            torch.randint_like(x, 5),
            torch.randperm(len(x), device=x.device) / len(x),
            x.clone().uniform_(2, 3),
            x.clone().normal_(2, 3),
            torch.normal(x, 2.0),
            x.clone().exponential_(2),
            x.clone().bernoulli_(x / 4),
            torch.multinomial(x[:3].cumsum(0), len(x), replacement=True),
        ]

    x = torch.ones(20_000)
    got, wanted = compiled(draw)(x), draw(x)
    assert [y.dtype for y in got] == [y.dtype for y in wanted] and len(got[2].unique()) == len(x)
    for ours, theirs in zip(got, wanted, strict=True):
        spread = theirs.float().std()
        assert_close(*(torch.stack(torch.std_mean(y / spread)) for y in (ours, theirs)), 0.03)


def test_shapes_that_depend_on_elements():
    def select(x, labels):
        rows = (labels > 1).nonzero()[:, 0]
        y = x.index_put((labels > 1,), x[rows] * 2)
        parts = y[y > 0], x.masked_select(x < 0), labels.unique(), labels.repeat_interleave(labels)
        return torch.cat([*parts, labels.bincount()])

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        forward = compiled(select, fullgraph=True)
        for labels in ([3, 0, 2, 3], [0, 1, 1, 0]):
            operands = torch.randn(4, 3), torch.tensor(labels)
            assert_close(forward(*operands), select(*operands))


def test_strides_count_from_the_start_of_the_storage():
    def window(x):
        y = (x * 2).t().as_strided_scatter(x[0].cos(), (3,), (2,), 1)
        return y.as_strided((2, 2), (1, 1), 2) + x.as_strided((2,), (1,), 1)

    forward, storage = compiled(window), torch.randn(4, 3)
    for x in (storage[:3], storage[1:]):
        assert_close(forward(x), window(x))


def test_a_wrong_size_of_repeats_is_an_error():
    forward = compiled(lambda counts: counts.repeat_interleave(counts, output_size=3))
    assert forward(torch.tensor([1, 2])).tolist() == [1, 2, 2]
    with pytest.raises(ValueError, match="repeat_interleave"):
        forward(torch.tensor([1, 4]))


def test_a_mixture_of_experts_counts_and_multiplies_in_groups():
    def experts(x, weights, choices):
        ends = choices.histc(3, 0, 2).cumsum(0, dtype=torch.int32)
        return torch._grouped_mm(x[choices.argsort(stable=True)], weights, ends)

    x, weights = (
        torch.randn(size, dtype=torch.bfloat16, requires_grad=True) for size in ((48, 16), (3, 16, 16))
    )
    assert_matches(experts, x, weights, torch.arange(48.0) % 3, tolerance=0.04)


def test_an_assertion_is_checked(device):
    def checked(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x.log()

    forward = compiled(checked)
    assert_close(forward(torch.ones(3)), torch.zeros(3))
    if device == "cpu":  # On a GPU, a failure would end the context.
        with pytest.raises(RuntimeError, match="x must be positive"):
            forward(-torch.ones(3))


@pytest.mark.parametrize("name", ["erfc", "erfinv", "lgamma", "digamma"])
def test_special_functions_in_float64(name):
    sizes = torch.cat([torch.logspace(-30, 30, 61, dtype=torch.float64), torch.arange(0, 26, 0.125)])
    x = torch.cat([sizes, 1 - sizes, -sizes, torch.tensor([math.inf, -math.inf, math.nan])])
    function = getattr(torch, name)
    absolute = 0 if name.startswith("erf") else 1e-13
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=1e-12, atol=absolute, equal_nan=True)


def test_weight_norm():
    v, g = torch.randn(3, 4, 5, requires_grad=True), torch.randn(3, 1, 1, requires_grad=True)
    assert_matches(lambda v, g: torch._weight_norm(v, g, 0), v, g)


def test_an_lstm():
    lstm = nn.LSTM(4, 4)
    with torch._dynamo.config.patch(allow_rnn=True), torch.backends.cudnn.flags(enabled=False):
        assert_matches(lambda x, _weight: lstm(x)[0], torch.randn(2, 1, 4), lstm.weight_hh_l0, fullgraph=True)
