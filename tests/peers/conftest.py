"""The options of the comparisons with PyTorch, and the `draw` that each of their rounds gets."""

import pytest
from drawing import Draw

import kiln


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="Kiln's device; PyTorch stays on the CPU")
    parser.addoption("--rounds", type=int, default=4, help="random problems for each op; types take turns")
    parser.addoption("--seed", type=int, default=0, help="for other problems")
    parser.addoption("--all-ops", action="store_true", help="all of PyTorch's op_db, rather than a sample")


def pytest_generate_tests(metafunc):
    if "draw" in metafunc.fixturenames:
        metafunc.parametrize("draw", range(metafunc.config.getoption("rounds")), indirect=True)


@pytest.fixture(scope="session")
def device(request):
    name = request.config.getoption("device")
    try:
        return kiln.default_backend(name).device
    except kiln.DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture
def draw(request, device):
    return Draw(
        kiln.default_backend(device), request.node.name, request.param, request.config.getoption("seed")
    )
