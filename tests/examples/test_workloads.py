"""The example kernels of the benchmark's workloads equal NumPy, at sizes that are no multiple of a tile."""

from pathlib import Path

import numpy as np
import pytest

import kiln

GPUS = [each.name for each in kiln.devices() if each.name.endswith(":0") and not each.unavailable]
each_type = pytest.mark.parametrize("type_name", ["f32", "bf16"])


@pytest.fixture(params=["cpu", *GPUS])
def launch(request, tool, kernels, monkeypatch):
    """Runs a file's kernel on arrays and numbers, and returns its outputs by name."""
    monkeypatch.setenv("KILN_TUNING", "off")

    def run(name, type_name, *options, **arguments):
        words = [f"--device={request.param}", f"--float={type_name}", *options]
        for parameter, value in arguments.items():
            if isinstance(value, np.ndarray):
                np.save(parameter, value)
                value = f"{parameter}.npy"
            words.append(f"{parameter}={value}")
        tool("kiln-run", kernels / f"{name}.kiln", *words, "--out=out")
        return {path.stem: np.load(path) for path in Path("out").iterdir()}

    return run


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def draw(random):
    """Arrays of sixteenths from -2 to 2, which bf16 holds exactly and whose dots are exact in f32."""
    return lambda *shape: random.integers(-32, 33, shape) / 16


def assert_close(result, expected, type_name):
    """A bf16 result may differ by a rounding or two."""
    tolerance = {"f32": 1e-5, "bf16": 1e-2}[type_name]
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def log_sum_exp(x):
    return np.log(np.exp(x).sum(-1, keepdims=True))


