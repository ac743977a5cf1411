"""A transformer's layer through `torch.compile`, under autocast and with dynamic sizes."""

import logging

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kiln.pytorch

STRICT = {"backend": kiln.pytorch.backend, "options": {"fallback": False}, "fullgraph": True}


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project, self.head = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 16)

    def forward(self, x):
        heads = self.project(self.norm(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads.unbind(), is_causal=True).transpose(1, 2).flatten(2)
        return self.head(F.gelu(x + mixed))


@pytest.fixture
def model(device):
    torch._dynamo.reset()
    torch.manual_seed(0)
    return Layer().to(device)


@pytest.mark.parametrize("is_training", [False, True], ids=["inference", "training"])
def test_autocast_is_as_accurate_as_eager_modes(model, device, is_training):
    x = torch.randn(2, 40, 32, device=device)

    def results(forward, autocasts=True):
        with torch.inference_mode(not is_training), torch.autocast(x.device.type, torch.bfloat16, autocasts):
            y = forward(x)
        return (
            [y, *torch.autograd.grad(y.float().square().sum(), [*model.parameters()])] if is_training else [y]
        )

    runs = results(torch.compile(model, **STRICT)), results(model), results(model, autocasts=False)
    assert runs[0][0].dtype is torch.bfloat16
    for got, eager, exact in zip(*runs, strict=True):
        assert got.dtype is eager.dtype
        assert (got - exact).norm() <= 1.5 * (eager - exact).norm()


@torch.no_grad()
def test_a_new_size_in_the_same_bucket_compiles_nothing(model, device, caplog):
    """Kernels are also specialised on whether rows are aligned, so an even and an odd length go first."""
    forward, compiles = torch.compile(model, dynamic=True, **STRICT), []
    for length in (40, 33, 48, 51, 63, 64):
        x = torch.randn(2, length, 32, device=device)
        caplog.clear()
        with caplog.at_level(logging.INFO, "kiln"), torch._dynamo.config.patch(recompile_limit=1):
            torch.testing.assert_close(forward(x), model(x), rtol=1e-4, atol=1e-4)
        compiles.append([message for message in caplog.messages if message.startswith("compiled")])
    assert compiles[0] and compiles[2:] == [[]] * 4
