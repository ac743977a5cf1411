"""Loading kernels, and listing devices."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from . import _kiln
from ._kiln import Kernel

__all__ = ["EXAMPLES", "Device", "Kernel", "Module", "compile", "devices", "load"]

EXAMPLES = Path(__file__).with_name("examples")
"""The folder of the example kernels, such as "matmul.kiln"."""

_MAX_SOURCE_BYTES = 16 << 20


class Module:
    """The kernels of one source file, as attributes. `vars(module)` maps their names to them."""

    def __init__(self, kernels: dict[str, Kernel]) -> None:
        vars(self).update(kernels)

    def __repr__(self) -> str:
        return f"<kiln.Module with {', '.join(vars(self)) or 'no kernel'}>"

    if TYPE_CHECKING:  # at run time, this would slow every lookup

        def __getattr__(self, name: str) -> Kernel: ...


def compile(
    text: str | bytes,
    name: str = "<string>",
    *,
    full_precision: bool = False,
    fast: bool = False,
    interpret: bool = False,
) -> Module:
    """Parses kernel source, which errors call `name`. A kernel's first launch compiles and tunes it.

    `full_precision` computes in at least 32 bits; `fast` allows TF32, contraction, flushing and approximate
    division; `interpret` runs arrays in host memory through the reference interpreter.
    """
    source = text.encode() if isinstance(text, str) else text
    return Module(_kiln.parse(os.fsencode(name), source, False, full_precision, fast, interpret))


def load(
    path: str | os.PathLike[str], *, full_precision: bool = False, fast: bool = False, interpret: bool = False
) -> Module:
    """As `compile`, on the contents of a file, which unlike text may import others."""
    with Path(path).open("rb") as file:
        source = file.read(_MAX_SOURCE_BYTES + 1)  # enough for the parser to refuse
    return Module(_kiln.parse(os.fsencode(path), source, True, full_precision, fast, interpret))


@dataclass(frozen=True)
class Device:
    name: str
    model: str | None
    features: str | None
    memory: int
    """In bytes."""
    unavailable: str | None
    """Why it cannot be used, or None if it can."""


def devices() -> list[Device]:
    """The built-in devices, usable or not."""
    return [Device(*facts) for facts in _kiln.devices()]
