#!/usr/bin/env python3
"""Runs whole models through torch.compile with Kiln, beside Inductor and, on a CPU, ONNX Runtime."""

import argparse
import importlib.util
import multiprocessing
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import results
from results import Report, ResultsError, Row

METHOD = (
    "Each back end has a new process with cold caches, where the first call is timed from torch.compile on. "
    "Inductor has CUDA graphs on a GPU. Kiln must be about as close as eager mode to a reference of higher "
    "precision, with no fall-back. The back ends are then timed in alternation on runs of calls, and each "
    "reports its median. Peak memory is the process's on a CPU, and the allocators' on a GPU."
)
ROUNDS = 9


def measure_model(name: str, options: argparse.Namespace, folder: str) -> Row:
    import model_worker

    with ExitStack() as stack:
        context = multiprocessing.get_context("forkserver")
        workers, first_calls = {}, {}
        for peer in model_worker.peers_for(name, options.device):
            workers[peer] = worker = stack.enter_context(ProcessPoolExecutor(1, context))
            caches = tempfile.mkdtemp(dir=folder)
            first_calls[peer] = worker.submit(model_worker.start, name, peer, options.device, caches).result()
        rounds = [
            [each.submit(model_worker.sample).result() for each in workers.values()] for _ in range(ROUNDS)
        ]
        peaks = {peer: worker.submit(model_worker.peak_bytes).result() for peer, worker in workers.items()}
        workers["Kiln"].submit(model_worker.check).result()
    seconds = map(statistics.median, zip(*rounds, strict=True))
    row = results.make_row(name, dict(zip(workers, seconds, strict=True)))
    for peer, entry in [("Kiln", row), ("Inductor", row["peers"][0])]:
        entry["first_launch_seconds"] = results.rounded(first_calls[peer])
        entry["peak_bytes"] = peaks[peer]
    return row


def measure(names: list[str], options: argparse.Namespace) -> Report:
    report = results.begin_report(options.build, options.device, METHOD, "ceiling")
    report["rows"] = []
    packages = {"PyTorch": "torch", "transformers": "transformers", "torchvision": "torchvision"}
    packages |= {"ONNX Runtime": "onnxruntime"} if options.device == "cpu" else {"Triton": "triton"}
    report["versions"] = results.package_versions(**packages)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                row = measure_model(name, options, folder)
            except Exception as error:
                row = Row(name=name, error=f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
        report["rows"].append(row)
        ratios = [f"{heading}: {ratio:.2f}" for heading, ratio in results.model_ratios(row).items()]
        print(results.format_line(row), *ratios, sep="  ", file=sys.stderr if options.json else sys.stdout)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="FILTER", help="part of a model's name; all by default")
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda:N")
    parser.add_argument("--build", type=Path, default=results.ROOT / "build")
    parser.add_argument("--json", action="store_true", help="print JSON, and the table on standard error")
    options = parser.parse_args()
    for package in ["torch", "torchvision", "transformers", *["onnxruntime"] * (options.device == "cpu")]:
        if not importlib.util.find_spec(package):
            parser.error(f"{package} is not installed for {sys.executable}")
    sys.path.insert(0, str(options.build / "python"))
    multiprocessing.set_forkserver_preload(["torch_models"])
    import torch_models

    names = [
        name for name in torch_models.TASKS if not options.words or any(w in name for w in options.words)
    ]
    if not names:
        parser.error(f"no model's name contains a filter; they are {', '.join(torch_models.TASKS)}")
    try:
        report = measure(names, options)
    except ResultsError as error:
        sys.exit(f"models.py: {error}")
    if options.json:
        print(results.dumps(report))
    return any("error" in row for row in report["rows"])


if __name__ == "__main__":
    sys.exit(main())
