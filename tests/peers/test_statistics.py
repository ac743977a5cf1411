"""Reductions, running totals, sorting and matmuls, beside PyTorch's."""

import math

import pytest
import torch
from drawing import ALL_TYPES, EXACT, FLOATS, INTEGERS, NUMBERS, SIGNED, to_torch

import kiln

SUMMED = (*FLOATS, *SIGNED, torch.bool)  # an unsigned sum is u64 here, and i64 in PyTorch


def reduction(draw, x):
    """Keywords that both libraries take."""
    return {"axis": draw.axes(x), "keepdims": draw.flag()}


@pytest.mark.parametrize(("name", "types"), [("sum", SUMMED), ("mean", FLOATS)])
def test_sum_and_mean(draw, name, types):
    x = draw.among(types).tensor(draw.shape(1))
    options = reduction(draw, x)
    magnitudes = getattr(torch, name)(x.theirs.double().abs(), **options).nan_to_num()
    scale = max(magnitudes.flatten().tolist(), default=0)
    draw.compare(getattr(kiln, name), getattr(torch, name), x, **options, ulps=8, scale=scale)


@pytest.mark.filterwarnings("ignore:var")
def test_var(draw):
    x = draw.among(FLOATS).tensor(draw.shape(1))
    draw.compare(kiln.var, torch.var, x, **reduction(draw, x), correction=draw.choice([0, 1, 0.5]), scale=16)


def test_prod(draw):
    x = draw.among(SUMMED).tensor(
        draw.shape(1), low=0.9 if draw.dtype in FLOATS else 1, high=1.1 if draw.dtype in FLOATS else 2
    )
    axis = draw.axis(x)
    draw.compare(kiln.prod, torch.prod, x, axis=axis, keepdims=draw.flag(), ulps=x.shape[axis], scale=0)
    draw.compare(kiln.cumulative_prod, torch.cumprod, x, axis=axis, ulps=x.shape[axis], scale=0)


@pytest.mark.parametrize(("name", "peer"), [("min", torch.amin), ("max", torch.amax)])
def test_extremes(draw, name, peer):
    x = draw.among(ALL_TYPES).tensor(draw.shape(1, smallest=1), low=-100, high=100)
    draw.compare(getattr(kiln, name), peer, x, **reduction(draw, x), ulps=EXACT)


@pytest.mark.parametrize("name", ["argmin", "argmax"])
def test_positions_of_extremes(draw, name):
    x = draw.among(NUMBERS).tensor(draw.shape(1, smallest=1))
    axis = draw.choice([None, draw.axis(x), draw.axis(x)])
    draw.compare(getattr(kiln, name), getattr(torch, name), x, axis=axis, keepdims=draw.flag())


@pytest.mark.parametrize("name", ["any", "all"])
def test_any_and_all(draw, name):
    x = draw.among(SUMMED).tensor(draw.shape(1), low=0, high=1)
    draw.compare(getattr(kiln, name), getattr(torch, name), x, **reduction(draw, x))


def test_cumulative_sum(draw):
    x = draw.among(SUMMED).tensor(draw.shape(1))
    axis = draw.axis(x)
    draw.compare(kiln.cumulative_sum, torch.cumsum, x, axis=axis, ulps=8, scale=4 * x.shape[axis])


def test_sort(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(1), low=-100, high=100)
    axis, descending = draw.axis(x), draw.flag()
    expected = x.theirs.sort(dim=axis, descending=descending, stable=True)
    draw.check(kiln.sort(x.ours, axis=axis, descending=descending), expected.values, EXACT)
    draw.check(kiln.argsort(x.ours, axis=axis, descending=descending), expected.indices)


def test_topk(draw):
    """PyTorch breaks ties in no set way, so the indices need only point at the values."""
    x = draw.among(NUMBERS).tensor(draw.shape(1), low=-100, high=100)
    axis, largest = draw.axis(x), draw.flag()
    k = draw.randint(0, min(x.shape[axis], draw.choice([5, 5000])))
    values, indices = kiln.topk(x.ours, k, axis, largest)
    draw.check(values, x.theirs.topk(k, axis, largest).values, EXACT)
    draw.check(values, x.theirs.gather(axis, to_torch(indices)), EXACT)


def test_searchsorted(draw):
    rows = draw.among(NUMBERS).shape(0, 2)
    x = draw.tensor([*rows, draw.size(300)], low=-50, high=50)
    values = draw.tensor([*rows, draw.size(40)] if rows else draw.shape(), low=-60, high=60)
    side, expected = draw.choice(["left", "right"]), x.theirs.sort(stable=True).values
    expected = torch.searchsorted(expected, values.theirs, side=side)
    draw.check(kiln.searchsorted(kiln.sort(x.ours), values.ours, side=side), expected)
    draw.check(kiln.searchsorted(x.ours, values.ours, side=side, sorter=kiln.argsort(x.ours)), expected)


def test_isin(draw):
    x, members = (draw.among(INTEGERS).tensor(draw.shape(0, rank), low=-99, high=99) for rank in (4, 1))
    draw.compare(kiln.isin, torch.isin, x, members, invert=draw.flag())


def test_unique(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(), low=-50, high=50)
    draw.compare(kiln.unique, torch.unique, x, ulps=EXACT)
    draw.compare(kiln.unique, torch.unique, x, return_inverse=True, return_counts=True, ulps=EXACT)
    draw.compare(kiln.unique_values, torch.unique, x, ulps=EXACT)
    draw.compare(kiln.unique_counts, lambda x: x.unique(return_counts=True), x, ulps=EXACT)
    draw.compare(kiln.unique_inverse, lambda x: x.unique(return_inverse=True), x, ulps=EXACT)
    values, inverse, counts = x.theirs.unique(return_inverse=True, return_counts=True)
    firsts = inverse.flatten().argsort(stable=True)[counts.cumsum(0) - counts]
    draw.compare(kiln.unique_all, lambda _: (values, firsts, inverse, counts), x, ulps=EXACT)


@pytest.mark.parametrize("form", ["matrices", "batches", "row", "column", "long"])
def test_matmul(draw, form):
    m, k, n = (draw.among(NUMBERS).size(150) for _ in range(3))
    batch = [draw.size(3) for _ in range(draw.randint(1, 3))]
    shapes = {
        "matrices": ([m, k], [k, n]),
        "batches": ([*draw.broadcasting_to(batch), m, k], [*draw.broadcasting_to(batch), k, n]),
        "row": ([k], [*batch[1:], k, n]),
        "column": ([*batch[1:], m, k], [k]),
        "long": ([m % 9, 40 * k], [40 * k, n % 20]),
    }[form]
    a, b = map(draw.tensor, shapes)
    draw.compare(kiln.matmul, torch.matmul, a, b, ulps=4 + math.sqrt(a.shape[-1]), scale=4 * a.shape[-1])
