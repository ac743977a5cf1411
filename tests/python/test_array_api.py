"""The array API's own rules, beside NumPy. docs/python.md tells how to run the standard's whole suite."""

import array
import ctypes
import itertools

import numpy as np
import pytest
from arrays import GRID, assert_same

import kiln


def test_a_tensor_leads_to_the_namespace(on):
    assert on(1).__array_namespace__() is on(1).__array_namespace__(api_version="2023.12") is kiln
    assert kiln.__array_api_version__ == "2025.12"
    assert (kiln.e, kiln.pi, kiln.inf, kiln.newaxis) == (np.e, np.pi, np.inf, None)
    assert kiln.nan != kiln.nan
    assert complex(on(1.5)) == 1.5


def test_the_namespace_describes_itself():
    info = kiln.__array_namespace_info__()
    assert info.default_device() is kiln.zeros(1).device
    assert info.default_device() in info.devices()
    assert kiln.zeros([1] * info.capabilities()["max dimensions"]).ndim == 8
    assert info.dtypes(kind=("bool", "real floating")) == {
        name: getattr(kiln, name) for name in ("bool", "float32", "float64")
    }
    narrow = kiln.Backend("interp", float_type=kiln.float16, int_type=kiln.int32)
    assert list(info.default_dtypes(device=narrow).values()) == [kiln.float16, kiln.int32, kiln.int32]
    assert kiln.result_type(kiln.zeros(1, dtype=kiln.int8, device=narrow), 0.5) is kiln.float16


def test_result_type_is_what_ops_give(on):
    def outcome(function, *operands):
        try:
            return function(*operands)
        except kiln.ArgumentError:
            return "none"

    tensors = [on([], dtype) for dtype in kiln.DType]
    for x, y in itertools.product(tensors, [*tensors, True, 1, 0.5]):
        assert outcome(kiln.result_type, x, y) == outcome(lambda x, y: (x + y).dtype, x, y)


def test_can_cast_keeps_every_value():
    def targets(dtype):
        return " ".join(to.name for to in kiln.DType if kiln.can_cast(dtype, to))

    assert targets(kiln.uint16) == "int32 int64 uint16 uint32 uint64 float32 float64"
    assert targets(kiln.int64) == "int64"
    assert targets(kiln.bfloat16) == "bfloat16 float32 float64"
    assert kiln.iinfo(kiln.uint64).max == 2**64 - 1


@pytest.mark.parametrize(
    "code",
    [
        "xp.eye(3, 4, k=-1, dtype=xp.int8, **place)",
        "xp.eye(2, k=2**40, dtype=xp.bool, **place)",
        "xp.linspace(-1, 1, 11, dtype=xp.float64, **place)",
        "xp.linspace(0.1, 0.7, 7, endpoint=False, dtype=xp.float64, **place)",
        "xp.linspace(3, 9, 1, dtype=xp.float32, **place)",
        "xp.arange(2**62 + 7, 2**62, -3, **place)",
        "xp.tril(x > 5, k=-1)",
        "xp.triu(x, k=2)",
        "xp.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0])[1]",
        "xp.full_like(x, 3, dtype=xp.uint8)",
        "xp.expand_dims(x, (-1, 1))",
        "xp.moveaxis(x, (0, 2), (1, 0))",
        "xp.roll(x, -5)",
        "xp.roll(x, 1, axis=(0, 2, 2))",
        "xp.unstack(x, axis=-2)[2]",
        "xp.broadcast_arrays(x[0, 0], x[..., :1])[0]",
        "xp.count_nonzero(x % 3, axis=(0, 2), keepdims=True)",
        "xp.std(x[:, :2], axis=1)",
        "xp.diff(x * x, axis=1, n=2, prepend=x[:, :1])",
        "xp.diff(x > 5, n=9)",
        "xp.tensordot(x, x[0])",
        "xp.tensordot(x[0, 0], x[1, 1], axes=0)",
        "xp.tensordot(x, x, axes=([2, 0], [-1, 0]))",
        "xp.vecdot(x, x[0], axis=-2)",
    ],
)
def test_compositions(backend, on, code):
    expected = eval(code, {"xp": np, "x": GRID, "place": {}})
    assert_same(eval(code, {"xp": kiln, "x": on(GRID), "place": {"device": backend}}), expected)


