#!/usr/bin/env python3
"""Runs kiln-bench's workloads from Python, beside PyTorch, torch.compile and Triton."""

import argparse
import importlib.util
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Row:
    name: str
    kind: str
    """One of "speed", "launch", "compile" and "tune"."""
    workload: str
    scores: dict[str, float | str] = field(default_factory=dict)
    flops: float = 0
    bytes: float = 0

    @property
    def failed(self) -> bool:
        return isinstance(self.scores["Kiln"], str)

    def describe(self, score: float | str) -> str:
        if isinstance(score, str):
            return f"FAILED ({score})"
        if self.flops:
            rate = self.flops / score
            return f"{rate * 1e-12:.1f} TFLOP/s" if rate >= 1e13 else f"{rate * 1e-9:.1f} GFLOP/s"
        if self.bytes:
            return f"{self.bytes / score * 1e-9:.1f} GB/s"
        return f"{score * 1e3:.1f} ms" if score >= 1e-3 else f"{score * 1e6:.2f} us"

    def __str__(self) -> str:
        own, peers = self.scores["Kiln"], {name: self.scores[name] for name in self.scores if name != "Kiln"}
        times = [score for name, score in peers.items() if isinstance(score, float) and "Kiln" not in name]
        ratio = f"{min(times) / own:.2f}x" if times and isinstance(own, float) else ""
        others = "  ".join(f"{name}: {self.describe(score)}" for name, score in peers.items())
        return f"{self.name:38} {self.describe(own):>15} {ratio:>8}  {others}"


def kiln_bench(options: argparse.Namespace, *arguments: str) -> str:
    command = [options.build / "kiln-bench", "--device", options.device, *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if not result.stdout:
        sys.exit(result.returncode)
    return result.stdout


def plan_rows(options: argparse.Namespace) -> list[Row]:
    def workloads(*words: str) -> list[Row]:
        names = kiln_bench(options, "--list", *words).splitlines()
        return [Row(name, "speed", name) for name in names if re.fullmatch(r"\w+ \w+ [\dx]+", name)]

    type_name = "f32" if options.device == "cpu" else "bf16"
    standard = [
        *workloads(),
        Row("launch from Python", "launch", "add f32 16"),
        Row("compile an elementwise kernel", "compile", f"bias_gelu {type_name} 64x4096"),
        Row("compile a row kernel", "compile", f"softmax {type_name} 64x4096"),
        Row("compile a dot kernel", "compile", f"matmul {type_name} 256x256x256"),
        Row("first matmul, with tuning", "tune", f"matmul {type_name} 1024x1024x1024"),
    ]
    added = [word for word in options.words if ":" in word]
    rows = [row for row in standard if not options.words or any(word in row.name for word in options.words)]
    return rows + workloads(*added) if added else rows


def measure_in_worker(row: Row, options: argparse.Namespace) -> Row:
    signal.alarm(options.timeout)
    import torch_measure  # only the worker touches PyTorch and the device

    row.scores, row.flops, row.bytes = torch_measure.measure(row.kind, row.workload, options.device)
    signal.alarm(0)
    return row


def start_worker(folder: str, tunes: bool) -> ProcessPoolExecutor:
    """A process with every cache cold, and an allocator that keeps its pages."""
    caches = tempfile.mkdtemp(dir=folder)
    for variable in ["KILN_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]:
        os.environ[variable] = f"{caches}/{variable}"
    os.environ.update(CUDA_CACHE_DISABLE="1", KILN_TUNING="on" if tunes else "off", KMP_BLOCKTIME="10")
    os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(1 << 34))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure_rows(rows: list[Row], options: argparse.Namespace, folder: str) -> Iterator[Row]:
    """Rows share a worker, since PyTorch is slow to start, until one fails or needs cold caches."""
    worker, kind = None, None
    for row in rows:
        if worker is None or kind is None or kind != row.kind:
            if worker:
                worker.shutdown()
            worker = start_worker(folder, tunes=row.kind != "compile")
        try:
            row = worker.submit(measure_in_worker, row, options).result()
        except Exception as error:
            row.scores = {"Kiln": f"the row crashed or timed out: {error}"}
        if row.kind == "launch":
            from_c = json.loads(kiln_bench(options, "--json", "launch"))["rows"][-1]
            row.scores["Kiln from C"] = from_c.get("seconds") or from_c["error"]
        kind = None if row.failed else row.kind
        yield row
    if worker:
        worker.shutdown()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="FILTER | OPERATION:SIZES", help="as for kiln-bench")
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda:N")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parent.parent / "build")
    parser.add_argument("--timeout", type=int, default=120, help="seconds after which a row is given up")
    parser.add_argument("--json", action="store_true", help="print JSON rather than a table")
    options = parser.parse_args()
    if not importlib.util.find_spec("torch"):
        parser.error(f"PyTorch is not installed for {sys.executable}")
    if not (options.build / "kiln-bench").exists():
        parser.error(f"{options.build} has no kiln-bench; run ./dev build, or pass --build")
    sys.path.insert(0, str(options.build / "python"))
    planned, rows = plan_rows(options), []
    if not planned:
        parser.error("no row's name contains a filter")
    if not options.json:
        print(f"{options.device:38} {'Kiln':>15} {'vs peer':>8}  peers")
    with tempfile.TemporaryDirectory() as folder:
        for row in measure_rows(planned, options, folder):
            rows.append(row)
            print(row, file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps({"device": options.device, "rows": [asdict(row) for row in rows]}, indent=1))
    return any(row.failed for row in rows)


if __name__ == "__main__":
    sys.exit(main())
