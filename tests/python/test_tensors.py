"""kiln.Tensor and kiln.Backend, beside NumPy. The ops' own numbers are left to the conformance suite."""

import copy
import gc
import inspect
import multiprocessing
import operator
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from arrays import GRID, assert_same

import kiln

Quantization = kiln.Quantization


def test_a_backend_describes_itself():
    backend = kiln.Backend("cpu", float_type=kiln.bfloat16, int_type=kiln.int32, bool_type=kiln.uint8)
    assert (backend.name, backend.device, backend.has_autodiff, backend.fusion) == (
        "jit<cpu>",
        "cpu",
        False,
        True,
    )
    x = kiln.arange(3, device=backend)
    assert (x.dtype, (x / 2).dtype, (x > 1).dtype, x.device) == (
        kiln.int32,
        kiln.bfloat16,
        kiln.uint8,
        backend,
    )
    assert kiln.zeros(1).device is kiln.default_backend() is kiln.default_backend("cpu")


def test_the_package_describes_itself(build):
    assert (build / "libkiln.so").resolve().name == f"libkiln.so.{kiln.__version__}"
    public = [value for name, value in vars(kiln).items() if callable(value) and name[0] != "_"]
    assert {value.__module__ for value in public} == {"kiln"}
    assert [str(inspect.signature(op)) for op in (kiln.exp, kiln.add)] == ["(x, /)", "(x1, x2, /)"]


def test_ops_are_lazy_and_fuse_until_switched_off():
    backend = kiln.Backend()
    x = kiln.asarray(GRID, device=backend)
    before = backend.counts.launches
    y = kiln.relu(x * 2 - 5)
    assert backend.counts.launches == before
    kiln.evaluate(y)
    assert backend.counts.launches == before + 1
    assert_same(y, np.maximum(GRID * 2 - 5, 0))
    backend.fusion = False
    y = x * 2 - 5
    assert backend.counts.launches == before + 3


def test_a_seed_repeats_the_stream(backend):
    def draw(seed):
        backend.seed(seed)
        return kiln.uniform(4, 10, 20, device=backend).tolist()

    assert draw(2**64 - 1) == draw(2**64 - 1) != draw(1)
    assert all(10 <= number < 20 for number in draw(3))


@pytest.mark.parametrize("dtype", kiln.DType)
def test_every_type_goes_in_and_out(on, dtype):
    array = GRID.astype(ml_dtypes.bfloat16 if dtype is kiln.bfloat16 else dtype.name)
    for x in on(array), on(array.tolist(), dtype):
        assert (x.dtype, x.shape, x.ndim, x.size, len(x)) == (dtype, (2, 3, 4), 3, 24, 2)
        assert x.tolist() == array.tolist()
        assert_same(x, array)
    assert dtype.itemsize == array.itemsize


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (True, kiln.bool),
        ([[1, True]], kiln.int64),
        ([np.True_, 2], kiln.int64),
        ([1, 2.5], kiln.float32),
        ([[], []], kiln.float32),
        (np.float16(1.5), kiln.float16),
        ([-(2**63), 2**63 - 1], kiln.int64),
    ],
)
def test_numbers_choose_a_type(on, data, dtype):
    assert (on(data).dtype, on(data).tolist()) == (dtype, data)


def test_asarray_takes_any_numpy_layout(on):
    records = np.zeros(GRID.shape, "i1,f4")
    records["f1"] = GRID
    for array in GRID.astype(">f4"), np.asfortranarray(GRID), records["f1"]:
        assert_same(on(array), GRID)


def test_a_tensor_converts_to_a_number_or_text(on):
    assert (float(on([1.5])), int(on(-2.5)), bool(on([[0]])), "abc"[on(1)]) == (1.5, -2, False, "b")
    assert on([2**64 - 1], kiln.uint64).item() == 2**64 - 1
    assert repr(on([1, 2])) == "kiln.Tensor([1, 2], dtype=kiln.int64, device='interp')"
    assert (f"{on(2 / 3):.2f}", 5 in on(GRID), -5 in on(GRID)) == ("0.67", True, False)
    assert GRID[on([1])].shape == (1, 3, 4)
    assert kiln.arange(on(3)).dtype == kiln.int64
    assert "shape=(100,)" in repr(on(range(100)))
    assert [row.tolist() for row in on([[1], [2]])] == [[1], [2]]
    assert np.asarray(on([1, 2]), "f8").tolist() == [1, 2]


