"""The array API's functions that are composed in Python, beside PyTorch's."""

import pytest
import torch
from drawing import ALL_TYPES, EXACT, FLOATS, INTEGERS, NUMBERS, kiln_type

import kiln


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_limits(dtype):
    if dtype.is_floating_point:
        ours, theirs, fields = (
            kiln.finfo(kiln_type(dtype)),
            torch.finfo(dtype),
            "bits eps max min smallest_normal",
        )
    else:
        ours, theirs, fields = kiln.iinfo(kiln_type(dtype)), torch.iinfo(dtype), "bits max min"
    assert [getattr(ours, field) for field in fields.split()] == [getattr(theirs, f) for f in fields.split()]


@pytest.mark.parametrize("one", ALL_TYPES, ids=str)
def test_promotion(one):
    assert kiln.isdtype(kiln_type(one), "real floating") == one.is_floating_point
    for other in ALL_TYPES:
        common = torch.promote_types(one, other)
        assert kiln.result_type(kiln_type(one), kiln_type(other)) is kiln_type(common)
        if one.is_floating_point == other.is_floating_point:
            assert kiln.can_cast(kiln_type(one), kiln_type(other)) == (common == other)
    for number in True, 2, 0.5:
        expected = torch.result_type(torch.empty(1, dtype=one), number)
        assert kiln.result_type(kiln_type(one), number) is kiln_type(expected)


def test_like(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape())
    draw.compare(kiln.zeros_like, torch.zeros_like, x, ulps=EXACT)
    draw.compare(kiln.ones_like, torch.ones_like, x, ulps=EXACT)
    draw.compare(kiln.full_like, torch.full_like, x, 1, ulps=EXACT)
    draw.check(kiln.zeros_like(kiln.empty_like(x.ours)), torch.zeros_like(x.theirs), EXACT)


def test_eye_and_linspace(draw):
    rows, columns, dtype = draw.size(40), draw.size(300), draw.among(FLOATS).dtype
    place = {"dtype": kiln_type(dtype), "device": draw.backend}
    draw.check(kiln.eye(rows, columns, **place), torch.eye(rows, columns), EXACT)
    start, stop = draw.uniform(-9, 9), draw.uniform(-9, 9)
    expected = torch.linspace(start, stop, columns, dtype=torch.float64)
    draw.check(kiln.linspace(start, stop, columns, **place), expected, 4, scale=9)


@pytest.mark.parametrize("name", ["tril", "triu"])
def test_triangles(draw, name):
    x, k = draw.among(ALL_TYPES).tensor(draw.shape(2)), draw.randint(-7, 7)
    draw.check(getattr(kiln, name)(x.ours, k=k), getattr(torch, name)(x.theirs, k), EXACT)


def test_meshgrid(draw):
    vectors = [draw.among(NUMBERS).tensor([draw.size()]) for _ in range(draw.randint(1, 4))]
    draw.compare(kiln.meshgrid, torch.meshgrid, *vectors, indexing=draw.choice(["xy", "ij"]), ulps=EXACT)


def test_copies_of_real_numbers(draw):
    x = draw.among(FLOATS).tensor(draw.shape())
    for name in "positive", "real", "conj":
        draw.compare(getattr(kiln, name), getattr(torch, name), x, ulps=EXACT)
    draw.compare(kiln.imag, lambda x: torch.imag(x.cdouble()), x, ulps=EXACT)


def test_rearranging(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(2))
    axes = draw.axes(x)
    places, shifts = draw.sample(range(x.ndim), len(axes)), [draw.randint(-50, 50) for _ in axes]
    draw.compare(kiln.moveaxis, torch.moveaxis, x, axes, places, ulps=EXACT)
    draw.compare(kiln.matrix_transpose, lambda x: x.mT, x, ulps=EXACT)
    draw.compare(kiln.roll, torch.roll, x, shifts[0], ulps=EXACT)
    draw.check(kiln.roll(x.ours, shifts, axis=axes), torch.roll(x.theirs, shifts, axes), EXACT)
    axis = x.shape.index(min(x.shape))
    draw.compare(lambda x: kiln.unstack(x, axis=axis), lambda x: x.unbind(axis), x, ulps=EXACT)


def test_as_strided(draw):
    x = draw.among(ALL_TYPES).tensor([6, 5, 40])
    size, offset = [draw.size(5), draw.size(20)], draw.randint(0, 99)
    any_strides, apart = [draw.randint(0, 30) for _ in size], draw.choice([[200, 3], [1, 7]])
    draw.compare(kiln.as_strided, torch.as_strided, x, size, any_strides, offset, ulps=EXACT)
    src = draw.tensor(size)
    draw.compare(kiln.as_strided_scatter, torch.as_strided_scatter, x, src, size, apart, offset, ulps=EXACT)


def test_broadcasting(draw):
    shape = draw.among(NUMBERS).shape()
    tensors = [draw.tensor(draw.broadcasting_to(shape)) for _ in range(3)]
    shapes = [x.shape for x in tensors]
    assert kiln.broadcast_shapes(*shapes) == torch.broadcast_shapes(*shapes)
    draw.compare(kiln.broadcast_arrays, torch.broadcast_tensors, *tensors, ulps=EXACT)


def test_std(draw):
    x = draw.among(FLOATS).tensor(draw.shape(1, smallest=2))
    axes, correction = draw.axes(x), draw.randint(0, 1)
    expected = torch.std(x.theirs, axes, correction=correction)
    draw.check(kiln.std(x.ours, axis=axes, correction=correction), expected, scale=4)


def test_count_nonzero(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(1))
    axes = draw.axes(x)
    draw.check(kiln.count_nonzero(x.ours, axis=axes), torch.count_nonzero(x.theirs, axes))


def test_diff(draw):
    x = draw.among((*INTEGERS, torch.bool, torch.float64)).tensor(draw.shape(1))
    axis, n = draw.axis(x), draw.randint(1, 3)
    ends = {name: draw.tensor(x.shape) for name in ("prepend", "append") if draw.flag()}
    draw.compare(
        lambda x, **ends: kiln.diff(x, axis=axis, n=n, **ends),
        lambda x, **ends: torch.diff(x, n, axis, **ends),
        x,
        ulps=EXACT,
        **ends,
    )


def test_tensordot(draw):
    x = draw.among(FLOATS).tensor([draw.size() for _ in range(draw.randint(1, 4))])
    axes, extra = draw.axes(x), draw.randint(0, 2)
    y = draw.tensor([draw.size() for _ in range(extra)] + [x.shape[axis] for axis in axes])
    pairs = axes, tuple(range(extra, y.ndim))
    draw.check(
        kiln.tensordot(x.ours, y.ours, axes=pairs), torch.tensordot(x.theirs, y.theirs, pairs), scale=100
    )


def test_vecdot(draw):
    x = draw.among(FLOATS).tensor(draw.shape(1))
    y = draw.tensor([*draw.broadcasting_to(x.shape[:-1]), x.shape[-1]])
    draw.compare(kiln.vecdot, torch.linalg.vecdot, x, y, scale=100)
