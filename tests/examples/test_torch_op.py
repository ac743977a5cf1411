"""kiln.pytorch.custom_op and its example, examples/torch_op.py. They are skipped without PyTorch."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import kiln

torch = pytest.importorskip("torch")
pytest.importorskip("kiln.pytorch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

SHIFT = """
kernel shift(out y: float[M], amount: f32, x: float[N])
  const OFFSET = 0
  grid N
{
  y[pid(0) + OFFSET] = x[pid(0)] + amount
}
"""


@pytest.fixture(scope="module")
def example():
    path = Path(__file__).parents[2] / "examples/torch_op.py"
    return SimpleNamespace(**runpy.run_path(str(path), run_name="__main__"))


@pytest.fixture(autouse=True)
def _afresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, **settings):
    options = {"fallback": False}
    return torch.compile(function, backend=kiln.pytorch.backend, options=options, fullgraph=True, **settings)


def operands(device):
    return [torch.randn(50, 33, device=device).T.requires_grad_() for _ in range(2)]


def test_values_and_gradients_eager_and_compiled(example, device):
    gate, up = operands(device)
    expected = torch.nn.functional.silu(gate) * up
    expected_grads = torch.autograd.grad(expected.square().sum(), [gate, up])
    elsewhere = torch.compile(example.swiglu, backend="aot_eager", fullgraph=True)
    for function in [example.swiglu, compiled(example.swiglu), elsewhere]:
        result = function(gate, up)
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close(torch.autograd.grad(result.square().sum(), [gate, up]), expected_grads)


def test_the_kernel_is_one_launch_of_one_call(example, device, monkeypatch):
    def model(x):
        return example.swiglu(x + 1, x).sum(1)

    x, function, calls = torch.randn(6, 40, device=device), compiled(model), []
    torch.testing.assert_close(function(x), model(x))
    fill = kiln._kiln.function_fill
    monkeypatch.setattr(kiln._kiln, "function_fill", lambda *given: calls.append(fill(*given)))
    with kiln.profile(str(x.device)) as profile:
        function(x)
    launches = [timing.kernel for timing in profile.timings for _ in range(timing.launches)]
    assert len(calls) == 1 and len(launches) == 3 and "forward" in launches


def test_it_keeps_the_rules_of_custom_ops(example, device):
    vectors = tuple(each.detach().flatten().requires_grad_() for each in operands(device))
    assert set(torch.library.opcheck(example.forward, vectors).values()) == {"SUCCESS"}


def test_shapes_must_be_equal(example, device):
    gate, up = operands(device)
    with pytest.raises(ValueError, match="equal shapes"):
        example.swiglu(gate, up.T)
    for function in (example.forward, compiled(lambda *vectors: example.forward(*vectors))):
        with pytest.raises(kiln.ArgumentError, match="dimension N"):
            function(gate[0], up[:, 0])


def test_scalars_defines_dynamic_sizes_and_elements_left_unwritten(device):
    @kiln.pytorch.custom_op("test::shift", kiln.compile(SHIFT).shift, OFFSET=1)
    def shift(x: torch.Tensor, amount: float = 0.5, *, padding: int = 2) -> torch.Tensor:
        return x.new_full((x.shape[0] + padding,), 7)

    def model(x):
        return shift(x), shift(x[::2], x.shape[0], padding=1), shift(torch.ones(1, device=x.device))

    for function in (model, compiled(model, dynamic=True)):
        for size in (3, 6):
            results = [each.tolist() for each in function(torch.arange(float(size), device=device))]
            assert results[0] == [7, *(n + 0.5 for n in range(size)), 7]
            assert results[1:] == [[7, *range(size, 2 * size, 2)], [7, 1.5, 7]]


def test_an_inout_parameter_updates_a_copy(kernels, device):
    @kiln.pytorch.custom_op("test::histogram", kiln.load(kernels / "histogram.kiln").histogram)
    def histogram(x: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        return counts.clone()

    def model(x, counts):
        return histogram(x, counts), histogram(x, torch.zeros_like(counts))

    x, counts = torch.tensor([[2, 0, 2], [10, 20, 30]], dtype=torch.int32, device=device)
    for function in (model, compiled(model)):
        for _ in range(2):
            assert [each.tolist() for each in function(x, counts)] == [[11, 20, 32], [1, 0, 2]]
    [fallen_back] = torch.ops.kiln.apply("test::histogram", [x, counts], [])
    assert fallen_back.tolist() == [11, 20, 32] and counts.tolist() == [10, 20, 30]


def test_a_function_that_does_not_fit_its_kernel(kernels, device):
    define = kiln.pytorch.custom_op("test::add", kiln.load(kernels / "add.kiln").add)
    with pytest.raises(kiln.ArgumentError, match="must take a parameter 'y'"):
        define(lambda x, other: x)
    with pytest.raises(kiln.ArgumentError, match="'z' is a parameter"):
        kiln.pytorch.custom_op("test::add", kiln.load(kernels / "add.kiln").add, z=1)(lambda x, y: x)

    @define
    def add(x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.empty_like(x), torch.empty_like(y)

    with pytest.raises(kiln.ArgumentError, match=r"writes \(z\), but returned 2"):
        add(*torch.ones(2, 3, device=device))