def test_nothing_overflows_on_the_way(backend, on):
    assert kiln.linspace(-1.5e308, 1.5e308, 3, dtype=kiln.float64, device=backend).tolist() == [
        -1.5e308,
        0,
        1.5e308,
    ]
    assert kiln.std(on([-1000, 1000], kiln.float16)).item() == 1000
    assert kiln.vecdot(on([300, 300], kiln.float16), on([300, -299], kiln.float16)).item() == 300
    assert kiln.arange(2**64 - 2, 2**64, dtype=kiln.uint64, device=backend).tolist() == [2**64 - 2, 2**64 - 1]


def test_compositions_stay_lazy_and_fuse(backend):
    before = backend.counts.launches
    rows, columns = kiln.meshgrid(*[kiln.linspace(0, 1, 3, device=backend)] * 2, indexing="ij")
    y = kiln.tril(rows + 2 * columns) + kiln.eye(3, device=backend)
    assert backend.counts.launches == before
    assert y.tolist() == [[1, 0, 0], [0.5, 2.5, 0], [1, 2, 4]]
    assert backend.counts.launches == before + 1


@pytest.mark.parametrize(
    ("code", "is_shared"),
    [
        *[(f"kiln.{name}(x)", False) for name in ("asarray", "positive", "real", "conj")],
        ("kiln.asarray(x, copy=True)", False),
        ("kiln.asarray(x, copy=False, dtype=x.dtype, device=x.device)", True),
        ("kiln.astype(x, x.dtype)", False),
        ("kiln.astype(x, x.dtype, copy=False)", True),
        ("kiln.astype(x, x.dtype, copy=False, device='cpu')", False),
        ("kiln.reshape(x, -1, copy=True)", False),
        ("kiln.reshape(x, -1, copy=False)", True),
        ("kiln.expand_dims(x, ())", True),
        ("kiln.moveaxis(x, 0, 1)", True),
        ("kiln.unstack(x)[0]", True),
        ("kiln.as_strided(x, (2, 2), (5, 1))", True),
        ("kiln.as_strided_scatter(x, 1, 2, 5)", False),
        ("kiln.roll(x, 0)", False),
        ("kiln.roll(x, 2, axis=0)", False),
        ("kiln.diff(x, n=0)", False),
        ("kiln.meshgrid(x[0, 0], x[0, 0])[0]", False),
    ],
)
def test_what_shares_writes(on, code, is_shared):
    x = on(GRID)
    result = eval(code)
    result[...] = -1
    assert (x[0, 0, 0].item() == -1) == is_shared


def test_asarray_shares_only_when_told_to():
    source = GRID.copy()
    shared, copied = kiln.asarray(source, copy=False), kiln.asarray(source, copy=None)
    source += 1
    assert_same(shared, GRID + 1)
    assert_same(copied, GRID)


def test_asarray_stacks_tensors_in_lists(backend, on):
    x = on(GRID)
    assert_same(kiln.asarray([[x[0, 0], x[1, 2]]]), GRID[[[0, 1]], [0, 2]])
    mixed = kiln.asarray([on(3, kiln.int8), 0.5])
    assert (mixed.device, mixed.dtype, mixed.tolist()) == (backend, kiln.float32, [3, 0.5])


