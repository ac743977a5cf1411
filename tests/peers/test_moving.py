"""Creating, rearranging, joining and indexing, beside PyTorch."""

import math

import pytest
import torch
from drawing import ALL_TYPES, EXACT, FLOATS, NUMBERS, Pair, kiln_type, pick, to_torch
from torch.nn import functional

import kiln


def test_creation(draw):
    shape = draw.among(NUMBERS).shape()
    ours, theirs = {"dtype": kiln_type(draw.dtype), "device": draw.backend}, {"dtype": draw.dtype}
    draw.check(kiln.zeros(shape, **ours), torch.zeros(shape, **theirs), EXACT)
    draw.check(kiln.ones(shape, **ours), torch.ones(shape, **theirs), EXACT)
    draw.check(kiln.full(shape, 7, **ours), torch.full(shape, 7, **theirs), EXACT)
    assert to_torch(kiln.empty(shape, **ours)).shape == torch.empty(shape).shape
    bounds = draw.choice(
        [(draw.randint(0, 120),), (3, draw.randint(3, 120), 7), (100, 1, -draw.randint(1, 9))]
    )
    draw.check(kiln.arange(*bounds, **ours), torch.arange(*bounds, **theirs), EXACT)
    x = draw.tensor(draw.shape(smallest=1))
    draw.check(kiln.asarray(x.theirs.tolist(), **ours), x.theirs, EXACT)


@pytest.mark.parametrize(
    ("name", "arguments"), [("uniform", (-3, 5)), ("normal", (2, 0.5)), ("bernoulli", (0.3,))]
)
def test_random_numbers_have_the_same_distribution(draw, name, arguments):
    """Two-sample Kolmogorov-Smirnov, with a false alarm once in a million."""
    count = 100_000
    draw.among(FLOATS).backend.seed(draw.getrandbits(64))
    ours = to_torch(getattr(kiln, name)(count, *arguments, dtype=kiln_type(draw.dtype), device=draw.backend))
    theirs = getattr(torch.empty(count, dtype=torch.float64), f"{name}_")(
        *arguments, generator=draw.generator
    )
    samples = [x.to(draw.dtype).double().sort().values for x in (ours, theirs)]
    ranks = [torch.searchsorted(x, torch.cat(samples), right=True) for x in samples]
    assert (ranks[0] - ranks[1]).abs().max() / count < math.sqrt(math.log(2e6) / count)


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_has_the_same_distribution(draw, replacement):
    """Of each draw in turn. Frequencies that differ by 6 standard deviations are a failure."""
    rows, draws = 20_000, 3
    p = draw.among(FLOATS).tensor([draw.randint(draws, 12)], low=0.1, high=4)
    draw.backend.seed(draw.getrandbits(64))
    ours = to_torch(kiln.multinomial(kiln.broadcast_to(p.ours, [rows, *p.shape]), draws, replacement))
    theirs = torch.multinomial(p.theirs.expand(rows, -1), draws, replacement, generator=draw.generator)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    counts = [functional.one_hot(drawn, p.shape[0]).sum(0) for drawn in (ours, theirs)]
    assert ((counts[0] - counts[1]).abs() <= 6 * (counts[0] + counts[1]).sqrt()).all()


