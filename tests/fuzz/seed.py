"""Writes the first inputs of each libFuzzer target into FOLDER/<target>/."""

import re
import sys
from pathlib import Path


def kernels() -> list[bytes]:
    """Each kernel of the repository by itself, with the functions that it calls."""
    seeds = []
    for path in sorted(Path(__file__).parents[2].glob("[et]*/**/*.kiln")):
        text = re.sub(r"\$\w+", lambda name: "f32" if len(name[0]) == 2 else "8", path.read_text())
        routines = re.findall(r"^((kernel|fn) (\w+).*?^})", re.sub("#.*", "", text), re.M | re.S)
        for kernel, kind, _ in routines:
            if kind == "kernel":
                called = [source for source, other, name in routines if other == "fn" and name in kernel]
                seeds.append("\n".join([*called, kernel]).encode())
    return seeds


def array(version: int, element: str, is_fortran: bool, shape: tuple[int, ...]) -> bytes:
    header = repr({"descr": element, "fortran_order": is_fortran, "shape": shape}).encode()
    size = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + size + header + bytes(range(96))


SEEDS = {
    "source": kernels(),
    "npy": [array(1, "<f4", False, (3, 4)), array(2, ">i2", True, (2, 3, 4)), array(3, "|b1", False, ())],
    "cache": [bytes([change, 1, 0, 0, 1] * 4) for change in range(4)],
}

for target, seeds in SEEDS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
