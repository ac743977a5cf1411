"""Traced functions beside PyTorch. Each is called often enough for a GPU to replay it as a graph."""

import numpy as np
import pytest
import torch

import kiln

WIDTH, STEPS = 64, 12


def decode(library, weights, x, cache, position):
    """One step of a one-head decoder, which writes its row of the cache."""
    row = library.tanh(x @ weights[0])
    cache[position] = row
    scores = library.softmax(row @ cache.T * 0.125, -1)
    return x + library.relu(scores @ cache @ weights[1])


@pytest.mark.parametrize("keeps_results", [False, True])
def test_jit_decodes_with_a_cache(device, keeps_results):
    numbers = np.random.default_rng(0).normal(0, 0.2, (2, WIDTH, WIDTH)).astype("f4")
    weights = kiln.asarray(numbers, device=device)
    step = kiln.jit(lambda *arguments: decode(kiln, weights, *arguments))
    ours, cache = kiln.ones((1, WIDTH), device=device), kiln.zeros((STEPS, WIDTH), device=device)
    theirs, their_cache, kept = torch.ones(1, WIDTH), torch.zeros(STEPS, WIDTH), []
    for n in range(STEPS):
        ours = step(ours, cache, kiln.asarray([n], device=device))
        theirs = decode(torch, torch.from_numpy(numbers), theirs, their_cache, torch.tensor([n]))
        kept += [(ours, theirs)] * keeps_results
    for got, wanted in [*kept, (ours, theirs), (cache, their_cache)]:
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-4)


def test_jit_draws_and_checks_indices_in_each_replay(device):
    backend = kiln.Backend(device)
    table = kiln.arange(8, dtype=kiln.float32, device=backend)

    def noisy(indices):
        rows = kiln.take(table, indices) + kiln.uniform(2, device=backend)
        return kiln.sort(kiln.cumulative_sum(rows))

    good, bad = (kiln.asarray([1, last], device=backend) for last in (7, 8))
    draws, jitted = [], kiln.jit(noisy)
    for function in (noisy, jitted):
        backend.seed(1)
        draws.append([function(good).tolist() for _ in range(STEPS)])
    assert draws[0] == draws[1]
    for _ in range(STEPS):
        with pytest.raises(IndexError, match="index 8"):
            jitted(bad).tolist()


@pytest.mark.parametrize(
    ("size", "taps", "options"),
    [
        ((7, 9), (3, 3), {"padding": 1}),
        ((13, 37), (3, 2), {"stride": 2, "padding": (2, 1)}),
        ((11, 19), (2, 5), {"stride": (1, 3), "dilation": (3, 2), "padding": 2}),
    ],
)
def test_convolutions_of_weights_that_are_inputs(device, size, taps, options):
    """A trace picks its own layouts, and on a CPU reads such a weight as it lies."""

    def layers(library, x, first, bias, second):
        y = library.conv2d(x, first, bias, **options)
        return y, library.conv2d(library.relu(y), second) + y

    shapes = (2, 17, *size), (136, 17, *taps), (136,), (136, 136, 1, 1)
    arrays = [np.random.default_rng(1).integers(-2, 3, shape).astype("f4") for shape in shapes]
    ours = kiln.jit(lambda *tensors: layers(kiln, *tensors))(
        *(kiln.asarray(x, device=device) for x in arrays)
    )
    for got, wanted in zip(ours, layers(torch, *map(torch.from_numpy, arrays)), strict=True):
        np.testing.assert_array_equal(got.numpy(), wanted.numpy())
