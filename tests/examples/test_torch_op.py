"""examples/torch_op.py, which is skipped without PyTorch."""

import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.fixture(scope="module")
def swiglu():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/torch_op.py"), run_name="__main__")[
        "swiglu"
    ]


def operands(device):
    torch.manual_seed(0)
    return [torch.randn(50, 33, device=device).T.requires_grad_() for _ in range(2)]


def test_values_and_gradients_eager_and_compiled(swiglu, device):
    gate, up = operands(device)
    expected = torch.nn.functional.silu(gate) * up
    expected_grads = torch.autograd.grad(expected.square().sum(), [gate, up])
    for function in [swiglu, torch.compile(lambda a, b: swiglu(a, b), backend="aot_eager", fullgraph=True)]:
        result = function(gate, up)
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close(torch.autograd.grad(result.square().sum(), [gate, up]), expected_grads)


def test_it_keeps_the_rules_of_custom_ops(swiglu, device):
    assert set(torch.library.opcheck(swiglu, tuple(operands(device))).values()) == {"SUCCESS"}


def test_shapes_must_be_equal(swiglu, device):
    gate, up = operands(device)
    with pytest.raises(ValueError, match="equal shapes"):
        swiglu(gate, up.T)