@pytest.mark.parametrize(
    "name",
    [
        *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
        *("and_", "or_", "xor", "lshift", "rshift"),
        *("lt", "le", "gt", "ge", "eq", "ne"),
    ],
)
def test_operators(on, name):
    op, a, b = getattr(operator, name), np.array([[4], [8]]), np.array([1, 2, 4])
    assert op(on(a), on(b)).tolist() == op(a, b).tolist()
    assert op(on(a), 4).tolist() == op(a, 4).tolist()
    assert op(np.int8(3), on(b)).tolist() == op(3, b).tolist()


def test_unary_operators_and_matmuls(on):
    a = np.array([[1, -2, 3], [4, 5, -6]])
    for op in operator.neg, operator.pos, operator.abs, operator.invert, lambda x: x @ x.T, lambda x: x.mT:
        assert_same(op(on(a)), op(a))
    assert on(a) not in (None, "text")


MASK = GRID[:, :, 0] % 8 == 0
S = np.s_


@pytest.mark.parametrize(
    "key",
    [
        *(S[1], S[-1, 2, -4], S[()], S[...], S[None, ..., None, 1], S[np.int8(1)]),
        *(S[:, 1:], S[::-1, ::-2, 2::-1], S[:, 5:], S[:, -9::-1], S[..., 2**70 : -(2**70) : -3], S[:: 2**70]),
        *(S[[1, -2, 1]], S[:, []], S[[[]]], S[[0, 1], [[2], [0]]], S[[0, 1], :, [3, -1]], S[:, [1], [2, 3]]),
        *(S[MASK.tolist()], S[[True, False], 1:], S[:, [False] * 3]),
        *(MASK, S[:, np.array([[2], [-3]], "i1")], S[np.array([1], "u8"), :, np.array([3, 0])]),
    ],
    ids=str,
)
def test_subscripts(on, key):
    assert_same(on(GRID)[key], GRID[key])


def test_an_index_tensor_of_rank_0_counts_as_an_integer(on):
    assert_same(on(GRID)[on(1), :, [3, 0]], GRID[1][:, [3, 0]])
    x = on([1, 2, 3])
    x[kiln.argmax(x)] = 0
    assert x.tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (S[1], 7),
        (S[:, 1], GRID[:, 2] * 2),
        (S[None, ..., ::-2], [1, 2]),
        (S[0, 1, 2], -1),
        (S[0, 1], GRID[1:, 2:]),
        (S[:], GRID[None] * 2),
        (MASK.tolist(), 5),
        (MASK.tolist(), GRID[1, 2:]),
        (MASK, -GRID[0]),
        (GRID > 20, [-1, -2, -3]),
        (GRID > 99, []),
        (S[:, [True, False, True]], -GRID[:, 1:]),
        (S[::-1, [True, False, True], 1:], -GRID[:, :1, 1:]),
        (S[1:, ..., GRID[0, 0] > 1], 9),
    ],
)
def test_assignment_changes_a_tensor_and_its_views(on, key, value):
    x, expected = on(GRID), GRID.copy()
    view, others = x[...], (+x, x + 0, copy.copy(x), copy.deepcopy(x))
    x[key], expected[key] = value if isinstance(value, int) else on(value), value
    assert_same(x, expected)
    assert_same(view, expected)
    for other in others:
        assert_same(other, GRID)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift"]
)
def test_an_operator_in_place_changes_a_tensor_and_its_views(on, name):
    first, other = np.array([[5, 6], [7, 8]], "i4"), np.array([[1, 2], [3, 2]], "i8")
    x, update = on(first), getattr(operator, f"i{name}")
    view, expected = x.T, first.copy()
    assert update(x, on(other)) is x
    assert_same(view, update(expected, other).T)
    assert update(view, on(other)) is view
    assert_same(x, update(expected.T, other).T)


def test_an_operator_in_place_keeps_the_type_and_the_shape(on):
    halves, counts = on([1, 3], kiln.float16), on([1, 3])
    halves /= on([2.0], kiln.float64)
    assert_same(halves, np.float16([0.5, 1.5]))
    with pytest.raises(kiln.ArgumentError, match=r"divide in place: .*kiln.float32.*kiln.int64"):
        counts /= 2
    with pytest.raises(kiln.ArgumentError, match=r"add in place: .*\(2, 2\).*\(2,\)"):
        counts += on([[1], [2]])
    assert counts.tolist() == [1, 3]


