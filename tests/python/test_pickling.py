"""Pickles and copies of tensors."""

import copy
import pickle

import numpy as np
import pytest
from arrays import GRID, assert_same

import kiln

SCHEMES = kiln.Quantization(), kiln.Quantization(8, True, 1), kiln.Quantization(4, False, 2, 2)


def reloaded(x, protocol=None):
    return pickle.loads(pickle.dumps(x, protocol))


@pytest.mark.parametrize("dtype", kiln.DType)
def test_every_type_and_view_comes_back(on, dtype):
    x = kiln.astype(on(GRID), dtype)
    views = x, x[1, 2, 3], x[:, :0], x.mT[::-1, 1::2], kiln.broadcast_to(x[0, 0], (2, 4))
    for protocol, view in enumerate(views, 1):
        loaded = reloaded(view, protocol)
        assert (loaded.dtype, loaded.device) == (dtype, kiln.default_backend("interp"))
        assert_same(loaded, view.numpy())


def test_the_bits_come_back(on):
    bits = np.uint32([0x80000000, 0x7FC01234, 0xFF800000, 1])
    assert reloaded(on(bits.view("f4"))).numpy().view("u4").tolist() == bits.tolist()


def test_a_view_keeps_only_its_own_elements_and_loads_apart(on):
    x = on(np.zeros(1000, "f4"))
    assert len(pickle.dumps(x[:2])) < 200
    base, view = reloaded((x, x[:2]))
    view += 1
    assert (base[0].item(), view.tolist()) == (0, [1, 1])


def test_the_elements_may_travel_apart_from_the_pickle(on):
    buffers = []
    stored = pickle.dumps(on(GRID), 5, buffer_callback=buffers.append)
    assert [bytes(buffer) for buffer in buffers] == [GRID.tobytes()]
    assert_same(pickle.loads(stored, buffers=buffers), GRID)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("duplicate", [reloaded, copy.copy, copy.deepcopy])
def test_a_quantized_tensor_stays_so(on, scheme, duplicate):
    x = kiln.quantize(on(GRID, kiln.float16), scheme)
    values, twin = x.numpy(), duplicate(x)
    assert kiln.to_quantized_parts(twin).scheme == scheme
    assert_same(twin, values)
    assert duplicate(x.mT).is_quantized
    for view in x.mT, x[1], x[..., 1:], x[::-1, :0], kiln.reshape(x, -1), kiln.broadcast_to(x, (2, *x.shape)):
        assert_same(duplicate(view), view.numpy())
    twin[0] = 7
    assert_same(x, values)


def test_backends_and_types(backend, on):
    model = copy.deepcopy({"device": backend, "weight": on(GRID)})
    assert model["device"] is model["weight"].device is backend
    assert reloaded((kiln.default_backend(), kiln.bfloat16)) == (kiln.default_backend(), kiln.bfloat16)
    with pytest.raises(TypeError, match="default one"):
        pickle.dumps(backend)


# This is as the first version with pickles wrote it. Every later version must load it.
STORED = (
    b"\x80\x04\x95\x81\x00\x00\x00\x00\x00\x00\x00\x8c\x04kiln\x94\x8c\x0c_load_tensor\x93\x94(\x8c\x05int16K\x01"
    b"K\x02\x86\x8c\x03cpu\x94C\x04\x01\x00\xfe\xfftRh\x00\x8c\x0f_load_quantized\x93(\x8c\x07floa"
    b"t32\x94(K\x08\x89NNth\x01(\x8c\x04int8K\x02\x85h\x02C\x02\x02\xfctRh\x01(h\x03)h\x02C\x04\x00\x00\x80"
    b">tRNtR\x86."
)


def test_the_stored_form_is_stable():
    x, quantized = pickle.loads(STORED)
    assert_same(x, np.int16([[1, -2]]))
    assert (quantized.is_quantized, quantized.tolist()) == (True, [0.5, -1])


def test_a_missing_device_falls_back_to_the_cpu(caplog):
    loaded, _ = pickle.loads(STORED.replace(b"cpu", b"tpu"))
    assert (loaded.device, loaded.tolist()) == (kiln.default_backend(), [[1, -2]])
    assert "pickled on tpu loads on the CPU" in caplog.text


@pytest.mark.parametrize(("dtype", "message"), [(b"int32", "has 4 bytes, not 8"), (b"int99", "type 'int99'")])
def test_a_damaged_pickle_is_refused(dtype, message):
    with pytest.raises(pickle.UnpicklingError, match=message):
        pickle.loads(STORED.replace(b"int16", dtype))