def test_asarray_takes_buffers(on):
    for buffer in b"ab", array.array("h", [-1, 2]), memoryview(GRID[:, ::2]), (ctypes.c_double * 2)(1, 2):
        assert_same(on(buffer), np.asarray(memoryview(buffer)))
    with pytest.raises(OverflowError, match="200 does not fit i8"):
        on(bytes([200]), kiln.int8)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("x.__array_namespace__(api_version='2020.10')", ValueError, "one of 2021.12, .*, not '2020.10'"),
        ("x.to_device('cpu', stream=7)", kiln.ArgumentError, "to_device: .*default stream"),
        ("kiln.finfo(kiln.int8)", kiln.ArgumentError, "finfo: kiln.int8 is no float type"),
        ("kiln.iinfo(x)", kiln.ArgumentError, "iinfo: kiln.float32 is no integer type"),
        ("kiln.isdtype(x.dtype, 'float')", kiln.ArgumentError, "isdtype: a kind is one of"),
        ("kiln.result_type(1, 2.0)", kiln.ArgumentError, "result_type: .*tensor or type"),
        ("kiln.result_type(kiln.uint64, kiln.int8)", kiln.ArgumentError, "result_type: .*no common type"),
        ("kiln.can_cast('f4', x.dtype)", TypeError, "such as kiln.float32"),
        ("kiln.asarray([x, 1])", kiln.ArgumentError, r"asarray: .*differ in shape: \[\(\), \(2, 3, 4\)\]"),
        ("kiln.asarray([1], copy=False)", ValueError, "asarray: copy=False needs"),
        ("kiln.asarray(x, dtype=kiln.int8, copy=False)", ValueError, "asarray: .*kiln.int8 without a copy"),
        ("kiln.asarray(x, device='cpu', copy=False)", ValueError, "asarray: .*backend without a copy"),
        ("kiln.asarray(memoryview(GRID.astype('>f4')))", kiln.ArgumentError, "asarray: .*format '>f'"),
        ("kiln.reshape(x.mT, -1, copy=False)", ValueError, r"reshape: .*\(2, 4, 3\) needs a copy"),
        (
            "kiln.arange(2**63 - 1, 2**63 + 1)",
            kiln.ArgumentError,
            "arange: 9223372036854775808 does not fit i64",
        ),
        ("kiln.zeros_like(GRID)", TypeError, r"zeros_like\(\) takes a kiln.Tensor"),
        ("kiln.eye(2, -1)", kiln.ArgumentError, "eye: n_cols must not be negative"),
        ("kiln.linspace(0, 1, 2.0)", TypeError, r"linspace\(\) takes an integer for num"),
        (
            "kiln.linspace(0, 1e5, 2, dtype=kiln.float16)",
            kiln.ArgumentError,
            "linspace: 100000.0 does not fit f16",
        ),
        ("kiln.tril(x[0, 0])", kiln.ArgumentError, r"tril: .*two axes.*\(4,\)"),
        ("kiln.meshgrid(x)", kiln.ArgumentError, "meshgrid: it takes vectors"),
        ("kiln.expand_dims(x, 4)", IndexError, "expand_dims: axis 4 is out of range"),
        ("kiln.expand_dims(x, -5)", kiln.ArgumentError, "expand_dims: axis -5 is out of range"),
        ("kiln.moveaxis(x, (0, -3), (1, 2))", kiln.ArgumentError, "moveaxis: an axis repeats"),
        ("kiln.moveaxis(x, 0, (1, 2))", kiln.ArgumentError, "moveaxis: .*differ in number"),
        ("kiln.matrix_transpose(x[0, 0])", kiln.ArgumentError, "matrix_transpose: .*two axes"),
        ("kiln.roll(x, (1, 2), axis=0)", kiln.ArgumentError, "roll: .*differ in number"),
        ("kiln.as_strided(x, (2, 2), (1,))", kiln.ArgumentError, "as_strided: .*differ in length"),
        ("kiln.as_strided(x, 9, 3)", kiln.ArgumentError, "as_strided"),
        ("kiln.evaluate(x, x, out=GRID)", kiln.ArgumentError, "evaluate: .*one array for each tensor"),
        ("kiln.unstack(x, axis=3)", kiln.ArgumentError, "unstack: axis 3"),
        (
            "kiln.broadcast_shapes((2, 3), (2,))",
            ValueError,
            "broadcast_shapes: .*axis -1 has the sizes 3 and 2",
        ),
        ("kiln.std(x, axis=3)", kiln.ArgumentError, "std: axis 3"),
        ("kiln.diff(x, prepend=x[0])", kiln.ArgumentError, "diff: the shapes .* do not join"),
        ("kiln.tensordot(x, x)", kiln.ArgumentError, "tensordot: .*differ in size"),
        ("kiln.tensordot(x, x, axes=4)", kiln.ArgumentError, "tensordot: .*4 axes"),
        ("kiln.tensordot(x[None, None], x[None], axes=0)", kiln.LimitError, "tensordot: .*rank of 9"),
        ("kiln.vecdot(x, x[..., :1])", kiln.ArgumentError, "vecdot: .*differ in size"),
        ("kiln.vecdot(x, x[:, :2])", kiln.ArgumentError, "vecdot: .*do not broadcast"),
    ],
)
def test_errors_name_the_op_and_the_cause(on, code, error, message):
    with pytest.raises(error, match=message):
        eval(code, {"kiln": kiln, "x": on(GRID), "GRID": GRID})