def test_assignment_reuses_the_memory(backend, on):
    cache = on(GRID)
    before = backend.counts.reuses
    cache[:, 1] = 0
    kiln.evaluate(cache)
    assert backend.counts.reuses == before + 1


@pytest.mark.parametrize(
    ("name", "arguments", "names"),
    [
        ("sum", (), {"axis": (0, -1), "keepdims": True}),
        ("sum", (), {"axis": ()}),
        ("mean", (), {"axis": 1}),
        ("argmax", (), {}),
        ("var", (), {"axis": 0, "correction": 1}),
        ("cumulative_sum", (), {"axis": 1, "include_initial": True}),
        ("clip", (), {"max": 5}),
        ("reshape", ((4, -1),), {}),
        ("permute_dims", ((2, 0, 1),), {}),
        ("flip", (), {"axis": (0, 2)}),
        ("expand_dims", (), {"axis": -1}),
        ("repeat", (2,), {"axis": 1}),
        ("repeat", (2,), {}),
        ("tile", ((2, 1),), {}),
    ],
)
def test_array_api_keywords(on, name, arguments, names):
    assert_same(
        getattr(kiln, name)(on(GRID), *arguments, **names), getattr(np, name)(GRID, *arguments, **names)
    )


def test_ops_on_and_to_several_tensors(on):
    parts = kiln.split(on(GRID), 3, dim=-1)
    assert [part.shape[-1] for part in parts] == [3, 1]
    assert_same(kiln.concat(parts, axis=2), GRID)
    assert len(kiln.split(on(range(50)), [1] * 50)) == 50
    best = kiln.topk(on([3, 9, 1, 7]), 2)
    assert (best.values.tolist(), best.indices.tolist()) == ([9, 7], [1, 3])
    assert [axis.tolist() for axis in kiln.nonzero(on([[0, 1], [1, 1]]))] == [[0, 1, 1], [1, 0, 1]]


def test_scatter_add_does_not_broadcast_its_index(on):
    assert kiln.scatter_add(on([[0, 0], [0, 0]]), 1, on([[1]]), on([[5, 6]])).tolist() == [[0, 5], [0, 0]]


def test_options_reach_the_spatial_ops(on):
    x, weight = on([[1.0, 2, 3, 4, 5]]), on([[[1.0, 10]]])
    assert kiln.conv1d(x, weight, on([0.5]), stride=2, padding=1).tolist() == [[10.5, 32.5, 54.5]]
    assert kiln.conv1d(x, weight, padding="same").tolist() == [[21, 32, 43, 54, 5]]
    assert kiln.conv_transpose1d(x[:, :2], weight, dilation=2).tolist() == [[1, 2, 10, 20]]
    values, indices = kiln.max_pool1d(x, 2, ceil_mode=True, return_indices=True)
    assert (values.tolist(), indices.tolist()) == ([[2, 4, 5]], [[1, 3, 4]])
    assert kiln.avg_pool1d(x, 2, padding=1, count_include_pad=False).tolist() == [[1, 2.5, 4.5]]
    assert kiln.interpolate(x[None, :, :2], 3, mode="linear", align_corners=True).tolist() == [[[1, 1.5, 2]]]
    assert kiln.unfold(x[None], np.array([1, 4])).tolist() == [[1, 2], [2, 3], [3, 4], [4, 5]]
    assert (kiln.conv2d.__name__, list(inspect.signature(kiln.conv2d).parameters)[1]) == ("conv2d", "weight")


def test_the_two_causal_masks(on):
    q, k, v = on([[1.0]]), on([[0.0], [9.0]]), on([[2.0], [4.0]])
    assert kiln.attention(q, k, v, causal=True, scale=0).tolist() == [[3]]
    assert kiln.scaled_dot_product_attention(q, k, v, is_causal=True).tolist() == [[2]]


@pytest.mark.parametrize("scheme", [Quantization(), Quantization(8, True, 1), Quantization(4, False, 2, 2)])
def test_quantized_parts_go_out_and_in(on, scheme):
    quantized = kiln.quantize(on(GRID), scheme)
    parts = kiln.to_quantized_parts(quantized)
    assert (parts.scheme, parts.zero_point is None) == (scheme, not scheme.affine)
    assert_same(parts.scale, kiln.calibrate(on(GRID), scheme)[0].numpy())
    values = kiln.dequantize(kiln.from_quantized_parts(*parts))
    assert (quantized.is_quantized, values.is_quantized) == (True, False)
    np.testing.assert_allclose(values.numpy(), GRID, atol=0.501 * parts.scale.numpy().max())


