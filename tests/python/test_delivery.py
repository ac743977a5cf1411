"""Results that are written into the caller's arrays, and work that shares a launch."""

import numpy as np
import pytest

import kiln


def launches(*tensors, **options):
    backend = tensors[0].device
    before = backend.counts.launches
    kiln.evaluate(*tensors, **options)
    return backend.counts.launches - before


def test_a_kernel_writes_straight_into_any_strides():
    a = np.arange(12, dtype="f4").reshape(3, 4)
    x, memory = kiln.asarray(a), np.full((4, 7), -1, "f4")
    y = kiln.relu(x @ x.T - 100)
    assert launches(y, out=memory[1:, ::-3].T) == 1
    expected = np.full((4, 7), -1, "f4")
    expected[1:, ::-3] = np.maximum(a @ a.T - 100, 0).T
    np.testing.assert_array_equal(memory, expected)
    memory[:] = 0
    np.testing.assert_array_equal(y.numpy(), expected[1:, ::-3].T)


def test_arrays_can_trade_their_elements():
    a, b = np.arange(5), np.arange(5, 10)
    kiln.evaluate(kiln.from_dlpack(b), kiln.from_dlpack(a), out=[a, b])
    assert (a.tolist(), b.tolist()) == ([5, 6, 7, 8, 9], [0, 1, 2, 3, 4])


def test_a_wrong_destination_is_refused_before_any_is_written():
    x, first = kiln.ones(3), np.zeros(3, "f4")
    frozen = np.zeros(3, "f4")
    frozen.flags.writeable = False
    for out, error, words in [
        ([first, np.zeros(4, "f4")], kiln.ArgumentError, r"destination 1 is f32\[4\]"),
        ([first, np.zeros(3)], kiln.ArgumentError, "f64"),
        ([first, first[::-1]], kiln.ArgumentError, "overlap"),
        ([first, frozen], (kiln.ArgumentError, BufferError), "read-only"),
        ([first, x], TypeError, "kiln.Tensor"),
        ([first], kiln.ArgumentError, "each tensor"),
    ]:
        with pytest.raises(error, match=words):
            kiln.evaluate(x, x, out=out)
    with pytest.raises(kiln.ArgumentError, match="promised"):
        kiln.evaluate(kiln.from_dlpack(first, assume_unchanged=True) + 1, out=first)
    assert not first.any()


def test_a_step_of_sgd_with_momentum_is_one_launch_in_place():
    backend = kiln.Backend("cpu")
    shapes = [(3 + n, 8) if n % 2 else (5 + n,) for n in range(50)]
    weights, grads, momenta = (
        [
            kiln.asarray(np.full(shape, value * (n + 1), "f4"), device=backend)
            for n, shape in enumerate(shapes)
        ]
        for value in (8, 1, 2)
    )
    for weight, grad, momentum in zip(weights, grads, momenta, strict=True):
        momentum *= 0.5
        momentum += grad
        weight -= 0.25 * momentum
    assert launches(*weights, *momenta) == 1
    assert backend.counts.reuses == 100
    for n, (weight, momentum) in enumerate(zip(weights, momenta, strict=True), 1):
        assert (weight.numpy() == 7.5 * n).all() and (momentum.numpy() == 2 * n).all()
