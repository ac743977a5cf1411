"""Fixtures for the Python tests. KILN_BUILD_DIR names a build folder other than build/."""

import contextlib
import os
import pty
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("KILN_BUILD_DIR", ROOT / "build")).resolve()
sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["KILN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def kernels():
    return ROOT / "examples" / "kernels"


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Runs a built program in a scratch folder, which is also the test's, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, status=0, text=True, **options):
        command = [BUILD / name, *map(str, arguments)]
        options.setdefault("stderr", subprocess.PIPE)
        result = subprocess.run(command, stdout=subprocess.PIPE, text=text, check=False, **options)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs a script of bench/ in a scratch folder, which is also the test's, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, status=0, python=()):
        command = [sys.executable, *python, ROOT / "bench" / name, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


class Examples(NamedTuple):
    sources: Path
    programs: Path


@pytest.fixture(params=["present", "1.0.0"])
def examples(request):
    """The examples as they are, and as each release had them. All run on the present library."""
    if request.param == "present":
        return Examples(ROOT / "examples", BUILD)
    return Examples(ROOT / "tests/releases" / request.param / "examples", BUILD / "releases" / request.param)


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture
def symbols():
    """The symbols that a built library needs of others."""
    return lambda path: set(
        re.findall(r"U (\w+)", subprocess.check_output(["nm", "-Du", BUILD / path], text=True))
    )


@pytest.fixture
def python_output(tmp_path):
    """Runs a program in a new interpreter, with the test's own cache and no other program on its path.

    Returns the bytes of its standard output and error, which share a pipe or else a terminal.
    """

    def run(program, *, on_terminal=False, **variables):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PATH": str(tmp_path)}
        environment |= {"KILN_CACHE_DIR": str(tmp_path / "cache"), "TERM": "xterm", **variables}
        reader, writer = pty.openpty() if on_terminal else os.pipe()
        child = subprocess.Popen(
            [sys.executable, "-c", program], stdout=writer, stderr=writer, env=environment
        )
        os.close(writer)
        output = b""
        with contextlib.suppress(OSError):  # with which a terminal ends
            while chunk := os.read(reader, 4096):
                output += chunk
        os.close(reader)
        assert child.wait() == 0, output.decode()
        return output

    return run
