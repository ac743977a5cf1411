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
