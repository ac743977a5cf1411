"""The 8-bit floats, beside ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import kiln

TYPES = {"f8e4m3": ml_dtypes.float8_e4m3fn, "f8e5m2": ml_dtypes.float8_e5m2}
COPY = (
    "kernel copy(x: {}[N], out y: {}[N]) grid cdiv(N, 64) {{ y[pid(0) * 64 +: 64] = x[pid(0) * 64 +: 64] }}"
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(1 << 8 * size, dtype=f"u{size}").view(dtype)


def assert_same(got, wanted):
    """Any NaN matches any other, and zeros have their signs."""
    assert got.dtype == wanted.dtype
    got, wanted = got.astype("f8"), wanted.astype("f8")
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("interpret", [False, True])
@pytest.mark.parametrize("name", TYPES)
def test_every_cast(name, interpret):
    """Each tie between two numbers is an f16, so those and their neighbours in f32 meet every rounding."""
    dtype, halves = TYPES[name], every(np.float16).astype("f4")
    singles = np.concatenate([halves, *(np.nextafter(halves, np.float32(end)) for end in (-np.inf, np.inf))])
    others = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "i8": np.int8, "i16": np.int16, **TYPES}
    casts = [(other, every(each), name, dtype) for other, each in others.items()]
    casts += [
        ("f32", singles, name, dtype),
        (name, every(dtype), "f32", "f4"),
        (name, every(dtype), "f64", "f8"),
    ]
    casts += [(name, every(dtype), other, others[other]) for other in ("f16", "bf16")]
    for source, x, target, result in casts:
        y = np.empty(x.shape, result)
        kiln.compile(COPY.format(source, target), interpret=interpret).copy(x, y)
        assert_same(y, x.astype("f4").astype(result))


@pytest.mark.parametrize("dtype", TYPES.values())
def test_tensors(dtype):
    x = every(dtype)
    tensor, limits = kiln.asarray(x), ml_dtypes.finfo(dtype)
    assert tensor.dtype.name == x.dtype.name and tensor.dtype.itemsize == 1
    assert_same(tensor.numpy(), x)
    assert_same(kiln.from_dlpack(tensor * tensor[::-1]).numpy(), x * x[::-1])
    own = kiln.finfo(tensor)
    assert (own.max, own.eps, own.smallest_normal) == (limits.max, limits.eps, limits.smallest_normal)
    assert kiln.asarray([own.max], dtype=tensor.dtype).tolist() == [own.max]
    with pytest.raises(OverflowError, match="does not fit f8e"):
        kiln.asarray([1.1 * own.max], dtype=tensor.dtype)


def test_e4m3_takes_no_infinity():
    with pytest.raises(OverflowError, match="inf does not fit f8e4m3"):
        kiln.asarray([np.inf], dtype=kiln.float8_e4m3fn)
    with pytest.raises(kiln.ArgumentError, match="inf does not fit f8e4m3"):
        kiln.full(2, -np.inf, dtype=kiln.float8_e4m3fn)


def test_the_two_meet_in_float16():
    a, b = (kiln.asarray(np.full((2, 2), 3, dtype)) for dtype in TYPES.values())
    assert (a + b).dtype == (a @ b).dtype == kiln.result_type(a, b) == kiln.float16
    assert kiln.scaled_matmul(a, b, 0.5, kiln.asarray([[1.0, 2.0]])).tolist() == [[9, 18], [9, 18]]
