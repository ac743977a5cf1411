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
