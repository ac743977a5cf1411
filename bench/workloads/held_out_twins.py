"""Each held-out kernel's algorithm in Triton, entered among the launchers of triton_twins.py.

Tensors are dense. The size of a head, and the number of a channel's states, are powers of two.
"""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl
from torch import Tensor

from workloads.triton_twins import LOG2_E, load_tile, tuned


@triton.jit
def cross_entropy_kernel(
    logits: tl.tensor, targets: tl.tensor, loss: tl.tensor, grad: tl.tensor, vocabulary: int, BV: tl.constexpr
) -> None:
    r = tl.program_id(0).to(tl.int64)
    row, top, total = logits + r * vocabulary, -float("inf"), 0.0
    for start in range(0, vocabulary, BV):
        columns = start + tl.arange(0, BV)
        block = tl.load(row + columns, columns < vocabulary, -float("inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(block, 0))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(block - new_top), 0)
        top = new_top
    lse, target = top + tl.log(total), tl.load(targets + r)
    tl.store(loss + r, lse - tl.load(row + target).to(tl.float32))
    for start in range(0, vocabulary, BV):
        columns = start + tl.arange(0, BV)
        p = tl.exp(tl.load(row + columns, columns < vocabulary, 0).to(tl.float32) - lse)
        tl.store(grad + r * vocabulary + columns, tl.where(columns == target, p - 1, p), columns < vocabulary)


@tuned("BV num_warps", (2048, 4), (8192, 16), (16384, 32), (32768, 32))
def cross_entropy(logits: Tensor, *rest: Tensor, **config: int) -> None:
    cross_entropy_kernel[(len(logits),)](logits, *rest, logits.shape[1], **config)


@triton.jit
def rms_norm_backward_kernel(
    x: tl.tensor, weight: tl.tensor, rstd: tl.tensor, grad: tl.tensor, dx: tl.tensor, dweight: tl.tensor,
    rows: int, n: int, WIDTH: tl.constexpr, ROWS: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    first, columns = tl.program_id(0) * ROWS, tl.arange(0, WIDTH)
    inside = columns < n
    w, partial = tl.load(weight + columns, inside, 0).to(tl.float32), tl.zeros((WIDTH,), tl.float32)
    for r in tl.range(first, tl.minimum(first + ROWS, rows), num_stages=STAGES):
        scale, offsets = tl.load(rstd + r), r * n + columns
        normed = tl.load(x + offsets, inside, 0).to(tl.float32) * scale
        g = tl.load(grad + offsets, inside, 0).to(tl.float32)
        weighted = g * w
        tl.store(dx + offsets, (weighted - normed * (tl.sum(weighted * normed, 0) / n)) * scale, inside)
        partial += g * normed
    tl.atomic_add(dweight + columns, partial, inside, sem="relaxed")


@tuned("ROWS STAGES num_warps", (16, 1, 8), (32, 1, 8), (32, 3, 8), (64, 4, 16))
def rms_norm_backward(x: Tensor, *rest: Tensor, **config: int) -> None:
    rows, n = x.shape
    grid = (triton.cdiv(rows, config["ROWS"]),)
    rms_norm_backward_kernel[grid](x, *rest, rows, n, triton.next_power_of_2(n), **config)


@triton.jit
def rotary_kernel(
    x: tl.tensor, cosines: tl.tensor, sines: tl.tensor, y: tl.tensor, length: int, heads: int,
    HALF: tl.constexpr, BH: tl.constexpr,
) -> None:  # fmt: skip
    blocks, pairs = tl.cdiv(heads, BH), tl.arange(0, HALF)[None, :]
    token, h = tl.program_id(0) // blocks, tl.program_id(0) % blocks * BH + tl.arange(0, BH)[:, None]
    angles = token % length * HALF + pairs
    cosine, sine = tl.load(cosines + angles), tl.load(sines + angles)
    offsets, inside = (token * heads + h) * (2 * HALF) + pairs, h < heads
    first, second = tl.load(x + offsets, inside, 0), tl.load(x + offsets + HALF, inside, 0)
    tl.store(y + offsets, first * cosine - second * sine, inside)
    tl.store(y + offsets + HALF, second * cosine + first * sine, inside)


@tuned("BH num_warps", (8, 2), (16, 4), (32, 4), (32, 8))
def rotary(x: Tensor, *rest: Tensor, **config: int) -> None:
    batch, length, heads, depth = x.shape
    grid = (batch * length * triton.cdiv(heads, config["BH"]),)
    rotary_kernel[grid](x, *rest, length, heads, depth // 2, **config)


@triton.jit
def compose(
    decay1: tl.tensor, drive1: tl.tensor, decay2: tl.tensor, drive2: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    return decay1 * decay2, drive1 * decay2 + drive2


@triton.jit
def selective_scan_kernel(
    x: tl.tensor, delta: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, y: tl.tensor, length: int,
    N: tl.constexpr, BL: tl.constexpr,
) -> None:  # fmt: skip
    d, i, states = tl.program_id(0), tl.program_id(1), tl.arange(0, N)
    line, shared = (i * tl.num_programs(0) + d) * length, i * N * length
    rates, state = tl.load(a + d * N + states)[:, None] * LOG2_E, tl.zeros((N,), tl.float32)
    for start in range(0, length, BL):
        t = start + tl.arange(0, BL)
        dt = tl.load(delta + line + t, t < length, 0).to(tl.float32)[None, :]
        drive = (
            dt * tl.load(x + line + t, t < length, 0)[None, :] * load_tile(b + shared, states, t, N, length)
        )
        decay, drive = tl.associative_scan((tl.exp2(dt * rates), drive), 1, compose)
        h = decay * state[:, None] + drive
        tl.store(y + line + t, tl.sum(h * load_tile(c + shared, states, t, N, length), 0), t < length)
        state = tl.sum(tl.where(tl.arange(0, BL)[None, :] == BL - 1, h, 0), 1)


@tuned("BL num_warps", (32, 1), (64, 1), (128, 2), (256, 4))
def selective_scan(x: Tensor, delta: Tensor, a: Tensor, *rest: Tensor, **config: int) -> None:
    batch, channels, length = x.shape
    selective_scan_kernel[channels, batch](x, delta, a, *rest, length, a.shape[1], **config)


@triton.jit
def grouped_matmul_kernel(
    x: tl.tensor, weights: tl.tensor, tokens: tl.tensor, offsets: tl.tensor, y: tl.tensor, count: int, n: int,
    k: int, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    """Past an expert's last row, the token is `count`, which loads as zeros."""
    e, columns = tl.program_id(1), tl.program_id(0) * BN + tl.arange(0, BN)
    weight, end = weights + e.to(tl.int64) * n * k, tl.load(offsets + e + 1)
    for first in range(tl.load(offsets + e), end, BM):
        slots = first + tl.arange(0, BM)
        rows, total = tl.load(tokens + slots, slots < end, count), tl.zeros((BM, BN), tl.float32)
        for start in range(0, k, BK):
            inner = start + tl.arange(0, BK)
            total = tl.dot(
                load_tile(x, rows, inner, count, k), load_tile(weight, columns, inner, n, k).T, total
            )
        inside = (slots[:, None] < end) & (columns[None, :] < n)
        tl.store(y + slots[:, None] * n + columns[None, :], total, inside)


@tuned(
    "BM BN BK num_warps num_stages",
    (128, 128, 64, 4, 3), (128, 128, 64, 8, 3), (128, 256, 64, 8, 3), (128, 256, 64, 8, 4),
)  # fmt: skip
def grouped_matmul(x: Tensor, weights: Tensor, *rest: Tensor, **config: int) -> None:
    experts, n, k = weights.shape
    grouped_matmul_kernel[triton.cdiv(n, config["BN"]), experts](x, weights, *rest, len(x), n, k, **config)


@triton.jit
def linear_attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, o: tl.tensor, scale: float, length: int, D: tl.constexpr,
    CHUNK: tl.constexpr, BV: tl.constexpr,
) -> None:  # fmt: skip
    head, depth = tl.program_id(1).to(tl.int64) * length * D, tl.arange(0, D)
    columns, within = tl.program_id(0) * BV + tl.arange(0, BV), tl.arange(0, CHUNK)
    state = tl.zeros((D, BV), tl.float32)
    for start in range(0, length, CHUNK):
        rows = start + within
        query, key = (
            load_tile(q + head, rows, depth, length, D),
            load_tile(k + head, rows, depth, length, D).T,
        )
        value = load_tile(v + head, rows, columns, length, D)
        score = tl.where(within[None, :] <= within[:, None], tl.dot(query, key), 0)
        out = tl.dot(score.to(value.dtype), value, tl.dot(query, state.to(value.dtype)))
        inside = (rows[:, None] < length) & (columns[None, :] < D)
        tl.store(o + head + rows[:, None] * D + columns[None, :], out * scale, inside)
        state = tl.dot(key, value, state)


@tuned("CHUNK BV num_warps num_stages", (64, 64, 4, 2), (64, 64, 4, 3), (64, 128, 8, 3), (128, 128, 8, 2))
def linear_attention(q: Tensor, *rest: Tensor, **config: int) -> None:
    batch, heads, length, depth = q.shape
    grid = triton.cdiv(depth, config["BV"]), batch * heads
    linear_attention_kernel[grid](q, *rest, length, depth, **config)
