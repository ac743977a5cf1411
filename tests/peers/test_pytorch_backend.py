"""Models through `torch.compile`, beside eager mode."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

import kiln
import kiln.pytorch
from kiln.pytorch._partition import partition


@pytest.fixture(autouse=True)
def _afresh(device):
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.device(device), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def compiled(function, fallback=False, **settings):
    return torch.compile(function, backend=kiln.pytorch.backend, options={"fallback": fallback}, **settings)


def assert_close(got, wanted, tolerance=1e-4):
    torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance)


def convolutional():
    layers = (
        nn.Conv2d(3, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(2),
    )
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 4)), lambda n: torch.randn(n, 3, 16, 16)


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(50, 32), layer), lambda n: torch.randint(50, (n, n + 5))


@pytest.mark.parametrize("make", [convolutional, transformer])
def test_training_with_dynamic_sizes(make):
    model, batch = make()
    twin = copy.deepcopy(model)
    steps = [(compiled(model, dynamic=True), model), (twin, twin)]
    for size in (2, 3, 6):
        x, results = batch(size), []
        for forward, module in steps:
            y = forward(x)
            y.sin().mean().backward()
            torch.optim.SGD(module.parameters(), 0.1).step()
            results.append((y, y.stride(), module.state_dict()))
        assert_close(*results)


def test_autocast_and_a_weight_that_changes(device):
    model, batch = convolutional()
    x, forward = batch(2), compiled(model.eval())
    with torch.no_grad(), torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
        for _ in range(2):
            assert_close(forward(x), model(x), 0.02)
            model[0].weight.data.neg_()


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_of_pytorchs_attention_ops(device, kernel):
    if device == "cpu" and kernel != "FLASH_ATTENTION":
        pytest.skip("PyTorch has it on GPUs alone")

    def attend(*operands):
        return F.scaled_dot_product_attention(*operands, is_causal=True).transpose(1, 2).flatten(2)

    operands = [torch.randn(2, 3, 40, 64, dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        results = [function(*operands) for function in (compiled(attend), attend)]
    assert_close(*[(y, torch.autograd.grad(y.sin().sum(), operands)) for y in results], 0.04)


def test_mutation_aliasing_and_strides():
    def step(cache, x):
        cache[1] += x[0]
        y = (x * 2).t()
        return y, y[1:], cache[0], x.new_ones(2), x.new_ones(2)

    outcomes = []
    for function in (compiled(step), step):
        cache, x = torch.zeros(2, 3), torch.arange(6.0).view(3, 2).t()
        for _ in range(2):
            results = function(cache, x)
            for result in results[1:4]:
                result += 1
        outcomes.append((cache, results, [each.stride() for each in results]))
    assert_close(*outcomes)


def launches_of(device, function, *arguments):
    function(*arguments)
    with kiln.profile(device) as profile:
        function(*arguments)
    return {each.kernel: each.launches for each in profile.timings}


def test_a_cache_is_written_in_place_and_a_bad_index_leaves_it_alone(device):
    def step(cache, count, position, row):
        cache.index_copy_(0, position, row)
        count += 1
        return cache.softmax(1)

    forward, row = compiled(step), torch.ones(1, 2048)
    ours, theirs = ([torch.zeros(64, 2048), torch.zeros(())] for _ in range(2))
    for position in torch.tensor([[3], [0], [63]]):
        assert_close(forward(*ours, position.clone(), row), step(*theirs, position, row))
    with pytest.raises(IndexError, match="index 64"):
        forward(*ours, torch.tensor([64]), row)
    assert_close(ours, theirs)
    launches = launches_of(device, forward, *ours, torch.tensor([1]), row)
    assert launches == {"copy_checked": 1, "put_slices": 1, "elementwise": 1, "softmax_rows": 1}


def test_inputs_that_trade_values_or_share_memory():
    def step(a, b, c):
        old = a.clone()
        a.copy_(b * 2)
        b.copy_(old)
        c.add_(a.sum())
        return a, old + 1

    outcomes = []
    for function in (compiled(step, fallback=True), step):
        apart, together = [torch.arange(4.0) + n for n in range(3)], torch.arange(12.0).view(4, 3)
        results = [function(*apart), function(*apart)]
        torch._dynamo.reset()
        outcomes.append((apart, together, results, function(*together.unbind(1))))
    assert_close(*outcomes)


def test_any_write_to_a_weight_shows_in_the_next_call():
    model, x = nn.Sequential(nn.Conv2d(16, 128, 3), nn.BatchNorm2d(128)).eval(), torch.randn(1, 16, 9, 9)
    forward, weight = compiled(model), model[0].weight
    changes = [
        lambda: weight.data[5, 3].fill_(2),
        lambda: setattr(weight, "data", torch.randn_like(weight)),
        lambda: model.load_state_dict({name: each * 2 for name, each in model.state_dict().items()}),
        lambda: (model.train()(x), model.eval()),
    ]
    with torch.no_grad():
        for change in changes:
            forward(x)
            change()
            assert_close(forward(x), model(x))


@torch.library.custom_op("tests::flat_sum", mutates_args=())
def flat_sum(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return grad * x.view(-1).cumsum(0).view(x.shape)


flat_sum.register_fake(lambda grad, x: x.new_empty(x.shape))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_fallback_in_the_backward_pass_gets_pytorchs_strides(dynamic):
    class Saves(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.t().contiguous().softmax(0).cumsum(1).exp() * x.t())
            return x.t() * 2

        @staticmethod
        def backward(ctx, grad):
            return flat_sum(grad.contiguous(), ctx.saved_tensors[0].contiguous()).t()

    def loss(x, w):
        y = (w @ x).t().contiguous().sigmoid()
        return (y.view(-1) @ y.view(-1)) + Saves.apply(y).sum()

    inputs = [torch.randn(shape, requires_grad=True) for shape in [(5, 3), (4, 5)]]
    functions = compiled(loss, fallback=True, dynamic=dynamic), loss
    assert_close(*(torch.autograd.grad(each(*inputs), inputs) for each in functions))


@pytest.mark.parametrize("how", ["expand", "repeat_interleave", "tile"])
def test_heads_that_share_keys_and_a_learned_mask(device, how):
    def repeated(x):
        if how == "expand":
            return x[:, :, None].expand(2, 2, 3, 9, 16).reshape(2, 6, 9, 16)
        return x.repeat_interleave(3, dim=1) if how == "repeat_interleave" else x.repeat(1, 3, 1, 1)

    def attend(query, key, value, mask):
        y = F.scaled_dot_product_attention(query, repeated(key), repeated(value), mask)
        return y.transpose(1, 2).reshape(2, 7, -1)

    shapes = (2, 6, 7, 16), (2, 2, 9, 16), (2, 2, 9, 16), (7, 9)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    results = [each(*inputs) for each in (compiled(attend), attend)]
    assert_close(*((y, torch.autograd.grad(y.sin().sum(), inputs)) for y in results))
    with torch.no_grad():
        copies = [name for name in launches_of(device, compiled(attend), *inputs) if "elementwise" in name]
    assert bool(copies) == (how == "tile")


@pytest.mark.parametrize("mask_type", [None, 0, 1, 2])
def test_the_fused_ops_of_pytorchs_transformer(mask_type):
    """On a GPU, PyTorch's op approximates the layer's GELU by a tanh, so only ReLU compares there."""
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True).requires_grad_(False)
    for parameter in layer.parameters():
        parameter.normal_(std=0.3)
    heads = list(layer.self_attn.parameters())
    rest = [
        each
        for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2)
        for each in part.parameters()
    ]
    mask = None if mask_type is None else torch.rand([(6, 6), (3, 6), (3, 4, 6, 6)][mask_type]) < 0.4
    if mask is not None:
        mask[..., 0] = False

    def fused(x):
        results = [
            torch._transformer_encoder_layer_fwd(
                x, 32, 4, *heads, flag and x.is_cpu, flag, 1e-5, *rest, mask, mask_type
            )
            for flag in (False, True)
        ]
        for flags in [(True, True), (True, False)]:
            results += torch._native_multi_head_attention(x, x, x, 32, 4, *heads, mask, *flags, mask_type)
        return results, torch._native_multi_head_attention(
            x, x, x, 32, 4, *heads, mask, False, True, mask_type
        )[0]

    x = torch.randn(3, 6, 32)
    assert_close(compiled(fused)(x), fused(x))


def test_scalars_on_the_cpu_and_constants_in_slices():
    def fill(x, factor):
        mask = x.new_zeros(4, 4)
        mask[1:3, :2] = 7
        return mask + x * factor

    forward, x = compiled(fill), torch.randn(4, 4)
    for factor in torch.tensor([2.0, 3.0], device="cpu"):
        assert_close(forward(x, factor.clone()), fill(x, factor))


@pytest.mark.parametrize("by_rows", [False, True])
def test_a_linear_layer_in_fp8(by_rows):
    def quantized(x):
        scale = x.abs().amax(1, keepdim=True) / 400 if by_rows else x.abs().max() / 400
        return (x / scale).to(torch.float8_e4m3fn), scale

    def linear(x, weight):
        (a, a_scale), (b, b_scale) = quantized(x), quantized(weight)
        y = torch._scaled_mm(a, b.t(), a_scale, b_scale.t(), out_dtype=torch.bfloat16)
        return y, a, b, a_scale, b_scale, (x * 1e3).to(torch.float8_e4m3fn)

    x, weight = torch.randn(32, 64), torch.randn(48, 64)
    y, a, b, a_scale, b_scale, overflowed = compiled(linear)(x, weight)
    assert_close(y.double(), (a.double() * a_scale) @ (b.double() * b_scale).t(), 2**-8)
    wanted = (x * 1e3).to(torch.float8_e4m3fn).float()
    torch.testing.assert_close(overflowed.float(), wanted, rtol=0, atol=0, equal_nan=True)


def test_the_callers_stream_and_its_capture(device):
    if device == "cpu":
        pytest.skip("a CPU has no streams")
    model, batch = transformer()
    forward, x, stream = compiled(model.eval()), batch(2), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.no_grad(), torch.cuda.stream(stream):
        for _ in range(4):
            torch.cuda._sleep(10**7)
            x.copy_(batch(2))
            assert_close(forward(x), model(x))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            y = forward(x)
        x.copy_(batch(2))
        graph.replay()
        assert_close(y, model(x))


def test_random_numbers_follow_the_seed():
    forward, draws = compiled(lambda x: F.dropout(x, 0.25)), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(torch.stack([forward(torch.ones(4000)) for _ in range(2)]))
    assert draws[0].equal(draws[1]) and not draws[0].equal(draws[2]) and not draws[0][0].equal(draws[0][1])
    assert_close(draws[0].mean().item(), 1.0, 0.03)


def test_an_op_that_kiln_lacks_is_reported(caplog):
    def function(x):
        y = x.abs() + 1
        return y.t().i0() * y.t(), y[y > 2].sum()

    x = torch.randn(3, 4)
    assert_close(compiled(function, fallback=True)(x), function(x))
    assert "aten.i0" in caplog.text
    torch._dynamo.reset()
    with pytest.raises(Exception, match=r"fallback is off: aten\.i0"):
        compiled(function)(x)


def test_results_of_one_op_on_both_sides_of_a_fallback():
    def function(x):
        both = torch.ops.aten.max.dim(x, 1)
        return both[0].i0() + both[1]

    x = torch.rand(3, 4) + 1
    graph = make_fx(function, tracing_mode="fake")(x)
    nodes = {node.name: node for node in graph.graph.nodes}
    nodes["i0"].append(nodes["getitem_1"])
    assert_close(partition(graph, allows_fallback=True)(x), function(x))


def test_a_bad_index_is_an_error_of_that_call():
    forward, table = compiled(lambda table, rows: table[rows + 1] * 2), torch.randn(4, 2)
    with pytest.raises(IndexError, match="index 4"):
        forward(table, torch.tensor([0, 3]))
    assert_close(forward(table, torch.tensor([0, 2])), table[[1, 3]] * 2)


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="no option 'fall_back'"):
        torch.compile(lambda x: x + 1, backend=kiln.pytorch.backend, options={"fall_back": False})(
            torch.ones(1)
        )