def test_views(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(1))
    axes, axis = draw.axes(x), draw.axis(x)
    for ours, theirs, *arguments in [
        (kiln.reshape, torch.reshape, draw.sample(x.shape, x.ndim)),
        (kiln.reshape, torch.reshape, [-1]),
        (kiln.permute_dims, torch.permute, draw.sample(range(x.ndim), x.ndim)),
        (kiln.transpose, torch.transpose, axis, draw.axis(x)),
        (kiln.broadcast_to, torch.broadcast_to, [2, *(3 if size == 1 else size for size in x.shape)]),
        (lambda x: kiln.flip(x, axis=axes), lambda x: x.flip(axes)),
        (kiln.squeeze, torch.squeeze),
        (kiln.expand_dims, torch.unsqueeze, axis),
        (kiln.contiguous, torch.Tensor.contiguous),
        (kiln.split, torch.split, draw.randint(x.shape[axis] // 4 + 1, x.shape[axis] + 2), axis),
    ]:
        draw.compare(ours, theirs, x, *arguments, ulps=EXACT)


def test_concat_and_stack(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(1))
    axis = draw.axis(x) % x.ndim
    others = [
        draw.tensor([*x.shape[:axis], draw.size(20), *x.shape[axis + 1 :]]) for _ in range(draw.size(3))
    ]
    draw.compare(kiln.concat, torch.concat, [x, *others], axis=axis, ulps=EXACT)
    draw.compare(kiln.stack, torch.stack, [x, draw.tensor(x.shape)], axis=draw.axis(x), ulps=EXACT)


def test_repeat_and_tile(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(1, 3))
    axis = draw.choice([None, draw.axis(x)])
    draw.compare(
        kiln.repeat, lambda x, n, axis: x.repeat_interleave(n, axis), x, draw.size(4), axis=axis, ulps=EXACT
    )
    counts = draw.tensor(
        [draw.choice([1, x.theirs.numel() if axis is None else x.shape[axis]])], torch.int32, 0, 3
    )
    draw.compare(
        kiln.repeat, lambda x, n, axis: x.repeat_interleave(n, axis), x, counts, axis=axis, ulps=EXACT
    )
    draw.compare(kiln.tile, torch.tile, x, [draw.size(3) for _ in range(draw.randint(1, 4))], ulps=EXACT)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
def test_pad(draw, mode):
    x = draw.among(NUMBERS).tensor(draw.shape(3, 5, smallest=3))
    widths = [draw.randint(-1, 2) for _ in range(2 * (x.ndim - 2))]
    draw.compare(kiln.pad, functional.pad, x, widths, mode, 5 if mode == "constant" else None, ulps=EXACT)


def basic_key(draw, shape):
    def subscript(size):
        bounds = (draw.choice([None, draw.randint(-size - 2, size + 2)]) for _ in range(2))
        return draw.randrange(-size, size) if size and draw.flag(0.3) else slice(*bounds, draw.randint(1, 3))

    key = [subscript(size) for size in shape]
    key.insert(draw.randint(0, len(key)), None)
    start = draw.randint(0, len(key))
    return (*key[:start], ..., *key[draw.randint(start, len(key)) :])


def test_basic_subscripts(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape())
    for _ in range(10):
        key = basic_key(draw, x.shape)
        draw.check(x.ours[key], x.theirs[key], EXACT)


def test_assignment(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(1))
    key, mask = basic_key(draw, x.shape), draw.tensor(x.shape[: draw.randint(1, x.ndim)], torch.bool)
    value = draw.tensor(draw.broadcasting_to(x.theirs[key].shape))
    x = x._replace(ours=kiln.asarray(x.ours))  # a broadcast cannot be written
    x.ours[key], x.theirs[key] = value
    draw.check(*x, EXACT)
    x.ours[mask.ours] = x.theirs[mask.theirs] = True
    draw.check(*x, EXACT)


def test_tensors_as_subscripts(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(3, 4, smallest=1))
    i, j, k = (draw.tensor(draw.broadcasting_to([3, 5]), torch.int64, -n, n - 1) for n in x.shape[:3])
    mask = draw.tensor(x.shape[1:3], torch.bool)
    for key in [
        (slice(None), j),
        (i, j),
        (i, slice(None), k),
        (0, j, k),
        (slice(None), mask),
        ([0, -1], None),
    ]:
        draw.check(x.ours[pick(key, "ours")], x.theirs[pick(key, "theirs")], EXACT)


def index_list(draw, shape):
    """Indices for some axes, one of which may be a mask, and None for the others."""
    key = [
        draw.tensor(draw.broadcasting_to([3, 5]), torch.int64, -n, n - 1) if draw.flag() else None
        for n in shape
    ]
    if all(index is None for index in key):
        axis = draw.randrange(len(shape))
        return [None] * axis + [draw.tensor(shape[axis : axis + draw.randint(1, 2)], torch.bool)]
    return key


def as_key(indices, side):
    return tuple(slice(None) if index is None else getattr(index, side) for index in indices)


def test_assignment_by_tensors(draw):
    """The target is a view, whose base must see the write. A value depends only on where it lands."""
    base = draw.among(ALL_TYPES).tensor(draw.shape(2, 4, smallest=1))
    ours, theirs = kiln.asarray(base.ours), base.theirs.clone()
    order, steps = draw.sample(range(base.ndim), base.ndim), [draw.randint(1, 2) for _ in base.shape]
    part = tuple(slice(None, None, step) for step in steps)
    our_view, their_view = kiln.permute_dims(ours[part], order), theirs[part].permute(order)
    source = draw.tensor(list(their_view.shape))
    for _ in range(3):
        indices = index_list(draw, source.shape)
        our_view[as_key(indices, "ours")] = source.ours[as_key(indices, "ours")]
        their_view[as_key(indices, "theirs")] = source.theirs[as_key(indices, "theirs")]
        draw.check(ours, theirs, EXACT)


def test_index_put(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(1, 4, smallest=1))
    indices = index_list(draw, x.shape)
    selected = torch.ops.aten.index(x.theirs, pick(indices, "theirs"))
    values = draw.tensor(draw.broadcasting_to(list(selected.shape)))
    draw.compare(kiln.index_put, torch.ops.aten.index_put, x, indices, values, True)
    draw.compare(kiln.index_put, torch.ops.aten.index_put, x, indices, draw.tensor([]), ulps=EXACT)


def test_take_and_index_add(draw):
    x = draw.among(NUMBERS).tensor(draw.shape(1, smallest=1))
    axis = draw.axis(x)
    index = draw.indices([draw.size(40)], x.shape[axis])
    draw.compare(
        kiln.take, lambda x, index, axis: x.index_select(axis, index), x, index, axis=axis, ulps=EXACT
    )
    source = draw.tensor(list(x.theirs.index_select(axis, index.theirs).shape))
    draw.compare(kiln.index_add, torch.index_add, x, axis, index, source)


def test_take_along_axis_and_scatter_add(draw):
    x = draw.among(NUMBERS).tensor(draw.shape(1, smallest=1))
    axis = draw.axis(x) % x.ndim
    index = draw.indices([*x.shape[:axis], draw.size(20), *x.shape[axis + 1 :]], x.shape[axis])
    draw.compare(kiln.take_along_axis, lambda x, i, axis: x.gather(axis, i), x, index, axis=axis, ulps=EXACT)
    draw.compare(kiln.scatter_add, torch.scatter_add, x, axis, index, draw.tensor(index.shape))
    corner = draw.indices([draw.randint(min(size, 1), size) for size in index.shape], x.shape[axis])
    draw.compare(kiln.scatter_add, torch.scatter_add, x, axis, corner, draw.tensor(index.shape))


def test_scatter(draw):
    """No index repeats."""
    x = draw.among(ALL_TYPES).tensor(draw.shape(1, smallest=1))
    axis = draw.axis(x)
    order = (
        torch.rand(x.shape, generator=draw.generator)
        .argsort(axis)
        .narrow(axis, 0, draw.randint(0, x.shape[axis]))
    )
    index = Pair(kiln.asarray(order, device=draw.backend), order)
    draw.compare(kiln.scatter, torch.scatter, x, axis, index, draw.tensor(x.shape), ulps=EXACT)
    draw.compare(kiln.scatter, torch.scatter, x, axis, index, 1, ulps=EXACT)


@pytest.mark.filterwarnings("ignore:scatter_reduce")
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amin", "amax"])
def test_scatter_reduce(draw, reduce):
    x = draw.among(NUMBERS if reduce == "mean" else ALL_TYPES).tensor(draw.shape(1, smallest=1))
    axis = draw.axis(x) % x.ndim
    index = draw.indices([*x.shape[:axis], draw.size(8), *x.shape[axis + 1 :]], x.shape[axis])
    arguments = x, axis, index, draw.tensor(index.shape), reduce
    draw.compare(kiln.scatter_reduce, torch.scatter_reduce, *arguments, include_self=draw.flag())


def test_embedding(draw):
    weight = draw.among(FLOATS).tensor([draw.size(50, 1), draw.size(200, 1)])
    index = draw.indices(draw.shape(0, 2), weight.shape[0])
    draw.compare(kiln.embedding, functional.embedding, index, weight, ulps=EXACT)
    grad, expected = draw.gradients(lambda leaf: functional.embedding(index.theirs, leaf), weight)
    draw.check(kiln.embedding_backward(grad, index.ours, weight.shape[0]), expected)


def test_nonzero(draw):
    x = draw.among(ALL_TYPES).tensor(draw.shape(1), low=-1, high=1)
    draw.compare(kiln.nonzero, lambda x: x.nonzero(as_tuple=True), x)