def test_from_dlpack_shares_and_asarray_copies():
    array = GRID.copy()[::-1, :, ::2]
    shared, copied = kiln.from_dlpack(array), kiln.asarray(array)
    array += 1
    assert_same(shared, array)
    assert_same(copied, array - 1)
    assert np.shares_memory(np.from_dlpack(shared, copy=False), array)
    assert not np.shares_memory(np.from_dlpack(shared, copy=True), array)
    assert min(np.from_dlpack(shared).strides) > 0


def test_imported_memory_lasts_while_needed_and_is_never_written(backend):
    array = np.ones(4, "f4")
    owner, total = weakref.ref(array), kiln.from_dlpack(array, device=backend) + 1
    view = array[:]
    del array
    assert (total.tolist(), view.tolist()) == ([2] * 4, [1] * 4)
    del view, total
    gc.collect()
    assert owner() is None


def test_exported_memory_outlives_its_tensor():
    array = np.from_dlpack(kiln.asarray(GRID, device=kiln.Backend()))
    gc.collect()
    kiln.asarray(-GRID)
    np.testing.assert_array_equal(array, GRID)


def test_shared_memory_is_read_only_and_a_copy_is_not(kernels):
    x, add = kiln.asarray([1.0, 2.0]), kiln.load(kernels / "add.kiln").add
    shared, copied = np.from_dlpack(x), np.from_dlpack(x, copy=True)
    with pytest.raises(ValueError, match="read-only"):
        shared += 5
    with pytest.raises(kiln.ArgumentError, match="read-only"):
        add(x, x, shared)
    add(x, x, copied)
    add.tune(copied, copied, x)
    assert (x.tolist(), copied.tolist()) == ([1, 2], [2, 4])


def test_dlpack_before_version_1(on):
    class Old:
        def __init__(self, array):
            self.__dlpack__ = lambda stream=None: array.__dlpack__()
            self.__dlpack_device__ = array.__dlpack_device__

    assert_same(kiln.from_dlpack(Old(on(GRID))), GRID)
    x = kiln.asarray(GRID)
    assert not np.shares_memory(np.from_dlpack(Old(x)), np.from_dlpack(x))
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)


