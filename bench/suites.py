"""The commands behind the manual's tables, and how they are run."""

import os
import platform
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import results
from results import Report, ResultsError


@dataclass(frozen=True)
class Suite:
    program: str
    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


# kiln-bench has faster peers for matmuls, and PyTorch takes minutes over them in bf16 on a CPU that lacks it.
ALL_BUT_MATMULS = [
    "attention",
    "conv2d",
    "softmax",
    "norm",
    "gelu",
    "sum",
    "transpose",
    "launch",
    "compile",
    "first",
]

RANDOM_MATMULS = ["--random=30", "--all-layouts"]
AVX2 = {"KILN_CPU_TARGET": "x86-64-v3"}

# The suites that need PyTorch come last, since they are the slowest.
CPU_SUITES = {
    "kernels": Suite("kiln-bench"),
    "transposed": Suite("kiln-bench", ["--transpose-b", "matmul f32"]),
    "narrow": Suite("kiln-bench", ["matmul:3000x160x2500"]),
    "i8": Suite("kiln-bench", ["--type=i8", "matmul i8 2048"]),
    "unseen": Suite("kiln-bench", ["matmul:1500x1100x900", "matmul:200x5000x1300", "matmul:777x2300x1400"]),
    "avx2": Suite("kiln-bench", ["matmul f32"], AVX2),
    "random": Suite("kiln-bench", RANDOM_MATMULS),
    "random-avx2": Suite("kiln-bench", RANDOM_MATMULS, AVX2),
    "workloads": Suite("frameworks.py", ["--workloads"]),
    "held-out": Suite("frameworks.py", ["--held-out"]),
    "ops": Suite("frameworks.py", ["--ops"]),
    "frameworks": Suite("frameworks.py", ALL_BUT_MATMULS),
    "gpt2": Suite("gpt2.py"),
    "models": Suite("models.py"),
}
GPU_SUITES = {
    "kernels": Suite("kiln-bench"),
    "transposed": Suite("kiln-bench", ["--transpose-b", "matmul bf16 8192", "matmul bf16 4096"]),
    "unseen": Suite(
        "kiln-bench", ["matmul:6144x5120x3072", "matmul:2000x3000x7000", "matmul:16384x1024x2048"]
    ),
    "random": Suite("kiln-bench", RANDOM_MATMULS),
    "workloads": Suite("frameworks.py", ["--workloads"]),
    "held-out": Suite("frameworks.py", ["--held-out"]),
    "ops": Suite("frameworks.py", ["--ops"]),
    "frameworks": Suite("frameworks.py"),
    "gpt2": Suite("gpt2.py"),
    "models": Suite("models.py"),
}


def suites_for(device: str) -> dict[str, Suite]:
    if device != "cpu":
        return GPU_SUITES
    is_x86 = platform.machine() == "x86_64"
    return {name: suite for name, suite in CPU_SUITES.items() if is_x86 or suite.environment != AVX2}


def find_suite(name: str, device: str) -> Suite:
    """`NAME@N` is the suite NAME on N threads."""
    known = suites_for(device)
    base, at, threads = name.partition("@")
    if base not in known or (at and not (threads.isdecimal() and int(threads) > 0)):
        raise ResultsError(
            f"a suite for {device} is one of {', '.join(known)}, or NAME@THREADS; not '{name}'"
        )
    suite = known[base]
    return (
        Suite(suite.program, suite.arguments, {**suite.environment, "OMP_NUM_THREADS": threads})
        if at
        else suite
    )


def run_suite(suite: Suite, build: Path, device: str, quiet: bool = False) -> Report:
    environment = {**os.environ, **suite.environment}
    command: list[str | Path]
    if suite.program.endswith(".py"):
        command = [sys.executable, Path(__file__).with_name(suite.program)]
        command += [] if build.resolve() == results.ROOT / "build" else ["--build", build]
    else:
        # ./dev installs the peers here. PyTorch brings its own builds of them, so it must not see these.
        folders = [str(build.resolve() / "peers/lib"), os.environ.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        command = [build.absolute() / suite.program]
    return results.run([*command, "--device", device, "--json", *suite.arguments], environment, quiet)


def record(path: Path, names: Sequence[str], build: Path, device: str, runs: int) -> bool:
    """Measures the suites into a file, and keeps the file's others. Returns whether every row passed.

    The file is saved after each suite, so that an interruption loses only the one that is running.
    """
    chosen = {name: find_suite(name, device) for name in names or suites_for(device)}
    recorded = {report.get("suite"): report for report in results.load(path)} if path.exists() else {}
    if any(report["device"] != device for report in recorded.values()):
        raise ResultsError(f"{path} has the results of another device than {device}")
    if not os.access(path.parent, os.W_OK):
        raise ResultsError(f"cannot write to the folder {path.parent}")
    passed = True
    for name, suite in chosen.items():
        print(f"== {name}", file=sys.stderr)
        report = results.median_report([run_suite(suite, build, device) for _ in range(runs)])
        recorded[name] = {"suite": name, **report}
        results.save(path, recorded.values())
        passed &= not any("error" in row for row in report["rows"])
    return passed


def run_in_alternation(
    builds: Sequence[Path], arguments: Sequence[str], device: str, runs: int
) -> list[Report]:
    """Each build's medians. The order reverses in every round, so a machine's drift favours no build."""
    suite = Suite("kiln-bench", ["--no-peers", *arguments])
    reports: list[list[Report]] = [[] for _ in builds]
    order = list(range(len(builds)))
    for _ in range(runs):
        for index in order:
            reports[index].append(run_suite(suite, builds[index], device))
        order.reverse()
    return [results.median_report(each) for each in reports]