@each_type
@pytest.mark.parametrize("rows", [1, 19])
def test_matmul_int4(launch, random, draw, type_name, rows):
    a, nibbles, scales = draw(rows, 202), random.integers(16, size=(77, 202)), draw(77, 2)
    packed = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    weights = (nibbles - 8) * scales[:, np.arange(202) // 128]
    result = launch("matmul_int4", type_name, a=a, packed=packed, scales=scales)
    assert_close(result["c"], a @ weights.T, type_name)


@each_type
def test_paged_decode(launch, random, draw, type_name):
    q, k_cache, v_cache = draw(3, 2, 3, 40), draw(30, 16, 2, 40), draw(30, 16, 2, 40)
    table, lengths = random.permutation(30).reshape(3, 10), np.array([141, 1, 160])
    caches = {"k_cache": k_cache, "v_cache": v_cache, "block_table": table, "lengths": lengths}
    result = launch("paged_decode", type_name, q=q, **caches, scale=0.125)
    for query, pages, length, output in zip(q, table, lengths, result["o"], strict=True):
        k, v = (cache[pages].reshape(-1, 2, 40)[:length].swapaxes(0, 1) for cache in (k_cache, v_cache))
        scores = query @ k.mT * 0.125
        assert_close(output, np.exp(scores - log_sum_exp(scores)) @ v, type_name)


@each_type
def test_attention_backward(launch, draw, type_name):
    q, k, v, grad = draw(4, 2, 2, 141, 40)
    scores = np.where(np.tri(141, dtype=bool), q @ k.mT * 0.125, -np.inf)
    lse = log_sum_exp(scores)
    p = np.exp(scores - lse)
    delta = (p @ v * grad).sum(-1, keepdims=True)
    ds = p * (grad @ v.mT - delta) * 0.125
    arguments = {"q": q, "k": k, "v": v, "grad": grad, "lse": lse[..., 0], "delta": delta[..., 0]}
    result = launch("attention_backward", type_name, "--kernel=keys_and_values", **arguments, scale=0.125)
    assert_close(result["dk"], ds.mT @ q, type_name)
    assert_close(result["dv"], p.mT @ grad, type_name)
    result = launch("attention_backward", type_name, "--kernel=queries", **arguments, scale=0.125)
    assert_close(result["dq"], ds @ k, type_name)


@each_type
def test_gated_mlp(launch, draw, type_name):
    a, w_gate, w_up = draw(131, 101), draw(77, 101) / 8, draw(77, 101)
    gate = a @ w_gate.T
    result = launch("gated_mlp", type_name, a=a, w_gate=w_gate, w_up=w_up)
    assert_close(result["y"], gate / (1 + np.exp(-gate)) * (a @ w_up.T), type_name)


@each_type
def test_kmeans_takes_the_first_of_equal_centres(launch, draw, type_name):
    x, centres = draw(301, 19), draw(100, 19)[np.arange(141) % 100]
    expected = np.square(x[:, None] - centres).sum(2).argmin(1)
    np.testing.assert_array_equal(launch("kmeans", type_name, x=x, centres=centres)["nearest"], expected)


def test_nbody(launch, draw):
    bodies = draw(4, 141)
    offsets = bodies[:3, None, :] - bodies[:3, :, None]
    expected = (offsets * bodies[3] / (np.square(offsets).sum(0) + 0.01) ** 1.5).sum(2)
    assert_close(launch("nbody", "f32", bodies=bodies)["force"], expected, "f32")


def philox(seed, counters):
    """The first word of Philox4x32-10, for counters of 32 bits."""
    low = 0xFFFFFFFF
    a, b, c, d = counters.astype("u8"), *np.zeros((3, len(counters)), "u8")
    for index in range(10):
        keys = (seed + index * 0x9E3779B9) & low, ((seed >> 32) + index * 0xBB67AE85) & low
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & low, (first >> 32) ^ d ^ keys[1], first & low
    return a


@each_type
def test_dropout_residual(launch, draw, type_name):
    x, residual, seed = draw(4133), draw(4133), 0x123456789ABCDEF
    keep = philox(seed, np.arange(4133)) >= 2**32 * 0.25
    result = launch("dropout_residual", type_name, x=x, residual=residual, seed=seed, p=0.25)
    assert_close(result["y"], keep * x / 0.75 + residual, type_name)


def test_segment_sum(launch, random, draw):
    values, ids, sums = draw(37, 601), random.integers(5, size=37), draw(7, 601)
    result = launch("segment_sum", "f32", values=values, ids=ids, sums=sums)
    np.add.at(sums, ids, values)
    np.testing.assert_array_equal(result["sums"], sums)


@each_type
def test_cross_entropy(launch, draw, type_name):
    logits, targets = draw(3, 16411), np.array([0, 16410, 5000])
    logits[1, -2] = 12  # The maximum rises in the last block.
    log_p, is_target = logits - log_sum_exp(logits), np.arange(16411) == targets[:, None]
    result = launch("cross_entropy", type_name, logits=logits, targets=targets)
    assert_close(result["loss"], -log_p[is_target], "f32")
    tolerance = {"f32": 1e-5, "bf16": 1e-2}[type_name]
    np.testing.assert_allclose(result["grad"], np.exp(log_p) - is_target, rtol=tolerance)


@each_type
def test_rms_norm_backward(launch, draw, type_name):
    x, weight, grad, dweight = draw(141, 77), draw(77), draw(141, 77), draw(77)
    rstd = np.square(x).mean(1, keepdims=True) ** -0.5
    arguments = {"x": x, "weight": weight, "rstd": rstd[:, 0], "grad": grad, "dweight": dweight}
    result = launch("rms_norm_backward", type_name, **arguments)
    dx = grad * weight * rstd - x * rstd**3 * (grad * weight * x).mean(1, keepdims=True)
    assert_close(result["dx"], dx, type_name)
    assert_close(result["dweight"], dweight + (grad * x * rstd).sum(0), "f32")


@each_type
def test_rotary(launch, draw, type_name):
    x, angles = draw(2, 5, 37, 22), draw(5, 11)
    turned = (x[..., :11] + 1j * x[..., 11:]) * np.exp(1j * angles[:, None])
    result = launch("rotary", type_name, x=x, cosines=np.cos(angles), sines=np.sin(angles))
    assert_close(result["y"], np.concatenate([turned.real, turned.imag], 3), type_name)


@each_type
def test_selective_scan(launch, draw, type_name):
    x, delta, a, (b, c) = draw(2, 3, 301), abs(draw(2, 3, 301)) / 16, -abs(draw(3, 5)), draw(2, 2, 5, 301)
    h, expected = np.zeros((2, 3, 5)), np.empty_like(x)
    for t in range(301):
        dt = delta[:, :, t, None]
        h = np.exp(dt * a) * h + dt * x[:, :, t, None] * b[:, None, :, t]
        expected[:, :, t] = (h * c[:, None, :, t]).sum(2)
    assert_close(
        launch("selective_scan", type_name, x=x, delta=delta, a=a, b=b, c=c)["y"], expected, type_name
    )


@each_type
def test_grouped_matmul(launch, random, draw, type_name):
    x, weights, tokens = draw(37, 101), draw(4, 77, 101), random.integers(37, size=161)
    offsets = np.array([0, 141, 141, 142, 161])
    expected = np.einsum("mk,mnk->mn", x[tokens], weights.repeat(np.diff(offsets), 0))
    result = launch("grouped_matmul", type_name, x=x, weights=weights, tokens=tokens, offsets=offsets)
    assert_close(result["y"], expected, type_name)


@each_type
def test_linear_attention(launch, draw, type_name):
    q, k, v = draw(3, 2, 2, 141, 40)
    result = launch("linear_attention", type_name, q=q, k=k, v=v, scale=0.125)
    assert_close(result["o"], np.tril(q @ k.mT) @ v * 0.125, type_name)
