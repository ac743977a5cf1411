"""kiln.jit."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln


def counted(function):
    """The jitted function, and a list that grows with each trace."""
    traces = []

    def body(*arguments, **keywords):
        traces.append(None)
        return function(*arguments, **keywords)

    return kiln.jit(body), traces


def test_a_function_is_traced_once_and_keeps_its_results(on):
    weight = on(np.arange(12, dtype="f4").reshape(4, 3))

    def layer(x, *, scale):
        y = kiln.softmax(x @ (weight * scale), -1)
        return {"y": y, "parts": [y[:, :1], x.T, weight], "label": "layer"}

    jitted, traces = counted(layer)
    inputs = [on(np.full((2, 4), value, "f4")) for value in (0.1, -0.2, 0.3)]
    results = [jitted(x, scale=0.5) for x in inputs]
    assert len(traces) == 1
    for x, result in zip(inputs, results, strict=True):
        expected = layer(x, scale=0.5)
        assert result["label"] == "layer"
        for got, wanted in zip(
            [result["y"], *result["parts"]], [expected["y"], *expected["parts"]], strict=True
        ):
            np.testing.assert_array_equal(got.numpy(), wanted.numpy())


def test_each_new_shape_stride_or_other_argument_is_traced(on):
    jitted, traces = counted(lambda x, n: x * n)
    x = on(np.arange(4, dtype="f4").reshape(2, 2))
    for tensor, n in [(x, 0.0), (x, -0.0), (x.T, 2), (x[1], 2), (x, 2)] * 2:
        assert jitted(tensor, n).numpy().tobytes() == (tensor.numpy() * n).tobytes()
    assert len(traces) == 5


def test_new_sizes_compile_nothing(caplog):
    jitted = kiln.jit(lambda x: kiln.sum(kiln.exp(x) * 0.123, axis=0))
    jitted(kiln.ones((70, 40)))
    with caplog.at_level("INFO", "kiln"):
        results = [jitted(kiln.zeros((rows, 40))).numpy() for rows in (71, 90, 127)]
    assert not caplog.records
    np.testing.assert_allclose([each[0] for each in results], np.array([71, 90, 127]) * 0.123, rtol=1e-5)


def test_constants_are_folded(on, backend):
    weight, x = on(np.eye(40, dtype="f4")), on(np.ones((40, 40), "f4"))
    jitted = kiln.jit(lambda x: kiln.relu(x @ kiln.softmax(weight @ weight) - 1))
    jitted(x)
    before = backend.counts.launches
    jitted(x)
    assert backend.counts.launches == before + 1


def test_a_cache_is_updated_in_place(on, backend):
    @kiln.jit
    def step(cache, position, row):
        cache[position] = row * 2
        return kiln.sum(cache, axis=0)

    cache = kiln.zeros((1000, 64), device=backend)
    before, seen = cache + 0, cache[:3, 0]
    for n in range(3):
        used = kiln.memory_usage("interp").used
        total = step(cache, on([n]), on(np.ones((1, 64), "f4")))
    assert kiln.memory_usage("interp").used == used
    assert (total.tolist(), seen.tolist(), kiln.sum(before).item()) == ([6] * 64, [2, 2, 2], 0)


def test_updates_that_need_each_others_old_values(on):
    @kiln.jit
    def trade(a, b, c):
        old = a + 0
        a[...] = b
        b[...] = old
        c[...] = kiln.flip(c) + a
        return c

    memory = np.array([1, 2, 3])
    a, b, c = kiln.from_dlpack(memory), kiln.asarray([[0, 0, 0], [4, 5, 6]]), kiln.asarray([10, 20, 30])
    first = trade(a, b[1], c)
    assert (a.tolist(), b.tolist(), memory.tolist()) == ([4, 5, 6], [[0, 0, 0], [1, 2, 3]], [1, 2, 3])
    assert (trade(a, b[1], c).tolist(), first.tolist()) == ([17, 27, 37], [34, 25, 16])
    with pytest.raises(kiln.ArgumentError, match="shares its base"):
        trade(b[0], b[1], c)


def test_reshaping_an_argument_is_no_write_to_it():
    windows = kiln.from_dlpack(
        np.lib.stride_tricks.as_strided(np.arange(4), (2, 3), (8, 8)), assume_unchanged=True
    )
    assert kiln.jit(lambda x: kiln.reshape(x, (6,)) + 1)(windows).tolist() == [1, 2, 3, 2, 3, 4]


def test_each_call_draws_what_eager_ops_would(backend):
    def noise():
        return kiln.uniform(5, device=backend) + kiln.normal(5, device=backend)

    draws = []
    for function in (noise, kiln.jit(noise, device=backend)):
        backend.seed(3)
        draws.append([function().tolist() for _ in range(3)])
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]


def test_an_index_is_checked_in_each_call(on):
    table = on([1.0, 2.0])
    jitted = kiln.jit(lambda indices: kiln.take(table, indices) + 1)
    bad, good = jitted(on([0, 7])), jitted(on([1, -2]))
    with pytest.raises(IndexError, match="take: index 7"):
        bad.numpy()
    assert good.tolist() == [3, 2]


def test_a_users_kernel_and_another_function_sit_in_the_graph(on, add):
    double = kiln.jit(lambda x: add.apply(x, x, kiln.empty_like(x)))
    jitted = kiln.jit(lambda x: double(x + 1) - 3)
    assert [jitted(on([value, 2.0])).tolist() for value in (1.0, 5.0)] == [[1, 3], [9, 3]]


def test_threads_share_a_function():
    jitted = kiln.jit(lambda x: kiln.cumulative_sum(x * 2))
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda n: jitted(kiln.full(9 + n % 3, n))[8].item(), range(60)))
    assert sums == [18 * n for n in range(60)]


def test_misuse_is_refused_and_loses_nothing(on):
    outer, leaked = on([1.0]), []

    def write_outside(x):
        outer[0] = x[0]

    for function, error, words in [
        (lambda x: x.item(), kiln.ArgumentError, "traced function"),
        (kiln.nonzero, kiln.ArgumentError, "nonzero.*traced function"),
        (write_outside, kiln.ArgumentError, "pass that as an argument"),
        (lambda x: leaked.append(x + 1) or 1 / 0, ZeroDivisionError, "division"),
        (lambda x: x + leaked[0], kiln.ArgumentError, "another trace"),
    ]:
        with pytest.raises(error, match=words):
            kiln.jit(function)(on([2.0]))
    with pytest.raises(TypeError, match="hashable"):
        kiln.jit(lambda x: x)(np.ones(2))
    outer.device.sync()
    assert outer.tolist() == [1]


def test_a_second_process_compiles_nothing(tmp_path, build):
    script = """import logging, kiln
logging.basicConfig(level="INFO")
jitted = kiln.jit(lambda x, w: kiln.softmax(kiln.relu(x @ w) @ w[:, :24]))
assert jitted(kiln.ones((96, 64)), kiln.ones((64, 64)))[0, 0].item() > 0
"""
    environment = {**os.environ, "KILN_CACHE_DIR": str(tmp_path), "KILN_TUNING": "on"}
    environment["PYTHONPATH"] = str(build / "python")
    logs = [
        subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, check=True
        ).stderr
        for _ in range(2)
    ]
    assert b"compiled" in logs[0] and logs[1] == b""
