#!/usr/bin/env python3
"""Runs kiln-bench's rows, or a suite of workloads, from Python beside PyTorch, torch.compile and Triton."""

import argparse
import importlib.util
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import results
import suites
import workloads
from results import Report, ResultsError, Row

METHOD = (
    "Kiln and its peers are checked against a reference of higher precision, then timed in alternation from "
    "Python, and each reports the median sample of its fastest variant. Samples are taken as in kiln-bench. "
    "A first call is timed once, in a new process with cold caches."
)
TRITON_CACHE = os.environ.get("TRITON_CACHE_DIR", os.path.expanduser("~/.triton/cache"))


@dataclass(frozen=True)
class RowSpec:
    name: str
    kind: str
    """One of "speed", "launch", "compile", "tune", and "library" for a matmul that kiln-bench measures."""
    workload: str


def is_selected(name: str, words: list[str]) -> bool:
    return not words or any(word in name for word in words)


def select_workloads(options: argparse.Namespace) -> list[RowSpec]:
    standard = workloads.row_names(options.suite, options.device)
    names = [name for name in standard if is_selected(name, options.words)]
    names += [workloads.parse(options.suite, word, options.device) for word in options.words if ":" in word]
    return [
        RowSpec(name, "library" if name.startswith("matmul ") else "speed", name)
        for name in dict.fromkeys(names)
    ]


def select_rows(options: argparse.Namespace) -> list[RowSpec]:
    def listed(*words: str) -> list[RowSpec]:
        command = [options.build / "kiln-bench", "--device", options.device, "--list", *words]
        listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if listing.returncode:
            sys.exit(listing.returncode)
        names = listing.stdout.splitlines()
        return [RowSpec(name, "speed", name) for name in names if re.fullmatch(r"\w+ \w+ [\dx]+", name)]

    type_name = "f32" if options.device == "cpu" else "bf16"
    standard = [
        *listed(),
        RowSpec("launch from Python", "launch", "add f32 16"),
        RowSpec("compile an elementwise kernel", "compile", f"bias_gelu {type_name} 64x4096"),
        RowSpec("compile a row kernel", "compile", f"softmax {type_name} 64x4096"),
        RowSpec("compile a dot kernel", "compile", f"matmul {type_name} 256x256x256"),
        RowSpec("first matmul, with tuning", "tune", f"matmul {type_name} 1024x1024x1024"),
    ]
    added = [word for word in options.words if ":" in word]
    kept = [spec for spec in standard if is_selected(spec.name, options.words)]
    return kept + [spec for spec in listed(*added) if spec not in kept] if added else kept


def measure_in_worker(spec: RowSpec, options: argparse.Namespace) -> Row:
    signal.alarm(options.timeout)
    import torch_measure  # only the worker touches PyTorch and the device

    row = results.make_row(spec.name, *torch_measure.measure(spec.kind, spec.workload, options.device))
    signal.alarm(0)
    return row


def start_worker(folder: str, kind: str) -> ProcessPoolExecutor:
    """A process with cold caches, and an allocator that keeps its pages.

    Where compiling is not timed, Triton keeps its usual cache, which holds no tuning results.
    """
    caches, tunes = tempfile.mkdtemp(dir=folder), kind != "compile"
    for variable in ["KILN_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]:
        os.environ[variable] = f"{caches}/{variable}"
    if kind not in ("compile", "tune"):
        os.environ["TRITON_CACHE_DIR"] = TRITON_CACHE
    os.environ.update(CUDA_CACHE_DISABLE="1", KILN_TUNING="on" if tunes else "off", KMP_BLOCKTIME="10")
    os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(1 << 34))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def launch_from_c(options: argparse.Namespace) -> results.Peer:
    command = [options.build / "kiln-bench", "--device", options.device, "--json", "launch"]
    row = results.run(command)["rows"][-1]
    if "error" in row:
        return results.Peer(name="Kiln from C", note=row["error"])
    return results.Peer(name="Kiln from C", seconds=row["seconds"])


def measure_beside_libraries(spec: RowSpec, options: argparse.Namespace) -> Report:
    """kiln-bench has the fastest peers of a matmul. The row is its report's last."""
    operation, _, sizes, *transposed = spec.workload.split()
    layout = [f"--transpose-{operand[0].lower()}" for operand in transposed]
    suite = suites.Suite("kiln-bench", [f"--timeout={options.timeout}", *layout, f"{operation}:{sizes}"])
    return suites.run_suite(suite, options.build, options.device, quiet=True)


