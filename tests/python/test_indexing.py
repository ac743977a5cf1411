"""Assignments by tensors of indices, and the Python forms of scatters, searches and sampling."""

import numpy as np
import pytest

import kiln

GRID = np.arange(120, dtype="f4").reshape(2, 3, 4, 5)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[[1, 0]],
        np.s_[..., [4, -5]],
        np.s_[:, [[0], [2]], [3, 1]],
        np.s_[[0, 1], :, [3, 0]],
        np.s_[::-1, [2], 1:3, [0, 4]],
        np.s_[None, :, [True, False, True], [1, 2]],
        np.s_[:, np.zeros(0, int)],
    ],
    ids=str,
)
def test_assignment_by_indices_is_numpys(on, key):
    x, expected = on(GRID), GRID.copy()
    before, view = x + 0, x[1]
    x[key] = on(-GRID[key][None])
    x[key] += 1
    expected[key] = 1 - GRID[key]
    assert (x.tolist(), view.tolist(), before.tolist()) == (
        expected.tolist(),
        expected[1].tolist(),
        GRID.tolist(),
    )


def test_a_view_may_be_assigned_to_its_own_positions(on):
    x = on([1, 2, 3, 4])
    tail = x[1:]
    tail[[2, 0, 1]] = tail
    assert x.tolist() == [1, 3, 4, 2]


def test_writing_by_index_through_a_view_does_not_copy_the_base():
    backend = kiln.Backend()
    cache = kiln.asarray(np.zeros((2, 3, 4, 50, 64), "f4"), device=backend)
    layer, sequences = cache[1], kiln.asarray([2, 0], device=backend)
    before, used = backend.counts, kiln.memory_usage(backend).used
    for step in range(10):
        layer[sequences, :, [step, step + 5]] = step
        layer[:, :, [49 - step]] = -1
        kiln.evaluate(cache)
    assert kiln.memory_usage(backend).used - used < cache.size  # a quarter of its bytes
    assert backend.counts.reuses - before.reuses >= 20
    assert cache[1, 0, 3, :, 0].tolist() == [0] * 5 + [*range(10)] + [0] * 25 + [-1] * 10
    assert not kiln.any(cache[0])


def test_index_put_takes_masks_and_fills(on):
    x = on(np.zeros((2, 3), "i4"))
    y = kiln.index_put(x, [on([False, True]), [1, 1, 7]], 2, accumulate=True, mode="fill")
    assert y.tolist() == [[0, 0, 0], [0, 4, 0]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: kiln.index_put(x, [None, [3]], 1), IndexError, "index_put: index 3 is out of range"),
        (lambda x: kiln.index_put(x, kiln.argmax(x, axis=1), 1), TypeError, "index_put.*list or tuple"),
        (lambda x: kiln.index_put(x, [[0], [0], [0]], 1), IndexError, "index_put.*more than x's 2 axes"),
        (lambda x: x.__setitem__([0, 1], x.T), kiln.ArgumentError, r"index_put.*\[2, 3\]"),
        (lambda x: kiln.scatter(x, 1, [[0], [3]], 1), IndexError, "scatter: index 3 is out of range"),
        (lambda x: kiln.scatter(x, 2, [[0]], 1), kiln.ArgumentError, "scatter: .* does not fit axis 2"),
        (lambda x: kiln.scatter_reduce(x, 1, [[0]], 1, "max"), kiln.ArgumentError, "reduce is one of 'sum'"),
        (lambda x: kiln.searchsorted(x, x, side="up"), kiln.ArgumentError, "side is one of 'left', 'right'"),
        (
            lambda x: kiln.multinomial(-x, 1).tolist(),
            kiln.ArgumentError,
            "multinomial: a probability is negative",
        ),
        (
            lambda x: kiln.repeat(x, -kiln.argmin(-x, axis=1) - 1, axis=0),
            kiln.ArgumentError,
            "repeat.*at least 0",
        ),
    ],
)
def test_errors_name_the_op_and_the_cause(on, call, error, message):
    with pytest.raises(error, match=message):
        call(on(np.ones((2, 3), "f4")))