def test_a_kernel_applies_to_tensors(kernels, on):
    add, x = kiln.load(kernels / "add.kiln").add, on([1.0, 2.0])
    total = add.apply(x, x * 10, z=kiln.empty(2, device=x.device))
    assert (total + 1).tolist() == [12, 23]
    scale = kiln.compile(
        "kernel k(inout x: f32[N], out y: i32[], s: f32) const C = 1 grid 1 { x[0] *= s; y[] = C }"
    ).k
    scaled, constant = scale.apply(x, on(0, kiln.int32), 5, C=7)
    assert (scaled.tolist(), constant.item(), x.tolist()) == ([5, 2], 7, [1, 2])
    with pytest.raises(TypeError, match=r"cannot write to the kiln.Tensor 'z'; use its apply"):
        add(x, x, x)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("x + x[..., :3]", kiln.ArgumentError, r"add.*\[2, 3, 4\].*\[2, 3, 3\]"),
        ("kiln.sum(x, axis=3)", kiln.ArgumentError, r"sum.*\[2, 3, 4\]"),
        ("kiln.sum(x, axis=2**32)", kiln.ArgumentError, "too large"),
        ("kiln.split(x, [1, 2])", kiln.ArgumentError, "split"),
        ("x + kiln.zeros(4)", kiln.ArgumentError, "backend"),
        ("x + GRID", TypeError, "convert it with kiln.asarray"),
        ("GRID + x", TypeError, "convert it with kiln.asarray"),
        ("x == GRID", TypeError, "convert it with kiln.asarray"),
        ("kiln.exp('1')", TypeError, r"exp\(\) takes a kiln.Tensor or a number"),
        ("kiln.exp(1.0)", TypeError, "at least one kiln.Tensor"),
        ("kiln.add(x)", TypeError, "takes 2 arguments"),
        ("kiln.reshape(x, (2.0, 12))", TypeError, "takes an integer"),
        ("kiln.concat([x, None])", TypeError, "NoneType"),
        ("kiln.zeros(3, dtype='f4')", TypeError, "such as kiln.float32"),
        (
            "kiln.zeros(3, dtype=GRID.dtype.type)",
            TypeError,
            "such as kiln.float32, not <class 'numpy.float32'>",
        ),
        ("kiln.arange(5, kiln.float32)", TypeError, "DType"),
        ("kiln.normal(3, kiln.float16)", TypeError, "DType"),
        ("kiln.full(2, kiln.float32)", TypeError, "DType"),
        ("kiln.zeros(-1)", kiln.ArgumentError, "zeros"),
        ("kiln.zeros(1, device='abacus')", kiln.DeviceError, "abacus"),
        ("kiln.Tensor()", TypeError, "cannot create"),
        ("kiln.asarray([[1], [2, 3]])", kiln.ArgumentError, "differ in length"),
        ("kiln.asarray([[[[[[[[[1]]]]]]]]])", kiln.LimitError, "8 axes"),
        ("kiln.asarray([300], dtype=kiln.int8)", OverflowError, "300 does not fit i8"),
        ("kiln.asarray([-1], dtype=kiln.uint64)", OverflowError, "does not fit"),
        ("kiln.asarray([2**63])", OverflowError, "does not fit"),
        ("kiln.asarray([2**70])", OverflowError, "does not fit"),
        ("kiln.asarray(['1'])", TypeError, "number"),
        ("kiln.asarray(GRID * 1j)", kiln.ArgumentError, "complex"),
        ("kiln.asarray(GRID.astype(object))", kiln.ArgumentError, "no type for NumPy's object"),
        ("kiln.argmax(x) + 2**64", OverflowError, "add: 18446744073709551616 does not fit"),
        ("kiln.uniform(1, -(2**53) - 1, 0, dtype=kiln.int64)", kiln.ArgumentError, "9007199254740993"),
        ("x[[0, 1], [0, 1, 2]]", IndexError, r"\[2\] and \[3\] do not broadcast"),
        ("kiln.from_dlpack([1])", TypeError, "__dlpack__"),
        ("bool(x)", kiln.ArgumentError, "not one number"),
        ("x[2]", IndexError, "out of range"),
        ("x[0, 0, 0, 0]", IndexError, "too many"),
        ("x[1.0]", IndexError, "a subscript is"),
        ("x[[True]]", IndexError, "does not fit"),
        ("x[[2]] = 1", IndexError, "index 2 is out of range"),
        ("kiln.gelu(x, 'fast')", kiln.ArgumentError, "one of 'none', 'tanh'"),
        ("kiln.layer_norm(x, (3,))", kiln.ArgumentError, "does not end in"),
        ("kiln.max_pool1d(x, 2, stride=0)", kiln.ArgumentError, "max_pool: stride must be positive"),
        ("kiln.max_pool1d(x, (2, 2))", kiln.ArgumentError, "kernel_size is"),
        ("kiln.interpolate(x, scale_factor=1.1)", kiln.ArgumentError, "recompute_scale_factor"),
        ("kiln.stack([x, x[1:]])", kiln.ArgumentError, r"stack.*\(2, 3, 4\), \(1, 3, 4\)"),
        ("kiln.nonzero(x[0, 0, 0])", kiln.ArgumentError, "no axis"),
        ("kiln.scatter_add(x, 0, kiln.argsort(x[:, :1]), x[:, :0])", kiln.ArgumentError, "scatter_add"),
        ("kiln.conv3d(x, x)", kiln.ArgumentError, "conv3d: the input needs 4 or 5 axes"),
        ("kiln.to_quantized_parts(x)", kiln.ArgumentError, "quantized"),
    ],
)
def test_errors_name_their_cause_and_leak_nothing(on, code, error, message):
    x = on(GRID)
    names = {"kiln": kiln, "x": x, "GRID": GRID}
    references = sys.getrefcount(x), sys.getrefcount(x.device)
    with pytest.raises(error, match=message):
        exec(code, names)
    assert (sys.getrefcount(x), sys.getrefcount(x.device)) == references
    assert_same(x, GRID)


def test_threads_share_a_backend(backend):
    def work(n):
        return kiln.sum(kiln.from_dlpack(GRID * n, device=backend) + 1).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(64))) == [276 * n + 24 for n in range(64)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_an_op_goes_on():
    x, done = kiln.ones((500, 500), device=kiln.Backend("cpu")), threading.Event()

    def work():
        assert kiln.sum(x * 2).item() == 500_000

    def keep_busy():
        while not done.is_set():
            work()

    work()
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for _ in range(10):
                child = multiprocessing.get_context("fork").Process(target=work)
                child.start()
                child.join(30)
                child.kill()
                assert child.exitcode == 0
        finally:
            done.set()
        busy.result()