def measure_rows(specs: list[RowSpec], options: argparse.Namespace, folder: str) -> Iterator[Row]:
    """Rows share a worker, since PyTorch is slow to start, until one fails or needs cold caches."""
    worker, kind = None, None
    for spec in specs:
        if worker is None or kind != spec.kind:
            if worker:
                worker.shutdown()
            worker = start_worker(folder, spec.kind)
        try:
            row = worker.submit(measure_in_worker, spec, options).result()
        except Exception as error:
            row = Row(name=spec.name, error=f"the row crashed or timed out: {error}")
        if spec.kind == "launch" and "peers" in row:
            row["peers"].append(launch_from_c(options))
        kind = None if "error" in row else spec.kind
        yield row
    if worker:
        worker.shutdown()


def add_share_of_ceiling(row: Row, ceilings: list[Row]) -> None:
    """As in kiln-bench, the FMA ceiling applies to f32 alone."""
    for ceiling in ceilings:
        if "gbytes" in row and "gbytes" in ceiling:
            row["of_ceiling"] = results.rounded(row["gbytes"] / ceiling["gbytes"])
        elif "gflops" in row and "gflops" in ceiling and " f32 " in row["name"]:
            row["of_ceiling"] = results.rounded(row["gflops"] / ceiling["gflops"])


def measure(specs: list[RowSpec], options: argparse.Namespace) -> Report:
    report = results.begin_report(options.build, options.device, METHOD, "ceiling")
    report["versions"] = results.package_versions(PyTorch="torch", Triton="triton")
    ceilings, table = list(report["rows"]), sys.stderr if options.json else sys.stdout
    print(f"{options.device:38} {'Kiln':>15} {'vs peer':>8}  peers", file=table)

    def add(row: Row) -> None:
        add_share_of_ceiling(row, ceilings)
        report["rows"].append(row)
        print(results.format_line(row), file=table, flush=True)

    for spec in specs:
        if spec.kind == "library":
            measured = measure_beside_libraries(spec, options)
            report["versions"] |= measured["versions"]
            add(measured["rows"][-1])
    with tempfile.TemporaryDirectory() as folder:
        for row in measure_rows([spec for spec in specs if spec.kind != "library"], options, folder):
            add(row)
    if options.suite and len(specs) > 1 and (summary := results.summarize(report["rows"][-len(specs) :])):
        worst = f"{summary.least:.2f}x: {summary.worst}"
        print(f"The geometric mean is {summary.mean:.2f}x, and the worst is {worst}", file=table)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="FILTER | OPERATION:SIZES", help="as for kiln-bench")
    add_suite = partial(
        parser.add_mutually_exclusive_group().add_argument, dest="suite", action="store_const"
    )
    add_suite("--workloads", const=workloads.WORKLOADS, help="take the rows from the suite of workloads")
    add_suite("--held-out", const=workloads.HELD_OUT, help="take the rows from the held-out suite")
    add_suite("--ops", const=workloads.OPS, help="take the rows from the suite of tensor ops")
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda:N")
    parser.add_argument("--build", type=Path, default=results.ROOT / "build")
    parser.add_argument("--timeout", type=int, default=120, help="seconds after which a row is given up")
    parser.add_argument("--json", action="store_true", help="print JSON, and the table on standard error")
    options = parser.parse_args()
    if not importlib.util.find_spec("torch"):
        parser.error(f"PyTorch is not installed for {sys.executable}")
    if not (options.build / "kiln-bench").exists():
        parser.error(f"{options.build} has no kiln-bench; run ./dev build, or pass --build")
    sys.path.insert(0, str(options.build / "python"))
    try:
        specs = select_workloads(options) if options.suite else select_rows(options)
    except ResultsError as error:
        parser.error(str(error))
    if not specs:
        parser.error("no row's name contains a filter")
    try:
        report = measure(specs, options)
    except ResultsError as error:
        sys.exit(f"frameworks.py: {error}")
    if options.json:
        print(results.dumps(report))
    return any("error" in row for row in report["rows"])


if __name__ == "__main__":
    sys.exit(main())
